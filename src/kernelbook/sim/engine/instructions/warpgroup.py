"""The instructions that four warps execute together: wgmma and setmaxnreg.

A wgmma's result is in its accumulators at once, but they count as undefined until a wait covers its
group. Their origin carries that group's number, so the mark follows them through any move.
"""

import ctypes
import functools
import re
from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from kernelbook.sim.checks import undefined
from kernelbook.sim.checks.asynchronous import Operation, Operations, Role
from kernelbook.sim.checks.ordering import Order
from kernelbook.sim.engine import compiled, products
from kernelbook.sim.engine.background import Pieces, each_lane
from kernelbook.sim.engine.decoder import Decoder, instruction
from kernelbook.sim.hardware import swizzles
from kernelbook.sim.hardware.cards import ALL_LANES, WARP
from kernelbook.sim.hardware.fragments import ELEMENTS, LANES, Fragment, fragment
from kernelbook.sim.ptx.ir import Kind
from kernelbook.sim.ptx.parser import Register, number
from kernelbook.sim.state.machine import Step
from kernelbook.sim.state.program import DYNAMIC_WINDOW
from kernelbook.sim.state.records import GROUP_SHIFT, SHARED, Use

_WARPS, _GROUPS, _REGISTERS = 4, 1 << 14, 65536
#: The bits that a product of FP8 keeps, both as it lines up its terms and in its result.
_FP8_BITS = 13


@dataclass
class _Products:
    """One warp's wgmma, by group. The last group is still open."""

    groups: list[list[Operation]] = field(default_factory=lambda: [[]])
    retired: int = 0
    has_fenced: bool = False


