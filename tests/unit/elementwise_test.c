// Compiles every Fn for this machine, and sweeps it: exact functions against support/scalar.h, and the others
// against long double, in ulp. An argument multiplies the number of samples, and prints the worst errors.
#include "codegen/x86/instructions.h"
#include "codegen/x86/machine.h"
#include "runtime/elf.h"
#include "runtime/host.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { BATCH = 1 << 14, MAX_ULP = 4 };

typedef void (*Sweep)(const uint64_t *inputs, uint64_t *outputs);
typedef struct Case {
    Fn fn;
    DType result, operand;
} Case;

typedef struct Test {
    Context *context;
    VEC(Case) cases;
    int lanes, rounds, failures;
    Target target;
    bool verbose;
    uint64_t random;
    uint64_t inputs[3 * BATCH], outputs[BATCH];
} Test;

static bool is_inexact(Case c) {
    return dtype_is_float(c.operand) && (c.fn == FN_POW || (c.fn >= FN_RSQRT && c.fn <= FN_ATAN2));
}

static bool takes(Fn fn, DType dtype) {
    if (fn >= FN_AND && fn <= FN_NOT) return !dtype_is_float(dtype);
    if (fn == FN_SELECT || dtype_wide(dtype) != dtype) return false;
    if (fn == FN_DIV || fn >= FN_FMA) return dtype_is_float(dtype);
    return !dtype_is_float(dtype) || (fn != FN_CEIL_DIV && fn != FN_SHL && fn != FN_SHR);
}

static void list_cases(Test *t) {
    for (DType from = 0; from < DT_COUNT; from++) {
        for (Fn fn = 0; fn < FN_CONVERT; fn++)
            if (takes(fn, from))
                PUSH(t->context, t->cases, (Case){fn, fn_is_comparison(fn) ? DT_BOOL : from, from});
        for (DType to = 0; to < DT_COUNT; to++) {
            if (to != from) PUSH(t->context, t->cases, (Case){FN_CONVERT, to, from});
            if (to != from && dtype_bits(to) == dtype_bits(from))
                PUSH(t->context, t->cases, (Case){FN_BITCAST, to, from});
        }
    }
}

static void emit_case(const Elementwise *math, Case c, int lanes, const char *name) {
    Emitter *e = math->emitter;
    ParameterInfo pointer = {.type = type_pointer(e, 0)};
    Reg parameters[2];
    emit_function(e,
                  &(FunctionInfo){
                      .name = name, .parameter_count = 2, .parameters = (ParameterInfo[]){pointer, pointer}},
                  parameters);
    Loop *loop =
        emit_for(e, emit_i64(e, 0), emit_i64(e, 8L * BATCH), emit_i64(e, 8L * (lanes ? lanes : 1)), 0, NULL);
    FnCall call = {.fn = c.fn, .result = c.result, .operand = c.operand};
    for (int i = 0; i < fn_arity(c.fn); i++) {
        Reg place = emit_offset(e, parameters[0], emit_add_int(e, loop_index(loop), 8L * BATCH * i));
        call.arguments[i] =
            emit_from_word(e, c.operand, emit_load(e, type_of(e, DT_I64, lanes), place, ALIGNED(8)));
    }
    emit_store(e, emit_to_word(e, c.result, emit_fn(math, call)),
               emit_offset(e, parameters[1], loop_index(loop)), ALIGNED(8));
    emit_end_loop(e, loop, NULL);
    emit_end_function(e, NULL);
}

static uint64_t next_random(Test *t) {
    uint64_t z = t->random += 0x9E3779B97F4A7C15;
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9;
    z = (z ^ z >> 27) * 0x94D049BB133111EB;
    return z ^ z >> 31;
}

// Any bits; ties and their neighbours; everyday sizes; and the values that have special cases.
static Scalar sample(Test *t, DType dtype) {
    static const double special[] = {0,   1,   2,   3,      0.5,    31,       32,       64,
                                     127, 128, 448, 0x1p31, 0x1p63, 0x1p-127, INFINITY, NAN};
    uint64_t bits = next_random(t), choice = next_random(t);
    double unit = (double)(int64_t)bits * 0x1p-63;
    int place = (int)(choice >> 8 & 63) % dtype_bits(dtype), nudge = (int)((choice >> 16) % 3) - 1;
    switch (choice % 8) {
    case 0: bits = (bits >> place << place) + (uint64_t)nudge; break;
    case 1: bits = scalar_from_double(dtype, copysign(special[bits % COUNT_OF(special)], unit)); break;
    case 2: bits = scalar_from_double(dtype, 1 + ldexp(unit, -place)); break;
    case 3: bits = scalar_from_double(dtype, (double)(bits % 100000) * M_PI_2); break;
    case 4: bits = scalar_from_double(dtype, ldexp(unit, place - 12)); break;
    case 5:
    case 6: bits = scalar_from_double(dtype, ldexp(unit, place % 11)); break;
    default: break;
    }
    if (dtype == DT_TF32) bits &= ~(uint64_t)0x1FFF;
    return scalar_load(dtype, &bits, 0);
}

static long double reference(Fn fn, long double x, long double y) {
    switch (fn) {
    case FN_POW: return isinf(x) ? pow((double)x, (double)y) : powl(x, y); // glibc's powl errs on -inf
    case FN_RSQRT: return 1 / sqrtl(x);
    case FN_EXP: return expl(x);
    case FN_EXP2: return exp2l(x);
    case FN_EXPM1: return expm1l(x);
    case FN_LOG: return logl(x);
    case FN_LOG2: return log2l(x);
    case FN_LOG1P: return log1pl(x);
    case FN_SIN: return sinl(x);
    case FN_COS: return cosl(x);
    case FN_TANH: return tanhl(x);
    case FN_SIGMOID: return 1 / (1 + expl(-x));
    case FN_ERF: return erfl(x);
    default: return atan2l(x, y);
    }
}

