"""The book's charts: one look, legible on any page and to colour-blind readers."""

import itertools
import math
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kernelbook.runtime import device

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis
    from matplotlib.figure import Figure

#: Okabe and Ito's palette, which colour-blind readers can tell apart.
BLUE, ORANGE, GREEN, RED, PURPLE, SKY, YELLOW = COLORS = (
    *("#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#F0E442"),
)
INK, GREY, PALE = "#1F2933", "#7B8794", "#E4E7EB"
WIDTH_INCHES = 8.0

#: When set, this takes each finished figure in place of the screen. The lesson runner sets it.
sink: Callable[["Figure"], None] | None = None

#: A limit that is this many times everything else in a bar chart would squash the bars.
_FAR = 5
_MARKERS = "osD^vP*X<>"
_LEVEL_STYLES = ((RED, "--"), (GREEN, "-."), (PURPLE, "--"), (ORANGE, "-."))
_STYLE: dict[Any, Any] = {
    "figure.dpi": 130,
    "figure.facecolor": "white",
    "figure.constrained_layout.use": True,
    "figure.titlesize": 11.5,
    "figure.titleweight": "bold",
    "font.size": 10,
    "text.color": INK,
    "axes.edgecolor": GREY,
    "axes.labelcolor": INK,
    "axes.titlesize": 10.5,
    "axes.axisbelow": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "xtick.color": GREY,
    "ytick.color": GREY,
    "xtick.labelcolor": INK,
    "ytick.labelcolor": INK,
    "grid.color": PALE,
    "legend.frameon": False,
    "legend.fontsize": 9,
}
_saved = itertools.count(1)


def figure(rows: int = 1, cols: int = 1, *, height: float = 3.6, **options: Any) -> tuple[Any, Any]:
    """``pyplot.subplots`` in the book's style and at its width. Finish with :func:`show`."""
    from matplotlib import pyplot, rcsetup

    pyplot.rcParams.update(_STYLE)
    pyplot.rcParams["axes.prop_cycle"] = rcsetup.cycler(color=COLORS[:6])
    return pyplot.subplots(rows, cols, figsize=(WIDTH_INCHES, height), **options)


def show() -> None:
    """Show the open figures. Without a display, save them under ``figures/`` and say so."""
    from matplotlib import pyplot

    figures = [pyplot.figure(number) for number in pyplot.get_fignums()]
    for each in figures:
        _fit_text(each)
    has_display = pyplot.get_backend().lower() != "agg"
    if sink is None and has_display:
        pyplot.show()
        return
    for each in figures:
        (sink or _save)(each)
    pyplot.close("all")


def _fit_text(finished: Any) -> None:
    """Wrap long titles, and then move the labels that the finished layout makes collide."""
    for panel in finished, *finished.subfigs:
        for title in panel.texts:
            if title.get_window_extent().width > 0.98 * panel.bbox.width:
                title.set(text=",\non ".join(title.get_text().rsplit(", on ", 1)), wrap=True)
    lined = [axes for axes in finished.axes if axes.lines]
    captions = [(axes, text) for axes in lined for text in axes.texts if text.get_gid() == "bar"]
    ticked = [axes for axes in lined if axes.xaxis.get_gid() == "values"]
    # A picture keeps its shape, so one pass of the layout may leave its labels over the edge.
    if captions or ticked or any(axes.images for axes in finished.axes):
        finished.draw_without_rendering()
    for axes, caption in captions:
        _avoid_lines(axes, caption)
    for axes in ticked:
        _stagger_ticks(axes)


def _avoid_lines(axes: "Axes", caption: Any) -> None:
    """Put a caption inside its bar if a line crosses it outside, and it is clear there."""
    end, outside = axes.transData.transform(caption.xy)[0], caption.get_window_extent()
    reach = outside.x1 - end + outside.height / 4
    levels = [line.get_window_extent().x0 for line in axes.lines]
    crossed = any(end < level < end + reach for level in levels)
    if crossed and not any(end - reach < edge <= end for edge in (axes.bbox.x0, *levels)):
        caption.set(x=-caption.xyann[0], ha="right", color="white", bbox=None)


