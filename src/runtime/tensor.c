#include "runtime/tensor.h"

#include "support/integers.h"

#include <stdio.h>

enum {
    DL_INT,
    DL_UINT,
    DL_FLOAT,
    DL_BFLOAT = 4,
    DL_BOOL = 6,
    DL_E4M3 = 10,
    DL_E5M2 = 12,
    DL_E8M0 = 14,
    DL_E2M1 = 17
};

#define X(constant, name, kind, bits, wide) \
    _Static_assert((int)TILE_##constant == (int)DT_##constant, "tile.h numbers the types as dtype.h does");
DTYPES(X)
#undef X

static uint8_t dlpack_code(DType dtype) {
    static const uint8_t by_class[] = {DL_BOOL, DL_INT, DL_UINT, DL_FLOAT};
    switch (dtype) {
    case DT_BF16: return DL_BFLOAT;
    case DT_F8E4M3: return DL_E4M3;
    case DT_F8E5M2: return DL_E5M2;
    case DT_F8E8M0: return DL_E8M0;
    case DT_F4E2M1: return DL_E2M1;
    default: return by_class[dtype_class(dtype)];
    }
}

const char *tile_dtype_name(tile_dtype dtype) {
    return (unsigned)dtype < DT_COUNT ? dtype_name((DType)dtype) : NULL;
}

tile_element tile_dtype_element(tile_dtype dtype) {
    if ((unsigned)dtype >= DT_COUNT) return (tile_element){0};
    return (tile_element){dlpack_code((DType)dtype), (uint8_t)dtype_bits((DType)dtype), 1};
}

bool dtype_of_element(tile_element element, DType *dtype) {
    for (int i = DT_COUNT - 1; i >= 0; i--) {
        if (!same_element(tile_dtype_element((tile_dtype)i), element)) continue;
        *dtype = (DType)i;
        return true;
    }
    return false;
}

bool contiguous_bytes(DType dtype, int rank, const int64_t *lengths, size_t *bytes) {
    int64_t bits = dtype_bits(dtype);
    bool overflows = false, empty = false;
    for (int axis = 0; axis < rank; axis++) {
        overflows |= __builtin_mul_overflow(bits, lengths[axis], &bits);
        empty |= lengths[axis] <= 0;
    }
    *bytes = empty || overflows ? 0 : (size_t)ceil_div(bits, 8);
    return empty || !overflows;
}

const char *lengths_text(char text[LENGTHS_TEXT_BYTES], int rank, const int64_t *lengths) {
    int size = snprintf(text, LENGTHS_TEXT_BYTES, "[");
    for (int axis = 0; axis < rank && axis < TILE_MAX_RANK; axis++)
        size += snprintf(text + size, (size_t)(LENGTHS_TEXT_BYTES - size), "%s%lld", axis ? ", " : "",
                         (long long)lengths[axis]);
    snprintf(text + size, (size_t)(LENGTHS_TEXT_BYTES - size), "]");
    return text;
}

const char *device_text(char text[NAME_TEXT_BYTES], tile_device device) {
    if (device.device_type == TILE_CPU) return "cpu";
    if (device.device_type == TILE_CUDA || device.device_type == TILE_HIP)
        snprintf(text, NAME_TEXT_BYTES, "%s:%d", device.device_type == TILE_CUDA ? "cuda" : "hip",
                 device.device_id);
    else
        snprintf(text, NAME_TEXT_BYTES, "DLPack device type %d", device.device_type);
    return text;
}

const char *element_text(char text[NAME_TEXT_BYTES], tile_element element) {
    DType dtype;
    if (dtype_of_element(element, &dtype)) return dtype_name(dtype);
    snprintf(text, NAME_TEXT_BYTES, "DLPack type %d (%d bits, %d lanes)", element.code, element.bits,
             element.lanes);
    return text;
}
