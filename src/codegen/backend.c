#include "codegen/backend.h"

int kernel_argument(Context *context, Kernel *kernel, KernelArgument argument) {
    FOR_EACH(known, kernel->arguments)
        if (known->kind == argument.kind && known->value == argument.value && known->sym == argument.sym &&
            known->map == argument.map)
            return (int)(known - kernel->arguments.items);
    PUSH(context, kernel->arguments, argument);
    return kernel->arguments.count - 1;
}
