"""A small book in a real browser: its search, a ladder, a phone's width, figures, the explorer."""

import dataclasses

from kernelbook.book.records import Store
from kernelbook.book.runner import run_lessons

from .browser import CUT_OFF, PHONE
from .test_site import build

INDEX = """
# Front

```{glossary}
warp
  线程束

  A group of 32 threads. They run together.
```

```{eval-rst}
.. autofunction:: kernelbook.check
```

```{toctree}
lessons/index
course/90_first
```
"""
CHAPTER = """
# First

A chapter that mentions a maximum, a warp, `kb.check` and `atomicCAS`.

```{access-explorer} t
```

```{access-explorer} 3 * t
```

```{lessons} reductions/the_largest_of_a_very_long_list
```
"""
LADDER = """
import kernelbook as kb
from kernelbook.kernels.reduce_max import FAMILY

# %%
# 1. Shuffles
# -----------
# .. ladder-step:: reduce_max/shuffle
#
# 2. Swaps
# --------
# ``atomicCAS`` swaps until it is maximized. Try ``atomicCAS`` again until ``atomicCAS`` succeeds.
#
# .. ladder-step:: reduce_max/compare_and_swap

steps = FAMILY.select("shuffle", "compare_and_swap")
kb.compare(steps, lambda: FAMILY.inputs(33), **FAMILY.problem)
print("A message that is too long for a phone, and that was wrapped when\\n  it was printed.")
kb.table(["step", *(f"a column\\nnumber {n}" for n in range(8))], [["wide", *range(8)]])
"""
PAGE = "lessons/reductions/01_the_largest_of_a_very_long_list.html"


def check_search(browser):
    assert browser.search("maximum")[0] == PAGE
    assert "found" in browser.each(".search-summary")[0]
    assert browser.search("atomicCAS()")[:2] == [f"{PAGE}#swaps", "course/90_first.html"]
    assert browser.search("kb.check")[0] == "index.html#kernelbook.check"
    for query in "warps", "what is a warp?", "线程束":
        assert browser.search(query)[0] == "index.html#term-warp"
    assert browser.search("线程束")[1] == "course/90_first.html"
    for query in "swapsNobodyWrote", "__swaps__", "maximised":
        assert browser.search(query)[0].startswith(PAGE)
    assert PAGE in browser.search("huffle")  # Sphinx's own search takes parts of words.
    for query in "constructor", "<img src=x onerror=fail()>", "?!":
        assert browser.search(query) == []


def check_lesson(browser):
    browser.open(PAGE)
    assert browser.each(".current-page .subject") == ["Maximum"]
    assert browser.each(".in-course") == ["In the course: chapter 90, First."]
    assert browser.each(".step-title")[1] == "Step 2 compare_and_swap 4.00× the speed of step 1"
    browser.click(".ladder-step summary")
    assert any("atomicCAS" in line for line in browser.each(".ladder-step .gi"))
    assert "\n2. compare_and_swap " in browser.each(".lesson-output")[0]
    assert not browser.each(".refitted")


def check_phone(browser):
    browser.open(PAGE, PHONE)
    assert browser.value(CUT_OFF) == []
    cells = browser.each(".stacked td", "[e.dataset.heading, e.innerText]")
    assert cells[-9:] == [["step", "wide"], *([f"a column number {n}", str(n)] for n in range(8))]
    assert "wrapped when it was printed." in browser.each(".lesson-output")[1]
    browser.click(".ladder-step summary")
    assert set(browser.each(".ladder-step pre", "e.scrollWidth - e.clientWidth")) == {0}
    browser.click(".figure-frame img")
    assert browser.each(".enlarged[open] img", "e.clientWidth")[0] > 2 * PHONE[0]
    browser.click(".enlarged button")
    assert not browser.each(".enlarged[open]")
    browser.open("lessons/index.html", PHONE)
    assert browser.value(CUT_OFF) == [] and "Maximum" in browser.each(".card-subject")


def check_explorer(browser):
    browser.open("course/90_first.html")
    browser.click("[name=expression]")
    browser.send("Input.insertText", text=" & 7 % 4 + 1")
    browser.click("[name=width][value='8']")
    before = browser.each(".explorer")
    address = browser.value("location.href").removeprefix(f"{browser.address}/")
    browser.click(".card a")
    browser.wait_for("document.querySelector('.lesson-panel')")
    browser.value("history.back()")
    browser.wait_for("document.querySelector('.explorer form')")
    assert browser.each(".explorer") == before
    browser.open(address)
    assert browser.each("[name=expression]", "e.value") == ["t & 7 % 4 + 1", "3 * t"]
    assert browser.each(".explorer") == before
    browser.open("course/90_first.html?index=%3Cimg%3E&width=5")
    assert browser.each("[name=width]:checked", "e.value") == ["4", "4"]
    assert browser.each(".explorer-message")[0] and not browser.each(".explorer img")


def test_a_reader_can_find_it_and_read_it_anywhere(small, browse):
    small.write("docs/index.md", INDEX)
    small.write("docs/course/90_first.md", CHAPTER)
    small.add("aside", "# %%\n# A maximum in passing.\n\nprint(1)")
    lesson = small.add("the_largest_of_a_very_long_list", LADDER, topic="reductions")
    small.edit(lesson.path, "An introduction.\n", "An introduction.\n\nKeywords: Maximum; max\n")
    (result,) = run_lessons(small.book, [lesson], on_gpu=False)
    (counted,) = result.run.comparisons
    timed = dataclasses.replace(counted, times=dict(zip(counted.steps, (8.0, 2.0), strict=True)))
    record = dataclasses.replace(result.run, on_gpu=True, comparisons=[timed])
    Store.records(small.book).save(lesson, record, result.figures)
    built = build(small)
    assert built.returncode == 0, built.stdout
    browser = browse(small.root / "_build/html")
    for check in check_search, check_lesson, check_phone, check_explorer:
        check(browser)
