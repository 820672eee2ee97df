// The prover must find the proofs that fast code depends on, and must never claim anything false.
#include "ir/build.h"
#include "ir/prover.h"
#include "ir/specialize.h"
#include "support/integers.h"

#include <stdio.h>

static int failures;
#define EXPECT(condition) ((condition) ? 0 : (failures++, printf("line %d: %s\n", __LINE__, #condition)))

static Sym *dimension(Func *func, const char *name, int64_t example) {
    Value *value = func_add_dimension(func, name, sym_int(func, 0));
    value->has_example = true;
    value->example = example;
    return sym_value(func, value);
}

static Func *new_func(Context *context) { return func_create(context, "f", NULL, NEW(context, Options)); }
static Sym *position(const Domain *domain) { return sym_value(domain->low->func, domain->position); }
static Sym *length(const Domain *domain) { return sym_value(domain->low->func, domain->length); }

static void test_edges(Context *context) {
    Func *f = new_func(context);
    Sym *m = dimension(f, "M", 256), *zero = sym_int(f, 0), *size = sym_int(f, 64);
    Domain *rows = tiles_domain(f, zero, m, 64);
    EXPECT(prove_in_range(sym_add(position(rows), sym_variable(f, 0, length(rows))), m));
    EXPECT(!prove_in_range(sym_add(position(rows), sym_variable(f, 0, size)), m));
    EXPECT(sym_capacity(length(rows)) == 64 && !prove_equal(length(rows), size));
    Domain *blocks = range_domain(f, zero, sym_ceil_div(m, size), sym_int(f, 1));
    Sym *row = sym_add(sym_scale(position(blocks), 64), sym_variable(f, 0, size));
    EXPECT(!prove_in_range(row, m));
    EXPECT(assume_multiple(m, 64) && !assume_multiple(m, 512) && f->guards.count == 2);
    EXPECT(prove_equal(length(rows), size) && prove_in_range(row, m));
}

static void test_equal_lengths_stay_equal(Context *context) {
    Func *f = new_func(context);
    Sym *n = dimension(f, "N", 4);
    Domain *whole = tiles_domain(f, sym_int(f, 0), n, 128);
    EXPECT(assume_at_most(n, 4) && prove_equal(length(whole), n));
    EXPECT(assume_multiple(n, 4) && prove_equal(length(whole), n));
}

static void test_divisions(Context *context) {
    Func *f = new_func(context);
    Sym *h = dimension(f, "H", 8), *g = dimension(f, "G", 2), *zero = sym_int(f, 0), *group = sym_int(f, 32);
    EXPECT(!prove_equal(sym_mul(sym_floor_div(h, g), g), h));
    fact_multiple(h, g);
    EXPECT(prove_equal(sym_mul(sym_floor_div(h, g), g), h));
    Domain *k = tiles_domain(f, zero, sym_scale(g, 32), 64);
    Sym *lane = sym_variable(f, 1, sym_int(f, 8));
    Sym *index = sym_add(sym_add(position(k), sym_scale(sym_variable(f, 0, sym_int(f, 8)), 8)), lane);
    EXPECT(!sym_mentions(sym_simplify(sym_floor_div(index, group)), sym_as_atom(lane)));
    EXPECT(prove_in_range(sym_floor_div(sym_add(position(k), sym_variable(f, 0, length(k))), group), g));
    Sym *flat = position(range_domain(f, zero, sym_mul(h, g), sym_int(f, 1)));
    EXPECT(prove_in_range(sym_floor_div(flat, g), h));
    fact_nonnegative(sym_offset(g, -1));
    EXPECT(prove_equal(sym_add(sym_mul(sym_floor_div(flat, g), g), sym_mod(flat, g)), flat));
}

static void test_wrapping(Context *context) {
    Func *f = new_func(context);
    Builder b = {.func = f, .block = f->body};
    Value *n = func_add_scalar(f, "n", DT_I64), *four = build_int(&b, DT_I64, 4);
    Value *round_trip = build_binary(&b, FN_FLOOR_DIV, build_binary(&b, FN_MUL, n, four), four);
    EXPECT(!prove_equal(sym_of(f, round_trip), sym_of(f, n)));
    Domain *k = tiles_domain(f, sym_of(f, n), sym_offset(sym_of(f, n), 100), 16);
    EXPECT(prove_multiple(sym_sub(position(k), sym_of(f, n)), 16) && !prove_multiple(position(k), 16));
    EXPECT(prove_in_range(sym_sub(position(k), sym_of(f, n)), sym_int(f, 100)));
}

static int64_t pick(uint64_t *state, int64_t count) {
    *state = *state * 6364136223846793005u + 1442695040888963407u;
    return (int64_t)(*state >> 33) % count;
}

