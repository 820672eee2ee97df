// Reads a PTX module: its directives, variables and scopes. Kernels are read last, once every function that
// they may call is known.
#include "simulator/ptx/parser.h"

#include "support/integers.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>

typedef struct DeviceVariable {
    Device *device;
    uint64_t address;
} DeviceVariable;

enum { LARGEST_NUMBER = 1 << 26 };

int parse_count(Parser *parser) {
    if (parser->lexer.token.value > LARGEST_NUMBER) syntax_error(&parser->lexer, "a smaller number");
    return (int)expect_token(&parser->lexer, TOKEN_INTEGER, "a number").value;
}

const char *parse_name(Parser *parser) { return expect_token(&parser->lexer, TOKEN_WORD, "a name").word; }

Symbol *declare(Parser *parser, Map *map, const char *name, Symbol symbol) {
    if (map_get(map, name))
        report_fatal(parser->context, NO_LOCATION, "PTX line %d: %s is declared twice", parser->lexer.line,
                     name);
    Symbol *copy = context_copy(parser->context, &symbol, sizeof symbol);
    map_put(parser->context, map, name, copy);
    return copy;
}

static void declare_address(Parser *parser, const char *name, int64_t address) {
    declare(parser, &parser->scope->symbols, name,
            (Symbol){.value = {.kind = ARGUMENT_INTEGER, .value = (uint64_t)address}});
}

static Symbol *range_member(Parser *parser, Scope *scope, const char *name) {
    size_t stem = strlen(name);
    while (stem > 0 && isdigit((uint8_t)name[stem - 1])) stem--;
    const Symbol *range = name[stem] ? map_get(&scope->ranges, intern(&parser->lexer, name, stem)) : NULL;
    if (!range || strtoll(name + stem, NULL, 10) >= range->size) return NULL;
    return declare(parser, &scope->symbols, name,
                   (Symbol){.value = new_register(parser->decoder, range->type)});
}

Symbol *look_up(Parser *parser, const char *name) {
    for (Scope *scope = parser->scope; scope; scope = scope->outer) {
        Symbol *symbol = map_get(&scope->symbols, name);
        if (symbol || (symbol = range_member(parser, scope, name))) return symbol;
    }
    return NULL;
}

static int reserve(int *used, int64_t size, int64_t alignment) {
    int64_t offset = round_up(*used, alignment);
    *used = (int)min_i64(offset + size, INT32_MAX / 2);
    return (int)offset;
}

Argument resolve_name(Parser *parser, const char *name) {
    Symbol *symbol = look_up(parser, name);
    Function *function = parser->decoder->function;
    if (!symbol || symbol->kind >= SYMBOL_LABEL) return (Argument){.kind = ARGUMENT_NAME, .name = name};
    if (symbol->kind == SYMBOL_SHARED && symbol->placed_in != function) {
        int offset = reserve(&function->static_shared_bytes, symbol->size, symbol->alignment);
        symbol->value = (Argument){.kind = ARGUMENT_INTEGER, .value = (uint64_t)(SHARED_START + offset)};
        symbol->placed_in = function;
    }
    Argument argument = symbol->value;
    argument.name = name;
    return argument;
}

static Type parse_type(Parser *parser) {
    const Token *token = &parser->lexer.token;
    Type type = token->kind == TOKEN_DIRECTIVE ? type_named(token->word) : TYPE_NONE;
    if (type == TYPE_NONE) syntax_error(&parser->lexer, "a type");
    lexer_advance(&parser->lexer);
    return type;
}

static void parse_registers(Parser *parser) {
    Type type = parse_type(parser);
    do {
        const char *name = parse_name(parser);
        if (accept_mark(&parser->lexer, '<')) {
            declare(parser, &parser->scope->ranges, name,
                    (Symbol){SYMBOL_REGISTER_RANGE, .type = type, .size = parse_count(parser)});
            expect_mark(&parser->lexer, '>');
        } else {
            declare(parser, &parser->scope->symbols, name,
                    (Symbol){.value = new_register(parser->decoder, type)});
        }
    } while (accept_mark(&parser->lexer, ','));
    expect_mark(&parser->lexer, ';');
}

