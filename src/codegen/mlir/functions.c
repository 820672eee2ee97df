// Functions, globals, calls and inline assembly.
#include "codegen/mlir/internal.h"

#include <mlir-c/Dialect/NVVM.h>
#include <string.h>

static Symbol *find_symbol(const Emitter *e, const char *name) {
    for (int i = 0; i < e->symbols.count; i++)
        if (strcmp(e->symbols.items[i].name, name) == 0) return &e->symbols.items[i];
    return NULL;
}

bool emitter_has_symbol(const Emitter *e, const char *name) { return find_symbol(e, name) != NULL; }

static Symbol *add_symbol(Emitter *e, const char *name) {
    REQUIRE(e->context, !find_symbol(e, name));
    PUSH(e->context, e->symbols, (Symbol){.name = context_strndup(e->context, name, strlen(name))});
    return &e->symbols.items[e->symbols.count - 1];
}

static MlirAttribute linkage(Emitter *e, bool is_internal) {
    return mlirLLVMLinkageAttrGet(e->mlir, is_internal ? MlirLLVMLinkageInternal : MlirLLVMLinkageExternal);
}

static MlirAttribute symbol_reference(Emitter *e, const char *name) {
    return mlirFlatSymbolRefAttrGet(e->mlir, string_ref(name));
}

static MlirAttribute signature(Emitter *e, Type result, int count, const MlirType *parameters) {
    MlirType returned = result ? type_handle(result) : mlirLLVMVoidTypeGet(e->mlir);
    return mlirTypeAttrGet(mlirLLVMFunctionTypeGet(returned, count, parameters, false));
}

// Functions

Reg emit_add_parameter(Emitter *e, ParameterInfo parameter) {
    PUSH(e->context, e->function->parameters, parameter);
    MlirValue value = mlirBlockAddArgument(e->function->constants, type_handle(parameter.type), e->location);
    return wrap_value(e, parameter.type, value);
}

void emit_add_attribute(Emitter *e, const char *name, const char *value) {
    if (value) value = context_strndup(e->context, value, strlen(value));
    PUSH(e->context, e->function->attributes, (FunctionAttribute){name, value});
}

void emit_function(Emitter *e, const FunctionInfo *info, Reg *parameters) {
    static const MlirLLVMCConv conventions[] = {[CONVENTION_C] = MlirLLVMCConvC,
                                                [CONVENTION_PTX_KERNEL] = MlirLLVMCConvPTX_Kernel,
                                                [CONVENTION_AMDGPU_KERNEL] = MlirLLVMCConvAMDGPU_KERNEL};
    add_symbol(e, info->name);
    OpSpec spec = {.name = "llvm.func",
                   .attributes = {{"sym_name", string_attribute(e, info->name)},
                                  {"linkage", linkage(e, info->is_internal)},
                                  {"CConv", mlirLLVMCConvAttrGet(e->mlir, conventions[info->convention])},
                                  {"convergent", flag_attribute(e, info->convention != CONVENTION_C)},
                                  {"no_unwind", flag_attribute(e, true)}},
                   .has_region = true};
    Function *function = NEW(e->context, Function);
    function->outer = e->function;
    function->result = info->result;
    function->op = create_operation(e, mlirModuleGetBody(e->module), &spec);
    function->region = mlirOperationGetRegion(function->op, 0);
    e->function = function;
    function->constants = block_after(e, (MlirBlock){NULL});
    function->entry_first = function->entry_last = block_after(e, function->constants);
    function->block = function->body = block_after(e, function->entry_first);
    for (int i = 0; i < info->parameter_count; i++)
        parameters[i] = emit_add_parameter(e, info->parameters[i]);
    for (int i = 0; i < info->attribute_count; i++)
        emit_add_attribute(e, info->attributes[i].name, info->attributes[i].value);
}

void emit_enter_entry(Emitter *e) {
    Function *function = e->function;
    PUSH(e->context, function->before_entry, function->block);
    if (function->before_entry.count == 1) function->block = function->entry_last;
}

void emit_leave_entry(Emitter *e) {
    Function *function = e->function;
    REQUIRE(e->context, function->before_entry.count > 0);
    if (--function->before_entry.count > 0) return;
    function->entry_last = function->block;
    function->block = function->before_entry.items[0];
}

