"""The directives of the scoreboard's page: the reference runs, from their CSV files."""

import base64
import io

from docutils import nodes
from matplotlib import pyplot

from extensions._markup import BookDirective, Cell, box, figures_table, line, page_link, span
from extensions._site import look_up, site
from kernelbook.kernels.family import find
from kernelbook.scoreboard import calls, generation, models_chart, sheet
from kernelbook.scoreboard.workloads import WORKLOADS

HEADINGS = ("Workload", "Ratio", "Ours", "Of limit", "Fastest library")


def _lesson(family: str) -> str:
    return generation.LESSON if family == "llama" else find(family).lesson


def _cells(row: sheet.Row, lesson: str) -> list[Cell]:
    share, ratio, rate = row["share_of_limit"], float(row["ratio"]), float(row["rate"])
    meter = nodes.raw("", f'<meter value="{share}"></meter>', format="html")
    return [
        (page_link(lesson, row["id"]), row["inputs"]),
        (f"{ratio:.3f}", span(f"verdict-{sheet.verdict(row)}", sheet.verdict(row))),
        (
            f"{rate:,.{0 if rate >= 100 else 1}f} {row['unit']}",
            f"{float(row['ours_us']):,.0f} µs ± {float(row['ours_spread']):.1%}",
        ),
        (f"{float(share):.0%}", meter) if share else ("no limit", ""),
        (row["peer"], f"{float(row['peer_us']):,.0f} µs ± {float(row['peer_spread']):.1%}"),
    ]


def _recorded(directive: BookDirective, file: str, columns: tuple[str, ...]) -> list[sheet.Row]:
    path = site().book.root / "docs" / "records" / file
    directive.env.note_dependency(str(path))
    return [row for row in sheet.read(path, columns) if row["ratio"]] if path.exists() else []


def _origin(rows: list[sheet.Row]) -> str:
    software: dict[str, list[str]] = {}
    for row in rows:
        software.setdefault(f"{row['gpu']} on {row['date']}", []).extend(row["software"].split(";"))
    runs = (f"{run} ({', '.join(dict.fromkeys(used))})" for run, used in software.items())
    return f"Measured on {' and '.join(runs)}."


class ModelShapes(BookDirective):
    def build(self) -> list[nodes.Node]:
        if not (rows := _recorded(self, "models.csv", sheet.MODEL_COLUMNS)):
            return [line("", "The models' shapes have not been measured.")]
        png, summary = io.BytesIO(), " ".join(models_chart.summary(rows))
        figure = models_chart.draw(rows)
        figure.savefig(png, format="png")
        pyplot.close(figure)
        uri = f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"
        chart = nodes.image(uri=uri, alt="The ratio at each shape of three models")
        return [box("figure-frame", chart), line("", f"{summary} {_origin(rows)}")]


class CallTimes(BookDirective):
    def build(self) -> list[nodes.Node]:
        if not (rows := _recorded(self, "calls.csv", sheet.CALL_COLUMNS)):
            return [line("", "The calls have not been measured.")]
        cells: dict[str, list[Cell]] = {}
        for row in sorted(rows, key=lambda row: (row["id"] != calls.LAUNCH, row["id"])):
            name = row["id"].removesuffix("/out")
            ours, theirs = (f"{float(row[each]):.1f} µs" for each in ("ours_us", "peer_us"))
            cells.setdefault(name, [(name, "")]).append((ours, f"{row['peer']}: {theirs}"))
        table = ([*row, ("", "")][:3] for row in cells.values())
        return [line("", _origin(rows)), figures_table(("Call", "Host time", "With out="), table)]


class Scoreboard(BookDirective):
    def build(self) -> list[nodes.Node]:
        if not (rows := _recorded(self, "scoreboard.csv", sheet.COLUMNS)):
            return [line("", "The scoreboard has not been measured.")]
        rows.sort(key=lambda row: [*WORKLOADS].index(row["id"]))  # The file has new ones last.
        summary = f"Of {len(rows)} rows, {sheet.tally(rows)}. {_origin(rows)}"
        lessons = (look_up(self, _lesson(WORKLOADS[row["id"]][0])).docname for row in rows)
        return [line("", summary), figures_table(HEADINGS, map(_cells, rows, lessons))]
