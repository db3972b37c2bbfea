"""Cells as a reader runs them, in a real Jupyter kernel."""

import re
from typing import NamedTuple

import pytest

from kernelbook.compiler import environment, source
from kernelbook.support.processes import child_environment

pytest.importorskip("myst_nb", reason="needs the docs extra")
from bs4 import BeautifulSoup  # noqa: E402
from jupyter_client.manager import start_new_kernel  # noqa: E402

needs_nvcc = pytest.mark.skipif(
    not all(finding.ok for finding in environment.program_findings()), reason="needs nvcc"
)
SCALE = "__global__ void scale(float* x) {\n  x[threadIdx.x] *= FACTOR;\n}"
RUN_SCALE = "x = kb.xp.ones(2, 'float32'); scale(1, 2, (x,)); kb.to_host(x).tolist()"
PROGRAM = r"""#include <cstdio>
__global__ void put(int* x, int n) { x[n] = VALUE; }
int main(int, char** argv) {
  int n = 0, *x;
  if (scanf("%d", &n) != 1) return 3;
  cudaMallocManaged(&x, 8);
  put<<<1, 1>>>(x, n);
  cudaDeviceSynchronize();
  printf("%s %d\n", argv[1], x[1]);
}"""


class Shown(NamedTuple):
    text: str
    html: str
    error: str


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    """Runs a cell, and raises if it fails, unless that is expected."""
    folder = tmp_path_factory.mktemp("a notebook")
    settings = child_environment() | {"IPYTHONDIR": str(folder / "ipython")}
    manager, client = start_new_kernel(cwd=str(folder), env=settings)

    def run(cell, fails=False):
        text, html, error = [], [], []

        def keep(message):
            content, data = message["content"], message["content"].get("data", {})
            text.append(content.get("text") or data.get("text/plain", ""))
            html.append(data.get("text/html", ""))
            error.extend(content.get("traceback", ()))

        reply = client.execute_interactive(cell, output_hook=keep, timeout=240)
        plain = re.sub(r"\x1b\[[\d;]*m", "", "\n".join(error))
        shown = Shown("".join(text).strip(), "".join(html), plain)
        assert (reply["content"]["status"] == "error") == fails, shown
        return shown

    run("import kernelbook as kb; kb.current_device()")
    yield run
    client.stop_channels()
    manager.shutdown_kernel()


@pytest.fixture(scope="module")
def run(bare):
    bare("%load_ext kernelbook")
    return bare


def test_a_fault_shows_its_message_and_the_readers_line_even_without_the_extension(bare):
    bare('f = kb.kernel("__global__ void f(int* x) { x[9] = 1; }", "f")')
    cell = "def mine():\n    f(1, 1, (kb.xp.zeros(2, 'int32'),))\nwith kb.simulator():\n    mine()"
    error = bare(cell, fails=True).error
    assert "KernelFault" in error and "x[9] = 1" in error and "in mine()" in error
    assert ".py" not in error


def test_a_cell_defines_its_kernels_and_defines_them_again_when_edited(run):
    assert run(f"%%cuda -D FACTOR=3\n{SCALE}").text == "Defined scale."
    assert run(RUN_SCALE).text == "[3.0, 3.0]"
    run("factor = 5")
    run(f"%%cuda -DFACTOR={{factor}} --use_fast_math\n// int main() {{}}\n{SCALE}")
    assert run(RUN_SCALE).text == "[5.0, 5.0]"


def test_templates_namespaces_and_kernels_that_are_switched_off(run):
    cell = """%%cuda
    namespace mine { namespace { struct Unused {}; }
    template <class T, int N> __global__ void fill(T* x) { *x = N; }
    __global__ void __launch_bounds__(32) main_loop(int* x) { *x += 1; }
    }
    #if 0
    __global__ void off() {}
    #endif"""
    assert "off is overloaded or switched off" in run(cell).text
    launch = "x = kb.xp.zeros(1, 'int32'); fill['int', 7](1, 1, (x,)); main_loop(1, 1, (x,))"
    assert run(f"{launch}; x.item()").text == "8"
    assert 'as in fill["float", 4]' in run("fill(1, 1, (x,))", fails=True).error


def test_a_template_takes_an_arrays_dtype(run):
    run("%%cuda\ntemplate <class T> __global__ void seven(T* x) { *x = 7; }")
    for dtype, argument in ("float32", "x.dtype"), ("uint32", "kb.xp.uint32"), ("int8", "'int8'"):
        launch = f"x = kb.xp.zeros(1, '{dtype}'); seven[{argument}](1, 1, (x,))"
        assert run(f"{launch}; int(x[0])").text == "7"


def test_running_a_cell_again_starts_its_variables_afresh(run):
    cell = "%%cuda\n__device__ int calls;\n__global__ void tally(int* x) { *x = ++calls; }"
    launch = "x = kb.xp.zeros(1, 'int32'); tally(1, 1, (x,)); x.item()"
    for _ in range(2):
        assert run(cell).text == "Defined tally."
        assert [run(launch).text, run(launch).text] == ["1", "2"]
    assert "own copy" in run(f"{cell}\ntemplate <int N> __global__ void peek() {{}}").text


@pytest.mark.parametrize("opening", ["__global__", "__device__"])
def test_a_compile_error_names_the_line_of_the_cell_and_nothing_else(run, opening):
    error = run(f"%%cuda\n{opening} void broken() {{\n  nonsense = 1;\n}}", fails=True).error
    assert re.match(r'CompileError: \w+\.cu\(3\): error: identifier "nonsense"', error)


