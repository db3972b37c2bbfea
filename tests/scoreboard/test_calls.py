"""``kernelbook bench --calls``, with a clock that each call moves on by a known amount."""

from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
from click.testing import CliRunner

from kernelbook.cli import main
from kernelbook.kernels import add
from kernelbook.scoreboard import calls, peers, sheet


@pytest.fixture
def bench(stand_in_gpu, monkeypatch, tmp_path):
    clock = SimpleNamespace(now=0.0, error=0)

    def best(a, b, out=None):
        clock.now += 4e-6 if out is None else 2e-6
        return np.add(a, b + clock.error, out=out)

    def matmul(a, b, out=None):
        clock.now += 8e-6

    def wait():
        clock.now += 1

    torch = SimpleNamespace(ones=lambda *_, **__: "abc", float16=None, matmul=matmul)
    cuda = SimpleNamespace(Device=lambda: SimpleNamespace(synchronize=wait))
    monkeypatch.setattr(calls, "time", SimpleNamespace(perf_counter=lambda: clock.now))
    monkeypatch.setattr(peers, "torch_with_cuda", lambda: torch)
    monkeypatch.setattr(add.FAMILY, "best", best)
    monkeypatch.setattr(add.FAMILY, "sizes", [16])
    monkeypatch.setattr(np, "cuda", cuda, raising=False)
    monkeypatch.setattr(np, "get_default_memory_pool", mock.Mock(), raising=False)
    monkeypatch.setattr("kernelbook.cli.commands.bench.require", lambda gpu: None)

    def run(*names, error=0):
        clock.error, path = error, tmp_path / "calls.csv"
        result = CliRunner().invoke(main, ["bench", "--calls", *names, "-o", str(path)])
        return result, sheet.read(path, sheet.CALL_COLUMNS) if path.exists() else []

    return run


def test_a_row_is_the_time_of_one_call_without_the_wait_for_the_gpu(bench):
    _, rows = bench("add")
    assert [(row["id"], row["ours_us"], row["peer_us"], row["ratio"]) for row in rows] == [
        ("add", "4.00", "8.00", "2.000"),
        ("add/out", "2.00", "8.00", "4.000"),
    ]


def test_a_wrong_result_or_an_unknown_family_gets_no_row(bench):
    for (result, rows), said in (bench("add", error=1), "FAILED"), (bench("ad"), "no family 'ad'"):
        assert result.exit_code and said in result.output and not rows


@pytest.mark.gpu
def test_the_raw_launch_stands_beside_cupys():
    assert calls.score(calls.LAUNCH)["peer"] == "cupy.RawKernel"
