// Lowers accesses to steps whose indices and conditions are Syms wherever they do not come from data, and
// works out how wide a vector each may use. Gathers, private tensors and prints go through buffers.
#include "codegen/gpu/schedule/schedule.h"
#include "support/integers.h"

enum { TAG_VECTOR = 64, TAG_LANE, MAX_PRIVATE_LENGTH = 16 << 10, BANK_BYTES = 128 };

Access *access_edit(Func *func, Op *op) {
    Access *access = context_copy(func->context, access_of(op), sizeof(Access));
    op->machine.data = access;
    return access;
}

void access_add_condition(Func *func, Op *op, Sym *nonnegative) {
    Sym **syms = NEW_ARRAY(func->context, Sym *, op->machine.sym_count + 1);
    for (int i = 0; i < op->machine.sym_count; i++) syms[i] = op->machine.syms[i];
    syms[op->machine.sym_count++] = nonnegative;
    op->machine.syms = syms;
}

static int find_inner_axis(Sym *offset, const Shape *shape, Sym *const *coordinates, unsigned excluded) {
    for (int axis = shape->rank - 1; axis >= 0; axis--) {
        if (excluded >> axis & 1 || sym_capacity(shape->lengths[axis]) == 1) continue;
        // Panels and other divisions are contiguous where they start.
        Atom *coordinate = sym_as_atom(coordinates[axis]);
        Sym *first = sym_substitute(offset, coordinate, sym_int(offset->func, 0)),
            *second = sym_substitute(offset, coordinate, sym_int(offset->func, 1));
        if (prove_equal(sym_offset(first, 1), second)) return axis;
    }
    return -1;
}

static unsigned long_axes(const Value *value) {
    unsigned axes = 0;
    for (int axis = 0; axis < value->shape.rank && !is_tensor(value); axis++)
        axes |= (unsigned)!sym_equals(value->shape.lengths[axis], 1) << axis;
    return axes;
}

// A REMAP may stretch a value along axes in which it does not vary.
static unsigned varying_axes(const Value *value) {
    const Op *remap = defined_by(value, OP_REMAP);
    unsigned axes = long_axes(value);
    for (int axis = 0; remap && axis < value->shape.rank; axis++)
        if (remap->source_axis[axis] < 0) axes &= ~(1u << axis);
    return axes;
}

int contiguous_axis(Func *func, const Op *op) {
    Value *tensor = access_source(op);
    Sym *coordinates[MAX_RANK], *indices[MAX_RANK];
    shape_coordinates(func, &op->access.shape, coordinates);
    unsigned from_data = 0;
    for (int axis = 0; axis < tensor->shape.rank; axis++) {
        indices[axis] = sym_of_element(func, access_indices(op)[axis], coordinates);
        if (indices[axis]) continue;
        indices[axis] = sym_int(func, 0);
        from_data |= varying_axes(access_indices(op)[axis]);
    }
    return find_inner_axis(element_offset(func, tensor, indices), &op->access.shape, coordinates, from_data);
}

bool has_index_from_data(Func *func, const Op *op) {
    Sym *coordinates[MAX_RANK];
    shape_coordinates(func, &op->access.shape, coordinates);
    for (int axis = 0; axis < access_source(op)->shape.rank; axis++)
        if (!sym_of_element(func, access_indices(op)[axis], coordinates)) return true;
    return false;
}

// Whether vectors of `width` are contiguous and aligned, and each condition holds for a run at one end.
static bool vector_fits(Func *func, const Op *op, Access *access, Sym *offset, Atom *coordinate, int width) {
    Value *tensor = access_source(op);
    Sym *lane = sym_variable(func, TAG_LANE, sym_int(func, width));
    Sym *vector =
        sym_variable(func, TAG_VECTOR, sym_int(func, ceil_div(access->cover[access->inner_axis], width)));
    Sym *place = sym_add(sym_scale(vector, width), lane);
    Sym *first = sym_sub(sym_simplify(sym_substitute(offset, coordinate, place)), lane);
    if (sym_mentions(first, sym_as_atom(lane)) || !prove_multiple(first, width)) return false;
    for (int axis = 0; axis < tensor->shape.rank; axis++)
        if (access->index_operand[axis] && !prove_multiple(tensor->strides[axis], width)) return false;
    access->is_ragged = false;
    for (int i = tensor->shape.rank; i < op->machine.sym_count; i++) {
        Sym *slope, *rest;
        if (!sym_split_linear(sym_simplify(sym_substitute(op->machine.syms[i], coordinate, place)),
                              sym_as_atom(lane), &slope, &rest))
            return false;
        bool is_uniform = sym_equals(slope, 0) || (sym_equals(slope, 1) && prove_multiple(rest, width)) ||
                          (sym_equals(slope, -1) && prove_multiple(sym_offset(rest, 1), width));
        if (!is_uniform && (!sym_is_int(slope) || !sym_is_moderate(rest))) return false;
        access->is_ragged |= !is_uniform;
    }
    return true;
}

