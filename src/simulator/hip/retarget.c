// The two targets number their address spaces alike, so little changes but the intrinsics. The code generator
// runs with no optimisation, so that each access stays as the compiler wrote it.
#include "simulator/hip/retarget.h"

#include <llvm-c/Core.h>
#include <llvm-c/IRReader.h>
#include <llvm-c/Target.h>
#include <llvm-c/TargetMachine.h>
#include <pthread.h>
#include <string.h>

#define TRIPLE "nvptx64-nvidia-cuda"
#define INTRINSIC_PREFIX "llvm.amdgcn."

enum { MAX_WORDS = 64, SHARED_SPACE = 3 };

typedef struct Retarget {
    Context *context;
    LLVMContextRef llvm;
    LLVMModuleRef module;
    LLVMBuilderRef builder;
    LLVMTargetMachineRef machine;
    LLVMTargetDataRef layout;
    Text errors;
} Retarget;

static void dispose(void *data) {
    Retarget *r = data;
    if (r->builder) LLVMDisposeBuilder(r->builder);
    if (r->module) LLVMDisposeModule(r->module);
    if (r->layout) LLVMDisposeTargetData(r->layout);
    if (r->machine) LLVMDisposeTargetMachine(r->machine);
    if (r->llvm) LLVMContextDispose(r->llvm);
    *r = (Retarget){0};
}

static _Noreturn void fail(Retarget *r, char *message) {
    text_printf(&r->errors, "%s", message ? message : "");
    LLVMDisposeMessage(message);
    report_fatal(r->context, NO_LOCATION, "the simulator cannot run this code object: %s",
                 text_string(&r->errors));
}

static void record_diagnostic(LLVMDiagnosticInfoRef diagnostic, void *errors) {
    if (LLVMGetDiagInfoSeverity(diagnostic) != LLVMDSError) return;
    char *message = LLVMGetDiagInfoDescription(diagnostic);
    text_printf(errors, "%s ", message);
    LLVMDisposeMessage(message);
}

static unsigned bits_of(const Retarget *r, LLVMTypeRef type) {
    return LLVMGetTypeKind(type) == LLVMVoidTypeKind ? 0 : (unsigned)LLVMSizeOfTypeInBits(r->layout, type);
}

static LLVMValueRef word_index(const Retarget *r, unsigned index) {
    return LLVMConstInt(LLVMInt32TypeInContext(r->llvm), index, false);
}

static unsigned split_into_words(Retarget *r, LLVMValueRef value, LLVMValueRef *words, unsigned room) {
    LLVMTypeRef word = LLVMInt32TypeInContext(r->llvm);
    unsigned bits = bits_of(r, LLVMTypeOf(value)), count = (bits + 31) / 32;
    if (count > room) fail(r, LLVMCreateMessage("an intrinsic has too many operands"));
    if (count == 1) {
        value = LLVMBuildBitCast(r->builder, value, LLVMIntTypeInContext(r->llvm, bits), "");
        words[0] = LLVMBuildZExtOrBitCast(r->builder, value, word, "");
        return 1;
    }
    value = LLVMBuildBitCast(r->builder, value, LLVMVectorType(word, count), "");
    for (unsigned i = 0; i < count; i++)
        words[i] = LLVMBuildExtractElement(r->builder, value, word_index(r, i), "");
    return count;
}

static LLVMValueRef join_words(const Retarget *r, LLVMValueRef words, unsigned count, LLVMTypeRef type) {
    if (count == 1) {
        words =
            LLVMBuildTruncOrBitCast(r->builder, words, LLVMIntTypeInContext(r->llvm, bits_of(r, type)), "");
        return LLVMBuildBitCast(r->builder, words, type, "");
    }
    LLVMValueRef vector = LLVMGetPoison(LLVMVectorType(LLVMInt32TypeInContext(r->llvm), count));
    for (unsigned i = 0; i < count; i++)
        vector = LLVMBuildInsertElement(r->builder, vector, LLVMBuildExtractValue(r->builder, words, i, ""),
                                        word_index(r, i), "");
    return LLVMBuildBitCast(r->builder, vector, type, "");
}

