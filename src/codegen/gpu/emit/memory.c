// Loads and stores, of tensors and of buffers.
#include "codegen/gpu/emit/generator.h"
#include "support/integers.h"

enum { MAX_WORDS = 4 };

void generate_buffer(Generator *g, Op *op) {
    Emitter *e = g->e;
    const Buffer *buffer = buffer_of(op_result(op));
    if (!buffer->in_scratch) {
        bind_scalar(g, op_result(op), emit_offset_int(e, g->shared, buffer->offset));
        return;
    }
    Reg block =
        emit_zext(e, emit_and_int(e, g->vendor->block_index(e), is_spread(g->s) ? -g->s->cluster : -1),
                  type_int(e, 64));
    Reg offset = emit_add(e, emit_mul(e, block, generate_sym(g, g->s->scratch_bytes, 64)),
                          generate_sym(g, buffer->scratch_offset, 64));
    bind_scalar(g, op_result(op),
                emit_offset(e, kernel_parameter(g, (KernelArgument){.kind = ARGUMENT_SCRATCH}), offset));
}

Addresses addresses_in(Generator *g, Value *tensor, int sym_count, Sym *const *syms, const Layout *layout) {
    int rank = tensor->shape.rank;
    Addresses a = {.tensor = tensor,
                   .base = scalar_register(g, tensor),
                   .layout = layout,
                   .condition_count = sym_count - rank};
    a.offset = spread_sym(g, element_offset(g->func, tensor, syms), layout);
    a.conditions = NEW_ARRAY(g->context, Spread, a.condition_count);
    for (int i = 0; i < a.condition_count; i++) a.conditions[i] = spread_sym(g, syms[rank + i], layout);
    return a;
}

Addresses addresses_of(Generator *g, const Op *op) {
    const Layout *layout = op_result(op)->layout;
    Addresses a = addresses_in(g, access_source(op), op->machine.sym_count, op->machine.syms, layout);
    a.mask = registers_in(g, access_mask(op), layout);
    for (int axis = 0; axis < a.tensor->shape.rank; axis++)
        if (access_of(op)->index_operand[axis])
            a.indices[axis] = registers_in(g, op->operands[access_of(op)->index_operand[axis]], layout);
    return a;
}

Reg wanted_at(Generator *g, const Addresses *a, int reg) {
    Emitter *e = g->e;
    int offsets[MAX_RANK];
    layout_offsets(a->layout, reg, offsets);
    Reg wanted = a->mask ? a->mask[reg] : emit_bool(e, true);
    for (int i = 0; i < a->condition_count && !reg_equals(wanted, 0); i++)
        wanted = emit_and(e, wanted, spread_nonnegative(g, &a->conditions[i], offsets));
    for (int axis = 0; axis < a->tensor->shape.rank; axis++) {
        if (!a->indices[axis]) continue;
        Reg length =
            generate_sym(g, sym_simplify(sym_max(a->tensor->shape.lengths[axis], sym_int(g->func, 0))), 64);
        wanted = emit_and(e, wanted, emit_compare(e, CMP_ULT, a->indices[axis][reg], length));
    }
    return wanted;
}

Reg swizzled(Generator *g, Reg byte_offset, int swizzle) {
    return emit_xor(g->e, byte_offset, emit_and_int(g->e, emit_lshr_int(g->e, byte_offset, 3), swizzle - 16));
}

static int pointer_bits(Reg pointer) { return pointer->type->space == SPACE_SHARED ? 32 : 64; }

// In elements: the part of the offset that comes from data.
static Reg gathered_offset(Generator *g, const Addresses *a, int reg) {
    int bits = pointer_bits(a->base);
    Reg sum = emit_int(g->e, type_int(g->e, bits), 0);
    for (int axis = 0; axis < a->tensor->shape.rank; axis++)
        if (a->indices[axis])
            sum = emit_add(g->e, sum,
                           emit_mul(g->e, emit_trunc(g->e, a->indices[axis][reg], sum->type),
                                    generate_sym(g, sym_simplify(a->tensor->strides[axis]), bits)));
    return sum;
}

// In half bytes, for a 4-bit tensor.
static Reg nibble_offset(Generator *g, const Addresses *a, int reg, int64_t *bytes) {
    int offsets[MAX_RANK];
    layout_offsets(a->layout, reg, offsets);
    Sym *step, *shared = spread_at(&a->offset, offsets, &step);
    *bytes = floor_div(step->constant, 2);
    return emit_add(g->e,
                    generate_sym(g, sym_offset(sym_add(shared, step), -2 * *bytes), pointer_bits(a->base)),
                    gathered_offset(g, a, reg));
}

