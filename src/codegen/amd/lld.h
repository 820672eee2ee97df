// LLVM's linker, in process. It has no C API, so lld.cpp is the project's one C++ file.
#pragma once

#include <stdbool.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct Linked {
    char *bytes; // the caller frees it, even after a failure
    size_t size;
    char errors[1024];
} Linked;

// Links one relocatable ELF file into a shared one.
bool lld_link_shared(const char *input, Linked *linked);

#ifdef __cplusplus
}
#endif