static LLVMValueRef build_assembly(const Retarget *r, const char *name, unsigned results, LLVMValueRef *words,
                                   unsigned count) {
    Text text = {.context = r->context}, constraints = {.context = r->context};
    text_printf(&text, "amd.%s", name);
    for (unsigned i = 0; i < results + count; i++) {
        text_printf(&text, "%s$%u", i == 0 ? " {" : i == results ? "}, {" : ", ", i);
        text_printf(&constraints, i < results ? "=r," : "r,");
    }
    text_printf(&text, results + count ? "};" : ";");
    text_printf(&constraints, "~{memory}");
    LLVMTypeRef types[MAX_WORDS];
    for (int i = 0; i < MAX_WORDS; i++) types[i] = LLVMInt32TypeInContext(r->llvm);
    LLVMTypeRef result = results == 0   ? LLVMVoidTypeInContext(r->llvm)
                         : results == 1 ? types[0]
                                        : LLVMStructTypeInContext(r->llvm, types, results, false);
    LLVMTypeRef signature = LLVMFunctionType(result, types, count, false);
    LLVMValueRef assembly = LLVMGetInlineAsm(signature, text.data, text.size, constraints.data,
                                             constraints.size, true, false, LLVMInlineAsmDialectATT, false);
    LLVMValueRef call = LLVMBuildCall2(r->builder, signature, assembly, words, count, "");
    unsigned convergent = LLVMGetEnumAttributeKindForName("convergent", strlen("convergent"));
    LLVMAddCallSiteAttribute(call, (LLVMAttributeIndex)LLVMAttributeFunctionIndex,
                             LLVMCreateEnumAttribute(r->llvm, convergent, 0));
    return call;
}

// A barrier only makes waves meet. It is the fences around it that order their memory accesses.
static void check_fences(Retarget *r, LLVMValueRef barrier) {
    LLVMValueRef neighbours[] = {LLVMGetPreviousInstruction(barrier), LLVMGetNextInstruction(barrier)};
    for (int i = 0; i < COUNT_OF(neighbours); i++) {
        LLVMValueRef step = neighbours[i];
        while (step && !LLVMIsAFenceInst(step) && !LLVMIsALoadInst(step) && !LLVMIsAStoreInst(step))
            step = (i ? LLVMGetNextInstruction : LLVMGetPreviousInstruction)(step);
        if (!step || !LLVMIsAFenceInst(step))
            fail(r, LLVMCreateMessage("a barrier lacks a fence on one side"));
    }
}

static void replace_call(Retarget *r, LLVMValueRef call, const char *name) {
    if (strcmp(name, "s.barrier") == 0) check_fences(r, call);
    LLVMPositionBuilderBefore(r->builder, call);
    LLVMValueRef words[MAX_WORDS];
    unsigned count = 0, results = (bits_of(r, LLVMTypeOf(call)) + 31) / 32;
    for (unsigned i = 0; i < LLVMGetNumArgOperands(call); i++)
        count += split_into_words(r, LLVMGetOperand(call, i), words + count, MAX_WORDS - count);
    LLVMValueRef assembly = build_assembly(r, name, results, words, count);
    if (results) LLVMReplaceAllUsesWith(call, join_words(r, assembly, results, LLVMTypeOf(call)));
    LLVMInstructionEraseFromParent(call);
}

static unsigned scope_named(const Retarget *r, const char *name) {
    return LLVMGetSyncScopeID(r->llvm, name, strlen(name));
}

static void widen_scope(Retarget *r, LLVMValueRef step) {
    unsigned scope = LLVMGetAtomicSyncScopeID(step), system = scope_named(r, "");
    if (!LLVMIsAFenceInst(step) && scope != system && scope != scope_named(r, "agent")) {
        LLVMValueRef pointer = LLVMGetOperand(step, LLVMIsAStoreInst(step) ? 1 : 0);
        if (LLVMGetPointerAddressSpace(LLVMTypeOf(pointer)) != SHARED_SPACE)
            fail(r, LLVMCreateMessage("an atomic on global memory has a scope narrower than the agent"));
    }
    LLVMSetAtomicSyncScopeID(step, system);
}

