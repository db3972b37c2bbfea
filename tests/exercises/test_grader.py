import pytest

import kernelbook as kb
from kernelbook.compiler import source
from kernelbook.exercises import grader
from kernelbook.exercises.grader import grade
from kernelbook.exercises.tasks import TASKS

UPDATE = "if (i < n) y[i] = a * x[i] + y[i];"


@pytest.fixture
def edited(tmp_path):
    """Grades a solution after replacing pieces of it, under a name of the reader's own."""

    def run(name, *replacements, folder="solutions"):
        text = TASKS[name].text(folder)
        for old, new in replacements:
            assert old in text
            text = text.replace(old, new)
        (tmp_path / "alice.cu").write_text(text, encoding="utf-8")
        return grade(tmp_path / "alice.cu")

    return run


@pytest.mark.parametrize(
    ("update", "kind", "n", "said"),
    [
        ("if (i < n) y[i] = 0;", "wrong", 256, "256 of 256"),
        ("if (i < n) y[i] = i == 700 ? NAN : a * x[i] + y[i];", "wrong", 1024, "got nan"),
        (UPDATE.replace("n)", "n / 4 * 4)"), "wrong", 1, "wrote nothing"),
        (UPDATE.replace("n)", "n - 1)"), "wrong", 256, "no change to [255]"),
        (UPDATE.removeprefix("if (i < n) "), "out-of-bounds", 1, "alice.cu:8: y[i]"),
        ("while (n) {}", "deadlock", 256, "alice.cu:8"),
        ("for (unsigned k = 0; k < 4000000000u; ++k) y[i] += 1;", "budget", 256, "alice.cu:8"),
    ],
    ids=["zeros", "NaN", "vector tail", "last element", "guard", "spin", "endless"],
)
def test_a_mistake_fails_with_its_input(edited, update, kind, n, said):
    failure = edited("saxpy", (UPDATE, update)).failure
    assert (failure.kind, failure.input) == (kind, {"n": n})
    assert said in failure.message and failure.advice


@pytest.mark.parametrize("new", ["__global__ void axpy", "template <int> __global__ void saxpy"])
def test_a_kernel_that_the_grader_cannot_find_is_told_what_to_keep(edited, new):
    failure = edited("saxpy", ("__global__ void saxpy", new)).failure
    assert (
        failure.kind == "compile" and "keep the kernel as `__global__ void saxpy(" in failure.advice
    )
    assert "copy<float>" not in failure.message


def test_an_error_that_stops_the_compiler_has_its_line(edited):
    assert edited("saxpy", (UPDATE, "#error unfinished")).failure.line == 8


def test_a_missing_barrier_fails_though_threads_in_step_would_get_the_answer(edited):
    failure = edited("transpose", ("__syncthreads();", "")).failure
    assert failure.kind == "race" and "tile[threadIdx.x][r]" in failure.message


@pytest.mark.parametrize(
    ("name", "old", "new", "counter"),
    [
        ("row_sums", "tile[t][c]", "x[(first + t) * 32 + c]", "global_load_sectors"),
        ("lennard_jones", "second * second * second", "powf(r[i], -6.0f)", "warp_instructions"),
    ],
)
def test_moving_the_cost_elsewhere_is_not_enough(edited, name, old, new, counter):
    result = edited(name, (old, new))
    assert result.failure.kind == "slow"
    assert [spent.counter for spent in result.budgets if spent.used > spent.limit] == [counter]


@pytest.mark.parametrize(
    ("name", "replacements"),
    [
        ("row_sums", [("tile[t][c]", "tile[t][(c + t) % 32]")]),
        (
            "variance",
            [
                ("sum += reading;", "float gap = reading - sum; sum += gap / (row + 1);"),
                ("reading * reading", "gap * (reading - sum)"),
                (" - mean * mean", ""),
            ],
        ),
        ("softplus", [("logf(1.0f + expf(x[i]))", "x[i] > 20 ? x[i] : log1pf(expf(x[i]))")]),
        ("quantize", [("(int)(x[i] / scale)", "roundf(fminf(fmaxf(x[i] / scale, -127), 127))")]),
    ],
)
def test_another_right_method_passes(edited, name, replacements):
    assert edited(name, *replacements, folder="skeletons").failure is None


def test_a_compile_error_gives_the_readers_line_and_nothing_of_ours(edited):
    failure = edited("saxpy", ("int i =", "int i")).failure
    assert (failure.kind, failure.line) == ("compile", 7)
    assert "kb_probe" not in failure.message


