// The parts of the reference evaluator. Each fills the row-major `result` of one node.
#pragma once

#include <cstdint>
#include <span>

#include "braze/tensor.h"
#include "ir/graph.h"

namespace braze::reference {

using Operands = std::span<const Tensor>;

// Pointwise ops, and the composites that reduce nothing.
void evaluate_elementwise(const Node& node, Operands operands, const Tensor& result);
// Reductions, and the composites over rows.
void evaluate_rows(const Node& node, Operands operands, const Tensor& result);

// add, mul, maximum, minimum or any other binary op on two elements of `dtype`.
uint64_t combine(Op op, DType dtype, uint64_t a, uint64_t b);

// Unlike a cast, this reaches f16 and bf16 with no rounding to f32 on the way.
uint64_t round_once(double value, DType dtype);

// An index as a position in [0, extent). Throws IndexError if it is out of range.
int64_t resolve_index(const Node& node, uint64_t bits, DType dtype, int64_t extent);

}  // namespace braze::reference
