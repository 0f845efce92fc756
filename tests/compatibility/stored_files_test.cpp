// The files that each release wrote still open whole. They are never refreshed: a release that
// changes a format adds a folder of its own.
#include <gtest/gtest.h>

#include "braze/braze.h"
#include "runtime/inspect/replay.h"
#include "runtime/io/tensor_files.h"
#include "runtime/trial/trial.h"

namespace braze {
namespace {

const std::string release_0_1 = BRAZE_SOURCE_DIR "/tests/compatibility/0.1/";

void expect_close(const Tensor& actual, const Tensor& expected, const std::string& name) {
  const Comparison comparison = compare(actual, expected, {.relative = 1e-5, .absolute = 1e-6});
  EXPECT_TRUE(comparison.ok()) << name << ": " << comparison.summary;
}

TEST(Release01, AGraphOfEveryOpGivesItsStoredResults) {
  const Graph graph = Graph::load(release_0_1 + "every_op.braze");
  const SafeTensors stored = SafeTensors::open(release_0_1 + "every_op.safetensors");
  const std::vector<Tensor> inputs = {stored.read("x"), stored.read("index")};
  const std::vector<Tensor> outputs = run_reference(graph, inputs, {{"t", 0.75}}, {{"K", 3}});
  const std::vector<OutputInfo> declared = graph.outputs();
  ASSERT_EQ(outputs.size() + inputs.size(), stored.names().size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    expect_close(outputs[i], stored.read(declared[i].name), declared[i].name);
  }
  EXPECT_EQ(declared.back().into, 0);
}

// Both dumps are of one call, whose inputs are strided, misaligned views of one buffer.
DumpedCall expect_the_stored_call(const std::string& folder) {
  DumpedCall call = DumpedCall::load(release_0_1 + folder);
  EXPECT_EQ(call.spec.sizes, SizeValues({{"K", 5}, {"M", 3}, {"N", 4}}));
  EXPECT_EQ(std::get<double>(call.scalars.at("t").value), 0.75);
  EXPECT_EQ(call.spec.inputs.at(0).strides, Dims({8, 1}));
  EXPECT_EQ(call.spec.inputs.at(1).strides, Dims({1, 8}));
  EXPECT_EQ(call.spec.inputs.at(1).misalignment, 4);
  EXPECT_EQ(call.spec.outputs.at(0).strides, Dims({1, 3}));
  EXPECT_TRUE(call.spec.aliased);

  const SizeValues& sizes = call.spec.sizes;
  const std::vector<Tensor> inputs = call.place_inputs(
      {random_input(call.graph, 0, sizes), random_input(call.graph, 1, sizes)}, {});
  EXPECT_EQ(inputs[1].data, static_cast<float*>(inputs[0].data) + 1);
  const std::vector<Tensor> expected = run_reference(call.graph, inputs, call.scalars, sizes);
  const std::vector<Tensor> outputs = call.place_outputs(inputs, {});
  compile(call.graph, call.options).run(inputs, outputs, {.scalars = call.scalars, .sizes = sizes});
  for (size_t i = 0; i < outputs.size(); ++i) expect_close(outputs[i], expected[i], folder);
  return call;
}

TEST(Release01, ACpuDumpReplays) {
  const DumpedCall call = expect_the_stored_call("cpu_dump");
  EXPECT_EQ(call.device, DeviceKind::cpu);
  EXPECT_EQ(call.options.cpu.vector_bytes, 32);
  EXPECT_EQ(call.options.cpu.cache_bytes, 32 << 20);
}

TEST(Release01, AGpuDumpReplays) {
  const DumpedCall call = expect_the_stored_call("gpu_dump");
  EXPECT_EQ(call.device, DeviceKind::cuda);
  EXPECT_EQ(call.options.gpu.sm_count, 4);
}

}  // namespace
}  // namespace braze
