"""Running a launcher on fake arrays, to learn what it would ask of the GPU.

A fake array has a shape, a dtype and an address, and no elements. It offers only what can be done
again without the launcher: views and fills. All else raises :class:`Opaque`, so nothing that a
launcher does to an array can go unnoticed.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import DTypeLike

from kernelbook.runtime.arrays import ceil_div
from kernelbook.runtime.driver_calls import Launch
from kernelbook.runtime.launch import kernel

#: Every allocation starts at a multiple of this.
ALIGNMENT = 256
#: The room that each made-up address has to itself.
SPACING = 1 << 40
MOST_ARRAYS, MOST_LAUNCHES = 60, 60

_DESCRIPTIONS = {"shape", "strides", "dtype", "ndim", "size", "itemsize", "nbytes", "flags"}
#: A plan fills with a kernel, so that it consists of launches alone. Each thread has 16 bytes.
_FILL = """
__global__ void fill(void* array, size_t size, unsigned long long pattern) {
  size_t first = 16 * (blockIdx.x * (size_t)blockDim.x + threadIdx.x);
  char* bytes = (char*)array;
  if (first + 16 <= size && (size_t)bytes % 16 == 0)
    *(ulonglong2*)(bytes + first) = make_ulonglong2(pattern, pattern);
  else
    for (size_t i = first; i < first + 16 && i < size; ++i) bytes[i] = pattern >> i % 8 * 8;
}"""
_compiled = functools.cache(kernel)


class Opaque(BaseException):
    """A launcher did what a plan cannot repeat. Neither ``hasattr`` nor its handlers hide this."""


class FakeArray:
    """An array at a made-up address. NumPy works out its views, and must never read them."""

    def __init__(self, layout: np.ndarray) -> None:
        if not layout.size:  # whether its address is null would be anyone's guess
            raise Opaque("an empty array")
        self._layout = layout
        self.data = SimpleNamespace(ptr=layout.ctypes.data)

    @classmethod
    def at(cls, address: int, shape: Any, dtype: DTypeLike, strides: Any = None) -> "FakeArray":
        place = {"data": (address, False), "shape": tuple(map(int, np.atleast_1d(shape)))}
        form = {"typestr": f"V{np.dtype(dtype).itemsize}", "strides": strides, "version": 3}
        return cls(np.asarray(SimpleNamespace(__array_interface__=place | form)).view(dtype))

    def __getattr__(self, name: str) -> Any:
        if name not in _DESCRIPTIONS:
            raise Opaque(f"array.{name}")
        return getattr(self._layout, name)

    def _read(self, *_: object) -> NoReturn:
        raise Opaque("an array's elements")

    __array__ = __bool__ = __eq__ = __setitem__ = _read

    def __len__(self) -> int:
        return len(self._layout)

    def __iter__(self) -> Iterator["FakeArray"]:
        return (self[row] for row in range(len(self)))

    def __getitem__(self, index: Any) -> "FakeArray":
        index = index if isinstance(index, tuple) else (index,)
        if not {*map(type, index)} <= {int, slice, type(None), type(...)}:
            raise Opaque("an index that makes a copy")
        return FakeArray(self._layout[index if ... in index else (*index, ...)])

    def reshape(self, *shape: Any) -> "FakeArray":
        return FakeArray(self.contiguous()._layout.reshape(*shape))

    def view(self, dtype: DTypeLike) -> "FakeArray":
        return FakeArray(self._layout.view(dtype))

    def swapaxes(self, one: int, other: int) -> "FakeArray":
        return FakeArray(self._layout.swapaxes(one, other))

    @property
    def T(self) -> "FakeArray":
        return FakeArray(self._layout.T)

    def contiguous(self) -> "FakeArray":
        if not self.flags.c_contiguous:
            raise Opaque("a copy")
        return self

    def fill(self, value: float) -> None:
        (pattern,) = np.full(8 // self.itemsize, value, self.dtype).view(np.uint64)
        _compiled(_FILL, "fill")(ceil_div(self.nbytes, 16 * 256), 256, (self, self.nbytes, pattern))


class Conclusion(NamedTuple):
    """The arguments of ``readback.concluding``, with numbers in place of its arrays."""

    words: int
    conclude: Callable[..., Any]
    arrays: Any
    more: tuple[Any, ...]


class Trace:
    """Takes CuPy's place as the array module, and notes what is asked of the GPU.

    ``places`` gives a made-up address for each array that the launcher is given or makes.
    """

    ndarray = FakeArray

    def __init__(self, places: Sequence[int]) -> None:
        self.places = places
        self.arrays: list[FakeArray] = []
        self.launches: list[Launch] = []
        self.arguments: list[Sequence[Any]] = []
        self.conclusion: Any = None
        #: The number of the result, or a tuple of them. It is None if the conclusion gives it.
        self.returned: Any = None

    def __getattr__(self, name: str) -> Any:
        raise Opaque(f"xp.{name}")

    def note_launch(self, loaded: Any, settings: Any, args: Sequence[Any]) -> None:
        if len(self.launches) == MOST_LAUNCHES or self.conclusion:
            raise Opaque("too many launches, or one after the conclusion")
        if not all(isinstance(each, FakeArray | np.generic | None) for each in args):
            raise Opaque("an array that was neither given nor made")
        self.launches.append(Launch(loaded.handle, *settings))
        self.arguments.append(args)

    def note_conclusion(self, words: int, conclude: Any, arrays: Any, more: Any) -> Any:
        """The trace stands in for what ``conclude`` will return."""
        if self.conclusion:
            raise Opaque("a second conclusion")
        self.conclusion = Conclusion(words, conclude, self._numbers(arrays), more)
        return self

    def note_result(self, result: Any) -> None:
        self.returned = None if result is self else self._numbers(result)

    def _numbers(self, arrays: Any) -> Any:
        """The place of an array, or of each in a tuple, among those given and made.

        A view has none, and raises ValueError.
        """
        if isinstance(arrays, tuple):
            return tuple(map(self._numbers, arrays))
        return [*map(id, self.arrays)].index(id(arrays))

    def empty(self, shape: Any, dtype: DTypeLike = float) -> FakeArray:
        self.arrays.append(FakeArray.at(self.places[len(self.arrays)], shape, dtype))
        return self.arrays[-1]

    def empty_like(self, array: FakeArray) -> FakeArray:
        return self.empty(array.contiguous().shape, array.dtype)

    def zeros(self, shape: Any, dtype: DTypeLike = float) -> FakeArray:
        array = self.empty(shape, dtype)
        array.fill(0)
        return array

    def ascontiguousarray(self, array: FakeArray) -> FakeArray:
        return array.reshape(array.shape or 1)
