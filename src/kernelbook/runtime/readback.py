"""The two ways for a launcher to hear from its kernels, and still have a plan made of it.

A kernel stores its answer straight into pinned host memory, where the host is watching for it. So
there is no copy to queue, and the host need not wait for the kernel to end.
"""

import itertools
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from kernelbook.runtime import device, driver_calls, workspace
from kernelbook.runtime.device import Array

#: More than any answer.
_EMPTY = 2**56
#: These cover the usual wait. Between any further ones, other threads run and a fault is seen.
_QUICK_POLLS = 100


def concluding(
    launch: Callable[[Array], object], words: int, conclude: Any, arrays: Any, *more: object
) -> Any:
    """Call ``launch(answer)``, wait for it, and give ``conclude(its sum, arrays, *more)``.

    The answer has a few words of uint64, and a kernel must store to each just once. ``arrays`` is
    an array or a tuple of them, which in a replay may be tensors. No launch may follow.
    """
    if device.simulation():
        launch(answer := device.array_module().zeros(words, "uint64"))
        return conclude(int(answer.sum()), arrays, *more)
    box = mailbox(words)
    if trace := device.tracing.get():
        launch(trace.ndarray.at(box.address, words, "uint64"))
        return trace.note_conclusion(words, conclude, arrays, more)
    stream = device.cupy().cuda.get_current_stream().ptr
    box.clear()
    try:
        launch(box.as_array())
        total = box.wait(stream)
    except BaseException:
        box.abandon(stream)
        raise
    return conclude(total, arrays, *more)


def checking(
    screen: Callable[[Array], object],
    launch: Callable[[], object],
    check: Callable[..., None],
    arrays: Any,
    *more: object,
) -> None:
    """Call ``launch()``, and let ``check(arrays, *more)`` refuse the values that it was given.

    The launch must be safe on any values, and leave them as they are. On a GPU, ``screen(word)``
    first launches a kernel that stores 0 if they are good, and the check is then spared. A graph
    has no host to raise an error, and no check.
    """
    if device.simulation():
        check(arrays, *more)
        launch()
    elif not device.tracing.get() and workspace.is_capturing():
        launch()
    else:
        concluding(lambda word: (screen(word), launch()), 1, _judge, arrays, check, *more)


def _judge(is_suspect: int, arrays: Any, check: Callable[..., None], *more: object) -> None:
    if is_suspect:
        check(arrays, *more)


class Mailbox:
    """Words of pinned memory. With unified addressing, every GPU finds them at the same address."""

    def __init__(self, words: int) -> None:
        self._cupy = device.cupy()
        self._pinned = self._cupy.cuda.alloc_pinned_memory(8 * words)
        self._words = np.frombuffer(self._pinned, np.int64, words).data
        self._empty, self.address = np.full(words, _EMPTY, np.int64).data, self._pinned.ptr

    def as_array(self) -> Array:
        cuda, size = self._cupy.cuda, self._words.nbytes
        memory = cuda.UnownedMemory(self.address, size, self._pinned, device.gpu_number())
        return self._cupy.ndarray(len(self._words), np.uint64, cuda.MemoryPointer(memory, 0))

    def clear(self) -> None:
        self._words[:] = self._empty

    def wait(self, stream: int) -> int:
        """The sum of the words. The stream's later work is not waited for."""
        for polls in itertools.count():
            if (total := sum(self._words)) < _EMPTY:
                return total
            if polls >= _QUICK_POLLS and driver_calls.has_finished(stream):
                break
        return sum(self._words)

    def abandon(self, stream: int) -> None:
        """After an error or an interrupt, keep a late answer from being taken for the next."""
        self._cupy.cuda.runtime.streamSynchronize(stream)


_threads = threading.local()


def mailbox(words: int) -> Mailbox:
    """This thread's, of that size. One is enough, since a call waits before it returns."""
    boxes = vars(_threads).setdefault("boxes", {})
    return boxes.get(words) or boxes.setdefault(words, Mailbox(words))
