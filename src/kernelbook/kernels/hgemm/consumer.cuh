// A consumer warp's side of the pipeline, with the least work between a slice's landing and its
// first wgmma. It counts stages and phases where Pipeline divides, and makes its descriptors once.
// Needs: sm_90a
#pragma once
#include "common/tma_pipeline.cuh"

template <class T>
struct Consumer {
  Pipeline<T>& pipeline;
  uint64_t a, b;  // the descriptors of stage 0
  int stage = 0, phase = 0, previous = 0;

  __device__ Consumer(Pipeline<T>& pipeline, int warpgroup)
      : pipeline(pipeline),
        a(describe(pipeline.stages->a[warpgroup])),
        b(describe(pipeline.stages->b, sizeof(pipeline.stages->b[0]))) {}

  __device__ __forceinline__ void consume(Accumulators<T>& acc, bool first_slice) {
    wait_for_phase(pipeline.full[stage], phase);
    const unsigned offset = stage * (sizeof(WgmmaStage<T>) / 16);
    start_products<T>(acc, advanced(a, offset), advanced(b, offset), first_slice);
    wait_for_products<1>();
    if (!first_slice) pipeline.release_stage(previous);
    previous = stage;
    if (++stage == T::STAGES) stage = 0, ++phase;
  }

  __device__ __forceinline__ void finish(Accumulators<T>& acc) {
    wait_for_accumulators(acc);
    pipeline.release_stage(previous);
  }
};
