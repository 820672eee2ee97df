// Tuning files, and how a compilation uses them. tilecc links all but tune.c too.
#pragma once

#include "frontend/frontend.h"

// The calls for which a dimension is from `low` to `high`.
typedef struct DimensionRange {
    const char *name;
    int64_t low, high;
} DimensionRange;

typedef VEC(DimensionRange) SizeClass;

// One line of a tuning file.
typedef struct Tuning {
    const char *kernel, *program; // the latter from tuning_program
    const char *target, *device;
    SizeClass size_class;
    Bindings constants;
    Options options; // only its hints and sizes
    const char *note;
} Tuning;

// The first that fits a call is the one that is used.
typedef VEC(Tuning) Tunings;

// "x.tuning" for "x.tile"; NULL for any other name.
const char *tuning_path(Context *context, const char *source_path);

// These give what is wrong, or NULL. A file that does not exist holds no tunings.
const char *tunings_read(Context *context, const char *path, Tunings *tunings);
const char *tunings_parse(Context *context, const char *text, Tunings *tunings);
const char *tuning_save(Context *context, const char *path, const Tuning *tuning);

const char *tunings_text(Context *context, const Tunings *tunings); // a whole file
// "BM=64 warps=8 sizes=128,64", or "" for the compiler's own choice.
const char *tuning_choice_text(Context *context, const Tuning *tuning);

// Puts it first, in place of those for the same call, and of those for another source on the same device.
void tunings_add(Context *context, Tunings *tunings, const Tuning *tuning);
bool same_size_class(const SizeClass *a, const SizeClass *b);
bool same_source(const char *program, const char *other);

uint64_t hash_more(uint64_t hash, const char *text); // start from 0
const char *hash_digits(Context *context, uint64_t hash);

// A hash of the entry's source, and then a word for each type, constant and setting. `func` and `tunables`
// are from elaborating it with no tuning.
const char *tuning_program(const Definition *entry, const Bindings *bindings, const Tunables *tunables,
                           const Func *func);

// What of the file at `path` can never apply, for a person: for the entry named `kernel`, or for all if that
// is NULL.
typedef VEC(const char *) Messages;
Messages tuning_warnings(Context *context, const char *path, const Module *module, const char *kernel);

// The tuning for the example call of `func`, or NULL. It guards `func` so that no call which has another
// tuning can reach it. A NULL `device` takes any with the same target.
const Tuning *tuning_find(const Tunings *tunings, Func *func, const char *device, const char *program);

// Elaborates with the tuning that fits, if there is one, and otherwise as `elaborate` does. With
// `passes_over`, it keeps only that tuning's guards: for when the tuned program has failed to compile.
typedef struct TunedElaboration {
    const Tunings *tunings;
    const char *device;
    bool passes_over;
    const Tuning *used; // set, or left NULL
} TunedElaboration;

Func *elaborate_tuned(Context *context, const Definition *entry, const Bindings *bindings,
                      const Target *target, const Options *options, TunedElaboration *tuned);

// These copy, and add the tuning's choice.
Bindings tuned_bindings(Context *context, const Bindings *bindings, const Tuning *tuning);
Options tuned_options(const Options *options, const Tuning *tuning);
