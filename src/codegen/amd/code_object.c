#include "codegen/amd/code_object.h"

#include "support/integers.h"

#include <elf.h>
#include <string.h>

enum { METADATA_NOTE = 32, FIRST_VERSION = 2 };

typedef struct Reader {
    Context *context;
    Bytes rest;
} Reader;

typedef enum ItemKind { ITEM_NUMBER, ITEM_STRING, ITEM_ARRAY, ITEM_MAP } ItemKind;

// The head of a MessagePack value. The elements of an array or a map follow it.
typedef struct Item {
    ItemKind kind;
    uint64_t count; // or a number's value
    const char *text;
} Item;

static Bytes slice(Context *context, Bytes bytes, uint64_t offset, uint64_t size) {
    if (offset > bytes.size || size > bytes.size - offset)
        report_fatal(context, NO_LOCATION, "the code object is cut short");
    return (Bytes){bytes.data + offset, size};
}

static const uint8_t *take_bytes(Reader *reader, uint64_t size) {
    Bytes taken = slice(reader->context, reader->rest, 0, size);
    reader->rest = (Bytes){taken.data + size, reader->rest.size - size};
    return taken.data;
}

static uint64_t take_big_endian(Reader *reader, int size) {
    uint64_t value = 0;
    while (size--) value = value << 8 | *take_bytes(reader, 1);
    return value;
}

static Item read_head(Reader *reader) {
    uint64_t tag = *take_bytes(reader, 1);
    if (tag < 0x80) return (Item){ITEM_NUMBER, tag, NULL};
    if (tag < 0xA0) return (Item){tag < 0x90 ? ITEM_MAP : ITEM_ARRAY, tag & 0xF, NULL};
    if (tag < 0xC0) return (Item){ITEM_STRING, tag & 0x1F, NULL};
    if (tag == 0xC2 || tag == 0xC3) return (Item){ITEM_NUMBER, tag & 1, NULL};
    if (tag >= 0xCC && tag <= 0xD3) return (Item){ITEM_NUMBER, take_big_endian(reader, 1 << (tag & 3)), NULL};
    if (tag >= 0xD9 && tag <= 0xDB)
        return (Item){ITEM_STRING, take_big_endian(reader, 1 << (tag - 0xD9)), NULL};
    if (tag >= 0xDC && tag <= 0xDF)
        return (Item){tag < 0xDE ? ITEM_ARRAY : ITEM_MAP, take_big_endian(reader, 2 << (tag & 1)), NULL};
    report_fatal(reader->context, NO_LOCATION, "the code object's metadata is malformed");
}

static Item read_item(Reader *reader) {
    Item item = read_head(reader);
    item.text =
        item.kind == ITEM_STRING
            ? context_strndup(reader->context, (const char *)take_bytes(reader, item.count), item.count)
            : "";
    return item;
}

static void skip_value(Reader *reader) {
    for (uint64_t left = 1; left; left--) {
        Item item = read_item(reader);
        left += item.kind == ITEM_MAP ? 2 * item.count : item.kind == ITEM_ARRAY ? item.count : 0;
    }
}

#define FOR_EACH_ENTRY(reader) for (uint64_t left = read_item(reader).count; left; left--)

static CodeArgument read_argument(Reader *reader) {
    CodeArgument argument = {0};
    FOR_EACH_ENTRY(reader) {
        const char *key = read_item(reader).text;
        if (strcmp(key, ".offset") == 0)
            argument.offset = (int64_t)read_item(reader).count;
        else if (strcmp(key, ".size") == 0)
            argument.size = (int64_t)read_item(reader).count;
        else if (strcmp(key, ".value_kind") == 0)
            argument.hidden = strncmp(read_item(reader).text, "hidden", strlen("hidden")) == 0;
        else
            skip_value(reader);
    }
    return argument;
}

static int64_t *numeric_field(CodeKernel *kernel, const char *key) {
    const struct {
        const char *key;
        int64_t *field;
    } fields[] = {{".kernarg_segment_size", &kernel->argument_bytes},
                  {".group_segment_fixed_size", &kernel->shared_bytes},
                  {".private_segment_fixed_size", &kernel->private_bytes},
                  {".max_flat_workgroup_size", &kernel->max_threads},
                  {".wavefront_size", &kernel->wave_size},
                  {".vgpr_count", &kernel->vector_registers},
                  {".sgpr_count", &kernel->scalar_registers},
                  {".vgpr_spill_count", &kernel->vector_spills},
                  {".sgpr_spill_count", &kernel->scalar_spills}};
    for (int i = 0; i < COUNT_OF(fields); i++)
        if (strcmp(fields[i].key, key) == 0) return fields[i].field;
    return NULL;
}