def _stagger_ticks(axes: "Axes") -> None:
    """Drop each label that would touch its neighbour to a second row, or else leave it out."""
    labels, rows = axes.get_xticklabels(), [-math.inf, -math.inf]
    texts = [label.get_text().strip() for label in labels]
    for i in sorted(range(len(labels)), key=lambda i: labels[i].get_position()[0]):
        box = labels[i].get_window_extent()
        row = next((row for row, taken in enumerate(rows) if box.x0 > taken + 8), None)
        texts[i] = "" if row is None else "\n" * row + texts[i]
        if row is not None:
            rows[row] = box.x1
    if texts != [label.get_text() for label in labels]:
        axes.set_xticks(axes.get_xticks(), texts)


def _save(finished: "Figure") -> None:
    script = Path(sys.argv[0]).stem.lstrip("-") or "figure"
    path = Path("figures", f"{script}_{next(_saved)}.png")
    path.parent.mkdir(exist_ok=True)
    finished.savefig(path)
    print(f"Saved the figure as {path.resolve()}")


def titled(title: str) -> str:
    """Add where the numbers came from: the GPU's name, or the simulator."""
    return f"{title}, on {device.current().name}"


def number(value: float) -> str:
    """Three significant digits or more, and no exponent for everyday sizes."""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _level_lines(
    axes: "Axes", draw: Callable[..., object], levels: Mapping[str, float], far: float = math.inf
) -> None:
    """A limit beyond ``far`` is named in the legend, and not drawn."""
    styles = itertools.cycle(_LEVEL_STYLES)
    for name, level in levels.items():
        label = f"{name}: {number(level)}"
        if "limit" in name and level > far:
            axes.fill([], [], color="none", label=f"{label}, off the chart")
            continue
        color, dashes = (INK, ":") if "limit" in name else next(styles)  # the same in every chart
        draw(level, color=color, linestyle=dashes, linewidth=1.5, label=label)


