// A PTX module, decoded once into the form that the machine runs.
//
// A register is an array with one element for each lane: 64 bits if it is `wide`, and otherwise 32. The upper
// bits of a 16-bit register are unspecified, and a predicate is the sign bit of its element. Immediates are
// such arrays too, in a bank that all warps share, so that no instruction has to tell them apart.
#pragma once

#include "simulator/device.h"
#include "simulator/ptx/types.h"
#include "support/containers.h"

#ifndef LANES
#define LANES 32
#endif

enum { SLOT_BYTES = LANES * 4 };

typedef uint64_t LaneMask;

#define FOR_EACH_LANE(lane, mask)                                                      \
    for (LaneMask lane##_rest = (mask), lane; /* NOLINT(bugprone-macro-parentheses) */ \
         lane##_rest && ((lane) = (LaneMask)__builtin_ctzll(lane##_rest), true);       \
         lane##_rest &= lane##_rest - 1)

typedef enum Bank { BANK_REGISTERS, BANK_CONSTANTS } Bank;

typedef struct Operand {
    uint32_t offset; // in bytes; a register's number until assign_slots has run
    uint8_t bank;
    bool wide, written, negated;
} Operand;

typedef enum Space {
    SPACE_GENERIC,
    SPACE_GLOBAL,
    SPACE_SHARED,
    SPACE_CLUSTER,
    SPACE_LOCAL,
    SPACE_PARAMETER,
} Space;

typedef enum Step {
    STEP_NEXT,
    STEP_YIELD,   // done, but it may be part of a spin wait, so others go first
    STEP_BLOCKED, // not done: try again later
} Step;

typedef enum Control {
    CONTROL_NONE,
    CONTROL_WARP,    // waits for every live lane of the warp
    CONTROL_MEMBERS, // waits for the lanes in the mask that is its last operand
    CONTROL_BRANCH,
    CONTROL_EXIT,
} Control;

enum {
    FLAG_FLUSH = 1 << 0,    // .ftz
    FLAG_SATURATE = 1 << 1, // .sat
    FLAG_FINITE = 1 << 2,   // .satfinite
    FLAG_RELU = 1 << 3,
    FLAG_NAN = 1 << 4,
    FLAG_INTEGRAL = 1 << 5, // rounds to a whole number
    FLAG_STRONG = 1 << 6,   // volatile or atomic
    FLAG_COPY = 1 << 7,     // a mov that ptxas can coalesce away
    FLAG_WGMMA = 1 << 8,
    FLAG_READ_ONLY = 1 << 9, // .nc
    FLAG_WATCHED = 1 << 10,  // touches a register that a wgmma may be using
};

typedef struct Warp Warp;
typedef struct Instruction Instruction;

typedef Step (*Handler)(Warp *warp, const Instruction *instruction, LaneMask lanes);
typedef uint64_t (*LaneFunction)(const Instruction *instruction, const uint64_t *sources);
typedef void (*WarpFunction)(void *result, const void *first, const void *second, const void *third);

struct Instruction {
    Handler run;
    Operand *operands;
    union {
        LaneFunction lane_function;
        WarpFunction warp_function;
        const void *details;
    };
    Operand guard;
    bool guarded;
    Control control;
    unsigned flags;
    int operand_count;
    Type type, source_type;
    Space space;
    Rounding rounding;
    int variant, count; // their meaning is the handler's
    int target;         // of a branch
    int64_t displacement;
    int line;
    const char *text; // in the module's source, up to a semicolon
};

typedef struct Parameter {
    int offset, size;
} Parameter;

typedef struct Function {
    const char *name;
    VEC(Instruction) instructions;
    VEC(Parameter) parameters;
    const uint8_t *constants;
    bool reads_writable_memory; // of the global kind
    int parameter_bytes, register_bytes, local_bytes;
    int static_shared_bytes, dynamic_shared_start;
    int dynamic_shared_limit; // this and the next are attributes that the driver keeps
    bool allows_large_clusters;
    int max_threads, required_threads[3], required_cluster[3], min_blocks, max_registers; // 0 if not given
} Function;

typedef struct Module {
    Context *context;
    int version; // 84 for 8.4
    int architecture;
    bool specific; // the "a" of sm_90a
    VEC(Function *) functions;
} Module;

// Where a block's shared memory starts. The hardware keeps what lies before for itself.
enum { SHARED_START = 1024 };

// Runs under context_run. The module's variables live on the device until the context is destroyed.
Module *parse_module(Context *context, Device *device, const char *text);
Function *find_function(const Module *module, const char *name);

static inline int instruction_text_length(const Instruction *instruction) {
    size_t length = strcspn(instruction->text, ";\n");
    return length > 100 ? 100 : (int)length;
}
