// Compiles only if runtime/hip_api.h agrees with the HIP headers on the include path.
#define __HIP_PLATFORM_AMD__ // NOLINT(bugprone-reserved-identifier)
#include <hip/hip_runtime_api.h>

#define HIP_TYPE(real, equivalent) real
#include "runtime/hip_api.h"

#define SAME_TYPE(value, Type) _Static_assert(__builtin_types_compatible_p(__typeof__(value), Type), #value);
#define SAME(ours, theirs) _Static_assert((size_t)(ours) == (size_t)(theirs), #ours);

#define X(symbol, Result, parameters) SAME_TYPE(symbol, Result parameters)
HIP_FUNCTIONS(X)
SAME_TYPE(hipGetDeviceProperties, HipGetProperties)

SAME(sizeof(int), sizeof(HipResult))
SAME(sizeof(int), sizeof(HipAttribute))
SAME(sizeof(int), sizeof(HipDirection))
SAME(sizeof(void *), sizeof(HipModule))
SAME(sizeof(void *), sizeof(HipFunction))
SAME(sizeof(void *), sizeof(HipStream))
SAME(sizeof(void *), sizeof(HipEvent))

SAME(HIP_OUT_OF_MEMORY, hipErrorOutOfMemory)
SAME(HIP_NO_DEVICE, hipErrorNoDevice)
SAME(HIP_DEVICE_L2_BYTES, hipDeviceAttributeL2CacheSize)
SAME(HIP_DEVICE_COMPUTE_UNITS, hipDeviceAttributeMultiprocessorCount)
SAME(HIP_DEVICE_SHARED_BYTES, hipDeviceAttributeMaxSharedMemoryPerBlock)
SAME(HIP_TO_DEVICE, hipMemcpyHostToDevice)
SAME(HIP_TO_HOST, hipMemcpyDeviceToHost)
SAME(HIP_ARGUMENT_BLOCK, HIP_LAUNCH_PARAM_BUFFER_POINTER)
SAME(HIP_ARGUMENT_BLOCK_SIZE, HIP_LAUNCH_PARAM_BUFFER_SIZE)
SAME(HIP_ARGUMENTS_END, HIP_LAUNCH_PARAM_END)

SAME(0, offsetof(HipProperties, name))
SAME(HIP_NAME_BYTES, sizeof(((HipProperties *)0)->name))
SAME(HIP_VERSION_MAJOR < 6 ? HIP_5_ARCHITECTURE_OFFSET : HIP_6_ARCHITECTURE_OFFSET,
     offsetof(HipProperties, gcnArchName))
_Static_assert(sizeof(HipProperties) <= HIP_PROPERTIES_BYTES, "the properties fit");
