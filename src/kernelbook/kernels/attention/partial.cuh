// Attention over some of a query's keys, in a form that can be merged with that over the others.
#pragma once
#include "fragments.cuh"

// The online softmax's state, for two columns of one output.
struct alignas(16) Partial {
  float max;   // the largest score, before scaling
  float sum;   // of the weights, each of them 2^((score - max) * scale)
  float2 acc;  // the values, added up with those weights

  static __device__ Partial none() { return {LOWEST, 0, {0, 0}}; }

  // Brings both to the larger of their maxima, after which they simply add.
  __device__ __forceinline__ void merge(Partial other, float scale) {
    const float top = fmaxf(max, other.max);
    const float mine = power_of_two((max - top) * scale);
    const float theirs = power_of_two((other.max - top) * scale);
    max = top;
    sum = mine * sum + theirs * other.sum;
    acc = {mine * acc.x + theirs * other.acc.x, mine * acc.y + theirs * other.acc.y};
  }
};

__device__ __forceinline__ Partial merge_all(const Partial* first, int count, int stride,
                                             float scale) {
  Partial all = *first;
  for (int i = 1; i < count; ++i) all.merge(first[i * stride], scale);
  return all;
}
