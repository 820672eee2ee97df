// One mapping holds a stub for each symbol, the code and constants, and then any writable data on pages of
// its own. A stub is a symbol's address and a jump through it, which brings the C library within reach of
// 32-bit offsets. No page is ever both writable and executable.
#include "runtime/elf.h"

#include "support/integers.h"

#include <dlfcn.h>
#include <elf.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { PAGE_BYTES = 4096 };

typedef struct Stub {
    uint8_t jump[8];
    uint64_t address;
} Stub;

static const Elf64_Ehdr *header_of(const LoadedObject *object) { return (const void *)object->file; }

static const Elf64_Shdr *section_at(const LoadedObject *object, unsigned index) {
    return (const Elf64_Shdr *)(const void *)(object->file + header_of(object)->e_shoff) + index;
}

typedef struct Symbols {
    const Elf64_Sym *items;
    size_t count;
    const char *names;
} Symbols;

static Symbols symbols_of(const LoadedObject *object) {
    for (unsigned i = 0; i < header_of(object)->e_shnum; i++) {
        const Elf64_Shdr *section = section_at(object, i);
        if (section->sh_type == SHT_SYMTAB)
            return (Symbols){(const void *)(object->file + section->sh_offset),
                             section->sh_size / sizeof(Elf64_Sym),
                             object->file + section_at(object, section->sh_link)->sh_offset};
    }
    return (Symbols){0};
}

static bool is_well_formed(const LoadedObject *object, size_t size) {
    const Elf64_Ehdr *header = header_of(object);
    if (size < sizeof *header || memcmp(header->e_ident, ELFMAG, SELFMAG) != 0 || header->e_type != ET_REL ||
        header->e_machine != EM_X86_64 || header->e_shoff > size ||
        header->e_shnum * sizeof(Elf64_Shdr) > size - header->e_shoff)
        return false;
    for (unsigned i = 0; i < header->e_shnum; i++) {
        const Elf64_Shdr *section = section_at(object, i);
        if (section->sh_type != SHT_NOBITS &&
            (section->sh_offset > size || section->sh_size > size - section->sh_offset))
            return false;
    }
    return true;
}

// Gives the end of the last page that the sections take.
static size_t place_sections(LoadedObject *object, size_t start, bool writable) {
    for (unsigned i = 0; i < header_of(object)->e_shnum; i++) {
        const Elf64_Shdr *section = section_at(object, i);
        if (!(section->sh_flags & SHF_ALLOC) || (bool)(section->sh_flags & SHF_WRITE) != writable) continue;
        object->offsets[i] = (size_t)round_up((int64_t)start, max_i64(64, (int64_t)section->sh_addralign));
        start = object->offsets[i] + section->sh_size;
    }
    return (size_t)round_up((int64_t)start, PAGE_BYTES);
}

static tile_status write_stubs(const LoadedObject *object, Symbols symbols) {
    Stub *stubs = (void *)object->memory;
    for (size_t i = 1; i < symbols.count; i++) {
        const Elf64_Sym *symbol = &symbols.items[i];
        const char *name = symbols.names + symbol->st_name;
        uint64_t address = symbol->st_value;
        if (symbol->st_shndx == SHN_UNDEF) {
            address =
                (uintptr_t)(strcmp(name, "_GLOBAL_OFFSET_TABLE_") == 0 ? stubs : dlsym(RTLD_DEFAULT, name));
            if (!address)
                return fail(TILE_ERROR_INTERNAL, "internal error: a kernel calls '%s', which is not loaded",
                            name);
        } else if (symbol->st_shndx < header_of(object)->e_shnum) {
            address += (uintptr_t)object->memory + object->offsets[symbol->st_shndx];
        }
        stubs[i] = (Stub){{0xFF, 0x25, 2, 0, 0, 0, 0xCC, 0xCC}, address}; // jmp *2(%rip)
    }
    return NULL;
}

