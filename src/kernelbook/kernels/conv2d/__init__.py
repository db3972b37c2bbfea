"""A neural network's convolution: ``out[n, p, q, k]`` is a window of ``x`` dotted with filter k.

Every step is called as ``step(x, w, padding=0, stride=1, out=None)``. ``x`` is images × rows ×
columns × channels (NHWC), and ``w`` is filters × rows × columns × channels (KRSC). Both are float32
or both float16, and the accumulators are float32. The filter is not flipped.

In float32 ``best`` may choose ``fourier``, above all for many large windows. That borrows up to
512 MiB, and its sums of whole numbers are rounded like any others.

>>> from kernelbook.kernels import conv2d
>>> x, w = kb.xp.ones((1, 3, 3, 1), "float32"), kb.xp.ones((1, 3, 3, 1), "float32")
>>> kb.to_host(conv2d.best(x, w, padding=1))[0, :, :, 0].tolist()
[[4.0, 6.0, 4.0], [6.0, 9.0, 6.0], [4.0, 6.0, 4.0]]
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from kernelbook.kernels import hgemm, sgemm
from kernelbook.kernels.common import hopper, hopper_choice, long_sums
from kernelbook.kernels.common.product import CUDA_TYPES, Product
from kernelbook.kernels.conv2d import _plans
from kernelbook.kernels.conv2d._problem import Convolution, Shape, rules
from kernelbook.kernels.conv2d._streams import one_stream_at_a_time
from kernelbook.kernels.family import Family, normals
from kernelbook.kernels.sgemm._cost_model import Tiling
from kernelbook.runtime import Array, Kernel, OverLimit, arrays, ceil_div, device, load
from kernelbook.runtime.tensor_maps import im2col_map, tensor_map

_CONSTANT_BYTES, _FEW_CHANNELS_BYTES = 64 * 1024, 96 * 1024


def _reference(x: Array, w: Array, padding: int = 0, stride: int = 1) -> Array:
    """A matrix product for each tap of the filter."""
    padded = np.pad(x, [(0, 0), (padding, padding), (padding, padding), (0, 0)])
    rows, cols = (padded.shape[axis] - w.shape[axis] + 1 for axis in (1, 2))
    return sum(
        np.tensordot(padded[:, r : r + rows : stride, s : s + cols : stride], w[:, r, s].T, 1)
        for r, s in np.ndindex(w.shape[1:3])
    )


def _inputs(
    images: int,
    side: int,
    channels: int,
    filters: int,
    dtype: str = "float32",
    stride: int = 1,
    window: int = 3,
) -> tuple[Array, Array, int, int]:
    """Square images and filters, with the padding that centres a window on the first pixel."""
    x, w = normals((images, side, side, channels), (filters, window, window, channels), dtype=dtype)
    return x, w, window // 2, stride


def _in_torch(
    torch: Any, x: Any, w: Any, padding: int, stride: int
) -> dict[str, Callable[[], Any]]:
    """cuDNN gets the data as it lies, and as a free NCHW copy in case it prefers that."""
    nhwc = [each.permute(0, 3, 1, 2) for each in (x, w)]
    nchw, convolve = [each.contiguous() for each in nhwc], torch.nn.functional.conv2d
    return {
        "torch (cuDNN)": lambda: convolve(*nhwc, None, stride, padding).permute(0, 2, 3, 1),
        "torch (cuDNN, NCHW)": lambda: convolve(*nchw, None, stride, padding).permute(0, 2, 3, 1),
    }


FAMILY = Family(
    rules,
    inputs=_inputs,
    reference=_reference,
    examples=[(1, 1, 1, 1), (2, 7, 5, 9), (1, 9, 40, 17, "float16", 2)],
    lesson="images/convolution",
    sizes=[16, 32, 64, 128, 256],
    shape_of=lambda n: (64, 56, n, n),
    tolerance=lambda x, w, *_: {"terms": w[0].size},
    flops=lambda x, w, *rest: 2 * math.prod(rules(x, w, *rest).shape[:3]) * w.size,
    in_torch=_in_torch,
    bundle=lambda x, w, padding, stride, out: Convolution(x, w, out, int(padding), int(stride)),
)
STEPS = FAMILY.steps


@FAMILY.step
def direct(conv: Convolution) -> None:
    conv.kernel("conv2d/direct.cu")(ceil_div(conv.out.size, 256), 256, conv.arguments)


@FAMILY.step
def shared_constant(conv: Convolution) -> None:
    if 8 * conv.w[0].nbytes > _CONSTANT_BYTES:
        raise OverLimit("shared_constant needs eight filters to fit in 64 KiB of constant memory")
    kernel = conv.kernel("conv2d/shared_constant.cu")
    images, p, q, _ = conv.out.shape
    rows, cols = (15 * conv.stride + extent for extent in conv.w.shape[1:3])
    grid = (ceil_div(q, 16), ceil_div(p, 16), images)
    with one_stream_at_a_time():  # every launch of this kernel reads the same constant array
        for first in range(0, conv.filters, 8):
            kernel.set_variable("weights", conv.w[first : first + 8])  # in stream order
            args = (conv.x, conv.out, conv.shape, first)
            kernel(grid, (16, 16), args, shared_mem=8 * rows * cols * 4)


def _product(windows: Array, conv: Convolution) -> Product:
    a, c = (each.reshape(conv.pixels, -1) for each in (windows, conv.out))
    return Product.of(a, conv.w.reshape(conv.filters, -1).T, c)


@FAMILY.step
def im2col(conv: Convolution) -> None:
    arrays.expect_int_indexing("im2col", (conv.pixels, conv.w[0].size))
    windows = arrays.output(None, (conv.pixels, conv.w[0].size), conv.x.dtype)
    conv.kernel("conv2d/im2col.cu")(conv.pixels, 128, (conv.x, windows, conv.shape))
    gemm = sgemm.best if conv.x.dtype == "float32" else hgemm.best
    product = _product(windows, conv)
    gemm(product.a, product.b, out=product.c)


@FAMILY.step
def implicit_gemm(conv: Convolution) -> None:
    conv = conv.with_aligned_channels(16)
    conv.kernel("conv2d/implicit_gemm.cu")(conv.tiles(128, 128), 256, conv.arguments)


def _load_in_order(name: str, out: Array, filters: int, **macros: object) -> Kernel:
    """At -O1 the assembler leaves the multiply-adds nearly in the order that they were written."""
    is_aligned = filters % 4 == 0 and arrays.aligned(out)
    return load(f"conv2d/{name}.cu", name, "--ptxas-options=-O1", OUT_ALIGNED=is_aligned, **macros)


def _suits_split_k(shape: Shape) -> bool:
    """A padded window's rows and columns get a bit each, and its extent must fit in an int."""
    has_bits = max(shape.r, shape.s) <= 15 and (shape.r * shape.w + shape.s) * shape.c < 2**31
    return has_bits or not shape.padding


