"""Lays a program's IR out as the ops that the engine runs, and gives each register a slot."""

import ctypes
from collections import Counter, defaultdict

import numpy as np

from kernelbook.sim.arithmetic.handlers import handler
from kernelbook.sim.engine.variables import Variables
from kernelbook.sim.hardware.cards import WARP
from kernelbook.sim.ptx.ir import READS, Block, Code, Instruction, Loop, Mode, Routine, Scope
from kernelbook.sim.ptx.parser import Register
from kernelbook.sim.state import memory, records
from kernelbook.sim.state.program import Program
from kernelbook.sim.state.records import Op

_COPIED = (
    "code",
    "size",
    "count",
    "offset",
    "spread",
    "strong",
    "scope",
    "acquires",
    "decisive",
    "speculative",
    "is_safe",
    "uncached",
    "non_coherent",
)
#: What a reduction among lanes starts from.
_IDENTITIES = {"min.s32": 2**31 - 1, "max.s32": 2**31, "min.u32": 2**32 - 1, "and.b32": 2**32 - 1}


def _slot_bytes(register: Register) -> int:
    return max(64, WARP * register.dtype.itemsize)


class _Slots:
    def __init__(self, program: Program) -> None:
        self.of, self.end = program.slots, records.FIRST_FREE_SLOT

    def new(self, size: int) -> int:
        self.end += size
        return self.end - size

    def share_out(self, routine: Routine) -> None:
        """PTX names thousands of registers. Those that are never live together get one slot."""
        first: dict[Register, int] = {}
        last: dict[Register, int] = {}
        position = 0
        for block in routine.blocks:
            rows = ([*i.inputs, *i.writes] for i in block.instructions)
            for registers in (block.live, *rows, block.live_out):
                for register in registers:
                    first.setdefault(register, position)
                    last[register] = position
                position += 1
        # A loop that outlasts its budget is judged by these, when they may no longer be live.
        for register in (r for loop in routine.loops for test in loop.tests for r in test.reads):
            first[register], last[register] = 0, position
        variables = [register for register in first if register.is_variable]
        events = [(first[r], False, r) for r in variables] + [(last[r], True, r) for r in variables]
        free: dict[np.dtype, list[int]] = defaultdict(list)
        for _, ends, register in sorted(events, key=lambda event: event[:2]):
            if ends:
                free[register.dtype].append(self.of[register])
            else:
                pool = free[register.dtype]
                self.of[register] = pool.pop() if pool else self.new(_slot_bytes(register))


