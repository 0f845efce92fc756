// One warp's access to memory: routes each lane to its state space, and counts the traffic.
#pragma once

#include "machine/launch.h"

namespace braze::sim {

// A shared address holds an offset, and above it the owner's rank plus one, or zero for this block.
constexpr int block_tag_shift = 24;

// Where a state space starts among generic addresses.
constexpr uint64_t window_of(Space space) {
  switch (space) {
    case Space::shared:
    case Space::cluster_shared: return uint64_t{0xa0} << 48;
    case Space::local: return uint64_t{0xb0} << 48;
    case Space::parameter: return uint64_t{0xc0} << 48;
    default: return 0;
  }
}

constexpr Space resolve(Space space, uint64_t address) {
  if (space != Space::generic) return space;
  for (const Space window : {Space::cluster_shared, Space::local, Space::parameter}) {
    if (address >> 32 == window_of(window) >> 32) return window;
  }
  return Space::global;
}

class Request {
 public:
  Request(Warp& warp, const Instruction& instruction, Space space, Access access, uint32_t size);

  // Checks one lane's access, and returns its memory. `stored` is what a store will write.
  std::byte* reach(int lane, uint64_t address, const void* stored = nullptr) {
    if (address & (size_ - 1)) report_misaligned(lane, address);
    const Space space = resolve(space_, address);
    return space == Space::global ? reach_global(lane, address, size_)
                                  : reach_on_chip(lane, space, address, stored);
  }

  // Reaches only the first bytes of an access to global memory.
  std::byte* reach_prefix(int lane, uint64_t address, uint32_t length);

  // Call after the last lane.
  void finish();

 private:
  // Lanes that continue a run only extend it, so a coalesced request is checked as one access.
  std::byte* reach_global(int lane, uint64_t address, uint32_t size) {
    if (address == run_.address + run_.size && address + size <= page_end_ && lane == next_lane_) {
      run_.size += size;
    } else {
      start_run(lane, address, size);
    }
    next_lane_ = lane + 1;
    return page_->bytes + address % Allocation::page_size;
  }

  void start_run(int lane, uint64_t address, uint32_t size);
  void finish_run();
  void count_bytes(uint32_t bytes);
  std::byte* reach_on_chip(int lane, Space space, uint32_t address, const void* stored);
  Block& owner(int lane, uint32_t rank);
  uint32_t bank_conflicts() const;
  [[noreturn]] void report_misaligned(int lane, uint64_t address) const;

  Warp& warp_;
  Launch& launch_;
  const Instruction& instruction_;
  const Space space_;
  const Access access_;
  const uint32_t size_;
  const int direction_;  // Loads, stores or atomics.

  GlobalMemory::Run run_{};
  GlobalMemory::Page* page_ = nullptr;
  uint64_t page_end_ = 0;
  int next_lane_ = 0;

  uint32_t global_bytes_ = 0;
  int sector_count_ = 0;
  std::array<uint64_t, warp_size> sectors_;
  Mask shared_lanes_ = 0;
  std::array<uint32_t, warp_size> shared_addresses_;
};

}  // namespace braze::sim
