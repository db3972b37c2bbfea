"""``kernelbook inspect``."""

import dataclasses
import functools
import re
from collections.abc import Callable, Sequence
from itertools import chain
from pathlib import Path

import click

from kernelbook.cli.terminal import console
from kernelbook.compiler import compilation, compile_advice, environment, inspection, source
from kernelbook.compiler.compilation import Compiled
from kernelbook.runtime import ceil_div, device
from kernelbook.sim.hardware.cards import MULTIPROCESSORS
from kernelbook.sim.hardware.occupancy import blocks_allowed
from kernelbook.support.table import table

DEFAULT_ARCH, DEFAULT_BLOCK = 90, 256
HEADER = (
    *("arch", "registers\na thread", "stack\nbytes", "spill bytes\nstored/loaded"),
    *("shared bytes\na block", "blocks\nan SM", "occupancy", "limited by"),
)
#: The names that may select a kernel: those stated, and guesses for when none of them compiles.
_Choice = tuple[list[str], list[str]]


def _archs(ctx: click.Context, parameter: click.Parameter, given: tuple[str, ...]) -> list[int]:
    known = {str(arch): arch for arch in MULTIPROCESSORS}
    digits = [re.sub(r"^sm_?|\.|a$", "", each) for each in ",".join(given).split(",") if each]
    if given == ("all",):
        return list(MULTIPROCESSORS)
    if not set(digits) <= set(known):
        raise click.BadParameter(f"choose from {', '.join(known)}, or all.")
    driver = None if digits else environment.find_driver()
    own = driver.arch if driver and driver.arch in MULTIPROCESSORS else DEFAULT_ARCH
    return [known[each] for each in dict.fromkeys(digits)] or [own]


@click.command("inspect")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "--arch",
    "archs",
    multiple=True,
    callback=_archs,
    metavar="ARCH",
    help="Such as 80 or sm_120, or all. Repeatable. The default is this GPU's, or else 90.",
)
@click.option(
    "--block",
    type=click.IntRange(1, device.MAX_THREADS_PER_BLOCK),
    metavar="THREADS",
    help=f"The block's size. The default is the kernel's launch bound, or else {DEFAULT_BLOCK}.",
)
@click.option(
    "--shared",
    type=click.IntRange(0),
    default=0,
    metavar="BYTES",
    help="The dynamic shared memory of a block.",
)
@click.option(
    "--kernel",
    "names",
    multiple=True,
    metavar="NAME",
    help="Only this kernel, such as 'copy<float>'. Repeatable.",
)
@click.option("-D", "defines", multiple=True, metavar="NAME[=VALUE]", help="Define a macro.")
@click.option(
    "-I",
    "folders",
    multiple=True,
    type=click.Path(exists=True, file_okay=False, resolve_path=True),
    metavar="FOLDER",
    help="Look for headers here too.",
)
@click.option("--ptx", is_flag=True, help="Show each line of source with its PTX.")
def command(
    file: Path,
    archs: list[int],
    block: int | None,
    shared: int,
    names: tuple[str, ...],
    defines: tuple[str, ...],
    folders: tuple[str, ...],
    ptx: bool,
) -> None:
    """Show what each kernel of FILE takes from a GPU. No GPU is needed."""
    parts = (each.partition("=") for each in defines)
    macros = tuple((name, value if equals else "1") for name, equals, value in parts)
    try:
        loaded = dataclasses.replace(source.load(file), macros=macros)
        able = [arch for arch in archs if not loaded.needs(arch)]
        if able != archs:
            left_out = ", ".join(f"sm_{arch}" for arch in archs if arch not in able)
            click.echo(f"{loaded.name} needs {loaded.needs()}, which rules out {left_out}.\n")
        if not able:
            raise click.ClickException("Choose another architecture with --arch.")
        options = tuple(f"-I{folder}" for folder in folders)

        def build(kernels: Sequence[str]) -> dict[int, Compiled]:
            for_target = functools.partial(compilation.compile_source, loaded, tuple(kernels))
            return {arch: for_target(compilation.gpu_target(arch), options) for arch in able}

        # With no kernel named, an error can only be the file's own.
        whole = build(())[able[0]]
    except source.CompileError as error:
        raise click.ClickException(compile_advice.explained(str(error))) from None
    except OSError as error:
        raise click.ClickException(str(error)) from None
    choices: dict[str, _Choice] = {name: ([name], []) for name in names} or _choices(whole)
    built = _build_each([*dict.fromkeys(chain(*chain(*choices.values())))], build)
    code = {name: result for name, result in built.items() if isinstance(result, dict)}
    missed, broken = 0, False
    for name, (stated, guesses) in choices.items():
        found = [each for each in stated if each in code]
        found = found or [each for each in guesses if each in code][:1]
        for each in found:
            _show(code[each], each, block, shared, ptx)
        errors = [result for each in stated if isinstance(result := built.get(each), str)]
        if errors and not found:
            click.echo(compile_advice.explained(errors[0]) + "\n")
            broken = True
        elif not found:
            click.echo(
                f"{name} does not name one kernel of {loaded.name}, which declares: "
                f"{', '.join(loaded.kernels())}. A template needs its arguments, and a kernel in a "
                "namespace its full name, as in --kernel 'space::copy<float>'.\n"
            )
        missed += not found
    if broken or missed == len(choices) or (names and missed):
        raise click.ClickException(
            "A kernel could not be inspected." if choices else f"{loaded.name} has no kernel."
        )


