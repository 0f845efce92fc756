// A strided view of memory on some device, which may also own that memory.
#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "braze/dtype.h"
#include "braze/export.h"

namespace braze {

inline constexpr int max_rank = 8;

// Extents or strides: at most `max_rank` integers, held inline.
class BRAZE_API Dims {
 public:
  Dims() = default;
  Dims(std::span<const int64_t> values);
  Dims(std::initializer_list<int64_t> values) : Dims(std::span(values.begin(), values.size())) {}
  Dims(const std::vector<int64_t>& values) : Dims(std::span<const int64_t>(values)) {}

  int size() const { return size_; }
  bool empty() const { return size_ == 0; }
  int64_t& operator[](int i) { return values_[i]; }
  int64_t operator[](int i) const { return values_[i]; }
  const int64_t* begin() const { return values_.data(); }
  const int64_t* end() const { return values_.data() + size_; }
  void push_back(int64_t value);
  bool operator==(const Dims&) const = default;

 private:
  std::array<int64_t, max_rank> values_{};
  int size_ = 0;
};

enum class DeviceKind : uint8_t { cpu, cuda };

struct Device {
  DeviceKind kind = DeviceKind::cpu;
  int index = 0;
  bool operator==(const Device&) const = default;
};

struct BRAZE_API Tensor {
  void* data = nullptr;  // The element whose coordinates are all zero.
  DType dtype = f32;
  Dims shape;
  Dims strides;  // In elements. Zero and negative strides are allowed.
  Device device;
  std::shared_ptr<void> owner;  // Keeps `data` alive. Null for borrowed memory.

  // A row-major view of memory that the caller keeps alive.
  static Tensor borrow(void* data, DType dtype, const Dims& shape, Device device = {});

  int rank() const { return shape.size(); }
  int64_t element_count() const;
  bool is_row_major() const;
};

BRAZE_API Dims row_major_strides(const Dims& shape);

// For example "f32[2, 3, 5]".
BRAZE_API std::string describe(const Tensor& tensor);

}  // namespace braze
