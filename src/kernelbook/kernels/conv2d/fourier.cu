// Step: after a Fourier transform, a window of any size costs one complex product for each
// frequency. These kernels transform tiles of N x N pixels, there and back. Between them, split_k
// sums over the channels, in a matrix product for each frequency.
#include "common/dependent.cuh"
#include "common/warp.cuh"
#include "conv2d/fft.cuh"
#include "conv2d/shape.cuh"

#ifndef SIDE  // the launcher's choice
#define SIDE 12
#endif
// A block transforms PLANES planes, each of which is one channel of one tile. A real plane's
// spectrum is symmetric, so only COLS of its columns are kept, and threadIdx.y has one of them.
constexpr int N = SIDE, COLS = N / 2 + 1, PLANES = 16;
// After the frequencies comes one more point, the plane's energy, from which errors are estimated.
constexpr int ENERGY = N * COLS;

struct Shared {
  Complex between[N][COLS][PLANES];  // transformed along one axis
  float energies[N / 2][PLANES];     // of each pair of rows

  __device__ float energy() const {
    float sum = 0;
    for (auto& pair : energies) sum += pair[threadIdx.x];
    return sum;
  }
};
extern __shared__ Shared shared[];

// The first output of a tile. Those whose windows would wrap round belong to the next tile.
__device__ __forceinline__ Window tile_corner(const Shape& shape, unsigned tile) {
  const unsigned rows = N + 1 - shape.r, down = (shape.p - 1) / rows + 1;
  const unsigned cols = N + 1 - shape.s, across = (shape.q - 1) / cols + 1;
  Window corner;
  corner.image = tile / across / down;
  corner.top = tile / across % down * rows, corner.left = tile % across * cols;
  return corner;
}

// The first blocks take the tiles, and the others the filters. At each point a filter is a row of
// reals and then imaginaries. A tile is two rows, whose dot products with that are the two parts of
// a complex sum.
extern "C" __global__ void __launch_bounds__(PLANES * COLS, 2)
    to_frequencies(const float* __restrict__ x, const float* __restrict__ w,
                   float* __restrict__ pixels, float* __restrict__ filters, Shape shape,
                   int tiles) {
  let_next_kernel_start();
  const int lane = threadIdx.x, y = threadIdx.y, c = shape.c;
  const int tile_blocks = (tiles * c - 1) / PLANES + 1;
  const bool is_tile = blockIdx.x < tile_blocks;
  const unsigned plane = (blockIdx.x - !is_tile * tile_blocks) * PLANES + lane, which = plane / c;
  Window corner = tile_corner(shape, which).moved(-shape.padding, -shape.padding);
  if (!is_tile) {  // the filters are images too
    shape.n = shape.k, shape.h = shape.r, shape.w = shape.s, x = w;
    corner.image = which, corner.top = corner.left = 0;
  }

  Complex z[N];
  if (y < N / 2) {  // two real rows go through one transform, as its real and imaginary parts
    const auto pixel = [&](int row, int col) {
      const Window at = corner.moved(row, col);
      return at.has(shape, Tap()) ? x[at.index(shape, {0, 0, int(plane % c)})] : 0;
    };
    float energy = 1e-30f;  // for whatever underflows
#pragma unroll
    for (int i = 0; i < N; ++i) z[i] = {pixel(2 * y, i), pixel(2 * y + 1, i)};
#pragma unroll
    for (int i = 0; i < N; ++i) energy += z[i].energy();
    shared->energies[y][lane] = energy;
    fft<-1>(z);
#pragma unroll
    for (int i = 0; i < COLS; ++i) {  // symmetry tells them apart, at twice their size
      const Complex a = z[i], b = z[(N - i) % N];
      shared->between[2 * y][i][lane] = {a.re + b.re, a.im - b.im};
      shared->between[2 * y + 1][i][lane] = {a.im + b.im, b.re - a.re};
    }
  }
  __syncthreads();  // every row is transformed
  if (corner.image >= shape.n) return;

#pragma unroll
  for (int i = 0; i < N; ++i) z[i] = shared->between[i][y][lane];
  fft<-1>(z);
  const int each = is_tile ? 4 * c : 2 * c, pitch = each * (is_tile ? tiles : shape.k);
  float* const first = (is_tile ? pixels : filters) + (which * each + plane % c);
  const auto store = [&](int point, Complex value) {
    float* to = first + point * pitch;
    to[0] = value.re, to[c] = value.im;
    if (is_tile) to[2 * c] = value.im, to[3 * c] = -value.re;
  };
#pragma unroll
  for (int i = 0; i < N; ++i) store(y * N + i, z[i]);
  if (y == 0) store(ENERGY, {shared->energy(), 0});
}

