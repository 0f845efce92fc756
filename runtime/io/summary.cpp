#include <algorithm>
#include <cmath>
#include <cstring>

#include "braze/memory.h"
#include "braze/trial.h"
#include "ir/check.h"
#include "ir/graph.h"
#include "ir/number.h"

namespace braze {
namespace {

std::string format_element(uint64_t bits, DType dtype) {
  if (dtype == boolean) return bits ? "true" : "false";
  if (is_float(dtype)) return fmt::format("{:.6g}", bits_to_double(bits, dtype));
  return is_signed_integer(dtype) ? std::to_string(bits_to_integer(bits, dtype))
                                  : std::to_string(bits);
}

// Whether backends may round the op differently.
bool is_inexact(const Node& node) {
  switch (node.op) {
    case Op::scatter: return node.combine == Op::add || node.combine == Op::mul;
    case Op::max:
    case Op::min: return false;
    case Op::pow:
    case Op::rsqrt:
    case Op::exp:
    case Op::expm1:
    case Op::log:
    case Op::log1p:
    case Op::sin:
    case Op::cos:
    case Op::tanh:
    case Op::erf: return true;
    default: return kind_of(node.op) == OpKind::reduction || kind_of(node.op) == OpKind::composite;
  }
}

// Halves compute in f32, so they are off by a few roundings. In f32 and f64 each step's error adds
// up, and exp multiplies its argument's error by its magnitude.
double allowed_error(DType dtype) {
  switch (dtype) {
    case bf16: return 0x1p-6;
    case f16: return 0x1p-9;
    case f32: return 1e-5;
    case f64: return 1e-13;
    default: return 0;
  }
}

}  // namespace

Summary summarize(const Tensor& tensor) {
  constexpr int shown = 6;
  if (tensor.device != Device{}) fail("summarize: the tensor is on {}", to_string(tensor.device));
  const Tensor dense = to_row_major(tensor);
  const int width = size_of(dense.dtype);
  Summary summary;
  int64_t finite = 0;
  long double sum = 0;  // The squares of f64 values need the wider exponent.
  long double squares = 0;
  for (int64_t i = 0, count = dense.element_count(); i < count; ++i) {
    uint64_t bits = 0;
    std::memcpy(&bits, static_cast<const char*>(dense.data) + i * width, width);
    if (i < shown) summary.first.push_back(format_element(bits, dense.dtype));
    const double value = bits_to_double(bits, dense.dtype);
    summary.nans += std::isnan(value);
    summary.infinities += std::isinf(value);
    if (!std::isfinite(value)) continue;
    summary.min = finite ? std::min(summary.min, value) : value;
    summary.max = finite ? std::max(summary.max, value) : value;
    sum += value;
    squares += static_cast<long double>(value) * value;
    ++finite;
  }
  if (finite > 0) {
    summary.mean = sum / finite;
    summary.root_mean_square = std::sqrt(squares / finite);
  }
  return summary;
}

Tolerance check_tolerance(const Graph& graph, int index, const Tensor& expected) {
  const GraphData& data = graph.data();
  if (index < 0 || index >= data.outputs.size()) {
    fail("check_tolerance: there is no output {}", index);
  }
  std::vector<double> errors;
  for (const Node& node : data.nodes) {
    double error = 0;
    for (NodeId operand : node.operands) error = std::max(error, errors[operand]);
    // Even an exact op may round a slightly different operand the other way.
    if (error > 0 || is_inexact(node)) error = std::max(error, allowed_error(node.dtype));
    errors.push_back(error);
  }
  const double error = errors[data.outputs[index].value];
  if (error == 0) return {};
  return {.ulps = 1, .relative = error, .absolute = error * summarize(expected).root_mean_square};
}

}  // namespace braze
