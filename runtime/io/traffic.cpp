#include <algorithm>

#include "braze/trial.h"
#include "ir/check.h"
#include "ir/graph.h"

namespace braze {
namespace {

// Whether each element of the result needs one element of this operand at most.
bool reads_elementwise(const Node& node, int operand) {
  if (node.op == Op::dynamic_slice) return operand == 0;
  if (node.op == Op::gather || node.op == Op::take) return true;
  return kind_of(node.op) == OpKind::view || kind_of(node.op) == OpKind::pointwise;
}

bool is_update(const Node& node) {
  return node.op == Op::slice_update || node.op == Op::dynamic_slice_update ||
         node.op == Op::scatter;
}

}  // namespace

int64_t minimum_traffic(const Graph& graph, const SizeValues& sizes) {
  const GraphData& data = graph.data();
  const auto count = [&](NodeId id) { return evaluate(product(data.nodes[id].shape), sizes); };
  std::vector<int64_t> needed(data.nodes.size());  // How many of each node's elements.
  const auto need = [&](NodeId id, int64_t elements) {
    needed[id] = std::min(count(id), checked_add(needed[id], elements));
  };
  int64_t bytes = 0;
  const auto move = [&](NodeId id, int64_t elements) {
    bytes = checked_add(bytes, checked_mul(elements, size_of(data.nodes[id].dtype)));
  };

  for (const Output& output : data.outputs) {
    NodeId base = output.value;
    while (is_update(data.nodes[base])) base = data.nodes[base].operands[0];
    if (output.into < 0 || base != data.inputs[output.into]) {
      need(output.value, count(output.value));
      move(output.value, count(output.value));
      continue;
    }
    for (NodeId id = output.value; id != base; id = data.nodes[id].operands[0]) {
      const Node& update = data.nodes[id];
      for (NodeId operand : std::span(update.operands).subspan(1)) need(operand, count(operand));
      const int64_t written = count(update.operands[1]);
      if (update.combine != Op::copy) need(base, written);
      move(id, written);
    }
  }
  for (NodeId id = data.nodes.size() - 1; id >= 0; --id) {
    const Node& node = data.nodes[id];
    if (needed[id] == 0) continue;
    if (node.op == Op::input) move(id, needed[id]);
    for (int i = 0; i < node.operands.size(); ++i) {
      need(node.operands[i], reads_elementwise(node, i) ? needed[id] : count(node.operands[i]));
    }
  }
  return bytes;
}

}  // namespace braze
