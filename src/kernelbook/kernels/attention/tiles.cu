// Step: a block brings 32 keys and values into shared memory, and all its queries use them.
// A warp owns ROWS queries. For the scores lane t takes key t, and for the output it takes the
// pairs of columns t, t + 32, and so on. The maximum moves once for each tile, not for each key.
#include "common/warp.cuh"
#include "query_tile.cuh"

constexpr int WARPS = 4, BN = WARP_SIZE, PAIRS = (D + 63) / 64, ROWS = D > 128 ? 4 : 8;

// Copies tokens, of which `count` exist, as floats. Each thread takes two columns at a time.
template <int TOKENS, int WIDTH>
__device__ void fill(float (&to)[TOKENS][WIDTH], const Element* from, int count, int size) {
  for (int i = threadIdx.x; i < TOKENS * D / 2; i += blockDim.x) {
    const int row = i / (D / 2), col = i % (D / 2) * 2;
    const bool exists = row < count && col < size;
    (float2&)to[row][col] = exists ? to_floats((Pair<Element>&)from[row * size + col]) : float2{};
  }
}

struct alignas(16) Shared {
  float q[WARPS * ROWS][D];
  float kv[BN][D + 4];  // keys, then values. Padded, so that a column is spread over the banks
};

extern "C" __global__ void __launch_bounds__(WARPS* WARP_SIZE)
    tiles(const Element* q, const Element* k, const Element* v, Element* out, float* logsumexp,
          Shape shape) {
  extern __shared__ Shared shared[];
  const int lane = threadIdx.x % WARP_SIZE, first = threadIdx.x / WARP_SIZE * ROWS;
  const auto [head, top] = query_tile(shape, blockIdx.x, WARPS * ROWS);
  fill(shared->q, q + shape.query_row(head, top), shape.queries - top, shape.size);
  float largest[ROWS], sum[ROWS] = {};
  float2 o[ROWS][PAIRS] = {};
  for (float& each : largest) each = LOWEST;

  for (int key = 0; key < shape.keys; key += BN) {
    fill(shared->kv, k + shape.key_row(head, key), shape.keys - key, shape.size);
    __syncthreads();  // the keys are there
    float s[ROWS] = {};
    for (int d = 0; d < D; d += 4) {
      const float4 b = (float4&)shared->kv[lane][d];
      for (int r = 0; r < ROWS; ++r) {
        const float4 a = (float4&)shared->q[first + r][d];
        s[r] += a.x * b.x, s[r] += a.y * b.y, s[r] += a.z * b.z, s[r] += a.w * b.w;
      }
    }
    __syncthreads();  // and have been read
    fill(shared->kv, v + shape.key_row(head, key), shape.keys - key, shape.size);
#pragma unroll
    for (int r = 0; r < ROWS; ++r) {
      const bool is_seen = key + lane < shape.keys_seen_by(top + first + r);
      const float score = is_seen ? s[r] : -INFINITY, before = largest[r];
      largest[r] = fmaxf(before, warp_max(score));
      const float factor = __expf((before - largest[r]) * shape.scale());
      s[r] = __expf((score - largest[r]) * shape.scale());
      sum[r] = sum[r] * factor + s[r];  // this lane's part only, until the end
      for (float2& each : o[r]) each.x *= factor, each.y *= factor;
    }
    __syncthreads();  // the values are there
    for (int j = 0; j < BN; ++j) {
      float2 value[PAIRS];
      for (int i = 0; i < PAIRS; ++i) value[i] = (float2&)shared->kv[j][(64 * i + 2 * lane) % D];
#pragma unroll
      for (int r = 0; r < ROWS; ++r) {
        const float weight = __shfl_sync(ALL_LANES, s[r], j);
        for (int i = 0; i < PAIRS; ++i)
          o[r][i].x += weight * value[i].x, o[r][i].y += weight * value[i].y;
      }
    }
    __syncthreads();  // and have been read
  }

#pragma unroll
  for (int r = 0; r < ROWS; ++r) {
    const int query = top + first + r;
    const float total = warp_sum(sum[r]), scale = inverse(total);
    if (query >= shape.queries) break;
    for (int i = 0; i < PAIRS; ++i)
      if (const int col = 64 * i + 2 * lane; col < shape.size)
        (Pair<Element>&)out[shape.query_row(head, query) + col] =
            to_pair<Element>(o[r][i].x * scale, o[r][i].y * scale);
    if (logsumexp && lane == 0)
      logsumexp[head * shape.queries + query] = largest[r] * shape.scale() + logf(total);
  }
}
