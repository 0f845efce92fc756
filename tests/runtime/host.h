// Calls the CUDA driver as a host would.
#pragma once

#include "runtime/cuda/driver.h"
#include "runtime/cuda/library.h"

#define HOST(name, ...) braze::test::host_call<decltype(name)>(BRAZE_SYMBOL(name), __VA_ARGS__)

namespace braze::test {

template <typename Function, typename... Arguments>
void host_call(const char* symbol, Arguments... arguments) {
  Function* function = nullptr;
  resolve(function, dlopen("libcuda.so.1", RTLD_NOW), symbol, "the driver");
  driver().check(function(arguments...), symbol);
}

}  // namespace braze::test
