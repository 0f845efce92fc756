// The process's loaded kernels, with the disk cache and the compilers behind them.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "braze/cache.h"
#include "runtime/backend.h"

namespace braze {

// Kernels with equal digests are interchangeable.
std::string kernel_digest(const Kernel& kernel);

struct KernelRequest {
  const Kernel* kernel = nullptr;
  std::string_view digest;
  std::string_view description;  // For the log: what it is, and why it is needed.
};

// Each kernel is compiled once however many threads ask, on up to `options.threads` threads.
std::vector<std::shared_ptr<const LoadedKernel>> load_kernels(
    std::span<const KernelRequest> requests, Device device, const CallOptions& options);

void count_new_plan();

}  // namespace braze
