// Step: load a run of pixels once for a whole row of the filter. The next tap along wants the same
// run, one pixel on, which to wgmma is only another start address. The operands also change
// places: a warpgroup has 64 filters, so that the pixels get the side whose length is free.
// Needs: sm_90a
#include "common/element.cuh"
#include "common/wgmma.cuh"
#include "conv2d/split.cuh"
#include "conv2d/tma_windows.cuh"

#ifndef TILING  // the launcher's choice
#define TILING 256, 128, 1, 3, 64, 2, 8
#define SHORT_STEPS 4
#define RESULT __half
#define AFTER_COPY false  // whether this may start while the channels are still being padded
#endif
constexpr int CHOICES[] = {TILING};
constexpr int PIXELS = CHOICES[0], FILTERS = CHOICES[1], BLOCKS_PER_SM = CHOICES[2];
constexpr int SHIFTS = CHOICES[3];  // the taps that share a load: a filter's row, or only one
constexpr int DEPTH = CHOICES[4], STEPS = DEPTH / 16;  // a slice has 64 channels, or 32
constexpr int PIXEL_STAGES = CHOICES[5], FILTER_STAGES = CHOICES[6];
constexpr int RUN = PIXELS + (SHIFTS + 6) / 8 * 8, CONSUMERS = FILTERS / 64 * 128;
using Row = __half[DEPTH];
using Pixel = __half[64];  // a warpgroup's share of one in the output

// A division takes some twenty instructions, and this two. It is exact below 2^31.
struct Divisor {
  unsigned value, multiplier, shift;  // from the launcher

  friend __device__ unsigned operator/(unsigned n, Divisor d) {
    return __umulhi(2 * n, d.multiplier) >> d.shift;
  }
  friend __device__ unsigned operator%(unsigned n, Divisor d) { return n - n / d * d.value; }
};

// How the launcher has arranged this convolution.
struct Layout {
  Divisor line;   // an output row counts as this long, and pixels past its real end are dropped
  Divisor rows;   // of an output image
  Divisor depth;  // slices in a pixel
  Divisor runs;   // loads that one such slice needs for a row of the filter: one, or one a tap
  Divisor across;  // tiles along the filters
  int tiles, loads, split_loads;  // a tile's loads of pixels, and one blockIdx.y's share
};

// A ring of stages, as in common/tma_pipeline.cuh, whose producer is a warp.
template <int ROWS, int STAGES>
struct alignas(1024) Ring {
  Row stages[STAGES][ROWS];
  Barrier full[STAGES], empty[STAGES];

  // One thread's place in the ring.
  struct Cursor {
    int stage = 0, lap = 0;
    __device__ void advance() {
      if (++stage == STAGES) stage = 0, ++lap;
    }
  };

  __device__ void init(const TensorMap& map) {
    if (!is_elected()) return;
    prefetch_map(map);
#pragma unroll
    for (int i = 0; i < STAGES; ++i)
      init_barrier(full[i], 1), init_barrier(empty[i], CONSUMERS / 32);
    fence_for_async();
  }

  template <class Copy>
  __device__ void produce(Cursor& at, int rows, Copy copy) {
    if (at.lap) wait_for_phase(empty[at.stage], at.lap - 1);
    if (is_elected()) {
      arrive_expecting(full[at.stage], rows * sizeof(Row));
      copy(stages[at.stage], full[at.stage]);
    }
    at.advance();
  }

  // Waits for the next stage, and gives its descriptor, which counts in units of 16 bytes.
  __device__ uint64_t consume(Cursor& at) {
    wait_for_phase(full[at.stage], at.lap);
    return describe<sizeof(Row)>(stages) + at.stage * unsigned(sizeof(stages[0]) / 16);
  }

  __device__ void release_previous(Cursor at) {
    if (is_elected()) arrive(empty[at.stage ? at.stage - 1 : STAGES - 1]);
  }
};

struct Shared {
  Ring<RUN, PIXEL_STAGES> pixels;
  Ring<FILTERS, FILTER_STAGES> filters;
  Pixel staging[FILTERS / 64][64];
};

