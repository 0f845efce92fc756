// launch 0 (permute, slice, scatter): Tile size: (64,64)/Vectorize size: (4,4)/Launch_Parameters[block(1/1/256)/grid(1/1/4096)/16384]
namespace launch_0 {

// Fused ops: by_query = permute, window = slice, biased = scatter
// Schedule: Tile size: (64,64)/Vectorize size: (4,4)/Launch_Parameters[block(1/1/256)/grid(1/1/4096)/16384]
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

extern "C" __global__ void __launch_bounds__(256) braze_transpose_0(
    const float* __restrict__ scores,
    float* __restrict__ biased,
    unsigned size_multiplier,  // divides by (Keys - Keys // 2 + 63) // 64
    unsigned size_shift,  // divides by (Keys - Keys // 2 + 63) // 64
    int size,  // (Keys - Keys // 2 + 63) // 64
    unsigned size_multiplier2,  // divides by (Queries + 63) // 64
    unsigned size_shift2,  // divides by (Queries + 63) // 64
    int size2,  // (Queries + 63) // 64
    int size3,  // Keys - Keys // 2
    int Queries_,  // Queries
    int size4,  // Queries * (Keys // 2)
    int size5,  // Keys * Queries
    int size6  // Keys * Queries - Queries * (Keys // 2)
) {
  const int block = blockIdx.x;
  const unsigned t0 = (unsigned)block;
  const int t1 = (int)((__umulhi(t0, size_multiplier) + t0) >> size_shift);
  const int tile_column = block - (t1 * size);
  const unsigned t2 = (unsigned)t1;
  const int i0 = (int)((__umulhi(t2, size_multiplier2) + t2) >> size_shift2);
  const int tile_row = t1 - (i0 * size2);
  const int thread = threadIdx.x;
  const int t3 = tile_column * 64;
  const int t4 = tile_row * 64;
  const int t5 = size4 + (i0 * size5);
  Vec<float, 4> scores_values[4];
  #pragma unroll
  for (int k = 0; k < 4; ++k) {
    const int t6 = ((k * 256) + thread) * 4;
    const int i2 = t3 + (t6 >> 6);
    const int i1 = t4 + (t6 & 63);
    const Vec<float, 4> scores_value = load<4>(scores + ((t5 + i1) + (i2 * Queries_)), (i2 < size3) & (i1 < Queries_));
    scores_values[k] = scores_value;
  }
  __shared__ __align__(16) float scores_tile[4096];
  #pragma unroll
  for (int k = 0; k < 4; ++k) {
    const int t7 = ((k * 256) + thread) * 4;
    const int t8 = ((t7 >> 6) * 64) + (t7 & 63);
    const Vec<float, 4> t9 = scores_values[k];
    const Vec<float, 2> t10 = {{t9[0], t9[1]}};
    const int t11 = t8 >> 5;
    store(scores_tile + (t8 ^ ((((t11 >> 3) ^ (t11 & 7)) & 15) * 2)), t10);
    const Vec<float, 2> t12 = {{t9[2], t9[3]}};
    const int t13 = t8 + 2;
    const int t14 = t13 >> 5;
    store(scores_tile + (t13 ^ ((((t14 >> 3) ^ (t14 & 7)) & 15) * 2)), t12);
  }
  __syncthreads();
  const int t15 = i0 * size6;
  Vec<int, 4> t16;
  #pragma unroll
  for (int l = 0; l < 4; ++l) t16[l] = l * 64;
  #pragma unroll
  for (int k = 0; k < 4; ++k) {
    const int t17 = ((k * 256) + thread) * 4;
    const int t18 = t17 & 63;
    const int t19 = t17 >> 6;
    const int i2 = t3 + t18;
    const int i1 = t4 + t19;
    Vec<float, 4> t22;
    #pragma unroll
    for (int l = 0; l < 4; ++l) {
      const int t20 = ((t18 * 64) + t19) + t16[l];
      const int t21 = t20 >> 5;
      t22[l] = scores_tile[t20 ^ ((((t21 >> 3) ^ (t21 & 7)) & 15) * 2)];
    }
    if ((i2 < size3) & (i1 < Queries_)) store(biased + ((t15 + (i1 * size3)) + i2), t22);
  }
}

}  // namespace launch_0

