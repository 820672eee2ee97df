// Turns the records of runtime/print.h into lines.
#pragma once

#include "runtime/launcher.h"

// Hands the line to the request's print function. Gives the record's size in words, or 0 if the first
// `available` words hold no whole record.
size_t print_record(const Frame *frame, const uint64_t *record, size_t available);
