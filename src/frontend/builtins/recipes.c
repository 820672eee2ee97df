// What to write for the functions of NumPy and PyTorch that Tile leaves to its users.
#include "frontend/builtins/builtins.h"

#include <string.h>

static const struct {
    const char *names, *recipe;
} RECIPES[] = {
    {"softmax", "exp(x - max(x, axis=-1, keepdims=True)) / sum(exp(x - max(x, axis=-1, keepdims=True)), "
                "axis=-1, keepdims=True)"},
    {"relu", "maximum(x, 0)"},
    {"silu", "x * sigmoid(x)"},
    {"pow power", "x ** y"},
    {"square", "x * x"},
    {"log10", "log(x) / log(10)"},
    {"tan", "sin(x) / cos(x)"},
    {"atan arctan", "atan2(x, 1)"},
    {"isfinite", "abs(x) < inf"},
    {"logical_and", "(x != 0) & (y != 0)"},
    {"logical_or", "(x != 0) | (y != 0)"},
    {"logical_not", "x == 0"},
    {"std", "sqrt(var(x))"},
    {"cummax", "scan(maximum, x, axis=-1)"},
    {"dot matmul mm bmm", "x @ y"},
    {"outer", "x[:, None] * y"},
    {"zeros_like", "zeros(x.shape, x.dtype)"},
    {"ones_like", "ones(x.shape, x.dtype)"},
    {"empty_like", "empty(x.shape, x.dtype)"},
    {"eye", "(arange(N)[:, None] == arange(N)).to(f32)"},
    {"tril", "where(arange(M)[:, None] >= arange(N), x, 0)"},
    {"triu", "where(arange(M)[:, None] <= arange(N), x, 0)"},
    {"expand_dims unsqueeze", "x[None]"},
    {"flatten ravel", "x.reshape(-1)"},
    {"roll", "x[(arange(M) - 1) % M]"},
    {"take_along_axis gather", "x.at[arange(M)[:, None], index]"},
};

const char *recipe_for(Elaborator *e, const char *name) {
    const char *word = context_format(e->context, " %s ", name);
    for (int i = 0; i < COUNT_OF(RECIPES); i++)
        if (strstr(context_format(e->context, " %s ", RECIPES[i].names), word))
            return context_format(e->context, "write it out, as in `%s`", RECIPES[i].recipe);
    return NULL;
}
