"""A convolution's checked arguments."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from kernelbook.kernels.common.long_sums import add_partials
from kernelbook.kernels.common.product import CUDA_TYPES, packed
from kernelbook.kernels.family import Output
from kernelbook.runtime import Array, Kernel, OverLimit, arrays, ceil_div, device, load

#: Keeps every coordinate, padding included, far inside an int.
_MAX_STEP = 2**15


class Shape(NamedTuple):
    """As in shape.cuh."""

    n: int
    h: int
    w: int
    c: int
    k: int
    r: int
    s: int
    p: int
    q: int
    padding: int
    stride: int

    @property
    def pixels(self) -> int:
        return self.n * self.p * self.q


class Convolution(NamedTuple):
    x: Array
    w: Array
    out: Array
    padding: int
    stride: int

    @property
    def pixels(self) -> int:
        return self.out.size // self.filters

    @property
    def filters(self) -> int:
        return len(self.w)

    @property
    def out_aligned(self) -> bool:
        """Whether every pixel of the output starts at a multiple of 16 bytes."""
        return self.filters * self.out.itemsize % 16 == 0 and arrays.aligned(self.out)

    @property
    def sizes(self) -> Shape:
        sizes = (*self.x.shape, *self.w.shape[:3], *self.out.shape[1:3], self.padding, self.stride)
        return Shape._make(sizes)

    @property
    def shape(self) -> np.ndarray:
        """The sizes, as a kernel's argument."""
        return np.array(self.sizes, np.int32)

    @property
    def arguments(self) -> tuple[object, ...]:
        return self.x, self.w, self.out, self.shape

    def kernel(self, file: str) -> Kernel:
        return load(file, ELEMENT=CUDA_TYPES[self.x.dtype], RESULT=CUDA_TYPES[self.out.dtype])

    def tiles(self, pixels: int, filters: int) -> int:
        return ceil_div(self.pixels, pixels) * ceil_div(self.filters, filters)

    @contextlib.contextmanager
    def split(self, count: int) -> Iterator[Array]:
        """Where a kernel with this many splits writes, as in split.cuh. Several are then added."""
        if count == 1:
            yield self.out
            return
        size = self.out.size
        partials = device.array_module().empty((count, size + size % 2), "float32")
        if size % 2:
            partials.fill(0)  # for the padding
        yield partials
        add_partials(partials, self.out, 1, size)

    def expect(self, dtype: str, step: str) -> None:
        if self.x.dtype != dtype:
            raise OverLimit(f"{step} takes {dtype} only; tensor cores take float16, not float32")

    def with_whole_rows(self) -> "Convolution":
        """If the windows cut x into patches, a view in which each row of a patch is one pixel."""
        n, h, w, _, k, r, s, p, q, padding, stride = self.sizes
        if padding or (r, s, h, w) != (stride, stride, p * r, q * s) or stride == 1:
            return self
        x, out = self.x.reshape(n * p, r, q, -1), self.out.reshape(n * p, 1, q, k)
        return Convolution(x, self.w.reshape(k, r, 1, -1), out, 0, 1)

    def with_aligned_channels(self, align: int) -> "Convolution":
        """Add channels of zeros, in a copy, unless each pixel is aligned to this many bytes."""
        rows = [each.reshape(-1, each.shape[3]) for each in (self.x, self.w)]
        size = self.x.shape[3] * self.x.itemsize
        if size % align == 0 and arrays.aligned(*rows, to=align):
            return self
        if size > 1024:
            align = 128  # `packed` may choose this for a copy, and x and w must agree
        w = packed(rows[1], align)
        x = packed(rows[0], align, after_copy=w is not rows[1])
        x, w = x.reshape(*self.x.shape[:3], -1), w.reshape(*self.w.shape[:3], -1)
        arrays.expect_int_indexing("conv2d, with its channels padded,", x.shape, w.shape)
        return self._replace(x=x, w=w)


def rules(x: Array, w: Array, padding: int = 0, stride: int = 1) -> Output:
    arrays.expect("x", x, ["float32", "float16"], ndim=4)
    arrays.expect("w", w, x.dtype, ndim=4)
    for name, value, least in (("padding", padding, 0), ("stride", stride, 1)):
        if not isinstance(value, int | np.integer):
            raise TypeError(f"{name} must be one integer, not {value!r}")
        if not least <= value <= _MAX_STEP:
            raise ValueError(f"{name} must be from {least} to {_MAX_STEP}, not {value}")
    padding, stride = int(padding), int(stride)
    if x.shape[3] != w.shape[3]:
        raise ValueError(f"x is {x.shape} (NHWC) and w is {w.shape} (KRSC): the channels differ")
    slack = [x.shape[axis] + 2 * padding - w.shape[axis] for axis in (1, 2)]
    if min(slack) < 0 and x.size:
        raise ValueError(f"w is {w.shape}: a filter is larger than x, {x.shape}, with its padding")
    shape = (len(x), *(max(each // stride + 1, 0) for each in slack), len(w))
    arrays.expect_int_indexing("conv2d", x.shape, w.shape, shape)
    return Output(shape, x.dtype)
