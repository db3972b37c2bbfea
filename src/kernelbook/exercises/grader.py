"""Grading a file. The simulator alone decides, so that a grade is the same on every machine."""

import contextlib
import dataclasses
import functools
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from kernelbook.compiler import source
from kernelbook.compiler.compilation import gpu_target, ptx_target
from kernelbook.compiler.compile_advice import serious_warnings
from kernelbook.exercises import feedback
from kernelbook.exercises.feedback import Failure
from kernelbook.exercises.rules import INTEGER_INDEX, Submission
from kernelbook.exercises.task import FORMAT, HEADER, Size, Task
from kernelbook.exercises.tasks import TASKS, UnknownExercise, find
from kernelbook.exercises.whole_programs import ProgramExaminer
from kernelbook.measuring.check import check
from kernelbook.measuring.timing import measure
from kernelbook.profiling import Profile, profile
from kernelbook.runtime import Kernel, device, kernel, on_simulator
from kernelbook.sim import KernelFault, Unsupported

#: The most instructions that a warp may run.
STEPS = 100_000


@dataclass(frozen=True)
class Spent:
    counter: str
    used: int
    limit: int


@dataclass(frozen=True)
class Times:
    """What a GPU made of a right kernel: both medians, or else why there are none."""

    device: str
    input: Size
    yours_us: float | None = None
    solution_us: float | None = None
    problem: str | None = None


@dataclass(frozen=True)
class Outcome:
    input: Size
    #: The kind of failure, or None if the answer was right.
    failure: str | None


@dataclass
class Grade:
    file: str
    exercise: str | None = None
    #: The first.
    failure: Failure | None = None
    #: Those before the first failure.
    inputs_passed: int = 0
    budgets: list[Spent] = field(default_factory=list)
    gpu: Times | None = None
    #: All that passed. It is None until grading has ended, and if it could not.
    inputs_right: int | None = None
    inputs_total: int | None = None
    inputs: list[Outcome] = field(default_factory=list)
    hints: int = 0

    def assign(self, task: Task) -> None:
        self.exercise, self.hints = task.name, len(task.hints)
        self.inputs_total = len(task.all_sizes)


def identify(loaded: source.Source, meant: Task | None) -> Task:
    """The exercise that is meant, or else that the file's header names, or else its kernel."""
    header = HEADER.search(loaded.text)
    if header and int(header[2]) != FORMAT:
        raise UnknownExercise(
            f"This file is in format {header[2]}, and this kernelbook reads format {FORMAT}. "
            "Use the version that wrote it, or start the exercise again."
        )
    if meant:
        if header and header[1] != meant.name and meant.name not in loaded.kernels():
            raise UnknownExercise(f"This file is for {header[1]}, and {meant.name} is due.")
        return meant
    if header and header[3]:
        raise UnknownExercise(f"{header[1]} is a teacher's exercise. Name their file with --task.")
    if header:
        return find(header[1])
    named = [name for name in loaded.kernels() if name in TASKS]
    if len(named) != 1:
        raise UnknownExercise(
            "Nothing says which exercise this is. Put back the first line, which has the form "
            f"`// kernelbook exercise: NAME (format {FORMAT})`."
        )
    return TASKS[named[0]]


def grade(
    path: Path,
    meant: Task | None = None,
    *,
    every_input: bool = False,
    save: Callable[[Grade], object] = id,
) -> Grade:
    """Try the exercise's inputs, and then its rules and its budgets.

    It stops at the first failure, unless ``every_input`` is set. ``save`` is given the grade as it
    grows, so that a process which is stopped has not lost what it knew.
    """
    result = Grade(str(path))
    if meant:
        result.assign(meant)
    try:
        loaded = source.load(path)
        task = identify(loaded, meant)
    except OSError as error:
        start = f"`kernelbook exercise start {path.stem}` writes it." * (path.stem in TASKS)
        advice = start if isinstance(error, FileNotFoundError) and not meant else ""
        result.failure = Failure("file", f"It cannot be read: {error.strerror}.", advice)
    except UnknownExercise as error:
        result.failure = Failure("file", str(error))
    except source.CompileError as error:
        result.failure = feedback.of_compiler(error, path.name)
    else:
        result.assign(task)
        try:
            save(result)
            with device.simulator("H100", budget=STEPS):
                _judge(task, path, loaded, result, every_input, save)
        except (OSError, MemoryError, device.Unmet, source.CompileError) as error:
            trouble = feedback.of_machine(str(error) or "It ran out of memory.")
            result.failure = result.failure or trouble
            return result
    result.inputs_right = sum(each.failure is None for each in result.inputs)
    return result


