// NumPy's .npy format, versions 1 to 3: a magic string, a Python dictionary as text, and the elements.
#include "tilecc/tensor_file.h"

#include <string.h>

static const char MAGIC[] = "\x93NUMPY";
enum { MAGIC_BYTES = sizeof MAGIC - 1, VERSION_BYTES = 2, HEADER_ALIGNMENT = 64 };

static const char *const type_codes[DT_COUNT] = {
    [DT_BOOL] = "b1", [DT_I8] = "i1",  [DT_I16] = "i2", [DT_I32] = "i4", [DT_I64] = "i8", [DT_U8] = "u1",
    [DT_U16] = "u2",  [DT_U32] = "u4", [DT_U64] = "u8", [DT_F16] = "f2", [DT_F32] = "f4", [DT_F64] = "f8",
};

bool npy_has_type(DType dtype) { return type_codes[dtype] != NULL; }

typedef struct Header {
    Context *context;
    const FileBytes *file;
    const char *next; // in a NUL-terminated copy
    const char *type;
    bool has_shape, is_fortran;
    int rank;
    int64_t lengths[MAX_RANK];
} Header;

static _Noreturn void malformed(const Header *header) {
    file_error(header->context, header->file, "its .npy header is malformed");
}

static bool take(Header *header, const char *word) {
    header->next += strspn(header->next, " \t\r\n");
    if (strncmp(header->next, word, strlen(word)) != 0) return false;
    header->next += strlen(word);
    return true;
}

static const char *take_string(Header *header) {
    if (!take(header, "'") && !take(header, "\"")) malformed(header);
    const char *start = header->next, *end = start;
    for (; *end != start[-1]; end++)
        if (*end < ' ' || *end > '~') malformed(header);
    header->next = end + 1;
    return context_strndup(header->context, start, (size_t)(end - start));
}

static int64_t take_length(Header *header) {
    int64_t length = 0;
    if (*header->next < '0' || *header->next > '9') malformed(header);
    for (; *header->next >= '0' && *header->next <= '9'; header->next++) {
        if (length >= INT64_MAX / 10) malformed(header);
        length = 10 * length + (*header->next - '0');
    }
    take(header, "L"); // Python 2 wrote long integers so
    return length;
}

static void take_shape(Header *header) {
    if (header->has_shape || !take(header, "(")) malformed(header);
    header->has_shape = true;
    while (!take(header, ")")) {
        if (header->rank == MAX_RANK)
            file_error(header->context, header->file, "it has over %d axes", MAX_RANK);
        header->lengths[header->rank++] = take_length(header);
        if (!take(header, ",") && *header->next != ')') malformed(header);
    }
}

static void take_dictionary(Header *header) {
    if (!take(header, "{")) malformed(header);
    while (!take(header, "}")) {
        const char *key = take_string(header);
        if (!take(header, ":")) malformed(header);
        if (strcmp(key, "descr") == 0) {
            if (take(header, "[")) file_error(header->context, header->file, "it holds records, not numbers");
            header->type = take_string(header);
        } else if (strcmp(key, "shape") == 0) {
            take_shape(header);
        } else {
            header->is_fortran = take(header, "True");
            if (strcmp(key, "fortran_order") != 0 || !(header->is_fortran || take(header, "False")))
                malformed(header);
        }
        if (!take(header, ",") && *header->next != '}') malformed(header);
    }
    if (!header->type || !header->has_shape) malformed(header);
}

static DType element_type(const Header *header) {
    const char *code = header->type + (*header->type && strchr("<>|=", *header->type));
    for (int dtype = 0; dtype < DT_COUNT; dtype++)
        if (type_codes[dtype] && strcmp(type_codes[dtype], code) == 0) return (DType)dtype;
    const char *kind = *code == 'O'   ? "pickled objects"
                       : *code == 'c' ? "complex numbers"
                       : *code == 'V' ? "raw bytes; save bf16 and 8-bit floats as f32, or in safetensors"
                                      : "not a type of Tile's";
    file_error(header->context, header->file, "its elements, '%s', are %s", header->type, kind);
}

