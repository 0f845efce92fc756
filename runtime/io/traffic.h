// The bytes that a graph would move without fusion.
#pragma once

#include <cstdint>
#include <vector>

#include "braze/size.h"
#include "ir/graph.h"

namespace braze {

// For each node, what it reads and writes as a kernel of its own. Sources and views move nothing.
std::vector<int64_t> unfused_traffic(const GraphData& graph, const SizeValues& sizes);

}  // namespace braze
