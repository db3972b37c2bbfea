// One block looks at every length and every page in use, and tells the host whether any is wrong.
extern "C" __global__ void __launch_bounds__(1024)
    screen_pages(const int* table, const int* lengths, int sequences, size_t columns, size_t pages,
                 int page_size, int longest, volatile uint64_t* any_wrong) {
  bool wrong = false;
  for (int s = threadIdx.y; s < sequences; s += blockDim.y) {
    const int length = lengths[s];
    wrong |= length < 0 || length > longest;
    const int used = wrong || !length ? 0 : (length - 1) / page_size + 1;
#pragma unroll 4
    for (int i = threadIdx.x; i < used; i += blockDim.x)
      wrong |= (size_t)table[s * columns + i] >= pages;  // as is a negative one, when unsigned
  }
  wrong = __syncthreads_or(wrong);
  if (threadIdx.x == 0 && threadIdx.y == 0) *any_wrong = wrong;  // in the host's memory
}
