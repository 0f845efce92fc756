#include "runtime/inspect/report.h"

#include <algorithm>
#include <map>
#include <set>

#include "codegen/emit_cuda.h"
#include "ir/check.h"
#include "runtime/inspect/gpu_usage.h"
#include "runtime/inspect/text.h"
#include "runtime/io/traffic.h"

namespace braze {
namespace {

// Counts the bytes that one Fusion reads and writes.
class FusedTraffic {
 public:
  FusedTraffic(const Fusion& fusion, const Segmentation& cut, std::span<const int64_t> sizes)
      : fusion_(fusion), cut_(cut), sizes_(sizes) {
    for (const Axis& axis : fusion.axes) extents_.push_back(axis.extent);
    for (const Scalar& scalar : fusion.scalars) {
      Axes axes = axes_of(scalar.access);
      add_axes(scalar.index, axes);
      for_each_dependency(scalar, [&](ScalarId id) { axes.merge(Axes(varies_on_[id])); });
      if (scalar.kind == Scalar::Kind::reduce) {
        std::erase_if(axes, [&](int axis) { return fusion.axes[axis].reduced; });
      }
      if (scalar.kind == Scalar::Kind::counter) {
        axes = {static_cast<int>(extents_.size())};
        extents_.push_back(scalar.index);
      }
      if (scalar.kind == Scalar::Kind::scatter)
        std::erase_if(axes, [&](int axis) { return axis >= fusion.axes.size(); });
      if (scalar.kind == Scalar::Kind::load) touch(scalar.access, read_);
      varies_on_.push_back(std::move(axes));
    }
    for (const Store& store : fusion.stores) {
      touch(store.access, written_);
      if (store.combine != Op::copy) touch(store.access, read_);
    }
  }

  int64_t bytes() const {
    int64_t total = 0;
    for (const Elements* side : {&read_, &written_}) {
      for (const auto& [index, elements] : *side) {
        const Buffer& buffer = cut_.buffers[fusion_.buffers[index]];
        const auto distinct = std::min<double>(elements, evaluate(product(buffer.shape), sizes_));
        total = checked_add(total, checked_mul(distinct, size_of(buffer.dtype)));
      }
    }
    return total;
  }

 private:
  using Axes = std::set<int>;
  using Elements = std::map<int, double>;  // By buffer.

  void add_axes(const Expr& index, Axes& axes) const {
    for_each_atom(index, [&](const Atom& atom) {
      if (atom.kind != AtomKind::variable) return;
      axes.merge(atom.id < loaded_variable ? Axes{atom.id}
                                           : Axes(varies_on_[atom.id - loaded_variable]));
    });
  }

  Axes axes_of(const Access& access) const {
    Axes axes;
    for (const Expr& coordinate : access.coordinates) add_axes(coordinate, axes);
    return axes;
  }

  void touch(const Access& access, Elements& side) const {
    double elements = 1;
    for (const int axis : axes_of(access)) elements *= evaluate(extents_[axis], sizes_);
    side[access.buffer] += elements;
  }

