// Reads every element of a tensor through its strides, so that ASan sees any that lie outside it.
#pragma once

#include <cstdint>
#include <cstdlib>

#include "braze/tensor.h"

inline void touch(const braze::Tensor& tensor) {
  const auto* bytes = static_cast<const volatile uint8_t*>(tensor.data);
  const int width = size_of(tensor.dtype);
  for (int64_t flat = 0; flat < tensor.element_count(); ++flat) {
    int64_t offset = 0;
    int64_t rest = flat;
    for (int axis = 0; axis < tensor.rank(); rest /= tensor.shape[axis++]) {
      offset += rest % tensor.shape[axis] * tensor.strides[axis];
    }
    const uint8_t last_byte = bytes[(offset + 1) * width - 1];
    if (tensor.dtype == braze::boolean && last_byte > 1) std::abort();
  }
}
