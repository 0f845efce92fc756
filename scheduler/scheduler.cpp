#include "scheduler/scheduler.h"

#include <algorithm>

namespace braze {
namespace {

// Room above the last valid index for the threads of a block that hang over the end.
constexpr int64_t index_limit = (int64_t{1} << 31) - (int64_t{1} << 20);

// Whether every index, and every value on the way to one, fits in 32 bits.
class IndexRange {
 public:
  explicit IndexRange(Facts& facts) : facts_(facts) {}

  void include(const Expr& e) { magnitude(e); }
  bool fits() const { return fits_; }

 private:
  Expr magnitude(const Expr& e) {
    if (!fits_) return 0;
    Expr sum = Expr(e.constant()) * (e.constant() < 0 ? -1 : 1);
    for (const Term& term : e.terms()) {
      Expr product = Expr(term.coefficient) * (term.coefficient < 0 ? -1 : 1);
      for (const AtomPtr& factor : term.factors) product = product * magnitude(factor);
      sum = sum + product;
    }
    fits_ = fits_ && facts_.less(sum, index_limit);
    return fits_ ? sum : 0;
  }

  Expr magnitude(const AtomPtr& atom) {
    if (atom->host)
      return !atom->nonnegative && facts_.less(Expr(atom), 0) ? -Expr(atom) : Expr(atom);
    if (atom->kind == AtomKind::variable) return max(atom->a - 1, 0);
    const Expr a = magnitude(atom->a);
    Expr b = magnitude(atom->b);
    if (atom->kind == AtomKind::mod) return b;
    return atom->kind == AtomKind::floor_div ? apply(AtomKind::floor_div, a, atom->b) + 1
                                             : max(a, b);
  }

  Facts& facts_;
  bool fits_ = true;
};

int index_bits(const Problem& problem) {
  const Nest& nest = problem.nest;
  IndexRange range(problem.facts);
  range.include(nest.points());
  for (const Access* access : nest.accesses()) range.include(access->offset);
  for (ScalarId id = 0; id < nest.scalars.size(); ++id) {
    if (nest.live[id] && !nest.scalars[id].index.is_host()) range.include(nest.scalars[id].index);
  }
  if (!range.fits()) problem.because("64-bit indices: an offset or a count comes too near 2^31");
  return range.fits() ? 32 : 64;
}

Schedule choose_kind(const Problem& problem) {
  if (problem.nest.scatter) return schedule_scatter(problem);
  if (!problem.nest.axes_where(true).empty()) {
    return problem.target.gpu ? schedule_gpu_reduction(problem) : schedule_cpu_reduction(problem);
  }
  const std::optional<Schedule> transpose = schedule_transpose(problem);
  return transpose ? *transpose : schedule_pointwise(problem);
}

}  // namespace

std::optional<Schedule> choose_schedule(const Problem& problem) {
  Schedule schedule = choose_kind(problem);
  schedule.gpu = problem.target.gpu;
  if (!hold_scattered_rows(problem, schedule)) return std::nullopt;
  if (schedule.gpu) schedule.index_bits = index_bits(problem);
  return schedule;
}

int lane_axis(const Nest& nest, const Schedule& schedule) {
  return nest.axes_where(schedule.kind == Schedule::Kind::row_reduction).back();
}

std::vector<Pass> passes_of(const Nest& nest, const Schedule& schedule, Facts& facts) {
  if (schedule.capacity == 0) return plan_passes(nest, Reuse::none);
  if (schedule.gpu) return plan_passes(nest, Reuse::all);
  std::vector<ScalarId> contiguous = nest.all(Scalar::Kind::load);
  const Lanes lanes{lane_axis(nest, schedule), schedule.vector};
  std::vector<ScalarId> staged;
  if (schedule.staged_axis >= 0)
    staged = staged_loads(nest, lanes.axis, schedule.staged_axis, facts);
  std::erase_if(contiguous, [&](ScalarId id) {
    if (std::ranges::count(staged, id) > 0) return false;
    return direction(nest, nest.scalars[id].access, lanes, facts) == 0;
  });
  return plan_passes(nest, Reuse::costly, contiguous);
}

Expr row_phase(const Nest& nest, int axis, Facts& facts) {
  for (const Access* access : nest.accesses()) {
    const bool plain = (nest.axes_of(access->offset) & after_reduction) == 0 && access->guard < 0;
    if (!plain || direction(nest, *access, {.axis = axis}, facts) != 1) continue;
    Expr phase = aligning_phase(nest, *access, axis);
    if ((nest.axes_of(phase) & nest.axis_set(true)) == 0) return phase;
  }
  return 0;
}

}  // namespace braze
