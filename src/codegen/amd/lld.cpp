// lld expects a process of its own, and three of its habits are undone here.
#include "codegen/amd/lld.h"

#include <cstdio>
#include <cstdlib>
#include <lld/Common/Driver.h>
#include <llvm/Plugins/PassPlugin.h>
#include <llvm/Support/FileOutputBuffer.h>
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

namespace {

std::mutex lock; // lld keeps its state in globals
Linked *current; // under the lock

struct Output : llvm::FileOutputBuffer {
    explicit Output(llvm::StringRef path) : FileOutputBuffer(path) {}
    uint8_t *getBufferStart() const override { return reinterpret_cast<uint8_t *>(current->bytes); }
    uint8_t *getBufferEnd() const override { return getBufferStart() + current->size; }
    size_t getBufferSize() const override { return current->size; }
    llvm::Error commit() override { return llvm::Error::success(); }
};

} // namespace

// It takes over the host's signal handlers, to remove a half-written output file. So it is given memory.
llvm::Expected<std::unique_ptr<llvm::FileOutputBuffer>>
create_output(llvm::StringRef path, size_t size,
              unsigned) __asm__("__wrap__ZN4llvm16FileOutputBuffer6createENS_9StringRefEmj");

llvm::Expected<std::unique_ptr<llvm::FileOutputBuffer>> create_output(llvm::StringRef path, size_t size,
                                                                      unsigned) {
    std::free(current->bytes);
    current->bytes = static_cast<char *>(std::calloc(1, size));
    current->size = size;
    if (!current->bytes) return llvm::errorCodeToError(std::make_error_code(std::errc::not_enough_memory));
    return std::make_unique<Output>(path);
}

bool lld_link_shared(const char *input, Linked *linked) {
    const std::lock_guard<std::mutex> guard(lock);
    current = linked;
    std::string messages;
    llvm::raw_string_ostream stream(messages);
    // It removes any file of the output's name, and none can lie within the input.
    const std::string output = std::string(input) + "/linked";
    const char *arguments[] = {"ld.lld", "-shared", "--no-undefined", "--threads=1",
                               input,    "-o",      output.c_str()};
    const lld::Result result = lld::lldMain(arguments, stream, stream, {{lld::Gnu, &lld::elf::link}});
    std::snprintf(linked->errors, sizeof linked->errors, "%s", messages.c_str());
    current = nullptr;
    return result.retCode == 0;
}
