// Greedy decoding with GPT-2, with a key/value cache. Every tensor operation is a kernel of gpt2.tile.
//
//     gpt2 gpt2.tile model.safetensors cpu|cuda COUNT TOKEN...
//
// It prints the COUNT tokens that follow the prompt. For the small model, "Hello, my dog is" is 15496 11 616
// 3290 318.
#include "checkpoint.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { HEAD_WIDTH = 64, MOST_LAYERS = 48, MOST_ARGUMENTS = 5, FIRST_TOKEN_WORD = 5 };

typedef struct Affine {
    Tensor weight, bias;
} Affine;

typedef struct Layer {
    Affine first_norm, qkv, mix, second_norm, expand, contract;
    Tensor cache;
} Layer;

// Device memory that only grows, so that decoding allocates nothing.
typedef struct Buffer {
    void *data;
    size_t bytes;
} Buffer;

typedef struct Model {
    tile_device device;
    tile_module *kernels;
    Tensor words, places;
    Layer layers[MOST_LAYERS];
    int layer_count;
    Affine last_norm;
    Buffer workspace, stream, other_stream, narrow, wide, token;
} Model;

static void check(tile_status status) {
    if (status) die("", tile_status_message(status));
}

static void *reserve(const Model *model, Buffer *buffer, size_t bytes) {
    if (bytes <= buffer->bytes) return buffer->data;
    check(tile_stream_wait(model->device, NULL));
    tile_memory_free(model->device, buffer->data);
    check(tile_memory_allocate(model->device, bytes, &buffer->data));
    buffer->bytes = bytes;
    return buffer->data;
}

// Launches a kernel on tensors, of which any may be NULL, and then one scalar, and gives its result in
// `place`.
static Tensor run(Model *model, const char *name, Buffer *place, int count, const Tensor *const *tensors,
                  tile_value scalar) {
    tile_kernel *kernel;
    check(tile_module_kernel(model->kernels, name, &kernel));
    tile_tensor views[MOST_ARGUMENTS];
    tile_value arguments[MOST_ARGUMENTS];
    for (int i = 0; i < count; i++) {
        const Tensor *tensor = tensors[i];
        if (tensor)
            views[i] =
                tile_tensor_of(tensor->data, model->device, tensor->dtype, tensor->rank, tensor->lengths);
        arguments[i] = tile_arg_tensor(tensor ? &views[i] : NULL);
    }
    arguments[count] = scalar;
    tile_call call = {.arguments = arguments, .argument_count = count + (scalar.kind != TILE_VALUE_DEFAULT)};

    tile_shape shape;
    check(tile_kernel_shapes(kernel, &call, &shape));
    Tensor result = {reserve(model, place, shape.bytes), shape.dtype, shape.rank, {0}};
    memcpy(result.lengths, shape.lengths, sizeof result.lengths[0] * (size_t)shape.rank);
    tile_tensor view = tile_tensor_of(result.data, model->device, result.dtype, result.rank, result.lengths);
    call.results = &view;
    call.result_count = 1;
    check(tile_kernel_prepare(kernel, &call, &call.workspace_bytes));
    call.workspace = reserve(model, &model->workspace, call.workspace_bytes);
    check(tile_kernel_launch(kernel, &call));
    return result;
}

#define TENSORS(...) \
    sizeof((const Tensor *[]){__VA_ARGS__}) / sizeof(Tensor *), (const Tensor *[]) { __VA_ARGS__ }

// Loading

static Tensor upload(const Model *model, const Checkpoint *checkpoint, const char *name, Buffer *place) {
    size_t bytes;
    Tensor on_host = checkpoint_tensor(checkpoint, name, &bytes), tensor = on_host;
    tensor.data = reserve(model, place, bytes);
    check(tile_memory_upload(model->device, tensor.data, on_host.data, bytes));
    return tensor;
}

static Affine load_affine(Model *model, const Checkpoint *checkpoint, int layer, const char *part) {
    char name[64];
    int end = layer < 0 ? sprintf(name, "%s.", part) : sprintf(name, "h.%d.%s.", layer, part);
    sprintf(name + end, "bias");
    Affine affine = {.bias = upload(model, checkpoint, name, &(Buffer){0})};
    sprintf(name + end, "weight");
    if (strncmp(part, "ln", 2) == 0) {
        affine.weight = upload(model, checkpoint, name, &(Buffer){0});
    } else {
        check(tile_stream_wait(model->device, NULL));
        Tensor stored = upload(model, checkpoint, name, &model->wide);
        affine.weight = run(model, "transpose", &(Buffer){0}, TENSORS(&stored), tile_arg_default());
    }
    return affine;
}

