// Translates a Graph to primitives, and its `into` outputs to effects.
#pragma once

#include "scheduler/program.h"
#include "scheduler/segmenter.h"

namespace braze {

// Effects on an input come after every node that reads that input.
Program expand(const GraphData& graph, Aliasing aliasing);

}  // namespace braze
