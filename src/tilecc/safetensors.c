// The safetensors format: the size of a JSON header, that header, and the tensors' bytes.
#include "tilecc/tensor_file.h"

#include <cjson/cJSON.h>
#include <string.h>

enum { SIZE_BYTES = 8, MAX_HEADER_BYTES = 100000000, KEYS_LISTED = 8 };

static const char *const type_names[DT_COUNT] = {
    [DT_BOOL] = "BOOL",      [DT_I8] = "I8",     [DT_I16] = "I16",        [DT_I32] = "I32",
    [DT_I64] = "I64",        [DT_U8] = "U8",     [DT_U16] = "U16",        [DT_U32] = "U32",
    [DT_U64] = "U64",        [DT_F4E2M1] = "F4", [DT_F8E4M3] = "F8_E4M3", [DT_F8E5M2] = "F8_E5M2",
    [DT_F8E8M0] = "F8_E8M0", [DT_F16] = "F16",   [DT_BF16] = "BF16",      [DT_F32] = "F32",
    [DT_F64] = "F64",
};

static void delete_json(void *json) { cJSON_Delete(json); }

static bool is_metadata(const cJSON *entry) { return strcmp(entry->string, "__metadata__") == 0; }

static const cJSON *find_entry(Context *context, const FileBytes *file, const cJSON *header, const char *key,
                               const char *default_key) {
    const char *wanted = key ? key : default_key;
    const cJSON *found = NULL, *last = NULL;
    Text keys = {.context = context};
    int count = 0;
    for (const cJSON *entry = header->child; entry; entry = entry->next) {
        if (is_metadata(entry)) continue;
        if (strcmp(entry->string, wanted) == 0) {
            if (found) file_error(context, file, "it has two tensors called '%s'", wanted);
            found = entry;
        }
        last = entry;
        if (count <= KEYS_LISTED)
            text_printf(&keys, "%s%.80s", count ? ", " : "", count < KEYS_LISTED ? entry->string : "...");
        count++;
    }
    if (found) return found;
    if (!count) file_error(context, file, "it holds no tensor");
    if (!key && count == 1) return last;
    if (!key) file_error(context, file, "add :KEY to choose among its tensors: %s", text_string(&keys));
    file_error(context, file, "it has no tensor '%s', only %s", key, text_string(&keys));
}

// Gives how many there are, or -1 if it is not a list of at most `limit` counts.
static int read_counts(const cJSON *entry, const char *field, int limit, int64_t *counts) {
    const double largest_exact = 0x1p53;
    const cJSON *list = cJSON_GetObjectItemCaseSensitive(entry, field);
    if (!cJSON_IsArray(list)) return -1;
    int count = 0;
    for (const cJSON *item = list->child; item; item = item->next) {
        double number = item->valuedouble;
        if (count == limit || !cJSON_IsNumber(item) || !(number >= 0 && number <= largest_exact)) return -1;
        counts[count] = (int64_t)number;
        if ((double)counts[count++] != number) return -1;
    }
    return count;
}

static DType entry_type(Context *context, const FileBytes *file, const cJSON *entry) {
    const char *name = cJSON_GetStringValue(cJSON_GetObjectItemCaseSensitive(entry, "dtype"));
    if (!name) file_error(context, file, "'%s' has no dtype", entry->string);
    for (int dtype = 0; dtype < DT_COUNT; dtype++)
        if (type_names[dtype] && strcmp(type_names[dtype], name) == 0) return (DType)dtype;
    file_error(context, file, "'%s' holds %.40s, which is not a type of Tile's", entry->string, name);
}

static const cJSON *read_header(Context *context, const FileBytes *file, size_t *data_start) {
    static const char POINTER_FILE[] = "version https://git-lfs";
    if (file->size == 0) file_error(context, file, "it is empty");
    if (file->size >= sizeof POINTER_FILE && memcmp(file->data, POINTER_FILE, sizeof POINTER_FILE - 1) == 0)
        file_error(context, file, "it is a Git LFS pointer, not the data");
    uint64_t size = file->size < SIZE_BYTES ? 0 : scalar_load(DT_U64, file->data, 0);
    if (size > MAX_HEADER_BYTES) file_error(context, file, "it is not a safetensors file");
    *data_start = SIZE_BYTES + size;
    if (file->size < *data_start) file_error(context, file, "it is cut off within its header");
    cJSON *header = cJSON_ParseWithLength((const char *)file->data + SIZE_BYTES, size);
    context_defer(context, delete_json, header);
    if (!cJSON_IsObject(header)) file_error(context, file, "its header is not a JSON object");
    return header;
}

HostTensor safetensors_decode(Context *context, const FileBytes *file, const char *key,
                              const char *default_key) {
    size_t start;
    const cJSON *entry = find_entry(context, file, read_header(context, file, &start), key, default_key);
    int64_t lengths[MAX_RANK], offsets[2];
    int rank = read_counts(entry, "shape", MAX_RANK, lengths);
    if (rank < 0)
        file_error(context, file, "the shape of '%s' is malformed, or has over %d axes", entry->string,
                   MAX_RANK);
    HostTensor layout = host_tensor_layout(entry_type(context, file, entry), rank, lengths);
    if (read_counts(entry, "data_offsets", 2, offsets) != 2 || offsets[1] < offsets[0] ||
        (size_t)(offsets[1] - offsets[0]) != host_tensor_bytes(&layout))
        file_error(context, file, "the offsets of '%s' do not fit its shape", entry->string);
    if ((size_t)offsets[1] > file->size - start)
        file_error(context, file, "it is cut off before the end of '%s'", entry->string);
    return tensor_from_bytes(context, layout, file->data + start + offsets[0]);
}

// Names are numbers and identifiers, so none needs an escape.
static void describe(Text *header, const NamedTensor *named, size_t offset) {
    const HostTensor *tensor = &named->tensor;
    const char *type = type_names[tensor->dtype == DT_TF32 ? DT_F32 : tensor->dtype];
    REQUIRE(header->context, type);
    text_printf(header, "%s\"%s\":{\"dtype\":\"%s\",\"shape\":[", header->size > 1 ? "," : "", named->name,
                type);
    for (int axis = 0; axis < tensor->rank; axis++)
        text_printf(header, "%s%lld", axis ? "," : "", (long long)tensor->lengths[axis]);
    text_printf(header, "],\"data_offsets\":[%zu,%zu]}", offset, offset + host_tensor_bytes(tensor));
}

// The widest types come first, so that every tensor is aligned with no gaps between them.
void safetensors_encode(Text *bytes, const NamedTensors *tensors) {
    NamedTensors ordered = {0};
    for (int width = SIZE_BYTES; width; width /= 2)
        FOR_EACH(named, *tensors) {
            if (dtype_bytes(named->tensor.dtype) == width) PUSH(bytes->context, ordered, *named);
        }
    Text header = {.context = bytes->context};
    size_t offset = 0;
    text_printf(&header, "{");
    FOR_EACH(named, ordered) {
        describe(&header, named, offset);
        offset += host_tensor_bytes(&named->tensor);
    }
    text_printf(&header, "}");
    while (header.size % SIZE_BYTES) text_printf(&header, " ");
    uint64_t size = header.size;
    text_append(bytes, (const char *)&size, sizeof size);
    text_append(bytes, header.data, header.size);
    FOR_EACH(named, ordered) text_append(bytes, named->tensor.data, host_tensor_bytes(&named->tensor));
}
