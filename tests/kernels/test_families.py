"""What every family promises, tested from its declaration alone."""

import contextlib
import inspect
import re

import numpy as np
import pytest

import kernelbook as kb
from kernelbook.book.lessons import Book
from kernelbook.kernels import family as families
from kernelbook.measuring.trial import as_tuple, poison

FAMILIES = [families.find(name) for name in families.names()]
FENCE = 77
ALIGNED = (0,) * 8

each_family = pytest.mark.parametrize("family", FAMILIES, ids=families.names())
each_step = pytest.mark.parametrize(
    ("family", "step"),
    [
        pytest.param(family, step, id=f"{family.name}-{name}")
        for family in FAMILIES
        for name, step in family.select(*family.steps, "best").items()
    ],
)


def is_array(value):
    return isinstance(value, kb.xp.ndarray)


def first_array(args):
    return next(filter(is_array, args))


def as_out(arrays):
    return tuple(arrays) if len(arrays) > 1 else arrays[0]


def same_bits(a, b):
    return kb.to_host(a).tobytes() == kb.to_host(b).tobytes()


def between_fences(shape, dtype, offset=0):
    """An array, and the memory on either side of it."""
    before, count = 64 + offset, int(np.prod(shape))
    whole = kb.xp.asarray(np.full(before + count + 64, FENCE, dtype))
    return whole[before : before + count].reshape(shape), (whole[:before], whole[before + count :])


def shifted(value, offset):
    """A copy that starts some elements past an aligned address."""
    if not (is_array(value) and value.flags.c_contiguous):
        return value
    copy, _ = between_fences(value.shape, value.dtype, offset)
    copy[...] = value
    return copy


def outputs_of(family, args):
    declared = family.rules(*args)
    return declared if isinstance(declared, list) else [declared]


def run_fenced(family, step, args, offsets=ALIGNED):
    """Check the result, and that nothing else was written."""
    wanted = zip(outputs_of(family, args), offsets, strict=False)
    outs, fences = zip(*(between_fences(*each[:2], offset) for each, offset in wanted), strict=True)
    for out in outs:
        poison(out)
    before = [(each, each.copy()) for each in args if is_array(each)]
    result = step(*args, out=as_out(outs))
    for got, out, each in zip(as_tuple(result), outs, outputs_of(family, args), strict=True):
        assert same_bits(got, out[: len(got)]) if each.at_most else got is out
    assert all((kb.to_host(side) == FENCE).all() for pair in fences for side in pair)
    assert all(same_bits(now, was) for now, was in before)
    family.check(result, *args)


def on_each_example(family, step, attempt, examples=None):
    """A step other than best may refuse a shape, but not every shape unless the card is too old."""
    refusals, examples = [], examples or family.examples
    for example in examples:
        try:
            attempt(family.inputs(*example))
        except kb.Unsupported as refusal:
            assert step is not family.best, refusal
            refusals.append(refusal)
    if len(refusals) == len(examples):
        assert not all(isinstance(each, ValueError) for each in refusals), refusals
        pytest.skip(str(refusals[-1]))


def largest_example(family):
    return max(family.examples, key=lambda each: first_array(family.inputs(*each)).size)


def sample(family):
    """The arguments of the largest example, by name."""
    args = family.inputs(*largest_example(family))
    return dict(zip(inspect.signature(family.best).parameters, args, strict=False))


@each_step
def test_awkward_shapes(family, step):
    on_each_example(family, step, lambda args: run_fenced(family, step, args))


@each_family
def test_best_on_offset_views(family):
    for example in family.examples[-2:]:
        run_fenced(family, family.best, [shifted(x, 1) for x in family.inputs(*example)], [3] * 8)


@each_family
def test_best_when_any_one_array_is_an_offset_view(family):
    """Where rows are whole vectors, this array alone must stop the use of wide accesses."""

    def unsuitability(args):
        return first_array(args).shape[-1] % 4 > 0, abs(first_array(args).size - 1000)

    args = min((family.inputs(*example) for example in family.examples), key=unsuitability)
    for which in range(len(args) + len(outputs_of(family, args))):
        offsets = [int(position == which) for position in range(len(args) + 8)]
        run_fenced(family, family.best, [*map(shifted, args, offsets)], offsets[len(args) :])


