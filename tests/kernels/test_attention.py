import dataclasses
import math

import numpy as np
import pytest

import kernelbook as kb
from kernelbook.kernels import attention
from kernelbook.kernels.attention import FAMILY
from kernelbook.runtime import device
from kernelbook.runtime.arrays import bfloat16
from kernelbook.scoreboard.peers import through_torch

LADDER = ["three_kernels", "online_softmax", "tiles", "tensor_cores", "skip_masked", "async_copies"]
HOPPER = ["tma_wgmma", "back_to_back", "lazy_rescaling", "ping_pong", "overlapped", "async_store"]
EVERY_STEP = FAMILY.select(*LADDER, *HOPPER, "persistent")
#: What best chooses among, on one card or another.
CHOSEN = ["tiles", "async_copies", "persistent"]
each_chosen = pytest.mark.parametrize("chosen", FAMILY.select(*CHOSEN).values(), ids=CHOSEN)


@pytest.fixture
def one_multiprocessor(monkeypatch):
    """Small problems then get the tiles and the schedule of large ones."""
    card = dataclasses.replace(device.current(), sm_count=1)
    monkeypatch.setattr(device, "current", lambda: card)


def verify(step, *args):
    try:
        out = step(*args)
    except kb.Unsupported as refusal:
        pytest.skip(str(refusal))
    FAMILY.check(out, *args)
    return kb.to_host(out).astype("float64")


def by_definition(q, k, v, causal):
    """One query at a time, with nothing in common with the family's reference."""
    q, k, v = (kb.to_host(x).astype("float64") for x in (q, k, v))
    out, logsumexp = np.zeros(q.shape), np.full(q.shape[:3], -np.inf)
    for b, h, i in np.ndindex(q.shape[:3]):
        seen = i + 1 + k.shape[2] - q.shape[2] if causal else k.shape[2]
        if seen > 0:
            at = b, h * k.shape[1] // q.shape[1], slice(seen)
            weights = np.exp(k[at] @ q[b, h, i] / math.sqrt(q.shape[3]))
            out[b, h, i], logsumexp[b, h, i] = (
                weights @ v[at] / weights.sum(),
                np.log(weights.sum()),
            )
    return out, logsumexp


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(("queries", "keys"), [(70, 41), (41, 70), (2, 70)])
def test_the_reference_and_the_logsumexp_follow_the_definition(queries, keys, causal, monkeypatch):
    monkeypatch.setattr("kernelbook.kernels.attention._reference._SCORES_IN_A_PIECE", 1000)
    args = FAMILY.inputs(2, 4, queries, 64, causal, keys, 2)
    wanted, wanted_logsumexp = by_definition(*args)
    on_host = [kb.to_host(each) for each in args[:3]]
    with kb.simulator():
        kb.check(FAMILY.reference(*on_host, causal), wanted, atol=1e-12)
    monkeypatch.undo()
    out, logsumexp = attention.with_logsumexp(*args)
    FAMILY.check(out, *args)
    kb.check(logsumexp, wanted_logsumexp)


def test_the_tolerance_notices_one_dropped_key():
    q, k, v, _ = args = FAMILY.inputs(1, 1, 8, 64, False, 4096)
    short = FAMILY.reference(q, k[:, :, 1:].copy(), v[:, :, 1:].copy()).astype(bfloat16)
    with pytest.raises(AssertionError):
        FAMILY.check(short, *args)


@each_chosen
@pytest.mark.parametrize(
    ("queries", "keys"), [(1, 129), (129, 1), (31, 33), (65, 63), (127, 128), (128, 127), (64, 257)]
)
def test_lengths_on_either_side_of_a_tile(chosen, queries, keys, one_multiprocessor):
    for causal in False, True:
        verify(chosen, *FAMILY.inputs(1, 1, queries, 64, causal, keys))


@each_chosen
@pytest.mark.parametrize("size", [72, 128, 184, 256])
def test_head_sizes(chosen, size, one_multiprocessor):
    verify(chosen, *FAMILY.inputs(1, 2, 70, size, True, 150, 1))


def test_a_query_with_no_key_to_see_gives_zeros(step):
    out = verify(step, *FAMILY.inputs(1, 1, 200, 64, True, 70, 1, "float16"))
    assert not out[:, :, :130].any() and out[:, :, 130:].any(-1).all()


def test_no_keys_at_all():
    out, logsumexp = attention.with_logsumexp(*FAMILY.inputs(1, 2, 3, 8, False, 0))
    assert not kb.to_host(out).any() and (kb.to_host(logsumexp) == -np.inf).all()