static void find_vectors(Func *func, Op *op, Access *access, Sym *const *coordinates) {
    Value *tensor = access_source(op);
    unsigned from_data = 0;
    for (int axis = 0; axis < tensor->shape.rank; axis++)
        if (access->index_operand[axis]) from_data |= varying_axes(op->operands[access->index_operand[axis]]);
    Sym *offset = element_offset(func, tensor, op->machine.syms);
    access->inner_axis = find_inner_axis(offset, &op_result(op)->shape, coordinates, from_data);
    access->width = 1;
    if (access->inner_axis < 0 || is_step(op, &step_atomic) ||
        varying_axes(access_mask(op)) >> access->inner_axis & 1)
        return;
    Value *root = tensor_root(tensor);
    if (root->address && !prove_multiple(sym_value(func, root->address), 16)) return;
    int width =
        (int)min_i64(128 / element_bits(tensor), next_power_of_two(access->cover[access->inner_axis]));
    while (width > 1 &&
           !vector_fits(func, op, access, offset, sym_as_atom(coordinates[access->inner_axis]), width))
        width /= 2;
    access->width = width;
    access->is_ragged &= width > 1;
}

static Op *build_access_step(Builder *b, const Step *step, Access *access, Value *tensor, Shape shape,
                             Value *value) {
    Value *operands[] = {tensor, build_bool(b, true), value ? value : build_const(b, tensor->dtype, 0)};
    Op *op = build_step(b, step, access, COUNT_OF(operands), operands);
    op_add_result(b->func, op, tensor->dtype, shape);
    for (int axis = 0; axis < shape.rank; axis++) access->cover[axis] = extent_of(op_result(op), axis);
    return op;
}

Op *build_buffer_access(Builder *b, const Step *step, Value *tensor, Shape shape, Sym *const *start,
                        Value *value) {
    Func *func = b->func;
    Access *access = NEW(func->context, Access);
    Op *op = build_access_step(b, step, access, tensor, shape, value);
    // A buffer's padding is addressed too, so the coordinates run over all that is left of it.
    Sym *coordinates[MAX_RANK], *indices[MAX_RANK];
    shape_coordinates(func, start ? &shape : &tensor->shape, coordinates);
    for (int axis = 0; axis < shape.rank; axis++)
        indices[axis] = start ? sym_add(start[axis], coordinates[axis]) : coordinates[axis];
    step_set_syms(func, op, shape.rank, indices);
    for (int axis = 0; axis < shape.rank; axis++)
        access_add_condition(func, op, sym_sub(sym_offset(tensor->shape.lengths[axis], -1), indices[axis]));
    find_vectors(func, op, access, coordinates);
    return op;
}

Op *build_load_at(Builder *b, Value *tensor, Shape shape, Sym *const *indices) {
    Func *func = b->func;
    Access *access = NEW(func->context, Access);
    access->is_read_only = !buffer_of(tensor);
    Op *op = build_access_step(b, &step_load, access, tensor, shape, NULL);
    Sym *coordinates[MAX_RANK];
    shape_coordinates(func, &shape, coordinates);
    step_set_syms(func, op, tensor->shape.rank, indices);
    // Lanes past the tile's length are not spared these, so nothing that holds only within it may drop one.
    for (int axis = 0; axis < tensor->shape.rank; axis++) {
        if (!prove_nonnegative(indices[axis])) access_add_condition(func, op, indices[axis]);
        access_add_condition(func, op, sym_sub(sym_offset(tensor->shape.lengths[axis], -1), indices[axis]));
    }
    find_vectors(func, op, access, coordinates);
    return op;
}

static Value *build_copy_in_buffer(Builder *b, Value *value, int inner_axis) {
    int extents[MAX_RANK], rank = value->shape.rank;
    for (int axis = 0; axis < rank; axis++) extents[axis] = extent_of(value, axis);
    if (rank)
        extents[inner_axis] =
            (int)round_up(extents[inner_axis],
                          min_i64(16 / dtype_bytes(value->dtype), next_power_of_two(extents[inner_axis])));
    Value *buffer = build_buffer(b, value->dtype, rank, extents, inner_axis, 0);
    op_result(build_buffer_access(b, &step_store, buffer, value->shape, NULL, value))->layout = value->layout;
    return buffer;
}

