// One case of a @check or a @bench: its inputs, the results that the interpreter expects of them, and
// attempts to get those results on a target. `test`, `bench` and `tune` share it.
//
//     Trial *trial = trial_create(command, context, module, &test);
//     if (trial && trial_expect(trial, true)) {
//         Attempt *attempt = trial_attempt(trial, target, &options, NULL, 0);
//         if (attempt && launch_run(attempt->launch) && attempt_judge(attempt)) ... time attempt->launch
//     }
//
// Run these under context_run. A failure, a wrong result included, is an error in the trial's context.
#pragma once

#include "tilecc/interpret.h"
#include "tilecc/launch.h"

// A result or an `inout` parameter, as it should be after the call.
typedef struct Expected {
    const char *parameter; // NULL for a result
    const char *name;      // for messages
    InterpResult result;
    double tolerance, rms;
} Expected;

typedef struct Trial {
    Command *command;
    Context *context;
    const Module *module;
    Case test; // with the command's -D bindings in place of its own
    const Signature *signature;
    const char *title;  // "matmul(M=1, T=f32)"
    Bindings arguments; // the tensors, which nothing ever writes, and the keywords that are not dimensions
    VEC(Expected) expected; // the results, then the `inout` parameters
    bool is_unchecked;      // a sample would have taken too long, so nothing is expected
} Trial;

typedef struct Attempt {
    Trial *trial;
    const char *description; // "matmul(M=1, T=f32) on avx2"
    Bindings arguments;
    Launch *launch; // on a compiled target
    VEC(struct Placed) placed;
} Attempt;

// Makes the inputs, which are the same in every run. NULL after any error.
Trial *trial_create(Command *command, Context *context, const Module *module, const Case *test);

// Runs `against` in the interpreter, for all of each result or for a sample.
bool trial_expect(Trial *trial, bool sampled);

// Compiles, copies the `inout` tensors and poisons the outputs. `overrides`, which may be NULL, binds `tune`
// constants. A `layout_seed` other than 0 gives the tensors odd strides and alignments. NULL after any error.
Attempt *trial_attempt(Trial *trial, const Target *target, const Options *options, const Bindings *overrides,
                       int layout_seed);

// After exactly one launch_run: whether every expected element is right.
bool attempt_judge(Attempt *attempt);

// One whole attempt, on any target, the interpreter included.
bool trial_passes(Trial *trial, const Target *target, const Options *options, int layout_seed);

// The case with the command's -D bindings, and how it is named in messages and in JSON.
Case case_with_defines(Command *command, Context *context, const Case *test);
const char *case_title(Context *context, const Case *test);
cJSON *bindings_json(Context *context, const Bindings *bindings);
