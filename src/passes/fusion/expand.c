// Turns a group's IR into a formula, by asking each value for its element at symbolic indices.
//
// A deferred value is always opened up. A value that the IR will keep is used as it is where the indices
// leave its elements in place, and is otherwise opened up too if that avoids a gather.
#include "ir/specialize.h"
#include "passes/fusion/formula.h"

#include <string.h>

// Past this many different indices, recomputing a value costs more than storing it.
enum { MAX_REQUESTS = 12 };
// And past this many nodes, recomputing a tile costs more than moving its elements.
enum { MOST_REPEATED = 128 };

typedef struct Request {
    Sym *indices[MAX_RANK];
    Node *node;
} Request;

typedef VEC(Request) Requests;

typedef struct Expander {
    Formula *formula;
    Func *func;
    const Group *group;
    Map requests; // from a value to its Requests
    Sym *refined; // a length that is covered as two axes, the inner of `refinement`
    Sym *refinement;
    Value *stale_tensor; // while a cut for it moves toward the sink
} Expander;

static Node *expand(Expander *x, Value *value, Sym *const *indices);

static bool is_deferred(const Expander *x, const Value *value) { return set_has(x->group->deferred, value); }

// Expansion goes on after a cut, with any node of the right type.
static Node *give_up(Expander *x, Value *value, const char *reason) {
    request_cut(x->formula, value, reason);
    return node_const(x->formula, value->dtype, 0);
}

static Sym *expand_index(Expander *x, Value *value, Sym *const *indices) {
    return node_sym(x->formula, expand(x, value, indices));
}

// Gives each axis in `chosen` a variable that the other indices do not use. False if there are too many.
static bool bind_axes(Expander *x, const Shape *shape, unsigned chosen, Sym **indices, AxisList *bound,
                      bool may_refine) {
    AxisSet taken = 0;
    for (int i = 0; i < shape->rank; i++)
        if (!(chosen >> i & 1)) taken |= sym_axes(x->formula, indices[i]);
    for (int i = 0; i < shape->rank; i++) {
        if (!(chosen >> i & 1)) continue;
        bool refines = may_refine && shape->lengths[i] == x->refined;
        Sym *lengths[] = {refines ? sym_floor_div(x->refined, x->refinement) : shape->lengths[i],
                          x->refinement};
        indices[i] = sym_int(x->func, 0);
        for (int j = 0; j <= refines; j++) {
            if (prove_equal(lengths[j], sym_int(x->func, 1))) continue;
            int axis = formula_axis(x->formula, lengths[j], taken);
            if (axis < 0) return false;
            taken |= axis_bit(axis);
            indices[i] = sym_add(sym_mul(indices[i], lengths[j]), x->formula->axes[axis].variable);
            bound->ids[bound->count++] = (uint8_t)axis;
        }
    }
    return true;
}

// Accesses

typedef struct Access {
    const Shape *bounds;
    Sym *indices[MAX_RANK];
    Node *mask, *fill;
} Access;

static Access expand_access(Expander *x, Op *op, Sym *const *indices) {
    Access access = {.bounds = &access_source(op)->shape,
                     .mask = expand(x, access_mask(op), indices),
                     .fill = expand(x, access_value(op), indices)};
    for (int i = 0; i < access.bounds->rank; i++)
        access.indices[i] = expand_index(x, access_indices(op)[i], indices);
    return access;
}

static Node *within_bounds(Formula *formula, const Access *access, unsigned checked_elsewhere) {
    Node *inside = access->mask;
    for (int i = 0; i < access->bounds->rank; i++) {
        if (checked_elsewhere >> i & 1) continue;
        Sym *index = access->indices[i], *length = access->bounds->lengths[i];
        if (prove_in_range(index, length)) continue;
        Node *at = node_index(formula, index);
        if (!sym_cannot_wrap(index) || !prove_nonnegative(index))
            inside = node_binary(formula, FN_AND, inside,
                                 node_binary(formula, FN_LE, node_const(formula, DT_I64, 0), at));
        if (!sym_cannot_wrap(index) || !prove_lt(index, length))
            inside = node_binary(formula, FN_AND, inside,
                                 node_binary(formula, FN_LT, at, node_index(formula, length)));
    }
    return inside;
}

