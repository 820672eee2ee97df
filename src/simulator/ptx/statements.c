// Reads statements. Each goes to the decoder as soon as it is read, with its names resolved; only labels wait
// for the end of the kernel.
#include "simulator/ptx/parser.h"

enum { MAX_CALL_PARAMETERS = 32, MAX_CALL_DEPTH = 8 };

static const char return_label[] = "the end of the function";

Argument parse_number(Parser *parser) {
    Lexer *lexer = &parser->lexer;
    bool negative = accept_mark(lexer, '-');
    TokenKind kind = lexer->token.kind;
    if (kind != TOKEN_INTEGER && kind != TOKEN_F32 && kind != TOKEN_F64) syntax_error(lexer, "an operand");
    uint64_t value = lexer_advance(lexer).value;
    if (kind == TOKEN_INTEGER) return (Argument){ARGUMENT_INTEGER, .value = negative ? -value : value};
    uint64_t sign = (uint64_t)negative << (kind == TOKEN_F32 ? 31 : 63);
    return (Argument){kind == TOKEN_F32 ? ARGUMENT_F32 : ARGUMENT_F64, .value = value ^ sign};
}

static uint64_t parse_displacement(Parser *parser) {
    uint64_t sum = 0;
    while (accept_mark(&parser->lexer, '+') || at_mark(&parser->lexer, '-'))
        sum += parse_number(parser).value;
    return sum;
}

static Argument parse_value(Parser *parser) {
    bool negated = accept_mark(&parser->lexer, '!');
    bool named = parser->lexer.token.kind == TOKEN_WORD;
    Argument argument = named ? resolve_name(parser, parse_name(parser)) : parse_number(parser);
    argument.negated = negated;
    if (argument.kind == ARGUMENT_INTEGER || argument.kind == ARGUMENT_DYNAMIC_SHARED)
        argument.value += parse_displacement(parser);
    return argument;
}

static Argument group_of(Parser *parser, ArgumentKind kind, const Argument *items, int count) {
    return (Argument){kind, .items = context_copy(parser->context, items, sizeof(Argument) * (size_t)count),
                      .count = count};
}

static Argument parse_list(Parser *parser) {
    Argument items[MAX_OPERANDS];
    int count = 0;
    expect_mark(&parser->lexer, '{');
    do items[count++] = parse_value(parser);
    while (count < MAX_OPERANDS && accept_mark(&parser->lexer, ','));
    expect_mark(&parser->lexer, '}');
    return group_of(parser, ARGUMENT_LIST, items, count);
}

static Argument parse_argument(Parser *parser) {
    Lexer *lexer = &parser->lexer;
    if (at_mark(lexer, '{')) return parse_list(parser);
    bool is_address = accept_mark(lexer, '[');
    Argument items[2] = {parse_value(parser)};
    if (is_address) {
        uint64_t displacement = parse_displacement(parser);
        bool has_coordinates = accept_mark(lexer, ',');
        if (has_coordinates) items[1] = parse_list(parser);
        expect_mark(lexer, ']');
        Argument address = group_of(parser, ARGUMENT_ADDRESS, items, 1 + has_coordinates);
        address.value = displacement;
        return address;
    }
    if (!accept_mark(lexer, '|')) return items[0];
    items[1] = parse_value(parser);
    return group_of(parser, ARGUMENT_PAIR, items, 2);
}

void decode(Parser *parser, const char *opcode, const Argument *arguments, int count) {
    Decoder *decoder = parser->decoder;
    decoder->opcode = opcode;
    decoder->arguments = arguments;
    decoder->argument_count = count;
    decode_statement(decoder);
    if (decoder->label)
        PUSH(parser->context, parser->jumps,
             (Jump){decoder->function->instructions.count - 1, parser->scope, decoder->label});
}

static void set_guard(Parser *parser, const Argument *guard) {
    Decoder *decoder = parser->decoder;
    decoder->instruction.guarded = guard != NULL;
    if (!guard) return;
    add_source(decoder, guard, TYPE_PRED);
    decoder->instruction.guard = decoder->operands[--decoder->instruction.operand_count];
}

// An indexed branch becomes a chain of comparisons, so that the machine knows one kind of branch.
static void expand_indexed_branch(Parser *parser, const Argument *arguments, int count) {
    const Symbol *table = count == 2 && arguments[1].name ? look_up(parser, arguments[1].name) : NULL;
    if (!table || table->kind != SYMBOL_LABEL_TABLE || parser->decoder->instruction.guarded)
        refuse(parser->decoder, "this needs a table of .branchtargets, and no guard");
    for (int i = 0; i < table->labels.count; i++) {
        Argument test[] = {
            new_register(parser->decoder, TYPE_PRED), arguments[0], {ARGUMENT_INTEGER, .value = (uint64_t)i}};
        decode(parser, "setp.eq.u32", test, COUNT_OF(test));
        set_guard(parser, &test[0]);
        decode(parser, "bra", &(Argument){ARGUMENT_NAME, .name = table->labels.items[i]}, 1);
        set_guard(parser, NULL);
    }
    decode(parser, "trap", NULL, 0);
}

