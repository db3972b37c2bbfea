// The arithmetic between the products, on a warp's accumulators. They hold the transpose of the
// scores: 16 keys down, and 2 N queries across. Accumulator i of a lane is at row
// lane / 4 + 8 (i / 2 % 2) and column 8 (i / 4) + 2 (lane % 4) + i % 2.
#pragma once
#include "sweep.cuh"

// The statistic of the query that accumulator i belongs to. Two come in one load.
__device__ __forceinline__ float of_query(const float* statistics, int i) {
  const float2 two = reinterpret_cast<const float2*>(statistics)[i / 4 * 4 + threadIdx.x % 4];
  return i % 2 ? two.y : two.x;
}

// Two floats, rounded into one register.
__device__ __forceinline__ uint32_t rounded(float x, float y) {
  const Pair<Element> pair = to_pair<Element>(x, y);
  return reinterpret_cast<const uint32_t&>(pair);
}

// Scores start from 0, or from -infinity where the query may not see the key. Few tiles have those.
template <int N>
__device__ __forceinline__ void start_masked(float (&scores)[N], const Shape& s, int key,
                                             int query) {
#pragma unroll
  for (int i = 0; i < N; ++i) scores[i] = 0;
  if (s.first_query(key + 15) <= query) return;
  key += threadIdx.x % 32 / 4, query += threadIdx.x % 4 * 2;
  const int upper = s.first_query(key) - query, lower = s.first_query(key + 8) - query;
#pragma unroll
  for (int i = 0; i < N; ++i)
    scores[i] = i / 4 * 8 + i % 2 < (i / 2 % 2 ? lower : upper) ? -INFINITY : 0;
}

// A base is 0 unless the query's scores are huge, so one vote spares most tiles the subtraction.
template <int COUNT>
__device__ __forceinline__ bool has_bases(const float* base) {
  bool any = false;
#pragma unroll
  for (int i = 0; i < COUNT; i += 32) any |= base[(i + threadIdx.x % 32) % COUNT] != 0;
  return __any_sync(ALL_LANES, any);
}

template <int N>
__device__ __forceinline__ void subtract_bases(float (&scores)[N], const float* base) {
#pragma unroll
  for (int i = 0; i < N; ++i) scores[i] -= of_query(base, i);
}

// p = exp(scale * score - logsumexp), as one multiply-add and one power of 2.
template <int N>
__device__ __forceinline__ void to_probabilities(float (&p)[N], const float* lse, const Shape& s) {
#pragma unroll
  for (int i = 0; i < N; ++i) {
    const float exponent = at_most_zero(p[i] * s.scale_log2 - of_query(lse, i));
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(p[i]) : "f"(exponent));
  }
}

// ds = p (dp - delta), in dp's place.
template <int N>
__device__ __forceinline__ void to_score_gradients(float (&dp)[N], const float (&p)[N],
                                                   const float* delta) {
#pragma unroll
  for (int i = 0; i < N; ++i) dp[i] = p[i] * (dp[i] - of_query(delta, i));
}

// Rounded in pairs, eight accumulators are laid out just as a 16 x 16 left operand must be.
template <int N>
__device__ __forceinline__ void to_operands(uint32_t (&a)[N / 8][4], const float (&acc)[N]) {
#pragma unroll
  for (int i = 0; i < N; i += 2) a[i / 8][i / 2 % 4] = rounded(acc[i], acc[i + 1]);
}

// Adds a warp's share of dq to the sums, from the fragment at `to` up to the end of the head.
template <int N>
__device__ __forceinline__ void add_atomically(float* to, const float (&dq)[N], int columns_left) {
#pragma unroll
  for (int i = 0; i < N; ++i)
    if (i / 4 * 8 < columns_left) atomicAdd(to + 32 * i + threadIdx.x % 32, dq[i]);
}

// Four neighbouring lanes hold a row of a 4 x 4 matrix each, and end up with a column each.
__device__ __forceinline__ void transpose_in_quad(uint32_t (&words)[4]) {
#pragma unroll
  for (int distance = 1; distance < 4; distance *= 2)
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (i & distance) continue;
      uint32_t &low = words[i], &high = words[i + distance];
      const bool is_high = threadIdx.x & distance;
      const uint32_t other = __shfl_xor_sync(0xffffffff, is_high ? low : high, distance);
      low = is_high ? other : low, high = is_high ? high : other;
    }
}

// Scales and stores the 16 rows of dk or dv that start at this key and column. A lane has 4 bytes
// of each 16, so lanes trade until they have whole 16s. A split sweep leaves floats in `parts`.
template <int N>
__device__ __forceinline__ void store_rows(Element* result, float* parts, const Shape& s,
                                           const Sweep& sweep, int row, int col, float factor,
                                           const float (&acc)[N]) {
  const int quad_lane = threadIdx.x % 4;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int key = sweep.key + row + threadIdx.x % 32 / 4 + 8 * half;
    const size_t first = sweep.row_of(s, key) * s.size + col;
    const int columns = key < s.keys ? min(s.size - col, 2 * N) : 0;
    if (s.splits > 1) {
#pragma unroll
      for (int j = 0, i = 2 * half; j < N / 4; ++j, i += 4)
        if (8 * j < columns)
          (float2&)parts[first + 8 * j + 2 * quad_lane] = {factor * acc[i], factor * acc[i + 1]};
      continue;
    }
#pragma unroll
    for (int j = 0; j < N / 4; j += 4) {
      uint32_t words[4] = {};
#pragma unroll
      for (int w = 0, i = 4 * j + 2 * half; w < 4 && i < N; ++w, i += 4)
        words[w] = rounded(factor * acc[i], factor * acc[i + 1]);
      transpose_in_quad(words);
      if (const int mine = 8 * (j + quad_lane); mine < columns)
        __stwb((uint4*)(result + first + mine), {words[0], words[1], words[2], words[3]});
    }
  }
}
