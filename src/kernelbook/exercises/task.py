"""What an exercise consists of: its problems, its budgets and its advice."""

import contextlib
import functools
import inspect
import re
import tempfile
import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral, Real
from pathlib import Path
from typing import Any, Literal

import numpy as np

from kernelbook.exercises.problems import Problem, ProgramProblem
from kernelbook.exercises.rules import Rule
from kernelbook.sim.checks.counters import NAMES

FOLDER = Path(__file__).resolve().parent

#: Readers keep their files, so raise this if an exercise's kernel or launch ever has to change.
FORMAT = 1
#: Ends the header of a teacher's exercise, which may have the name of one of the book's.
OWN = ", checked with --task"
HEADER = re.compile(rf"//\s*kernelbook\s+exercise:\s*(\w+)\s*\(format\s+(\d{{1,9}})\)({OWN})?")

#: The keywords of one problem, such as ``{"rows": 33, "cols": 70}``.
Size = Mapping[str, int]
#: More than 16 bits can count, by more than a block.
LONG = 66_001


def described(size: Size) -> str:
    return ", ".join(f"{name} = {value}" for name, value in size.items())


@dataclass(frozen=True)
class Budget:
    """The most that a kernel may spend, on the last of the ``sizes``."""

    #: One of :ref:`the simulator's counts <simulator-counts>`, such as ``"global_load_sectors"``.
    counter: str
    #: A function that takes the size's numbers, by their names.
    limit: Callable[..., float]
    #: Where the limit comes from, and what to think about when it is passed.
    advice: str

    def __post_init__(self) -> None:
        if self.counter not in NAMES:
            raise ValueError(f"There is no counter {self.counter!r}. They are {', '.join(NAMES)}.")
        if not callable(self.limit):
            raise TypeError(f"limit is a function of the size, as in lambda n: {self.limit}")

    def at(self, size: Size) -> int:
        if not isinstance(limit := self.limit(**size), Real):
            raise TypeError(f"The limit on {self.counter} must return a number, and not {limit!r}")
        return int(float(limit))


@dataclass(frozen=True)
class Task:
    """An exercise, as one of the three decorators makes it. Their keywords are these fields.

    The decorated function takes a NumPy random generator and the numbers of one size, and returns
    a :class:`Problem` or a :class:`ProgramProblem`. The exercise and its kernel have its name.
    """

    make: Callable[..., Any]
    kind: Literal["write it", "find the bug", "make it fast"]
    #: A few words that say what it is about.
    title: str
    #: The inputs, easiest first. Each is a number, or a tuple if the function takes several.
    sizes: Sequence[Size]
    #: More inputs, which skip the slow checks for unset variables and for reliance on the order of
    #: blocks, and have ``printf`` silenced. Use them to overflow an index of 16 bits.
    large_sizes: Sequence[Size] = ()
    #: The size at which a right kernel is timed, if there is a GPU.
    gpu_size: Size | None = None
    #: The text that a student starts from, with the statement as its opening comment.
    skeleton: str | None = None
    #: The text of a file that passes. ``None`` withholds it, in a copy for students.
    solution: str | None = None
    #: What to think about when the answer is wrong.
    if_wrong: str = ""
    #: The same by a failure's ``kind``, for a fault whose general advice would miss the point.
    if_fault: Mapping[str, str] = field(default_factory=dict)
    #: Each gives away more than the one before.
    hints: Sequence[str] = ()
    #: What a right kernel may spend.
    budgets: Sequence[Budget] = ()
    #: What the statement asks of the method.
    rules: Sequence[Rule] = ()
    chapter: int = 0

    def __post_init__(self) -> None:
        for name, kind in (("hints", str), ("budgets", Budget), ("rules", Rule)):
            given = getattr(self, name)
            if not isinstance(given, list | tuple) or not all(isinstance(x, kind) for x in given):
                raise TypeError(f"{name} must be a list of {kind.__name__}")
        for name in ("title", "if_wrong", "skeleton", "solution"):
            if not isinstance(getattr(self, name), str | None):
                raise TypeError(f"{name} must be a string")
        advice = self.if_fault.values() if isinstance(self.if_fault, Mapping) else [None]
        if not all(isinstance(each, str) for each in advice):
            raise TypeError('if_fault must be a dict of strings, as in {"race": "..."}')
        if not self.sizes:
            raise ValueError("sizes is empty, so there is nothing to grade")
        if self.kind == "make it fast" and not self.budgets:
            raise ValueError("make_it_fast needs budgets, which say what is fast enough")

    @property
    def name(self) -> str:
        return self.make.__name__

    @property
    def all_sizes(self) -> list[Size]:
        return [*self.sizes, *self.large_sizes]

    @property
    def has_solution(self) -> bool:
        return self.skeleton is None or self.solution is not None

    @functools.cached_property
    def is_program(self) -> bool:
        return isinstance(self.problem(self.sizes[0]), ProgramProblem)

    @functools.cached_property
    def _scratch(self) -> tempfile.TemporaryDirectory[str]:
        return tempfile.TemporaryDirectory(prefix="kernelbook-")

    def path(self, folder: Literal["skeletons", "solutions"]) -> Path:
        if self.skeleton is None:
            return FOLDER / folder / f"{self.name}.cu"
        path = Path(self._scratch.name, f"{folder[:-1]}.cu")
        text = textwrap.dedent(getattr(self, path.stem)).strip()
        path.write_text(f"{text}\n", encoding="utf-8")
        return path

    def text(self, folder: Literal["skeletons", "solutions"]) -> str:
        """A file as the reader gets it, under the line that identifies it."""
        header = f"// kernelbook exercise: {self.name} (format {FORMAT})"
        header += OWN * (self.skeleton is not None)
        return f"{header}\n//\n{self.path(folder).read_text(encoding='utf-8')}"

    def problem(self, size: Size) -> Any:
        """Each size has data of its own, which is the same on every machine."""
        random = np.random.default_rng(list(f"{self.name} {size}".encode()))
        with contextlib.redirect_stdout(None):  # It would pass for what the kernel printed.
            made = self.make(random, **size)
        if not isinstance(made, Problem | ProgramProblem):
            raise TypeError(f"{self.name} must return a Problem, and not {type(made).__name__}")
        return made


