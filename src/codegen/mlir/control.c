// Structured control flow, as blocks and branches.
//
// A counted loop tests once before it starts and then at its bottom, which is the form that LLVM's loop
// passes want, so no pass has to rotate it.
#include "codegen/mlir/internal.h"

// A block where paths meet, with the values that they bring.
typedef struct Join {
    MlirBlock block;
    int count;
    Reg *values;
} Join;

struct Branch {
    MlirBlock otherwise;
    Join end;
    bool in_else;
};

struct Loop {
    Join top, end; // a counted loop's index is the last of top's values
    Reg high, step;
    bool forbids_unrolling;
};

MlirBlock block_after(Emitter *e, MlirBlock block) {
    MlirBlock next = mlirBlockCreate(0, NULL, NULL);
    mlirRegionInsertOwnedBlockAfter(e->function->region, block, next);
    return next;
}

static MlirBlock next_block(Emitter *e) { return block_after(e, e->function->block); }

static Join join_at(Emitter *e, MlirBlock block, int count, const Reg *like) {
    Join join = {block, count, NEW_ARRAY(e->context, Reg, count)};
    for (int i = 0; i < count; i++)
        join.values[i] = wrap_value(e, like[i]->type,
                                    mlirBlockAddArgument(block, type_handle(like[i]->type), e->location));
    return join;
}

static void check_arrival(Emitter *e, const Join *join, const Reg *values) {
    for (int i = 0; i < join->count; i++)
        REQUIRE(e->context, values[i] && values[i]->type == join->values[i]->type);
}

static void continue_at(Emitter *e, const Join *join, int count, Reg *values) {
    e->function->block = join->block;
    for (int i = 0; i < count; i++) values[i] = join->values[i];
}

void jump(Emitter *e, MlirBlock target, int count, const Reg *values) {
    add_operation(e, &(OpSpec){.name = "llvm.br",
                               .count = count,
                               .operands = values,
                               .successor_count = 1,
                               .successors = {target}});
}

// Each side takes as many of `values`, from the first, as it has arguments.
static void fork_to(Emitter *e, Reg condition, Join taken, Join other, const Reg *values,
                    MlirAttribute annotation) {
    REQUIRE(e->context, condition->type == type_int(e, 1));
    check_arrival(e, &taken, values);
    check_arrival(e, &other, values);
    Reg *operands = NEW_ARRAY(e->context, Reg, 1 + taken.count + other.count);
    operands[0] = condition;
    for (int i = 0; i < taken.count; i++) operands[1 + i] = values[i];
    for (int i = 0; i < other.count; i++) operands[1 + taken.count + i] = values[i];
    MlirAttribute segments = i32_array_attribute(e, 3, (int32_t[]){1, taken.count, other.count});
    add_operation(
        e, &(OpSpec){.name = "llvm.cond_br",
                     .count = 1 + taken.count + other.count,
                     .operands = operands,
                     .attributes = {{"operandSegmentSizes", segments}, {"loop_annotation", annotation}},
                     .successor_count = 2,
                     .successors = {taken.block, other.block}});
}

// Goes to `taken` if the condition holds, and otherwise to a new block, where emission continues.
static void leave_if(Emitter *e, Reg condition, Join taken, const Reg *values) {
    Join rest = {.block = next_block(e)};
    fork_to(e, condition, taken, rest, values, mlirAttributeGetNull());
    e->function->block = rest.block;
}

Branch *emit_if(Emitter *e, Reg condition) {
    Branch *branch = NEW(e->context, Branch);
    branch->otherwise = branch->end.block = next_block(e);
    Join then = {.block = next_block(e)};
    fork_to(e, condition, then, branch->end, NULL, mlirAttributeGetNull());
    e->function->block = then.block;
    return branch;
}

void emit_else(Emitter *e, Branch *branch, int count, const Reg *results) {
    REQUIRE(e->context, !branch->in_else);
    branch->in_else = true;
    branch->end = join_at(e, block_after(e, branch->otherwise), count, results);
    jump(e, branch->end.block, count, results);
    e->function->block = branch->otherwise;
}

void emit_end_if(Emitter *e, Branch *branch, Reg *results) {
    check_arrival(e, &branch->end, results);
    jump(e, branch->end.block, branch->end.count, results);
    continue_at(e, &branch->end, branch->end.count, results);
}

void emit_return_if(Emitter *e, Reg condition) {
    Join leave = {.block = next_block(e)};
    create_operation(e, leave.block, &(OpSpec){.name = "llvm.return"});
    leave_if(e, condition, leave, NULL);
}

static const Reg *with_index(Emitter *e, int count, const Reg *carried, Reg index) {
    Reg *values = NEW_ARRAY(e->context, Reg, count + 1);
    for (int i = 0; i < count; i++) values[i] = carried[i];
    values[count] = index;
    return values;
}

Loop *emit_for(Emitter *e, Reg low, Reg high, Reg step, int count, Reg *carried) {
    Loop *loop = NEW(e->context, Loop);
    const Reg *initial = with_index(e, count, carried, low);
    loop->high = high;
    loop->step = step;
    loop->end = join_at(e, next_block(e), count, carried);
    loop->top = join_at(e, next_block(e), count + 1, initial);
    fork_to(e, emit_compare(e, CMP_LT, low, high), loop->top, loop->end, initial, mlirAttributeGetNull());
    continue_at(e, &loop->top, count, carried);
    return loop;
}

Loop *emit_loop(Emitter *e, int count, Reg *carried) {
    Loop *loop = NEW(e->context, Loop);
    loop->end = join_at(e, next_block(e), count, carried);
    loop->top = join_at(e, next_block(e), count, carried);
    jump(e, loop->top.block, count, carried);
    continue_at(e, &loop->top, count, carried);
    return loop;
}

Reg loop_index(const Loop *loop) { return loop->top.values[loop->end.count]; }
void loop_forbid_unrolling(Loop *loop) { loop->forbids_unrolling = true; }
void emit_break_if(Emitter *e, Loop *loop, Reg condition, const Reg *finals) {
    leave_if(e, condition, loop->end, finals);
}

void emit_end_loop(Emitter *e, Loop *loop, Reg *carried) {
    MlirAttribute annotation = mlirAttributeGetNull();
    if (loop->forbids_unrolling)
        annotation = parse_attribute(e, "#llvm.loop_annotation<unroll = <disable = true>>");
    // An endless loop also has an edge to its end, which keeps that block well formed if nothing breaks.
    Reg again = emit_bool(e, true);
    const Reg *values = carried;
    if (loop->step) {
        Reg next = emit_add(e, loop_index(loop), loop->step);
        again = emit_compare(e, CMP_LT, next, loop->high);
        values = with_index(e, loop->end.count, carried, next);
    }
    fork_to(e, again, loop->top, loop->end, values, annotation);
    continue_at(e, &loop->end, loop->end.count, carried);
}