def _choices(whole: Compiled) -> dict[str, _Choice]:
    """Each kernel, in the file's order."""
    declared, launched = whole.source.kernels(), inspection.instantiations(whole.source)
    choices: dict[str, _Choice] = {name: ([name], []) for name in inspection.kernel_names(whole)}
    for name in (name for name in declared if declared[name].is_template):
        # Its defaults, or else floats for the types that a launch leaves to be deduced.
        counts = range(4 if name in launched else 1)
        guesses = [f"{name}<{', '.join(['float'] * count)}>" for count in counts]
        choices[name] = launched.get(name, []), guesses
    place = {name: index for index, name in enumerate(declared)}
    return dict(sorted(choices.items(), key=lambda each: place.get(each[0].split(":")[-1], -1)))


def _build_each(
    names: list[str], build: Callable[[Sequence[str]], dict[int, Compiled]]
) -> dict[str, dict[int, Compiled] | str]:
    """For each name that selects a kernel, its code or its errors, from few compilations."""
    try:
        return dict.fromkeys(names, build(names)) if names else {}
    except source.CompileError as error:
        log = str(error)
    if len(names) == 1:
        return {} if compilation.is_about_names(log) else {names[0]: log}
    rest = [name for name in names if f"describe(&{name}))" not in log]
    if compilation.is_about_names(log) and rest != names:
        return _build_each(rest, build)
    half = len(names) // 2
    return _build_each(names[:half], build) | _build_each(names[half:], build)


def _show(built: dict[int, Compiled], name: str, block: int | None, shared: int, ptx: bool) -> None:
    archs = list(built)
    used = {arch: inspection.resources(compiled, name) for arch, compiled in built.items()}
    threads = block or used[archs[0]].most_threads or DEFAULT_BLOCK
    parameters = ", ".join(map(str, built[archs[0]].parameters(name)))
    console.print(f"{name}({parameters})", style="bold", soft_wrap=True)
    click.echo(f"With blocks of {threads} threads:\n")
    table(HEADER, [_row(arch, used[arch], threads, shared) for arch in archs])
    click.echo()
    for arch in archs if ptx else ():
        click.echo(f"PTX for sm_{arch}:\n")
        for is_source, text in inspection.annotated_ptx(built[arch], name):
            console.print(text, style="cyan" if is_source else None, soft_wrap=True)
        click.echo()


def _row(arch: int, used: inspection.Resources, threads: int, dynamic: int) -> list[object]:
    warps, shared = MULTIPROCESSORS[arch].threads // 32, used.shared + dynamic
    allowed = blocks_allowed(arch, threads, used.registers, shared)
    if used.most_threads and threads > used.most_threads:
        allowed["launch bounds"] = 0
    blocks = min(allowed.values())
    occupancy = f"{blocks * ceil_div(threads, 32) / warps:.0%}" if blocks else "cannot launch"
    limits = ", ".join(resource for resource, room in allowed.items() if room == blocks)
    spills = f"{used.spill_stores:,}/{used.spill_loads:,}"
    return [f"sm_{arch}", used.registers, used.stack, spills, shared, blocks, occupancy, limits]
