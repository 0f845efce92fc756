// The bytes that a graph moves: at the least, without fusion, and in one of its kernels.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "braze/graph.h"

namespace braze {

struct Fusion;
struct Segmentation;

// The bytes of the inputs that the outputs depend on, plus those of the outputs. A window counts at
// its own size, whether it is read or updated in place.
BRAZE_API int64_t minimum_traffic(const Graph& graph, const SizeValues& sizes);

// For each node, what it reads and writes as a kernel of its own. Sources and views move nothing.
std::vector<int64_t> unfused_traffic(const GraphData& graph, const SizeValues& sizes);

// What one Fusion reads and writes. `sizes` has the values of GraphData::symbols.
int64_t fused_traffic(const Fusion& fusion, const Segmentation& segmentation,
                      std::span<const int64_t> sizes);

}  // namespace braze
