// Whole files. Each function gives 0 or an errno.
#pragma once

#include <stddef.h>

// Writes beside `path` and then renames, so that a reader sees the old file or the new one, never a part.
int file_replace(const char *path, const void *data, size_t size);

typedef struct NewFile {
    const char *path;
    const void *data;
    size_t size;
} NewFile;

// The same, and none is renamed until all are written. After an error, `*failed` is the path that had it.
int files_replace(int count, const NewFile *files, const char **failed);

// The caller frees `*data`, which ends with a NUL that `*size` does not count.
int file_read(const char *path, size_t limit, char **data, size_t *size);

int make_folders(const char *path, unsigned mode); // with its parents