// TMA is slow at filling in zeros, so no box is let hang over an edge if it can overlap another
// instead. The last tile of filters repeats some of the one before.
__device__ __forceinline__ int first_filter(unsigned tile, const Shape& shape, Divisor across) {
  return min(int(tile % across * FILTERS), max(shape.k - FILTERS, 0));
}

// Likewise only the first SHORT_STEPS sixteens of a pixel's first slice are multiplied, and the
// next slice starts there.
__device__ __forceinline__ int first_channel(unsigned load, Divisor depth) {
  return max(int(load % depth * DEPTH) - 16 * (STEPS - SHORT_STEPS), 0);
}

template <int COUNT>
__device__ __forceinline__ void multiply(float (&acc)[PIXELS / 2], uint64_t a, uint64_t b,
                                         bool add) {
  begin_products();
#pragma unroll
  for (int i = 0; i < COUNT; ++i) wgmma<__half, PIXELS, true>(acc, a + 2 * i, b + 2 * i, add || i);
  commit_products();
}

// The output pixel at this place in the lengthened rows, or -1 if there is none.
__device__ __forceinline__ int pixel_at(unsigned place, const Shape& shape, Divisor line) {
  const unsigned row = place / line, col = place % line;
  return col < shape.q && row < shape.n * shape.p ? row * shape.q + col : -1;
}

// A thread's accumulators are two filters of many pixels. This turns a warpgroup's into whole
// pixels in shared memory, and stores those 16 bytes at a time if they are aligned.
__device__ __forceinline__ void store_staged(const float (&acc)[PIXELS / 2], Pixel* buffer,
                                             __half* out, const Shape& shape, Divisor line,
                                             int place0, int filter0) {
  const int t = threadIdx.x % 128, barrier = 1 + threadIdx.x / 128;
  const auto chunk = [&](int pixel, int i) { return (uint4*)buffer[pixel] + (i ^ pixel % 8); };
#pragma unroll
  for (int first = 0; first < PIXELS; first += 64) {
    sync_named(barrier, 128);  // the buffer is free
#pragma unroll
    for (int j = 0; j < 64 && first + j < PIXELS; j += 8) {
      const float* f = &acc[(first + j) / 2];
      const __half2 pairs[] = {to_pair<__half>(f[0], f[1]), to_pair<__half>(f[2], f[3])};
      store_transposed(chunk(j + t % 8, t / 32 * 2 + t / 8 % 2), (const uint32_t*)pairs);
    }
    sync_named(barrier, 128);  // the buffer is full
#pragma unroll
    for (int j = 0; j < 64 && first + j < PIXELS; j += OUT_ALIGNED ? 16 : 4) {
      const int row = j + t / (OUT_ALIGNED ? 8 : 32);
      const int pixel = pixel_at(place0 + first + row, shape, line);
      if constexpr (OUT_ALIGNED) {
        const uint4 eight = *chunk(row, t % 8);
        const int k = filter0 + t % 8 * 8;
        if (pixel >= 0 && k < shape.k) __stwb((uint4*)&out[pixel * shape.k + k], eight);
      } else {
        for (int i = t % 32, half = 0; half < 2; i += 32, ++half) {
          const __half one = ((const __half*)chunk(row, i / 8))[i % 8];
          if (pixel >= 0 && filter0 + i < shape.k) out[pixel * shape.k + filter0 + i] = one;
        }
      }
    }
  }
}

// For partial sums, and where a misaligned tile leaves too few registers for the way above.
__device__ __forceinline__ void store_each(const float (&acc)[PIXELS / 2], RESULT* out,
                                           const Shape& shape, Divisor line, int place0,
                                           int filter0) {
  const int mine = filter0 + threadIdx.x % 128 / 32 * 16 + threadIdx.x % 32 / 4;
#pragma unroll
  for (int i = 0; i < PIXELS / 2; ++i) {
    const int pixel = pixel_at(place0 + i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2, shape, line);
    const int k = mine + i % 4 / 2 * 8;
    if (pixel >= 0 && k < shape.k) out[pixel * shape.k + k] = acc[i];
  }
}

