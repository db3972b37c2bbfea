"""``kernelbook run``."""

import contextlib
import os
import signal
import sys
from pathlib import Path
from typing import Any, NoReturn

import click

from kernelbook.book.lessons import Book
from kernelbook.book.progress import console, report
from kernelbook.book.runner import run_lessons
from kernelbook.cli.terminal import conclude, select, timeout_option
from kernelbook.compiler.source import CompileError
from kernelbook.programs import building, running, toolkit
from kernelbook.runtime import device
from kernelbook.sim import CARDS, Unsupported


class _WithArguments(click.Command):
    """Keeps what follows ``--`` apart, which click would add to the selection."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        split = args.index("--") if "--" in args else len(args)
        ctx.meta["arguments"] = args[split + 1 :]
        try:
            return super().parse_args(ctx, args[:split])
        except click.NoSuchOption as error:
            advice = "Give nvcc's options as in --nvcc=-O3, and the program's own after --."
            raise click.UsageError(f"{error.format_message()} {advice}", ctx) from None


@click.command("run", cls=_WithArguments)
@click.argument("selection", nargs=-1, metavar="[FILE.cu|ID|TOPIC]... [-- ARGUMENTS]")
@click.option("--all", "everything", is_flag=True, help="Run every lesson.")
@timeout_option
@click.option("-I", "folders", multiple=True, metavar="FOLDER", help="Look for headers here too.")
@click.option("-D", "macros", multiple=True, metavar="NAME[=VALUE]", help="Define a macro.")
@click.option("--nvcc", "options", multiple=True, metavar="OPTION", help="Give nvcc this option.")
@click.option("--card", type=click.Choice([*CARDS], False), help="Simulate this card.")
@click.option("--profile", is_flag=True, help="Simulate, and count by kernel and line.")
@click.option("--no-checks", is_flag=True, help="Simulate, and let races and unwritten reads pass.")
@click.pass_context
def command(
    ctx: click.Context,
    selection: tuple[str, ...],
    everything: bool,
    timeout: float,
    **for_programs: Any,
) -> None:
    """Run a CUDA program, or lessons.

    It uses the GPU if there is one, and otherwise the simulator. ARGUMENTS are passed to the
    program or the lesson. A lesson's figures are saved in figures/. --all and --timeout are for
    lessons, and the other options for programs.
    """
    if any(name.endswith((*building.SUFFIXES, ".cuh", ".h")) for name in selection):
        if everything or ctx.get_parameter_source("timeout") != click.core.ParameterSource.DEFAULT:
            raise click.UsageError("--all and --timeout are for lessons, and this is a program.")
        _run_program(selection, ctx.meta["arguments"], **for_programs)
    book = Book.locate()
    for name in selection:
        is_lesson = any(name in (each, each.partition("/")[0]) for each in book.lessons)
        if not is_lesson and Path(f"{name}.cu").is_file():
            raise click.UsageError(f"There is no lesson {name}. Did you mean {name}.cu?")
    if any(for_programs.values()):
        raise click.UsageError("That option is for a program: name a file that ends in .cu.")
    if everything == bool(selection):
        raise click.UsageError(
            "Name a .cu file, or lessons or topics such as gemm/sgemm, or else give --all."
        )
    arguments = ctx.meta["arguments"]
    lessons = select(book, selection)
    if arguments and len(lessons) > 1:
        raise click.UsageError("Arguments after -- need a selection of exactly one lesson.")
    runs = run_lessons(
        book, lessons, on_gpu=None, capture=False, arguments=arguments, limit=timeout
    )
    with contextlib.closing(runs):
        if len(selection) == 1 and selection[0] in book.lessons:
            result = next(runs)
            if result.status == "skipped":
                raise SystemExit(result.reason)
            if result.status == "failed" and not {"-h", "--help"} & set(arguments):
                raise click.ClickException(f"{result.lesson.id} failed. {result.reason}")
            return
        results = []
        for number, lesson in enumerate(lessons, 1):
            console.rule(f"{lesson.id} ({number} of {len(lessons)})")
            results.append(next(runs))
            report(results[-1])
    conclude(results)


def _run_program(
    files: tuple[str, ...],
    arguments: list[str],
    folders: tuple[str, ...],
    macros: tuple[str, ...],
    options: tuple[str, ...],
    card: str | None,
    profile: bool,
    no_checks: bool,
) -> NoReturn:
    """Become the program, so that its streams, signals and exit status need no passing on."""
    given = [f"-I{toolkit.literal(folder)}" for folder in folders]
    given += [*(f"-D{toolkit.literal(macro)}" for macro in macros), *options]
    try:
        program = running.from_files(files, given)
    except FileNotFoundError as error:
        advice = " A program's arguments go after --." * (len(files) > 1)
        raise click.UsageError(f"{error}{advice}") from None
    except ValueError as error:
        raise click.UsageError(str(error)) from None
    settings: device.Simulation | None = device.Simulation(device.find_card(card), not no_checks)
    if not (card or profile or no_checks):
        settings = running.simulation()
    try:
        built = program.build(settings)
    except (CompileError, Unsupported) as error:
        raise SystemExit(str(error)) from None
    if built.warnings:
        print(built.warnings, file=sys.stderr, flush=True)
    if settings:
        from kernelbook.programs import host

        host.run(built, program.argv(built, arguments), settings, profile)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and that would be inherited.
    os.execv(built.binary, program.argv(built, arguments))
