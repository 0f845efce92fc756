#include <cuda.h>
#include <dlfcn.h>
#include <fmt/core.h>

#include "braze/cuda.h"
#include "braze/memory.h"
#include "cli/stopwatch.h"

// cuda.h's macros turn a function's plain name into its versioned one, which dlsym needs.
#define QUOTE(name) #name
#define DRIVER(function, ...) call_driver<decltype(function)>(QUOTE(function), __VA_ARGS__)

namespace braze::cli {
namespace {

template <typename Function, typename... Arguments>
void call_driver(const char* name, Arguments... arguments) {
  static void* const library = dlopen("libcuda.so.1", RTLD_NOW);
  auto* function = reinterpret_cast<Function*>(library ? dlsym(library, name) : nullptr);
  if (!function) throw Error(fmt::format("the CUDA driver has no {}", name));
  if (const CUresult result = function(arguments...); result != CUDA_SUCCESS) {
    throw Error(fmt::format("{} failed with CUDA error {}", name, static_cast<int>(result)));
  }
}

CUdeviceptr address(const Tensor& tensor) { return reinterpret_cast<CUdeviceptr>(tensor.data); }

void overwrite(const Tensor& bytes) {
  DRIVER(cuMemsetD8Async, address(bytes), 1, bytes.shape[0], nullptr);
}

// What the process needs for timing. Like Braze's own context, it is kept until exit.
struct Timer {
  explicit Timer(Device device) {
    CUdevice handle = 0;
    DRIVER(cuDeviceGet, &handle, device.index);
    CUcontext context = nullptr;
    DRIVER(cuDevicePrimaryCtxRetain, &context, handle);
    DRIVER(cuCtxSetCurrent, context);
    DRIVER(cuDeviceGetAttribute, &cache_bytes, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, handle);
    DRIVER(cuEventCreate, &start, CU_EVENT_DEFAULT);
    DRIVER(cuEventCreate, &stop, CU_EVENT_DEFAULT);
  }

  // While the GPU overwrites its cache, the host queues the launches, so the events do not see the
  // host's latency. One overwrite takes about as long as 16 launches.
  double time(const Tensor& flush, int launches, const std::function<void()>& body) const {
    for (int i = 0; i <= launches / 8; ++i) overwrite(flush);
    DRIVER(cuEventRecord, start, nullptr);
    body();
    DRIVER(cuEventRecord, stop, nullptr);
    synchronize(flush.device);
    float milliseconds = 0;
    DRIVER(cuEventElapsedTime, &milliseconds, start, stop);
    return milliseconds / 1e3;
  }

  int cache_bytes = 0;
  CUevent start = nullptr;
  CUevent stop = nullptr;
};

}  // namespace

std::function<Timing()> cuda_sampler(const BoundCall& call, int launches, const Tensor& from,
                                     const Tensor& to) {
  static const Timer timer(from.device);
  const Tensor flush = empty(u8, {int64_t{4} * timer.cache_bytes}, from.device);
  overwrite(from);
  return [=] {
    const auto copy = [&] {
      DRIVER(cuMemcpyDtoDAsync, address(to), address(from), from.shape[0], nullptr);
    };
    return Timing{timer.time(flush, launches, [&] { call(); }), timer.time(flush, 1, copy)};
  };
}

}  // namespace braze::cli
