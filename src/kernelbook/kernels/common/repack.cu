// Copies that put a matrix in the form that a fast kernel needs. Each writes a larger matrix,
// to_rows x to_cols, with zeros beyond the original. Only the elements' size matters.
#include "common/dependent.cuh"

#ifndef ITEM
#define ITEM uint16_t
#endif
constexpr int WIDTH = 16 / sizeof(ITEM);

struct alignas(16) Chunk {
  ITEM items[WIDTH];
};

// The 16 bytes that start at (row, col), however they are aligned.
__device__ __forceinline__ Chunk gather(const ITEM* __restrict__ from, int rows, int cols, int row,
                                        int col) {
  from += (size_t)row * cols + col;
  Chunk chunk = {};
  if (row >= rows) return chunk;
  if (col < WIDTH || col > cols - 2 * WIDTH) {  // near the row's ends, one element at a time
#pragma unroll
    for (int i = 0; i < WIDTH; ++i) chunk.items[i] = i < cols - col ? from[i] : 0;
    return chunk;
  }
  // Load the two aligned chunks that it straddles, and shift them by 8, by 4 and by 0 to 3 bytes.
  const unsigned offset = (uintptr_t)from % 16;
  const uint4* aligned = (const uint4*)((const char*)from - offset);
  const uint4 low = aligned[0], high = aligned[1];
  unsigned words[] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
  for (int i = 0; i < 6; ++i) words[i] = offset & 8 ? words[i + 2] : words[i];
  for (int i = 0; i < 5; ++i) words[i] = offset & 4 ? words[i + 1] : words[i];
  for (int i = 0; i < 4; ++i) words[i] = __funnelshift_r(words[i], words[i + 1], offset % 4 * 8);
  return __builtin_bit_cast(Chunk, uint4{words[0], words[1], words[2], words[3]});
}

// A second copy may be launched as a dependent of the first, to run beside it. It waits only at its
// end, so that whoever waits for the second has waited for both.
extern "C" __global__ void pad(const ITEM* __restrict__ from, int rows, int cols,
                               ITEM* __restrict__ to, int to_rows, int to_cols) {
  let_next_kernel_start();
  // From the end, so that the rows which the product needs first are the likeliest to be cached.
  const unsigned chunk = (gridDim.x - 1 - blockIdx.x) * blockDim.x + threadIdx.x;
  const unsigned chunks_in_row = to_cols / WIDTH;
  const int row = chunk / chunks_in_row, col = chunk % chunks_in_row * WIDTH;
  if (row < to_rows) ((Chunk*)to)[chunk] = gather(from, rows, cols, row, col);
  if (chunk == 0) wait_for_previous_kernel();
}

// A block of 256 threads turns a 64 x 64 tile in shared memory.
extern "C" __global__ void transpose_and_pad(const ITEM* __restrict__ from, int rows, int cols,
                                             ITEM* __restrict__ to, int to_rows, int to_cols) {
  constexpr int CHUNKS = 64 / WIDTH;  // in a row of the tile
  __shared__ ITEM tile[64][64 + 4 / sizeof(ITEM)];
  let_next_kernel_start();
  const int across = (to_cols + 63) / 64, x = threadIdx.x % CHUNKS * WIDTH;
  const int top = blockIdx.x / across * 64, left = blockIdx.x % across * 64;
#pragma unroll
  for (int i = 0; i < CHUNKS / 4; ++i) {
    const int y = (256 * i + threadIdx.x) / CHUNKS;
    const Chunk chunk = gather(from, rows, cols, left + y, top + x);
    for (int j = 0; j < WIDTH; ++j) tile[y][x + j] = chunk.items[j];
  }
  __syncthreads();
#pragma unroll
  for (int i = 0; i < CHUNKS / 4; ++i) {
    const int y = (256 * i + threadIdx.x) / CHUNKS;
    Chunk chunk;
    for (int j = 0; j < WIDTH; ++j) chunk.items[j] = tile[x + j][y];
    if (top + y < to_rows && left + x < to_cols)
      (Chunk&)to[(size_t)(top + y) * to_cols + left + x] = chunk;
  }
  if (blockIdx.x == 0) wait_for_previous_kernel();
}
