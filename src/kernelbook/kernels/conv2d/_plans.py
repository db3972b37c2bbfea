"""Cost models, which choose a tile and a split of the sum for each convolution.

Times are in microseconds, and leave out what every choice costs alike. The figures were fitted to
an H100's times for each choice on the layers of ResNet-50, AlexNet and other networks.
"""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

from kernelbook.kernels.conv2d._problem import Shape
from kernelbook.kernels.sgemm._cost_model import Throughput, Tiling, splits_for
from kernelbook.measuring.check import roundings
from kernelbook.runtime import ceil_div, device

# split_k.cu's loader differs from SGEMM's, and so do the tilings that suit it.
_FLOAT_TILINGS = {
    Tiling(128, 128, 8, 8, 16, 3, 2): Throughput(0.91, 1.01),
    Tiling(128, 64, 8, 8, 8, 3, 3): Throughput(0.85, 1.15),
    Tiling(64, 64, 8, 4, 8, 4, 4): Throughput(0.73, 1.21),
    Tiling(128, 32, 8, 8, 4, 4, 4): Throughput(0.65, 1.22),
    Tiling(32, 64, 8, 4, 4, 6, 4): Throughput(0.55, 1.29),
}


def _adding_floats(shape: Shape, splits: int) -> float:
    return 1.9 + splits * (0.03 + shape.pixels * shape.k / 2e6) if splits > 1 else 0


