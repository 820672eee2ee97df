// What the parser hands to the decoders in instructions/, and the helpers with which they turn one statement
// into instructions. A decoder must take every modifier and argument: whatever is left over is an error.
#pragma once

#include "simulator/ptx/program.h"

typedef enum ArgumentKind {
    ARGUMENT_REGISTER,
    ARGUMENT_INTEGER, // the address of a variable too
    ARGUMENT_F32,
    ARGUMENT_F64,
    ARGUMENT_DYNAMIC_SHARED, // `value` bytes into it
    ARGUMENT_NAME,           // a label, a special register or `_`
    ARGUMENT_LIST,           // {items}
    ARGUMENT_PAIR,           // items[0]|items[1]
    ARGUMENT_ADDRESS,        // [items[0] + value, items[1]]
} ArgumentKind;

typedef struct Argument {
    ArgumentKind kind;
    uint64_t value; // a register's number
    const char *name;
    bool negated, is_local;
    struct Argument *items;
    int count;
} Argument;

typedef struct Register {
    Type type;
} Register;

typedef struct SharedFixup {
    Operand constant;
    uint64_t addend;
} SharedFixup;

enum { MAX_MODIFIERS = 16, MAX_OPERANDS = 160 };

typedef struct Decoder {
    Context *context;
    const Module *module;
    Function *function;
    VEC(Register) registers;
    VEC(uint32_t) constants;
    Map constant_offsets[2]; // by width
    Map fast_forms;          // by opcode
    VEC(SharedFixup) shared_fixups;

    // The current statement.
    const char *opcode, *name;
    const char *modifiers[MAX_MODIFIERS]; // NULL once taken
    int modifier_count;
    const Argument *arguments;
    int argument_count, next_argument;
    bool any_width;    // registers may be wider than the type, as in ld, st and cvt
    const char *label; // where a branch goes
    Instruction instruction;
    Operand operands[MAX_OPERANDS];
} Decoder;

typedef struct Opcode {
    const char *name;
    void (*decode)(Decoder *decoder);
    int architecture; // the first that has it
} Opcode;

// Each ends with a NULL name.
extern const Opcode arithmetic_opcodes[], bit_opcodes[], convert_opcodes[], move_opcodes[], memory_opcodes[],
    warp_opcodes[], barrier_opcodes[], mbarrier_opcodes[], copy_opcodes[], matrix_opcodes[], wgmma_opcodes[];
// Instructions that are not PTX's, which the library that holds the machine may add.
extern const Opcode extension_opcodes[];

void decode_statement(Decoder *decoder);
// Appends the instruction so far, and starts another with the same guard.
void finish_instruction(Decoder *decoder);
// Places the constants and the registers, once every statement is decoded.
void finish_function(Decoder *decoder);
void assign_slots(Decoder *decoder);
void use_fast_path(Decoder *decoder);

_Noreturn void refuse(const Decoder *decoder, const char *format, ...) PRINTF_LIKE(2);
void require_architecture(const Decoder *decoder, int architecture);
void require_sm_90a(const Decoder *decoder);

bool take(Decoder *decoder, const char *modifier);
// `choices` are parted by spaces. Returns the place of the one that was taken, or -1.
int take_one_of(Decoder *decoder, const char *choices);
int expect_one_of(Decoder *decoder, const char *choices);
const char *take_prefixed(Decoder *decoder, const char *prefix); // the rest of the modifier, or NULL
void take_flag(Decoder *decoder, const char *modifier, unsigned flag);
Type take_type(Decoder *decoder);
Space take_space(Decoder *decoder);
// Takes the semantics and the scope, and says whether the access is strong.
bool take_ordering(Decoder *decoder);

bool has_argument(const Decoder *decoder);
const Argument *peek_argument(const Decoder *decoder);
const Argument *next_argument(Decoder *decoder);
int64_t next_immediate(Decoder *decoder);
Argument new_register(Decoder *decoder, Type type);

// These append operands. The plural ones take a list of `count`, or a lone value for a count of 1.
void add_source(Decoder *decoder, const Argument *argument, Type type);
void add_result(Decoder *decoder, const Argument *argument, Type type);
void add_constant(Decoder *decoder, uint64_t value, Type type);
void next_source(Decoder *decoder, Type type);
void next_result(Decoder *decoder, Type type);
void next_sources(Decoder *decoder, Type type, int count);
void next_results(Decoder *decoder, Type type, int count);
// Appends the base, and returns the displacement.
int64_t next_address(Decoder *decoder);
// Ends an instruction that computes its one result from its sources, lane by lane.
void compute_with(Decoder *decoder, LaneFunction function);
