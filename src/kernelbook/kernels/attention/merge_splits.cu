// The second launch: a block merges one row's partial results. threadIdx.x is a pair of columns,
// and threadIdx.y deals out the splits, so that their loads are all in flight together.
#include "decoding.cuh"
#include "common/dependent.cuh"

extern "C" __global__ void __launch_bounds__(1024)
    merge_splits(const __grid_constant__ Decoding d) {
  __shared__ Partial parts[1024];
  const int sequence = blockIdx.x / (d.key_heads * d.rows);
  const int row = blockIdx.x % (d.key_heads * d.rows), pair = threadIdx.x, pairs = blockDim.x;
  const int first = d.plan ? d.first_split[sequence] : sequence * d.splits;
  const int count = d.plan ? d.first_split[sequence + 1] - first : d.splits;
  const float scale = d.scale();
  wait_for_previous_kernel();  // even with nothing to do, or the next launch could overtake it
  if (count == 1) return;  // its one block has written the output

  Partial mine = Partial::none();
  for (int base = threadIdx.y; base < count; base += 4 * blockDim.y) {
    float2 stats[4], acc[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int split = base + i * blockDim.y;
      const size_t at = d.row_number(first + split, row);
      stats[i] = split < count ? d.stats[at] : float2{LOWEST, 0};
      acc[i] = split < count ? d.accs[at * pairs + pair] : float2{};
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) mine.merge({stats[i].x, stats[i].y, acc[i]}, scale);
  }
  parts[threadIdx.y * pairs + pair] = mine;
  __syncthreads();  // every thread's share is written
  if (threadIdx.y == 0)
    d.write_output(blockIdx.x, pair, merge_all(parts + pair, blockDim.y, pairs, scale));
}
