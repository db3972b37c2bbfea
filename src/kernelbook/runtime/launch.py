"""Launching a kernel, on a GPU or on the simulator, with everything checked first."""

import contextlib
import dataclasses
import functools
import math
import operator
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from kernelbook import sim
from kernelbook.compiler import compilation, signature
from kernelbook.compiler import source as sources
from kernelbook.runtime import arguments, device, dlpack, tensors
from kernelbook.runtime.device import DEFAULT_SHARED_BYTES, MAX_THREADS_PER_BLOCK
from kernelbook.runtime.on_gpu import OnGpu
from kernelbook.runtime.on_simulator import OnSimulator

Dims = int | Sequence[int]
_Loaded = OnGpu | OnSimulator

MAX_BLOCK = (1024, 1024, 64)
MAX_GRID = (2**31 - 1, 65535, 65535)


class Kernel:
    """A compiled ``__global__`` function. :func:`kernelbook.kernel` makes one."""

    def __init__(self, source: sources.Source, name: str, options: tuple[str, ...]) -> None:
        self.name = name
        self._source = source
        self._options = options
        self._loaded: dict[object, tuple[_Loaded, arguments.Converter]] = {}
        self._variables: dict[tuple[_Loaded, str], tuple[str, signature.Parameter]] = {}

    def __repr__(self) -> str:
        return f"<kernel {self.name} of {self._source.name}>"

    def __call__(
        self,
        grid: Dims,
        block: Dims,
        args: Sequence[object],
        *,
        shared_mem: int = 0,
        cooperative: bool = False,
        dependent: bool = False,
    ) -> None:
        """Launch. On a GPU the call returns at once, and the kernel runs on the current stream.

        Args:
            grid: The number of blocks: an integer, or up to three as ``(x, y, z)``.
            block: The number of threads in a block, in the same way.
            args: Arrays or :ref:`tensors <tensors>` for pointers (``None`` is a null pointer), and
                numbers for the rest.
            shared_mem: Bytes of dynamic shared memory for each block.
            cooperative: Keep every block resident, so that the grid can synchronize.
            dependent: Let it start before the kernel ahead of it has ended, from sm_90 on. It must
                run ``griddepcontrol.wait`` before it touches what that kernel does. The simulator
                still runs them one after the other.
        """
        grid, block = _dims("grid", grid, MAX_GRID), _dims("block", block, MAX_BLOCK)
        (loaded, convert), threads = self._load(), math.prod(block)
        if threads > loaded.max_threads:
            stated = self.compiled(_target(device.current())).most_threads(self.name)
            # Within the kernel's own bounds, it is this card's registers that have run out.
            error = ValueError if threads > (stated or MAX_THREADS_PER_BLOCK) else device.OverLimit
            raise error(
                f"block {block} has {threads} threads; {self.name} can have {loaded.max_threads}"
            )
        if (converted := convert(args)) is None:
            options = {"shared_mem": shared_mem, "cooperative": cooperative, "dependent": dependent}
            tensors.uncompiled(Kernel._launch_tensors)(self, grid, block, args, options)
            return
        if type(shared_mem) is not int or shared_mem:
            self._reserve_shared(loaded, shared_mem)
        if cooperative and math.prod(grid) > (most := self.resident_blocks(block, shared_mem)):
            raise device.OverLimit(
                f"grid {grid} is too large for a cooperative launch: {device.current().name} "
                f"can keep {most} of these blocks resident"
            )
        if dependent and cooperative:
            raise ValueError("A launch can be cooperative or dependent, but not both")
        if dependent and (current := device.current()).arch < 90:
            raise sim.Unsupported(
                f"a dependent launch needs sm_90, and {current.name} is sm_{current.arch}"
            )
        if trace := device.tracing.get():
            trace.note_launch(loaded, (grid, block, shared_mem, cooperative, dependent), converted)
        elif dependent and isinstance(loaded, OnGpu):
            loaded.launch_dependent(grid, block, converted, shared_mem)
        else:
            loaded.launch(grid, block, converted, shared_mem, cooperative)

    def resident_blocks(self, block: Dims, shared_mem: int = 0) -> int:
        """How many such blocks the whole device runs at once. The simulator ignores registers."""
        loaded, _ = self._load()
        self._reserve_shared(loaded, shared_mem)
        threads = math.prod(_dims("block", block, MAX_BLOCK))
        return loaded.blocks_per_sm(threads, shared_mem) * device.current().sm_count

    def set_variable(self, name: str, values: device.Array) -> None:
        """Copy an array to the start of a ``__constant__`` or ``__device__`` variable.

        Its dtype must be that of the variable's elements, as for a pointer parameter.
        """
        loaded, _ = self._load()
        if (loaded, name) not in self._variables:
            which = self._source, name, _target(device.current()), self._options
            self._variables[loaded, name] = compilation.variable(*which)
        symbol, declared = self._variables[loaded, name]
        target, content = loaded.variable(symbol), arguments.variable_bytes(declared, values)
        if content.size > target.size:
            raise ValueError(f"{name} has {target.size} bytes, too few for {content.size}")
        target[: content.size] = content

    def compiled(self, target: str) -> compilation.Compiled:
        """Compile for a target such as ``"sm_90a"``, which needs no GPU.

        The result has ``ptx`` (text), ``cubin`` (a path) and ``log`` (registers and spills).
        """
        return compilation.compile_kernel(self._source, self.name, target, self._options)

    def _load(self) -> tuple[_Loaded, arguments.Converter]:
        """The kernel on the current device, and what checks and converts its arguments there."""
        if (gpu := device.bind()) in self._loaded:
            return self._loaded[gpu]
        current = device.current()
        key = (_target(current), current.name) if gpu is None else gpu
        if key not in self._loaded:
            if need := self._source.needs(current.arch):
                raise sim.Unsupported(
                    f"{self.name} needs {need}, and {current.name} is sm_{current.arch}"
                )
            back_end = OnGpu if current.is_gpu else OnSimulator
            loaded = back_end(self.compiled(_target(current)), self.name)
            # ptxas refuses this for nearly every target, but PTX alone never reaches ptxas.
            if loaded.static_shared > DEFAULT_SHARED_BYTES:
                raise sources.CompileError(
                    f"{self.name} declares {loaded.static_shared} bytes of __shared__ variables, "
                    f"and CUDA allows {DEFAULT_SHARED_BYTES}. For more, use extern __shared__ "
                    "and shared_mem=."
                )
            self._loaded[key] = loaded, arguments.converter(self.name, loaded.parameters)
        return self._loaded[key]

    def _launch_tensors(self, grid: Dims, block: Dims, args: Sequence[Any], options: Any) -> None:
        with tensors.on_their_stream(args):
            queued = [arguments.Queued(x) if dlpack.is_tensor(x) else x for x in args]
            self(grid, block, queued, **options)

    def _reserve_shared(self, loaded: _Loaded, shared_mem: int) -> None:
        if not isinstance(shared_mem, (int, np.integer)) or shared_mem < 0:
            raise ValueError(f"shared_mem must be a whole number of bytes, not {shared_mem!r}")
        total = loaded.static_shared + shared_mem
        if total <= DEFAULT_SHARED_BYTES:
            return
        current = device.current()
        if total > current.shared_per_block:
            raise device.OverLimit(
                f"shared_mem={shared_mem} and {loaded.static_shared} static bytes pass the limit "
                f"of {current.name}, which is {current.shared_per_block} bytes a block"
            )
        loaded.opt_in(shared_mem)


