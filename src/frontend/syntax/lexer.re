// The scanner, for re2c. It knows tokens only: tokens.c gives meaning to line ends and indentation.
#include "frontend/syntax/syntax.h"

#include "grammar.h"

#define TOKEN(kind) return *cursor = (const char *)next, kind
#define OPERATOR(kind, name) return *op = OPERATOR_##name, *cursor = (const char *)next, kind

int scan_token(const char **cursor, Operator *op) {
    const unsigned char *next = (const unsigned char *)*cursor, *marker = next;
    /*!re2c
    re2c:define:YYCTYPE = "unsigned char";
    re2c:define:YYCURSOR = next;
    re2c:define:YYMARKER = marker;
    re2c:yyfill:enable = 0;

    line_end = "\r\n" | "\n" | "\r";
    letter = [a-zA-Z_\u00C0-\u00D6\u00D8-\u00F6\u00F8-\u1FFF\u3041-\uD7A3];
    name = letter (letter | [0-9])*;

    digits = [0-9] ("_"? [0-9])*;
    integer = [1-9] ("_"? [0-9])* | "0" ("_"? "0")*
            | '0x' ("_"? [0-9a-fA-F])+ | '0o' ("_"? [0-7])+ | '0b' ("_"? [01])+;
    exponent = [eE] [+-]? digits;
    float = (digits? "." digits | digits ".") exponent? | digits exponent;

    escape = "\\" ([^\x00] | "\r\n");
    in_double = [^"\\\x00] | escape;
    in_single = [^'\\\x00] | escape;
    string = ["] ([^"\\\r\n\x00] | escape)* ["] | ["]{3} (["]{0,2} in_double)* ["]{3}
           | ['] ([^'\\\r\n\x00] | escape)* ['] | [']{3} ([']{0,2} in_single)* [']{3};

    "\x00"                                          { return TOKEN_END; }
    [ \t\f]+ | "#" [^\r\n\x00]* | "\\" line_end     { TOKEN(TOKEN_SPACE); }
    line_end                                        { TOKEN(TOKEN_NEWLINE); }
    integer | float                                 { TOKEN(TOKEN_NUMBER); }
    (integer | float) (letter | [0-9])+             { TOKEN(TOKEN_BAD_NUMBER); }
    [rRuU]? string                                  { TOKEN(TOKEN_STRING); }
    [rRuU]? (["'] | ["]{3} | [']{3})                { TOKEN(TOKEN_OPEN_STRING); }
    ([rR]? [fFbB] | [fFbB] [rR]) ["']               { TOKEN(TOKEN_PREFIXED_STRING); }

    "and"       { TOKEN(TOKEN_AND); }
    "as"        { TOKEN(TOKEN_AS); }
    "assert"    { TOKEN(TOKEN_ASSERT); }
    "break"     { TOKEN(TOKEN_BREAK); }
    "continue"  { TOKEN(TOKEN_CONTINUE); }
    "def"       { TOKEN(TOKEN_DEF); }
    "elif"      { TOKEN(TOKEN_ELIF); }
    "else"      { TOKEN(TOKEN_ELSE); }
    "False"     { TOKEN(TOKEN_FALSE); }
    "for"       { TOKEN(TOKEN_FOR); }
    "from"      { TOKEN(TOKEN_FROM); }
    "if"        { TOKEN(TOKEN_IF); }
    "import"    { TOKEN(TOKEN_IMPORT); }
    "in"        { TOKEN(TOKEN_IN); }
    "is"        { TOKEN(TOKEN_IS); }
    "lambda"    { TOKEN(TOKEN_LAMBDA); }
    "None"      { TOKEN(TOKEN_NONE); }
    "not"       { TOKEN(TOKEN_NOT); }
    "or"        { TOKEN(TOKEN_OR); }
    "pass"      { TOKEN(TOKEN_PASS); }
    "return"    { TOKEN(TOKEN_RETURN); }
    "True"      { TOKEN(TOKEN_TRUE); }
    "while"     { TOKEN(TOKEN_WHILE); }
    "async" | "await" | "class" | "del" | "except" | "finally" | "global" | "nonlocal" | "raise" | "try"
        | "with" | "yield" | ":=" { TOKEN(TOKEN_PYTHON_ONLY); }
    name        { TOKEN(TOKEN_NAME); }

    "("     { TOKEN(TOKEN_OPEN_PAREN); }
    ")"     { TOKEN(TOKEN_CLOSE_PAREN); }
    "["     { TOKEN(TOKEN_OPEN_BRACKET); }
    "]"     { TOKEN(TOKEN_CLOSE_BRACKET); }
    "{"     { TOKEN(TOKEN_OPEN_BRACE); }
    "}"     { TOKEN(TOKEN_CLOSE_BRACE); }
    ","     { TOKEN(TOKEN_COMMA); }
    ":"     { TOKEN(TOKEN_COLON); }
    ";"     { TOKEN(TOKEN_SEMICOLON); }
    "."     { TOKEN(TOKEN_DOT); }
    "..."   { TOKEN(TOKEN_ELLIPSIS); }
    "->"    { TOKEN(TOKEN_ARROW); }
    "="     { TOKEN(TOKEN_ASSIGN); }
    "~"     { TOKEN(TOKEN_TILDE); }

    "+"     { OPERATOR(TOKEN_PLUS, ADD); }
    "-"     { OPERATOR(TOKEN_MINUS, SUB); }
    "*"     { OPERATOR(TOKEN_STAR, MUL); }
    "/"     { OPERATOR(TOKEN_DIVISION, DIV); }
    "//"    { OPERATOR(TOKEN_DIVISION, FLOOR_DIV); }
    "%"     { OPERATOR(TOKEN_DIVISION, MOD); }
    "**"    { OPERATOR(TOKEN_POWER, POW); }
    "@"     { OPERATOR(TOKEN_AT, MATMUL); }
    "&"     { OPERATOR(TOKEN_AMPERSAND, BIT_AND); }
    "|"     { OPERATOR(TOKEN_BAR, BIT_OR); }
    "^"     { OPERATOR(TOKEN_CARET, BIT_XOR); }
    "<<"    { OPERATOR(TOKEN_SHIFT, SHL); }
    ">>"    { OPERATOR(TOKEN_SHIFT, SHR); }
    "=="    { OPERATOR(TOKEN_COMPARISON, EQ); }
    "!="    { OPERATOR(TOKEN_COMPARISON, NE); }
    "<"     { OPERATOR(TOKEN_COMPARISON, LT); }
    "<="    { OPERATOR(TOKEN_COMPARISON, LE); }
    ">"     { OPERATOR(TOKEN_COMPARISON, GT); }
    ">="    { OPERATOR(TOKEN_COMPARISON, GE); }
    "+="    { OPERATOR(TOKEN_AUGMENT, ADD); }
    "-="    { OPERATOR(TOKEN_AUGMENT, SUB); }
    "*="    { OPERATOR(TOKEN_AUGMENT, MUL); }
    "/="    { OPERATOR(TOKEN_AUGMENT, DIV); }
    "//="   { OPERATOR(TOKEN_AUGMENT, FLOOR_DIV); }
    "%="    { OPERATOR(TOKEN_AUGMENT, MOD); }
    "**="   { OPERATOR(TOKEN_AUGMENT, POW); }
    "@="    { OPERATOR(TOKEN_AUGMENT, MATMUL); }
    "&="    { OPERATOR(TOKEN_AUGMENT, BIT_AND); }
    "|="    { OPERATOR(TOKEN_AUGMENT, BIT_OR); }
    "^="    { OPERATOR(TOKEN_AUGMENT, BIT_XOR); }
    "<<="   { OPERATOR(TOKEN_AUGMENT, SHL); }
    ">>="   { OPERATOR(TOKEN_AUGMENT, SHR); }

    [^]     { TOKEN(TOKEN_BAD_CHARACTER); }
    *       { TOKEN(TOKEN_BAD_CHARACTER); }
    */
}
