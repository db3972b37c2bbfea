"""``kernelbook bench``."""

import operator
from collections.abc import Callable, Collection, Iterable
from pathlib import Path

import click

from kernelbook import plot
from kernelbook.kernels import family as families
from kernelbook.runtime import Unsupported, device
from kernelbook.runtime.needs import require
from kernelbook.scoreboard import benchmark, calls, models, models_chart, sheet
from kernelbook.scoreboard.workloads import WORKLOADS


@click.command("bench")
@click.argument("selection", nargs=-1)
@click.option(
    "--output",
    "-o",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    help="The CSV file.  [default: scoreboard.csv, models.csv, calls.csv or FAMILY_sweep.csv]",
)
@click.option("--list", "list_only", is_flag=True, help="Print every row's id, and run nothing.")
@click.option("--models", "of_models", is_flag=True, help="Time the shapes of three real networks.")
@click.option("--calls", "of_calls", is_flag=True, help="Time what a warm call costs the host.")
@click.option("--sweep", metavar="FAMILY", help="Time its steps over sizes, to CSV and a chart.")
@click.option("--once", metavar="FAMILY/STEP", help="Run one step once, for a profiler.")
@click.option(
    "--size",
    "sizes",
    multiple=True,
    type=click.IntRange(1, 2**32),
    metavar="N",
    help="A size for --sweep (repeat it) or --once.",
)
def command(
    selection: tuple[str, ...],
    output: Path | None,
    list_only: bool,
    of_models: bool,
    of_calls: bool,
    sweep: str | None,
    once: str | None,
    sizes: tuple[int, ...],
) -> None:
    """Time the book's kernels beside the libraries', on a GPU.

    SELECTION is any number of workloads and families; the default is all. With --sweep it names
    steps, with --calls families or launch, and with --models any of gpt2, llama3_8b and resnet50.

    Each result is checked before it is timed. Each row is saved as it is measured, and the file's
    other rows are kept.
    """
    if sum(map(bool, (of_models, of_calls, sweep, once))) > 1:
        raise click.UsageError("Give only one of --models, --calls, --sweep and --once.")
    if sizes and not (sweep or once):
        raise click.UsageError("--size goes with --sweep or --once; a workload's size is fixed.")
    if list_only:
        listed = (f"{name:<25}{family}" for name, (family, _) in WORKLOADS.items())
        click.echo("\n".join(models.CASES if of_models else calls.names() if of_calls else listed))
        return
    try:
        if once:
            _once(once, sizes)
        elif of_models:
            _models(selection, output or Path("models.csv"))
        elif of_calls:
            _expect_among(selection, [calls.LAUNCH, *families.names()], "family")
            names = [name for name in calls.names() if _chosen(selection, name.partition("/")[0])]
            _measure(names, calls.score, output or Path("calls.csv"), sheet.CALL_COLUMNS)
        elif sweep:
            _sweep(
                _family(sweep, selection), selection, sizes, output or Path(f"{sweep}_sweep.csv")
            )
        else:
            _scoreboard(selection, output or Path("scoreboard.csv"))
    except MemoryError as error:
        raise click.ClickException(f"{error}\nChoose a smaller --size.") from None
    except AssertionError as error:  # a library's result is not the family's
        raise click.ClickException(str(error)) from None


def _expect_among(names: Iterable[str], known: Collection[str], what: str) -> None:
    for name in names:
        if name not in known:
            raise click.UsageError(f"There is no {what} {name!r}. Choose from: {', '.join(known)}")


def _family(name: str, steps: Iterable[str]) -> families.Family:
    _expect_among([name], families.names(), "family")
    _expect_among(steps, [*families.find(name).steps, "best"], "step")
    return families.find(name)


def _existing_rows(path: Path, columns: tuple[str, ...]) -> list[sheet.Row]:
    """Also refuses, before any time is spent, a file that could not or should not be replaced."""
    if not path.parent.is_dir():
        raise click.UsageError(f"The folder {path.parent} does not exist.")
    try:
        return sheet.read(path, columns) if path.exists() else []
    except ValueError as error:
        raise click.UsageError(f"{error}. It is left as it is; choose another --output.") from None


def _scoreboard(selection: tuple[str, ...], output: Path) -> None:
    known = dict.fromkeys([*WORKLOADS, *(family for family, _ in WORKLOADS.values())])
    _expect_among(selection, known, "workload or family")
    names = [name for name, (family, _) in WORKLOADS.items() if _chosen(selection, name, family)]
    _measure(names, benchmark.score, output, sheet.COLUMNS)


def _chosen(selection: tuple[str, ...], *names: str) -> bool:
    return not selection or bool({*names} & {*selection})


