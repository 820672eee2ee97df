#include "simulator/ptx/decoder.h"

#include "simulator/machine/machine.h"

void refuse(const Decoder *decoder, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const char *cause = context_vformat(decoder->context, format, arguments);
    va_end(arguments);
    const Instruction *instruction = &decoder->instruction;
    report_fatal(decoder->context, NO_LOCATION, "kernel %s, PTX line %d `%.*s`: %s", decoder->function->name,
                 instruction->line, instruction_text_length(instruction), instruction->text, cause);
}

void require_architecture(const Decoder *decoder, int architecture) {
    if (decoder->module->architecture < architecture)
        refuse(decoder, "this needs sm_%d, but the target is sm_%d", architecture,
               decoder->module->architecture);
}

void require_sm_90a(const Decoder *decoder) {
    if (decoder->module->architecture != 90 || !decoder->module->specific)
        refuse(decoder, "this needs the target sm_90a");
}

int take_one_of(Decoder *decoder, const char *choices) {
    for (int place = 0; *choices; place++) {
        size_t size = strcspn(choices, " ");
        for (int i = 0; i < decoder->modifier_count; i++) {
            const char *modifier = decoder->modifiers[i];
            if (!modifier || *modifier != *choices || strncmp(modifier, choices, size) != 0 || modifier[size])
                continue;
            decoder->modifiers[i] = NULL;
            return place;
        }
        choices += size + (choices[size] == ' ');
    }
    return -1;
}

bool take(Decoder *decoder, const char *modifier) { return take_one_of(decoder, modifier) >= 0; }

int expect_one_of(Decoder *decoder, const char *choices) {
    int place = take_one_of(decoder, choices);
    if (place < 0) refuse(decoder, "the simulator knows this instruction only with one of: %s", choices);
    return place;
}

const char *take_prefixed(Decoder *decoder, const char *prefix) {
    for (int i = 0; i < decoder->modifier_count; i++) {
        const char *modifier = decoder->modifiers[i];
        if (!modifier || strncmp(modifier, prefix, strlen(prefix)) != 0) continue;
        decoder->modifiers[i] = NULL;
        return modifier + strlen(prefix);
    }
    return NULL;
}

void take_flag(Decoder *decoder, const char *modifier, unsigned flag) {
    if (take(decoder, modifier)) decoder->instruction.flags |= flag;
}

Type take_type(Decoder *decoder) {
    for (int i = 0; i < decoder->modifier_count; i++) {
        Type type = decoder->modifiers[i] ? type_named(decoder->modifiers[i]) : TYPE_NONE;
        if (type == TYPE_NONE) continue;
        decoder->modifiers[i] = NULL;
        return type;
    }
    refuse(decoder, "a type is missing, or unknown to the simulator");
}

Space take_space(Decoder *decoder) {
    static const Space spaces[] = {SPACE_GENERIC, SPACE_GLOBAL, SPACE_GLOBAL,    SPACE_SHARED,   SPACE_SHARED,
                                   SPACE_CLUSTER, SPACE_LOCAL,  SPACE_PARAMETER, SPACE_PARAMETER};
    Space space = spaces[1 + take_one_of(decoder, "global const shared shared::cta shared::cluster local "
                                                  "param param::entry")];
    if (space == SPACE_CLUSTER) require_architecture(decoder, 90);
    return space;
}

bool take_ordering(Decoder *decoder) {
    if (take_one_of(decoder, "cluster cta gpu sys") == 0) require_architecture(decoder, 90);
    return take_one_of(decoder, "weak volatile relaxed acquire release acq_rel sc") > 0;
}

bool has_argument(const Decoder *decoder) { return decoder->next_argument < decoder->argument_count; }

const Argument *peek_argument(const Decoder *decoder) {
    if (!has_argument(decoder)) refuse(decoder, "an operand is missing");
    return &decoder->arguments[decoder->next_argument];
}

const Argument *next_argument(Decoder *decoder) {
    const Argument *argument = peek_argument(decoder);
    decoder->next_argument++;
    return argument;
}

int64_t next_immediate(Decoder *decoder) {
    const Argument *argument = next_argument(decoder);
    if (argument->kind != ARGUMENT_INTEGER)
        refuse(decoder, "operand %d must be a constant", decoder->next_argument);
    return (int64_t)argument->value;
}

Argument new_register(Decoder *decoder, Type type) {
    PUSH(decoder->context, decoder->registers, (Register){type});
    return (Argument){.kind = ARGUMENT_REGISTER, .value = (uint64_t)decoder->registers.count - 1};
}