@pytest.mark.parametrize("times", [300, 10_000])
def test_scores_that_overflow_float16(step, times):
    q, k, v, _ = FAMILY.inputs(1, 1, 20, 64, False, 140, 1, "float16")
    verify(step, q * times, k * times, v, True)


def test_huge_scores_that_tie_or_nearly_tie(step, huge_ties):
    verify(step, *huge_ties(10, 140), True)


@each_chosen
@pytest.mark.parametrize("rise", [-1.0, 0.02, 0.05, 1.0])
def test_a_maximum_that_rises_or_falls_along_the_keys(chosen, rise):
    q, k, v, _ = FAMILY.inputs(1, 1, 20, 64, False, 400, 1, "float16")
    q[..., 0], k[..., 0] = 8, rise * kb.xp.arange(400) - 200
    verify(chosen, q, k, v, False)


def test_a_nan_reaches_its_own_query_and_no_other(step):
    q, k, v, _ = FAMILY.inputs(1, 1, 20, 64, False, 40, 1, "float16")
    q[0, 0, 0, 5] = np.nan
    try:
        out = step(q, k, v)
    except kb.Unsupported as refusal:
        pytest.skip(str(refusal))
    assert np.isnan(kb.to_host(out)[0, 0, 0]).all()
    FAMILY.check(out[:, :, 1:], q[:, :, 1:], k, v)


@pytest.mark.parametrize("causal", [False, True])
def test_a_persistent_block_takes_several_tiles(causal, one_multiprocessor):
    verify(EVERY_STEP["persistent"], *FAMILY.inputs(1, 3, 130, 64, causal, 140))
    verify(EVERY_STEP["persistent"], *FAMILY.inputs(1, 3, 40, 64, causal, 140))


@pytest.mark.parametrize(
    ("shapes", "words"),
    [
        ([(2, 5, 8), (1, 2, 5, 8), (1, 2, 5, 8)], "q must be 4-D"),
        ([(1, 4, 5, 8), (1, 3, 5, 8), (1, 3, 5, 8)], "q has 4 heads.* the 3 heads of k"),
        ([(1, 2, 5, 8), (1, 2, 5, 8), (1, 2, 6, 8)], "v must have shape"),
        ([(1, 2, 5, 8), (1, 2, 5, 16), (1, 2, 5, 16)], "k must have shape"),
        ([(1, 1, 1, 12)] * 3, "multiple of 8 up to 256, not 12"),
        ([(1, 1, 1, 264)] * 3, "multiple of 8 up to 256, not 264"),
    ],
)
def test_a_wrong_shape_is_named(shapes, words):
    with pytest.raises(ValueError, match=words):
        attention.best(*(kb.xp.zeros(shape, "float16") for shape in shapes))


def test_a_mask_in_place_of_causal_is_refused():
    q, k, v, _ = FAMILY.inputs(1, 1, 4, 8)
    with pytest.raises(TypeError, match="causal must be True or False"):
        attention.best(q, k, v, kb.xp.ones((4, 4), bool))


@pytest.mark.large
@pytest.mark.parametrize("size", range(8, 257, 24))
def test_larger_problems_at_each_kind_of_head_size(size):
    for causal in False, True:
        verify(attention.best, *FAMILY.inputs(3, 12, 1111, size, causal, 1300, 4))


@pytest.mark.large
def test_a_length_whose_scores_would_fit_no_card():
    q, k, v, _ = FAMILY.inputs(1, 1, 2**18, 64)
    last = q[:, :, -8:].copy()
    FAMILY.check(attention.best(q, k, v, True)[:, :, -8:], last, k, v, True)


@pytest.mark.large
@pytest.mark.parametrize("dtype", [bfloat16, "float16"])
@pytest.mark.parametrize("spread", [1, 4])
@pytest.mark.parametrize(
    "shape", [(1, 4, 4096, 128, False), (2, 4, 1000, 64, True), (2, 8, 1, 128, False, 4096, 2)]
)
def test_the_error_is_at_most_twice_cudnns(shape, spread, dtype):
    pytest.importorskip("torch")
    q, *rest = FAMILY.inputs(*shape, dtype=dtype)
    args = (q.astype("float32") * spread).astype(dtype), *rest
    exact = FAMILY.reference(*args)
    steps = attention.best, through_torch(FAMILY, "cuDNN")["cuDNN"]
    ours, theirs = (abs(step(*args).astype("float32") - exact) for step in steps)
    assert ours.mean() <= 2 * theirs.mean() and ours.max() <= 2 * theirs.max()