def compile_solution(task: Task) -> None:
    with device.simulator("H100"):
        _examiner(task, task.path("solutions"))


def _examiner(task: Task, path: Path) -> "KernelExaminer | ProgramExaminer":
    return (ProgramExaminer if task.is_program else KernelExaminer)(task, path)


def _judge(
    task: Task,
    path: Path,
    loaded: source.Source,
    result: Grade,
    every_input: bool,
    save: Callable[[Grade], object],
) -> None:
    try:
        examiner = _examiner(task, path)
        for size in task.all_sizes:
            is_heard = size in task.sizes and not result.failure
            with contextlib.redirect_stdout(sys.stdout if is_heard else None):
                failure = examiner.attempt(size)
            result.inputs.append(Outcome(size, failure.kind if failure else None))
            if failure and not result.failure:
                result.failure = examiner.explained(dataclasses.replace(failure, input=size))
            result.inputs_passed += not result.failure
            save(result)
            if failure and not every_input:
                break
        if not result.failure:
            with contextlib.redirect_stdout(None):
                failure = examiner.broken_rule() or _over_budget(task, examiner, result)
            result.failure = failure and examiner.explained(failure)
    except source.CompileError as error:
        if task.has_solution:
            compile_solution(task)  # If that fails too, the machine is at fault.
        file = ProgramExaminer.file_name(path) if task.is_program else loaded.name
        result.failure = result.failure or feedback.of_compiler(error, file, task)
    except Unsupported as error:
        result.failure = result.failure or feedback.of_launch(error, task)


def _over_budget(
    task: Task, examiner: "KernelExaminer | ProgramExaminer", result: Grade
) -> Failure | None:
    failure, size = None, task.sizes[-1]
    for budget in task.budgets:
        if isinstance(examiner, ProgramExaminer):
            raise TypeError("A budget is for a kernel. Give a whole program rules instead")
        used, limit = examiner.counts.totals[budget.counter], budget.at(size)
        result.budgets.append(Spent(budget.counter, used, limit))
        if used > limit and not failure:
            failure = dataclasses.replace(feedback.of_cost(budget, examiner.counts), input=size)
    return failure


class KernelExaminer:
    """Compiles a file's kernel, and tries it."""

    def __init__(self, task: Task, path: Path) -> None:
        self.task, self.path, self.kernel = task, path, kernel(path, task.name)
        #: For the last of the task's sizes.
        self.counts = Profile()

    def attempt(self, size: Size) -> Failure | None:
        task = self.task
        with profile() as counts:
            failure = _attempt(task, size, self.kernel, counts)
        if size in task.sizes:
            self.counts = counts
            if failure is None or failure.kind == "wrong":
                unset = _unset_variable(task, size, self.path)
                failure = unset or failure or _reversed(task, size, self.kernel)
        if failure:  # What it left in a __device__ variable must not cost it the next input.
            on_simulator.forget_modules()
            self.kernel = kernel(self.path, task.name)
        return failure

    def broken_rule(self) -> Failure | None:
        run = self.task.problem(self.task.sizes[0]).run
        submission = Submission(self.path, self.kernel, self.counts.totals, run)
        broken = (rule for rule in (INTEGER_INDEX, *self.task.rules) if rule.is_broken(submission))
        return next(map(feedback.of_rule, broken), None)

    def explained(self, failure: Failure) -> Failure:
        compiled = self.kernel.compiled(ptx_target(device.current().arch))
        warnings = serious_warnings(compiled.log, compiled.source.texts)
        # A fault inside one of the book's helpers is on the line that called it.
        place = rf"\A.*\n(?:  .*\n)+?  called from {re.escape(compiled.source.name)}:(\d+): "
        caller = re.match(place, failure.message)
        is_own = f"\n  {compiled.source.name}:{failure.line}: " in failure.message
        line = int(caller[1]) if caller and not is_own else failure.line
        message = "\n".join([failure.message, *warnings])
        return dataclasses.replace(failure, message=message, line=line)