static Node *with_mask_and_fill(Formula *formula, const Node *read, Node *mask, Node *fill) {
    Node *operands[READ_FIRST_INDEX + MAX_RANK];
    memcpy((void *)operands, (void *)read->operands, sizeof(Node *) * (size_t)read->operand_count);
    operands[READ_MASK] = mask;
    operands[READ_FILL] = fill;
    return node_rebuild(formula, read, operands);
}

// Has the read make a gather's bounds checks, if one fill can serve both. Otherwise NULL.
static Node *guard_in_read(Formula *formula, Node *read, const Access *access) {
    unsigned checked = 0;
    bool has_own_edge = !node_is_true(read->operands[READ_MASK]);
    for (int i = 0; i < read->value->shape.rank; i++) {
        Sym *index = node_sym(formula, read->operands[READ_FIRST_INDEX + i]),
            *length = read->value->shape.lengths[i];
        bool shared = false;
        for (int j = 0; j < access->bounds->rank; j++) {
            if (!prove_equal(access->indices[j], index) || !prove_equal(access->bounds->lengths[j], length))
                continue;
            checked |= 1U << j;
            shared = true;
        }
        has_own_edge |= !shared && !prove_in_range(index, length);
    }
    if (has_own_edge && read->operands[READ_FILL] != access->fill) return NULL;
    Node *mask =
        node_binary(formula, FN_AND, read->operands[READ_MASK], within_bounds(formula, access, checked));
    return with_mask_and_fill(formula, read, mask, access->fill);
}

static Node *guard(Formula *formula, Node *element, const Access *access) {
    Node *inside = within_bounds(formula, access, 0);
    if (node_is_true(inside)) return element;
    Node *read = is_map(element, FN_BITCAST) ? element->operands[0] : element;
    Access as_read = *access;
    if (read->kind == NODE_READ) {
        as_read.fill = node_unary(formula, FN_BITCAST, read->dtype, access->fill);
        Node *guarded = guard_in_read(formula, read, &as_read);
        if (guarded) return node_unary(formula, FN_BITCAST, element->dtype, guarded);
    }
    return node_select(formula, inside, element, access->fill);
}

static bool comes_before(const Op *op, const Op *other) {
    for (op = op->next; op; op = op->next)
        if (op == other) return true;
    return false;
}

// The group's own store that `load` would see, or NULL.
static Op *earlier_store(const Expander *x, const Op *load) {
    FOR_EACH(effect, x->group->effects)
        if (op_writes_tensor(*effect, access_source(load)) && comes_before(*effect, load)) return *effect;
    return NULL;
}

static bool is_stale(const Expander *x, Op *op, Value *tensor) {
    return changes_between(x->func, op, x->group->position, tensor, &x->group->effects);
}

static Node *expand_load(Expander *x, Op *op, Sym *const *indices) {
    Value *tensor = access_source(op);
    if (is_stale(x, op, tensor)) {
        if (!x->formula->cut.value) x->stale_tensor = tensor;
        return give_up(x, op_result(op), "a tensor that it reads is written before it is used");
    }
    Access access = expand_access(x, op, indices);
    Op *store = earlier_store(x, op);
    if (store) {
        if (store->code != OP_STORE || access_source(store) != tensor || !is_whole_access(x->func, store))
            return give_up(x, op_result(op), "it reads what the same launch writes");
        return guard(x->formula, expand(x, access_value(store), access.indices), &access);
    }
    Node read = *node_read(x->formula, tensor, access.indices);
    read.op = tensor_is_read_only(x->func, tensor) ? NULL : op;
    return with_mask_and_fill(x->formula, &read, access.mask, access.fill);
}

static Node *expand_gather(Expander *x, Op *op, Sym *const *indices) {
    Access access = expand_access(x, op, indices);
    return guard(x->formula, expand(x, access_source(op), access.indices), &access);
}