def _launch_split_k(
    operands: tuple[Array, ...],
    shape: Shape,
    tiling: Tiling | None = None,
    splits: int = 1,
    *,
    stacked: int = 1,
    redo: Array | None = None,
) -> None:
    tiling = tiling or _plans.for_split_k(shape, device.current().sm_count, stacked)[1]
    (x, w, out), modes = operands, {"STACKED": stacked > 1, "ON_REQUEST": redo is not None}
    macros = {"TILING": tiling.macro, "PADDED": shape.padding > 0, **modes}
    _load_in_order("split_k", out, shape.k, **macros)(
        (tiling.tiles(shape.pixels, shape.k), splits, stacked),
        tiling.threads,
        (x, w, out, np.array(shape, np.int32), x if redo is None else redo),
        shared_mem=tiling._replace(BN=tiling.BN + 4).shared_bytes,  # B is padded here, as A is
        dependent=any(modes.values()) and device.current().arch >= 90,
    )


@FAMILY.step
def split_k(conv: Convolution, plan: tuple[Tiling, int] | None = None) -> None:
    conv.expect("float32", "split_k")
    if not _suits_split_k(conv.sizes):
        raise OverLimit("padded, split_k takes filters of up to 15 × 15, over under 2**31 numbers")
    tiling, splits = plan or _plans.for_split_k(conv.sizes, device.current().sm_count)[1:]
    with conv.split(splits) as out:
        _launch_split_k((conv.x, conv.w, out), conv.sizes, tiling, splits)


def _suits_winograd(shape: Shape) -> bool:
    return (shape.r, shape.s, shape.stride) == (3, 3, 1)


