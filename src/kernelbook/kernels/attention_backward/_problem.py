"""The arguments' rules, and the launches that go before and after every kernel that has tiles."""

import contextlib
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from kernelbook.kernels.attention import _problem as attention
from kernelbook.kernels.common.long_sums import add_partials
from kernelbook.kernels.common.product import CUDA_TYPES
from kernelbook.kernels.family import Output
from kernelbook.runtime import Array, Kernel, arrays, ceil_div, device, load

_SHAPE = np.dtype([("sizes", "i4", 7), ("order", "i4", 3), ("scales", "f4", 2)])
#: Clearing, writing and adding a wave of partial results takes as long as this many steps.
_PARTS_IN_STEPS = 6
#: Keeps their memory in proportion to the GPU, however large the problem.
_MOST_WAVES_OF_PARTS = 8


def rules(
    q: Array, k: Array, v: Array, o: Array, logsumexp: Array, grad: Array, causal: bool = False
) -> list[Output]:
    dq = attention.rules(q, k, v, causal)
    arrays.expect("o", o, q.dtype, shape=q.shape)
    arrays.expect("logsumexp", logsumexp, "float32", shape=q.shape[:3])
    arrays.expect("grad", grad, q.dtype, shape=q.shape)
    return [dq, Output(k.shape, k.dtype), Output(v.shape, v.dtype)]


class Problem(NamedTuple):
    """One call, in which nothing is empty."""

    q: Array
    k: Array
    v: Array
    o: Array
    logsumexp: Array
    grad: Array
    causal: bool
    dq: Array
    dk: Array
    dv: Array

    @property
    def size(self) -> int:
        return self.q.shape[3]

    def shape(self, tile: int = 1, order: tuple[int, int, int] = (1, 0, 0)) -> Array:
        """The ``Shape`` of ``shape.cuh``, for tiles of this many queries."""
        (_, heads, queries, size), (batch, key_heads, keys, _) = self.q.shape, self.k.shape
        shift, padded = keys - queries * bool(self.causal), ceil_div(queries, tile) * tile
        sizes = batch * key_heads, heads // key_heads, queries, keys, size, shift, padded
        return np.array((sizes, order, (size**-0.5, size**-0.5 / math.log(2))), _SHAPE)[()]

    def kernel(self, file: str, name: str | None = None, **macros: object) -> Kernel:
        """The kernel in this file, compiled for these arrays' type."""
        return load(f"attention_backward/{file}", name, ELEMENT=CUDA_TYPES[self.q.dtype], **macros)

    @contextlib.contextmanager
    def aligned(self) -> Iterator["Problem"]:
        """The same call, on copies of any arrays that do not start at a multiple of 16 bytes."""
        names = "q", "k", "v", "o", "grad", "dq", "dk", "dv"
        given = {name: getattr(self, name) for name in names}
        copies = {name: each.copy() for name, each in given.items() if not arrays.aligned(each)}
        yield self._replace(**copies)
        for name in copies.keys() & names[5:]:
            given[name][...] = copies[name]


def _splits(p: Problem, sweeps: int, tile: int, resident: int) -> int:
    """Among how many blocks to split each sweep, so that few keys still fill the GPU."""
    group, queries, keys = p.q.shape[1] // p.k.shape[1], p.q.shape[2], p.k.shape[2]
    masked = p.causal * min(queries, keys) ** 2 / (2 * queries * keys)

    def steps(splits: int) -> float:
        """Sweeps of different lengths pack closely, where equal ones go in waves."""
        waves, longest = sweeps * splits / resident, group * ceil_div(queries, tile)
        packed = max(1, waves * (1 - masked)) if masked > 0.25 else math.ceil(waves)
        return packed * ceil_div(longest, splits) + (splits > 1) * (3 + _PARTS_IN_STEPS * waves)

    most = max(1, _MOST_WAVES_OF_PARTS * resident // sweeps)
    return min((n for n in (1, 2, 4, 8, 16, 32, 64, 128, group) if n <= most), key=steps)


def _order(p: Problem, keys: int, queries: int, resident: int) -> tuple[int, int, int]:
    """The ``splits``, ``last_heads`` and ``staggered_from`` that ``sweep.cuh`` explains."""
    heads, tiles = math.prod(p.k.shape[:2]), ceil_div(p.k.shape[2], keys)
    splits = _splits(p, heads * tiles, queries, resident)
    last_heads = min(heads * splits, ceil_div(2 * resident, tiles)) * p.causal
    # Going head by head, a head's blocks start nearly together, if the GPU has room for them all.
    together = (heads * splits - last_heads) * tiles if tiles < resident else 0
    return splits, last_heads, max(resident, together)


@contextlib.contextmanager
def in_tiles(
    problem: Problem, keys: int, queries: int, resident: int, on_tensor_cores: bool = True
) -> Iterator[tuple[Problem, int, tuple[object, ...]]]:
    """Launches what goes before and after a kernel of which ``resident`` blocks run at once.

    That kernel is launched inside. It is given aligned arrays, the number of sweeps, and its last
    two arguments.
    """
    xp, (batch, heads, length, size) = device.array_module(), problem.q.shape
    order, tile = _order(problem, keys, queries, resident), max(queries, 32)
    splits, shape = order[0], problem.shape(tile, order)
    rows, bands = (batch * heads * n for n in (tile * ceil_div(length, tile), ceil_div(length, 16)))
    base, lse, delta, dq_sums = (xp.empty(n, "float32") for n in (*[rows] * 3, 16 * bands * size))
    parts = [xp.zeros((splits, problem.k.size), "float32") for _ in range(2 * (splits > 1))]
    claimed = xp.empty(1, "int32")
    pointers = [*map(arrays.address, (base, lse, delta, dq_sums, claimed, *parts)), 0, 0]
    work = np.array(pointers[:7], np.uint64)

    with problem.aligned() as p:
        prepare = p.kernel("prepare.cu", ON_TENSOR_CORES=int(on_tensor_cores))
        prepare(rows // 32, 256, (p.q, p.k, p.o, p.grad, p.logsumexp, work, shape))
        yield p, splits * math.prod(p.k.shape[:2]) * ceil_div(p.k.shape[2], keys), (work, shape)
        p.kernel("round_dq.cu")(bands, size, (dq_sums, p.dq, shape))
        for partials, result in zip(parts, (p.dk, p.dv), strict=False):
            add_partials(partials, result, 1, result.size)
