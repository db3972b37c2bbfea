// What Hopper added and later cards keep, a PTX instruction to a function: barriers that count
// bytes, the tensor memory accelerator (TMA), and clusters. Hopper's own wgmma is in wgmma.cuh.
// Needs: sm_90
#pragma once
#include "common/shared_address.cuh"

// ---- Barriers

// An mbarrier lives in shared memory. Its phase ends when the expected number of threads have
// arrived and the announced bytes have landed, and the next phase begins at once. To arrive and
// to wait are separate acts, so a thread may do either without the other.
struct Barrier {
  uint64_t state;
};

__device__ __forceinline__ void init_barrier(Barrier& barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(&barrier)),
               "r"(arrivals) : "memory");
}

__device__ __forceinline__ void arrive(Barrier& barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(&barrier))
               : "memory");
}

// Arrives, and holds the phase open until TMA has delivered this many bytes.
__device__ __forceinline__ void arrive_expecting(Barrier& barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
               ::"r"(shared_address(&barrier)), "r"(bytes) : "memory");
}

// Waits for the end of a phase, counted from 0. The barrier knows only whether its phase is odd
// or even, so a waiter must never fall two phases behind. Phase -1 counts as already over.
__device__ __forceinline__ void wait_for_phase(Barrier& barrier, unsigned phase) {
  asm volatile(
      "{ .reg .pred over;\n"
      "again: mbarrier.try_wait.parity.shared::cta.b64 over, [%0], %1;\n"
      "@!over bra again; }" ::"r"(shared_address(&barrier)), "r"(phase % 2) : "memory");
}

// TMA and wgmma reach shared memory by a path of their own. This makes the thread's ordinary
// writes, init_barrier among them, visible to that path.
__device__ __forceinline__ void fence_for_async() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// A block has 16 of the barrier that __syncthreads uses, which is number 0. The others can be for
// some of its warps: this one opens when `threads` have come, by either of these two calls.
__device__ __forceinline__ void sync_named(int number, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(number), "r"(threads) : "memory");
}

// Counts as having come, and does not wait.
__device__ __forceinline__ void arrive_named(int number, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(number), "r"(threads) : "memory");
}

// ---- TMA

// True in one lane of a whole warp, always the same. The compiler knows that only one is, so a copy
// that it guards needs no loop over the lanes.
__device__ __forceinline__ bool is_elected() {
  int elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.b32 %0, 1, 0, p; }"
               : "=r"(elected));
  return elected;
}

// Describes an array in global memory and the box in which it is moved. The host encodes it, and
// the kernel takes it as a `const __grid_constant__` parameter.
struct alignas(64) TensorMap {
  uint64_t opaque[16];
};

// Starts fetching the map itself, which the first copy would otherwise wait for.
__device__ __forceinline__ void prefetch_map(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map));
}

// Starts loading the box whose corner is (row, col). What lies outside the array arrives as zeros,
// so the barrier is always credited with a whole box of bytes.
__device__ __forceinline__ void tma_load(void* to, const TensorMap& map, int row, int col,
                                         Barrier& landed) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3}], [%4];" ::"r"(shared_address(to)), "l"(&map), "r"(col), "r"(row),
      "r"(shared_address(&landed)) : "memory");
}

// Tells the L2 cache whether to give these lines up before any others, as suits data read once.
__device__ __forceinline__ uint64_t cache_policy(bool evict_first) {
  uint64_t policy;
  if (evict_first) asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
  else asm("createpolicy.fractional.L2::evict_unchanged.b64 %0;" : "=l"(policy));
  return policy;
}

__device__ __forceinline__ void tma_load(void* to, const TensorMap& map, int row, int col,
                                         Barrier& landed, uint64_t policy) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
      " [%0], [%1, {%2, %3}], [%4], %5;" ::"r"(shared_address(to)), "l"(&map), "r"(col), "r"(row),
      "r"(shared_address(&landed)), "l"(policy) : "memory");
}

// A box from a stack of matrices. One that passes the end of a matrix does not run into the next.
__device__ __forceinline__ void tma_load(void* to, const TensorMap& map, int matrix, int row,
                                         int col, Barrier& landed) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3, %4}], [%5];" ::"r"(shared_address(to)), "l"(&map), "r"(col), "r"(row),
      "r"(matrix), "r"(shared_address(&landed)) : "memory");
}

// Starts bringing such a box as far as the L2 cache.
__device__ __forceinline__ void tma_prefetch(const TensorMap& map, int matrix, int row, int col) {
  asm volatile("cp.async.bulk.prefetch.tensor.3d.L2.global [%0, {%1, %2, %3}];"
               ::"l"(&map), "r"(col), "r"(row), "r"(matrix));
}

// Consecutive bytes need no map. Both addresses and the count are multiples of 16.
__device__ __forceinline__ void bulk_load(void* to, const void* from, int bytes, Barrier& landed) {
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
               " [%0], [%1], %2, [%3];" ::"r"(shared_address(to)), "l"(from), "r"(bytes),
               "r"(shared_address(&landed)) : "memory");
}

