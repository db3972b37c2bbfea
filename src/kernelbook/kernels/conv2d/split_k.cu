// Step: SGEMM's cp.async mainloop behind a loader of windows, in a tile that suits the shape. When
// there are too few tiles to go round, blockIdx.y gives each block a range of the taps.
// Needs: sm_80
#include "conv2d/split.cuh"
#include "sgemm/pipeline.cuh"

#ifndef TILING  // the launcher sets this: BM, BN, BK, TM, TN, STAGES, BLOCKS_PER_SM
#define TILING 64, 64, 8, 4, 8, 4, 4
#define PADDED true       // if not, every window lies inside x, and may have any size
#define STACKED false     // for fourier.cu: each blockIdx.z has a convolution of its own
#define ON_REQUEST false  // likewise: there is nothing to do unless *redo is set
#endif
using T = Tiling<TILING>;

// Bit i is set if place `first + i` is outside an axis of this extent. So is bit 15, always.
__device__ __forceinline__ unsigned outside_axis(int first, int extent) {
  const int before = min(max(-first, 0), 15), until = min(max(extent - first, 0), 15);
  return ((1u << before) - 1 | ~0u << until) & 0xffff;
}

// The filter in a column of the tile. If a thread cannot store its four columns at once, they are
// eight filters apart, so that neighbouring lanes store neighbouring floats.
constexpr int GAP = OUT_ALIGNED ? 1 : 8;
__device__ __forceinline__ int filter_in(int col) {
  return OUT_ALIGNED ? col : col / 32 * 32 + col % 4 * GAP + col % 32 / 4;
}

// from + index. Left to itself, the compiler would widen each index once, and keep two registers.
__device__ __forceinline__ const float* moved(const float* from, int index) {
  asm("mad.wide.s32 %0, %1, 4, %0;" : "+l"(from) : "r"(index));
  return from;
}

// Both operands are transposed on the way, a float at a time, so any number of channels will do.
// A thread copies one tap of each slice, for several pixels and several filters.
template <class T>
struct WindowLoader {
  static constexpr int BM = T::BM, BN = T::BN, BK = T::BK, ROWS = T::THREADS / BK;  // in one pass
  struct __align__(16) Slice {
    float a[BK][BM + 4], b[BK][BN + 4];
  };
  const int row = threadIdx.x / BK, first = threadIdx.x % BK;
  const Shape& shape;
  const float *x, *w;
  Tap tap, step;
  int k_left, corners[BM / ROWS], filters[BN / ROWS];
  unsigned outside[BM / ROWS];  // a bit for each of a window's rows and columns in the padding

  __device__ __forceinline__ WindowLoader(const float* x, const float* w, const Shape& shape,
                                          int pixel0, int filter0, int k_first, int k_end)
      : shape(shape), x(x), w(w + k_first + first), tap(Tap::number(shape, k_first + first)),
        step(Tap::number(shape, BK)), k_left(k_end - k_first) {
#pragma unroll
    for (int i = 0; i < BM / ROWS; ++i) {
      const Window window(shape, min(pixel0 + row + i * ROWS, shape.pixels() - 1));
      corners[i] = window.index(shape, Tap());
      outside[i] = outside_axis(window.top, shape.h) << 16 | outside_axis(window.left, shape.w);
    }
#pragma unroll
    for (int j = 0; j < BN / ROWS; ++j)
      filters[j] = min(filter0 + filter_in(row + j * ROWS), shape.k - 1) * shape.taps();
  }

  __device__ __forceinline__ void start_next(Slice& stage) {
    const bool more = first < k_left;
    const unsigned place = PADDED && more ? 0x10000 << tap.row | 1 << tap.col : ~0u;
    const float* from_x = x + ((tap.row * shape.w + tap.col) * shape.c + tap.channel);
#pragma unroll
    for (int i = 0; i < BM / ROWS; ++i)
      copy_async<4>(&stage.a[first][row + i * ROWS], moved(from_x, corners[i]),
                    PADDED ? !(outside[i] & place) : more);
#pragma unroll
    for (int j = 0; j < BN / ROWS; ++j)
      copy_async<4>(&stage.b[first][row + j * ROWS], moved(w, filters[j]), more);
    commit_copies();

    // Long addition, with carries. The loop in Tap::advance would put a branch in the mainloop.
    tap.channel += step.channel, tap.col += step.col, tap.row += step.row;
    if (tap.channel >= shape.c) tap.channel -= shape.c, ++tap.col;
    if (tap.col >= shape.s) tap.col -= shape.s, ++tap.row;
    w += BK, k_left -= BK;
  }
};

extern "C" __global__ void __launch_bounds__(T::THREADS, T::BLOCKS_PER_SM)
    split_k(const float* __restrict__ x, const float* __restrict__ w, float* __restrict__ out,
            const __grid_constant__ Shape shape, const void* redo) {
  let_next_kernel_start();
  if (STACKED || ON_REQUEST) wait_for_previous_kernel();
  if (ON_REQUEST && !*(const int*)redo) return;
  if (STACKED) {
    x += blockIdx.z * shape.n * shape.h * shape.w * shape.c;
    w += blockIdx.z * shape.k * shape.taps(), out += blockIdx.z * shape.pixels() * shape.k;
  }
  const unsigned across = (shape.k - 1u) / T::BN + 1;
  const int pixel0 = blockIdx.x / across * T::BM, filter0 = blockIdx.x % across * T::BN;
  const Range slices = this_split((shape.taps() - 1) / T::BK + 1);
  const int k_first = slices.first * T::BK, k_end = min(slices.end * T::BK, shape.taps());

  WarpTile<T::TM, T::TN> tile(T::BN);
  mainloop<true>(tile, WindowLoader<T>(x, w, shape, pixel0, filter0, k_first, k_end));
  const float one = shape.n > 0;  // as in implicit_gemm.cu
  const unsigned filter = filter0 + filter_in(tile.x);
  out = partial_result(out, shape);
#pragma unroll
  for (int i = 0; i < T::TM; ++i) {
    const unsigned pixel = pixel0 + tile.y + i / 4 * 16 + i % 4;
    float* to = out + (pixel * shape.k + filter);
    const int left = pixel < shape.pixels() ? shape.k - filter : 0;
#pragma unroll
    for (int j = 0; j < T::TN; j += 4) {
      const float* acc = &tile.acc[i][j];
      store_filters<GAP>(to + 8 * j, left - 8 * j,
                         {one * acc[0], one * acc[1], one * acc[2], one * acc[3]});
    }
  }
}
