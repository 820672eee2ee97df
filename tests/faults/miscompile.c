// With LD_PRELOAD, this plants the fault that PLANTED_FAULT names in all LLVM IR on its way to being
// optimised.
#include <dlfcn.h>
#include <llvm-c/Core.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

typedef void Plant(LLVMBuilderRef before, LLVMValueRef step);

// Whether it calls an intrinsic, or assembly, whose text has `words`.
static bool calls(LLVMValueRef step, const char *words) {
    if (!LLVMIsACallInst(step)) return false;
    LLVMValueRef callee = LLVMGetCalledValue(step);
    size_t size;
    const char *text = LLVMIsAInlineAsm(callee) ? LLVMGetInlineAsmAsmString(callee, &size)
                                                : LLVMGetValueName2(callee, &size);
    return memmem(text, size, words, strlen(words));
}

static bool is(LLVMValueRef value, LLVMOpcode opcode) {
    return LLVMIsAInstruction(value) && LLVMGetInstructionOpcode(value) == opcode;
}

static void drop_barrier(LLVMBuilderRef before, LLVMValueRef step) {
    (void)before;
    if (calls(step, "bar.sync")) LLVMInstructionEraseFromParent(step);
}

static void drop_edge_mask(LLVMBuilderRef before, LLVMValueRef step) {
    (void)before;
    if (!calls(step, "llvm.masked.store") && !calls(step, "st.global")) return;
    unsigned last = LLVMGetNumArgOperands(step) - 1;
    LLVMSetOperand(step, last, LLVMConstAllOnes(LLVMTypeOf(LLVMGetOperand(step, last))));
}

// A floor is either a signed quotient plus a correction, or (a ^ sign) / b ^ sign.
static void truncate_division(LLVMBuilderRef before, LLVMValueRef step) {
    if (!is(step, LLVMAdd) && !is(step, LLVMXor)) return;
    LLVMValueRef quotient = LLVMGetOperand(step, 0), other = LLVMGetOperand(step, 1);
    if (is(step, LLVMAdd) && is(quotient, LLVMSDiv) && is(other, LLVMSExt))
        LLVMReplaceAllUsesWith(step, quotient);
    if (is(step, LLVMXor) && is(quotient, LLVMUDiv) && is(LLVMGetOperand(quotient, 0), LLVMXor)) {
        LLVMValueRef dividend = LLVMGetOperand(LLVMGetOperand(quotient, 0), 0);
        LLVMReplaceAllUsesWith(step, LLVMBuildSDiv(before, dividend, LLVMGetOperand(quotient, 1), ""));
    }
}

static void write_astray(LLVMBuilderRef before, LLVMValueRef step) {
    if (!is(step, LLVMRet)) return;
    LLVMContextRef context = LLVMGetTypeContext(LLVMTypeOf(step));
    LLVMValueRef low = LLVMConstInt(LLVMInt64TypeInContext(context), sizeof(long), false);
    LLVMSetVolatile(LLVMBuildStore(before, low, LLVMConstIntToPtr(low, LLVMPointerTypeInContext(context, 0))),
                    true);
}

static Plant *chosen_plant(void) {
    static const struct {
        const char *name;
        Plant *plant;
    } faults[] = {{"barrier", drop_barrier},
                  {"edge_mask", drop_edge_mask},
                  {"division", truncate_division},
                  {"stray_write", write_astray}};
    const char *name = getenv("PLANTED_FAULT");
    for (size_t i = 0; name && i < sizeof faults / sizeof *faults; i++)
        if (strcmp(name, faults[i].name) == 0) return faults[i].plant;
    return NULL;
}

__attribute__((visibility("default"))) void LLVMSetTarget(LLVMModuleRef module, const char *triple) {
    Plant *plant = chosen_plant();
    LLVMBuilderRef builder = LLVMCreateBuilderInContext(LLVMGetModuleContext(module));
    for (LLVMValueRef function = LLVMGetFirstFunction(module); plant && function;
         function = LLVMGetNextFunction(function))
        for (LLVMBasicBlockRef block = LLVMGetFirstBasicBlock(function); block;
             block = LLVMGetNextBasicBlock(block))
            for (LLVMValueRef step = LLVMGetFirstInstruction(block), next; step; step = next) {
                next = LLVMGetNextInstruction(step);
                LLVMPositionBuilderBefore(builder, step);
                plant(builder, step);
            }
    LLVMDisposeBuilder(builder);
    ((__typeof__(LLVMSetTarget) *)dlsym(RTLD_NEXT, "LLVMSetTarget"))(module, triple);
}
