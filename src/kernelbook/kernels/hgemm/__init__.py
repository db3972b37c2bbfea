"""Half-precision matrix multiplication, summed in float32: ``out = a @ b``.

Every step is called as ``step(a, b, out=None)``, with all three float16 or all three bfloat16.
``a`` is row-major. So is ``b``, or it is a transposed view. An operand whose rows are not aligned
as a step needs is first copied, within the call. Tensor cores truncate their accumulators, so to
stay accurate they take a k above 16,384 (8,192 on sm_75) in pieces, with float32 partial results.

>>> from kernelbook.kernels import hgemm
>>> a = kb.xp.asarray([[1, 2], [3, 4]], dtype="float16")
>>> kb.to_host(hgemm.best(a, a.T)).tolist()
[[5.0, 11.0], [11.0, 25.0]]
"""

from numpy.typing import DTypeLike

from kernelbook.kernels.common import ampere, cublas, hopper, hopper_choice
from kernelbook.kernels.common.hopper import Tiling
from kernelbook.kernels.common.long_sums import split_long_sums
from kernelbook.kernels.common.product import Product, packed, product_shape
from kernelbook.kernels.family import SIDES, Family, Output, normals
from kernelbook.runtime import Array, Unsupported, arrays, ceil_div, device


def _rules(a: Array, b: Array) -> Output:
    return Output(product_shape(a, b, ["float16", arrays.bfloat16]), a.dtype)


def _inputs(
    m: int, n: int, k: int, dtype: DTypeLike = "float16", transposed: bool = False
) -> tuple[Array, Array]:
    """A linear layer keeps its weights n × k, and so has a ``transposed`` B."""
    a, b = normals((m, k), (n, k) if transposed else (k, n), dtype=dtype)
    return a, b.T if transposed else b


FAMILY = Family(
    _rules,
    inputs=_inputs,
    reference=lambda a, b: a @ b,
    examples=[
        *[(1, 1, 1), (16, 16, 8), (129, 8, 65), (3, 264, 1), (2, 5, 331), (127, 129, 33)],
        (129, 136, 72, arrays.bfloat16),
    ],
    lesson="tensor_cores/hopper",
    sizes=[*SIDES, 8192],
    shape_of=lambda n: (n, n, n, arrays.bfloat16),
    tolerance=lambda a, b: {"terms": len(b)},
    flops=lambda a, b: 2 * len(a) * b.size,
    library={"cuBLAS": cublas.gemm_ex},
    in_torch=lambda torch, a, b: {"torch": lambda: a @ b},
    bundle=Product.of,
)
STEPS = FAMILY.steps


@FAMILY.step
def naive(p: Product) -> None:
    p.kernel("hgemm/naive.cu")(p.grid(32), (32, 32), p.arguments(align=2))


@FAMILY.step
def dynamic_shared(p: Product, size: int = 32) -> None:
    kernel = p.kernel("hgemm/dynamic_shared.cu")
    two_tiles = 2 * size * size * p.a.itemsize
    kernel(p.grid(size), (size, size), p.arguments(align=2), shared_mem=two_tiles)


@FAMILY.step
def paired(p: Product) -> None:
    p.kernel("hgemm/paired.cu")(p.grid(32), (16, 32), p.arguments(align=4))


@FAMILY.step
def paired_thread_tile(p: Product) -> None:
    p.kernel("hgemm/paired_thread_tile.cu")(p.tiles(64, 64), (16, 16), p.arguments(align=4))


def _has_wmma(p: Product) -> bool:
    return p.a.dtype != arrays.bfloat16 or device.current().arch >= 80


def _expect_wmma(p: Product) -> None:
    if not _has_wmma(p):
        raise Unsupported("tensor cores need sm_80 for bfloat16")


@FAMILY.step
@split_long_sums
def wmma_global(p: Product) -> None:
    _expect_wmma(p)
    a, b = (packed(each, align=32, row_multiple=16) for each in (p.a, p.b))
    p.kernel("hgemm/wmma_global.cu")(
        p.grid(32), 128, (a, b, p.c, p.m, p.n, p.k, a.shape[1], b.shape[1])
    )


