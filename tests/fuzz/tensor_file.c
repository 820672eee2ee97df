// Any bytes, read as a .npy and as a safetensors file, give a tensor or an error. A tensor that is written
// out again reads back the same.
#include "tilecc/tensor_file.h"

#include <stdlib.h>
#include <string.h>

typedef struct Input {
    Context *context;
    FileBytes file;
    bool is_npy;
} Input;

static HostTensor decode(const Input *input, const FileBytes *file) {
    return input->is_npy ? npy_decode(input->context, file)
                         : safetensors_decode(input->context, file, NULL, "x");
}

static void read_write_and_read(void *data) {
    const Input *input = data;
    HostTensor read = decode(input, &input->file);
    NamedTensor dense = {"x", host_tensor_create(input->context, read.dtype, read.rank, read.lengths)};
    host_tensor_copy(&dense.tensor, &read);
    Text bytes = {.context = input->context};
    if (input->is_npy)
        npy_encode(&bytes, &dense.tensor);
    else
        safetensors_encode(&bytes, &(NamedTensors){&dense, 1, 1});
    input->context->unwind = NULL; // from here an error is a fault
    HostTensor again = decode(input, &(FileBytes){"written", (const uint8_t *)bytes.data, bytes.size});
    if (again.dtype != read.dtype || memcmp(again.lengths, read.lengths, sizeof read.lengths) != 0 ||
        memcmp(again.data, dense.tensor.data, host_tensor_bytes(&read)) != 0)
        abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    for (int is_npy = 0; is_npy < 2; is_npy++) {
        Input input = {context_create(), {"input", data, size}, is_npy};
        context_run(input.context, read_write_and_read, &input);
        context_destroy(input.context);
    }
    return 0;
}