// The same steps backwards. A plane's rounding errors are spread over all of it, in proportion to
// its size: the root mean square of its outputs, or what that would be if no terms cancelled.
extern "C" __global__ void __launch_bounds__(PLANES * COLS, 2)
    from_frequencies(const float* sums, float* __restrict__ out,
                     unsigned* __restrict__ sizes, Shape shape, int tiles) {
  const int lane = threadIdx.x, y = threadIdx.y, k = shape.k;
  const unsigned plane = min(blockIdx.x * PLANES + lane, tiles * k - 1);
  const bool is_spare = plane < blockIdx.x * PLANES + lane;
  let_next_kernel_start(), wait_for_previous_kernel();
  sums += plane / k * 2 * k + plane % k;
  Complex z[N];
#pragma unroll
  for (int i = 0; i < N; ++i) {
    const float* from = sums + (y * N + i) * tiles * 2 * k;
    z[i] = {from[0], from[k]};
  }
  const float expected = sums[ENERGY * tiles * 2 * k];
  fft<1>(z);
#pragma unroll
  for (int i = 0; i < N; ++i) shared->between[i][y][lane] = z[i];
  __syncthreads();  // every column is transformed

  if (y < N / 2) {
#pragma unroll
    for (int i = 0; i < COLS; ++i) {
      const Complex a = shared->between[2 * y][i][lane], b = shared->between[2 * y + 1][i][lane];
      z[i] = {a.re - b.im, a.im + b.re}, z[(N - i) % N] = {a.re + b.im, b.re - a.im};
    }
    fft<1>(z);
    const Window at = tile_corner(shape, plane / k).moved(2 * y, 0);
    const int rows = is_spare ? 0 : min(shape.p - at.top, N + 1 - shape.r - 2 * y);
    const int cols = min(shape.q - at.left, N + 1 - shape.s);
    out += ((at.image * shape.p + at.top) * shape.q + at.left) * k + plane % k;
    float energy = 0;
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const Complex two = {z[i].re * (0.25f / N / N), z[i].im * (0.25f / N / N)};
      if (i < cols && rows > 0) out[i * k] = two.re;
      if (i < cols && rows > 1) out[(shape.q + i) * k] = two.im;
      energy += two.energy();
    }
    shared->energies[y][lane] = energy;
  }
  __syncthreads();  // the energies are there
  // As integers, positive floats keep their order, and NaN is the largest.
  const auto size = [](float energy) { return __float_as_uint(sqrtf(energy + 1e-30f) / N); };
  if (y == 0) {
    unsigned most = max(size(expected), size(shared->energy()));
    for (int other = PLANES / 2; other; other /= 2)
      most = max(most, __shfl_xor_sync(~0u >> 32 - PLANES, most, other));
    if (lane == 0) sizes[blockIdx.x] = most;
  }
}

// Asks for the convolution to be redone, unless most of a sample of the outputs are at least
// 1 / `slack` of every plane's size. Huge outputs may come of a mask, and so excuse nothing.
extern "C" __global__ void __launch_bounds__(1024)
    judge(const float* out, unsigned outputs, const unsigned* sizes, int count, float slack,
          int* redo) {
  let_next_kernel_start(), wait_for_previous_kernel();
  const float sample = fabsf(out[__umulhi(threadIdx.x * 0x9E3779B9u, outputs)]);
  unsigned most = 0;
  for (int i = threadIdx.x; i < count; i += 1024) most = max(most, sizes[i]);
  const float size = block_max(__uint_as_float(most));
  const int large = __syncthreads_count(slack * sample >= size);
  const int huge = __syncthreads_count(sample >= 256);
  if (threadIdx.x == 0) *redo = large < 512 || huge > 384;
}
