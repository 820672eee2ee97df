// Loads, stores, atomics and fences. The operands of each are the address, and then the values.
//
// Memory is sequentially consistent here, so fences matter only to the hazard check.
#include "simulator/instructions/instructions.h"

typedef enum Update {
    UPDATE_ADD,
    UPDATE_MIN,
    UPDATE_MAX,
    UPDATE_AND,
    UPDATE_OR,
    UPDATE_XOR,
    UPDATE_INC,
    UPDATE_DEC,
    UPDATE_EXCHANGE,
    UPDATE_COMPARE
} Update;

static inline uint64_t load_bytes(const uint8_t *bytes, int size) {
    switch (size) {
    case 1: return *bytes;
    case 2: return *(const uint16_t *)bytes;
    case 4: return *(const uint32_t *)bytes;
    default: return *(const uint64_t *)bytes;
    }
}

static inline void store_bytes(uint8_t *bytes, int size, uint64_t value) {
    switch (size) {
    case 1: *bytes = (uint8_t)value; break;
    case 2: *(uint16_t *)bytes = (uint16_t)value; break;
    case 4: *(uint32_t *)bytes = (uint32_t)value; break;
    default: *(uint64_t *)bytes = value;
    }
}

static Request request_of(Warp *warp, const Instruction *instruction) {
    uint32_t size = (uint32_t)(type_bytes(instruction->type) * instruction->count);
    return (Request){warp, instruction, instruction->space, size, size};
}

static inline Place locate_lane(const Request *request, uint64_t lane) {
    const Instruction *instruction = request->instruction;
    return locate(request, lane,
                  lane_address(request->warp, instruction->operands[0], instruction->displacement, lane));
}

static bool is_checked(const Request *request, Place place) {
    return place.block || (request->warp->launch->tracks_global && request->space <= SPACE_GLOBAL &&
                           !(request->instruction->flags & FLAG_READ_ONLY));
}

// Strong accesses of a block's shared memory all synchronise with each other, whatever their address.
static void check_lane(const Request *request, Place place, uint64_t lane, AccessKind kind,
                       const void *incoming) {
    Warp *warp = request->warp;
    bool strong = request->instruction->flags & FLAG_STRONG;
    if (strong) kind = kind == ACCESS_READ ? ACCESS_STRONG_READ : ACCESS_STRONG_WRITE;
    if (strong && place.block) acquire_from(warp, place.block->shadow.strong);
    Access access = warp_access(warp, request->instruction, kind);
    access.stamp.lane = (uint8_t)lane;
    if (!place.block) {
        check_global_access(&access, place.bytes, request->size);
        return;
    }
    check_access(&access, place.block, place.offset, request->size, incoming);
    if (kind == ACCESS_STRONG_WRITE) release_into(warp, &place.block->shadow.strong);
}

static Step poll(Launch *launch, bool global) {
    launch->idle_rounds = 0;
    launch->global_polls += global;
    launch->futile_polls += global;
    return STEP_YIELD;
}

static Step run_load(Warp *warp, const Instruction *instruction, LaneMask lanes) {
    Request request = request_of(warp, instruction);
    const uint8_t *sources[LANES];
    Place place = {0};
    FOR_EACH_LANE(lane, lanes) {
        place = locate_lane(&request, lane);
        if (is_checked(&request, place)) check_lane(&request, place, lane, ACCESS_READ, NULL);
        sources[lane] = place.bytes;
    }
    Type type = instruction->type;
    size_t size = (size_t)type_bytes(type);
    for (size_t i = 0; i < (size_t)instruction->count; i++) {
        Operand result = instruction->operands[1 + i];
        uint32_t *words = operand_data(warp, result);
        if (size == 4 && !result.wide)
            FOR_EACH_LANE(lane, lanes) words[lane] = ((const uint32_t *)sources[lane])[i];
        else
            FOR_EACH_LANE(lane, lanes)
        write_lane(warp, result, lane, extend(type, load_bytes(sources[lane] + i * size, (int)size)));
    }
    return instruction->flags & FLAG_STRONG ? poll(warp->launch, !place.block) : STEP_NEXT;
}

static Step run_load_parameter(Warp *warp, const Instruction *instruction, LaneMask lanes) {
    Request request = request_of(warp, instruction);
    const uint8_t *bytes = locate_lane(&request, (uint64_t)first_lane(lanes)).bytes;
    int size = type_bytes(instruction->type);
    for (int i = 0; i < instruction->count; i++, bytes += size) {
        uint64_t value = extend(instruction->type, load_bytes(bytes, size));
        Operand result = instruction->operands[1 + i];
        if (lanes == warp->live)
            for (uint64_t lane = 0; lane < LANES; lane++) write_lane(warp, result, lane, value);
        else
            FOR_EACH_LANE(lane, lanes) write_lane(warp, result, lane, value);
    }
    return STEP_NEXT;
}

