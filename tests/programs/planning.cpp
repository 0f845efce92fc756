#include "tests/programs/planning.h"

#include <algorithm>

namespace braze {

CallPlanner::CallPlanner(const Graph& graph, const TargetSpec& target)
    : executable_(graph, {}),
      planner_(executable_.graph, executable_.segmentation(false), resolve_target(target)) {}

Plan CallPlanner::plan(std::vector<TensorSpec> inputs, const SizeValues& declared_sizes) {
  std::vector<Dims> shapes;
  for (TensorSpec& input : inputs) {
    if (input.strides.empty()) input.strides = row_major_strides(input.shape);
    shapes.push_back(input.shape);
  }
  const std::vector<int64_t> sizes = executable_.binder.bind(shapes, declared_sizes);
  std::vector<TensorSpec> outputs;
  for (const Dims& shape : executable_.binder.output_shapes(sizes)) {
    outputs.push_back({shape, row_major_strides(shape)});
  }
  return planner_.plan(sizes, inputs, outputs);
}

Plan CallPlanner::plan_row_major(const SizeValues& sizes) {
  std::vector<TensorSpec> inputs;
  for (const NodeId input : executable_.graph.inputs) {
    Dims& shape = inputs.emplace_back().shape;
    for (const Expr& extent : executable_.graph.nodes[input].shape) {
      shape.push_back(evaluate(extent, sizes));
    }
  }
  return plan(inputs);
}

Plan CallPlanner::plan_like(TensorList inputs) {
  std::vector<TensorSpec> specs(inputs.size());
  std::ranges::transform(inputs, specs.begin(), [](const Tensor& input) {
    return TensorSpec{input.shape, input.strides,
                      reinterpret_cast<intptr_t>(input.data) % buffer_alignment};
  });
  return plan(specs);
}

std::vector<std::string> labels_of(const Plan& plan) {
  std::vector<std::string> labels(plan.steps.size());
  std::ranges::transform(plan.steps, labels.begin(), &Step::label);
  return labels;
}

}  // namespace braze
