"""The gradients in float64, a piece at a time, and how far rounding may take a step from them."""

import math
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np

from kernelbook.kernels.attention._reference import by_group, times, weights
from kernelbook.measuring.widening import widened
from kernelbook.runtime import Array, device

Gradients = tuple[Array, Array, Array]


def _three_products(
    arrays: tuple[Array, ...], causal: bool, factors: Callable[..., tuple[Array, ...]]
) -> Gradients:
    """``ds k``, ``dsᵀ q`` and ``pᵀ grad``, with those five as ``factors`` gives them."""
    xp, (q, k, *_) = device.array_module(), arrays
    results = xp.zeros(q.shape), xp.zeros(k.shape), xp.zeros(k.shape)
    dq, dk, dv = (by_group(each, k) for each in results)
    all_q, all_k, all_v, *others = (by_group(each, k) for each in arrays)
    for piece, p, _ in weights(q, k, causal):
        heads = piece[0]
        q, o, logsumexp, grad = (widened(each[piece]) for each in (all_q, *others))
        k, v = widened(all_k[heads, 0]), widened(all_v[heads, 0])
        # p (dp - delta) is the softmax's gradient, and the scale is the scores'.
        ds = p * (times(grad, v.swapaxes(1, 2)) - (grad * o).sum(-1, keepdims=True))
        p, ds, q, k, grad = factors(p=p, ds=ds, q=q, k=k, grad=grad, v=v, o=o, lse=logsumexp)
        dq[piece] = times(ds, k)
        for total, left, right in (dk, ds, q), (dv, p, grad):
            left, right = (each.reshape(len(k), -1, each.shape[-1]) for each in (left, right))
            total[heads, 0] += left.swapaxes(1, 2) @ right
    return results


def reference(
    q: Array, k: Array, v: Array, o: Array, logsumexp: Array, grad: Array, causal: bool = False
) -> Gradients:
    """It makes its own softmax, so it catches a wrong ``logsumexp`` too."""

    def factors(p: Array, ds: Array, q: Array, k: Array, grad: Array, **_: Array) -> Any:
        return p, ds / math.sqrt(q.shape[-1]), q, k, grad

    return _three_products((q, k, v, o, logsumexp, grad), causal, factors)


def tolerance(
    q: Array, k: Array, v: Array, o: Array, logsumexp: Array, grad: Array, causal: bool = False
) -> list[dict[str, Any]]:
    """Each result is a sum, in which each term has an error of its own, from p or from ds.

    Those errors add like a random walk, so this allows four times the root of the sum of their
    bounds' squares. That is certain for up to 16 terms, and is seven standard deviations for more.
    A tile of 64 among 4,096 terms moves a bfloat16 result by eight times as much.
    """
    xp, info, scale = device.array_module(), ml_dtypes.finfo(q.dtype), max(q.shape[3], 1) ** -0.5
    rounding, underflow = float(info.eps) / 2, float(info.smallest_subnormal) / 2
    dot = 2 * float(np.finfo(np.float32).eps)  # a dot product's error, as a share of |a| |b|

    def length(rows: Array) -> Array:
        return xp.sqrt((rows * rows).sum(-1, keepdims=True))

    def squares(
        p: Array, ds: Array, q: Array, k: Array, grad: Array, v: Array, o: Array, lse: Array
    ) -> Any:
        keys, values = (length(each).swapaxes(1, 2)[:, None] for each in (k, v))
        lse = xp.where(abs(lse) <= 8192, abs(lse), 0)[..., None]  # a larger one is not used
        # Both are rounded to 16 bits, and an error in the exponent is a relative one in both.
        relative = dot * scale * length(q) * keys + (dot * lse + rounding)
        of_p, of_ds = (relative * x + xp.minimum(x, underflow) for x in (p, abs(ds)))
        of_ds += p * (dot * length(grad) * (values + length(o)))  # dp - delta may cancel
        return tuple(each * each for each in (of_p, scale * of_ds, q, k, grad))

    sums = _three_products((q, k, v, o, logsumexp, grad), causal, squares)
    terms = max(k.shape[2], q.shape[1] // max(k.shape[1], 1) * q.shape[2])
    in_scale = 4 / (float(info.eps) / 8)  # `check` allows eps / 8 of a scale
    return [{"terms": terms, "scale": (in_scale * xp.sqrt(x)).astype("float32")} for x in sums]
