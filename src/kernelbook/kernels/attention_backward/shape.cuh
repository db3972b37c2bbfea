// The problem's sizes, and the layout of the float32 sums that become dq.
#pragma once
#include "common/element.cuh"
#include "common/warp.cuh"

#ifndef ELEMENT  // the launcher's choice
#define ELEMENT __nv_bfloat16
#endif
using Element = ELEMENT;

constexpr float LOG2_E = 1.44269504f;

// No probability is above 1, but where huge products cancel, the two passes may round a score so
// differently that its exponential would overflow. This keeps a NaN.
__device__ __forceinline__ float at_most_zero(float exponent) { return -Max()(-exponent, 0); }

// Heads are counted through the whole batch. Key head h serves `group` query heads, from h * group.
struct Shape {
  int key_heads, group, queries, keys, size;
  int shift;                               // query i sees the keys up to i + shift
  int padded;                              // a head's queries, rounded up to whole tiles
  int splits, last_heads, staggered_from;  // see sweep.cuh
  float scale, scale_log2;

  __device__ int heads() const { return key_heads * group; }

  // The first query that sees this key. None sees a key that is past the end.
  __device__ int first_query(int key) const { return key < keys ? key - shift : padded; }

  // The sums are in bands of 16 queries. This many columns are to be added to, from this corner.
  __device__ int bands() const { return (queries + 15) / 16; }
  __device__ int columns_left(int query, int col) const { return query < queries ? size - col : 0; }

  // A band lies as a tensor core holds it, in fragments of 8 columns: each lane's first
  // accumulator, then each lane's second, and so on. So a warp adds to consecutive addresses.
  __device__ size_t fragment(int head, int query, int col) const {
    return ((size_t)head * bands() + query / 16) * 16 * size + col / 8 * 128;
  }
  __device__ size_t slot(int head, int query, int col) const {
    const int lane = query % 8 * 4 + col % 8 / 2;
    return fragment(head, query, col) + 32 * (query % 16 / 8 * 2 + col % 2) + lane;
  }
};

// What prepare.cu leaves for the kernels that work in tiles.
struct Workspace {
  float *base, *lse, *delta;   // heads x padded. p = 2^((score - base) * scale_log2 - lse)
  float* dq_sums;              // shaped like q, but in whole fragments
  int* claimed;                // how many sweeps persistent blocks have taken, after their first
  float *dk_parts, *dv_parts;  // if sweeps are split, an array shaped like k for each split
};
