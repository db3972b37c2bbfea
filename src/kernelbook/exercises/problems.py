"""One input of an exercise, with its right answer."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from kernelbook.runtime import Dims, Kernel
from kernelbook.runtime.tensor_maps import tensor_map


@dataclass(frozen=True)
class TensorMap:
    """Among a launch's arguments, the :func:`~kernelbook.tensor_map` of an array.

    A real map holds an address, which is not known until the grader has placed the array.
    """

    array: np.ndarray
    box: Sequence[int]
    swizzle: int = 0


def _array_of(argument: Any) -> Any:
    return argument.array if isinstance(argument, TensorMap) else argument


def _expect_tolerance(given: object) -> None:
    if not isinstance(given, Mapping):
        raise TypeError('tolerance must be a dict of keywords for kb.check, as in {"rtol": 1e-3}')


@dataclass(frozen=True)
class Problem:
    """One input for a kernel, with its arrays in NumPy, and the right answer."""

    grid: Dims
    block: Dims
    #: The arguments of each launch, in order. For one launch, it is a list of one tuple.
    launches: Sequence[Sequence[Any]]
    #: The argument that is to hold the answer.
    out: np.ndarray
    #: The answer, in float64 or exact.
    expected: np.ndarray
    #: Keywords for :func:`~kernelbook.check`, such as ``{"terms": n}`` for a sum.
    tolerance: Mapping[str, Any] = field(default_factory=dict)
    #: The other arguments that may change, each with what it must then hold, or None for anything.
    #: Integers must be equal, and floats within the ``tolerance``.
    also_written: Sequence[tuple[np.ndarray, np.ndarray | None]] = ()
    #: Bytes of dynamic shared memory for each block.
    shared_mem: int = 0

    def __post_init__(self) -> None:
        if not self.launches or not all(isinstance(each, tuple | list) for each in self.launches):
            raise TypeError("launches needs a tuple for each launch, as in [(x, out, n)]")
        if not all(isinstance(each, tuple | list) and len(each) == 2 for each in self.also_written):
            raise TypeError("also_written needs a pair for each array, as in [(counts, expected)]")
        _expect_tolerance(self.tolerance)
        # A view of an input would follow whatever a kernel did to that input.
        others = [(array, x if x is None else np.array(x)) for array, x in self.also_written]
        object.__setattr__(self, "expected", np.array(self.expected))
        object.__setattr__(self, "also_written", others)
        for array, expected in (self.out, self.expected), *others:
            name = "out" if expected is self.expected else "An array in also_written"
            if not any(array is each for each in self.arrays()):
                raise ValueError(
                    f"{name} must be the very array that is among a launch's arguments"
                )
            if expected is not None and expected.shape != array.shape:
                raise ValueError(f"{name} has shape {array.shape}, and expected {expected.shape}")

    def place(self, array: np.ndarray) -> int:
        """Which of a launch's arguments it is."""
        placed = (each for args in self.launches for each in enumerate(map(_array_of, args)))
        return next(place for place, each in placed if each is array)

    def arrays(self) -> list[np.ndarray]:
        found = (_array_of(each) for args in self.launches for each in args)
        return [*{id(each): each for each in found if isinstance(each, np.ndarray)}.values()]

    def written(self) -> list[np.ndarray]:
        return [self.out, *(array for array, _ in self.also_written)]

    def inputs(self) -> list[tuple[int, np.ndarray]]:
        """The arrays that a kernel must leave as they are, with their places as its arguments."""
        return [(self.place(x), x) for x in self.arrays() if id(x) not in map(id, self.written())]

    def placed(self, move: Callable[[np.ndarray], Any] = np.asanyarray) -> "Placed":
        """The launches as a kernel takes them, once ``move`` has put each array on the device."""
        moved = {id(array): move(array) for array in self.arrays()}

        def argument(given: Any) -> Any:
            if isinstance(given, TensorMap):
                return tensor_map(moved[id(given.array)], given.box, swizzle=given.swizzle)
            return moved.get(id(given), given)

        return Placed(self, moved, [[*map(argument, args)] for args in self.launches])

    def run(self, kernel: Kernel) -> None:
        self.placed().run(kernel)


@dataclass(frozen=True)
class Placed:
    problem: Problem
    #: By the ``id`` of each of the problem's arrays, its copy. A tensor map does not keep it alive.
    arrays: Mapping[int, Any]
    launches: Sequence[Sequence[Any]]

    def run(self, kernel: Kernel) -> None:
        for args in self.launches:
            kernel(self.problem.grid, self.problem.block, args, shared_mem=self.problem.shared_mem)


@dataclass(frozen=True)
class ProgramProblem:
    """One input for a whole program, which has to work out its answer in kernels and print it."""

    #: The numbers or arrays that it reads from standard input, each on a line of its own.
    given: Sequence[Any]
    #: The numbers that it must print, and nothing else. Floats are judged as float32.
    expected: np.ndarray
    #: Keywords for :func:`~kernelbook.check`.
    tolerance: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        _expect_tolerance(self.tolerance)
        object.__setattr__(self, "expected", np.ravel(self.expected).copy())

    @property
    def stdin(self) -> str:
        return "".join(" ".join(map(str, np.ravel(each).tolist())) + "\n" for each in self.given)
