#include "libtile/bindings.h"

#include "runtime/tensor.h"
#include "support/integers.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

static bool parse_integer(const char *text, int64_t *value) {
    const char *digits = text + (*text == '-' || *text == '+');
    if (*digits < '0' || *digits > '9') return false;
    int base = digits[0] == '0' && (digits[1] == 'x' || digits[1] == 'X') ? 16 : 10;
    char *end;
    errno = 0;
    *value = strtoll(text, &end, base);
    return !*end && !errno;
}

static bool parse_real(const char *text, double *value) {
    char *end;
    *value = strtod(text, &end);
    return end != text && !*end;
}

static const char *unquoted(Context *context, const char *text) {
    size_t size = strlen(text);
    bool quoted = size >= 2 && (text[0] == '"' || text[0] == '\'') && text[size - 1] == text[0];
    return quoted ? context_strndup(context, text + 1, size - 2) : context_strndup(context, text, size);
}

Binding binding_from_text(Context *context, const char *name, const char *text) {
    Binding binding = {.name = name};
    bool is_true = strcmp(text, "True") == 0 || strcmp(text, "true") == 0;
    int64_t integer;
    if (is_true || strcmp(text, "False") == 0 || strcmp(text, "false") == 0) {
        binding.kind = BINDING_BOOL;
        binding.integer = is_true;
    } else if (strcmp(text, "None") == 0) {
        binding.kind = BINDING_NONE;
    } else if (parse_integer(text, &integer)) {
        binding.kind = BINDING_INT;
        binding.integer = integer;
    } else if (parse_real(text, &binding.real)) {
        binding.kind = BINDING_FLOAT;
    } else if (dtype_from_name(strcmp(text, "int") == 0 ? "i64" : text, &binding.dtype)) {
        binding.kind = BINDING_DTYPE;
    } else {
        binding.kind = BINDING_STRING;
        binding.string = unquoted(context, text);
    }
    return binding;
}

bool binding_from_assignment(Context *context, const char *assignment, Binding *binding) {
    const char *equals = strchr(assignment, '=');
    if (!equals || equals == assignment) return false;
    *binding = binding_from_text(context, context_strndup(context, assignment, (size_t)(equals - assignment)),
                                 equals + 1);
    return true;
}

static const char *real_string(Context *context, double value) {
    const char *text = context_format(context, "%.15g", value);
    return strtod(text, NULL) == value ? text : context_format(context, "%.17g", value);
}

const char *binding_string(Context *context, const Binding *binding) {
    switch (binding->kind) {
    case BINDING_NONE: return "None";
    case BINDING_BOOL: return binding->integer ? "True" : "False";
    case BINDING_INT: return context_format(context, "%lld", (long long)binding->integer);
    case BINDING_FLOAT: return real_string(context, binding->real);
    case BINDING_STRING: return binding->string;
    case BINDING_DTYPE: return dtype_name(binding->dtype);
    case BINDING_TENSOR: break;
    }
    char lengths[LENGTHS_TEXT_BYTES];
    return context_format(context, "%s%s", dtype_name(binding->dtype),
                          lengths_text(lengths, binding->rank, binding->lengths));
}

Binding *bindings_find(const Bindings *bindings, const char *name) {
    FOR_EACH(binding, *bindings)
        if (strcmp(binding->name, name) == 0) return binding;
    return NULL;
}

void bindings_set(Context *context, Bindings *bindings, Binding binding) {
    Binding *known = bindings_find(bindings, binding.name);
    if (known)
        *known = binding;
    else
        PUSH(context, *bindings, binding);
}

tile_value binding_to_value(const Binding *binding, tile_device device, tile_tensor *tensor) {
    switch (binding->kind) {
    case BINDING_NONE: return tile_arg_default();
    case BINDING_BOOL: return tile_arg_bool(binding->integer != 0);
    case BINDING_INT: return tile_arg_int(binding->integer);
    case BINDING_FLOAT: return tile_arg_float(binding->real);
    case BINDING_STRING: return tile_arg_string(binding->string);
    case BINDING_DTYPE: return tile_arg_dtype((tile_dtype)binding->dtype);
    case BINDING_TENSOR: break;
    }
    *tensor = tile_tensor_of(as_pointer(binding->address), device, (tile_dtype)binding->dtype, binding->rank,
                             binding->lengths);
    tensor->strides = (int64_t *)binding->strides;
    return tile_arg_tensor(tensor);
}

