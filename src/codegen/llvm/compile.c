// Runs LLVM's passes and code generator on a module.
//
// LLVM reports some failures by ending the process. Those are caught on the compiling thread, and become
// internal errors; LLVM's objects are then not destroyed, since their state is unknown.
#include "codegen/llvm/compile.h"

#include "codegen/memory/scope.h"

#include <llvm-c/Core.h>
#include <llvm-c/ErrorHandling.h>
#include <llvm-c/IRReader.h>
#include <llvm-c/Support.h>
#include <llvm-c/Target.h>
#include <llvm-c/TargetMachine.h>
#include <llvm-c/Transforms/PassBuilder.h>
#include <pthread.h>
#include <string.h>

enum { NO_MEMORY = 0, ONLY_INACCESSIBLE_MEMORY = 3 << 2 }; // values of the attribute `memory`

typedef struct Session {
    Context *context;
    LLVMContextRef llvm;
    LLVMModuleRef module;
    LLVMTargetMachineRef machine;
    Text errors;
    bool abandoned; // its objects are not to be destroyed
} Session;

// LLVM's fatal error handler takes no argument of ours.
static _Thread_local Session *running; // NOLINT(cppcoreguidelines-avoid-non-const-global-variables)

static void on_fatal_error(const char *reason) {
    Session *session = running;
    if (!session) return;
    running = NULL;
    session->abandoned = true;
    internal_error(session->context, "LLVM failed: %s", reason);
}

static void initialize_llvm(void) {
#define INITIALIZE(Name)                \
    LLVMInitialize##Name##TargetInfo(); \
    LLVMInitialize##Name##Target();     \
    LLVMInitialize##Name##TargetMC();   \
    LLVMInitialize##Name##AsmPrinter()
    INITIALIZE(X86);
    INITIALIZE(NVPTX);
    INITIALIZE(AMDGPU);
#undef INITIALIZE
    LLVMInitializeX86AsmParser();
    LLVMInitializeAMDGPUAsmParser();
    // Shared-memory pointers take 32 bits.
    const char *const options[] = {"tile", "-nvptx-short-ptr"};
    LLVMParseCommandLineOptions(COUNT_OF(options), options, "");
    LLVMInstallFatalErrorHandler(on_fatal_error);
}

static void record_diagnostic(LLVMDiagnosticInfoRef diagnostic, void *errors) {
    if (LLVMGetDiagInfoSeverity(diagnostic) != LLVMDSError) return;
    char *message = LLVMGetDiagInfoDescription(diagnostic);
    text_printf(errors, "%s ", message);
    LLVMDisposeMessage(message);
}

static void end_session(void *data) {
    Session *session = data;
    if (running == session) running = NULL;
    if (session->abandoned) return;
    if (session->module) LLVMDisposeModule(session->module);
    if (session->machine) LLVMDisposeTargetMachine(session->machine);
    if (session->llvm) LLVMContextDispose(session->llvm);
    session->abandoned = true;
}

static Session *begin_session(Context *context) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, initialize_llvm);
    Session *session = NEW(context, Session);
    session->context = session->errors.context = context;
    session->abandoned = in_memory_scope();
    context_defer(context, end_session, session);
    session->llvm = LLVMContextCreate();
    LLVMContextSetDiagnosticHandler(session->llvm, record_diagnostic, &session->errors);
    running = session;
    return session;
}

static _Noreturn void fail(Session *session, const char *step, char *message, void (*dispose)(char *)) {
    text_printf(&session->errors, "%s", message);
    dispose(message);
    running = NULL;
    internal_error(session->context, "LLVM failed to %s: %s", step, text_string(&session->errors));
}

static void create_machine(Session *session, const MachineOptions *options) {
    LLVMTargetRef target;
    char *message;
    if (LLVMGetTargetFromTriple(options->triple, &target, &message))
        fail(session, "find the target", message, LLVMDisposeMessage);
    session->machine = LLVMCreateTargetMachine(
        target, options->triple, options->cpu, options->features ? options->features : "",
        (LLVMCodeGenOptLevel)options->level, LLVMRelocPIC, LLVMCodeModelSmall);
    LLVMTargetDataRef layout = LLVMCreateTargetDataLayout(session->machine);
    LLVMSetModuleDataLayout(session->module, layout);
    LLVMDisposeTargetData(layout);
    LLVMSetTarget(session->module, options->triple);
}

static void add_call_attribute(Session *session, LLVMValueRef call, const char *name, uint64_t value) {
    unsigned kind = LLVMGetEnumAttributeKindForName(name, strlen(name));
    LLVMAddCallSiteAttribute(call, (LLVMAttributeIndex)LLVMAttributeFunctionIndex,
                             LLVMCreateEnumAttribute(session->llvm, kind, value));
}