def test_a_refusal_hides_our_frames_and_other_errors_keep_theirs(run):
    error = run("kb.check([1.0], [2.0])", fails=True).error
    assert "1 of 1 elements is wrong" in error and "kb.check([1.0]" in error and ".py" not in error
    assert ".py" not in run("from kernelbook import llama; llama.load('absent')", fails=True).error
    assert "arrays.py" in run("kb.ceil_div('a', 2)", fails=True).error
    assert "decoder.py" in run("import json; json.loads('{')", fails=True).error


@pytest.mark.parametrize(
    "line, words",
    [
        ("--profile", "--profile is for a program"),
        ("scale.cu", "'scale.cu' is not an option"),
        ("--card abacus", "invalid choice"),
        ("--stdin 'open", "no closing quotation"),
        ("--function scale", "--function, which needs it"),
        ("--file sgemm/niave.cu", "Did you mean sgemm/naive.cu?"),
        ("--file ../outside.cuh", "has no file"),
        ("--file add/scalar.cu --function absent", "no struct, __global__ or __device__ function"),
    ],
)
def test_a_mistake_in_the_first_line_is_named(run, line, words):
    assert words in run(f"%%cuda {line}\n{SCALE}", fails=True).text


def test_a_profile_shows_as_annotated_source_in_which_text_stays_text(run):
    hostile = "</td><script>alert(1)</script> &amp; $x$"
    run(f"%%cuda -D FACTOR=2\n{SCALE.replace(';', f'; // {hostile}')}")
    shown = run("with kb.profile() as p:\n    scale(1, 32, (kb.xp.ones(32, 'float32'),))\np")
    page = BeautifulSoup(shown.html, "html.parser")
    rows = [[cell.get_text().strip() for cell in row.select("td")] for row in page.select("tr")]
    at = [row[1:] for row in rows].index(["3", f"x[threadIdx.x] *= FACTOR; // {hostile}"])
    assert int(rows[at][0]) > 0 and "global load: 1 request, 4 sectors" in rows[at + 1][2]
    assert ["4", "global_store_sectors"] in rows and not page.select("script")
    assert shown.text == run("p.report()").text


@pytest.mark.parametrize(
    "file, old, new",
    [("add/any_alignment.cu", "p + q", "p * q"), ("common/elementwise.cuh", "f(", "0.5f * f(")],
)
def test_an_edited_file_is_what_a_familys_steps_run(run, file, old, new):
    text, calls = (source.KERNELS / file).read_text(), "[step(x, x).item() for step in steps]"
    run("from kernelbook.kernels import add\nx = kb.xp.ones(1, 'float32')")
    run("steps = [add.STEPS['any_alignment'], *[add.best] * 3]")  # On a GPU, best is replayed.
    assert run(calls).text == str([2.0] * 4)
    run(f"%%cuda --file {file}\n{re.sub(rf'(?<![a-z_]){re.escape(old)}', new, text)}")
    assert run(calls).text == str([1.0] * 4) and (source.KERNELS / file).read_text() == text
    run(f"%%cuda --file {file}\n{text}")
    assert run(calls).text == str([2.0] * 4)


def test_one_function_of_a_header_can_be_edited_again_and_again(run):
    run("%%cuda --file mine.cuh\n__device__ int one() { return 1; }\n__device__ int two() {\n}")
    for value in 4, 6:
        helper = f"__device__ int helper() {{ return {value}; }}"
        part = f"{helper}\n__device__ int two() {{ return helper(); }}"
        run(f"%%cuda --file mine.cuh --function two\n{part}")
        run(f'%%cuda -D FACTOR=one()+two()\n#include "mine.cuh"\n{SCALE}')
        assert run(RUN_SCALE).text == str([1.0 + value] * 2)


def test_a_lesson_that_starts_itself_starts_the_edited_cells(run, small):
    start = 'print(subprocess.check_output([sys.executable, __file__, "child"], text=True))'
    cells = "import subprocess, sys", "WORD = 'old'", "if sys.argv[1:]:\n    print(WORD)"
    small.add("spawn", "\n".join([*cells, f"else:\n    {start}"]))
    run(f"import os; os.environ['KERNELBOOK_ROOT'] = {str(small.root)!r}\n{cells[0]}")
    run("from kernelbook.cli.notebook import prepare\n__file__ = prepare('basics/spawn')")
    assert run(start).text == "old"
    assert run(f"def word():\n    return 'new'\nWORD = word()\n{start}").text == "new"


@needs_nvcc
def test_a_cell_with_main_runs_as_a_program(run):
    run("%%cuda --file value.h\n#define VALUE 42")
    body = f'#include "value.h"\n{PROGRAM}'
    assert run(f"%%cuda --stdin 1 -- 'a word'\n{body}").text == "a word 42"
    assert run(f"%%cuda\n{body}", fails=True).error.strip().endswith("ended with status 3.")
    broken = run("%%cuda\nint main() { nonsense; }", fails=True).error
    assert broken.startswith('CompileError: cell.cu(2): error: identifier "nonsense"')
    fault = run(f"%%cuda --card H100 --stdin 2 -- word\n{body}", fails=True)
    assert "cell.cu:4" in fault.text and "cell.cu:4" not in fault.error and ".py" not in fault.error
