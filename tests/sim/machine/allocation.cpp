#include "machine/allocation.h"

#include <sys/mman.h>

#include <algorithm>
#include <new>

#include "ptx/program.h"

namespace braze::sim {
namespace {

uint64_t next_address = Allocation::first_device_address;
// Wide enough that an index that has wrapped at 32 bits lands in no other allocation.
constexpr uint64_t gap = uint64_t{1} << 36;

}  // namespace

Allocation::Allocation(Kind kind, int device, size_t size)
    : kind(kind), device(device), size(size), reached_(size / page_size + 1) {
  void* memory = mmap(nullptr, reached_.size() * page_size, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) throw std::bad_alloc();
  bytes_ = static_cast<std::byte*>(memory);
  if (kind == host_memory) {
    address = reinterpret_cast<uint64_t>(reach(0, size));
  } else {
    address = next_address;
    next_address += round_up(size, gap) + gap;
  }
}

Allocation::~Allocation() { munmap(bytes_, reached_.size() * page_size); }

std::byte* Allocation::reach(size_t offset, size_t length) {
  for (size_t page = offset / page_size; page * page_size < offset + length; ++page) {
    if (!reached_[page]) std::fill_n(bytes_ + page * page_size, page_size, poison);
    reached_[page] = true;
  }
  return bytes_ + offset;
}

void Allocation::poison_again() { reached_.assign(reached_.size(), false); }

Allocation* AddressMap::nearest(uint64_t address) const {
  const auto after = entries.upper_bound(address);
  return after == entries.begin() ? nullptr : std::prev(after)->second.get();
}

Allocation* AddressMap::find(uint64_t address, size_t length) const {
  Allocation* allocation = nearest(address);
  if (!allocation) return nullptr;
  const uint64_t offset = address - allocation->address;
  return offset < allocation->size && length <= allocation->size - offset ? allocation : nullptr;
}

}  // namespace braze::sim
