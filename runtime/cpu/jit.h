// Compiles kernels for this machine's CPU with LLVM, and loads them with ORC.
#pragma once

#include <string>

#include "runtime/backend.h"

namespace braze {

// False in a build with BRAZE_CPU=OFF, where the rest throw.
bool has_cpu_jit();

enum class CpuCode : uint8_t { llvm, assembly, object };
std::string compile_for_cpu(const Kernel& kernel, CpuCode form);

// The versions of LLVM and the C library, and the CPU's features.
std::string cpu_jit_identity();

LoadedKernel load_cpu_object(const std::string& object, const std::string& symbol);

}  // namespace braze