static void add_operand(Decoder *decoder, Operand operand) {
    if (decoder->instruction.operand_count == MAX_OPERANDS) refuse(decoder, "there are too many operands");
    decoder->operands[decoder->instruction.operand_count++] = operand;
}

static void fill_constant(Decoder *decoder, Operand constant, uint64_t value) {
    uint32_t *words = decoder->constants.items + constant.offset / 4;
    for (int i = 0; i < LANES << constant.wide; i++)
        words[i] = (uint32_t)(value >> (constant.wide && i % 2 ? 32 : 0));
}

static Operand new_constant(Decoder *decoder, bool wide, uint64_t value) {
    Operand constant = {(uint32_t)decoder->constants.count * 4, BANK_CONSTANTS, .wide = wide};
    for (int i = 0; i < LANES << wide; i++) PUSH(decoder->context, decoder->constants, 0);
    fill_constant(decoder, constant, value);
    return constant;
}

void add_constant(Decoder *decoder, uint64_t value, Type type) {
    bool wide = type_bits(type) == 64;
    // A map's key may not be NULL, so the one value that would give that key is not shared.
    const void *key = (const void *)(uintptr_t)(value ^ 0x5555555555555555ULL); // NOLINT(*-int-to-ptr)
    Operand *constant = key ? map_get(&decoder->constant_offsets[wide], key) : NULL;
    if (!constant) {
        constant = NEW(decoder->context, Operand);
        *constant = new_constant(decoder, wide, value);
        if (key) map_put(decoder->context, &decoder->constant_offsets[wide], key, constant);
    }
    add_operand(decoder, *constant);
}

static Operand register_operand(const Decoder *decoder, const Argument *argument, Type type) {
    Type declared = decoder->registers.items[argument->value].type;
    bool fits =
        decoder->any_width ? type_bits(declared) >= type_bits(type) : type_bits(declared) == type_bits(type);
    if (!fits || (declared == TYPE_PRED) != (type == TYPE_PRED))
        refuse(decoder, "the register %s is .%s, where .%s is needed", argument->name,
               type_facts[declared].name, type_facts[type].name);
    return (Operand){(uint32_t)argument->value, BANK_REGISTERS, .wide = type_bits(declared) == 64,
                     .negated = argument->negated};
}

static uint64_t immediate_bits(const Argument *argument, Type type) {
    if (type == TYPE_PRED) return argument->value ? ~0ULL : 0;
    if (argument->kind == ARGUMENT_F64 && type_bits(type) == 32)
        return bits_of_float((float)double_from_bits(argument->value));
    if (argument->kind == ARGUMENT_F32 && type == TYPE_F64)
        return bits_of_double(float_from_bits((uint32_t)argument->value));
    return argument->value;
}

void add_source(Decoder *decoder, const Argument *argument, Type type) {
    switch (argument->kind) {
    case ARGUMENT_REGISTER: add_operand(decoder, register_operand(decoder, argument, type)); break;
    case ARGUMENT_INTEGER:
    case ARGUMENT_F32:
    case ARGUMENT_F64: add_constant(decoder, immediate_bits(argument, type), type); break;
    case ARGUMENT_DYNAMIC_SHARED: {
        Operand constant = new_constant(decoder, type_bits(type) == 64, 0);
        PUSH(decoder->context, decoder->shared_fixups, (SharedFixup){constant, argument->value});
        add_operand(decoder, constant);
        break;
    }
    case ARGUMENT_NAME: refuse(decoder, "%s is not declared", argument->name);
    default: refuse(decoder, "an operand must be a register or a constant");
    }
}

void add_result(Decoder *decoder, const Argument *argument, Type type) {
    bool sink = argument->kind == ARGUMENT_NAME && strcmp(argument->name, "_") == 0;
    Argument result = sink ? new_register(decoder, type) : *argument;
    if (result.kind != ARGUMENT_REGISTER) refuse(decoder, "a result must be a declared register");
    Operand operand = register_operand(decoder, &result, type);
    operand.written = true;
    add_operand(decoder, operand);
}

static const Argument *next_list(Decoder *decoder, int count) {
    const Argument *argument = next_argument(decoder);
    bool is_list = argument->kind == ARGUMENT_LIST;
    if ((is_list ? argument->count : 1) != count)
        refuse(decoder, "operand %d must have %d elements", decoder->next_argument, count);
    return is_list ? argument->items : argument;
}

