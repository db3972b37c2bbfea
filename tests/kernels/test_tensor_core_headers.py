"""The shared headers are templates, so one kernel can mix tile shapes and element types."""

import pytest

import kernelbook as kb
from kernelbook.compiler import compilation, source
from kernelbook.kernels.common.product import packed

TWO_OF_EACH = """
#include "common/epilogue.cuh"
#include "common/mma_tile.cuh"
#include "common/swizzle.cuh"

template <class T>
__device__ void on_hopper(void* memory, const TensorMap& map, typename T::Result* c, int k) {
  auto& [pipeline, epilogues] = *static_cast<SharedStorage<T, true>*>(memory);
  unsigned loaded = 0, used = 0;
  Accumulators<T> acc;
  if (threadIdx.x == T::CONSUMERS) pipeline.load_tile(map, map, {}, k, loaded);
  pipeline.multiply_tile(acc, k, used);
  epilogues[threadIdx.x / 32].store_tile(map, {c, k, k}, {}, acc);
}

template <class T>
__device__ void on_ampere(void* memory, typename T::Result* c, int k) {
  MmaWarpTile<T> warp;
  warp.multiply(*static_cast<MmaStage<T, Swizzled>*>(memory));
  warp.store({c, k, k}, {});
}

__global__ void mixed(const __grid_constant__ TensorMap map, __half* h, float* f, int* i, int k) {
  extern __shared__ uint4 memory[];
  on_hopper<WgmmaTiling<__half, __half, Major::N, 64, 128, 2>>(memory, map, h, k);
  on_hopper<WgmmaTiling<__nv_fp8_e4m3, float, Major::K, 64, 64, 3>>(memory, map, f, k);
  on_ampere<MmaTiling<__nv_bfloat16, float, Major::N, 64, 64, 32, 32>>(memory, f, k);
  on_ampere<MmaTiling<int8_t, int, Major::K, 32, 32, 16, 16>>(memory, i, k);
}
"""


def test_one_kernel_mixes_tile_shapes_and_element_types():
    loaded = source.load("#include <cuda_fp8.h>" + TWO_OF_EACH)
    ptx = compilation.compile_source(loaded, ("mixed",), "sm_90a").ptx
    for instruction in ("m64n128k16.f32.f16", "m64n64k32.f32.e4m3", "f32.bf16.bf16", "s32.s8.s8"):
        assert instruction in ptx


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "uint32"])
@pytest.mark.parametrize("transposed", [False, True])
def test_a_copy_is_exact_at_every_alignment(dtype, transposed):
    numbers = kb.xp.arange(1 + 67 * 83).astype(dtype)[1:]
    matrix = numbers.reshape(83, 67).T if transposed else numbers.reshape(67, 83)
    copy = packed(matrix, 16, row_multiple=16)
    assert (copy == kb.xp.pad(matrix, [(0, 13), (0, copy.shape[1] - 83)])).all()


def test_rows_of_floats_are_padded_to_just_16_bytes(normal):
    matrix = normal(3, 301)
    kb.check(packed(matrix, 16), kb.xp.pad(matrix, [(0, 0), (0, 3)]), atol=0)
