// Any bytes, taken as an experiment log, give experiments or an error. Experiments can be judged and
// reported.
#include "tilecc/log/log.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

typedef struct Input {
    Command command;
    int file;
} Input;

static void read_and_report(void *data) {
    Input *input = data;
    Context *context = input->command.context;
    input->command.log.path = context_format(context, "/proc/self/fd/%d", input->file);
    cJSON *experiments = log_read(&input->command, true);
    if (!experiments->child) return;
    context->unwind = NULL; // from here an error is a fault
    write_markdown(&(Text){.context = context}, experiments);
    write_svg(&(Text){.context = context}, experiments);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    Input input = {{.context = context_create()}, memfd_create("log", 0)};
    if (write(input.file, data, size) != (ssize_t)size) abort();
    context_run(input.command.context, read_and_report, &input);
    context_destroy(input.command.context);
    close(input.file);
    return 0;
}