static Step run_store(Warp *warp, const Instruction *instruction, LaneMask lanes) {
    Request request = request_of(warp, instruction);
    int size = type_bytes(instruction->type);
    FOR_EACH_LANE(lane, lanes) {
        Place place = locate_lane(&request, lane);
        _Alignas(8) uint8_t staged[32];
        uint8_t *bytes = place.block ? staged : place.bytes;
        for (int i = 0; i < instruction->count; i++, bytes += size)
            store_bytes(bytes, size, read_lane(warp, instruction->operands[1 + i], lane));
        if (is_checked(&request, place)) check_lane(&request, place, lane, ACCESS_WRITE, staged);
        if (place.block) memcpy(place.bytes, staged, request.size);
    }
    note_progress(warp->launch);
    if (instruction->flags & FLAG_STRONG && instruction->space <= SPACE_GLOBAL)
        warp->launch->futile_polls = 0;
    return STEP_NEXT;
}

// An f32 add in global memory flushes subnormals, and one in shared memory does not.
static uint64_t update_floats(const Instruction *instruction, uint64_t old, uint64_t value, bool global) {
    Type type = type_element(instruction->type);
    bool flushes = global && type == TYPE_F32;
    uint64_t result = 0, mask = low_bits(type_bits(type));
    for (int at = 0; at < type_bits(instruction->type); at += type_bits(type)) {
        double a = float_decode(type, flushes ? flush_subnormal(type, old) : old >> at & mask);
        double b = float_decode(type, flushes ? flush_subnormal(type, value) : value >> at & mask);
        result |= float_encode(type, a + b, ROUND_NEAREST) << at;
    }
    return flushes ? flush_subnormal(type, result) : result;
}

static uint64_t update_integer(const Instruction *instruction, uint64_t old, uint64_t value,
                               uint64_t swapped) {
    old = extend(instruction->type, old), value = extend(instruction->type, value);
    bool less = type_is_signed(instruction->type) ? (int64_t)old < (int64_t)value : old < value;
    switch ((Update)instruction->variant) {
    case UPDATE_ADD: return old + value;
    case UPDATE_MIN: return less ? old : value;
    case UPDATE_MAX: return less ? value : old;
    case UPDATE_AND: return old & value;
    case UPDATE_OR: return old | value;
    case UPDATE_XOR: return old ^ value;
    case UPDATE_INC: return less ? old + 1 : 0;
    case UPDATE_DEC: return old == 0 || old > value ? value : old - 1;
    case UPDATE_EXCHANGE: return value;
    default: return old == value ? swapped : old;
    }
}

// The values are the results, the operands, and for a compare-and-swap the replacement.
static Step run_atomic(Warp *warp, const Instruction *instruction, LaneMask lanes) {
    Request request = request_of(warp, instruction);
    const Operand *results = instruction->operands + 1, *values = results + instruction->count;
    int size = type_bytes(instruction->type);
    bool global = false;
    FOR_EACH_LANE(lane, lanes) {
        Place place = locate_lane(&request, lane);
        global = !place.block;
        if (is_checked(&request, place)) check_lane(&request, place, lane, ACCESS_WRITE, NULL);
        for (int i = 0; i < instruction->count; i++, place.bytes += size) {
            uint64_t old = load_bytes(place.bytes, size), value = read_lane(warp, values[i], lane);
            uint64_t swapped = instruction->variant == UPDATE_COMPARE ? read_lane(warp, values[1], lane) : 0;
            store_bytes(place.bytes, size,
                        type_is_float(instruction->type) ? update_floats(instruction, old, value, global)
                                                         : update_integer(instruction, old, value, swapped));
            write_lane(warp, results[i], lane, old);
            if (load_bytes(place.bytes, size) != old)
                warp->launch->futile_polls = warp->launch->futile_loops = 0;
        }
    }
    return poll(warp->launch, global);
}

bool take_cache_hints(Decoder *decoder) {
    bool has_policy = take(decoder, "L2::cache_hint");
    take_one_of(decoder, "ca cg cs lu cv wb wt");
    while (take_prefixed(decoder, "L1::") || take_prefixed(decoder, "L2::")) continue;
    return has_policy;
}

// Takes the modifiers of an access and its address, which is argument `place`.
static void decode_access(Decoder *decoder, int place) {
    Instruction *instruction = &decoder->instruction;
    if (take_ordering(decoder)) instruction->flags |= FLAG_STRONG;
    if (take_cache_hints(decoder)) decoder->argument_count--;
    instruction->space = take_space(decoder);
    instruction->count = 1 << (1 + take_one_of(decoder, "v2 v4 v8"));
    instruction->type = take_type(decoder);
    if (type_bytes(instruction->type) * instruction->count > 16)
        refuse(decoder, "the access is wider than 16 bytes");
    decoder->next_argument = place;
    instruction->displacement = next_address(decoder);
    if (instruction->space == SPACE_PARAMETER && decoder->arguments[place].items[0].is_local)
        instruction->space = SPACE_LOCAL;
    decoder->next_argument = !place;
}

