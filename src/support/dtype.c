#include "support/dtype.h"

#include <string.h>

static const struct {
    const char *name;
    DTypeClass kind;
    int bits;
    DType wide;
} table[DT_COUNT] = {
#define X(constant, name, kind, bits, wide) {name, CLASS_##kind, bits, DT_##wide},
    DTYPES(X)
#undef X
};

const char *dtype_name(DType dtype) { return table[dtype].name; }
DTypeClass dtype_class(DType dtype) { return table[dtype].kind; }
int dtype_bits(DType dtype) { return table[dtype].bits; }
DType dtype_wide(DType dtype) { return table[dtype].wide; }

bool dtype_from_name(const char *name, DType *dtype) {
    for (int i = 0; i < DT_COUNT; i++) {
        if (strcmp(table[i].name, name) != 0) continue;
        *dtype = (DType)i;
        return true;
    }
    return false;
}