def test_a_changed_signature_is_shown_the_right_one(edited):
    failure = edited("saxpy", ("float* y", "double* y")).failure
    assert failure.kind == "launch"
    assert "void saxpy(float a, const float* x, float* y, int n)" in failure.advice


def test_the_kernel_names_the_exercise_once_the_header_is_deleted(edited):
    header = TASKS["saxpy"].text("solutions").partition("\n")[0]
    assert edited("saxpy", (header, "")).failure is None
    assert "first line" in edited("saxpy", (header, ""), ("saxpy(", "mine(")).failure.message


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("(format 1)", "(format 2)", "in format 2"),
        ("exercise: saxpy", "exercise: saxby", "Did you mean saxpy?"),
        ("void saxpy", "void mine", "has no kernel 'saxpy'"),
    ],
)
def test_a_file_that_cannot_be_graded_says_why(edited, old, new, said):
    assert said in edited("saxpy", (old, new)).failure.message


def test_a_file_may_keep_the_program_that_tests_it(edited):
    program = "#include <cublas_v2.h>\nint main() { cudaDeviceSynchronize(); }\n__global__"
    assert edited("saxpy", ("__global__", program)).failure is None


@pytest.mark.parametrize("name", ["-mine.cu", 'the "final" one.cu', "caf\udce9.cu"])
def test_an_awkward_name_keeps_its_grade_and_its_line(tmp_path, name):
    (tmp_path / name).write_text(TASKS["differences"].text("skeletons"))
    failure = grade(tmp_path / name).failure
    assert (failure.kind, failure.line) == ("out-of-bounds", 11)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "gb18030"])
def test_a_file_from_windows_gets_the_same_grade(tmp_path, encoding):
    task, saved = TASKS["differences"], tmp_path / "my work" / "作业 (1).CU"
    saved.parent.mkdir()
    text = task.text("skeletons").replace("threadIdx.x;", "threadIdx.x;  // 线程的编号")
    saved.write_text(text, encoding=encoding, newline="\r\n")
    failure = grade(saved).failure
    assert (failure.kind, failure.input, failure.line) == ("out-of-bounds", {"n": 256}, 11)


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("matmul", "float sum = 0.0f;", "float sum;"),
        ("row_max", "float largest = -INFINITY;", "float largest;"),
        ("saxpy", UPDATE, "int s; if (a > 1e30f) s = 0; if (i < n) y[i] += a * x[i] + s;"),
        ("saxpy", UPDATE, "float s[2]; s[1] = 0; if (i < n) y[i] += a * x[i] + s[n < 0];"),
    ],
)
def test_a_variable_that_is_never_set_fails(edited, name, old, new):
    failure = edited(name, (old, new)).failure
    assert failure.kind == "unwritten" and "starting value" in failure.message


def test_the_last_block_needs_a_fence_of_its_own(edited):
    failure = edited("grid_sum", ("__threadfence();  // The parts", "//")).failure
    assert failure.kind == "race" and "the reader needs a fence too" in failure.message


def test_volatile_does_not_replace_a_barrier(edited):
    publish = (
        "int c = ((volatile int*)bins)[threadIdx.x]; if (c) atomicAdd(counts + threadIdx.x, c);"
    )
    changes = [("__syncthreads();  // Nobody publishes", "//")]
    changes += [("atomicAdd(&counts[threadIdx.x], bins[threadIdx.x]);", publish)]
    assert edited("histogram", *changes).failure.kind == "race"


def test_an_answer_that_needs_the_blocks_to_run_in_order_fails(edited):
    ticket = """__device__ unsigned next; __global__ void saxpy"""
    update = """__shared__ int turn;
      if (threadIdx.x == 0) turn = atomicInc(&next, gridDim.x - 1);
      __syncthreads();
      if (i < n) y[i] += a * x[i] * (turn == blockIdx.x);"""
    failure = edited("saxpy", ("__global__ void saxpy", ticket), (UPDATE, update)).failure
    assert failure.kind == "wrong" and "In reverse" in failure.message


def test_a_failure_comes_with_the_compilers_warning(edited):
    failure = edited("saxpy", ("if (i < n)", "if (i = 1)")).failure
    assert 'alice.cu(8): warning #187-D: use of "="' in failure.message