static tile_status relocate(const LoadedObject *object, Symbols symbols, char *section,
                            const Elf64_Rela *entry) {
    size_t symbol = ELF64_R_SYM(entry->r_info);
    const Stub *stub = (const Stub *)(const void *)object->memory + symbol;
    char *place = section + entry->r_offset;
    uint64_t value = stub->address;
    switch (ELF64_R_TYPE(entry->r_info)) {
    case R_X86_64_NONE: return NULL;
    case R_X86_64_64:
        value += (uint64_t)entry->r_addend;
        memcpy(place, &value, sizeof value);
        return NULL;
    case R_X86_64_PC32: break;
    case R_X86_64_PLT32:
        value = symbols.items[symbol].st_shndx == SHN_UNDEF ? (uintptr_t)stub->jump : value;
        break;
    case R_X86_64_GOTPCREL:
    case R_X86_64_GOTPCRELX:
    case R_X86_64_REX_GOTPCRELX: value = (uintptr_t)&stub->address; break;
    default:
        return fail(TILE_ERROR_INTERNAL, "internal error: a kernel has a relocation of type %u",
                    (unsigned)ELF64_R_TYPE(entry->r_info));
    }
    int64_t distance = (int64_t)(value - (uintptr_t)place) + entry->r_addend;
    int32_t narrow = (int32_t)distance;
    memcpy(place, &narrow, sizeof narrow);
    return narrow == distance
               ? NULL
               : fail(TILE_ERROR_INTERNAL, "internal error: a kernel's symbol is out of reach");
}

static tile_status fill_sections(const LoadedObject *object, Symbols symbols) {
    for (unsigned i = 0; i < header_of(object)->e_shnum; i++) {
        const Elf64_Shdr *section = section_at(object, i);
        if (section->sh_flags & SHF_ALLOC && section->sh_type != SHT_NOBITS)
            memcpy(object->memory + object->offsets[i], object->file + section->sh_offset, section->sh_size);
    }
    for (unsigned i = 0; i < header_of(object)->e_shnum; i++) {
        const Elf64_Shdr *section = section_at(object, i);
        if (section->sh_type != SHT_RELA || !(section_at(object, section->sh_info)->sh_flags & SHF_ALLOC))
            continue;
        const Elf64_Rela *entries = (const void *)(object->file + section->sh_offset);
        for (size_t j = 0; j < section->sh_size / sizeof *entries; j++)
            TRY(relocate(object, symbols, object->memory + object->offsets[section->sh_info], &entries[j]));
    }
    return NULL;
}

tile_status object_load(const void *file, size_t size, LoadedObject *object) {
    *object = (LoadedObject){.file = file};
    if (!is_well_formed(object, size))
        return fail(TILE_ERROR_INTERNAL, "internal error: a kernel is not an x86-64 object");
    object->offsets = calloc(header_of(object)->e_shnum + 1U, sizeof(size_t));
    if (!object->offsets) return fail_out_of_memory();
    Symbols symbols = symbols_of(object);
    size_t code_size = place_sections(object, sizeof(Stub) * symbols.count, false);
    object->memory_size = place_sections(object, code_size, true);
    void *memory =
        mmap(NULL, object->memory_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) return fail_out_of_memory();
    object->memory = memory;
    TRY(write_stubs(object, symbols));
    TRY(fill_sections(object, symbols));
    if (mprotect(memory, code_size, PROT_READ | PROT_EXEC) == 0) return NULL;
    return fail(TILE_ERROR_DEVICE, "this system refuses executable memory for a kernel: %s", strerror(errno));
}

tile_status object_find(const LoadedObject *object, const char *symbol, void **address) {
    Symbols symbols = symbols_of(object);
    for (size_t i = 1; i < symbols.count; i++) {
        const Elf64_Sym *each = &symbols.items[i];
        if (ELF64_ST_TYPE(each->st_info) != STT_FUNC || strcmp(symbols.names + each->st_name, symbol) != 0)
            continue;
        *address = object->memory + object->offsets[each->st_shndx] + each->st_value;
        return NULL;
    }
    return fail(TILE_ERROR_INTERNAL, "internal error: the kernel '%s' is not in its object", symbol);
}

void object_unload(LoadedObject *object) {
    if (object->memory) munmap(object->memory, object->memory_size);
    free(object->offsets);
    *object = (LoadedObject){0};
}
