// MFMA and WMMA, from the layouts in AMD's instruction set manuals.
#pragma once

#include "simulator/ptx/decoder.h"

enum { GFX90A = 0x90A, GFX942 = 0x942, GFX1100 = 0x1100 };

// Says whether the intrinsic is a matrix instruction, and decodes it if so.
bool decode_matrix_core(Decoder *decoder, const char *intrinsic);
