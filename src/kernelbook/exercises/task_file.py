"""A teacher's file: loading its exercise, and finding its mistakes before they cost a student."""

import contextlib
import pickle
import runpy
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from kernelbook.compiler import source
from kernelbook.exercises.grader import compile_solution, grade
from kernelbook.exercises.problems import Problem
from kernelbook.exercises.task import Size, Task, described
from kernelbook.exercises.tasks import TASKS
from kernelbook.runtime import device


class TeachersMistake(Exception):
    """Something is wrong with a task file, and so with no student's work."""


@contextlib.contextmanager
def _blamed(path: Path, when: str = "") -> Iterator[None]:
    """Whatever is raised becomes the teacher's, and is shown with the lines of their file alone."""
    try:
        yield
    except (TeachersMistake, device.Unmet):
        raise
    except (Exception, SystemExit) as error:
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == str(path)]
        lines = traceback.format_list(frames[-3:]) + traceback.format_exception_only(error)
        raise TeachersMistake(when + "".join(lines).rstrip()) from None


def load(path: Path) -> Task:
    with _blamed(path), contextlib.redirect_stdout(sys.stderr):
        if b"\0" in path.read_bytes():
            raise TeachersMistake("It is UTF-16 or is not text. Save it as UTF-8.")
        found = {id(x): x for x in runpy.run_path(str(path)).values() if isinstance(x, Task)}
    tasks = [task for task in found.values() if TASKS.get(task.name) is not task]
    if not tasks:
        raise TeachersMistake(
            "It has no exercise. Put @write_it(...), @find_the_bug(...) or @make_it_fast(...) "
            "above the function that makes the problems."
        )
    if len(tasks) > 1:
        names = ", ".join(task.name for task in tasks)
        raise TeachersMistake(f"It has {len(tasks)} exercises: {names}. Give each its own file.")
    if tasks[0].skeleton is None:
        raise TeachersMistake(f"{tasks[0].name} needs skeleton= and solution=, each a file's text.")
    return tasks[0]


def vet(path: Path) -> Task:
    """Load the exercise, and see that its solution passes and that its skeleton does not."""
    task = load(path)
    for size in task.all_sizes:
        with _blamed(path, f"For the input {described(size)}:\n"):
            _require_repeatable(task, size)
    with _blamed(path):
        if task.has_solution:
            _require_solved(task)
        _require_a_start(task)
    return task


def _require_a_start(task: Task) -> None:
    """A skeleton may have gaps that do not compile, but it must not lead a student astray."""
    path = task.path("skeletons")
    if not (failure := grade(path, task).failure):
        raise TeachersMistake("Its skeleton passes, so a student need do nothing.")
    declared = source.load(path).kernels()
    if declared and task.name not in declared and not task.is_program:
        raise TeachersMistake(
            f"Its skeleton declares {', '.join(declared)}, and the grader launches {task.name}."
        )
    if failure.kind == "launch":
        raise TeachersMistake(f"Its skeleton does not take the launch.\n{failure.message}")
    if task.kind == "make it fast" and failure.kind not in ("slow", "rule", "budget", "machine"):
        raise TeachersMistake(f"Its skeleton should be right but slow.\n{failure.message}")


def _require_repeatable(task: Task, size: Size) -> None:
    one, other = task.problem(size), task.problem(size)
    if isinstance(one, Problem) and any(map(np.shares_memory, one.written(), other.written())):
        raise TeachersMistake(
            f"{task.name} returns the same output array each time, so one run's answer would be "
            "left for the next. Make the array inside the function."
        )
    # np.empty holds something else each time, and does no harm as an output.
    inputs = [[x.inputs() if isinstance(x, Problem) else x.stdin, x.expected] for x in (one, other)]
    if pickle.dumps(inputs[0]) != pickle.dumps(inputs[1]):
        raise TeachersMistake(
            f"{task.name} makes other data each time, so a grade could not be repeated. Take "
            "random numbers only from its first argument."
        )


def _require_solved(task: Task) -> None:
    try:
        compile_solution(task)
    except source.CompileError as error:
        raise TeachersMistake(f"Its solution does not compile.\n{str(error).strip()}") from None
    result = grade(task.path("solutions"), task)
    if not (failure := result.failure):
        return
    if failure.kind == "machine":
        raise device.Unmet(failure.message)
    where = f" on the input {described(failure.input)}" if failure.input else ""
    lines = [f"Its solution fails{where}.", failure.message]
    if failure.kind == "wrong":
        lines.append("Either the solution or `expected` is wrong, or `tolerance` is too tight.")
    lines += [f"The budget is {x.limit:,} {x.counter}." for x in result.budgets if x.used > x.limit]
    raise TeachersMistake("\n".join(lines))
