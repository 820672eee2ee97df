// The parser's state, shared by parser.c (modules and declarations) and statements.c (what a kernel does).
#pragma once

#include "simulator/ptx/decoder.h"
#include "simulator/ptx/lexer.h"

typedef enum SymbolKind {
    SYMBOL_VALUE,
    SYMBOL_REGISTER_RANGE, // %r<size>, whose members are made on first use
    SYMBOL_SHARED,         // placed on first use in each kernel
    SYMBOL_LABEL,
    SYMBOL_LABEL_TABLE,
    SYMBOL_FUNCTION,
} SymbolKind;

typedef struct Symbol {
    SymbolKind kind;
    Argument value;
    Type type;
    int64_t size, alignment;
    const Function *placed_in;
    VEC(const char *) labels;
    Bookmark definition; // of a function
} Symbol;

typedef struct Scope {
    struct Scope *outer;
    Map symbols, ranges;
    int local_top; // on entry
} Scope;

typedef struct Jump {
    int instruction;
    const Scope *scope;
    const char *label;
} Jump;

typedef struct Parser {
    Lexer lexer;
    Context *context;
    Device *device;
    Module *module;
    Scope *scope, *module_scope;
    int call_depth, local_top;
    VEC(Bookmark) entries;
    Decoder *decoder;
    VEC(Jump) jumps;
    int64_t dynamic_alignment;
} Parser;

typedef struct Variable {
    const char *name;
    Type type;
    int64_t size, alignment;
} Variable;

int parse_count(Parser *parser);
const char *parse_name(Parser *parser);
Argument parse_number(Parser *parser);
Variable parse_variable(Parser *parser);
void parse_statement(Parser *parser);
// From `{` to its `}`.
void parse_body(Parser *parser);
void decode(Parser *parser, const char *opcode, const Argument *arguments, int count);

void enter_scope(Parser *parser);
Symbol *declare(Parser *parser, Map *map, const char *name, Symbol symbol);
Symbol *look_up(Parser *parser, const char *name);
Argument resolve_name(Parser *parser, const char *name);