static Node *expand_atomic(Expander *x, Op *op, Sym *const *indices) {
    Node *operands[ACCESS_FIRST_INDEX + MAX_RANK];
    Node node = {.kind = NODE_ATOMIC,
                 .dtype = op_result(op)->dtype,
                 .op = op,
                 .operand_count = op->operand_count - 1,
                 .operands = operands};
    for (int i = 1; i < op->operand_count; i++) operands[i - 1] = expand(x, op->operands[i], indices);
    FOR_EACH(sink, x->formula->sinks) node.varies |= axis_set(&sink->axes);
    return intern_node(x->formula, node);
}

// Repacking

static DType unsigned_type(int bits) {
    return bits == 4 ? DT_U4 : bits == 8 ? DT_U8 : bits == 16 ? DT_U16 : bits == 32 ? DT_U32 : DT_U64;
}

static Node *widen_bits(Formula *formula, Node *x, DType wide) {
    return node_unary(formula, FN_CONVERT, wide,
                      node_unary(formula, FN_BITCAST, unsigned_type(dtype_bits(x->dtype)), x));
}

static Node *narrow_bits(Formula *formula, Node *bits, DType dtype) {
    return node_unary(formula, FN_BITCAST, dtype,
                      node_unary(formula, FN_CONVERT, unsigned_type(dtype_bits(dtype)), bits));
}

// A narrow element of a word in memory is an element of a view; or NULL.
static Node *read_narrow(Formula *formula, const Node *word, Sym *place, Sym *ratio, DType dtype) {
    if (word->kind != NODE_READ || !word->value->shape.rank || !node_is_float(word->operands[READ_FILL], 0) ||
        word->operands[READ_FILL]->constant)
        return NULL;
    Sym *joined = join_indices(node_sym(formula, word->operands[word->operand_count - 1]), place, ratio);
    Value *view = joined && sym_cannot_wrap(joined) ? narrowed_view(formula, word->value, dtype) : NULL;
    if (!view) return NULL;
    Node narrow = *word, *operands[READ_FIRST_INDEX + MAX_RANK];
    memcpy((void *)operands, (void *)word->operands, sizeof(Node *) * (size_t)word->operand_count);
    operands[READ_FILL] = node_const(formula, dtype, 0);
    operands[word->operand_count - 1] = node_index(formula, joined);
    narrow.value = view;
    narrow.dtype = dtype;
    return node_rebuild(formula, &narrow, operands);
}

static Node *expand_repack(Expander *x, Op *op, Sym **indices) {
    Formula *formula = x->formula;
    DType dtype = op_result(op)->dtype;
    int from = dtype_bits(op->operands[0]->dtype), to = dtype_bits(dtype),
        last = op_result(op)->shape.rank - 1;
    DType wide = from == 64 || to == 64 ? DT_U64 : DT_U32;
    Sym *index = indices[last];
    if (from > to) {
        Sym *ratio = sym_int(x->func, from / to), *place = sym_mod(index, ratio);
        indices[last] = sym_floor_div(index, ratio);
        Node *word = expand(x, op->operands[0], indices),
             *direct = read_narrow(formula, word, place, ratio, dtype);
        if (direct) return direct;
        Node *shift = node_unary(formula, FN_CONVERT, wide, node_index(formula, sym_scale(place, to)));
        return narrow_bits(formula, node_binary(formula, FN_SHR, widen_bits(formula, word, wide), shift),
                           dtype);
    }
    Node *word = NULL;
    for (int i = 0; i < to / from; i++) {
        indices[last] = sym_offset(sym_scale(index, to / from), i);
        Node *bits = widen_bits(formula, expand(x, op->operands[0], indices), wide);
        Node *shift = node_const(formula, wide, (Scalar)i * (Scalar)from);
        word = word ? node_binary(formula, FN_OR, word, node_binary(formula, FN_SHL, bits, shift)) : bits;
    }
    return narrow_bits(formula, word, dtype);
}

// Folds

static const char TOO_MANY_AXES[] = "the formula has too many axes";

