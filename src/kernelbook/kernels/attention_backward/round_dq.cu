// The launch after the tiles. It scales dq's sums, rounds them, and puts them in rows. A block
// takes 16 queries, and a thread what four lanes held: 8 columns of two queries that are 8 apart.
#include "common/pack.cuh"
#include "shape.cuh"

extern "C" __global__ void round_dq(const float* __restrict__ sums, Element* dq, Shape s) {
  const int band = gridDim.x - 1 - blockIdx.x;  // the last heads' sums are still in the L2 cache
  const int bands = s.bands(), head = band / bands, col = threadIdx.x / 8 * 8;
  float4 even[2], odd[2];
  const int top = band % bands * 16 + threadIdx.x % 8;
  for (int i = 0; i < 2; ++i) {
    even[i] = reinterpret_cast<const float4&>(sums[s.slot(head, top + 8 * i, col)]);
    odd[i] = reinterpret_cast<const float4&>(sums[s.slot(head, top + 8 * i, col + 1)]);
  }
  for (int i = 0; i < 2 && top + 8 * i < s.queries; ++i) {
    const float4 a = even[i], b = odd[i];
    Pack<Element, 8> row = {a.x, b.x, a.y, b.y, a.z, b.z, a.w, b.w};
    for (float& each : row.item) each *= s.scale;
    row.store(dq + ((size_t)head * s.queries + top + 8 * i) * s.size + col);
  }
}