def test_every_input_counts_and_one_failure_spoils_no_other(tmp_path):
    # At n = 1 it faults, and leaves a flag set that would make every later answer wrong.
    update = "if (n == 1 && i == 0) stuck = 1; if (i < n || n == 1) y[i] += a * x[i] + stuck;"
    text = TASKS["saxpy"].text("solutions").replace(UPDATE, update.replace("+ stuck", "+ was"))
    text = text.replace("int i =", "int was = n == 1 ? 0 : stuck; int i =")
    (tmp_path / "a.cu").write_text(f"__device__ int stuck;\n{text}")
    result = grade(tmp_path / "a.cu", every_input=True)
    assert [each.input for each in result.inputs if each.failure] == [{"n": 1}]
    assert result.inputs_right == result.inputs_total - 1 > result.inputs_passed
    assert result.inputs_passed == TASKS["saxpy"].sizes.index({"n": 1})


def test_a_solution_to_another_exercise_does_not_pass_for_the_one_meant(tmp_path):
    mine, saxpy = tmp_path / "mine.cu", TASKS["saxpy"].text("solutions")
    forged = saxpy.replace("exercise: saxpy", "exercise: transpose")
    for text, kind in ((saxpy, "file"), (forged, "compile"), (saxpy.partition("\n")[2], "compile")):
        mine.write_text(text)
        result = grade(mine, TASKS["transpose"])
        assert (result.exercise, result.failure.kind, result.inputs_right) == ("transpose", kind, 0)
    mine.write_text(forged)
    assert grade(mine, TASKS["saxpy"]).failure is None


@pytest.mark.parametrize(("name", "card"), [("unswizzle", "A100"), ("wgmma_product", "B200")])
def test_a_card_without_an_exercises_instructions_times_nothing(name, card):
    with kb.simulator(card):
        times = grader.time_on_gpu(TASKS[name], TASKS[name].path("solutions"))
    assert "needs sm_90" in times.problem and times.yours_us is None


def body(name):
    """The statements of a solution's kernel."""
    kernel = TASKS[name].text("solutions").partition("__global__")[2]
    return kernel.partition("{")[2].rpartition("}")[0]


def test_zeroing_the_input_and_the_output_is_wrong(edited):
    zeroes = """for (int r = threadIdx.y; r < 32; r += 8) {
      int row = blockIdx.y * 32 + r, col = blockIdx.x * 32 + threadIdx.x, i = row * cols + col;
      if (row < rows && col < cols) out[i] = const_cast<float*>(x)[i] = 0;
    }"""
    failure = edited("transpose", (body("transpose"), zeroes)).failure
    assert failure.kind == "wrong" and "changed `x`" in failure.message


BLOCK = "int t = threadIdx.x, first = blockIdx.x * 256, i = first + t;"
ROW = "int t = threadIdx.x, first = blockIdx.x * cols, total = 0;"
MATMUL = """int row = blockIdx.y * 16, col = blockIdx.x * 16;
  for (int at = threadIdx.x; at < 256; at += 32) {
    float sum = 0;
    int r = row + at / 16, s = col + at % 16;
    for (int i = 0; i < k; ++i) sum += float(a[r * k + i]) * float(b[i * n + s]);
    c[r * n + s] = sum;
  }"""
ASM = 'asm("dp4a.s32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(from_a), "r"(from_b));'
BROKEN_RULES = [
    ("variance", "float sum", "decltype(0.0) sum", "double"),
    ("softplus", "log1pf(expf(-fabsf(x[i])))", "log1p(exp(-1.0 * fabsf(x[i])))", "double"),
    ("saxpy", "int i = blockIdx.x * blockDim.x", "int i = 256.0f * blockIdx.x", "float"),
    ("tiled_matmul", body("tiled_matmul"), body("matmul"), "tiling"),
    (
        "smooth",
        "0.25f * tile[t] + 0.5f * tile[t + 1] + 0.25f * tile[t + 2]",
        "((i ? x[i - 1] : 0) + 2 * x[i] + (i + 1 < n ? x[i + 1] : 0)) / 4",
        "tiling",
    ),
    ("wmma_matmul", body("wmma_matmul"), MATMUL, "tensor cores"),
    ("int8_dots", ASM, "sum = __dp4a(from_a, from_b, sum);  // " + ASM, "inline PTX"),
    ("column_sums", "wait_prior(1)", "wait_prior(0)", "in flight"),
    (
        "block_sums",
        body("block_sums"),
        BLOCK + "if (t) return; float sum = 0; for (; i < min(n, first + 256); ++i) sum += x[i];"
        "sums[blockIdx.x] = sum;",
        "eight steps",
    ),
    (
        "block_sums",
        body("block_sums"),
        BLOCK + "if (!t) sums[blockIdx.x] = 0; __syncthreads();"
        "if (i < n) atomicAdd(sums + blockIdx.x, x[i]);",
        "eight steps",
    ),
    (
        "running_total",
        body("running_total"),
        ROW + "if (t >= cols) return; for (int j = 0; j <= t; ++j) total += x[first + j];"
        "out[first + t] = total;",
        "eight steps",
    ),
]


