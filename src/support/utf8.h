#pragma once

#include "support/context.h"

// The size of the UTF-8 character at `text`, which ends with a NUL; 0 if it is malformed.
int utf8_decode(const char *text, uint32_t *code);

// Paths and arguments may be in any encoding, but JSON and XML may not. This puts U+FFFD for each stray byte.
const char *utf8_repaired(Context *context, const char *text);
