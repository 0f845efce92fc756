// Each core op, and a chain of them, on 64 MB or more, beside a threaded copy of the same bytes.
#include <benchmark/benchmark.h>

#include "braze/trial.h"
#include "cli/stopwatch.h"

namespace {

using namespace braze;

void op(benchmark::State& state, const char* expression, int64_t rows, int64_t columns) {
  const Graph graph = Graph::parse(std::string("input x: f32[M, N]\n"
                                               "input y: f32[M, N]\n"
                                               "input t: f32[]\n"
                                               "input index: i32[M, 64]\n"
                                               "input updates: f32[M, 64]\n"
                                               "result = ") +
                                   expression + "\noutput result\n");
  const cli::Call call = cli::random_call(graph, {{"M", rows}, {"N", columns}});
  const cli::Execution execution(call, Device{});
  const int64_t bytes = minimum_traffic(graph, call.sizes);
  const cli::Stopwatch stopwatch(execution, bytes);

  cli::Timing total;
  for ([[maybe_unused]] auto iteration : state) {
    const cli::Timing timing = stopwatch.sample();
    state.SetIterationTime(timing.call_seconds);
    total.call_seconds += timing.call_seconds;
    total.copy_seconds += timing.copy_seconds;
  }
  const double gigabytes = 1e-9 * bytes * state.iterations();
  state.counters["GB/s"] = gigabytes / total.call_seconds;
  state.counters["copy GB/s"] = gigabytes / total.copy_seconds;
  state.counters["share of copy"] = total.copy_seconds / total.call_seconds;
}

void add(const char* name, const char* expression, int64_t rows, int64_t columns) {
  benchmark::RegisterBenchmark(name, op, expression, rows, columns)
      ->UseManualTime()
      ->Unit(benchmark::kMillisecond);
}

}  // namespace

int main(int argc, char** argv) {
  add("div", "div(x, y)", 16384, 1024);
  add("slice", "slice(x, axis=1, start=128, stop=1152)", 16384, 1280);
  add("softmax", "softmax(x, axis=-1)", 16384, 1024);
  add("scatter", "scatter(x, index, updates, axis=1)", 16384, 1024);
  add("transpose/4096x4096", "transpose(x, 0, 1)", 4096, 4096);
  add("transpose/4000x4400", "transpose(x, 0, 1)", 4000, 4400);
  add("chain", "softmax(div(transpose(slice(x, axis=0, start=128, stop=1152), 0, 1), t))", 1280,
      16384);
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 2;
  benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
}
