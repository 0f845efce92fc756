// Global memory as one launch sees it: checks bounds, and detects races between blocks.
#pragma once

#include <bitset>
#include <unordered_map>
#include <vector>

#include "machine/allocation.h"
#include "machine/shadow.h"
#include "machine/warp.h"

namespace braze::sim {

constexpr size_t sector_size = 32;

class GlobalMemory {
 public:
  // Who has read, or written, a granule.
  struct Visitors {
    uint32_t segment : 30 = 0;  // Of the latest. Zero for none.
    uint32_t plain : 1 = 0;     // Not all of them were strong.
    uint32_t several : 1 = 0;   // They come from blocks that are unordered with each other.
  };

  struct Record {
    Visitors readers, writers;
  };

  struct Page {
    uint64_t number;
    const Allocation* allocation;
    std::byte* bytes;
    uint32_t size;  // How much of the page the allocation covers.
    Shadow<Record> shadow;
    std::array<std::bitset<Allocation::page_size / sector_size>, 3> sectors{};  // By direction.
    uint64_t bytes_loaded = 0;
  };

  GlobalMemory(const AddressMap& mapped, int device) : mapped_(mapped), device_(device) {}

  // The page that holds one thread's access, which must be in bounds.
  Page& page_of(uint64_t address, uint32_t size, bool strong, int lane) {
    const uint64_t number = address / Allocation::page_size;
    Page*& page = recent_[number % recent_.size()];
    if (!page || page->number != number) page = &open_page(address, size, lane);
    if (address % Allocation::page_size + size > page->size) {
      check_overhang(*page, address, size, strong, lane);
    }
    return *page;
  }

  // Neighbouring lanes' accesses to neighbouring bytes of one page.
  struct Run {
    uint64_t address;
    int first_lane;
    uint32_t lane_size, size;
  };

  // Checks a run for races, and records it.
  void visit(Page& page, const Run& run, Warp& warp, Access access, const Instruction& instruction);

  // After a strong access: a write signals what its block has fenced, and a read hears signals.
  void signal(Warp& warp, Access access);
  // Adds the counts that are kept by page.
  void add_totals(LaunchCounts& counts) const;

 private:
  // A stretch of a warp's work between fences and cluster barriers.
  struct Segment {
    uint64_t block;
    uint32_t arrivals, fences;
  };

  Page& open_page(uint64_t address, uint32_t size, int lane);
  void check_overhang(const Page& page, uint64_t address, uint32_t size, bool strong,
                      int lane) const;
  [[noreturn]] void report_out_of_bounds(uint64_t address, uint32_t size, int lane) const;
  void start_segment(Warp& warp);
  bool synchronised(const Segment& earlier, const Warp& warp) const;
  void revisit(Record& record, Visitors self, const Warp& warp, int lane, uint64_t address,
               Access access, bool non_coherent) const;

  const AddressMap& mapped_;
  int device_;
  std::unordered_map<uint64_t, Page> pages_;
  std::array<Page*, 509> recent_{};  // A prime size keeps allocations apart.
  std::vector<Segment> segments_{1};
  // By block: when each of its fences was followed by a strong write.
  std::unordered_map<uint64_t, std::vector<uint64_t>> signals_;
  uint64_t clock_ = 0;
};

}  // namespace braze::sim
