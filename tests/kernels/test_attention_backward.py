import dataclasses

import ml_dtypes
import numpy as np
import pytest

import kernelbook as kb
from kernelbook.kernels import attention, attention_backward
from kernelbook.measuring.widening import widened
from kernelbook.runtime import device

FAMILY = attention_backward.FAMILY


# The two other steps are parts of the last, and have one test of their own.
@pytest.fixture(params=["stored", "recomputed", "tensor_cores", "persistent"])
def run(request):
    """Runs the step on the GPU, or else on a simulated H100 that is small enough to fill."""

    def run(*args):
        try:
            return FAMILY.steps[request.param](*args)
        except kb.Unsupported as refusal:
            pytest.skip(str(refusal))

    if kb.current_device().is_gpu:
        yield run
        return
    with kb.simulator("H100"), pytest.MonkeyPatch.context() as patch:
        small = dataclasses.replace(device.current(), sm_count=2)
        patch.setattr(device, "current", lambda: small)
        yield run


def forward(q, k, v, grad, causal):
    """The step's arguments, from a forward pass that every card has."""
    return q, k, v, *attention.with_logsumexp(q, k, v, causal), grad, causal


def test_the_reference_agrees_with_finite_differences():
    with kb.simulator():
        rng = np.random.default_rng(0)
        q, k, v, grad = (
            rng.standard_normal((2, h, n, 8)) for h, n in [(4, 5), (2, 3), (2, 3), (4, 5)]
        )
        o = attention.FAMILY.reference(q, k, v, True)
        gradients = FAMILY.reference(q, k, v, o, np.zeros(q.shape[:3]), grad, True)
        for which, gradient in enumerate(gradients):
            direction, losses = rng.standard_normal(gradient.shape), []
            for h in 1e-5, -1e-5:
                moved = [x + h * direction if i == which else x for i, x in enumerate((q, k, v))]
                losses.append((attention.FAMILY.reference(*moved, True) * grad).sum())
            slope = (losses[0] - losses[1]) / 2e-5
            assert (gradient * direction).sum() == pytest.approx(slope, rel=1e-7)


@pytest.mark.parametrize("which", range(3), ids=["dq", "dk", "dv"])
def test_the_tolerance_notices_one_dropped_tile(which):
    """The tile is 16 queries by 16 keys, of 512 by 512."""
    args = FAMILY.inputs(1, 1, 512, 64)
    q, k, v, o, logsumexp, grad = (kb.to_host(widened(each))[0, 0] for each in args[:6])
    p = np.exp(q[:16] @ k[:16].T / 8 - logsumexp[:16, None])
    ds = p * (grad[:16] @ v[:16].T - (grad * o).sum(1, keepdims=True)[:16]) / 8
    results = [kb.to_host(each).copy() for each in FAMILY.trial(args).expected]
    FAMILY.check(tuple(each.astype(kb.bfloat16) for each in results), *args)
    results[which][0, 0, :16] -= (ds @ k[:16], ds.T @ q[:16], p.T @ grad[:16])[which]
    with pytest.raises(AssertionError, match="elements are wrong"):
        FAMILY.check(tuple(each.astype(kb.bfloat16) for each in results), *args)


@pytest.mark.parametrize(
    "shape",
    [
        (1, 2, 129, 64, True, 257, 1),  # more keys than queries, each one past a tile
        (1, 5, 1, 56, False, 1),  # sweeps of one step, more of them than blocks
        (1, 3, 600, 56, False, 31, 1),  # so few keys that blocks split the sweep
        (1, 1, 257, 128, True, 127),
        (1, 1, 65, 248, False, 63),
    ],
    ids=str,
)
def test_either_side_of_a_tile(run, shape):
    args = FAMILY.inputs(*shape)
    FAMILY.check(run(*args), *args)


@pytest.mark.parametrize("run", ["warp_specialized", "bulk_reduction"], indirect=True)
def test_a_block_with_one_sweep(run):
    args = FAMILY.inputs(1, 2, 200, 64, True, 130, 1)
    FAMILY.check(run(*args), *args)


def test_splits_that_have_no_steps(run, monkeypatch):
    monkeypatch.setattr("kernelbook.kernels.attention_backward._problem._splits", lambda *_: 4)
    args = FAMILY.inputs(1, 1, 70, 64, True, 130)
    FAMILY.check(run(*args), *args)


def test_a_query_with_no_key_to_see_has_no_effect(run):
    q, k, v, o, logsumexp, grad, causal = args = FAMILY.inputs(1, 1, 40, 64, True, 7)
    dq, dk, dv = run(*args)
    assert (kb.to_host(logsumexp)[0, 0, :33] == -np.inf).all()
    assert not kb.to_host(dq)[0, 0, :33].any()
    q, o, logsumexp, grad, dq = (each[:, :, 33:].copy() for each in (q, o, logsumexp, grad, dq))
    FAMILY.check((dq, dk, dv), q, k, v, o, logsumexp, grad, causal)


