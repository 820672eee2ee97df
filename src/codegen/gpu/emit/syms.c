// Evaluates Syms: in 32 bits where the bounds allow, outermost terms first so that they can be hoisted, and
// on the host where nothing in them depends on the thread or the iteration.
#include "codegen/gpu/emit/generator.h"
#include "support/integers.h"

enum { AS_I32, AS_I64, AS_TEST };
enum { MANY_PARAMETERS = 192 }; // drivers take 4 KB of them

typedef struct Cached {
    Reg reg;
    const Scope *scope;
} Cached;

void enter_scope(Generator *g) {
    g->scope = context_copy(g->context, &(Scope){g->scope, false}, sizeof(Scope));
}

void leave_scope(Generator *g) {
    g->scope->closed = true;
    g->scope = g->scope->outer;
}

static Reg recall(const Generator *g, int kind, const Sym *a) {
    const Cached *cached = map_get(&g->cache[kind], a);
    return cached && !cached->scope->closed ? cached->reg : NULL;
}

static Reg remember(Generator *g, int kind, const Sym *a, Reg reg) {
    map_put(g->context, &g->cache[kind], a,
            context_copy(g->context, &(Cached){reg, g->scope}, sizeof(Cached)));
    return reg;
}

void bind_sym(Generator *g, Sym *leaf, Reg reg) {
    remember(g, AS_I32, leaf, emit_sext(g->e, reg, type_int(g->e, 32)));
    if (reg->type->bits == 64) remember(g, AS_I64, leaf, reg);
}

bool fits_i32(Sym *a) {
    Interval interval = sym_interval(a);
    return interval.low >= INT32_MIN && interval.high <= INT32_MAX;
}

static bool is_from_host(const Generator *g, const Sym *a) { return !sym_varies_in(a, g->s->grid); }

static bool deepen(Atom *leaf, void *data) {
    int depth = 1, *deepest = data;
    const Block *block = leaf->kind == ATOM_VALUE ? value_block(leaf->value) : NULL;
    if (leaf->kind == ATOM_VALUE && !block) depth = 0;
    for (; block && block->parent; block = block->parent->parent) depth++;
    *deepest = (int)max_i64(*deepest, depth);
    return false;
}

static int term_depth(Func *func, const Term *term) {
    int depth = 0;
    sym_any_leaf(sym_term(func, term), deepen, &depth);
    return depth;
}

static Reg divide_by_magic(Generator *g, Reg x, Sym *divisor) {
    Emitter *e = g->e;
    Type i32 = type_int(e, 32), i64 = type_int(e, 64);
    Reg magic = kernel_parameter(g, (KernelArgument){ARGUMENT_MAGIC, .sym = divisor});
    // Doubling x turns the shift by 31 into taking the product's high word.
    Reg product =
        emit_mul(e, emit_zext(e, emit_shl_int(e, x, 1), i64), emit_zext(e, emit_trunc(e, magic, i32), i64));
    return emit_lshr(e, emit_trunc(e, emit_lshr_int(e, product, 32), i32),
                     emit_trunc(e, emit_lshr_int(e, magic, 32), i32));
}

static Reg generate_division(Generator *g, const Atom *atom, int bits) {
    Emitter *e = g->e;
    Sym *divisor = atom->right;
    bool is_mod = atom->kind == ATOM_MOD;
    Reg x = generate_sym(g, atom->left, bits);
    if (sym_is_int(divisor) && is_power_of_two(divisor->constant))
        return is_mod ? emit_and_int(e, x, divisor->constant - 1)
                      : emit_ashr_int(e, x, floor_log2(divisor->constant));
    Reg y = generate_sym(g, divisor, bits);
    if (atom->kind == ATOM_CEIL_DIV || !prove_nonnegative(atom->left) || !assume_at_least(divisor, 1))
        return emit_binary(&g->math,
                           is_mod                        ? FN_MOD
                           : atom->kind == ATOM_CEIL_DIV ? FN_CEIL_DIV
                                                         : FN_FLOOR_DIV,
                           bits == 32 ? DT_I32 : DT_I64, x, y);
    if (bits == 64 || sym_is_int(divisor) || !is_from_host(g, divisor))
        return is_mod ? emit_urem(e, x, y) : emit_udiv(e, x, y);
    if (!is_mod) return divide_by_magic(g, x, divisor);
    return emit_sub(e, x, emit_mul(e, generate_sym(g, sym_floor_div(atom->left, divisor), bits), y));
}

static Reg generate_atom(Generator *g, Atom *atom, int bits) {
    Emitter *e = g->e;
    Type type = type_int(e, bits);
    if (atom_is_leaf(atom)) {
        REQUIRE(g->context, atom->kind == ATOM_VALUE);
        Reg reg = scalar_register(g, atom->value);
        return dtype_is_signed(atom->value->dtype) ? emit_sext(e, reg, type) : emit_zext(e, reg, type);
    }
    if (atom->kind < ATOM_MIN) assume_at_most(atom->right, INT32_MAX);
    int own = fits_i32(atom->left) && fits_i32(atom->right) && fits_i32(sym_atom(g->func, atom)) ? 32 : 64;
    if (atom->kind < ATOM_MIN) return emit_sext(e, generate_division(g, atom, own), type);
    Reg x = generate_sym(g, atom->left, own), y = generate_sym(g, atom->right, own);
    return emit_sext(e, atom->kind == ATOM_MIN ? emit_smin(e, x, y) : emit_smax(e, x, y), type);
}

