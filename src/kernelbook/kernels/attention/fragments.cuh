// Online softmax on tensor cores' accumulators. A warp has 16 queries, and a matrix of theirs is an
// array of 16 x 8 fragments. So a thread has parts of two rows, and shares each with three lanes.
#pragma once
#include "common/warp.cuh"
#include "query_tile.cuh"

// Where element i of a thread's array lies: in which of its two rows, and in which column.
__device__ constexpr int half_of(int i) { return i / 2 % 2; }
__device__ inline int column_of(int i) { return i / 4 * 8 + i % 2 + threadIdx.x % 4 * 2; }

// The query in that row, of the warp's 16.
__device__ inline int query_of(Rows rows, int half) {
  return rows.top + threadIdx.x % WARP_SIZE / 4 + 8 * half;
}

// Hides the keys that a query may not see, and those past the last.
template <int N>
__device__ __forceinline__ void mask(float (&s)[N], Shape shape, Rows rows, int first_key) {
#pragma unroll
  for (int i = 0; i < N; ++i) {
    const int seen = shape.keys_seen_by(query_of(rows, half_of(i))) - first_key - column_of(0);
    if (i / 4 * 8 + i % 2 >= seen) s[i] = -INFINITY;
  }
}

// Whether a tile of scores has any to hide. The warp's first query sees the fewest keys.
__device__ inline bool needs_mask(Shape shape, Rows rows, int first_key, int keys) {
  return first_key + keys > shape.keys_seen_by(rows.top);
}

// Two fragments of accumulators, rounded, are one fragment of an A. No number changes lane.
template <int N>
__device__ __forceinline__ void to_operand(uint32_t (&a)[N / 8][4], const float (&s)[N]) {
#pragma unroll
  for (int i = 0; i < N; i += 2) {
    const Pair<Element> pair = to_pair<Element>(s[i], s[i + 1]);
    a[i / 8][i / 2 % 4] = reinterpret_cast<const uint32_t&>(pair);
  }
}

__device__ __forceinline__ float power_of_two(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// The running maximum and sum of a thread's two rows. A weight is 2^((score - largest) * scale),
// and `largest` stays where it is until some weight would pass 2^SLACK.
template <int SLACK = 0>
struct OnlineSoftmax {
  float scale, slack = __fdividef(SLACK, scale);
  float largest[2] = {LOWEST, LOWEST}, offset[2] = {}, sum[2] = {}, factor[2];
  bool has_moved;

  __device__ explicit OnlineSoftmax(Shape shape) : scale(shape.scale() * 1.44269504f) {}

  // Moves the maximum to cover a tile of scores.
  template <int N>
  __device__ __forceinline__ void follow(float (&s)[N]) {
    float top[2] = {s[0], s[2]};
#pragma unroll
    for (int i = 0; i < N; ++i) top[half_of(i)] = fmaxf(top[half_of(i)], s[i]);
    const bool is_past = top[0] - largest[0] > slack || top[1] - largest[1] > slack;
    has_moved = !SLACK || __any_sync(ALL_LANES, is_past);
    if (!has_moved) return;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float before = largest[half];
      largest[half] = warp_reduce<4>(fmaxf(before, top[half]), Max());
      factor[half] = power_of_two((before - largest[half]) * scale);
      sum[half] *= factor[half];
      offset[half] = largest[half] * scale;
    }
    // Scaling the maximum here leaves one multiply-add for each score. But the product is rounded,
    // and a huge one's error would show in the weights. Then the subtraction must come first, for
    // this tile and for all that follow.
    if (__any_sync(ALL_LANES, fmaxf(fabsf(offset[0]), fabsf(offset[1])) > 1024)) {
#pragma unroll
      for (int i = 0; i < N; ++i) s[i] -= largest[half_of(i)];
      offset[0] = offset[1] = 0, slack = -INFINITY;
    }
  }

  // Turns those scores, or some of their fragments, into weights.
  template <int N>
  __device__ __forceinline__ void weigh(float (&s)[N]) {
#pragma unroll
    for (int i = 0; i < N; ++i) {
      s[i] = power_of_two(fmaf(s[i], scale, -offset[half_of(i)]));
      sum[half_of(i)] += s[i];  // this lane's part only, until the end
    }
  }

  // Brings the output of the earlier tiles to the new maximum.
  template <int N>
  __device__ __forceinline__ void rescale(float (&o)[N]) const {
    if (!has_moved) return;
#pragma unroll
    for (int i = 0; i < N; ++i) o[i] *= factor[half_of(i)];
  }

  // After the last tile: the division that softmax has put off.
  template <int N>
  __device__ __forceinline__ void finish(float (&o)[N], float* logsumexp, Shape shape, Rows rows) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float total = warp_sum<4>(sum[half]);
      factor[half] = inverse(total);
      if (logsumexp && threadIdx.x % 4 == 0 && query_of(rows, half) < shape.queries)
        logsumexp[rows.head * shape.queries + query_of(rows, half)] =
            (largest[half] * scale + __log2f(total)) * 0.693147181f;
    }
#pragma unroll
    for (int i = 0; i < N; ++i) o[i] *= factor[half_of(i)];
  }
};

// The simplest epilogue: from registers to global memory, two elements at a time.
template <int N>
__device__ __forceinline__ void store_rows(Element* out, const float (&o)[N], Shape shape,
                                           Rows rows) {
#pragma unroll
  for (int i = 0; i < N; i += 2) {
    const int query = query_of(rows, half_of(i));
    if (query < shape.queries && column_of(i) < shape.size)
      (Pair<Element>&)out[shape.query_row(rows.head, query) + column_of(i)] =
          to_pair<Element>(o[i], o[i + 1]);
  }
}
