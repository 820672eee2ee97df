// Packs narrow elements into 32-bit words and back. An element remembers its word, so data that only passes
// through registers is never taken apart.
#include "codegen/gpu/emit/generator.h"
#include "support/integers.h"

typedef struct Piece {
    Reg word;
    int index, bits;
} Piece;

Reg word_of_piece(Generator *g, Reg element, int bits, int *index) {
    const Piece *piece = map_get(&g->pieces, element);
    if (!piece || piece->bits != bits) return NULL;
    *index = piece->index;
    return piece->word;
}

static Reg original_word(Generator *g, int bits, int count, const Reg *elements) {
    const Piece *first = map_get(&g->pieces, elements[0]);
    for (int i = 0; i < count; i++) {
        const Piece *piece = map_get(&g->pieces, elements[i]);
        if (!piece || piece->word != first->word || piece->index != i || piece->bits != bits) return NULL;
    }
    return first->word->type->bits == bits * count ? first->word : NULL;
}

int pack_words(Generator *g, DType dtype, int bits, int count, const Reg *elements, Reg *words) {
    Emitter *e = g->e;
    Type word = type_int(e, (int)min_i64(32, (int64_t)bits * count));
    int per_word = (int)max_i64(1, word->bits / bits), made = 0;
    for (int i = 0; i < count; i += per_word) {
        Reg packed = original_word(g, bits, per_word, elements + i);
        if (bits == 64) {
            Reg whole = emit_reinterpret(e, elements[i], type_int(e, 64));
            words[made++] = emit_trunc(e, whole, word);
            packed = emit_trunc(e, emit_lshr_int(e, whole, 32), word);
        } else if (!packed) {
            packed = emit_int(e, word, 0);
            for (int j = 0; j < per_word; j++) {
                Reg stored = emit_to_memory(e, dtype, elements[i + j]);
                stored =
                    bits == 4 ? emit_and_int(e, stored, 0xF) : emit_reinterpret(e, stored, type_int(e, bits));
                packed = emit_or(e, packed, emit_shl_int(e, emit_zext(e, stored, word), (int64_t)j * bits));
            }
        }
        words[made++] = packed;
    }
    return made;
}

void unpack_words(Generator *g, DType dtype, int bits, int count, const Reg *words, Reg *elements) {
    Emitter *e = g->e;
    Type stored = memory_type_of(e, dtype, 0), i64 = type_int(e, 64);
    for (int i = 0; i < count; i++) {
        Reg word = words[i * bits / 32], raw;
        int index = i * bits % 32 / bits;
        if (bits == 64)
            raw =
                emit_or(e, emit_zext(e, word, i64), emit_shl_int(e, emit_zext(e, words[2 * i + 1], i64), 32));
        else
            raw = emit_trunc(e, emit_lshr_int(e, word, (int64_t)index * bits), type_int(e, stored->bits));
        elements[i] = emit_from_memory(e, dtype, emit_reinterpret(e, raw, stored));
        // A bool in memory may be any byte, and is written back as 0 or 1.
        if (bits < 32 && dtype != DT_BOOL && !elements[i]->is_constant && elements[i] != word)
            map_put(g->context, &g->pieces, elements[i],
                    context_copy(g->context, &(Piece){word, index, bits}, sizeof(Piece)));
    }
}
