"""Attention over a cache that is kept in pages."""

import numpy as np

from kernelbook.kernels.attention import _decoding
from kernelbook.kernels.attention._problem import Problem, rules
from kernelbook.kernels.common.row_layout import power_of_two
from kernelbook.runtime import Array, arrays, device, load, plans, readback, tensors, workspace


@plans.planned
@tensors.accepting
def paged(
    q: Array,
    k_pages: Array,
    v_pages: Array,
    page_table: Array,
    lengths: Array,
    causal: bool = False,
    *,
    out: Array | None = None,
    validate: bool = True,
) -> Array:
    """``split_keys`` for sequences of different lengths, whose keys and values lie in pages.

    Args:
        q: Sequences × heads × queries × size, as for ``best``.
        k_pages: Pages × key heads × page size × size. A page may hold any number of tokens.
        v_pages: The values, in the same places.
        page_table: int32, with a row for each sequence that lists its pages in order. Sequences may
            share pages. Whatever lies past a sequence's length is ignored, here and in its pages.
        lengths: int32, the number of keys in each sequence. A length of 0 gives zeros.
        causal: As for ``best``: the last query sees all of its sequence's keys.
        out: Where to put the result, which is shaped like ``q``.
        validate: A sequence whose length or pages do not fit gives NaN. This also raises
            ``ValueError``, for which the call waits for the GPU's earlier work. A graph cannot.

    >>> from kernelbook.kernels import attention
    >>> q, k = kb.xp.zeros((1, 1, 1, 8), "float16"), kb.xp.zeros((3, 1, 2, 8), "float16")
    >>> v = kb.xp.arange(6, dtype="float16").repeat(8).reshape(k.shape)  # 3 pages of 2 tokens
    >>> table, lengths = kb.xp.asarray([[2, 0]], "int32"), kb.xp.asarray([3], "int32")
    >>> attention.paged(q, k, v, table, lengths).max().item()  # the mean of 4, 5 and 0
    3.0
    """
    arrays.expect("q", q, [arrays.bfloat16, "float16"], ndim=4)
    arrays.expect("k_pages", k_pages, q.dtype, ndim=4)
    arrays.expect("k_pages", k_pages, q.dtype, shape=(*k_pages.shape[:3], q.shape[3]))
    arrays.expect("v_pages", v_pages, q.dtype, shape=k_pages.shape)
    one = slice(min(1, len(q), len(k_pages)))
    rules(q[one], k_pages[one], v_pages[one], causal)  # of the heads and their size
    arrays.expect("page_table", page_table, "int32", ndim=2)
    arrays.expect("page_table", page_table, "int32", shape=(len(q), page_table.shape[1]))
    arrays.expect("lengths", lengths, "int32", shape=(len(q),))
    if len(q) and not page_table.size:
        raise ValueError("page_table must have at least one column")
    out = arrays.output(
        out, q.shape, q.dtype, apart_from=(q, k_pages, v_pages, page_table, lengths)
    )
    p, pages = Problem(q, k_pages, v_pages, causal, out), _decoding.Pages(page_table, lengths)

    def launch() -> None:
        if q.size and k_pages.size:
            with workspace.borrowing():
                _decoding.in_pages(p, pages)
        else:
            out.fill(0)

    def screen(any_wrong: Array) -> None:
        count, _, page_size, _ = k_pages.shape
        limits = count, page_size, _decoding.longest(page_table, page_size)
        down = min(power_of_two(len(q)), 32)
        args = page_table, lengths, *page_table.shape, *limits, any_wrong
        load("attention/screen_pages.cu")(1, (1024 // down, down), args)

    if validate and q.size:
        readback.checking(screen, launch, _check, (page_table, lengths), k_pages.shape)
    else:
        launch()
    return out


def _check(given: tuple[Array, Array], pool: tuple[int, ...]) -> None:
    (table, lengths), (pages, _, page_size, _) = map(device.to_host, given), pool
    longest = _decoding.longest(table, page_size)
    for s in np.flatnonzero((lengths < 0) | (lengths > longest))[:1]:
        raise ValueError(
            f"lengths[{s}] is {lengths[s]}; it must be from 0 to {longest}, as a row of page_table "
            f"has {table.shape[1]} pages of {page_size} tokens"
        )
    in_use = np.arange(table.shape[1]) * page_size < lengths[:, None]
    for s, i in np.argwhere(in_use & ((table < 0) | (table >= pages)))[:1]:
        raise ValueError(f"page_table[{s}, {i}] is {table[s, i]}, but k_pages has {pages} pages")
