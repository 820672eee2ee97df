#include "tilecc/inputs.h"

#include "runtime/placement.h"

#include <math.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { ALIGNMENT = 64, LARGE_ALIGNMENT = 256, LARGE_BYTES = 1 << 20 };
enum { POISON_BYTE = 0xFF, SMALL_INTEGER = 100 };
enum { TABLE_BITS = 14, TABLE_SIZE = 1 << TABLE_BITS };

typedef struct Pages {
    uint8_t *start;
    size_t size;
} Pages;

static void unmap_pages(void *data) {
    const Pages *pages = data;
    if (pages->start) munmap(pages->start, pages->size);
}

// Zeroed memory that ends at pages which cannot be touched. The guards are wide, since a read that is a few
// rows off would jump a single page.
static uint8_t *guarded_block(Context *context, size_t size) {
    const size_t guard = (size_t)1 << 24, page = (size_t)sysconf(_SC_PAGESIZE);
    size_t usable = (size + page - 1) / page * page;
    Pages *pages = NEW(context, Pages);
    context_defer(context, unmap_pages, pages);
    uint8_t *start = MAP_FAILED;
    if (size < SIZE_MAX / 2)
        start = mmap(NULL, usable + 2 * guard, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start != MAP_FAILED) *pages = (Pages){start, usable + 2 * guard};
    if (start == MAP_FAILED || mprotect(start + guard, usable, PROT_READ | PROT_WRITE) != 0)
        report_fatal(context, NO_LOCATION, "there is no memory for a tensor of %.3g bytes", (double)size);
    return start + guard + usable - size;
}

// A large tensor may be timed, so it is aligned as a GPU allocator would align it.
static size_t aligned_size(size_t size) {
    size_t alignment = size < LARGE_BYTES ? ALIGNMENT : LARGE_ALIGNMENT;
    return size > SIZE_MAX / 2 ? size : size + (-size & (alignment - 1));
}

HostTensor aligned_tensor(Context *context, DType dtype, int rank, const int64_t *lengths) {
    HostTensor tensor = host_tensor_layout(dtype, rank, lengths);
    tensor.data = guarded_block(context, aligned_size(host_tensor_bytes(&tensor)));
    return tensor;
}

// SplitMix64.
static uint64_t next_random(uint64_t *state) {
    uint64_t bits = *state += 0x9E3779B97F4A7C15u;
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9u;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EBu;
    return bits ^ bits >> 31;
}

uint64_t seed_from_name(const char *name) {
    uint64_t seed = 0;
    for (; *name; name++) {
        seed += (uint8_t)*name;
        seed = next_random(&seed);
    }
    return seed >> 1;
}

static Scalar random_normal(DType dtype, uint64_t *state) {
    double uniform = (double)((next_random(state) >> 11) + 1) * 0x1p-53;
    double angle = (double)(next_random(state) >> 11) * 0x1p-53 * 2 * M_PI;
    double normal = sqrt(-2 * log(uniform)) * cos(angle);
    return scalar_from_double(dtype, dtype == DT_F8E8M0 ? exp2(normal) : normal);
}

// A benchmark's inputs are too large to draw one by one. They come from a table, with fresh low bits.
static void fill_from_table(const HostTensor *tensor, int64_t count, uint64_t *state) {
    static const int fresh_bits[DT_COUNT] = {[DT_F32] = 16, [DT_F64] = 45};
    Scalar table[TABLE_SIZE], fresh = ((Scalar)1 << fresh_bits[tensor->dtype]) - 1;
    for (int i = 0; i < TABLE_SIZE; i++) table[i] = random_normal(tensor->dtype, state);
    for (int64_t i = 0; i < count; i++) {
        uint64_t bits = next_random(state);
        scalar_store(tensor->dtype, tensor->data, i, table[bits >> (64 - TABLE_BITS)] ^ (bits & fresh));
    }
}

static Scalar random_element(DType dtype, uint64_t *state) {
    if (dtype_is_float(dtype)) return random_normal(dtype, state);
    uint64_t bits = next_random(state);
    if (dtype == DT_I32 || dtype == DT_I64) return bits % (2 * SMALL_INTEGER + 1) - SMALL_INTEGER;
    return dtype == DT_BOOL ? bits & 1 : bits;
}

void fill_random(const HostTensor *contiguous, uint64_t seed) {
    DType dtype = contiguous->dtype;
    int64_t count = host_tensor_count(contiguous);
    if (dtype_is_float(dtype) && count > (int64_t)2 * TABLE_SIZE) {
        fill_from_table(contiguous, count, &seed);
        return;
    }
    for (int64_t i = 0; i < count; i++)
        scalar_store(dtype, contiguous->data, i, random_element(dtype, &seed));
}

typedef enum Arrangement {
    DENSE,
    MISALIGNED,
    AT_THE_GUARD,
    ODD_ROWS,
    PADDED_ROWS,
    STEPPED,
    TRANSPOSED,
    REVERSED
} Arrangement;

static void arrange_strides(HostTensor *tensor, Arrangement arrangement) {
    int last = tensor->rank - 1;
    int64_t stride = arrangement == STEPPED ? 2 : 1;
    for (int place = last; place >= 0; place--) {
        int axis = arrangement == TRANSPOSED && last > 0 && place >= last - 1 ? 2 * last - 1 - place : place;
        tensor->strides[axis] = arrangement == REVERSED && (axis == 0 || axis == last) ? -stride : stride;
        stride *= tensor->lengths[axis];
        if (place == last && arrangement == ODD_ROWS) stride += 1 + stride % 2;
        if (place == last && arrangement == PADDED_ROWS) stride += 16 - stride % 16;
    }
}

Placed place_tensor(Context *context, const char *name, const HostTensor *tensor, uint64_t seed) {
    Arrangement arrangement = DENSE;
    if (seed && dtype_bits(tensor->dtype) >= 8) arrangement = MISALIGNED + next_random(&seed) % REVERSED;
    Placed placed = {.name = name, .tensor = *tensor};
    arrange_strides(&placed.tensor, arrangement);
    Extent extent = placement_extent(
        &(Placement){0, dtype_bits(tensor->dtype), tensor->rank, tensor->lengths, placed.tensor.strides});
    bool misaligns = arrangement == MISALIGNED || arrangement == ODD_ROWS;
    size_t before = ALIGNMENT + (misaligns ? (size_t)dtype_bytes(tensor->dtype) : 0);
    placed.block_size = before + (size_t)(extent.high - extent.low);
    if (arrangement != AT_THE_GUARD) placed.block_size = aligned_size(placed.block_size);
    placed.block = memset(guarded_block(context, placed.block_size), POISON_BYTE, placed.block_size);
    placed.tensor.data = placed.block + before - extent.low;
    host_tensor_copy(&placed.tensor, tensor);
    return placed;
}

bool padding_is_intact(const Placed *placed) {
    Scalar poison = ~(Scalar)0;
    HostTensor everywhere = placed->tensor;
    memset(everywhere.strides, 0, sizeof everywhere.strides);
    everywhere.data = &poison;
    HostTensor own = placed->tensor;
    if (own.dtype == DT_BOOL) own.dtype = everywhere.dtype = DT_U8;
    host_tensor_copy(&own, &everywhere);
    for (size_t i = 0; i < placed->block_size; i++)
        if (placed->block[i] != POISON_BYTE) return false;
    return true;
}
