// launch 0 (softmax): Row reduction/Vectorize, Factor: 4/Threads per row: 64/Persistent: 16/Launch_Parameters[block(1/1/128)/grid(1/1/2048)/32]
// Fused ops: y = softmax
// Schedule: Row reduction/Vectorize, Factor: 4/Threads per row: 64/Persistent: 16/Launch_Parameters[block(1/1/128)/grid(1/1/2048)/32]
// Compile with --fmad=false: every FMA that is allowed is written out.

template <int bytes> struct Bits;
template <> struct Bits<1> { using type = unsigned char; };
template <> struct Bits<2> { using type = unsigned short; };
template <> struct Bits<4> { using type = unsigned; };
template <> struct Bits<8> { using type = unsigned long long; };
template <> struct Bits<16> { using type = uint4; };

template <typename To, typename From> __device__ __forceinline__ To bit_cast(From x) {
  To y;
  memcpy(&y, &x, sizeof(To));
  return y;
}

template <typename T, int N> struct Vec {
  T lanes[N];
  __device__ T& operator[](int l) { return lanes[l]; }
  __device__ const T& operator[](int l) const { return lanes[l]; }
};

template <int N> __device__ __forceinline__ bool all_lanes(Vec<bool, N> mask) {
  bool result = true;
  #pragma unroll
  for (int l = 0; l < N; ++l) result &= mask[l];
  return result;
}

template <int N, typename T> __device__ __forceinline__ void store(T* p, Vec<T, N> x) {
  using Word = typename Bits<N * sizeof(T)>::type;
  *(Word*)p = bit_cast<Word>(x);
}

template <int N, typename T>
__device__ __forceinline__ void store_lanes(T* p, Vec<T, N> x, Vec<bool, N> mask) {
  if (all_lanes(mask)) return store(p, x);
  #pragma unroll
  for (int l = 0; l < N; ++l) if (mask[l]) p[l] = x[l];
}

extern "C" __global__ void __launch_bounds__(128) braze_row_reduction(
    const float* __restrict__ x,
    float* __restrict__ y,
    int M,
    int size,  // y_address // 4
    int N,
    int size2,  // (N + 2) // 4 + 1
    int x_stride0
) {
  const int block = blockIdx.x;
  const int thread = threadIdx.x;
  const int member = thread & 63;
  const int t0 = thread >> 6;
  const int row = (block * 2) + t0;
  const bool has_row = row < M;
  const int t1 = row * N;
  const int head = (size + t1) & 3;
  float extreme;
  extreme = __uint_as_float(0xff800000u);
  const unsigned t2 = (unsigned)N;
  const int t3 = row * x_stride0;
  Vec<float, 4> x_values[4];
  #pragma unroll
  for (int k = 0; k < 4; ++k) {
    const int t4 = member + (k * 64);
    const int i1 = (t4 * 4) - head;
    Vec<float, 4> x_value;
    #pragma unroll
    for (int l = 0; l < 4; ++l) {
      const bool t5 = ((has_row & (t4 < size2)) & (i1 < N)) & ((unsigned)(i1 + l) < t2);
      x_value[l] = t5 ? x[(t3 + i1) + l] : 0.0f;
    }
    x_values[k] = x_value;
  }
  Vec<float, 4> x_values2[4];
  #pragma unroll
  for (int k = 0; k < 4; ++k) {
    const int t6 = member + (k * 64);
    const int i1 = (t6 * 4) - head;
    const Vec<float, 4> t7 = x_values[k];
    Vec<float, 4> t9;
    #pragma unroll
    for (int l = 0; l < 4; ++l) {
      const bool t8 = ((has_row & (t6 < size2)) & (i1 < N)) & ((unsigned)(i1 + l) < t2);
      t9[l] = t8 ? t7[l] : __uint_as_float(0xff800000u);
    }
    const float t10 = fmaxf(fmaxf(t9[0], t9[2]), fmaxf(t9[1], t9[3]));
    const float t11 = extreme;
    extreme = fmaxf(t11, t10);
    x_values2[k] = t7;
  }
  const float t12 = extreme;
  const float t13 = __shfl_xor_sync(0xffffffff, t12, 16);
  const float t14 = fmaxf(t12, t13);
  const float t15 = __shfl_xor_sync(0xffffffff, t14, 8);
  const float t16 = fmaxf(t14, t15);
  const float t17 = __shfl_xor_sync(0xffffffff, t16, 4);
  const float t18 = fmaxf(t16, t17);
  const float t19 = __shfl_xor_sync(0xffffffff, t18, 2);
  const float t20 = fmaxf(t18, t19);
  const float t21 = __shfl_xor_sync(0xffffffff, t20, 1);
  __shared__ __align__(16) float warp_results[4];
  const bool t22 = (member & 31) == 0;
  const int t23 = t0 * 2;
  const int t24 = t23 + (member >> 5);
  if (t22) warp_results[t24] = fmaxf(t20, t21);
  __syncthreads();
  const int t25 = t23 + (member & 1);
  const float t26 = warp_results[t25];
  const float t27 = __shfl_xor_sync(0xffffffff, t26, 1);
  const float t28 = fmaxf(t26, t27);
  float sum;
  sum = 0.0f;
  Vec<float, 4> held[4];
  #pragma unroll
  for (int k = 0; k < 4; ++k) {
    const int t29 = member + (k * 64);
    const int i1 = (t29 * 4) - head;
    const Vec<float, 4> t30 = x_values2[k];
    Vec<float, 4> t31;
    Vec<float, 4> t33;
    #pragma unroll
    for (int l = 0; l < 4; ++l) {
      t31[l] = expf(t30[l] - t28);
      const bool t32 = ((has_row & (t29 < size2)) & (i1 < N)) & ((unsigned)(i1 + l) < t2);
      t33[l] = t32 ? t31[l] : 0.0f;
    }
    const float t34 = (t33[0] + t33[2]) + (t33[1] + t33[3]);
    const float t35 = sum;
    sum = t35 + t34;
    held[k] = t31;
  }
  const float t36 = sum;
  const float t37 = __shfl_xor_sync(0xffffffff, t36, 16);
  const float t38 = t36 + t37;
  const float t39 = __shfl_xor_sync(0xffffffff, t38, 8);
  const float t40 = t38 + t39;
  const float t41 = __shfl_xor_sync(0xffffffff, t40, 4);
  const float t42 = t40 + t41;
  const float t43 = __shfl_xor_sync(0xffffffff, t42, 2);
  const float t44 = t42 + t43;
  const float t45 = __shfl_xor_sync(0xffffffff, t44, 1);
  __shared__ __align__(16) float warp_results2[4];
  if (t22) warp_results2[t24] = t44 + t45;
  __syncthreads();
  const float t46 = warp_results2[t25];
  const float t47 = __shfl_xor_sync(0xffffffff, t46, 1);
  const float t48 = 1.0f / (t46 + t47);
  #pragma unroll
  for (int k = 0; k < 4; ++k) {
    const int t49 = member + (k * 64);
    const int i1 = (t49 * 4) - head;
    const Vec<float, 4> t50 = held[k];
    Vec<float, 4> y2;
    Vec<bool, 4> t51;
    #pragma unroll
    for (int l = 0; l < 4; ++l) {
      y2[l] = t50[l] * t48;
      t51[l] = ((has_row & (t49 < size2)) & (i1 < N)) & ((unsigned)(i1 + l) < t2);
    }
    store_lanes(y + (t1 + i1), y2, t51);
  }
}
