// A sampled run of the interpreter gives the same bits as a whole one, and does far less work.
//
// With arguments, it compares the two on the first @check of each entry point of those files.
#include "frontend/frontend.h"
#include "ir/interp/interp.h"
#include "support/diagnostics.h"

#include <stdio.h>
#include <string.h>

// A formula, a grid that reshapes a whole tensor, grids in stages whose last adds with atomics, and a scatter
// under a branch.
static const char COSTLY[] = "@check(S=2048, D=32)\n"
                             "def formula(q: f32[S, D], k: f32[S, D]) -> f32[S, D]:\n"
                             "    e = exp(q @ k.T - max(q @ k.T, axis=1, keepdims=True))\n"
                             "    return e / sum(e, axis=1, keepdims=True) @ k\n"
                             "@check(M=8192, N=256)\n"
                             "def reshaped(x: f32[M, N]) -> f32[M, 4]:\n"
                             "    y = empty((M, 4), f32)\n"
                             "    for m, g in grid(M, 4):\n"
                             "        y[m, g] = sum(x.reshape((M, 4, 64))[m, g, :] @ x[0:64, 0:64])\n"
                             "    return y\n"
                             "@check(M=4096, K=256)\n"
                             "def stages(a: f32[M, K], b: f32[K, K]) -> f32[M, K]:\n"
                             "    first, second = empty((M, K), f32), zeros((M, K), f32)\n"
                             "    for m, n in grid(tiles(M), tiles(K)):\n"
                             "        first[m, n] = a[m, :] @ b[:, n]\n"
                             "    for k, m, n in grid(tiles(K), tiles(M), tiles(K)):\n"
                             "        atomic_add(second[m, n], first[m, k] @ b[k, n])\n"
                             "    return second\n"
                             "@check(M=8192, K=256)\n"
                             "def scattered(a: f32[M, K], b: f32[K, K]) -> f32[M, K]:\n"
                             "    y = empty((M, K), f32)\n"
                             "    if M > 1:\n"
                             "        for m in grid(tiles(M, size=4)):\n"
                             "            y[m * 4099 % M, :] = a[m, :] @ b\n"
                             "    return y\n";
enum { COSTLY_LIMIT = 25000000 };

typedef struct Test {
    Context *context;
    const char *path, *text;
} Test;

static int64_t example_of(Atom *leaf, void *data) {
    (void)data;
    return leaf->value->example;
}

static HostTensor make_tensor(Context *context, const Case *test, const Parameter *parameter) {
    InterpResults made;
    const Func *maker = case_tensor(context, test, parameter->name, 1);
    if (maker && interp_run(context, maker, &(InterpCall){0}, &made)) return made.items[0].tensor;
    const Value *value = parameter->value;
    int64_t lengths[MAX_RANK];
    for (int axis = 0; axis < value->shape.rank; axis++)
        lengths[axis] = sym_evaluate(value->shape.lengths[axis], example_of, NULL);
    HostTensor tensor = host_tensor_create(context, value->dtype, value->shape.rank, lengths);
    for (int64_t i = 0; i < host_tensor_count(&tensor); i++)
        host_tensor_set(&tensor, i, scalar_from_int(value->dtype, i * i % 1009 % 5 - 2));
    return tensor;
}

static InterpResults run(Context *context, const Case *test, const Func *func, InterpCall call) {
    InterpArgument *arguments = NEW_ARRAY(context, InterpArgument, func->parameters.count);
    for (int i = 0; i < func->parameters.count; i++) {
        const Parameter *parameter = &func->parameters.items[i];
        arguments[i].scalar = (Scalar)parameter->value->example;
        if (is_tensor(parameter->value)) arguments[i].tensor = make_tensor(context, test, parameter);
    }
    call.arguments = arguments;
    InterpResults results;
    if (!interp_run(context, func, &call, &results)) context_abort(context);
    return results;
}

static void compare(Context *context, const InterpResult *whole, const InterpResult *part) {
    int64_t count = part->samples ? part->sample_count : host_tensor_count(&part->tensor);
    for (int64_t i = 0; i < count; i++) {
        int64_t ordinal = part->samples ? part->samples[i] : i;
        REQUIRE(context, host_tensor_get(&whole->tensor, ordinal) == host_tensor_get(&part->tensor, ordinal));
        REQUIRE(context, !whole->written || whole->written[ordinal] == part->written[ordinal]);
    }
}

typedef struct Limited {
    Context *context;
    const Case *test;
    const Func *func;
} Limited;

static void run_whole_within_limit(void *data) {
    const Limited *limited = data;
    run(limited->context, limited->test, limited->func,
        (InterpCall){.work_limit = (int64_t)2 * COSTLY_LIMIT});
}

static void test_module(void *data) {
    const Test *test = data;
    Context *context = test->context;
    Target target;
    target_from_name("interp", &target);
    Module *module =
        parse_module(context, test->path, test->text, test->text ? strlen(test->text) : 0, 0, NULL);
    for (int i = 0; module && i < module_entry_count(module); i++) {
        Cases cases = entry_cases(context, module_entry(module, i), CASE_CHECK);
        if (!cases.count) continue;
        const Case *first = cases.items;
        const Func *func =
            elaborate(context, first->entry, &first->bindings, &target, NEW(context, Options), NULL);
        if (!func) return;
        context->current = first->location;
        InterpResults whole = run(context, first, func, (InterpCall){0});
        InterpResults part =
            run(context, first, func,
                (InterpCall){.sample_patches = 3, .work_limit = test->text ? COSTLY_LIMIT : 0});
        for (int k = 0; k < whole.count; k++) compare(context, &whole.items[k], &part.items[k]);
        if (!test->text) continue;
        Limited limited = {context_create(), first, func};
        bool fits = context_run(limited.context, run_whole_within_limit, &limited);
        context_destroy(limited.context);
        REQUIRE(context, !fits);
    }
}

static void print_diagnostics(void *data) {
    Text text = {.context = data};
    render_diagnostics(&text, text.context->diagnostics, false);
    fputs(text_string(&text), stderr);
}

int main(int count, char **words) {
    int failures = 0;
    for (int i = count > 1; i < count; i++) {
        Test test = {context_create(), i ? words[i] : "costly.tile", i ? NULL : COSTLY};
        if (!context_run(test.context, test_module, &test)) {
            context_run(test.context, print_diagnostics, test.context);
            failures++;
        }
        context_destroy(test.context);
    }
    return failures != 0;
}
