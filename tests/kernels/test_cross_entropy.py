import numpy as np
import pytest
from scipy import special

import kernelbook as kb
from kernelbook.kernels.cross_entropy import FAMILY, best

EVERY_STEP = FAMILY.select(*FAMILY.steps, "best")
PRIME = 5003


def run(step, *args):
    try:
        return step(*args)
    except kb.Unsupported as refusal:
        pytest.skip(str(refusal))


def test_the_reference_agrees_with_scipy(normal):
    logits, labels = kb.to_host(normal(3, 7, dtype="float64")), np.array([6, 0, 2])
    losses, gradient = FAMILY.reference(logits, labels)
    kb.check(losses, -special.log_softmax(logits, 1)[range(3), labels], rtol=1e-13)
    kb.check(gradient, special.softmax(logits, 1) - np.eye(7)[labels], rtol=1e-13)


@pytest.mark.parametrize(("dtype", "integers"), [("float32", "int32"), (kb.bfloat16, "int64")])
def test_awkward_rows(step, dtype, integers, normal):
    logits = normal(12, PRIME)
    labels = kb.xp.asarray([PRIME - 1, 4500, 4500, 7, -100, 0, 9, 9, 9, 70, 1, 1], integers)
    logits[1, :4000], logits[2, :4000] = -np.inf, -1e9
    logits[3], logits[4] = 0, np.nan  # an ignored row's logits do not matter
    logits[5] += 1e4
    logits[6, 9] = 30  # so sure that its probability rounds to 1
    logits[7, 9], logits[8, 9] = -1e9, -np.inf
    logits[9] = -3e38
    logits[10] *= 5
    logits[11, 1::2000] = 1e30  # a tie, which max + log(sum) in one float would not show
    logits = logits.astype(dtype)
    losses, gradient = run(step, logits, labels)
    with np.errstate(invalid="ignore"):
        expected = FAMILY.reference(logits.astype("float64"), labels)
    kb.check(losses, expected[0], scale=0)
    for got, want in zip(gradient, expected[1], strict=True):
        kb.check(got, want)
    assert losses.dtype == "float32" and not kb.to_host(gradient[4]).any()


def test_a_row_with_no_softmax_is_nan(step):
    logits, labels = FAMILY.inputs(4, PRIME)
    logits[0], logits[1, 300], logits[2, 300] = -np.inf, np.inf, np.nan
    losses, gradient = (kb.to_host(each).astype("float32") for each in run(step, logits, labels))
    assert np.isnan(losses).tolist() == np.isnan(gradient).all(1).tolist() == [1, 1, 1, 0]


@pytest.mark.parametrize("card", ["H100", "T4"])
@pytest.mark.parametrize("cols", [50257, 128256])
def test_real_vocabularies(card, cols):
    with kb.simulator(card):
        args = FAMILY.inputs(2, cols, "float16")
        FAMILY.check(best(*args), *args)


@pytest.mark.parametrize("label", [10, -1, -101, 2**32 + 1])
def test_a_label_outside_the_vocabulary_is_named(label):
    logits, labels = FAMILY.inputs(33, 10)
    for _ in range(3):
        best(logits, labels)
    labels[31] = label
    with pytest.raises(ValueError, match=rf"labels\[31\] is {label}; .* from 0 to 9"):
        best(logits, labels)


def test_a_wrong_rank_is_named():
    logits, labels = FAMILY.inputs(3, 10)
    with pytest.raises(ValueError, match="logits must be 2-D"):
        best(logits[None], labels)


@pytest.mark.gpu
def test_in_a_graph_a_bad_label_gives_nan(step):
    logits, labels = FAMILY.inputs(3, PRIME)
    out = run(step, logits, labels)
    labels[1] = 2**40
    kb.xp.cuda.Device().synchronize()
    with kb.xp.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        step(logits, labels, out=out)
        stream.end_capture().launch()
        stream.synchronize()
    losses, gradient = (kb.to_host(each).astype("float32") for each in out)
    assert np.isnan(losses).tolist() == np.isnan(gradient).all(1).tolist() == [0, 1, 0]
