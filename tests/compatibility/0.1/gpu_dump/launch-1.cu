// braze-kernel 24307315d0f68523962313ecf8fa2cf7
// Fused ops: sub
// Schedule: 1D//Launch_Parameters[block(1/1/128)/grid(1/1/1)/0]
// Compile with --fmad=false: every FMA that is allowed is written out.

extern "C" __global__ void __launch_bounds__(128) braze_pointwise(
    const float* __restrict__ sub,
    float* __restrict__ x,
    unsigned N_multiplier,  // divides by N
    unsigned N_shift,  // divides by N
    int N,
    int size,  // M * N
    int x_stride0
) {
  const int block = blockIdx.x;
  const int thread = threadIdx.x;
  const int item = (block * 128) + thread;
  const unsigned t0 = (unsigned)item;
  const int i0 = (int)((__umulhi(t0, N_multiplier) + t0) >> N_shift);
  const int t1 = i0 * N;
  const int i1 = item - t1;
  if (item < size) {
    const float sub_value = sub[t1 + i1];
    x[(i0 * x_stride0) + i1] = sub_value;
  }
}