// Gives the offset of the elements.
static size_t read_header(Header *header) {
    const FileBytes *file = header->file;
    Context *context = header->context;
    if (file->size == 0) file_error(context, file, "it is empty");
    if (file->size >= 2 && memcmp(file->data, "PK", 2) == 0)
        file_error(context, file, "it is a zip archive (.npz or a PyTorch pickle), not a .npy file");
    if (memcmp(file->data, MAGIC, file->size < MAGIC_BYTES ? file->size : MAGIC_BYTES) != 0)
        file_error(context, file, "it is not a .npy file");
    int version = file->size > MAGIC_BYTES ? file->data[MAGIC_BYTES] : 1;
    if (version < 1 || version > 3)
        file_error(context, file, "it is .npy version %d, not 1, 2 or 3", version);
    DType size_type = version == 1 ? DT_U16 : DT_U32;
    size_t start = MAGIC_BYTES + VERSION_BYTES + (size_t)dtype_bytes(size_type);
    size_t size =
        file->size < start ? 0 : scalar_load(size_type, file->data + MAGIC_BYTES + VERSION_BYTES, 0);
    if (file->size < start + size) file_error(context, file, "it is cut off within its header");
    header->next = context_strndup(context, (const char *)file->data + start, size);
    take_dictionary(header);
    return start + size;
}

static void swap_bytes(const HostTensor *tensor) {
    size_t width = (size_t)dtype_bytes(tensor->dtype);
    uint8_t *end = (uint8_t *)tensor->data + host_tensor_bytes(tensor);
    for (uint8_t *element = tensor->data; element < end; element += width)
        for (size_t i = 0; i < width / 2; i++) {
            uint8_t low = element[i];
            element[i] = element[width - 1 - i];
            element[width - 1 - i] = low;
        }
}

HostTensor npy_decode(Context *context, const FileBytes *file) {
    Header header = {.context = context, .file = file};
    size_t start = read_header(&header);
    HostTensor layout = host_tensor_layout(element_type(&header), header.rank, header.lengths);
    size_t wanted = host_tensor_bytes(&layout), present = file->size - start;
    if (present < wanted)
        file_error(context, file, "it is cut off: it has %zu of its %zu bytes of data", present, wanted);
    if (present > wanted) file_error(context, file, "%zu more bytes follow its array", present - wanted);
    HostTensor tensor = tensor_from_bytes(context, layout, file->data + start);
    if (*header.type == '>') swap_bytes(&tensor);
    for (int axis = 0; header.is_fortran && wanted && axis < tensor.rank; axis++)
        tensor.strides[axis] = axis ? tensor.strides[axis - 1] * tensor.lengths[axis - 1] : 1;
    return tensor;
}

void npy_encode(Text *bytes, const HostTensor *tensor) {
    HostTensor stored = *tensor;
    if (!npy_has_type(tensor->dtype)) {
        stored = host_tensor_create(bytes->context, dtype_wide(tensor->dtype), tensor->rank, tensor->lengths);
        host_tensor_copy(&stored, tensor);
    }
    Text header = {.context = bytes->context};
    text_printf(&header, "{'descr': '%c%s', 'fortran_order': False, 'shape': (",
                dtype_bytes(stored.dtype) == 1 ? '|' : '<', type_codes[stored.dtype]);
    for (int axis = 0; axis < stored.rank; axis++)
        text_printf(&header, "%lld, ", (long long)stored.lengths[axis]);
    text_printf(&header, ")}");
    uint16_t size;
    while ((MAGIC_BYTES + VERSION_BYTES + sizeof size + header.size + 1) % HEADER_ALIGNMENT)
        text_printf(&header, " ");
    text_printf(&header, "\n");
    size = (uint16_t)header.size;
    text_append(bytes, MAGIC, MAGIC_BYTES);
    text_append(bytes, "\1\0", VERSION_BYTES);
    text_append(bytes, (const char *)&size, sizeof size);
    text_append(bytes, header.data, header.size);
    text_append(bytes, stored.data, host_tensor_bytes(&stored));
}