enum { LEAVES = 5 };

typedef struct World {
    Sym *leaves[LEAVES];
    int64_t values[LEAVES];
    uint64_t *random;
} World;

static int64_t leaf_value(Atom *leaf, void *data) {
    const World *world = data;
    for (int i = 0; i < LEAVES; i++)
        if (sym_as_atom(world->leaves[i]) == leaf) return world->values[i];
    return failures++;
}

// Also gives its value, worked out with no Sym. Divisors are never 0: (n * d) // d folds to n.
static Sym *random_sym(Func *f, World *world, int depth, int64_t *value) {
    if (!depth) {
        int64_t leaf = pick(world->random, LEAVES + 2);
        *value = leaf < LEAVES            ? world->values[leaf]
                 : pick(world->random, 2) ? 1 << pick(world->random, 5)
                                          : pick(world->random, 13) - 4;
        return leaf < LEAVES ? world->leaves[leaf] : sym_int(f, *value);
    }
    int64_t x, y;
    Sym *a = random_sym(f, world, depth - 1, &x),
        *b = random_sym(f, world, (int)pick(world->random, depth), &y);
    switch (pick(world->random, y ? 9 : 6)) {
    case 0:
    case 1: return *value = x + y, sym_add(a, b);
    case 2: return *value = x - y, sym_sub(a, b);
    case 3: return *value = x * y, sym_mul(a, b);
    case 4: return *value = min_i64(x, y), sym_min(a, b);
    case 5: return *value = max_i64(x, y), sym_max(a, b);
    case 6: return *value = floor_div(x, y), sym_floor_div(a, b);
    case 7: return *value = ceil_div(x, y), sym_ceil_div(a, b);
    default: return *value = floor_mod(x, y), sym_mod(a, b);
    }
}

static void test_soundness(Context *context, uint64_t seed) {
    Func *f = new_func(context);
    int64_t low = pick(&seed, 3) * 4, extent = (1 + pick(&seed, 12)) << pick(&seed, 4),
            size = 1 + pick(&seed, 16);
    int64_t start = low + size * pick(&seed, ceil_div(extent, size)),
            span = min_i64(size, low + extent - start);
    Sym *a = dimension(f, "A", low), *b = dimension(f, "B", extent);
    Domain *domain = tiles_domain(f, a, sym_add(a, b), size);
    World world = {{a, b, position(domain), length(domain), sym_variable(f, 0, length(domain))},
                   {low, extent, start, span, pick(&seed, span)},
                   &seed};
    assume_multiple(world.leaves[pick(&seed, 2)], 1 << pick(&seed, 5));
    assume_at_most(b, pick(&seed, 100));
    assume_at_most(sym_sub(a, b), pick(&seed, 20) - 10);
    for (int i = 0; i < 40; i++) {
        int64_t value;
        Sym *sym = random_sym(f, &world, 1 + i % 3, &value);
        Interval interval = sym_interval(sym);
        bool right = sym_evaluate(sym_simplify(sym), leaf_value, &world) == value && interval.low <= value &&
                     value <= interval.high &&
                     (sym_divisor(sym) ? value % sym_divisor(sym) == 0 : value == 0);
        if (!right) printf("wrong claim about %s = %s\n", sym_string(sym), sym_string(sym_simplify(sym)));
        failures += !right;
    }
}

static void test_zero_divisors(Context *context) {
    Func *f = new_func(context);
    Sym *n = dimension(f, "N", 4), *zero = sym_int(f, 0), *place = sym_variable(f, 0, n);
    Sym *quotient = sym_floor_div(sym_max(place, zero), place);
    EXPECT(sym_interval(quotient).low == 0);
    EXPECT(!sym_is_int(sym_substitute(sym_floor_div(n, place), sym_as_atom(n), place)));
}

static void test_later_facts_keep_earlier_ones(Context *context) {
    Func *f = new_func(context);
    Sym *a = dimension(f, "A", 2), *b = dimension(f, "B", 3), *splits = sym_max(sym_min(a, b), sym_int(f, 1));
    EXPECT(assume_at_most(splits, 8) && assume_at_least(a, 1) && assume_at_least(b, 1));
    EXPECT(sym_capacity(splits) == 8);
}

static void run(void *context) {
    test_later_facts_keep_earlier_ones(context);
    test_edges(context);
    test_equal_lengths_stay_equal(context);
    test_divisions(context);
    test_wrapping(context);
    test_zero_divisors(context);
    for (uint64_t seed = 0; seed < 1000 && failures < 5; seed++) test_soundness(context, seed);
}

int main(void) {
    Context *context = context_create();
    EXPECT(context_run(context, run, context));
    context_destroy(context);
    return failures > 0;
}
