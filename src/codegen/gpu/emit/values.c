// Values in registers, and the operations that stay within a thread.
#include "codegen/gpu/emit/generator.h"

Reg *new_registers(Generator *g, int count) { return NEW_ARRAY(g->context, Reg, count); }
void bind_value(Generator *g, const Value *value, Reg *registers) {
    map_put(g->context, &g->values, value, (void *)registers);
}
void bind_scalar(Generator *g, const Value *value, Reg reg) {
    bind_value(g, value, context_copy(g->context, (const void *)&reg, sizeof(Reg)));
}

Reg scalar_register(Generator *g, Value *value) {
    const Reg *known = map_get(&g->values, value);
    if (known) return known[0];
    if (defined_by(value, OP_CONST)) return emit_scalar(g->e, value->dtype, value->op->constant);
    REQUIRE(g->context, !value_is_inside(value, g->s->grid));
    if (is_tensor(value)) return kernel_parameter(g, (KernelArgument){ARGUMENT_POINTER, .value = value});
    if (value->dtype == DT_I64) return generate_sym(g, sym_simplify(sym_value(g->func, value)), 64);
    return emit_from_word(g->e, value->dtype,
                          kernel_parameter(g, (KernelArgument){ARGUMENT_SCALAR, .value = value}));
}

// `source_axis` maps the layout's axes to the value's, and is NULL where they are the same.
static Reg *gather_registers(Generator *g, Value *value, const Layout *layout, const int *source_axis) {
    int count = register_count(layout), offsets[MAX_RANK] = {0};
    Reg *held = map_get(&g->values, value);
    if (is_tile(value) && value->layout == layout && !source_axis) return held;
    Reg *registers = new_registers(g, count), scalar = is_tile(value) ? NULL : scalar_register(g, value);
    for (int reg = 0; reg < count; reg++) {
        if (scalar) {
            registers[reg] = scalar;
            continue;
        }
        int own[MAX_RANK] = {0};
        if (layout) layout_offsets(layout, reg, offsets);
        for (int axis = 0; layout && axis < layout->rank; axis++) {
            int source = source_axis ? source_axis[axis] : axis;
            if (source >= 0 && !sym_equals(value->shape.lengths[source], 1)) own[source] = offsets[axis];
        }
        // What the value's layout does not reach lies past its length.
        int found = layout_find(value->layout, own);
        registers[reg] = held[found < 0 ? 0 : found];
    }
    return registers;
}

Reg *registers_in(Generator *g, Value *value, const Layout *layout) {
    return gather_registers(g, value, layout, NULL);
}

Reg generate_fn(Generator *g, const Op *map, const Reg *arguments) {
    FnCall call = {map->map.fn,
                   op_result(map)->dtype,
                   map->operands[map->operand_count - 1]->dtype,
                   map->map.approximate,
                   {0}};
    for (int i = 0; i < map->operand_count; i++) call.arguments[i] = arguments[i];
    return emit_fn(&g->math, call);
}

static bool generate_as_sym(Generator *g, Value *value) {
    if (!is_scalar(value) || value->dtype != DT_I64) return false;
    Sym *sym = sym_simplify(sym_value(g->func, value));
    if (sym_mentions_value(sym, value)) return false;
    bind_scalar(g, value, generate_sym(g, sym, 64));
    return true;
}

// The vendor sees neighbouring elements in neighbouring registers, since those are what get packed together.
static bool map_together(Generator *g, const Op *op, Reg *results) {
    const Layout *layout = op_result(op)->layout;
    if (!layout) return false;
    Layout in_runs = *layout;
    for (int i = 1; i < layout->register_digit_count && in_runs.registers[0].stride > 1; i++) {
        if (layout->registers[i].stride > 1) continue;
        in_runs.registers[0] = layout->registers[i];
        in_runs.registers[i] = layout->registers[0];
    }
    int count = layout_register_count(layout), offsets[MAX_RANK];
    Reg *made = new_registers(g, count);
    if (!g->vendor->map_together(g, op, &in_runs, made)) return false;
    for (int reg = 0; reg < count; reg++) {
        layout_offsets(&in_runs, reg, offsets);
        results[layout_find(layout, offsets)] = made[reg];
    }
    return true;
}

