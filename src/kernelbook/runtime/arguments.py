"""Checking a launch's arguments against the kernel's parameters, before anything runs."""

import functools
import itertools
import math
import numbers
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from kernelbook.compiler.signature import ADDRESS, Parameter
from kernelbook.runtime import device, dlpack, tensors
from kernelbook.runtime.arrays import address

Converter = Callable[[Any], list[Any] | None]

_MOST_FORMS = 64
_PAD = "To pad fields as C does, use np.dtype(fields, align=True)"


@dataclass(slots=True)
class Queued:
    """A tensor in a launch that has moved to the tensor's stream."""

    tensor: Any


def converter(kernel: str, parameters: Sequence[Parameter]) -> Converter:
    """A function that returns arrays as they are, and numbers as the parameters' own types.

    It returns None if there is a tensor among them, which must first be :class:`Queued`.
    """
    checked = [functools.partial(_checked, kernel, each) for each in parameters]
    quick = [*map(_shortcut, parameters, checked)]

    def convert(args: Sequence[object]) -> list[object] | None:
        if not isinstance(args, (tuple, list)):
            raise TypeError(f"{kernel} takes its arguments as one tuple, as in (x,) or (x, n)")
        if len(args) != len(parameters):
            wanted = ", ".join(map(str, parameters))
            raise TypeError(
                f"{kernel}({wanted}) takes {len(parameters)} arguments, not {len(args)}"
            )
        try:
            return [*map(operator.call, quick, args)]
        except TypeError:  # which may only mean that a cache was given an array
            if any(map(dlpack.is_tensor, args)):
                return None
        return [*map(operator.call, checked, args)]

    return convert


def _checked(kernel: str, parameter: Parameter, value: object) -> object:
    if isinstance(value, Queued):
        name = f"{kernel}: the argument for `{parameter}`"
        value = tensors.view(name, value.tensor, parameter.dtypes or None)
    try:
        _refuse_mask(value)
        return (_pointer if parameter.is_pointer else _value)(parameter, value)
    except (TypeError, ValueError) as error:
        raise type(error)(f"{kernel}: parameter `{parameter}` {error}") from None