static void load_model(Model *model, const char *path, int64_t longest) {
    Checkpoint checkpoint = checkpoint_open(path);
    model->words = upload(model, &checkpoint, "wte.weight", &(Buffer){0});
    model->places = upload(model, &checkpoint, "wpe.weight", &(Buffer){0});
    if (longest > model->places.lengths[0]) die("the model cannot hold so many tokens", "");
    int64_t width = model->words.lengths[1];
    for (int i = 0; i < MOST_LAYERS; i++) {
        char name[64];
        sprintf(name, "h.%d.ln_1.weight", i);
        if (!checkpoint_has(&checkpoint, name)) break;
        Layer *layer = &model->layers[model->layer_count++];
        layer->first_norm = load_affine(model, &checkpoint, i, "ln_1");
        layer->qkv = load_affine(model, &checkpoint, i, "attn.c_attn");
        layer->mix = load_affine(model, &checkpoint, i, "attn.c_proj");
        layer->second_norm = load_affine(model, &checkpoint, i, "ln_2");
        layer->expand = load_affine(model, &checkpoint, i, "mlp.c_fc");
        layer->contract = load_affine(model, &checkpoint, i, "mlp.c_proj");
        void *cache = reserve(model, &(Buffer){0}, sizeof(float) * (size_t)(2 * longest * width));
        layer->cache = (Tensor){cache, TILE_F32, 4, {2, width / HEAD_WIDTH, longest, HEAD_WIDTH}};
    }
    model->last_norm = load_affine(model, &checkpoint, -1, "ln_f");
}

// Decoding

static Tensor norm(Model *model, Tensor x, const Affine *affine) {
    return run(model, "norm", &model->narrow, TENSORS(&x, &affine->weight, &affine->bias),
               tile_arg_default());
}

static Tensor linear(Model *model, Buffer *place, Tensor x, const Affine *affine, const Tensor *residual,
                     bool gelu) {
    return run(model, "linear", place, TENSORS(&x, &affine->weight, &affine->bias, residual),
               tile_arg_bool(gelu));
}

static Tensor apply_layer(Model *model, const Layer *layer, Tensor x, int64_t start) {
    int64_t count = x.lengths[0], width = x.lengths[1];
    Tensor qkv = linear(model, &model->wide, norm(model, x, &layer->first_norm), &layer->qkv, NULL, false);
    Tensor heads = {qkv.data, TILE_F32, 4, {count, 3, width / HEAD_WIDTH, HEAD_WIDTH}};
    Tensor attended =
        run(model, "attend", &model->narrow, TENSORS(&heads, &layer->cache), tile_arg_int(start));
    Tensor joined = {attended.data, TILE_F32, 2, {count, width}};
    x = linear(model, &model->other_stream, joined, &layer->mix, &x, false);
    Tensor hidden =
        linear(model, &model->wide, norm(model, x, &layer->second_norm), &layer->expand, NULL, true);
    return linear(model, &model->stream, hidden, &layer->contract, &x, false);
}

// Takes the tokens that follow `start` earlier ones, and gives the next, which stays on the device.
static Tensor predict(Model *model, Tensor tokens, int64_t start) {
    Tensor x = run(model, "embed", &model->stream, TENSORS(&tokens, &model->words, &model->places),
                   tile_arg_int(start));
    for (int i = 0; i < model->layer_count; i++) x = apply_layer(model, &model->layers[i], x, start);
    x = norm(model, x, &model->last_norm);
    Tensor scores = run(model, "score_words", &model->wide, TENSORS(&x, &model->words), tile_arg_default());
    return run(model, "choose", &model->token, TENSORS(&scores), tile_arg_default());
}

static int32_t number_below(const char *word, int64_t limit) {
    char *end;
    long number = strtol(word, &end, 10);
    if (end == word || *end || number < 0 || number >= limit) die("this number is out of range: ", word);
    return (int32_t)number;
}

static Tensor upload_prompt(Model *model, int count, char **words) {
    int32_t ids[count];
    for (int i = 0; i < count; i++) ids[i] = number_below(words[i], model->words.lengths[0]);
    Tensor tokens = {reserve(model, &model->token, sizeof ids), TILE_I32, 1, {count}};
    check(tile_memory_upload(model->device, tokens.data, ids, sizeof ids));
    return tokens;
}

static double milliseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec * 1e-6;
}

int main(int count, char **words) {
    static Model model;
    if (count <= FIRST_TOKEN_WORD || (strcmp(words[3], "cpu") != 0 && strcmp(words[3], "cuda") != 0))
        die("usage: ", "gpt2 gpt2.tile model.safetensors cpu|cuda COUNT TOKEN...");
    int wanted = number_below(words[4], INT16_MAX), given = count - FIRST_TOKEN_WORD;
    model.device = tile_device_of(strcmp(words[3], "cuda") == 0 ? TILE_CUDA : TILE_CPU, 0);
    check(tile_module_load(words[1], NULL, &model.kernels));
    load_model(&model, words[2], given + wanted);

    // The first two steps compile kernels: for the prompt, and for one token.
    enum { UNTIMED_STEPS = 2 };
    double warm = 0;
    Tensor tokens = upload_prompt(&model, given, words + FIRST_TOKEN_WORD);
    for (int step = 0; step < wanted; step++) {
        if (step == UNTIMED_STEPS) warm = milliseconds();
        tokens = predict(&model, tokens, step ? given + step - 1 : 0);
        int32_t token;
        check(tile_memory_download(model.device, &token, tokens.data, sizeof token));
        printf("%d%c", token, step + 1 < wanted ? ' ' : '\n');
        fflush(stdout);
    }
    if (wanted > UNTIMED_STEPS)
        fprintf(stderr, "%.3f ms for each token\n", (milliseconds() - warm) / (wanted - UNTIMED_STEPS));
    tile_module_free(model.kernels);
    return 0;
}
