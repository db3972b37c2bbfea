"""A CuPy whose driver is the simulator, so that the code for a GPU runs on any machine."""

import ctypes
import dataclasses
import itertools
import sys
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
from cuda.bindings import driver

import kernelbook as kb
from kernelbook import sim
from kernelbook.compiler import compilation
from kernelbook.runtime import device, driver_calls, launch, on_gpu, tensor_maps
from kernelbook.runtime.on_simulator import OnSimulator

KERNELS = []


class Blank(np.ndarray):
    """CuPy's base class, whose instances are made first and given their memory afterwards."""

    def __new__(cls):
        return super().__new__(cls, 0)

    def _init(self, *args):  # which can only copy the memory that it is given
        self.__setstate__(Array(*args).__reduce__()[2])


class Array(Blank):
    def __new__(cls, shape, dtype=float, memptr=None):
        if memptr is not None:
            return memptr.array.view(dtype)[:shape]
        return np.full(shape, np.void(b"\xff" * np.dtype(dtype).itemsize)).view(dtype).view(cls)

    @property
    def data(self):
        return SimpleNamespace(ptr=sim.address(self), array=self)

    @property
    def ptr(self):
        return self.data.ptr

    @property
    def _c_contiguous(self):
        return self.flags.c_contiguous

    def get(self, stream=None):
        return np.array(self)


class Function:
    """CuPy's RawKernel, and the Function inside it."""

    max_dynamic_shared_size_bytes = 0

    def __init__(self, simulated):
        self.simulated, self.kernel, self.ptr = simulated, self, len(KERNELS) + 1
        self.shared_size_bytes = simulated.static_shared
        self.max_threads_per_block = simulated.max_threads
        KERNELS.append(simulated)

    def __call__(self, grid, block, args, shared_mem, stream, cooperative):
        args = [x[0] if type(x) is np.ndarray else x for x in args]
        with kb.simulator():
            self.simulated.launch(grid, block, args, shared_mem, cooperative)


class OnMockGpu(on_gpu.OnGpu):
    def __init__(self, compiled, name):
        module = SimpleNamespace(get_function=lambda _: Function(OnSimulator(compiled, name)))
        with mock.patch.object(on_gpu, "_module", lambda *_: module):
            super().__init__(compiled, name)


def read_launch(function, *numbers, cooperative=False):
    """A function that launches, with the arguments as they are now."""
    kernel, (shared_mem, table) = KERNELS[function - 1], numbers[6:]
    places = (ctypes.c_uint64 * len(kernel.parameters)).from_address(table)
    sizes = (8 if each.is_pointer else each.size for each in kernel.parameters)
    args = [*map(np.void, map(ctypes.string_at, places, sizes))]

    def run(stream):
        CUPY.streams_used.append(stream)
        with kb.simulator():
            kernel.launch(numbers[:3], numbers[3:6], args, shared_mem, cooperative)

    return run


def launch_raw(function, *numbers, cooperative=False):
    read_launch(function, *numbers[:7], numbers[8], cooperative=cooperative)(numbers[7])


def read_struct(struct, function, table):
    dims = (getattr(struct, f"{part}Dim{axis}") for part in ("grid", "block") for axis in "XYZ")
    return read_launch(int(function), *dims, struct.sharedMemBytes, int(table))


class Driver:
    """The functions that are called through cuda.bindings. Its structs are the real ones."""

    def __init__(self):
        self.graphs, self.numbers = {}, itertools.count(1)

    def __getattr__(self, name):
        return getattr(driver, name)

    def cuLaunchKernelEx(self, config, function, table, extra):
        return 0, read_struct(config, function, table)(int(config.hStream))

    def cuStreamQuery(self, stream):
        return (driver.CUresult.CUDA_SUCCESS,)

    def cuGraphCreate(self, flags):
        self.graphs[graph := next(self.numbers)] = {}
        return 0, graph

    def cuGraphAddKernelNode(self, graph, after, count, settings):
        assert after == [*self.graphs[graph]][-1:] and count == len(after)
        self.cuGraphExecKernelNodeSetParams(graph, node := next(self.numbers), settings)
        return 0, node

    def cuGraphInstantiate(self, graph, flags):
        self.graphs[ready := next(self.numbers)] = dict(self.graphs[graph])
        return 0, ready

    def cuGraphExecKernelNodeSetParams(self, graph, node, settings):
        self.graphs[graph][node] = read_struct(settings, settings.func, settings.kernelParams)
        return (0,)

    def cuGraphDestroy(self, graph):
        del self.graphs[graph]

    cuGraphExecDestroy = cuGraphDestroy

    def launch_graph(self, graph, stream):
        for run in self.graphs[graph].values():
            run(stream)


def occupancy(function, threads, shared_mem):
    return KERNELS[function - 1].blocks_per_sm(threads, shared_mem)


class MockCupy:
    ndarray = empty = Array

    def __init__(self):
        self.streams_used, self.bindings = [], Driver()
        self.stream = mock.Mock(ptr=0)
        self.cuda = SimpleNamespace(
            alloc=lambda size: Array(size, "uint8").data,
            get_current_stream=lambda *_: self.stream,
            Stream=lambda **_: SimpleNamespace(ptr=99),
            Event=mock.Mock(),
            alloc_pinned_memory=lambda size: Array(size, "uint8"),
            UnownedMemory=lambda address, size, owner, gpu: owner,
            MemoryPointer=lambda owner, offset: owner.data,
            runtime=mock.Mock(
                getDevice=lambda: "mock",
                graphLaunch=self.bindings.launch_graph,
                streamSynchronize=lambda stream: None,
                streamIsCapturing=lambda stream: self.stream.is_capturing(),
            ),
            driver=SimpleNamespace(
                launchKernel=launch_raw,
                launchCooperativeKernel=lambda *args: launch_raw(*args, cooperative=True),
                occupancyMaxActiveBlocksPerMultiprocessor=occupancy,
            ),
        )

    def __getattr__(self, name):
        def function(*args, **named):
            result = getattr(np, name)(*args, **named)
            return result.view(Array) if isinstance(result, np.ndarray) else result

        return getattr(np, name) if name.startswith("__") else function


CUPY = MockCupy()


@pytest.fixture
def cupy(monkeypatch):
    """The real one if there is a GPU, and otherwise the mock."""
    if not kb.current_device().is_gpu:
        card = dataclasses.replace(kb.current_device(), name="a mock GPU", is_gpu=True)
        monkeypatch.setitem(sys.modules, "cupy", CUPY)
        monkeypatch.setattr(device, "_defaults_to_gpu", lambda: True)
        monkeypatch.setattr(device, "_gpu", lambda number: card)
        monkeypatch.setattr(launch, "_target", lambda current: compilation.ptx_target(current.arch))
        monkeypatch.setattr(launch, "OnGpu", OnMockGpu)
        monkeypatch.setattr(tensor_maps, "_by_driver", lambda described: described.encode())
        monkeypatch.setattr(driver_calls, "_bindings", lambda: CUPY.bindings)
    return kb.xp


@pytest.fixture
def mocked(cupy):
    if sys.modules["cupy"] is not CUPY:
        pytest.skip("other tests use real streams and graphs")
    return cupy
