// The emitter's life, the making of operations and attributes, and the ways out: text and LLVM IR.
#include "codegen/memory/scope.h"
#include "codegen/mlir/internal.h"

#include <mlir-c/Diagnostics.h>
#include <mlir-c/RegisterEverything.h>
#include <mlir-c/Target/LLVMIR.h>

static void append_to_text(MlirStringRef piece, void *text) { text_append(text, piece.data, piece.length); }

static MlirLogicalResult record_diagnostic(MlirDiagnostic diagnostic, void *messages) {
    mlirDiagnosticPrint(diagnostic, append_to_text, messages);
    text_append(messages, "\n", 1);
    return mlirLogicalResultSuccess();
}

static void destroy_emitter(void *emitter) {
    Emitter *e = emitter;
    if (!mlirModuleIsNull(e->module)) mlirModuleDestroy(e->module);
    if (!mlirContextIsNull(e->mlir)) mlirContextDestroy(e->mlir);
}

Emitter *emitter_create(Context *context) {
    Emitter *e = NEW(context, Emitter);
    e->context = e->messages.context = context;
    if (!in_memory_scope()) context_defer(context, destroy_emitter, e);
    e->mlir = mlirContextCreateWithThreading(false);
    mlirContextEnableMultithreading(e->mlir, false); // or its types and attributes would still take locks
    mlirContextAttachDiagnosticHandler(e->mlir, record_diagnostic, &e->messages, NULL);
    mlirDialectHandleLoadDialect(mlirGetDialectHandle__llvm__(), e->mlir);
    e->location = mlirLocationUnknownGet(e->mlir);
    e->module = mlirModuleCreateEmpty(e->location);
    e->contract_flag = parse_attribute(e, "#llvm.fastmath<contract>");
    return e;
}

Context *emitter_context(const Emitter *e) { return e->context; }

const char *emitter_print(Emitter *e) {
    Text text = {.context = e->context};
    mlirOperationPrint(mlirModuleGetOperation(e->module), append_to_text, &text);
    return text_string(&text);
}

void emitter_verify(Emitter *e) {
    if (!mlirOperationVerify(mlirModuleGetOperation(e->module)))
        internal_error(e->context, "the MLIR module is not valid: %s", text_string(&e->messages));
}

void *emitter_translate(Emitter *e, void *llvm_context) {
    REQUIRE(e->context, !e->function);
    mlirRegisterAllLLVMTranslations(e->mlir);
    add_line_scopes(e);
    LLVMModuleRef module = mlirTranslateModuleToLLVMIR(mlirModuleGetOperation(e->module), llvm_context);
    if (!module)
        internal_error(e->context, "MLIR could not be translated to LLVM IR: %s", text_string(&e->messages));
    return module;
}

// Operations

MlirOperation create_operation(Emitter *e, MlirBlock block, const OpSpec *spec) {
    MlirValue few[8];
    MlirValue *operands = spec->count <= COUNT_OF(few) ? few : NEW_ARRAY(e->context, MlirValue, spec->count);
    for (int i = 0; i < spec->count; i++) operands[i] = value_handle(e, spec->operands[i]);

    MlirNamedAttribute attributes[COUNT_OF(spec->attributes)];
    int attribute_count = 0;
    for (int i = 0; i < COUNT_OF(spec->attributes) && spec->attributes[i].name; i++) {
        if (mlirAttributeIsNull(spec->attributes[i].value)) continue;
        MlirIdentifier name = mlirIdentifierGet(e->mlir, string_ref(spec->attributes[i].name));
        attributes[attribute_count++] = mlirNamedAttributeGet(name, spec->attributes[i].value);
    }

    update_location(e);
    MlirOperationState state = mlirOperationStateGet(string_ref(spec->name), e->location);
    if (spec->count) mlirOperationStateAddOperands(&state, spec->count, operands);
    if (spec->result) mlirOperationStateAddResults(&state, 1, (MlirType[]){type_handle(spec->result)});
    if (attribute_count) mlirOperationStateAddAttributes(&state, attribute_count, attributes);
    if (spec->successor_count)
        mlirOperationStateAddSuccessors(&state, spec->successor_count, spec->successors);
    if (spec->has_region) mlirOperationStateAddOwnedRegions(&state, 1, (MlirRegion[]){mlirRegionCreate()});
    MlirOperation op = mlirOperationCreate(&state);
    mlirBlockAppendOwnedOperation(block, op);
    return op;
}

Reg wrap_value(Emitter *e, Type type, MlirValue value) {
    struct RegInfo *reg = NEW(e->context, struct RegInfo);
    *reg = (struct RegInfo){.type = type, .handle = value.ptr};
    return reg;
}

Reg add_operation(Emitter *e, const OpSpec *spec) {
    REQUIRE(e->context, e->function);
    MlirOperation op = create_operation(e, e->function->block, spec);
    return spec->result ? wrap_value(e, spec->result, mlirOperationGetResult(op, 0)) : NULL;
}

// Attributes

MlirAttribute string_attribute(Emitter *e, const char *text) {
    return text ? mlirStringAttrGet(e->mlir, string_ref(text)) : mlirAttributeGetNull();
}

MlirAttribute int_attribute(Emitter *e, int bits, int64_t value) {
    return mlirIntegerAttrGet(type_handle(type_int(e, bits)), value);
}

MlirAttribute flag_attribute(Emitter *e, bool present) {
    return present ? mlirUnitAttrGet(e->mlir) : mlirAttributeGetNull();
}

MlirAttribute i32_array_attribute(Emitter *e, int count, const int32_t *values) {
    return mlirDenseI32ArrayGet(e->mlir, count, values);
}

MlirAttribute parse_attribute(Emitter *e, const char *text) {
    MlirAttribute attribute = mlirAttributeParseGet(e->mlir, string_ref(text));
    REQUIRE(e->context, !mlirAttributeIsNull(attribute));
    return attribute;
}
