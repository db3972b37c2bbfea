"""The host's time for a warm call: of a launch beside CuPy's, and of ``best`` beside torch."""

import functools
import time
from collections.abc import Callable
from typing import Any

from kernelbook.kernels import family as families
from kernelbook.measuring.check import check
from kernelbook.measuring.timing import Timing
from kernelbook.runtime import device, kernel
from kernelbook.scoreboard import peers, sheet
from kernelbook.scoreboard.benchmark import standing

LAUNCH = "launch"
#: A burst is short enough that the driver's queue never fills, so the host never waits for the GPU.
BURSTS, CALLS_A_BURST = 15, 40
LONGEST = 4096

_SOURCE = """
extern "C" __global__ void scale(const float* x, float* out, float factor, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) out[i] = factor * x[i];
}"""

Work = Callable[[], object]


def names() -> list[str]:
    """The raw launch, and each family without and with ``out=``."""
    return [LAUNCH, *(f"{name}{form}" for name in families.names() for form in ("", "/out"))]


def score(name: str) -> sheet.Row:
    """Time one of :func:`names` beside its peer, and check the warm call's result."""
    torch = peers.torch_with_cuda()  # for every row, so that all name the same software
    return {"id": name} | standing(_launch() if name == LAUNCH else _best(torch, *name.split("/")))


def small_inputs(family: families.Family) -> tuple[Any, ...]:
    """Arguments at the smallest size of its sweep, with each axis cut to ``LONGEST``."""
    shape = family.shape_of(family.sizes[0])
    return family.inputs(*(min(each, LONGEST) if type(each) is int else each for each in shape))


def host_times(contenders: dict[str, Work]) -> dict[str, Timing]:
    """The µs that a call takes to return. The contenders take turns, after one to warm up."""
    samples: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(1 + BURSTS):
        for name, work in contenders.items():
            began = time.perf_counter()
            for _ in range(CALLS_A_BURST):
                work()
            samples[name].append(1e6 * (time.perf_counter() - began) / CALLS_A_BURST)
            device.array_module().cuda.Device().synchronize()
    return {name: Timing(tuple(each[1:])) for name, each in samples.items()}


def _launch() -> dict[str, Timing]:
    """CuPy checks and converts nothing, and is handed its numbers ready made."""
    cupy, ours = device.array_module(), kernel(_SOURCE, "scale")
    x, raw = cupy.arange(1000, dtype="float32"), cupy.RawKernel(_SOURCE, "scale")
    out, theirs, numbers = (
        cupy.zeros_like(x),
        cupy.zeros_like(x),
        (cupy.float32(2), cupy.int32(1000)),
    )
    timings = host_times(
        {
            "ours": lambda: ours(4, 256, (x, out, 2.0, 1000)),
            "cupy.RawKernel": lambda: raw((4,), (256,), (x, theirs, *numbers)),
        }
    )
    check(out, theirs, atol=0)
    return timings


def _best(torch: Any, name: str, with_out: str = "") -> dict[str, Timing]:
    family = families.find(name)
    args = small_inputs(family)
    out = {"out": family.best(*args)} if with_out else {}
    contenders: dict[str, Work] = {"ours": functools.partial(family.best, *args, **out)}
    if torch:
        a, b, c = torch.ones((3, 256, 256), dtype=torch.float16, device="cuda")
        into = {"out": c} if with_out else {}
        contenders["torch.matmul"] = functools.partial(torch.matmul, a, b, **into)
    timings = host_times(contenders)
    family.check(contenders["ours"](), *args)
    return timings