// A custom step's identities, and the scalars that its block captures, follow the terms.
static Node *expand_terms(Expander *x, Op *op, Node node, Sym *const *indices) {
    ValueList inputs = {0};
    for (int i = 0; i < op->operand_count; i++) PUSH(x->func->context, inputs, op->operands[i]);
    ValueList captured = op->block_count ? step_captures(x->func, op) : (ValueList){0};
    FOR_EACH(value, captured) PUSH(x->func->context, inputs, *value);
    node.dtype = op_result(op)->dtype;
    node.source = op_result(op);
    node.op = op->block_count || op->code == OP_SORT ? op : NULL;
    node.operand_count = inputs.count;
    node.operands = NEW_ARRAY(x->func->context, Node *, inputs.count);
    for (int i = 0; i < inputs.count; i++) node.operands[i] = expand(x, inputs.items[i], indices);
    return intern_node(x->formula, node);
}

static Node *before_widening(Node *node) {
    return is_map(node, FN_CONVERT) && dtype_wide(node->operands[0]->dtype) == node->dtype ? node->operands[0]
                                                                                           : node;
}

// A sum of products that is written out with broadcasts is a matrix product all the same.
static Node *as_product(Formula *formula, Node *fold) {
    enum { LEAST_LENGTH = 16 };
    Node *term = fold->operands[0];
    if (!is_sum(fold) || !dtype_is_float(fold->dtype) || !is_map(term, FN_MUL) ||
        formula->func->options->strict)
        return fold;
    Node *narrow[] = {before_widening(term->operands[0]), before_widening(term->operands[1])}, like = *fold;
    like.kind = NODE_PRODUCT;
    like.operand_count = 2;
    like.operands =
        narrow[0]->dtype == narrow[1]->dtype && dtype_bits(narrow[0]->dtype) == 16 ? narrow : term->operands;
    AxisSet sides[] = {product_side(&like, 0), product_side(&like, 1),
                       bound_axes(fold) & narrow[0]->free & narrow[1]->free};
    if (!sides[0] || !sides[1] || !sides[2] || formula->group->long_lengths) return fold;
    for (int i = 0; i < COUNT_OF(sides); i++)
        if (!assume_at_least(point_count(formula, sides[i]), LEAST_LENGTH)) return fold;
    return node_product(formula, like);
}

static Node *expand_reduce(Expander *x, Value *value, Sym **indices) {
    Op *op = value->op;
    Node node = {.kind = NODE_FOLD, .combine = op->fold.combine};
    if (!bind_axes(x, &op->operands[0]->shape, op->fold.axes, indices, &node.bound, op->fold.commutes))
        return give_up(x, value, TOO_MANY_AXES);
    if (!node.bound.count) return expand(x, op->operands[value->index], indices);
    return node_part(x->formula, as_product(x->formula, expand_terms(x, op, node, indices)), value->index);
}

static Node *expand_ordering(Expander *x, Value *value, Sym **indices) {
    Op *op = value->op;
    bool is_sort = op->code == OP_SORT;
    int along = is_sort ? op->sort.axis : __builtin_ctz(op->fold.axes);
    Node node = is_sort ? (Node){.kind = NODE_SORT, .reverse = op->sort.descending}
                        : (Node){.kind = NODE_SCAN, .combine = op->fold.combine, .reverse = op->fold.reverse};
    Sym *at = indices[along];
    if (!bind_axes(x, &value->shape, 1U << along, indices, &node.bound, false))
        return give_up(x, value, TOO_MANY_AXES);
    if (!node.bound.count)
        return is_sort && value->index ? node_const(x->formula, DT_I64, 0)
                                       : expand(x, op->operands[value->index], indices);
    int wanted = axis_of_variable(x->formula, at);
    bool in_place = wanted >= 0 && prove_equal(x->formula->axes[wanted].length, value->shape.lengths[along]);
    for (int i = 0; in_place && i < value->shape.rank; i++)
        in_place = i == along || !has_axis(sym_axes(x->formula, indices[i]), wanted);
    if (in_place) indices[along] = at;
    if (in_place) node.bound.ids[0] = (uint8_t)wanted;
    Node *element = node_part(x->formula, expand_terms(x, op, node, indices), value->index);
    if (in_place) return element;
    return intern_node(x->formula, (Node){.kind = NODE_PICK,
                                          .dtype = value->dtype,
                                          .bound = node.bound,
                                          .source = value,
                                          .operand_count = 2,
                                          .operands = (Node *[]){element, node_index(x->formula, at)}});
}