def _target(current: device.Device) -> str:
    return (compilation.gpu_target if current.is_gpu else compilation.ptx_target)(current.arch)


def _dims(name: str, dims: Dims, limits: tuple[int, int, int]) -> tuple[int, int, int]:
    # The usual cases first, since this is on the path of every launch.
    if type(dims) is int:
        if 0 < dims <= limits[0]:
            return dims, 1, 1
    elif type(dims) is tuple and 0 < len(dims) <= 3:
        x, y, z = (dims + (1, 1))[:3]
        are_ints = type(x) is type(y) is type(z) is int
        if are_ints and 0 < x <= limits[0] and 0 < y <= limits[1] and 0 < z <= limits[2]:
            return x, y, z
    try:
        given = [operator.index(each) for each in (dims if isinstance(dims, Sequence) else [dims])]
    except TypeError:
        hint = "; kb.ceil_div divides and rounds up" * isinstance(dims, float)
        raise TypeError(f"{name} must be an integer or up to three, not {dims!r}{hint}") from None
    if not 1 <= len(given) <= 3:
        raise ValueError(f"{name} has one to three dimensions, not {len(given)}")
    for axis, extent, limit in zip("xyz", given, limits, strict=False):
        if not 1 <= extent <= limit:
            # A grid follows from the problem's shape, which another step may be able to take.
            error = device.OverLimit if name == "grid" and extent > limit else ValueError
            raise error(f"{name}.{axis} is {extent}; it must be from 1 to {limit}")
    x, y, z = [*given, 1, 1][:3]
    return x, y, z


def kernel(
    source: str | os.PathLike[str],
    name: str,
    *,
    defines: Mapping[str, object] | None = None,
    options: Sequence[str] = (),
) -> Kernel:
    """Compile one kernel from CUDA text or a ``.cu`` file.

    Host code in the source, such as ``main`` or a torch binding, is left out.

    A line ``// Needs: sm_80`` in the source, or in a header that it includes, states the oldest
    architecture that it is for. On an older device the launch raises :class:`Unsupported`.

    Args:
        source: The CUDA itself, or a path.
        name: The ``__global__`` function; a template with its arguments, as in ``"copy<float>"``.
        defines: Preprocessor macros, defined before the source's first line.
        options: More NVRTC flags, such as ``"--use_fast_math"``.

    >>> scale = kb.kernel('''
    ... __global__ void scale(float* x, float factor, int n) {
    ...   int i = blockIdx.x * blockDim.x + threadIdx.x;
    ...   if (i < n) x[i] *= factor;
    ... }''', "scale")
    >>> x = kb.xp.asarray([1, 2, 3], dtype="float32")
    >>> scale(1, 32, (x, 0.5, x.size))
    >>> kb.to_host(x).tolist()
    [0.5, 1.0, 1.5]
    """
    if "__global__" in name:
        raise TypeError("kernel takes the source first, and then the name of the function")
    if isinstance(options, str):
        raise TypeError(f"options is a list of flags, as in [{options!r}]")
    macros = tuple(
        (macro, str(int(value) if isinstance(value, bool) else value).replace("\n", " "))
        for macro, value in (defines or {}).items()
    )
    loaded_source = dataclasses.replace(sources.load(source), macros=macros)
    made = Kernel(loaded_source, name, tuple(options))
    with contextlib.suppress(sim.Unsupported):
        made._load()  # so that a mistake is reported here, and not at the first launch
    return made


@functools.cache
def load(file: str, name: str | None = None, *options: str, **defines: object) -> Kernel:
    """One of the book's kernels, as ``load("sgemm/naive.cu")``. It is named like its file."""
    path = sources.find(file)
    return kernel(path, name or path.stem, defines=defines, options=options)
