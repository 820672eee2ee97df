// The loads behind a factor that the computing role makes in its registers, such as packed weights and their
// scales. The producer copies the box of each tensor that a trip reads, and the load then reads the slot.
#include "codegen/nvidia/nvidia.h"
#include "support/integers.h"

enum { MAX_BOX_LENGTH = 256, CHUNK_BITS = 128, SWIZZLE_ROWS = 8 };

typedef struct Box {
    Sym *start[MAX_RANK];
    int axes[2];    // the tensor's: the outer one, or -1, and the contiguous one
    int extents[2]; // likewise
    Sym *places[2]; // of the load's elements in the box
} Box;

static Sym *at_origin(Atom *atom, void *func) {
    return atom->kind == ATOM_VARIABLE && atom->tag < MAX_RANK ? sym_int(func, 0) : NULL;
}

// How far a sum of coordinates and of their quotients can rise above its value at the origin; -1 if it may
// fall, or has another form.
static int64_t rise_of(Sym *a) {
    int64_t rise = 0;
    for (const Term *term = a->terms; term < a->terms + a->term_count; term++) {
        Sym *part = sym_term(a->func, term);
        if (sym_rewrite(part, at_origin, a->func) == part) continue;
        const Atom *atom = term->factors[0];
        if (term->degree != 1 || term->coefficient < 0 || term->coefficient > MAX_BOX_LENGTH) return -1;
        bool is_quotient =
            atom->kind == ATOM_FLOOR_DIV && sym_is_int(atom->right) && atom->right->constant > 0;
        int64_t own = atom->kind == ATOM_VARIABLE ? sym_capacity(atom->left) - 1
                      : is_quotient               ? rise_of(atom->left)
                                                  : -1;
        if (own < 0 || own > SMALL_EXTENT) return -1;
        if (is_quotient) {
            int64_t divisor = atom->right->constant;
            Sym *first = sym_simplify(sym_rewrite(atom->left, at_origin, a->func));
            own = (own + divisor - gcd_i64(sym_divisor(first), divisor)) / divisor;
        }
        rise += own * term->coefficient;
    }
    return rise;
}

// Moves the box's start back to a multiple of `multiple` elements along the contiguous axis.
static void align_box(Box *box, int64_t multiple) {
    Sym **start = &box->start[box->axes[1]];
    Func *func = (*start)->func;
    int64_t known = gcd_i64(sym_divisor(*start), multiple);
    Sym *excess = sym_simplify(sym_scale(
        sym_mod(sym_floor_div(*start, sym_int(func, known)), sym_int(func, multiple / known)), known));
    *start = sym_scale(sym_simplify(sym_floor_div(*start, sym_int(func, multiple))), multiple);
    box->places[1] = sym_add(box->places[1], excess);
    box->extents[1] += (int)(multiple - known);
}

static bool find_box(Func *func, const Op *load, Box *box) {
    Value *tensor = access_source(load);
    Scalar fill;
    if (access_of(load)->has_mask || load->operand_count > ACCESS_FIRST_INDEX ||
        !value_constant(access_value(load), &fill) || fill)
        return false;
    *box = (Box){.axes = {-1, -1}, .extents = {1, 1}, .places = {sym_int(func, 0), sym_int(func, 0)}};
    for (int axis = tensor->shape.rank - 1; axis >= 0; axis--) {
        Sym *index = load->machine.syms[axis];
        int64_t rise = rise_of(index);
        int side = box->axes[1] < 0 && prove_equal(tensor->strides[axis], sym_int(func, 1));
        if (rise < 0 || (rise && box->extents[side] > 1)) return false;
        box->start[axis] = sym_simplify(sym_rewrite(index, at_origin, func));
        if (!rise && box->axes[side] >= 0) continue;
        box->axes[side] = axis;
        box->extents[side] = (int)rise + 1;
        if (rise) box->places[side] = sym_simplify(sym_sub(index, box->start[axis]));
    }
    int bits = dtype_bits(tensor->dtype);
    if (box->axes[1] < 0 || box->extents[0] > MAX_BOX_LENGTH ||
        (int64_t)box->extents[0] * box->extents[1] > 2 * element_capacity(&op_result(load)->shape))
        return false;
    if (has_rows_of(tensor, CHUNK_BITS / 8) && assume_aligned(func, tensor, CHUNK_BITS / 8)) {
        align_box(box, CHUNK_BITS / bits);
        box->extents[1] = (int)round_up(box->extents[1], CHUNK_BITS / bits);
    }
    return true;
}

static Op *build_box_load(Builder *b, Value *tensor, const Box *box) {
    Func *func = b->func;
    Shape shape = shape_2d(sym_int(func, box->extents[0]), sym_int(func, box->extents[1]));
    Sym *coordinates[2], *indices[MAX_RANK];
    shape_coordinates(func, &shape, coordinates);
    for (int axis = 0; axis < tensor->shape.rank; axis++) indices[axis] = box->start[axis];
    for (int side = 0; side < 2; side++)
        if (box->axes[side] >= 0)
            indices[box->axes[side]] = sym_add(indices[box->axes[side]], coordinates[side]);
    return build_load_at(b, tensor, shape, indices);
}