@FAMILY.step
def winograd(conv: Convolution, splits: int = 0) -> None:
    if not _suits_winograd(conv.sizes):
        raise OverLimit("winograd takes filters of 3 × 3, and a stride of 1")
    conv.expect("float32", "winograd")
    kernel = _load_in_order("winograd", conv.out, conv.filters)
    gpu, xp = device.current(), device.array_module()
    conv = conv.with_aligned_channels(32)
    slices = ceil_div(conv.filters, 64) * conv.sizes.c // 8
    fours = ceil_div(conv.filters, 4)
    # The transformed filters, a sample of the outputs, and each filter's largest weight.
    prepared = [xp.empty(size, "float32") for size in (slices * 8 * 16 * 64, 256, 4 * fours)]
    args = (conv.x, conv.w, *prepared, conv.shape)
    load("conv2d/winograd_filters.cu")(256 + fours + slices, 128, args)

    jobs = _plans.winograd_jobs(conv.sizes)
    splits = splits or _plans.for_winograd(conv.sizes, gpu.sm_count)[1]
    with conv.split(splits) as out:
        kernel(
            (min(jobs, gpu.sm_count), splits),
            256,
            (conv.x, conv.w, out, conv.shape, *prepared, jobs),
            shared_mem=2 * 49_280,  # two stages
            dependent=gpu.arch >= 90,
        )


