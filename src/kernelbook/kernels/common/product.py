"""What the matrix products' launchers share: checked arguments, and operands in the right form."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from kernelbook.runtime import Array, Kernel, arrays, ceil_div, device, load

CUDA_TYPES = {
    np.dtype("float16"): "__half",
    arrays.bfloat16: "__nv_bfloat16",
    np.dtype("float32"): "float",
    np.dtype("int8"): "int8_t",
    np.dtype("int32"): "int",
    np.dtype("int64"): "int64_t",
    np.dtype("uint64"): "uint64_t",
    np.dtype("float64"): "double",
}


@dataclass(frozen=True)
class Product:
    """``c = a @ b``, where ``a`` is m × k, ``b`` is k × n, and nothing is empty."""

    a: Array
    b: Array
    c: Array
    m: int
    n: int
    k: int

    @classmethod
    def of(cls, a: Array, b: Array, c: Array) -> "Product":
        return cls(a, b, c, len(a), b.shape[1], len(b))

    @property
    def k_major(self) -> bool:
        """Whether to take B as K-major, given the choice. One that is copied anyway becomes so."""
        return self.b.itemsize == 1 or not _is_packed(self.b, 16)

    @property
    def is_copied(self) -> bool:
        """Whether such a kernel has to wait for a copy of A or B."""
        return not all(_is_packed(x, 16) for x in (self.a, self.b.T if self.k_major else self.b))

    def kernel(self, file: str) -> Kernel:
        """The kernel in this file, compiled for these arrays' types."""
        return load(file, ELEMENT=CUDA_TYPES[self.a.dtype], RESULT=CUDA_TYPES[self.c.dtype])

    def tiled_kernel(self, file: str, sizes: Sequence[int], **macros: object) -> Kernel:
        """The same for a file that takes the arguments of an ``MmaTiling`` or a ``WgmmaTiling``."""
        types = CUDA_TYPES[self.a.dtype], CUDA_TYPES[self.c.dtype]
        major = "Major::K" if self.k_major else "Major::N"
        return load(file, TILING=", ".join(map(str, (*types, major, *sizes))), **macros)

    def tiles(self, rows: int, cols: int) -> int:
        return ceil_div(self.m, rows) * ceil_div(self.n, cols)

    def grid(self, side: int) -> tuple[int, int]:
        """A block for each square tile of C, with x across and y down."""
        return ceil_div(self.n, side), ceil_div(self.m, side)

    def operands(self, *, align: int = 16, k_major: bool = False) -> tuple[Array, Array]:
        """A and B, or B's transpose, with each row starting at a multiple of ``align`` bytes."""
        stored = self.b.T if k_major else self.b
        b = packed(stored, align)
        return packed(self.a, align, after_copy=b is not stored), b

    def arguments(self, *, align: int = 16, k_major: bool = False) -> tuple[object, ...]:
        """``(a, b, c, m, n, k, lda, ldb)``. The last two are the lengths of the stored rows."""
        a, b = self.operands(align=align, k_major=k_major)
        return a, b, self.c, self.m, self.n, self.k, a.shape[1], b.shape[1]


def _is_packed(matrix: Array, align: int) -> bool:
    whole = matrix.shape[1] * matrix.itemsize % align == 0
    return whole and matrix.flags.c_contiguous and arrays.aligned(matrix, to=align)


def packed(matrix: Array, align: int, row_multiple: int = 1, *, after_copy: bool = False) -> Array:
    """The matrix itself if it is row-major and aligned, and otherwise a copy padded with zeros.

    ``after_copy`` says that the last launch was another matrix's copy, which this may run beside.
    """
    (rows, cols), size = matrix.shape, matrix.itemsize
    if _is_packed(matrix, align) and rows % row_multiple == 0:
        return matrix
    # Tensor cores are fed faster from long rows that start on a cache line.
    align = 128 if size < 4 and cols * size > 1024 else max(align, 16)
    shape = (
        ceil_div(rows, row_multiple) * row_multiple,
        ceil_div(cols * size, align) * align // size,
    )
    copy = device.array_module().empty(shape, matrix.dtype)
    if matrix.flags.c_contiguous:
        name, stored, blocks = "pad", matrix, ceil_div(copy.nbytes, 4096)
    else:
        name, stored = "transpose_and_pad", matrix.T
        blocks = ceil_div(shape[0], 64) * ceil_div(shape[1], 64)
    bits, dependent = f"uint{8 * size}", after_copy and device.current().arch >= 90
    args = (stored.view(bits), *stored.shape, copy.view(bits), *shape)
    load("common/repack.cu", name, ITEM=f"{bits}_t")(blocks, 256, args, dependent=dependent)
    return copy


def product_shape(a: Array, b: Array, dtypes: list[DTypeLike]) -> tuple[int, int]:
    """Check the two factors, and return their product's shape."""
    arrays.expect("a", a, dtypes, ndim=2)
    arrays.expect("b", b.T if arrays.is_transposed(b) else b, a.dtype, ndim=2)
    (m, k), n = a.shape, b.shape[1]
    if b.shape[0] != k:
        raise ValueError(f"a is {a.shape} and b is {b.shape}: the inner sizes must be equal")
    arrays.expect_int_indexing("a matrix product", a.shape, b.shape, (m, n))
    return m, n