def _measure(
    names: list[str], score: Callable[[str], sheet.Row], output: Path, columns: tuple[str, ...]
) -> None:
    """Print and save a row for each name, keeping the file's others."""
    rows = {(row["id"], row["gpu"]): row for row in _existing_rows(output, columns)}
    require(gpu=True)
    xp, failed, width = device.array_module(), [], max(map(len, names)) + 1
    limit = "of limit" * ("limit" in columns)
    click.echo(f"{'':<{width}}{'µs':>9}{limit:>10}{'ratio':>8}  result  fastest peer")
    for name in names:
        try:
            row = score(name)
        except AssertionError as error:
            failed.append(name)
            outcome = f"FAILED: {error}"
        except (Unsupported, MemoryError) as error:
            outcome = f"left out: {error}"
        else:
            rows[name, row["gpu"]] = row
            sheet.write(output, rows.values(), columns)
            share = f"{float(row['share_of_limit']):.0%}" if "limit" in row else ""
            standing = "  no peer is installed"
            if "peer" in row:
                standing = f"{row['ratio']:>8}  {sheet.verdict(row):<8}{row['peer']}"
            outcome = f"{float(row['ours_us']):>9.1f}{share:>10}{standing}"
        click.echo(f"{name:<{width}}{outcome}")
        xp.get_default_memory_pool().free_all_blocks()
    if failed:
        raise click.ClickException(f"These gave a wrong result: {', '.join(failed)}")
    click.echo(f"The rows are in {output}")


def _chart_beside(output: Path) -> Path:
    if output.suffix.lower() == ".png":
        raise click.UsageError("--output names the CSV file; the chart is saved beside it.")
    return output.with_suffix(".png")


def _models(selection: tuple[str, ...], output: Path) -> None:
    _expect_among(selection, dict.fromkeys(case.model for case in models.CASES.values()), "model")
    names = [name for name, case in models.CASES.items() if _chosen(selection, case.model)]
    chart = _chart_beside(output)
    _measure(names, lambda name: models.score(models.CASES[name]), output, sheet.MODEL_COLUMNS)
    rows = _existing_rows(output, sheet.MODEL_COLUMNS)
    own = [row for row in rows if row["gpu"] == device.current().name]
    plot.sink = lambda figure: figure.savefig(chart)
    models_chart.draw(own)
    plot.show()
    click.echo("\n".join([*models_chart.summary(own), f"The chart is {chart}"]))


def _sweep(
    family: families.Family, steps: tuple[str, ...], sizes: tuple[int, ...], output: Path
) -> None:
    chart = _chart_beside(output)
    key = operator.itemgetter("family", "step", "size", "gpu")
    saved = {key(row): row for row in _existing_rows(output, sheet.SWEEP_COLUMNS)}
    require(gpu=True)
    values, rows = sorted(set(sizes or family.sizes)), []
    for row in benchmark.sweep(family, values, steps or [*family.steps, "best"]):
        rows.append(row)
        saved[key(row)] = row
        sheet.write(output, saved.values(), sheet.SWEEP_COLUMNS)
        outcome = f"{row['rate']} {row['unit']}" if "rate" in row else row["status"]
        click.echo(f"{row['size']:>10}  {row['step']:<24}{outcome}")

    timed = [row for row in rows if "rate" in row]
    rates = {(row["step"], int(row["size"])): float(row["rate"]) for row in timed}
    names = {step: family.label(step) if step in family.steps else step for step, _ in rates}
    series = {name: [rates.get((step, size)) for size in values] for step, name in names.items()}
    plot.sink = lambda figure: figure.savefig(chart)
    plot.lines(
        values,
        series,
        "size",
        f"{timed[0]['unit'] if timed else 'rate'} (higher is better)",
        title=family.name,
        dashed=[row["step"] for row in rows if row["status"] == "peer"],
        log="x",
    )
    click.echo(f"The rows are in {output}, and the chart is {chart}")
    if failed := [f"{row['step']} at {row['size']}" for row in rows if row["status"] == "failed"]:
        raise click.ClickException(f"These gave a wrong result: {', '.join(failed)}")


def _once(target: str, sizes: tuple[int, ...]) -> None:
    name, _, step = target.partition("/")
    family = _family(name, [step])
    require(gpu=True)
    size = sizes[-1] if sizes else family.sizes[-1]
    args, cuda = family.inputs(*family.shape_of(size)), device.array_module().cuda
    cuda.runtime.profilerStart()  # `ncu --profile-from-start off` then skips making the inputs
    try:
        family.select(step)[step](*args)
    except (Unsupported, ValueError) as error:
        raise click.ClickException(str(error)) from None
    cuda.Device().synchronize()
    cuda.runtime.profilerStop()
    click.echo(f"Ran {target} once, at size {size}.")