static MlirAttribute parameter_attributes(Emitter *e, const ParameterInfo *parameter) {
    if (parameter->grid_constant) {
        mlirDialectHandleLoadDialect(mlirGetDialectHandle__nvvm__(), e->mlir);
        mlirOperationSetAttributeByName(e->function->op, string_ref("nvvm.kernel"), flag_attribute(e, true));
    }
    MlirAttribute none = mlirAttributeGetNull(), by_value = none;
    if (parameter->byval_bytes)
        by_value = mlirTypeAttrGet(type_handle(type_array(e, type_int(e, 8), parameter->byval_bytes)));
    const struct {
        const char *name;
        MlirAttribute value;
    } wanted[] = {{"llvm.align", parameter->align ? int_attribute(e, 64, parameter->align) : none},
                  {"llvm.byval", by_value},
                  {"llvm.noalias", flag_attribute(e, parameter->no_alias)},
                  {"llvm.readonly", flag_attribute(e, parameter->read_only)},
                  {"nvvm.grid_constant", flag_attribute(e, parameter->grid_constant)}};
    MlirNamedAttribute present[COUNT_OF(wanted)];
    int count = 0;
    for (int i = 0; i < COUNT_OF(wanted); i++)
        if (!mlirAttributeIsNull(wanted[i].value))
            present[count++] = mlirNamedAttributeGet(mlirIdentifierGet(e->mlir, string_ref(wanted[i].name)),
                                                     wanted[i].value);
    return mlirDictionaryAttrGet(e->mlir, count, present);
}

static void set_signature(Emitter *e, const Function *function) {
    int count = function->parameters.count;
    MlirType *types = NEW_ARRAY(e->context, MlirType, count);
    MlirAttribute *attributes = NEW_ARRAY(e->context, MlirAttribute, count);
    for (int i = 0; i < count; i++) {
        types[i] = type_handle(function->parameters.items[i].type);
        attributes[i] = parameter_attributes(e, &function->parameters.items[i]);
    }
    mlirOperationSetAttributeByName(function->op, string_ref("function_type"),
                                    signature(e, function->result, count, types));
    mlirOperationSetAttributeByName(function->op, string_ref("arg_attrs"),
                                    mlirArrayAttrGet(e->mlir, count, attributes));
}

static void set_function_attributes(Emitter *e, const Function *function) {
    int count = function->attributes.count;
    MlirAttribute *attributes = NEW_ARRAY(e->context, MlirAttribute, count);
    for (int i = 0; i < count; i++) {
        FunctionAttribute attribute = function->attributes.items[i];
        MlirAttribute pair[] = {string_attribute(e, attribute.name), string_attribute(e, attribute.value)};
        attributes[i] = attribute.value ? mlirArrayAttrGet(e->mlir, 2, pair) : pair[0];
    }
    mlirOperationSetAttributeByName(function->op, string_ref("passthrough"),
                                    mlirArrayAttrGet(e->mlir, count, attributes));
}

void emit_end_function(Emitter *e, Reg result) {
    Function *function = e->function;
    REQUIRE(e->context, function && function->before_entry.count == 0);
    REQUIRE(e->context, function->result == (result ? result->type : NULL));
    add_operation(e, &(OpSpec){.name = "llvm.return", .count = result != NULL, .operands = &result});
    function->block = function->entry_last;
    jump(e, function->body, 0, NULL);
    function->block = function->constants;
    jump(e, function->entry_first, 0, NULL);
    set_signature(e, function);
    set_function_attributes(e, function);
    e->function = function->outer;
}

// Globals

static Symbol *add_global(Emitter *e, const char *name, const void *data, size_t bytes, int align, int space,
                          bool is_constant) {
    Symbol *symbol = add_symbol(e, name);
    MlirAttribute contents = mlirAttributeGetNull();
    if (data) contents = mlirStringAttrGet(e->mlir, mlirStringRefCreate(data, bytes));
    Type type = type_array(e, type_int(e, 8), (int)bytes);
    create_operation(e, mlirModuleGetBody(e->module),
                     &(OpSpec){.name = "llvm.mlir.global",
                               .attributes = {{"sym_name", string_attribute(e, name)},
                                              {"global_type", mlirTypeAttrGet(type_handle(type))},
                                              {"linkage", linkage(e, bytes > 0)},
                                              {"constant", flag_attribute(e, is_constant)},
                                              {"value", contents},
                                              {"alignment", int_attribute(e, 64, align)},
                                              {"addr_space", int_attribute(e, 32, space)}},
                               .has_region = true});
    symbol->address = floating_value(e, type_pointer(e, space), "llvm.mlir.addressof", "global_name",
                                     symbol_reference(e, name));
    return symbol;
}

