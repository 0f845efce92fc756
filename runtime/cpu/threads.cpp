#include "runtime/cpu/threads.h"

#include <algorithm>
#include <atomic>
#include <charconv>
#include <thread>

#include "ir/check.h"
#include "runtime/process.h"

#ifdef _OPENMP
#include <omp.h>
#endif

namespace braze {
namespace {

// 0 if the variable is not set.
int threads_from_environment() {
  const std::string text = environment("BRAZE_NUM_THREADS");
  if (text.empty()) return 0;
  int count = 0;
  const char* end = text.data() + text.size();
  if (std::from_chars(text.data(), end, count).ptr != end || count < 1 || count > max_threads) {
    fail("BRAZE_NUM_THREADS is '{}': expected a number from 1 to {}", text, max_threads);
  }
  return count;
}

}  // namespace

int thread_count(int requested) {
  if (requested > 0) return requested;
  static const int configured = threads_from_environment();
  if (configured > 0) return configured;
#ifdef _OPENMP
  return omp_get_max_threads();
#else
  return std::max<int>(1, std::thread::hardware_concurrency());
#endif
}

void parallel_for(int64_t count, int threads, int ranges_per_thread, const RangeBody& body) {
  const int64_t ranges = std::min(count, int64_t{threads} * ranges_per_thread);
  if (ranges <= 1 || threads == 1) return body(0, count);
  std::atomic<int64_t> next = threads;
  // The team keeps its size however few the ranges are, since libgomp ends spare threads.
#ifdef _OPENMP
#pragma omp parallel for num_threads(threads) schedule(static)
#endif
  for (int first = 0; first < threads; ++first) {
    for (int64_t range = first; range < ranges; range = next++)
      body(count * range / ranges, count * (range + 1) / ranges);
  }
}

}  // namespace braze
