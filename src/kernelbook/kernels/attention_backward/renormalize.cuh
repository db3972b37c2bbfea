// logsumexp is the largest score plus the logarithm of a sum. Beside a huge score, float32 has no
// digits left for the logarithm, and two keys that tie would each get a weight of 1. So for such a
// query the two are found again, and kept apart. The forward pass could not have saved them: its
// kernel may round a score differently, and at this size the last bit can be worth thousands.
#pragma once
#include "common/same_type.cuh"
#include "shape.cuh"
#if ON_TENSOR_CORES
#include "common/mma.cuh"
#endif

// Up to here, logsumexp's rounding moves a weight by less than rounding it to an Element does.
constexpr float HUGE_LOGSUMEXP = same_type<Element, __half> ? 1024 : 8192;

// Four lanes share a query, and each gets its scores with two of the eight keys from `first`. The
// sums must round exactly as the tiles' will, so they take the same order on the same kind of core.
__device__ __forceinline__ float2 two_scores(const Element* query, const Element* keys, int first,
                                             const Shape& s) {
  const auto key = [&](int i) { return keys + (size_t)min(first + i, s.keys - 1) * s.size; };
  const int lane = threadIdx.x % 32;
  float acc[4] = {};
#if ON_TENSOR_CORES
  const Element* its = key(lane / 4);
  for (int col = lane % 4 * 2; col < s.size; col += 16) {
    const auto pair = [&](const Element* row, int i) {
      return col + i < s.size ? *(const uint32_t*)(row + col + i) : 0;
    };
    mma<Element>(acc, {pair(query, 0), 0, pair(query, 8), 0}, pair(its, 0), pair(its, 8));
  }
#else
  for (int col = 0; col < s.size; ++col)
    for (int i = 0; i < 2; ++i) acc[i] += (float)query[col] * (float)key(lane % 4 * 2 + i)[col];
#endif
  return {acc[0], acc[1]};
}

// The online softmax, for a warp's 8 queries. It gives the largest score, and log2 of the sum.
__device__ __forceinline__ float2 renormalize(const Element* q, const Element* k, int head,
                                              int query, const Shape& s) {
  q += ((size_t)head * s.queries + min(query, s.queries - 1)) * s.size;
  k += (size_t)(head / s.group) * s.keys * s.size;
  const int seen = min(s.keys, query + s.shift + 1), end = __shfl_sync(ALL_LANES, seen, 31);
  float largest = -FLT_MAX, sum = 0;
  for (int first = 0; first < end; first += 8) {
    const float2 two = two_scores(q, k, first, s);
    const int key = first + threadIdx.x % 4 * 2;
    const float x = key < seen ? two.x : -INFINITY, y = key + 1 < seen ? two.y : -INFINITY;
    const float top = warp_reduce<4>(fmaxf(largest, fmaxf(x, y)), Max());
    const auto weight = [&](float score) { return exp2f((score - top) * s.scale_log2); };
    sum = sum * weight(largest) + weight(x) + weight(y), largest = top;
  }
  return {largest, log2f(warp_sum<4>(sum))};
}
