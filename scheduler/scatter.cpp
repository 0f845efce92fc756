// The scatter schedule: a walk over the updates.
#include "scheduler/vector_width.h"

namespace braze {

Schedule schedule_scatter(const Problem& problem) {
  const auto& [nest, target, facts, reasons] = problem;
  Schedule schedule{.kind = Schedule::Kind::scatter};
  if (target.gpu) {
    schedule.threads = target.block_threads;
    problem.because("width 1: each update is one atomic access, since two may meet");
    return schedule;
  }
  problem.because("updates that may meet run in order, on one thread");
  const int axis = static_cast<int>(nest.axes.size()) - 1;
  if (axis >= 0 && !nest.axes[axis].reduced &&
      direction(nest, nest.stores[0].access, {.axis = axis}, facts) == 1) {
    schedule.vector = cpu_lanes(problem, axis, 1);
    choose_cpu_edges(problem, axis, schedule);
  }
  return schedule;
}

}  // namespace braze
