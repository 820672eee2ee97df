// Promotion and conversion: see "Types" in docs/language.md.
#include "frontend/elaborate/elaborator.h"

#include <math.h>

DType dtype_of(const Object *x) {
    if (x->kind == OBJECT_BOOL) return DT_BOOL;
    if (x->kind == OBJECT_FLOAT || (x->adapts && dtype_is_float(x->value->dtype))) return DT_F32;
    return x->value ? x->value->dtype : DT_I64;
}

bool is_integral(const Object *x) { return is_numeric(x) && dtype_is_integer(dtype_of(x)); }

Object *expect_numeric(Elaborator *e, Object *x) {
    if (is_numeric(x)) return x;
    reject_with_fix(e, x->is_list ? "make a tile of it with `array([...], f32)`" : NULL,
                    "expected a number or a tile, but this is %s", describe(e, x));
}

DType expect_dtype(Elaborator *e, const Object *x) {
    if (x->kind != OBJECT_DTYPE) reject(e, "expected a type such as f32, but this is %s", describe(e, x));
    return x->dtype;
}

static DType promote_integers(Elaborator *e, DType a, DType b) {
    if (a == DT_BOOL || b == DT_BOOL) return a == DT_BOOL ? b : a;
    if (dtype_is_signed(a) == dtype_is_signed(b)) return dtype_bits(a) > dtype_bits(b) ? a : b;
    DType with_sign = dtype_is_signed(a) ? a : b, without = dtype_is_signed(a) ? b : a;
    if (dtype_bits(with_sign) > dtype_bits(without)) return with_sign;
    switch (without) {
    case DT_U4: return DT_I8;
    case DT_U8: return DT_I16;
    case DT_U16: return DT_I32;
    case DT_U32: return DT_I64;
    default:
        reject_with_fix(e, "convert one side with `.to(u64)` or `.to(i64)`",
                        "no type holds both u64 and %s%s", dtype_name(with_sign),
                        with_sign == DT_I32 ? ", which is also what arithmetic makes of narrower integers"
                                            : "");
    }
}

static DType promote_pair(Elaborator *e, DType a, DType b) {
    if (a == b) return a;
    if (dtype_is_float(a) != dtype_is_float(b)) return dtype_is_float(a) ? a : b;
    if (dtype_is_float(a)) return a == DT_F64 || b == DT_F64 ? DT_F64 : DT_F32;
    return promote_integers(e, a, b);
}

DType promote(Elaborator *e, int count, Object *const *operands, bool widen) {
    DType firm = DT_BOOL, loose = DT_BOOL; // bool gives way to any type
    int firm_count = 0;
    for (int i = 0; i < count; i++) {
        DType own = dtype_of(expect_numeric(e, operands[i]));
        if (adapts(operands[i])) {
            loose = promote_pair(e, loose, own);
        } else {
            firm = promote_pair(e, firm, widen ? dtype_wide(own) : own);
            firm_count++;
        }
    }
    if (firm_count == 0 || (dtype_is_float(loose) && !dtype_is_float(firm))) return loose;
    return firm == DT_BOOL && firm_count < count ? DT_I32 : firm;
}

static Scalar converted_constant(const Object *constant, DType dtype) {
    if (constant->kind == OBJECT_FLOAT) return scalar_from_double(dtype, constant->real);
    BigInt integer = constant->integer;
    if (integer >= INT64_MIN && integer <= INT64_MAX) return scalar_from_int(dtype, (int64_t)integer);
    if (dtype_is_integer(dtype) || (integer > 0 && integer <= UINT64_MAX))
        return scalar_apply(FN_CONVERT, dtype, DT_U64, &(Scalar){(Scalar)integer});
    return scalar_from_double(dtype, (double)integer);
}

static bool overflows(const Object *constant, DType dtype, Scalar converted) {
    double real = constant_real(constant);
    if (dtype == DT_BOOL || !isfinite(real)) return false;
    if (dtype_is_float(dtype)) {
        double largest = dtype == DT_F8E5M2 ? 57344 : scalar_to_double(dtype, scalar_highest(dtype));
        return fabs(real) > largest || isinf(scalar_to_double(dtype, converted));
    }
    if (fabs(real) > 0x1p65) return true;
    BigInt integer = constant->kind == OBJECT_FLOAT ? (BigInt)real : constant->integer;
    return integer < (int64_t)scalar_lowest(dtype) || integer > (BigInt)scalar_highest(dtype);
}

Scalar constant_scalar(Elaborator *e, const Object *constant, DType dtype) {
    Scalar converted = converted_constant(constant, dtype);
    if (overflows(constant, dtype, converted))
        reject_with_fix(e,
                        dtype_is_float(dtype)
                            ? "use a smaller constant or `inf`, or widen the other side with `.to`"
                            : "widen the other side with `.to`, or give the constant a type: `u64(...)`",
                        "%s overflows %s", describe(e, constant), dtype_name(dtype));
    return converted;
}

Value *to_dtype(Elaborator *e, Object *x, DType dtype) {
    Builder *b = &e->builder;
    if (is_constant_number(expect_numeric(e, x))) return build_const(b, dtype, constant_scalar(e, x, dtype));
    Value *value = x->kind == OBJECT_SIZE     ? build_index(b, x->sym)
                   : x->kind == OBJECT_TENSOR ? read_whole(e, x)
                                              : x->value;
    return value->dtype == dtype ? value : build_convert(b, value, dtype);
}

Value *to_value(Elaborator *e, Object *x) { return to_dtype(e, x, dtype_of(expect_numeric(e, x))); }
Value *to_wide(Elaborator *e, Object *x) {
    return to_dtype(e, x, dtype_wide(dtype_of(expect_numeric(e, x))));
}

// An infinity loses no fraction: it stands for the type's extreme, so that `fill=-inf` serves every type.
Value *to_stored(Elaborator *e, Object *x, DType dtype) {
    bool is_infinity = x->kind == OBJECT_FLOAT && isinf(x->real);
    if (dtype_is_float(dtype_of(expect_numeric(e, x))) && dtype_is_integer(dtype) && !is_infinity)
        reject_with_fix(
            e,
            context_format(e->context, "write `.to(%s)`, which truncates and saturates", dtype_name(dtype)),
            "%s is not converted to %s unless that is written out", describe(e, x), dtype_name(dtype));
    return to_dtype(e, x, dtype);
}

Object *convert(Elaborator *e, Object *x, DType dtype) {
    if (is_constant_number(x))
        return value_object(e, build_const(&e->builder, dtype, converted_constant(x, dtype)));
    if (dtype_of(expect_numeric(e, x)) == dtype && !x->adapts &&
        (x->kind == OBJECT_SIZE || x->start || x->sym))
        return x;
    Object *result = value_object(e, to_dtype(e, x, dtype));
    if (dtype == DT_I64 && !x->start) result->sym = x->sym;
    if (dtype == DT_I64 && !x->sym && x->kind == OBJECT_VALUE && is_scalar(x->value) && is_integral(x) &&
        dtype_bits(dtype_of(x)) < 64)
        result->sym = sym_value(e->func, x->value);
    return result;
}