// A swizzle repeats every eight rows and moves whole 16-byte pieces, so little of a step goes through it.
static int64_t swizzled_part(Sym *start, int64_t step, int swizzle) {
    int64_t part = floor_mod(step, 8 * (int64_t)swizzle);
    Interval in_piece = sym_interval(sym_simplify(sym_mod(start, sym_int(start->func, 16))));
    return in_piece.high + part % 16 < 16 ? part - part % 16 : part;
}

Reg address_at(Generator *g, Addresses *a, int reg) { return address_near(g, a, reg, 0); }

Reg address_near(Generator *g, Addresses *a, int reg, int64_t distance) {
    Emitter *e = g->e;
    int64_t bytes = element_bits(a->tensor) / 8;
    if (!bytes && !buffer_of(a->tensor)) {
        Reg nibbles = nibble_offset(g, a, reg, &bytes);
        return emit_offset_int(e, emit_offset(e, a->base, emit_ashr_int(e, nibbles, 1)), bytes);
    }
    int offsets[MAX_RANK], bits = pointer_bits(a->base),
                           swizzle = buffer_of(a->tensor) ? buffer_of(a->tensor)->swizzle : 0;
    layout_offsets(a->layout, reg, offsets);
    Sym *step, *shared = spread_at(&a->offset, offsets, &step);
    if (bytes) {
        shared = sym_scale(shared, bytes);
        step = sym_scale(sym_offset(step, distance), bytes);
    } else {
        int64_t whole = floor_div(step->constant, 2);
        shared =
            sym_simplify(sym_floor_div(sym_offset(sym_add(shared, step), -2 * whole), sym_int(g->func, 2)));
        step = sym_int(g->func, whole);
    }
    int64_t within = swizzle ? swizzled_part(shared, step->constant, swizzle) : 0;
    shared = sym_offset(shared, within);
    Reg pointer = map_get(&a->pointers, shared);
    // What differs between threads comes first: in a loop, it tends to be the part that stays the same.
    Sym *own = swizzle ? shared : own_part(shared);
    Reg gathered = emit_mul_int(e, gathered_offset(g, a, reg), bytes);
    if (!pointer || !reg_equals(gathered, 0)) {
        Reg offset = generate_sym(g, own, bits);
        pointer =
            emit_offset(e, a->base, emit_add(e, swizzle ? swizzled(g, offset, swizzle) : offset, gathered));
        pointer = emit_offset(e, pointer, generate_sym(g, sym_sub(shared, own), bits));
        if (reg_equals(gathered, 0)) map_put(g->context, &a->pointers, shared, (void *)pointer);
    }
    pointer = emit_offset(e, pointer, generate_sym(g, sym_sub(step, sym_int(g->func, step->constant)), bits));
    return emit_offset_int(e, pointer, step->constant - within);
}

int vector_width(const Op *op) {
    const Access *access = access_of(op);
    return access->width > 1
               ? (int)gcd_i64(access->width, layout_run(op_result(op)->layout, access->inner_axis, 1))
               : 1;
}

bool vector_at(const Op *op, int reg, int width, int *registers) {
    const Layout *layout = op_result(op)->layout;
    int offsets[MAX_RANK], axis = access_of(op)->inner_axis;
    registers[0] = reg;
    if (width == 1) return true;
    layout_offsets(layout, reg, offsets);
    if (offsets[axis] % width) return false;
    for (int i = 1; i < width; i++) {
        offsets[axis]++;
        registers[i] = layout_find(layout, offsets);
    }
    return true;
}

static Type raw_type(Emitter *e, int bytes) {
    return bytes <= 4 ? type_int(e, 8 * bytes) : type_vector(e, type_int(e, 32), bytes / 4);
}

// The fill, if a load that is not wanted can give it, with no selection afterwards; else NULL.
static Reg loadable_fill(Generator *g, const Op *op) {
    int bits = element_bits(access_source(op));
    Reg fill = is_scalar(access_value(op)) ? scalar_register(g, access_value(op)) : NULL;
    return fill && fill->is_constant && (bits == 16 || bits == 32) ? fill : NULL;
}

