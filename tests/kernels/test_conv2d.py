import dataclasses
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import kernelbook as kb
from kernelbook.kernels import conv2d
from kernelbook.kernels.common import long_sums
from kernelbook.kernels.conv2d import _plans
from kernelbook.runtime import device

PLAIN = ["direct", "shared_constant", "im2col", "implicit_gemm"]
STEPS = [
    *((name, dtype) for name in PLAIN for dtype in ("float32", "float16")),
    ("split_k", "float32"),
    ("few_channels", "float16"),
    ("row_reuse", "float16"),
    ("fourier", "float32"),
    ("thread_tile", "float32"),
    ("tensor_cores", "float16"),
    ("tma_im2col", "float16"),
]
#: x's shape, the filters' number and size, the padding and the stride.
PROBLEMS = [
    ((1, 1, 1, 1), (1, 1, 1), 0, 1),
    ((2, 5, 17, 3), (9, 3, 2), 1, 1),
    ((1, 9, 7, 9), (3, 2, 3), 3, 2),
    ((1, 2, 2, 8), (130, 1, 1), 0, 1),
]


def check_step(step, problem, dtype, normal, fenced, offset=0):
    shape, filters, padding, stride = problem
    x = normal(*shape, dtype=dtype, offset=offset)
    w = normal(*filters, shape[3], dtype=dtype, seed=1)
    with fenced(conv2d.FAMILY.rules(x, w, padding, stride).shape, dtype, offset) as out:
        try:
            step(x, w, padding, stride, out=out)
        except kb.Unsupported as error:
            if step is conv2d.best:
                raise
            pytest.skip(str(error))
    conv2d.FAMILY.check(out, x, w, padding, stride)


@pytest.mark.parametrize(("name", "dtype"), STEPS)
@pytest.mark.parametrize("problem", PROBLEMS, ids=str)
def test_every_step(name, dtype, problem, normal, fenced):
    check_step(conv2d.STEPS[name], problem, dtype, normal, fenced)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [*(pytest.param(*each, marks=pytest.mark.large) for each in STEPS[:-1]), STEPS[-1]],
)
@pytest.mark.parametrize(
    "problem", [((3, 23, 19, 72), (136, 3, 3), 1, 1), ((2, 31, 40, 64), (64, 5, 3), 2, 3)], ids=str
)
def test_many_tiles(name, dtype, problem, normal, fenced):
    check_step(conv2d.STEPS[name], problem, dtype, normal, fenced)


@given(
    st.tuples(st.integers(1, 2), st.integers(3, 12), st.integers(3, 12), st.integers(1, 12)),
    st.tuples(st.integers(1, 20), st.integers(1, 3), st.integers(1, 3)),
    st.tuples(st.integers(0, 2), st.integers(1, 3)),
    st.sampled_from(["float32", "float16"]),
    st.integers(0, 1),
)
def test_best_on_any_shape(normal, fenced, shape, filters, steps, dtype, offset):
    check_step(conv2d.best, (shape, filters, *steps), dtype, normal, fenced, offset)


def planned(launch, choose):
    """A step that takes the plan `choose(sizes)`, whatever the cost model thinks of it."""

    def step(x, w, padding, stride, out):
        conv = conv2d.FAMILY.bundle(x, w, padding, stride, out)
        launch(conv, choose(conv.sizes))

    return step


@pytest.fixture
def two_multiprocessors(monkeypatch):
    """Then a persistent block takes several tiles of even a small problem."""
    small = dataclasses.replace(device.current(), sm_count=2)
    monkeypatch.setattr(device, "current", lambda: small)


def large_but_last(cases):
    return [*(pytest.param(each, marks=pytest.mark.large) for each in cases[:-1]), cases[-1]]


@pytest.mark.parametrize("tiling", large_but_last(list(_plans._FLOAT_TILINGS)), ids=str)
@pytest.mark.parametrize("splits", [1, 3])
def test_split_k_in_each_tiling(tiling, splits, normal, fenced):
    step = planned(conv2d.split_k, lambda _: (tiling, splits))
    check_step(step, ((1, 17, 25, 3), (67, 15, 2), 2, 2), "float32", normal, fenced)


