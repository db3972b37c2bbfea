"""The whole book in a browser. KERNELBOOK_SITE names the folder that `make html` has built."""

import os
from pathlib import Path

import pytest

import kernelbook as kb
from kernelbook.book.lessons import Book

from .browser import CUT_OFF, PHONE

SITE = Path(os.environ.get("KERNELBOOK_SITE", ""))
pytestmark = pytest.mark.skipif(not SITE.name, reason="needs KERNELBOOK_SITE=_build/html")
LESSONS = Book.locate().lessons

#: A search, and the lesson or the page that must be among its first three results.
TEACHES = {
    "SGEMM": "gemm/sgemm",
    "gemv": "gemm/gemv",
    "coalescing": "memory/coalescing",
    "softmax": "reductions/softmax",
    "__syncthreads()": "memory/shared_memory",
    "flash attention": "transformers/attention",
    "rms norm": "transformers/small_kernels",
    "wgmma": "tensor_cores/hopper",
    "bank conflict": "memory/bank_conflicts",
    "KV cache": "transformers/decoding",
    "out of bounds": "basics/debugging",
    "add<<<1, 32>>>": "programs/first_program",
    "quantisation": "tensor_cores/quantization",
    # These are no lesson's keywords.
    "__shfl_down_sync": "course/14_reductions",
    "cudaStreamWaitEvent": "programs/streams",
    "cudaMallocPitch": "basics/device_memory",
    "cudaGraphLaunch": "streams/graphs",
    "__constant__": "memory/read_only_data",
    "%%cuda": "reference/notebooks",
    "kernelbook run": "reference/command_line",
    "kernelbook exercise": "reference/command_line",
    "GQA": "transformers/decoding",
    "PDL": "transformers/fast_generation",
    "--task": "reference/command_line",
    "KERNELBOOK_BACKEND": "reference/command_line",
    "cudaOccupancyMaxActiveBlocksPerMultiprocessor": "tuning/occupancy",
    "__managed__": "streams/unified_memory",
    "butterfly": "reductions/sum",
    "how to transpose a matrix": "memory/transpose",
}
DEFINES = {
    "warp": "glossary.html#term-warp",
    "What is a warp?": "glossary.html#term-warp",
    "Sectors": "glossary.html#term-sector",
    "TMA": "glossary.html#term-TMA",
    "GQA": "glossary.html#term-grouped-query-attention",
    "线程束": "glossary.html#term-warp",
    "kb.plot.bars": "api.html#kernelbook.plot.bars",
    "sgemm.best": "api.html#kernelbook.kernels.sgemm.best",
    "tensor_map": "api.html#kernelbook.tensor_map",
    **{f"kb.{name}": f"api.html#kernelbook.{name}" for name in ("check", "compare", "kernel")},
}


def page(name):
    lesson = LESSONS.get(name)
    return f"lessons/{lesson.topic}/{lesson.path.stem}.html" if lesson else f"{name}.html"


def test_a_search_finds_the_page_that_teaches_it(browse):
    browser = browse(SITE)
    for query, name in TEACHES.items():
        assert page(name) in [each.partition("#")[0] for each in browser.search(query)[:3]], query
    for query, place in DEFINES.items():
        assert browser.search(query)[0] == f"reference/{place}", query


def test_every_subject_and_every_name_of_the_helper_is_found(browse):
    browser = browse(SITE)
    browser.search("warp")

    def first_three(query):
        found = browser.value(f"Search._performSearch(...Search._parseQuery({query!r}))")
        return [f"{each[0]}.html" for each in found[-3:]]

    missed = [name for name, each in LESSONS.items() if page(name) not in first_three(each.subject)]
    missed += [name for name in kb.__all__ if "reference/api.html" not in first_three(f"kb.{name}")]
    assert not missed


def test_nothing_is_cut_off_on_a_phone(browse):
    browser, cut = browse(SITE), {}
    for path in sorted(SITE.glob("**/*.html")):
        browser.open(name := path.relative_to(SITE).as_posix(), PHONE)
        cut[name] = browser.value(CUT_OFF)
    assert len(cut) > len(LESSONS) and not {name: each for name, each in cut.items() if each}


def test_a_lesson_leads_back_to_its_chapter_and_on_to_its_exercises(browse):
    browser = browse(SITE)
    browser.open(page("memory/transpose"))
    assert browser.each(".in-course a")[0] == "chapter 13, Shared memory"
    browser.click("#exercises li a")
    browser.wait_for("location.hash === '#exercise-transpose'")
