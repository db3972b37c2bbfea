// The producer of a block in a cluster. The cluster's tiles lie one above another, so they need
// the same slices of B. Each producer fetches a share of B's boxes, and TMA delivers them to all.
// Needs: sm_90a
#pragma once
#include "common/tma_pipeline.cuh"

// The tiles of this block. Consecutive blocks form a cluster, which takes a stack of tiles at once.
// Below the stacks there may be rows whose tiles are paired side by side, and share A instead.
template <class T>
struct ClusterTiles {
  static constexpr int CLUSTER = T::CLUSTER, BM = T::BM, BN = T::BN;
  static_assert(CLUSTER <= 2);
  TileOrder<CLUSTER * BM, BN> stacks;
  int pairs, pairs_across = (stacks.across + 1) / 2;
  int rank = blockIdx.x % CLUSTER, first = blockIdx.x / CLUSTER, stride = gridDim.x / CLUSTER;

  __device__ ClusterTiles(int m, int n) : stacks(m, n) {
    const int rows = (m - 1) / BM + 1;
    // With the operands swapped and only a few tiles across, A is by far the larger one to fetch.
    const bool all_pairs = T::SWAPPED && CLUSTER > 1 && stacks.across % 2 == 0 && stacks.across < 8;
    stacks.down = all_pairs ? 0 : rows / CLUSTER;
    pairs = (rows - stacks.down * CLUSTER) * pairs_across;
  }
  __device__ int count() const { return stacks.count() + pairs; }
  // The stacks are numbered first, and then the pairs. But in a later wave a pair would fetch its
  // columns of B again, so it takes its turn beside the last group's stacks in those columns.
  __device__ int number(int turn) const {
    if (T::SWAPPED || !pairs || !stacks.down || count() <= stride) return turn;
    const int top = (stacks.down - 1) / stacks.group * stacks.group;
    const int within = turn - top * stacks.across, period = 1 + 2 * (stacks.down - top);
    if (within < 0) return turn;
    return within % period ? turn - within / period - 1 : stacks.count() + within / period;
  }
  __device__ bool is_stack(int turn) const { return number(turn) < stacks.count(); }
  __device__ Corner operator[](int turn) const {
    const int t = number(turn);
    if (t < stacks.count()) return {stacks[t].row + rank * BM, stacks[t].col};
    const int pair = t - stacks.count();
    const int row = stacks.down * CLUSTER + pair / pairs_across;
    return {row * BM, (pair % pairs_across * 2 + rank) * BN};
  }
};

// `read_once` says that no block will come back for the factor B, so the L2 cache need not keep it.
template <class T>
__device__ __forceinline__ void produce(Pipeline<T>& pipeline, const TensorMap& a,
                                        const TensorMap& b, const ClusterTiles<T>& tiles, int k,
                                        bool read_once = false) {
  const int slices = (k - 1) / T::BK + 1;
  const uint64_t for_a = cache_policy(read_once && T::SWAPPED);
  const uint64_t for_b = cache_policy(read_once && !T::SWAPPED);
  unsigned iter = 0;
  for (int t = tiles.first; t < tiles.count(); t += tiles.stride) {
    const Corner tile = tiles[t];
    const bool shares_a = !tiles.is_stack(t), shares_b = T::CLUSTER > 1 && !shares_a;
    // Every other tile takes k backwards, and so starts with slices that are still in the L2 cache.
    const bool backwards = t / tiles.stride % 2;
    for (int slice = 0; slice < slices; ++slice) {
      const int k0 = T::BK * (backwards ? slices - 1 - slice : slice);
      const int s = pipeline.acquire(iter++);  // now free in every block of the cluster
      WgmmaStage<T>& stage = pipeline.stages[s];
      Barrier& landed = pipeline.full[s];
      arrive_expecting(landed, sizeof(stage));  // whichever producer asks for the bytes
      for (int i = 0; i < T::BM / 64; ++i) {
        const Corner from = corner_in_a<T>(tile, i, k0);
        if (!shares_a) tma_load(stage.a[i], a, from.row, from.col, landed, for_a);
        else if (i % T::CLUSTER == tiles.rank)
          tma_multicast<T::CLUSTER>(stage.a[i], a, from.row, from.col, landed, for_a);
      }
      for (int j = 0; j < T::B_BOXES; ++j) {
        const Corner from = corner_in_b<T>(tile, j, k0);
        if (!shares_b) tma_load(stage.b[j], b, from.row, from.col, landed, for_b);
        else if (j % T::CLUSTER == tiles.rank)
          tma_multicast<T::CLUSTER>(stage.b[j], b, from.row, from.col, landed, for_b);
      }
    }
  }
  // Other blocks arrive at this one's barriers, which must outlive the last of those arrivals.
  if (T::CLUSTER > 1)
    for (int i = 0; i < T::STAGES; ++i) pipeline.acquire(iter++);
}
