// How many threads a call may use, and the parallel-for that Braze brings.
#pragma once

#include "braze/call.h"

namespace braze {

// OpenMP ends the process when it cannot start a thread, so absurd counts are refused.
inline constexpr int max_threads = 1024;

// `requested`, or if that is 0, BRAZE_NUM_THREADS or else OpenMP's count.
int thread_count(int requested);

// Gives each thread one contiguous range, and any further ones to whichever is free.
void parallel_for(int64_t count, int threads, int ranges_per_thread, const RangeBody& body);

}  // namespace braze
