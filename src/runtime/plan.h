// A launch plan: one variant of an entry point, as a position-independent block of data. The JIT, the disk
// cache and ahead-of-time objects all hold this, and one launcher runs it.
//
// A plan is a program for a machine with 64-bit registers. The launcher puts the arguments in registers and
// runs the head, which tests the guards and checks, and computes result lengths and the workspace's size.
// The body then follows the entry's host code, and launches its kernels.
#pragma once

#include "runtime/gpu.h"

enum { PLAN_MAGIC = 0x6E616C70, PLAN_VERSION = 1, PLAN_ALIGNMENT = 16, WORKSPACE_ALIGNMENT = 256 };

#define PLAN_LENGTH_LIMIT ((int64_t)1 << 48) // of an axis
#define PLAN_SIZE_LIMIT ((int64_t)1 << 56)   // sizes in bytes saturate here

typedef uint32_t Register;
enum { REGISTER_ZERO, REGISTER_CORES, REGISTER_WORKSPACE, REGISTER_WORKSPACE_BYTES, FIXED_REGISTERS };

typedef uint32_t PlanString; // an offset from the plan's start; 0 for none

typedef struct PlanArray {
    uint32_t offset, count;
} PlanArray;

typedef enum Step {
    STEP_END,
    STEP_MUL_ADD, // target = a * b + c
    STEP_FLOOR_DIV,
    STEP_CEIL_DIV,
    STEP_MOD,
    STEP_MIN,
    STEP_MAX,
    STEP_MOVE,
    STEP_SIZE,          // a * b + c, where a negative factor counts as 0, saturating
    STEP_MAGIC,         // see ARGUMENT_MAGIC
    STEP_APPLY,         // scalar_apply on a, b and c
    STEP_GUARD,         // the call needs another variant unless b <= a <= c
    STEP_CHECK,         // fails with message `target` unless a == b
    STEP_JUMP_AT_LEAST, // to `target` if a >= b
    STEP_LAUNCH,        // kernel `target`
    STEP_SHIFT,         // (a + c) >> b
    STEP_GUARD_BITS,    // the call needs another variant if a & b is not 0
} Step;

typedef struct Instruction {
    uint8_t step, fn, result_type, operand_type;
    uint32_t target;
    Register a, b, c;
} Instruction;

typedef enum Role { ROLE_TENSOR, ROLE_ABSENT, ROLE_SCALAR, ROLE_CONSTANT } Role;

// A parameter or a result. A tensor's registers are its address, its lengths and, for a parameter, its
// strides.
typedef struct PlanParameter {
    PlanString name;
    Register first;
    tile_element element;
    uint8_t role, dtype, rank, is_written;
    uint8_t value_kind;  // what it takes
    uint8_t has_default; // an argument that is left out stands for `value`
    uint64_t value;      // a Scalar; or a constant as in a tile_value, with a PlanString for a string
} PlanParameter;

typedef struct PlanMessage {
    PlanString text, path, source_line;
    int32_t line, column, length;
    int32_t axis; // whose actual and declared lengths the check compares, or -1
} PlanMessage;

typedef struct PlanTensorMap {
    Register address, lengths[TENSOR_MAP_MAX_RANK], byte_strides[TENSOR_MAP_MAX_RANK];
    uint32_t box[TENSOR_MAP_MAX_RANK];
    uint8_t element_bytes, rank, swizzle_bytes, is_written;
} PlanTensorMap;

typedef enum SlotKind { SLOT_REGISTER, SLOT_TENSOR_MAP, SLOT_FAULT, SLOT_PRINT } SlotKind;

typedef struct PlanSlot {
    uint32_t kind, index; // of a register, or in the kernel's maps
} PlanSlot;

typedef struct PlanKernel {
    PlanString symbol;
    PlanArray slots, maps;
    Register tasks, scratch_bytes;
    uint32_t threads, shared_bytes, cluster;
    uint8_t faults, prints;
    int64_t task_cost;
} PlanKernel;

typedef struct PlanPrintOperand {
    PlanString before;
    uint8_t dtype, rank;
} PlanPrintOperand;

typedef struct PlanPrint {
    PlanArray operands;
    PlanString end;
} PlanPrint;

typedef struct Plan {
    uint32_t magic, version, size;
    PlanString name, target;
    int32_t device_type;
    uint32_t cpu_features;
    int32_t cores;          // 0 for the device's
    PlanArray registers;    // their first values
    PlanArray instructions; // the head starts at 0
    uint32_t body;
    PlanArray parameters, results, kernels, prints;
    PlanArray checks, asserts; // of PlanMessage
    PlanArray code;            // bytes; none in a plan that only checks calls and shapes results
} Plan;

#define PLAN_ITEMS(plan, Type, array) ((const Type *)(const void *)((const char *)(plan) + (array).offset))

static inline const char *plan_string(const Plan *plan, PlanString string) {
    return string ? (const char *)plan + string : NULL;
}
