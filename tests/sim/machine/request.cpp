#include "machine/request.h"

#include <algorithm>

#include "errors.h"

namespace braze::sim {
namespace {

constexpr uint32_t bank_count = 32;
constexpr uint32_t bank_width = 4;

}  // namespace

Request::Request(Warp& warp, const Instruction& instruction, Space space, Access access,
                 uint32_t size)
    : warp_(warp),
      launch_(*warp.block->cluster->launch),
      instruction_(instruction),
      space_(space),
      access_(access),
      size_(size),
      direction_(access == Access::load     ? 0
                 : access == Access::atomic ? 2
                                            : 1) {
  if (instruction.releases) warp.fence();
}

std::byte* Request::reach_prefix(int lane, uint64_t address, uint32_t length) {
  if (address & (size_ - 1)) report_misaligned(lane, address);
  return reach_global(lane, address, length);
}

void Request::start_run(int lane, uint64_t address, uint32_t size) {
  // A broadcast needs checking only once.
  if (address == run_.address && size == run_.size && page_) {
    count_bytes(size);
    run_.first_lane = lane;
    return;
  }
  finish_run();
  page_ = &launch_.global.page_of(address, size, instruction_.strong, lane);
  page_end_ = page_->number * Allocation::page_size + page_->size;
  run_ = {address, lane, size_, size};
}

void Request::finish_run() {
  if (!page_) return;
  launch_.global.visit(*page_, run_, warp_, access_, instruction_);
  count_bytes(run_.size);
  if (page_->allocation->kind == Allocation::module_variable) return;
  const uint64_t last = (run_.address + run_.size - 1) / sector_size;
  for (uint64_t sector = run_.address / sector_size; sector <= last; ++sector) {
    sectors_[sector_count_++] = sector;
    page_->sectors[direction_][sector % (Allocation::page_size / sector_size)] = true;
  }
}

void Request::count_bytes(uint32_t bytes) {
  if (page_->allocation->kind == Allocation::module_variable) return;
  global_bytes_ += bytes;
  if (access_ == Access::load) page_->bytes_loaded += bytes;
}

Block& Request::owner(int lane, uint32_t rank) {
  std::vector<Block>& blocks = warp_.block->cluster->blocks;
  if (rank >= blocks.size()) {
    throw Fault(FaultKind::out_of_bounds, "the shared address is in no block of the cluster", lane);
  }
  Block& block = blocks[rank];
  if (&block == warp_.block) return block;
  if (warp_.waits == 0 || block.live_warps == 0) {
    throw Fault(FaultKind::absent_block,
                join("access to the shared memory of cluster rank ", rank,
                     warp_.waits == 0 ? " before a cluster barrier shows that it has started"
                                      : ", which has exited"),
                lane);
  }
  block.waits_owed = std::max<uint32_t>(block.waits_owed, warp_.arrivals.size() + 1);
  return block;
}

std::byte* Request::reach_on_chip(int lane, Space space, uint32_t address, const void* stored) {
  if (space == Space::shared || space == Space::cluster_shared) {
    shared_lanes_ |= Mask{1} << lane;
    shared_addresses_[lane] = address;
    const uint32_t tag = space == Space::shared ? 0 : address >> block_tag_shift;
    Block& block = tag == 0 ? *warp_.block : owner(lane, tag - 1);
    return block.shared.reach(warp_, lane, address - (tag << block_tag_shift), size_, access_,
                              instruction_.strong, stored);
  }
  const bool is_local = space == Space::local;
  const size_t limit = is_local ? launch_.kernel.local_bytes : launch_.kernel.parameter_bytes;
  if (uint64_t{address} + size_ > limit) {
    throw Fault(FaultKind::out_of_bounds,
                join(size_, " bytes at offset ", address, " are outside the ", limit, " bytes of ",
                     is_local ? "local memory" : "parameters"),
                lane);
  }
  return is_local ? &warp_.local_memory[lane * limit + address]
                  : &launch_.settings.parameters[address];
}

// The hardware serves 128 bytes a pass: a whole warp of words, half a warp of 64-bit accesses or a
// quarter of 128-bit ones. In each group, different addresses in one bank take a pass each.
uint32_t Request::bank_conflicts() const {
  const int shift = std::countr_zero(std::max(size_, bank_width));
  const uint32_t group_size = bank_count * bank_width >> shift;
  uint32_t conflicts = 0;
  for (uint32_t first = 0; first < warp_size; first += group_size) {
    std::array<uint8_t, bank_count> passes{};
    std::array<std::array<uint32_t, warp_size>, bank_count> served;
    uint8_t most = 1;
    for (const int lane : Lanes(shared_lanes_ & all_lanes >> (warp_size - group_size) << first)) {
      const uint32_t unit = shared_addresses_[lane] >> shift;
      const uint32_t bank = unit & (group_size - 1);
      const auto end = served[bank].begin() + passes[bank];
      if (std::find(served[bank].begin(), end, unit) != end) continue;
      *end = unit;
      most = std::max(most, ++passes[bank]);
    }
    conflicts += most - 1;
  }
  return conflicts;
}

void Request::finish() {
  finish_run();
  LaunchCounts& counts = launch_.counts;
  if (shared_lanes_) {
    ++counts.shared_requests;
    counts.bank_conflicts += bank_conflicts();
  }
  if (sector_count_ == 0) return;
  if (instruction_.strong) launch_.global.signal(warp_, access_);
  Traffic& traffic = *std::array{&counts.loads, &counts.stores, &counts.atomics}[direction_];
  const auto begin = sectors_.begin(), end = begin + sector_count_;
  if (!std::is_sorted(begin, end)) std::sort(begin, end);
  traffic.sectors += std::unique(begin, end) - begin;
  traffic.bytes += global_bytes_;
  traffic.widest_access = std::max(traffic.widest_access, size_);
}

void Request::report_misaligned(int lane, uint64_t address) const {
  throw Fault(FaultKind::misaligned,
              join("address ", hex(address), " is not aligned to the access's ", size_, " bytes"),
              lane);
}

}  // namespace braze::sim
