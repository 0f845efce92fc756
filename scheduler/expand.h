// Translates a Graph to primitives, and its `into` outputs to effects.
#pragma once

#include "scheduler/program.h"
#include "scheduler/segmenter.h"

namespace braze {

enum class Scatters : uint8_t { by_row, as_effects };  // The first, wherever it is likely to pay.

// Whether the op replaces part of its first operand, which `into` lets it do in place.
constexpr bool is_update(Op op) {
  return op == Op::slice_update || op == Op::dynamic_slice_update || op == Op::scatter;
}

// Effects on an input come after every node that reads that input.
Program expand(const GraphData& graph, Aliasing aliasing, Scatters scatters);

}  // namespace braze
