"""``kernelbook exercise``."""

import contextlib
import shlex
import textwrap
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import click
from rich.table import Column, Table
from rich.text import Text

from kernelbook.cli.terminal import console, time_limit
from kernelbook.compiler import environment
from kernelbook.exercises import isolation, reports, task_file
from kernelbook.exercises.task import Task, described
from kernelbook.exercises.tasks import TASKS, UnknownExercise, find

TIME_LIMIT = 60.0
PRINTED_LINES = 20
COLOURS = {"passed": "bold green", "failed": "bold red", "not graded": "bold yellow"}

name_argument = click.argument("name", required=False)
task_option = click.option(
    "--task",
    "own",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    metavar="FILE.py",
    help="A teacher's own exercise, in place of one of the book's.",
)


@contextlib.contextmanager
def _teachers(own: Path) -> Iterator[None]:
    try:
        yield
    except task_file.TeachersMistake as mistake:
        opening = (
            f"The task file {click.format_filename(own)} has a mistake, which is no student's."
        )
        click.echo(f"{opening}\n{mistake}", err=True)
        raise SystemExit(2) from None


def _task(name: str | None, own: Path | None = None) -> Task:
    name = name and name.removesuffix(".cu")
    if own:
        with _teachers(own):
            task = task_file.load(own)
        if name not in (None, task.name):
            raise click.UsageError(f"The exercise in {own} is {task.name}, and not {name}.")
        return task
    if name is None:
        raise click.UsageError("Name an exercise. `kernelbook exercise list` shows them all.")
    try:
        return find(name)
    except UnknownExercise as error:
        raise click.UsageError(str(error)) from None


def _line(verb: str, subject: str, own: Path | None) -> str:
    """A command for the reader to type."""
    option = ["--task", click.format_filename(own)] if own else []
    return shlex.join(["kernelbook", "exercise", verb, *option, subject])


@click.group("exercise")
def command() -> None:
    """Practise on exercises, or grade a class. No GPU is needed."""


@command.command("list")
def list_exercises() -> None:
    """List the exercises, in the order of the course."""
    name = Column("Exercise", style="bold", no_wrap=True)
    table = Table(name, Column("Chapter", justify="right"), "Kind", "Title", box=None)
    for task in TASKS.values():
        table.add_row(task.name, str(task.chapter), task.kind, task.title)
    if not console.is_terminal:
        console.width = 250  # One line an exercise, for grep.
    console.print(table)


@command.command()
@name_argument
@task_option
def start(name: str | None, own: Path | None) -> None:
    """Write NAME.cu into the current folder. It never overwrites a file."""
    task = _task(name, own)
    path = Path(f"{task.name}.cu")
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(task.text("skeletons"))
    except FileExistsError:
        raise click.ClickException(f"{path} exists. To start again, rename or delete it.") from None
    except OSError as error:
        raise click.ClickException(f"{path} cannot be written: {error.strerror}.") from None
    click.echo(f"Wrote {path}, which opens with the task. Edit it, and then run")
    click.echo(f"    {_line('check', str(path), own)}")


@command.command()
@name_argument
@click.argument("number", type=click.IntRange(1), required=False)
@task_option
def hint(name: str | None, number: int | None, own: Path | None) -> None:
    """Print the first hint, or the one with that NUMBER. Each gives away more."""
    if own and name and name.isdecimal() and number is None:
        number, name = int(name), None
    task, number = _task(name, own), number or 1
    if number > (count := len(task.hints)):
        raise click.ClickException(f"{task.name} has {count or 'no'} hint{'s' * (count != 1)}.")
    click.echo(textwrap.fill(f"Hint {number} of {count}: {task.hints[number - 1]}", _width()))
    if number < count:
        click.echo(f"For the next: {_line('hint', task.name, own)} {number + 1}")


@command.command()
@name_argument
@task_option
def solution(name: str | None, own: Path | None) -> None:
    """Print the solution."""
    if not (task := _task(name, own)).has_solution:
        raise click.ClickException(f"{own} withholds its solution.")
    click.echo(task.text("solutions"), nl=False)