static long double ulp_at(DType dtype, long double x) {
    int lowest = dtype == DT_F32 ? -126 : -1022, exponent = x == 0 ? lowest : ilogbl(x);
    return ldexpl(1, (exponent < lowest ? lowest : exponent) - (dtype == DT_F32 ? 23 : 52));
}

// Beyond what the language allows for the argument of exp and sigmoid, and for flushing.
static double ulp_error(Case c, const Scalar *arguments, Scalar result) {
    long double x = scalar_to_double(c.operand, arguments[0]), got = scalar_to_double(c.result, result);
    long double exact = reference(c.fn, x, scalar_to_double(c.operand, arguments[1]));
    long double rounded = c.result == DT_F32 ? (float)exact : (double)exact;
    if (isnan(exact) || isnan(got)) return isnan(exact) && isnan(got) ? 0 : INFINITY;
    if (got == rounded && (isinf(got) || got == 0)) return !signbit(got) == !signbit(rounded) ? 0 : INFINITY;
    bool is_loose = c.fn == FN_EXP || c.fn == FN_SIGMOID;
    if ((is_loose || c.fn == FN_EXP2) && got == 0 && ulp_at(c.result, exact) == ulp_at(c.result, 0) &&
        exact < ulp_at(c.result, 0) / ulp_at(c.result, 1))
        return 0;
    long double slack = is_loose ? fabsl(reference(c.fn, x + ulp_at(c.operand, x), 0) - exact) : 0;
    return (double)((fabsl(got - exact) - slack) / ulp_at(c.result, exact));
}

static bool agrees(Case c, const Scalar *arguments, Scalar got) {
    Scalar expected = scalar_apply(c.fn, c.result, c.operand, arguments);
    if (got == expected || !dtype_is_float(c.result) || c.fn == FN_BITCAST) return got == expected;
    double a = scalar_to_double(c.result, got), b = scalar_to_double(c.result, expected);
    bool is_flushed = c.result == DT_BF16 && a == 0 && fabs(b) <= 0x1p-126;
    return is_flushed || (isnan(a) && isnan(b)) || (a == b && (c.fn == FN_MIN || c.fn == FN_MAX));
}

static void check_case(Test *t, Case c, Sweep sweep) {
    double worst = 0;
    int count = is_inexact(c) || c.operand == DT_F32 ? BATCH : BATCH / 8;
    for (int round = 0; round < t->rounds; round++) {
        for (int k = 0; k < 3; k++)
            for (int i = 0; i < BATCH; i++)
                t->inputs[k * BATCH + i] = i < count && k < fn_arity(c.fn) ? sample(t, c.operand) : 0;
        sweep(t->inputs, t->outputs);
        for (int i = 0; i < count; i++) {
            Scalar arguments[] = {t->inputs[i], t->inputs[BATCH + i], t->inputs[2 * BATCH + i]};
            double error = is_inexact(c)                         ? ulp_error(c, arguments, t->outputs[i])
                           : agrees(c, arguments, t->outputs[i]) ? 0
                                                                 : INFINITY;
            worst = fmax(worst, error);
            if (error <= MAX_ULP) continue;
            printf("%s, %d lanes: %s(%s %#lx, %#lx) gave %s %#lx, %.1f ulp off\n", t->target.name, t->lanes,
                   fn_name(c.fn), dtype_name(c.operand), arguments[0], arguments[1], dtype_name(c.result),
                   t->outputs[i], error);
            t->failures++;
            return;
        }
    }
    if (t->verbose && is_inexact(c))
        printf("%s, %d lanes: %s %s: %.2f ulp\n", t->target.name, t->lanes, dtype_name(c.operand),
               fn_name(c.fn), worst);
}

// Scalars take the shared forms alone, as a GPU does; vectors take the x86 back end's too.
static void run(void *data) {
    Test *t = data;
    Elementwise math = x86_elementwise(emitter_create(t->context), &t->target, false);
    if (!t->lanes) math = (Elementwise){.emitter = math.emitter};
    for (int i = 0; i < t->cases.count; i++)
        emit_case(&math, t->cases.items[i], t->lanes, context_format(t->context, "case%d", i));
    Program program = {0};
    MachineOptions options = x86_machine(t->context, &t->target);
    compile_module(math.emitter, &options, STAGE_BINARY, &program);
    LoadedObject object = {0};
    REQUIRE(t->context, !object_load(program.code, program.code_size, &object));
    for (int i = 0; i < t->cases.count; i++) {
        void *address;
        REQUIRE(t->context, !object_find(&object, context_format(t->context, "case%d", i), &address));
        check_case(t, t->cases.items[i], (Sweep)address);
    }
    object_unload(&object);
}

int main(int argc, char **argv) {
    static Test t;
    t.context = context_create();
    t.verbose = argc > 1;
    t.rounds = t.verbose ? (int)strtol(argv[1], NULL, 10) : 1;
    list_cases(&t);
    for (t.lanes = 0; t.lanes <= 16; t.lanes += 8) {
        target_from_name(t.lanes == 16 ? "avx512_bf16" : "avx2", &t.target);
        if (t.lanes == 16 && host()->features & FEATURE_AVX512) t.target.features = host()->features;
        t.target.calls_models = t.target.features & ~host()->features;
        if (t.target.calls_models && !host_loads_models()) continue;
        if (!context_run(t.context, run, &t)) t.failures++;
    }
    for (Diagnostic *d = t.context->diagnostics; d; d = d->next) puts(d->message);
    context_destroy(t.context);
    return t.failures != 0;
}
