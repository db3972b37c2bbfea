"""The gradients of attention with respect to its queries, keys and values.

Every step is called as ``step(q, k, v, o, logsumexp, grad, causal=False, out=None)`` and returns
``(dq, dk, dv)``; ``out`` is such a tuple, and is overwritten. ``q``, ``k``, ``v`` and ``causal``
are as in ``attention``, whose ``with_logsumexp`` gives ``o`` and ``logsumexp``. ``grad`` is the
gradient with respect to ``o``. A query with no key to see gets zeros, and adds nothing to ``dk``
or ``dv``. Only ``stored`` takes memory for the scores. The other steps add up ``dq`` in float32
in whatever order their blocks run, so its last bit can differ between calls.

>>> from kernelbook.kernels import attention, attention_backward
>>> q = k = v = kb.xp.zeros((1, 1, 2, 8), "float16")  # equal scores
>>> o, logsumexp = attention.with_logsumexp(q, k, v, causal=True)
>>> dq, dk, dv = attention_backward.best(q, k, v, o, logsumexp, kb.xp.ones_like(o), causal=True)
>>> kb.to_host(dv)[0, 0, :, 0].tolist()  # all of the first query's gradient, and half the second's
[1.5, 0.5]
"""

import functools
from collections.abc import Callable
from typing import Any

from kernelbook.kernels import attention
from kernelbook.kernels.attention_backward._problem import Problem, in_tiles, rules
from kernelbook.kernels.attention_backward._reference import reference, tolerance
from kernelbook.kernels.family import Family, normals
from kernelbook.runtime import Array, ceil_div, device
from kernelbook.runtime.tensor_maps import tensor_map


def _inputs(batch: int, heads: int, queries: int, size: int = 64, *rest: Any) -> tuple[Any, ...]:
    """The ``rest`` are as for ``attention``: causal, keys, key heads and dtype."""
    q, k, v, causal = attention.FAMILY.inputs(batch, heads, queries, size, *rest)
    grad = normals(q.shape, k.shape, v.shape, q.shape, dtype=q.dtype)[3]  # the first is q again
    return q, k, v, *attention.with_logsumexp(q, k, v, causal), grad, causal


def _flops(
    q: Array, k: Array, v: Array, o: Array, logsumexp: Array, grad: Array, causal: bool = False
) -> float:
    """Five products, of which one is recomputed, to the forward pass's two."""
    return 2.5 * attention.FAMILY.problem["flops"](q, k, v, causal)


def _in_torch(
    torch: Any, q: Any, k: Any, v: Any, o: Any, logsumexp: Any, grad: Any, causal: bool = False
) -> dict[str, Callable[[], Any]]:
    """Each library's forward pass runs once, in the first call, and then only its backward."""
    leaves = [each.detach().requires_grad_() for each in (q, k, v)]

    def backward(attend: Callable[[], Any]) -> Any:
        return torch.autograd.grad(attend(), leaves, grad, retain_graph=True)

    ways = attention.FAMILY.in_torch(torch, *leaves, causal).items()
    return {name: functools.partial(backward, functools.cache(attend)) for name, attend in ways}


FAMILY = Family(
    rules,
    inputs=_inputs,
    reference=reference,
    examples=[(1, 1, 1), (2, 2, 3, 56, False, 131, 1), (1, 2, 70, 64, True, 33)],
    lesson="transformers/attention_backward",
    sizes=attention.FAMILY.sizes,
    shape_of=attention.FAMILY.shape_of,
    tolerance=tolerance,
    flops=_flops,
    in_torch=_in_torch,
    bundle=Problem,
)
STEPS = FAMILY.steps