def _shortcut(parameter: Parameter, checked: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Like ``checked``, but quick for an array of a form that has passed, or a number in range."""
    passed: set[tuple[Any, ...]] = set()
    # Only the checks of structs and of addresses look at a shape.
    by_shape = parameter.size and (not parameter.dtypes or parameter.c_type == ADDRESS)
    plain = () if by_shape else parameter.dtypes
    is_wide = not plain or parameter.alignment > plain[0].alignment
    alignment, record = parameter.alignment if is_wide else 0, _record(parameter)
    ndarray: Any = None if device.simulation() else device.cupy().ndarray

    def pointer(x: Any) -> Any:
        # CuPy makes a new object for each use of `flags`.
        if type(x) is not ndarray or not x._c_contiguous or (alignment and x.data.ptr % alignment):
            if ndarray and dlpack.is_torch(x):
                raise TypeError  # sooner than ``checked`` would
            return tensor(x) if ndarray and type(x) is Queued else checked(x)
        if x.dtype not in plain and (form := (x.dtype, by_shape and x.shape)) not in passed:
            learn(x, form)
        return x

    def tensor(queued: Queued) -> Any:
        torch, x = tensors.plain_torch(), queued.tensor
        at = torch and tensors.plain_address(torch, x)
        if not at or not x.is_contiguous() or x.is_conj() or at % (parameter.alignment or 1):
            return checked(queued)
        if (form := (x.get_device(), x.dtype, by_shape and x.shape)) not in passed:
            learn(queued, form)
        return np.uint64(at)

    def learn(x: Any, form: tuple[Any, ...]) -> None:
        checked(x)
        if len(passed) < _MOST_FORMS:
            passed.add(form)

    def struct(x: Any) -> Any:
        if type(x) not in (np.ndarray, np.void):
            return checked(x)
        if (x.dtype, x.shape) not in passed:
            checked(x)
            passed.add((x.dtype, x.shape))
        return np.frombuffer(x.tobytes(), record)[0]

    if parameter.is_pointer:
        return pointer
    if not parameter.dtypes or parameter.is_vector:
        return struct
    dtype = parameter.dtypes[0]
    kind, (low, high) = dtype.type, _range(dtype)
    usual = (int, bool) if dtype.kind in "iub" else (int, float)

    def number(x: Any) -> Any:
        if type(x) in usual and low <= x <= high:
            return kind(x)
        return x if type(x) is kind else checked(x)

    # A cache would take -0.0 for 0.0.
    return functools.lru_cache(_MOST_FORMS, typed=True)(number) if dtype.kind in "iub" else number


def _range(dtype: np.dtype) -> tuple[float, float]:
    if dtype.kind in "iub":
        return (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return -float(ml_dtypes.finfo(dtype).max), float(ml_dtypes.finfo(dtype).max)


def _record(parameter: Parameter) -> np.dtype:
    return np.dtype([("bytes", np.uint8, (parameter.size,))])


def variable_bytes(variable: Parameter, values: device.Array) -> device.Array:
    """The bytes to be stored in a variable, as an array on the device."""
    xp = device.array_module()
    values = dlpack.values(values) if dlpack.is_tensor(values) else values
    home = xp if device.is_gpu_array(values) or hasattr(values, "__cuda_array_interface__") else np
    try:
        _refuse_mask(values)
        values = home.ascontiguousarray(home.asarray(values))
        _check_elements(variable, values, "{} values")
    except TypeError as error:
        raise TypeError(f"`{variable.c_type} {variable.name}` {error}") from None
    return xp.asarray(values.reshape(-1).view(np.uint8))


def _refuse_mask(value: object) -> None:
    if isinstance(value, np.ma.MaskedArray):
        raise TypeError("got a masked array, whose mask a kernel cannot see; use .filled(value)")


def _check_elements(parameter: Parameter, array: device.Array, wanted: str) -> None:
    """Raise a TypeError unless the kernel will read the array's bytes as NumPy does."""
    dtype, size = array.dtype, parameter.size
    if parameter.dtypes and not (dtype.names and parameter.is_vector):
        if dtype not in parameter.dtypes:
            raise TypeError(f"needs {wanted.format(parameter.dtypes[0])}, not {dtype}")
        if parameter.c_type == ADDRESS and array.ndim > 1:
            raise TypeError(f"needs a 1-D array of addresses, not one of shape {array.shape}")
    elif dtype.hasobject or (size and not dtype.isnative):
        raise TypeError(f"needs {wanted.format('plain data')}, not {dtype}")
    elif size and dtype.names:
        if dtype.itemsize != size:
            raise TypeError(
                f"has {size} bytes in a record, and the dtype given has {dtype.itemsize}. {_PAD}"
            )
        for name in dtype.names:
            field, offset = dtype.fields[name][:2]
            if offset % min(field.base.alignment, parameter.alignment):
                raise TypeError(f"cannot have its member {name!r} at byte {offset}. {_PAD}")
        # Each lane of a vector is known, so none may be taken for padding.
        for part in _fields(dtype) if parameter.is_vector else [dtype]:
            _check_members(parameter.members, part)
    elif size:
        if dtype.kind != "u" or dtype.itemsize not in (1, size):  # those are raw storage
            _check_members(parameter.members, dtype)
        # Whole structs must fill the last axis, or the last few axes must make one struct.
        spans = [*itertools.accumulate(array.shape[::-1], operator.mul, initial=dtype.itemsize)]
        if size % dtype.itemsize or (size not in spans and spans[min(1, array.ndim)] % size):
            raise TypeError(
                f"has {size} bytes in a record, and {dtype} of shape {array.shape} has "
                f"{spans[min(1, array.ndim)]} in a row"
            )


@functools.cache
def _check_members(members: tuple[np.dtype, ...], dtype: np.dtype) -> None:
    needed, given = [*map(_storage, members)], iter(_fields(dtype))
    if dtype.names:  # in order, among any fields for padding or for members of other types
        matches = all(each in given for each, _ in itertools.groupby(needed))
    else:
        matches = not members or _storage(dtype) in needed
    if not matches:
        listed = ", ".join(str(each) for each, _ in itertools.groupby(members))
        raise TypeError(f"has members of {listed}, not {dtype}")


def _fields(dtype: np.dtype) -> list[np.dtype]:
    if not dtype.names:
        return [_storage(dtype)]
    return [each for name in dtype.names for each in _fields(dtype[name].base)]


def _storage(dtype: np.dtype) -> np.dtype:
    """The dtype of a complex number's parts or a string's characters, and no sign on an integer."""
    if dtype.kind in "iubS":
        return np.dtype(f"i{dtype.alignment}")
    return np.dtype(f"f{dtype.itemsize // 2}") if dtype.kind == "c" else dtype


def _describe(value: device.Array) -> str:
    if _is_array(value):
        return f"an array of {value.dtype}"
    kind = type(value).__name__
    return f"{'an' if kind[0] in 'aeio' else 'a'} {kind}"


def _is_array(value: object) -> bool:
    return isinstance(value, np.ndarray) or device.is_gpu_array(value)


def _pointer(parameter: Parameter, array: device.Array) -> device.Array:
    if array is None:
        return None
    xp, simulated = device.array_module(), device.simulation()
    is_other = not (simulated or _is_array(array) or dlpack.is_tensor(array))
    if is_other and hasattr(array, "__cuda_array_interface__"):
        array = xp.asarray(array)  # a view of an array without DLPack, such as Numba's
    if not _is_array(array):
        raise TypeError(f"needs an array, not {_describe(array)}")
    if not isinstance(array, xp.ndarray):
        raise TypeError(
            "got a CuPy array, but the simulator is in use; pass kb.to_host(array)"
            if simulated
            else "got a NumPy array, which is in host memory; pass kb.xp.asarray(array)"
        )
    _check_elements(parameter, array, "an array of {}")
    if not array.flags.c_contiguous:
        raise ValueError(
            f"needs a contiguous array, and this one has shape {array.shape} with strides "
            f"{array.strides}. A kernel sees only the address; use kb.xp.ascontiguousarray, "
            "or a tensor's .contiguous()"
        )
    if simulated and not array.flags.writeable and not parameter.is_const:
        raise ValueError("may be written to, but the array is read-only")
    alignment = parameter.alignment
    if alignment > array.dtype.alignment and array.size and address(array) % alignment:
        raise ValueError(f"needs an address that is a multiple of {alignment} bytes")
    return array


def _value(parameter: Parameter, value: device.Array) -> np.generic:
    if not parameter.dtypes or parameter.is_vector:
        return _struct(parameter, value)
    dtype = parameter.dtypes[0]
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value[()]
    if not isinstance(value, numbers.Real | np.bool_ | dtype.type):
        raise TypeError(f"needs a number, not {_describe(value)}")
    low, high = _range(dtype)
    if dtype.kind in "iub":
        if not isinstance(value, numbers.Integral | np.bool_):
            raise TypeError(f"needs an integer ({dtype}), not the {type(value).__name__} {value}")
        if not low <= int(value) <= high:
            raise ValueError(f"cannot hold {value}: {dtype} runs from {low} to {high}")
        return dtype.type(int(value))
    magnitude = abs(value if isinstance(value, int) else float(value))
    if high < magnitude < math.inf:
        raise ValueError(f"cannot hold {value}, which overflows {dtype}")
    return dtype.type(value)


def _struct(parameter: Parameter, value: object) -> np.void:
    if not isinstance(value, np.ndarray | np.generic) or value.dtype.hasobject:
        raise TypeError(f"is passed by value, as a NumPy record, not as {_describe(value)}")
    if value.nbytes != parameter.size:
        raise TypeError(f"has {parameter.size} bytes, and the value given has {value.nbytes}")
    _check_elements(parameter, value, "{} values")
    return np.frombuffer(value.tobytes(), _record(parameter))[0]
