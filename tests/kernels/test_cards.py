"""Under each card, every launch that ``best`` would make compiles and is within the card's limits.

The simulator cannot run large shapes, where ``best`` takes other paths. Here the card has its
true architecture, nothing runs, and the arrays are never written, so huge ones take no memory.
"""

import dataclasses
import itertools
import math
import re
import sys
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

import kernelbook as kb
from kernelbook.compiler.inspection import resources
from kernelbook.kernels import family as families
from kernelbook.runtime import device
from kernelbook.sim import CARDS
from kernelbook.sim.hardware.occupancy import blocks_allowed

#: Past what 65,535 blocks cover at 128 elements each, and at one each; and one that fits on chip.
LONG = (9_000_001, 70_000, 3000)
MOST_BYTES = 2**31
PORTABLE_CLUSTER = 8


class NotRun:
    """Stands where a loaded cubin would. ``Kernel`` itself checks a launch against these limits."""

    launches = 0

    def __init__(self, compiled, name):
        self.parameters, self.used = compiled.parameters(name), resources(compiled, name)
        self.static_shared = self.used.shared
        sizes = range(32, (self.used.most_threads or 1024) + 32, 32)
        self.max_threads = max(size for size in sizes if self.blocks_per_sm(size, 0))
        entry = rf"\.entry {compiled.lowered[name]}\([^{{]*\.reqnctapercluster ([\d, ]+)"
        found = re.search(entry, compiled.ptx)
        self.cluster = [int(each) for each in found[1].split(",")] if found else [1]

    def opt_in(self, shared_mem):
        pass

    def blocks_per_sm(self, threads, shared_mem):
        needs = threads, self.used.registers, self.static_shared + shared_mem
        return min(blocks_allowed(device.current().arch, *needs).values())

    def launch(self, grid, block, args, shared_mem, cooperative):
        assert self.blocks_per_sm(math.prod(block), shared_mem), "no SM has room for one block"
        assert math.prod(self.cluster) <= PORTABLE_CLUSTER
        assert not any(blocks % size for blocks, size in zip(grid, self.cluster, strict=False))
        NotRun.launches += 1

    def launch_dependent(self, grid, block, args, shared_mem):
        assert device.current().arch >= 90
        self.launch(grid, block, args, shared_mem, cooperative=False)


class Unwritten(np.ndarray):
    def astype(self, dtype, **_):
        return Unwritten(self.shape, dtype)

    def copy(self):
        return Unwritten(self.shape, self.dtype)


@pytest.fixture(params=CARDS)
def card(request, monkeypatch):
    """Launchers see this card as a GPU, and its launches are compiled and checked but not run."""
    gpu = device.Device(**dataclasses.asdict(CARDS[request.param]), is_gpu=True)
    monkeypatch.setattr(device, "current", lambda: gpu)
    monkeypatch.setattr("kernelbook.runtime.launch.OnGpu", NotRun)
    random = SimpleNamespace(
        standard_normal=lambda shape, dtype: Unwritten(shape, dtype),
        integers=lambda low, high, shape, dtype: Unwritten(shape, dtype),
    )
    monkeypatch.setattr(np.random, "default_rng", lambda seed: random)
    monkeypatch.setattr(
        np, "ascontiguousarray", lambda x: x if x.flags.c_contiguous else Unwritten.copy(x)
    )
    for name, module in list(sys.modules.items()):
        for encoder in ("tensor_map", "im2col_map") * name.startswith("kernelbook.kernels."):
            if callable(getattr(module, encoder, None)):  # only the driver can encode a map
                monkeypatch.setattr(module, encoder, lambda *_, **__: np.zeros(128, np.uint8))
    with kb.simulator(gpu.name):
        yield gpu


def footprint(family, args):
    """The bytes of the inputs, and if they are few enough to be taken, of the first output too."""
    inputs = sum(getattr(each, "nbytes", 0) for each in args)
    if inputs > MOST_BYTES:
        return inputs
    try:
        declared = family.rules(*args)
    except ValueError as refusal:
        assert re.search(r"2\*\*3|multiple of", str(refusal))  # a stated limit, whatever the card
        return math.inf
    first = declared[0] if isinstance(declared, list) else declared
    return inputs + math.prod(first.shape) * np.dtype(first.dtype).itemsize


def shapes(family):
    """The examples, the ends of the sweep, and each axis long in turn, with every option."""
    yield from family.examples
    yield from map(family.shape_of, (family.sizes[0], family.sizes[-1]))
    rank = min(map(len, family.examples))
    options = {each[rank:] for each in family.examples}
    for axis, long, short, rest in itertools.product(range(rank), LONG, (3, 48), options):
        yield (*(long if each == axis else short for each in range(rank)), *rest)


@pytest.mark.parametrize("family", [*map(families.find, families.names())], ids=families.names())
def test_best_launches_only_what_the_card_can_run(family, card):
    tried = 0
    for shape in shapes(family):
        try:
            args = family.inputs(*shape)
        except (MemoryError, ValueError):  # more than can even be reserved
            continue
        if footprint(family, args) <= MOST_BYTES:
            with mock.patch.object(NotRun, "launches", 0):
                try:
                    family.best(*args)
                except Exception as error:
                    error.add_note(f"{family.name}.best, on the inputs for {shape}")
                    raise
                tried += bool(NotRun.launches)
    assert tried >= len(family.examples) + 6


def test_a_launch_past_the_cards_limits_is_noticed(card):
    idle = kb.kernel("__global__ void idle() {}", "idle")
    idle(1, 32, (), shared_mem=card.shared_per_block)
    with pytest.raises(ValueError, match="shared_mem"):
        idle(1, 32, (), shared_mem=card.shared_per_block + 1)
    with pytest.raises(ValueError, match="cooperative"):
        idle(card.sm_count * card.max_blocks_per_sm + 1, 32, (), cooperative=True)
