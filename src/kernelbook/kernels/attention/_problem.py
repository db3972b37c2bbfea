"""Attention's arguments: their rules, and the form in which launchers and kernels take them."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from kernelbook.kernels.common.product import CUDA_TYPES
from kernelbook.kernels.family import Output
from kernelbook.runtime import Array, Kernel, arrays, ceil_div, load

LARGEST_HEAD = 256
_SHAPE = np.dtype([(name, "i4") for name in ("heads", "group", "queries", "keys", "size", "shift")])


def rules(q: Array, k: Array, v: Array, causal: bool = False) -> Output:
    arrays.expect("q", q, [arrays.bfloat16, "float16"], ndim=4)
    arrays.expect("k", k, q.dtype, ndim=4)
    batch, heads, queries, size = q.shape
    arrays.expect("k", k, q.dtype, shape=(batch, *k.shape[1:3], size))
    arrays.expect("v", v, q.dtype, shape=k.shape)
    if heads and (not k.shape[1] or heads % k.shape[1]):
        raise ValueError(
            f"q has {heads} heads, which is not a multiple of the {k.shape[1]} heads of k and v. "
            "Each array is batch × heads × tokens × size"
        )
    if size % 8 or size > LARGEST_HEAD:
        raise ValueError(f"the head size must be a multiple of 8 up to {LARGEST_HEAD}, not {size}")
    if not isinstance(causal, bool | np.bool_):
        raise TypeError(f"causal must be True or False, not {type(causal).__name__}")
    if max(batch * heads * queries, k.shape[2]) >= 2**30:
        raise ValueError(f"attention takes under 2**30 queries or keys, not {q.shape}, {k.shape}")
    return Output(q.shape, q.dtype)


class Problem(NamedTuple):
    """One call, in which nothing is empty. ``logsumexp`` is written only if it is given."""

    q: Array
    k: Array
    v: Array
    causal: bool
    out: Array
    logsumexp: Array | None = None

    @property
    def heads(self) -> int:
        """Of queries, in the whole batch."""
        return self.q.shape[0] * self.q.shape[1]

    @property
    def group(self) -> int:
        """How many heads of queries share one of keys and values."""
        return self.q.shape[1] // self.k.shape[1]

    @property
    def queries(self) -> int:
        return self.q.shape[2]

    @property
    def keys(self) -> int:
        return self.k.shape[2]

    @property
    def size(self) -> int:
        return self.q.shape[3]

    @property
    def width(self) -> int:
        """The head size as tiles hold it, which is the kernels' ``D``."""
        return ceil_div(self.size, 16) * 16

    @property
    def shape(self) -> np.void:
        """The ``Shape`` of ``shape.cuh``."""
        shift = self.keys - self.queries * self.causal
        sizes = self.heads, self.group, self.queries, self.keys, self.size, shift
        return np.array([sizes], _SHAPE)[0]

    @property
    def arguments(self) -> tuple[object, ...]:
        return self.q, self.k, self.v, self.out, self.logsumexp, self.shape

    def tiles(self, rows: int) -> int:
        """How many tiles of so many queries there are. None spans two heads."""
        return self.heads * ceil_div(self.queries, rows)

    def kernel(self, file: str, name: str | None = None, **macros: object) -> Kernel:
        """The kernel in this file, compiled for these arrays' type."""
        return load(f"attention/{file}", name, ELEMENT=CUDA_TYPES[self.q.dtype], **macros)


def on_aligned_arrays(launch: Callable[..., None]) -> Callable[..., None]:
    """For a kernel that moves 16 bytes at a time. An offset view is copied, within the call."""

    @functools.wraps(launch)
    def with_copies(*args: Any) -> None:
        *variant, p = args
        q, k, v, out = (x if arrays.aligned(x) else x.copy() for x in (p.q, p.k, p.v, p.out))
        launch(*variant, p._replace(q=q, k=k, v=v, out=out))
        if out is not p.out:
            p.out[...] = out

    return with_copies
