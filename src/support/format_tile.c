#include "support/format_tile.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SHOWN_IN_FULL = 1000, SHOWN_AT_EACH_END = 3, MOST_DIGITS = 17 };

static int shortest_digits(DType wide, double value, int *exponent) {
    char spelling[40];
    int digits = 0;
    do snprintf(spelling, sizeof spelling, "%.*e", digits++, value);
    while (digits < MOST_DIGITS &&
           scalar_from_double(wide, strtod(spelling, NULL)) != scalar_from_double(wide, value));
    *exponent = (int)strtol(strchr(spelling, 'e') + 1, NULL, 10);
    return digits;
}

static void format_float(Text *text, DType wide, double value) {
    if (!isfinite(value)) {
        text_printf(text, "%s", isnan(value) ? "nan" : value < 0 ? "-inf" : "inf");
        return;
    }
    char spelling[64];
    int exponent, digits = shortest_digits(wide, value, &exponent);
    if (exponent < -4 || exponent >= 16)
        snprintf(spelling, sizeof spelling, "%.*e", digits - 1, value);
    else
        snprintf(spelling, sizeof spelling, "%.*f", digits - 1 > exponent ? digits - 1 - exponent : 1, value);
    // Whatever the locale puts after the whole part becomes a point.
    size_t whole = strspn(spelling, "-0123456789"), point = strcspn(spelling + whole, "e0123456789");
    text_printf(text, "%.*s%s%s", (int)whole, spelling, point ? "." : "", spelling + whole + point);
}

void format_element(Text *text, DType dtype, Scalar value) {
    if (dtype == DT_BOOL)
        text_printf(text, "%s", value ? "True" : "False");
    else if (dtype_is_float(dtype))
        format_float(text, dtype_wide(dtype), scalar_to_double(dtype, value));
    else if (dtype_is_signed(dtype))
        text_printf(text, "%" PRId64, (int64_t)value);
    else
        text_printf(text, "%" PRIu64, value);
}

static void format_axes(Text *text, DType dtype, int rank, const int64_t *lengths, const Scalar *elements,
                        int64_t count, bool abridges) {
    if (rank == 0) {
        format_element(text, dtype, *elements);
        return;
    }
    text_printf(text, "[");
    for (int64_t i = 0; count && i < lengths[0]; i++) {
        if (abridges && i == SHOWN_AT_EACH_END && lengths[0] - i > SHOWN_AT_EACH_END) {
            text_printf(text, ", ...");
            i = lengths[0] - SHOWN_AT_EACH_END;
        }
        int64_t inner = count / lengths[0];
        if (i) text_printf(text, ", ");
        format_axes(text, dtype, rank - 1, lengths + 1, elements + i * inner, inner, abridges);
    }
    text_printf(text, "]");
}

void format_tile(Text *text, DType dtype, int rank, const int64_t *lengths, const Scalar *elements) {
    uint64_t count = 1;
    for (int axis = 0; axis < rank; axis++) count *= (uint64_t)lengths[axis];
    format_axes(text, dtype, rank, lengths, elements, (int64_t)count, count > SHOWN_IN_FULL);
}