@FAMILY.step
def stored(p: Problem) -> None:
    rows, shape = p.logsumexp.size, p.shape()
    probabilities, ds = device.array_module().empty((2, rows, p.k.shape[2]), "float32")
    kernel = functools.partial(p.kernel, "stored.cu")
    args = (p.q, p.k, p.v, p.o, p.grad, probabilities, ds, shape)
    kernel("score_gradients")(rows, 256, args)
    kernel("query_gradients")(rows, p.size, (ds, p.k, p.dq, shape))
    keys = p.k.size // p.size
    kernel("key_gradients")(keys, p.size, (probabilities, ds, p.q, p.grad, p.dk, p.dv, shape))


def _padded_bytes(rows: int, cols: int) -> int:
    """The size of a ``PaddedTile``."""
    return 2 * rows * (cols + 8)


@FAMILY.step
def recomputed(problem: Problem) -> None:
    keys, queries, size = 32, 16, 64 * ceil_div(problem.size, 64)
    kernel = problem.kernel("recomputed.cu", SIZE=size)
    shared = 2 * _padded_bytes(keys + queries, size) + 8 * queries * (keys + 1)
    resident = kernel.resident_blocks(256, shared)
    with in_tiles(problem, keys, queries, resident, on_tensor_cores=False) as (p, grid, rest):
        kernel(grid, 256, (p.q, p.k, p.v, p.grad, p.dk, p.dv, *rest), shared_mem=shared)


@FAMILY.step
def tensor_cores(problem: Problem) -> None:
    size = 32 * ceil_div(problem.size, 32)
    keys = 128 if size <= 128 else 64
    for queries in 64, 32, 16:  # the most that this card's shared memory has room for
        shared = (
            2 * _padded_bytes(keys + queries, size) + _padded_bytes(keys, queries) + 12 * queries
        )
        if shared <= device.current().shared_per_block:
            break
    kernel = problem.kernel("tensor_cores.cu", SIZE=size, KEYS=keys, QUERIES=queries)
    with in_tiles(problem, keys, queries, kernel.resident_blocks(256, shared)) as (p, grid, rest):
        kernel(grid, 256, (p.q, p.k, p.v, p.grad, p.dk, p.dv, *rest), shared_mem=shared)


def _launch_on_hopper(file: str, problem: Problem, is_persistent: bool = False) -> None:
    size, boxes = 16 * ceil_div(problem.size, 16), ceil_div(problem.size, 64)
    keys = 128 if size <= 128 else 64
    queries = 128 if size <= 64 < problem.q.shape[2] else 64  # narrow heads leave registers free
    stages = 3 if (keys, queries) == (128, 64) else 2
    tiles = 256 * boxes * (keys + stages * queries) + 4 * keys * queries + 32768 * (size <= 192)
    shared = tiles + 1024 * ceil_div(12 * stages * queries + 512, 1024)  # the size of a Shared
    kernel = problem.kernel(file, SIZE=size, KEYS=keys, QUERIES=queries, STAGES=stages)
    resident = kernel.resident_blocks(512, shared)
    with in_tiles(problem, keys, queries, resident) as (p, sweeps, rest):
        rows = (p.q, queries), (p.k, keys), (p.v, keys), (p.grad, queries)
        maps = (tensor_map(x.reshape(-1, *x.shape[2:]), (1, n, 64), swizzle=128) for x, n in rows)
        grid = min(sweeps, resident) if is_persistent else sweeps
        kernel(grid, 512, (*maps, p.dk, p.dv, *rest), shared_mem=shared)


@FAMILY.step
def warp_specialized(p: Problem) -> None:
    _launch_on_hopper("warp_specialized.cu", p)


@FAMILY.step
def bulk_reduction(p: Problem) -> None:
    _launch_on_hopper("bulk_reduction.cu", p)


@FAMILY.step
def persistent(p: Problem) -> None:
    _launch_on_hopper("persistent.cu", p, is_persistent=True)


@FAMILY.fastest
def best(p: Problem) -> None:
    """The last step that this device can run."""
    arch = device.current().arch
    (persistent if arch == 90 else tensor_cores if arch >= 80 else recomputed)(p)