void next_sources(Decoder *decoder, Type type, int count) {
    const Argument *items = next_list(decoder, count);
    for (int i = 0; i < count; i++) add_source(decoder, &items[i], type);
}

void next_results(Decoder *decoder, Type type, int count) {
    const Argument *items = next_list(decoder, count);
    for (int i = 0; i < count; i++) add_result(decoder, &items[i], type);
}

void next_source(Decoder *decoder, Type type) { next_sources(decoder, type, 1); }
void next_result(Decoder *decoder, Type type) { next_results(decoder, type, 1); }

int64_t next_address(Decoder *decoder) {
    const Argument *address = next_argument(decoder);
    if (address->kind != ARGUMENT_ADDRESS)
        refuse(decoder, "operand %d must be an address", decoder->next_argument);
    const Argument *base = &address->items[0];
    bool narrow =
        base->kind == ARGUMENT_REGISTER && type_bits(decoder->registers.items[base->value].type) < 64;
    add_source(decoder, base, narrow ? TYPE_U32 : TYPE_U64);
    return (int64_t)address->value;
}

static Step run_lane_function(Warp *warp, const Instruction *instruction, LaneMask lanes) {
    const Operand *operands = instruction->operands;
    FOR_EACH_LANE(lane, lanes) {
        uint64_t sources[4] = {0};
        for (int i = 1; i < instruction->operand_count; i++) {
            uint64_t value = read_lane(warp, operands[i], lane);
            sources[i - 1] = operands[i].negated ? ~value : value;
        }
        write_lane(warp, operands[0], lane, instruction->lane_function(instruction, sources));
    }
    return STEP_NEXT;
}

void compute_with(Decoder *decoder, LaneFunction function) {
    decoder->instruction.run = run_lane_function;
    decoder->instruction.lane_function = function;
    use_fast_path(decoder);
}

void finish_instruction(Decoder *decoder) {
    Instruction *instruction = &decoder->instruction;
    instruction->operands = context_copy(decoder->context, decoder->operands,
                                         sizeof(Operand) * (size_t)instruction->operand_count);
    PUSH(decoder->context, decoder->function->instructions, *instruction);
    *instruction = (Instruction){.guard = instruction->guard,
                                 .guarded = instruction->guarded,
                                 .line = instruction->line,
                                 .text = instruction->text};
}

static const Opcode *find_opcode(const char *name) {
    static const Opcode *const tables[] = {move_opcodes,    arithmetic_opcodes, memory_opcodes,
                                           bit_opcodes,     convert_opcodes,    warp_opcodes,
                                           barrier_opcodes, mbarrier_opcodes,   copy_opcodes,
                                           matrix_opcodes,  wgmma_opcodes,      extension_opcodes};
    for (int i = 0; i < COUNT_OF(tables); i++)
        for (const Opcode *opcode = tables[i]; opcode->name; opcode++)
            if (*opcode->name == *name && strcmp(opcode->name, name) == 0) return opcode;
    return NULL;
}

static void split_opcode(Decoder *decoder) {
    char *part = context_strndup(decoder->context, decoder->opcode, strlen(decoder->opcode));
    decoder->name = part;
    decoder->modifier_count = 0;
    while ((part = strchr(part, '.'))) {
        if (decoder->modifier_count == MAX_MODIFIERS) refuse(decoder, "there are too many modifiers");
        *part++ = 0;
        decoder->modifiers[decoder->modifier_count++] = part;
    }
}

void decode_statement(Decoder *decoder) {
    split_opcode(decoder);
    const Opcode *opcode = find_opcode(decoder->name);
    if (!opcode) refuse(decoder, "the simulator does not know this instruction");
    require_architecture(decoder, opcode->architecture);
    decoder->next_argument = 0;
    decoder->any_width = false;
    decoder->label = NULL;
    opcode->decode(decoder);
    for (int i = 0; i < decoder->modifier_count; i++)
        if (decoder->modifiers[i])
            refuse(decoder, "the simulator does not know .%s on this instruction", decoder->modifiers[i]);
    if (has_argument(decoder)) refuse(decoder, "there are too many operands");
    finish_instruction(decoder);
}

void finish_function(Decoder *decoder) {
    Function *function = decoder->function;
    FOR_EACH(fixup, decoder->shared_fixups)
        fill_constant(decoder, fixup->constant, (uint64_t)function->dynamic_shared_start + fixup->addend);
    function->constants = context_copy(decoder->context, decoder->constants.items,
                                       sizeof(uint32_t) * (size_t)decoder->constants.count);
    assign_slots(decoder);
}
