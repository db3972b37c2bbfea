"""Launching the kernels that are built on ``common/wgmma_tile.cuh``."""

from typing import NamedTuple

import numpy as np

from kernelbook.kernels.common.long_sums import add_partials, longest_sum
from kernelbook.kernels.common.product import Product
from kernelbook.runtime import Array, arrays, ceil_div, device
from kernelbook.runtime.tensor_maps import UNUSED, tensor_map

ROW_BYTES = 128
#: The barriers, rounded up to the stages' alignment.
BARRIER_BYTES = 1024


class Tiling(NamedTuple):
    """The sizes in the kernel's ``WgmmaTiling``."""

    BM: int = 128
    BN: int = 256
    STAGES: int = 4
    CLUSTER: int = 1
    SWAP: int = 0

    def sides(self, product: Product) -> tuple[int, int]:
        """The m and n that the kernel sees."""
        return (product.n, product.m) if self.SWAP else (product.m, product.n)

    def blocks(self, product: Product) -> int:
        """One for each tile, rounded up to whole clusters."""
        tiles = product.tiles(self.BN, self.BM) if self.SWAP else product.tiles(self.BM, self.BN)
        return ceil_div(tiles, self.CLUSTER) * self.CLUSTER

    def waves(self, product: Product) -> int:
        """How many tiles the busiest multiprocessor takes."""
        resident = device.current().sm_count // self.CLUSTER * self.CLUSTER
        return ceil_div(self.blocks(product), resident)

    def persistent_blocks(self, product: Product) -> int:
        """The fewest that finish in that many waves. More would only compete for memory."""
        return ceil_div(self.blocks(product), self.waves(product) * self.CLUSTER) * self.CLUSTER

    def splits(self, product: Product) -> int:
        """Into how many to split k: enough to occupy the multiprocessors, and to be accurate."""
        spare = device.current().sm_count // self.blocks(product)
        return max(fewest_splits(product), min(spare, slices(product)))

    @property
    def threads(self) -> int:
        """A warpgroup for each 64 rows, and one for the producer."""
        return 2 * self.BM + 128

    @property
    def b_span(self) -> int:
        """How many columns one of B's boxes spans."""
        return 64 if self.BN % 64 == 0 else self.BN if self.BN % 16 else self.BN // self.CLUSTER

    @property
    def pipeline_bytes(self) -> int:
        return self.STAGES * (self.BM + self.BN) * ROW_BYTES + BARRIER_BYTES

    @property
    def staging_bytes(self) -> int:
        """Each warp owns 16 rows of the tile, and has two buffers of 16 rows."""
        return 2 * self.BM * ROW_BYTES

    def gathering_bytes(self, splits: int, itemsize: int = 4) -> int:
        """In ``cluster_split.cu``: a buffer and an inbox for each warp that a block owns."""
        buffer, inbox = (
            16 * min(self.BN * itemsize, ROW_BYTES),
            (splits - 1) * 16 * self.BN * 4 + 16,
        )
        return ceil_div(self.BM // 16, splits) * (buffer + inbox)

    def filling(self, room: int) -> "Tiling":
        """The same, with as many stages as fit in so many bytes."""
        stages = (room - BARRIER_BYTES) // ((self.BM + self.BN) * ROW_BYTES)
        return self._replace(STAGES=min(stages, 16))


def slices(product: Product) -> int:
    return ceil_div(product.k * product.a.itemsize, ROW_BYTES)


def fewest_splits(product: Product) -> int:
    """Integers are exact at any length. A grid's y ends at 65,535."""
    return 1 if product.a.itemsize == 1 else min(ceil_div(product.k, longest_sum()), 65535)


def is_addressable(c: Array) -> bool:
    """Whether every row starts at a multiple of 16 bytes, so that TMA can store to it."""
    return arrays.aligned(c) and c.shape[1] * c.itemsize % 16 == 0


def _swizzled_map(array: Array, rows: int) -> np.ndarray:
    return tensor_map(array, (rows, ROW_BYTES // array.itemsize), swizzle=ROW_BYTES)


def result_map(c: Array, swapped_width: int = 0) -> np.ndarray:
    """For the epilogue's subtiles, which are 16 columns of C if the operands are swapped."""
    if not is_addressable(c):
        return UNUSED
    rows = min(swapped_width, ROW_BYTES // c.itemsize)
    return tensor_map(c, (rows, 16)) if swapped_width else _swizzled_map(c, 16)


def _operand_maps(product: Product, tiling: Tiling) -> tuple[object, list[np.ndarray]]:
    """A map does not keep its array alive, so the caller holds the arrays until it has launched."""
    a, b = operands = product.operands(k_major=product.k_major)[:: -1 if tiling.SWAP else 1]
    return operands, [_swizzled_map(a, 64), _swizzled_map(b, tiling.b_span)]


def launch(
    file: str,
    product: Product,
    tiling: Tiling,
    blocks: int,
    threads: int,
    *more: object,
    staged: bool = False,
    dependent: bool = False,
) -> None:
    """Encode the tensor maps and launch. A ``staged`` epilogue takes a map of C as well."""
    kernel = product.tiled_kernel(file, tiling, C_ALIGNED=is_addressable(product.c))
    shared_mem = tiling.pipeline_bytes + staged * tiling.staging_bytes
    kernel.resident_blocks(threads, shared_mem)  # raises Unsupported before a map is asked for

    _operands, maps = _operand_maps(product, tiling)
    maps += [result_map(product.c, tiling.SWAP * tiling.BN)] if staged else []
    args = (*maps, product.c, *tiling.sides(product), product.k, *more)
    kernel(blocks, threads, args, shared_mem=shared_mem, dependent=dependent)


def launch_persistent(product: Product, tiling: Tiling) -> None:
    args = product, tiling, tiling.persistent_blocks(product), tiling.threads
    once = _reads_b_once(product)
    launch("hgemm/deferred_store.cu", *args, once, staged=True, dependent=product.is_copied)


def launch_split(product: Product, tiling: Tiling) -> None:
    """Give each tile's range of k to several blocks, and add up their partial results."""
    m, n, splits = product.m, product.n, tiling.splits(product)
    kernel = product.tiled_kernel("hgemm/split_k.cu", tiling)
    kernel.resident_blocks(tiling.threads, tiling.pipeline_bytes)  # as in launch

    _operands, maps = _operand_maps(product, tiling)
    accumulator = "int32" if product.a.itemsize == 1 else "float32"
    partials = device.array_module().empty((splits, m, n + n % 2), accumulator)
    grid, args = (tiling.blocks(product), splits), (*maps, partials, m, n, product.k)
    kernel(grid, tiling.threads, args, shared_mem=tiling.pipeline_bytes)
    add_partials(partials, product.c, m, n)


def launch_in_clusters(product: Product, tiling: Tiling, splits: int) -> None:
    """Give each tile to a cluster of so many blocks, which must not outnumber its slices."""
    macros = {"SPLITS": splits, "C_ALIGNED": is_addressable(product.c)}
    kernel, threads = (
        product.tiled_kernel("hgemm/cluster_split.cu", tiling, **macros),
        2 * tiling.BM + 32,
    )
    shared_mem = tiling.pipeline_bytes + tiling.gathering_bytes(splits, product.c.itemsize)
    kernel.resident_blocks(threads, shared_mem)  # as in launch

    _operands, maps = _operand_maps(product, tiling)
    blocks = splits * tiling.blocks(product)
    args = (*maps, product.c, *tiling.sides(product), product.k, _reads_b_once(product))
    kernel(blocks, threads, args, shared_mem=shared_mem, dependent=product.is_copied)


def _reads_b_once(product: Product) -> bool:
    """Whether to keep B out of the L2 cache. A small B does no harm, and a huge one is slowed."""
    caches = product.n * product.k * product.b.itemsize / device.current().l2_bytes
    # A few rows of tiles read B in step, unless a large C pushes it out between their reads.
    return 1 / 8 < caches < 5 and product.m <= min(1024, product.k // 2)