#: Shapes at which best takes several blocks, or is on either side of a limit.
ON_OTHER_CARDS = {
    "gemv": [(2, 8200)],
    "histogram": [(5003,)],
    "layernorm": [(1, 32768), (1, 32769)],
    "layernorm_backward": [(2, 8192), (2, 8193)],
    "reduce_sum": [(20_011,)],
    "scan": [(50_021,)],
    "sort": [(20_011, "float32", True)],
    "transpose": [(72, 68), (67, 72)],
}


@pytest.mark.parametrize("card", ["T4", "RTX 4090"])
@pytest.mark.parametrize("name", ON_OTHER_CARDS)
def test_best_on_other_cards(name, card):
    family = families.find(name)
    with kb.simulator(card):
        for shape in ON_OTHER_CARDS[name]:
            args = family.inputs(*shape)
            run_fenced(family, family.best, [shifted(x, int(len(shape) == 1)) for x in args])


@each_family
def test_the_reference_rejects_a_step_that_does_nothing(family):
    with pytest.raises(AssertionError):
        family.trial(tuple(sample(family).values())).verify(lambda *args, out: None)


SUMS = ("reduce_sum", "scan", "gemv", "gemm", "conv2d", "layernorm_backward")
OF_BYTES = ("igemm", "fp8_gemm")  # which cannot be restated; their own files test this


@pytest.mark.parametrize(
    "family",
    [each for each in FAMILIES if each.name.endswith(SUMS) and each.name not in OF_BYTES],
    ids=lambda family: family.name,
)
def test_sums_of_whole_numbers_are_exact(family):
    trial = family.trial(tuple(sample(family).values()))
    for step in family.select(*family.steps, "best").values():
        with contextlib.suppress(kb.Unsupported):
            assert trial.verify_whole(step), step.__name__


@each_family
def test_arguments_may_be_named_and_out_left_out(family):
    named = sample(family)
    family.check(family.best(**named), *named.values())


@each_family
def test_each_axis_may_be_empty(family):
    largest = largest_example(family)
    for axis in range(min(len(largest), max(2, min(map(len, family.examples))))):
        args = family.inputs(*largest[:axis], 0, *largest[axis + 1 :])
        try:
            outs = [kb.xp.ones(each.shape, each.dtype) for each in outputs_of(family, args)]
        except ValueError as refusal:  # such as the maximum of nothing, which NumPy refuses too
            assert "empty" in str(refusal)
            with pytest.raises(ValueError):
                family.reference(*map(kb.to_host, args))
            continue
        family.best(*args, out=as_out(outs))
        assert not any(kb.to_host(each).any() for each in outs)
        if not axis:
            answers = family.reference(*(kb.to_host(a) if is_array(a) else a for a in args))
            for got, want in zip(as_tuple(family.best(*args)), as_tuple(answers), strict=True):
                kb.check(got, want, atol=0)


@each_family
def test_an_output_that_overlaps_an_input_is_refused(family):
    named = sample(family)
    declared = outputs_of(family, named.values())
    for name in (name for name, value in named.items() if is_array(value)):
        x = named[name] if named[name].flags.c_contiguous else named[name].T
        for position, each in enumerate(declared):
            outs = [kb.xp.empty(each.shape, each.dtype) for each in declared]
            # The output starts 16 bytes into the input.
            memory = kb.xp.zeros(max(x.nbytes, 16 + outs[position].nbytes), "uint8")
            inside = memory[: x.nbytes].view(x.dtype).reshape(x.shape)
            inside = inside if x is named[name] else inside.T
            outs[position] = memory[16:][: outs[position].nbytes].view(each.dtype)
            outs[position] = outs[position].reshape(each.shape)
            with pytest.raises(ValueError, match="overlaps"):
                family.best(**{**named, name: inside}, out=as_out(outs))


@pytest.mark.parametrize("family", [x for x in FAMILIES if x.in_place], ids=lambda x: x.name)
def test_in_place(family):
    args = tuple(sample(family).values())
    shape = first_array(args).shape
    for step in family.select(*family.steps, "best").values():
        for position in (i for i, x in enumerate(args) if is_array(x) and x.shape == shape):
            copies = [each.copy() if is_array(each) else each for each in args]
            family.check(step(*copies, out=copies[position]), *args)


def every_other(x):
    return kb.xp.repeat(x[..., None], 2, -1)[..., 0]


