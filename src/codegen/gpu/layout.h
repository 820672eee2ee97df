// How a tile is spread over the registers of a group of threads.
//
// A register number and a thread number are both read as mixed-radix numerals. Each digit, times its stride,
// adds to one coordinate, so a coordinate is always a thread's part plus a constant. Along an axis the digits
// tile a range with no gap; that range, the coverage, may exceed the tile. For example, the 16x8 accumulator
// of one warp's mma is
//
//     registers: 2 of column by 1, 2 of row by 8        threads: 4 of column by 2, 8 of row by 1
//
// Every matrix instruction's fragments fit this form, and unlike a map over bits it admits counts such as 3
// or 11. Swizzles belong to buffers, not to layouts.
#pragma once

#include "ir/ir.h"

enum { MAX_DIGITS = 2 * MAX_RANK + 8, MAX_THREAD_DIGITS = 14, REPLICATED = -1 };

typedef struct Digit {
    int axis; // REPLICATED: threads that differ in it hold the same elements
    int count, stride;
} Digit;

// Least significant digit first. Thread digits have prime counts.
typedef struct Layout {
    int rank, register_digit_count, thread_digit_count;
    Digit registers[MAX_DIGITS], threads[MAX_THREAD_DIGITS];
} Layout;

// These append a digit that goes on where the axis's coverage ends.
void layout_add_registers(Layout *layout, int axis, int count);
void layout_add_threads(Layout *layout, int axis, int count);
// Repeats registers until `extent` is covered.
void layout_cover(Layout *layout, int axis, int extent);
// A copy with the registers in canonical order: the last axis first, and then by stride.
const Layout *layout_finish(Context *context, const Layout *layout);

const Layout *layout_replicated(Context *context, int rank, int threads);
// Consecutive lanes take runs of `width` along `inner`, which coalesces their accesses.
const Layout *layout_blocked(Context *context, int rank, const int *extents, int inner, int width, int lanes,
                             int threads);
// The same, where each thread starts with the registers of `patch`.
const Layout *layout_around(Context *context, const Layout *patch, const int *extents, int inner, int lanes,
                            int threads);
// Axis i becomes `new_axis[i]`, or is dropped if that is REPLICATED.
const Layout *layout_rename(Context *context, const Layout *layout, int rank, const int *new_axis);
const Layout *layout_drop(Context *context, const Layout *layout, unsigned axes); // keeps the rank

int layout_register_count(const Layout *layout);
int layout_thread_count(const Layout *layout);
int layout_coverage(const Layout *layout, int axis);
// Consecutive elements along `axis` that sit in one thread, or within groups of `threads` neighbours.
int layout_run(const Layout *layout, int axis, int threads);
bool layout_is_replicated(const Layout *layout); // whether any element has two holders

void layout_offsets(const Layout *layout, int reg, int *offsets);
// The register at these offsets, or -1. An axis with no digit is broadcast, so any offset serves.
int layout_find(const Layout *layout, const int *offsets);
int layout_thread_offset(const Layout *layout, int thread, int axis);

// Whether each thread has the same elements in both, as far as both reach.
bool layout_matches(const Layout *a, const Layout *b);
void layout_print(Text *text, const Layout *layout);
