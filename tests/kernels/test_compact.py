import numpy as np
import pytest

import kernelbook as kb
from kernelbook.kernels import compact

EVERY_STEP = compact.STEPS | {"best": compact.best}
SPECIAL = np.array([0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf, 1e-45, -1e-45, 2, 2], "float32")


@pytest.mark.parametrize(
    "x",
    [np.tile(SPECIAL, 2003), np.arange(1, 20_002), -np.arange(20_001), np.zeros(0)],
    ids=["special", "all", "none", "empty"],
)
def test_just_the_positive_elements_in_order(step, x):
    x = x.astype("float32")
    assert kb.to_host(step(kb.xp.asarray(x))).tobytes() == x[x > 0].tobytes()


@pytest.mark.parametrize("name", compact.UNORDERED.steps)
def test_atomics_keep_the_same_elements(name):
    (x,) = compact.FAMILY.inputs(4099)
    compact.FAMILY.check(np.sort(compact.UNORDERED.steps[name](x)), np.sort(x))


@pytest.mark.parametrize("name", [*compact.STEPS, *compact.UNORDERED.steps])
def test_out_need_only_hold_what_is_kept(name):
    step, x = (compact.STEPS | compact.UNORDERED.steps)[name], kb.xp.ones(9001, "float32")
    x[::2] = -1
    for room in 4500, 4501:
        memory = kb.xp.zeros(5000, "float32")
        assert step(x, out=memory[:room]).shape == (4500,)
        assert kb.to_host(memory).tolist() == [1] * 4500 + [0] * 500
    for room in 0, 4499:
        memory = kb.xp.zeros(5000, "float32")
        with pytest.raises(ValueError, match=f"out has room for {room} elements.* 4500"):
            step(x, out=memory[:room])
        assert not memory[room:].any()


@pytest.mark.large
def test_more_kept_than_a_float_can_count():
    (x,) = compact.FAMILY.inputs(2**26 + 3)
    compact.FAMILY.check(compact.best(x), x)


@pytest.mark.parametrize("small", [compact.SMALL, 0])
def test_the_result_is_a_view_of_out_whichever_kernel_counts(monkeypatch, small):
    monkeypatch.setattr(compact, "SMALL", small)
    (x,), out = compact.FAMILY.inputs(9001), kb.xp.zeros(9001, "float32")
    kept = compact.best(x, out=out[1:])
    compact.FAMILY.check(kept, x)
    assert kb.address(kept) == kb.address(out[1:])
