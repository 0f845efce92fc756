// Seeded random graphs against the reference. BRAZE_RANDOM_GRAPHS=COUNT[,FIRST_SEED] runs others.
#include <algorithm>
#include <cinttypes>
#include <cstdio>
#include <cstdlib>

#include "tests/programs/harness.h"
#include "tests/programs/random_case.h"

namespace braze::random_graphs {
namespace {

constexpr uint64_t default_count = 400;

// Counts launches by what their schedules have. Each feature that the device knows is listed.
void tally(const Schedule& s, std::map<std::string, int>& launches) {
  const auto note = [&](const std::string& feature, bool present) { launches[feature] += present; };
  using enum Schedule::Kind;
  for (const auto& [kind, name] : {std::pair(pointwise, "pointwise"),
                                   {transpose, "transpose"},
                                   {scatter, "scatter"},
                                   {row_reduction, "row reduction"},
                                   {column_reduction, "column reduction"}}) {
    const auto note_with = [&, kind = kind, name = name](const char* feature, bool present) {
      note(std::string(name) + feature, s.kind == kind && present);
    };
    const bool reduces = kind == row_reduction || kind == column_reduction;
    note_with("", true);
    if (!s.gpu || kind != scatter) note_with(", in vectors", s.vector > 1);
    if (!s.gpu || kind == pointwise || kind == row_reduction)
      note_with(", ragged", (s.ragged || s.shifted));
    if (reduces) note_with(", split", s.split);
  }
  note("rows held between passes", s.capacity > 0);
  note("rows scattered on chip", s.scattered_row > 0);
  if (!s.gpu) return note("streaming stores", s.streaming);
  note("rows shared by a cluster", s.cluster > 1);
  note("unrolled", s.unroll > 1);
  for (const int side : {8, 32, 64}) note("tile of " + std::to_string(side), s.tile[0] == side);
  note("tile widened by the batch", std::ranges::count(s.widening, Schedule::Widening::batch) > 0);
  note("tile widened by folding", std::ranges::count(s.widening, Schedule::Widening::fold) > 0);
}

class RandomGraphs : public DeviceTest {};

TEST_P(RandomGraphs, MatchTheReference) {
  uint64_t count = default_count;
  uint64_t first = 0;
  const char* wanted = std::getenv("BRAZE_RANDOM_GRAPHS");
  ASSERT_TRUE(!wanted || std::sscanf(wanted, "%" SCNu64 ",%" SCNu64, &count, &first) >= 1)
      << "BRAZE_RANDOM_GRAPHS must be COUNT or COUNT,FIRST_SEED";

  std::map<std::string, int> launches;
  int64_t passed = 0, elements = 0, unbounded = 0;
  for (uint64_t seed = first; seed < first + count; ++seed) {
    // A crash leaves its seed last on the line.
    std::printf("%" PRIu64 " ", seed);
    std::fflush(stdout);
    const Case test = generate(seed);
    const Verdict verdict = check(test, device());
    EXPECT_TRUE(verdict.kind == Verdict::Kind::passed)
        << "# Seed " << seed << "\n"
        << (verdict.kind == Verdict::Kind::failed ? check(shrink(test, device()), device())
                                                  : verdict)
               .report;
    passed += verdict.kind == Verdict::Kind::passed ? 1 : 0;
    elements += verdict.elements;
    unbounded += verdict.unbounded;
    for (const Schedule& schedule : verdict.schedules) tally(schedule, launches);
  }
  std::printf("\n%" PRId64 " of %" PRIu64 " graphs passed. %" PRId64 " of %" PRId64
              " elements had no error bound.\n",
              passed, count, unbounded, elements);
  for (const auto& [kind, number] : launches)
    std::printf("%8d launches: %s\n", number, kind.c_str());
  if (wanted) return;
  EXPECT_LT(unbounded, elements / 100);
  for (const auto& [feature, number] : launches) EXPECT_GT(number, 0) << feature;
}

BRAZE_TEST_ON_DEVICES(RandomGraphs);

}  // namespace
}  // namespace braze::random_graphs
