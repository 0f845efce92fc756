// Device memory: allocations, and the map from addresses to them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <vector>

namespace braze::sim {

// What fresh memory holds: a NaN in every floating-point format, and a wild index.
constexpr std::byte poison{0xff};

class Allocation {
 public:
  enum Kind { device_memory, pool_memory, host_memory, module_variable };
  static constexpr size_t page_size = 4096;
  // Far above the addresses that a 64-bit host maps.
  static constexpr uint64_t first_device_address = uint64_t{0xd0} << 48;

  // Host memory has its own address. Any other gets one that the host cannot dereference and
  // that is never used again. Throws std::bad_alloc.
  Allocation(Kind kind, int device, size_t size);
  Allocation(const Allocation&) = delete;
  Allocation& operator=(const Allocation&) = delete;
  ~Allocation();

  // Pages are poisoned when first reached, so a huge allocation costs only what is touched.
  std::byte* reach(size_t offset, size_t length);
  void poison_again();

  const Kind kind;
  const int device;
  const size_t size;
  uint64_t address;

 private:
  std::byte* bytes_;
  std::vector<bool> reached_;
};

class AddressMap {
 public:
  void insert(const std::shared_ptr<Allocation>& allocation) {
    entries[allocation->address] = allocation;
  }

  // The last allocation that starts at or before `address`, or null.
  Allocation* nearest(uint64_t address) const;
  // The allocation that holds the whole range, or null.
  Allocation* find(uint64_t address, size_t length) const;

  std::map<uint64_t, std::shared_ptr<Allocation>> entries;
};

}  // namespace braze::sim
