// What can be tuned about one call, and the steps from one choice to its neighbours.
#pragma once

#include "libtile/tuning/tuning.h"
#include "tilecc/trial.h"

enum { MAX_TUNED_CONSTANTS = 16 };

// A point in the space. It holds no pointer, since it is sent to workers. Zero is the compiler's own choice.
typedef struct Choice {
    int constants[MAX_TUNED_CONSTANTS]; // for each tunable, the place of its value
    Hints hints;
    int size_count, sizes[MAX_GIVEN_SIZES];
} Choice;

typedef struct Candidate {
    Choice choice;
    int size_count, sizes[MAX_GIVEN_SIZES]; // those that take effect, given or not
    int64_t size_limits[MAX_GIVEN_SIZES];   // the example's extents: a larger tile is never filled
    bool has_asserts;
    double estimate; // the cost model's seconds
    double seconds;  // 0 unless it was right, and has been timed
} Candidate;

typedef struct Space {
    const Trial *trial;
    const Target *target;
    Func *func; // elaborated with no tuning
    const char *program;
    Tunables tunables;
    VEC(struct Move) moves; // of those that the cost model cannot tell apart, the most promising first
} Space;

// False after any error. `start` is the compiler's own choice.
bool space_create(Space *space, const Trial *trial, const Target *target, Candidate *start);

// These are false where the passes refuse the result, or it does not fit on chip.
bool space_neighbour(const Space *space, const Candidate *from, int move, Candidate *neighbour);
bool space_recall(const Space *space, const Tuning *tuning, Candidate *candidate);

bool move_sets_constant(const Space *space, int move);
bool same_candidate(const Candidate *a, const Candidate *b);
Tuning choice_tuning(Context *context, const Space *space, const Choice *choice); // its constants and options
