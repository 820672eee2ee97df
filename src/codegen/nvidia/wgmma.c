// wgmma: a warpgroup's asynchronous product of 64 rows, from buffers, or with its left factor in registers.
//
// All the instructions of one product are a single piece of assembly, from the fence to the commit, with the
// accumulators tied through it. Nothing can then be scheduled in between that would make ptxas serialise
// them.
#include "codegen/nvidia/nvidia.h"
#include "support/integers.h"

enum { GROUP_ROWS = 64, STEP_BYTES = 32, MAX_GROUP_ACCUMULATORS = 192 };

int group_rows(Func *func, DType left, DType right) {
    return is_hopper(func) && nvidia_matrix_instruction(func, left, right) ? GROUP_ROWS : 0;
}

// Tiny products are quicker from registers than through a buffer and a fence.
static bool suits_warpgroup(Func *func, const Op *dot) {
    const Value *left = dot->operands[0], *right = dot->operands[1];
    if (!group_rows(func, left->dtype, right->dtype)) return false;
    return extent_of(left, 0) > 32 || element_capacity(&right->shape) >= 2048;
}

int choose_warpgroups(Schedule *s, OpList dots) {
    int64_t rows = 0, accumulators = 0;
    bool is_chained = false;
    FOR_EACH(dot, dots) {
        if (!suits_warpgroup(s->func, *dot)) continue;
        rows = max_i64(rows, ceil_div(extent_of(op_result(*dot), 0), GROUP_ROWS));
        is_chained |= depends_on_product(s->func, (*dot)->operands[0]);
        // Only the products of one block are alive together.
        int64_t together = 0;
        FOR_EACH(other, dots)
            together += (*other)->parent == (*dot)->parent ? extent_of(op_result(*other), 1) / 2 : 0;
        accumulators = max_i64(accumulators, together);
    }
    // Between chained products lies arithmetic with long latencies, which more warps hide.
    if (rows == 4 && is_chained && accumulators <= 64) return 16;
    return 4 * (rows == 3 && accumulators <= 96                     ? 3
                : rows > 1 || accumulators > MAX_GROUP_ACCUMULATORS ? 2
                                                                    : (int)rows);
}

// `unit` is one warp's share of an instruction. A warpgroup's own rows and columns are consecutive.
static const Layout *group_layout(Context *context, Layout unit, int rows, int columns, const int *groups,
                                  bool splits_columns) {
    layout_add_threads(&unit, 0, 4);
    layout_cover(&unit, 0, rows);
    layout_cover(&unit, 1, columns);
    layout_add_threads(&unit, 0, groups[0]);
    layout_add_threads(&unit, splits_columns ? 1 : REPLICATED, groups[1]);
    return layout_finish(context, &unit);
}

bool plan_group_product(Schedule *s, Op *dot, Product *product) {
    if (s->threads % WARPGROUP || !suits_warpgroup(s->func, dot)) return false;
    const MatrixInstruction *unit = product->instruction;
    int total = s->threads / WARPGROUP, groups[2] = {total, 1}, m = extent_of(op_result(dot), 0);
    while (ceil_div(m, GROUP_ROWS) % groups[0] || total % groups[0]) groups[0]--;
    groups[1] = total / groups[0];
    int rows = (int)round_up(ceil_div(m, groups[0]), GROUP_ROWS),
        columns = (int)round_up(ceil_div(extent_of(op_result(dot), 1), groups[1]), 16);
    // Each thread's accumulators must fit beside what else it holds, under the register cap of its block.
    int accumulators = rows * columns / WARPGROUP;
    if (accumulators > (total <= 2   ? MAX_GROUP_ACCUMULATORS
                        : total == 3 ? 96
                                     : 64) ||
        columns > 256 || rows * groups[0] > 256)
        return false;

    DType dtype = product->factors[0].dtype;
    product->step = &step_group_product;
    product->instruction = NULL;
    product->m = rows * groups[0];
    product->n = columns * groups[1];
    product->k = product->k_step = (int)round_up(extent_of(dot->operands[0], 1), unit->k);
    product->result = group_layout(s->context, unit->result, rows, columns, groups, true);
    product->adds_apart = dtype_is_float(dtype) && dtype_bits(dtype) == 8;
    for (int side = 0; side < 2; side++) product->factors[side].any_major = dtype_bits(dtype) == 16;
    if (groups[1] > 1) product->factors[1].max_swizzle = (int)gcd_i64(128, 2 * (int64_t)columns);
    bool is_held = !s->has_chain && s->ambition <= AMBITION_LEAN && needs_threads(s->func, dot, 0) &&
                   accumulators + rows * product->k * dtype_bytes(dtype) / 4 / WARPGROUP <=
                       (total <= 2 ? MAX_GROUP_ACCUMULATORS : 64);
    if (product->is_chained || is_held) {
        product->factors[0].in_registers = true;
        product->factors[0].layout = group_layout(s->context, unit->left, rows, product->k, groups, false);
    }
    pipeline_of(s)->has_group_products = true;
    note(s, "product %dx%dx%d: wgmma m64n%dk%d", product->m, product->n, product->k, columns, unit->k);
    return true;
}

