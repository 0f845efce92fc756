// What calls allocate, and what stays resident. Sanitizers replace the allocator, so they skip it.
#include <unistd.h>

#include <cstdlib>
#include <new>

#include "braze/braze_c.h"
#include "tests/runtime/support.h"

#if !BRAZE_SANITIZED

namespace {

thread_local int64_t allocations = 0;
thread_local int64_t failing_allocation = -1;

void* allocate(size_t bytes, size_t alignment) {
  void* memory = nullptr;
  if (allocations++ == failing_allocation || posix_memalign(&memory, alignment, bytes) != 0) {
    throw std::bad_alloc();
  }
  return memory;
}

}  // namespace

void* operator new(size_t bytes) { return allocate(bytes, alignof(std::max_align_t)); }
void* operator new(size_t bytes, std::align_val_t alignment) {
  return allocate(bytes, std::max(static_cast<size_t>(alignment), sizeof(void*)));
}
// Out of line, or GCC takes these for mismatched calls of free.
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, size_t) noexcept { std::free(memory); }

namespace braze::test {
namespace {

using Footprint = CpuTest;

// The allocator's own slack. A leak of 32 bytes a call, or 256 a graph, exceeds it.
constexpr int64_t resident_slack = 2 << 20;

int64_t resident_bytes() {
  int64_t total = 0;
  int64_t resident = 0;
  std::ifstream("/proc/self/statm") >> total >> resident;
  return resident * sysconf(_SC_PAGESIZE);
}

template <typename Call>
void expect_only_the_first_to_allocate(const Call& call) {
  const int64_t cold = allocations;
  call();
  const int64_t warm = allocations;
  call();
  EXPECT_EQ(allocations - warm, 0);
  EXPECT_GT(warm, cold);
}

TEST_F(Footprint, AWarmCallAllocatesNothing) {
  const CompiledGraph fused = compiled(
      "input x: f32[R, C]\nscalar a_name_too_long_for_a_small_string: f32\nsize K\n"
      "y = add(sum(mul(x, sum(x, 0)), 1), mul(a_name_too_long_for_a_small_string, K))\noutput y");
  const Tensor x = floats({1, 2, 3, 4}, {2, 2});
  const Tensor y = empty(f32, {2});
  const CallOptions options = {.scalars = {{"a_name_too_long_for_a_small_string", 0.5}},
                               .sizes = {{"K", 4}}};
  expect_only_the_first_to_allocate([&] { fused.run({x}, {y}, options); });
  EXPECT_EQ(values_of(y), (Floats{18, 38}));
}

TEST_F(Footprint, AWarmCallFromCAllocatesNothing) {
  braze_graph* graph = nullptr;
  braze_compiled* fused = nullptr;
  braze_options* options = nullptr;
  braze_graph_parse("input x: f32[]\nscalar t: f32\ny = mul(x, t)\noutput y", &graph);
  braze_compile(graph, &fused);
  braze_options_create(&options);
  float x = 3;
  float y = 0;
  const DLTensor input = {&x, {kDLCPU, 0}, 0, {kDLFloat, 32, 1}};
  const DLTensor output = {&y, input.device, 0, input.dtype};
  const braze_call call = {&input, 1, &output, 1, options};
  expect_only_the_first_to_allocate([&] {
    braze_set_real(options, "t", y + 2);
    braze_run(fused, &call);
  });
  EXPECT_EQ(y, 24);
  braze_options_destroy(options);
  braze_compiled_destroy(fused);
  braze_graph_destroy(graph);
}

TEST_F(Footprint, TheNextCallWorksAfterAnyAllocationOfANewPlanFails) {
  change_caches([](CacheOptions& options) { options.plans = 0; });
  const CompiledGraph fused = compiled(two_sums);
  const Tensor x = floats({1, 2, 3, 4}, {2, 2});
  fused({x});
  const int64_t before = allocations;
  fused({x});
  const int64_t count = allocations - before;
  ASSERT_GT(count, 10);
  for (int64_t nth = 0; nth < count; ++nth) {
    failing_allocation = allocations + nth;
    EXPECT_THROW(fused({x}), std::bad_alloc) << nth;
    failing_allocation = -1;
    ASSERT_EQ(values_of(fused({x})[0]), (Floats{16, 36}));
  }
}

TEST_F(Footprint, StaysFlatOverAHundredThousandNewShapes) {
  const CompiledGraph fused = compiled("input x: f32[N]\nsize K\ny = add(x, K)\noutput y");
  const Tensor x = floats(counting(500));
  int64_t full = 0;
  for (int64_t call = 0; call < 110'000; ++call) {
    const Tensor y = fused({view(x, 0, {1 + call % 500}, {1})}, {.sizes = {{"K", call}}})[0];
    ASSERT_EQ(*static_cast<float*>(y.data), call);
    if (call == 10'000) full = resident_bytes();
  }
  EXPECT_EQ(plans(), 110'000);
  EXPECT_LE(resident_bytes(), full + resident_slack);
}

TEST_F(Footprint, StaysFlatOverTenThousandGraphsThatEachLoadAndUnloadCode) {
  change_caches([](CacheOptions& options) { options.kernels = 8; });
  const Tensor x = floats({1});
  int64_t full = 0;
  for (int i = 0; i < 11'000; ++i) {
    Graph graph;
    graph.output("y", graph.input("x", f32, {"N"}) * (2 + i % 16));
    ASSERT_EQ(values_of(compile(graph)({x})[0]), Floats(1, 2 + i % 16));
    if (i == 1000) full = resident_bytes();
  }
  EXPECT_EQ(misses() + disk_hits(), 11'000);
  EXPECT_LE(resident_bytes(), full + resident_slack);
}

}  // namespace
}  // namespace braze::test

#endif
