// A ring of pipeline stages between one producer thread, which fills them, and the consumer
// warpgroups, which multiply them. Each side counts its own iterations, one for each slice.
// Iteration i uses stage i % STAGES, and is phase i / STAGES of that stage's two barriers.
// Needs: sm_90a
#pragma once
#include "common/wgmma_tile.cuh"

template <class T>
struct Pipeline {
  static constexpr int STAGES = T::STAGES, CLUSTER = T::CLUSTER;
  WgmmaStage<T> stages[STAGES];
  Barrier full[STAGES];   // the slice has landed: consumers may read
  Barrier empty[STAGES];  // every consumer warp has read it: the producer may overwrite

  // All of them, but for the first few `full` barriers if the producer sees to those itself.
  __device__ void init_barriers(int first_full = 0) {
    for (int i = 0; i < STAGES; ++i) {
      if (i >= first_full) init_barrier(full[i], 1);
      init_barrier(empty[i], CLUSTER * T::CONSUMERS / 32);
    }
    fence_for_async();
  }

  __device__ void init() {
    if (threadIdx.x == 0) init_barriers();
    // Nobody may use a barrier before it exists.
    CLUSTER > 1 ? publish_barriers_to_cluster() : __syncthreads();
  }

  // The producer waits for the stage's previous use to be over. On the first lap there is none.
  __device__ int acquire(unsigned iter) {
    wait_for_phase(empty[iter % STAGES], iter / STAGES - 1);
    return iter % STAGES;
  }

  // Each consumer warp reports once to every producer that writes to this block's stages.
  __device__ void release_stage(int s) {
    const int lane = threadIdx.x % 32;
    if (lane >= CLUSTER) return;
    CLUSTER > 1 ? arrive_in_block(empty[s], lane) : arrive(empty[s]);
  }
  __device__ void release(unsigned iter) { release_stage(iter % STAGES); }

  // Starts this slice's products before waiting for the last one's, so that the tensor cores
  // always have work queued. The stage that is released is therefore the one before.
  __device__ void consume(Accumulators<T>& acc, unsigned iter, bool first_slice) {
    wait_for_phase(full[iter % STAGES], iter / STAGES);
    start_products(acc, stages[iter % STAGES], first_slice);
    wait_for_products<1>();
    if (!first_slice) release(iter - 1);
  }

  // After a tile's last slice: the accumulators become readable, and its stage is released too.
  __device__ void finish(Accumulators<T>& acc, unsigned next_iter) {
    wait_for_accumulators(acc);
    release(next_iter - 1);
  }

  // The producer's side of one tile's mainloop.
  __device__ void load_tile(const TensorMap& a, const TensorMap& b, Corner tile, int k,
                            unsigned& iter) {
    for (int k0 = 0; k0 < k; k0 += T::BK) {
      const int s = acquire(iter++);
      load_slice(stages[s], full[s], a, b, tile, k0);
    }
  }

  // The consumers' side of it.
  __device__ void multiply_tile(Accumulators<T>& acc, int k, unsigned& iter) {
    for (int k0 = 0; k0 < k; k0 += T::BK) consume(acc, iter++, k0 == 0);
    finish(acc, iter);
  }
};