Variable parse_variable(Parser *parser) {
    Lexer *lexer = &parser->lexer;
    Variable variable = {.alignment = accept_directive(lexer, "align") ? parse_count(parser) : 1};
    variable.type = parse_type(parser);
    variable.size = type_bytes(variable.type);
    variable.alignment = max_i64(variable.alignment, variable.size);
    // What follows .ptr describes the memory that a parameter points to.
    while (lexer->token.kind == TOKEN_DIRECTIVE || lexer->token.kind == TOKEN_INTEGER) lexer_advance(lexer);
    variable.name = parse_name(parser);
    while (accept_mark(lexer, '[')) {
        variable.size =
            min_i64(variable.size * (at_mark(lexer, ']') ? 0 : parse_count(parser)), INT32_MAX / 2);
        expect_mark(lexer, ']');
    }
    return variable;
}

static void free_device_variable(void *data) {
    const DeviceVariable *variable = data;
    device_free(variable->device, variable->address);
}

static void parse_global(Parser *parser) {
    Variable variable = parse_variable(parser);
    DeviceVariable *placed = NEW(parser->context, DeviceVariable);
    context_defer(parser->context, free_device_variable, placed);
    *placed = (DeviceVariable){parser->device, device_allocate(parser->device, (uint64_t)variable.size)};
    if (!placed->address) report_fatal(parser->context, NO_LOCATION, "no memory for %s", variable.name);
    uint8_t *bytes = memset(device_bytes(parser->device, placed->address, 0), 0, (size_t)variable.size);
    declare_address(parser, variable.name, (int64_t)placed->address);
    if (accept_mark(&parser->lexer, '=')) {
        bool braced = accept_mark(&parser->lexer, '{');
        int64_t offset = 0;
        do {
            if (offset == variable.size) syntax_error(&parser->lexer, "no more elements");
            uint64_t value = parse_number(parser).value;
            memcpy(bytes + offset, &value, (size_t)type_bytes(variable.type));
            offset += type_bytes(variable.type);
        } while (accept_mark(&parser->lexer, ','));
        if (braced) expect_mark(&parser->lexer, '}');
    }
    expect_mark(&parser->lexer, ';');
}

static void parse_shared(Parser *parser, bool external) {
    Variable variable = parse_variable(parser);
    Symbol symbol = {SYMBOL_SHARED, .size = variable.size, .alignment = variable.alignment};
    if (external) {
        symbol = (Symbol){.value = {.kind = ARGUMENT_DYNAMIC_SHARED}};
        parser->dynamic_alignment = max_i64(parser->dynamic_alignment, variable.alignment);
    }
    declare(parser, &parser->scope->symbols, variable.name, symbol);
    expect_mark(&parser->lexer, ';');
}

void enter_scope(Parser *parser) {
    parser->scope =
        context_copy(parser->context, &(Scope){parser->scope, .local_top = parser->local_top}, sizeof(Scope));
}

// The parameters of a call are in local memory too.
static void parse_local(Parser *parser) {
    Variable variable = parse_variable(parser);
    int offset = reserve(&parser->local_top, variable.size, variable.alignment);
    Function *function = parser->decoder->function;
    function->local_bytes = (int)round_up(max_i64(function->local_bytes, parser->local_top), 16);
    declare(parser, &parser->scope->symbols, variable.name,
            (Symbol){.value = {ARGUMENT_INTEGER, (uint64_t)offset, .is_local = true}});
    expect_mark(&parser->lexer, ';');
}

static void leave_scope(Parser *parser) {
    parser->local_top = parser->scope->local_top;
    parser->scope = parser->scope->outer;
}