// A factor's buffer, as descriptors see it.
typedef struct Matrix {
    Value *buffer;
    int contracted; // its axis
    bool is_k_major;
} Matrix;

static Matrix matrix_of(const Op *op, int side) {
    int contracted = contracted_axis(side, product_of(op)->factors[side].transposed);
    return (Matrix){op->operands[side], contracted, buffer_of(op->operands[side])->inner_axis == contracted};
}

// In the descriptor's units of 16 bytes.
static Sym *place_in(const Matrix *matrix, Sym *outer, int k) {
    Func *func = outer->func;
    Sym *indices[2];
    indices[matrix->contracted] = sym_int(func, k);
    indices[!matrix->contracted] = outer;
    return sym_simplify(sym_floor_div(
        sym_scale(element_offset(func, matrix->buffer, indices), dtype_bytes(matrix->buffer->dtype)),
        sym_int(func, 16)));
}

// The descriptor of the warpgroup's first rows or columns.
static Reg descriptor(Generator *g, const Op *op, int side) {
    Emitter *e = g->e;
    Matrix matrix = matrix_of(op, side);
    const Buffer *buffer = buffer_of(matrix.buffer);
    Sym *first_thread = sym_scale(sym_floor_div(warp_sym(g), sym_int(g->func, 4)), WARPGROUP);
    Sym *origin =
        sym_simplify(thread_coordinate(g, product_of(op)->result, side, sym_simplify(first_thread)));
    // The strides between panels, and between groups of eight rows.
    int64_t leading = matrix.is_k_major
                          ? 16
                          : matrix.buffer->shape.lengths[!buffer->inner_axis]->constant * buffer->swizzle;
    uint64_t mode = buffer->swizzle == 128  ? 1
                    : buffer->swizzle == 64 ? 2
                                            : 3,
             high = mode << 62 | (uint64_t)(8 * buffer->swizzle / 16) << 32;
    // In a cluster, an address also has the block's number in its high bits.
    Reg address =
        emit_and_int(e, emit_lshr_int(e, shared_address(g, scalar_register(g, matrix.buffer)), 4), 0x3FFF);
    Reg low = emit_add_int(e, emit_add(e, address, generate_sym(g, place_in(&matrix, origin, 0), 32)),
                           leading / 16 << 16);
    return emit_or_int(e, emit_zext(e, low, type_int(e, 64)), (int64_t)high);
}

typedef struct Assembly {
    Text text, constraints;
    VEC(Reg) arguments;
    int result_count;
} Assembly;

static int add_argument(Assembly *a, const char *constraint, Reg reg) {
    text_printf(&a->constraints, ",%s", constraint);
    PUSH(a->text.context, a->arguments, reg);
    return a->result_count + a->arguments.count - 1;
}

// Without `&`, an input that equals a sum, as two zeros do, could share its register.
static void add_results(Assembly *a, int count, bool is_float) {
    a->result_count = count;
    for (int i = 0; i < count; i++)
        text_printf(&a->constraints, "%s=&%c", i ? "," : "", is_float ? 'f' : 'r');
}

static void tie_results(Assembly *a, const Reg *inputs) {
    for (int i = 0; i < a->result_count; i++)
        add_argument(a, context_format(a->text.context, "%d", i), inputs[i]);
}

static Reg *finish_assembly(Generator *g, Assembly *a, Type type) {
    Type *types = NEW_ARRAY(g->context, Type, a->result_count);
    for (int i = 0; i < a->result_count; i++) types[i] = type;
    Reg *results = new_registers(g, a->result_count);
    emit_asm_results(g->e, a->text.data, text_string(&a->constraints), ASM_MEMORY | ASM_CONVERGENT,
                     a->result_count, types, results, a->arguments.count, a->arguments.items);
    return results;
}

static void write_left_fragment(Generator *g, Assembly *a, const Factor *factor, const Reg *held, int row,
                                int k) {
    int run = 4 / dtype_bytes(factor->dtype);
    for (int i = 0; i < 4; i++) {
        Reg elements[4], word;
        for (int j = 0; j < run; j++)
            elements[j] =
                held[layout_find(factor->layout, (int[MAX_RANK]){row + i % 2 * 8, k + i / 2 * 4 * run + j})];
        pack_words(g, factor->dtype, 32 / run, run, elements, &word);
        text_printf(&a->text, "%s$%d%s", i ? ", " : "{", add_argument(a, "r", word), i == 3 ? "}" : "");
    }
}

