"""A model's weights on the device."""

import math
import os
import zlib
from collections.abc import Callable
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from kernelbook.kernels.int4_gemm import Packed, pack
from kernelbook.llama.config import Config, Shape
from kernelbook.runtime import Array, device
from kernelbook.runtime.arrays import bfloat16
from kernelbook.runtime.sizing import GIB, free_bytes

#: Gives the tensor that has this published name and this shape, on the host or on the device.
Tensors = Callable[[str, Shape], Array]


class Layer(NamedTuple):
    """A matrix has a row for each of its outputs, or else it is an ``int4_gemm.Packed``."""

    attention_norm: Array
    q: Any
    k: Any
    v: Any
    output: Any
    mlp_norm: Array
    gate: Any
    up: Any
    down: Any


def expect_room(what: str, needed: float) -> None:
    if device.current().is_gpu:
        room, where = free_bytes(), f"{device.current().name} has only {{:.1f}} GiB free"
    else:
        room = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        where = "the simulator has only this machine's {:.1f} GiB"
    if needed > room:
        raise MemoryError(
            f"{what} is too large: it needs {needed / GIB:,.1f} GiB of memory, and "
            + where.format(room / GIB)
        )


def expect_model_fits(config: Config, itemsize: int, bits: int | None) -> None:
    if bits not in (None, 4):
        raise ValueError(f"bits must be 4, or None to keep the checkpoint's type, not {bits!r}")
    in_layers = config.layers * config.layer_parameters
    needed: float = config.parameters * itemsize
    if bits:  # a 16-bit scale for each 128 weights
        needed = in_layers * (4 + 16 / 128) / 8 + (config.parameters - in_layers) * 2
    expect_room(f"This model of {config.parameters / 1e9:,.2f} billion parameters", needed)


class Weights:
    """With ``bits=4`` the layers' matrices are quantized, one at a time as they arrive."""

    def __init__(
        self, config: Config, tensors: Tensors, dtype: DTypeLike, bits: int | None
    ) -> None:
        xp, table = device.array_module(), (config.vocabulary, config.width)
        self.config, self.bits = config, bits
        self.dtype = bfloat16 if bits and np.dtype(dtype).itemsize == 4 else np.dtype(dtype)
        expect_model_fits(config, self.dtype.itemsize, bits)

        def fetch(name: str, shape: Shape) -> Array:
            return xp.asarray(tensors(f"{name}.weight", shape).astype(self.dtype, copy=False))

        self.embedding = fetch("model.embed_tokens", table)
        self.head = self.embedding if config.tied else fetch("lm_head", table)
        self.final_norm = fetch("model.norm", (config.width,))
        self.frequencies = xp.asarray(config.frequencies())
        #: Unless they are quantized, a layer's tensors lie end to end in one row of this.
        self.stacked = None if bits else xp.empty((config.layers, config.layer_parameters), dtype)
        self.layers = []
        for layer in range(config.layers):
            parts, start = [], 0
            for name, shape in config.layer_shapes().items():
                part = fetch(f"model.layers.{layer}.{name}", shape)
                if self.stacked is not None:
                    place = self.stacked[layer, start : start + part.size].reshape(shape)
                    place[...] = part
                    part, start = place, start + part.size
                parts.append(pack(part.T) if bits and len(shape) == 2 else part)
            self.layers.append(Layer(*parts))

    def named(self) -> dict[str, Any]:
        """The tensors by their published names."""
        parts = chain([self.embedding, self.final_norm], *self.layers)
        return dict(zip(self.config.shapes(), parts, strict=False)) | {"lm_head.weight": self.head}

    @property
    def bytes_a_token(self) -> int:
        """What one step must read: all of them, but for the rows of a table that only embeds."""
        return sum(
            part.codes.nbytes + part.scales.nbytes if isinstance(part, Packed) else part.nbytes
            for part in chain([self.head, self.final_norm], *self.layers)
        )


def random_tensors(seed: int = 0, dtype: DTypeLike = bfloat16, xp: Any = None) -> Tensors:
    """Untrained weights, scaled so that each layer's vectors have elements of about 1."""

    def tensor(name: str, shape: Shape) -> Array:
        rng = (xp or device.array_module()).random.default_rng(zlib.crc32(name.encode(), seed))
        values = rng.standard_normal(shape, dtype="float32")
        values *= 0.1 if len(shape) == 1 else 1 / math.sqrt(shape[1])
        return (1 + values if len(shape) == 1 else values).astype(dtype)

    return tensor
