import runpy
from pathlib import Path

from kernelbook.scoreboard import sheet
from kernelbook.scoreboard.workloads import WORKLOADS

ROOT = Path(__file__).parents[2]


def test_the_readme_has_the_scoreboards_figures():
    headlines = runpy.run_path(str(ROOT / "conf/headlines.py"))["headlines"]
    assert headlines() in (ROOT / "README.md").read_text(encoding="utf-8")


def test_the_scoreboard_has_every_workload_once():
    rows = sheet.read(ROOT / "docs/records/scoreboard.csv")
    assert sorted(row["id"] for row in rows) == sorted(WORKLOADS)
