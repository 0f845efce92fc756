// Makes the Plans of one Segmentation for one Target, and remembers the Variants that it made.
#pragma once

#include <cstddef>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "braze/call.h"
#include "runtime/plan.h"

namespace braze {

// Any thread may call it.
class Planner {
 public:
  Planner(const GraphData& graph, const Segmentation& segmentation, Target target);

  // `inputs` and `outputs` have their strides. The plan's output shapes are left to the caller.
  Plan plan(std::span<const int64_t> sizes, std::span<const TensorSpec> inputs,
            std::span<const TensorSpec> outputs);

  // Every constant buffer, at the offset where plans expect it.
  std::vector<std::byte> constant_bytes() const;

 private:
  std::shared_ptr<const NamedVariant> variant_for(int fusion, std::span<const int64_t> values);

  const GraphData& graph_;
  const Segmentation& segmentation_;
  const Target target_;
  std::vector<int> last_use_;              // Of each buffer, as a fusion's index.
  std::vector<int64_t> constant_offsets_;  // Of each buffer that is a constant.
  int64_t constants_end_ = 0;
  std::mutex mutex_;
  std::vector<std::vector<std::shared_ptr<const NamedVariant>>> variants_;  // Latest used first.
};

}  // namespace braze
