// How the reports spell names and ops.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "ir/graph.h"

namespace braze {

struct Fusion;

// With each byte outside printable ASCII as \xNN, so a name cannot steer a terminal or end a line.
std::string printable(std::string_view text);

// Printable, and safe in an HTML element or a quoted attribute.
std::string escape_html(std::string_view text);

// Whether a node is a broadcast that the builder put in, which would only clutter a report.
bool is_implicit(const Node& node);

// "y = softmax", or "div" for a value with no name.
std::string describe_op(const Node& node);

// The distinct ops of a Fusion, in order: "slice, div, softmax".
std::string fused_ops(const GraphData& graph, const Fusion& fusion);

std::vector<std::string_view> split_lines(std::string_view text);

}  // namespace braze
