// The reference evaluator, which is slow and plain, and the comparison of results with it.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "braze/call.h"
#include "braze/export.h"
#include "braze/graph.h"
#include "braze/tensor.h"

namespace braze {

// Runs the graph op by op on CPU tensors, and returns new row-major outputs. It writes no input,
// not even for an `into` output. Maths functions, sums and composites compute in f64 or wider.
BRAZE_API std::vector<Tensor> run_reference(const Graph& graph, TensorList inputs,
                                            const ScalarValues& scalars = {},
                                            const SizeValues& sizes = {});

// A finite float passes if it is within `ulps` steps of its dtype, or within
// absolute + relative * |expected|. The default asks for the same bits. Any NaN matches any other,
// and infinities, integers and bools must always be equal.
struct Tolerance {
  int64_t ulps = 0;
  double relative = 0;
  double absolute = 0;
};

struct Comparison {
  int64_t mismatches = 0;
  // The element that is furthest off, among the mismatches if there are any.
  Dims worst;
  double actual = 0;
  double expected = 0;
  std::string summary;  // One line for people.

  bool ok() const { return mismatches == 0; }
};

// Compares CPU tensors with any strides. Throws Error if their dtypes or shapes differ.
BRAZE_API Comparison compare(const Tensor& actual, const Tensor& expected,
                             const Tolerance& tolerance = {});

}  // namespace braze
