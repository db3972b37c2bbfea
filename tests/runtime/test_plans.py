"""A repeated call is replayed where that is the same as making it, and nowhere else."""

import gc
import itertools
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import kernelbook as kb
from kernelbook.kernels import add, hgemm, reduce_sum, sgemm
from kernelbook.kernels import family as families
from kernelbook.runtime import plans, replay
from kernelbook.runtime.arrays import as_tuple
from kernelbook.scoreboard import calls

SOURCE = """
struct Ends { const float* from; float* to; };
__global__ void scale(const float* x, float* out, float factor) {
  out[threadIdx.x] = factor * x[threadIdx.x];
}
__global__ void through(Ends ends) { ends.to[threadIdx.x] = 2 * ends.from[threadIdx.x]; }"""


def made():
    return [plan for plan in plans._memory.plans.values() if isinstance(plan, replay.Plan)]


def on_gpu(cupy, value):
    if not isinstance(value, np.ndarray):
        return value
    is_transposed = not value.flags.c_contiguous
    return cupy.array(value.T).T if is_transposed else cupy.array(value)


def on_host(result):
    return tuple(map(kb.to_host, as_tuple(result)))


@pytest.fixture
def scale(cupy):
    return kb.kernel(SOURCE, "scale")


@pytest.fixture
def counts(cupy):
    """counts(5) is the floats from 5 to 12."""
    return lambda first, n=8: cupy.arange(first, first + n, dtype="float32")


def call_with_other_arrays(cupy, family, example, with_out):
    """The third call's arrays are the only ones that hold the inputs."""
    with kb.simulator():
        args = family.inputs(*example)
    copies = [[on_gpu(cupy, each) for each in args] for _ in range(3)]
    first = family.best(*copies[0])
    plans.forget()
    for copy in copies:
        outs = tuple(cupy.zeros_like(each) for each in as_tuple(first))
        out = (outs if isinstance(first, tuple) else outs[0]) if with_out else None
        result = family.best(*copy, out=out)
        assert type(result) is type(first)
        assert not with_out or all(a is b for a, b in zip(as_tuple(result), outs, strict=True))
        for each in copy:
            if isinstance(each, cupy.ndarray):
                each.fill(0)
    result = on_host(result)
    with kb.simulator():
        family.check(result, *args)


@pytest.mark.parametrize("name", families.names())
def test_each_family_replays_on_other_arrays(cupy, name):
    family, planned = families.find(name), False
    for example, with_out in zip(family.examples[:-3:-1], (False, True), strict=False):
        call_with_other_arrays(cupy, family, example, with_out)
        planned |= bool(made())
    assert planned


@pytest.mark.large
@pytest.mark.parametrize("name", families.names())
def test_each_family_is_planned_at_a_usual_size(name):
    family = families.find(name)
    args = calls.small_inputs(family)
    for _ in range(2):
        result = family.best(*args)
    family.check(result, *args)
    assert made()


def test_the_launcher_stops_running_and_the_launch_does_not(scale, counts):
    runs = []

    @plans.planned
    def step(x, factor, out):
        runs.append(factor)
        scale(1, 4, (x[4:], out[:4], factor))
        return out

    for first in range(6):
        assert step(counts(first), 2.0, out=counts(0))[:4].tolist() == [
            2 * (first + n) for n in range(4, 8)
        ]
    assert len(runs) == 3  # once in earnest, and two traces


def test_an_address_inside_a_struct_follows_its_array(cupy, counts):
    through = kb.kernel(SOURCE, "through")

    @plans.planned
    def step(x, out):
        between, out = kb.xp.empty(9, "float32")[1:], kb.xp.empty(8, "float32")
        for ends in (x, between), (between, out):
            through(1, 8, (np.array([*map(kb.address, ends)], np.uint64),))
        return (out,)

    results = [step(counts(first)) for first in range(4)]
    assert [out.tolist() for (out,) in results] == [(4 * counts(n)).tolist() for n in range(4)]
    assert made()


def test_a_tensor_map_follows_its_array(cupy):
    if kb.current_device().arch != 90:
        pytest.skip("needs sm_90")
    call_with_other_arrays(cupy, hgemm.FAMILY, (64, 64, 64), with_out=True)
    assert made()


