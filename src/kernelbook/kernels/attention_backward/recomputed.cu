// Step: p and ds exist only a tile at a time, in shared memory. A block keeps 32 keys and their
// values, and sweeps over the queries. dk and dv add up in its registers, and dq by atomics.
#include "common/pack.cuh"
#include "padded_tile.cuh"
#include "sweep.cuh"

#ifndef SIZE  // the launcher's choice: the head size, rounded up to a multiple of 64
#define SIZE 128
#endif
constexpr int KEYS = 32, QUERIES = 16;

struct Shared {
  PaddedTile<KEYS, SIZE> k, v;
  PaddedTile<QUERIES, SIZE> q, grad;
  float p[QUERIES][KEYS + 1], ds[QUERIES][KEYS + 1];
};

__device__ __forceinline__ float dot(const Element* a, const Element* b) {
  float sum = 0;
#pragma unroll 4
  for (int col = 0; col < SIZE; col += 8) {
    Pack<Element, 8> x, y;
    x.load(a + col), y.load(b + col);
    for (int i = 0; i < 8; ++i) sum += x.item[i] * y.item[i];
  }
  return sum;
}

// sums += weight * row, for 8 columns.
__device__ __forceinline__ void add_multiple(float (&sums)[8], float weight, const Element* row) {
  Pack<Element, 8> x;
  x.load(row);
  for (int i = 0; i < 8; ++i) sums[i] += weight * x.item[i];
}

// Scales and stores 8 columns of dk or dv. A split sweep leaves floats in `parts`.
__device__ __forceinline__ void store(Element* result, float* parts, size_t index, const Shape& s,
                                      float factor, const float (&sums)[8]) {
  Pack<Element, 8> x;
  for (int i = 0; i < 8; ++i) x.item[i] = factor * sums[i];
  if (s.splits == 1) return x.store(result + index);
  for (int i = 0; i < 8; ++i) parts[index + i] = x.item[i];
}

extern "C" __global__ void __launch_bounds__(THREADS)
    recomputed(const Element* q, const Element* k, const Element* v, const Element* grad,
               Element* dk, Element* dv, Workspace work, Shape s) {
  extern __shared__ Shared shared[];
  Shared& tiles = *shared;
  const auto copy = [](Element* to, const Element* from, bool inside) {
    *(float4*)to = inside ? *(const float4*)from : float4{};
  };
  Sweep sweep(s, blockIdx.x, KEYS, QUERIES);
  tiles.k.load(k, sweep.head, sweep.key, s.keys, s.size, copy);
  tiles.v.load(v, sweep.head, sweep.key, s.keys, s.size, copy);

  // A lane owns one key, and a warp 8 of every 64 columns of its dk and dv.
  const int key = threadIdx.x % 32, warp = threadIdx.x / 32;
  float dk_sums[SIZE / 64][8] = {}, dv_sums[SIZE / 64][8] = {};
  for (; sweep.steps > 0; sweep = sweep.advanced(s)) {
    const int head = sweep.query_head, first = sweep.query;
    tiles.q.load(q, head, first, s.queries, s.size, copy);
    tiles.grad.load(grad, head, first, s.queries, s.size, copy);
    __syncthreads();  // the tiles are loaded, and the last ds has been read

    for (int i = warp; i < QUERIES; i += THREADS / 32) {
      const size_t row = (size_t)head * s.padded + first + i;
      const float score = dot(tiles.q.at[i], tiles.k.at[key]);
      const float exponent = (score - work.base[row]) * s.scale_log2 - work.lse[row];
      const bool sees = first + i >= s.first_query(sweep.key + key);
      const float p = sees ? exp2f(at_most_zero(exponent)) : 0;
      tiles.p[i][key] = p;
      tiles.ds[i][key] = p * (dot(tiles.grad.at[i], tiles.v.at[key]) - work.delta[row]);
    }
    __syncthreads();  // p and ds are whole

    for (int i = 0; i < QUERIES; ++i)
#pragma unroll
      for (int j = 0; j < SIZE / 64; ++j) {
        add_multiple(dv_sums[j], tiles.p[i][key], &tiles.grad.at[i][64 * j + 8 * warp]);
        add_multiple(dk_sums[j], tiles.ds[i][key], &tiles.q.at[i][64 * j + 8 * warp]);
      }
    __syncthreads();  // q and grad may be overwritten

    // Every block whose keys a query sees has a share of its dq.
    const int query = threadIdx.x % QUERIES;
    for (int col = threadIdx.x / QUERIES * 8; col < s.size; col += THREADS / QUERIES * 8) {
      float share[8] = {};
      for (int j = 0; j < KEYS; ++j) add_multiple(share, tiles.ds[query][j], &tiles.k.at[j][col]);
      for (int i = 0; i < 8; ++i)
        atomicAdd(work.dq_sums + s.slot(head, first + query, col + i), share[i]);
    }
  }

  const size_t row = sweep.row_of(s, sweep.key + key) * s.size;
#pragma unroll
  for (int j = 0; j < SIZE / 64; ++j) {
    const int col = 64 * j + 8 * warp;
    if (sweep.key + key >= s.keys || col >= s.size) return;
    store(dk, work.dk_parts, row + col, s, s.scale, dk_sums[j]);
    store(dv, work.dv_parts, row + col, s, 1, dv_sums[j]);
  }
}
