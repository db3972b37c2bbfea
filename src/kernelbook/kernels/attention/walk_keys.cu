// Step: a block walks along the keys with an online softmax, for ROWS queries at once. A team of
// TEAM lanes takes a key and its value, with eight columns (16 bytes) for each lane.
#include "decoding.cuh"
#include "common/pack.cuh"
#include "common/warp.cuh"

#ifndef ROWS  // the launcher sets these
#define ROWS 1
#define TEAM 16
#endif
constexpr int THREADS = 128, TEAMS = THREADS / TEAM;
constexpr int KEYS = 4;  // that a team loads before it uses any

extern "C" __global__ void __launch_bounds__(THREADS)
    walk_keys(const __grid_constant__ Decoding d) {
  Task<ROWS, TEAMS * KEYS> task(d);
  if (task.split.count == 0) return;
  const int team = threadIdx.x / TEAM, col = threadIdx.x % TEAM * 8;
  const float scale = d.scale();

  Pack<Element, 8> q[ROWS] = {};
  float max[ROWS], sum[ROWS] = {}, acc[ROWS][8] = {};
  int limit[ROWS];
#pragma unroll
  for (int r = 0; r < ROWS; ++r) {
    if (r < task.rows && col < d.size) q[r].load(task.query(r) + col);
    max[r] = LOWEST, limit[r] = task.limit(r);
  }

  for (int tile = task.begin; tile < task.split.length; tile += task.stride) {
    uint4 k_bytes[KEYS] = {}, v_bytes[KEYS] = {};
#pragma unroll
    for (int i = 0; i < KEYS; ++i) {
      const int key = tile + i * TEAMS + team, place = task.place_of(key, task.page_of(key));
      if (place == task.NOWHERE || col >= d.size) continue;
      k_bytes[i] = __ldg(reinterpret_cast<const uint4*>(d.k + (size_t)place * d.size + col));
      v_bytes[i] = __ldg(reinterpret_cast<const uint4*>(d.v + (size_t)place * d.size + col));
    }
    using Eight = Pack<Element, 8>::Elements;
#pragma unroll
    for (int r = 0; r < ROWS; ++r) {
      float score[KEYS], top = max[r];
#pragma unroll
      for (int i = 0; i < KEYS; ++i) {
        const Eight k = __builtin_bit_cast(Eight, k_bytes[i]);
        float dot = 0;
        for (int c = 0; c < 8; ++c) dot += q[r].item[c] * (float)k.at[c];
        dot = warp_sum<TEAM>(dot);
        score[i] = tile + i * TEAMS + team < limit[r] ? dot : -INFINITY;
        top = fmaxf(top, score[i]);
      }
      const float rescale = power_of_two((max[r] - top) * scale);
      max[r] = top, sum[r] *= rescale;
      for (int c = 0; c < 8; ++c) acc[r][c] *= rescale;
#pragma unroll
      for (int i = 0; i < KEYS; ++i) {
        const Eight v = __builtin_bit_cast(Eight, v_bytes[i]);
        const float weight = power_of_two((score[i] - top) * scale);
        sum[r] += weight;
        for (int c = 0; c < 8; ++c) acc[r][c] += weight * (float)v.at[c];
      }
    }
  }

  // Each team has seen different keys, so their results are merged, a row at a time.
  __shared__ Partial parts[TEAMS][4 * TEAM];
#pragma unroll
  for (int r = 0; r < ROWS; ++r) {
    for (int c = 0; c < 8; c += 2)
      parts[team][(col + c) / 2] = {max[r], sum[r], {acc[r][c], acc[r][c + 1]}};
    task.bad = __syncthreads_or(task.bad);  // every team's part is written
    if (r < task.rows && threadIdx.x < d.size / 2)
      task.store(r, threadIdx.x, merge_all(&parts[0][threadIdx.x], TEAMS, 4 * TEAM, scale));
    __syncthreads();  // and read, so the next row may overwrite it
  }
}
