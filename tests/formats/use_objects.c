// Calls the recorded objects at sizes that reach each of their variants, and counts the wrong elements.
#include "decay.h"
#include "product.h"

#include <stdio.h>
#include <stdlib.h>

enum { MOST = 512 * 512 };

static void check(tile_status status) {
    if (!status) return;
    puts(tile_status_message(status));
    exit(1);
}

static tile_tensor upload(const void *data, tile_dtype dtype, int rank, const int64_t *lengths) {
    tile_tensor tensor = tile_tensor_of(NULL, tile_device_of(DEVICE, 0), dtype, rank, lengths);
    check(tile_memory_allocate(tensor.device, MOST * sizeof(float), &tensor.data));
    check(tile_memory_upload(tensor.device, tensor.data, data, MOST * sizeof(float)));
    return tensor;
}

static float values[MOST], results[MOST];
static uint16_t narrow[2 * MOST];
static int32_t counts[MOST];

static int try_product(int64_t rows, int64_t columns, int64_t depth, int64_t step) {
    int64_t left[] = {rows, depth}, right[] = {depth, columns}, strides[] = {step * depth, step};
    tile_tensor a = upload(narrow, TILE_BF16, 2, left), b = upload(narrow, TILE_BF16, 2, right);
    a.strides = strides;
    tile_shape shape;
    check(product_product_shapes(&a, &b, &shape));
    tile_tensor c = upload(values, shape.dtype, shape.rank, shape.lengths);
    size_t bytes;
    void *workspace;
    check(product_product_prepare(&a, &b, &c, &bytes));
    check(tile_memory_allocate(a.device, bytes, &workspace));
    check(product_product_launch(&a, &b, &c, workspace, bytes, NULL));
    check(tile_memory_download(a.device, results, c.data, shape.bytes));
    int wrong = 0;
    for (int64_t i = 0; i < rows * columns; i++) {
        float sum = 0;
        for (int64_t k = 0; k < depth; k++)
            sum += values[step * (i / columns * depth + k)] * values[k * columns + i % columns];
        wrong += results[i] != sum;
    }
    return wrong;
}

static int try_decay(int64_t rows, int64_t columns, bool has_bias) {
    int64_t lengths[] = {rows, columns};
    tile_tensor x = upload(values, TILE_F32, 2, lengths), y = upload(values, TILE_F32, 2, lengths);
    tile_tensor calls = upload(counts, TILE_I32, 1, lengths), row = upload(values, TILE_F32, 1, lengths + 1);
    const tile_tensor *bias = has_bias ? &row : NULL;
    int32_t before = counts[0];
    size_t bytes;
    void *workspace;
    check(decay_decay_prepare(&x, &calls, 2, bias, 2, &y, &bytes));
    check(tile_memory_allocate(x.device, bytes, &workspace));
    check(decay_decay_launch(&x, &calls, 2, bias, 2, &y, workspace, bytes, NULL));
    check(tile_memory_download(x.device, results, y.data, (size_t)(rows * columns) * sizeof(float)));
    check(tile_memory_download(x.device, counts, calls.data, sizeof(int32_t)));
    int wrong = counts[0] != before + 1;
    for (int64_t i = 0; i < rows * columns; i++) {
        float top = 0;
        for (int64_t k = i % columns; k < rows * columns; k += columns)
            top = values[k] > top ? values[k] : top;
        wrong += results[i] != (values[i] - top) * 0.75F + (has_bias ? values[i % columns] : 0);
    }
    tile_status refusal = decay_decay_launch(&x, &calls, -1, bias, 2, &y, workspace, bytes, NULL);
    puts(tile_status_message(refusal));
    tile_status_free(refusal);
    return wrong;
}

int main(void) {
    for (int i = 0; i < MOST; i++) {
        union {
            float real;
            uint32_t bits;
        } value = {values[i] = (float)(i % 23)};
        narrow[i] = (uint16_t)(value.bits >> 16);
    }
    int wrong = try_product(512, 512, 256, 1) + try_product(24, 40, 72, 1) + try_product(7, 33, 19, 2);
    printf("%d wrong\n", wrong + try_decay(200, 300, true) + try_decay(3, 37, false));
    return 0;
}