#: By the names in its sizes, the ``gpu_size`` and ``large_sizes`` of one of the book's exercises,
#: unless it states them. A teacher's has no input that they did not ask for.
_USUAL: dict[str, list[Any]] = {
    "n": [1 << 24, LONG],
    "rows cols": [(4096, 4096), (2, LONG), (LONG, 2)],
    "m n k": [(2048, 2048, 1024), (3, 5, 300), (2, LONG // 2, 2), (LONG // 2, 2, 2)],
}
Decorator = Callable[[Callable[..., Any]], Task]


def _task(**fields: Any) -> Decorator:
    if ("skeleton" in fields) != ("solution" in fields):
        raise TypeError("skeleton= and solution= go together")

    def of(make: Callable[..., Any]) -> Task:
        names = [*inspect.signature(make).parameters][1:]

        def named(size: Any) -> Size:
            numbers = size if isinstance(size, tuple | list) else [size]
            if len(numbers) != len(names):
                takes = f"{make.__name__} takes a random generator and then ({', '.join(names)})"
                raise ValueError(f"{takes}, which the size {size} does not fit")
            if not all(isinstance(each, Integral) for each in numbers):
                raise TypeError(f"A size is one or a tuple of whole numbers, and not {size!r}")
            return dict(zip(names, map(int, numbers), strict=True))

        usual = _USUAL.get(" ".join(names)) if "skeleton" not in fields else None
        gpu_size, *large_sizes = usual or [None]
        given = {"gpu_size": gpu_size, "large_sizes": large_sizes, "sizes": []} | fields
        for key in "sizes", "large_sizes":
            if not isinstance(given[key], Iterable):
                raise TypeError(f"{key} must be a list, with a size for each input")
            given[key] = [*map(named, given[key])]
        given["gpu_size"] = None if given["gpu_size"] is None else named(given["gpu_size"])
        return Task(make, **given)

    return of


def write_it(**fields: Any) -> Decorator:
    """Make a :class:`Task` whose skeleton leaves the work to be done."""
    return _task(kind="write it", **fields)


def find_the_bug(**fields: Any) -> Decorator:
    """Make a :class:`Task` whose skeleton looks right."""
    return _task(kind="find the bug", **fields)


def make_it_fast(**fields: Any) -> Decorator:
    """Make a :class:`Task` whose skeleton is right, but over one of its ``budgets``."""
    return _task(kind="make it fast", **fields)