static void generate_map(Generator *g, Op *op) {
    Value *value = op_result(op);
    if (generate_as_sym(g, value)) return;
    int count = register_count(value->layout);
    Reg *operands[3] = {0}, *results = new_registers(g, count);
    for (int i = 0; i < op->operand_count; i++) operands[i] = registers_in(g, op->operands[i], value->layout);
    bind_value(g, value, results);
    if (g->vendor->map_together && map_together(g, op, results)) return;
    // Broadcast operands repeat, and so may the whole call.
    Map latest = {0};
    for (int reg = 0; reg < count; reg++) {
        const Reg *earlier = map_get(&latest, operands[0][reg]);
        Reg arguments[3] = {0};
        for (int i = 0; i < op->operand_count; i++) {
            arguments[i] = operands[i][reg];
            if (earlier && operands[i][earlier - results] != arguments[i]) earlier = NULL;
        }
        results[reg] = earlier ? *earlier : generate_fn(g, op, arguments);
        if (!earlier) map_put(g->context, &latest, arguments[0], (void *)&results[reg]);
    }
}

static void generate_array(Generator *g, Op *op) {
    Emitter *e = g->e;
    Value *value = op_result(op);
    Sym *coordinates[MAX_RANK], **strides = contiguous_strides(g->func, &value->shape),
                                *place = sym_int(g->func, 0);
    int64_t size = shape_size(g->func, &value->shape)->constant;
    shape_coordinates(g->func, &value->shape, coordinates);
    for (int axis = 0; axis < value->shape.rank; axis++)
        place = sym_add(place, sym_mul(coordinates[axis], strides[axis]));
    Spread spread = spread_sym(g, place, value->layout);
    Reg table = emit_table(e, size ? op->elements : &(Scalar){0}, (size_t)(size ? size : 1) * sizeof(Scalar),
                           8, g->vendor->constant_space);
    int count = layout_register_count(value->layout), offsets[MAX_RANK];
    Reg *registers = new_registers(g, count);
    for (int reg = 0; reg < count; reg++) {
        layout_offsets(value->layout, reg, offsets);
        Sym *step, *shared = spread_at(&spread, offsets, &step);
        Reg index =
            emit_umin(e, generate_sym(g, sym_add(shared, step), 32), emit_i32(e, size ? size - 1 : 0));
        registers[reg] = emit_from_word(
            e, value->dtype,
            emit_load(e, type_int(e, 64), emit_offset(e, table, emit_mul_int(e, index, 8)), ALIGNED(8)));
    }
    bind_value(g, value, registers);
}

static void generate_op(Generator *g, Op *op) {
    Value *result = op->result_count ? op_result(op) : NULL;
    switch (op->code) {
    case OP_CONST:
    case OP_YIELD: break;
    case OP_INDEX: bind_scalar(g, result, generate_sym(g, sym_simplify(op->sym), 64)); break;
    case OP_ARRAY: generate_array(g, op); break;
    case OP_MAP: generate_map(g, op); break;
    case OP_REMAP:
        bind_value(g, result, gather_registers(g, op->operands[0], op_result(op)->layout, op->source_axis));
        break;
    case OP_REDUCE:
    case OP_SCAN: generate_fold(g, op); break;
    case OP_SORT: generate_sort(g, op); break;
    case OP_LOOP: generate_loop(g, op); break;
    case OP_IF: generate_if(g, op); break;
    case OP_ASSERT: generate_assert(g, op); break;
    case OP_MACHINE: step_of(op)->emit(g, op); break;
    default: internal_error(g->context, "a GPU schedule holds `%s`", op_name(op));
    }
}

void generate_block(Generator *g, Block *block) {
    for (Op *op = block->first; op; op = op->next) {
        if (op->location.source) g->context->current = op->location;
        generate_op(g, op);
    }
}

void generate_barrier(Generator *g, Op *op) {
    if (is_spread(g->s))
        g->vendor->cluster_barrier(g);
    else
        g->vendor->barrier(g, is_step(op, &step_async_barrier));
}
