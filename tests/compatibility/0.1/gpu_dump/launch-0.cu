// braze-kernel fbcef16e285823872f5a4711654de3d1
// Fused ops: mul, cast, add, sub
// Schedule: Tile size: (8,8)/Vectorize size: (1,1)/Launch_Parameters[block(1/1/64)/grid(1/1/1)/256]
// Compile with --fmad=false: every FMA that is allowed is written out.

extern "C" __global__ void __launch_bounds__(64) braze_transpose(
    const float* __restrict__ x,
    const float* __restrict__ other_0,
    float* __restrict__ y,
    float* __restrict__ sub,
    unsigned size_multiplier,  // divides by (M + 7) // 8
    unsigned size_shift,  // divides by (M + 7) // 8
    int size,  // (M + 7) // 8
    unsigned size_multiplier2,  // divides by (N + 7) // 8
    unsigned size_shift2,  // divides by (N + 7) // 8
    int size2,  // (N + 7) // 8
    int M,
    int N,
    int x_stride0,
    int other_0_stride1,  // other/0_stride1
    float t,
    long long K
) {
  const int block = blockIdx.x;
  const unsigned t0 = (unsigned)block;
  const int t1 = (int)((__umulhi(t0, size_multiplier) + t0) >> size_shift);
  const int tile_column = block - (t1 * size);
  const unsigned t2 = (unsigned)t1;
  const int t3 = (int)((__umulhi(t2, size_multiplier2) + t2) >> size_shift2);
  const int tile_row = t1 - (t3 * size2);
  const int thread = threadIdx.x;
  const int t4 = thread & 7;
  const int t5 = thread >> 3;
  const int t6 = tile_column * 8;
  const int i1 = t6 + t5;
  const int t7 = tile_row * 8;
  const int i0 = t7 + t4;
  const int t8 = (t5 * 8) + t4;
  const float x_value = ((i1 < M) & (i0 < N)) ? x[i0 + (i1 * x_stride0)] : 0.0f;
  float x_values;
  x_values = x_value;
  const int i1_2 = t6 + t4;
  const int i0_2 = t7 + t5;
  const bool t9 = (i1_2 < M) & (i0_2 < N);
  const int t10 = (t4 * 8) + t5;
  const float other_0_value = t9 ? other_0[(i0_2 * other_0_stride1) + i1_2] : 0.0f;
  float other_0_values;
  other_0_values = other_0_value;
  __shared__ __align__(16) float x_tile[64];
  const float t11 = x_values;
  x_tile[t8 ^ (((t8 >> 5) & 7) * 4)] = t11;
  __syncthreads();
  const float t12 = other_0_values;
  const float t13 = x_tile[t10 ^ (((t10 >> 5) & 7) * 4)];
  if (t9) y[(i0_2 * M) + i1_2] = (t13 * t) + (float)K;
  if (t9) sub[i0_2 + (i1_2 * N)] = t13 - t12;
}