Value *build_relayout(Builder *b, Value *value, const Layout *layout) {
    int inner = value->shape.rank - 1, longest = 1;
    for (int axis = inner; axis >= 0; axis--) {
        int run = layout_run(value->layout, axis, 1) * layout_run(layout, axis, 1);
        if (run > longest) longest = run, inner = axis;
    }
    Value *result = op_result(
        build_buffer_access(b, &step_load, build_copy_in_buffer(b, value, inner), value->shape, NULL, NULL));
    result->layout = layout;
    return result;
}

bool access_as_box(Func *func, const Op *op, Sym **start, int *tensor_axis) {
    const Shape *shape = &op_result(op)->shape;
    Sym *coordinates[MAX_RANK];
    shape_coordinates(func, shape, coordinates);
    for (int axis = 0; axis < shape->rank; axis++) tensor_axis[axis] = -1;
    for (int i = 0; i < access_source(op)->shape.rank; i++) {
        if (access_of(op)->index_operand[i]) return false;
        start[i] = op->machine.syms[i];
        for (int axis = 0; axis < shape->rank; axis++) {
            Atom *coordinate = sym_as_atom(coordinates[axis]);
            if (!sym_mentions(start[i], coordinate)) continue;
            if (tensor_axis[axis] >= 0 || start[i] != op->machine.syms[i]) return false;
            tensor_axis[axis] = i;
            start[i] = sym_sub(start[i], coordinates[axis]);
            if (sym_mentions(start[i], coordinate)) return false;
        }
    }
    for (int axis = 0; axis < shape->rank; axis++)
        if (tensor_axis[axis] < 0 && sym_capacity(shape->lengths[axis]) > 1) return false;
    return true;
}

// The Sym that is not negative exactly where a comparison of integers holds, or NULL.
static Sym *comparison_as_sym(Func *func, Value *value, Sym *const *coordinates) {
    Op *op = defined_by(value, OP_MAP);
    if (!op || (op->map.fn != FN_LT && op->map.fn != FN_LE)) return NULL;
    DType dtype = op->operands[0]->dtype;
    if (!dtype_is_integer(dtype) || dtype == DT_U64) return NULL;
    Sym *left = sym_of_element(func, op->operands[0], coordinates),
        *right = sym_of_element(func, op->operands[1], coordinates);
    if (!left || !right || !sym_is_moderate(left) || !sym_is_moderate(right)) return NULL;
    return sym_simplify(sym_offset(sym_sub(right, left), op->map.fn == FN_LT ? -1 : 0));
}

// Turns what it can of a mask into conditions, and gives the rest.
static Value *lower_mask(Builder *b, Op *step, Value *mask, Sym *const *coordinates) {
    Op *both = defined_by_fn(mask, FN_AND), *remap = defined_by(mask, OP_REMAP);
    if (both) {
        Value *first = lower_mask(b, step, both->operands[0], coordinates);
        return build_binary(b, FN_AND, first, lower_mask(b, step, both->operands[1], coordinates));
    }
    Sym *inner[MAX_RANK];
    for (int axis = 0; axis < MAX_RANK; axis++) inner[axis] = sym_int(b->func, 0);
    for (int axis = 0; remap && axis < mask->shape.rank; axis++)
        if (remap->source_axis[axis] >= 0) inner[remap->source_axis[axis]] = coordinates[axis];
    Sym *condition = remap ? comparison_as_sym(b->func, remap->operands[0], inner)
                           : comparison_as_sym(b->func, mask, coordinates);
    if (!condition) return mask;
    access_add_condition(b->func, step, condition);
    return build_bool(b, true);
}

// A tile with few elements for each thread gains nothing from vectors.
static void remark_if_narrow(Schedule *s, const Op *op, const Access *access) {
    if (access->width > 1 || access->patch.granule ||
        element_capacity(&op->access.shape) < 4 * (int64_t)s->threads)
        return;
    bool has_no_rows = access->inner_axis < 0;
    if (has_no_rows && access_source(op)->shape.rank == 1) return; // a table can be read in no other way
    add_miss(s->context, &s->kernel->misses, op->location,
             has_no_rows ? "no axis of this access is contiguous, so it moves one element at a time"
                         : "this access moves one element at a time",
             has_no_rows
                 ? "index the tensor's contiguous axis with a span or a slice of step 1"
                 : "start rows and slices at multiples of 16 bytes, and keep masks the same along a row");
}

