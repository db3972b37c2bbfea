// Step: split k among the blocks of a cluster, which add up their accumulators through distributed
// shared memory. A block has one tile and a short life, so its start and its end are kept short.
// Needs: sm_90a
#include "common/cluster_sum.cuh"
#include "common/dependent.cuh"
#include "common/epilogue.cuh"
#include "consumer.cuh"

#ifndef TILING  // the launcher's choice
#define TILING __half, __half, Major::N, 64, 64, 12
#define SPLITS 2
#define C_ALIGNED true
#endif
#if SPLITS > 1
#define CLUSTERS __cluster_dims__(SPLITS)
#else
#define CLUSTERS
#endif
using T = WgmmaTiling<TILING>;
constexpr int WARPS = T::CONSUMERS / 32, THREADS = 32 * WARPS + 32;
constexpr int OWNED = (WARPS - 1) / SPLITS + 1;

struct Storage {
  Pipeline<T> pipeline;
  StagingBuffer<T> buffers[OWNED];
  Inbox<T, SPLITS> inboxes[OWNED];
};

constexpr int ROWS = T::SWAPPED ? T::BN : T::BM, COLS = T::SWAPPED ? T::BM : T::BN;  // in C

// A tile that hung over C's last row would be slow to load, and fall out of step with the rest. So
// none starts below this row, and the one above it leaves it the rows that they share.
__device__ __forceinline__ int lowest_start(int rows) { return max(rows - ROWS, 0); }

// Some 16 consecutive blocks share a path to the L2 cache, which merges reads of the same bytes. So
// they take a square of tiles: C is walked in groups of 4 rows, and the last group has up to 7.
__device__ __forceinline__ Corner own_tile(int m, int n) {
  const int rows = T::SWAPPED ? n : m, cols = T::SWAPPED ? m : n;
  const unsigned down = (rows - 1u) / ROWS + 1, across = (cols - 1u) / COLS + 1;
  const unsigned t = blockIdx.x / SPLITS, top = max(down / 4, 1u) * 4 - 4;  // of the last group
  const bool is_last = t >= top * across;
  const unsigned number = is_last ? t - top * across : t / 4, count = is_last ? down - top : across;
  const unsigned quotient = number / count, rest = number % count;  // one division serves both
  const int row = min(int(is_last ? top + rest : 4 * quotient + t % 4) * ROWS, lowest_start(rows));
  const int col = COLS * (is_last ? quotient : rest);
  return T::SWAPPED ? Corner{col, row} : Corner{row, col};
}

// The producer is one warp. `read_once` says that no block will come back for the factor B.
extern "C" CLUSTERS __global__ void __launch_bounds__(THREADS, 1)
    cluster_split(const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b,
                  T::Result* c, int m, int n, int k, bool read_once) {
  extern __shared__ Storage shared[];
  Pipeline<T>& pipeline = shared->pipeline;
  const int warp = __shfl_sync(0xffffffff, threadIdx.x / 32, 0);
  const int rank = blockIdx.x % SPLITS, slices = (k - 1u) / T::BK + 1;
  const int first = slices * rank / SPLITS, count = slices * (rank + 1) / SPLITS - first;
  const auto share_barriers = [] {
    if (SPLITS > 1) announce_barriers();  // the other blocks need not hear until they send
    sync_named(1, THREADS);
  };

  if (warp == WARPS) {
    const Corner tile = own_tile(m, n);
    const uint64_t for_a = cache_policy(read_once && T::SWAPPED);
    const uint64_t for_b = cache_policy(read_once && !T::SWAPPED);
    const auto load = [&](int s, int iter) {
      const int k0 = (first + iter) * T::BK;
      WgmmaStage<T>& stage = pipeline.stages[s];
      arrive_expecting(pipeline.full[s], sizeof(stage));
      for (int i = 0; i < T::BM / 64; ++i) {
        const Corner from = corner_in_a<T>(tile, i, k0);
        tma_load(stage.a[i], a, from.row, from.col, pipeline.full[s], for_a);
      }
      for (int j = 0; j < T::B_BOXES; ++j) {
        const Corner from = corner_in_b<T>(tile, j, k0);
        tma_load(stage.b[j], b, from.row, from.col, pipeline.full[s], for_b);
      }
    };
    wait_for_previous_kernel();  // which may be making an aligned copy of A or B
    if (is_elected()) {          // the first slice needs one barrier, and waits for no other
      init_barrier(pipeline.full[0], 1);
      fence_for_async();
      load(0, 0);
    }
    share_barriers();
    if (is_elected())
#pragma unroll 1
      for (int iter = 1; iter < count; ++iter) load(pipeline.acquire(iter), iter);
    return;
  }

  if (warp == 1 && is_elected()) prefetch_map(a), prefetch_map(b);
  if (warp == 0 && is_elected()) {
    for (auto& inbox : shared->inboxes) inbox.init();
    pipeline.init_barriers(1);
  }
  share_barriers();
  Corner tile = own_tile(m, n);
  asm volatile("" : "+r"(tile.row), "+r"(tile.col));  // now, while there is nothing else to do
  int& end = T::SWAPPED ? n : m;  // of the rows of C that this block stores
  if ((T::SWAPPED ? tile.col : tile.row) < lowest_start(end)) end = lowest_start(end);
  Accumulators<T> acc;
  Consumer<T> consumer(pipeline, warp / 4);
#pragma unroll 1
  for (int iter = 0; iter < count; ++iter) consumer.consume(acc, iter == 0);
  wait_for_accumulators(acc);
  if (!shared->inboxes[warp / SPLITS].gather(acc, rank, warp % SPLITS)) return;
  StagingBuffer<T>& buffer = shared->buffers[warp / SPLITS];
#pragma unroll
  for (int i = 0; i < Subtile<T>::COUNT; ++i) {
    buffer.fill(Subtile<T>::round(acc, i));
    __syncwarp();
    copy_out<C_ALIGNED>(buffer, {c, m, n}, tile, i);
    __syncwarp();
  }
}