static void parse_body_directive(Parser *parser) {
    Lexer *lexer = &parser->lexer;
    if (accept_directive(lexer, "reg")) {
        parse_registers(parser);
    } else if (accept_directive(lexer, "shared")) {
        parse_shared(parser, false);
    } else if (accept_directive(lexer, "local") || accept_directive(lexer, "param")) {
        parse_local(parser);
    } else if (accept_directive(lexer, "pragma")) {
        expect_token(lexer, TOKEN_STRING, "a string");
        expect_mark(lexer, ';');
    } else if (strcmp(lexer->token.word, "loc") == 0) {
        lexer_skip_line(lexer);
    } else {
        syntax_error(lexer, "a directive that the simulator knows");
    }
}

void parse_body(Parser *parser) {
    Lexer *lexer = &parser->lexer;
    const Scope *outside = parser->scope;
    if (!at_mark(lexer, '{')) syntax_error(lexer, "`{`");
    do {
        if (accept_mark(lexer, '{'))
            enter_scope(parser);
        else if (accept_mark(lexer, '}'))
            leave_scope(parser);
        else if (lexer->token.kind == TOKEN_DIRECTIVE)
            parse_body_directive(parser);
        else if (!accept_mark(lexer, ';'))
            parse_statement(parser);
    } while (parser->scope != outside);
}

static void resolve_jumps(Parser *parser) {
    FOR_EACH(jump, parser->jumps) {
        Instruction *branch = &parser->decoder->function->instructions.items[jump->instruction];
        const Symbol *label = NULL;
        for (const Scope *scope = jump->scope; scope && !label; scope = scope->outer)
            label = map_get(&scope->symbols, jump->label);
        parser->decoder->instruction = *branch;
        if (!label || label->kind != SYMBOL_LABEL) refuse(parser->decoder, "there is no such label");
        branch->target = (int)label->size;
    }
    parser->jumps.count = 0;
}

static void parse_extents(Parser *parser, int extents[3]) {
    for (int axis = 0; axis < 3; axis++)
        extents[axis] = axis == 0 || accept_mark(&parser->lexer, ',') ? parse_count(parser) : 1;
}

static void parse_tuning_directives(Parser *parser, Function *function) {
    Lexer *lexer = &parser->lexer;
    for (int extents[3];;) {
        if (accept_directive(lexer, "maxntid")) {
            parse_extents(parser, extents);
            function->max_threads =
                (int)min_i64(min_i64((int64_t)extents[0] * extents[1], 1024) * extents[2], 1024);
        } else if (accept_directive(lexer, "reqntid")) {
            parse_extents(parser, function->required_threads);
        } else if (accept_directive(lexer, "reqnctapercluster")) {
            parse_extents(parser, function->required_cluster);
        } else if (accept_directive(lexer, "minnctapersm")) {
            function->min_blocks = parse_count(parser);
        } else if (accept_directive(lexer, "maxnreg")) {
            function->max_registers = parse_count(parser);
        } else if (accept_directive(lexer, "maxclusterrank")) {
            parse_count(parser);
        } else if (!accept_directive(lexer, "explicitcluster")) {
            return;
        }
    }
}

static void parse_parameters(Parser *parser, Function *function) {
    if (!accept_mark(&parser->lexer, '(')) return;
    while (accept_directive(&parser->lexer, "param")) {
        Variable variable = parse_variable(parser);
        int offset = reserve(&function->parameter_bytes, variable.size, variable.alignment);
        PUSH(parser->context, function->parameters, (Parameter){offset, (int)variable.size});
        declare_address(parser, variable.name, offset);
        if (!accept_mark(&parser->lexer, ',')) break;
    }
    expect_mark(&parser->lexer, ')');
}

static void parse_entry(Parser *parser) {
    if (!parser->module->architecture) syntax_error(&parser->lexer, "a .target before the first kernel");
    const char *name = parse_name(parser);
    Function *function = NEW(parser->context, Function);
    function->name = context_strndup(parser->context, name, strlen(name));
    parser->decoder = NEW(parser->context, Decoder);
    *parser->decoder = (Decoder){parser->context, parser->module, .function = function};
    enter_scope(parser);
    parse_parameters(parser, function);
    parse_tuning_directives(parser, function);
    parse_body(parser);
    parser->decoder->instruction = (Instruction){.line = parser->lexer.line, .text = "}"};
    decode(parser, "exit", NULL, 0);
    leave_scope(parser);
    resolve_jumps(parser);
    function->dynamic_shared_start =
        (int)round_up(SHARED_START + function->static_shared_bytes, parser->dynamic_alignment);
    finish_function(parser->decoder);
    PUSH(parser->context, parser->module->functions, function);
}

