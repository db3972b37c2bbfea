"""A plan: two traces of a call, made into launches that can be given other arrays' addresses."""

import contextlib
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from kernelbook.runtime import readback
from kernelbook.runtime.arrays import as_tuple, ceil_div, overlapping_distances
from kernelbook.runtime.device import Array
from kernelbook.runtime.driver_calls import Chain, Packed, beside
from kernelbook.runtime.tracing import ALIGNMENT, SPACING, FakeArray, Opaque, Trace

#: A plan borrows all of its workspace at once, where the launcher may have freed some as it went.
MOST_WORKSPACE = 256 << 20
#: A call on more bytes than this is limited by the GPU, and the host has time to spare.
_LARGE = 32 << 20

#: By how far an array moved between the traces: the number of the address that it follows in a
#: replay, and what that address was in the first trace.
_Homes = dict[int, tuple[int, int]]


class Call(NamedTuple):
    """What a plan is made from."""

    trace: Trace
    other: Trace
    #: How many arrays it was given, and how many of the last of those are its ``out``.
    given: int
    written: int
    stream: int
    #: One of ``allocators.py``'s functions, for the library whose arrays it was given.
    allocator: Callable[..., Any]


def plan(call: Call) -> "Plan":
    trace, returned = call.trace, call.trace.returned
    if _form(trace) != _form(call.other):
        raise Opaque("work that depends on more than the key")
    judged = trace.conclusion.arrays if trace.conclusion else ()
    kept = sorted({*range(call.given), *as_tuple(judged), *as_tuple(returned)} - {None})
    homes, workspace_bytes = _homes(trace, call.other, kept)
    results = [(trace.arrays[n].shape, trace.arrays[n].dtype) for n in kept[call.given :]]
    allocate = call.allocator(results, workspace_bytes)
    if trace.conclusion:
        return WaitingPlan(call, homes, allocate, kept)
    return Plan(call, slice(None), homes, allocate, _picker(returned, kept))


class Plan:
    """What a call asks of the GPU, with its addresses left open. It holds no array.

    A replay numbers its addresses: the arrays given, the results that it makes, and its workspace.
    """

    def __init__(self, call: Call, part: slice, homes: _Homes, allocate: Any, pick: Any) -> None:
        trace, other, self.given, written, self.stream, _ = call
        self.launches, self.packed = trace.launches[part], Packed(trace.arguments[part])
        self.relocations = [*_relocations(self.packed, Packed(other.arguments[part]), homes)]
        self.overlaps = _overlaps(trace.arrays[: self.given], written)
        self.allocate, self.pick = allocate, pick
        tables = self.packed.tables[: len(self.launches)]
        pairs = zip(self.launches, tables, strict=True)
        self.calls = [launch.bound(self.stream, table) for launch, table in pairs]
        is_plain = not any(launch.cooperative or launch.dependent for launch in self.launches)
        self.chain = None
        # A graph also starts sooner than a launch, which tells when the host is waiting for it.
        if is_plain and len(self.launches) > (0 if trace.conclusion else 1):
            self.chain = Chain(self.launches, tables, self.stream)
            self.calls = [self.chain.launch]
        self.words, self.linked_to = self.packed.words.data, list[int]()

    def replay(self, arrays: list[Array], addresses: list[int]) -> Any:
        """The call's result, or None if this is a case for the ordinary call after all."""
        _workspace = self.allocate and self.allocate(arrays, addresses)
        if addresses != self.linked_to and not self._link(addresses):
            return None
        for call in self.calls:
            call()
        return self.pick(arrays)

    def _link(self, addresses: list[int]) -> bool:
        for one, other, low, high in self.overlaps:
            if low < addresses[one] - addresses[other] < high:
                return False
        for address in addresses[self.given :]:
            if address % ALIGNMENT:  # from an allocator of the reader's own
                return False
        words, self.linked_to = self.words, []
        for at, number, offset in self.relocations:
            words[at] = addresses[number] + offset
        if self.chain:
            self.chain.reread()
        self.linked_to = addresses.copy()
        return True


