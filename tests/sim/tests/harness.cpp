#include "tests/harness.h"

#include <nvrtc.h>

#include <algorithm>
#include <cstdlib>
#include <stdexcept>

namespace braze::sim {
namespace {

void* nvrtc_symbol(const char* name) {
  static void* const library = [] {
    const char* path = std::getenv("BRAZE_NVRTC");
    return dlopen(path ? path : BRAZE_NVRTC_HINT, RTLD_NOW);
  }();
  void* symbol = library ? dlsym(library, name) : nullptr;
  if (!symbol) throw std::runtime_error("NVRTC was not found: set BRAZE_NVRTC to its path");
  return symbol;
}

#define NVRTC(name) reinterpret_cast<decltype(&(name))>(nvrtc_symbol(#name))

}  // namespace

std::vector<int> architectures() {
  int count = 0;
  NVRTC(nvrtcGetNumSupportedArchs)(&count);
  std::vector<int> supported(count);
  NVRTC(nvrtcGetSupportedArchs)(supported.data());
  std::erase_if(supported, [](int arch) { return arch != 75 && arch != 90 && arch != 100; });
  return supported;
}

std::string compile(const std::string& source, int architecture) {
  const std::string text =
      "#define KERNEL extern \"C\" __global__ void\n#define tid threadIdx.x\n" + source;
  const std::string target = "--gpu-architecture=compute_" + std::to_string(architecture);
  const std::array options{target.c_str(), "--std=c++17", "-lineinfo"};
  nvrtcProgram program = nullptr;
  NVRTC(nvrtcCreateProgram)(&program, text.c_str(), "test.cu", 0, nullptr, nullptr);
  const bool failed = NVRTC(nvrtcCompileProgram)(program, options.size(), options.data());
  size_t size = 0;
  (failed ? NVRTC(nvrtcGetProgramLogSize) : NVRTC(nvrtcGetPTXSize))(program, &size);
  std::string output(size, '\0');
  (failed ? NVRTC(nvrtcGetProgramLog) : NVRTC(nvrtcGetPTX))(program, output.data());
  NVRTC(nvrtcDestroyProgram)(&program);
  if (failed) throw std::runtime_error(output);
  return output;
}

void Simulated::SetUp() {
  ASSERT_NE(simulator(), nullptr) << "another libcuda.so.1 was loaded";
  setenv("BRAZE_SIM_ARCH", "101", 1);
  setenv("BRAZE_SIM_DEVICES", "2", 1);
  unsetenv("BRAZE_SIM_SMS");
  unsetenv("BRAZE_SIM_POOLS");
  ASSERT_OK(cuInit(0));
  CUcontext context = nullptr;
  ASSERT_OK(cuDevicePrimaryCtxRetain(&context, 0));
  ASSERT_OK(cuCtxPushCurrent(context));
  simulator()->reset_counts();
}

void Simulated::TearDown() {
  EXPECT_EQ(finish().message, "");
  EXPECT_OK(cuCtxPopCurrent(nullptr));
  EXPECT_OK(cuDevicePrimaryCtxRelease(0));
}

CUmodule Simulated::load(const std::string& source, int architecture) {
  CUmodule module = nullptr;
  EXPECT_OK(cuModuleLoadData(&module, compile(source, architecture).c_str()));
  return module;
}

CUfunction Simulated::function(CUmodule module, const std::string& name) {
  CUfunction function = nullptr;
  EXPECT_OK(cuModuleGetFunction(&function, module, name.c_str()));
  return function;
}

CUstream Simulated::stream(unsigned flags) {
  CUstream stream = nullptr;
  EXPECT_OK(cuStreamCreate(&stream, flags));
  return stream;
}

CUdeviceptr Simulated::allocate(size_t bytes) {
  CUdeviceptr address = 0;
  EXPECT_OK(cuMemAlloc(&address, bytes));
  return address;
}

FaultReport Simulated::finish() {
  const CUresult result = cuCtxSynchronize();
  FaultReport fault = simulator()->last_fault();
  EXPECT_EQ(result == CUDA_SUCCESS, fault.kind == FaultKind::none);
  simulator()->clear_fault();
  return fault;
}

CUresult Simulated::launch_with(CUfunction function, Shape shape, void** parameters) {
  if (shape.cluster == 0) {
    return cuLaunchKernel(function, shape.grid, 1, 1, shape.block, 1, 1, shape.shared_bytes,
                          shape.stream, parameters, nullptr);
  }
  CUlaunchAttribute attribute{};
  attribute.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
  attribute.value.clusterDim = {shape.cluster, 1, 1};
  const CUlaunchConfig config{shape.grid,   1,          1, shape.block, 1, 1, shape.shared_bytes,
                              shape.stream, &attribute, 1};
  return cuLaunchKernelEx(&config, function, parameters, nullptr);
}

}  // namespace braze::sim
