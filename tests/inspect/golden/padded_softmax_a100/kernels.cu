// launch 0 (softmax): Row reduction/Vectorize, Factor: 4/Threads per row: 64/Persistent: 16/Launch_Parameters[block(1/1/128)/grid(1/1/2048)/32]
// Fused ops: y = softmax
// Schedule: Row reduction/Vectorize, Factor: 4/Threads per row: 64/Persistent: 16/Launch_Parameters[block(1/1/128)/grid(1/1/2048)/32]
// Compile with --fmad=false: every FMA that is allowed is written out.

template <typename T> __device__ __forceinline__ T minimum(T a, T b) {
  return a < b || a != a ? a : b;
}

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

// The 0 of a masked lane. Were it visible, each use would move up to its load and wait.
template <typename T> __device__ __forceinline__ T skipped() {
  unsigned zero;
  asm("mov.b32 %0, 0;" : "=r"(zero));
  return bit_cast<T>((typename Bits<sizeof(T)>::type)zero);
}

template <typename T, int N> struct Vec {
  T lanes[N];
  __device__ T& operator[](int l) { return lanes[l]; }
  __device__ const T& operator[](int l) const { return lanes[l]; }
};

template <int N, typename T> __device__ __forceinline__ void store(T* p, Vec<T, N> x) {
  using Word = typename Bits<N * sizeof(T)>::type;
  *(Word*)p = bit_cast<Word>(x);
}

extern "C" __global__ void __launch_bounds__(128) braze_row_reduction(
    const float* __restrict__ x,
    float* __restrict__ y,
    int M,
    int size,  // -(y_address // 4)
    int size2,  // -N
    int N,
    int size3,  // N // 4
    int x_stride0
) {
  const int block = blockIdx.x;
  const int thread = threadIdx.x;
  const int member = thread & 63;
  const int t0 = thread >> 6;
  const int row = (block * 2) + t0;
  const bool has_row = row < M;
  const int head = (size + (row * size2)) & 3;
  const int vectors = (N - head) >> 2;
  float extreme;
  extreme = __uint_as_float(0xff800000u);
  const int t1 = minimum(size3, vectors);
  const int t2 = row * x_stride0;
  Vec<float, 4> x_values[4];
  #pragma unroll
  for (int k = 0; k < 4; ++k) {
    const int t3 = member + (k * 64);
    const int i1 = head + (t3 * 4);
    Vec<float, 4> x_value;
    #pragma unroll
    for (int l = 0; l < 4; ++l) x_value[l] = (has_row & (t3 < t1)) ? x[(t2 + i1) + l] : skipped<float>();
    x_values[k] = x_value;
  }
  const int i1 = (member < head) ? member : (member + (vectors * 4));
  const bool t4 = has_row & (i1 < N);
  const float x_value = t4 ? x[t2 + i1] : 0.0f;
  const float t5 = extreme;
  extreme = fmaxf(t5, t4 ? x_value : __uint_as_float(0xff800000u));
  float x_values2;
  x_values2 = x_value;
  Vec<float, 4> x_values3[4];
  #pragma unroll
  for (int k = 0; k < 4; ++k) {
    const Vec<float, 4> t6 = x_values[k];
    const float t7 = fmaxf(fmaxf(t6[0], t6[2]), fmaxf(t6[1], t6[3]));
    const float t8 = extreme;
    const float t9 = (has_row & ((member + (k * 64)) < t1)) ? t7 : __uint_as_float(0xff800000u);
    extreme = fmaxf(t8, t9);
    x_values3[k] = t6;
  }
  const float t10 = extreme;
  const float t11 = __shfl_xor_sync(0xffffffff, t10, 16);
  const float t12 = fmaxf(t10, t11);
  const float t13 = __shfl_xor_sync(0xffffffff, t12, 8);
  const float t14 = fmaxf(t12, t13);
  const float t15 = __shfl_xor_sync(0xffffffff, t14, 4);
  const float t16 = fmaxf(t14, t15);
  const float t17 = __shfl_xor_sync(0xffffffff, t16, 2);
  const float t18 = fmaxf(t16, t17);
  const float t19 = __shfl_xor_sync(0xffffffff, t18, 1);
  __shared__ __align__(16) float warp_results[4];
  const bool t20 = (member & 31) == 0;
  const int t21 = t0 * 2;
  const int t22 = t21 + (member >> 5);
  if (t20) warp_results[t22] = fmaxf(t18, t19);
  __syncthreads();
  const int t23 = t21 + (member & 1);
  const float t24 = warp_results[t23];
  const float t25 = __shfl_xor_sync(0xffffffff, t24, 1);
  const float t26 = fmaxf(t24, t25);
  float sum;
  sum = 0.0f;
  const float t27 = x_values2;
  const float t28 = expf(t27 - t26);
  const float t29 = sum;
  sum = t29 + (t4 ? t28 : 0.0f);
  float held;
  held = t28;
  Vec<float, 4> held2[4];
  #pragma unroll
  for (int k = 0; k < 4; ++k) {
    const Vec<float, 4> t30 = x_values3[k];
    Vec<float, 4> t31;
    #pragma unroll
    for (int l = 0; l < 4; ++l) t31[l] = expf(t30[l] - t26);
    const float t32 = (t31[0] + t31[2]) + (t31[1] + t31[3]);
    const float t33 = sum;
    const float t34 = t33 + ((has_row & ((member + (k * 64)) < t1)) ? t32 : 0.0f);
    sum = t34;
    held2[k] = t31;
  }
  const float t35 = sum;
  const float t36 = __shfl_xor_sync(0xffffffff, t35, 16);
  const float t37 = t35 + t36;
  const float t38 = __shfl_xor_sync(0xffffffff, t37, 8);
  const float t39 = t37 + t38;
  const float t40 = __shfl_xor_sync(0xffffffff, t39, 4);
  const float t41 = t39 + t40;
  const float t42 = __shfl_xor_sync(0xffffffff, t41, 2);
  const float t43 = t41 + t42;
  const float t44 = __shfl_xor_sync(0xffffffff, t43, 1);
  __shared__ __align__(16) float warp_results2[4];
  if (t20) warp_results2[t22] = t43 + t44;
  __syncthreads();
  const float t45 = warp_results2[t23];
  const float t46 = __shfl_xor_sync(0xffffffff, t45, 1);
  const float t47 = held;
  const float t48 = 1.0f / (t45 + t46);
  const float y2 = t47 * t48;
  const int t49 = row * N;
  if (t4) y[t49 + i1] = y2;
  #pragma unroll
  for (int k = 0; k < 4; ++k) {
    const int t50 = member + (k * 64);
    const int i1_2 = head + (t50 * 4);
    const Vec<float, 4> t51 = held2[k];
    Vec<float, 4> y3;
    #pragma unroll
    for (int l = 0; l < 4; ++l) y3[l] = t51[l] * t48;
    if (has_row & (t50 < t1)) store(y + (t49 + i1_2), y3);
  }
}
