import csv
import ctypes
import shutil
import tracemalloc
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from click.testing import CliRunner

import kernelbook as kb
from kernelbook.cli import main
from kernelbook.kernels import family as families
from kernelbook.kernels import fp8_gemm, hgemm
from kernelbook.scoreboard import benchmark, cub, models, models_chart, peers, sheet
from kernelbook.scoreboard.workloads import WORKLOADS

RELEASED = Path(__file__).parents[1] / "released/scoreboard.csv"


def bench(*args):
    return CliRunner().invoke(main, ["bench", *map(str, args)])


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["sgem"], "no workload or family 'sgem'"),
        (["--sweep", "nope"], "no family 'nope'"),
        (["--sweep", "sgemm", "fast"], "no step 'fast'"),
        (["--once", "sgemm"], "Choose from: naive"),
        (["--models", "gpt3"], "no model 'gpt3'"),
        (["--models", "--sweep", "add"], "only one of"),
        (["--size", "3"], "--size goes with"),
        (["-o", "no/such/folder.csv"], "does not exist"),
    ],
)
def test_a_mistake_is_named(args, message):
    result = bench(*args)
    assert (result.exit_code, message in result.output) == (2, True)


def test_someone_elses_file_is_left_alone(tmp_path):
    path = tmp_path / "marks.csv"
    path.write_text("name,mark\nA,1\n")
    assert bench("add", "-o", path).exit_code == 2
    assert path.read_text() == "name,mark\nA,1\n"


def test_a_sheet_saved_by_a_spreadsheet_reads_the_same(tmp_path):
    path = tmp_path / "scoreboard.csv"
    sheet.write(path, [{"id": "add", "inputs": "float32 1,024×2"}])
    clean = sheet.read(path)
    path.write_text(path.read_text("utf-8") + ",,\n  \n", encoding="utf-8-sig", newline="\r\n")
    assert sheet.read(path) == clean


@pytest.mark.parametrize(
    ("old", "new", "encoding", "cause"),
    [
        ("", "", "cp1252", "is not UTF-8"),
        ("", "", "utf-16", "is not UTF-8"),
        (",", ";", "utf-8", "not separated by commas"),
        ("format", "format,notes", "utf-8", "unknown columns: 'notes'"),
        (",ratio", "", "utf-8", "lacks columns: 'ratio'"),
        (",ratio", ",ratio,ratio", "utf-8", "repeats a column"),
        ("add", '"' + "x" * 2**18, "utf-8", "field limit"),
    ],
    ids=["Windows", "UTF-16", "semicolons", "extra", "missing", "twice", "open quote"],
)
def test_a_sheet_that_would_lose_something_is_left_alone(tmp_path, old, new, encoding, cause):
    path = tmp_path / "scoreboard.csv"
    sheet.write(path, [{"id": "add", "inputs": "float32 1,024×2"}])
    saved = path.read_text("utf-8").replace(old, new).encode(encoding)
    path.write_bytes(saved)
    result = bench("add", "-o", path)
    assert (result.exit_code, cause in result.output, path.read_bytes()) == (2, True, saved)


def test_a_sheets_columns_may_be_in_any_order(tmp_path):
    path = tmp_path / "scoreboard.csv"
    sheet.write(path, [{"id": "add", "gpu": "mine"}], sheet.COLUMNS[::-1])
    assert [(row["id"], row["gpu"]) for row in sheet.read(path)] == [("add", "mine")]


def test_the_simulator_writes_no_scoreboard(tmp_path):
    with kb.simulator():
        result = bench("add", "-o", tmp_path / "out.csv")
    assert "needs an NVIDIA GPU" in result.output
    assert not list(tmp_path.iterdir())


@pytest.mark.gpu
def test_rows_are_added_in_parts_and_a_wrong_result_gets_none(tmp_path, monkeypatch):
    monkeypatch.setattr("kernelbook.scoreboard.peers.torch_with_cuda", lambda: None)
    for name in ("add", "transpose"):
        monkeypatch.setitem(WORKLOADS, name, (name, (1000, 1000)))
    monkeypatch.delitem(WORKLOADS, "transpose_wide")
    path = tmp_path / "out.csv"
    assert [bench(name, "-o", path).exit_code for name in ("add", "transpose")] == [0, 0]
    rows = sheet.read(path)
    assert [row["id"] for row in rows] == ["add", "transpose"]
    for row in rows:
        expected = float(row["peer_us"]) / float(row["ours_us"])
        assert float(row["ratio"]) == pytest.approx(expected, rel=0.01)

    monkeypatch.setattr(families.find("add"), "best", lambda a, b, out: None)
    with pytest.raises(AssertionError):
        benchmark.score("add")
    assert (bench("add", "-o", path).exit_code, sheet.read(path)) == (1, rows)


