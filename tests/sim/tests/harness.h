// Compiles CUDA text with NVRTC, and runs it on the simulator through the driver API.
#pragma once

#include <cuda.h>
#include <gtest/gtest.h>

#include <array>
#include <string>
#include <vector>

#include "control.h"

namespace braze::sim {

#define ASSERT_OK(call) ASSERT_EQ(call, CUDA_SUCCESS)
#define EXPECT_OK(call) EXPECT_EQ(call, CUDA_SUCCESS)

// Those of compute_75, compute_90 and compute_100 that this NVRTC knows.
std::vector<int> architectures();

// In `source`, KERNEL opens a kernel's definition and `tid` is threadIdx.x.
std::string compile(const std::string& source, int architecture = 90);

struct Shape {
  unsigned grid = 1, block = 32, shared_bytes = 0, cluster = 0;
  CUstream stream = nullptr;
};

// Gives each test a fresh context on the first of two sm_101 devices.
class Simulated : public testing::Test {
 protected:
  void SetUp() override;
  void TearDown() override;

  static CUmodule load(const std::string& source, int architecture = 90);
  static CUfunction function(CUmodule module, const std::string& name = "k");
  static CUfunction kernel(const std::string& source, int architecture = 90) {
    return function(load(source, architecture));
  }
  static CUstream stream(unsigned flags = CU_STREAM_NON_BLOCKING);
  static CUdeviceptr allocate(size_t bytes);

  template <class T>
  static CUdeviceptr upload(const std::vector<T>& values) {
    const CUdeviceptr address = allocate(values.size() * sizeof(T));
    EXPECT_OK(cuMemcpyHtoD(address, values.data(), values.size() * sizeof(T)));
    EXPECT_OK(cuStreamSynchronize(nullptr));
    return address;
  }

  template <class T>
  static std::vector<T> download(CUdeviceptr address, size_t count) {
    std::vector<T> values(count);
    EXPECT_OK(cuMemcpyDtoH(values.data(), address, count * sizeof(T)));
    return values;
  }

  template <class... Arguments>
  static CUresult launch(CUfunction function, Shape shape, Arguments... arguments) {
    std::array<void*, sizeof...(Arguments) + 1> parameters{&arguments...};
    return launch_with(function, shape, parameters.data());
  }

  // Launches, waits, and returns the fault that this caused, which it clears.
  template <class... Arguments>
  static FaultKind run(CUfunction function, Shape shape, Arguments... arguments) {
    EXPECT_OK(launch(function, shape, arguments...));
    return finish().kind;
  }

  static FaultReport finish();

 private:
  static CUresult launch_with(CUfunction function, Shape shape, void** parameters);
};

}  // namespace braze::sim
