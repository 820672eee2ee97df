// Arithmetic, comparisons and casts, with the folds that keep address and mask code small.
#include "codegen/mlir/internal.h"

static bool is_integer(Reg x) { return x->type->kind == TYPE_INT; }
static bool is_all_ones(Reg x) { return reg_equals(x, x->type->bits == 1 ? 1 : -1); }

static int64_t signed_bits(Reg x) {
    int unused = 64 - x->type->bits;
    return (int64_t)(x->bits << unused) >> unused;
}

// Gives both one type, and says whether both are integer constants.
static bool unify(Emitter *e, Reg *a, Reg *b) {
    REQUIRE(e->context, *a && *b);
    if ((*a)->type != (*b)->type) {
        *a = emit_splat(e, *a, (*b)->type->lanes);
        *b = emit_splat(e, *b, (*a)->type->lanes);
        if ((*a)->type != (*b)->type)
            internal_error(e->context, "operands of %d x %d bits and %d x %d bits differ in type",
                           (*a)->type->lanes, (*a)->type->bits, (*b)->type->lanes, (*b)->type->bits);
    }
    return (*a)->is_constant && (*b)->is_constant && is_integer(*a) && (*a)->type->bits <= 64;
}

// The same for an operation that commutes, with a lone constant put second.
static bool unify_commuting(Emitter *e, Reg *a, Reg *b) {
    bool constants = unify(e, a, b);
    if ((*a)->is_constant) {
        Reg constant = *a;
        *a = *b;
        *b = constant;
    }
    return constants;
}

static Reg integer_operation(Emitter *e, const char *name, Reg a, Reg b) {
    REQUIRE(e->context, is_integer(a));
    return add_operation(e, &(OpSpec){.name = name, .result = a->type, OPERANDS(a, b)});
}

static Reg float_operation(Emitter *e, const char *name, Reg a, Reg b) {
    MlirAttribute flags = e->contracts ? e->contract_flag : mlirAttributeGetNull();
    return add_operation(
        e,
        &(OpSpec){.name = name, .result = a->type, OPERANDS(a, b), .attributes = {{"fastmathFlags", flags}}});
}

bool emit_set_contraction(Emitter *e, bool allowed) {
    bool before = e->contracts;
    e->contracts = allowed;
    return before;
}

Reg emit_add(Emitter *e, Reg a, Reg b) {
    if (unify_commuting(e, &a, &b)) return emit_bits(e, a->type, a->bits + b->bits);
    if (!is_integer(a)) return float_operation(e, "llvm.fadd", a, b);
    return reg_equals(b, 0) ? a : integer_operation(e, "llvm.add", a, b);
}

Reg emit_sub(Emitter *e, Reg a, Reg b) {
    if (unify(e, &a, &b)) return emit_bits(e, a->type, a->bits - b->bits);
    if (!is_integer(a)) return float_operation(e, "llvm.fsub", a, b);
    if (a == b) return emit_bits(e, a->type, 0);
    return reg_equals(b, 0) ? a : integer_operation(e, "llvm.sub", a, b);
}

Reg emit_mul(Emitter *e, Reg a, Reg b) {
    if (unify_commuting(e, &a, &b)) return emit_bits(e, a->type, a->bits * b->bits);
    if (!is_integer(a)) return float_operation(e, "llvm.fmul", a, b);
    return reg_equals(b, 0) ? b : reg_equals(b, 1) ? a : integer_operation(e, "llvm.mul", a, b);
}

Reg emit_neg(Emitter *e, Reg a) {
    if (is_integer(a)) return emit_sub(e, emit_bits(e, a->type, 0), a);
    if (a->is_constant) return emit_bits(e, a->type, a->bits ^ (uint64_t)1 << (a->type->bits - 1));
    return add_operation(e, &(OpSpec){.name = "llvm.fneg", .result = a->type, OPERANDS(a)});
}

Reg emit_abs(Emitter *e, Reg a) {
    if (is_integer(a)) return emit_intrinsic(e, "llvm.abs", a->type, REGS(a, emit_bool(e, false)));
    return emit_intrinsic(e, "llvm.fabs", a->type, REGS(a));
}

Reg emit_fdiv(Emitter *e, Reg a, Reg b) {
    unify(e, &a, &b);
    return add_operation(e, &(OpSpec){.name = "llvm.fdiv", .result = a->type, OPERANDS(a, b)});
}

Reg emit_fma(Emitter *e, Reg a, Reg b, Reg c) {
    unify(e, &a, &b);
    unify(e, &a, &c);
    unify(e, &a, &b);
    return add_operation(e, &(OpSpec){.name = "llvm.intr.fma", .result = a->type, OPERANDS(a, b, c)});
}

Reg emit_sdiv(Emitter *e, Reg a, Reg b) {
    if (unify(e, &a, &b) && signed_bits(b) > 0) return emit_int(e, a->type, signed_bits(a) / signed_bits(b));
    return reg_equals(b, 1) ? a : integer_operation(e, "llvm.sdiv", a, b);
}

