// A warpgroup that owns 64 keys. It recomputes their p and ds, and adds up their dk and dv.
// Needs: sm_90a
#pragma once
#include "hopper_tiles.cuh"

// Starts the dot products of 64 rows of `a` with every row of `b`.
__device__ __forceinline__ void start_dots(float (&acc)[QUERIES / 2], const Tile<KEYS>& a, int row,
                                           const Tile<QUERIES>& b, bool add) {
  begin_products();
#pragma unroll
  for (int col = 0; col < SIZE; col += 16)
    wgmma<Element, QUERIES, true>(acc, a.from(row, col), b.from(0, col), add || col > 0);
  commit_products();
}

// Starts adding up the rows of `b`, with weights that are in registers. One wgmma must fit in the
// 128 registers that a thread starts with, so a wide head takes two.
template <int COUNT>
__device__ __forceinline__ void start_sums(float (&acc)[COUNT],
                                           uint32_t (&weights)[QUERIES / 16][4],
                                           const Tile<QUERIES>& b) {
  pin(weights);
  begin_products();
#pragma unroll
  for (int i = 0; i < QUERIES / 16; ++i) {
    constexpr int N = SIZE < 128 ? SIZE : 128, REST = 2 * COUNT - N;
    wgmma<Element, N, false>((float(&)[N / 2])acc, weights[i], b.from(16 * i, 0), true);
    if constexpr (REST > 0)
      wgmma<Element, REST, false>((float(&)[REST / 2])acc[N / 2], weights[i], b.from(16 * i, N),
                                  true);
  }
  commit_products();
}

// `row` is the warpgroup's first in the tile of keys. Registers hold both dv and dk of heads up to
// 128 wide. For wider ones the two warpgroups have the same keys, and each makes only one.
template <bool DV, bool DK>
__device__ __forceinline__ void consume(Shared& shared, int row, Arguments a) {
  const int warp_row = row + uniform(threadIdx.x / 32 % 4 * 16);
  for (unsigned step = 0, sweep = 0;; ++sweep) {
    wait_for_phase(shared.landed[step % STAGES], step / STAGES);  // the loader has announced it
    const unsigned end = step + uniform(shared.at(step).steps);
    if (end == step) {  // the third warpgroup hears of the end as it would of a step
      wait_for_phase(shared.ds_read[step % 2], step / 2 - 1);
      return arrive(shared.consumed[step % STAGES]);
    }
    float dv[SIZE / 2] = {}, dk[SIZE / 2] = {};
    if (DV) pin(dv);
    if (DK) pin(dk);
    wait_for_phase(shared.keys_landed, sweep);

    for (; step != end; ++step) {
      const unsigned stage = step % STAGES;
      float p[QUERIES / 2], ds[QUERIES / 2];
      uint32_t p_rounded[QUERIES / 16][4], ds_rounded[QUERIES / 16][4];
      wait_for_phase(shared.landed[stage], step / STAGES);
      start_masked(p, a.s, shared.at(step).key + warp_row, shared.at(step).query);
      pin(p);
      start_dots(p, shared.k, row, shared.q[stage], true);
      const bool is_huge = has_bases<QUERIES>(shared.base[stage]);  // while the product runs
      wait_for_phase(shared.ds_read[step % 2], step / 2 - 1);  // this step's buffer is free
      wait_for_accumulators(p);
      if (is_huge) subtract_bases(p, shared.base[stage]);
      to_probabilities(p, shared.lse[stage], a.s);

      if (DK) {  // dp comes only now, so that it can have the scores' accumulators
        pin(p);
        start_dots(ds, shared.v, row, shared.grad[stage], false);
        wait_for_accumulators(ds);
        to_score_gradients(ds, p, shared.delta[stage]);
        to_operands(ds_rounded, ds);
        shared.ds[step % 2].write(warp_row, ds_rounded);
      }
      to_operands(p_rounded, p);
      if (DV) start_sums(dv, p_rounded, shared.grad[stage]);
      if (DK) start_sums(dk, ds_rounded, shared.q[stage]);
      wait_for_products<0>();
      fence_for_async();  // dq's wgmma is to read ds. Ahead of the wait, this crashes ptxas 12.9
      arrive(shared.consumed[stage]);
    }

    const Sweep done = shared.at(step - 1);
    if (DV) pin(dv), store_rows(a.dv, a.work.dv_parts, a.s, done, warp_row, 0, 1, dv);
    if (DK) pin(dk), store_rows(a.dk, a.work.dk_parts, a.s, done, warp_row, 0, a.s.scale, dk);
  }
}
