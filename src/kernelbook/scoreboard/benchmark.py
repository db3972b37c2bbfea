"""Measuring a family beside its peers: one row of the scoreboard, or a sweep over sizes."""

import datetime
import sys
from collections.abc import Iterator, Sequence

from kernelbook.compiler import environment
from kernelbook.kernels.family import Family, find
from kernelbook.llama import untrained
from kernelbook.measuring.ceilings import memory_ceiling
from kernelbook.measuring.speed import Speed
from kernelbook.measuring.timing import Timing, measure
from kernelbook.measuring.trial import Result, Trial
from kernelbook.runtime import device
from kernelbook.scoreboard import generation
from kernelbook.scoreboard.peers import Peer, peers
from kernelbook.scoreboard.sheet import Row
from kernelbook.scoreboard.workloads import WORKLOADS

#: Contenders take turns, so that a card that warms up or slows down treats them alike.
TURNS, SAMPLES_A_TURN = 3, 7


def take_turns(contenders: dict[str, Peer]) -> dict[str, Timing]:
    samples: dict[str, tuple[float, ...]] = dict.fromkeys(contenders, ())
    for _ in range(TURNS):
        for name, work in contenders.items():
            samples[name] += measure(work, samples=SAMPLES_A_TURN).samples
    return {name: Timing(each) for name, each in samples.items()}


def standing(timings: dict[str, Timing]) -> Row:
    """The columns that set the timing named "ours" beside the others, and say where they ran."""
    others, software = dict(timings), environment.versions()
    ours = others.pop("ours")
    for module, title in ("torch", "PyTorch"), ("transformers", "transformers"):
        if module in sys.modules:
            software[title] = sys.modules[module].__version__
    row = {
        "gpu": device.current().name,
        "ours_us": f"{ours.us:.2f}",
        "ours_spread": f"{ours.spread:.4f}",
        "peers": ";".join(f"{peer}={timing.us:.2f}" for peer, timing in others.items()),
        "date": datetime.date.today().isoformat(),
        "software": ";".join(f"{package} {version}" for package, version in software.items()),
    }
    if others:
        peer, timing = min(others.items(), key=lambda each: each[1].us)
        row |= {"peer": peer, "peer_us": f"{timing.us:.2f}", "peer_spread": f"{timing.spread:.4f}"}
        row["ratio"] = f"{timing.us / ours.us:.3f}"
    return row


def score(name: str) -> Row:
    """Check ``best`` on a workload, then time it and its peers. A wrong result raises."""
    if WORKLOADS[name][0] == "llama":
        return _score_model(name)
    family = find(WORKLOADS[name][0])
    best, trial = family.best, family.trial(family.inputs(*WORKLOADS[name][1]))
    trial.verify(best)
    contenders = {"ours": lambda: best(*trial.args, out=trial.out), **peers(family, trial)}
    timings = take_turns(contenders)
    trial.verify(best)

    speed, limit = _bounding(family, trial)
    rate = speed.rate(trial, timings["ours"])
    limit = speed.unless_passed(limit, [Result(rate=rate)])
    dtype, *_ = family.float8 or (each.dtype for each in trial.args if hasattr(each, "dtype"))
    return _row(name, timings, rate, speed.unit(trial), limit, f"{dtype} {trial.label}")


def _bounding(family: Family, trial: Trial) -> tuple[Speed, float | None]:
    """The family's own measure and its limit, unless moving its arrays would take longer."""
    speed = Speed(family.flops, family.bytes_moved, stated_limit=True)
    limit = speed.limit(trial.args, family.float8)
    moved = sum(getattr(each, "nbytes", 0) for each in (*trial.args, *trial.outputs))
    if family.flops and limit:
        seconds = family.flops(*trial.args) / (1e12 * limit)
        if moved / (1e9 * memory_ceiling()) > seconds:
            return Speed(None, lambda *_: moved, stated_limit=True), memory_ceiling()
    return speed, limit


def _score_model(name: str) -> Row:
    """Times are for one token, and the rate is that of reading the weights."""
    limit, model = memory_ceiling(), untrained(*WORKLOADS[name][1])
    timings = {
        who: Timing(tuple(us / generation.TOKENS for us in timing.samples))
        for who, timing in take_turns(generation.contenders(model)).items()
    }
    rate = 1e-3 * model.weights.bytes_a_token / timings["ours"].us
    inputs = f"{model.weights.dtype} a token after {generation.PROMPT}"
    return _row(name, timings, rate, "GB/s", limit, inputs)


def _row(
    name: str, timings: dict[str, Timing], rate: float, unit: str, limit: float | None, inputs: str
) -> Row:
    row = {"id": name, "rate": f"{rate:.1f}", "unit": unit, "inputs": inputs}
    if limit:
        row |= {"limit": f"{limit:.1f}", "share_of_limit": f"{rate / limit:.3f}"}
    return row | standing(timings)


def sweep(family: Family, sizes: Sequence[int], steps: Sequence[str]) -> Iterator[Row]:
    """A row for each of these steps, and each peer, at each size."""
    speed = Speed(family.flops, family.bytes_moved, stated_limit=False)
    for size in sizes:
        trial = family.trial(family.inputs(*family.shape_of(size)))
        common = {"family": family.name, "size": str(size), "gpu": device.current().name}
        timings: dict[str, Timing] = {}
        for name, step in family.select(*steps).items():
            result = trial.attempt(step)
            if result.timing:
                timings[name] = result.timing
            else:
                yield common | {"step": name, "status": result.status}
        timings |= {name: measure(peer) for name, peer in peers(family, trial).items()}
        for name, timing in timings.items():
            yield common | {
                "step": name,
                "status": "ok" if name in steps else "peer",
                "us": f"{timing.us:.2f}",
                "spread": f"{timing.spread:.4f}",
                "rate": f"{speed.rate(trial, timing):.2f}",
                "unit": speed.unit(trial),
            }
