"""Making a replay's arrays. That is much of its time, so this skips the usual constructors.

``in_cupy`` and ``in_torch`` each give a function, or None if there is nothing to allocate. It adds
the results to a replay's arrays, adds their addresses and the workspace's, and returns that.
"""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kernelbook.runtime import device, dlpack
from kernelbook.runtime.device import Array

Layouts = Sequence[tuple[tuple[int, ...], np.dtype]]
Allocate = Callable[[list[Array], list[int]], Any]


def in_cupy(results: Layouts, workspace_bytes: int) -> Allocate | None:
    ndarray, alloc = device.cupy().ndarray, device.cupy().cuda.alloc
    new = ndarray.__base__.__new__

    def allocate(arrays: list[Array], addresses: list[int]) -> Any:
        for shape, dtype in results:
            arrays.append(array := new(ndarray))
            array._init(shape, dtype)
            addresses.append(array.data.ptr)
        if not workspace_bytes:
            return None
        workspace = alloc(workspace_bytes)
        addresses.append(workspace.ptr)
        return workspace

    return allocate if results or workspace_bytes else None


def in_torch(results: Layouts, workspace_bytes: int) -> Allocate | None:
    torch = sys.modules["torch"]
    empty = torch._C._dynamo.guards._empty_strided_cuda  # as in the code of torch.compile
    forms = [
        (shape, torch.empty(shape, device="meta").stride(), getattr(torch, dtype.name))
        for shape, dtype in results
    ]

    def allocate(arrays: list[Array], addresses: list[int]) -> Any:
        for form in forms:
            arrays.append(tensor := empty(*form))
            addresses.append(tensor.data_ptr())
        if not workspace_bytes:
            return None
        workspace = empty((workspace_bytes,), (1,), torch.uint8)
        addresses.append(workspace.data_ptr())
        return workspace

    return allocate if results or workspace_bytes else None


def prefix(array: Array, n: int) -> Array:
    """``array[:n]``, of a contiguous vector."""
    if device.is_gpu_array(array):
        ndarray = device.cupy().ndarray
        view = ndarray.__base__.__new__(ndarray)
        view._init(n, array.dtype, array.data)
        return view
    # Autograd forbids writing to a view that a Function has returned.
    return array[:n].detach() if dlpack.is_torch(array) else array[:n]
