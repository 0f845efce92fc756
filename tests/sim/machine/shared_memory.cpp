#include "machine/shared_memory.h"

#include <cstring>

#include "errors.h"
#include "machine/launch.h"

namespace braze::sim {
namespace {

using Visit = SharedMemory::Visit;

// The time of an asynchronous copy's write until it is waited for. No barrier orders it.
constexpr uint32_t in_flight = ~uint32_t{0};

Visit visit_by(const Warp& warp, int lane, bool strong) {
  return {warp.block->cluster->clock, static_cast<uint16_t>(warp.index * warp_size + lane),
          static_cast<uint8_t>(warp.block->rank), strong};
}

// Whether program order or a barrier puts `earlier` before what `lane` of `warp` does now.
inline bool happens_before(const Visit& earlier, const Warp& warp, int lane) {
  const Block& block = *warp.block;
  if (earlier.time == 0) return true;
  const uint32_t other_warp = earlier.thread / warp_size;
  const int other_lane = earlier.thread % warp_size;
  if (earlier.rank == block.rank) {
    if (earlier.time < block.last_barrier) return true;
    if (other_warp == warp.index) {
      if (other_lane == lane) return earlier.time != in_flight;
      if (!warp.lane_meetings.empty() && earlier.time < warp.lane_meetings[lane][other_lane]) {
        return true;
      }
    }
  }
  if (warp.waits == 0) return false;
  // A warp with fewer arrivals exited before the barrier completed.
  const auto& arrivals = block.cluster->blocks[earlier.rank].warps[other_warp].arrivals;
  return earlier.time < (arrivals.size() < warp.waits ? in_flight : arrivals[warp.waits - 1]);
}

[[noreturn]] void report_race(const Visit& earlier, const char* verb, const Warp& warp, int lane,
                              uint32_t offset) {
  throw Fault(FaultKind::shared_race,
              join("race on shared memory at offset ", offset, ": thread ", earlier.thread,
                   earlier.rank == warp.block->rank ? "" : join(" of cluster rank ", earlier.rank),
                   earlier.time == in_flight ? " has a copy to it that it has not waited for"
                                             : join(" ", verb, " it, with no barrier since")),
              lane);
}

}  // namespace

std::byte* SharedMemory::reach(const Warp& warp, int lane, uint32_t offset, uint32_t size,
                               Access access, bool strong, const void* stored) {
  if (uint64_t{offset} + size > bytes_.size()) {
    throw Fault(FaultKind::out_of_bounds,
                join(size, " bytes at offset ", offset, " are outside the block's ", bytes_.size(),
                     " bytes of shared memory"),
                lane);
  }
  Visit now = visit_by(warp, lane, strong);
  if (access == Access::async_store) now.time = in_flight;
  const auto conflicts = [&](const Visit& earlier) {
    return !(strong && earlier.strong) && !happens_before(earlier, warp, lane);
  };
  uint32_t at = offset;
  for (Record& record : shadow_.records(offset, size)) {
    if (record.write.time == 0 && (access == Access::load || access == Access::atomic)) {
      throw Fault(FaultKind::uninitialised_shared,
                  join("read of shared memory at offset ", at, ", which nothing has written"),
                  lane);
    }
    if (conflicts(record.write)) {
      const bool same_value =
          stored && record.write.time != in_flight &&
          std::memcmp(&bytes_[at], static_cast<const std::byte*>(stored) + (at - offset),
                      shadow_.granule()) == 0;
      if (!same_value) report_race(record.write, "wrote", warp, lane, at);
    }
    if (access != Access::load) {
      if (conflicts(record.first_read)) report_race(record.first_read, "read", warp, lane, at);
      if (conflicts(record.last_read)) report_race(record.last_read, "read", warp, lane, at);
      record.write = now;
    } else if (happens_before(record.first_read, warp, lane)) {
      record.first_read = now;
    } else {
      record.last_read = now;
    }
    at += shadow_.granule();
  }
  return &bytes_[offset];
}

void SharedMemory::land(const Warp& warp, const AsyncCopy& copy) {
  for (Record& record : shadow_.records(copy.offset, copy.size)) {
    record.write = visit_by(warp, copy.lane, false);
  }
}

}  // namespace braze::sim
