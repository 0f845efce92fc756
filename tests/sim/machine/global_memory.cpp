#include "machine/global_memory.h"

#include "errors.h"
#include "machine/launch.h"

namespace braze::sim {

GlobalMemory::Page& GlobalMemory::open_page(uint64_t address, uint32_t size, int lane) {
  const uint64_t number = address / Allocation::page_size;
  if (const auto found = pages_.find(number); found != pages_.end()) return found->second;
  const uint64_t start = number * Allocation::page_size;
  Allocation* allocation = mapped_.find(start, 1);
  if (!allocation) report_out_of_bounds(address, size, lane);
  if (allocation->device != device_ && allocation->kind != Allocation::host_memory) {
    throw Fault(FaultKind::out_of_bounds,
                join(hex(address), " is memory of device ", allocation->device), lane);
  }
  const size_t offset = start - allocation->address;
  const uint32_t covered = std::min(allocation->size - offset, Allocation::page_size);
  Page page{number, allocation, allocation->reach(offset, covered), covered,
            Shadow<Record>(round_up(covered, sector_size))};
  return pages_.emplace(number, std::move(page)).first->second;
}

// An atomic update of a byte or a half works on its whole word, even the last of an allocation.
void GlobalMemory::check_overhang(const Page& page, uint64_t address, uint32_t size, bool strong,
                                  int lane) const {
  const bool starts_inside = address % Allocation::page_size < page.size;
  if (!strong || size != 4 || !starts_inside) report_out_of_bounds(address, size, lane);
}

void GlobalMemory::report_out_of_bounds(uint64_t address, uint32_t size, int lane) const {
  std::string cause = join(size, " bytes at ", hex(address), " are in no live allocation");
  constexpr int64_t nearby = int64_t{1} << 32;
  if (const Allocation* allocation = mapped_.nearest(address + nearby)) {
    const auto offset = static_cast<int64_t>(address - allocation->address);
    if (offset < static_cast<int64_t>(allocation->size) + nearby) {
      cause += join(": offset ", offset, " from one of ", allocation->size, " bytes");
    }
  }
  throw Fault(FaultKind::out_of_bounds, cause, lane);
}

void GlobalMemory::start_segment(Warp& warp) {
  warp.segment = segments_.size();
  segments_.push_back(
      {warp.block->number, static_cast<uint32_t>(warp.arrivals.size()), warp.block->fences});
}

// Whether a cluster barrier, or a fence and a signal, put another block's segment before now.
bool GlobalMemory::synchronised(const Segment& earlier, const Warp& warp) const {
  const Block& block = *warp.block;
  if (earlier.arrivals < warp.waits &&
      earlier.block - (block.number - block.rank) < block.cluster->blocks.size()) {
    return true;
  }
  if (signals_.empty()) return false;
  const auto signals = signals_.find(earlier.block);
  return signals != signals_.end() && earlier.fences < signals->second.size() &&
         signals->second[earlier.fences] <= block.last_strong_read;
}

void GlobalMemory::visit(Page& page, const Run& run, Warp& warp, Access access,
                         const Instruction& instruction) {
  if (warp.segment == 0) start_segment(warp);
  const Visitors self{warp.segment, !instruction.strong, false};
  uint32_t done = 0;
  for (Record& record : page.shadow.records(run.address % Allocation::page_size, run.size)) {
    if (record.readers.segment == 0 && record.writers.segment == 0) {
      (access == Access::load ? record.readers : record.writers) = self;
    } else {
      revisit(record, self, warp, run.first_lane + done / run.lane_size, run.address + done, access,
              instruction.non_coherent);
    }
    done += page.shadow.granule();
  }
}

void GlobalMemory::revisit(Record& record, Visitors self, const Warp& warp, int lane,
                           uint64_t address, Access access, bool non_coherent) const {
  const Block& block = *warp.block;
  const auto check = [&](Visitors others, const char* verb) {
    if (others.segment == 0 || !(others.plain || self.plain)) return;
    const Segment& latest = segments_[others.segment];
    const bool races = latest.block != block.number && !synchronised(latest, warp);
    // Only the latest visitor is known. The others pass if this block has synchronised at all.
    const bool has_synchronised =
        warp.waits > 0 || (block.fences > 0 && block.last_strong_read > 0);
    if (races || (others.several && !has_synchronised)) {
      throw Fault(FaultKind::global_race,
                  join("race on global memory at ", hex(address), ": ",
                       races ? join("block ", block.cluster->launch->block_position(latest.block))
                             : "another block",
                       " ", verb, " it in this launch"),
                  lane);
    }
  };
  check(record.writers, "wrote");
  if (access != Access::load) check(record.readers, "read");
  if (non_coherent && record.writers.segment != 0) {
    throw Fault(FaultKind::global_race,
                join("non-coherent load of ", hex(address), ", which this launch wrote"), lane);
  }
  Visitors& visitors = access == Access::load ? record.readers : record.writers;
  if (visitors.segment != 0) {
    const Segment& latest = segments_[visitors.segment];
    const bool is_other_block = latest.block != block.number;
    if (!is_other_block || !synchronised(latest, warp)) {
      self.plain |= visitors.plain;
      self.several = visitors.several || is_other_block;
    }
  }
  visitors = self;
}

void GlobalMemory::signal(Warp& warp, Access access) {
  Block& block = *warp.block;
  ++clock_;
  if (access != Access::load && block.fences > 0)
    signals_[block.number].resize(block.fences, clock_);
  if (access != Access::store) block.last_strong_read = clock_;
}

void GlobalMemory::add_totals(LaunchCounts& counts) const {
  for (const auto& [number, page] : pages_) {
    counts.loads.distinct_sectors += page.sectors[0].count();
    counts.stores.distinct_sectors += page.sectors[1].count();
    counts.atomics.distinct_sectors += page.sectors[2].count();
    if (page.bytes_loaded > 0) {
      counts.bytes_loaded_by_allocation[page.allocation->address] += page.bytes_loaded;
    }
  }
}

}  // namespace braze::sim
