// Step: tensor cores do the arithmetic, and cp.async keeps several tiles of the cache on their way.
// Each warp copies 16 keys of a tile. With up to 16 rows it also multiplies just those. With more,
// the warps take 16 rows each, and share one another's keys.
// Needs: sm_80
#include "common/async_copy.cuh"
#include "common/dependent.cuh"
#include "common/swizzle.cuh"
#include "decoding.cuh"
#include "warp_tile.cuh"

#ifndef SIZE  // the launcher sets these
#define SIZE 128
#define WARPS 4
#define ROW_WARPS 1
#endif
constexpr int TILE = 16 * WARPS, ROWS = 16 * ROW_WARPS, KEY_WARPS = WARPS / ROW_WARPS;
constexpr int WARP_KEYS = TILE / KEY_WARPS, STAGES = 3;
// mma takes 16 columns at a time, which is two chunks. The swizzle takes eight chunks.
constexpr int WIDTH = (SIZE + 15) / 16 * 16, CHUNKS = WIDTH / 8, PITCH = (CHUNKS + 7) / 8 * 8;

// A tile's keys or values, in chunks of 16 bytes.
struct Vectors {
  uint4 chunks[TILE][PITCH];
  __device__ uint4* at(int key, int chunk) { return &chunks[key][Swizzled::place(key, chunk)]; }
};
struct Stage {
  Vectors k, v;
};

// Starts copying a warp's 16 keys and values, where lane i knows the place of key i. Whatever is
// past the last key or column arrives as zeros.
__device__ __forceinline__ void fill(Stage& stage, const Decoding& d, int place_of_lane) {
  const unsigned lane = threadIdx.x % WARP_SIZE, warp = threadIdx.x / WARP_SIZE;
  const int first = __shfl_sync(ALL_LANES, place_of_lane, 0);
  const auto copy_all = [&](bool adjacent) {
#pragma unroll
    for (unsigned i = 0; i < 16 * CHUNKS; i += WARP_SIZE) {
      const unsigned key = (i + lane) / CHUNKS, chunk = (i + lane) % CHUNKS;
      size_t at = (size_t)first * SIZE + 8 * lane + 8 * i;
      bool valid = true;
      if (!adjacent) {
        const int place = __shfl_sync(ALL_LANES, place_of_lane, key);
        valid = place >= 0 && 8 * chunk < SIZE;
        at = valid ? (size_t)place * SIZE + 8 * chunk : 0;
      }
      copy_async<16>(stage.k.at(16 * warp + key, chunk), d.k + at, valid);
      copy_async<16>(stage.v.at(16 * warp + key, chunk), d.v + at, valid);
    }
  };
  // Usually the keys lie side by side, and get a version with next to no arithmetic.
  const bool follows = SIZE == WIDTH && first >= 0 && place_of_lane == first + lane % 16;
  if (__all_sync(ALL_LANES, follows)) copy_all(true);
  else copy_all(false);
}

// A warp's 16 rows. A lane holds parts of two of them, as mma lays them out.
struct WarpRows {
  uint32_t q[WIDTH / 16][4];
  float acc[WIDTH / 2] = {};
  OnlineSoftmax<2> softmax{Shape{0, 0, 0, 0, SIZE}};

  // Takes in the WARP_KEYS keys from `first` on, of which each of the two rows may see `visible`.
  __device__ __forceinline__ void attend(Stage& stage, int first, int2 visible) {
    const int lane = threadIdx.x % WARP_SIZE;
    float s[WARP_KEYS / 2] = {};
#pragma unroll
    for (int c = 0; c < WIDTH / 16; ++c)
#pragma unroll
      for (int j = 0; j < WARP_KEYS / 16; ++j) {
        uint32_t k[4];
        const int key = first + 16 * j + lane / 16 * 8 + lane % 8;
        load_matrices(k, stage.k.at(key, 2 * c + lane / 8 % 2));
        WarpTile::multiply(s + 8 * j, q[c], k);
      }
#pragma unroll
    for (int i = 0; i < WARP_KEYS / 2; ++i)
      if (column_of(i) >= (half_of(i) ? visible.y : visible.x)) s[i] = -INFINITY;

    uint32_t weights[WARP_KEYS / 16][4];
    softmax.follow(s), softmax.rescale(acc), softmax.weigh(s);
    to_operand(weights, s);
#pragma unroll
    for (int j = 0; j < WARP_KEYS / 16; ++j)
#pragma unroll
      for (int c = 0; c < WIDTH / 16; ++c) {
        uint32_t v[4];
        load_matrices_transposed(v, stage.v.at(first + 16 * j + lane % 16, 2 * c + lane / 16));
        WarpTile::multiply(acc + 8 * c, weights[j], v);
      }
  }
};