@pytest.mark.gpu
def test_sweep_and_once(tmp_path, monkeypatch):
    monkeypatch.setattr("kernelbook.scoreboard.peers.torch_with_cuda", lambda: None)
    monkeypatch.setattr(kb.plot, "sink", None)
    path = tmp_path / "out.csv"
    assert (
        bench("--sweep", "sgemm", "naive", "--size", 65, "--size", 128, "-o", path).exit_code == 0
    )
    rows = csv.DictReader(path.read_text().splitlines())
    assert [row["status"] for row in rows] == ["ok", "peer"] * 2
    assert path.with_suffix(".png").exists()
    assert "Ran sgemm/naive once" in bench("--once", "sgemm/naive", "--size", 65).output


@pytest.mark.parametrize(
    "name",
    [
        name
        for name, (of, _) in WORKLOADS.items()
        # A radix sort moves its keys back and forth between two arrays.
        if of not in ("llama", "sort") and families.find(of).bytes_moved
    ],
)
def test_a_memory_bound_best_needs_a_tenth_of_its_input_as_workspace_at_most(name, monkeypatch):
    # Nothing is launched and no array is touched, so the full sizes cost no time or memory.
    monkeypatch.setattr(kb.Kernel, "__call__", lambda *_, **__: None)
    family, shape = families.find(WORKLOADS[name][0]), WORKLOADS[name][1]
    unset = {
        "normals": lambda *shapes, dtype="f4": [np.empty(each, dtype) for each in shapes],
        "random_bytes": np.empty,
    }
    for maker in unset.keys() & family.inputs.__globals__.keys():
        monkeypatch.setitem(family.inputs.__globals__, maker, unset[maker])
    with kb.simulator():
        best, args = family.best, family.inputs(*shape)
        out = best(*args)
        tracemalloc.start()
        best(*args, out=out)
        _, workspace = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert workspace <= max(getattr(each, "nbytes", 0) for each in args) / 10


@pytest.fixture
def numpy_product(stand_in_gpu, monkeypatch):
    """The hgemm family, with one step and one peer that need no GPU."""

    def best(a, b, out):
        out[...] = a.astype("float32") @ b.astype("float32")

    monkeypatch.setattr(hgemm.FAMILY, "best", best)
    monkeypatch.setattr(hgemm.FAMILY, "library", {"vendor": lambda a, b, out: a @ b})
    monkeypatch.setattr(peers, "torch_with_cuda", lambda: None)
    return hgemm.FAMILY


def test_a_row_stands_beside_the_limit_of_its_own_arithmetic(numpy_product, monkeypatch):
    monkeypatch.setattr("kernelbook.measuring.speed.tensor_ceiling", lambda dtype: 4.0)
    monkeypatch.setattr("kernelbook.measuring.ceilings.fp32_ceiling", lambda: 2.0)
    monkeypatch.setattr(benchmark, "memory_ceiling", lambda: 1000.0)
    for dtype, share in ("float16", "0.250"), ("float32", "0.500"):
        monkeypatch.setitem(WORKLOADS, "small", ("hgemm", (100, 100, 100, dtype)))
        row = benchmark.score("small")
        assert (row["rate"], row["unit"], row["share_of_limit"]) == ("1.0", "TFLOP/s", share)


def test_a_row_of_float8_bytes_stands_beside_the_limit_of_float8(stand_in_gpu, monkeypatch):
    limits = {fp8_gemm.E4M3: 4.0}
    monkeypatch.setattr("kernelbook.measuring.speed.tensor_ceiling", limits.get)
    monkeypatch.setattr(benchmark, "memory_ceiling", lambda: 1000.0)
    with kb.simulator():
        trial = fp8_gemm.FAMILY.trial(fp8_gemm.FAMILY.inputs(64, 64, 64))
    assert trial.args[0].dtype == "uint8"
    assert benchmark._bounding(fp8_gemm.FAMILY, trial)[1] == 4.0


