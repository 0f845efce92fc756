// Whether strided views share memory, decided exactly.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "braze/tensor.h"

namespace braze {

// The bytes [begin, end) between a view's lowest and highest element, counted from its `data`.
struct ByteRange {
  int64_t begin = 0;
  int64_t end = 0;

  bool empty() const { return begin == end; }
};

// Empty if no memory has this layout. `layout_fault` then says why.
std::optional<ByteRange> byte_range(DType dtype, const Dims& shape, const Dims& strides);
std::string layout_fault(const Dims& shape, const Dims& strides);

// "[2, 3]"
std::string to_string(const Dims& dims);

// The question is NP-complete, so strides that no slicing makes can exhaust the search.
enum class Overlap : uint8_t { no, yes, undecided };

// These take views that have a byte_range.
Overlap overlap(const Tensor& a, const Tensor& b);
Overlap self_overlap(const Dims& shape, const Dims& strides);

}  // namespace braze
