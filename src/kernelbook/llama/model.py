"""A model that is ready to run."""

import numbers
import os
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import DTypeLike

from kernelbook.llama import checkpoint, decoding
from kernelbook.llama.config import Config, integer, token_ids
from kernelbook.llama.forward import forward
from kernelbook.llama.sequence import Sequence
from kernelbook.llama.weights import Weights, expect_room, random_tensors
from kernelbook.runtime import Array, device
from kernelbook.runtime.arrays import bfloat16


def _prefill(sequence: Sequence, prompt: list[int], logits: Array) -> None:
    ids, positions = device.array_module().asarray(np.array([prompt, range(len(prompt))], "int32"))
    forward(sequence, ids, positions, logits)


class Model:
    """:func:`load` and :func:`untrained` make one. Its ``config`` is a :class:`Config`."""

    def __init__(self, weights: Weights) -> None:
        self.weights, self.config = weights, weights.config

    def logits(self, ids: Iterable[int]) -> np.ndarray:
        """Each token's scores for the token after it: tokens × vocabulary, in float32 NumPy."""
        prompt = self.config.checked_prompt(ids)
        shape = len(prompt), self.config.vocabulary
        expect_room(f"The table of logits for {len(prompt):,} tokens", 4 * shape[0] * shape[1])
        logits = device.array_module().empty(shape, "float32")
        _prefill(Sequence(self.weights, len(prompt)), prompt, logits)
        return device.to_host(logits)

    def generate(
        self,
        ids: Iterable[int],
        count: int,
        *,
        temperature: float = 0.0,
        top_k: int | None = None,
        top_p: float = 1.0,
        seed: int = 0,
        stop: int | Iterable[int] | None = None,
        step: str = "best",
    ) -> Iterator[int]:
        """Yield the ``count`` tokens that follow a prompt. Bad arguments raise at the call.

        Args:
            ids: The prompt's token ids.
            count: How many tokens to make.
            temperature: 0 takes the likeliest token each time. Above that, tokens are drawn.
            top_k: Draw from only so many of the likeliest.
            top_p: Draw from only the fewest whose probabilities add up to this.
            seed: The same seed gives the same tokens.
            stop: End early at this token or one of these, such as ``model.config.stop``, without
                yielding it.
            step: A name in ``STEPS``. The default is the fastest for the device and the model.
        """
        prompt = self.config.checked_prompt(ids, count)
        ends = [] if stop is None else [stop] if isinstance(stop, numbers.Integral) else stop
        stops, steps = {*token_ids(ends, "stop")}, {**decoding.STEPS, "best": decoding.best}
        if step not in [*steps]:
            raise ValueError(f"There is no step {step!r}. Choose from: {', '.join(steps)}")
        sequence = Sequence(self.weights, len(prompt) + count, temperature, top_k, top_p, seed)
        return _tokens(sequence, prompt, count, stops, steps[step](sequence))


def begin(sequence: Sequence, prompt: list[int]) -> None:
    """Process the prompt in one pass, and choose the first new token."""
    _prefill(sequence, prompt, sequence.logits)
    sequence.position.fill(len(prompt) - 1)
    sequence.choose()


def _read_during(step: decoding.Step, token: Array, pinned: np.ndarray) -> int:
    """Queue the next step before waiting for this token, so the GPU never waits for Python."""
    token.get(out=pinned, blocking=False)
    copied = device.array_module().cuda.get_current_stream().record()
    step()
    copied.synchronize()
    return int(pinned[0])


def _tokens(
    sequence: Sequence, prompt: list[int], count: int, stop: set[int], step: decoding.Step
) -> Iterator[int]:
    if on_gpu := device.current().is_gpu:
        memory = device.array_module().cuda.alloc_pinned_memory(4)
        pinned = np.frombuffer(memory, "int32", 1)
    if count:
        begin(sequence, prompt)
    for left in reversed(range(count)):
        if on_gpu and left:
            token = _read_during(step, sequence.token, pinned)
        else:
            token = int(device.to_host(sequence.token)[0])
        if token in stop:
            return
        yield token
        if left and not on_gpu:
            step()


def load(name: str | os.PathLike[str], *, bits: int | None = None) -> Model:
    """Load a Llama-architecture checkpoint onto the current device.

    Args:
        name: A folder, or a name on the Hugging Face Hub, which is downloaded once.
        bits: 4 quantizes the layers' matrices. The embedding tables stay in 16 bits.
    """
    return Model(checkpoint.read_weights(name, bits))


def untrained(
    config: Config, dtype: DTypeLike = bfloat16, *, bits: int | None = None, seed: int = 0
) -> Model:
    """A model with random weights, made on the device. It writes nonsense, at the true speed."""
    if not isinstance(config, Config):
        raise TypeError(f"config must be a llama.Config, as read_config returns, not {config!r}")
    if np.dtype(dtype) not in checkpoint.DTYPES.values():
        raise TypeError(f"dtype must be bfloat16, float16 or float32, not {np.dtype(dtype)}")
    return Model(Weights(config, random_tensors(integer(seed, "seed"), dtype), dtype, bits))
