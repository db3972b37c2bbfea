"""Turning each way of failing into what happened, on which line, and what to think about."""

import re
import signal
from dataclasses import dataclass, replace

import numpy as np

from kernelbook.compiler.source import ATTRIBUTE, CompileError, code_only
from kernelbook.exercises.problems import Problem
from kernelbook.exercises.rules import Rule
from kernelbook.exercises.task import Budget, Size, Task
from kernelbook.profiling import Profile
from kernelbook.sim import KernelFault, Unsupported
from kernelbook.sim.checks.counters import Line
from kernelbook.support.processes import Ended

#: The kinds of failure that say nothing about the file.
NO_VERDICT = ("machine", "crash", "timeout")

_UNSUPPORTED = "Grades come from the simulator, and every exercise can be solved with what it runs."
_ENDLESS = (
    "Follow one thread through the loop. What changes on each pass, and does that bring the end "
    "nearer? If it waits for another thread, can that thread ever get there?"
)
_BY_FAULT = {
    "out-of-bounds": (
        "Work out this thread's index by hand, from its blockIdx and threadIdx and the input's "
        "size. Should it touch memory at all? A grid is rounded up to whole blocks, so some "
        "threads have no element, and each array has an end of its own."
    ),
    "misaligned": (
        "An access of 16 bytes needs an address that is a multiple of 16, and likewise for 8 and "
        "4. Each array starts on such an address. How far into it is this access?"
    ),
    "race": (
        "Threads keep no order among themselves. If one is to use what another wrote, or to "
        "overwrite what another reads, what makes it wait? If several update one value, what "
        "stops two of them from starting with the same old value?"
    ),
    "unwritten": (
        "Shared memory starts with whatever was left in it, and a shuffle gets nothing from a lane "
        "that takes no part. Which thread was meant to supply this value, and did a guard stop it?"
    ),
    "barrier": (
        "Every thread that a barrier or a shuffle names has to reach it. Guard the loads and the "
        "stores, and leave the barrier outside the condition."
    ),
    "deadlock": _ENDLESS,
    "budget": _ENDLESS,
}


@dataclass
class Failure:
    #: A ``KernelFault``'s kind, or another of those in the command line's reference.
    kind: str
    message: str
    advice: str = ""
    line: int | None = None
    input: Size | None = None


def _keep_the_kernel(task: Task) -> str:
    return f"The grader makes the launch, so keep the kernel as `__global__ {_signature(task)}`."


def of_launch(error: Exception, task: Task) -> Failure:
    """Why the simulator stopped the kernel, or why it was never launched."""
    if isinstance(error, KernelFault):
        known = {**_BY_FAULT, **task.if_fault}
        advice = known.get(error.kind, "Follow this one thread through the kernel by hand.")
        return Failure(error.kind, str(error), advice, error.line)
    if isinstance(error, Unsupported):
        return Failure("unsupported", str(error), _UNSUPPORTED)
    return Failure("launch", str(error), _keep_the_kernel(task))


def of_compiler(error: CompileError, file: str, task: Task | None = None) -> Failure:
    message = str(error).strip()
    # The compiler's advice on naming a template or a namespace is for whoever makes the launch.
    if task and (absent := re.match(r".* has no kernel '\w+'\. It declares: [^.]*\.", message)):
        return Failure("compile", absent[0], _keep_the_kernel(task))
    place = rf"{re.escape(file)}[(:](\d+)(?:\)|:\d+)"
    first = re.search(rf"{place}: (?:fatal |catastrophic )?error", message)
    advice = "Mend the first error first, since the others often follow from it." if first else ""
    return Failure("compile", message, advice, int(first[1]) if first else None)


def of_machine(reason: str) -> Failure:
    advice = "This is no verdict on the file. Run `kernelbook doctor`, and then grade it again."
    reason = reason.replace(" Run: ", " Run:\n  ")  # An indented line is never wrapped.
    return Failure("machine", f"This machine could not grade it. {reason}", advice)


def of_rule(rule: Rule) -> Failure:
    return Failure("rule", f"The answer is right, but {rule.message}", rule.advice)


