// Step: all five products on tensor cores. A warp owns 16 keys and computes the transpose of the
// scores, so that p and ds come out in the registers from which dv's and dk's products take them.
// Only ds passes through shared memory, for dq, which sums over the keys of every warp.
#include "common/async_copy.cuh"
#include "common/mma.cuh"
#include "fragments.cuh"
#include "padded_tile.cuh"

#ifndef SIZE  // the launcher's choice
#define SIZE 128
#define KEYS 128
#define QUERIES 32
#endif
// Registers hold 128 columns of dk and dv. For wider heads two warps have the same keys.
constexpr int WARPS = THREADS / 32, KEY_WARPS = KEYS / 16, COLS = SIZE * KEY_WARPS / WARPS;

struct Shared {
  PaddedTile<KEYS, SIZE> k, v;
  PaddedTile<QUERIES, SIZE> q, grad;
  PaddedTile<KEYS, QUERIES> ds;
  float base[QUERIES], lse[QUERIES], delta[QUERIES];
};

// This lane's address for an ldmatrix of the 16 x 16 square with this corner.
template <class Tile>
__device__ __forceinline__ const Element* square(const Tile& tile, int row, int col) {
  return &tile.at[row + threadIdx.x % 16][col + threadIdx.x % 32 / 16 * 8];
}

// The dot products of 16 rows of `a` with every row of `b`.
template <class A, class B>
__device__ __forceinline__ void dots(float (&acc)[QUERIES / 2], const A& a, int row, const B& b) {
#pragma unroll
  for (int col = 0; col < SIZE; col += 16) {
    uint32_t x[4], y[4];
    load_matrices(x, square(a, row, col));
#pragma unroll
    for (int i = 0; i < QUERIES; i += 16) {
      load_matrices(y, square(b, i, col));
      mma<Element>((float(&)[4])acc[i / 2], x, y[0], y[2]);
      mma<Element>((float(&)[4])acc[i / 2 + 4], x, y[1], y[3]);
    }
  }
}

// Adds up 16 rows of `b`, from this corner, with weights that are in registers.
template <int N, class B>
__device__ __forceinline__ void add_rows(float (&acc)[N], const uint32_t (&weights)[4], const B& b,
                                         int row, int col) {
#pragma unroll
  for (int i = 0; i < N; i += 8) {
    uint32_t y[4];
    load_matrices_transposed(y, square(b, row, col + 2 * i));
    mma<Element>((float(&)[4])acc[i], weights, y[0], y[1]);
    mma<Element>((float(&)[4])acc[i + 4], weights, y[2], y[3]);
  }
}

// dq += ds k, in pieces of 16 queries x WIDTH columns that are dealt to the warps.
__device__ __forceinline__ void add_to_dq(const Shared& tiles, const Sweep& at, float* sums,
                                          const Shape& s) {
  constexpr int BANDS = QUERIES / 16, WIDTH = SIZE * BANDS % 512 == 0 ? 64 : 32;
  constexpr int STRIDE = WARPS / BANDS * WIDTH;
  const int warp = threadIdx.x / 32, row = warp % BANDS * 16, query = at.query + row;
  for (int col = warp / BANDS * WIDTH; s.columns_left(query, col) > 0; col += STRIDE) {
    float share[WIDTH / 2] = {};
#pragma unroll
    for (int key = 0; key < KEYS; key += 16) {
      uint32_t x[4];
      load_matrices_transposed(x, square(tiles.ds, key, row));
      add_rows(share, {x[0], x[2], x[1], x[3]}, tiles.k, key, col);
    }
    add_atomically(sums + s.fragment(at.query_head, query, col), share, s.size - col);
  }
}

extern "C" __global__ void __launch_bounds__(THREADS)
    tensor_cores(const Element* q, const Element* k, const Element* v, const Element* grad,
                 Element* dk, Element* dv, Workspace work, Shape s) {
  extern __shared__ Shared shared[];
  Shared& tiles = *shared;
  const auto copy = [](void* to, const void* from, bool valid) { copy_async<16>(to, from, valid); };
  const auto load_queries = [&](const Sweep& at) {
    tiles.q.load(q, at.query_head, at.query, s.queries, s.size, copy);
    tiles.grad.load(grad, at.query_head, at.query, s.queries, s.size, copy);
    if (const int i = 4 * threadIdx.x; i < QUERIES) {
      const size_t row = (size_t)at.query_head * s.padded + at.query + i;
      copy(tiles.base + i, work.base + row, true);
      copy(tiles.lse + i, work.lse + row, true);
      copy(tiles.delta + i, work.delta + row, true);
    }
    commit_copies();
  };
  Sweep sweep(s, blockIdx.x, KEYS, QUERIES);
  if (sweep.steps == 0) return;
  tiles.k.load(k, sweep.head, sweep.key, s.keys, s.size, copy);
  tiles.v.load(v, sweep.head, sweep.key, s.keys, s.size, copy);
  load_queries(sweep);

  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  const int row = warp % KEY_WARPS * 16, col = warp / KEY_WARPS * COLS;
  float dk_sums[COLS / 2] = {}, dv_sums[COLS / 2] = {};
  for (; sweep.steps > 0; sweep = sweep.advanced(s)) {
    wait_for_copies<0>();
    __syncthreads();  // the tiles have landed, and the last ds has been read
    float p[QUERIES / 2], ds[QUERIES / 2] = {};
    start_masked(p, s, sweep.key + row, sweep.query);
    dots(p, tiles.k, row, tiles.q);
    dots(ds, tiles.v, row, tiles.grad);
    if (has_bases<QUERIES>(tiles.base)) subtract_bases(p, tiles.base);
    to_probabilities(p, tiles.lse, s);
    to_score_gradients(ds, p, tiles.delta);

    uint32_t p_rounded[QUERIES / 16][4], ds_rounded[QUERIES / 16][4];
    to_operands(p_rounded, p);
    to_operands(ds_rounded, ds);
#pragma unroll
    for (int i = 0; i < QUERIES / 16; ++i) {
      add_rows(dv_sums, p_rounded[i], tiles.grad, 16 * i, col);
      add_rows(dk_sums, ds_rounded[i], tiles.q, 16 * i, col);
      for (int j = 0; j < 4 && col == 0; ++j)
        (uint32_t&)tiles.ds.at[row + lane / 4 + j % 2 * 8][16 * i + j / 2 * 8 + lane % 4 * 2] =
            ds_rounded[i][j];
    }
    __syncthreads();  // ds is whole, and the next queries may load while dq is made
    if (sweep.steps > 1) load_queries(sweep.advanced(s));
    add_to_dq(tiles, sweep, work.dq_sums, s);
  }
  store_rows(dk, work.dk_parts, s, sweep, row, col, s.scale, dk_sums);
  store_rows(dv, work.dv_parts, s, sweep, row, col, 1, dv_sums);
}
