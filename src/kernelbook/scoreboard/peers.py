"""The libraries that a family is timed beside, each set up to do its best on the same data."""

import functools
import importlib.util
import shutil
import sys
from collections.abc import Callable, Iterator
from typing import Any

from kernelbook.kernels.family import Family
from kernelbook.measuring.trial import Step, Trial, as_tuple, poison
from kernelbook.runtime import Array, Unsupported, device, dlpack
from kernelbook.scoreboard import cub

Peer = Callable[[], Any]

#: A peer is not held to our tolerance or border rule. It must only be computing the same thing.
PEER_RELATIVE_ERROR = 0.05


def peers(family: Family, trial: Trial) -> dict[str, Peer]:
    """Calls that compute the trial's answer. What they need is prepared here, and is not timed."""
    return peers_on(family, trial.args, trial.out, trial.expected[0])


def peers_on(
    family: Family, args: Any, out: Any, expected: Array, part: Any = ..., compiled: bool = True
) -> dict[str, Peer]:
    """The same for any arguments, where ``expected`` is the right ``result[part]``."""
    found = {}
    for name, prepare in _candidates(family, args, out, compiled):
        poison(as_tuple(out)[0])  # some peers write there, after ours has
        try:
            peer = prepare()
            error = relative_error(peer(), expected, part)
        except (RuntimeError, OSError) as reason:  # such as a dtype that it lacks on this card
            print(f"{name} is left out: {str(reason).strip().splitlines()[0]}", file=sys.stderr)
            continue
        if not error < PEER_RELATIVE_ERROR:
            raise AssertionError(f"{name} does not compute the same result as {family.name}")
        found[name] = peer
    return found


def through_torch(family: Family, *names: str) -> dict[str, Step]:
    """These of the family's PyTorch peers, as a ``library`` for ``kb.compare``."""

    def step(name: str, *args: Any, out: Any = None) -> Any:
        if not (torch := torch_with_cuda()):
            raise Unsupported("it is reached through a PyTorch with CUDA")
        work = family.in_torch(torch, *map(as_tensor, args))[name]
        try:
            results = tuple(map(dlpack.values, as_tuple(work())))
        except RuntimeError as reason:  # such as a dtype that it lacks on this card
            raise Unsupported(str(reason).strip().splitlines()[0]) from None
        return results if len(results) > 1 else results[0]

    return {name: functools.partial(step, name) for name in names}


def _candidates(
    family: Family, args: Any, out: Any, compiled: bool
) -> Iterator[tuple[str, Callable[[], Peer]]]:
    partial = functools.partial
    for name, routine in family.library.items():
        yield name, partial(partial, routine, *args, out=out)
    if family.in_cub and shutil.which("nvcc") and args[0].size < 2**31:
        yield "CUB", partial(cub.peer, family.in_cub, args[0], out)
    if torch := torch_with_cuda():
        if compiled:
            torch.compiler.reset()  # or a second shape would be compiled as a dynamic one
        for name, work in family.in_torch(torch, *map(as_tensor, args)).items():
            yield name, partial(partial, work)
            if compiled and "torch" in name:  # The others are one kernel, with nothing to compile.
                renamed = name.replace("torch", "torch.compile")
                yield renamed, partial(torch.compile, work, dynamic=False)


def relative_error(result: Any, expected: Array, part: Any = ...) -> float:
    """How far a peer's result, or the first of its results, is from the right ``result[part]``."""
    first = (result[0] if isinstance(result, tuple | list) else result)[part]
    xp = device.array_module()
    got = first.astype("float64") if isinstance(first, xp.ndarray) else xp.asarray(first.double())
    return float(abs(got - expected).sum() / abs(expected).sum())


@functools.cache
def torch_with_cuda() -> Any:
    if importlib.util.find_spec("torch") is None:
        return None
    torch = importlib.import_module("torch")
    # Float32 must mean float32 on both sides.
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True  # lets cuDNN try its algorithms and keep the fastest
    return torch if torch.cuda.is_available() else None


def as_tensor(value: Any) -> Any:
    return dlpack.to_torch(value) if device.is_gpu_array(value) else value
