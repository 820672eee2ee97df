// AMD's half of the GPU back end: gfx90a and gfx942 (waves of 64, MFMA) and gfx1100 (waves of 32, WMMA).
//
// These chips have no asynchronous copies, so every thread both loads and computes: a loop's next factors
// travel through registers while its products read the present ones from LDS.
#pragma once

#include "codegen/gpu/emit/generator.h"

// Target.architecture is the chip's number, read as hexadecimal.
enum { GFX90A = 0x90A, GFX942 = 0x942, GFX1100 = 0x1100 };

enum { VECTOR_BYTES = 16 }; // of the widest access

static inline bool has_wmma(const Func *func) { return func->target->architecture >= GFX1100; }

const MatrixInstruction *amd_matrix_instruction(Func *func, DType left, DType right);
bool deepen_instruction(Schedule *s, Op *dot, Product *product);
void pipeline_factors(Schedule *s);
Reg amd_math(const Elementwise *math, const FnCall *call);
// Adds each kernel's registers, spills and occupancy to its notes.
void note_resources(Func *func, Program *program);