static Node *product_of(Expander *x, Value *value, AxisList bound, Node *left, Node *right) {
    return node_product(x->formula, (Node){.kind = NODE_PRODUCT,
                                           .dtype = value->dtype,
                                           .bound = bound,
                                           .source = value,
                                           .operand_count = 2,
                                           .operands = (Node *[]){left, right}});
}

static Node *expand_dot(Expander *x, Value *value, Sym *const *indices) {
    Op *op = value->op;
    Shape space = {3, {value->shape.lengths[0], op->operands[0]->shape.lengths[1], value->shape.lengths[1]}};
    Sym *point[] = {indices[0], NULL, indices[1]};
    AxisList bound = {0};
    if (!bind_axes(x, &space, 2, point, &bound, false)) return give_up(x, value, TOO_MANY_AXES);
    Node *left = expand(x, op->operands[0], point);
    Node *product = product_of(x, value, bound, left, expand(x, op->operands[1], point + 1));
    if (is_zero(op->operands[2])) return product;
    return node_binary(x->formula, FN_ADD, expand(x, op->operands[2], indices), product);
}

static Node *expand_contract(Expander *x, Value *value, Sym **indices) {
    Op *op = value->op;
    Shape space = value->shape;
    for (int i = 0; i < 2; i++)
        for (int axis = 0; axis < op->operands[i]->shape.rank; axis++)
            if (sym_equals(space.lengths[axis], 1))
                space.lengths[axis] = op->operands[i]->shape.lengths[axis];
    AxisList bound = {0};
    if (!bind_axes(x, &space, op->fold.axes, indices, &bound, false)) return give_up(x, value, TOO_MANY_AXES);
    Node *left = expand(x, op->operands[0], indices);
    return product_of(x, value, bound, left, expand(x, op->operands[1], indices));
}

// Values

static Node *expand_map(Expander *x, Op *op, Sym *const *indices) {
    Node *operands[3];
    for (int i = 0; i < op->operand_count; i++) {
        operands[i] = expand(x, op->operands[i], indices);
        if (op->map.fn == FN_SELECT && operands[0]->kind == NODE_CONST)
            return expand(x, op->operands[operands[0]->constant ? 1 : 2], indices);
    }
    Node like = {.kind = NODE_MAP,
                 .dtype = op_result(op)->dtype,
                 .fn = op->map.fn,
                 .approximate = op->map.approximate,
                 .operand_count = op->operand_count,
                 .source = op_result(op)};
    return node_rebuild(x->formula, &like, operands);
}

static Node *expand_remap(Expander *x, Op *op, Sym *const *indices) {
    Sym *inner[MAX_RANK];
    for (int axis = 0; axis < MAX_RANK; axis++) inner[axis] = sym_int(x->func, 0);
    for (int axis = 0; axis < op_result(op)->shape.rank; axis++)
        if (op->source_axis[axis] >= 0) inner[op->source_axis[axis]] = indices[axis];
    return expand(x, op->operands[0], inner);
}

static Node *expand_operation(Expander *x, Value *value, Sym *const *given) {
    Op *op = value->op;
    Sym *indices[MAX_RANK] = {0};
    memcpy((void *)indices, (const void *)given, sizeof(Sym *) * (size_t)value->shape.rank);
    switch (op->code) {
    case OP_MAP: return expand_map(x, op, indices);
    case OP_REMAP: return expand_remap(x, op, indices);
    case OP_RESHAPE:
        reshape_indices(x->func, &value->shape, given, &op->operands[0]->shape, indices);
        return expand(x, op->operands[0], indices);
    case OP_REPACK: return expand_repack(x, op, indices);
    case OP_LOAD: return expand_load(x, op, indices);
    case OP_GATHER: return expand_gather(x, op, indices);
    case OP_ATOMIC: return expand_atomic(x, op, indices);
    case OP_REDUCE: return expand_reduce(x, value, indices);
    case OP_SCAN:
    case OP_SORT: return expand_ordering(x, value, indices);
    case OP_DOT: return expand_dot(x, value, indices);
    case OP_CONTRACT: return expand_contract(x, value, indices);
    case OP_ARRAY: return node_read(x->formula, value, indices);
    default: internal_error(x->func->context, "%s cannot be part of a formula", op_name(op));
    }
}