@pytest.mark.parametrize("tiling", large_but_last(_plans._HALF_TILINGS), ids=str)
@pytest.mark.parametrize(
    ("shifts", "splits", "padding"), [(1, 1, 1), (3, 1, 0), (3, 1, 1), (3, 3, 3)]
)
def test_row_reuse_in_each_tiling(
    tiling, shifts, splits, padding, normal, fenced, two_multiprocessors
):
    step = planned(conv2d.row_reuse, lambda s: _plans.RowReuse(s, *tiling, shifts).split(splits))
    problem = ((2, 2, tiling[0] // 4, 72), (tiling[1] + 8, 2, 3), padding, 1)
    check_step(step, problem, "float16", normal, fenced)


@pytest.mark.parametrize(("channels", "depth"), [(40, 64), (120, 64), (24, 32), (80, 32)])
def test_row_reuse_with_a_short_slice(channels, depth, normal, fenced):
    step = planned(conv2d.row_reuse, lambda s: _plans.RowReuse(s, 16, 64, 1, depth, 2))
    check_step(step, ((1, 3, 4, channels), (24, 2, 2), 0, 1), "float16", normal, fenced)


@given(st.integers(1, 2**31 - 1), st.integers(0, 2**31 - 1))
def test_a_divisor_is_exact(value, n):
    _, multiplier, shift = _plans._divisor(value)
    assert multiplier < 2**32
    for each in n, 2**31 - 1, (2**31 - 1) // value * value - 1:
        assert 2 * each * multiplier >> 32 >> shift == each // value


@pytest.mark.parametrize("splits", [1, 2])
@pytest.mark.parametrize(
    "problem", [((3, 9, 7, 24), (68, 3, 3), 1, 1), ((1, 3, 5, 9), (3, 3, 3), 3, 1)], ids=str
)
def test_winograd(problem, splits, normal, fenced, two_multiprocessors):
    check_step(planned(conv2d.winograd, lambda _: splits), problem, "float32", normal, fenced)


def or_skip(step, *args):
    try:
        return step(*args)
    except kb.Unsupported as error:
        pytest.skip(str(error))


def check_with_nans(step, x, w, *rest):
    with np.errstate(invalid="ignore"):
        expected = conv2d.FAMILY.reference(x.astype(float), w.astype(float), *rest)
    got = or_skip(step, kb.xp.asarray(x), kb.xp.asarray(w), *rest)
    kb.check(got, expected, terms=w[0].size, equal_nan=True)


@pytest.mark.parametrize("value", [1e3, 1e10, 3e37, np.inf, np.nan])
@pytest.mark.parametrize("where", ["pixels", "weights"])
def test_winograd_on_values_that_do_not_cancel(value, where, normal):
    x, w = kb.to_host(normal(1, 12, 12, 16)), kb.to_host(normal(32, 3, 3, 16, seed=1))
    if where == "pixels":
        x[0, 5, 5, 0], x[0, 8, 2, 1], w[::2, 1, 1] = value, -value, 0
    else:
        w[3, 0, 1, 0], w[7, 1, 1, 2], x = value, -value, np.maximum(x, 0)
    check_with_nans(conv2d.STEPS["winograd"], x, w, 1)


@pytest.mark.parametrize("where", ["pixels", "weights"])
def test_winograd_when_huge_terms_cancel_among_the_channels(where, normal):
    """Each sum then ends small, having been huge on the way."""
    x, w = kb.to_host(normal(1, 12, 12, 8)), kb.to_host(normal(40, 3, 3, 8, seed=1))
    x[..., 6:] = w[..., 6:] = 0
    expected = conv2d.FAMILY.reference(x.astype(float), w.astype(float), 1)
    pixel, weight = (2.0**40, 1) if where == "pixels" else (1, 2.0**40)
    x[0, 5, 5, 6:], w[:, 1, 1, 6:] = pixel, (weight, -weight)
    got = kb.to_host(or_skip(conv2d.STEPS["winograd"], *map(kb.xp.asarray, (x, w)), 1))
    got[0, 5, 5] = expected[0, 5, 5]  # the one pixel whose own products are huge
    kb.check(got, expected, terms=w[0].size)


def test_winograd_beside_a_mask_over_most_of_the_image(normal):
    x, w = kb.to_host(normal(1, 12, 12, 8)), np.zeros((8, 3, 3, 8), "float32")
    x[0, :, 3:], w[:, 1, 1] = -1e9, np.eye(8)
    check_with_nans(conv2d.STEPS["winograd"], x, w, 1)


@pytest.mark.parametrize(("name", "dtype"), STEPS[8:13])
def test_an_infinity_stays_in_its_windows(name, dtype, normal):
    """These steps load pixels beyond a window, which a weight of zero would not hide."""
    x, w = (kb.to_host(normal(*s, 3, dtype=dtype)) for s in ((2, 5, 17), (9, 3, 2)))
    x[0, 2, 0, 0] = x[0, 4, 16, 2] = x[1, 3, 8, 0] = np.inf
    check_with_nans(conv2d.STEPS[name], x, w, 1)


@pytest.fixture
def redone(monkeypatch):
    """The flags with which ``fourier`` has asked for the plain convolution, or not."""
    flags, launch = [], conv2d._launch_split_k

    def spy(*args, redo=None, **named):
        launch(*args, redo=redo, **named)
        flags.extend([] if redo is None else kb.to_host(redo).tolist())

    monkeypatch.setattr(conv2d, "_launch_split_k", spy)
    return flags


@pytest.mark.parametrize("side", large_but_last([32, 24, 20, 16, 12]))
def test_fourier_in_tiles_and_groups_of_images(side, normal, fenced, redone):
    step = planned(conv2d.fourier, lambda s: _plans.Fourier(s._replace(n=2), side))
    check_step(step, ((3, side + 1, side, 3), (5, 5, 4), 2, 1), "float32", normal, fenced, 1)
    assert redone == [0, 0]


@pytest.mark.parametrize("data", ["pixel", "weight", "mask", "tiny", "step"])
def test_fourier_redoes_what_it_would_blur(data, normal, redone):
    x, w = kb.to_host(normal(1, 16, 16, 3)), kb.to_host(normal(5, 5, 5, 3, seed=1))
    if data == "weight":
        w[3, 0, 0, 0], x[:, :, 2:, 0] = 1e6, 0
    elif data == "mask":
        x[0, :, 3:], w[:] = -1e4, 0
        w[:, 2, 2, 0] = 1
    elif data == "step":  # no term cancels, so the outputs are far larger than their terms
        x[0, :, :3], w[:] = 300, 1
    else:
        x[0, 5, 5, 0] = 1e5
        x *= 1e-30 if data == "tiny" else 1  # whose squares underflow
    got = or_skip(conv2d.STEPS["fourier"], *map(kb.xp.asarray, (x, w)), 2)
    assert redone == [1]
    kb.check(got, conv2d.STEPS["split_k"](*map(kb.xp.asarray, (x, w)), 2), terms=w[0].size)


@given(st.integers(1, 2000), st.integers(1, 3000), st.integers(1, 2000), st.integers(1, 15))
def test_fourier_keeps_to_its_room(images, side, channels, window):
    sides, outputs = (side + window - 1,) * 2, (side, side)
    shape = conv2d.Shape(images, *sides, channels, 64, window, window, *outputs, 0, 1)
    assert all(4 * sum(plan.workspace) <= 2**29 for plan in _plans.fourier_choices(shape))


@pytest.mark.parametrize(
    ("step", "problem", "dtype"),
    [
        ("fourier", ((64, 27, 27, 64), (192, 5, 5), 2, 1), "float32"),
        ("split_k", ((1, 27, 27, 64), (192, 5, 5), 2, 1), "float32"),
        ("split_k", ((1, 224, 224, 3), (768, 32, 32), 0, 32), "float32"),
        ("winograd", ((64, 56, 56, 128), (128, 3, 3), 1, 1), "float32"),
        ("row_reuse", ((8, 224, 224, 3), (768, 16, 16), 0, 16), "float16"),
        ("thread_tile", ((1, 512, 512, 1), (1, 5, 5), 2, 1), "float16"),
    ],
    ids=str,
)
def test_what_best_chooses_on_an_h100(step, problem, dtype, monkeypatch):
    shape, filters, *steps = problem
    chosen = []
    monkeypatch.setattr(conv2d, step, chosen.append)
    with kb.simulator("H100"):
        conv2d.best(np.empty(shape, dtype), np.empty((*filters, shape[3]), dtype), *steps)
    assert chosen


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("sides", [(16, 32), (17, 32), (16, 35)], ids=str)
def test_best_on_patches(sides, dtype, normal, fenced):
    check_step(conv2d.best, ((2, *sides, 2), (9, 16, 16), 0, 16), dtype, normal, fenced)


@pytest.mark.parametrize(("channels", "offset"), [(528, 0), (528, 1), (531, 0), (1024, 0)])
def test_only_misaligned_channels_are_copied(channels, offset, normal, fenced):
    x, w = (
        normal(1, 2, 2, channels, dtype="f2", offset=offset),
        normal(8, 1, 1, channels, dtype="f2"),
    )
    conv = conv2d.Convolution(x, w, None, 0, 1)
    assert (conv.with_aligned_channels(16) is conv) == (offset == channels % 8 == 0)
    check_step(conv2d.best, (x.shape, (8, 1, 1), 0, 1), "float16", normal, fenced, offset)


def test_a_deep_product_with_one_wave_of_tiles(normal, fenced, two_multiprocessors):
    check_step(conv2d.best, ((1, 5, 7, 768), (24, 1, 1), 0, 1), "float16", normal, fenced)


@pytest.mark.parametrize("filters", [1, 2, 3, 8])
def test_thread_tile(filters, normal, fenced):
    problem = ((2, 37, 9, 2), (filters, 3, 4), 1, 2)
    check_step(conv2d.STEPS["thread_tile"], problem, "float16", normal, fenced)


@pytest.mark.parametrize("offset", [0, 1])
@pytest.mark.parametrize("window", [(7, 3, 2), (3, 4, 1)], ids=str)
def test_few_channels(window, offset, normal, fenced, two_multiprocessors):
    side, channels, stride = window
    problem = ((2, 9 * stride, 17 * stride, channels), (72, side, side), side // 2, stride)
    check_step(conv2d.STEPS["few_channels"], problem, "float16", normal, fenced, offset)


@pytest.mark.parametrize("card", ["T4", "RTX 4090", "B200", "RTX 5060"])
def test_best_chooses_what_other_cards_have(card, normal, fenced):
    with kb.simulator(card):
        check_step(conv2d.best, ((1, 4, 4, 40), (5, 2, 2), 1, 1), "float16", normal, fenced)


@pytest.mark.parametrize("name", ["tensor_cores", "tma_im2col", "row_reuse", "best"])
def test_many_taps_are_taken_in_pieces(name, normal, fenced, monkeypatch):
    monkeypatch.setattr(long_sums, "longest_sum", lambda: 64)
    step = conv2d.FAMILY.select(name)[name]
    check_step(step, ((1, 3, 3, 37), (5, 2, 2), 0, 1), "float16", normal, fenced)
    # Beside 2**24 a tensor core drops every one of these quarters.
    x, w = kb.xp.zeros(192, "float16"), kb.xp.ones(192, "float16")
    x[0], x[64:128], x[128], w[0], w[128] = 4096, 0.25, -4096, 4096, 4096
    assert kb.to_host(step(x.reshape(1, 1, 1, -1), w.reshape(1, 1, 1, -1))).item() == 16


def test_a_window_too_large_for_tensor_cores(normal, fenced, monkeypatch):
    monkeypatch.setattr(long_sums, "longest_sum", lambda: 64)
    check_step(conv2d.best, ((1, 3, 3, 2), (2, 3, 3), 0, 1), "float16", normal, fenced)
    with pytest.raises(kb.Unsupported, match="windows of up to 8 pixels"):
        conv2d.STEPS["tensor_cores"](*conv2d.FAMILY.inputs(1, 3, 2, 2, "float16"))


@pytest.mark.large
@pytest.mark.parametrize("name", ["im2col", "tensor_cores", "tma_im2col", "best"])
def test_a_long_sum_with_many_tiles(name, normal, fenced):
    problem = ((2, 30, 30, 16384), (264, 3, 3), 1, 1)
    check_step(conv2d.FAMILY.select(name)[name], problem, "float16", normal, fenced)


@pytest.mark.large
@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("sizes", [(1, 8_400_000), (8_400_000, 1)])
def test_best_on_more_tiles_than_a_grid_has_rows(sizes, dtype, normal, fenced):
    problem = ((sizes[0], 1, 1, 2), (sizes[1], 1, 1), 0, 1)
    check_step(conv2d.best, problem, dtype, normal, fenced)


@pytest.mark.parametrize(("name", "dtype"), [*STEPS[6:9], STEPS[-2]])
def test_a_flat_grid_covers_pixels_and_filters(name, dtype, normal, fenced):
    check_step(conv2d.STEPS[name], ((1, 3, 43, 1), (129, 1, 1), 0, 1), dtype, normal, fenced)


@pytest.mark.gpu
@pytest.mark.parametrize("how", ["streams", "graphs", "branches"])
def test_streams_take_turns_at_constant_memory(how):
    cuda, step = kb.xp.cuda, conv2d.STEPS["shared_constant"]
    x, w, *_ = conv2d.FAMILY.inputs(1, 32, 64, 64)  # few blocks, so that two launches could overlap
    weights, streams = (w, -w), [cuda.Stream(non_blocking=True) for _ in range(2)]
    outs = [step(x, each) for each in weights]
    graphs = []

    def call(i):
        with streams[i]:
            step(x, weights[i], out=outs[i])

    if how == "graphs":
        for i, stream in enumerate(streams):
            stream.begin_capture()
            call(i)
            graphs.append(stream.end_capture())
    elif how == "branches":
        streams[0].begin_capture()
        streams[1].wait_event(streams[0].record())
        call(0), call(1)
        streams[0].wait_event(streams[1].record())
        graphs.append(streams[0].end_capture())
    for out in outs:
        out.fill(0)
    cuda.Device().synchronize()
    for _ in range(3):
        for graph, stream in zip(graphs, streams, strict=False):
            graph.launch(stream)
        if not graphs:
            call(0), call(1)
    cuda.Device().synchronize()
    for out, each in zip(outs, weights, strict=True):
        conv2d.FAMILY.check(out, x, each)


def test_empty_and_bad_arguments(normal):
    x, w = normal(1, 4, 4, 2), normal(3, 3, 3, 2)
    kb.check(conv2d.best(normal(1, 4, 4, 0), normal(3, 3, 3, 0)), np.zeros((1, 2, 2, 3)))
    with pytest.raises(ValueError, match="the channels differ"):
        conv2d.best(x, normal(3, 3, 3, 5))
    with pytest.raises(ValueError, match="larger than x"):
        conv2d.best(x, normal(3, 5, 3, 2))
    with pytest.raises(TypeError, match="w must have dtype float32, not float16"):
        conv2d.best(x, w.astype("float16"))
    with pytest.raises(ValueError, match="stride must be from 1"):
        conv2d.best(x, w, stride=0)
    with pytest.raises(TypeError, match="padding must be one integer"):
        conv2d.best(x, w, padding=(1, 1))
    with pytest.raises(ValueError, match="float16 only"):
        conv2d.STEPS["tensor_cores"](x, w)


@pytest.mark.gpu
def test_a_new_thread_can_make_tensor_maps():
    """With the kernel loaded and `out` given, nothing else gives that thread a context first."""
    step, args = conv2d.STEPS["row_reuse"], conv2d.FAMILY.inputs(1, 5, 64, 64, "float16")
    out = or_skip(step, *args)
    _kept, args = args, (-args[0], *args[1:])  # a new address, since maps are cached
    with ThreadPoolExecutor(1) as pool:
        pool.submit(step, *args, out=out).result()
    conv2d.FAMILY.check(out, *args)
