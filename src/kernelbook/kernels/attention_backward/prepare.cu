// The launch before the tiles. For each query it finds delta, the dot product of o and grad, turns
// logsumexp to base 2, and clears dq's sums. A block takes 32 queries.
#include "common/pack.cuh"
#include "renormalize.cuh"

extern "C" __global__ void __launch_bounds__(256)
    prepare(const Element* q, const Element* k, const Element* __restrict__ o,
            const Element* __restrict__ grad, const float* __restrict__ logsumexp, Workspace work,
            Shape s) {
  const size_t first = 32 * (size_t)blockIdx.x;
  const int blocks = s.padded / 32, head = blockIdx.x / blocks, top = blockIdx.x % blocks * 32;
  const size_t top_row = (size_t)head * s.queries + top;
  const int queries = min(s.queries - top, 32);
  const int of_eight = threadIdx.x / 8, of_four = threadIdx.x / 4;  // a query for so many threads
  const float lse = of_four < queries ? logsumexp[top_row + of_four] : -INFINITY;

  float delta = 0;
  if (of_eight < queries)
    for (int col = threadIdx.x % 8 * 8; col < s.size; col += 64) {
      Pack<Element, 8> a, b;
      a.load(o + (top_row + of_eight) * s.size + col);
      b.load(grad + (top_row + of_eight) * s.size + col);
      for (int i = 0; i < 8; ++i) delta += a.item[i] * b.item[i];
    }
  delta = warp_sum<8>(delta);
  if (threadIdx.x % 8 == 0) work.delta[first + of_eight] = delta;

  if (blockIdx.x + threadIdx.x == 0) *work.claimed = 0;
  float* sums = work.dq_sums + s.fragment(head, top, 0);
  for (int i = 4 * threadIdx.x; i < min(16 * s.bands() - top, 32) * s.size; i += 4 * blockDim.x)
    (float4&)sums[i] = {};

  // Subtracting +infinity makes every probability 0, for padding and for a query with no key.
  float2 both = {0, lse == -INFINITY ? INFINITY : lse * LOG2_E};
  const bool is_huge = lse != -INFINITY && fabsf(lse) > HUGE_LOGSUMEXP;
  if (__any_sync(ALL_LANES, is_huge)) {
    const float2 again = renormalize(q, k, head, top + of_four, s);
    if (is_huge) both = again;
  }
  if (of_four < 32 && threadIdx.x % 4 == 0)
    work.base[first + of_four] = both.x, work.lse[first + of_four] = both.y;
}
