// The GPUs of this machine. The driver and NVRTC are opened when first needed.
#pragma once

#include <string>

#include "braze/call.h"
#include "braze/export.h"
#include "braze/tensor.h"

namespace braze {

constexpr Device cuda_device(int index = 0) { return {DeviceKind::cuda, index}; }

struct CudaStatus {
  int device_count = 0;  // 0 unless the driver, a GPU and NVRTC are all there.
  std::string missing;   // Which of them is not, and why.

  bool available() const { return device_count > 0; }
};

BRAZE_API CudaStatus cuda_status();

// The model of the GPU or the CPU.
BRAZE_API std::string device_name(Device device);

// Waits for the stream, then does `check_errors`. On the CPU there is nothing to wait for.
BRAZE_API void synchronize(Device device, Stream stream = nullptr);

// Throws IndexError, once, if a GPU kernel has met a bad index since the last check. It does not
// wait for kernels that are still running.
BRAZE_API void check_errors();

}  // namespace braze
