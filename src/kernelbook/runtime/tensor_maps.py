"""Tensor maps: the 128 bytes that tell Hopper's TMA how an array is laid out and moved."""

import ctypes
import functools
import math
import operator
from collections.abc import Iterable, Sequence

import numpy as np

from kernelbook.runtime import arrays, device, dlpack, tensors
from kernelbook.runtime.device import Array
from kernelbook.sim import Unsupported
from kernelbook.sim.hardware.tensor_map import BYTES, SWIZZLES, TYPES, TensorMap

#: For a tensor map parameter that the kernel, as compiled, never reads.
UNUSED = np.zeros(BYTES, np.uint8)


def tensor_map(
    array: Array,
    box: Sequence[int],
    *,
    swizzle: int = 0,
    steps: Sequence[int] | None = None,
    nan_fill: bool = False,
) -> np.ndarray:
    """Describe an array to TMA, for a ``const __grid_constant__ CUtensorMap`` parameter.

    The map holds the array's address, so keep the array. What TMA cannot do raises a
    ``ValueError`` that gives the rule. A store is clipped to the array in whole 16 bytes, so it
    may write a row's padding.

    Args:
        array: It has up to five axes. It and each of its rows start at a multiple of 16 bytes.
        box: The shape that one copy moves, in NumPy's order of axes. A kernel gives a box's
            corner in the opposite order, with the column first.
        swizzle: 32, 64 or 128 permutes each 16 bytes of shared memory within so many bytes.
        steps: Along each axis but the last, take every so many elements.
        nan_fill: What lies outside the array is loaded as NaN, and not as zero.

    >>> with kb.simulator():
    ...     kb.tensor_map(kb.xp.zeros((100, 64), "float32"), (16, 32), swizzle=128).nbytes
    128
    """
    layout = _layout(array)
    steps = _inside_out([1] * array.ndim if steps is None else steps)
    return _made(TensorMap(*layout, _inside_out(box), steps, swizzle, bool(nan_fill)))


def im2col_map(
    images: Array,
    window: Sequence[int],
    padding: int = 0,
    stride: int = 1,
    *,
    pixels: int,
    channels: int,
    swizzle: int = 0,
) -> np.ndarray:
    """Describe NWC, NHWC or NDHWC images, for TMA's im2col mode.

    A copy takes one tap of ``pixels`` consecutive windows, with ``channels`` channels of each.
    ``window``, ``padding`` and ``stride`` are the convolution's. The rest is as in
    :func:`tensor_map`.
    """
    layout, box = _layout(images), _inside_out((pixels, channels))
    if len(window) != images.ndim - 2 or not len(window):
        raise ValueError(f"images of shape {images.shape} cannot have windows of {tuple(window)}")
    lower, upper = [-padding] * len(window), (padding - (extent - 1) for extent in window)
    steps, corners = _inside_out((1, *[stride] * len(window), 1)), map(_inside_out, (lower, upper))
    return _made(TensorMap(*layout, box, steps, swizzle, False, *corners))


def _inside_out(numbers: Iterable[int]) -> tuple[int, ...]:
    return tuple(map(operator.index, numbers))[::-1]


def _layout(array: Array) -> tuple[int, str, tuple[int, ...], tuple[int, ...]]:
    xp = device.array_module()
    array = tensors.view("array", array) if dlpack.is_torch(array) else array
    if not isinstance(array, xp.ndarray):
        kind = type(array).__name__
        raise TypeError(f"A tensor map describes a kb.xp array or a PyTorch tensor, not {kind}")
    size, strides = array.itemsize, array.strides
    if array.flags.c_contiguous:  # An axis of one element can claim any stride.
        strides = [size * math.prod(array.shape[axis + 1 :]) for axis in range(array.ndim)]
    if size > 8 or (strides and strides[-1] != size):
        raise ValueError("TMA moves rows of adjacent elements, of up to 8 bytes each")
    # The type matters only to reductions and NaNs. Any other moves as integers of its size.
    letter = "bf" if array.dtype == arrays.bfloat16 else array.dtype.kind.replace("i", "s")
    kind = f"{letter}{8 * size}" if f"{letter}{8 * size}" in TYPES else f"u{8 * size}"
    return arrays.address(array), kind, _inside_out(array.shape), _inside_out(strides[:-1])


def _made(described: TensorMap) -> np.ndarray:
    current = device.current()
    if current.arch < 90:
        raise Unsupported(f"TMA needs sm_90, and {current.name} is sm_{current.arch}")
    return np.frombuffer(_by_driver(described) if current.is_gpu else described.encode(), np.uint8)


@functools.lru_cache(maxsize=256)
def _by_driver(m: TensorMap) -> bytes:
    from cuda.bindings import driver

    m.check()  # The driver would not say what is wrong.
    device.bind()
    encode, box = driver.cuTensorMapEncodeTiled, [[driver.cuuint32_t(n) for n in m.box]]
    if m.lower:
        encode, box = driver.cuTensorMapEncodeIm2col, [list(m.lower), list(m.upper), *m.box]  # type: ignore[list-item]
    # A miss fetches 256 bytes, but that slows a matrix whose rows straddle the cache's lines.
    straddles = len(m.shape) == 2 and m.strides[0] % 128
    promotion = f"CU_TENSOR_MAP_L2_PROMOTION_L2_{128 if straddles else 256}B"
    status, encoded = encode(
        driver.CUtensorMapDataType(TYPES.index(m.type)),
        len(m.shape),
        m.address,
        [driver.cuuint64_t(n) for n in m.shape],
        [driver.cuuint64_t(n) for n in m.strides or (0,)],  # never a null pointer
        *box,
        [driver.cuuint32_t(n) for n in m.steps],
        driver.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
        driver.CUtensorMapSwizzle(SWIZZLES.index(m.swizzle)),
        getattr(driver.CUtensorMapL2promotion, promotion),
        driver.CUtensorMapFloatOOBfill(int(m.nan_fill)),
    )
    if status != driver.CUresult.CUDA_SUCCESS:
        raise ValueError(f"The driver refuses {m}: {status.name}")
    return ctypes.string_at(encoded.getPtr(), BYTES)