static bool is_single_bit(Reg x) { return x->is_constant && __builtin_popcountll(x->bits) == 1; }

Reg emit_udiv(Emitter *e, Reg a, Reg b) {
    if (unify(e, &a, &b) && b->bits) return emit_bits(e, a->type, a->bits / b->bits);
    if (is_single_bit(b)) return emit_lshr_int(e, a, __builtin_ctzll(b->bits));
    return integer_operation(e, "llvm.udiv", a, b);
}

Reg emit_urem(Emitter *e, Reg a, Reg b) {
    if (unify(e, &a, &b) && b->bits) return emit_bits(e, a->type, a->bits % b->bits);
    if (is_single_bit(b)) return emit_and_int(e, a, (int64_t)(b->bits - 1));
    return integer_operation(e, "llvm.urem", a, b);
}

Reg emit_and(Emitter *e, Reg a, Reg b) {
    if (unify_commuting(e, &a, &b)) return emit_bits(e, a->type, a->bits & b->bits);
    return reg_equals(b, 0) ? b : is_all_ones(b) || a == b ? a : integer_operation(e, "llvm.and", a, b);
}

Reg emit_or(Emitter *e, Reg a, Reg b) {
    if (unify_commuting(e, &a, &b)) return emit_bits(e, a->type, a->bits | b->bits);
    return is_all_ones(b) ? b : reg_equals(b, 0) || a == b ? a : integer_operation(e, "llvm.or", a, b);
}

Reg emit_xor(Emitter *e, Reg a, Reg b) {
    if (unify_commuting(e, &a, &b)) return emit_bits(e, a->type, a->bits ^ b->bits);
    return reg_equals(b, 0) ? a : integer_operation(e, "llvm.xor", a, b);
}

Reg emit_not(Emitter *e, Reg a) { return emit_xor_int(e, a, -1); }

Reg emit_shl(Emitter *e, Reg a, Reg b) {
    if (unify(e, &a, &b) && b->bits < 64) return emit_bits(e, a->type, a->bits << b->bits);
    return reg_equals(b, 0) ? a : integer_operation(e, "llvm.shl", a, b);
}

Reg emit_lshr(Emitter *e, Reg a, Reg b) {
    if (unify(e, &a, &b) && b->bits < 64) return emit_bits(e, a->type, a->bits >> b->bits);
    return reg_equals(b, 0) ? a : integer_operation(e, "llvm.lshr", a, b);
}

Reg emit_ashr(Emitter *e, Reg a, Reg b) {
    if (unify(e, &a, &b) && b->bits < 64) return emit_int(e, a->type, signed_bits(a) >> b->bits);
    return reg_equals(b, 0) ? a : integer_operation(e, "llvm.ashr", a, b);
}

static Reg extreme(Emitter *e, const char *name, Compare keeps_first, Reg a, Reg b) {
    if (unify(e, &a, &b)) return emit_select(e, emit_compare(e, keeps_first, a, b), a, b);
    return a == b ? a : integer_operation(e, name, a, b);
}

Reg emit_smin(Emitter *e, Reg a, Reg b) { return extreme(e, "llvm.intr.smin", CMP_LT, a, b); }
Reg emit_smax(Emitter *e, Reg a, Reg b) { return extreme(e, "llvm.intr.smax", CMP_GT, a, b); }
Reg emit_umin(Emitter *e, Reg a, Reg b) { return extreme(e, "llvm.intr.umin", CMP_ULT, a, b); }
Reg emit_umax(Emitter *e, Reg a, Reg b) { return extreme(e, "llvm.intr.umax", CMP_UGT, a, b); }

Reg emit_add_int(Emitter *e, Reg a, int64_t b) { return emit_add(e, a, emit_int(e, a->type, b)); }
Reg emit_mul_int(Emitter *e, Reg a, int64_t b) { return emit_mul(e, a, emit_int(e, a->type, b)); }
Reg emit_and_int(Emitter *e, Reg a, int64_t b) { return emit_and(e, a, emit_int(e, a->type, b)); }
Reg emit_or_int(Emitter *e, Reg a, int64_t b) { return emit_or(e, a, emit_int(e, a->type, b)); }
Reg emit_xor_int(Emitter *e, Reg a, int64_t b) { return emit_xor(e, a, emit_int(e, a->type, b)); }
Reg emit_shl_int(Emitter *e, Reg a, int64_t b) { return emit_shl(e, a, emit_int(e, a->type, b)); }
Reg emit_lshr_int(Emitter *e, Reg a, int64_t b) { return emit_lshr(e, a, emit_int(e, a->type, b)); }
Reg emit_ashr_int(Emitter *e, Reg a, int64_t b) { return emit_ashr(e, a, emit_int(e, a->type, b)); }

// Comparisons

enum { BELOW = 1, EQUAL = 2, ABOVE = 4 };

