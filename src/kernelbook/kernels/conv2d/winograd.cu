// Step: Winograd's F(2 x 2, 3 x 3), which makes four outputs from 16 products in place of 36. A
// block runs 16 matrix products side by side, one for each point and half a warp to each. The
// pixels are transformed on their way to shared memory, and the sums on their way out.
// Needs: sm_80
#include "common/async_copy.cuh"
#include "common/warp_tile.cuh"
#include "conv2d/winograd.cuh"

constexpr int THREADS = 256;

struct Stage {
  float pixels[BK][POINTS * TILES + 4];  // the padding puts each channel in other banks
  FilterSlice filters;
};

union Shared {
  Stage stages[2];
  // The epilogue takes half of the tiles at a time. This ends before the second stage's filters.
  float sums[POINTS][TILES / 2][FILTERS];

  __device__ float* sum(int point, int tile, int filter) {
    return &sums[point][tile][filter ^ tile / 4 % 2 * 16];  // swizzled
  }
};

// Where a tile's first output is. Past the last tile, so is `image`.
struct Tile {
  int image, row, col;

  __device__ __forceinline__ Tile(const Shape& shape, unsigned tile) {
    const unsigned down = (shape.p + 1) / 2, across = (shape.q + 1) / 2;
    image = tile / across / down, row = tile / across % down * 2, col = tile % across * 2;
  }
};

// One thread's share of a slice of x: one channel of one tile.
struct InputTile {
  const float* corner;
  unsigned inside = 0;  // a bit for each pixel
  float d[4][4], peak = 0;  // the largest size in any slice so far

  InputTile() = default;
  __device__ __forceinline__ InputTile(const float* x, const Shape& shape, Tile tile) {
    Window window;
    window.image = tile.image;
    window.top = tile.row - shape.padding, window.left = tile.col - shape.padding;
    corner = x + window.index(shape, Tap{0, 0, int(threadIdx.x % BK)});
    for (int i = 0; i < 16; ++i) inside |= window.moved(i / 4, i % 4).has(shape, Tap()) << i;
  }

  __device__ __forceinline__ void fetch(const Shape& shape, int slice) {
    const float* from = corner + slice * BK;
    const long long right = shape.c, down = (shape.w - 3) * right;
    // The empty statements stop the compiler from keeping 16 tests and addresses in registers.
    asm volatile("" : "+r"(inside));
#pragma unroll
    for (int i = 0; i < 16; from += ++i % 4 ? right : down) {
      asm volatile("" : "+l"(from));
      d[i / 4][i % 4] = inside >> i & 1 ? __ldg(from) : 0;
    }
  }

  static __device__ __forceinline__ void transform(float& d0, float& d1, float& d2, float& d3) {
    const float sum = d1 + d2;
    d0 = d0 - d2, d3 = d1 - d3, d2 = d2 - d1, d1 = sum;
  }

  __device__ __forceinline__ void deposit(Stage& stage) {
    for (int i = 0; i < 16; ++i) peak = fmaxf(peak, fabsf(d[i / 4][i % 4]));
    for (int i = 0; i < 4; ++i) transform(d[i][0], d[i][1], d[i][2], d[i][3]);
    for (int j = 0; j < 4; ++j) transform(d[0][j], d[1][j], d[2][j], d[3][j]);
    for (int i = 0; i < POINTS; ++i)
      stage.pixels[threadIdx.x % BK][i * TILES + threadIdx.x / BK] = d[i / 4][i % 4];
  }
};

// The median of the block's nonzero sizes, a bit at a time: positive floats sort like integers.
__device__ __forceinline__ float block_median(float size) {
  const int count = __syncthreads_count(size > 0);
  int median = 0;
#pragma unroll 1
  for (int bit = 1 << 30; bit >= 1 << 20; bit /= 2)
    if (2 * __syncthreads_count(__float_as_int(size) >= (median | bit)) > count) median |= bit;
  return __int_as_float(median);
}

// A sum, with the total size of its terms, which is what its rounding error is in proportion to.
struct Term {
  float value, size;
  __device__ Term operator+(Term other) const { return {value + other.value, size + other.size}; }
  __device__ Term operator-(Term other) const { return {value - other.value, size + other.size}; }

