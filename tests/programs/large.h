// Tensors that repeat a short pattern, which are quick to fill and to check at any size.
#pragma once

#include <algorithm>
#include <cstring>

#include "braze/memory.h"

namespace braze {

inline int64_t bytes_of(const Tensor& tensor) {
  return tensor.element_count() * size_of(tensor.dtype);
}

// A row-major tensor on `device` whose element i is that of `pattern` at i modulo its count.
inline Tensor repeated(const Tensor& pattern, const Dims& shape, Device device) {
  const Tensor tensor = empty(pattern.dtype, shape);
  const int64_t period = bytes_of(pattern);
  for (int64_t at = 0, end = bytes_of(tensor); at < end; at += period) {
    std::memcpy(static_cast<std::byte*>(tensor.data) + at, pattern.data,
                std::min(period, end - at));
  }
  return device == Device{} ? tensor : copy_to(tensor, device);
}

// The first element of the first period that differs from `pattern` in any bit, or -1.
inline int64_t first_wrong_period(const Tensor& tensor, const Tensor& pattern) {
  const Tensor host = tensor.device == Device{} ? tensor : copy_to(tensor, {});
  const int64_t period = bytes_of(pattern);
  for (int64_t at = 0, end = bytes_of(host); at < end; at += period) {
    const std::byte* part = static_cast<const std::byte*>(host.data) + at;
    if (std::memcmp(part, pattern.data, std::min(period, end - at)) != 0)
      return at / size_of(host.dtype);
  }
  return -1;
}

}  // namespace braze