typedef struct Setting {
    const char *name;
    enum { SETTING_NUMBER, SETTING_SWITCH, SETTING_FLAG, SETTING_INVERTED_FLAG } kind;
    size_t offset;
    int limit;
} Setting;

static const Setting settings[] = {
    {"warps", SETTING_NUMBER, offsetof(Options, hints.warps), 32},
    {"stages", SETTING_NUMBER, offsetof(Options, hints.stages), 16},
    {"cluster", SETTING_NUMBER, offsetof(Options, hints.cluster), 16},
    {"occupancy", SETTING_NUMBER, offsetof(Options, hints.occupancy), 32},
    {"swizzle", SETTING_NUMBER, offsetof(Options, hints.swizzle), 1024},
    {"split", SETTING_NUMBER, offsetof(Options, hints.split), 16},
    {"persistent", SETTING_SWITCH, offsetof(Options, hints.persistent), 1},
    {"tma", SETTING_SWITCH, offsetof(Options, hints.tma), 1},
    {"strict", SETTING_FLAG, offsetof(Options, strict), 1},
    {"fuse", SETTING_INVERTED_FLAG, offsetof(Options, no_fusion), 1},
    {"tuning", SETTING_INVERTED_FLAG, offsetof(Options, untuned), 1},
    {"cache", SETTING_FLAG, offsetof(Options, uses_cache), 1},
    {"debug", SETTING_FLAG, offsetof(Options, debug), 1},
    {"verify", SETTING_FLAG, offsetof(Options, verify), 1},
    {"cores", SETTING_NUMBER, offsetof(Options, cores), 4096},
    {"generality", SETTING_NUMBER, offsetof(Options, generality), 2},
    {"size_seed", SETTING_NUMBER, offsetof(Options, size_seed), INT32_MAX},
};

static const char *apply_setting(Context *context, Options *options, const Setting *setting, Binding value) {
    if ((value.kind != BINDING_INT && value.kind != BINDING_BOOL) || value.integer < 0 ||
        value.integer > setting->limit)
        return context_format(context, "'%s' takes an integer from 0 to %d, not '%s'", setting->name,
                              setting->limit, binding_string(context, &value));
    void *field = (char *)options + setting->offset;
    switch (setting->kind) {
    case SETTING_NUMBER: *(int *)field = (int)value.integer; break;
    case SETTING_SWITCH: *(int *)field = value.integer ? 1 : -1; break;
    case SETTING_FLAG: *(bool *)field = value.integer != 0; break;
    case SETTING_INVERTED_FLAG: *(bool *)field = value.integer == 0; break;
    }
    return NULL;
}

static const char *set_sizes(Context *context, Options *options, const char *list) {
    char *rest = context_format(context, "%s", list);
    memset(options->sizes, 0, sizeof options->sizes);
    for (options->size_count = 0; rest; options->size_count++) {
        int64_t size;
        if (options->size_count == MAX_GIVEN_SIZES || !parse_integer(strsep(&rest, ","), &size) || size < 0 ||
            size > 1 << 20)
            return context_format(context,
                                  "'sizes' takes up to %d integers from 0 to 2^20, as in 128,64, not '%s'",
                                  MAX_GIVEN_SIZES, list);
        options->sizes[options->size_count] = (int)size;
    }
    return NULL;
}

const char *options_set(Context *context, Options *options, const char *assignment) {
    Binding value;
    if (!binding_from_assignment(context, assignment, &value))
        return context_format(context, "a setting is NAME=VALUE, not '%s'", assignment);
    if (strcmp(value.name, "sizes") == 0) return set_sizes(context, options, strchr(assignment, '=') + 1);
    Text known = {.context = context};
    text_printf(&known, "sizes");
    for (int i = 0; i < COUNT_OF(settings); i++) {
        if (strcmp(settings[i].name, value.name) == 0)
            return apply_setting(context, options, &settings[i], value);
        text_printf(&known, ", %s", settings[i].name);
    }
    return context_format(context, "there is no setting '%s'; there are %s", value.name, text_string(&known));
}

bool module_may_use(const Module *module, const char *name) {
    return module_mentions(module, name) || strncmp(name, "lead", strlen("lead")) == 0;
}
