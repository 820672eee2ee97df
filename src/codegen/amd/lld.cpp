// lld expects a process of its own, and two of its habits are undone here.
#include "codegen/amd/lld.h"

#include <cstdio>
#include <lld/Common/Driver.h>
#include <llvm/Plugins/PassPlugin.h>
#include <mutex>

LLD_HAS_DRIVER(elf)

// It resets LLVM's options, which other threads' compilations are using. The build sends that call here.
// NOLINTNEXTLINE(bugprone-reserved-identifier)
extern "C" void __wrap__ZN4llvm2cl25ResetAllOptionOccurrencesEv() {}

// It starts every target, and Polly, for link-time optimisation. A static build would then hold them all.
#define LEAVE_OUT(target)                                   \
    extern "C" void LLVMInitialize##target##TargetInfo() {} \
    extern "C" void LLVMInitialize##target##Target() {}     \
    extern "C" void LLVMInitialize##target##TargetMC() {}   \
    extern "C" void LLVMInitialize##target##AsmPrinter() {} \
    extern "C" void LLVMInitialize##target##AsmParser() {}
// clang-format off
LEAVE_OUT(AArch64) LEAVE_OUT(ARM) LEAVE_OUT(AVR) LEAVE_OUT(BPF) LEAVE_OUT(Hexagon) LEAVE_OUT(Lanai)
LEAVE_OUT(LoongArch) LEAVE_OUT(M68k) LEAVE_OUT(MSP430) LEAVE_OUT(Mips) LEAVE_OUT(PowerPC) LEAVE_OUT(RISCV)
LEAVE_OUT(SPIRV) LEAVE_OUT(Sparc) LEAVE_OUT(SystemZ) LEAVE_OUT(VE) LEAVE_OUT(WebAssembly) LEAVE_OUT(XCore)
LEAVE_OUT(Xtensa)
llvm::PassPluginLibraryInfo getPollyPluginInfo() { return {}; }
// clang-format on

bool lld_link_shared(const char *input, const char *output, char *errors, size_t size) {
    static std::mutex lock; // lld keeps its state in globals
    const std::lock_guard<std::mutex> guard(lock);
    std::string messages;
    llvm::raw_string_ostream stream(messages);
    const char *arguments[] = {"ld.lld", "-shared", "--no-undefined", "--threads=1", input, "-o", output};
    const lld::Result result = lld::lldMain(arguments, stream, stream, {{lld::Gnu, &lld::elf::link}});
    std::snprintf(errors, size, "%s", messages.c_str());
    return result.retCode == 0;
}
