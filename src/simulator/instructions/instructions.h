// What the files that decode and run instructions share among themselves.
#pragma once

#include "simulator/machine/machine.h"
#include "simulator/ptx/decoder.h"

// Adds one result and `count` sources of a type, and ends the instruction with `function`.
void decode_lanewise(Decoder *decoder, Type type, int count, LaneFunction function);
// For the arithmetic opcodes that also take floats, once `instruction.type` is known to be one.
void decode_float_arithmetic(Decoder *decoder);
// Takes .rn, .rz, .rm or .rp, and says whether there was one.
bool take_rounding(Decoder *decoder);
// Applies .relu and .sat.
double clamp_float(const Instruction *instruction, double value);

// Takes the cache and prefetch hints, and says whether a cache policy is among the operands.
bool take_cache_hints(Decoder *decoder);
// As `bar.sync 0`.
void decode_plain_barrier(Decoder *decoder);
void decode_async_store(Decoder *decoder);
int take_pending_groups(Decoder *decoder);
// Operand `index` is the base of an address.
Place locate_mbarrier(Warp *warp, const Instruction *instruction, int lane, int index, int64_t displacement);

// The hardware swizzles by address: bits 7 and up choose which 16-byte chunks trade places. A span of 16 or
// less is no swizzle.
static inline uint32_t swizzle_address(uint32_t address, uint32_t span, uint32_t base_row) {
    return span <= 16 ? address : address ^ (((address >> 7) - base_row) & (span / 16 - 1)) << 4;
}

// Matrix products, which mma and wgmma both do a warp at a time: 16 rows by up to 32 bytes of depth.

enum { PRODUCT_ROWS = 16, PRODUCT_DEPTH = 32, PRODUCT_COLUMNS = 256 };

typedef struct Factors {
    float left[PRODUCT_ROWS][PRODUCT_DEPTH];
    float right[PRODUCT_DEPTH][PRODUCT_COLUMNS + 8]; // padded, so that a column spreads over the cache
    int depth, columns;
} Factors;

// Every supported element, and every sum of 32 products of 8-bit integers, is exact as a float.
void decode_elements(Type type, const void *bytes, int size, float *elements);
void read_left_fragment(const Warp *warp, const Operand *registers, int count, Type type, Factors *factors);
// The instruction's type is the accumulator's, and its first operands are the results.
void accumulate_product(Warp *warp, const Instruction *instruction, const Factors *factors,
                        const uint32_t *const *addends);
void check_product_types(const Decoder *decoder, Type result, Type left, Type right);
void take_sync_aligned(Decoder *decoder);
void require_whole_warp(const Warp *warp, const Instruction *instruction, LaneMask lanes);
