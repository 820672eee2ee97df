#include "support/files.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

static int write_and_close(int file, const char *data, size_t size) {
    int error = 0;
    while (size > 0 && !error) {
        ssize_t written = write(file, data, size);
        if (written < 0) {
            error = errno == EINTR ? 0 : errno;
            continue;
        }
        data += written;
        size -= (size_t)written;
    }
    return close(file) != 0 && !error ? errno : error;
}

typedef struct Draft {
    char path[PATH_MAX], destination[PATH_MAX]; // `path` is empty while there is nothing to rename
} Draft;

static int write_draft(const NewFile *new, Draft *draft) {
    // A device or a pipe cannot be replaced, and a link should stay one.
    struct stat old;
    bool exists = stat(new->path, &old) == 0;
    if (exists && !S_ISREG(old.st_mode)) {
        int file = open(new->path, O_WRONLY | O_CLOEXEC);
        return file < 0 ? errno : write_and_close(file, new->data, new->size);
    }
    if (!exists || !realpath(new->path, draft->destination))
        snprintf(draft->destination, PATH_MAX, "%s", new->path);

    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    char path[PATH_MAX];
    if (snprintf(path, sizeof path, "%s.%x-%lx.part", draft->destination, (unsigned)gettid(), now.tv_nsec) >=
        PATH_MAX)
        return ENAMETOOLONG;
    int file = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (file < 0) return errno;
    memcpy(draft->path, path, strlen(path) + 1);
    if (exists) fchmod(file, old.st_mode & 0777);
    return write_and_close(file, new->data, new->size);
}

int files_replace(int count, const NewFile *files, const char **failed) {
    Draft *drafts = calloc((size_t)count + 1, sizeof(Draft));
    int error = drafts ? 0 : ENOMEM;
    *failed = count ? files->path : "";
    for (int i = 0; i < count && !error; i++) {
        *failed = files[i].path;
        error = write_draft(&files[i], &drafts[i]);
    }
    for (int i = 0; drafts && i < count; i++) {
        if (!*drafts[i].path) continue;
        if (!error && rename(drafts[i].path, drafts[i].destination) != 0) {
            error = errno;
            *failed = files[i].path;
        }
        if (error) unlink(drafts[i].path);
    }
    free(drafts);
    return error;
}

int file_replace(const char *path, const void *data, size_t size) {
    return files_replace(1, &(NewFile){path, data, size}, &path);
}

static int read_open_file(int file, size_t limit, char **data, size_t *size) {
    struct stat status;
    if (fstat(file, &status) != 0) return errno;
    if (!S_ISREG(status.st_mode)) return S_ISDIR(status.st_mode) ? EISDIR : EINVAL;
    if ((size_t)status.st_size > limit) return EFBIG;
    char *bytes = malloc((size_t)status.st_size + 1);
    if (!bytes) return ENOMEM;
    size_t have = 0;
    for (ssize_t got = 1; have < (size_t)status.st_size && got > 0; have += got > 0 ? (size_t)got : 0)
        got = TEMP_FAILURE_RETRY(read(file, bytes + have, (size_t)status.st_size - have));
    if (have < (size_t)status.st_size) {
        free(bytes);
        return EIO;
    }
    bytes[have] = '\0';
    *data = bytes;
    *size = have;
    return 0;
}

int file_read(const char *path, size_t limit, char **data, size_t *size) {
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0) return errno;
    int error = read_open_file(file, limit, data, size);
    close(file);
    return error;
}

int make_folders(const char *path, unsigned mode) {
    char parent[PATH_MAX];
    if (snprintf(parent, sizeof parent, "%s", path) >= PATH_MAX) return ENAMETOOLONG;
    for (char *slash = parent; *slash && (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        mkdir(parent, mode);
        *slash = '/';
    }
    return mkdir(path, mode) == 0 || errno == EEXIST ? 0 : errno;
}
