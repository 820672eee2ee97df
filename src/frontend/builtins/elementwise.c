// Built-in functions that work on each element, and conversions.
#include "frontend/builtins/builtins.h"
#include "ir/specialize.h"

static Object *run_function(const Call *call) {
    Fn fn = (Fn)call->builtin->variant;
    return apply_function(call->e, fn, call->arguments, flag_argument(call, fn_arity(fn)));
}

// An integer is already whole, and a detour through f32 would change it.
static Object *run_rounding(const Call *call) {
    Object *x = expect_numeric(call->e, call->arguments[0]);
    return dtype_is_float(dtype_of(x)) ? run_function(call) : apply_unary(call->e, OPERATOR_PLUS, x);
}

static Object *run_where(const Call *call) {
    return apply_where(call->e, call->arguments[0], call->arguments[1], call->arguments[2]);
}
static Object *run_to(const Call *call) {
    return convert(call->e, call->arguments[0], expect_dtype(call->e, call->arguments[1]));
}
static Object *run_is_integer(const Call *call) {
    return bool_object(call->e, is_integral(call->arguments[0]));
}

// A view needs the elements of the last axis side by side. Memory that can change is read instead.
static Object *narrowed_view(Elaborator *e, const Object *x, DType dtype) {
    Value *tensor = x->value;
    int ratio = dtype_bits(tensor->dtype) / dtype_bits(dtype), last = tensor->shape.rank - 1;
    if (is_writable(x) || ratio == 0 || (ratio > 1 && !assume_equal(tensor->strides[last], 1))) return NULL;
    Shape shape = tensor->shape;
    Sym *strides[MAX_RANK] = {0};
    for (int axis = 0; axis <= last; axis++)
        strides[axis] =
            ratio > 1 && axis == last ? sym_int(e->func, 1) : sym_scale(tensor->strides[axis], ratio);
    if (ratio > 1) shape.lengths[last] = sym_scale(shape.lengths[last], ratio);
    return make_object(
        e, (Object){.kind = OBJECT_TENSOR, .value = build_view(&e->builder, tensor, dtype, shape, strides)});
}

static void require_whole_groups(Elaborator *e, const Object *x, DType dtype) {
    Sym *length = x->value->shape.lengths[rank_of(x) - 1];
    int ratio = dtype_bits(dtype) / dtype_bits(x->value->dtype);
    Sym *rest = sym_mod(length, sym_int(e->func, ratio));
    if (prove_equal(rest, sym_int(e->func, 0))) return;
    const char *message =
        context_format(e->context, "to bitcast %s to %s, its last length must be a multiple of %d",
                       describe(e, x), dtype_name(dtype), ratio);
    if (!require_at_launch(e, apply_pair(e, FN_EQ, size_object(e, rest), int_object(e, 0)), message))
        reject_with_fix(
            e,
            context_format(e->context, "use `tiles(..., multiple=%d)` over a length that is one too", ratio),
            "%s", message);
}

static Object *run_bitcast(const Call *call) {
    Elaborator *e = call->e;
    Object *x = expect_numeric(e, call->arguments[0]);
    DType from = dtype_of(x), to = expect_dtype(e, call->arguments[1]);
    if (to == DT_BOOL && from != DT_BOOL)
        reject_with_fix(e, "compare with `!= 0`", "not every pattern of bits is a bool");
    if (dtype_bits(from) != dtype_bits(to) && rank_of(x) == 0)
        reject_with_fix(e, "give it one with `x[None]`",
                        "a bitcast from %s to %s rescales the last axis, but a scalar has none",
                        dtype_name(from), dtype_name(to));
    if (dtype_bits(to) > dtype_bits(from)) require_whole_groups(e, x, to);
    Object *view = x->kind == OBJECT_TENSOR && from != DT_BOOL ? narrowed_view(e, x, to) : NULL;
    return view ? view : value_object(e, build_bitcast(&e->builder, to_value(e, x), to));
}

const Builtin ELEMENTWISE_BUILTINS[] = {
    {"abs", "x", run_function, FN_ABS},
    {"minimum", "x y", run_function, FN_MIN},
    {"maximum", "x y", run_function, FN_MAX},
    {"cdiv", "x y", run_function, FN_CEIL_DIV},
    {"fma", "x y z", run_function, FN_FMA},
    {"divide", "x y approx?", run_function, FN_DIV},
    {"atan2", "x1 x2 approx?", run_function, FN_ATAN2},
    {"sqrt", "x approx?", run_function, FN_SQRT},
    {"rsqrt", "x approx?", run_function, FN_RSQRT},
    {"exp", "x approx?", run_function, FN_EXP},
    {"exp2", "x approx?", run_function, FN_EXP2},
    {"expm1", "x approx?", run_function, FN_EXPM1},
    {"log", "x approx?", run_function, FN_LOG},
    {"log2", "x approx?", run_function, FN_LOG2},
    {"log1p", "x approx?", run_function, FN_LOG1P},
    {"sin", "x approx?", run_function, FN_SIN},
    {"cos", "x approx?", run_function, FN_COS},
    {"tanh", "x approx?", run_function, FN_TANH},
    {"sigmoid", "x approx?", run_function, FN_SIGMOID},
    {"erf", "x approx?", run_function, FN_ERF},
    {"floor", "x", run_rounding, FN_FLOOR},
    {"ceil", "x", run_rounding, FN_CEIL},
    {"round", "x", run_rounding, FN_ROUND},
    {"trunc", "x", run_rounding, FN_TRUNC},
    {"where", "condition x y", run_where, 0},
    {"to", "x dtype", run_to, 0},
    {"bitcast", "x dtype", run_bitcast, 0},
    {"_is_integer", "x", run_is_integer, 0},
    {0},
};
