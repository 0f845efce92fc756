// Times a call beside a copy that moves the same bytes, in turns, so that noise meets both alike.
#pragma once

#include <cstdint>
#include <functional>

#include "cli/execution.h"

namespace braze::cli {

struct Timing {
  double call_seconds = 0;
  double copy_seconds = 0;
};

class Stopwatch {
 public:
  // The copy reads half of `traffic` bytes and writes the other half.
  Stopwatch(const Execution& execution, int64_t traffic);

  Timing sample() const { return sample_(); }
  // The medians of as many samples as `seconds` holds, and of three at least.
  Timing measure(double seconds) const;

 private:
  std::function<Timing()> sample_;
};

// Samples with CUDA events, each after the L2 cache has been overwritten.
std::function<Timing()> cuda_sampler(const BoundCall& call, int launches, const Tensor& from,
                                     const Tensor& to);

}  // namespace braze::cli
