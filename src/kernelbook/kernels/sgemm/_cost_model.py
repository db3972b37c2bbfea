"""A cost model, to choose the tiles that cover C soonest."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

from kernelbook.runtime import ceil_div


class Tiling(NamedTuple):
    """The template arguments of pipeline.cuh's Tiling."""

    BM: int
    BN: int
    BK: int
    TM: int
    TN: int
    STAGES: int
    BLOCKS_PER_SM: int

    @property
    def macro(self) -> str:
        return ", ".join(map(str, self))

    @property
    def threads(self) -> int:
        return (self.BM // self.TM) * (self.BN // self.TN)

    @property
    def shared_bytes(self) -> int:
        return self.STAGES * 4 * self.BK * (self.BM + 4 + self.BN)

    def tiles(self, rows: int, cols: int) -> int:
        return ceil_div(rows, self.BM) * ceil_div(cols, self.BN)


class Region(NamedTuple):
    """A rectangle of C, which one tiling covers."""

    top: int
    left: int
    rows: int
    cols: int
    tiling: Tiling
    #: How many blocks share the tiles of the last wave. With none, every block has a whole tile.
    stream_blocks: int = 0
    #: Or into how many ranges of k every tile is split.
    splits: int = 1

    @property
    def place(self) -> tuple[int, int, int]:
        """The kernels' ``top``, ``left`` and ``tiles_across``."""
        return self.top, self.left, self.tiles_across

    @property
    def tiles_across(self) -> int:
        return ceil_div(self.cols, self.tiling.BN)

    @property
    def tiles(self) -> int:
        return self.tiling.tiles(self.rows, self.cols)


class Throughput(NamedTuple):
    #: On a full multiprocessor, relative to the largest tile. Smaller tiles reuse less.
    speed: float
    #: With fewer blocks than this, a multiprocessor waits for their latency and is no quicker.
    fewest_blocks: float

    def microseconds(self, tiling: Tiling, blocks: int, depth: float, sm_count: int) -> float:
        """The busiest multiprocessor's time, if each block's sums have ``depth`` terms."""
        waves = max(ceil_div(blocks, sm_count), self.fewest_blocks)
        return waves * tiling.BM * tiling.BN * depth / (_PRODUCTS_PER_US * self.speed)


def splits_for(tiles: int, slices: int, *blocks: int) -> list[int]:
    """No split of each tile's sum, and those that make about so many blocks."""
    return sorted({1, *(max(min(count // tiles, slices), 1) for count in blocks)})


LARGE = Tiling(128, 256, 8, 8, 16, 3, 1)
SMALL = Tiling(64, 128, 16, 8, 8, 3, 3)
# These figures were fitted to an H100's times for every choice at 33 shapes.
_THROUGHPUTS = {
    LARGE: Throughput(1.0, 1.0),
    SMALL: Throughput(0.93, 1.13),
    Tiling(64, 128, 16, 4, 8, 3, 2): Throughput(0.87, 1.05),
    Tiling(32, 64, 16, 4, 4, 3, 4): Throughput(0.69, 1.5),
    Tiling(32, 32, 16, 4, 4, 4, 8): Throughput(0.59, 2.5),
}
_PRODUCTS_PER_US = 206_000  # of one multiprocessor
_LAUNCH_US, _CLEAR_FLAGS_US, _COLLECT_US = 4.3, 2.9, 0.45
_PARTIALS_PUBLISHED_PER_US, _PARTIALS_COLLECTED_PER_US = 3500, 10_000
_GRID_SYNC_US, _ADD_SPLIT_US, _PARTIALS_SUMMED_PER_US = 2.2, 0.05, 5000


def _microseconds(region: Region, k: int, sm_count: int) -> float:
    """An estimate of the busiest multiprocessor's time."""
    tiling, throughput = region.tiling, _THROUGHPUTS[region.tiling]
    area = tiling.BM * tiling.BN

    def run(blocks: int, depth: float) -> float:
        multiplying = throughput.microseconds(tiling, blocks, depth, sm_count)
        return _LAUNCH_US + multiplying if blocks else 0

    if region.splits > 1:
        blocks, slices = region.tiles * region.splits, ceil_div(k, tiling.BK)
        partials = (blocks / sm_count + 0.5) * area  # nothing hides the last block's stores
        summing = _ADD_SPLIT_US * region.splits + partials / _PARTIALS_SUMMED_PER_US
        longest = k * ceil_div(slices, region.splits) / slices
        return run(blocks, longest) + _GRID_SYNC_US + summing
    if not (blocks := region.stream_blocks):
        return run(region.tiles, k)
    shared = region.tiles % (tiling.BLOCKS_PER_SM * sm_count)
    publishing = _CLEAR_FLAGS_US + ceil_div(blocks, sm_count) * area / _PARTIALS_PUBLISHED_PER_US
    collecting = ceil_div(blocks, shared) * (_COLLECT_US + area / _PARTIALS_COLLECTED_PER_US)
    multiplying = run(blocks, k * shared / blocks)
    return run(region.tiles - shared, k) + multiplying + publishing + collecting


def _ways(top: int, left: int, rows: int, cols: int, k: int, sm_count: int) -> Iterator[Region]:
    """Each tiling, whole, with its last wave shared out, and split along k."""
    for tiling in _THROUGHPUTS:
        whole = Region(top, left, rows, cols, tiling)
        yield whole
        resident = tiling.BLOCKS_PER_SM * sm_count
        if shared := whole.tiles % resident:
            few = (shared << power for power in range(1, 8))
            for stream_blocks in (*few, *range(sm_count, resident + 1, sm_count)):
                if shared < stream_blocks <= resident:
                    yield whole._replace(stream_blocks=stream_blocks)
        filling = range(sm_count, resident + 1, sm_count) if whole.tiles else ()
        for splits in splits_for(whole.tiles, ceil_div(k, tiling.BK), *filling)[1:]:
            yield whole._replace(splits=splits)


@functools.lru_cache(maxsize=1024)
def plan(m: int, n: int, k: int, sm_count: int) -> tuple[Region, ...]:
    """One tiling for the whole, or large tiles where they fit and small ones along two edges."""
    cost = functools.partial(_microseconds, k=k, sm_count=sm_count)

    def cover(top: int, left: int, rows: int, cols: int) -> Region:
        return min(_ways(top, left, rows, cols, k, sm_count), key=cost)

    rows, cols = m - m % LARGE.BM, n - n % LARGE.BN
    whole = [cover(0, 0, m, n)]
    split = [cover(0, 0, rows, cols), cover(0, cols, rows, n - cols), cover(rows, 0, m - rows, n)]
    cheaper = min(whole, split, key=lambda regions: sum(map(cost, regions)))
    return tuple(region for region in cheaper if region.tiles)