@pytest.mark.parametrize(("name", "old", "new", "said"), BROKEN_RULES, ids=lambda text: text[:14])
def test_what_a_statement_forbids_fails(edited, name, old, new, said):
    failure = edited(name, (old, new)).failure
    assert failure.kind == "rule" and said in failure.message


BLELLOCH = """__shared__ int s[256];
  int own = t < cols ? x[first + t] : 0;
  s[t] = own;
  for (int d = 1; d < 256; d *= 2) {
    __syncthreads();
    if ((t + 1) % (2 * d) == 0) s[t] += s[t - d];
  }
  if (t == 255) s[t] = 0;
  for (int d = 128; d > 0; d /= 2) {
    __syncthreads();
    if ((t + 1) % (2 * d) == 0) { int left = s[t - d]; s[t - d] = s[t]; s[t] += left; }
  }
  __syncthreads();
  if (t < cols) out[first + t] = s[t] + own;"""
SHUFFLES = """float sum = i < n ? x[i] : 0;
  if (!t) sums[blockIdx.x] = 0;
  __syncthreads();
  for (int d = 16; d; d /= 2) sum += __shfl_xor_sync(~0u, sum, d);
  if (t % 32 == 0) atomicAdd(sums + blockIdx.x, sum);"""
INTERLEAVED = """__shared__ float s[256];
  s[t] = i < n ? x[i] : 0;
  for (int d = 1; d < blockDim.x; d *= 2) {
    __syncthreads();
    if (t % (2 * d) == 0) s[t] += s[t + d];
    __syncthreads();
  }
  if (!t) sums[blockIdx.x] = s[0];"""
KEPT_RULES = [
    ("softplus", "if (i < n)", 'if (i < n) printf("double %f\\n", x[i]); if (i < n)'),
    ("running_total", body("running_total"), ROW + BLELLOCH),
    ("block_sums", body("block_sums"), BLOCK + SHUFFLES),
    ("block_sums", body("block_sums"), BLOCK + INTERLEAVED),
    (
        "column_sums",
        "__pipeline_wait_prior(1);",
        "if (next < rows) __pipeline_wait_prior(1); else __pipeline_wait_prior(0);",
    ),
    ("grid_sum", "__threadfence();  // The parts", "volatile int* p = parts; auto parts = p; //"),
    ("row_max", "-INFINITY", "x[row * cols]"),
    ("quantize", "x[i] / scale", "x[i] / (scale + i * 1e-30f)"),
    ("saxpy", "const float* x", "float* x"),
    ("matmul", "i < k", "i < (int)ceilf(k / 1.0f)"),
]


@pytest.mark.parametrize(("name", "old", "new"), KEPT_RULES, ids=lambda text: text[:14])
def test_another_way_of_keeping_the_rules_passes(edited, name, old, new):
    assert edited(name, (old, new)).failure is None


@pytest.mark.parametrize(
    ("statement", "limit"),
    [
        ('printf("%1000000d", i);', "4,096"),
        ("volatile float t[1 << 24]; t[i] = a; a = t[n];", "524,288"),
        ("static __constant__ float t[1 << 16]; a += t[i];", "65,536"),
    ],
)
def test_a_file_past_a_limit_is_told_the_limit(edited, capsys, statement, limit):
    failure = edited("saxpy", (UPDATE, statement + UPDATE)).failure
    assert failure.kind == "unsupported" and limit in failure.message
    assert not capsys.readouterr().out


@pytest.mark.parametrize(
    "trouble",
    [OSError(28, "No space left"), MemoryError(), source.CompileError("cannot open mma.h")],
    ids=repr,
)
def test_the_machines_trouble_is_not_the_files(edited, monkeypatch, trouble):
    def fail(*_):
        raise trouble

    monkeypatch.setattr(grader, "kernel", fail)
    assert edited("saxpy").failure.kind == "machine"
