// Packs PTX's thousands of virtual registers into few slots, so that a warp's registers stay in the cache and
// are quick to poison. It is a linear scan, in which a register that crosses a branch or a label lives
// through every loop that it touches.
//
// Registers that a wgmma uses, and copies of them, keep a slot each, because the hazard check tags slots.
#include "simulator/ptx/decoder.h"

typedef struct Lifetime {
    int first, last; // instructions; `last` is -1 while the register is unused
    bool starts_defined, watched;
    uint32_t offset;
    struct Lifetime *next_starting, *next_ending;
} Lifetime;

typedef struct Position {
    int basic_block;
    int loop_first, loop_last; // the bounds of the loops around it, or itself
    Lifetime *starting, *ending;
} Position;

typedef struct Scan {
    Decoder *decoder;
    Instruction *instructions;
    int count;
    Lifetime *lifetimes;
    Position *positions;
} Scan;

static void note_use(Scan *scan, Operand operand, int index) {
    if (operand.bank != BANK_REGISTERS) return;
    const Instruction *instruction = &scan->instructions[index];
    Lifetime *lifetime = &scan->lifetimes[operand.offset];
    bool defines = operand.written && !instruction->guarded && !(instruction->flags & FLAG_WGMMA);
    if (lifetime->last < 0) {
        lifetime->first = index;
        lifetime->starts_defined = defines;
    } else if (lifetime->first == index) {
        lifetime->starts_defined &= defines;
    }
    lifetime->last = index;
    lifetime->watched |= (instruction->flags & FLAG_WGMMA) && !operand.wide;
}

static void find_lifetimes(Scan *scan) {
    for (int i = 0; i < scan->decoder->registers.count; i++) scan->lifetimes[i].last = -1;
    for (int index = 0; index < scan->count; index++) {
        const Instruction *instruction = &scan->instructions[index];
        if (instruction->guarded) note_use(scan, instruction->guard, index);
        for (int i = 0; i < instruction->operand_count; i++) note_use(scan, instruction->operands[i], index);
    }
}

static bool is_watched(const Scan *scan, Operand operand) {
    return operand.bank == BANK_REGISTERS && scan->lifetimes[operand.offset].watched;
}

static void watch_copies(Scan *scan) {
    for (bool changed = true; changed;) {
        changed = false;
        for (int index = 0; index < scan->count; index++) {
            const Operand *operands = scan->instructions[index].operands;
            if (!(scan->instructions[index].flags & FLAG_COPY) || !is_watched(scan, operands[1]) ||
                is_watched(scan, operands[0]))
                continue;
            changed = scan->lifetimes[operands[0].offset].watched = true;
        }
    }
}

static void find_blocks_and_loops(Scan *scan) {
    Position *positions = scan->positions;
    for (int index = 0; index < scan->count; index++) positions[index].loop_last = index;
    for (int index = 0; index < scan->count; index++) {
        const Instruction *instruction = &scan->instructions[index];
        if (instruction->control != CONTROL_BRANCH) continue;
        positions[index + 1].basic_block = positions[instruction->target].basic_block = 1;
        if (instruction->target <= index) positions[instruction->target].loop_last = index;
    }
    for (int index = 1; index < scan->count; index++)
        positions[index].basic_block += positions[index - 1].basic_block;
    for (int first = 0, last = 0; first < scan->count; first = ++last) {
        for (int index = first; index <= last; index++)
            if (positions[index].loop_last > last) last = positions[index].loop_last;
        for (int index = first; index <= last; index++) {
            positions[index].loop_first = first;
            positions[index].loop_last = last;
        }
    }
}

static void file_lifetime(Scan *scan, Lifetime *lifetime) {
    Position *first = &scan->positions[lifetime->first], *last = &scan->positions[lifetime->last];
    if (lifetime->watched || !lifetime->starts_defined || first->basic_block != last->basic_block) {
        // A register that may be read before it is written starts at the entry, so that it holds poison.
        first = &scan->positions[lifetime->starts_defined && !lifetime->watched ? first->loop_first : 0];
        last = &scan->positions[lifetime->watched ? scan->count - 1 : last->loop_last];
    }
    lifetime->next_starting = first->starting;
    first->starting = lifetime;
    lifetime->next_ending = last->ending;
    last->ending = lifetime;
}

static bool is_wide(const Scan *scan, const Lifetime *lifetime) {
    return type_bits(scan->decoder->registers.items[lifetime - scan->lifetimes].type) == 64;
}

static void place_registers(Scan *scan) {
    Function *function = scan->decoder->function;
    VEC(uint32_t) free_slots[2] = {0};
    for (int index = 0; index < scan->count; index++) {
        for (Lifetime *next = scan->positions[index].starting; next; next = next->next_starting) {
            bool wide = is_wide(scan, next);
            if (free_slots[wide].count) {
                next->offset = free_slots[wide].items[--free_slots[wide].count];
            } else {
                next->offset = (uint32_t)function->register_bytes;
                function->register_bytes += SLOT_BYTES << wide;
            }
        }
        for (Lifetime *next = scan->positions[index].ending; next; next = next->next_ending)
            PUSH(scan->decoder->context, free_slots[is_wide(scan, next)], next->offset);
    }
}

static void rewrite_operand(const Scan *scan, Instruction *instruction, Operand *operand) {
    if (is_watched(scan, *operand) && !(instruction->flags & FLAG_WGMMA)) instruction->flags |= FLAG_WATCHED;
    if (operand->bank == BANK_REGISTERS) operand->offset = scan->lifetimes[operand->offset].offset;
}

void assign_slots(Decoder *decoder) {
    Function *function = decoder->function;
    Scan scan = {decoder, function->instructions.items, function->instructions.count,
                 NEW_ARRAY(decoder->context, Lifetime, decoder->registers.count),
                 NEW_ARRAY(decoder->context, Position, function->instructions.count + 1)};
    find_lifetimes(&scan);
    watch_copies(&scan);
    find_blocks_and_loops(&scan);
    for (int i = 0; i < decoder->registers.count; i++)
        if (scan.lifetimes[i].last >= 0) file_lifetime(&scan, &scan.lifetimes[i]);
    place_registers(&scan);
    FOR_EACH(instruction, function->instructions) {
        if (instruction->guarded) rewrite_operand(&scan, instruction, &instruction->guard);
        for (int i = 0; i < instruction->operand_count; i++)
            rewrite_operand(&scan, instruction, &instruction->operands[i]);
    }
}