def test_a_product_that_memory_bounds_stands_beside_that_limit(numpy_product, monkeypatch):
    monkeypatch.setattr("kernelbook.measuring.speed.tensor_ceiling", lambda dtype: 4.0)
    for module in "kernelbook.measuring.ceilings", "kernelbook.scoreboard.benchmark":
        monkeypatch.setattr(f"{module}.memory_ceiling", lambda: 60.0)
    monkeypatch.setitem(WORKLOADS, "small", ("hgemm", (100, 100, 100)))
    row = benchmark.score("small")
    assert (row["rate"], row["unit"], row["share_of_limit"]) == ("30.0", "GB/s", "0.500")


def test_a_sweep_runs_on_a_card_whose_limit_cannot_be_measured(numpy_product, monkeypatch):
    def before_ampere(dtype):
        raise kb.Unsupported("the tensor cores' limit is measured on a GPU of sm_80")

    monkeypatch.setattr("kernelbook.measuring.speed.tensor_ceiling", before_ampere)
    rows = benchmark.sweep(numpy_product, [100], ["best"])
    assert [(row["status"], row["rate"]) for row in rows] == [("ok", "1.00"), ("peer", "1.00")]


@pytest.mark.parametrize(
    ("target", "error", "said"),
    [
        (["--sweep", "hgemm"], MemoryError("Out of memory"), "smaller --size"),
        (["--once", "hgemm/best"], MemoryError("Out of memory"), "smaller --size"),
        (["--sweep", "hgemm"], AssertionError("cuBLAS does not compute"), "cuBLAS does not"),
    ],
)
def test_a_size_that_cannot_be_measured_ends_in_a_sentence(
    numpy_product, monkeypatch, tmp_path, target, error, said
):
    def fail(*_, **__):
        raise error

    monkeypatch.setattr("kernelbook.cli.commands.bench.require", lambda gpu: None)
    monkeypatch.setattr(hgemm, "normals", fail)
    result = bench(*target, "--size", 2**20, "-o", tmp_path / "out.csv")
    assert result.exit_code == 1 and said in result.output


@pytest.mark.parametrize(
    ("ratio", "ours", "theirs", "verdict"),
    [
        ("1.011", "0.0100", "0.0020", "win"),
        ("1.010", "0.0100", "0.0020", "tie"),
        ("0.995", "0.0010", "0.0060", "tie"),
        ("0.989", "0.0032", "0.0033", "loss"),
    ],
)
def test_a_difference_inside_the_spread_is_a_tie(ratio, ours, theirs, verdict):
    assert sheet.verdict({"ratio": ratio, "ours_spread": ours, "peer_spread": theirs}) == verdict


@pytest.fixture
def small_row(numpy_product, monkeypatch):
    monkeypatch.setattr(benchmark, "memory_ceiling", lambda: 1000.0)
    monkeypatch.setattr("kernelbook.cli.commands.bench.require", lambda gpu: None)
    monkeypatch.setattr("kernelbook.measuring.speed.tensor_ceiling", lambda dtype: 4.0)
    monkeypatch.setattr(np, "get_default_memory_pool", mock.Mock(), raising=False)
    monkeypatch.setitem(WORKLOADS, "small", ("hgemm", (100, 100, 100)))


def test_a_new_file_and_the_command_state_no_targets(small_row, tmp_path):
    output = bench("small", "-o", tmp_path / "new.csv").output
    assert "1.000  tie     vendor" in output
    text = output.replace(str(tmp_path), "") + (tmp_path / "new.csv").read_text("utf-8")
    assert "floor" not in text and "goal" not in text


def test_a_file_in_format_1_loses_nothing_when_a_row_is_added(small_row, tmp_path):
    path = shutil.copy(RELEASED, tmp_path / "old.csv")
    assert bench("small", "-o", path).exit_code == 0
    *kept, added = sheet.read(path)
    assert kept == list(csv.DictReader(RELEASED.read_text("utf-8").splitlines()))
    assert (added["id"], added["floor"], added["format"]) == ("small", "", "2")


