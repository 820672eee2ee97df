// The code outside grids, as plan instructions. Structured control flow becomes jumps.
#include "libtile/plan/writer.h"

static void write_map(PlanWriter *w, Op *op) {
    Register operands[3] = {REGISTER_ZERO};
    for (int i = 0; i < op->operand_count; i++) operands[i] = register_of_value(w, op->operands[i]);
    set_register(w, op_result(op), compute(w, STEP_APPLY, operands[0], operands[1], operands[2]));
    Instruction *step = &w->instructions.items[w->instructions.count - 1];
    step->fn = op->map.fn;
    step->result_type = op_result(op)->dtype;
    step->operand_type = op->operands[op->operand_count - 1]->dtype;
}

static int jump_if_at_least(PlanWriter *w, Register a, Register b) {
    return write_step(w, STEP_JUMP_AT_LEAST, 0, a, b, REGISTER_ZERO);
}
static int jump_unless(PlanWriter *w, Register condition) {
    return jump_if_at_least(w, REGISTER_ZERO, condition);
}
static void land_here(PlanWriter *w, int jump) {
    w->instructions.items[jump].target = (uint32_t)w->instructions.count;
}

// Gives the first of consecutive registers.
static Register reserve_results(PlanWriter *w, Op *op) {
    Register first = (Register)w->registers.count;
    for (int i = 0; i < op->result_count; i++) set_register(w, op->results[i], new_register(w, 0));
    return first;
}

// Through temporaries, since a loop may swap its carried values.
static void move_all(PlanWriter *w, Register first, Value **values, int count) {
    Register *copies = NEW_ARRAY(w->context, Register, count);
    for (int i = 0; i < count; i++)
        copies[i] = compute(w, STEP_MOVE, register_of_value(w, values[i]), REGISTER_ZERO, REGISTER_ZERO);
    for (int i = 0; i < count; i++)
        write_step(w, STEP_MOVE, first + (Register)i, copies[i], REGISTER_ZERO, REGISTER_ZERO);
}

static void write_branch(PlanWriter *w, Block *block, Register results, HostVisitor visit) {
    open_scope(w);
    write_host_block(w, block, visit);
    move_all(w, results, block_yield(block)->operands, block->parent->result_count);
    close_scope(w);
}

static void write_if(PlanWriter *w, Op *op, HostVisitor visit) {
    Register results = reserve_results(w, op);
    int to_else = jump_unless(w, register_of_value(w, op->operands[0]));
    write_branch(w, op->blocks[0], results, visit);
    int to_end = jump_unless(w, REGISTER_ZERO);
    land_here(w, to_else);
    write_branch(w, op->blocks[1], results, visit);
    land_here(w, to_end);
}

static void enter_iteration(PlanWriter *w, Domain *domain, Register counter) {
    Register stride = domain->step ? register_of_sym(w, domain->step) : register_of_int(w, domain->size);
    Register position = compute(w, STEP_MUL_ADD, counter, stride, register_of_sym(w, domain->low));
    set_register(w, domain->position, position);
    if (domain->length) {
        Register left =
            compute(w, STEP_MUL_ADD, position, register_of_int(w, -1), register_of_sym(w, domain->high));
        set_register(w, domain->length, compute(w, STEP_MIN, stride, left, REGISTER_ZERO));
    }
    write_step(w, STEP_MUL_ADD, counter, counter, register_of_int(w, 1), register_of_int(w, 1));
}

static void write_loop(PlanWriter *w, Op *op, HostVisitor visit) {
    Block *body = op_body(op);
    Domain *domain = op->loop.domain_count ? op->loop.domains[0] : NULL;
    Register carried = reserve_results(w, op);
    move_all(w, carried, op->operands, op->result_count);
    Register trips = domain ? register_of_sym(w, domain_trips(domain)) : register_of_int(w, 1);
    Register counter = compute(w, STEP_MOVE, REGISTER_ZERO, REGISTER_ZERO, REGISTER_ZERO);

    int top = jump_if_at_least(w, counter, trips);
    open_scope(w);
    for (int i = 0; i < body->argument_count; i++) set_register(w, body->arguments[i], carried + (Register)i);
    if (domain) enter_iteration(w, domain, counter);
    write_host_block(w, body, visit);
    Value **yielded = block_yield(body)->operands;
    Register stop = op->loop.can_stop ? compute(w, STEP_MOVE, register_of_value(w, yielded[op->result_count]),
                                                REGISTER_ZERO, REGISTER_ZERO)
                                      : REGISTER_ZERO;
    move_all(w, carried, yielded, op->result_count);
    close_scope(w);
    int again = jump_unless(w, stop);
    w->instructions.items[again].target = (uint32_t)top;
    land_here(w, top);
}

void write_host_block(PlanWriter *w, Block *block, HostVisitor visit) {
    FOR_EACH_OP(op, block) {
        w->context->current = op->location;
        switch (op->code) {
        case OP_CONST:
        case OP_INDEX:
        case OP_VIEW:
        case OP_YIELD: break;
        case OP_MAP: write_map(w, op); break;
        case OP_IF: write_if(w, op, visit); break;
        case OP_LOOP: write_loop(w, op, visit); break;
        default:
            if (!visit || (op->code != OP_ALLOC && op->code != OP_GRID))
                internal_error(w->context, "the host cannot run '%s'", op_name(op));
            visit(w, op);
        }
    }
}
