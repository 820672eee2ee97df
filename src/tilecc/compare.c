#include "tilecc/compare.h"

#include "libtile/bindings.h"
#include "support/format_tile.h"

#include <math.h>
#include <string.h>

// All ones is a NaN in every float type that can be written. The second serves where the first is expected.
static const Scalar POISON = ~(Scalar)0, SECOND_POISON = 0xA5A5A5A5A5A5A5A5u;

// For the 8- and 4-bit floats, one step between neighbouring values.
static const double default_tolerances[DT_COUNT] = {
    [DT_F64] = 1e-10,    [DT_F32] = 1e-4,    [DT_TF32] = 4e-3,  [DT_F16] = 4e-3,   [DT_BF16] = 3e-2,
    [DT_F8E4M3] = 0.125, [DT_F8E5M2] = 0.25, [DT_F8E8M0] = 0.5, [DT_F4E2M1] = 0.5,
};

static int64_t expected_count(const Expected *expected) {
    const InterpResult *result = &expected->result;
    return result->samples ? result->sample_count : host_tensor_count(&result->tensor);
}

static int64_t expected_ordinal(const Expected *expected, int64_t index) {
    return expected->result.samples ? expected->result.samples[index] : index;
}

// The interpreter's results are contiguous.
static Scalar expected_at(const Expected *expected, int64_t ordinal) {
    return scalar_load(expected->result.tensor.dtype, expected->result.tensor.data, ordinal);
}

// Of the finite elements. A long double holds the square of any double.
static double root_mean_square(const Expected *expected) {
    long double sum = 0;
    int64_t finite = 0;
    for (int64_t i = 0, count = expected_count(expected); i < count; i++) {
        double value = scalar_to_double(expected->result.tensor.dtype,
                                        expected_at(expected, expected_ordinal(expected, i)));
        if (!isfinite(value)) continue;
        sum += (long double)value * value;
        finite++;
    }
    return finite ? (double)sqrtl(sum / finite) : 0;
}

void expected_measure(Expected *expected, double tolerance) {
    DType dtype = expected->result.tensor.dtype;
    if (!dtype_is_float(dtype)) return;
    expected->tolerance = tolerance < 0 ? default_tolerances[dtype] : tolerance;
    expected->rms = root_mean_square(expected);
}

// A bool is compared as its byte, so that poison is neither true nor false.
static DType stored_type(DType dtype) { return dtype == DT_BOOL ? DT_U8 : dtype; }

static Scalar poison_for(DType dtype, Scalar wanted) {
    Scalar poison = scalar_load(stored_type(dtype), dtype_is_float(dtype) ? &POISON : &SECOND_POISON, 0);
    if (dtype_is_float(dtype))
        return isnan(scalar_to_double(dtype, wanted)) ? scalar_load(dtype, &SECOND_POISON, 0) : poison;
    return wanted == poison ? scalar_load(dtype, &POISON, 0) : poison;
}

void poison_output(const Expected *expected, const HostTensor *contiguous) {
    DType dtype = contiguous->dtype;
    for (int64_t i = 0, count = expected_count(expected); i < count; i++) {
        int64_t ordinal = expected_ordinal(expected, i);
        scalar_store(dtype, contiguous->data, ordinal, poison_for(dtype, expected_at(expected, ordinal)));
    }
}

// 0 for a match; otherwise larger for a worse one.
static double excess_error(const Expected *expected, Scalar wanted, Scalar actual) {
    DType dtype = expected->result.tensor.dtype;
    if (wanted == actual) return 0;
    if (!dtype_is_float(dtype)) return 1;
    double x = scalar_to_double(dtype, wanted), y = scalar_to_double(dtype, actual);
    if (x == y || (isnan(x) && isnan(y))) return 0;
    if (!isfinite(x) || !isfinite(y)) return INFINITY;
    double relative = (double)(fabsl((long double)x - y) / (fabsl(x) + expected->rms));
    return relative <= expected->tolerance ? 0 : relative;
}

static const char *element_string(Context *context, DType dtype, Scalar value) {
    Text text = {.context = context};
    format_element(&text, dtype == DT_BOOL && value > 1 ? DT_U8 : dtype, value);
    return text_string(&text);
}

static const char *describe_shapes(Context *context, const Expected *expected, const HostTensor *actual) {
    const HostTensor *wanted = &expected->result.tensor;
    if (actual->dtype == wanted->dtype && actual->rank == wanted->rank &&
        memcmp(actual->lengths, wanted->lengths, (size_t)wanted->rank * sizeof *wanted->lengths) == 0)
        return NULL;
    Binding is = tensor_binding("", actual), should_be = tensor_binding("", wanted);
    return context_format(context, "%s is %s, but %s is expected", expected->name,
                          binding_string(context, &is), binding_string(context, &should_be));
}

typedef struct Mismatches {
    int64_t wrong, unwritten, first_wrong, first_unwritten, worst;
    double worst_error;
} Mismatches;

static Mismatches find_mismatches(const Expected *expected, const HostTensor *actual) {
    Mismatches found = {0};
    bool is_contiguous = host_tensor_is_contiguous(actual);
    for (int64_t i = 0, count = expected_count(expected); i < count; i++) {
        int64_t ordinal = expected_ordinal(expected, i);
        Scalar wanted = expected_at(expected, ordinal);
        Scalar got = is_contiguous ? scalar_load(actual->dtype, actual->data, ordinal)
                                   : host_tensor_get(actual, ordinal);
        double error = excess_error(expected, wanted, got);
        if (error == 0) continue;
        if (!expected->parameter && got == poison_for(expected->result.tensor.dtype, wanted)) {
            if (!found.unwritten++) found.first_unwritten = ordinal;
            continue;
        }
        if (!found.wrong++) found.first_wrong = ordinal;
        if (error <= found.worst_error) continue;
        found.worst_error = error;
        found.worst = ordinal;
    }
    return found;
}

static const char *describe_element(Context *context, const Expected *expected, const HostTensor *actual,
                                    int64_t ordinal) {
    DType dtype = expected->result.tensor.dtype;
    return context_format(context, "%s is %s, not %s", place_string(context, actual, ordinal),
                          element_string(context, dtype, host_tensor_get(actual, ordinal)),
                          element_string(context, dtype, expected_at(expected, ordinal)));
}

const char *describe_mismatch(Context *context, const Expected *expected, const HostTensor *actual) {
    const char *shapes = describe_shapes(context, expected, actual);
    if (shapes) return shapes;
    HostTensor stored = *actual;
    stored.dtype = stored_type(actual->dtype);
    Mismatches found = find_mismatches(expected, &stored);
    const char *total = context_format(context, "%lld %selements", (long long)expected_count(expected),
                                       expected->result.samples ? "sampled " : "");
    if (found.unwritten)
        return context_format(context, "%s was never written at %s (%lld of %s)", expected->name,
                              place_string(context, actual, found.first_unwritten),
                              (long long)found.unwritten, total);
    if (!found.wrong) return NULL;
    Text text = {.context = context};
    text_printf(&text, "%s is wrong at %lld of %s: %s", expected->name, (long long)found.wrong, total,
                describe_element(context, expected, &stored, found.first_wrong));
    if (found.worst != found.first_wrong)
        text_printf(&text, "; at worst, %s", describe_element(context, expected, &stored, found.worst));
    if (dtype_is_float(actual->dtype) && isfinite(found.worst_error))
        text_printf(&text, " (error %.2g, tol %.2g)", found.worst_error, expected->tolerance);
    return text_string(&text);
}