static bool can_repeat(const Expander *x, const Value *value) {
    if (value->origin != ORIGIN_RESULT) return false;
    Op *op = value->op;
    if (op->code != OP_LOAD)
        return op->code == OP_MAP || op->code == OP_RESHAPE || op->code == OP_REPACK || op->code == OP_GATHER;
    return !changes_between(x->func, op, x->group->position, access_source(op), NULL);
}

static Node *expand_kept(Expander *x, Value *value, Sym *const *indices) {
    if (is_scalar(value))
        return intern_node(x->formula, (Node){.kind = NODE_SCALAR, .dtype = value->dtype, .value = value});
    if (defined_by(value, OP_REMAP)) return expand_remap(x, value->op, indices);
    Node *read = node_read(x->formula, value, indices);
    if (!read->gathers || !can_repeat(x, value)) return read;
    int earlier = x->formula->node_count;
    Node *repeated = expand_operation(x, value, indices);
    return repeated->gathers || x->formula->node_count - earlier > MOST_REPEATED ? read : repeated;
}

static Node *expand_anew(Expander *x, Value *value, Sym *const *indices) {
    Scalar constant;
    if (value_constant(value, &constant)) return node_const(x->formula, value->dtype, constant);
    Sym *sym = value->dtype == DT_I64 ? sym_of_element(x->func, value, indices) : NULL;
    if (sym && !sym_mentions_any(sym, x->group->deferred)) return node_index(x->formula, sym);
    if (!is_deferred(x, value)) return expand_kept(x, value, indices);
    if (is_fold(value->op) && repeats_between(value, x->group->position))
        return give_up(x, value, "a loop uses it in every iteration");
    Node *node = expand_operation(x, value, indices);
    // What was live across the write is what gets saved.
    if (x->stale_tensor && !defined_by(value, OP_REMAP) && is_stale(x, value->op, x->stale_tensor))
        x->formula->cut.value = value;
    return node;
}

// Each request of such a value makes several more.
static bool branches_out(Value *value) {
    Op *gather = defined_by(value, OP_GATHER);
    for (int i = 0; gather && i < access_source(gather)->shape.rank; i++)
        if (!is_index_only(access_indices(gather)[i])) return true;
    return defined_by(value, OP_MAP) && value->op->operand_count > 1 && !is_index_only(value);
}

static Node *expand(Expander *x, Value *value, Sym *const *indices) {
    if (x->formula->cut.value) return node_const(x->formula, value->dtype, 0);
    Request request = {0};
    for (int axis = 0; axis < value->shape.rank; axis++)
        request.indices[axis] =
            sym_equals(value->shape.lengths[axis], 1) ? sym_int(x->func, 0) : indices[axis];
    Requests *requests = map_get(&x->requests, value);
    if (!requests) map_put(x->func->context, &x->requests, value, requests = NEW(x->func->context, Requests));
    FOR_EACH(known, *requests)
        if (!memcmp((void *)known->indices, (void *)request.indices, sizeof request.indices))
            return known->node;
    int64_t weight = 0;
    for (int axis = 0; axis < value->shape.rank; axis++) weight += request.indices[axis]->weight;
    bool is_tangled = weight > HEAVY_SYM && (defined_by(value, OP_RESHAPE) || defined_by(value, OP_GATHER));
    if (is_tangled || (requests->count >= MAX_REQUESTS && branches_out(value)))
        return is_deferred(x, value) ? give_up(x, value,
                                               is_tangled ? "its index has grown too long"
                                                          : "it is used at many different places")
                                     : node_read(x->formula, value, request.indices);
    request.node = expand_anew(x, value, request.indices);
    PUSH(x->func->context, *requests, request);
    return request.node;
}

