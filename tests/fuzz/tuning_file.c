// Any bytes, taken as a tuning file, give tunings or a reason. What is read can be written and read again.
#include "libtile/tuning/tuning.h"

#include <stdlib.h>
#include <string.h>

typedef struct Input {
    Context *context;
    const char *text;
    size_t size;
} Input;

static void read_write_and_read(void *data) {
    const Input *input = data;
    Context *context = input->context;
    Tunings read, again;
    if (tunings_parse(context, context_strndup(context, input->text, input->size), &read)) return;
    FOR_EACH(tuning, read) tuning_choice_text(context, tuning);
    if (read.count) tunings_add(context, &read, &read.items[read.count - 1]);
    if (tunings_parse(context, tunings_text(context, &read), &again) || again.count != read.count) abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    Input input = {context_create(), (const char *)data, size};
    if (!context_run(input.context, read_write_and_read, &input)) abort();
    context_destroy(input.context);
    return 0;
}
