// Allocating tensors and moving them between devices.
#pragma once

#include <string>

#include "braze/call.h"
#include "braze/export.h"
#include "braze/tensor.h"

namespace braze {

// A row-major tensor that owns uninitialised memory. GPU memory is allocated and freed in the order
// of `stream`, which must outlive the tensor.
BRAZE_API Tensor empty(DType dtype, const Dims& shape, Device device = {}, Stream stream = nullptr);

// A row-major copy on `device`, complete on return. It is made in the order of `stream`, which
// belongs to the GPU that it comes from, or else to the one that it goes to.
BRAZE_API Tensor copy_to(const Tensor& tensor, Device device, Stream stream = nullptr);

// The tensor itself if it is row-major, or else a copy on its device.
BRAZE_API Tensor to_row_major(const Tensor& tensor, Stream stream = nullptr);

// "cpu" or "cuda:0".
BRAZE_API std::string to_string(Device device);

}  // namespace braze