static void parse_label(Parser *parser, const char *name) {
    Symbol label = {SYMBOL_LABEL, .size = parser->decoder->function->instructions.count};
    if (accept_directive(&parser->lexer, "branchtargets")) {
        label.kind = SYMBOL_LABEL_TABLE;
        do PUSH(parser->context, label.labels, parse_name(parser));
        while (accept_mark(&parser->lexer, ','));
        expect_mark(&parser->lexer, ';');
    }
    declare(parser, &parser->scope->symbols, name, label);
}

// The variables of a call's results or parameters, in the caller's scope.
typedef struct CallList {
    Argument items[MAX_CALL_PARAMETERS];
    int count;
} CallList;

static CallList parse_call_list(Parser *parser) {
    CallList list = {0};
    if (!accept_mark(&parser->lexer, '(')) return list;
    while (list.count < MAX_CALL_PARAMETERS && !at_mark(&parser->lexer, ')')) {
        list.items[list.count++] = parse_value(parser);
        accept_mark(&parser->lexer, ',');
    }
    expect_mark(&parser->lexer, ')');
    accept_mark(&parser->lexer, ',');
    return list;
}

static void bind_call_list(Parser *parser, const CallList *list) {
    bool listed = accept_mark(&parser->lexer, '(');
    int count = 0;
    for (; listed && count < list->count && accept_directive(&parser->lexer, "param"); count++) {
        declare(parser, &parser->scope->symbols, parse_variable(parser).name,
                (Symbol){.value = list->items[count]});
        accept_mark(&parser->lexer, ',');
    }
    if (count < list->count || (listed && !accept_mark(&parser->lexer, ')')))
        refuse(parser->decoder, "the call does not match the function");
}

// A call is inlined, by reading the function's text again with its parameters bound to the caller's.
static void parse_call(Parser *parser) {
    Lexer *lexer = &parser->lexer;
    CallList results = parse_call_list(parser);
    const Symbol *callee = look_up(parser, parse_name(parser));
    accept_mark(lexer, ',');
    CallList arguments = parse_call_list(parser);
    expect_mark(lexer, ';');
    if (!callee || callee->kind != SYMBOL_FUNCTION || parser->decoder->instruction.guarded ||
        parser->call_depth == MAX_CALL_DEPTH)
        refuse(parser->decoder, "the simulator runs only direct, unguarded calls that do not recurse");
    Bookmark resume = lexer_bookmark(lexer);
    Scope *caller = parser->scope;
    parser->scope = parser->module_scope;
    parser->call_depth++;
    enter_scope(parser);
    lexer_resume(lexer, callee->definition);
    bind_call_list(parser, &results);
    parse_name(parser);
    bind_call_list(parser, &arguments);
    accept_directive(lexer, "noreturn");
    parse_body(parser);
    declare(parser, &parser->scope->symbols, return_label,
            (Symbol){SYMBOL_LABEL, .size = parser->decoder->function->instructions.count});
    parser->call_depth--;
    parser->scope = caller;
    lexer_resume(lexer, resume);
}

static bool is_opcode(const char *word, const char *name) {
    return strcspn(word, ".") == strlen(name) && strncmp(word, name, strlen(name)) == 0;
}

void parse_statement(Parser *parser) {
    Lexer *lexer = &parser->lexer;
    parser->decoder->instruction = (Instruction){.line = lexer->token.line, .text = lexer->token.start};
    if (accept_mark(lexer, '@')) {
        Argument guard = parse_value(parser);
        set_guard(parser, &guard);
    }
    const char *word = expect_token(lexer, TOKEN_WORD, "an instruction").word;
    if (accept_mark(lexer, ':')) {
        parse_label(parser, word);
        return;
    }
    if (is_opcode(word, "call")) {
        parse_call(parser);
        return;
    }
    Argument arguments[12];
    int count = 0;
    if (!at_mark(lexer, ';')) {
        do arguments[count++] = parse_argument(parser);
        while (count < COUNT_OF(arguments) && accept_mark(lexer, ','));
    }
    expect_mark(lexer, ';');
    if (is_opcode(word, "brx"))
        expand_indexed_branch(parser, arguments, count);
    else if (is_opcode(word, "ret") && parser->call_depth)
        decode(parser, "bra", &(Argument){ARGUMENT_NAME, .name = return_label}, 1);
    else
        decode(parser, word, arguments, count);
}