// `bounds` are the source's lengths, which a buffer may exceed.
static Op *lower_access(Schedule *s, Builder *b, Op *op, Value *tensor, const Shape *bounds) {
    Func *func = s->func;
    const Shape *shape = &op->access.shape;
    Access *access = NEW(s->context, Access);
    *access = (Access){.atomic = op->access.atomic,
                       .ordered = op->access.ordered,
                       .is_read_only = !buffer_of(tensor) && !op_writes_tensor(s->kernel->grid, tensor)};
    const Step *kind = op->code == OP_STORE ? &step_store : op->code == OP_ATOMIC ? &step_atomic : &step_load;
    Op *step = build_access_step(b, kind, access, tensor, *shape, access_value(op));
    if (op->code == OP_ATOMIC && op->access.atomic == ATOMIC_CAS)
        op_add_operand(func, step, op->operands[op->operand_count - 1]);

    Sym *coordinates[MAX_RANK], *indices[MAX_RANK];
    shape_coordinates(func, shape, coordinates);
    for (int axis = 0; axis < bounds->rank; axis++) {
        Sym *index = sym_of_element(func, access_indices(op)[axis], coordinates);
        indices[axis] = index ? sym_simplify(index) : sym_int(func, 0);
        if (index) continue;
        access->index_operand[axis] = step->operand_count;
        op_add_operand(func, step, access_indices(op)[axis]);
    }
    step_set_syms(func, step, bounds->rank, indices);
    for (int axis = 0; axis < shape->rank; axis++)
        access_add_condition(func, step, sym_sub(sym_offset(shape->lengths[axis], -1), coordinates[axis]));
    for (int axis = 0; axis < bounds->rank; axis++) {
        if (access->index_operand[axis]) continue;
        // An index that may wrap is checked at both ends.
        bool is_exact = sym_is_moderate(indices[axis]);
        if (!is_exact || !prove_nonnegative(indices[axis])) access_add_condition(func, step, indices[axis]);
        if (!is_exact || !prove_lt(indices[axis], bounds->lengths[axis]))
            access_add_condition(func, step, sym_sub(sym_offset(bounds->lengths[axis], -1), indices[axis]));
    }
    Scalar constant;
    access->has_mask = !value_constant(access_mask(op), &constant) || !constant;
    Builder before = builder_before(func, step);
    step->operands[ACCESS_MASK] = lower_mask(&before, step, access_mask(op), coordinates);
    find_vectors(func, step, access, coordinates);
    find_patches(func, step, access, coordinates);
    access->is_read_once = is_read_once(s, step);
    if (!buffer_of(tensor) && kind != &step_atomic) remark_if_narrow(s, op, access);
    if (!buffer_of(tensor) && shape->rank && kind != &step_atomic)
        note(s, "%s %s: %d bytes at a time", kind == &step_load ? "load" : "store",
             tensor_root(tensor)->name ? tensor_root(tensor)->name : "workspace",
             (int)ceil_div(max_i64(access->width, access->patch.granule) * element_bits(tensor), 8));
    return step;
}

static Value *lower_gather(Schedule *s, Builder *b, Op *op) {
    Value *source = access_source(op), *buffer = build_copy_in_buffer(b, source, source->shape.rank - 1);
    // Indices from data are checked against the tensor's lengths, so those must be the tile's.
    buffer->shape = source->shape;
    return op_result(lower_access(s, b, op, buffer, &source->shape));
}

static bool is_accessed_by_columns(Func *func, const OpList *ops, const Value *tensor) {
    FOR_EACH(op, *ops)
        if (is_access(*op) && access_source(*op) == tensor && (*op)->access.shape.rank &&
            contiguous_axis(func, *op) < 0)
            return true;
    return false;
}

