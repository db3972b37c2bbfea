"""The positive elements of a 1-D float32 array, in their order: ``x[x > 0]``.

Every step is called as ``step(x, out=None)``, and returns a view of the first part of ``out``,
which by default is as long as ``x``. A shorter ``out`` will do if it holds the result, and is
otherwise an error. A call waits for the GPU, to learn the result's length, so a graph cannot
capture it. ``best`` waits for no more than that: its elements are ready in stream order.

>>> from kernelbook.kernels import compact
>>> kb.to_host(compact.best(kb.xp.asarray([3, -1, 0, 4], dtype="float32"))).tolist()
[3.0, 4.0]
"""

import dataclasses

from kernelbook.kernels.family import Family, Output, normals
from kernelbook.runtime import Array, allocators, arrays, ceil_div, device, load, readback

#: The ``TILE`` of ``tile.cuh``.
LARGE_TILE = 256 * 24
#: ``best`` counts an array of up to this many elements first, with this many blocks.
SMALL, COUNTERS = 1 << 17, 8


def _rules(x: Array) -> Output:
    arrays.expect("x", x, ndim=1)
    return Output(x.shape, at_most=True)


FAMILY = Family(
    _rules,
    inputs=lambda n: normals((n,)),
    reference=lambda x: x[x > 0],
    examples=[(1,), (33,), (257,), (4099,)],
    lesson="patterns/compaction",
    tolerance={"atol": 0},
    bytes_moved=lambda x: x.nbytes + x.itemsize * int((x > 0).sum()),
    library={"CuPy": lambda x, out: x[x > 0]},
    in_torch=lambda torch, x: {"masked_select": lambda: torch.masked_select(x, x > 0)},
    in_cub="DeviceSelect::If(scratch, bytes, in, out, count, n, Positive())",
    first_number=3,  # after those of UNORDERED
)
STEPS = FAMILY.steps
#: Steps that keep the right elements, in no particular order.
UNORDERED = dataclasses.replace(FAMILY, first_number=1)


def _kept(count: int, out: Array) -> Array:
    if count > (room := len(out)):
        raise ValueError(f"out has room for {room} elements, and x has {count} positive ones")
    return allocators.prefix(out, count) if count < room else out


def _launch(step: str, tile: int, x: Array, out: Array, count: Array) -> None:
    tiles, args = ceil_div(x.size, tile), [x, out, count, x.size, out.size]
    if step in STEPS:  # the state of a look-back
        args.append(device.array_module().zeros(1 + tiles, "uint64"))
    if step == "staged":  # how far ahead to prefetch
        args.append(device.current().l2_bytes // 12 // x.itemsize)
    load(f"compact/{step}.cu")(tiles, 256, args)


@UNORDERED.variants(atomics=256, warp_aggregated=256)
@FAMILY.variants(look_back=256, large_tiles=LARGE_TILE, staged=LARGE_TILE)
def _in_tiles(step: str, tile: int, x: Array, out: Array) -> Array:
    count = device.array_module().zeros(1, "uint64")
    if x.size:
        _launch(step, tile, x, out, count)
    return _kept(count.item(), out)  # waits for the GPU


@FAMILY.fastest
def best(x: Array, out: Array) -> Array:
    """``staged``, with the count sent straight to the host. A small array is counted first."""

    def pack(count: Array) -> None:
        _launch("staged", LARGE_TILE, x, out, count)

    def count_and_pack(counts: Array) -> None:
        load("compact/count_first.cu")(COUNTERS, 1024, (x, counts, x.size))
        pack(device.array_module().empty(1, "uint64"))

    if x.size > SMALL:
        return readback.concluding(pack, 1, _kept, out)
    return readback.concluding(count_and_pack, COUNTERS, _kept, out) if x.size else _kept(0, out)