class WaitingPlan(Plan):
    """One that hears from a kernel, through ``readback.py``.

    If its first launch needs only the inputs, it can write nothing but the answer. It then goes
    ahead of the allocations, which are made while the answer is on its way. In a large call it
    also goes on a second stream, so as not to delay the rest.
    """

    def __init__(self, call: Call, homes: _Homes, allocate: Any, kept: list[int]) -> None:
        words, self.conclude, judged, self.more = call.trace.conclusion
        self.mailbox, self.ahead, self.answering = readback.mailbox(words), None, call.stream
        inputs = call.given - call.written
        of_inputs = {moved: home for moved, home in homes.items() if home[0] < inputs}
        is_large = sum(each.nbytes for each in call.trace.arrays[:inputs]) > _LARGE
        stream, fork = beside(call.stream) if is_large else (call.stream, [])
        with contextlib.suppress(Opaque):
            self.ahead = Plan(call._replace(stream=stream), slice(1), of_inputs, None, bool)
            self.ahead.calls[:0], self.answering = fork, stream
        rest = slice(1 if self.ahead else 0, None)
        super().__init__(call, rest, homes, allocate, _picker(judged, kept))
        returned = call.trace.returned
        self.pick_result = None if returned is None else _picker(returned, kept)

    def replay(self, arrays: list[Array], addresses: list[int]) -> Any:
        self.mailbox.clear()
        try:
            if self.ahead and self.ahead.replay(arrays, addresses) is None:
                return None
            judged = Plan.replay(self, arrays, addresses)
            total = self.mailbox.wait(self.answering)
        except BaseException:
            self.mailbox.abandon(self.answering)
            raise
        if judged is None:
            return None
        concluded = self.conclude(total, judged, *self.more)
        return self.pick_result(arrays) if self.pick_result else concluded


def _picker(numbers: Any, kept: list[int]) -> Callable[[list[Array]], Any]:
    """Finds among a replay's arrays the one with a trace's number, or the tuple of several."""
    places = [*map(kept.index, as_tuple(numbers))]
    if isinstance(numbers, tuple) and len(numbers) < 2:  # for which itemgetter gives no tuple
        return lambda arrays: tuple(arrays[each] for each in places)
    return operator.itemgetter(*places)


def _form(trace: Trace) -> list[Any]:
    layouts = [(each.shape, each.dtype) for each in trace.arrays]
    return [trace.launches, trace.conclusion, trace.returned, layouts]


def _homes(trace: Trace, other: Trace, kept: list[int]) -> tuple[_Homes, int]:
    """Where the arrays lie in a replay, and the size of the workspace, which has all not kept."""
    homes, size = _Homes(), 0
    for n, (array, moved) in enumerate(zip(trace.arrays, other.arrays, strict=True)):
        start = array.data.ptr
        home = (kept.index(n), start) if n in kept else (len(kept), start - size)
        homes.setdefault(moved.data.ptr - start, home)
        size += 0 if n in kept else ALIGNMENT * ceil_div(array.nbytes, ALIGNMENT)
    if size > MOST_WORKSPACE:
        raise Opaque("too much workspace")
    return homes, size


def _relocations(one: Packed, other: Packed, homes: _Homes) -> Iterator[tuple[int, int, int]]:
    """Each word that is an address: its place, which of a replay's it follows, and by how far."""
    for at, (word, moved) in enumerate(zip(one.words.tolist(), other.words.tolist(), strict=True)):
        if word != moved:
            number, start = homes.get(moved - word, (None, 0))
            if number is None or abs(word - start) >= SPACING:
                raise Opaque("a number made from an address, or one that changes by itself")
            yield at, number, word - start


def _overlaps(given: Sequence[FakeArray], written: int) -> list[tuple[int, int, int, int]]:
    """For each output and each array before it, the distances at which the two would overlap."""
    return [
        (one, other, *overlapping_distances(given[one], given[other]))
        for other, one in itertools.combinations(range(len(given)), 2)
        if one >= len(given) - written and given[one].data.ptr != given[other].data.ptr
    ]
