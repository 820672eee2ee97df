// Ahead-of-time objects: each entry's plans as data, three typed functions that hand a call to libtile_rt,
// and a header that declares them.
#pragma once

#include "runtime/plan.h"
#include "tilecc/compile.h"

typedef struct ObjectEntry {
    const Signature *signature;
    const char *symbol;      // what its functions' names start with
    Bindings fixed;          // types, constants, and dimensions from -D
    VEC(const Plan *) plans; // the first that fits a call serves it; the last passes every optional tensor
} ObjectEntry;

typedef VEC(ObjectEntry) ObjectEntries;

void compile_variants(Command *command, const Module *module, const Definition *entry, ObjectEntry *compiled);

const char *c_identifier(Context *context, const char *name);
const char *wrappers_as_llvm(Context *context, const ObjectEntries *entries);
const char *wrappers_as_header(Context *context, const ObjectEntries *entries, const char *prefix);

static inline const Plan *fullest_plan(const ObjectEntry *entry) {
    return entry->plans.items[entry->plans.count - 1];
}
