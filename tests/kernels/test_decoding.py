"""Attention with few queries: splits, groups of heads, and pages."""

import contextlib

import numpy as np
import pytest

import kernelbook as kb
from kernelbook.kernels import attention
from kernelbook.kernels.attention import FAMILY

EVERY_STEP = FAMILY.select("block_per_head", "block_per_split", "grouped_heads", "split_keys")


@pytest.fixture(params=["this card", "T4"])
def card(request):
    with kb.simulator("T4") if request.param == "T4" else contextlib.nullcontext():
        yield


def test_several_splits_and_a_ragged_last_one(step):
    args = FAMILY.inputs(2, 4, 3, 56, True, 705, 2)
    FAMILY.check(step(*args), *args)


@pytest.mark.parametrize(
    ("group", "queries", "size", "keys"),
    [
        (1, 1, 8, 5000),  # more splits than the merge takes in one round
        (3, 1, 64, 63),
        (7, 1, 64, 65),
        (4, 5, 64, 641),  # two warps of rows
        (8, 9, 64, 643),  # two blocks of rows, and a last split that most rows may not see
        (1, 16, 64, 5),  # most queries see no key
        (8, 1, 200, 33),
    ],
)
def test_groups_and_sizes(card, group, queries, size, keys):
    args = FAMILY.inputs(1, group, queries, size, True, keys, 1)
    out, logsumexp = attention.with_logsumexp(*args)
    FAMILY.check(out, *args)
    q, k = (kb.to_host(x).astype("float64") for x in args[:2])
    visible = np.arange(keys) <= np.arange(keys - queries, keys)[:, None]
    with np.errstate(divide="ignore"):
        want = np.log((np.exp(q @ k.swapaxes(2, 3) / size**0.5) * visible).sum(-1))
    kb.check(logsumexp, want, scale=1.0)


def test_scores_past_float16_and_splits_that_count_for_nothing(card):
    q, k, v, _ = FAMILY.inputs(1, 1, 1, 64, False, 700, 1, "float16")
    q[...], k[...] = 200, -200
    k[0, 0, [3, 4, 690]] = 200  # a tie, unevenly spread over the splits
    want = kb.to_host(v)[:, :, [3, 4, 690]].astype("float64").mean(2, keepdims=True)
    kb.check(attention.best(q, k, v), want)


def test_huge_scores_that_tie_or_nearly_tie_across_splits(card, huge_ties):
    args = huge_ties(3, 400)
    FAMILY.check(attention.best(*args), *args)


def test_a_group_reads_the_cache_once_and_a_long_one_is_split():
    with kb.simulator():
        args, totals = FAMILY.inputs(1, 4, 1, 64, False, 1024, 1), {}
        for name, step in FAMILY.select("block_per_split", "grouped_heads", "best").items():
            with kb.profile() as profile:
                step(*args)
            totals[name] = profile.totals
    sectors = [each["global_load_sectors"] / (2 * args[1].nbytes / 32) for each in totals.values()]
    assert [round(each) for each in sectors] == [4, 1, 1]
    assert totals["best"]["launches"] == 2


def in_pages(lengths, page_size, queries=1):
    """Arguments for ``paged``, with NaN wherever it may not look, and each sequence on its own."""
    q, k, v, _ = FAMILY.inputs(len(lengths), 6, queries, 64, False, max(lengths), 2)
    width = kb.ceil_div(max(lengths), page_size)
    table = np.random.default_rng(0).permutation(len(q) * width).astype("int32").reshape(-1, width)
    pools = np.full((2, table.size, 2, page_size, 64), np.nan, q.dtype)
    for s, length in enumerate(lengths):
        page, slot = np.divmod(np.arange(length), page_size)
        for pool, x in zip(pools, (k, v), strict=True):
            pool[table[s, page], :, slot] = kb.to_host(x)[s, :, :length].swapaxes(0, 1)
        table[s, kb.ceil_div(length, page_size) :] = -1
    alone = [(q[s : s + 1], *(x[s : s + 1, :, :n] for x in (k, v))) for s, n in enumerate(lengths)]
    return [q, *map(kb.xp.asarray, (*pools, table, np.array(lengths, "int32")))], alone


@pytest.mark.parametrize(("page_size", "queries"), [(1, 1), (16, 1), (24, 7), (1000, 1)])
def test_paged(card, page_size, queries):
    args, alone = in_pages([17, 0, 700, 1, 64], page_size, queries)
    out = attention.paged(*args, causal=True)
    assert not kb.to_host(out)[1].any()
    for s in 0, 2, 3, 4:
        FAMILY.check(out[s : s + 1], *alone[s], True)


def test_the_plan_covers_more_sequences_than_it_has_threads():
    lengths = np.array([0, 1] * 130 + [600], "int32")
    q, k = (kb.xp.zeros(shape, kb.bfloat16) for shape in ((261, 1, 1, 8), (1, 1, 8, 8)))
    table = kb.xp.zeros((261, 75), "int32")  # every sequence shares the one page
    out = attention.paged(q, k, kb.xp.ones_like(k), table, kb.xp.asarray(lengths))
    assert (kb.to_host(out)[:, 0, 0] == (lengths > 0)[:, None]).all()


@pytest.mark.parametrize(
    ("argument", "index", "value", "words"),
    [
        (3, (0, 40), 88, r"page_table\[0, 40\] is 88, but k_pages has 88 pages"),
        (3, (0, 0), -(2**31), r"page_table\[0, 0\] is -2147483648"),
        (4, 0, 705, r"lengths\[0\] is 705; it must be from 0 to 704"),
        (4, 0, -1, r"lengths\[0\] is -1"),
    ],
)
def test_a_bad_page_or_length_is_an_error_or_nan(card, argument, index, value, words):
    args, alone = in_pages([700, 20], 16)
    out = attention.paged(*args)
    attention.paged(*args, out=out)
    args[argument][index] = value
    for _ in range(3):  # on a GPU, the last is replayed from a plan
        with pytest.raises(ValueError, match=words):
            attention.paged(*args, out=out)
    out.fill(1)
    attention.paged(*args, out=out, validate=False)
    assert np.isnan(kb.to_host(out)[0].astype("float32")).all()
    FAMILY.check(out[1:], *alone[1])


def test_paged_names_a_bad_argument():
    args, _ = in_pages([5, 20], 16)
    for i, name in enumerate(["q", "k_pages", "v_pages", "page_table", "lengths"]):
        for bad in args[i].astype("float64"), args[i][None]:
            with pytest.raises((TypeError, ValueError), match=f"^{name} must"):
                attention.paged(*args[:i], bad, *args[i + 1 :])
    with pytest.raises(ValueError, match="5 heads"):
        attention.paged(args[0][:, :5].copy(), *args[1:])
    with pytest.raises(ValueError, match="overlaps"):
        attention.paged(*args, out=args[0])


@pytest.mark.gpu
def test_a_graph_of_paged_follows_the_lengths():
    args, alone = in_pages([700, 300], 16)
    out = attention.paged(*args)
    kb.xp.cuda.Device().synchronize()
    with kb.xp.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        attention.paged(*args, out=out)
        graph = stream.end_capture()
        for length in 1, 333, 700:
            args[4][0] = length
            graph.launch()
            FAMILY.check(out[:1], alone[0][0], *(x[:, :, :length] for x in alone[0][1:]))