def assemble(program: Program, variables: Variables) -> None:
    slots, placed = (
        _Slots(program),
        [(b, i) for r in program.routines for b in r.blocks for i in b.instructions],
    )
    placed = [
        placed[0],
        *(each for each in placed if each[1].code is not Code.NOTHING),
    ]  # 0 is no place
    program.blocks, program.instructions = map(list, zip(*placed, strict=True))
    constants: list[Register] = []
    for register in dict.fromkeys(r for i in program.instructions for r in (*i.inputs, *i.writes)):
        if register.slot is not None:
            slots.of[register] = register.slot
        elif register.value is not None:
            slots.of[register] = slots.new(_slot_bytes(register))
            (program.by_launch if callable(register.value) else constants).append(register)
    program.template = np.zeros(slots.end, np.uint8)
    for register in constants:
        lanes = program.template[slots.of[register] :][: WARP * register.dtype.itemsize]
        if register.dtype.kind == "b":
            lanes[:4] = 0xFF * register.value[0]
        else:
            lanes.view(register.dtype)[:] = register.value
    for routine in program.routines:
        slots.share_out(routine)
        program.routine_of |= dict.fromkeys(routine.blocks, routine)
        program.loop_of |= {
            block: loop for loop in routine.loops for block in (loop.entry, loop.latch)
        }
    passes = {loop: slots.new(64) for loop in dict.fromkeys(program.loop_of.values())}
    footprints: dict[Instruction, tuple[int, bool]] = {}
    places = defaultdict[int, int](lambda: slots.new(records.FOOTPRINT_BYTES))
    for block in program.routine_of:
        for number, loads in enumerate(_loads_by_register(block)):
            footprints |= {load: (places[number], load is loads[0]) for load in loads}
    program.register_bytes = -(-slots.end // 256) * 256
    _Assembler(program, variables, passes).run()
    for op, instruction in zip(program.ops, program.instructions, strict=True):
        if instruction in footprints:
            op.footprint, op.leads = footprints[instruction]


def _loads_by_register(block: Block) -> list[list[Instruction]]:
    """The longest runs of plain loads through one register, with no write to it in between."""
    runs: dict[tuple[Register, int, str], list[Instruction]] = defaultdict(list)
    writes = Counter[Register]()
    for i in block.instructions:
        if i.code is Code.LOAD and not (i.guard or i.strong):
            runs[i.reads[0], writes[i.reads[0]], i.space].append(i)
        writes.update(i.writes)
    return sorted((run for run in runs.values() if len(run) > 2), key=len)[-16:]


class _Assembler:
    def __init__(self, program: Program, variables: Variables, passes: dict[Loop, int]) -> None:
        self.program, self.passes = program, passes
        self.starts = {block: pc for pc, block in reversed([*enumerate(program.blocks)][1:])}
        self.sites: dict[object, int] = {}
        self.collectives: dict[object, int] = {}
        entries = {routine.name: self.starts[routine.blocks[0]] for routine in program.routines[1:]}
        self.functions = [entries.get(name, 0) for name in variables.functions]
        called = [i for routine in program.routines[1:] for i in routine.instructions]
        waits = {Code.BARRIER} | (
            {Code.CALL} if any(i.code is Code.BARRIER for i in called) else set()
        )
        #: For each routine, a bit for each block with a barrier, and for each with any collective.
        self.holding = {
            routine: [
                sum(
                    1 << b.number
                    for b in routine.blocks
                    if any(i.code in codes for i in b.instructions)
                )
                for codes in (waits, waits | {Code.COLLECTIVE})
            ]
            for routine in program.routines
        }

    def table(self, values: object) -> int:
        self.program.tables.append(
            np.ascontiguousarray(values, None if isinstance(values, np.ndarray) else np.uint32)
        )
        return self.program.tables[-1].ctypes.data

    def run(self) -> None:
        program, slots = self.program, self.program.slots
        program.ops, program.sites = (
            (Op * len(program.instructions))(),
            np.zeros(records.SITE_MASK + 1, np.int64),
        )
        lists = [[slots[r] for r in (*i.writes, *i.reads)] for i in program.instructions]
        operands, spent = self.table([slot for each in lists for slot in each]), 0
        for pc, (op, i, block) in enumerate(
            zip(program.ops, program.instructions, program.blocks, strict=True)
        ):
            for name in _COPIED:
                if value := getattr(i, name):
                    setattr(op, name, value)
            op.operands, op.outputs, op.inputs = operands, len(i.writes), len(i.reads)
            operands += 4 * len(lists[pc])
            op.forwards = i.opcode.startswith(("mov.", "wgmma"))
            if i.guard:
                op.guard, op.invert = slots[i.guard], 0xFFFFFFFF * i.negated
            if pc == self.starts.get(block):
                op.works, spent = block.first_work is not None, 0
            # The weights roughly follow the time that it takes to simulate each.
            spent += 4 if i.kind else i.counted
            if i.kind:
                self._access(op, i)
            if i is block.end:
                op.cost = max(spent, 1)
                self._ending(op, block)
            else:
                self._other(op, i, pc, spent)

    def _access(self, op: Op, i: Instruction) -> None:
        assert i.kind
        key = i.location, i.kind, i.scope, i.code, i.strong, i.opcode * (i.code is Code.HOST)
        if key not in self.sites and len(self.sites) > records.SITE_MASK - 256:
            key = None, *key[1:]  # type: ignore[assignment]  # Later ones are blamed on another line.
        site = self.sites.setdefault(key, len(self.sites))
        self.program.sites[site] = self.program.sites[site] or ctypes.addressof(op)
        op.site, op.kind, op.scoped = site << records.THREAD_BITS, i.kind, i.scope < Scope.DEVICE
        op.narrow, op.counts = (
            i.reads[0].dtype.itemsize == 4,
            ".param" not in i.opcode and i.opcode[:4] != "call",
        )
        if i.space in ("global", "shared", "generic") and i.code in (
            Code.LOAD,
            Code.STORE,
            Code.ATOMIC,
        ):
            op.phase = 1 if i.kind in READS else 2

    def _other(self, op: Op, i: Instruction, pc: int, spent: int) -> None:
        slots = self.program.slots
        if i.operation and i.code is not Code.HOST:
            op.handler = handler(i.operation, i.operation.startswith("setp") and len(i.writes) == 2)
        if i.table is not None:
            op.table = self.table(i.table)
        if i.code is Code.ATOMIC:
            op.global_handler, op.mode = handler(i.in_global), i.operation.startswith("exch")
            op.table = self.table([slots[r] for r in (i.writes[1], i.writes[0], *i.reads[1:])])
        elif i.code is Code.COLLECTIVE:
            op.mode, op.offset = i.mode, _IDENTITIES.get(i.operation, 0)
            op.target = self.collectives.setdefault(
                pc if i.mode is Mode.WHOLE else i.opcode, len(self.collectives)
            )
            op.table = self.table([records.OUTPUT_A, records.OUTPUT_A, records.INPUT_B])
        elif i.code is Code.CLOCK:
            op.offset = spent
        elif i.code is Code.HOST:
            op.mode = i.yields

    def _ending(self, op: Op, block: Block) -> None:
        i, ways = block.end, [self.starts[way] for way in block.successors] or [0]
        op.target, op.other = ways[0], ways[-1]
        if i.code is Code.BRANCH:
            op.counts, op.skips = i.count, self._skips(block)
            for loop in self.program.routine_of[block].loops:
                if block in loop and loop.polls and not loop.takes_lock:
                    op.mode |= sum((way not in loop) << n for n, way in enumerate(block.successors))
        elif i.code is Code.RETURN:
            op.size = 4
        elif i.code is Code.SWITCH:
            op.size, op.table, op.count, op.counts = 4, self.table(ways), len(ways), 1
        elif i.code is Code.CALL:
            op.size, op.table, op.count = 8, self.table(self.functions), len(self.functions)
            op.offset = memory.start_of(records.FUNCTION_WINDOW)
        elif i.code in (Code.ENTER, Code.LATCH):
            loop = self.program.loop_of[block]
            op.offset, op.polls, op.opaque = self.passes[loop], loop.polls, loop.opaque
            op.reads_memory, op.has_barrier = loop.reads_memory, loop.has_barrier
            op.operands, op.inputs = (
                self.table([self.program.slots[r] for r in loop.state]),
                len(loop.state),
            )
            op.table = self.table(
                [4 if r.dtype.kind == "b" else WARP * r.dtype.itemsize for r in loop.state]
            )

    def _skips(self, block: Block) -> int:
        routine = self.program.routine_of[block]
        barriers, collectives = self.holding[routine]
        reach, skips = [way.downstream | 1 << way.number for way in block.successors], 0
        for number, way in enumerate(block.successors if collectives else ()):
            missed = reach[1 - number] & ~reach[number]
            for loop in routine.loops:
                if block in loop and way not in loop:
                    missed |= (1 << loop.latch.number) - (1 << loop.header.number)
            skips |= bool(missed & barriers) << number | bool(missed & collectives) << 2
        return skips
