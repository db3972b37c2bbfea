"""Turning a step's time into a rate."""

import contextlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernelbook.measuring import ceilings
from kernelbook.measuring.ceilings import FORMATS, tensor_ceiling
from kernelbook.measuring.timing import Timing
from kernelbook.measuring.trial import Result, Trial
from kernelbook.runtime import Unsupported, device
from kernelbook.runtime.tensors import Float8

#: A rate may pass a measured limit by this factor through noise alone.
NOISE = 1.03


@dataclass(frozen=True)
class Speed:
    """How a time becomes a rate, and the limit that the rate stands beside."""

    flops: Callable[..., float] | None
    bytes_moved: Callable[..., float] | None
    stated_limit: float | bool

    def __post_init__(self) -> None:
        for name, work in ("flops", self.flops), ("bytes_moved", self.bytes_moved):
            if work is not None and not callable(work):
                raise TypeError(
                    f"{name} is a function of the arguments, as in lambda x: 2 * x.size"
                )
        if self.flops and self.bytes_moved:
            raise ValueError("give flops or bytes_moved, not both: the one that bounds the steps")

    def unit(self, trial: Trial) -> str:
        if self.flops:
            return "TOP/s" if trial.is_integer else "TFLOP/s"
        return "GB/s" if self.bytes_moved else ""

    def limit(self, args: Sequence[Any] = (), float8: Float8 = ()) -> float | None:
        """The limit for work on these arguments, if there is a true one. Bytes may be float8."""
        if not (self.stated_limit and (self.flops or self.bytes_moved)):
            return None
        if self.stated_limit is not True:
            return float(self.stated_limit)
        if self.bytes_moved:
            return ceilings.memory_ceiling()
        dtypes = {each.dtype for each in args if isinstance(each, device.array_module().ndarray)}
        narrow = {dtype for dtype in dtypes if dtype.itemsize < 4 and dtype.kind != "b"}
        if not narrow:
            is_single = not dtypes or dtypes & {np.dtype(np.float32), np.dtype(np.complex64)}
            return ceilings.fp32_ceiling() if is_single else None
        with contextlib.suppress(Unsupported):
            narrow = set(float8 or narrow)
            return max(map(tensor_ceiling, narrow)) if narrow <= set(FORMATS) else None
        return None

    def unless_passed(self, limit: float | None, results: Iterable[Result]) -> float | None:
        """Drop a limit that a right step has passed, by TF32 or by doing less work than stated."""
        fastest = max((result.rate or 0 for result in results), default=0)
        return None if self.stated_limit is True and limit and fastest > NOISE * limit else limit

    def rate(self, trial: Trial, timing: Timing) -> float:
        work = self.flops or self.bytes_moved
        assert work, "a rate needs flops or bytes_moved"
        return work(*trial.args) / timing.us * (1e-6 if self.flops else 1e-3)


def axis_label(unit: str) -> str:
    return f"{unit} (higher is better)" if unit else "µs (lower is better)"


def plotted(result: Result) -> float | None:
    return result.rate or (result.timing.us if result.timing else None)
