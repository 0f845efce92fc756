// Shrinks a failing case by trying one simplification after another.
#include <algorithm>
#include <functional>

#include "tests/programs/random_case.h"

namespace braze::random_graphs {
namespace {

constexpr int max_checks = 120;  // Each compiles kernels.

using Edit = std::function<void(Case&)>;

void add_graph_edits(const Case& test, std::vector<Edit>& edits) {
  for (size_t i = 0; i < test.results.size(); ++i) {
    if (test.results.size() > 1)
      edits.emplace_back([=](Case& c) { c.results.erase(c.results.begin() + i); });
    if (test.results[i].into >= 0) edits.emplace_back([=](Case& c) { c.results[i].into = -1; });
    for (const int operand : test.steps[test.results[i].step].operands)
      edits.emplace_back([=](Case& c) { c.results[i] = {operand}; });
  }
  const std::vector<bool> live = test.live_steps();
  for (size_t id = live.size(); id-- > 0;) {
    const Step& step = test.steps[id];
    if (!live[id] || step.kind != Step::Kind::op) continue;
    const Step input{.kind = Step::Kind::input, .dtype = step.dtype, .shape = step.shape};
    edits.emplace_back([=](Case& c) { c.steps[id] = input; });
  }
}

void add_call_edits(const Case& test, size_t i, std::vector<Edit>& edits) {
  const Call& call = test.calls[i];
  if (!call.aliases.empty()) edits.emplace_back([=](Case& c) { c.calls[i].aliases.clear(); });
  if (!call.layouts.empty()) edits.emplace_back([=](Case& c) { c.calls[i].layouts.clear(); });
  for (const auto& layout : call.layouts)
    edits.emplace_back([=](Case& c) { c.calls[i].layouts.erase(layout.first); });
  for (const auto& size : call.sizes) {
    if (size.second > 2) edits.emplace_back([=](Case& c) { c.calls[i].sizes[size.first] /= 2; });
  }
}

std::vector<Edit> edits_of(const Case& test) {
  std::vector<Edit> edits;
  for (size_t i = 0; test.calls.size() > 1 && i < test.calls.size(); ++i)
    edits.emplace_back([=](Case& c) { c.calls.erase(c.calls.begin() + i); });
  add_graph_edits(test, edits);
  for (size_t i = 0; i < test.calls.size(); ++i) add_call_edits(test, i, edits);
  if (test.special_period > 0) edits.emplace_back([](Case& c) { c.special_period = 0; });
  return edits;
}

}  // namespace

Case shrink(Case test, Device device) {
  int checks = 0;
  for (bool shrunk = true; std::exchange(shrunk, false);) {
    // After a success the list changes, and the edits before that place have just been tried.
    std::vector<Edit> edits = edits_of(test);
    for (size_t i = 0; i < edits.size() && checks < max_checks; ++checks) {
      Case smaller = test;
      edits[i](smaller);
      if (check(smaller, device).kind != Verdict::Kind::failed) {
        ++i;
        continue;
      }
      test = std::move(smaller);
      edits = edits_of(test);
      shrunk = true;
    }
  }
  return test;
}

}  // namespace braze::random_graphs
