// A few blocks only count, and each stores its own total in the host's memory, to be added there.
// They need no state and wait for nobody, so the host hears long before the packing could tell it.
#include "scan/prefix.cuh"

extern "C" __global__ void __launch_bounds__(1024)
    count_first(const float* __restrict__ in, volatile uint64_t* counts, int n) {
  int mine = 0;
#pragma unroll 8
  for (int i = blockIdx.x * 1024 + threadIdx.x; i < n; i += gridDim.x * 1024) mine += in[i] > 0;
  const int total = scan_warps(warp_sum(mine)).total;
  if (threadIdx.x == 0) counts[blockIdx.x] = total;
}
