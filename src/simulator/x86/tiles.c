// C models of the AMX instructions, for a CPU that lacks them. A kernel's own machine code runs; each tile
// instruction traps, and is decoded and carried out here.
//
// Only the instructions and the one configuration that the back end uses are known. Any other, or a tile used
// before it is configured, ends the process with SIGILL, as the hardware would.
#include "simulator/x86/subnormals.h"

#include <signal.h>
#include <stdbool.h>
#include <ucontext.h>

enum { TILES = 8, ROWS = 16, ROW_BYTES = 64, WORDS = ROW_BYTES / 4 };
enum { NO_PREFIX, PREFIX_66, PREFIX_F3, PREFIX_F2 };
enum { CONTROL = 0x49, MOVE = 0x4B, MULTIPLY_BF16 = 0x5C, MULTIPLY_BYTES = 0x5E };

typedef union Tile {
    uint8_t bytes[ROWS][ROW_BYTES];
    uint16_t halves[ROWS][2 * WORDS];
    uint32_t integers[ROWS][WORDS];
    float reals[ROWS][WORDS];
} Tile;

static _Thread_local Tile tiles[TILES];
static _Thread_local bool is_configured;

typedef struct Instruction {
    int opcode, prefix, length;
    int first, second, third; // tile numbers, from ModRM.reg, ModRM.rm and VEX.vvvv
    bool has_memory;
    char *base;
    int64_t index; // scaled; a tile's row stride
} Instruction;

static int64_t general_register(const greg_t *registers, int number) {
    static const int places[] = {REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP, REG_RSI, REG_RDI,
                                 REG_R8,  REG_R9,  REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15};
    return registers[places[number]];
}

static void decode_memory(const uint8_t *code, const greg_t *registers, Instruction *instruction) {
    enum { HAS_SIB = 4, NO_INDEX = 4, NO_BASE = 5 };
    int mode = code[4] >> 6, base = instruction->second;
    bool has_sib = base == HAS_SIB;
    if (has_sib) {
        int sib = code[instruction->length++], index = (sib >> 3 & 7) | (code[1] & 0x40 ? 0 : 8);
        if (index != NO_INDEX) instruction->index = general_register(registers, index) * (1 << (sib >> 6));
        base = sib & 7;
    }
    bool lacks_base = mode == 0 && base == NO_BASE;
    int32_t displacement = mode == 1 ? (int8_t)code[instruction->length++] : 0;
    if (mode == 2 || lacks_base) {
        memcpy(&displacement, code + instruction->length, sizeof displacement);
        instruction->length += sizeof displacement;
    }
    int64_t address = !lacks_base ? general_register(registers, base | (code[1] & 0x20 ? 0 : 8))
                      : has_sib   ? 0
                                  : registers[REG_RIP] + instruction->length;
    instruction->base = (char *)(intptr_t)(address + displacement);
}

// They all have a three-byte VEX prefix, in the 0F38 map.
static bool decode(const greg_t *registers, Instruction *instruction) {
    const uint8_t *code = (const uint8_t *)(intptr_t)registers[REG_RIP];
    if (code[0] != 0xC4 || (code[1] & 0x1F) != 2) return false;
    *instruction = (Instruction){.opcode = code[3],
                                 .prefix = code[2] & 3,
                                 .length = 5,
                                 .first = code[4] >> 3 & 7,
                                 .second = code[4] & 7,
                                 .third = ~code[2] >> 3 & 7,
                                 .has_memory = code[4] >> 6 != 3};
    if (instruction->has_memory) decode_memory(code, registers, instruction);
    return true;
}

static bool configure(const char *configuration) {
    enum { WIDTHS = 16, HEIGHTS = 48 };
    char expected[64] = {1};
    for (int i = 0; i < TILES; i++) expected[WIDTHS + 2 * i] = ROW_BYTES, expected[HEIGHTS + i] = ROWS;
    memset(tiles, 0, sizeof tiles);
    is_configured = memcmp(configuration, expected, sizeof expected) == 0;
    return is_configured;
}

static void multiply_bf16(Tile *sums, const Tile *left, const Tile *right) {
    for (int row = 0; row < ROWS; row++)
        for (int k = 0; k < 2 * WORDS; k++)
            for (int column = 0; column < WORDS; column++) {
                float product = widen(left->halves[row][k]) * widen(right->halves[k / 2][2 * column + k % 2]);
                sums->reals[row][column] = flush(sums->reals[row][column] + product);
            }
}

static int extend(uint8_t byte, bool is_signed) { return is_signed ? (int8_t)byte : byte; }

// The prefix's high bit says that the left side is signed, and its low bit the right.
static void multiply_bytes(Tile *sums, const Tile *left, const Tile *right, int prefix) {
    for (int row = 0; row < ROWS; row++)
        for (int k = 0; k < ROW_BYTES; k++)
            for (int column = 0; column < WORDS; column++)
                sums->integers[row][column] +=
                    (uint32_t)(extend(left->bytes[row][k], prefix & 2) *
                               extend(right->bytes[k / 4][4 * column + k % 4], prefix & 1));
}

static bool execute(const Instruction *step) {
    Tile *tile = &tiles[step->first];
    if (step->opcode == CONTROL && step->prefix == NO_PREFIX) {
        is_configured = false;
        return !step->has_memory || configure(step->base + step->index);
    }
    if (!is_configured) return false;
    if (step->opcode == CONTROL && step->prefix == PREFIX_F2) {
        memset(tile, 0, sizeof *tile);
    } else if (step->opcode == MOVE && step->prefix == PREFIX_F3) {
        for (int row = 0; row < ROWS; row++)
            memcpy(step->base + row * step->index, tile->bytes[row], ROW_BYTES);
    } else if (step->opcode == MOVE && step->prefix != NO_PREFIX) { // with or without a cache hint
        for (int row = 0; row < ROWS; row++)
            memcpy(tile->bytes[row], step->base + row * step->index, ROW_BYTES);
    } else if (step->opcode == MULTIPLY_BF16 && step->prefix == PREFIX_F3) {
        multiply_bf16(tile, &tiles[step->second], &tiles[step->third]);
    } else if (step->opcode == MULTIPLY_BYTES) {
        multiply_bytes(tile, &tiles[step->second], &tiles[step->third], step->prefix);
    } else {
        return false;
    }
    return true;
}

static void on_illegal_instruction(int number, siginfo_t *info, void *context) {
    (void)info;
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    Instruction instruction;
    if (decode(registers, &instruction) && execute(&instruction))
        registers[REG_RIP] += instruction.length;
    else
        sigaction(number, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
}

__attribute__((constructor)) static void install(void) {
    sigaction(SIGILL, &(struct sigaction){.sa_sigaction = on_illegal_instruction, .sa_flags = SA_SIGINFO},
              NULL);
}