static void load_words(Generator *g, const Op *op, Reg pointer, Reg wanted, int bytes, Reg *words) {
    Emitter *e = g->e;
    const Access *access = access_of(op);
    uint32_t filler = loadable_fill(g, op) ? (uint32_t)loadable_fill(g, op)->bits : 0;
    if (element_bits(access_source(op)) == 16) filler = (filler & 0xFFFF) * (bytes > 2 ? 0x10001 : 1);
    if ((!wanted->is_constant || access->is_read_once) && g->vendor->load) {
        g->vendor->load(g, pointer, wanted, bytes, access, filler, words);
        return;
    }
    Reg raw = emit_masked_load(e, pointer, wanted, emit_bits(e, raw_type(e, bytes), filler),
                               (Memory){.align = bytes, .invariant = access->is_read_only});
    for (int i = 0; i < ceil_div(bytes, 4); i++) words[i] = bytes <= 4 ? raw : emit_extract(e, raw, i);
}

void load_elements(Generator *g, const Op *op, Reg pointer, Reg wanted, int width, Reg *elements) {
    int bits = element_bits(access_source(op));
    Reg words[MAX_WORDS];
    load_words(g, op, pointer, wanted, width * bits / 8, words);
    unpack_words(g, access_source(op)->dtype, bits, width, words, elements);
}

static void load_vector(Generator *g, const Op *op, Addresses *a, int reg, int width, Reg wanted,
                        Reg *elements) {
    Emitter *e = g->e;
    int bits = element_bits(a->tensor);
    Reg words[MAX_WORDS];
    load_words(g, op, address_at(g, a, reg), wanted, (int)ceil_div((int64_t)width * bits, 8), words);
    if (width * bits == 4) {
        Reg half = emit_and_int(e, emit_trunc(e, nibble_offset(g, a, reg, &(int64_t){0}), words[0]->type), 1);
        words[0] = emit_lshr(e, words[0], emit_shl_int(e, half, 2));
    }
    unpack_words(g, a->tensor->dtype, bits, width, words, elements);
}

Sym *offset_at(const Addresses *a, int reg) {
    int offsets[MAX_RANK];
    layout_offsets(a->layout, reg, offsets);
    Sym *step, *shared = spread_at(&a->offset, offsets, &step);
    return sym_add(shared, step);
}

bool are_wanted_alike(Generator *g, const Addresses *a, int first, int second) {
    int offsets[2][MAX_RANK];
    layout_offsets(a->layout, first, offsets[0]);
    layout_offsets(a->layout, second, offsets[1]);
    for (int axis = 0; axis < a->tensor->shape.rank; axis++)
        if (a->indices[axis] && a->indices[axis][first] != a->indices[axis][second]) return false;
    for (int i = 0; i < a->condition_count; i++)
        if (spread_nonnegative(g, &a->conditions[i], offsets[0]) !=
            spread_nonnegative(g, &a->conditions[i], offsets[1]))
            return false;
    return a->mask[first] == a->mask[second];
}

Reg with_fill(Generator *g, const Op *op, Reg wanted, Reg element, Reg fill) {
    bool is_filled = (fill->is_constant && !fill->bits) || loadable_fill(g, op);
    return is_filled ? element : emit_select(g->e, wanted, element, fill);
}

// The branch's code may not be reused after it.
static void open_branch_scope(Generator *g, Addresses *a) {
    enter_scope(g);
    a->pointers = (Map){0};
}

static void close_branch_scope(Generator *g, Addresses *a) {
    leave_scope(g);
    a->pointers = (Map){0};
}

static Reg all_wanted(Generator *g, const Op *op, const Addresses *a, const int *registers, int width) {
    Reg first = wanted_at(g, a, registers[0]);
    return access_of(op)->is_ragged && width > 1
               ? emit_and(g->e, first, wanted_at(g, a, registers[width - 1]))
               : first;
}

// At a ragged edge, the few threads whose vector is cut short read it element by element.
static void reload_ragged(Generator *g, const Op *op, Addresses *a, const int *registers, int width,
                          Reg whole, const Reg *fill, Reg *elements) {
    Branch *branch = emit_if(g->e, whole);
    emit_else(g->e, branch, width, elements);
    open_branch_scope(g, a);
    for (int i = 0; i < width; i++) {
        Reg wanted = wanted_at(g, a, registers[i]);
        load_vector(g, op, a, registers[i], 1, wanted, &elements[i]);
        elements[i] = with_fill(g, op, wanted, elements[i], fill[registers[i]]);
    }
    close_branch_scope(g, a);
    emit_end_if(g->e, branch, elements);
}

