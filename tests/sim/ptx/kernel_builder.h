// Turns one entry of a module into a Kernel: resolves its names and inlines its calls.
#pragma once

#include <string_view>
#include <unordered_map>
#include <vector>

#include "ptx/program.h"
#include "ptx/syntax.h"

namespace braze::sim {

struct Routine {
  std::vector<Variable> formals;  // The result, if there is one, then the parameters.
  Cursor body;
};

// What a module declares outside its routines.
struct ModuleScope {
  int target = 0;
  std::unordered_map<std::string_view, uint64_t> addresses;
  std::unordered_map<std::string_view, Variable> shared_variables;
  std::unordered_map<std::string_view, Routine> functions;
};

void build_kernel(const ModuleScope& module, const Routine& entry, Kernel& kernel);

}  // namespace braze::sim