static Value *lower_alloc(Builder *b, const OpList *ops, Value *tensor, int64_t shared_bytes) {
    Func *func = b->func;
    Buffer *buffer = NEW(func->context, Buffer);
    Shape room = tensor->shape;
    for (int axis = 0; axis < room.rank; axis++) {
        Sym *length = sym_simplify(room.lengths[axis]);
        room.lengths[axis] = sym_capacity(length) > MAX_PRIVATE_LENGTH ? sym_room(length)
                                                                       : sym_int(func, sym_capacity(length));
        REQUIRE(func->context, room.lengths[axis]);
    }
    // A row that fills the banks evenly would put a whole column in one of them.
    Sym **row = &room.lengths[room.rank > 0 ? room.rank - 1 : 0];
    int element = dtype_bytes(tensor->dtype);
    if (room.rank > 1 && sym_is_int(*row) && (*row)->constant * element % BANK_BYTES == 0)
        *row = sym_offset(*row, ceil_div(is_accessed_by_columns(func, ops, tensor) ? 4 : 16, element));
    Sym *bytes = sym_simplify(sym_scale(shape_size(func, &room), dtype_bytes(tensor->dtype)));
    bool is_small = sym_is_int(bytes) && bytes->constant <= shared_bytes;
    *buffer = (Buffer){.bytes = is_small ? bytes->constant : 0,
                       .alignment = 16,
                       .in_scratch = !is_small,
                       .scratch_bytes = bytes};
    Value *result =
        op_add_result(func, build_step(b, &step_buffer, buffer, 0, NULL), tensor->dtype, tensor->shape);
    result->strides = contiguous_strides(func, &room);
    return result;
}

static void lower_print(Builder *b, Op *op, const Program *program) {
    int *index = NEW(b->func->context, int);
    while (program->prints.items[*index]->print.pieces != op->print.pieces) ++*index;
    VEC(Sym *) lengths = {0};
    for (int i = 0; i < op->operand_count; i++) {
        Value *x = op->operands[i];
        for (int axis = 0; axis < x->shape.rank; axis++)
            PUSH(b->func->context, lengths, sym_max(x->shape.lengths[axis], sym_int(b->func, 0)));
        if (is_tile(x)) op->operands[i] = build_copy_in_buffer(b, x, x->shape.rank - 1);
    }
    step_set_syms(b->func, build_step(b, &step_print, index, op->operand_count, op->operands), lengths.count,
                  lengths.items);
}

// Integer tiles that are functions of their coordinates need no registers, and narrow to 32 bits.
static Value *lower_integers(Builder *b, Op *op) {
    Value *value = op_result(op);
    if (!is_tile(value)) return NULL;
    Sym *coordinates[MAX_RANK];
    shape_coordinates(b->func, &value->shape, coordinates);
    Sym *sym = comparison_as_sym(b->func, value, coordinates);
    if (sym) return build_test(b, value->shape, sym);
    if (value->dtype != DT_I64 || !(sym = sym_of_element(b->func, value, coordinates))) return NULL;
    Op *step = build_step(b, &step_index, NULL, 0, NULL);
    step_set_syms(b->func, step, 1, (Sym *[]){sym_simplify(sym)});
    return op_add_result(b->func, step, DT_I64, value->shape);
}

static void replace_result(Mapping *mapping, Op *op, Value *replacement) {
    replacement->name = op_result(op)->name;
    mapping_set(mapping, op_result(op), replacement);
}

void lower_accesses(Schedule *s) {
    Func *func = s->func;
    Mapping mapping = {.func = func};
    OpList ops = collect_ops(func, op_body(s->grid));
    // How large a private tensor may be and stay in shared memory. Products need that for their factors.
    int64_t private_bytes = func->target->shared_bytes / 4;
    FOR_EACH(op, ops)
        if (has_product(*op)) private_bytes = 18 << 10;
    FOR_EACH(item, ops) {
        Op *op = *item;
        Builder b = builder_before(func, op);
        s->context->current = op->location;
        op_apply_mapping(op, &mapping);
        if (op->code == OP_ALLOC)
            replace_result(&mapping, op, lower_alloc(&b, &ops, op_result(op), private_bytes));
        else if (op->code == OP_GATHER)
            replace_result(&mapping, op, lower_gather(s, &b, op));
        else if (op->code == OP_PRINT)
            lower_print(&b, op, s->program);
        else if (!is_access(op))
            continue;
        else {
            Op *step = lower_access(s, &b, op, access_source(op), &access_source(op)->shape);
            if (op->result_count) replace_result(&mapping, op, op_result(step));
        }
        op_remove(op);
    }
    // Last, since the accesses read their indices through this arithmetic.
    FOR_EACH(item, ops) {
        Op *op = *item;
        if (op->code != OP_MAP && op->code != OP_IOTA) continue;
        Builder b = builder_before(func, op);
        Value *symbolic = lower_integers(&b, op);
        if (symbolic) replace_result(&mapping, op, symbolic);
    }
    block_apply_mapping(op_body(s->grid), &mapping);
}