static bool load_together(Generator *g, const Op *op) {
    Reg *results = new_registers(g, layout_register_count(op_result(op)->layout));
    if (!g->vendor->load_together || !g->vendor->load_together(g, op, results)) return false;
    bind_value(g, op_result(op), results);
    return true;
}

void generate_load(Generator *g, Op *op) {
    if (access_of(op)->patch.granule) {
        load_patches(g, op);
        return;
    }
    if (load_together(g, op)) return;
    Addresses a = addresses_of(g, op);
    int count = layout_register_count(a.layout), width = vector_width(op), registers[MAX_VECTOR];
    Reg *results = new_registers(g, count), *whole = new_registers(g, count), elements[MAX_VECTOR];
    const Reg *fill = registers_in(g, access_value(op), a.layout);
    Map latest = {0}; // offset to result
    for (int reg = 0; reg < count; reg++) {
        if (!vector_at(op, reg, width, registers)) continue;
        // Many elements may share one place, as weights share a scale.
        const Reg *earlier = access_of(op)->is_ragged ? NULL : map_get(&latest, offset_at(&a, reg));
        int other = earlier ? (int)(earlier - results) : 0, others[MAX_VECTOR];
        if (earlier && access_value(op)->shape.rank == 0 && are_wanted_alike(g, &a, other, reg)) {
            vector_at(op, other, width, others);
            for (int i = 0; i < width; i++) results[registers[i]] = results[others[i]];
            continue;
        }
        map_put(g->context, &latest, offset_at(&a, reg), (void *)&results[reg]);
        whole[reg] = all_wanted(g, op, &a, registers, width);
        load_vector(g, op, &a, reg, width, whole[reg], elements);
        for (int i = 0; i < width; i++)
            results[registers[i]] = with_fill(g, op, whole[reg], elements[i], fill[registers[i]]);
    }
    // After all the vectors, so that those are in flight together.
    for (int reg = 0; reg < count && width > 1 && access_of(op)->is_ragged; reg++) {
        if (!vector_at(op, reg, width, registers) || reg_equals(whole[reg], 1)) continue;
        for (int i = 0; i < width; i++) elements[i] = results[registers[i]];
        reload_ragged(g, op, &a, registers, width, whole[reg], fill, elements);
        for (int i = 0; i < width; i++) results[registers[i]] = elements[i];
    }
    bind_value(g, op_result(op), results);
}

void store_vector(Generator *g, Addresses *a, const int *registers, int width, Reg wanted,
                  const Reg *values) {
    Emitter *e = g->e;
    if (reg_equals(wanted, 0)) return;
    Reg elements[MAX_VECTOR], words[MAX_WORDS], pointer = address_at(g, a, registers[0]);
    for (int i = 0; i < width; i++) elements[i] = values[registers[i]];
    int bits = element_bits(a->tensor), bytes = width * bits / 8,
        count = pack_words(g, a->tensor->dtype, bits, width, elements, words);
    if (!wanted->is_constant && g->vendor->store)
        g->vendor->store(g, pointer, wanted, bytes, words);
    else
        emit_masked_store(e, count > 1 ? emit_vector(e, count, words) : words[0], pointer, wanted,
                          ALIGNED(bytes));
}

void generate_store(Generator *g, Op *op) {
    if (access_of(op)->patch.granule) {
        store_patches(g, op);
        return;
    }
    Emitter *e = g->e;
    Addresses a = addresses_of(g, op);
    int count = layout_register_count(a.layout), width = vector_width(op), registers[MAX_VECTOR];
    const Reg *values = registers_in(g, access_value(op), a.layout);
    Reg owner = is_first_holder(g, a.layout);
    for (int reg = 0; reg < count; reg++) {
        if (!vector_at(op, reg, width, registers)) continue;
        Reg whole = all_wanted(g, op, &a, registers, width);
        store_vector(g, &a, registers, width, emit_and(e, owner, whole), values);
        if (width == 1 || !access_of(op)->is_ragged || reg_equals(whole, 1)) continue;
        Branch *branch = emit_if(e, emit_and(e, owner, emit_not(e, whole)));
        open_branch_scope(g, &a);
        for (int i = 0; i < width; i++)
            store_vector(g, &a, &registers[i], 1, wanted_at(g, &a, registers[i]), values);
        close_branch_scope(g, &a);
        emit_end_if(e, branch, NULL);
    }
}