extern "C" __global__ void __launch_bounds__(CONSUMERS + 64, BLOCKS_PER_SM)
    row_reuse(const __grid_constant__ TensorMap x, const __grid_constant__ TensorMap w, RESULT* out,
              Shape shape, Layout layout) {
  extern __shared__ Shared shared[];
  auto& pixels = shared->pixels;
  auto& filters = shared->filters;
  // The shuffle shows the compiler that all lanes agree, which spares each copy a loop over them.
  const int warp = __shfl_sync(0xffffffff, threadIdx.x / 32, 0), warpgroup = warp / 4;
  if (warp == CONSUMERS / 32) pixels.init(x);
  if (warp > CONSUMERS / 32) filters.init(w);
  let_next_kernel_start();
  const int first = blockIdx.y * layout.split_loads;
  const int end = min(first + layout.split_loads, layout.loads);
  decltype(shared->pixels)::Cursor p;
  decltype(shared->filters)::Cursor f;
  __syncthreads();  // the barriers exist
  if (AFTER_COPY) wait_for_previous_kernel();

  if (warp == CONSUMERS / 32) {  // the pixels' producer
    for (unsigned t = blockIdx.x; t < layout.tiles; t += gridDim.x) {
      const unsigned place0 = t / layout.across * PIXELS, row = place0 / layout.line;
      Window window;
      window.image = row / layout.rows;
      window.top = row % layout.rows * shape.stride - shape.padding;
      window.left = place0 % layout.line * shape.stride - shape.padding;
#pragma unroll 1
      for (unsigned load = first; load < end; ++load) {
        const unsigned place = load / layout.depth, channel = first_channel(load, layout.depth);
        const Tap tap{int(place / layout.runs), int(place % layout.runs), int(channel)};
        pixels.produce(p, RUN, [&](Row* to, Barrier& landed) {
          tma_load_windows(to, x, window, tap, landed);
        });
      }
    }
  } else if (warp > CONSUMERS / 32) {  // the filters' producer
    for (unsigned t = blockIdx.x; t < layout.tiles; t += gridDim.x) {
      const int filter0 = first_filter(t, shape, layout.across);
#pragma unroll 1
      for (unsigned load = first; load < end; ++load) {
        const int place = load / layout.depth * SHIFTS;
        const int channel = first_channel(load, layout.depth);
#pragma unroll 1
        for (int shift = 0; shift < SHIFTS; ++shift)
          filters.produce(f, min(FILTERS, shape.k), [&](Row* to, Barrier& landed) {
            tma_load(to, w, filter0, place + shift, channel, landed);
          });
      }
    }
  } else {
    for (unsigned t = blockIdx.x; t < layout.tiles; t += gridDim.x) {
      float acc[PIXELS / 2];
#pragma unroll 1
      for (int load = first; load < end; ++load, p.advance()) {
        const uint64_t b = pixels.consume(p);
#pragma unroll
        for (int shift = 0; shift < SHIFTS; ++shift, f.advance()) {
          constexpr int ROW = sizeof(Row) / 16;
          const uint64_t a = filters.consume(f) + 64 * ROW * warpgroup;
          const bool begun = load > first || shift > 0;
          if (SHORT_STEPS < STEPS && load % layout.depth == 0)
            multiply<SHORT_STEPS>(acc, a, b + shift * ROW, begun);
          else multiply<STEPS>(acc, a, b + shift * ROW, begun);
          wait_for_products<1>();  // the products before these have read their stages
          if (begun) filters.release_previous(f);
          if (begun && shift == 0) pixels.release_previous(p);
        }
      }
      wait_for_accumulators(acc);
      filters.release_previous(f), pixels.release_previous(p);

      const int place0 = t / layout.across * PIXELS;
      const int filter0 = first_filter(t, shape, layout.across) + 64 * warpgroup;
      Pixel* buffer = shared->staging[warpgroup];
      if (sizeof(RESULT) == 2 && (OUT_ALIGNED || PIXELS < 256))
        store_staged(acc, buffer, (__half*)out, shape, layout.line, place0, filter0);
      else store_each(acc, partial_result(out, shape), shape, layout.line, place0, filter0);
    }
  }
}
