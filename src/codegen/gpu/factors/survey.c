// Questions about the products of a grid, which both its sizes and its schedule depend on.
#include "codegen/gpu/schedule/schedule.h"
#include "support/integers.h"

Value *factor_source(Value *factor, bool *transposed) {
    const Op *remap = defined_by(factor, OP_REMAP);
    *transposed = remap && remap->operands[0]->shape.rank == 2 && remap->source_axis[0] == 1 &&
                  remap->source_axis[1] == 0;
    return *transposed ? remap->operands[0] : factor;
}

static bool reaches_product(Context *context, Value *value, Map *seen) {
    if (!is_tile(value) || map_get(seen, value)) return false;
    map_put(context, seen, value, value);
    Op *op = value->origin == ORIGIN_RESULT ? value->op : NULL;
    if (!op || op->block_count) {
        Op *owner = op ? op : value->block->parent;
        bool carries = owner->code == OP_LOOP || owner->code == OP_IF;
        return carries && reaches_product(context, block_yield(op_body(owner))->operands[value->index], seen);
    }
    if (op->code == OP_DOT || has_product(op)) return true;
    for (int i = 0; op->code == OP_MAP && i < op->operand_count; i++)
        if (reaches_product(context, op->operands[i], seen)) return true;
    return false;
}

bool depends_on_product(Func *func, Value *value) { return reaches_product(func->context, value, &(Map){0}); }

bool has_chained_products(Func *func, OpList dots) {
    FOR_EACH(dot, dots)
        for (int side = 0; side < 2; side++)
            if (depends_on_product(func, (*dot)->operands[side])) return true;
    return false;
}

OpList collect_dots(Func *func, Op *grid) {
    OpList ops = collect_ops(func, op_body(grid)), dots = {0};
    FOR_EACH(op, ops)
        if ((*op)->code == OP_DOT) PUSH(func->context, dots, *op);
    return dots;
}

bool needs_threads(Func *func, const Op *dot, int side) {
    bool transposed;
    Value *source = factor_source(dot->operands[side], &transposed);
    const Op *loop = enclosing_op(dot, OP_LOOP), *load = defined_by(source, OP_LOAD);
    if (!loop || !enclosing_op(loop, OP_GRID) || !value_is_inside(source, loop)) return false;
    if (load)
        return dtype_bits(source->dtype) != 16 &&
               contiguous_axis(func, load) == !contracted_axis(side, transposed);
    return defined_by(defined_by(source, OP_REMAP) ? source->op->operands[0] : source, OP_MAP);
}

// An index such as k // 8 reads each place several times.
static int64_t bits_per_element(Func *func, const Op *load) {
    enum { FAR = 1 << 12 };
    const Shape *shape = &load->access.shape;
    int64_t bits = (int64_t)FAR * dtype_bits(op_result(load)->dtype);
    Sym *coordinates[MAX_RANK];
    shape_coordinates(func, shape, coordinates);
    int long_axes = 0;
    for (int axis = 0; axis < shape->rank; axis++) {
        Atom *coordinate = sym_as_atom(coordinates[axis]);
        int64_t moved = sym_equals(shape->lengths[axis], 1) ? FAR : 0;
        long_axes += !moved;
        for (int i = 0; i < access_source(load)->shape.rank && moved < FAR; i++) {
            Sym *index = sym_of_element(func, access_indices(load)[i], coordinates);
            Sym *step = index ? sym_sub(sym_substitute(index, coordinate, sym_int(func, FAR)),
                                        sym_substitute(index, coordinate, sym_int(func, 0)))
                              : NULL;
            moved += step && sym_is_int(step) && step->constant >= 0 ? min_i64(step->constant, FAR) : FAR;
        }
        bits = bits * min_i64(moved, FAR) / FAR;
    }
    return long_axes > 1 ? bits / FAR : 0;
}

static int64_t sum_loaded_bits(Func *func, Value *value, Map *seen) {
    const Op *op = is_tile(value) && value->origin == ORIGIN_RESULT ? value->op : NULL;
    if (!op || map_get(seen, op)) return 0;
    map_put(func->context, seen, op, value);
    if (op->code == OP_LOAD) return bits_per_element(func, op);
    int64_t bits = 0;
    for (int i = 0; (op->code == OP_MAP || op->code == OP_REMAP) && i < op->operand_count; i++)
        bits += sum_loaded_bits(func, op->operands[i], seen);
    return bits;
}

int64_t loaded_bits(Func *func, Value *source) {
    return max_i64(1, sum_loaded_bits(func, source, &(Map){0}));
}

// Whether each value that the loop carries is seen only by the products that add to it.
static bool only_adds_products(const Op *loop, const int *uses) {
    if (!loop->loop.domain_count || loop->loop.can_stop) return false;
    for (int i = 0; i < loop->result_count; i++) {
        const Value *sum = block_yield(op_body(loop))->operands[i];
        while (uses[sum->id] == 1 && sum->origin == ORIGIN_RESULT && sum->op->parent == op_body(loop)) {
            if (sum->op->code == OP_DOT)
                sum = sum->op->operands[2];
            else if (sum->op->code == OP_LOOP && only_adds_products(sum->op, uses))
                sum = sum->op->operands[sum->index];
            else
                return false;
        }
        if (sum != op_body(loop)->arguments[i] || uses[sum->id] != 1 || !is_tile(sum)) return false;
    }
    return loop->result_count > 0;
}

Op *find_divisible_loop(Func *func, Op *grid) {
    OpList dots = collect_dots(func, grid), ops = collect_ops(func, op_body(grid));
    if (!dots.count || has_chained_products(func, dots)) return NULL;
    Op *loop = ancestor_in(op_body(grid), dots.items[0]);
    if (loop->code != OP_LOOP || !op_is_inside(dots.items[dots.count - 1], loop)) return NULL;
    // Every block runs what comes before the loop.
    for (const Op *op = loop; op; op = op->previous)
        if (op_traits(op) & TRAIT_WRITES) return NULL;
    FOR_EACH(op, ops)
        if ((*op)->code == OP_ALLOC || ((*op)->code == OP_ATOMIC && (*op)->access.ordered)) return NULL;
    if (!only_adds_products(loop, count_uses(func, op_body(grid)))) return NULL;
    const Domain *domain = loop->loop.domains[0];
    bool is_plain = sym_is_uniform(domain->low) && sym_is_uniform(domain->high) &&
                    (!domain->step || sym_equals(domain->step, 1));
    return is_plain ? loop : NULL;
}
