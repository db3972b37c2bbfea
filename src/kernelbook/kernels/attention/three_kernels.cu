// Step: the formula as it is written, with the queries x keys matrix of each head in global memory.
#include "common/warp.cuh"
#include "shape.cuh"

// S = Q Kᵀ, with a thread for each score.
extern "C" __global__ void scores(const Element* q, const Element* k, float* s, Shape shape) {
  const size_t i = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
  const int row = i / shape.keys, key = i % shape.keys;
  const int head = row / shape.queries, query = row % shape.queries;
  if (head >= shape.heads) return;
  q += shape.query_row(head, query), k += shape.key_row(head, key);
  float dot = 0;
  for (int d = 0; d < shape.size; ++d) dot += (float)q[d] * (float)k[d];
  s[i] = key < shape.keys_seen_by(query) ? dot : -INFINITY;
}

// P = softmax(S / √size) in place, with a block for each row. A row with no key becomes zeros.
extern "C" __global__ void weights(float* s, Shape shape) {
  const int keys = shape.keys;
  s += (size_t)blockIdx.x * keys;
  float largest = LOWEST, sum = 0;
  for (int j = threadIdx.x; j < keys; j += blockDim.x) largest = fmaxf(largest, s[j]);
  largest = block_max(largest);
  const auto weight = [&](int j) { return expf((s[j] - largest) * shape.scale()); };
  for (int j = threadIdx.x; j < keys; j += blockDim.x) sum += weight(j);
  sum = block_sum(sum);
  for (int j = threadIdx.x; j < keys; j += blockDim.x) s[j] = weight(j) * inverse(sum);
}

// O = P V, with a block for each query and a thread for each of its columns.
extern "C" __global__ void average(const float* p, const Element* v, Element* out, Shape shape) {
  p += (size_t)blockIdx.x * shape.keys;
  v += shape.key_row(blockIdx.x / shape.queries, 0) + threadIdx.x;
  float sum = 0;
  for (int j = 0; j < shape.keys; ++j) sum += p[j] * (float)v[(size_t)j * shape.size];
  out[(size_t)blockIdx.x * shape.size + threadIdx.x] = sum;
}
