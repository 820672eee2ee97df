// What a kernel takes of a compute unit, from the code object's metadata.
#include "codegen/amd/amd.h"
#include "codegen/amd/code_object.h"
#include "support/integers.h"

#include <inttypes.h>

// Four SIMDs share LDS: in a compute unit, or in a pair of them on gfx1100.
enum { SIMDS = 4 };

typedef struct Limits {
    int registers, granule, waves; // of one SIMD
    int shared_bytes;
} Limits;

static int64_t waves_per_simd(const Func *func, const Kernel *kernel, const CodeKernel *code) {
    Limits limits = has_wmma(func) ? (Limits){1536, 24, 16, 128 << 10} : (Limits){512, 8, 8, 64 << 10};
    int64_t waves = ceil_div(kernel->threads, code->wave_size);
    int64_t by_registers = limits.registers / round_up(max_i64(code->vector_registers, 1), limits.granule);
    int64_t blocks = min_i64(min_i64(by_registers, limits.waves) * SIMDS / waves,
                             limits.shared_bytes / max_i64(code->shared_bytes + kernel->shared_bytes, 1));
    return ceil_div(blocks * waves, SIMDS);
}

void note_resources(Func *func, Program *program) {
    Context *context = func->context;
    CodeObject object =
        read_code_object(context, (Bytes){(const uint8_t *)program->code, program->code_size});
    FOR_EACH(item, program->kernels) {
        Kernel *kernel = *item;
        const CodeKernel *code = find_code_kernel(&object, kernel->symbol);
        REQUIRE(context, code);
        if (code->vector_spills)
            add_miss(context, &kernel->misses, kernel->grid->location, "registers spill to scratch memory",
                     "use smaller tiles or more warps, or keep fewer tiles alive at once");
        PUSH(context, kernel->notes,
             context_format(context,
                            "%" PRId64 " vector and %" PRId64 " scalar registers, %" PRId64
                            " spilled; %" PRId64 " bytes of LDS; occupancy of %" PRId64 " waves per SIMD",
                            code->vector_registers, code->scalar_registers, code->vector_spills,
                            code->shared_bytes + kernel->shared_bytes, waves_per_simd(func, kernel, code)));
    }
}
