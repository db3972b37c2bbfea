// A block tile multiplied with wgmma. Operands move in boxes of 64 rows of 128 bytes, which TMA
// swizzles as it writes them.
// Needs: sm_90a
#pragma once
#include "common/element.cuh"
#include "common/hopper.cuh"
#include "common/tile_order.cuh"
#include "common/wgmma.cuh"

// A kernel's choices, which everything below takes as T. A and B hold Elements and C holds Results.
// A block owns BM x BN of C, and each warpgroup 64 rows of that. A slice is BK deep.
// With SWAP, the kernel computes C's transpose, from B's transpose as its A and A's as its B.
template <class In, class Out, Major B, int BLOCK_M, int BLOCK_N, int PIPELINE_STAGES = 1,
          int CLUSTER_BLOCKS = 1, bool SWAP = false>
struct WgmmaTiling {
  using Element = In;
  using Result = Out;
  static constexpr bool SWAPPED = SWAP;
  static constexpr bool A_K_MAJOR = !SWAP || B == Major::K, K_MAJOR = SWAP || B == Major::K;
  static constexpr int BM = BLOCK_M, BN = BLOCK_N, BK = 128 / sizeof(Element);
  static constexpr int STAGES = PIPELINE_STAGES, CLUSTER = CLUSTER_BLOCKS;
  // B's boxes span 64 columns too, unless they can be cut to fit a BN that is no multiple of that.
  // A cluster's blocks then take one each, if that leaves them whole swizzle patterns of 8 rows.
  static constexpr int B_SPAN = !K_MAJOR || BN % 64 == 0 ? 64 : BN % 16 ? BN : BN / CLUSTER;
  static constexpr int B_BOXES = (BN - 1) / B_SPAN + 1;
  static constexpr int CONSUMERS = BM / 64 * 128;  // the threads that multiply
  static constexpr int THREADS = CONSUMERS + 128;  // with a warpgroup for the producer
};

// One thread's share of its warpgroup's 64 x BN.
template <class T>
using Accumulators = Accumulator<typename T::Element>[T::BN / 2];

// Room for one slice of A and of B.
template <class T>
struct alignas(1024) WgmmaStage {
  typename T::Element a[T::BM / 64][64][T::BK], b[T::B_BOXES][T::B_SPAN][T::BK];
};

// Where box number `box` of a slice starts in A as it is stored, and in B.
template <class T>
__device__ __forceinline__ Corner corner_in_a(Corner tile, int box, int k0) {
  const int row = tile.row + 64 * box;
  return T::A_K_MAJOR ? Corner{row, k0} : Corner{k0, row};
}

template <class T>
__device__ __forceinline__ Corner corner_in_b(Corner tile, int box, int k0) {
  const int col = tile.col + T::B_SPAN * box;
  return T::K_MAJOR ? Corner{col, k0} : Corner{k0, col};
}

// One thread asks for a whole slice. `landed` ends its phase when every byte is there.
template <class T>
__device__ __forceinline__ void load_slice(WgmmaStage<T>& stage, Barrier& landed,
                                           const TensorMap& a, const TensorMap& b, Corner tile,
                                           int k0) {
  arrive_expecting(landed, sizeof(stage));
  for (int i = 0; i < T::BM / 64; ++i) {
    const Corner from = corner_in_a<T>(tile, i, k0);
    tma_load(stage.a[i], a, from.row, from.col, landed);
  }
  for (int j = 0; j < T::B_BOXES; ++j) {
    const Corner from = corner_in_b<T>(tile, j, k0);
    tma_load(stage.b[j], b, from.row, from.col, landed);
  }
}

// The descriptor of what lies so many units of 16 bytes further on. Only its lower half changes.
__device__ __forceinline__ uint64_t advanced(uint64_t descriptor, unsigned units) {
  return descriptor >> 32 << 32 | unsigned(descriptor) + units;
}

// Starts this warpgroup's share of a slice, as one group of four wgmma, and does not wait.
// The first slice overwrites the accumulators, so they never need to be set to zero.
template <class T>
__device__ __forceinline__ void start_products(Accumulators<T>& acc, uint64_t a, uint64_t b,
                                               bool first_slice) {
  // Each wgmma is 32 bytes further along the rows, or 16 rows further down, in units of 16 bytes.
  constexpr int ALONG = 32 / 16, DOWN = 16 * 128 / 16;
  constexpr int A_STEP = T::A_K_MAJOR ? ALONG : DOWN, B_STEP = T::K_MAJOR ? ALONG : DOWN;
  begin_products();
#pragma unroll
  for (int i = 0; i < 4; ++i)
    wgmma<typename T::Element, T::BN, T::K_MAJOR, T::A_K_MAJOR>(
        acc, advanced(a, i * A_STEP), advanced(b, i * B_STEP), i > 0 || !first_slice);
  commit_products();
}

template <class T>
__device__ __forceinline__ void start_products(Accumulators<T>& acc, const WgmmaStage<T>& stage,
                                               bool first_slice) {
  // The shuffle shows the compiler that all lanes agree, so it works the descriptors out once.
  const int warpgroup = __shfl_sync(0xffffffff, threadIdx.x / 128, 0);
  const uint64_t a = describe(stage.a[warpgroup]), b = describe(stage.b, sizeof(stage.b[0]));
  start_products<T>(acc, a, b, first_slice);
}

// Calls visit(row, col, x, y) for each two neighbouring accumulators of this thread's. Warp w of
// the block holds rows 16 w to 16 w + 15.
template <class T, class Visit>
__device__ __forceinline__ void for_each_pair(Corner tile, const Accumulators<T>& acc,
                                              Visit visit) {
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  const int row = tile.row + 16 * warp + lane / 4, col = tile.col + 2 * (lane % 4);
#pragma unroll
  for (int j = 0; j < T::BN / 8; ++j) {
    visit(row, col + 8 * j, acc[4 * j], acc[4 * j + 1]);
    visit(row + 8, col + 8 * j, acc[4 * j + 2], acc[4 * j + 3]);
  }
}

// The simplest epilogue: straight from registers to global memory.
template <class T>
__device__ __forceinline__ void store_directly(Output<typename T::Result> out, Corner tile,
                                               const Accumulators<T>& acc) {
  for_each_pair<T>(tile, acc,
                   [&](int row, int col, auto x, auto y) { out.store_pair(row, col, x, y); });
}
