#include "runtime/cuda/driver.h"

#include "runtime/cuda/library.h"
#include "runtime/process.h"

namespace braze {
namespace {

void* open_driver() { return dlopen("libcuda.so.1", RTLD_NOW); }

}  // namespace

Driver::Driver() {
  void* library = open_driver();
  if (!library) fail("the CUDA driver is missing: {}", dlerror());
#define BRAZE_RESOLVE(name) resolve(name, library, BRAZE_SYMBOL(name), "the CUDA driver");
  BRAZE_DRIVER_FUNCTIONS(BRAZE_RESOLVE)
#undef BRAZE_RESOLVE
  check(cuInit(0), "start the CUDA driver");
  check(cuDeviceGetCount(&device_count), "count the GPUs");
  if (device_count == 0) fail("the CUDA driver finds no GPU");
}

void Driver::raise(CUresult result, std::string_view action) const {
  const char* name = nullptr;
  const char* reason = nullptr;
  cuGetErrorName(result, &name);
  cuGetErrorString(result, &reason);
  fail("cannot {}: {} ({})", action, reason ? reason : "unknown error",
       name ? name : std::to_string(result));
}

const Driver& driver() { return immortal<Driver>(); }

int driver_major_version() {
  void* library = open_driver();
  void* function = library ? dlsym(library, "cuDriverGetVersion") : nullptr;
  int version = 0;
  if (function) reinterpret_cast<decltype(&cuDriverGetVersion)>(function)(&version);
  return version / 1000;
}

}  // namespace braze
