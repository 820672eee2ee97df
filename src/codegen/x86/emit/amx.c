// A product on AMX. Four tiles hold a 32x32 block of sums, and two more on each side feed them.
//
// Both operands lie in buffers that are padded to whole tiles, with zeros along k, so every tile has one
// shape and the configuration never changes. Sums come back through the stack. They meet their addend and
// their store a few rows in each step of the next block, when the vector units would otherwise be idle.
#include "codegen/x86/emit/products.h"

enum { TILES = 8, TILE_ROW_BYTES = 64, FIRST_LEFT_TILE = 4, FIRST_RIGHT_TILE = 6 };
enum { BLOCK_ROW_BYTES = 2 * TILE_ROW_BYTES, FEWEST_FINISHED_ROWS = 4 };

// A block of the result, and which of its two halves along each axis exist.
typedef struct TileBlock {
    Reg row, column;
    Reg has_rows[2], has_columns[2];
} TileBlock;

static Reg tile_number(Emitter *e, int number) { return emit_int(e, type_int(e, 8), number); }

void configure_tiles(Generator *g) {
    struct {
        uint8_t palette, reserved[15];
        uint16_t row_bytes[16];
        uint8_t rows[16];
    } configuration = {.palette = 1};
    for (int i = 0; i < TILES; i++)
        configuration.row_bytes[i] = TILE_ROW_BYTES, configuration.rows[i] = AMX_TILE;
    emit_intrinsic(g->e, "llvm.x86.ldtilecfg", NULL,
                   REGS(emit_table(g->e, &configuration, sizeof configuration, CACHE_LINE, 0)));
}

void release_tiles(Generator *g) { emit_intrinsic(g->e, "llvm.x86.tilerelease", NULL, 0, NULL); }

static void move_tile(Emitter *e, const char *intrinsic, int tile, Reg address, int64_t stride) {
    emit_intrinsic(e, intrinsic, NULL, REGS(tile_number(e, tile), address, emit_i64(e, stride)));
}

static const char *multiply_intrinsic(Context *context, const Op *dot) {
    DType left = dot->operands[LEFT]->dtype, right = dot->operands[RIGHT]->dtype;
    if (left == DT_BF16) return "llvm.x86.tdpbf16ps";
    return context_format(context, "llvm.x86.tdpb%c%cd", dtype_is_signed(left) ? 's' : 'u',
                          dtype_is_signed(right) ? 's' : 'u');
}

static int row_tiles(const Multiplication *m) { return m->product->rows / AMX_TILE; }
static int step_depth(const Multiplication *m) { return AMX_TILE * m->product->group; }

static TileBlock block_at(Emitter *e, const Multiplication *m, Reg row, Reg column) {
    Reg yes = emit_bool(e, true);
    Sym *const *lengths = op_result(m->dot)->shape.lengths;
    return (TileBlock){
        row,
        column,
        {yes, prove_multiple(lengths[0], AMX_BLOCK)
                  ? yes
                  : emit_compare(e, CMP_LT, emit_add_int(e, row, AMX_TILE), m->row_count)},
        {yes, prove_multiple(lengths[1], AMX_BLOCK)
                  ? yes
                  : emit_compare(e, CMP_LT, emit_add_int(e, column, AMX_TILE), m->column_count)}};
}

static Branch *if_tile_exists(Emitter *e, const TileBlock *block, int i, int j) {
    return emit_if(e, emit_and(e, block->has_rows[i], block->has_columns[j]));
}