@functools.lru_cache(maxsize=1024)
def for_split_k(shape: Shape, sm_count: int, stacked: int = 0) -> tuple[float, Tiling, int]:
    """The least time, with its tiling and splits. A launch of ``stacked`` problems has none."""

    def choices(tiling: Tiling) -> Iterator[tuple[float, Tiling, int]]:
        tiles, resident = tiling.tiles(shape.pixels, shape.k), tiling.BLOCKS_PER_SM * sm_count
        slices = ceil_div(shape.r * shape.s * shape.c, tiling.BK)
        filling = () if stacked else (sm_count, resident // 2, resident, 2 * tiles, 3 * tiles)
        for splits in splits_for(tiles, slices, *filling):
            blocks = tiles * (stacked or splits)
            if tiling.BLOCKS_PER_SM == 2 and blocks > resident:
                blocks += -blocks % resident  # those of a last, partial wave still come in pairs
            depth = tiling.BK * ceil_div(slices, splits) + 22  # with the prologue and epilogue
            time = _FLOAT_TILINGS[tiling].microseconds(tiling, blocks, depth, sm_count)
            yield time + _adding_floats(shape, splits), tiling, splits

    return min(choice for tiling in _FLOAT_TILINGS for choice in choices(tiling))


def winograd_jobs(shape: Shape) -> int:
    """A job is 32 tiles of 2 × 2 pixels, with 64 filters."""
    tiles = shape.n * ceil_div(shape.p, 2) * ceil_div(shape.q, 2)
    return ceil_div(tiles, 32) * ceil_div(shape.k, 64)


@functools.lru_cache(maxsize=1024)
def for_winograd(shape: Shape, sm_count: int) -> tuple[float, int]:
    """The least time, with its number of splits."""
    jobs, slices = winograd_jobs(shape), ceil_div(shape.c, 8)
    preparing = 3 + shape.c * max(shape.k, 64) / 27_000
    if shape.c % 8:  # a padded copy of x
        preparing += 4 + shape.n * shape.h * shape.w * slices / 30_000

    def time(splits: int) -> float:
        each = 4.1 + 1.53 * ceil_div(slices, splits) + 2 * (shape.k % 4 > 0)  # with narrow stores
        return preparing + ceil_div(jobs * splits, sm_count) * each + _adding_floats(shape, splits)

    choices = splits_for(jobs, slices, sm_count // 2, sm_count, 2 * sm_count)
    return min((time(splits), splits) for splits in choices)


class Fourier(NamedTuple):
    """One way to launch fourier.cu."""

    #: With as many images as are taken at a time.
    shape: Shape
    #: Of a tile of the input.
    side: int

    @property
    def tiles(self) -> int:
        shape, side = self
        rows, cols = side + 1 - shape.r, side + 1 - shape.s  # of outputs
        return shape.n * ceil_div(shape.p, rows) * ceil_div(shape.q, cols)

    @property
    def points(self) -> int:
        return self.side * (self.side // 2 + 1) + 1

    @property
    def product(self) -> Shape:
        """One point's sum over the channels, as a convolution with filters of 1 × 1."""
        return Shape(2 * self.tiles, 1, 1, 2 * self.shape.c, self.shape.k, 1, 1, 1, 1, 0, 1)

    @property
    def workspace(self) -> list[int]:
        """The floats in the transformed tiles, filters and sums."""
        rows, _, _, depth, filters, *_ = self.product
        return [self.points * size for size in (rows * depth, filters * depth, rows * filters)]

    @property
    def slack(self) -> float:
        """The roundings that a result is allowed, over six deviations of those that it gets."""
        shape = self.shape
        return roundings(shape.r * shape.s * shape.c) / (6 * math.sqrt(3 + 0.044 * shape.c))

    def time(self, sm_count: int) -> float:
        transforming = 5 + 0.3 * self.side + sum(self.workspace) / 500_000
        time = transforming + 0.92 * for_split_k(self.product, sm_count, self.points)[0]
        return time * (1.4 if self.shape.c % 4 else 1)  # whose rows straddle sectors


def fourier_choices(shape: Shape) -> Iterator[Fourier]:
    """Each size of tile, with the images in as few equal groups as keep the spectra in 512 MiB."""
    for side in (12, 16, 20, 24, 32) if shape.stride == 1 else ():
        if side > max(shape.r, shape.s):
            pixels, filters, sums = Fourier(shape._replace(n=1), side).workspace
            if (images := (2**27 - filters) // (pixels + sums)) > 0:
                yield Fourier(shape._replace(n=ceil_div(shape.n, ceil_div(shape.n, images))), side)


@functools.lru_cache(maxsize=1024)
def for_fourier(shape: Shape, sm_count: int) -> tuple[float, Fourier | None]:
    """The least time, with its plan, if there is any."""
    plans = fourier_choices(shape)
    times = ((ceil_div(shape.n, plan.shape.n) * plan.time(sm_count), plan) for plan in plans)
    return min(times, default=(math.inf, None))


def _divisor(value: int) -> tuple[int, int, int]:
    """The ``Divisor`` of row_reuse.cu: a multiplier and a shift that stand for the reciprocal."""
    shift = (value - 1).bit_length()
    return value, ceil_div(2 ** (31 + shift), value), shift


class RowReuse(NamedTuple):
    """One way to launch row_reuse.cu."""

    shape: Shape
    pixels: int
    filters: int
    blocks_per_sm: int
    #: The channels in a slice.
    depth: int
    #: The taps that share a load of pixels.
    shifts: int
    splits: int = 1

    @property
    def line(self) -> int:
        """The length of an output row, counting the places whose windows run into the next row."""
        shape = self.shape
        return max(shape.q, shape.w + shape.padding) if self.shifts > 1 else shape.q

    @property
    def window(self) -> tuple[int, int]:
        """The window for TMA to walk, so that it makes rows of that length."""
        return self.shape.r, self.shape.s - (self.line - self.shape.q)

    @property
    def run(self) -> int:
        """The pixels in one load."""
        return self.pixels + 8 * ceil_div(self.shifts - 1, 8)

    @property
    def tiles(self) -> int:
        places = self.shape.n * self.shape.p * self.line
        return ceil_div(places, self.pixels) * ceil_div(self.shape.k, self.filters)

    @property
    def loads(self) -> int:
        return self.shape.r * self.shape.s // self.shifts * ceil_div(self.shape.c, self.depth)

    @property
    def layout(self) -> list[int]:
        """The kernel's ``Layout``."""
        shape, across = self.shape, ceil_div(self.shape.k, self.filters)
        divisors = self.line, shape.p, ceil_div(shape.c, self.depth), shape.s // self.shifts, across
        counts = self.tiles, self.loads, ceil_div(self.loads, self.splits)
        return [*(n for each in divisors for n in _divisor(each)), *counts]

    def split(self, most: int) -> "RowReuse":
        """In up to so many equal parts, of which only the last may be short."""
        return self._replace(splits=ceil_div(self.loads, ceil_div(self.loads, most)))

    def stages(self) -> tuple[int, int, int]:
        """As many stages of pixels and of filters as fit, and the shared memory that they take."""
        run, filters = 2 * self.depth * self.run, 2 * self.depth * self.filters
        fixed = 2048 + 128 * self.filters  # the barriers, and the staging buffers
        room = device.current().shared_per_sm // self.blocks_per_sm - 1024 - fixed
        runs = min(max(round(room / (run + self.shifts * filters) - 0.4), 2), 12)
        slices = min((room - runs * run) // filters, 12)
        return runs, slices, fixed + runs * run + slices * filters

    def time(self, sm_count: int) -> float:
        area = self.pixels * self.filters
        # TMA moves a row fastest if it is one whole line of the cache.
        a_row = 1.6 if self.depth == 32 else 2.2 if self.shape.c % 64 else 1
        loading = (self.pixels / self.shifts + self.filters) * a_row / 1000
        channels = self.shape.c / ceil_div(self.shape.c, self.depth)
        multiplying, latency = area * channels / 3_100_000, 0.054 + 0.051 / self.shifts
        a_slice = math.hypot(max(multiplying, loading), latency) + loading / 5
        a_tile = ceil_div(self.loads, self.splits) * self.shifts * a_slice + area / 30_000
        partials = self.splits * self.shape.pixels * self.shape.k
        adding = 2 + 0.8 * ceil_div(self.splits, 8) + partials / 480_000
        # Where the weights are many, fetching them slows a whole sum more than a split one.
        weights = self.shape.k * self.shape.r * self.shape.s * self.shape.c
        fetching = max(weights - 4e6, 0) / 1.5e6 / self.splits
        waves = ceil_div(self.tiles * self.splits, sm_count)
        return waves * a_tile + fetching + adding * (self.splits > 1)


#: Pixels, filters, blocks for each multiprocessor, and channels in a slice.
_HALF_TILINGS = [
    *((pixels, 128, 1, 32) for pixels in (256, 160)),
    *((pixels, 64, 2, 32) for pixels in (256, 128, 64)),
    *((pixels, 128, 1, 64) for pixels in (256, 208, 192, 160, 128, 112, 96, 64)),
    (128, 64, 2, 64),
    *((pixels, 64, 1, 64) for pixels in (96, 64, 32, 16)),
]


def row_reuse_choices(shape: Shape, sm_count: int, longest_sum: int) -> Iterator[RowReuse]:
    # With a stride, the next tap wants other pixels. The rest keeps places and code within bounds.
    can_share = shape.stride == 1 and shape.s <= 9 and shape.n * shape.p * (shape.q + 8) < 2**31
    for tiling in _HALF_TILINGS:
        for shifts in {1, shape.s if can_share else 1}:
            whole = RowReuse(shape, *tiling, shifts)
            if most_loads := longest_sum // (shifts * min(whole.depth, shape.c)):
                fewest = ceil_div(whole.loads, most_loads)
                for splits in splits_for(whole.tiles, whole.loads, sm_count // 2, sm_count):
                    yield whole.split(max(splits, fewest))


@functools.lru_cache(maxsize=1024)
def for_row_reuse(shape: Shape, sm_count: int, longest_sum: int) -> RowReuse:
    """The quickest, of those in which no split adds up more than ``longest_sum`` terms."""
    return min(row_reuse_choices(shape, sm_count, longest_sum), key=lambda c: c.time(sm_count))