def test_every_number_counts(scale, counts):
    step = plans.planned(lambda x, factor, out: scale(1, 8, (x, out, factor)) or out)
    for factor in [0.0, -0.0, 1, 2.5, np.float32(3)] * 3:
        got = kb.to_host(step(counts(1), factor=factor, out=counts(0)))
        assert got.tobytes() == (np.arange(1, 9, dtype="float32") * np.float32(factor)).tobytes()
    assert len(made()) == 5


def by_value(x):
    return float(x[0]) + 1


def by_truth(x):
    return 2 if x[:1] else 1


def by_comparison(x):
    return 1 if x[0] == 0 else 2


def by_a_forgiving_read(x):
    try:
        return float(np.asarray(kb.to_host(x))[0]) + 1
    except Exception:
        return 1


def by_address(x):
    return kb.address(x) // 256 % 1021


@pytest.mark.parametrize(
    "choose", [by_value, by_truth, by_comparison, by_a_forgiving_read, by_address]
)
def test_a_launcher_that_depends_on_more_than_its_key_always_runs(scale, counts, choose):
    step = plans.planned(lambda x, out: scale(1, 8, (x, out, choose(x))) or out)
    for x in [counts(first) for first in (0, 0, 0, 3)]:
        assert step(x, out=counts(0)).tolist() == (choose(x) * x).tolist()
    assert not made()


def test_nor_is_a_counter_or_an_array_from_elsewhere_frozen(scale, counts):
    counter, held = itertools.count(), [counts(0)]
    counting = plans.planned(lambda x, out: scale(1, 8, (x, out, next(counter))) or out)
    assert len({float(counting(counts(1), out=counts(0))[0]) for _ in range(4)}) == 4
    holding = plans.planned(lambda out: scale(1, 8, (held[-1], out, 1)) or out)
    for first in range(4):
        held.append(counts(first))
        assert holding(out=counts(0)).tolist() == held[-1].tolist()


def test_work_done_by_cupy_is_not_lost(scale, counts):
    @plans.planned
    def step(x, out):
        scale(1, 8, (x, out, 2))
        out[3] = -1
        return out

    assert [float(step(counts(0), out=counts(0))[3]) for _ in range(4)] == [-1] * 4


def test_a_warm_call_keeps_every_check(cupy, counts):
    n, whole = 128, counts(0, 1024)
    a, b, out = whole[:n], whole[2 * n : 3 * n], whole[4 * n : 5 * n]
    for _ in range(3):
        add.best(a, b, out=out)
    assert made()
    for overlapping in whole[64:][:n], whole[2 * n - 64 :][:n]:  # with the same alignment
        with pytest.raises(ValueError, match="overlaps"):
            add.best(a, b, out=overlapping)
    with pytest.raises(ValueError, match="contiguous"):
        add.best(whole[: 2 * n : 2], b, out=out)
    with pytest.raises(TypeError, match="dtype"):
        add.best(a.view("int32"), b, out=out)
    with pytest.raises(ValueError, match="shape"):
        add.best(a, b, out=out[:64])
    square = [counts(0, 64).reshape(8, 8) for _ in range(3)]
    for _ in range(3):
        sgemm.best(*square[:2], out=square[2])
    with pytest.raises(ValueError, match="overlaps"):
        sgemm.best(*square[:2], out=square[0])


def test_arrays_that_are_one_in_some_calls_and_two_in_others(counts):
    for first in range(3):
        x, y = counts(first), counts(10)
        assert add.best(x, x).tolist() == (2 * x).tolist()
        assert add.best(x, y).tolist() == (x + y).tolist()
        assert add.best(x, y, out=x).tolist() == (counts(first) + y).tolist()
    assert len(made()) == 3


def test_a_plan_keeps_no_array_alive(counts):
    gc.disable()
    try:
        x = counts(0)
        alive = [weakref.ref(each) for each in (x, *(reduce_sum.best(x) for _ in range(3)))]
        del x
        assert made() and not any(each() is not None for each in alive)
    finally:
        gc.enable()


def test_the_keys_are_bounded(counts, monkeypatch):
    monkeypatch.setattr(plans, "MOST_KEYS", 4)
    for n in range(1, 10):
        add.best(counts(0, n), counts(0, n))
    assert len(plans._memory.plans) == 4