def _number_log_axis(axis: "Axis", most_ticks: int) -> None:
    """Tick at 1, 2 and 5 where there is room, in plain numbers where they are short."""
    from matplotlib import ticker

    low, high = sorted(axis.get_view_interval())
    if low < 1e-4 or high > 1e6 or (decades := math.log10(high / low)) > most_ticks:
        return
    if decades < 0.8:
        axis.set_major_locator(ticker.MaxNLocator(most_ticks // 2, steps=[1, 2, 5, 10]))
    else:
        fitting = (each for each in ((1, 2, 5), (1, 3)) if len(each) * decades <= most_ticks)
        axis.set_major_locator(ticker.LogLocator(subs=next(fitting, (1,)), numticks=99))
    axis.set_major_formatter("{x:,.10g}")
    axis.set_minor_formatter(ticker.NullFormatter())


def _log_x(axes: "Axes", x: Sequence[float]) -> None:
    """Tick the values themselves, unless they are many, or long and all powers of one base."""
    ticks = sorted({each for each in x if each > 0})
    bases = [b for b in (2, 10) if all(b ** round(math.log(each, b)) == each for each in ticks)]
    axes.set_xscale("log", base=bases[0] if bases else 2)
    is_long = any(each >= 1e5 for each in ticks)
    if len(ticks) <= 12 and not (bases and is_long):
        axes.set_xticks(ticks, [f"{each:,.10g}" if is_long else f"{each:g}" for each in ticks])
        axes.xaxis.set_gid("values")
    axes.set_xticks([], minor=True)


def bars(
    values: Mapping[str, float | None],
    label: str,
    *,
    title: str = "",
    levels: Mapping[str, float] | None = None,
    log: bool = False,
    ax: "Axes | None" = None,
) -> None:
    """Draw a horizontal bar for each name, and show the chart unless ``ax`` is given.

    Args:
        values: The bars, from the top. ``None`` leaves a gap.
        label: The axis, with its unit and which way is better.
        title: The device's name is added to it.
        levels: Lines to draw across the bars, such as a library's speed or a hardware limit.
            One whose name has "limit" in it is only listed if it would squash the bars.
        log: Use a logarithmic axis.
        ax: Axes from :func:`figure` to draw on.
    """
    axes = ax or figure(height=1.4 + 0.32 * len(values))[1]
    drawn = axes.barh(range(len(values)), [value or 0 for value in values.values()], 0.68, log=log)
    texts = ["" if value is None else number(value) for value in values.values()]
    backing = {"facecolor": "white", "edgecolor": "none", "pad": 0.6}
    axes.bar_label(drawn, texts, padding=3, fontsize=9, bbox=backing, gid="bar")
    axes.set_yticks(range(len(values)), list(values))
    axes.set_ylim(len(values) - 0.4, -0.6)
    others = [level for name, level in (levels or {}).items() if "limit" not in name]
    longest = max([*filter(None, values.values()), *others], default=math.inf)
    _level_lines(axes, axes.axvline, levels or {}, math.inf if log else _FAR * longest)
    axes.margins(x=0.16)
    if log:
        _number_log_axis(axes.xaxis, most_ticks=4 if ax else 8)
    axes.grid(axis="x")
    axes.set_xlabel(label)
    if levels:
        axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, borderaxespad=0)
    _finish(axes, title, own_figure=ax is None)


def lines(
    x: Sequence[float],
    series: Mapping[str, Sequence[float | None]],
    xlabel: str,
    ylabel: str,
    *,
    title: str = "",
    levels: Mapping[str, float] | None = None,
    dashed: Sequence[str] = (),
    log: str = "",
    ax: "Axes | None" = None,
) -> None:
    """Draw a line for each series against ``x``, and show the chart unless ``ax`` is given.

    ``log`` is ``"x"``, ``"y"`` or ``"xy"``. The series named in ``dashed`` are the libraries'.
    The other arguments are as for :func:`bars`.
    """
    axes = ax or figure(height=4.0)[1]
    colors, markers = itertools.cycle((*COLORS[:6], GREY)), itertools.cycle(_MARKERS)
    library_colors = itertools.cycle((INK, GREY))
    for name, values in series.items():
        color, dashes = (next(library_colors), "--") if name in dashed else (next(colors), "-")
        y = [float("nan") if value is None else value for value in values]
        axes.plot(x, y, dashes, color=color, marker=next(markers), markersize=4.5, label=name)
    _level_lines(axes, axes.axhline, levels or {})
    if "x" in log:
        _log_x(axes, x)
    if "y" in log and axes.dataLim.y1 > 0:  # There may be no points, if every step failed.
        axes.set_yscale("log")
        _number_log_axis(axes.yaxis, most_ticks=10)
    else:  # Start at zero, but leave the top free for a panel that shares the axis.
        axes.update_datalim([(1, 0)], updatex=False)
        for line in axes.lines:
            line.sticky_edges.y[:] = [0]
        axes.autoscale_view(scalex=False)
    axes.grid()
    axes.set(xlabel=xlabel, ylabel=ylabel)
    if len(series) + len(levels or ()) > 1:
        axes.legend(**({} if ax else {"loc": "upper left", "bbox_to_anchor": (1.01, 1)}))
    _finish(axes, title, own_figure=ax is None)


def images(pictures: Mapping[str, device.Array], *, height: float = 3.0, **options: Any) -> None:
    """Show pictures side by side, each under its name. ``options`` go to ``imshow``."""
    _, row = figure(1, len(pictures), height=height, squeeze=False)
    for axes, (name, picture) in zip(row[0], pictures.items(), strict=True):
        axes.imshow(device.to_host(picture), **{"cmap": "gray", **options})
        axes.set_title(name)
        axes.set_axis_off()
    show()


def _finish(axes: "Axes", title: str, *, own_figure: bool) -> None:
    if not own_figure:
        axes.set_title(title)
        return
    if title:
        axes.figure.suptitle(titled(title))
    show()