def _unset_variable(task: Task, size: Size, path: Path) -> Failure | None:
    """The optimizer gives an unset variable any value that suits it, so look without it too."""
    plain = kernel(path, task.name, options=["-G"])
    try:
        with contextlib.redirect_stdout(None), device.simulator(budget=20 * STEPS):
            task.problem(size).run(plain)
    except KernelFault as fault:
        if "no starting value" in str(fault):
            return feedback.of_launch(fault, task)
    except Unsupported:
        pass  # It kept something that the optimizer removes.
    return None


def _reversed(task: Task, size: Size, submitted: Kernel) -> Failure | None:
    """Flags and atomics are no race, but can still make an answer depend on who runs first."""
    settings = dataclasses.replace(device.simulation() or device.Simulation(), reverse=True)
    with device.simulating(settings), profile() as counts, contextlib.redirect_stdout(None):
        failure = _attempt(task, size, submitted, counts)
    note = "It is right when blocks and warps run from first to last, but a GPU promises no order."
    if failure:
        failure.message = f"{note} In reverse:\n{failure.message}"
    return failure


def _attempt(task: Task, size: Size, submitted: Kernel, counts: Profile) -> Failure | None:
    problem = task.problem(size)
    before = problem.out.copy()
    inputs = [(place, array, array.tobytes()) for place, array in problem.inputs()]
    try:
        problem.run(submitted)
    except (KernelFault, Unsupported, TypeError, ValueError) as error:
        return feedback.of_launch(error, task)
    for place, array, original in inputs:
        if array.tobytes() != original:
            return feedback.of_changed_input(task, place, counts)
    try:
        check(problem.out, problem.expected, **problem.tolerance)
    except AssertionError as error:
        return feedback.of_answer(error, task, problem, before, counts)
    # An allowance for each element is about `out` alone.
    tolerance = {key: each for key, each in problem.tolerance.items() if np.ndim(each) == 0}
    for array, expected in problem.also_written:
        try:
            if expected is not None:
                check(array, expected, **({} if array.dtype.kind in "biu" else tolerance))
        except AssertionError as error:
            return feedback.of_other_output(error, task, problem.place(array))
    return None


def time_on_gpu(task: Task, path: Path) -> Times:
    """Check a file and the solution at full size, and time both. This never changes a grade."""
    size = task.gpu_size
    assert size is not None
    times, make = Times(device.current().name, size), functools.cache(lambda: task.problem(size))

    def timed(file: Path) -> float:
        if need := source.load(file).needs(device.current().arch):
            raise Unsupported(f"It needs {need}, and this card is sm_{device.current().arch}.")
        compiled, problem = kernel(file, task.name), make()
        if "vprintf" in compiled.compiled(gpu_target(device.current().arch)).ptx:
            raise ValueError("It calls printf, which would take most of the time.")
        on_gpu = problem.placed(device.array_module().asarray)
        on_gpu.run(compiled)
        check(device.to_host(on_gpu.arrays[id(problem.out)]), problem.expected, **problem.tolerance)
        return measure(lambda: on_gpu.run(compiled)).us

    try:
        solution_us = timed(task.path("solutions"))
        return dataclasses.replace(times, yours_us=timed(path), solution_us=solution_us)
    except (AssertionError, RuntimeError, ValueError, MemoryError, source.CompileError) as error:
        return dataclasses.replace(times, problem=str(error))