// launch 1 (scatter): Scatter//Launch_Parameters[block(1/1/128)/grid(1/1/512)/0]
namespace launch_1 {

// Fused ops: biased = scatter
// Schedule: Scatter//Launch_Parameters[block(1/1/128)/grid(1/1/512)/0]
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

// Of stores that meet, one wins whole.
template <typename T> __device__ __forceinline__ void store_whole(T* p, T x) {
  using Word = typename Bits<sizeof(T)>::type;
  *(volatile Word*)p = bit_cast<Word>(x);
}

// Replaces *p with update(*p), by compare-and-swap on the word that holds it.
template <typename T, typename Update>
__device__ __forceinline__ void atomic_update(T* p, Update update) {
  using Part = typename Bits<sizeof(T)>::type;
  using Word = typename Bits<sizeof(T) == 8 ? 8 : 4>::type;
  const int byte = (unsigned long long)p % sizeof(Word);
  Word* const word = (Word*)((char*)p - byte);
  for (Word seen = *(volatile Word*)word;;) {
    const Part old = (Part)(seen >> 8 * byte);
    const Part change = old ^ bit_cast<Part>(update(bit_cast<T>(old)));
    if (change == 0) return;
    const Word found = atomicCAS(word, seen, seen ^ (Word)change << 8 * byte);
    if (found == seen) return;
    seen = found;
  }
}

// The instruction flushes subnormals, which only a tiny addend can make matter.
__device__ __forceinline__ void atomic_add(float* p, float x) {
  if (fabsf(x) >= 1e-30f) atomicAdd(p, x);
  else atomic_update(p, [=](float old) { return old + x; });
}

extern "C" __global__ void __launch_bounds__(128) braze_scatter_1(
    const float* __restrict__ bias,
    const int* __restrict__ boosted,
    int* __restrict__ index_error,
    float* __restrict__ biased,
    int size,  // 4 * B * Queries
    long long size2,  // Keys - Keys // 2
    int size3  // Keys - Keys // 2
) {
  const int block = blockIdx.x;
  const int thread = threadIdx.x;
  const int item = (block * 128) + thread;
  const int i0 = item >> 2;
  const int t0 = i0 * 4;
  const int i1 = item - t0;
  if (item < size) {
    const int t1 = t0 + i1;
    const float bias_value = bias[t1];
    const int boosted_value = boosted[t1];
    const long long t2 = (long long)boosted_value;
    const long long t3 = (long long)((unsigned long long)t2 + (unsigned long long)size2);
    const long long t4 = (t2 < 0ll) ? t3 : t2;
    const bool t5 = (t4 >= 0ll) & (t4 < size2);
    if (!t5) {
      store_whole(index_error + 0, 18);
    }
    if (t5) atomic_add(biased + ((i0 * size3) + (int)(t5 ? t4 : 0ll)), bias_value);
  }
}

}  // namespace launch_1