@FAMILY.step
def fourier(conv: Convolution, plan: _plans.Fourier | None = None) -> None:
    conv.expect("float32", "fourier")
    gpu, xp = device.current(), device.array_module()
    plan = plan or _plans.for_fourier(conv.sizes, gpu.sm_count)[1]
    if not plan or not _suits_split_k(conv.sizes):
        raise OverLimit("fourier needs a stride of 1, a modest window, and spectra within 512 MiB")
    forward, back, judge = (
        load("conv2d/fourier.cu", name, SIDE=plan.side)
        for name in ("to_frequencies", "from_frequencies", "judge")
    )
    block, follows = (16, plan.side // 2 + 1), gpu.arch >= 90
    shared_mem = 16 * plan.side * (8 * block[1] + 2)
    pixels, filters, sums = spectra = tuple(xp.empty(size, "float32") for size in plan.workspace)
    sizes, redo = xp.empty(ceil_div(plan.tiles * conv.filters, 16), "uint32"), xp.empty(1, "int32")

    for first in range(0, len(conv.x), plan.shape.n):  # as many images as there is room for
        x, out = (each[first : first + plan.shape.n] for each in (conv.x, conv.out))
        part = plan._replace(shape=plan.shape._replace(n=len(x)))
        layout = np.array(part.shape, np.int32), part.tiles
        blocks = sum(ceil_div(n * part.shape.c, 16) for n in (part.tiles, conv.filters))
        forward(blocks, block, (x, conv.w, pixels, filters, *layout), shared_mem=shared_mem)
        _launch_split_k(spectra, part.product, stacked=part.points)
        blocks = ceil_div(part.tiles * conv.filters, 16)
        back(blocks, block, (sums, out, sizes, *layout), shared_mem=shared_mem, dependent=follows)
        judge(1, 1024, (out, out.size, sizes, blocks, plan.slack, redo), dependent=follows)
        _launch_split_k((x, conv.w, out), part.shape, redo=redo)


def _channels_a_launch(conv: Convolution) -> int:
    """The most that a tensor core can sum accurately over a whole window, in aligned groups."""
    most = long_sums.longest_sum() // math.prod(conv.w.shape[1:3])
    return most // 64 * 64 or most // 8 * 8


def _on_tensor_cores(launch: Callable[..., None]) -> Callable[..., None]:
    """Make a launcher run once for each range of channels, if a filter has too many taps."""

    @functools.wraps(launch)
    def split(conv: Convolution, *plan: object) -> None:
        channels, most = conv.x.shape[3], _channels_a_launch(conv)
        conv.expect("float16", launch.__name__)
        if not most:
            places = long_sums.longest_sum() // 8
            raise OverLimit(f"{launch.__name__} takes windows of up to {places:,} pixels")
        if channels <= most:
            launch(conv, *plan)
            return
        for piece, partial in long_sums.pieces(conv.out, channels, most):
            x, w = (long_sums.columns(each, piece) for each in (conv.x, conv.w))
            launch(conv._replace(x=x, w=w, out=partial))

    return split


@FAMILY.step
@_on_tensor_cores
def tensor_cores(conv: Convolution) -> None:
    is_small = conv.filters <= 64 or 2 * conv.tiles(128, 128) < device.current().sm_count
    side, conv = 64 if is_small else 128, conv.with_aligned_channels(16)
    kernel = load("conv2d/tensor_cores.cu", RESULT=CUDA_TYPES[conv.out.dtype], SIDE=side)
    kernel(conv.tiles(side, side), 2 * side, conv.arguments, shared_mem=3 * 256 * side)


def _suits_tma(conv: Convolution) -> bool:
    """An im2col map holds a window's corner in a signed byte, and its stride in three bits."""
    return conv.stride <= 8 and max(conv.padding, *conv.w.shape[1:3]) <= 127


@FAMILY.step
@_on_tensor_cores
def tma_im2col(conv: Convolution) -> None:
    if not _suits_tma(conv):
        raise OverLimit("tma_im2col takes strides up to 8, and padding and filters up to 127")
    tiling = hopper.Tiling(128, 256, 4) if conv.filters > 128 else hopper.Tiling(192, 128, 4)
    product = conv.out.reshape(conv.pixels, -1)
    kernel = load(
        "conv2d/tma_im2col.cu",
        TILING=", ".join(map(str, ("__half", CUDA_TYPES[product.dtype], "Major::K", *tiling))),
        C_ALIGNED=hopper.is_addressable(product),
    )
    shared_mem = tiling.pipeline_bytes + tiling.staging_bytes
    resident = kernel.resident_blocks(tiling.threads, shared_mem)

    conv = conv.with_aligned_channels(128)
    maps = (
        im2col_map(
            conv.x,
            conv.w.shape[1:3],
            conv.padding,
            conv.stride,
            pixels=tiling.BM,
            channels=64,
            swizzle=128,
        ),
        tensor_map(conv.w.reshape(conv.filters, -1), (tiling.BN, 64), swizzle=128),
        hopper.result_map(product),
    )
    blocks = min(conv.tiles(tiling.BM, tiling.BN), resident)
    kernel(blocks, tiling.threads, (*maps, conv.out, conv.shape), shared_mem=shared_mem)


def _suits_row_reuse(conv: Convolution) -> bool:
    """A long sum is split along the grid's y, which ends at 65,535."""
    return _suits_tma(conv) and math.prod(conv.w.shape[1:]) <= 2**28


@FAMILY.step
def row_reuse(conv: Convolution, plan: _plans.RowReuse | None = None) -> None:
    conv.expect("float16", "row_reuse")
    if not _suits_row_reuse(conv):
        raise OverLimit("row_reuse takes strides to 8, padding and filters to 127, and 2**28 taps")
    given, conv, sm_count = conv, conv.with_aligned_channels(16), device.current().sm_count
    plan = plan or _plans.for_row_reuse(conv.sizes, sm_count, long_sums.longest_sum())
    *stages, shared_mem = plan.stages()
    tiling = plan.pixels, plan.filters, plan.blocks_per_sm, plan.shifts, plan.depth, *stages
    with conv.split(plan.splits) as out:
        kernel = load(
            "conv2d/row_reuse.cu",
            TILING=", ".join(map(str, tiling)),
            SHORT_STEPS=(conv.sizes.c - 1) % plan.depth // 16 + 1,
            RESULT=CUDA_TYPES[out.dtype],
            AFTER_COPY=conv is not given,
            OUT_ALIGNED=plan.splits > 1 or conv.out_aligned,
        )
        geometry = plan.window, conv.padding, conv.stride
        taps = conv.w.reshape(conv.filters, -1, conv.sizes.c)
        maps = (
            im2col_map(
                conv.x, *geometry, pixels=plan.run, channels=plan.depth, swizzle=2 * plan.depth
            ),
            tensor_map(
                taps, (min(plan.filters, conv.filters), 1, plan.depth), swizzle=2 * plan.depth
            ),
        )
        grid = min(plan.tiles, plan.blocks_per_sm * sm_count), plan.splits
        args = (*maps, out, conv.shape, np.array(plan.layout, np.uint32))
        kernel(
            grid, 2 * plan.filters + 64, args, shared_mem=shared_mem, dependent=conv is not given
        )


def _few_channels_filters(shape: Shape) -> int:
    return 32 if shape.k <= 32 else 64


def _few_channels_bytes(shape: Shape) -> int:
    """The size of the kernel's ``Shared``: its filters, and the pixels under a tile of 8 × 16."""
    quads = ceil_div(shape.c, 4)
    under = (7 * shape.stride + shape.r) * (15 * shape.stride + shape.s)
    a_filter = 4 * (ceil_div(shape.r * shape.s * quads, 4) | 1)
    return 8 * (_few_channels_filters(shape) * a_filter + under * quads)


@FAMILY.step
def few_channels(conv: Convolution) -> None:
    conv.expect("float16", "few_channels")
    shape = conv.sizes
    if (shared_mem := _few_channels_bytes(shape)) > _FEW_CHANNELS_BYTES:
        raise OverLimit("few_channels needs its filters and a tile's pixels to fit in 96 KiB")
    window = f"{shape.r}, {shape.s}, {shape.c}, {shape.stride}, {_few_channels_filters(shape)}"
    kernel = load(
        "conv2d/few_channels.cu",
        WINDOW=window,
        IN_ALIGNED=shape.c % 4 == 0 and arrays.aligned(conv.x, conv.w, to=8),
        OUT_ALIGNED=conv.out_aligned,
    )
    across, tiles = ceil_div(shape.k, 64), shape.n * ceil_div(shape.p, 8) * ceil_div(shape.q, 16)
    down = min(tiles, max(kernel.resident_blocks(128, shared_mem) // across, 1))
    kernel((across, down), 128, conv.arguments, shared_mem=shared_mem)


def _suits_thread_tile(shape: Shape) -> bool:
    return shape.stride <= 4 and shape.r <= 32


@FAMILY.step
def thread_tile(conv: Convolution) -> None:
    if not _suits_thread_tile(shape := conv.sizes):
        raise OverLimit("thread_tile takes strides up to 4, and filters of up to 32 rows")
    each = max(n for n in (1, 2, 3, 4) if shape.k % n == 0)
    sizes = f"{shape.r}, {shape.stride}, {each}"
    kernel = load("conv2d/thread_tile.cu", ELEMENT=CUDA_TYPES[conv.x.dtype], SIZES=sizes)
    threads = shape.n * ceil_div(shape.p, 8) * shape.q * shape.k // each
    kernel(ceil_div(threads, 128), 128, conv.arguments)


def _best_in_float32(conv: Convolution) -> None:
    shape, sm_count = conv.sizes, device.current().sm_count
    if not _suits_split_k(shape):
        implicit_gemm(conv)
        return
    times: dict[Callable[..., None], float] = {split_k: _plans.for_split_k(shape, sm_count)[0]}
    if shape.r * shape.s > 9 or min(shape.c, shape.k) >= 256:  # or the transforms eat the saving
        # A small gain is not worth the room, or the risk of doing the work twice.
        times[fourier] = 1.05 * _plans.for_fourier(shape, sm_count)[0]
    if _suits_winograd(shape):
        times[winograd] = _plans.for_winograd(shape, sm_count)[0]
    min(times, key=times.__getitem__)(conv)


def _small_deep_product(conv: Convolution) -> None:
    """hgemm has fewer barriers to a slice than ``row_reuse``, and splits a sum in one launch."""
    product = _product(conv.x, conv)
    if 2 * conv.tiles(32, 64) <= device.current().sm_count or product.k > long_sums.longest_sum():
        hopper_choice.fastest(product)
    else:
        hopper_choice.in_clusters(64, 32, swap=1).launch(product)


def _best_in_float16(conv: Convolution) -> None:
    shape, gpu = conv.sizes, device.current()
    is_hopper = gpu.arch == 90
    is_thin = shape.c <= 32 and shape.p >= 4 and shape.q >= 8  # smaller would waste most of a tile
    fills_wgmma = is_hopper and shape.c == 32 and shape.k > 32 and _suits_row_reuse(conv)
    if is_thin and not fills_wgmma and _few_channels_bytes(shape) <= _FEW_CHANNELS_BYTES:
        few_channels(conv)
        return
    is_product = (shape.r, shape.s, shape.stride, shape.padding) == (1, 1, 1, 0)
    conv = conv.with_whole_rows()
    if is_hopper and is_product and shape.c >= 768 and conv.tiles(32, 64) <= gpu.sm_count:
        _small_deep_product(conv)
    elif is_hopper and conv.sizes.c > 16 and _suits_row_reuse(conv):  # fewer are mostly padding
        row_reuse(conv)
    else:
        tensor_cores(conv)


def _has_few_of_both(shape: Shape, on_tensor_cores: bool) -> bool:
    """Whether ``thread_tile`` is quickest. Only many pixels hide the latency of many channels."""
    most = 9 if on_tensor_cores else 64
    is_thin = shape.c <= (8 if shape.pixels >= 2**16 else 4) and shape.k <= 16
    return is_thin and shape.c * shape.k <= most and _suits_thread_tile(shape)


@FAMILY.fastest
def best(conv: Convolution) -> None:
    """The step that suits the shape, on the fastest units that the device has for the dtype."""
    arch, shape = device.current().arch, conv.sizes
    if _has_few_of_both(shape, arch >= 80 and conv.x.dtype == "float16"):
        thread_tile(conv)
    elif arch >= 80 and conv.x.dtype == "float32":
        _best_in_float32(conv)
    elif arch >= 80 and _channels_a_launch(conv):
        _best_in_float16(conv)
    else:
        implicit_gemm(conv)
