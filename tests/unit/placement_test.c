// Overlap must be claimed only with a proof, so every claim is held against the bytes of random small views.
#include "runtime/placement.h"

#include <stdio.h>
#include <stdlib.h>

enum { ARENA = 2048, RANK = 2, TRIALS = 200000 };

typedef struct View {
    int64_t lengths[RANK], strides[RANK];
    Placement placement;
} View;

static void make_view(View *view, unsigned *seed) {
    for (int axis = 0; axis < RANK; axis++) {
        view->lengths[axis] = 1 + rand_r(seed) % 4;
        view->strides[axis] = rand_r(seed) % 13 - 6;
    }
    view->placement = (Placement){ARENA / 2 + (uint64_t)(rand_r(seed) % 24), 8 << rand_r(seed) % 3, RANK,
                                  view->lengths, view->strides};
}

// Sets `mark` on each byte, and gives the marks that were there.
static int mark_bytes(const View *view, unsigned char *arena, int mark) {
    int64_t size = view->placement.bits / 8;
    int found = 0;
    for (int64_t i = 0; i < view->lengths[0] * view->lengths[1] * size; i++) {
        int64_t element = i / size, offset = element / view->lengths[1] * view->strides[0] +
                                             element % view->lengths[1] * view->strides[1];
        unsigned char *byte = arena + view->placement.address + offset * size + i % size;
        found |= *byte;
        *byte |= mark;
    }
    return found;
}

int main(void) {
    unsigned seed = 1;
    int overlaps = 0, proofs = 0;
    for (int trial = 0; trial < TRIALS; trial++) {
        View a, b;
        make_view(&a, &seed);
        make_view(&b, &seed);
        unsigned char arena[ARENA] = {0};
        bool overlaps_itself = mark_bytes(&a, arena, 1), meet = mark_bytes(&b, arena, 2) & 1;
        bool proved = placements_overlap(&a.placement, &b.placement);
        // With two axes the test of a tensor against itself is exact.
        if (placement_overlaps_itself(&a.placement) != overlaps_itself || (proved && !meet)) {
            printf("trial %d is wrong\n", trial);
            return 1;
        }
        overlaps += meet;
        proofs += proved;
    }
    printf("%d of %d overlaps were proved\n", proofs, overlaps);
    return proofs < overlaps / 2;
}
