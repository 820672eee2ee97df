// What the language lets a formula's reductions do: see "Arithmetic" in docs/language.md.
#pragma once

#include "passes/fusion/formula.h"

// Moves factors out of sums, and scales into exp, so that dependent reductions can share a loop.
Sinks apply_algebra(Formula *formula, const Sinks *sinks);

Node *move_factors_out(Formula *formula, Node *sum);

typedef enum FollowRule {
    FOLLOWS_NOTHING,
    FOLLOWS_MAXIMUM, // each term is linear in exp(x - max(x))
    FOLLOWS_MEAN,    // each term is (x - mean(x)) squared
} FollowRule;

// How a sum depends on an earlier reduction along the same axes, such that it can be repaired when that
// reduction's running value changes.
typedef struct Follow {
    FollowRule rule;
    Node *leader;
    Node *shift;       // what is subtracted from x: the leader, perhaps floored or guarded; or the mean
    Node *weight;      // the exp
    Node *scale;       // of the difference inside it, or NULL
    bool divides;      // by the scale
    bool is_masked;    // a `where` can make a term 0 whatever its weight
    bool may_overflow; // the weight multiplies data of its own shape, which may hold the same mask
} Follow;

Follow find_follow(Formula *formula, Node *sum);
bool match_weight(Formula *formula, Node *weight, Follow *follow);
bool is_positive(const Node *node);
Node *squared(Node *term); // the x of x * x, or NULL
Sym *reduced_count(Formula *formula, const Node *reduction);

// The shift, made finite, when the leader is `top`.
Node *running_shift(Formula *formula, const Follow *follow, Node *top);
// Takes a sum from when the leader was `old` to when it is `top`.
Node *rescaled(Formula *formula, const Follow *follow, Node *sum, Node *old, Node *top);
// Gives back the NaN of -inf - -inf, which running_shift avoids.
Node *restore_nan(Formula *formula, const Follow *follow, Node *sum, Node *top);

// The reductions among `candidates` that can share one loop with `first`, leaders before followers.
NodeList loop_mates(Formula *formula, Node *first, const NodeList *candidates);

typedef VEC(Sym *) Conditions; // each is at least 0

// What must hold of a term for it to differ from the identity in any of `reductions`.
Conditions live_conditions(Formula *formula, const NodeList *reductions);
