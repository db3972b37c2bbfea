// What a block keeps in shared memory on Hopper.
// Needs: sm_90a
#pragma once
#include "common/hopper.cuh"
#include "common/wgmma.cuh"
#include "fragments.cuh"

#ifndef SIZE  // the launcher's choice
#define SIZE 128
#define KEYS 128
#define QUERIES 64
#define STAGES 3
#endif
constexpr bool HAS_STAGING = SIZE <= 192;  // the widest heads leave no room for it

// A matrix in boxes of 64 columns, swizzled as TMA leaves them and as wgmma expects them.
template <int ROWS, int COLS = SIZE>
struct alignas(1024) Tile {
  static constexpr int BOXES = (COLS + 63) / 64, BOX_BYTES = ROWS * 128;
  Element boxes[BOXES][ROWS][64];

  __device__ void load(const TensorMap& map, int head, int row, Barrier& landed) {
    for (int i = 0; i < BOXES; ++i) tma_load(boxes[i], map, head, row, 64 * i, landed);
  }

  // wgmma's descriptor of the operand with this corner. Left to itself the compiler works out every
  // one before the loop, and has no registers to keep them in. A volatile statement stays put.
  __device__ uint64_t from(int row, int col) const {
    const uint64_t first = describe(boxes, BOX_BYTES);
    const uint32_t offset = (col / 64 * BOX_BYTES + row * 128 + col % 64 * 2) / 16;
    uint64_t moved;
    asm volatile("{ .reg .b32 low; add.u32 low, %1, %2; mov.b64 %0, {low, %3}; }" : "=l"(moved)
                 : "r"(uint32_t(first)), "r"(offset), "r"(uint32_t(first >> 32)));
    return moved;
  }

  // Writes a warp's 16 rows from its registers.
  __device__ void write(int row, const uint32_t (&fragments)[COLS / 16][4]) {
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int j = 0; j < COLS / 16; ++j)
      store_matrices(&boxes[j / 4][row + lane % 16][(2 * j % 8 + lane / 16 ^ lane % 8) * 8],
                     fragments[j]);
  }
};

// A step is one tile of queries. Step i has stage i % STAGES, and buffer i % 2 of ds.
struct Shared {
  Tile<KEYS> k, v;
  Tile<QUERIES> q[STAGES], grad[STAGES];
  Tile<KEYS, QUERIES> ds[2];                        // transposed, as the consumers hold it
  float staging[4][2][HAS_STAGING ? 16 * 64 : 4];  // two buffers for each warp that makes dq
  float base[STAGES][QUERIES], lse[STAGES][QUERIES], delta[STAGES][QUERIES];
  Sweep recent[8];  // what each step is. One with no steps left says that the block is finished

  Barrier keys_landed, landed[STAGES];
  Barrier consumed[STAGES];  // ds is written, and the stage may be loaded again
  Barrier ds_read[2];        // dq's products are over, and ds may be written again

  __device__ Sweep& at(unsigned step) { return recent[step % 8]; }

  __device__ void init() {
    if (threadIdx.x == 0) {
      init_barrier(keys_landed, 1);
      for (Barrier& each : landed) init_barrier(each, 1);
      for (Barrier& each : consumed) init_barrier(each, 256);  // each thread reads lse
      for (Barrier& each : ds_read) init_barrier(each, 4);
      fence_for_async();
    }
    __syncthreads();  // nobody may use a barrier before it exists
  }
};

// The kernel's parameters.
struct Arguments {
  const TensorMap &q, &k, &v, &grad;
  Element *dk, *dv;
  const Workspace& work;
  const Shape& s;
};

// The shuffle shows the compiler that all lanes agree, so the value can be in a uniform register.
__device__ __forceinline__ int uniform(int value) { return __shfl_sync(0xffffffff, value, 0); }

// One arrival for the whole warp.
__device__ __forceinline__ void arrive_as_warp(Barrier& barrier) {
  __syncwarp();
  if (threadIdx.x % 32 == 0) arrive(barrier);
}