def test_a_sweep_keeps_the_rows_that_it_does_not_measure_again(small_row, tmp_path, monkeypatch):
    monkeypatch.setattr(kb.plot, "sink", None)
    path, other = tmp_path / "sweep.csv", {"family": "hgemm", "step": "best", "size": "8"}
    sheet.write(path, [other | {"gpu": "Another"}], sheet.SWEEP_COLUMNS)
    for size in 8, 16, 8:
        assert bench("--sweep", "hgemm", "best", "--size", size, "-o", path).exit_code == 0
    rows = (row for row in sheet.read(path, sheet.SWEEP_COLUMNS) if row["step"] == "best")
    kept = [(row["gpu"], row["size"]) for row in rows]
    assert kept == [("Another", "8"), ("This Card", "8"), ("This Card", "16")]


def test_a_row_names_the_dtype_of_the_first_array(small_row, numpy_product, monkeypatch):
    scaled = families.Family(
        lambda alpha, x: families.elementwise(x=x),
        inputs=lambda n: (2.0, *families.normals((n,))),
        reference=lambda alpha, x: alpha * x,
        examples=[],
        lesson="",
        bytes_moved=lambda alpha, x: 2 * x.nbytes,
    )
    scaled.best = lambda alpha, x, out: np.multiply(alpha, x, out=out)
    monkeypatch.setattr("kernelbook.measuring.ceilings.memory_ceiling", lambda: 1000.0)
    monkeypatch.setattr(benchmark, "find", lambda name: scaled)
    monkeypatch.setitem(WORKLOADS, "small", ("scaled", (100,)))
    assert benchmark.score("small")["inputs"] == "float32 100"


def test_a_peer_that_cannot_run_is_left_out_and_a_wrong_one_is_an_error(numpy_product, capsys):
    def missing(a, b, out):
        raise RuntimeError("no kernel for this card")

    trial = numpy_product.trial(numpy_product.inputs(8, 8, 8))
    numpy_product.library["old"] = missing
    assert list(peers.peers(numpy_product, trial)) == ["vendor"]
    assert "old is left out: no kernel for this card" in capsys.readouterr().err
    numpy_product.library["other"] = lambda a, b, out: a + b
    with pytest.raises(AssertionError, match="other does not compute the same"):
        peers.peers(numpy_product, trial)


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_a_routine_of_cub_builds():
    library = cub.build(families.find("histogram").in_cub, "uint8", "int32", 80)
    assert hasattr(ctypes.CDLL(str(library)), "run")


@pytest.fixture
def small_model(small_row, monkeypatch):
    def best(a, b, out=None):
        out = np.empty((len(a), b.shape[1]), a.dtype) if out is None else out
        out[...] = a.astype("float32") @ b.astype("float32")
        return out

    case = models.Case("gpt2", "MLP up", 30, "bfloat16", "hgemm", (30, 40, 8, kb.bfloat16, True))
    monkeypatch.setattr(models, "CASES", {case.id: case})
    monkeypatch.setattr(hgemm.FAMILY, "best", best)
    return best


def test_models_are_saved_summed_up_and_drawn(small_model, tmp_path):
    path = tmp_path / "models.csv"
    assert (
        "Over 1 products, the ratio's geometric mean is 1.00"
        in bench("--models", "-o", path).output
    )
    [row] = sheet.read(path, sheet.MODEL_COLUMNS)
    assert (row["layer"], row["batch"], row["peer"]) == ("MLP up", "30", "vendor")
    assert path.with_suffix(".png").exists()


@pytest.mark.parametrize("mistake", ["one is not written", "a tile is wrong"])
def test_a_models_shape_with_a_wrong_result_gets_no_row(
    small_model, mistake, tmp_path, monkeypatch
):
    def wrong(a, b, out=None):
        held = None if out is None else out[2, 3]
        out = small_model(a, b, out)
        if mistake == "a tile is wrong":
            out[8:16, 8:16] *= 2
        elif held is not None:
            out[2, 3] = held
        return out

    monkeypatch.setattr(hgemm.FAMILY, "best", wrong)
    assert "FAILED" in bench("--models", "-o", tmp_path / "models.csv").output
    assert not list(tmp_path.iterdir())


def test_the_models_summary_is_geometric_and_names_the_worst():
    common = {"model": "resnet50", "dtype": "float16", "batch": "8"}
    rows = [
        common | {"layer": layer, "ratio": ratio} for layer, ratio in (("a", "8"), ("b", "0.5"))
    ]
    [said] = models_chart.summary([*rows, common | {"ratio": ""}])
    assert "2 convolutions" in said and "mean is 2.00" in said and "0.50 (resnet50, b," in said
