// One call's kernels, scheduled afresh so that every figure is that call's, and explained.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "braze/explain.h"
#include "runtime/executable.h"

namespace braze {

struct Report {
  const GraphData& graph;
  const Segmentation& segmentation;
  Target target;
  Plan plan;
  Explanation explanation;  // Its kernels follow the Segmentation's fusions.
};

Report make_report(Executable& executable, const CallSpec& call, const Target& target);

// An explanation in words, which the text and the page share. A row has a heading and a text.
using Rows = std::vector<std::pair<std::string, std::string>>;
Rows summary_rows(const Explanation& explanation);
Rows kernel_rows(const KernelExplanation& kernel);

}  // namespace braze