// The same for bytes that are read only once, which the L2 cache should therefore evict first.
__device__ __forceinline__ void bulk_stream(void* to, const void* from, int bytes,
                                            Barrier& landed) {
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
               " [%0], [%1], %2, [%3], %4;" ::"r"(shared_address(to)), "l"(from), "r"(bytes),
               "r"(shared_address(&landed)), "l"(cache_policy(true)) : "memory");
}

// One read, delivered to the same place in each of the cluster's blocks, and credited to the same
// barrier in each.
template <int BLOCKS>
__device__ __forceinline__ void tma_multicast(void* to, const TensorMap& map, int row, int col,
                                              Barrier& landed,
                                              uint64_t policy = cache_policy(false)) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
      ".multicast::cluster.L2::cache_hint [%0], [%1, {%2, %3}], [%4], %5, %6;"
      ::"r"(shared_address(to)), "l"(&map), "r"(col), "r"(row), "r"(shared_address(&landed)),
      "h"(uint16_t((1 << BLOCKS) - 1)), "l"(policy) : "memory");
}

// Starts storing a box. What lies outside the array is dropped.
__device__ __forceinline__ void tma_store(const TensorMap& map, int row, int col,
                                          const void* from) {
  asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];"
               ::"l"(&map), "r"(col), "r"(row), "r"(shared_address(from)) : "memory");
  asm volatile("cp.async.bulk.commit_group;");
}

__device__ __forceinline__ void tma_store(const TensorMap& map, int matrix, int row, int col,
                                          const void* from) {
  asm volatile("cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%1, %2, %3}], [%4];"
               ::"l"(&map), "r"(col), "r"(row), "r"(matrix), "r"(shared_address(from)) : "memory");
  asm volatile("cp.async.bulk.commit_group;");
}

// Starts adding consecutive floats to those in global memory, each atomically. This is a store.
__device__ __forceinline__ void bulk_add(float* to, const float* from, int bytes) {
  asm volatile("cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32 [%0], [%1], %2;"
               ::"l"(to), "r"(shared_address(from)), "r"(bytes) : "memory");
  asm volatile("cp.async.bulk.commit_group;");
}

// Waits until at most PENDING of this thread's stores have still to read their shared memory.
template <int PENDING>
__device__ __forceinline__ void wait_for_stores() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(PENDING) : "memory");
}

// ---- Clusters

// The two halves of a barrier for every thread in the cluster. Of their earlier writes, only
// init_barrier is sure to be visible afterwards; the rest would take a fence across the GPU.
__device__ __forceinline__ void announce_barriers() {
  asm volatile(
      "fence.mbarrier_init.release.cluster;\n"
      "barrier.cluster.arrive.relaxed;" ::: "memory");
}

__device__ __forceinline__ void wait_for_cluster() {
  asm volatile("barrier.cluster.wait;" ::: "memory");
}

__device__ __forceinline__ void publish_barriers_to_cluster() {
  announce_barriers();
  wait_for_cluster();
}

// Arrives at the barrier that has this one's address in the cluster's block number `rank`.
__device__ __forceinline__ void arrive_in_block(Barrier& barrier, int rank) {
  asm volatile(
      "{ .reg .b32 remote;\n"
      "mapa.shared::cluster.u32 remote, %0, %1;\n"
      "mbarrier.arrive.shared::cluster.b64 _, [remote]; }" ::"r"(shared_address(&barrier)),
      "r"(rank) : "memory");
}

// Starts storing four registers at this address in block `rank`, and credits their 16 bytes to the
// barrier there, as TMA would.
__device__ __forceinline__ void send_to_block(void* to, const uint32_t* four, Barrier& landed,
                                              int rank) {
  asm volatile(
      "{ .reg .b32 to, landed;\n"
      "mapa.shared::cluster.u32 to, %0, %2;\n"
      "mapa.shared::cluster.u32 landed, %1, %2;\n"
      "st.async.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [to], {%3, %4, %5, %6},"
      " [landed]; }" ::"r"(shared_address(to)), "r"(shared_address(&landed)), "r"(rank),
      "r"(four[0]), "r"(four[1]), "r"(four[2]), "r"(four[3]) : "memory");
}

// ---- Fragments

// ldmatrix in reverse: stores four 8 x 8 matrices of 16-bit numbers. Lane t says where row t % 8
// of matrix t / 8 goes.
__device__ __forceinline__ void store_matrices(void* row, const uint32_t* pairs) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};"
               ::"r"(shared_address(row)), "r"(pairs[0]), "r"(pairs[1]), "r"(pairs[2]),
               "r"(pairs[3]) : "memory");
}

// The same for two matrices, each of which is transposed on the way.
__device__ __forceinline__ void store_transposed(void* row, const uint32_t* pairs) {
  asm volatile("stmatrix.sync.aligned.m8n8.x2.trans.shared.b16 [%0], {%1, %2};"
               ::"r"(shared_address(row)), "r"(pairs[0]), "r"(pairs[1]) : "memory");
}
