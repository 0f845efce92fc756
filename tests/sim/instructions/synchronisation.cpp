// Shuffles, votes, barriers and fences. The executor gathers the lanes, then runs these handlers.
#include "errors.h"
#include "instructions/lanewise.h"
#include "machine/launch.h"

namespace braze::sim {
namespace {

enum Shuffle { up, down, butterfly, indexed };

// Null when the lane asked for is outside the caller's segment of the warp.
std::optional<int> shuffle_source(int mode, int lane, int argument, uint32_t control) {
  const int segment = control >> 8 & 31;
  const int first = lane & segment;
  const int limit = first | (control & 31 & ~segment);
  const int source = mode == up          ? lane - argument
                     : mode == down      ? lane + argument
                     : mode == butterfly ? lane ^ argument
                                         : first | (argument & ~segment);
  const bool in_range = mode == up ? source >= limit : source <= limit;
  return in_range ? std::optional(source) : std::nullopt;
}

void run_shuffle(Warp& warp, const Instruction& instruction, Mask mask) {
  const Row values = warp.row(instruction.sources[0]);
  const Row& arguments = warp.row(instruction.sources[1]);
  const Row& controls = warp.row(instruction.sources[2]);
  const Row& members = warp.row(instruction.sources[3]);
  for (const int lane : Lanes(mask)) {
    const auto source =
        shuffle_source(instruction.mode, lane, arguments[lane] & 31, controls[lane]);
    if (source && !((mask & members[lane]) >> *source & 1)) {
      throw Fault(FaultKind::inactive_lane,
                  join("the shuffle reads lane ", *source, ", which takes no part in it"), lane);
    }
    warp.registers[instruction.results[0].index][lane] = values[source.value_or(lane)];
    if (instruction.results.size() == 2) {
      warp.registers[instruction.results[1].index][lane] = source.has_value();
    }
  }
}

// Variants of vote, and the first three of bar.red.
enum Vote { all, any, count, uniform, ballot };

void run_vote(Warp& warp, const Instruction& instruction, Mask mask) {
  const Mask votes = warp.predicate(instruction.sources[0]);
  const Row& members = warp.row(instruction.sources[1]);
  assign(warp, instruction.results[0], mask, [&](int lane) -> uint64_t {
    const Mask voters = mask & members[lane];
    const Mask in_favour = votes & voters;
    switch (instruction.mode) {
      case all: return in_favour == voters;
      case any: return in_favour != 0;
      case uniform: return in_favour == 0 || in_favour == voters;
      default: return in_favour;
    }
  });
}

void run_warp_barrier(Warp& warp, const Instruction& instruction, Mask mask) {
  const uint32_t now = ++warp.block->cluster->clock;
  const Row& members = warp.row(instruction.sources[0]);
  warp.lane_meetings.resize(warp_size);
  for (const int lane : Lanes(mask)) {
    for (const int other : Lanes(members[lane])) warp.lane_meetings[lane][other] = now;
  }
}

// Runs for one warp of a block whose live warps have all arrived, and serves them all.
void run_block_reduction(Warp& first, const Instruction& instruction, Mask) {
  int voters = 0, in_favour = 0;
  for (const Warp& warp : first.block->warps) {
    if (!warp.live) continue;
    voters += std::popcount(warp.live);
    in_favour += std::popcount(warp.live & warp.predicate(instruction.sources[1]));
  }
  const int mode = instruction.mode;
  const uint64_t result = mode == all   ? in_favour == voters
                          : mode == any ? in_favour > 0
                                        : in_favour;
  for (Warp& warp : first.block->warps) {
    if (warp.live) warp.registers[instruction.results[0].index].fill(result);
  }
}

void run_cluster_arrive(Warp& warp, const Instruction& instruction, Mask) {
  if (warp.arrivals.size() > warp.waits) {
    throw Fault(FaultKind::divergent_barrier, "the warp arrives twice without a wait between");
  }
  if (instruction.releases) warp.released_before = ++warp.block->cluster->clock;
  warp.arrivals.push_back(warp.released_before);
  warp.segment = 0;
}

void run_nothing(Warp&, const Instruction&, Mask) {}

bool set(Statement& statement, Flow flow, Handler run, size_t results, size_t sources) {
  statement.expect_operands(results, sources);
  statement.instruction.flow = flow;
  statement.instruction.run = run;
  return true;
}

bool decode_barrier(Statement& s) {
  s.take("aligned");
  if (s.take("warp")) {
    s.take_one({"sync"});
    return set(s, Flow::warp_collective, run_warp_barrier, 0, 1);
  }
  if (s.take("cluster")) {
    s.require_target(90);
    if (s.take_one({"arrive", "wait"}) == 1) {
      s.take("acquire");
      return set(s, Flow::cluster_wait, [](Warp& warp, auto&, Mask) { ++warp.waits; }, 0, 0);
    }
    s.instruction.releases = s.take_any({"relaxed", "release"}) != 0;
    return set(s, Flow::cluster_arrive, run_cluster_arrive, 0, 0);
  }
  s.take("cta");
  if (s.take_one({"sync", "red"}) == 0) return set(s, Flow::block_barrier, run_nothing, 0, 1);
  s.instruction.mode = s.take_one({"and", "or", "popc"});
  s.take_type();
  return set(s, Flow::block_barrier, run_block_reduction, 1, 2);
}

}  // namespace

bool decode_synchronisation(Statement& s) {
  const std::string_view op = s.opcode;
  if (op == "bar" || op == "barrier") return decode_barrier(s);
  if (op == "shfl" && s.take("sync") && s.take("b32")) {
    s.instruction.mode = s.take_one({"up", "down", "bfly", "idx"});
    return set(s, Flow::warp_collective, run_shuffle, s.instruction.results.size() == 2 ? 2 : 1, 4);
  }
  if (op == "vote" && s.take("sync")) {
    constexpr std::array votes{all, any, uniform, ballot};
    s.instruction.mode = votes[s.take_one({"all", "any", "uni", "ballot"})];
    s.take_type();
    return set(s, Flow::warp_collective, run_vote, 1, 2);
  }
  if (op == "activemask" && s.take("b32")) {
    const Handler run = [](Warp& warp, const Instruction& instruction, Mask mask) {
      assign(warp, instruction.results[0], mask, [mask](int) { return mask; });
    };
    return set(s, Flow::next, run, 1, 0);
  }
  if (op == "membar" || op == "fence") {
    s.take_any({"sc", "acq_rel", "acquire", "release"});
    const bool leaves_block = s.take_one({"cta", "cluster", "gl", "gpu", "sys"}) > 0;
    const Handler run = [](Warp& warp, const Instruction&, Mask) { warp.fence(); };
    return set(s, Flow::next, leaves_block ? run : run_nothing, 0, 0);
  }
  if (op == "trap") {
    const Handler run = [](Warp&, const Instruction&, Mask mask) {
      throw Fault(FaultKind::trap, "the kernel executed a trap", std::countr_zero(mask));
    };
    return set(s, Flow::next, run, 0, 0);
  }
  if (op == "nanosleep" && s.take("u32")) return set(s, Flow::next, run_nothing, 0, 1);
  return op == "exit" && set(s, Flow::exit, nullptr, 0, 0);
}

}  // namespace braze::sim
