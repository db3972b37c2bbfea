"""A teacher's own exercise, which here is the one on the teacher's page, and grading a class."""

import csv
import io
import json
import re
import signal
import sys
from dataclasses import asdict
from pathlib import Path

import pytest
from click.testing import CliRunner

from kernelbook.cli import main
from kernelbook.exercises import (
    Problem,
    blank,
    isolation,
    normal,
    reports,
    task_file,
    wide,
    write_it,
)
from kernelbook.exercises.grader import Grade, grade
from kernelbook.exercises.tasks import TASKS
from kernelbook.support import processes

PAGE = (Path(__file__).parents[2] / "docs/reference/teaching.md").read_text(encoding="utf-8")
HOMEWORK = re.search(r"(?s)%%writefile homework.py\n(.*?)```", PAGE)[1]
TASK = "--task", "homework.py"
MAKE = "    x, out = normal(random, rows, cols), blank(rows, cols)\n"


@pytest.fixture
def exercise(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KERNELBOOK_BACKEND", "sim")
    Path("homework.py").write_text(HOMEWORK)
    return lambda *arguments: CliRunner().invoke(main, ["exercise", *arguments])


def rewrite(old, new):
    assert old in HOMEWORK
    Path("homework.py").write_text(HOMEWORK.replace(old, new))


def test_a_class_is_graded_in_order_with_partial_credit(exercise):
    rewrite(MAKE, f"    print('making')\n{MAKE}")
    assert "check --task homework.py mirror.cu" in exercise("start", *TASK).stdout
    right = exercise("solution", *TASK).stdout
    Path("right.cu").write_text(right)
    Path("unguarded.cu").write_text(right.replace("if (row < rows) ", ""))
    Path("other.cu").write_text(TASKS["saxpy"].text("solutions"))
    result = exercise("check", *TASK, "--json", "right.cu", "other.cu", "unguarded.cu", "mirror")
    report = json.loads(result.stdout)
    keys = "file", "exercise", "passed", "inputs_passed", "inputs_right", "inputs_total", "printed"
    assert (result.exit_code, report["format"]) == (1, 1)
    assert [tuple(map(entry.get, keys)) for entry in report["grades"]] == [
        ("right.cu", "mirror", True, 5, 5, 5, ""),
        ("other.cu", "mirror", False, 0, 0, 5, ""),
        ("unguarded.cu", "mirror", False, 1, 3, 5, ""),
        ("mirror.cu", "mirror", False, 0, 0, 5, ""),
    ]
    assert report["grades"][3]["failure"]["advice"] == "Which column does column 0 come from?"
    assert "--task" in grade(Path("right.cu")).failure.message


def test_the_pinned_exercise_reaches_the_gradebook(exercise):
    Path("=1+1.cu").write_text(TASKS["saxpy"].text("solutions"))
    result = exercise("check", "--exercise", "transpose", "--csv", "=1+1.cu")
    (row,) = csv.DictReader(io.StringIO(result.stdout_bytes.decode("utf-8-sig")))
    assert [*row.values()][:4] == ["'=1+1.cu", "transpose", "failed", "0"]


def test_a_students_copy_has_hints_and_no_solution(exercise):
    rewrite("solution=SOLUTION", "solution=None")
    assert "cols - 1 - col" in exercise("hint", *TASK, "2").stdout
    assert "withholds" in exercise("solution", *TASK).output
    assert task_file.vet(Path("homework.py")).name == "mirror"


MISTAKES = [
    ("def mirror(random, rows, cols):", "def mirror(random, rows, cols)", "SyntaxError"),
    ("import kernelbook as kb", "raise SystemExit(0)", "SystemExit"),
    (MAKE, f"    1 / (cols - 256)\n{MAKE}", "rows = 300, cols = 256"),
    ("x[:, ::-1]", "x[::-1]", "`expected` is wrong"),
    ("x[:, ::-1]", "x.ravel()", "shape"),
    ("[(x, out, rows, cols)]", "(x, out, rows, cols)", "a tuple for each launch"),
    ("(x, out, rows, cols)]", "(x, out, rows)]", "Its solution fails"),
    ("], out, expected", "], out.copy(), expected", "the very array"),
    ("::-1])", "::-1], tolerance={'tol': 1})", "'tol'"),
    ("return Problem", "Problem", "must return a Problem"),
    ('"global_load_sectors"', '"load_sectors"', "no counter 'load_sectors'"),
    ("lambda rows, cols", "lambda n", "TypeError"),
    ("sectors(rows * cols)", "1", "The budget is 1 "),
    ("if (row < rows) ", "", "Out-of-bounds"),
    ("int row =", "int row", "does not compile"),
    ("skeleton=SKELETON", "skeleton=SOLUTION", "skeleton passes"),
    ("solution=SOLUTION,", "", "go together"),
    ("(1, 1), ", "1, ", "the size 1"),
    ("hints=[", "hint=[", "'hint'"),
    ("(1, 1), ", "(1, 1e3), ", "whole numbers, and not (1, 1000.0)"),
    ("[(300, 256)]", "300", "large_sizes must be a list"),
    ("hints=[", "if_fault='Look again.', hints=[", "if_fault must be a dict"),
    ("::-1])", "::-1], tolerance=1e-3)", "tolerance must be a dict"),
    ("::-1])", "::-1], also_written=[x])", "also_written needs a pair"),
    ("::-1])", "::-1], also_written=[(x.copy(), x)])", "the very array"),
    ("::-1])", "::-1], also_written=[(x, x.ravel())])", "also_written has shape"),
    ("sectors(rows * cols)", "None", "must return a number, and not None"),
    ("int rows, int cols) {\n  // Your", "int rows) {\n  // Your", "skeleton does not take"),
    ('SKELETON = r"""', 'SKELETON = "__global__ void flip() {}"\n"""', "declares flip"),
    ("@write_it(", "from kernelbook.exercises import *\n@make_it_fast(", "right but slow"),
    ("@write_it(", "dict(", "no exercise"),
    ("::-1])\n", "::-1])\nb = write_it(title='', sizes=[1])(lambda r, n: 0)", "2 exercises"),
    ("normal(random,", "normal(type(random)(type(random.bit_generator)()),", "other data"),
    ("blank(rows, cols)\n", "globals().setdefault(f'{cols}', blank(rows, cols))\n", "same output"),
]


@pytest.mark.parametrize(("old", "new", "said"), MISTAKES, ids=[each[2] for each in MISTAKES])
def test_a_mistake_in_the_task_file_is_the_teachers(exercise, old, new, said):
    rewrite(old, new)
    with pytest.raises(task_file.TeachersMistake, match=re.escape(said)) as caught:
        task_file.vet(Path("homework.py"))
    assert "grader.py" not in str(caught.value)


@pytest.mark.parametrize("skeleton", ["'// Write mirror.'", "SKELETON.replace('// Your', '???')"])
def test_a_skeleton_may_have_no_kernel_or_a_gap_that_does_not_compile(exercise, skeleton):
    rewrite("skeleton=SKELETON", f"skeleton={skeleton}")
    assert task_file.vet(Path("homework.py")).name == "mirror"


def test_a_second_output_is_judged_within_rounding(tmp_path):
    head = "__global__ void thirds(const float* x, float* out, float* more)"

    @write_it(title="", sizes=[64], skeleton=f"{head} {{}}", solution=None)
    def thirds(random, n):
        x, out, more = normal(random, n), blank(n), blank(n)
        return Problem(1, n, [(x, out, more)], out, x, also_written=[(more, wide(x) / 3)])

    def failure(third):
        body = f"int i = threadIdx.x; out[i] = x[i]; more[i] = {third};"
        (tmp_path / "a.cu").write_text(f"{head} {{ {body} }}")
        return grade(tmp_path / "a.cu", thirds).failure

    assert failure("x[i] / 3") is None and failure("x[i] * (1.f / 3)") is None
    assert "`more`" in failure("x[i] * 0.333f").message


def test_it_is_reported_once_and_nobody_is_graded(exercise):
    rewrite(MAKE, f"    1 / 0\n{MAKE}")
    result = exercise("check", *TASK, "--csv", "a.cu", "b.cu")
    assert (result.exit_code, result.stdout) == (2, "")
    assert result.stderr.count("ZeroDivisionError") == 1 and "no student's" in result.stderr


@pytest.mark.parametrize(
    ("text", "name", "printed"),
    [
        ("josé.cu", "josé.cu", "'josé.cu"),
        ("./a.cu", "./a.cu", "'./a.cu"),
        *((each, f"'{each}", f"'{each}") for each in ("=A1.cu", "+1.cu", "-1.cu", "@a.cu", " =1")),
        *((each, f"'{each}", f"'{each}") for each in ("007", "1e5", "MAR-1", "TRUE", '"a",b')),
        ("a;=1\n@b\t-c.cu", "a;'=1\n'@b\t'-c.cu", "'a;'=1\n'@b\t'-c.cu"),
        ("a\0\r\udce9.cu", "a\ufffd\ufffd\ufffd.cu", "'a\ufffd\ufffd\ufffd.cu"),
    ],
)
def test_a_students_text_stays_text(text, name, printed):
    entry = asdict(Grade(text)) | {"passed": False, "graded": False, "printed": text}
    entry["failure"] = {"kind": "runtime", "message": text}
    (row,) = csv.DictReader(io.StringIO(reports.as_csv([entry]).decode("utf-8-sig")))
    assert (row["file"], row["printed"], row["message"]) == (name, printed, printed)
    assert (row["verdict"], row["inputs_right"]) == ("not graded", "")


def test_a_failure_stands_when_time_runs_out_after_it(exercise, monkeypatch):
    cut_short = asdict(Grade("a.cu", "saxpy")) | {"failure": {"kind": "wrong"}}
    monkeypatch.setattr(
        isolation, "_apart", lambda *_: (cut_short, processes.Ended(None, b"", b""))
    )
    (entry,) = isolation.grade_all(["a.cu"], None, 1)
    assert (entry["graded"], entry["failure"]["kind"], entry["inputs_right"]) == (
        True,
        "wrong",
        None,
    )


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no timer of processor time")
def test_the_limit_is_on_work_and_not_on_waiting():
    script = """import time
from kernelbook.exercises import worker
worker.restrain(0.1)
time.sleep(0.3)
print("waited", flush=True)
while True: pass"""
    ended = processes.run([sys.executable, "-c", script], 60)
    assert (ended.output, ended.status) == (b"waited\n", -signal.SIGPROF)
