"""Calling with tensors: which ones a kernel can take, on what stream, and what comes back."""

import contextlib
import functools
import inspect
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, TypeVar, cast

import numpy as np

from kernelbook.runtime import device, dlpack, workspace
from kernelbook.runtime.device import Array

Function = TypeVar("Function", bound=Callable[..., Any])
#: The kinds of float8 that a parameter means by its bytes, or None for any. CuPy has only bytes.
Float8 = Collection[np.dtype] | None

_uncompiled: dict[Any, Any] = {}


def view(name: str, tensor: Any, float8: Float8 = None, *, wait: bool = False) -> Array:
    """The tensor as a ``kb.xp`` array, or an error that says why a kernel cannot be given it."""
    gpu = device.gpu_number()
    if dlpack.is_torch(tensor):
        _expect_device(name, tensor, gpu)
        _expect_plain(name, tensor)
        tensor = tensor.detach() if tensor.requires_grad else tensor
        dtype = dlpack.narrow_float(tensor)
        if dtype and dtype.itemsize == 1 and float8 is not None and dtype not in float8:
            raise TypeError(f"{name} cannot have dtype {dtype}")
    elif dlpack.is_on_host(tensor) != (gpu is None):
        where, kernels = ("a GPU", "the simulator") if gpu is None else ("the host", "the GPU")
        raise TypeError(f"{name} is on {where}, but kernels run on {kernels}")
    try:
        return dlpack.on_host(tensor) if gpu is None else dlpack.on_gpu(tensor, wait=wait)
    except (BufferError, RuntimeError, TypeError) as error:
        raise TypeError(f"{name} cannot be shared through DLPack: {error}") from None


def _expect_device(name: str, tensor: Any, gpu: int | None) -> None:
    if tensor.is_cpu if gpu is None else tensor.is_cuda and tensor.get_device() == gpu:
        return
    where, remedy = ("the simulator", ".cpu()") if gpu is None else (f"cuda:{gpu}", ".cuda()")
    remedy = f"move it with {remedy}" + ", or pass a number with .item()" * (tensor.ndim == 0)
    if gpu is not None and tensor.is_cuda:
        remedy += f", or call inside `with torch.cuda.device({tensor.get_device()}):`"
    raise TypeError(f"{name} is a tensor on {tensor.device}, but kernels run on {where}; {remedy}")


def _expect_plain(name: str, tensor: Any) -> None:
    torch = sys.modules["torch"]
    is_tracked = tensor.requires_grad and torch.is_grad_enabled()
    if is_tracked or torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None:
        raise ValueError(
            f"{name} requires grad, but autograd cannot see into a kernel, so the gradient would "
            "be lost. If you need none, use .detach() or torch.no_grad(). Otherwise make the call "
            "in a torch.autograd.Function"
        )
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized:
        raise TypeError(f"{name} must be a dense tensor, not a sparse, nested or quantized one")
    if tensor.is_conj() or tensor.is_neg():
        raise ValueError(
            f"{name} is a conjugated or negated view, whose memory holds other values; "
            "use .resolve_conj().resolve_neg()"
        )
    if tensor.numel() and not tensor.data_ptr():
        raise TypeError(f"{name} is a {type(tensor).__name__} with no memory of its own")


@contextlib.contextmanager
def on_their_stream(values: Sequence[object]) -> Iterator[None]:
    """If PyTorch has any of these on a GPU, queue the work inside on its current stream."""
    gpu = device.bind()
    if gpu is None or not _any_cuda(values):
        yield
        return
    torch, cuda = sys.modules["torch"], device.cupy().cuda
    ours = cuda.get_current_stream(gpu)
    if ours.ptr == their_stream(gpu) or workspace.is_capturing():
        yield
        return
    # CuPy's arrays, and a stream of CuPy's that the caller chose, keep their order too.
    joins = ours.ptr or any(map(device.is_gpu_array, values))
    joins = joins and not torch.cuda.is_current_stream_capturing()
    stream = cuda.Stream.from_external(torch.cuda.current_stream(gpu))
    if joins:
        stream.wait_event(ours.record())
    try:
        with stream:
            yield
    finally:
        if joins:
            ours.wait_event(stream.record())


