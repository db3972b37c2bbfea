"""Launches handed straight to the driver, with their arguments as bytes that can be rewritten."""

import functools
import itertools
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from kernelbook.runtime import device


class Launch(NamedTuple):
    """All of a launch but its arguments and its stream. ``function`` is CuPy's."""

    function: Any
    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    shared_mem: int
    cooperative: bool
    dependent: bool

    def bound(self, stream: int, table: int) -> Callable[[], None]:
        """A function that launches. ``table`` is the address of its arguments' addresses."""
        driver = device.cupy().cuda.driver
        settings = self.function.ptr, *self.grid, *self.block, self.shared_mem, stream, table
        if self.cooperative:
            return functools.partial(driver.launchCooperativeKernel, *settings)
        if self.dependent:  # CuPy's launch takes no attributes
            launch, config = _bindings().cuLaunchKernelEx, _dependent(self, stream)
            return functools.partial(_call, launch, config, self.function.ptr, table, 0)
        return functools.partial(driver.launchKernel, *settings, 0)

    def described(self, struct: Any) -> Any:
        """One of the driver's structs, with this launch's sizes filled in."""
        struct.gridDimX, struct.gridDimY, struct.gridDimZ = self.grid
        struct.blockDimX, struct.blockDimY, struct.blockDimZ = self.block
        struct.sharedMemBytes = self.shared_mem
        return struct


class Packed:
    """The arguments of some launches, each padded to whole words of 64 bits."""

    def __init__(self, launches: Sequence[Sequence[Any]]) -> None:
        values = [_padded(each) for args in launches for each in args]
        self.words = np.frombuffer(bytearray().join(values), np.uint64)
        starts = itertools.accumulate(map(len, values), initial=self.words.ctypes.data)
        self._addresses = np.array([*starts], np.uint64)
        sizes = (8 * len(args) for args in launches[:-1])
        #: For each launch, the ``table`` that the driver takes. It is good while this lives.
        self.tables = [*itertools.accumulate(sizes, initial=self._addresses.ctypes.data)]


class Chain:
    """Ordinary launches as one CUDA graph, which costs the host about as much as one of them."""

    def __init__(self, launches: Sequence[Launch], tables: Sequence[int], stream: int) -> None:
        driver = _bindings()
        graph, self._nodes = _call(driver.cuGraphCreate, 0), list[tuple[Any, Any]]()
        weakref.finalize(self, driver.cuGraphDestroy, graph)
        for launch, table in zip(launches, tables, strict=True):
            settings = launch.described(driver.CUDA_KERNEL_NODE_PARAMS())
            settings.func, settings.kernelParams = launch.function.ptr, table
            after = [node for node, _ in self._nodes[-1:]]
            node = _call(driver.cuGraphAddKernelNode, graph, after, len(after), settings)
            self._nodes.append((node, settings))
        self._ready = _call(driver.cuGraphInstantiate, graph, 0)
        weakref.finalize(self, driver.cuGraphExecDestroy, self._ready)
        self._update = driver.cuGraphExecKernelNodeSetParams
        launch_graph = device.cupy().cuda.runtime.graphLaunch
        self.launch = functools.partial(launch_graph, int(self._ready), stream)

    def reread(self) -> None:
        """Take the arguments as they now are. What has been launched keeps those that it had."""
        for node, settings in self._nodes:
            _call(self._update, self._ready, node, settings)


def beside(stream: int) -> tuple[int, list[Callable[[], None]]]:
    """A new stream, and the calls, which own it, that make it wait for this one's work so far."""
    cuda = device.cupy().cuda
    # Its priority keeps a small kernel from queueing behind all the blocks of a large one.
    side, event = cuda.Stream(non_blocking=True, priority=-1), cuda.Event(disable_timing=True)
    return side.ptr, [
        lambda: cuda.runtime.eventRecord(event.ptr, stream),
        lambda: cuda.runtime.streamWaitEvent(side.ptr, event.ptr),
    ]


def has_finished(stream: int) -> bool:
    """Whether the stream is idle. A fault is raised. CuPy's query would hold the GIL."""
    driver = _bindings()
    if driver.cuStreamQuery(stream)[0] == driver.CUresult.CUDA_ERROR_NOT_READY:
        return False
    device.cupy().cuda.runtime.streamSynchronize(stream)
    return True


def _padded(argument: Any) -> bytes:
    if isinstance(argument, np.generic):
        return argument.tobytes() + bytes(-argument.nbytes % 8)
    return (0 if argument is None else argument.data.ptr).to_bytes(8, "little")


@functools.lru_cache(maxsize=256)
def _dependent(launch: Launch, stream: int) -> Any:
    driver = _bindings()
    early = driver.CUlaunchAttribute()
    early.id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
    early.value.programmaticStreamSerializationAllowed = 1
    config = launch.described(driver.CUlaunchConfig())
    config.hStream, config.attrs, config.numAttrs = stream, [early], 1
    return config


@functools.cache
def _bindings() -> Any:
    from cuda.bindings import driver

    return driver


def _call(function: Callable[..., Any], *args: Any) -> Any:
    returned = function(*args)
    if returned[0]:
        raise device.cupy().cuda.driver.CUDADriverError(int(returned[0]))
    return returned[-1]
