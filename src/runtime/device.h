// What is common to all devices.
#pragma once

#include "runtime/gpu.h"

// Finds the driver and enters the device. After success, call the driver's `leave`.
tile_status gpu_enter(tile_device device, const Gpu **gpu, GpuScope *scope);
tile_status gpu_describe(tile_device device, GpuInfo *info);

// Threads or multiprocessors. Only the first call for a GPU asks its driver.
tile_status device_cores(tile_device device, int *cores);