static void write_accumulators(Text *text, const Layout *layout, int row, int columns) {
    for (int i = 0; i < columns / 2; i++)
        text_printf(text, "%s$%d", i ? ", " : "{",
                    layout_find(layout, (int[MAX_RANK]){row + i / 2 % 2 * 8, i / 4 * 8 + i % 2}));
    text_printf(text, "}, ");
}

static void write_flags(Text *text, const Op *op, bool accumulates) {
    DType dtype = product_of(op)->factors[0].dtype;
    text_printf(text, ", right, %s%s", accumulates ? "yes" : "no", dtype_is_float(dtype) ? ", 1, 1" : "");
    for (int side = 0; side < 2 && dtype_bits(dtype) == 16; side++)
        if (is_tensor(op->operands[side])) text_printf(text, ", %d", !matrix_of(op, side).is_k_major);
    text_printf(text, ";\n");
}

static void generate_group_product(Generator *g, Op *op) {
    const Product *product = product_of(op);
    const Factor *factors = product->factors;
    const Layout *layout = product->result;
    DType sum = op_result(op)->dtype;
    int count = layout_register_count(layout), columns = layout_run(layout, 1, WARPGROUP),
        rows = layout_run(layout, 0, WARPGROUP);
    int k_step = STEP_BYTES / dtype_bytes(factors[0].dtype), descriptors[2] = {0};
    Scalar constant;
    bool from_zero = value_constant(op->operands[2], &constant) && !constant;

    Assembly a = {.text.context = g->context, .constraints.context = g->context};
    add_results(&a, count, dtype_is_float(sum));
    for (int side = 0; side < 2; side++)
        if (is_tensor(op->operands[side])) descriptors[side] = add_argument(&a, "l", descriptor(g, op, side));
    const Reg *left = factors[0].in_registers ? registers_in(g, op->operands[0], factors[0].layout) : NULL;
    text_printf(&a.text, "{\n.reg .b64 left, right;\n.reg .pred yes, no;\nsetp.eq.b32 yes, 0, "
                         "0;\nsetp.ne.b32 no, 0, 0;\nwgmma.fence.sync.aligned;\n");
    for (int k = 0; k < product->k; k += k_step)
        for (int row = 0; row < rows; row += GROUP_ROWS) {
            for (int side = 0; side < 2; side++) {
                if (!descriptors[side]) continue;
                Matrix matrix = matrix_of(op, side);
                text_printf(&a.text, "add.s64 %s, $%d, %d;\n", side ? "right" : "left", descriptors[side],
                            (int)place_in(&matrix, sym_int(g->func, side ? 0 : row), k)->constant);
            }
            text_printf(&a.text, "wgmma.mma_async.sync.aligned.m64n%dk%d.%s.%s.%s ", columns, k_step,
                        ptx_type_name(sum), ptx_type_name(factors[0].dtype), ptx_type_name(factors[1].dtype));
            write_accumulators(&a.text, layout, row, columns);
            if (left)
                write_left_fragment(g, &a, &factors[0], left, row, k);
            else
                text_printf(&a.text, "left");
            write_flags(&a.text, op, k || !from_zero);
        }
    text_printf(&a.text, "wgmma.commit_group.sync.aligned;\n}");
    if (!from_zero) tie_results(&a, registers_in(g, op->operands[2], layout));
    bind_value(g, op_result(op), finish_assembly(g, &a, type_of(g->e, sum, 0)));
}

// Each value passes through assembly that follows the wait, so that no read of it can move above.
static void generate_await(Generator *g, Op *op) {
    emit_ptx(g,
             context_format(g->context, "wgmma.wait_group.sync.aligned %d;", *(const int *)op->machine.data),
             "", 0, NULL);
    for (int i = 0; i < op->result_count; i++) {
        Value *value = op->results[i];
        Assembly a = {.text.context = g->context, .constraints.context = g->context};
        text_printf(&a.text, "// ready");
        add_results(&a, layout_register_count(value->layout), dtype_is_float(value->dtype));
        tie_results(&a, registers_in(g, op->operands[i], value->layout));
        bind_value(g, value, finish_assembly(g, &a, type_of(g->e, value->dtype, 0)));
    }
}

static void print_await(Text *text, const Op *op) {
    text_printf(text, " all but %d", *(const int *)op->machine.data);
}

const Step step_group_product = {{"wgmma", TRAIT_READS, NULL}, generate_group_product, .has_product = true};
const Step step_await = {{"await", TRAIT_WRITES, print_await}, .emit = generate_await};
