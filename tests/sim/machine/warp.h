// The state of one warp.
#pragma once

#include <bit>
#include <memory>
#include <vector>

#include "ptx/program.h"

namespace braze::sim {

// The lanes of a mask, as a range.
class Lanes {
 public:
  explicit Lanes(Mask mask) : mask_(mask) {}
  Lanes begin() const { return *this; }
  static Lanes end() { return Lanes(0); }
  int operator*() const { return std::countr_zero(mask_); }
  void operator++() { mask_ &= mask_ - 1; }
  bool operator==(const Lanes&) const = default;

 private:
  Mask mask_;
};

// Lanes that are at the same instruction.
struct Path {
  uint32_t at;
  Mask lanes;
  bool waiting;  // For others to reach the collective or barrier that they are at.
};

struct AsyncCopy {
  int lane;
  uint32_t offset, size;
  int commits = 0;  // Zero until its group is committed, then one more for each later group.
};

struct Block;

struct Warp {
  const Row& row(Operand operand) const {
    return (operand.constant ? constants : registers.get())[operand.index];
  }

  Mask predicate(Operand operand) const {
    const Row& values = row(operand);
    uint64_t mask = 0;
    for (uint64_t lane = 0; lane < warp_size; ++lane) mask |= (values[lane] & 1) << lane;
    return operand.negated ? ~mask : mask;
  }

  // Orders the earlier accesses before whatever signals to another block next.
  void fence();

  Block* block = nullptr;
  uint32_t index = 0;  // In the block.
  Mask launched = 0, live = 0;
  std::vector<Path> paths;
  std::unique_ptr<Row[]> registers;  // Held only from the warp's first instruction to its last.
  const Row* constants = nullptr;
  std::vector<std::byte> local_memory;
  Mask carry = 0;
  std::vector<AsyncCopy> copies;
  // By register: holds a loaded value. Empty unless the warp counts its bytes before first use.
  std::vector<bool> unused_loads;

  // What the race detectors need. Times are those of the cluster's clock.
  std::vector<std::array<uint32_t, warp_size>> lane_meetings;  // When each pair last synchronised.
  uint32_t released_before = 0;    // The time of the last fence or releasing arrival.
  std::vector<uint32_t> arrivals;  // released_before, at each cluster barrier.
  uint32_t waits = 0;              // Cluster barriers passed.
  uint32_t segment = 0;            // See GlobalMemory. Zero when a new one is due.
};

}  // namespace braze::sim
