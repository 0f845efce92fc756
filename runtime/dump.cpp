// Prints each stage of a CompiledGraph.
#include <algorithm>
#include <array>

#include "braze/compile.h"
#include "codegen/emit_cuda.h"
#include "ir/check.h"
#include "runtime/cpu/jit.h"
#include "runtime/cuda/nvrtc.h"
#include "runtime/executable.h"

namespace braze {
namespace {

// The stages that print each launch's kernel.
struct CodeKind {
  std::string_view name;
  std::optional<DeviceKind> device;
  std::string_view comment;
  std::string (*print)(const Kernel&, const Target&);
};

constexpr std::array code_kinds = {
    CodeKind{"kernel", std::nullopt, "#",
             [](const Kernel& kernel, const Target&) { return to_string(kernel); }},
    CodeKind{"cuda", DeviceKind::cuda, "//",
             [](const Kernel& kernel, const Target&) { return emit_cuda(kernel).text; }},
    CodeKind{"ptx", DeviceKind::cuda, "//",
             [](const Kernel& kernel, const Target& target) {
               const int arch = nearest_architecture(target.arch);
               return compile_cuda(emit_cuda(kernel).text, arch, GpuCode::ptx).ptx;
             }},
    CodeKind{
        "llvm", DeviceKind::cpu, ";",
        [](const Kernel& kernel, const Target&) { return compile_for_cpu(kernel, CpuCode::llvm); }},
    CodeKind{"asm", DeviceKind::cpu, "#", [](const Kernel& kernel, const Target&) {
               return compile_for_cpu(kernel, CpuCode::assembly);
             }}};

std::string print_fusions(const Segmentation& segmentation) {
  std::string text;
  for (const Fusion& fusion : segmentation.fusions) {
    text += (text.empty() ? "" : "\n") + to_string(fusion, segmentation);
  }
  return text;
}

Target target_for(const CodeKind* kind, TargetSpec spec) {
  const bool needs_gpu = kind && kind->device == DeviceKind::cuda;
  if (spec.name.empty()) spec.name = needs_gpu ? "h100" : "cpu";
  Target target = resolve_target(spec);
  if (kind && kind->device && target.gpu != needs_gpu) {
    fail("dump: {} needs {}, but the target is {}", kind->name,
         needs_gpu ? "a GPU target such as h100" : "the target cpu", spec.name);
  }
  return target;
}

}  // namespace

std::vector<std::string> dump_kinds() {
  std::vector<std::string> names = {"graph", "fusion", "schedule"};
  for (const CodeKind& kind : code_kinds) names.emplace_back(kind.name);
  return names;
}

std::string CompiledGraph::dump(std::string_view what, const CallSpec& call,
                                const TargetSpec& spec) const {
  if (what == "graph") return executable_->source.to_string();
  if (what == "fusion") return print_fusions(executable_->segmentation(call.aliased));
  const auto found = std::ranges::find(code_kinds, what, &CodeKind::name);
  const CodeKind* kind = found == code_kinds.end() ? nullptr : &*found;
  if (!kind && what != "schedule") {
    std::string names;
    for (const std::string& name : dump_kinds()) names += (names.empty() ? "" : ", ") + name;
    fail("dump: cannot print '{}': expected one of {}", what, names);
  }

  const Target target = target_for(kind, spec);
  const Plan plan = executable_->plan(call, target);
  std::string text;
  for (size_t i = 0; i < plan.steps.size(); ++i) {
    const Step& step = plan.steps[i];
    const std::string line = fmt::format("launch {} ({}): {}\n", i,
                                         fused_ops(executable_->graph, *step.fusion), step.label());
    text += !kind ? line
                  : fmt::format("{}{} {}{}", i == 0 ? "" : "\n", kind->comment, line,
                                kind->print(step.launch().kernel, target));
  }
  return text;
}

}  // namespace braze