// Without attributes, the passes take all inline assembly to read and write all memory.
static void describe_assembly(Session *session, LLVMValueRef call, LLVMValueRef assembly) {
    size_t size;
    const char *constraints = LLVMGetInlineAsmConstraintString(assembly, &size);
    bool has_effects = LLVMGetInlineAsmHasSideEffects(assembly);
    add_call_attribute(session, call, "nounwind", 0);
    if (memmem(constraints, size, "~{convergent}", strlen("~{convergent}")))
        add_call_attribute(session, call, "convergent", 0);
    if (memmem(constraints, size, "~{memory}", strlen("~{memory}"))) return;
    add_call_attribute(session, call, "memory", has_effects ? ONLY_INACCESSIBLE_MEMORY : NO_MEMORY);
    if (!has_effects) add_call_attribute(session, call, "willreturn", 0);
}

// A prefetch would count as a write to its address, and keep the loads around it from merging.
static void describe_call(Session *session, LLVMValueRef call) {
    static const char prefetch[] = "llvm.prefetch";
    LLVMValueRef callee = LLVMGetCalledValue(call);
    size_t size;
    if (LLVMIsAInlineAsm(callee))
        describe_assembly(session, call, callee);
    else if (strncmp(LLVMGetValueName2(callee, &size), prefetch, strlen(prefetch)) == 0)
        add_call_attribute(session, call, "memory", ONLY_INACCESSIBLE_MEMORY);
}

static void describe_calls(Session *session) {
    for (LLVMValueRef function = LLVMGetFirstFunction(session->module); function;
         function = LLVMGetNextFunction(function))
        for (LLVMBasicBlockRef block = LLVMGetFirstBasicBlock(function); block;
             block = LLVMGetNextBasicBlock(block))
            for (LLVMValueRef step = LLVMGetFirstInstruction(block); step;
                 step = LLVMGetNextInstruction(step))
                if (LLVMGetInstructionOpcode(step) == LLVMCall) describe_call(session, step);
}

static void run_passes(Session *session, const char *passes) {
    LLVMPassBuilderOptionsRef options = LLVMCreatePassBuilderOptions();
    LLVMErrorRef error = LLVMRunPasses(session->module, passes, session->machine, options);
    LLVMDisposePassBuilderOptions(options);
    if (error) fail(session, "run its passes", LLVMGetErrorMessage(error), LLVMDisposeErrorMessage);
}

static void set_code(Context *context, Program *program, const char *code, size_t size) {
    program->code = context_strndup(context, code, size);
    program->code_size = size;
}

static void generate_code(Session *session, LLVMCodeGenFileType kind, Program *program) {
    char *message;
    LLVMMemoryBufferRef buffer;
    if (LLVMTargetMachineEmitToMemoryBuffer(session->machine, session->module, kind, &message, &buffer))
        fail(session, "generate code", message, LLVMDisposeMessage);
    set_code(session->context, program, LLVMGetBufferStart(buffer), LLVMGetBufferSize(buffer));
    LLVMDisposeMemoryBuffer(buffer);
    if (session->errors.size) fail(session, "generate code", LLVMCreateMessage(""), LLVMDisposeMessage);
}

// NVPTX keeps a process-wide table by module, which it clears only if it gets to the end.
void clear_ptx_annotations(void *module) __asm__("_ZN4llvm20clearAnnotationCacheEPKNS_6ModuleE")
    __attribute__((weak));

static void finish(Session *session, const MachineOptions *options, Stage stage, Program *program) {
    create_machine(session, options);
    if (options->passes) run_passes(session, options->passes);
    bool is_ptx = strncmp(options->triple, "nvptx", strlen("nvptx")) == 0;
    if (is_ptx && in_memory_scope()) at_memory_scope_end(clear_ptx_annotations, session->module);
    if (stage == STAGE_LLVM) {
        char *text = LLVMPrintModuleToString(session->module);
        set_code(session->context, program, text, strlen(text));
        LLVMDisposeMessage(text);
    } else {
        generate_code(session, stage == STAGE_ASM || is_ptx ? LLVMAssemblyFile : LLVMObjectFile, program);
        program->code_size += stage == STAGE_BINARY && is_ptx;
    }
    end_session(session);
}

void compile_module(Emitter *e, const MachineOptions *options, Stage stage, Program *program) {
    if (options->verify) emitter_verify(e);
    if (stage == STAGE_MLIR) {
        program->code = emitter_print(e);
        program->code_size = strlen(program->code);
        return;
    }
    Session *session = begin_session(emitter_context(e));
    session->module = emitter_translate(e, session->llvm);
    describe_calls(session);
    finish(session, options, stage, program);
}

void compile_llvm_text(Context *context, const char *text, const MachineOptions *options, Stage stage,
                       Program *program) {
    Session *session = begin_session(context);
    LLVMMemoryBufferRef buffer = LLVMCreateMemoryBufferWithMemoryRange(text, strlen(text), "module", true);
    char *message;
    bool failed = LLVMParseIRInContext2(session->llvm, buffer, &session->module, &message);
    LLVMDisposeMemoryBuffer(buffer);
    if (failed) fail(session, "parse IR", message, LLVMDisposeMessage);
    finish(session, options, stage, program);
}