static void retarget_function(Retarget *r, LLVMValueRef function) {
    if (LLVMGetFunctionCallConv(function) == LLVMAMDGPUKERNELCallConv)
        LLVMSetFunctionCallConv(function, LLVMPTXKernelCallConv);
    static const char *const attributes[] = {"target-cpu", "target-features"};
    for (int i = 0; i < COUNT_OF(attributes); i++)
        LLVMRemoveStringAttributeAtIndex(function, (LLVMAttributeIndex)LLVMAttributeFunctionIndex,
                                         attributes[i], (unsigned)strlen(attributes[i]));
    for (LLVMBasicBlockRef block = LLVMGetFirstBasicBlock(function); block;
         block = LLVMGetNextBasicBlock(block))
        for (LLVMValueRef step = LLVMGetFirstInstruction(block); step; step = LLVMGetNextInstruction(step))
            if (LLVMIsAtomic(step)) widen_scope(r, step);
    size_t size;
    const char *name = LLVMGetValueName2(function, &size);
    if (strncmp(name, INTRINSIC_PREFIX, strlen(INTRINSIC_PREFIX)) != 0) return;
    for (LLVMUseRef use; (use = LLVMGetFirstUse(function));)
        replace_call(r, LLVMGetUser(use), name + strlen(INTRINSIC_PREFIX));
}

static void start_target(void) {
    LLVMInitializeNVPTXTargetInfo();
    LLVMInitializeNVPTXTarget();
    LLVMInitializeNVPTXTargetMC();
    LLVMInitializeNVPTXAsmPrinter();
}

static void open_module(Retarget *r, Bytes ir) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_target);
    char *message;
    LLVMTargetRef target;
    if (LLVMGetTargetFromTriple(TRIPLE, &target, &message)) fail(r, message);
    r->machine = LLVMCreateTargetMachine(target, TRIPLE, "sm_90", "+ptx80", LLVMCodeGenLevelNone,
                                         LLVMRelocDefault, LLVMCodeModelDefault);
    r->layout = LLVMCreateTargetDataLayout(r->machine);
    LLVMMemoryBufferRef buffer =
        LLVMCreateMemoryBufferWithMemoryRangeCopy((const char *)ir.data, ir.size, "module");
    bool failed = LLVMParseIRInContext2(r->llvm, buffer, &r->module, &message);
    LLVMDisposeMemoryBuffer(buffer);
    if (failed) fail(r, message);
    LLVMSetTarget(r->module, TRIPLE);
    LLVMSetModuleDataLayout(r->module, r->layout);
}

const char *retarget_to_ptx(Context *context, Bytes ir) {
    Retarget *r = NEW(context, Retarget);
    context_defer(context, dispose, r);
    *r = (Retarget){context, LLVMContextCreate(), .errors = {.context = context}};
    LLVMContextSetDiagnosticHandler(r->llvm, record_diagnostic, &r->errors);
    r->builder = LLVMCreateBuilderInContext(r->llvm);
    open_module(r, ir);
    for (LLVMValueRef function = LLVMGetFirstFunction(r->module); function;
         function = LLVMGetNextFunction(function))
        retarget_function(r, function);
    char *message;
    LLVMMemoryBufferRef buffer;
    if (LLVMTargetMachineEmitToMemoryBuffer(r->machine, r->module, LLVMAssemblyFile, &message, &buffer))
        fail(r, message);
    const char *ptx = context_strndup(context, LLVMGetBufferStart(buffer), LLVMGetBufferSize(buffer));
    LLVMDisposeMemoryBuffer(buffer);
    if (r->errors.size) fail(r, NULL);
    dispose(r);
    return ptx;
}