// Each tile is loaded just before its first use, since tiles are not renamed. The right side passes through
// L1 without pushing the left out.
static void multiply_step(Generator *g, const Multiplication *m, const TileBlock *block, Reg k) {
    Emitter *e = g->e;
    Buffer *left = buffer_of(g, m->dot->operands[LEFT]), *right = buffer_of(g, m->dot->operands[RIGHT]);
    Reg lefts = buffer_address(g, left, (Reg[]){block->row, k}),
        rights = buffer_address(g, right, (Reg[]){k, block->column});
    int64_t left_stride = left->strides[0] * dtype_bytes(left->value->dtype);
    for (int i = 0; i < row_tiles(m); i++) {
        for (int j = 0; j < m->product->columns; j++) {
            Branch *branch = if_tile_exists(e, block, i, j);
            if (j == 0)
                move_tile(e, "llvm.x86.tileloadd64", FIRST_LEFT_TILE + i,
                          emit_offset_int(e, lefts, i * AMX_TILE * left_stride), left_stride);
            if (i == 0)
                move_tile(e, "llvm.x86.tileloaddt164", FIRST_RIGHT_TILE + j,
                          emit_offset_int(e, rights, j * TILE_ROW_BYTES),
                          m->product->columns * TILE_ROW_BYTES);
            emit_intrinsic(e, multiply_intrinsic(g->func->context, m->dot), NULL,
                           REGS(tile_number(e, 2 * i + j), tile_number(e, FIRST_LEFT_TILE + i),
                                tile_number(e, FIRST_RIGHT_TILE + j)));
            emit_end_if(e, branch, NULL);
        }
    }
}

static void clear_tiles(Emitter *e, const Multiplication *m) {
    for (int i = 0; i < row_tiles(m); i++)
        for (int j = 0; j < m->product->columns; j++)
            emit_intrinsic(e, "llvm.x86.tilezero", NULL, REGS(tile_number(e, 2 * i + j)));
}

static void store_tiles(Emitter *e, const Multiplication *m, const TileBlock *block, Reg address,
                        int64_t stride) {
    for (int i = 0; i < row_tiles(m); i++) {
        for (int j = 0; j < m->product->columns; j++) {
            Branch *branch = if_tile_exists(e, block, i, j);
            move_tile(e, "llvm.x86.tilestored64", 2 * i + j,
                      emit_offset_int(e, address, i * AMX_TILE * stride + j * TILE_ROW_BYTES), stride);
            emit_end_if(e, branch, NULL);
        }
    }
}

static void stage_rows(Generator *g, const Multiplication *m, const TileBlock *block, Reg is_live) {
    Emitter *e = g->e;
    Value *left = m->dot->operands[LEFT];
    if (!plan_of(g->schedule, left)->host) return;
    shift_buffer(g, buffer_of(g, left), (Reg[]){block->row, emit_i64(e, 0)});
    Branch *branch = emit_if(e, emit_and(e, is_live, emit_compare_int(e, CMP_EQ, block->column, 0)));
    emit_fill_rows(g, left->op, block->row,
                   emit_smin(e, emit_add_int(e, block->row, m->product->rows), m->row_count));
    emit_end_if(e, branch, NULL);
}

// Rows `first` to `end` of a block whose sums wait in `staging`.
static void finish_rows(Generator *g, const Multiplication *m, const TileBlock *block, const TileBlock *next,
                        Reg staging, Reg first, Reg end) {
    Emitter *e = g->e;
    Branch *any = emit_if(e, emit_compare(e, CMP_LT, first, end));
    Loop *loop = emit_for(e, first, end, emit_i64(e, 1), 0, NULL);
    Reg row = emit_add(e, block->row, loop_index(loop));
    Reg sums = emit_offset(e, staging, emit_mul_int(e, loop_index(loop), BLOCK_ROW_BYTES));
    fetch_sums(g, m, emit_add(e, next->row, loop_index(loop)), next->column, 1, m->product->columns);
    for (int j = 0; j < m->product->columns; j++) {
        Branch *branch = emit_if(e, block->has_columns[j]);
        Point point = point_at(row, emit_add_int(e, block->column, j * AMX_TILE), 1, AMX_TILE);
        Reg sum =
            emit_load(e, m->sum_type, emit_offset_int(e, sums, j * TILE_ROW_BYTES), ALIGNED(CACHE_LINE));
        write_with_addend(g, m->dot, 1, &point, &sum);
        emit_end_if(e, branch, NULL);
    }
    emit_end_loop(e, loop, NULL);
    store_finished(g, m, conceal(g, emit_add(e, block->row, first)), emit_add(e, block->row, end),
                   block->column);
    emit_end_if(e, any, NULL);
}