static void decode_ld(Decoder *decoder) {
    Instruction *instruction = &decoder->instruction;
    take_flag(decoder, "nc", FLAG_READ_ONLY);
    decode_access(decoder, 1);
    decoder->function->reads_writable_memory |=
        instruction->space <= SPACE_GLOBAL && !(instruction->flags & FLAG_READ_ONLY);
    decoder->any_width = true;
    next_results(decoder, instruction->type, instruction->count);
    decoder->next_argument++;
    bool uniform = instruction->space == SPACE_PARAMETER && decoder->operands[0].bank == BANK_CONSTANTS;
    instruction->run = uniform ? run_load_parameter : run_load;
}

static void decode_st(Decoder *decoder) {
    if (take(decoder, "async")) {
        decode_async_store(decoder);
        return;
    }
    decode_access(decoder, 0);
    if (decoder->instruction.space == SPACE_PARAMETER) refuse(decoder, "a kernel's parameters are read-only");
    decoder->any_width = true;
    next_sources(decoder, decoder->instruction.type, decoder->instruction.count);
    decoder->instruction.run = run_store;
}

static void decode_atomic(Decoder *decoder) {
    Instruction *instruction = &decoder->instruction;
    bool returns = strcmp(decoder->name, "atom") == 0;
    take(decoder, "noftz");
    instruction->variant = expect_one_of(decoder, "add min max and or xor inc dec exch cas");
    instruction->flags |= FLAG_STRONG;
    decode_access(decoder, returns);
    Type type = instruction->type;
    if (type_element(type) == TYPE_BF16 || instruction->count > 1) require_architecture(decoder, 90);
    if (type_is_float(type) && instruction->variant != UPDATE_ADD)
        refuse(decoder, "the simulator only adds floats");
    if (returns) {
        next_results(decoder, type, instruction->count);
        decoder->next_argument++;
    }
    for (int i = 0; i < instruction->count && !returns; i++) {
        Argument unused = new_register(decoder, type);
        add_result(decoder, &unused, type);
    }
    next_sources(decoder, type, instruction->count);
    if (instruction->variant == UPDATE_COMPARE) next_source(decoder, type);
    instruction->run = run_atomic;
}

static Step run_proxy_fence(Warp *warp, const Instruction *instruction, LaneMask lanes) {
    (void)instruction, (void)lanes;
    fence_async_proxy(warp);
    return STEP_NEXT;
}

static void decode_fence(Decoder *decoder) {
    take_ordering(decoder);
    take(decoder, "gl");
    decoder->instruction.run = do_nothing;
    if (take(decoder, "mbarrier_init")) require_architecture(decoder, 90);
    if (!take(decoder, "proxy")) return;
    require_architecture(decoder, 90);
    expect_one_of(decoder, "async");
    if (take_space(decoder) != SPACE_GLOBAL) decoder->instruction.run = run_proxy_fence;
}

static void decode_prefetch(Decoder *decoder) {
    if (expect_one_of(decoder, "tensormap L1 L2") == 0) require_architecture(decoder, 90);
    take_space(decoder);
    take_cache_hints(decoder);
    next_address(decoder);
    decoder->instruction.run = do_nothing;
}

static void decode_createpolicy(Decoder *decoder) {
    take(decoder, "fractional");
    take_cache_hints(decoder);
    next_result(decoder, take_type(decoder));
    if (has_argument(decoder)) next_source(decoder, TYPE_F32);
    decoder->instruction.run = do_nothing;
}

static uint64_t map_to_rank(const Instruction *instruction, const uint64_t *sources) {
    (void)instruction;
    uint64_t rank_field = 0xFFULL << RANK_SHIFT;
    return (sources[0] & ~rank_field) | ((sources[1] + 1) << RANK_SHIFT & rank_field);
}

static void decode_mapa(Decoder *decoder) {
    take_space(decoder);
    Type type = take_type(decoder);
    next_result(decoder, type);
    next_source(decoder, type);
    next_source(decoder, TYPE_U32);
    compute_with(decoder, map_to_rank);
}

const Opcode memory_opcodes[] = {{"ld", decode_ld, 0},
                                 {"ldu", decode_ld, 0},
                                 {"st", decode_st, 0},
                                 {"atom", decode_atomic, 0},
                                 {"red", decode_atomic, 0},
                                 {"fence", decode_fence, 0},
                                 {"membar", decode_fence, 0},
                                 {"prefetch", decode_prefetch, 0},
                                 {"mapa", decode_mapa, 90},
                                 {"createpolicy", decode_createpolicy, 80},
                                 {0}};