@command.command()
@click.argument("files", nargs=-1, metavar="FILE...")
@task_option
@click.option("--exercise", "pinned", metavar="NAME", help="Grade every file as this exercise.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON document, for a class.")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV, for a gradebook.")
@click.option(
    "--jobs",
    "-j",
    type=click.IntRange(1),
    metavar="N",
    help="Grade at most this many files at once. The default is one for each core.",
)
@time_limit(TIME_LIMIT, "Give up on a file that takes more of the processor's time than this.")
def check(
    files: tuple[str, ...],
    own: Path | None,
    pinned: str | None,
    as_json: bool,
    as_csv: bool,
    jobs: int | None,
    timeout: float,
) -> None:
    """Grade files, and exit 0 only if all of them pass. With only --task, check that file.

    Each is graded in a process of its own. This is no sandbox: a file is compiled and run with
    your permissions, and on your GPU if you have one.
    """
    if own and pinned is not None:
        raise click.UsageError("Give --task or --exercise: each says which exercise is meant.")
    if as_json and as_csv:
        raise click.UsageError("Give --json or --csv, since either is the whole of the output.")
    if not files and (not own or as_json or as_csv):
        raise click.UsageError("Name the files to grade.")
    meant = own or (None if pinned is None else _task(pinned).name)
    if not (compiler := environment.nvrtc_finding()).ok:
        raise click.ClickException(str(compiler))
    names = [*TASKS]
    if own:
        with _teachers(own):
            name, has_solution = isolation.vet_apart(own, timeout)
        names = [name]
        if not files:
            solved = "passes" if has_solution else "is withheld"
            click.echo(f"{name} is ready to set: its solution {solved}, and its skeleton fails.")
    paths = [_file(given, names) for given in files]
    entries = []
    with contextlib.closing(isolation.grade_all(paths, meant, timeout, jobs)) as graded:
        for entry in graded:
            entries.append(entry)
            if not (as_json or as_csv):
                _show(entry, own)
    passed = sum(entry["passed"] for entry in entries)
    if as_json:
        click.echo(reports.as_json(entries))
    elif as_csv:
        click.echo(reports.as_csv(entries), nl=False)
    elif len(files) > 1:
        console.print(f"{passed} of {len(files)} passed.")
    if passed < len(files):
        raise SystemExit(1)


def _file(given: str, exercises: list[str]) -> str:
    """An exercise's name stands for the file that ``start`` writes."""
    is_name = given in exercises and (Path(f"{given}.cu").exists() or not Path(given).is_file())
    return f"{given}.cu" if is_name else given


def _width() -> int:
    return min(console.width, 98) - 2


def _show(entry: Mapping[str, Any], own: Path | None) -> None:
    verdict, name = reports.verdict(entry), click.format_filename(entry["file"])
    exercise = f" ({entry['exercise']})" if entry["exercise"] else ""
    console.print(Text.assemble((f"{verdict}  ", COLOURS[verdict]), name, exercise), soft_wrap=True)
    for paragraph in filter(None, _paragraphs(entry, own)):
        for line in paragraph.splitlines():
            # An indented line quotes code or output, which must keep its shape.
            shaped = line if line.startswith(" ") else textwrap.fill(line, _width())
            console.print(textwrap.indent(shaped, "  "), soft_wrap=True)
        console.print()


def _paragraphs(entry: Mapping[str, Any], own: Path | None) -> list[str]:
    failure, gpu, printed = entry["failure"], entry["gpu"], entry["printed"]
    if failure is None:
        parts = [f"The answer is right on all {entry['inputs_passed']} inputs, with no faults."]
    else:
        where = f"Input: {described(failure['input'])}\n" if failure["input"] else ""
        parts = [where + failure["message"]]
    parts.append("\n".join(map(_spent, entry["budgets"])))
    if failure and entry["inputs"] and entry["graded"]:
        parts.append(_credit(entry))
    if failure and failure["advice"]:
        is_about_code = entry["graded"] and failure["kind"] != "file"
        parts.append("To think about: " * is_about_code + failure["advice"])
    if failure and entry["graded"] and entry["hints"] and failure["kind"] != "file":
        parts.append(f"There are hints:\n  {_line('hint', entry['exercise'], own)}")
    if gpu:
        outcome = (
            f"it was not timed, which leaves the grade as it is. {gpu['problem']}"
            if gpu["problem"] is not None
            else f"yours takes {gpu['yours_us']:,.1f} µs, and ours {gpu['solution_us']:,.1f} µs."
        )
        parts.append(f"On {gpu['device']} with {described(gpu['input'])}, {outcome}")
    if printed:
        lines = printed.splitlines()[:PRINTED_LINES]
        parts.append("\n  ".join(["The start of what it printed:", *lines]))
    return parts


def _credit(entry: Mapping[str, Any]) -> str:
    if entry["inputs_right"] is None:
        return "Grading stopped before every input was tried. A longer --timeout may count them."
    return f"It is right on {entry['inputs_right']} of {entry['inputs_total']} inputs."


def _spent(spent: Mapping[str, Any]) -> str:
    standing = "over" if spent["used"] > spent["limit"] else "within"
    noun = spent["counter"].replace("_", " ").capitalize()
    return f"{noun}: {spent['used']:,}, {standing} the budget of {spent['limit']:,}."