// launch 2 (div, softmax): Row reduction/Vectorize, Factor: 4/Threads per row: 64/Persistent: 16/Launch_Parameters[block(1/1/128)/grid(1/1/8192)/32]
namespace launch_2 {

// Fused ops: div, probs = softmax
// Schedule: Row reduction/Vectorize, Factor: 4/Threads per row: 64/Persistent: 16/Launch_Parameters[block(1/1/128)/grid(1/1/8192)/32]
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

extern "C" __global__ void __launch_bounds__(128) braze_row_reduction_2(
    const float* __restrict__ biased,
    float* __restrict__ probs,
    int size,  // B * Queries
    int size2,  // (Keys - Keys // 2 + 3) // 4
    int size3  // Keys - Keys // 2
) {
  const int block = blockIdx.x;
  const int thread = threadIdx.x;
  const int member = thread & 63;
  const int t0 = thread >> 6;
  const int row = (block * 2) + t0;
  const bool has_row = row < size;
  float extreme;
  extreme = __uint_as_float(0xff800000u);
  const int t1 = row * size3;
  Vec<float, 4> biased_values[4];
  #pragma unroll
  for (int k = 0; k < 4; ++k) {
    const int t2 = member + (k * 64);
    const int i1 = t2 * 4;
    const Vec<float, 4> biased_value = load<4>(biased + (t1 + i1), has_row & (t2 < size2));
    biased_values[k] = biased_value;
  }
  Vec<float, 4> held[4];
  #pragma unroll
  for (int k = 0; k < 4; ++k) {
    const Vec<float, 4> t3 = biased_values[k];
    Vec<float, 4> t4;
    #pragma unroll
    for (int l = 0; l < 4; ++l) t4[l] = t3[l] / 8.0f;
    const float t5 = fmaxf(fmaxf(t4[0], t4[2]), fmaxf(t4[1], t4[3]));
    const float t6 = extreme;
    const float t7 = (has_row & ((member + (k * 64)) < size2)) ? t5 : __uint_as_float(0xff800000u);
    extreme = fmaxf(t6, t7);
    held[k] = t4;
  }
  const float t8 = extreme;
  const float t9 = __shfl_xor_sync(0xffffffff, t8, 16);
  const float t10 = fmaxf(t8, t9);
  const float t11 = __shfl_xor_sync(0xffffffff, t10, 8);
  const float t12 = fmaxf(t10, t11);
  const float t13 = __shfl_xor_sync(0xffffffff, t12, 4);
  const float t14 = fmaxf(t12, t13);
  const float t15 = __shfl_xor_sync(0xffffffff, t14, 2);
  const float t16 = fmaxf(t14, t15);
  const float t17 = __shfl_xor_sync(0xffffffff, t16, 1);
  __shared__ __align__(16) float warp_results[4];
  const bool t18 = (member & 31) == 0;
  const int t19 = t0 * 2;
  const int t20 = t19 + (member >> 5);
  if (t18) warp_results[t20] = fmaxf(t16, t17);
  __syncthreads();
  const int t21 = t19 + (member & 1);
  const float t22 = warp_results[t21];
  const float t23 = __shfl_xor_sync(0xffffffff, t22, 1);
  const float t24 = fmaxf(t22, t23);
  float sum;
  sum = 0.0f;
  Vec<float, 4> held2[4];
  #pragma unroll
  for (int k = 0; k < 4; ++k) {
    const Vec<float, 4> t25 = held[k];
    Vec<float, 4> t26;
    #pragma unroll
    for (int l = 0; l < 4; ++l) t26[l] = expf(t25[l] - t24);
    const float t27 = (t26[0] + t26[2]) + (t26[1] + t26[3]);
    const float t28 = sum;
    const float t29 = t28 + ((has_row & ((member + (k * 64)) < size2)) ? t27 : 0.0f);
    sum = t29;
    held2[k] = t26;
  }
  const float t30 = sum;
  const float t31 = __shfl_xor_sync(0xffffffff, t30, 16);
  const float t32 = t30 + t31;
  const float t33 = __shfl_xor_sync(0xffffffff, t32, 8);
  const float t34 = t32 + t33;
  const float t35 = __shfl_xor_sync(0xffffffff, t34, 4);
  const float t36 = t34 + t35;
  const float t37 = __shfl_xor_sync(0xffffffff, t36, 2);
  const float t38 = t36 + t37;
  const float t39 = __shfl_xor_sync(0xffffffff, t38, 1);
  __shared__ __align__(16) float warp_results2[4];
  if (t18) warp_results2[t20] = t38 + t39;
  __syncthreads();
  const float t40 = warp_results2[t21];
  const float t41 = __shfl_xor_sync(0xffffffff, t40, 1);
  const float t42 = 1.0f / (t40 + t41);
  #pragma unroll
  for (int k = 0; k < 4; ++k) {
    const int t43 = member + (k * 64);
    const int i1 = t43 * 4;
    const Vec<float, 4> t44 = held2[k];
    Vec<float, 4> probs2;
    #pragma unroll
    for (int l = 0; l < 4; ++l) probs2[l] = t44[l] * t42;
    if (has_row & (t43 < size2)) store(probs + (t1 + i1), probs2);
  }
}

}  // namespace launch_2