static Reg generate_term(Generator *g, const Term *term, int bits) {
    Func *func = g->func;
    if (term->degree == 1 && term->coefficient == 1) return generate_atom(g, term->factors[0], bits);
    Sym *from_host = sym_int(func, term->coefficient);
    Reg product = NULL;
    for (int i = 0; i < term->degree; i++) {
        Sym *factor = sym_atom(func, term->factors[i]);
        if (is_from_host(g, factor))
            from_host = sym_mul(from_host, factor);
        else
            product = product ? emit_mul(g->e, product, generate_sym(g, factor, bits))
                              : generate_sym(g, factor, bits);
    }
    return emit_mul(g->e, product, generate_sym(g, from_host, bits));
}

static bool is_thread(Atom *leaf, void *data) {
    (void)data;
    return leaf->kind == ATOM_VARIABLE && leaf->tag == TAG_THREAD;
}

Sym *own_part(Sym *a) {
    Sym *part = sym_int(a->func, 0);
    for (int i = 0; i < a->term_count; i++)
        if (sym_any_leaf(sym_term(a->func, &a->terms[i]), is_thread, NULL))
            part = sym_add(part, sym_term(a->func, &a->terms[i]));
    return part;
}

static Reg generate_sum(Generator *g, Sym *a, int bits) {
    Func *func = g->func;
    if (a->constant)
        return emit_add_int(g->e, generate_sym(g, sym_sub(a, sym_int(func, a->constant)), bits), a->constant);
    if (a->term_count == 1) return generate_term(g, a->terms, bits);
    const Term *last = a->terms;
    for (const Term *term = a->terms; term < a->terms + a->term_count; term++)
        if (term_depth(func, term) >= term_depth(func, last)) last = term;
    Reg earlier = generate_sym(g, sym_sub(a, sym_term(func, last)), bits);
    return emit_add(g->e, earlier, generate_sym(g, sym_term(func, last), bits));
}

// Each register of a strided tile may have an offset of its own, so past a point the device adds and scales.
static Reg generate_from_host(Generator *g, Sym *a, int bits) {
    bool is_crowded = g->parameters.count >= MANY_PARAMETERS;
    if (is_crowded && a->term_count > 1) return generate_sum(g, a, bits);
    if (is_crowded && a->terms->coefficient != 1) {
        Term unscaled = *a->terms;
        unscaled.coefficient = 1;
        return emit_mul_int(g->e, generate_sym(g, sym_term(g->func, &unscaled), bits), a->terms->coefficient);
    }
    return emit_sext(g->e, kernel_parameter(g, (KernelArgument){ARGUMENT_SYM, .sym = a}),
                     type_int(g->e, bits));
}

Reg generate_sym(Generator *g, Sym *a, int bits) {
    Emitter *e = g->e;
    Type type = type_int(e, bits);
    if (sym_is_int(a)) return emit_int(e, type, a->constant);
    int kind = bits == 32 ? AS_I32 : AS_I64;
    Reg reg = recall(g, kind, a);
    if (reg) return reg;
    if (bits == 64 && fits_i32(a)) {
        reg = generate_sym(g, a, 32);
        reg = prove_nonnegative(a) ? emit_zext(e, reg, type) : emit_sext(e, reg, type);
    } else if (!a->constant && is_from_host(g, a)) {
        reg = generate_from_host(g, a, bits);
    } else {
        reg = generate_sum(g, a, bits);
    }
    return remember(g, kind, a, reg);
}

Reg generate_nonnegative(Generator *g, Sym *a) {
    Emitter *e = g->e;
    if (sym_is_int(a)) return emit_bool(e, a->constant >= 0);
    Sym *varying = sym_sub(a, sym_int(g->func, a->constant));
    Interval range = sym_interval(varying);
    bool may_wrap = range.low < INT64_MIN / 4 || range.high > INT64_MAX / 4 || a->constant < INT64_MIN / 4 ||
                    a->constant > INT64_MAX / 4;
    if (may_wrap) return emit_compare_int(e, CMP_GE, generate_sym(g, a, 64), 0);
    // Neighbouring registers often differ only in a constant that cannot change the outcome.
    int64_t threshold = round_up(-a->constant, max_i64(1, sym_divisor(varying)));
    if (range.low >= threshold || range.high < threshold) return emit_bool(e, range.low >= threshold);
    Sym *key = sym_offset(varying, -threshold);
    Reg reg = recall(g, AS_TEST, key);
    if (reg) return reg;
    // A helper hoists each thread's own part out of its loops, so that must stand alone.
    Sym *own = g->role->is_helper ? own_part(varying) : varying, *bound = sym_sub(own, key);
    if (own != varying && fits_i32(own) && fits_i32(bound))
        return remember(g, AS_TEST, key,
                        emit_compare(e, CMP_GE, generate_sym(g, own, 32), generate_sym(g, bound, 32)));
    return remember(
        g, AS_TEST, key,
        emit_compare_int(e, CMP_GE, generate_sym(g, varying, fits_i32(varying) ? 32 : 64), threshold));
}