static void read_arguments(Reader *reader, CodeKernel *kernel) {
    FOR_EACH_ENTRY(reader) PUSH(reader->context, kernel->arguments, read_argument(reader));
}

static CodeKernel read_kernel(Reader *reader) {
    CodeKernel kernel = {.name = ""};
    FOR_EACH_ENTRY(reader) {
        const char *key = read_item(reader).text;
        int64_t *field = numeric_field(&kernel, key);
        if (field)
            *field = (int64_t)read_item(reader).count;
        else if (strcmp(key, ".name") == 0)
            kernel.name = read_item(reader).text;
        else if (strcmp(key, ".args") == 0)
            read_arguments(reader, &kernel);
        else
            skip_value(reader);
    }
    return kernel;
}

static void read_kernels(Reader *reader, CodeObject *object) {
    FOR_EACH_ENTRY(reader) PUSH(reader->context, object->kernels, read_kernel(reader));
}

static void read_metadata(Reader *reader, CodeObject *object) {
    FOR_EACH_ENTRY(reader) {
        const char *key = read_item(reader).text;
        if (strcmp(key, "amdhsa.target") == 0)
            object->target = read_item(reader).text;
        else if (strcmp(key, "amdhsa.kernels") == 0)
            read_kernels(reader, object);
        else
            skip_value(reader);
    }
}

static void read_notes(Reader reader, CodeObject *object) {
    while (reader.rest.size) {
        Elf64_Nhdr note;
        memcpy(&note, take_bytes(&reader, sizeof note), sizeof note);
        take_bytes(&reader, (uint64_t)round_up(note.n_namesz, 4));
        Bytes contents = {take_bytes(&reader, (uint64_t)round_up(note.n_descsz, 4)), note.n_descsz};
        if (note.n_type == METADATA_NOTE) read_metadata(&(Reader){reader.context, contents}, object);
    }
}

typedef struct Section {
    Elf64_Shdr header;
    Bytes contents;
} Section;

static Section read_section(Context *context, Bytes file, const Elf64_Ehdr *elf, uint64_t index) {
    Section section = {0};
    memcpy(&section.header,
           slice(context, file, elf->e_shoff + index * sizeof(Elf64_Shdr), sizeof(Elf64_Shdr)).data,
           sizeof(Elf64_Shdr));
    if (section.header.sh_type != SHT_NOBITS)
        section.contents = slice(context, file, section.header.sh_offset, section.header.sh_size);
    return section;
}

static const char *name_at(Context *context, Bytes names, uint64_t offset) {
    const char *name = (const char *)slice(context, names, offset, 1).data;
    return context_strndup(context, name, strnlen(name, names.size - offset));
}

static const char *find_undefined(Context *context, Bytes symbols, Bytes names) {
    for (size_t at = sizeof(Elf64_Sym); at + sizeof(Elf64_Sym) <= symbols.size; at += sizeof(Elf64_Sym)) {
        Elf64_Sym symbol;
        memcpy(&symbol, symbols.data + at, sizeof symbol);
        if (symbol.st_shndx == SHN_UNDEF) return name_at(context, names, symbol.st_name);
    }
    return NULL;
}

CodeObject read_code_object(Context *context, Bytes file) {
    Elf64_Ehdr elf = {0};
    if (file.size >= sizeof elf && strncmp((const char *)file.data, ELFMAG, SELFMAG) == 0)
        memcpy(&elf, file.data, sizeof elf);
    if (elf.e_machine != EM_AMDGPU) report_fatal(context, NO_LOCATION, "this is not an AMD code object");
    CodeObject object = {"", FIRST_VERSION + elf.e_ident[EI_ABIVERSION], .is_linked = elf.e_type == ET_DYN};
    Bytes names = read_section(context, file, &elf, elf.e_shstrndx).contents;
    for (uint64_t i = 1; i < elf.e_shnum; i++) {
        Section section = read_section(context, file, &elf, i);
        if (section.header.sh_type == SHT_NOTE) read_notes((Reader){context, section.contents}, &object);
        if (section.header.sh_type == SHT_DYNSYM)
            object.undefined_symbol =
                find_undefined(context, section.contents,
                               read_section(context, file, &elf, section.header.sh_link).contents);
        if (strcmp(name_at(context, names, section.header.sh_name), IR_SECTION) == 0)
            object.ir = section.contents;
    }
    return object;
}

const CodeKernel *find_code_kernel(const CodeObject *object, const char *name) {
    FOR_EACH(kernel, object->kernels)
        if (strcmp(kernel->name, name) == 0) return kernel;
    return NULL;
}