  const Fusion& fusion_;
  const Segmentation& cut_;
  const std::span<const int64_t> sizes_;
  std::vector<Expr> extents_;    // Of the axes, and then of each scatter's updates.
  std::vector<Axes> varies_on_;  // Of each scalar.
  Elements read_, written_;
};

std::vector<std::string> printable_once(const std::vector<std::string>& texts) {
  std::vector<std::string> distinct;
  for (const std::string& text : texts) {
    if (std::ranges::count(distinct, printable(text)) == 0) distinct.push_back(printable(text));
  }
  return distinct;
}

// Leaves a note in place of the figures if NVRTC is missing or too old.
std::optional<GpuUsage> usage_of(const Kernel& kernel, int arch, std::vector<std::string>& notes) {
  if (!notes.empty()) return std::nullopt;
  try {
    const NvrtcResult compiled = compile_cuda(emit_cuda(kernel).text, arch, GpuCode::cubin);
    return gpu_usage(compiled.resources, kernel.threads, arch);
  } catch (const InternalError&) {
    throw;
  } catch (const Error& error) {
    const std::string_view cause = error.what();
    notes.push_back("registers, spills and occupancy are unknown: " +
                    printable(cause.substr(0, cause.find(" Tried:"))));
    return std::nullopt;
  }
}

std::string describe(const Target& target) {
  return target.gpu ? fmt::format("{} (sm_{}, {} SMs)", printable(target.name), target.arch,
                                  target.sm_count)
                    : fmt::format("cpu ({}-byte vectors)", target.vector_bytes);
}

std::string describe_bytes(int64_t bytes) {
  if (bytes >= 1'000'000'000) return fmt::format("{:.2f} GB", bytes / 1e9);
  if (bytes >= 1'000'000) return fmt::format("{:.1f} MB", bytes / 1e6);
  return bytes >= 1'000 ? fmt::format("{:.1f} kB", bytes / 1e3) : fmt::format("{} B", bytes);
}

std::string describe(const Traffic& traffic) {
  std::string text = fmt::format("{}, against {} unfused", describe_bytes(traffic.fused),
                                 describe_bytes(traffic.unfused));
  if (traffic.fused == 0) return text;
  return text + fmt::format(" ({:.1f}x)", 1.0 * traffic.unfused / traffic.fused);
}

std::string describe(const GpuUsage& usage) {
  return fmt::format(
      "{} registers, {} B spilled, {} B of shared memory, occupancy {:.0f}% ({} an SM, limited by "
      "{})",
      usage.registers, usage.spill_bytes, usage.shared_bytes, 100 * usage.occupancy,
      counted(usage.blocks_per_sm, "block"), usage.limited_by);
}

void add_rows(Rows& rows, const char* heading, const std::vector<std::string>& texts) {
  for (const std::string& text : texts) rows.emplace_back(std::exchange(heading, ""), text);
}

}  // namespace

Report make_report(Executable& executable, const CallSpec& call, const Target& target) {
  const GraphData& graph = executable.graph;
  Plan plan = executable.plan(call, target);
  const Segmentation& segmentation = *plan.segmentation;
  Report report{graph, segmentation, target, std::move(plan)};
  Explanation& explanation = report.explanation;
  explanation.target = describe(target);
  const std::vector<int64_t> sizes = executable.sizes(call);
  for (size_t i = 0; i < sizes.size(); ++i) explanation.sizes[graph.symbols[i]] = sizes[i];

  const std::vector<int64_t> unfused = unfused_traffic(graph, explanation.sizes);
  // Several kernels may have a part in one op, but the total counts it once.
  std::set<NodeId> seen;
  const auto add = [](int64_t& total, int64_t bytes) { total = checked_add(total, bytes); };
  auto step = report.plan.steps.begin();
  for (const Fusion& fusion : report.segmentation.fusions) {
    KernelExplanation& kernel = explanation.kernels.emplace_back();
    kernel.refusals = printable_once(fusion.refusals);
    for (const NodeId id : fusion.origins) {
      if (!is_implicit(graph.nodes[id])) kernel.ops.push_back(describe_op(graph.nodes[id]));
      add(kernel.traffic.unfused, unfused[id]);
      if (seen.insert(id).second) add(explanation.traffic.unfused, unfused[id]);
    }
    for (; step != report.plan.steps.end() && step->fusion == &fusion; ++step) {
      kernel.reasons = printable_once(step->variant->variant.reasons);
      kernel.launches.push_back(
          {step->label(), target.gpu
                              ? usage_of(step->launch().kernel, target.arch, explanation.notes)
                              : std::nullopt});
    }
    if (!kernel.launches.empty()) {
      kernel.traffic.fused = FusedTraffic(fusion, report.segmentation, sizes).bytes();
    }
    // An unfused graph would also have to write a view out, to have it as an output.
    if (kernel.traffic.unfused == 0) {
      kernel.traffic.unfused = kernel.traffic.fused;
      add(explanation.traffic.unfused, kernel.traffic.fused);
    }
    add(explanation.traffic.fused, kernel.traffic.fused);
  }
  return report;
}

Rows summary_rows(const Explanation& explanation) {
  Rows rows = {{"target", explanation.target}};
  std::vector<std::string> sizes;
  for (const auto& [name, value] : explanation.sizes) {
    sizes.push_back(fmt::format("{}={}", printable(name), value));
  }
  if (!sizes.empty()) rows.emplace_back("sizes", join(sizes, " "));
  rows.emplace_back("kernels", std::to_string(explanation.kernels.size()));
  rows.emplace_back("traffic", describe(explanation.traffic));
  add_rows(rows, "note", explanation.notes);
  return rows;
}

Rows kernel_rows(const KernelExplanation& kernel) {
  Rows rows = {{"ops", kernel.ops.empty() ? "a copy" : join(kernel.ops)}};
  if (kernel.launches.empty()) rows.emplace_back("label", "none: at these sizes it has no work");
  for (const LaunchExplanation& launch : kernel.launches) {
    rows.emplace_back("label", launch.label);
    if (launch.usage) rows.emplace_back("usage", describe(*launch.usage));
  }
  add_rows(rows, "why", kernel.reasons);
  add_rows(rows, "apart", kernel.refusals);
  rows.emplace_back("traffic", describe(kernel.traffic));
  return rows;
}

std::string Explanation::to_string() const {
  std::string text;
  const auto print = [&](const Rows& rows, std::string_view indent) {
    for (const auto& [heading, row] : rows)
      text += fmt::format("{}{:<9}{}\n", indent, heading, row);
  };
  print(summary_rows(*this), "");
  for (size_t i = 0; i < kernels.size(); ++i) {
    text += fmt::format("\nkernel {}\n", i);
    print(kernel_rows(kernels[i]), "  ");
  }
  return text;
}

}  // namespace braze
