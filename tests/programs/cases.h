// The recorded cases of tests/data, and the benchmark suite, as graphs and inputs.
#pragma once

#include <string>
#include <vector>

#include "braze/graph.h"
#include "braze/tensor.h"

namespace braze {

// How an input that is not row-major is made.
enum class Form : uint8_t { strided_tensor, view_ops };

struct HashedCase {
  std::string name;
  Graph graph;
  std::vector<Tensor> inputs;
  std::vector<std::string> hashes;  // One for each output.
  Tensor x;                         // The first operand, in either form.
  bool precise = true;              // Of a softmax.
};

std::vector<HashedCase> slice_cases(Form form);
std::vector<HashedCase> scatter_cases(Form form, DType dtype);
std::vector<HashedCase> softmax_cases(Form form);

// SHA-256 of the elements as little-endian f32, in row-major order.
std::string recorded_hash(const Tensor& tensor);

struct DivCase {
  DType dtype = f32;  // Of the dividend. The divisor is f32.
  Dims shape;
  std::vector<std::string> roundings;

  Graph graph(int rank) const;  // One output for each rounding.
};

std::vector<DivCase> div_cases();

// relu(transpose(x, p, q) + y) in f32, at each recorded size.
struct TransposeFamily {
  struct Row {
    int64_t a = 0, b = 0;
    std::string label;
  };

  DType dtype = f32;
  std::string kind;
  std::string x_shape, y_shape;  // In the sizes A and B, and the batch C, which was 32.
  int p = 0, q = 0;
  std::vector<Row> rows;

  std::string text() const;
};

inline constexpr int64_t recorded_batch = 32;

std::vector<TransposeFamily> transpose_families();

// The sizes that benchmarks/suite/manifest.json lists for a workload under `kind`.
SizeValues suite_sizes(const std::string& workload, const std::string& kind);
std::vector<std::string> suite_workloads();

}  // namespace braze
