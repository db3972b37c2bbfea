// One block looks at every label, and tells the host whether any is wrong.
#include "cross_entropy/outcome.cuh"

extern "C" __global__ void __launch_bounds__(1024)
    screen_labels(const LABEL* labels, size_t rows, int cols, volatile uint64_t* any_wrong) {
  bool wrong = false;
#pragma unroll 4
  for (size_t row = threadIdx.x; row < rows; row += 1024) {
    const LABEL label = labels[row];
    wrong |= !in_vocabulary(label, cols) && label != IGNORED;
  }
  wrong = __syncthreads_or(wrong);
  if (threadIdx.x == 0) *any_wrong = wrong;  // this word is in the host's memory
}
