// LLVM's linker, in process. It has no C API, so lld.cpp is the project's one C++ file.
#pragma once

#include <stdbool.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

// Links one relocatable ELF file into a shared one. On failure, `errors` holds the linker's messages.
bool lld_link_shared(const char *input, const char *output, char *errors, size_t size);

#ifdef __cplusplus
}
#endif