// Sinks

static bool holds_fold(const Expander *x, Value *value, ValueSet *visited) {
    if (!is_deferred(x, value) || set_has(visited, value)) return false;
    set_add(visited, value);
    for (int i = 0; i < value->op->operand_count; i++)
        if (holds_fold(x, value->op->operands[i], visited)) return true;
    return is_fold(value->op);
}

// Work that is reshaped after a fold, as a group norm is, is tiled in the shape that it was folded in.
static const Shape *folded_space(const Expander *x, Value *value, const Shape *shape, ValueSet *visited) {
    if (!is_deferred(x, value) || set_has(visited, value) || !prove_same_shape(&value->shape, shape))
        return NULL;
    set_add(visited, value);
    Op *op = value->op;
    if (op->code == OP_RESHAPE && holds_fold(x, op->operands[0], &(ValueSet){.context = x->func->context}))
        return &op->operands[0]->shape;
    for (int i = 0; op->code == OP_MAP && i < op->operand_count; i++) {
        const Shape *space = folded_space(x, op->operands[i], shape, visited);
        if (space) return space;
    }
    return NULL;
}

// A folded axis that holds several channels is covered by channel, so that their weights are a short vector.
static void refine_last_axis(Expander *x, const Shape *space, const Shape *shape) {
    Sym *length = space->lengths[space->rank - 1], *inner = sym_int(x->func, 1), *rest;
    for (int axis = shape->rank - 1; axis > 0; axis--) {
        Sym *wider = sym_mul(inner, shape->lengths[axis]);
        sym_divide(length, wider, &rest);
        if (!sym_equals(rest, 0) || wider == length) break;
        inner = wider;
    }
    Sym *outer = sym_floor_div(length, inner);
    if (x->refined || sym_equals(inner, 1) || !prove_nonnegative(inner) || !prove_nonnegative(outer)) return;
    x->refined = length;
    x->refinement = inner;
}

static Sink *add_sink(Expander *x, Sink sink, const Shape *space, Sym **point) {
    REQUIRE(x->func->context, bind_axes(x, space, ~0U, point, &sink.axes, sink.store != NULL));
    PUSH(x->func->context, x->formula->sinks, sink);
    return &x->formula->sinks.items[x->formula->sinks.count - 1];
}

static void expand_store(Expander *x, Op *store) {
    const Shape *shape = &store->access.shape;
    const Shape *space =
        folded_space(x, access_value(store), shape, &(ValueSet){.context = x->func->context});
    Sym *point[MAX_RANK] = {0}, *reshaped[MAX_RANK] = {0};
    if (space && space->rank && !x->formula->sinks.count) refine_last_axis(x, space, shape);
    Sink blank = {.store = store, .tensor = access_source(store), .location = store->location};
    Sink *sink = add_sink(x, blank, space ? space : shape, point);
    if (space) reshape_indices(x->func, space, point, shape, reshaped);
    Access access = expand_access(x, store, space ? reshaped : point);
    sink->value = access.fill;
    sink->mask = access.mask;
    for (int i = 0; i < access.bounds->rank; i++)
        sink->indices[i] = node_index(x->formula, access.indices[i]);
}

void expand_group(Formula *formula) {
    Expander x = {.formula = formula, .func = formula->func, .group = formula->group};
    FOR_EACH(effect, formula->group->effects)
        if ((*effect)->code == OP_STORE) expand_store(&x, *effect);
    FOR_EACH(result, formula->group->results) {
        Sym *point[MAX_RANK] = {0};
        Sink *sink = add_sink(&x, (Sink){.result = *result, .location = (*result)->op->location},
                              &(*result)->shape, point);
        for (int i = 0; i < (*result)->shape.rank; i++) sink->indices[i] = node_index(formula, point[i]);
        sink->value = expand(&x, *result, point);
    }
}