// One more turn than there are blocks finishes the last of them.
void emit_tiles(Generator *g, Multiplication *m) {
    enum { ROW, COLUMN, LAST_ROW, LAST_COLUMN, LAST_HEIGHT, CARRIED };
    Emitter *e = g->e;
    const Product *product = m->product;
    int64_t width = (int64_t)product->columns * AMX_TILE;
    bool is_direct = product->stores_tiles && !step_of(g->schedule, m->dot)->accumulation.store;
    Reg zero = emit_i64(e, 0), one = emit_i64(e, 1), carried[CARRIED] = {zero, zero, zero, zero, zero};
    Reg staging = is_direct ? NULL : emit_alloca(e, (int64_t)AMX_BLOCK * BLOCK_ROW_BYTES, CACHE_LINE, 0);
    Reg blocks = emit_mul(e, count_of(e, m->row_count, product->rows), count_of(e, m->column_count, width));
    Reg steps = emit_smax(e, count_of(e, m->depth, step_depth(m)), one);
    Reg share = emit_smax(e, emit_udiv(e, emit_add_int(e, steps, product->rows - 1), steps),
                          emit_i64(e, FEWEST_FINISHED_ROWS));

    Loop *turns = emit_for(e, zero, emit_add_int(e, blocks, !is_direct), one, CARRIED, carried);
    Reg is_live = emit_compare(e, CMP_LT, loop_index(turns), blocks);
    TileBlock block = block_at(e, m, carried[ROW], carried[COLUMN]);
    TileBlock last = block_at(e, m, carried[LAST_ROW], carried[LAST_COLUMN]);
    stage_rows(g, m, &block, is_live);
    enter_block(g, m, last.row, last.column);
    clear_tiles(e, m);
    Reg depth = emit_select(e, is_live, m->depth, zero);
    Loop *loop = emit_for(e, zero, steps, one, 0, NULL);
    Reg k = emit_mul_int(e, loop_index(loop), step_depth(m)),
        first = conceal(g, emit_mul(e, loop_index(loop), share));
    int known = g->known.count;
    Branch *branch = emit_if(e, emit_compare(e, CMP_LT, k, depth));
    multiply_step(g, m, &block, k);
    fetch_right_side(g, m, block.row, point_at(k, block.column, 1, (int)width), emit_i64(e, step_depth(m)));
    emit_end_if(e, branch, NULL);
    g->known.count = known;
    if (!is_direct)
        finish_rows(g, m, &last, &block, staging, first,
                    emit_smin(e, emit_add(e, first, share), carried[LAST_HEIGHT]));
    emit_end_loop(e, loop, NULL);
    if (is_direct)
        store_tiles(e, m, &block, buffer_address(g, m->result, (Reg[]){block.row, block.column}),
                    m->result->strides[0] * 4);
    else
        store_tiles(e, m, &block, staging, BLOCK_ROW_BYTES);

    Reg column = emit_add_int(e, block.column, width),
        wraps = emit_compare(e, CMP_GE, column, m->column_count);
    carried[ROW] = emit_select(e, wraps, emit_add_int(e, block.row, product->rows), block.row);
    carried[COLUMN] = emit_select(e, wraps, zero, column);
    carried[LAST_ROW] = block.row, carried[LAST_COLUMN] = block.column;
    carried[LAST_HEIGHT] = emit_smin(e, emit_sub(e, m->row_count, block.row), emit_i64(e, product->rows));
    emit_end_loop(e, turns, carried);
}
