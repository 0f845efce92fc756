// launch 0 (permute, add, relu): Tile size: (32,32)/Vectorize size: (4,2)/Launch_Parameters[block(1/1/128)/grid(1/1/16512)/4096]
// Fused ops: permute, add, y = relu
// Schedule: Tile size: (32,32)/Vectorize size: (4,2)/Launch_Parameters[block(1/1/128)/grid(1/1/16512)/4096]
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

// One access of N elements. The address is a multiple of their size.
template <int N, typename T>
__device__ __forceinline__ Vec<T, N> load(const T* p, bool wanted = true) {
  using Word = typename Bits<N * sizeof(T)>::type;
  return bit_cast<Vec<T, N>>(wanted ? *(const Word*)p : Word());
}

template <int N, typename T> __device__ __forceinline__ void store(T* p, Vec<T, N> x) {
  using Word = typename Bits<N * sizeof(T)>::type;
  *(Word*)p = bit_cast<Word>(x);
}

extern "C" __global__ void __launch_bounds__(128) braze_transpose(
    const float* __restrict__ a,
    const float* __restrict__ b,
    float* __restrict__ y,
    unsigned size_multiplier,  // divides by (M + 31) // 32
    unsigned size_shift,  // divides by (M + 31) // 32
    int size,  // (M + 31) // 32
    unsigned size_multiplier2,  // divides by (N + 31) // 32
    unsigned size_shift2,  // divides by (N + 31) // 32
    int size2,  // (N + 31) // 32
    int M,
    int N
) {
  const int block = blockIdx.x;
  const unsigned t0 = (unsigned)block;
  const int t1 = (int)((__umulhi(t0, size_multiplier) + t0) >> size_shift);
  const int tile_column = block - (t1 * size);
  const unsigned t2 = (unsigned)t1;
  const int t3 = (int)((__umulhi(t2, size_multiplier2) + t2) >> size_shift2);
  const int tile_row = t1 - (t3 * size2);
  const int thread = threadIdx.x;
  const int t4 = tile_column * 32;
  const int t5 = tile_row * 32;
  Vec<float, 2> a_values[4];
  #pragma unroll
  for (int k = 0; k < 4; ++k) {
    const int t6 = ((k * 128) + thread) * 2;
    const int i1 = t4 + (t6 >> 5);
    const int i0 = t5 + (t6 & 31);
    const Vec<float, 2> a_value = load<2>(a + (i0 + (i1 * N)), (i1 < M) & (i0 < N));
    a_values[k] = a_value;
  }
  Vec<float, 4> b_values[2];
  #pragma unroll
  for (int k = 0; k < 2; ++k) {
    const int t7 = ((k * 128) + thread) * 4;
    const int i1 = t4 + (t7 & 31);
    const int i0 = t5 + (t7 >> 5);
    const Vec<float, 4> b_value = load<4>(b + ((i0 * M) + i1), (i1 < M) & (i0 < N));
    b_values[k] = b_value;
  }
  __shared__ __align__(16) float a_tile[1024];
  #pragma unroll
  for (int k = 0; k < 4; ++k) {
    const int t8 = ((k * 128) + thread) * 2;
    const int t9 = ((t8 >> 5) * 32) + (t8 & 31);
    const Vec<float, 2> t10 = a_values[k];
    const int t11 = t9 >> 5;
    store(a_tile + (t9 ^ ((((t11 >> 2) ^ (t11 & 3)) & 7) * 4)), t10);
  }
  __syncthreads();
  Vec<int, 4> t12;
  #pragma unroll
  for (int l = 0; l < 4; ++l) t12[l] = l * 32;
  #pragma unroll
  for (int k = 0; k < 2; ++k) {
    const int t13 = ((k * 128) + thread) * 4;
    const int t14 = t13 & 31;
    const int t15 = t13 >> 5;
    const int i1 = t4 + t14;
    const int i0 = t5 + t15;
    const Vec<float, 4> t16 = b_values[k];
    Vec<float, 4> y2;
    #pragma unroll
    for (int l = 0; l < 4; ++l) {
      const int t17 = ((t14 * 32) + t15) + t12[l];
      const int t18 = t17 >> 5;
      const float t19 = a_tile[t17 ^ ((((t18 >> 2) ^ (t18 & 3)) & 7) * 4)];
      const float t20 = t19 + t16[l];
      y2[l] = (t20 < 0.0f) ? 0.0f : t20;
    }
    if ((i1 < M) & (i0 < N)) store(y + ((i0 * M) + i1), y2);
  }
}
