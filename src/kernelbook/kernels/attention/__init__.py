"""Attention: ``out = softmax(q kᵀ / √size) v``, for each head.

Every step is called as ``step(q, k, v, causal=False, out=None)``. Each array is batch × heads ×
tokens × size, and all are bfloat16 or all float16. The size is a multiple of 8 up to 256. ``k`` and
``v`` may have another number of tokens, and fewer heads, each of which then serves a group of
consecutive heads of ``q``. A ``causal`` mask lets the last query see every key, and each query
before it one key fewer. A query with no key to see gives zeros. Scores and sums are float32, and
only ``three_kernels`` takes memory for the scores.

>>> from kernelbook.kernels import attention
>>> q = k = kb.xp.zeros((1, 1, 3, 8), "float16")  # equal scores, so each output is a plain mean
>>> v = kb.xp.arange(24, dtype="float16").reshape(q.shape)
>>> kb.to_host(attention.best(q, k, v, causal=True))[0, 0, :, 0].tolist()
[0.0, 4.0, 8.0]
"""

import functools
import math
from collections.abc import Callable
from typing import Any

from numpy.typing import DTypeLike

from kernelbook.kernels.attention import _decoding, _hopper
from kernelbook.kernels.attention._paged import paged
from kernelbook.kernels.attention._problem import Problem, on_aligned_arrays, rules
from kernelbook.kernels.attention._reference import reference, tolerance
from kernelbook.kernels.family import Family, normals
from kernelbook.runtime import Array, arrays, ceil_div, device, tensors, workspace

__all__ = ["FAMILY", "STEPS", "best", "paged", "with_logsumexp"]


def _inputs(
    batch: int,
    heads: int,
    queries: int,
    size: int,
    causal: bool = False,
    keys: int | None = None,
    key_heads: int | None = None,
    dtype: DTypeLike = arrays.bfloat16,
) -> tuple[Any, ...]:
    cache = batch, key_heads or heads, queries if keys is None else keys, size
    return *normals((batch, heads, queries, size), cache, cache, dtype=dtype), causal


def _flops(q: Array, k: Array, v: Array, causal: bool = False) -> float:
    """Two products, over the pairs of a query and a key that the mask allows."""
    queries, keys = q.shape[2], k.shape[2]
    seeing = min(queries, keys)
    pairs = seeing * keys - seeing * (seeing - 1) / 2 if causal else queries * keys
    return 4 * pairs * q.shape[0] * q.shape[1] * q.shape[3]


def _in_torch(
    torch: Any, q: Any, k: Any, v: Any, causal: bool = False
) -> dict[str, Callable[[], Any]]:
    def attend(backend: Any) -> Any:
        with torch.nn.attention.sdpa_kernel(backend):
            return torch.nn.functional.scaled_dot_product_attention(
                q, k, v, is_causal=causal, enable_gqa=q.shape[1] != k.shape[1]
            )

    backends = torch.nn.attention.SDPBackend
    return {
        "cuDNN": functools.partial(attend, backends.CUDNN_ATTENTION),
        "FlashAttention-2": functools.partial(attend, backends.FLASH_ATTENTION),
    }


FAMILY = Family(
    rules,
    inputs=_inputs,
    reference=reference,
    examples=[
        (1, 1, 1, 8),
        (1, 2, 70, 64, True, 33),
        (2, 4, 3, 56, False, 131, 2),
        (1, 1, 129, 64, True, 260),
    ],
    lesson="transformers/attention_hopper",
    sizes=[256, 512, 1024, 2048, 4096, 8192],
    shape_of=lambda n: (max(1, 8192 // n), 16, n, 128, True),
    tolerance=tolerance,
    flops=_flops,
    in_torch=_in_torch,
    bundle=Problem,
)
STEPS = FAMILY.steps


@FAMILY.step
def three_kernels(p: Problem) -> None:
    rows = p.heads * p.queries
    scores = device.array_module().empty((rows, p.keys), "float32")
    kernel = functools.partial(p.kernel, "three_kernels.cu")
    kernel("scores")(ceil_div(scores.size, 256), 256, (p.q, p.k, scores, p.shape))
    kernel("weights")(rows, 128, (scores, p.shape))
    kernel("average")(rows, p.size, (scores, p.v, p.out, p.shape))


@FAMILY.step
def online_softmax(p: Problem) -> None:
    p.kernel("online_softmax.cu")(ceil_div(p.heads * p.queries, 4), (32, 4), p.arguments)


@FAMILY.step
@on_aligned_arrays
def tiles(p: Problem) -> None:
    queries = 16 if p.width > 128 else 32
    floats = queries * p.width + 32 * (p.width + 4)
    p.kernel("tiles.cu", D=p.width)(p.tiles(queries), 128, p.arguments, shared_mem=4 * floats)


@FAMILY.variants(tensor_cores=64, skip_masked=64, async_copies=64)
@on_aligned_arrays
def _with_mma_sync(name: str, queries: int, p: Problem) -> None:
    p.kernel(f"{name}.cu", D=p.width)(p.tiles(queries), 128, p.arguments)


@FAMILY.variants(
    tma_wgmma=False,
    back_to_back=False,
    lazy_rescaling=False,
    overlapped=False,
    ping_pong=False,
    async_store=True,
)
@on_aligned_arrays
def _with_wgmma(name: str, staged: bool, p: Problem) -> None:
    _hopper.launch(f"{name}.cu", p, staged=staged)


@FAMILY.step
@on_aligned_arrays
def persistent(p: Problem) -> None:
    sms = device.current().sm_count
    tiling = _hopper.Tiling.of(p, 64 if p.queries <= 64 or p.tiles(64) <= sms else 128)
    tiles = p.tiles(tiling.BM)
    blocks = min(tiles, sms)
    taken = device.array_module().zeros(1, "int32") if p.causal and tiles > blocks else None
    schedule = tiles, _hopper.section(p, tiles), taken
    _hopper.launch("persistent.cu", p, *schedule, staged=True, blocks=blocks, tiling=tiling)


for _step in _decoding.LADDER:
    FAMILY.step(_step)


def _fastest(p: Problem) -> None:
    if _decoding.suits(p):
        _decoding.split_keys(p)
    elif device.current().arch == 90:
        persistent(p)
    elif device.current().arch >= 80:  # Blackwell too, which has no wgmma
        _with_mma_sync("async_copies", 64, p)
    else:
        tiles(p)


@FAMILY.fastest
def best(p: Problem) -> None:
    """The fastest step that this device has, for this many queries."""
    _fastest(p)


@tensors.accepting
def with_logsumexp(
    q: Array, k: Array, v: Array, causal: bool = False, *, out: tuple[Array, Array] | None = None
) -> tuple[Array, Array]:
    """``best``'s result, and what ``attention_backward`` needs to recompute the weights.

    That is the logarithm of each query's sum of exponentials: float32, batch × heads × tokens,
    and -inf for a query with no key to see.
    """
    rules(q, k, v, causal)
    if not (out is None or isinstance(out, tuple | list) and len(out) == 2):
        raise TypeError("out must be a tuple of 2 arrays")
    o = arrays.output(out and out[0], q.shape, q.dtype, apart_from=(q, k, v))
    logsumexp = arrays.output(out and out[1], q.shape[:3], "float32", apart_from=(q, k, v, o))
    if q.size and k.size:
        with workspace.borrowing():
            _fastest(Problem(q, k, v, causal, o, logsumexp))
    else:
        o.fill(0)
        logsumexp.fill(-math.inf)
    return o, logsumexp
