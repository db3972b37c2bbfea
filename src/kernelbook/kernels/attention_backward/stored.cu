// Step: the formulas as they are written, with two queries x keys matrices for each head in global
// memory: the probabilities p, and the gradients ds of the scores.
#include "shape.cuh"

__device__ float dot(const Element* a, const Element* b, int size) {
  float sum = 0;
  for (int i = 0; i < size; ++i) sum += (float)a[i] * (float)b[i];
  return sum;
}

// A block for each query of each head. With the whole row at hand, it needs no logsumexp.
extern "C" __global__ void score_gradients(const Element* q, const Element* k, const Element* v,
                                           const Element* o, const Element* grad, float* p,
                                           float* ds, Shape s) {
  const size_t row = blockIdx.x, mine = row * s.size;
  const size_t first = row / s.queries / s.group * s.keys * s.size;
  k += first, v += first, p += row * s.keys, ds += row * s.keys;
  float largest = -FLT_MAX, sum = 0;
  for (size_t key = threadIdx.x; key < s.keys; key += blockDim.x) {
    const float score = dot(q + mine, k + key * s.size, s.size);
    p[key] = int(row % s.queries) >= s.first_query(key) ? score : -INFINITY;
    largest = fmaxf(largest, p[key]);
  }
  largest = block_max(largest);
  for (size_t key = threadIdx.x; key < s.keys; key += blockDim.x)
    sum += p[key] = expf((p[key] - largest) * s.scale);
  sum = block_sum(sum);
  const float delta = dot(grad + mine, o + mine, s.size);
  for (size_t key = threadIdx.x; key < s.keys; key += blockDim.x) {
    p[key] = sum == 0 ? 0 : p[key] / sum;  // a query may have no key to see
    ds[key] = p[key] * (dot(grad + mine, v + key * s.size, s.size) - delta);
  }
}

// dq = scale ds k. A block for each query, and a thread for each column.
extern "C" __global__ void query_gradients(const float* ds, const Element* k, Element* dq,
                                           Shape s) {
  const size_t row = blockIdx.x;
  k += row / s.queries / s.group * s.keys * s.size + threadIdx.x;
  float sum = 0;
  for (size_t key = 0; key < s.keys; ++key) sum += ds[row * s.keys + key] * (float)k[key * s.size];
  dq[row * s.size + threadIdx.x] = s.scale * sum;
}

// dk = scale dsᵀ q and dv = pᵀ grad. A block for each key, and a thread for each column.
extern "C" __global__ void key_gradients(const float* p, const float* ds, const Element* q,
                                         const Element* grad, Element* dk, Element* dv, Shape s) {
  const size_t rows = s.group * s.queries, first = blockIdx.x / s.keys * rows;
  const int key = blockIdx.x % s.keys, col = threadIdx.x;
  float dk_sum = 0, dv_sum = 0;
  for (size_t row = first; row < first + rows; ++row) {
    dk_sum += ds[row * s.keys + key] * (float)q[row * s.size + col];
    dv_sum += p[row * s.keys + key] * (float)grad[row * s.size + col];
  }
  dk[(size_t)blockIdx.x * s.size + col] = s.scale * dk_sum;
  dv[(size_t)blockIdx.x * s.size + col] = dv_sum;
}