class Warpgroups:
    def __init__(self) -> None:
        #: By the number in the launch of a warp's first thread, or of a warpgroup's or a block's.
        self.products: dict[int, _Products] = defaultdict(_Products)
        self.arrived: dict[int, list[Step]] = defaultdict(list)
        #: The registers for each thread of a warp that has set them, and the warps that want more.
        self.registers: dict[int, int] = {}
        self.wanting: dict[int, list[tuple[Step, int]]] = defaultdict(list)

    def meet(self, step: Step) -> list[Step]:
        """The four warps in order, if this is the last to come. The others wait for it."""
        first = step.thread - (step.thread - step.warp.block.record.first_thread) % (_WARPS * WARP)
        steps = self.arrived[first]
        steps.append(step)
        if step.pc != steps[0].pc:
            raise self._incomplete(steps[0], f"but another is at\n{step.quote(step.pc)}")
        step.warp.record.parked = ALL_LANES
        if len(steps) < _WARPS:
            return []
        for each in steps:
            each.warp.record.parked = 0
        return sorted(self.arrived.pop(first), key=lambda each: each.thread)

    @staticmethod
    def _incomplete(step: Step, but: str) -> Exception:
        rule = "All four warps of a warpgroup, such as threads 0 to 127, must execute this"
        return step.fault("barrier", f"{rule}, {but}")

    def set_registers(self, step: Step, count: int) -> None:
        """Only ptxas knows what a thread starts with, so this takes the most that it could."""
        block, most = step.warp.block, min(_REGISTERS // step.launch.slots_per_block // 8 * 8, 256)
        wanting = self.wanting[block.record.first_thread]
        wanting.insert(0, (step, count))
        step.warp.record.parked = ALL_LANES
        for waiter, wanted in list(wanting):
            held = {
                w: self.registers.get(w.record.first_thread, most)
                for w in block.warps
                if w.record.live
            }
            if sum((held | {waiter.warp: wanted}).values()) <= most * len(block.warps):
                self.registers[waiter.thread], waiter.warp.record.parked = wanted, 0
                wanting.remove((waiter, wanted))

    def on_deadlock(self, step: Step) -> None:
        for steps in self.arrived.values():
            raise self._incomplete(steps[0], f"and only {len(steps)} come.")
        for waiter, count in (each for wanting in self.wanting.values() for each in wanting):
            raise waiter.fault(
                "deadlock",
                f"It waits for ever to have {count} registers. A block has only those that it "
                f"started with, {_REGISTERS:,} at most, so other warpgroups must give back as many "
                "as this takes.",
            )


class _Wgmma:
    def __init__(self, d: Decoder) -> None:
        found = re.fullmatch(
            r"wgmma\.mma_async\.sync\.aligned\.m64n(\d+)k(\d+)\.(\w+)\.(\w+)\.(\w+)",
            d.opcode.replace(".satfinite", ""),
        )
        if not found or not set(found.groups()[2:]) <= set(ELEMENTS):
            raise d.unsupported()
        self.n, self.k, self.saturates = int(found[1]), int(found[2]), "satfinite" in d.modifiers
        self.kind, *self.factors = found.groups()[2:]
        accumulators, a, b, adds, *options = d.operands
        d.whole_warp()
        self.accumulators, in_registers = d.targets(accumulators, "b32"), isinstance(a, tuple)
        self.a = d.sources(a, "b32") if in_registers else []
        self.scalars = [*d.sources(("0" if in_registers else a, b), "b64"), d.source(adds, "pred")]
        numbers = [int(number(each) or 0) for each in options]
        self.signs = numbers[:2] or [1, 1]
        self.transposed = [bool(each) for each in [0, 0, *numbers[2:]][-2:]]
        kinds = found[3], found[4], found[5], found[3]
        self.product = products.describe((64, self.n, self.k), kinds, self.k)
        self.is_fp8 = self.factors[0].startswith("e")
        if self.is_fp8:
            self.product.kept_bits = _FP8_BITS
        self._places: dict[str, tuple[np.ndarray, np.ndarray, np.ndarray]] = {}

    def _layout(self, step: Step, role: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each element of a warp's matrix: its index in the registers, its taint and lane."""
        if role not in self._places:
            layout, registers = Fragment(self.kind, 16, self.n, run=2, band=16), self.accumulators
            if role == "a":
                layout, registers = (
                    fragment("a", (16, 8, self.k), self.factors[0], wmma=False),
                    self.a,
                )
            byte = np.arange(layout.positions[0].shape[1]) * layout.element.itemsize
            slots = np.array([step.machine.program.slots[each] for each in registers])[byte // 4]
            lanes, slots, byte = (
                layout.to_matrix(x) for x in np.broadcast_arrays(LANES[:, None], slots, byte)
            )
            self._places[role] = (
                (slots + 4 * lanes + byte % 4) // layout.element.itemsize,
                slots >> 6,
                lanes,
            )
        return self._places[role]

    def _from_registers(
        self, steps: list[Step], role: str, kind: str
    ) -> tuple[np.ndarray, np.ndarray]:
        """A matrix, and for each of its elements the origin of its being undefined, or 0."""
        index, taint, lanes = self._layout(steps[0], role)
        bits = [step.warp.registers.view(f"u{ELEMENTS[kind].itemsize}")[index] for step in steps]
        origins = np.zeros((_WARPS, *index.shape), np.int64)
        for step, part in zip(steps, origins, strict=True):
            masks, causes = step.warp.taints.T
            if role == "c":  # One wgmma may follow another into the same accumulators.
                masks = masks * (causes >> GROUP_SHIFT == 0)
            if masks[taint[::8]].any():
                part[:] = (masks[taint] >> lanes & 1) * causes[taint]
            if part.max() >> GROUP_SHIFT:
                raise undefined.fault(step, int(part.max()), Use.EARLY, None)
        return _values(np.concatenate(bits), kind), origins.reshape(64, -1)

    def _from_shared(
        self, steps: list[Step], which: int, descriptor: int, reading: Operation
    ) -> tuple[np.ndarray, np.ndarray]:
        """A or the transpose of B, and which of its rows are undefined."""
        step, kind, transposed = steps[0], self.factors[which], self.transposed[which]
        offsets = swizzles.described(descriptor, self.n if which else 64, transposed)
        block, start = step.warp.block, 16 * (descriptor & 0x3FFF)
        firsts = [region.record.data - block.record.shared for region in block.regions]
        holding = (
            w for w, first in enumerate(firsts) if 0 <= start - first < block.regions[w].record.size
        )
        window = next(holding, DYNAMIC_WINDOW)
        if descriptor >> 15 & 1 and window and swizzles.uses_leading_offset(descriptor, transposed):
            raise step.fault(
                "out-of-bounds",
                "A shared address's high bits have spilt into its descriptor's leading offset, as "
                "they do on a GPU in a cluster. Encode the address as (address & 0x3FFFF) >> 4.",
            )
        whole = Pieces.at(
            step, block.regions[window].record.start - firsts[window], offsets, 16, writes=False
        )
        # Every warp reads all of B, and its own 16 rows of A.
        parts = (
            [whole.offsets] * _WARPS if which else np.split(whole.offsets, _WARPS, int(transposed))
        )
        for each, part in zip(steps, parts, strict=True):
            Pieces(whole.region, block, part, 16).track(
                each, reading, Kind.READ, enter=each is steps[-1] or not which
            )
        size = ELEMENTS[kind].itemsize
        bits, marks = (x.view(f"u{size}").reshape(len(offsets), -1) for x in whole.read())
        bits, marks = (bits.T, marks.T) if transposed else (bits, marks)
        return _values(bits, kind), marks.max(axis=1) != 0

    def __call__(self, step: Step) -> None:
        groups = step.machine.part(Warpgroups)
        if step.launch.checks and not groups.products[step.thread].has_fenced:
            raise step.fault(
                "barrier",
                "No wgmma.fence comes before this wgmma. It uses its registers in the background, "
                "and only that fence puts the warp's earlier use of them first.",
            )
        if not (steps := groups.meet(step)):
            return
        leaders = (Step(each.machine, each.warp, each.pc, 1) for each in steps)
        given = [values for leader in leaders for _, values in each_lane(leader, self.scalars)]
        if any(values != given[0] for values in given):
            raise step.fault(
                "barrier", "The four warps of a warpgroup must give a wgmma the same descriptors."
            )
        (a_descriptor, b_descriptor, adds), reading = (
            given[0],
            step.machine.part(Operations).begin(steps[0], Role.PRODUCT),
        )
        origin = ctypes.addressof(step.machine.program.ops[step.pc]) + SHARED
        if self.a:
            a, origins = self._from_registers(steps, "a", self.factors[0])
            bad_rows = origins.max(axis=1)
        else:
            a, unwritten = self._from_shared(steps, 0, a_descriptor, reading)
            bad_rows = unwritten * origin
        b, bad_columns = self._from_shared(steps, 1, b_descriptor, reading)
        c, origins = (
            self._from_registers(steps, "c", self.kind)
            if adds
            else (np.zeros((64, self.n)), np.zeros((64, self.n), np.int64))
        )
        a, b = (
            np.ascontiguousarray(-x if sign < 0 else x)
            for x, sign in zip((a, b.T), self.signs, strict=True)
        )
        compiled.multiply(self.product, a, b, c)
        if bad_rows.any() or bad_columns.any():
            origins = np.maximum(origins, np.maximum(bad_rows[:, None], bad_columns * origin))
        for each, bits, causes in zip(
            steps, np.split(self._bits(c), _WARPS), np.split(origins, _WARPS), strict=True
        ):
            own = groups.products[each.thread]
            own.groups[-1].append(reading)
            self._put(each, bits, causes, origin + (_tag(len(own.groups) - 1) << GROUP_SHIFT))

    def _put(self, step: Step, bits: np.ndarray, origins: np.ndarray, in_flight: int) -> None:
        (index, taint, lanes), taints = self._layout(step, "c"), step.warp.taints
        step.warp.registers.view(bits.dtype)[index] = bits
        if step.launch.checks:
            step.warp.record.tainted = step.warp.record.multiplying = 1
            taints[taint[::8].ravel()] = ALL_LANES, in_flight
            if (bad := origins != 0).any():
                taints[taint[bad], 0], taints[taint[bad], 1] = 0, origins[bad]
                np.bitwise_or.at(taints[:, 0], taint[bad], 1 << lanes[bad])

    def _bits(self, sums: np.ndarray) -> np.ndarray:
        if self.kind == "s32":
            whole = sums.astype(np.int64)
            return (whole.clip(-(2**31), 2**31 - 1) if self.saturates else whole).astype(np.uint32)
        rounded = sums.astype(ELEMENTS[self.kind])
        bits = rounded.view(f"u{rounded.itemsize}")
        if self.is_fp8 and self.kind == "f32":
            bits = bits >> 23 - _FP8_BITS << 23 - _FP8_BITS
        return np.where(np.isnan(rounded), np.iinfo(bits.dtype).max >> 1, bits)


def _values(bits: np.ndarray, kind: str) -> np.ndarray:
    if bits.itemsize < 4:
        return products.values_of(kind)[bits]
    with np.errstate(invalid="ignore"):  # tf32's low bits are ignored, not rounded.
        return (
            (bits & 0xFFFFE000 if kind == "tf32" else bits).view(ELEMENTS[kind]).astype(np.float64)
        )


def _tag(group: int) -> int:
    return group % _GROUPS + 1


@instruction("wgmma.mma_async")
def multiply(d: Decoder) -> None:
    run = _Wgmma(d)
    # It changes the accumulators in place, and needs to see how they were marked.
    reads: list[Register] = [*run.scalars, *run.a, *run.accumulators]
    d.host(run, [], reads, kind=Kind.READ, space="shared", synchronizes=True)


def _retire(step: Step, pending: int) -> None:
    own, order = step.machine.part(Warpgroups).products[step.thread], step.machine.part(Order)
    taints, nodes = step.warp.taints, []
    while own.retired < len(own.groups) - 1 - pending:
        nodes += [each.node for each in own.groups[own.retired]]
        taints[taints[:, 1] >> GROUP_SHIFT == _tag(own.retired)] = 0
        own.retired += 1
    order.learn(step.warp, step.lanes, order.join(nodes))
    step.warp.record.multiplying &= any(own.groups[own.retired :])


@instruction("wgmma.fence", "wgmma.commit_group", "wgmma.wait_group")
def order_products(d: Decoder) -> None:
    def note(step: Step) -> None:
        own = step.machine.part(Warpgroups).products[step.thread]
        if "fence" in d.modifiers:
            own.has_fenced = True
        else:
            own.groups.append([])

    d.whole_warp()
    d.host(
        functools.partial(_retire, pending=int(number(d.operands[0]) or 0)) if d.operands else note
    )


@instruction("setmaxnreg")
def set_registers(d: Decoder) -> None:
    count = int(number(d.operands[0]) or 0)
    d.whole_warp()
    d.host(lambda step: step.machine.part(Warpgroups).set_registers(step, count), synchronizes=True)
