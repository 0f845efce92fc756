// The recorded slice, scatter, softmax and div cases, on both devices.
#include "tests/programs/cases.h"

#include <algorithm>
#include <cmath>
#include <iostream>
#include <numeric>

#include "runtime/overlap.h"
#include "tests/programs/harness.h"
#include "tests/programs/large.h"
#include "tests/sim/control.h"

namespace braze {
namespace {

Tensor softmax_in_f64(const Tensor& x) {
  std::vector<double> values = elements(x);
  for (double& value : values) value = std::exp(value);
  const int64_t n = x.shape[x.rank() - 1];
  for (auto row = values.begin(); row != values.end(); row += n) {
    const double sum = std::accumulate(row, row + n, 0.0);
    std::for_each(row, row + n, [&](double& value) { value /= sum; });
  }
  return tensor_of(x.dtype, x.shape, values);
}

// Halves the longest axis until few enough elements remain. Odd extents stay odd.
Dims cut_down(const Dims& shape, int64_t most) {
  std::vector<int64_t> extents(shape.begin(), shape.end());
  while (Tensor::borrow(nullptr, u8, extents).element_count() > most) {
    int64_t& longest = *std::ranges::max_element(extents);
    longest = longest / 2 | longest % 2;
  }
  return extents;
}

class RecordedCases : public DeviceTest {
 protected:
  // Returns how many hashes matched.
  static int match_hashes(const std::vector<HashedCase>& cases) {
    int matches = 0;
    for (const HashedCase& test : cases) {
      const Outcome outcome = run_on(device(), test.graph, test.inputs);
      for (size_t i = 0; i < test.hashes.size(); ++i) {
        const bool same = recorded_hash(outcome.outputs.at(i)) == test.hashes[i];
        EXPECT_TRUE(same) << test.name << ", output " << i << "\n" << test.graph.to_string();
        matches += same ? 1 : 0;
      }
    }
    return matches;
  }

  static void check_softmax(Form form) {
    const std::vector<HashedCase> cases = softmax_cases(form);
    ASSERT_EQ(cases.size(), 48);
    int matches = 0;
    for (const HashedCase& test : cases) {
      const Tensor y = run_on(device(), test.graph, test.inputs).outputs[0];
      const Tolerance tolerance =
          y.dtype == f32 ? Tolerance{.relative = 1e-6} : Tolerance{.ulps = test.precise ? 1 : 4};
      const Comparison comparison = compare(y, softmax_in_f64(test.x), tolerance);
      EXPECT_TRUE(comparison.ok()) << test.name << ": " << comparison.summary;
      if (test.precise && is_half(y.dtype) && recorded_hash(y) == test.hashes[0]) ++matches;
    }
    std::cout << matches << " of the 16 precise half-type hashes match\n";
  }

  static void check_div(const DivCase& test, const Dims& shape) {
    constexpr int64_t period = 10007;  // A prime, so no stride or vector lines up with it.
    // Half of the values are whole, so that many quotients are too.
    const auto spread = [](DType dtype, int64_t step, double low, double high) {
      return tabulate(dtype, {period}, [=](int64_t i) {
        const double value = low + (high - low) * (i * step % period) / (period - 1);
        return i % 2 == 0 ? std::round(value) : value;
      });
    };
    const Tensor a = spread(test.dtype, 6131, -5, 5);
    const Tensor b = spread(f32, 2749, 1, 10);
    const std::vector<Tensor> expected = run_reference(test.graph(1), {a, b});
    const std::vector<Tensor> outputs = compile(test.graph(shape.size()))(
        {repeated(a, shape, device()), repeated(b, shape, device())});
    for (size_t i = 0; i < expected.size(); ++i) {
      EXPECT_EQ(outputs[i].dtype, test.dtype == f64 ? f64 : f32);
      EXPECT_EQ(outputs[i].shape, shape);
      EXPECT_EQ(first_wrong_period(outputs[i], expected[i]), -1)
          << name_of(test.dtype) << to_string(shape) << ", " << test.roundings[i];
    }
  }
};

TEST_P(RecordedCases, SlicesOfStridedTensorsMatchTheirHashes) {
  EXPECT_EQ(match_hashes(slice_cases(Form::strided_tensor)), 90);
}

TEST_P(RecordedCases, SlicesOfViewOpsMatchTheirHashes) {
  EXPECT_EQ(match_hashes(slice_cases(Form::view_ops)), 90);
}

TEST_P(RecordedCases, ScattersOfStridedTensorsMatchTheirHashes) {
  for (const DType dtype : {boolean, bf16, f32, i64}) {
    EXPECT_EQ(match_hashes(scatter_cases(Form::strided_tensor, dtype)), 64) << name_of(dtype);
  }
}

TEST_P(RecordedCases, ScattersOfViewOpsMatchTheirHashes) {
  for (const DType dtype : {boolean, i16, f64}) {
    EXPECT_EQ(match_hashes(scatter_cases(Form::view_ops, dtype)), 64) << name_of(dtype);
  }
}

TEST_P(RecordedCases, SoftmaxOfStridedTensorsIsWithinTolerance) {
  check_softmax(Form::strided_tensor);
}

TEST_P(RecordedCases, SoftmaxOfViewOpsIsWithinTolerance) { check_softmax(Form::view_ops); }

TEST_P(RecordedCases, DivIsExact) {
  const std::vector<DivCase> cases = div_cases();
  ASSERT_EQ(cases.size(), 200);
  const int64_t most = on_gpu() && sim::simulator() ? 1 << 17 : 1 << 24;
  for (const DivCase& test : cases) check_div(test, cut_down(test.shape, most));
}

TEST_P(RecordedCases, OptInDivIsExactAtFullSize) {
  if (opt_in_bytes() == 0) GTEST_SKIP() << "set BRAZE_TEST_GIB";
  int left_out = 0;
  for (const DivCase& test : div_cases()) {
    const int64_t bytes =
        size_of(test.dtype) + 4 + test.roundings.size() * (test.dtype == f64 ? 8 : 4);
    if (bytes * Tensor::borrow(nullptr, u8, test.shape).element_count() > opt_in_bytes()) {
      ++left_out;
    } else {
      check_div(test, test.shape);
    }
  }
  if (left_out > 0) GTEST_SKIP() << left_out << " of the cases need more than BRAZE_TEST_GIB";
}

BRAZE_TEST_ON_DEVICES(RecordedCases);

}  // namespace
}  // namespace braze
