// Keeps a record for each granule of some memory. Granules start as wide as the first access and
// split when a narrower one comes, so vectorised kernels pay for few records.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <span>
#include <vector>

namespace braze::sim {

enum class Access { load, store, async_store, atomic };

template <class Record>
class Shadow {
 public:
  explicit Shadow(size_t bytes) : bytes_(bytes) {}

  std::span<Record> records(size_t offset, uint32_t size) {
    const int shift = std::countr_zero(offset | size | widest_granule);
    if (shift < shift_) refine(shift);
    return {&records_[offset >> shift_], size >> shift_};
  }

  size_t granule() const { return size_t{1} << shift_; }

 private:
  static constexpr size_t widest_granule = 128;

  [[gnu::noinline]] void refine(int shift) {
    std::vector<Record> finer(((bytes_ - 1) >> shift) + 1);
    if (!records_.empty()) {
      for (size_t i = 0; i < finer.size(); ++i) finer[i] = records_[i >> (shift_ - shift)];
    }
    records_ = std::move(finer);
    shift_ = shift;
  }

  size_t bytes_;
  int shift_ = 32;
  std::vector<Record> records_;
};

}  // namespace braze::sim
