// Finds the dumped sources in BRAZE_EDITED_KERNELS that are to run in place of Braze's own.
#pragma once

#include <map>
#include <string>
#include <string_view>

namespace braze {

// ".cu" or ".ll"
std::string_view source_suffix(bool gpu);

// The first line of a dumped source, which says what kernel it stands for.
std::string source_tag(std::string_view digest, bool gpu);

struct EditedKernel {
  std::string path;
  std::string source;
};

// By the digest of the kernel that each replaces.
using EditedKernels = std::map<std::string, EditedKernel>;

// Empty unless the variable is set.
EditedKernels read_edited_kernels(bool gpu);

}  // namespace braze
