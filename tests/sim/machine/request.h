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
  void count();

 private:
  std::byte* reach_global(int lane, uint64_t address, uint32_t size) {
    GlobalMemory::Page& page =
        launch_.global.visit(warp_, lane, address, size, access_, instruction_);
    const uint32_t offset = address % Allocation::page_size;
    if (page.allocation->kind != Allocation::module_variable) {
      global_bytes_ += size;
      if (access_ == Access::load) page.bytes_loaded += size;
      if (sector_count_ == 0 || sectors_[sector_count_ - 1] != address / sector_size) {
        sectors_[sector_count_++] = address / sector_size;
        page.sectors[direction_][offset / sector_size] = true;
      }
    }
    return page.bytes + offset;
  }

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

  uint32_t global_bytes_ = 0;
  int sector_count_ = 0;
  std::array<uint64_t, warp_size> sectors_;
  Mask shared_lanes_ = 0;
  std::array<uint32_t, warp_size> shared_addresses_;
};

}  // namespace braze::sim