def _any_cuda(values: Iterable[Any]) -> bool:
    return any(dlpack.is_torch(each) and each.is_cuda for each in values)


def _allocate_in_torch(size: int) -> Any:
    """One pool then serves the whole program, and PyTorch's graphs own what they are given."""
    torch, cuda, gpu = sys.modules["torch"], device.cupy().cuda, device.gpu_number()
    block = torch.empty(size, dtype=torch.uint8, device=torch.device("cuda", gpu))
    return cuda.MemoryPointer(cuda.UnownedMemory(block.data_ptr(), size, block, gpu), 0)


def their_stream(gpu: int) -> int:
    """PyTorch's current one. Its own ``current_stream`` takes longer than a launch."""
    return sys.modules["torch"]._C._cuda_getCurrentRawStream(gpu)


def plain_torch() -> Any:
    """PyTorch, if it is using a GPU and no tensor can be carrying a tangent."""
    torch = sys.modules.get("torch")
    if torch and torch.cuda.is_initialized() and torch.autograd.forward_ad._current_level < 0:
        return torch
    return None


def plain_address(torch: Any, value: Any) -> int:
    """The address of a CUDA tensor in which ``_expect_plain`` can fault only conjugation, or 0."""
    if type(value) is not torch.Tensor and type(value) is not torch.nn.Parameter:
        return 0
    if (value.requires_grad and torch.is_grad_enabled()) or value.is_neg() or value.is_nested:
        return 0
    try:
        return value.data_ptr() if value.is_cuda else 0
    except RuntimeError:  # it is sparse, or one of torch.func's wrappers
        return 0


def accepting(function: Function, float8: Float8 = ()) -> Function:
    """Let a function of arrays take tensors too. Given PyTorch's, it returns PyTorch's."""

    @functools.wraps(function)
    def call(*args: Any, **named: Any) -> Any:
        if any(map(dlpack.is_tensor, _flat([*args, *named.values()]))):
            return uncompiled(_call)(function, args, named, float8)
        return function(*args, **named)

    return cast(Function, call)


def uncompiled(function: Function) -> Function:
    """Keep ``torch.compile`` out of a function, whose NumPy it would try to compile."""
    if function not in _uncompiled and "torch._dynamo" in sys.modules:
        _uncompiled[function] = sys.modules["torch"].compiler.disable(function)
    return _uncompiled.get(function, function)


def _call(function: Any, args: Sequence[Any], named: dict[str, Any], float8: Float8) -> Any:
    values, given = _flat([*args, *named.values()]), dict[int, Any]()
    is_torch = any(map(dlpack.is_torch, values))

    def as_array(name: str, value: Any) -> Any:
        array = view(name, value, float8) if dlpack.is_tensor(value) else value
        given[id(array)] = value
        return array

    def as_result(array: Any) -> Any:
        if id(array) in given:
            return given[id(array)]
        is_array = isinstance(array, np.ndarray) or device.is_gpu_array(array)
        return dlpack.to_torch(array) if is_torch and is_array else array

    def convert(name: str, value: Any) -> Any:
        return _each(functools.partial(as_array, name), value)

    names = _parameter_names(function)
    with on_their_stream(values), contextlib.ExitStack() as stack:
        arrays = [convert(names[min(i, len(names) - 1)], each) for i, each in enumerate(args)]
        keywords = {name: convert(name, each) for name, each in named.items()}
        if _any_cuda(values):
            stack.enter_context(device.cupy().cuda.using_allocator(_allocate_in_torch))
        result = function(*arrays, **keywords)
    # Autograd then notices if a tensor that it had saved was overwritten.
    for written in filter(dlpack.is_torch, _flat([named.get("out")])):
        sys.modules["torch"].autograd.graph.increment_version(written)
    return _each(as_result, result)


@functools.cache
def _parameter_names(function: Any) -> list[str]:
    return [*inspect.signature(function).parameters]


def _flat(values: Iterable[Any]) -> list[Any]:
    return [x for each in values for x in (each if isinstance(each, tuple | list) else (each,))]


def _each(convert: Callable[[Any], Any], value: Any) -> Any:
    if not isinstance(value, tuple | list):
        return convert(value)
    return getattr(value, "_make", type(value))(map(convert, value))