BAD_ARRAYS = {
    "dtype": (lambda x: x.astype("float64"), TypeError, "must have dtype"),
    "list": (lambda x: [1.0], TypeError, "must be a kb.xp array"),
    "masked": (lambda x: np.ma.masked_array(kb.to_host(x)), TypeError, ".*[mM]asked"),
    "strided": (every_other, ValueError, "must be contiguous"),
}


@each_family
@pytest.mark.parametrize(("spoil", "error", "words"), BAD_ARRAYS.values(), ids=BAD_ARRAYS)
def test_a_bad_array_is_named(family, spoil, error, words):
    named = sample(family)
    for name in (name for name, value in named.items() if is_array(value)):
        with pytest.raises(error, match=f"^{name} {words}"):
            family.best(**{**named, name: spoil(named[name])})


@each_family
def test_arrays_that_do_not_go_together_are_refused(family):
    named = sample(family)
    first, *others = (name for name, value in named.items() if is_array(value))
    for name in others:
        smaller = kb.xp.ascontiguousarray(named[name][(slice(1, None),) * named[name].ndim])
        changed = {**named, name: smaller}
        try:
            result = family.best(**changed)
        except ValueError as refusal:
            assert re.search(rf"\b({name}|{first}) (must have shape|is \()", str(refusal))
        else:  # Any sizes go together, as in an outer product, only if the reference agrees.
            family.check(result, *changed.values())
    with pytest.raises(TypeError, match=f"missing a required argument: '{next(iter(named))}'"):
        family.best()


@each_family
def test_a_bad_out_is_refused_and_left_alone(family):
    args = tuple(sample(family).values())
    declared = outputs_of(family, args)
    for more, dtype, error in ((1,), None, ValueError), ((), "complex64", TypeError):
        outs = [kb.xp.ones((*each.shape, *more), dtype or each.dtype) for each in declared]
        with pytest.raises(error, match="^out must have"):
            family.best(*args, out=as_out(outs))
        assert all((kb.to_host(each) == 1).all() for each in outs)


@each_family
def test_its_lesson_exists_and_uses_it(family):
    text = Book.locate().lessons[family.lesson].path.read_text("utf-8")
    assert re.search(rf"\b{family.name}(\.| import )FAMILY", text)


def replay_among_other_arrays(family, step, args):
    if outputs_of(family, args)[0].at_most:
        pytest.skip("it waits for its result's length, which a graph cannot")
    cupy = kb.xp
    out = step(*args)
    cupy.cuda.Device().synchronize()
    pool, sizes = cupy.get_default_memory_pool(), []

    def noting(size):
        sizes.append(size)
        return pool.malloc(size)

    with cupy.cuda.Stream(non_blocking=True) as stream:
        with cupy.cuda.using_allocator(noting):
            step(*args, out=out)
        stream.begin_capture()
        try:
            step(*args, out=out)
        finally:
            graph = stream.end_capture()
        # The pool hands these the very blocks that the call borrowed.
        others = [cupy.full(size, FENCE, "uint8") for size in sizes * 2]
        for _ in range(2):
            for each in as_tuple(out):
                poison(each)
            graph.launch()
            family.check(out, *args)
        assert all((each == FENCE).all() for each in others)


@pytest.mark.gpu
@each_step
def test_a_graph_owns_the_workspace_of_its_calls(family, step):
    on_each_example(family, step, lambda args: replay_among_other_arrays(family, step, args))


@pytest.mark.large
@each_family
def test_a_graph_of_best_at_a_large_odd_size(family):
    size = 3001 if family.name.endswith("gemm") and family.flops else family.sizes[2] + 1
    replay_among_other_arrays(family, family.best, family.inputs(*family.shape_of(size)))


@pytest.mark.large
@each_family
def test_two_streams_at_once(family):
    first = family.inputs(*family.shape_of(family.sizes[2] + 1))
    second = [kb.xp.ascontiguousarray(x[::-1]) if is_array(x) else x for x in first]
    kb.xp.cuda.Device().synchronize()
    streams, results = [kb.xp.cuda.Stream(non_blocking=True) for _ in range(2)], {}
    for _ in range(4):
        for stream, args in zip(streams, (first, second), strict=True):
            with stream:
                results[stream.ptr] = family.best(*args)
    kb.xp.cuda.Device().synchronize()
    for stream, args in zip(streams, (first, second), strict=True):
        family.check(results[stream.ptr], *args)
