// Names, and questions about the syntax tree.
#include "frontend/syntax/ast.h"

#include <string.h>

enum { EXCERPT_BYTES = 80 };

const char *operator_spelling(Operator op) {
    static const char *const spellings[] = {
#define X(constant, spelling) spelling,
        OPERATORS(X)
#undef X
    };
    return spellings[op];
}

// FNV-1a.
uint64_t hash_text(const char *text, size_t size) {
    uint64_t hash = 0xCBF29CE484222325;
    for (size_t i = 0; i < size; i++) hash = (hash ^ (unsigned char)text[i]) * 0x100000001B3;
    return hash ^ hash >> 32;
}

static const char **name_slot(const NameTable *table, const char *text, size_t size) {
    for (size_t i = hash_text(text, size);; i++) {
        const char **slot = &table->slots[i & (table->capacity - 1)];
        if (!*slot || (strncmp(*slot, text, size) == 0 && !(*slot)[size])) return slot;
    }
}

const char *intern_name(Context *context, NameTable *table, const char *text, size_t size) {
    if (2 * table->count >= table->capacity) {
        NameTable old = *table;
        table->capacity = old.capacity ? 2 * old.capacity : 512;
        table->slots = NEW_ARRAY(context, const char *, table->capacity);
        for (size_t i = 0; i < old.capacity; i++)
            if (old.slots[i]) *name_slot(table, old.slots[i], strlen(old.slots[i])) = old.slots[i];
    }
    const char **slot = name_slot(table, text, size);
    if (!*slot) {
        *slot = context_strndup(context, text, size);
        table->count++;
    }
    return *slot;
}

const char *find_name(const NameTable *table, const char *text) {
    return *name_slot(table, text, strlen(text));
}

bool expr_is_name(const Expr *expr, const char *name) {
    return expr->kind == EXPR_NAME && strcmp(expr->name, name) == 0;
}

const char *source_excerpt(Context *context, Location location) {
    if (!location.source) return "";
    Text text = {.context = context};
    const char *bytes = location.source->text + location.offset;
    for (size_t i = 0; i < location.length; i++) {
        unsigned char byte = (unsigned char)bytes[i];
        if (text.size >= EXCERPT_BYTES && (byte & 0xC0) != 0x80) {
            text_printf(&text, "...");
            break;
        }
        if (byte > ' ')
            text_append(&text, bytes + i, 1);
        else if (text.size && text.data[text.size - 1] != ' ')
            text_append(&text, " ", 1);
    }
    return text_string(&text);
}

static void visit_target(const Expr *target, NameVisitor visit, void *data) {
    if (target->kind == EXPR_NAME) visit(target->name, target->location, data);
    if (target->kind == EXPR_STARRED) visit_target(target->left, visit, data);
    if (expr_is_sequence(target))
        FOR_EACH(item, target->items) visit_target(*item, visit, data);
}

void visit_bound_names(const Stmt *statement, NameVisitor visit, void *data) {
    switch (statement->kind) {
    case STMT_ASSIGN:
        FOR_EACH(target, statement->targets) visit_target(*target, visit, data);
        break;
    case STMT_AUGMENTED:
    case STMT_FOR: visit_target(statement->target, visit, data); break;
    case STMT_DEF: visit(statement->definition->name, statement->definition->location, data); break;
    default: break;
    }
    FOR_EACH(inner, statement->body) visit_bound_names(*inner, visit, data);
    FOR_EACH(inner, statement->otherwise) visit_bound_names(*inner, visit, data);
}