Sym *thread_sym(Generator *g) {
    return sym_variable(g->func, TAG_THREAD, sym_int(g->func, g->role->threads));
}

// The digits from `first` that read as one: gives their count, and moves `*first` past them.
static Sym *next_digits(const Layout *layout, Sym *thread, int *first, int *below) {
    const Digit *digit = &layout->threads[*first];
    int count = 1;
    for (; *first < layout->thread_digit_count && layout->threads[*first].axis == digit->axis &&
           layout->threads[*first].stride == digit->stride * count;
         ++*first)
        count *= layout->threads[*first].count;
    Sym *value = sym_mod(sym_floor_div(thread, sym_int(thread->func, *below)), sym_int(thread->func, count));
    *below *= count;
    return sym_simplify(value);
}

Sym *thread_coordinate(Generator *g, const Layout *layout, int axis, Sym *thread) {
    Sym *sum = sym_int(g->func, 0);
    for (int i = 0, below = 1; i < layout->thread_digit_count;) {
        const Digit *digit = &layout->threads[i];
        Sym *value = next_digits(layout, thread, &i, &below);
        if (digit->axis == axis) sum = sym_add(sum, sym_scale(value, axis == REPLICATED ? 1 : digit->stride));
    }
    return sum;
}

Reg is_first_holder(Generator *g, const Layout *layout) {
    return generate_nonnegative(g, sym_scale(thread_coordinate(g, layout, REPLICATED, thread_sym(g)), -1));
}

static bool is_coordinate(const Atom *atom) { return atom->kind == ATOM_VARIABLE && atom->tag < MAX_RANK; }

static bool find_coordinates(Atom *leaf, void *found) {
    if (is_coordinate(leaf)) ((Atom **)found)[leaf->tag] = leaf;
    return false;
}

static bool is_any_coordinate(Atom *leaf, void *data) {
    (void)data;
    return is_coordinate(leaf);
}

static Sym *place_coordinate(Atom *atom, void *places) {
    return is_coordinate(atom) ? ((Sym **)places)[atom->tag] : NULL;
}

Spread spread_sym(Generator *g, Sym *a, const Layout *layout) {
    Spread spread = {.layout = layout};
    Atom *coordinates[MAX_RANK] = {0};
    Sym *linear[MAX_RANK] = {0};
    sym_any_leaf(a, find_coordinates, coordinates);
    for (int axis = 0; axis < layout->rank; axis++) {
        Sym *slope = sym_int(g->func, 0), *rest;
        spread.origin[axis] = thread_coordinate(g, layout, axis, thread_sym(g));
        if (coordinates[axis] && (!sym_split_linear(a, coordinates[axis], &slope, &rest) ||
                                  sym_any_leaf(slope, is_any_coordinate, NULL)))
            continue;
        spread.slopes[axis] = sym_simplify(slope);
        linear[axis] = spread.origin[axis];
    }
    spread.bent = sym_rewrite(a, place_coordinate, linear);
    return spread;
}

Sym *spread_at(const Spread *spread, const int *offsets, Sym **step) {
    Sym *places[MAX_RANK] = {0}, *shared = spread->bent;
    bool is_bent = false;
    *step = sym_int(shared->func, 0);
    for (int axis = 0; axis < spread->layout->rank; axis++) {
        is_bent |= !spread->slopes[axis];
        if (!spread->slopes[axis])
            places[axis] = sym_offset(spread->origin[axis], offsets[axis]);
        else if (offsets[axis])
            *step = sym_add(*step, sym_scale(spread->slopes[axis], offsets[axis]));
    }
    shared = sym_simplify(is_bent ? sym_rewrite(shared, place_coordinate, places) : shared);
    *step = sym_offset(*step, shared->constant);
    return sym_sub(shared, sym_int(shared->func, shared->constant));
}

Reg spread_nonnegative(Generator *g, const Spread *spread, const int *offsets) {
    Sym *step, *shared = spread_at(spread, offsets, &step);
    return generate_nonnegative(g, sym_add(shared, step));
}

void generate_index(Generator *g, Op *op) {
    const Layout *layout = op_result(op)->layout;
    Spread spread = spread_sym(g, op->machine.syms[0], layout);
    int count = layout_register_count(layout), offsets[MAX_RANK];
    Reg *registers = new_registers(g, count);
    for (int reg = 0; reg < count; reg++) {
        layout_offsets(layout, reg, offsets);
        Sym *step, *shared = spread_at(&spread, offsets, &step), *sym = sym_add(shared, step);
        registers[reg] = is_step(op, &step_test) ? generate_nonnegative(g, sym) : generate_sym(g, sym, 64);
    }
    bind_value(g, op_result(op), registers);
}