extern "C" __global__ void __launch_bounds__(32 * WARPS, 1)
    split_keys(const __grid_constant__ Decoding d) {
  extern __shared__ __align__(128) Stage stages[];
  let_next_kernel_start();  // merge_splits, which then waits for this one to end
  Task<ROWS, TILE> task(d);
  if (task.split.count == 0) return;
  const int lane = threadIdx.x % WARP_SIZE, warp = threadIdx.x / WARP_SIZE;
  const int row = warp % ROW_WARPS * 16 + lane / 4, first = warp / ROW_WARPS * WARP_KEYS;

  // A key's page is looked up a tile ahead, so that no copy waits for the page table.
  int key = task.begin + 16 * warp + lane % 16, page = task.page_of(key);
  const auto fetch = [&](int stage) {
    const int tile = key - 16 * warp - lane % 16;
    if (tile < task.split.length) fill(stages[stage], d, task.place_of(key, page));
    commit_copies();
    key += task.stride, page = task.page_of(key);
  };
#pragma unroll 1
  for (int stage = 0; stage < STAGES - 1; ++stage) fetch(stage);

  WarpRows mine;
#pragma unroll
  for (int c = 0; c < WIDTH / 16; ++c)
    for (int i = 0; i < 4; ++i) {
      const int r = row + i % 2 * 8, col = 16 * c + i / 2 * 8 + lane % 4 * 2;
      const bool inside = r < task.rows && col < SIZE;
      mine.q[c][i] = inside ? *reinterpret_cast<const uint32_t*>(task.query(r) + col) : 0;
    }
  const int limit[2] = {task.limit(row) - first, task.limit(row + 8) - first};

  for (int tile = task.begin, stage = 0; tile < task.split.length; tile += task.stride) {
    wait_for_copies<STAGES - 2>();
    __syncthreads();  // this tile has landed, and the one before it has been used
    fetch(stage == 0 ? STAGES - 1 : stage - 1);
    mine.attend(stages[stage], first, {limit[0] - tile, limit[1] - tile});
    stage = stage == STAGES - 1 ? 0 : stage + 1;
  }

  // Warps that have seen different keys merge their results, in the memory of the stages.
  task.bad = __syncthreads_or(task.bad);  // the stages are no longer in use
  const auto parts = reinterpret_cast<Partial(*)[ROWS][WIDTH / 2]>(stages);
#pragma unroll
  for (int r = 0; r < 2; ++r) {
    const float sum = warp_sum<4>(mine.softmax.sum[r]);
#pragma unroll
    for (int c = 0; c < CHUNKS; ++c)
      if (row + 8 * r < task.rows)
        parts[warp / ROW_WARPS][row + 8 * r][4 * c + lane % 4] = {
            mine.softmax.largest[r], sum, {mine.acc[4 * c + 2 * r], mine.acc[4 * c + 2 * r + 1]}};
  }
  __syncthreads();  // every warp's part is written
#pragma unroll 2
  for (int i = threadIdx.x; i < task.rows * WIDTH / 2; i += blockDim.x) {
    const int r = i / (WIDTH / 2), pair = i % (WIDTH / 2);
    if (2 * pair < SIZE)
      task.store(r, pair, merge_all(&parts[0][r][pair], KEY_WARPS, ROWS * WIDTH / 2, d.scale()));
  }
}
