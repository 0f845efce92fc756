// The caches of compiled kernels: their counters, bounds and contents.
#pragma once

#include <cstdint>
#include <string>

#include "braze/export.h"

namespace braze {

// Totals for the process. Each kernel that a new plan needs is a hit, a disk hit or a miss.
struct Counters {
  int64_t plans = 0;           // Calls that were new in their sizes, strides or alignment.
  int64_t hits = 0;            // Kernels found in memory.
  int64_t disk_hits = 0;       // Kernels loaded from the disk cache.
  int64_t misses = 0;          // Kernels compiled.
  double compile_seconds = 0;  // Spent on misses, summed over threads.
};

BRAZE_API Counters counters();

struct CacheOptions {
  // Empty turns the disk cache off. It starts as BRAZE_CACHE_DIR, or else braze in XDG_CACHE_HOME
  // or ~/.cache.
  std::string directory;
  int64_t disk_bytes = int64_t{1} << 30;
  int64_t kernels = 1024;  // Kept loaded for the process, beyond those that live graphs use.
  int64_t plans = 256;     // Kept by each graph that is compiled from now on.
};

BRAZE_API CacheOptions cache_options();
BRAZE_API void set_cache_options(const CacheOptions& options);

struct DiskCacheInfo {
  std::string directory;
  int64_t entries = 0;
  int64_t bytes = 0;
  int64_t limit_bytes = 0;
};

BRAZE_API DiskCacheInfo disk_cache_info();

// Removes Braze's own files alone, and returns what was there.
BRAZE_API DiskCacheInfo clear_disk_cache();

// Drops the kernels that no live graph or bound call uses, and the CPU's pooled memory.
BRAZE_API void clear_memory_caches();

}  // namespace braze
