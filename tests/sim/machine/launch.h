// A running launch: its clusters, their blocks, and the function that runs them all.
#pragma once

#include <vector>

#include "machine/global_memory.h"
#include "machine/shared_memory.h"
#include "machine/warp.h"

namespace braze::sim {

// The coordinates of the nth point of an extent. x varies fastest.
inline Extent position_in(const Extent& extent, uint64_t n) {
  if (n < extent[0]) return {static_cast<uint32_t>(n), 0, 0};
  return {static_cast<uint32_t>(n % extent[0]), static_cast<uint32_t>(n / extent[0] % extent[1]),
          static_cast<uint32_t>(n / extent[0] / extent[1])};
}

struct LaunchSettings {
  Extent grid{}, block{}, cluster{1, 1, 1};
  size_t dynamic_shared_bytes = 0;
  std::vector<std::byte> parameters;
  int device = 0;
  size_t resident_blocks = 1;

  Extent cluster_grid() const {
    return {grid[0] / cluster[0], grid[1] / cluster[1], grid[2] / cluster[2]};
  }
};

struct Launch {
  // Blocks are numbered cluster by cluster.
  Extent block_position(uint64_t number) const;

  const Kernel& kernel;
  LaunchSettings settings;
  GlobalMemory global;
  LaunchCounts counts;
};

struct Cluster;

struct Block {
  explicit Block(size_t shared_bytes) : shared(shared_bytes) {}

  Cluster* cluster = nullptr;
  uint64_t number = 0;
  uint32_t rank = 0;  // In the cluster.
  Extent position{};
  std::vector<Warp> warps;
  size_t live_warps = 0;
  SharedMemory shared;

  uint32_t last_barrier = 0;  // By the cluster's clock.
  // Cluster barriers that the block must pass to outlive the others' accesses to its memory.
  uint32_t waits_owed = 0;
  uint32_t fences = 0;
  uint64_t last_strong_read = 0;  // By GlobalMemory's clock.
};

// A launch without clusters has one block in each.
struct Cluster {
  Launch* launch = nullptr;
  std::vector<Block> blocks;
  uint32_t clock = 1;  // Ticks at each synchronisation.
};

// Runs a kernel of `program` to its end. Throws Fault.
LaunchCounts run_kernel(const Program& program, const Kernel& kernel,
                        const LaunchSettings& settings, const AddressMap& memory);

}  // namespace braze::sim
