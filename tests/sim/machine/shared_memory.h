// A block's shared memory, which detects races and reads of what was never written.
#pragma once

#include <vector>

#include "machine/shadow.h"
#include "machine/warp.h"

namespace braze::sim {

class SharedMemory {
 public:
  explicit SharedMemory(size_t size) : bytes_(size), shadow_(size) {}

  // Checks and records one thread's access. `stored` is what a store is about to write.
  std::byte* reach(const Warp& warp, int lane, uint32_t offset, uint32_t size, Access access,
                   bool strong, const void* stored);
  // Makes the data of an asynchronous copy visible to the thread that waited for it.
  void land(const Warp& warp, const AsyncCopy& copy);

  struct Visit {
    uint32_t time = 0;  // Zero for none.
    uint16_t thread = 0;
    uint8_t rank = 0;
    bool strong = false;
  };

 private:
  struct Record {
    Visit write;
    // The first and the latest of the reads that are unordered with each other.
    Visit first_read, last_read;
  };

  std::vector<std::byte> bytes_;
  Shadow<Record> shadow_;
};

}  // namespace braze::sim