def test_scores_that_overflow_float16(run, normal):
    q, k, v, grad = (normal(1, 1, 37, 64, dtype="float16", seed=seed) for seed in range(4))
    # One large column puts every score near 80,000, or -80,000, and leaves the softmax spread out.
    q[..., ::2, 0], q[..., 1::2, 0], k[..., 0] = 800, -800, 800
    args = forward(q, k, v, grad, False)
    assert abs(kb.to_host(args[4])).min() > 65504
    FAMILY.check(run(*args), *args)


@pytest.mark.parametrize(
    ("queries", "keys", "size", "dtype"),
    [(37, 29, 56, "float16"), (3, 140, 128, kb.bfloat16)],  # different kernels make logsumexp
    ids=str,
)
def test_huge_scores_that_tie_or_nearly_tie(run, huge_ties, normal, queries, keys, size, dtype):
    """The family's tolerance lets such scores be rounded. Here that moves no weight."""
    q, k, v = huge_ties(queries, keys, size, dtype)
    args = forward(q, k, v, (normal(*q.shape, seed=3) / 16).astype(dtype), True)
    wanted = FAMILY.reference(*map(widened, args[:6]), True)
    eps = float(ml_dtypes.finfo(dtype).eps)
    for got, want, other in zip(run(*args), wanted, (k, q, None), strict=True):
        # Rounding ds costs in proportion to what it multiplies, though the sum may cancel.
        scale = abs(want).max(2, keepdims=True)
        if other is not None:
            scale += abs(widened(other)).max(2, keepdims=True) / 16
        kb.check(got, want, rtol=0, atol=2 * eps * kb.xp.broadcast_to(scale, want.shape))


def test_a_nan_stays_in_its_own_head(run):
    q, k, v, _, _, grad, causal = FAMILY.inputs(1, 2, 5, 64)
    q[0, 1, 0, 0] = np.nan
    for gradient in run(*forward(q, k, v, grad, causal)):
        is_nan = np.isnan(kb.to_host(widened(gradient)))
        assert is_nan[0, 1, 0].all() and not is_nan[0, 0].any()


@pytest.mark.parametrize(("card", "size"), [("T4", 248), ("RTX 4060", 248), ("RTX 4060", 128)])
def test_best_fits_a_small_shared_memory(card, size):
    with kb.simulator(card):
        args = FAMILY.inputs(1, 1, 35, size, True)
        FAMILY.check(attention_backward.best(*args), *args)


def test_a_bad_argument_is_named():
    q, k, v, o, logsumexp, grad, _ = FAMILY.inputs(1, 2, 3, 8)
    with pytest.raises(ValueError, match="logsumexp must have shape"):
        attention_backward.best(q, k, v, o, logsumexp[0], grad)
    with pytest.raises(TypeError, match="grad must have dtype bfloat16"):
        attention_backward.best(q, k, v, o, logsumexp, grad.view("float16"))
    with pytest.raises(TypeError, match="causal must be True or False"):
        attention_backward.best(q, k, v, o, logsumexp, grad, "yes")


@pytest.mark.large
@pytest.mark.parametrize("size", [8, 40, 72, 96, 128, 136, 192, 200, 256])
def test_every_kind_of_head_size(size):
    for shape in (3, 10, 700, size, True, 900, 5), (1, 2, 2100, size, False, 130):
        trial = FAMILY.trial(FAMILY.inputs(*shape))
        trial.verify(attention_backward.best)
        if kb.current_device().arch == 90:  # what best is on other cards
            trial.verify(FAMILY.steps["tensor_cores"])


@pytest.mark.large
def test_best_takes_no_memory_for_the_scores():
    args, sizes = FAMILY.inputs(1, 1, 32768, 64, True), []
    pool = kb.xp.get_default_memory_pool()
    with kb.xp.cuda.using_allocator(lambda size: sizes.append(size) or pool.malloc(size)):
        gradients = attention_backward.best(*args)
    assert 3 * args[0].nbytes < sum(sizes) < 20 * args[0].nbytes
    FAMILY.check(gradients, *args)


@pytest.mark.large
@pytest.mark.parametrize(
    "shape", [(2, 4, 2048, 128, True), (1, 8, 1000, 64, False, 1000, 2, "float16")], ids=str
)
def test_the_error_is_at_most_twice_cudnns(shape):
    torch = pytest.importorskip("torch")
    if kb.current_device().arch < 80 or not torch.cuda.is_available():
        pytest.skip("cuDNN's attention needs sm_80, and a PyTorch that can use the GPU")
    from kernelbook.scoreboard.peers import as_tensor

    args = FAMILY.inputs(*shape)
    q, k, v, _, logsumexp, grad = map(widened, args[:6])
    o = attention.FAMILY.reference(q, k, v, args[6])  # not rounded, so that it favours neither
    exact = FAMILY.reference(q, k, v, o, logsumexp, grad, args[6])
    theirs = FAMILY.in_torch(torch, *map(as_tensor, args))["cuDNN"]()
    for mine, its, want in zip(attention_backward.best(*args), theirs, exact, strict=True):
        errors = abs(widened(mine) - want), abs(kb.xp.asarray(its.double()) - want)
        assert errors[0].max() <= 2 * errors[1].max() and errors[0].mean() <= 2 * errors[1].mean()