// Many rows are swizzled, since the lanes of a warp read down them. Others lie as the TMA writes them.
static Value *build_slot_for(Builder *b, const Op *source, int inner) {
    const Value *tile = op_result(source);
    // Two 4-bit elements share a byte where the producer holds both.
    int bits =
            dtype_bits(tile->dtype) == 4 && access_of(source)->width > 1 ? 4 : 8 * dtype_bytes(tile->dtype),
        extents[2] = {extent_of(tile, 0), extent_of(tile, 1)};
    extents[inner] = (int)round_up(extents[inner], CHUNK_BITS / bits);
    int64_t row_bytes = (int64_t)extents[inner] * bits / 8;
    int swizzle = extents[!inner] >= SWIZZLE_ROWS && row_bytes % 32 == 0 ? (int)gcd_i64(row_bytes, 128) : 0;
    if (swizzle) extents[!inner] = (int)round_up(extents[!inner], SWIZZLE_ROWS);
    return build_dense_buffer(b, tile->dtype, bits, extents, inner, swizzle);
}

// An earlier box that holds this one, as that of the even rows holds nearly all the odd ones. It moves the
// places.
static Transfer *find_holder(Schedule *s, const Op *load, Box *box) {
    FOR_EACH(item, pipeline_of(s)->transfers) {
        Op *source = (*item)->source;
        Sym *start[MAX_RANK];
        int axes[MAX_RANK];
        if (!(*item)->is_box || access_source(source) != access_source(load) ||
            source->parent != load->parent || !access_as_box(s->func, source, start, axes) ||
            axes[0] != box->axes[0] || axes[1] != box->axes[1])
            continue;
        bool holds = true;
        for (int axis = 0; axis < access_source(load)->shape.rank; axis++) {
            Sym *shift = start[axis] = sym_simplify(sym_sub(box->start[axis], start[axis]));
            int side = axis == axes[1];
            int room = axis == axes[side] ? extent_of(op_result(source), side) - box->extents[side] : 0;
            holds &= sym_is_int(shift) && shift->constant >= 0 && shift->constant <= room;
        }
        if (!holds) continue;
        for (int side = 0; side < 2; side++)
            if (axes[side] >= 0) box->places[side] = sym_add(box->places[side], start[axes[side]]);
        return *item;
    }
    return NULL;
}

static Transfer *add_ingredient(Schedule *s, Builder *b, Op *source, bool is_box) {
    int inner = is_box || access_of(source)->inner_axis != 0;
    Transfer transfer = {source, .slot = build_slot_for(b, source, inner), .is_box = is_box,
                         .read_by_threads = true};
    op_remove(transfer.slot->op);
    return add_transfer(s, &transfer);
}

static void prefetch_load(Schedule *s, Op *load, Op *product) {
    Func *func = s->func;
    Value *tile = op_result(load);
    Builder b = builder_after(func, load);
    Box box;
    Transfer *transfer;
    if (find_box(func, load, &box)) {
        transfer = find_holder(s, load, &box);
        if (box.extents[0] >= SWIZZLE_ROWS) box.extents[0] = (int)round_up(box.extents[0], SWIZZLE_ROWS);
        if (!transfer) transfer = add_ingredient(s, &b, build_box_load(&b, access_source(load), &box), true);
    } else {
        if (tile->shape.rank != 2) return;
        transfer = add_ingredient(s, &b, clone_op(&b, load, &(Mapping){.func = func}), false);
        shape_coordinates(func, &tile->shape, box.places);
    }
    if (!transfer) return;
    Op *read = build_load_at(&b, transfer->slot, tile->shape, box.places);
    replace_uses(func, tile, op_result(read));
    if (!transfer->first_user) transfer->first_user = read;
    transfer->last_user = ancestor_in(load->parent, product);
}

static void mark_behind(Context *context, Value *value, Op *product, Map *products) {
    Op *op = is_tile(value) && value->origin == ORIGIN_RESULT ? value->op : NULL;
    if (!op || map_get(products, op)) return;
    map_put(context, products, op, product);
    for (int i = 0; (op->code == OP_MAP || op->code == OP_REMAP) && i < op->operand_count; i++)
        mark_behind(context, op->operands[i], product, products);
}

void prefetch_ingredients(Schedule *s) {
    OpList ops = collect_ops(s->func, op_body(s->grid));
    Map products = {0};
    FOR_EACH(op, ops)
        if (is_step(*op, &step_group_product) && product_of(*op)->factors[0].in_registers &&
            !product_of(*op)->is_chained)
            mark_behind(s->context, (*op)->operands[0], *op, &products);
    FOR_EACH(op, ops) {
        Op *product = map_get(&products, *op);
        if (!product || !is_step(*op, &step_load) || !is_in_loop(s, *op)) continue;
        // What an earlier load now reads from its slot is out of the producer's reach.
        Reach reach = find_reach(s->func, collect_ops(s->func, op_body(s->grid)), NULL);
        if (can_produce(&reach, *op)) prefetch_load(s, *op, product);
    }
}
