import itertools

import numpy as np
import pytest

import kernelbook as kb


@pytest.fixture
def shown(monkeypatch):
    """A function that gives the axes of the last figure shown, as they are drawn."""
    figures = []
    monkeypatch.setattr(kb.plot, "sink", figures.append)

    def last():
        figures[-1].draw_without_rendering()
        return figures[-1].axes[0]

    return last


def ticks(axis):
    low, high = axis.get_view_interval()
    labels = zip(axis.get_majorticklocs(), axis.get_majorticklabels(), strict=True)
    assert not any(label.get_text() for label in axis.get_minorticklabels())
    return [label.get_text().strip() for at, label in labels if low <= at <= high]


def assert_within_the_figure(axes):
    drawn, whole = axes.figure.get_tightbbox(), axes.figure.bbox_inches
    assert whole.contains(*drawn.min)
    assert whole.contains(*drawn.max)


@pytest.mark.parametrize("log", [False, True])
def test_a_caption_stays_at_the_end_of_its_bar_and_clear_of_the_levels(log, shown):
    values = {"slow": 416, "absent": None, "near": 2754, "past": 3200}
    kb.plot.bars(values, "GB/s", levels={"library": 2856, "measured limit": 3137}, log=log)
    axes = shown()
    captions = [text for text in axes.texts if text.get_text()]
    assert [each.get_text() for each in captions] == ["416", "2,754", "3,200"]
    for caption, value in zip(captions, (416, 2754, 3200), strict=True):
        box, end = caption.get_window_extent(), axes.transData.transform((value, 0))[0]
        assert abs((box.x1 if value == 2754 else box.x0) - end) < 10
        assert not any(box.containsx(line.get_window_extent().x0) for line in axes.lines)


def test_a_far_limit_is_listed_and_does_not_squash_the_bars(shown):
    kb.plot.bars({"a": 12.6, "b": 49.9}, "", levels={"cuBLAS": 39.4, "measured limit": 920})
    axes = shown()
    assert axes.get_xlim()[1] < 100
    legend = [text.get_text() for text in axes.get_legend().get_texts()]
    assert legend == ["cuBLAS: 39.4", "measured limit: 920, off the chart"]


@pytest.mark.parametrize(
    ("y", "expected"),
    [
        ([0.16, 13], ["0.2", "0.5", "1", "2", "5", "10"]),
        ([180, 2200], ["200", "500", "1,000", "2,000"]),
        ([1, 5000], ["1", "3", "10", "30", "100", "300", "1,000", "3,000"]),
        ([110, 190], ["120", "140", "160", "180"]),
    ],
)
def test_a_logarithmic_axis_has_plain_numbers(y, expected, shown):
    kb.plot.lines([1, 2], {"": y}, "", "", log="y")
    assert ticks(shown().yaxis) == expected


@pytest.mark.parametrize(
    ("x", "expected"),
    [
        ([1000, 8000, 50257, 128256], ["1,000", "8,000", "50,257", "128,256"]),
        ([256, 4096, 4097, 8192], ["256", "4096", "4097", "8192"]),
        ([10**n for n in range(3, 7)], [rf"$\mathdefault{{10^{{{n}}}}}$" for n in range(3, 7)]),
    ],
)
def test_a_sweep_is_ticked_at_its_values_and_no_labels_collide(x, expected, shown):
    kb.plot.lines(x, {"": x}, "", "", log="x")
    axes = shown()
    assert ticks(axes.xaxis) == expected
    glyphs = [(label.get_window_extent(), label.get_text()) for label in axes.get_xticklabels()]
    for (a, first), (b, second) in itertools.combinations(glyphs, 2):
        assert not a.overlaps(b) or first.count("\n") != second.count("\n")


@pytest.mark.parametrize("y", [[None, None], [0, 0]])
def test_a_logarithmic_chart_with_nothing_to_show_is_still_drawn(y, shown):
    kb.plot.lines([4, 8], {"": y}, "", "", log="xy")
    assert ticks(shown().xaxis) == ["4", "8"]


def test_panels_that_share_an_axis_start_at_zero_and_show_every_point(shown):
    _, (left, right) = kb.plot.figure(1, 2, sharey=True)
    kb.plot.lines([1, 2], {"": [5, 6]}, "", "", ax=left)
    kb.plot.lines([1, 2], {"": [5, 60]}, "", "", ax=right)
    kb.plot.show()
    bottom, top = shown().get_ylim()
    assert bottom == 0
    assert top > 60


def test_a_long_title_is_wrapped(shown):
    kb.plot.bars({"a": 1}, "", title="A title that goes on " * 6)
    assert_within_the_figure(shown())


def test_the_names_of_pictures_are_not_cut_off(shown):
    kb.plot.images({name: np.eye(8) for name in ("the picture", "b", "c")}, height=2.8)
    assert_within_the_figure(shown())
