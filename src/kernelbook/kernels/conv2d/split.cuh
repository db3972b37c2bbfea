// Split-K: gridDim.y blocks share each tile's sum. If there are several, each writes a float32
// result of its own, and common/add_partials.cu adds those up.
#pragma once
#include "common/dependent.cuh"
#include "conv2d/shape.cuh"

struct Range {
  int first, end;
};

// This block's share of the slices. The first few blocks take one more than the rest.
__device__ __forceinline__ Range this_split(unsigned slices) {
  const unsigned each = slices / gridDim.y, extra = slices % gridDim.y;
  const int first = blockIdx.y * each + min(blockIdx.y, extra);
  return {first, int(first + each + (blockIdx.y < extra))};
}

// The results lie one after another, each padded to an even length.
template <class Result>
__device__ __forceinline__ Result* partial_result(Result* results, const Shape& shape) {
  return results + blockIdx.y * ((size_t)shape.pixels() * shape.k + 1 & ~1ull);
}

#ifndef OUT_ALIGNED  // the launcher's choice: whether every pixel starts at a multiple of 16 bytes
#define OUT_ALIGNED true
#endif

// Stores four filters of one pixel, GAP apart, or as many as there are.
template <int GAP = 1>
__device__ __forceinline__ void store_filters(float* to, int filters_left, float4 four) {
  if constexpr (OUT_ALIGNED) {
    if (filters_left > 0) __stwb((float4*)to, four);
  } else {
    const float each[] = {four.x, four.y, four.z, four.w};
    for (int i = 0; i < 4; ++i)
      if (i * GAP < filters_left) to[i * GAP] = each[i];
  }
}
