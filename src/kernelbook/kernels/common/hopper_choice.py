"""A cost model, to choose the kernel and the tile that finish a product soonest on Hopper."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

from kernelbook.kernels.common import hopper
from kernelbook.kernels.common.hopper import ROW_BYTES, Tiling
from kernelbook.kernels.common.product import Product
from kernelbook.runtime import ceil_div, device

#: The shared memory of a block that has a multiprocessor to itself, and of one of two.
_ROOM = {1: 227 * 1024, 2: 113 * 1024}


class Choice(NamedTuple):
    """A way to launch a product."""

    #: ``"cluster_split"``, ``"deferred_store"`` or ``"split_k"``.
    kernel: str
    tiling: Tiling
    splits: int = 1
    #: How many of its blocks fit on a multiprocessor.
    together: int = 1

    def launch(self, product: Product) -> None:
        if self.kernel == "cluster_split":
            hopper.launch_in_clusters(product, self.tiling, self.splits)
        elif self.kernel == "deferred_store":
            hopper.launch_persistent(product, self.tiling)
        else:
            hopper.launch_split(product, self.tiling)


def in_clusters(rows: int, cols: int, swap: int, splits: int = 1, together: int = 1) -> Choice:
    tiling = Tiling(rows, cols, SWAP=swap)
    room = _ROOM[together] - tiling.gathering_bytes(splits)
    return Choice("cluster_split", tiling.filling(room), splits, together)


def persistent(cols: int, swap: int) -> Choice:
    tiling = Tiling(128, cols, CLUSTER=2, SWAP=swap)
    return Choice("deferred_store", tiling.filling(_ROOM[1] - tiling.staging_bytes))


CHOICES = [
    *(
        in_clusters(64, cols, 1, splits, 2)
        for cols in (8, 16, 24, 32, 40, 48, 64)
        for splits in (1, 2, 4)
    ),
    *(in_clusters(64, cols, 1, 8, 2) for cols in (16, 64)),
    *(in_clusters(64, cols, 1) for cols in (32, 40, 48, 80, 96)),
    *(in_clusters(64, cols, 1, 2) for cols in (64, 80)),
    *(in_clusters(128, cols, 1) for cols in (48, 80, 96, 104, 112, 136, 144, 152, 176, 208, 224)),
    *(in_clusters(128, cols, 1, splits) for cols, splits in ((96, 4), (128, 3))),
    *(in_clusters(192, cols, 1) for cols in (152, 176)),
    *(in_clusters(64, cols, 0) for cols in (64, 128, 192, 256)),
    *(in_clusters(128, cols, 0) for cols in (96, 112, 128, 144, 160, 192, 224, 256)),
    in_clusters(192, 192, 0),
    *(persistent(cols, 0) for cols in range(128, 257, 16)),
    *(persistent(cols, 1) for cols in (128, 136, 144, 152, 160, 176, 192, 208, 224, 256)),
    *(Choice("split_k", Tiling(*sizes)) for sizes in ((64, 64, 8), (128, 128, 6), (128, 256, 4))),
]


class Shape(NamedTuple):
    """All that the choice depends on."""

    m: int
    n: int
    #: Along k, each 128 bytes deep.
    slices: int
    fewest_splits: int
    k_major: bool
    sm_count: int
    #: Whether the rows of A, which are not copied, start partway through a cache line.
    straddles: bool = False
    integers: bool = False


def _tiles(tiling: Tiling, shape: Shape) -> tuple[int, int, int, int]:
    """A tile's height and width in C, and how many lie down it and across it."""
    height, width = (tiling.BN, tiling.BM) if tiling.SWAP else (tiling.BM, tiling.BN)
    return height, width, ceil_div(shape.m, height), ceil_div(shape.n, width)


def _suitable(shape: Shape) -> Iterator[Choice]:
    for choice in CHOICES:
        tiling, splits = choice.tiling, choice.splits
        _, _, down, across = _tiles(tiling, shape)
        if choice.kernel == "split_k":
            splits = max(shape.fewest_splits, min(shape.sm_count // (down * across), shape.slices))
        one_wave = down * across * splits <= shape.sm_count * choice.together
        if choice.kernel == "cluster_split" and down >= 8 and not one_wave:
            continue  # each group of rows would read B again
        if shape.integers and tiling.BN % 16 and tiling.BN > 24:
            continue  # there is no such wgmma
        whole_boxes = shape.k_major or tiling.SWAP or tiling.BN % 64 == 0
        if whole_boxes and shape.fewest_splits <= splits <= shape.slices:
            yield choice._replace(splits=splits)


def microseconds(choice: Choice, shape: Shape) -> float:
    """An estimate, whose figures were fitted to an H100's times at some hundreds of shapes."""
    kernel, tiling, splits, together = choice
    height, width, down, across = _tiles(tiling, shape)
    in_cluster, stays = kernel == "cluster_split" and splits > 1, kernel == "deferred_store"
    usable = shape.sm_count * 10 // 11 if in_cluster and splits > 2 else shape.sm_count
    busiest = ceil_div(down * across * splits, usable)  # blocks or tiles, on one multiprocessor
    waves, at_once = ceil_div(busiest, together), min(busiest, together)

    area = tiling.BM * tiling.BN / 1e4
    transposing = 0.183 * area * tiling.SWAP
    epilogue = transposing + area * (0.914 + 0.689 * in_cluster * at_once)
    between_waves = 1.34 + transposing if stays else 4.24 + epilogue

    # TMA is slow at rows that straddle cache lines, and at rows beyond the end of A.
    slowness = 1 + 0.911 * shape.straddles
    beyond = 0 if kernel == "cluster_split" and down > 1 else down * height - shape.m
    loading = 0.794e-3 * slowness * (height + width + 0.328 * beyond)
    # A slice takes that, or its products' time, or shared memory's, or that of four wgmma in a row.
    multiplying = tiling.BM * max(1.36 * (32 + tiling.BN), 0.984 * (64 + tiling.BN)) / 1e5
    a_slice = max(loading, multiplying, 0.0976 / at_once)
    products = busiest * ceil_div(shape.slices, splits) * a_slice + (waves - 1) * between_waves

    # Neighbours' reads are merged, but less often if they have different parts of k.
    rows_read = (1.29 * min(height, shape.m) + min(width, shape.n)) * (1 + 0.6 * in_cluster)
    cache = down * across * rows_read * shape.slices * ROW_BYTES * slowness / 20.0e6
    rows_fetched = shape.m + shape.n * (1 + 0.144 * (in_cluster and down > 1))
    memory = rows_fetched * shape.slices * ROW_BYTES / 2.86e6
    total = 6.12 + (products**4 + cache**4 + memory**4) ** 0.25 + epilogue

    if kernel == "split_k":  # a second launch, for the partial sums
        total += 3.9 + splits * shape.m * shape.n / 1.2e6
    return total


@functools.lru_cache(maxsize=1024)
def choose(shape: Shape) -> Choice:
    return min(_suitable(shape), key=lambda choice: microseconds(choice, shape))


def choice_for(p: Product) -> Choice:
    sums = hopper.slices(p), hopper.fewest_splits(p)
    straddles, integers = p.k * p.a.itemsize % ROW_BYTES > 0 and not p.is_copied, p.a.itemsize == 1
    return choose(Shape(p.m, p.n, *sums, p.k_major, device.current().sm_count, straddles, integers))


def fastest(product: Product) -> None:
    choice_for(product).launch(product)
