// Step: overlap each tile's epilogue with the next tile's mainloop. The finished tile waits in
// registers, rounded, and leaves a subtile at a time. The producer's warpgroup gives the registers.
// Needs: sm_90a
#include "common/dependent.cuh"
#include "common/epilogue.cuh"
#include "consumer.cuh"
#include "multicast.cuh"

#ifndef TILING  // the launcher's choice
#define TILING __half, __half, Major::N, 128, 256, 4, 2
#define C_ALIGNED true
#endif
using T = WgmmaTiling<TILING>;

// The subtiles that fit in 192 registers beside the accumulators: all, unless Results are 32-bit.
constexpr int ROOM = (4 * 192 - sizeof(Accumulators<T>)) / sizeof(Subtile<T>);
constexpr int SUBTILES = Subtile<T>::COUNT, KEPT = ROOM < SUBTILES ? ROOM : SUBTILES;

extern "C" __global__ void __launch_bounds__(T::THREADS, 1) __cluster_dims__(T::CLUSTER)
    deferred_store(const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b,
                   const __grid_constant__ TensorMap c_map, T::Result* c, int m, int n, int k,
                   bool read_once) {
  extern __shared__ SharedStorage<T, C_ALIGNED> shared[];
  Pipeline<T>& pipeline = shared->pipeline;
  const int warp = __shfl_sync(0xffffffff, threadIdx.x / 32, 0);
  if (threadIdx.x == 0) prefetch_map(a), prefetch_map(b), prefetch_map(c_map);
  pipeline.init();
  const ClusterTiles<T> tiles(m, n);

  // Three warpgroups start with 168 registers a thread, and 40 + 232 + 232 is no more in all.
  if (warp >= T::CONSUMERS / 32) {
    if (T::THREADS == 3 * 128) shrink_registers_to<40>();
    wait_for_previous_kernel();  // which may be making an aligned copy of A or B
    if (warp == T::CONSUMERS / 32 && is_elected()) produce(pipeline, a, b, tiles, k, read_once);
  } else {
    if (T::THREADS == 3 * 128) grow_registers_to<232>();
    auto& epilogue = shared->epilogues[warp];
    Consumer<T> consumer(pipeline, warp / 4);
    // Without TMA a store is slow, so the warpgroups take turns, and one is always multiplying.
    const int interval = k / (KEPT + 1), early = C_ALIGNED ? 0 : warp / 4 * interval / 2;
    Subtile<T> kept[KEPT];  // of the tile before this one,
    Corner finished;        // whose corner this is
    for (int t = tiles.first; t < tiles.count(); t += tiles.stride) {
      // The mainloop, in KEPT + 1 stretches, with one kept subtile stored between each two.
      Accumulators<T> acc;
      consumer.consume(acc, true);
      int k0 = T::BK;
#pragma unroll
      for (int i = 0; i < KEPT; ++i) {
#pragma unroll 1
        for (; k0 < (i + 1) * interval - early; k0 += T::BK) consumer.consume(acc, false);
        if (t != tiles.first) epilogue.store(c_map, {c, m, n}, finished, i, kept[i]);
      }
      finished = tiles[t];
      for (; k0 < k; k0 += T::BK) consumer.consume(acc, false);
      consumer.finish(acc);

      // Free the accumulators: store what cannot be kept, and round the rest.
#pragma unroll
      for (int i = KEPT; i < SUBTILES; ++i)
        epilogue.store(c_map, {c, m, n}, finished, i, Subtile<T>::round(acc, i));
#pragma unroll
      for (int i = 0; i < KEPT; ++i) kept[i] = Subtile<T>::round(acc, i);
    }
    // The last tile has no mainloop to hide behind.
#pragma unroll
    for (int i = 0; i < KEPT; ++i) epilogue.store(c_map, {c, m, n}, finished, i, kept[i]);
    epilogue.drain();
  }
}
