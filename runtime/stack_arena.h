// Memory for a call's short-lived arrays, so that a warm call does not touch the heap.
#pragma once

#include <array>
#include <cstddef>
#include <memory_resource>

namespace braze {

// It serves a few dozen tensors from the stack, and more from the heap. Thread-local storage would
// not do: a host's parallel-for may start another call on a thread that is inside one.
class StackArena : public std::pmr::monotonic_buffer_resource {
 public:
  StackArena() : monotonic_buffer_resource(&storage_, sizeof(storage_)) {}

 private:
  std::array<std::byte, 8192> storage_;
};

}  // namespace braze