def test_a_thread_has_plans_of_its_own_and_the_simulator_has_none(counts):
    x, seen = counts(0), []
    for _ in range(2):
        add.best(x, x)
    thread = threading.Thread(target=lambda: seen.append((add.best(x, x).tolist(), made())))
    thread.start(), thread.join()
    assert made() and seen == [((2 * x).tolist(), [])]
    with kb.simulator(), pytest.raises(TypeError):
        add.best(np.zeros(8, "int32"), x)


def test_a_replay_goes_to_the_current_stream_and_never_into_a_capture(mocked, scale, monkeypatch):
    x, out = mocked.ones(8, "float32"), mocked.ones(8, "float32")
    step = plans.planned(lambda x, out: scale(1, 8, (x, out, 2)) or out)
    monkeypatch.setattr(mocked, "streams_used", [])  # by replays alone
    for stream, capturing in (0, False), (7, False), (7, True):
        monkeypatch.setattr(mocked.stream, "ptr", stream)
        mocked.stream.is_capturing.return_value = capturing
        step(x, out=out), step(x, out=out)
    assert mocked.streams_used == [0, 7]


def test_a_plans_graph_goes_with_it(mocked):
    for _ in range(2):
        reduce_sum.best(mocked.ones(8, "float32"))
    assert mocked.bindings.graphs
    plans.forget()
    assert not mocked.bindings.graphs


@pytest.mark.gpu
def test_calls_that_are_still_queued_keep_their_own_arrays():
    """The calls share one graph, whose arguments change while the GPU is held up."""
    large, xs = kb.xp.ones(1 << 26, "float32"), [kb.xp.full(4096, n, "float32") for n in range(200)]
    reduce_sum.best(xs[0]), reduce_sum.best(xs[0])
    for _ in range(100):
        add.best(large, large, out=large)
    sums = [reduce_sum.best(x) for x in xs]
    assert [*map(float, sums)] == [4096 * n for n in range(200)]


@pytest.mark.parametrize(
    ("dtype", "value"), [("uint8", 7), ("float16", -2), ("float32", -np.inf), ("int64", 2**40 + 1)]
)
def test_a_fill_writes_its_view_and_no_more(cupy, dtype, value):
    for view in np.s_[:], np.s_[1:-2]:
        step = plans.planned(lambda out, view=view: out[view].fill(value) or out)
        want = np.zeros(4099, dtype)
        want[view] = value
        for _ in range(3):
            assert np.array_equal(kb.to_host(step(out=cupy.zeros(4099, dtype))), want)
    assert len(made()) == 2


@pytest.mark.parametrize(
    ("spoil", "error"),
    [
        (lambda x, out: (x.view("int32"), out, 1.0), TypeError),
        (lambda x, out: (x[::2], out, 1.0), ValueError),
        (lambda x, out: (x, out, 1e39), ValueError),
        (lambda x, out: (x, out, "1"), TypeError),
        (lambda x, out: (x.get(), out, 1.0), TypeError),
    ],
)
def test_a_warm_launch_keeps_every_check(scale, counts, spoil, error):
    x, out = counts(0), counts(0)
    for _ in range(2):
        scale(1, 4, (x, out, 1.0))
    with pytest.raises(error, match="scale: parameter"):
        scale(1, 4, spoil(x, out))


@pytest.mark.gpu
def test_any_call_can_be_a_new_threads_first(scale, counts):
    x, out, (a, b, *_) = counts(0), counts(0), hgemm.FAMILY.inputs(256, 256, 256)
    product, has_tma = hgemm.best(a, b), kb.current_device().arch >= 90
    for first_call in [
        lambda: hgemm.best(a, b, out=product).size,
        lambda: scale.resident_blocks(96),
        lambda: scale(1, 8, (x, out, 2), dependent=has_tma) is None,
        lambda: kb.kernel(SOURCE, "scale").resident_blocks(160, shared_mem=50_000),
        lambda: not has_tma or kb.tensor_map(a, (3, 16)).size,
    ]:
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(first_call).result()
    assert out.tolist() == (2 * x).tolist()
