// Every layout must hold each element that it covers, and its queries must agree with that enumeration.
#include "codegen/gpu/layout.h"

#include <stdio.h>

static int failures;
#define EXPECT(condition) ((condition) ? 0 : (failures++, printf("line %d: %s\n", __LINE__, #condition)))

static void expect_even_holding(Context *context, const Layout *layout) {
    int columns = layout_coverage(layout, 1), cells = layout_coverage(layout, 0) * columns;
    int *holders = NEW_ARRAY(context, int, cells), offsets[MAX_RANK];
    for (int reg = 0; reg < layout_register_count(layout); reg++) {
        layout_offsets(layout, reg, offsets);
        EXPECT(layout_find(layout, offsets) == reg);
        for (int thread = 0; thread < layout_thread_count(layout); thread++)
            holders[(offsets[0] + layout_thread_offset(layout, thread, 0)) * columns + offsets[1] +
                    layout_thread_offset(layout, thread, 1)]++;
    }
    int each = layout_register_count(layout) * layout_thread_count(layout) / cells;
    EXPECT(layout_is_replicated(layout) == (each > 1));
    for (int cell = 0; cell < cells && !failures; cell++) EXPECT(holders[cell] == each);
}

static void test_blocked(Context *context) {
    static const int shapes[][2] = {{1, 5000}, {128, 176}, {3, 3}, {64, 1}, {7, 80}};
    for (int i = 0; i < COUNT_OF(shapes); i++)
        for (int threads = 32; threads <= 384; threads += 352) {
            const Layout *layout = layout_blocked(context, 2, shapes[i], 1, 8, 32, threads);
            EXPECT(layout_thread_count(layout) == threads);
            EXPECT(layout_coverage(layout, 0) >= shapes[i][0] && layout_coverage(layout, 1) >= shapes[i][1]);
            EXPECT(shapes[i][1] < 256 || (layout_run(layout, 1, 1) == 8 && layout_run(layout, 1, 32) >= 256));
            expect_even_holding(context, layout);
            expect_even_holding(context, layout_drop(context, layout, 2));
        }
}

static void test_accumulator(Context *context) {
    Layout built = {.rank = 2};
    layout_add_registers(&built, 1, 2);
    layout_add_threads(&built, 1, 4);
    layout_add_threads(&built, 0, 8);
    layout_add_registers(&built, 0, 2);
    Layout wide = built;
    layout_cover(&wide, 1, 88);
    const Layout *layout = layout_finish(context, &wide),
                 *flipped = layout_rename(context, layout, 2, (int[]){1, 0});
    expect_even_holding(context, layout);
    EXPECT(layout_register_count(layout) == 44 && layout_thread_offset(layout, 7, 0) == 1 &&
           layout_thread_offset(layout, 7, 1) == 6);
    EXPECT(layout_find(layout, (int[MAX_RANK]){0, 2}) < 0 && layout_find(layout, (int[MAX_RANK]){0, 88}) < 0);
    EXPECT(layout_matches(layout, &built) && !layout_matches(layout, flipped));
    EXPECT(layout_matches(layout, layout_rename(context, flipped, 2, (int[]){1, 0})));
}

static void run(void *context) {
    test_blocked(context);
    test_accumulator(context);
}

int main(void) {
    Context *context = context_create();
    EXPECT(context_run(context, run, context));
    context_destroy(context);
    return failures > 0;
}