  // Not if the terms dwarf both the sum and the usual output, nor if one is infinite or NaN. Huge
  // products can also cancel within a term, which is what the largest possible `product` is for.
  __device__ bool is_accurate(float usual, float product) const {
    // A huge median may come of a mask over most of the image, and excuses no far smaller sum.
    const float allowed = fabsf(value) + (usual < 256 ? usual : fminf(usual, 8 * fabsf(value)));
    return isfinite(size) & fmaxf(size * (1.f / 14), product * (1.f / 64)) <= allowed;
  }
};

// Turns 16 sums into 2 x 2 outputs.
__device__ __forceinline__ void transform_back(Term* y, const float (&sums)[POINTS][4], int f) {
  Term rows[4][2];
  for (int i = 0; i < 4; ++i) {
    Term m[4];
    for (int j = 0; j < 4; ++j) m[j] = {sums[4 * i + j][f], fabsf(sums[4 * i + j][f])};
    rows[i][0] = m[0] + m[1] + m[2], rows[i][1] = m[1] - m[2] - m[3];
  }
  for (int j = 0; j < 2; ++j) {
    y[j] = rows[0][j] + rows[1][j] + rows[2][j];
    y[2 + j] = rows[1][j] - rows[2][j] - rows[3][j];
  }
}

// Stores the 2 x 2 outputs of one tile for four filters, whose sums have arrived in swapped pairs.
__device__ __forceinline__ void finish(const float (&sums)[POINTS][4], Tile tile, int filter,
                                       float usual, const float (&products)[4], const float* x,
                                       const float* w, float* out, const Shape& shape,
                                       Range channels) {
  Term y[4][4];
  for (int f = 0; f < 4; ++f) transform_back(y[f], sums, f ^ 1);
  const int pixel0 = (tile.image * shape.p + tile.row) * shape.q + tile.col;
  unsigned doubtful = 0;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const bool exists =
        tile.image < shape.n && tile.row + i / 2 < shape.p && tile.col + i % 2 < shape.q;
    store_filters(out + ((pixel0 + i / 2 * shape.q + i % 2) * shape.k + filter),
                  exists ? shape.k - filter : 0,
                  {y[0][i].value, y[1][i].value, y[2][i].value, y[3][i].value});
    for (int f = 0; f < 4; ++f)
      doubtful |= (exists & !y[f][i].is_accurate(usual, products[f])) << 4 * f + i;
  }
  doubtful &= (1 << 4 * min(max(shape.k - filter, 0), 4)) - 1;

  // On ordinary data this loop does not run. The warp redoes each doubtful output the plain way.
  while (const unsigned lanes = __ballot_sync(ALL_LANES, doubtful)) {
    const int owner = __ffs(lanes) - 1, i = __ffs(doubtful) - 1;
    const int pixel = __shfl_sync(ALL_LANES, pixel0 + i / 2 % 2 * shape.q + i % 2, owner);
    const int k = __shfl_sync(ALL_LANES, filter + i / 4, owner);
    const float value = warp_sum(plain_terms<32>(x, w, shape, pixel, k, channels));
    if (threadIdx.x % 32 == owner) out[pixel * shape.k + k] = value, doubtful &= doubtful - 1;
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    winograd(const float* __restrict__ x, const float* __restrict__ w, float* __restrict__ out,
             const __grid_constant__ Shape shape, const FilterSlice* transformed,
             const float* samples, const float* filter_peaks, unsigned jobs) {
  extern __shared__ Shared shared[];
  __shared__ float tile_peaks[TILES];
  auto& stages = shared->stages;
  const unsigned across = (shape.k - 1u) / FILTERS + 1;  // a job is TILES tiles of FILTERS filters
  const Range slices = this_split(shape.c / BK);
  const int last = slices.end - 1;

  // A job's first loads are made early, during the epilogue of the job before.
  InputTile input;
  const float4* filters;
  const auto request_filters = [&](Stage& stage, int slice) {
    const float4* from = filters + min(slice, last) * (sizeof(FilterSlice) / 16);
#pragma unroll
    for (int i = 0; i < sizeof(FilterSlice) / 16; i += THREADS)
      copy_async<16>((float4*)&stage.filters + threadIdx.x + i, from + i);
    commit_copies();
  };
  const auto begin = [&](unsigned job) {
    input = InputTile(x, shape, Tile(shape, job / across * TILES + threadIdx.x / BK));
    input.fetch(shape, slices.first);
    wait_for_previous_kernel();
    filters = (const float4*)&transformed[job % across * (shape.c / BK)] + threadIdx.x;
    request_filters(stages[1], slices.first);
  };
  begin(blockIdx.x);
  let_next_kernel_start();
  const float usual = block_median(samples[threadIdx.x]);

  // A thread has 8 tiles and 16 filters of one point, in fours that are 16 apart.
  const int point = threadIdx.x / 16, lane = threadIdx.x % 16;
  const int top = 4 * (lane / 8 * 2 + lane / 2 % 2), left = 4 * (lane / 4 % 2 * 2 + lane % 2);
  const auto read = [&](const Stage& stage, int c) {
    WarpTile<8, 16>::Operands from;
    for (int i = 0; i < 8; i += 4) read4(&from.a[i], &stage.pixels[c][point * TILES + top + 4 * i]);
    for (int j = 0; j < 16; j += 4) read4(&from.b[j], &stage.filters.at[c][point][left + 4 * j]);
    return from;
  };

  for (unsigned job = blockIdx.x; job < jobs; job += gridDim.x) {
    __syncthreads();  // nobody is still reading the last job's sums
    input.deposit(stages[1]);
    input.fetch(shape, min(slices.first + 1, last));
    wait_for_copies<0>();
    __syncthreads();  // the stage is whole

    WarpTile<8, 16> products(128);
    auto next = read(stages[1], 0);
    for (int slice = slices.first, now = 1; slice <= last; ++slice) {
#pragma unroll
      for (int c = 0; c < BK; ++c) {
        const auto operands = next;
        if (c == BK - 1) {  // this stage's last operands are already in registers
          wait_for_copies<0>();
          __syncthreads();  // the other stage is whole, and nobody is still reading this one
          now ^= 1;
        }
        next = read(stages[now], (c + 1) % BK);
        if (c == 0) request_filters(stages[now ^ 1], slice + 1);
        if (c == 5) input.deposit(stages[now ^ 1]);
        if (c == 6) input.fetch(shape, min(slice + 2, last));
        products.multiply_add_by_rows(operands);
      }
    }

    const float peak = warp_reduce<BK>(input.peak, Max());
    if (threadIdx.x % BK == 0) tile_peaks[threadIdx.x / BK] = peak;
    const int filter = job % across * FILTERS + 4 * lane;
    float peaks[4];
    read4(peaks, filter_peaks + (filter < shape.k ? filter : 0));

    // The 16 sums of an output are in 16 threads, and meet in shared memory.
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      __syncthreads();  // nobody is still reading what this overwrites
      for (int i = 0; i < 4; ++i)
        for (int j = 0; j < 16; j += 4) {
          // Swapping each pair keeps an accumulator out of the register bank of its weight.
          const float* acc = &products.acc[4 * half + i][j];
          *(float4*)shared->sum(point, top + i, left + 4 * j) = {acc[1], acc[0], acc[3], acc[2]};
        }
      if (half == 0) begin(min(job + gridDim.x, jobs - 1));
      __syncthreads();  // all 16 points are there
      float sums[POINTS][4];
      for (int i = 0; i < POINTS; ++i) read4(sums[i], shared->sum(i, threadIdx.x / 16, 4 * lane));
      const int tile = TILES / 2 * half + threadIdx.x / 16;
      float largest[4];
      for (int f = 0; f < 4; ++f) largest[f] = tile_peaks[tile] * peaks[f];
      finish(sums, Tile(shape, job / across * TILES + tile), filter, usual, largest, x, w,
             partial_result(out, shape), shape, {slices.first * BK, slices.end * BK});
    }
  }
  wait_for_copies<0>();
}
