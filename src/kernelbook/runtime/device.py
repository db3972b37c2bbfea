"""Which back end is in use, a GPU or the simulator, and what it can do."""

import contextlib
import functools
import importlib
import os
import sys
import threading
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import asdict, dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from kernelbook.compiler import environment
from kernelbook.compiler.environment import Unmet
from kernelbook.runtime import dlpack
from kernelbook.sim import CARDS, Card, Unsupported, tracked_numpy

#: A NumPy array on the simulator, a CuPy array on a GPU.
Array: TypeAlias = Any

MAX_THREADS_PER_BLOCK = 1024
#: A block has this much shared memory without asking for more.
DEFAULT_SHARED_BYTES = 48 * 1024


class OverLimit(Unsupported, ValueError):
    """A launch or a shape is past what a step can do on this device. A comparison lists it so."""


@dataclass(frozen=True)
class Device(Card):
    """The GPU in use, or the simulator with a card's limits.

    It has ``name``, ``arch`` (75, 80, 90, ...), ``sm_count``, ``max_threads_per_sm``,
    ``max_blocks_per_sm``, ``shared_per_block``, ``shared_per_sm``, ``l2_bytes`` and ``is_gpu``.
    """

    is_gpu: bool


@dataclass(frozen=True)
class Simulation:
    """How the simulator runs launches."""

    card: Card = CARDS["H100"]
    checks: bool = True
    budget: int | None = None
    counters: Any = None
    #: Run the blocks, and the warps of each, from the last to the first.
    reverse: bool = False


#: The settings of the enclosing ``with kb.simulator()``, if there is one.
_simulation: ContextVar[Simulation | None] = ContextVar("simulation", default=None)
chosen_simulation = _simulation.get
#: What takes CuPy's place while a launcher is being traced. See ``tracing.py``.
tracing: ContextVar[Any] = ContextVar("tracing", default=None)


@functools.cache
def _defaults_to_gpu() -> bool:
    wanted = os.environ.get("KERNELBOOK_BACKEND", "")
    if wanted not in ("", "gpu", "sim"):
        raise Unmet(f"KERNELBOOK_BACKEND is {wanted!r}; it must be gpu or sim.")
    if wanted == "sim":
        return False
    obstacle = environment.gpu_obstacle()
    if obstacle and (wanted == "gpu"):
        raise Unmet(f"KERNELBOOK_BACKEND=gpu cannot be met. {obstacle}")
    if obstacle is None:
        environment.match_cupy_headers()
    elif environment.nvrtc_version():
        print(f"Kernels run on the simulator. {obstacle}", file=sys.stderr)
    return obstacle is None


def simulation() -> Simulation | None:
    """The simulator's settings, or None when launches go to a GPU."""
    return _simulation.get() or (None if _defaults_to_gpu() else Simulation())


@contextlib.contextmanager
def simulating(settings: Simulation) -> Iterator[None]:
    token = _simulation.set(settings)
    try:
        yield
    finally:
        _simulation.reset(token)


def find_card(name: str | None) -> Card:
    """The card of that name; with no name, the one already being simulated, else the H100."""
    if name is None:
        return (_simulation.get() or Simulation()).card
    if name not in CARDS:
        raise ValueError(f"card is {name!r}; the simulator knows {', '.join(CARDS)}")
    return CARDS[name]


def simulator(
    card: str | None = None, *, checks: bool = True, budget: int | None = None
) -> contextlib.AbstractContextManager[None]:
    """Use the simulator for ``xp``, ``size`` and launches inside a ``with`` block, on any machine.

    Args:
        card: Whose limits to take: ``"T4"``, ``"A100"``, ``"RTX 4060"``, ``"RTX 4090"``,
            ``"H100"`` (the default), ``"B200"`` or ``"RTX 5060"``.
        checks: Turn this off to see what a race does, rather than be told of it.
        budget: The most instructions that a warp may run, in place of the simulator's own rule.

    >>> with kb.simulator("T4"):
    ...     kb.size(gpu=1 << 28, sim=4096), kb.current_device().sm_count
    (4096, 40)
    """
    counters = (_simulation.get() or Simulation()).counters
    return simulating(Simulation(find_card(card), checks, budget, counters))


@functools.cache
def _gpu(index: int) -> Device:
    found = cupy().cuda.runtime.getDeviceProperties(index)
    return Device(
        name=found["name"].decode(),
        arch=10 * found["major"] + found["minor"],
        sm_count=found["multiProcessorCount"],
        max_threads_per_sm=found["maxThreadsPerMultiProcessor"],
        max_blocks_per_sm=found["maxBlocksPerMultiProcessor"],
        shared_per_block=found["sharedMemPerBlockOptin"],
        shared_per_sm=found["sharedMemPerMultiprocessor"],
        l2_bytes=found["l2CacheSize"],
        is_gpu=True,
    )


@functools.cache
def _simulated(card: Card) -> Device:
    arch = card.arch if card.arch <= 90 or card.arch in environment.nvrtc_archs() else 89
    return replace(Device(**asdict(card), is_gpu=False), name="the simulator", arch=arch)


def cupy() -> Any:
    return sys.modules.get("cupy") or importlib.import_module("cupy")


def gpu_number() -> int | None:
    """Which GPU launches go to now, or None if they go to the simulator."""
    return None if _simulation.get() or not _defaults_to_gpu() else cupy().cuda.runtime.getDevice()


class _Bound(threading.local):
    gpu: int | None = None


_bound = _Bound()


def bind() -> int | None:
    """``gpu_number()``, with its context made current. The driver finds none in a new thread."""
    if (gpu := gpu_number()) is not None and gpu != _bound.gpu:
        cupy().cuda.runtime.setDevice(gpu)
        _bound.gpu = gpu
    return gpu


def current() -> Device:
    """The :class:`Device` that launches go to now."""
    settings = simulation()
    return _simulated(settings.card) if settings else _gpu(gpu_number())


def array_module() -> Any:
    """CuPy on a GPU and NumPy on the simulator. Lessons know it as ``kb.xp``."""
    return tracked_numpy if simulation() else tracing.get() or cupy()


def is_gpu_array(value: object) -> bool:
    module = tracing.get() or sys.modules.get("cupy")
    return module is not None and isinstance(value, module.ndarray)


def to_host(array: Array) -> np.ndarray:
    """Return a NumPy array on either back end. On a GPU this waits for the work in flight."""
    array = dlpack.values(array) if dlpack.is_tensor(array) else array
    return array.get() if is_gpu_array(array) else np.asarray(array)
