// A product on AMX. Four tiles hold a 32x32 block of sums, and two more on each side feed them.
//
// Both operands lie in buffers that are padded to whole tiles, with zeros along k, so every tile has one
// shape and the configuration never changes. Sums come back through the stack, where the addend joins them.
#include "codegen/x86/emit/generator.h"

enum { TILES = 8, TILE_ROWS = 16, TILE_ROW_BYTES = 64, FIRST_LEFT_TILE = 4, FIRST_RIGHT_TILE = 6 };
enum { SUM_ROW_BYTES = 2 * TILE_ROW_BYTES };

static Reg tile_number(Emitter *e, int number) { return emit_int(e, type_int(e, 8), number); }

void configure_tiles(Generator *g) {
    struct {
        uint8_t palette, reserved[15];
        uint16_t row_bytes[16];
        uint8_t rows[16];
    } configuration = {.palette = 1};
    for (int i = 0; i < TILES; i++)
        configuration.row_bytes[i] = TILE_ROW_BYTES, configuration.rows[i] = TILE_ROWS;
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

static void multiply_tiles(Generator *g, Op *dot, Reg row, Reg column) {
    Emitter *e = g->e;
    Buffer *left = buffer_of(g, dot->operands[LEFT]), *right = buffer_of(g, dot->operands[RIGHT]);
    int64_t bytes = dtype_bytes(left->value->dtype);
    for (int tile = 0; tile < FIRST_LEFT_TILE; tile++)
        emit_intrinsic(e, "llvm.x86.tilezero", NULL, REGS(tile_number(e, tile)));
    Loop *loop = emit_for(e, emit_i64(e, 0), emit_length(g, left->value->shape.lengths[1]),
                          emit_i64(e, TILE_ROW_BYTES / bytes), 0, NULL);
    Reg lefts = buffer_address(g, left, (Reg[]){row, loop_index(loop)}),
        rights = buffer_address(g, right, (Reg[]){loop_index(loop), column});
    int64_t left_stride = left->strides[0] * bytes;
    // Each tile is loaded just before its first use, since tiles are not renamed.
    for (int i = 0; i < 2; i++) {
        move_tile(e, "llvm.x86.tileloadd64", FIRST_LEFT_TILE + i,
                  emit_offset_int(e, lefts, i * TILE_ROWS * left_stride), left_stride);
        for (int j = 0; j < 2; j++) {
            if (i == 0)
                move_tile(e, "llvm.x86.tileloadd64", FIRST_RIGHT_TILE + j,
                          emit_offset_int(e, rights, j * TILE_ROW_BYTES), SUM_ROW_BYTES);
            emit_intrinsic(e, multiply_intrinsic(g->func->context, dot), NULL,
                           REGS(tile_number(e, 2 * i + j), tile_number(e, FIRST_LEFT_TILE + i),
                                tile_number(e, FIRST_RIGHT_TILE + j)));
        }
    }
    emit_end_loop(e, loop, NULL);
}

static void write_sums(Generator *g, Op *dot, Reg row, Reg column) {
    Emitter *e = g->e;
    Value *result = op_result(dot);
    Reg staging = emit_alloca(e, (int64_t)AMX_BLOCK * SUM_ROW_BYTES, CACHE_LINE, 0);
    for (int tile = 0; tile < FIRST_LEFT_TILE; tile++) {
        int64_t offset = tile / 2 * TILE_ROWS * SUM_ROW_BYTES + tile % 2 * TILE_ROW_BYTES;
        move_tile(e, "llvm.x86.tilestored64", tile, emit_offset_int(e, staging, offset), SUM_ROW_BYTES);
    }
    Point point = origin(g, 1);
    Reg firsts[] = {row, column}, place = staging;
    Loop *loops[2];
    for (int axis = 0; axis < 2; axis++) {
        Reg count = emit_smin(e, emit_sub(e, emit_length(g, result->shape.lengths[axis]), firsts[axis]),
                              emit_i64(e, AMX_BLOCK));
        loops[axis] = emit_for(e, emit_i64(e, 0), count, emit_i64(e, axis ? point.lanes : 1), 0, NULL);
        point.at[axis] = emit_add(e, firsts[axis], loop_index(loops[axis]));
        place = emit_offset(e, place, emit_mul_int(e, loop_index(loops[axis]), axis ? 4 : SUM_ROW_BYTES));
    }
    Reg sum = emit_load(e, type_of(e, result->dtype, point.lanes), place, ALIGNED(CACHE_LINE));
    write_with_addend(g, dot, 1, &point, &sum);
    emit_end_loop(e, loops[1], NULL);
    emit_end_loop(e, loops[0], NULL);
}

void emit_tile_product(Generator *g, Op *dot) {
    Emitter *e = g->e;
    Sym *const *lengths = op_result(dot)->shape.lengths;
    Loop *rows = emit_for(e, emit_i64(e, 0), emit_length(g, lengths[0]), emit_i64(e, AMX_BLOCK), 0, NULL);
    Loop *columns = emit_for(e, emit_i64(e, 0), emit_length(g, lengths[1]), emit_i64(e, AMX_BLOCK), 0, NULL);
    multiply_tiles(g, dot, loop_index(rows), loop_index(columns));
    write_sums(g, dot, loop_index(rows), loop_index(columns));
    emit_end_loop(e, columns, NULL);
    emit_end_loop(e, rows, NULL);
}
