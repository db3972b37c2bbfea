// Step: one kernel, in which a score is used as soon as it is made and is never stored.
// A warp owns one query and walks along the keys. Lane t holds columns t, t + 32, and so on.
#include "common/warp.cuh"
#include "shape.cuh"

extern "C" __global__ void online_softmax(const Element* q, const Element* k, const Element* v,
                                          Element* out, float* logsumexp, Shape shape) {
  constexpr int EACH = 256 / WARP_SIZE;
  const int row = blockIdx.x * blockDim.y + threadIdx.y, lane = threadIdx.x;
  const int head = row / shape.queries, query = row % shape.queries;
  if (head >= shape.heads) return;
  auto each_column = [&](auto visit) {
#pragma unroll
    for (int i = 0; i < EACH; ++i)
      if (lane + WARP_SIZE * i < shape.size) visit(i, lane + WARP_SIZE * i);
  };

  float mine[EACH] = {}, o[EACH] = {}, largest = LOWEST, sum = 0;
  each_column([&](int i, int d) { mine[i] = q[shape.query_row(head, query) + d]; });
  k += shape.key_row(head, 0), v += shape.key_row(head, 0);
  for (int key = 0; key < shape.keys; ++key, k += shape.size, v += shape.size) {
    float dot = 0;
    each_column([&](int i, int d) { dot += mine[i] * (float)k[d]; });
    dot = warp_sum(dot);
    const float score = key < shape.keys_seen_by(query) ? dot : -INFINITY;

    // sum and o are relative to the largest score so far. When that grows, they shrink to match.
    const float before = largest;
    largest = fmaxf(largest, score);
    const float factor = __expf((before - largest) * shape.scale());
    const float weight = __expf((score - largest) * shape.scale());
    sum = sum * factor + weight;
    each_column([&](int i, int d) { o[i] = o[i] * factor + weight * (float)v[d]; });
  }
  each_column([&](int i, int d) { out[shape.query_row(head, query) + d] = o[i] * inverse(sum); });
  if (logsumexp && lane == 0) logsumexp[row] = largest * shape.scale() + logf(sum);
}
