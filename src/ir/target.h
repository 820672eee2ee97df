// What a program is compiled for, and how.
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef enum TargetKind { TARGET_INTERP, TARGET_CPU, TARGET_CUDA, TARGET_HIP } TargetKind;

enum {
    FEATURE_AVX2 = 1 << 0,   // with FMA and F16C
    FEATURE_AVX512 = 1 << 1, // F, BW, DQ and VL
    FEATURE_AVX512_BF16 = 1 << 2,
    FEATURE_AVX512_VNNI = 1 << 3,
    FEATURE_AVX512_VBMI = 1 << 4,
    FEATURE_AVX_VNNI = 1 << 5,
    FEATURE_AMX = 1 << 6,
};

typedef struct Target {
    TargetKind kind;
    char name[24];              // "avx512", "sm_90a", "gfx942", "interp"
    int architecture;           // 90 for sm_90a, and 0x942 for gfx942
    unsigned features;          // of a CPU
    bool calls_models;          // in place of vector instructions past AVX2, for a simulated run
    int cores;                  // threads or multiprocessors, for cost models only: programs read func->cores
    int lanes;                  // f32 elements in a vector, or threads in a warp
    int64_t shared_bytes;       // for one block
    int64_t l1_bytes, l2_bytes; // on a CPU, for each core
    // The passes loop over any tile that passes these, so that a back end keeps every tile on chip.
    int64_t max_tile_bytes; // of one value, widened, with each size yet to be picked at its least
    int64_t max_row_bytes;  // the same in a grid with no DOT, where blocks can share a tile; or 0
    int64_t max_dot_length; // of any axis of a DOT
    int64_t
        max_wide_length; // the same in a grid with just one such long sum, which groups of warps divide; or 0
    int dot_parts;       // the blocks among which the back end can split a narrow product's inner loop; or 0
    int64_t max_dot_outputs; // elements in a DOT's result
} Target;

// They change speed and never meaning. 0 leaves the choice to the compiler.
typedef struct Hints {
    int warps, stages, cluster, occupancy, swizzle, split;
    int persistent, tma; // 1 for on, -1 for off
} Hints;

// By number, in the order of the fields. The counts come before the switches.
enum { FIRST_SWITCH_HINT = 6, HINT_COUNT = 8 };
const char *hint_name(int index);
int *hint_at(Hints *hints, int index);

enum { MAX_GIVEN_SIZES = 16 };

typedef struct Options {
    Hints hints; // these win over a grid's own
    bool strict, no_fusion, debug;
    bool portable;   // the example call answers questions, but nothing may rely on the answers
    bool verify;     // the IR after every pass
    int cores;       // 0 for the machine's
    int size_seed;   // other than 0: pick odd tile sizes from it, to test that programs are right for any
    int generality;  // see libtile/generality.h
    bool untuned;    // tuning files are not read
    bool uses_cache; // the one on disk
    int size_count, sizes[MAX_GIVEN_SIZES]; // in place of those of func->picked; 0 keeps one
    bool has_tuned_sizes; // so it is an error if they do not suit, and the rest of their tuning goes too
} Options;

// A named target, such as "avx2" or "sm_80". "cpu", "cuda" and "hip" stand for what a machine has, and are
// resolved before this.
bool target_from_name(const char *name, Target *target);
unsigned features_in_code(const Target *target); // what a CPU needs to run it
const char *target_kind_name(TargetKind kind);
Hints hints_merge(Hints winner, Hints fallback);
