// wgmma: a warpgroup, which is four consecutive warps, multiplies matrices that lie in shared
// memory, in the background. Only the accumulators are in registers.
// Needs: sm_90a
#pragma once
#include "common/same_type.cuh"
#include "common/shared_address.cuh"
#include "common/wgmma_operands.cuh"

// Tells wgmma where an operand is. Its rows are 128 bytes long and swizzled as TMA leaves them, in
// a pattern that starts at a multiple of 1024 bytes. `box_bytes` matters only to an
// operand that is not K-major: it is the distance from one 64 columns to the next. A K-major
// operand may instead have rows of 64 bytes, with TMA's swizzle of that size.
template <int ROW_BYTES = 128>
__device__ __forceinline__ uint64_t describe(const void* start, uint64_t box_bytes = 16) {
  constexpr uint64_t EIGHT_ROWS = 8 * ROW_BYTES, SWIZZLE = ROW_BYTES == 128 ? 1 : 2;
  return (shared_address(start) & 0x3FFFF) / 16  // bits 0-13; all sizes are in units of 16 bytes
         | box_bytes / 16 << 16                  // bits 16-29, the "leading byte offset"
         | EIGHT_ROWS / 16 << 32                 // bits 32-45, the "stride byte offset"
         | SWIZZLE << 62;
}

// Not by sizeof, since T may be only declared.
template <class T>
constexpr bool is_16_bit = same_type<T, __half> || same_type<T, __nv_bfloat16>;

// Starts acc = A B, or acc += A B if `add`. A is 64 x K and B is K x N, where K elements of T make
// 32 bytes, and N is a width that has a form. Only 16-bit types may be other than K-major.
// Warp w holds rows 16 w to 16 w + 15 of the result, as N / 8 of mma.sync's fragments side by side.
template <class T, int N, bool K_MAJOR, bool A_K_MAJOR = true, class Acc>
__device__ __forceinline__ void wgmma(Acc (&acc)[N / 2], uint64_t a, uint64_t b, int add) {
  static_assert(has_form<N> && (is_16_bit<T> || K_MAJOR && A_K_MAJOR));
  if constexpr (same_type<T, int8_t>) WGMMA(A_IN_SHARED, "k32.s32.s8.s8", NO_OPTIONS, "+r")
  else if constexpr (same_type<T, float>) WGMMA(A_IN_SHARED, "k8.f32.tf32.tf32", SIGNS, "+f")
  else if constexpr (!is_16_bit<T>) WGMMA(A_IN_SHARED, "k32.f32.e4m3.e4m3", SIGNS, "+f")
  else if constexpr (same_type<T, __half>) WGMMA(A_IN_SHARED, "k16.f32.f16.f16", ALL_OPTIONS, "+f")
  else WGMMA(A_IN_SHARED, "k16.f32.bf16.bf16", ALL_OPTIONS, "+f")
}

// The same with a 16-bit A in registers, where each warp holds its 16 rows as mma.sync would. They
// are read in the background too, so they must not change before the wait. Use this for an A that
// is made afresh each time: ptxas 13.0 can overwrite one that is kept through a loop.
template <class T, int N, bool K_MAJOR>
__device__ __forceinline__ void wgmma(float (&acc)[N / 2], const uint32_t (&a)[4], uint64_t b,
                                      int add) {
  static_assert(has_form<N> && is_16_bit<T>);
  if constexpr (same_type<T, __half>) WGMMA(A_IN_REGISTERS, "k16.f32.f16.f16", ALL_OPTIONS, "+f")
  else WGMMA(A_IN_REGISTERS, "k16.f32.bf16.bf16", ALL_OPTIONS, "+f")
}

// Opens a group of wgmma, after whatever else has touched the accumulators.
__device__ __forceinline__ void begin_products() {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

__device__ __forceinline__ void commit_products() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Waits until at most PENDING groups are unfinished. The others have read their operands.
template <int PENDING>
__device__ __forceinline__ void wait_for_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

// The compiler believes that a wgmma was done with its registers when it was issued. Passing each
// through an empty statement keeps every other use of it on its own side of this point.
template <class T, int COUNT>
__device__ __forceinline__ void pin(T (&registers)[COUNT]) {
#pragma unroll
  for (int i = 0; i < COUNT; ++i) {
    if constexpr (sizeof(T) > 4) pin(registers[i]);
    else if constexpr (same_type<T, float>) asm volatile("" : "+f"(registers[i])::"memory");
    else asm volatile("" : "+r"(registers[i])::"memory");
  }
}

// Waits until these accumulators may be read: for every group, or all but the PENDING newest.
template <int PENDING = 0, class Acc, int COUNT>
__device__ __forceinline__ void wait_for_accumulators(Acc (&acc)[COUNT]) {
  wait_for_products<PENDING>();
  pin(acc);
}

// A block starts with the same number of registers for every thread. One whole warpgroup can hand
// some back, for another to take.
template <int COUNT>
__device__ __forceinline__ void shrink_registers_to() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(COUNT));
}

template <int COUNT>
__device__ __forceinline__ void grow_registers_to() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(COUNT));
}