def ran_out_of_time(status: int | None) -> bool:
    """It was stopped, or it used up its time on the processor."""
    return status is None or -status == getattr(signal, "SIGPROF", None)


def of_process(ended: Ended, limit: float) -> Failure:
    """Why a process left no grade."""
    if ran_out_of_time(ended.status):
        advice = (
            "The simulator stops a kernel's endless loop by itself. Unless the file has one in its "
            "host code, grade it again with a longer --timeout."
        )
        return Failure("timeout", f"It was still running after {limit:g} s.", advice)
    last_words = ended.errors.decode(errors="replace").strip().rpartition("\n")[2]
    reason = f"Grading stopped with status {ended.status}. {last_words}".strip()
    return replace(of_machine(reason), kind="crash")


def _signature(task: Task) -> str:
    skeleton = task.path("skeletons").read_text(encoding="utf-8")
    found = re.search(rf"\bvoid\s+{task.name}\s*\([^{{;]*", ATTRIBUTE.sub("", code_only(skeleton)))
    return " ".join(found[0].split()) if found else f"void {task.name}(...)"


def _stores(counts: Profile) -> list[Line]:
    rows = sorted(counts.by_line.items())
    return [place for place, row in rows if row["global_store_requests"] or row["global_atomics"]]


def _wrong(lines: list[str], advice: str, counts: Profile) -> Failure:
    stores = _stores(counts)
    quoted = [_quote(each, counts) for each in stores]
    quoted[:0] = ["The kernel writes to global memory at"] if stores else []  # TMA's are unseen.
    return Failure("wrong", "\n".join(lines + quoted), advice, stores[-1][1] if stores else None)


def _parameter(task: Task, place: int) -> str:
    names = re.findall(r"(\w+)(?:\[\w*\])* ?[,)]", _signature(task))
    return names[place] if place < len(names) else f"argument {place + 1}"


def of_other_output(error: AssertionError, task: Task, place: int) -> Failure:
    return Failure("wrong", f"In `{_parameter(task, place)}`, {error}", task.if_wrong)


def of_changed_input(task: Task, place: int, counts: Profile) -> Failure:
    name = _parameter(task, place)
    advice = "The caller still needs its input. Work in registers or in shared memory instead."
    return _wrong([f"The kernel changed `{name}`, which is an input."], advice, counts)


def of_answer(
    error: AssertionError, task: Task, problem: Problem, before: np.ndarray, counts: Profile
) -> Failure:
    if not _stores(counts) and problem.out.tobytes() == before.tobytes():
        return Failure("wrong", "The kernel wrote nothing to global memory.", task.if_wrong)
    bits = f"u{before.itemsize}"  # The poison is NaN, which equals nothing as a float.
    missed = (problem.out.view(bits) == before.view(bits)) & (problem.expected != before)
    lines = [str(error)]
    if missed.any():
        first, last = np.argwhere(missed)[[0, -1]].tolist()
        several = f"{missed.sum():,} elements, from {first} to {last}"
        lines.append(f"The launch made no change to {first if first == last else several}.")
    elif problem.out.dtype.kind == "f" and np.isnan(problem.out).all():
        lines.append("Every element is NaN, as when a variable is not given a starting value.")
    return _wrong(lines, task.if_wrong, counts)


def of_cost(budget: Budget, counts: Profile) -> Failure:
    place = max(sorted(counts.by_line), key=lambda place: counts.by_line[place][budget.counter])
    row, noun = counts.by_line[place], budget.counter.replace("_", " ")
    here, total = row[budget.counter], counts.totals[budget.counter]
    share = f"{'all' if here == total else format(here, ',')} of its {total:,} {noun}"
    requests = re.sub("sectors|wavefronts", "requests", budget.counter)
    if requests != budget.counter:
        share += f" ({here / row[requests]:.3g} a request)"
    message = f"The answer is right, but over budget. The kernel spends {share} at"
    return Failure("slow", f"{message}\n{_quote(place, counts)}", budget.advice, place[1])


def _quote(place: Line, counts: Profile) -> str:
    return f"  {place[0]}:{place[1]}: {counts.source_line(place).strip()}"