@FAMILY.step
@split_long_sums
def wmma_shared(p: Product) -> None:
    _expect_wmma(p)
    p.kernel("hgemm/wmma_shared.cu")(p.tiles(128, 128), 256, p.arguments(align=16))


@FAMILY.step
@split_long_sums
def mma_sync(p: Product) -> None:
    kernel = p.tiled_kernel("hgemm/mma_sync.cu", ampere.Tiling(BM=128, BN=128, WM=64, WN=32))
    kernel(p.tiles(128, 128), 256, p.arguments(align=16, k_major=p.k_major))


@FAMILY.step
@split_long_sums
def swizzled(p: Product) -> None:
    kernel = p.tiled_kernel("hgemm/swizzled.cu", ampere.Tiling(BM=128, BN=128, WM=64, WN=32))
    kernel(p.tiles(128, 128), 256, p.arguments(align=16, k_major=p.k_major))


@FAMILY.step
@split_long_sums
def async_pipeline(p: Product) -> None:
    ampere.launch(p, ampere.Tiling(BM=128, BN=128, WM=64, WN=64, STAGES=3))


@FAMILY.step
@split_long_sums
def tma_wgmma(p: Product) -> None:
    tiling = Tiling(BM=128, BN=256, STAGES=1)
    hopper.launch("hgemm/tma_wgmma.cu", p, tiling, tiling.blocks(p), threads=256)


@FAMILY.step
@split_long_sums
def producer_consumer(p: Product) -> None:
    tiling = Tiling(BM=128, BN=256, STAGES=4)
    hopper.launch("hgemm/producer_consumer.cu", p, tiling, tiling.blocks(p), threads=384)


@FAMILY.step
@split_long_sums
def persistent(p: Product) -> None:
    tiling = Tiling(BM=128, BN=256, STAGES=4)
    hopper.launch("hgemm/persistent.cu", p, tiling, tiling.persistent_blocks(p), threads=384)


@FAMILY.step
@split_long_sums
def async_store(p: Product) -> None:
    tiling = Tiling(BM=128, BN=256, STAGES=4)
    hopper.launch("hgemm/async_store.cu", p, tiling, tiling.persistent_blocks(p), 384, staged=True)


@FAMILY.step
@split_long_sums
def cluster(p: Product) -> None:
    tiling = Tiling(BM=128, BN=256, STAGES=4, CLUSTER=2)
    hopper.launch("hgemm/cluster.cu", p, tiling, tiling.persistent_blocks(p), 384, staged=True)


@FAMILY.step
@split_long_sums
def deferred_store(p: Product) -> None:
    hopper.launch_persistent(p, Tiling(BM=128, BN=256, STAGES=4, CLUSTER=2))


@FAMILY.step
def split_k(p: Product) -> None:
    hopper.launch_split(p, Tiling(BM=128, BN=128, STAGES=6))


@FAMILY.step
@split_long_sums
def cluster_split(p: Product) -> None:
    tiling = Tiling(BM=64, BN=64, STAGES=10)
    hopper.launch_in_clusters(p, tiling, min(tiling.splits(p), 4))


@FAMILY.step
@split_long_sums
def swapped(p: Product) -> None:
    width = 8 if p.m <= 8 else min(16 * ceil_div(p.m, 16), 256)
    tiling = Tiling(BM=64, BN=width, SWAP=1).filling(170 * 1024)
    hopper.launch_in_clusters(p, tiling, min(tiling.splits(p), 4))


@FAMILY.step
@split_long_sums
def fitted_tile(p: Product) -> None:
    tilings = [Tiling(128, width, STAGES=4, CLUSTER=2, SWAP=1) for width in range(256, 112, -16)]
    hopper.launch_persistent(p, min(tilings, key=lambda t: t.waves(p) * (t.BN + 16)))


@split_long_sums
def _fitted_pipeline(p: Product) -> None:
    ampere.launch(p, ampere.tiling_for(p))


@FAMILY.fastest
def best(p: Product) -> None:
    """The fastest step that this device has, with a tile that suits the shape."""
    arch = device.current().arch
    if arch == 90:
        hopper_choice.fastest(p)
    elif arch >= 80:  # Blackwell too, which has no wgmma
        _fitted_pipeline(p)
    elif _has_wmma(p):
        wmma_shared(p)
    else:
        paired_thread_tile(p)
