"""Repeating a call on a GPU without running its checks and its launcher again.

All that those can see of a call is its *key*: the device, the stream, the numbers, and each array's
layout and alignment. When a key comes a second time, the call is traced twice, on fake arrays at
different made-up addresses. Each word of the launches' arguments must then either be the same in
both, or have moved with one of the arrays. That finds addresses inside structs and tensor maps too.
The plan writes the real addresses into those words, as a linker would, and launches.

A call that cannot be traced, such as one that has CuPy copy an array, runs as it always did.
"""

import contextlib
import functools
import math
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from kernelbook.runtime import allocators, device, dlpack, replay, tensors
from kernelbook.runtime.arrays import address
from kernelbook.runtime.device import Array
from kernelbook.runtime.tracing import ALIGNMENT, MOST_ARRAYS, SPACING, FakeArray, Opaque, Trace

#: For each thread. The oldest key makes way.
MOST_KEYS = 1024

_SCALARS = {int, float, bool, str, type(None), *(np.dtype(code).type for code in "?bhiqlBHIQLefd")}
_SEQUENCES = {tuple, list}
_SEEN_ONCE = object()


class _Memory(threading.local):
    """Each thread has its own plans, since a replay writes into them."""

    def __init__(self) -> None:
        self.plans: dict[tuple[Any, ...], Any] = {}


_memory = _Memory()


def forget() -> None:
    """Drop every thread's plans, after a change to the launchers or the kernels."""
    global _memory
    _memory = _Memory()


def planned(step: Callable[..., Any], float8: tensors.Float8 = ()) -> Callable[..., Any]:
    """The same step, with repeated calls replayed. It must write only to ``out``, or its result."""

    @functools.wraps(step)
    def call(*args: Any, out: Any = None, **named: Any) -> Any:
        if (gpu := device.gpu_number()) is None or device.tracing.get():
            return step(*args, out=out, **named)
        cupy = device.cupy()
        ndarray, stream = cupy.ndarray, cupy.cuda.get_current_stream(gpu).ptr
        if stream and cupy.cuda.runtime.streamIsCapturing(stream):
            return step(*args, out=out, **named)  # a graph owns its workspace
        key, values = [gpu, stream, step], args
        if named or out is not None:
            values = _with_keywords(key, args, named, out)
        arrays, addresses = [], []
        for value in values:
            if type(value) is ndarray:
                arrays.append(value)
                addresses.append(value.data.ptr)
                key += value.shape, value._c_contiguous or value.strides, value.dtype
            elif type(value) in _SCALARS:
                key += type(value), value or repr(value)  # which tells 0.0 from -0.0
            elif dlpack.is_tensor(value):
                return tensors.uncompiled(with_tensors)(gpu, stream, args, named, out)
            else:
                return step(*args, out=out, **named)
        return _repeat(step, key, arrays, addresses, args, named, out)

    def with_tensors(gpu: int, ours: int, args: Any, named: Any, out: Any) -> Any:
        """PyTorch's plain tensors have keys and plans of their own, and never become arrays."""
        if not (torch := tensors.plain_torch()):
            return as_arrays(*args, out=out, **named)
        stream = tensors.their_stream(gpu)
        if ours not in (0, stream) or (stream and torch.cuda.is_current_stream_capturing()):
            return as_arrays(*args, out=out, **named)  # which joins the streams, or is captured
        key, values = [gpu, stream, step], args
        if named or out is not None:
            values = _with_keywords(key, args, named, out)
        arrays, addresses = [], []
        for value in values:
            if type(value) in _SCALARS:
                key += type(value), value or repr(value)
            elif at := tensors.plain_address(torch, value):
                arrays.append(value)
                addresses.append(at)
                layout = value.is_contiguous() or value.stride()
                key += value.shape, layout, value.dtype, value.get_device()
            else:
                return as_arrays(*args, out=out, **named)
        result = _repeat(as_arrays, key, arrays, addresses, args, named, out)
        if out is not None:
            torch.autograd.graph.increment_version(_written(out))
        return result

    as_arrays = tensors.accepting(call, float8)
    return call


def _with_keywords(key: list[Any], args: Any, named: Any, out: Any) -> tuple[Any, ...]:
    """All of a call's values, with ``out`` last. How they were passed is added to the key."""
    is_many = type(out) in _SEQUENCES
    key += len(args), is_many, *named
    return *args, *named.values(), *(out if is_many else (out,))


def _written(out: Any) -> list[Array]:
    return [each for each in (out if type(out) in _SEQUENCES else [out]) if each is not None]


def _repeat(
    in_full: Any, parts: list[Any], arrays: Any, addresses: Any, args: Any, named: Any, out: Any
) -> Any:
    """Replay the call if it has a plan. The key's ``parts`` begin with its GPU, stream and step."""
    if math.gcd(ALIGNMENT, *addresses) < ALIGNMENT or len({*addresses}) < len(addresses):
        parts.append(tuple([(each % ALIGNMENT, addresses.index(each)) for each in addresses]))
    key, plans = tuple(parts), _memory.plans
    if (plan := plans.get(key)) is _SEEN_ONCE:
        plan = plans[key] = _plan(key[1], key[2], args, named, out, arrays)
    if plan and (result := plan.replay(arrays, addresses)) is not None:
        return result
    result = in_full(*args, out=out, **named)
    if plan is None:
        if len(plans) >= MOST_KEYS:
            del plans[next(iter(plans))]
        plans[key] = _SEEN_ONCE
    return result


def _plan(stream: int, step: Any, args: Any, named: Any, out: Any, arrays: list[Array]) -> Any:
    """A plan, or False. The two sets of addresses differ in their order and in their low bits."""
    rising = [SPACING * (1 + each) for each in range(MOST_ARRAYS)]
    falling = [SPACING * (2 * MOST_ARRAYS - each) - ALIGNMENT for each in range(MOST_ARRAYS)]
    allocator = allocators.in_torch if any(map(dlpack.is_torch, arrays)) else allocators.in_cupy
    # Whatever else went wrong, the ordinary call will report it.
    with contextlib.suppress(Opaque, Exception):
        one, other = (_traced(step, args, named, out, arrays, each) for each in (rising, falling))
        call = replay.Call(one, other, len(arrays), len(_written(out)), stream, allocator)
        return replay.plan(call)
    return False


def _traced(
    step: Any, args: Any, named: dict[str, Any], out: Any, arrays: list[Array], places: list[int]
) -> Trace:
    trace, addresses = Trace(places), [*map(address, arrays)]

    def as_fake(x: Any) -> Any:
        x = tensors.view("a tensor", x) if dlpack.is_torch(x) else x
        if device.is_gpu_array(x):
            at = places[addresses.index(x.data.ptr)] + x.data.ptr % ALIGNMENT
            trace.arrays.append(x := FakeArray.at(at, x.shape, x.dtype, x.strides))
        return type(x)(map(as_fake, x)) if isinstance(x, tuple | list) else x

    args, named = as_fake(args), {name: as_fake(value) for name, value in named.items()}
    out, token = as_fake(out), device.tracing.set(trace)
    try:
        trace.note_result(step(*args, out=out, **named))
    finally:
        device.tracing.reset(token)
    return trace