// The numbers are those of the LLVM dialect's ICmpPredicate and FCmpPredicate.
static const struct {
    int integer, real;
    int holds;
} predicates[] = {
    [CMP_EQ] = {0, 1, EQUAL},           [CMP_NE] = {1, 13, BELOW | ABOVE},  [CMP_LT] = {2, 4, BELOW},
    [CMP_LE] = {3, 5, BELOW | EQUAL},   [CMP_GT] = {4, 2, ABOVE},           [CMP_GE] = {5, 3, ABOVE | EQUAL},
    [CMP_ULT] = {6, 11, BELOW},         [CMP_ULE] = {7, 12, BELOW | EQUAL}, [CMP_UGT] = {8, 9, ABOVE},
    [CMP_UGE] = {9, 10, ABOVE | EQUAL}, [CMP_UNORDERED] = {-1, 14, 0},
};

Reg emit_compare(Emitter *e, Compare compare, Reg a, Reg b) {
    bool constants = unify(e, &a, &b);
    Type result = type_vector(e, type_int(e, 1), a->type->lanes);
    if (constants) {
        bool below = compare >= CMP_ULT ? a->bits < b->bits : signed_bits(a) < signed_bits(b);
        return emit_bits(e, result,
                         (predicates[compare].holds & (a == b  ? EQUAL
                                                       : below ? BELOW
                                                               : ABOVE)) != 0);
    }
    bool real = a->type->kind == TYPE_FLOAT || a->type->kind == TYPE_BFLOAT;
    MlirAttribute predicate =
        int_attribute(e, 64, real ? predicates[compare].real : predicates[compare].integer);
    return add_operation(e, &(OpSpec){.name = real ? "llvm.fcmp" : "llvm.icmp",
                                      .result = result,
                                      OPERANDS(a, b),
                                      .attributes = {{"predicate", predicate}}});
}

Reg emit_compare_int(Emitter *e, Compare compare, Reg a, int64_t b) {
    return emit_compare(e, compare, a, emit_int(e, a->type, b));
}

Reg emit_select(Emitter *e, Reg condition, Reg a, Reg b) {
    REQUIRE(e->context, condition->type->bits == 1);
    a = emit_splat(e, a, condition->type->lanes);
    unify(e, &a, &b);
    if (condition->is_constant || a == b) return condition->bits ? a : b;
    return add_operation(e, &(OpSpec){.name = "llvm.select", .result = a->type, OPERANDS(condition, a, b)});
}

// Casts

static Reg cast(Emitter *e, const char *name, Reg x, Type to) {
    to = type_vector(e, to, x->type->lanes);
    return to == x->type ? x : add_operation(e, &(OpSpec){.name = name, .result = to, OPERANDS(x)});
}

static Reg resize_integer(Emitter *e, Reg x, Type to, bool is_signed) {
    REQUIRE(e->context, is_integer(x) && to->kind == TYPE_INT);
    if (x->is_constant && to->bits <= 64)
        return emit_bits(e, type_vector(e, to, x->type->lanes),
                         is_signed ? (uint64_t)signed_bits(x) : x->bits);
    return cast(e, to->bits < x->type->bits ? "llvm.trunc" : is_signed ? "llvm.sext" : "llvm.zext", x, to);
}

Reg emit_sext(Emitter *e, Reg x, Type to) { return resize_integer(e, x, to, true); }
Reg emit_zext(Emitter *e, Reg x, Type to) { return resize_integer(e, x, to, false); }
Reg emit_trunc(Emitter *e, Reg x, Type to) { return resize_integer(e, x, to, false); }

Reg emit_float_resize(Emitter *e, Reg x, Type to) {
    return cast(e, to->bits < x->type->bits ? "llvm.fptrunc" : "llvm.fpext", x, to);
}

Reg emit_int_to_float(Emitter *e, Reg x, Type to, bool is_signed) {
    return cast(e, is_signed ? "llvm.sitofp" : "llvm.uitofp", x, to);
}

Reg emit_float_to_int(Emitter *e, Reg x, Type to, bool is_signed) {
    return cast(e, is_signed ? "llvm.fptosi" : "llvm.fptoui", x, to);
}

Reg emit_reinterpret(Emitter *e, Reg x, Type to) {
    return emit_bitcast(e, x, type_vector(e, to, x->type->lanes));
}
Reg emit_pointer_to_int(Emitter *e, Reg x, Type to) { return cast(e, "llvm.ptrtoint", x, to); }

static int total_bits(Type type) { return type->bits * (type->lanes ? type->lanes : 1); }

Reg emit_bitcast(Emitter *e, Reg x, Type to) {
    if (x->type == to) return x;
    REQUIRE(e->context, total_bits(x->type) == total_bits(to));
    if (x->is_constant && (x->type->bits == to->bits || x->bits == 0)) return emit_bits(e, to, x->bits);
    return add_operation(e, &(OpSpec){.name = "llvm.bitcast", .result = to, OPERANDS(x)});
}
