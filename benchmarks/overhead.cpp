// The host's time for one call on a tiny tensor: warm, through C, bound, and with a new shape.
#include <benchmark/benchmark.h>
#include <cuda.h>
#include <dlfcn.h>

#include <array>

#include "braze/braze.h"
#include "braze/braze_c.h"

namespace {

using namespace braze;

constexpr const char* text =
    "input a: f32[B, N]\ninput b: f32[B, N]\ny = relu(add(a, b))\noutput y";
// Few enough that the driver's queue never fills, which would time the GPU.
constexpr int launches_between_waits = 256;

struct Tiny {
  explicit Tiny(Device device) : device(device) {
    std::array<float, 16> zeros{};
    const Tensor host = Tensor::borrow(zeros.data(), f32, {2, 8});
    inputs = {copy_to(host, device), copy_to(host, device)};
    outputs = {copy_to(host, device)};
    fused.run(inputs, outputs);
  }

  // Times `call`, and lets a GPU catch up while the clock is stopped.
  template <typename Call>
  void time(benchmark::State& state, const Call& call) const {
    while (state.KeepRunningBatch(launches_between_waits)) {
      for (int i = 0; i < launches_between_waits; ++i) call();
      if (device.kind == DeviceKind::cpu) continue;
      state.PauseTiming();
      synchronize(device);
      state.ResumeTiming();
    }
  }

  const Device device;
  const CompiledGraph fused = compile(Graph::parse(text));
  std::vector<Tensor> inputs, outputs;
};

void warm(benchmark::State& state, const Tiny& tiny) {
  tiny.time(state, [&] { tiny.fused.run(tiny.inputs, tiny.outputs); });
}

void warm_allocating(benchmark::State& state, const Tiny& tiny) {
  tiny.time(state, [&] { tiny.fused(tiny.inputs); });
}

void bound(benchmark::State& state, const Tiny& tiny) {
  tiny.time(state, tiny.fused.bind(tiny.inputs, tiny.outputs));
}

void warm_from_c(benchmark::State& state, const Tiny& tiny) {
  braze_graph* graph = nullptr;
  braze_compiled* fused = nullptr;
  braze_graph_parse(text, &graph);
  braze_compile(graph, &fused);
  std::array<int64_t, 2> shape = {2, 8};
  const DLDevice device = {tiny.device.kind == DeviceKind::cpu ? kDLCPU : kDLCUDA, 0};
  const auto wrap = [&](const Tensor& tensor) {
    return DLTensor{tensor.data, device, 2, {kDLFloat, 32, 1}, shape.data()};
  };
  const std::array tensors = {wrap(tiny.inputs[0]), wrap(tiny.inputs[1]), wrap(tiny.outputs[0])};
  const braze_call call = {tensors.data(), 2, &tensors[2], 1};
  tiny.time(state, [&] {
    if (braze_run(fused, &call) != BRAZE_OK) throw Error(braze_last_error());
  });
  braze_compiled_destroy(fused);
  braze_graph_destroy(graph);
}

// Cycles through more shapes than the call cache holds, so that each call makes a plan.
void new_shape(benchmark::State& state, const Tiny& tiny) {
  const int64_t shapes = 2 * cache_options().plans;
  const Tensor memory = empty(f32, {2, shapes * 8}, tiny.device);
  int64_t calls = 0;
  const auto call = [&] {
    const Dims shape = {1 + calls++ % shapes, 8};
    const Tensor x = Tensor::borrow(memory.data, f32, shape, tiny.device);
    void* y = static_cast<float*>(memory.data) + shapes * 8;
    tiny.fused.run({x, x}, {Tensor::borrow(y, f32, shape, tiny.device)});
  };
  while (calls < shapes) call();
  const Counters before = counters();
  tiny.time(state, call);
  state.counters["plans_per_call"] =
      static_cast<double>(counters().plans - before.plans) / (calls - shapes);
  state.counters["compiled"] = counters().misses - before.misses;
}

template <typename Function>
auto driver_function(const char* name) {
  auto* function = reinterpret_cast<Function*>(dlsym(dlopen("libcuda.so.1", RTLD_NOW), name));
  return [=](auto... arguments) {
    if (function(arguments...) != CUDA_SUCCESS) throw Error(std::string(name) + " failed");
  };
}
#define DRIVER(name) driver_function<decltype(name)>(#name)

// What the other GPU figures are to be compared with. It leaves the context current, as a host
// does.
void driver_launch(benchmark::State& state, const Tiny& tiny) {
  CUcontext context = nullptr;
  CUmodule module = nullptr;
  CUfunction function = nullptr;
  DRIVER(cuDevicePrimaryCtxRetain)(&context, 0);
  DRIVER(cuCtxSetCurrent)(context);
  DRIVER(cuModuleLoadData)(&module, R"(
    .version 7.0
    .target sm_75
    .address_size 64
    .visible .entry idle(.param .u64 a, .param .u64 b, .param .u64 y, .param .u64 n) { ret; })");
  DRIVER(cuModuleGetFunction)(&function, module, "idle");
  uint64_t word = 0;
  std::array<void*, 4> parameters = {&word, &word, &word, &word};
  const auto launch = DRIVER(cuLaunchKernel);
  tiny.time(state,
            [&] { launch(function, 1, 1, 1, 32, 1, 1, 0, nullptr, parameters.data(), nullptr); });
}

void add(const std::string& name, void (*body)(benchmark::State&, const Tiny&), Device device) {
  benchmark::RegisterBenchmark((to_string(device) + "/" + name).c_str(),
                               [=](benchmark::State& state) { body(state, Tiny(device)); });
}

}  // namespace

int main(int count, char** arguments) {
  benchmark::Initialize(&count, arguments);
  if (benchmark::ReportUnrecognizedArguments(count, arguments)) return 2;
  for (const Device device : {Device{}, cuda_device()}) {
    if (!is_available(device)) continue;
    benchmark::AddCustomContext(to_string(device), device_name(device));
    if (device.kind == DeviceKind::cuda) add("driver_launch", driver_launch, device);
    add("warm", warm, device);
    add("warm_from_c", warm_from_c, device);
    add("warm_allocating", warm_allocating, device);
    add("bound", bound, device);
    add("new_shape", new_shape, device);
  }
  benchmark::RunSpecifiedBenchmarks();
}
