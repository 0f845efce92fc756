// Graphs that once gave a wrong answer or a crash, shrunk.
#include "braze/memory.h"
#include "tests/programs/harness.h"

namespace braze {
namespace {

class Regressions : public DeviceTest {};

TEST_P(Regressions, ProbingALargeFrameKeepsAnIndexThatWasCheckedBefore) {
  const Graph graph = Graph::parse(R"(
    input x: f16[384]
    input target: u64[]
    known = ge(x, x)
    output flags = cast(known, f16) into x
    output shifted = add(x, iota([384], 0, u64))
    output loss = cross_entropy(known, target, 0, 0)
    output twice = add(known, known))");
  check_on(device(), graph, {random_inputs(graph, {})[0], tensor_of(u64, {}, {134})},
           {.cpu = {.vector_bytes = 32}});
}

BRAZE_TEST_ON_DEVICES(Regressions);

}  // namespace
}  // namespace braze
