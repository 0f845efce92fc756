// The CUDA driver, opened at run time.
#pragma once

#include <cuda.h>

#include <string_view>

// Its second version came only with CUDA 12.8, and older drivers must do.
#undef cuEventElapsedTime
extern "C" CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent stop);

// cuda.h maps each name to its current version by a macro, so members and symbols follow it.
#define BRAZE_DRIVER_FUNCTIONS(X) \
  X(cuCtxGetCurrent)              \
  X(cuCtxPopCurrent)              \
  X(cuCtxPushCurrent)             \
  X(cuCtxSynchronize)             \
  X(cuDeviceGet)                  \
  X(cuDeviceGetAttribute)         \
  X(cuDeviceGetCount)             \
  X(cuDeviceGetName)              \
  X(cuDevicePrimaryCtxRetain)     \
  X(cuEventCreate)                \
  X(cuEventDestroy)               \
  X(cuEventElapsedTime)           \
  X(cuEventRecord)                \
  X(cuGetErrorName)               \
  X(cuGetErrorString)             \
  X(cuInit)                       \
  X(cuLaunchKernel)               \
  X(cuMemAlloc)                   \
  X(cuMemAllocFromPoolAsync)      \
  X(cuMemFree)                    \
  X(cuMemFreeAsync)               \
  X(cuMemHostAlloc)               \
  X(cuMemHostGetDevicePointer)    \
  X(cuMemPoolCreate)              \
  X(cuMemPoolSetAttribute)        \
  X(cuMemcpyDtoDAsync)            \
  X(cuMemcpyDtoHAsync)            \
  X(cuMemcpyHtoDAsync)            \
  X(cuModuleGetFunction)          \
  X(cuModuleLoadData)             \
  X(cuModuleUnload)               \
  X(cuStreamIsCapturing)          \
  X(cuStreamSynchronize)

namespace braze {

struct Driver {
  Driver();

  // Throws an Error that says what could not be done, and the driver's reason.
  void check(CUresult result, std::string_view action) const {
    if (result != CUDA_SUCCESS) raise(result, action);
  }
  [[noreturn]] void raise(CUresult result, std::string_view action) const;

  // NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a member's name.
#define BRAZE_DECLARE(name) decltype(&::name) name = nullptr;
  BRAZE_DRIVER_FUNCTIONS(BRAZE_DECLARE)
#undef BRAZE_DECLARE
  int device_count = 0;
};

// Initialised, with at least one device. Otherwise it throws an Error that says what is missing.
const Driver& driver();

// The newest major version of CUDA that the driver runs, or 0 if there is no driver.
int driver_major_version();

}  // namespace braze