Reg emit_table(Emitter *e, const void *data, size_t bytes, int align, int space) {
    if (bytes == 0) return emit_table(e, "", 1, align, space);
    FOR_EACH(known, e->symbols)
        if (known->size == bytes && known->align >= align && known->space == space &&
            memcmp(known->data, data, bytes) == 0)
            return known->address;
    Symbol *symbol = add_global(e, context_format(e->context, "tile_table_%d", e->symbols.count), data, bytes,
                                align, space, true);
    symbol->data = context_copy(e->context, data, bytes);
    symbol->size = bytes;
    symbol->align = align;
    symbol->space = space;
    return symbol->address;
}

Reg emit_global(Emitter *e, const char *name, int64_t bytes, int align, int space) {
    Symbol *known = find_symbol(e, name);
    return (known ? known : add_global(e, name, NULL, (size_t)bytes, align, space, false))->address;
}

Reg emit_zeroed_global(Emitter *e, const char *name, int64_t bytes, int align) {
    Symbol *known = find_symbol(e, name);
    if (known) return known->address;
    return add_global(e, name, context_alloc(e->context, (size_t)bytes), (size_t)bytes, align, 0, false)
        ->address;
}

// Calls

static Reg call(Emitter *e, const char *op, const char *role, MlirAttribute callee, Type result, int count,
                const Reg *arguments) {
    return add_operation(
        e, &(OpSpec){.name = op,
                     .result = result,
                     .count = count,
                     .operands = arguments,
                     .attributes = {{role, callee},
                                    {"operandSegmentSizes", i32_array_attribute(e, 2, (int32_t[]){count, 0})},
                                    {"op_bundle_sizes", i32_array_attribute(e, 0, NULL)}}});
}

Reg emit_intrinsic(Emitter *e, const char *name, Type result, int count, const Reg *arguments) {
    return call(e, "llvm.call_intrinsic", "intrin", string_attribute(e, name), result, count, arguments);
}

Reg emit_call(Emitter *e, const char *name, Type result, int count, const Reg *arguments) {
    if (!find_symbol(e, name)) {
        add_symbol(e, name);
        MlirType *types = NEW_ARRAY(e->context, MlirType, count);
        for (int i = 0; i < count; i++) types[i] = type_handle(arguments[i]->type);
        create_operation(e, mlirModuleGetBody(e->module),
                         &(OpSpec){.name = "llvm.func",
                                   .attributes = {{"sym_name", string_attribute(e, name)},
                                                  {"function_type", signature(e, result, count, types)}},
                                   .has_region = true});
    }
    return call(e, "llvm.call", "callee", symbol_reference(e, name), result, count, arguments);
}

Reg emit_call_pointer(Emitter *e, Reg function, Type result, int count, const Reg *arguments) {
    Reg *operands = NEW_ARRAY(e->context, Reg, count + 1);
    operands[0] = function;
    for (int i = 0; i < count; i++) operands[i + 1] = arguments[i];
    return call(e, "llvm.call", "callee", mlirAttributeGetNull(), result, count + 1, operands);
}

// The dialect's operation cannot say that a call is convergent, so that travels as a clobber, which
// codegen/llvm turns into the attribute.
Reg emit_asm(Emitter *e, const char *text, const char *constraints, unsigned flags, Type result, int count,
             const Reg *arguments) {
    const char *all =
        context_format(e->context, ",%s%s%s", constraints, flags & ASM_MEMORY ? ",~{memory}" : "",
                       flags & ASM_CONVERGENT ? ",~{convergent}" : "");
    all += strspn(all, ",");
    bool has_effects = flags & (ASM_SIDE_EFFECTS | ASM_MEMORY);
    return add_operation(e, &(OpSpec){.name = "llvm.inline_asm",
                                      .result = result,
                                      .count = count,
                                      .operands = arguments,
                                      .attributes = {{"asm_string", string_attribute(e, text)},
                                                     {"constraints", string_attribute(e, all)},
                                                     {"has_side_effects", flag_attribute(e, has_effects)}}});
}

void emit_asm_results(Emitter *e, const char *text, const char *constraints, unsigned flags, int result_count,
                      const Type *types, Reg *results, int count, const Reg *arguments) {
    Type type = result_count > 1 ? type_struct(e, result_count, types) : result_count ? types[0] : NULL;
    Reg all = emit_asm(e, text, constraints, flags, type, count, arguments);
    for (int i = 0; i < result_count; i++) results[i] = result_count > 1 ? emit_extract(e, all, i) : all;
}
