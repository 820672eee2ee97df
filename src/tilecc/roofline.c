// The peaks are nominal: for a GPU, the data sheet's for the usual card of its architecture, without
// sparsity; for a CPU, two fused multiply-adds in each cycle at a usual clock.
#include "tilecc/roofline.h"

#include "ir/specialize.h"

#include <math.h>

typedef struct Peaks {
    TargetKind kind;
    int architecture; // the last row that a target reaches is its own
    const char *device;
    double gigabytes, vector_teraflops;
    double matrix_teraflops, eight_bit_speedup, tf32_speedup; // the first is for 16-bit floats
    double f32_matrix_teraflops;                              // where that is not the vector units' rate
} Peaks;

static const Peaks gpu_peaks[] = {
    {TARGET_CUDA, 80, "an A100 SXM", 2039, 19.5, 312, 2, 0.5, 0},
    {TARGET_CUDA, 86, "an A40", 696, 37.4, 149.7, 2, 0.5, 0},
    {TARGET_CUDA, 89, "an L40S", 864, 91.6, 362, 2, 0.5, 0},
    {TARGET_CUDA, 90, "an H100 SXM", 3350, 67, 989, 2, 0.5, 0},
    {TARGET_HIP, 0x90a, "an MI210", 1638, 22.6, 181, 1, 0.25, 45.3},
    {TARGET_HIP, 0x942, "an MI300X", 5300, 163.4, 1307, 2, 0.5, 0},
    {TARGET_HIP, 0x1100, "a Radeon RX 7900 XTX", 960, 61, 123, 1, 0.5, 0},
};

static const double CPU_GIGAHERTZ = 3.5, CPU_GIGABYTES_PER_THREAD = 30, CPU_MOST_GIGABYTES = 300;

static Peaks peaks_of(Context *context, const Target *target) {
    Peaks peaks = {0};
    for (int i = 0; i < COUNT_OF(gpu_peaks); i++)
        if (gpu_peaks[i].kind == target->kind && gpu_peaks[i].architecture <= target->architecture)
            peaks = gpu_peaks[i];
    if (peaks.device) return peaks;
    double teraflops = target->cores * target->lanes * 4 * CPU_GIGAHERTZ * 1e-3;
    return (Peaks){.device = context_format(context, "%d core%s at %g GHz", target->cores,
                                            target->cores == 1 ? "" : "s", CPU_GIGAHERTZ),
                   .gigabytes = fmin(target->cores * CPU_GIGABYTES_PER_THREAD, CPU_MOST_GIGABYTES),
                   .vector_teraflops = teraflops};
}

static double product_teraflops(const Target *target, const Peaks *peaks, DType dtype) {
    int bits = dtype_bits(dtype);
    if (target->kind == TARGET_CPU) {
        bool is_paired = dtype == DT_BF16 && target->features & FEATURE_AVX512_BF16;
        bool is_quadrupled = bits <= 8 && !dtype_is_float(dtype) &&
                             target->features & (FEATURE_AVX512_VNNI | FEATURE_AVX_VNNI);
        // AMX does 512 multiply-adds of bf16 in a cycle, or 1024 of bytes, where vectors do 32 of f32.
        if (target->features & FEATURE_AMX && (is_paired || is_quadrupled))
            return peaks->vector_teraflops * (is_paired ? 16 : 32);
        return peaks->vector_teraflops * (is_quadrupled ? 4 : is_paired ? 2 : bits == 64 ? 0.5 : 1);
    }
    if (dtype == DT_TF32) return peaks->matrix_teraflops * peaks->tf32_speedup;
    if (bits <= 16) return peaks->matrix_teraflops * (bits <= 8 ? peaks->eight_bit_speedup : 1);
    return fmax(peaks->vector_teraflops, peaks->f32_matrix_teraflops);
}

static double tensor_bytes(Func *func, const Value *tensor) {
    int64_t count;
    if (!is_tensor(tensor)) return 0;
    return sym_example(shape_size(func, &tensor->shape), &count)
               ? (double)count * dtype_bits(tensor->dtype) / 8
               : INFINITY;
}

// A cache may serve whatever is read again, and a gather may touch only part of its tensor.
static double least_bytes(Func *func, const Traffic *traffic) {
    double readable = 0, writable = 0;
    FOR_EACH(parameter, func->parameters) {
        readable += tensor_bytes(func, parameter->value);
        if (parameter->is_inout) writable += tensor_bytes(func, parameter->value);
    }
    FOR_EACH(output, func->outputs) writable += tensor_bytes(func, *output);
    return fmin(traffic->bytes_read, readable) + fmin(traffic->bytes_written, writable);
}

Roofline roofline_of(Func *lowered, const Traffic *traffic) {
    const Target *target = lowered->target;
    Peaks peaks = peaks_of(lowered->context, target);
    double matrix_teraflops = 0;
    OpList ops = collect_ops(lowered, lowered->body);
    FOR_EACH(op, ops)
        if ((*op)->code == OP_DOT)
            matrix_teraflops =
                fmax(matrix_teraflops, product_teraflops(target, &peaks, (*op)->operands[0]->dtype));
    double matrix = matrix_teraflops ? traffic->matrix_flops / matrix_teraflops * 1e-12 : 0;
    double other = (traffic->flops - traffic->matrix_flops) / peaks.vector_teraflops * 1e-12;
    // A GPU's matrix units work beside its others.
    double arithmetic = target->kind == TARGET_CPU ? matrix + other : fmax(matrix, other);
    double bytes = least_bytes(lowered, traffic), memory = bytes / peaks.gigabytes * 1e-9;
    return (Roofline){peaks.device,
                      peaks.gigabytes * 1e9,
                      arithmetic ? traffic->flops / arithmetic : peaks.vector_teraflops * 1e12,
                      bytes,
                      bytes ? traffic->flops / bytes : 0,
                      fmax(arithmetic, memory),
                      memory >= arithmetic};
}