static void parse_target(Parser *parser) {
    const char *name = parser->lexer.token.word;
    if (!name || strncmp(name, "sm_", 3) != 0) syntax_error(&parser->lexer, "a target such as sm_90a");
    char *suffix;
    parser->module->architecture = (int)strtol(name + 3, &suffix, 10);
    parser->module->specific = *suffix == 'a';
    lexer_skip_line(&parser->lexer);
}

// Skips a declaration or a definition, and says whether it had a body.
static bool skip_definition(Lexer *lexer) {
    for (int depth = 0; lexer->token.kind != TOKEN_END; lexer_advance(lexer)) {
        depth += at_mark(lexer, '{');
        if (depth == 0 && accept_mark(lexer, ';')) return false;
        if (depth == 1 && accept_mark(lexer, '}')) return true;
        depth -= at_mark(lexer, '}');
    }
    syntax_error(lexer, "`}`");
}

static void note_function(Parser *parser) {
    Lexer *lexer = &parser->lexer;
    Symbol function = {SYMBOL_FUNCTION, .definition = lexer_bookmark(lexer)};
    if (accept_mark(lexer, '('))
        while (lexer->token.kind != TOKEN_END && !accept_mark(lexer, ')')) lexer_advance(lexer);
    const char *name = parse_name(parser);
    if (skip_definition(lexer)) declare(parser, &parser->scope->symbols, name, function);
}

static void note_entry(Parser *parser) {
    PUSH(parser->context, parser->entries, lexer_bookmark(&parser->lexer));
    skip_definition(&parser->lexer);
}

static void parse_module_directive(Parser *parser) {
    Lexer *lexer = &parser->lexer;
    bool external = accept_directive(lexer, "extern");
    if (!accept_directive(lexer, "visible")) accept_directive(lexer, "weak");
    if (accept_directive(lexer, "shared"))
        parse_shared(parser, external);
    else if (external)
        syntax_error(lexer, "no external symbol, since nothing is linked with the module,");
    else if (accept_directive(lexer, "entry"))
        note_entry(parser);
    else if (accept_directive(lexer, "func"))
        note_function(parser);
    else if (accept_directive(lexer, "global") || accept_directive(lexer, "const"))
        parse_global(parser);
    else if (accept_directive(lexer, "target"))
        parse_target(parser);
    else if (accept_directive(lexer, "section"))
        skip_definition(lexer);
    else if (accept_directive(lexer, "version"))
        parser->module->version =
            (int)lround(10 * double_from_bits(expect_token(lexer, TOKEN_F64, "a version").value));
    else if (accept_directive(lexer, "address_size") || accept_directive(lexer, "file"))
        lexer_skip_line(lexer);
    else
        syntax_error(lexer, "a kernel, a function or a variable");
}

Module *parse_module(Context *context, Device *device, const char *text) {
    Parser parser = {.lexer = {context, context_strndup(context, text, strlen(text)), .line = 1},
                     .context = context,
                     .device = device,
                     .module = NEW(context, Module),
                     .dynamic_alignment = 16};
    parser.module->context = context;
    enter_scope(&parser);
    parser.module_scope = parser.scope;
    lexer_advance(&parser.lexer);
    while (parser.lexer.token.kind != TOKEN_END) parse_module_directive(&parser);
    FOR_EACH(entry, parser.entries) {
        lexer_resume(&parser.lexer, *entry);
        parse_entry(&parser);
    }
    return parser.module;
}

Function *find_function(const Module *module, const char *name) {
    FOR_EACH(function, module->functions)
        if (strcmp((*function)->name, name) == 0) return *function;
    return NULL;
}
