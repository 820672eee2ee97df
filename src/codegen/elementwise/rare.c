// Sends the few lanes that a fast routine cannot serve through a slow scalar function, behind one branch.
#include "codegen/elementwise/internal.h"

Reg any_lane(Emitter *e, Reg condition) {
    int lanes = condition->type->lanes;
    return lanes ? emit_compare_int(e, CMP_NE, emit_bitcast(e, condition, type_int(e, lanes)), 0) : condition;
}

static Type outputs_type(Emitter *e, const RareRoutine *routine) {
    Type f64 = type_float(e, 64);
    return type_struct(e, routine->output_count, (Type[]){f64, f64});
}

static void define(Emitter *e, const RareRoutine *routine) {
    ParameterInfo f64 = {.type = type_float(e, 64)};
    Reg inputs[2], outputs[2];
    emit_function(e,
                  &(FunctionInfo){.name = routine->name,
                                  .is_internal = true,
                                  .result = outputs_type(e, routine),
                                  .parameter_count = routine->input_count,
                                  .parameters = (ParameterInfo[]){f64, f64}},
                  inputs);
    emit_add_attribute(e, "noinline", NULL);
    emit_add_attribute(e, "cold", NULL);
    routine->emit_body(e, inputs, outputs);
    Reg result = emit_undef(e, outputs_type(e, routine));
    for (int i = 0; i < routine->output_count; i++) result = emit_insert(e, result, i, outputs[i]);
    emit_end_function(e, result);
}

// `lane` is NULL for scalars.
static void patch_lane(Emitter *e, const RareRoutine *routine, Reg lane, Reg needed, const Reg *inputs,
                       Reg *outputs) {
    Reg arguments[2], patched[2];
    Branch *branch = emit_if(e, needed);
    for (int i = 0; i < routine->input_count; i++)
        arguments[i] =
            emit_float_resize(e, lane ? emit_extract_at(e, inputs[i], lane) : inputs[i], type_float(e, 64));
    Reg results = emit_call(e, routine->name, outputs_type(e, routine), routine->input_count, arguments);
    for (int i = 0; i < routine->output_count; i++) {
        Reg result = emit_float_resize(e, emit_extract(e, results, i), outputs[i]->type);
        patched[i] = lane ? emit_insert_at(e, outputs[i], lane, result) : result;
    }
    emit_else(e, branch, routine->output_count, patched);
    emit_end_if(e, branch, outputs);
}

void patch_rare_lanes(Emitter *e, const RareRoutine *routine, Reg needed, const Reg *inputs, Reg *outputs) {
    if (!emitter_has_symbol(e, routine->name)) define(e, routine);
    if (!needed->type->lanes) {
        patch_lane(e, routine, NULL, needed, inputs, outputs);
        return;
    }
    Reg patched[2] = {outputs[0], outputs[routine->output_count - 1]};
    Branch *branch = emit_if(e, any_lane(e, needed));
    Reg flags = emit_zext(e, needed, type_int(e, 32));
    Loop *loop = emit_for(e, emit_i32(e, 0), emit_i32(e, needed->type->lanes), emit_i32(e, 1),
                          routine->output_count, patched);
    Reg lane = loop_index(loop);
    patch_lane(e, routine, lane, emit_compare_int(e, CMP_NE, emit_extract_at(e, flags, lane), 0), inputs,
               patched);
    emit_end_loop(e, loop, patched);
    emit_else(e, branch, routine->output_count, patched);
    emit_end_if(e, branch, outputs);
}
