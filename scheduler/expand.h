// Translates a Graph to primitives, and its `into` outputs to effects.
#pragma once

#include "scheduler/program.h"
#include "scheduler/segmenter.h"

namespace braze {

enum class Scatters : uint8_t { by_row, as_effects };  // The first, wherever it is likely to pay.

// Effects on an input come after every node that reads that input.
Program expand(const GraphData& graph, Aliasing aliasing, Scatters scatters);

}  // namespace braze
