// One thread's job: to decide what each step is, and to have TMA load it.
// Needs: sm_90a
#pragma once
#include "hopper_tiles.cuh"

// Announces a step, and loads its stage.
__device__ __forceinline__ void load_queries(Shared& shared, unsigned step, const Sweep& at,
                                             Arguments a) {
  const unsigned stage = step % STAGES;
  Barrier& landed = shared.landed[stage];
  shared.at(step) = at;
  if (at.steps == 0) return arrive(landed);
  const size_t first = (size_t)at.query_head * a.s.padded + at.query;
  arrive_expecting(landed, 2 * sizeof(shared.q[0]) + 3 * sizeof(shared.lse[0]));
  shared.q[stage].load(a.q, at.query_head, at.query, landed);
  shared.grad[stage].load(a.grad, at.query_head, at.query, landed);
  bulk_load(shared.base[stage], a.work.base + first, sizeof(shared.lse[0]), landed);
  bulk_load(shared.lse[stage], a.work.lse + first, sizeof(shared.lse[0]), landed);
  bulk_load(shared.delta[stage], a.work.delta + first, sizeof(shared.lse[0]), landed);
}

// Keys and values have only one place each. A sweep that starts at `step` can have its values once
// the consumers have finished the step before, and its keys once dq has too.
__device__ __forceinline__ void load_keys(Shared& shared, unsigned step, Arguments a) {
  const Sweep& at = shared.at(step);
  if (at.steps == 0) return;
  arrive_expecting(shared.keys_landed, sizeof(shared.k) + sizeof(shared.v));
  shared.v.load(a.v, at.head, at.key, shared.keys_landed);
  if (step > 0) wait_for_phase(shared.ds_read[(step - 1) % 2], (step - 1) / 2);
  shared.k.load(a.k, at.head, at.key, shared.keys_landed);
}

// Stays STAGES steps ahead of the consumers. `next_sweep` gives the number of the block's next.
template <class Next>
__device__ __forceinline__ void load(Shared& shared, Arguments a, Next next_sweep) {
  Sweep at(a.s, blockIdx.x, KEYS, QUERIES);
  bool has_more = true;
#pragma unroll 1
  for (unsigned step = 0;; ++step) {
    if (step >= STAGES) {
      wait_for_phase(shared.consumed[step % STAGES], step / STAGES - 1);
      const int left = shared.at(step - STAGES).steps;
      if (left == 0) return;
      if (left == 1) load_keys(shared, step - STAGES + 1, a);
    }
    while (at.steps == 0 && has_more) {  // a split may have no steps at all
      const int number = next_sweep();
      if (!(has_more = number < Sweep::count(a.s, KEYS))) break;
      at = Sweep(a.s, number, KEYS, QUERIES);
      // There is no room for these yet, but they can come as far as the L2 cache.
      for (int col = 0; col < SIZE; col += 64)
        tma_prefetch(a.k, at.head, at.key, col), tma_prefetch(a.v, at.head, at.key, col);
    }
    load_queries(shared, step, at, a);
    if (step == 0) load_keys(shared, 0, a);
    if (at.steps > 0) at = at.advanced(a.s);
  }
}
