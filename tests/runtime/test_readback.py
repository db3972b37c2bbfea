"""What a kernel tells the host arrives whole, in the call that asked for it, replayed or not."""

import contextlib
import functools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import kernelbook as kb
from kernelbook.kernels import add, attention, compact, cross_entropy
from kernelbook.runtime import load, plans, readback, replay


def concluding_plans():
    return [plan for plan in plans._memory.plans.values() if isinstance(plan, replay.WaitingPlan)]


@pytest.mark.parametrize("small", [compact.SMALL, 4])
def test_a_result_is_as_long_as_each_replay_finds_it(cupy, monkeypatch, small):
    monkeypatch.setattr(compact, "SMALL", small)
    for first in -8, -2, -5, -7, 1:
        x, out = cupy.arange(first, first + 8, dtype="float32"), cupy.zeros(5, "float32")
        want = [each for each in range(first, first + 8) if each > 0]
        assert compact.best(x).tolist() == want
        if len(want) <= 5:
            assert compact.best(x, out=out).tolist() == want == out[: len(want)].tolist()
    assert [bool(plan.ahead) for plan in concluding_plans()] == [small > 8] * 2
    with pytest.raises(ValueError, match="room for 5"):
        compact.best(x, out=out)


@pytest.mark.parametrize(("dtype", "large"), [("int32", 2**31 - 1), ("int64", 2**32)])
def test_labels_are_checked_at_every_replay(cupy, dtype, large):
    logits, labels = cupy.zeros((3, 10), "float32"), cupy.zeros(3, dtype)
    for label in 10, 9, -100, 0, 10, -1, large, 5:
        labels[2] = label
        if label == -100 or 0 <= label < 10:
            cross_entropy.best(logits, labels)
        else:
            with pytest.raises(ValueError, match=rf"labels\[2\] is {label};"):
                cross_entropy.best(logits, labels)
    assert concluding_plans()


def test_a_large_call_is_screened_on_a_second_stream(mocked, monkeypatch):
    args = mocked.zeros((3, 10), "float32"), mocked.zeros(3, "int32")
    monkeypatch.setattr(replay, "_LARGE", 100)
    monkeypatch.setattr(mocked, "streams_used", [])
    cross_entropy.best(*args), cross_entropy.best(*args)
    assert mocked.streams_used == [99, 0]


@pytest.mark.gpu
@pytest.mark.parametrize("cols", [8, 8192])
def test_labels_are_screened_after_the_work_that_writes_them(cols):
    logits, labels = cross_entropy.FAMILY.inputs(4096, cols)
    large = kb.xp.ones(1 << 26, "float32")
    for label in 0, 1, cols, 2, -5:
        for _ in range(5):
            add.best(large, large, out=large)
        labels[-1:].fill(label)
        refusal = pytest.raises(ValueError, match=rf"labels\[4095\] is {label};")
        with contextlib.nullcontext() if 0 <= label < cols else refusal:
            cross_entropy.best(logits, labels)


def test_the_screen_sees_every_label_and_passes_the_good_ones():
    screen, word = load("cross_entropy/screen_labels.cu"), kb.xp.ones(1, "uint64")
    for row, label, is_wrong in (4999, 9, 0), (1024, -100, 0), (4999, 10, 1), (1023, -1, 1):
        labels = kb.xp.zeros(5000, "int64")
        labels[row] = label
        screen(1, 1024, (labels, 5000, 10, word))
        assert word.item() == is_wrong


def test_a_page_table_is_checked_at_every_replay(cupy):
    q, pool = np.zeros((2, 1, 1, 64), kb.bfloat16), np.ones((2, 1, 4, 64), kb.bfloat16)
    q, pool, table = cupy.array(q), cupy.array(pool), cupy.array([[0, 2], [1, -1]], "int32")
    for lengths, words in [
        *[([4, 4], "")] * 2,
        ([4, 5], r"page_table\[1, 1\] is -1"),
        ([5, 1], r"page_table\[0, 1\] is 2"),
        ([4, -1], r"lengths\[1\] is -1"),
        ([9, 4], r"lengths\[0\] is 9"),
        ([3, 1], ""),
    ]:
        args = q, pool, pool, table, cupy.array(lengths, "int32")
        if words:
            with pytest.raises(ValueError, match=words):
                attention.paged(*args)
        else:
            assert (kb.to_host(attention.paged(*args)) == 1).all()
    assert concluding_plans()


def test_a_late_answer_is_waited_for_and_the_work_behind_it_is_not(mocked, monkeypatch):
    queued = []

    def query(stream):
        queued.pop().fill(7)
        return (mocked.bindings.CUresult.CUDA_ERROR_NOT_READY,)

    monkeypatch.setattr(mocked.bindings, "cuStreamQuery", query)
    monkeypatch.setattr(mocked.cuda.runtime, "streamSynchronize", pytest.fail)
    assert readback.concluding(queued.append, 3, lambda total, _: total, ()) == 21


def test_no_answer_is_left_on_its_way_after_an_error(mocked, monkeypatch):
    queued = []
    monkeypatch.setattr(mocked.cuda.runtime, "streamSynchronize", lambda _: queued.pop().fill(7))
    with pytest.raises(ZeroDivisionError):
        readback.concluding(lambda answer: queued.append(answer) or 1 / 0, 1, print, ())
    assert not queued


def test_a_replay_refuses_an_overlap_and_then_goes_on(cupy):
    whole = cupy.ones(512, "float32")
    for _ in range(3):
        assert len(compact.best(whole[:128], out=whole[128:256])) == 128
    with pytest.raises(ValueError, match="overlaps"):
        compact.best(whole[:128], out=whole[64:192])
    whole[:5] = 0
    assert len(compact.best(whole[:128], out=whole[128:256])) == 123


@pytest.mark.gpu
def test_a_check_does_not_wait_for_the_launch_that_it_guards():
    """That launch is held until the host has returned from the call and let it go."""
    source = """
    __global__ void pass(uint64_t* any_wrong) { __nanosleep(900000); *any_wrong = 0; }
    __global__ void held(volatile uint64_t* gate, int* gave_up) {
      for (long long start = clock64(); *gate && !*gave_up;) *gave_up = clock64() - start > 4e9;
    }"""
    screen, held = kb.kernel(source, "pass"), kb.kernel(source, "held")
    gate, gave_up = readback.Mailbox(1), kb.xp.zeros(1, "int32")
    gate.clear()
    launch = functools.partial(held, 1, 1, (gate.as_array(), gave_up))
    readback.checking(lambda word: screen(1, 1, (word,)), launch, pytest.fail, ())
    gate._words[0] = 0
    assert not gave_up.item()


@pytest.mark.gpu
def test_threads_on_busy_streams_each_get_their_own_count():
    def work(thread):
        with kb.xp.cuda.Stream(non_blocking=True):
            large, x = kb.xp.ones(1 << 24, "float32"), kb.xp.zeros(9999 << 2 * thread, "float32")
            for n in range(1000 * thread, 1000 * thread + 40):
                for _ in range(n % 2 * 10):  # longer than the host will poll
                    add.best(large, large, out=large)
                x[-n - 1 :] = n + 1
                assert compact.best(x).tolist() == [n + 1] * (n + 1)

    with ThreadPoolExecutor(4) as pool:
        assert len([*pool.map(work, range(4))]) == 4
