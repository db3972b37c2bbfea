"""Runs one warp until it must wait.

Lanes that are at the same place run together. A branch may split them, the earliest always run
next, and so they join again at the first place that they share.
"""

from kernelbook.sim.engine.native import (
    collectives,
    copies,
    flags,
    memory,
    named_barriers,
    tensor_core,
)
from kernelbook.sim.engine.native.primitives import (
    address_of,
    as_block,
    as_op,
    as_passes,
    as_region,
    ask,
    compiled,
    equal,
    fill,
    first_lane,
    get,
    get32,
    get64,
    lane_count,
    lowest,
    put32,
    put64,
    run_handler,
    set_bytes,
    slot,
)
from kernelbook.sim.engine.native.taint import (
    forbid,
    forbid_in_flight,
    mark,
    spread,
    undefined_lanes,
)
from kernelbook.sim.hardware.cards import ALL_LANES
from kernelbook.sim.ptx.ir import Code
from kernelbook.sim.state.records import (
    COLLECTIVE_ID,
    LOCAL,
    OP_BYTES,
    ORIGIN,
    PC_BITS,
    PC_MASK,
    PLACE,
    RETURN_TO,
    Event,
    Machine,
    Op,
    Use,
    Warp,
)

#: Once in this many passes, a loop's state is compared with its last, and a polling loop yields.
INSPECT_EVERY = 32
#: In a kernel that can see other threads' progress, any loop gives way after this many passes.
GIVE_WAY_EVERY = 4096


@compiled
def ready_lanes(w: Warp) -> int:
    return w.live & ~(w.at_barrier | w.in_collective | w.gave_way | w.parked)


@compiled
def _gives_way(m: Machine, w: Warp, op: Op, mask: int) -> int:
    """At the end of a pass: whether to let others run, which they must if the loop is stuck."""
    passes = as_passes(w.registers + op.offset)
    passes.count += 1
    if w.spent - passes.since > m.budget:
        ask(m, Event.OVERDUE, w, op, mask, address_of(passes), 0, 0)
    inspects = passes.count & INSPECT_EVERY - 1 == 0
    if not (inspects or op.polls):
        return 0
    as_block(w.block).out_of_order |= m.communicates
    # A call always changes memory, if only its own frame.
    idle, stuck = op.polls and (inspects or op.opaque != 0 or passes.version == m.version), False
    passes.version = m.version
    if not op.opaque:
        state = mask + (m.version * op.reads_memory << 32)
        for operand in range(op.inputs):
            register = slot(w, op, operand)
            for at in range(register, register + get32(op.table + 4 * operand), 4):
                state = state * 0x2545F4914F6CDD1D + get32(at)
        stuck, passes.hash = state == passes.hash, state
    if stuck and not (op.reads_memory or op.has_barrier or m.stop):
        ask(m, Event.ENDLESS, w, op, mask, 0, 0, 0)
    if w.stuck_version != m.version:
        w.stuck, w.stuck_version = 0, m.version
    w.stuck &= ~mask
    if stuck:
        w.stuck, w.stuck_at = w.stuck | mask, address_of(op)
    # A block is stuck only if all its warps are, so in a loop with a barrier all stop to compare.
    overdue = m.communicates and passes.count & GIVE_WAY_EVERY - 1 == 0
    return int(stuck or idle != 0 or overdue != 0 or (op.has_barrier != 0 and not op.opaque))


@compiled
def _jump_by_lane(m: Machine, w: Warp, op: Op, mask: int, level: int) -> None:
    register = slot(w, op, op.outputs)
    forbid(m, w, op, register, mask, Use.BRANCH, 0)
    level += (op.code == Code.RETURN) - (op.code == Code.CALL) << PC_BITS
    if op.code == Code.CALL:
        fill(w.registers + RETURN_TO, mask, op.target)
    while mask and not m.stop:
        lane, mask = first_lane(mask), mask & mask - 1
        target = get(register + lane * op.size, op.size) - op.offset
        if op.table:
            target = get32(op.table + 4 * target) if 0 <= target < op.count else 0
        if not target or level < 0:
            ask(m, Event.BAD_JUMP, w, op, 1 << lane, level < 0, 0, 0)
        put32(w.registers + PLACE + 4 * lane, level | target)


@compiled
def _exit(m: Machine, w: Warp, op: Op, mask: int) -> None:
    b = as_block(w.block)
    w.live, b.live = w.live & ~mask, b.live - lane_count(mask)
    if w.spent > m.budget and not m.own_budget:
        ask(m, Event.OVERDUE, w, op, mask, 0, 0, 0)
    if b.named_in_use:
        named_barriers.release(m, b, b.named_in_use)
    if m.reports_exits:
        ask(m, Event.EXITED, w, op, mask, 0, 0, 0)
    if w.in_collective:
        collectives.meet(m, w)
    if not m.stop:
        collectives.release_block(m, b, op)


@compiled
def _rare(m: Machine, w: Warp, op: Op, mask: int) -> None:
    code = op.code
    if code == Code.ATOMIC:
        w.spent += lane_count(mask) * m.own_budget
        memory.atomic(m, w, op, mask)
    elif code == Code.COPY:
        copies.begin(m, w, op, mask)
    elif code == Code.FENCE:
        if m.checks:
            flags.fence(m, w, op, mask)
    elif code == Code.COMMIT:
        copies.commit(w, mask)
    elif code == Code.LAND:
        copies.land(m, w, mask, op.count)
    elif code == Code.FRAME:
        local = as_region(w.local)
        while mask:
            lane, mask = first_lane(mask), mask & mask - 1
            start = get64(slot(w, op, 0) + 8 * lane) + op.offset
            if start + op.size > local.size:
                ask(m, Event.BAD_JUMP, w, op, 1 << lane, 1, 0, 0)
                return
            frame = local.data + lane * local.stride + start
            set_bytes(frame, 0xFF, op.size)
            set_bytes(frame + local.marks, 0xFF, op.size)
    elif code != Code.SOURCE:
        tainted = 0
        for operand in range(op.outputs, op.outputs + op.inputs):
            tainted |= undefined_lanes(w, slot(w, op, operand))
        if code == Code.PERMUTE:
            tensor_core.permute(w, op)
        elif code == Code.MULTIPLY:
            tensor_core.multiply(m, w, op)
        elif code == Code.ACTIVE:
            fill(slot(w, op, 0), mask, mask)
        elif (
            code == Code.CLOCK
        ):  # A tick is an instruction: enough to end a timed loop, and no more.
            for lane in range(32):
                if mask >> lane & 1:
                    put64(slot(w, op, 0) + 8 * lane, w.spent + op.offset)
        elif code == Code.UNDEFINE:
            run_handler(op.handler, w.registers, op.operands, mask)
        if tainted and code != Code.HOST:
            ask(m, Event.SPREAD, w, op, mask, 0, 0, 0)
            return
        for operand in range(op.outputs):
            undefined = mask * m.checks * (code == Code.UNDEFINE)
            mark(w, slot(w, op, operand), mask, undefined, address_of(op) + LOCAL)


@compiled
def _run_together(m: Machine, w: Warp, place: int, mask: int, limit: int) -> int:
    """Run lanes until they split, wait or reach `limit`. Returns whether their turn is over."""
    registers, level, pc = w.registers, place & ~PC_MASK, place & PC_MASK
    while True:
        op = as_op(m.code + pc * OP_BYTES)
        code, active, pc = op.code, mask, pc + 1
        if op.guard:
            active &= get32(registers + op.guard) ^ op.invert
            if w.tainted and code != Code.CHECK:
                forbid(m, w, op, registers + op.guard, mask, Use.BRANCH, 0)
                if m.stop:
                    return 1
        if w.multiplying and not op.forwards:
            forbid_in_flight(m, w, op, active)
        if code == Code.COMPUTE:
            if w.tainted:
                spread(w, op, active)
            run_handler(op.handler, registers, op.operands, active)
            continue
        if op.phase and op.phase != w.phase and m.in_step:
            # Taking turns here puts a block's accesses in nearly the order that a reader expects.
            began, w.phase = w.phase, op.phase
            if began:
                fill(registers + PLACE, mask, level | pc - 1)
                return 1
        if code == Code.LOAD or code == Code.CHECK:
            if op.footprint and memory.load_again(w, op, active):
                continue
            if active:
                memory.load(m, w, op, active)
        elif code == Code.STORE:
            if active:
                memory.store(m, w, op, active)
        elif Code.JUMP <= code <= Code.LATCH:
            w.spent += op.cost
            if m.runs:
                put64(m.runs + 16 * (pc - 1), get64(m.runs + 16 * (pc - 1)) + 1)
            if code == Code.EXIT:
                _exit(m, w, op, mask)
                return 0
            if Code.SWITCH <= code <= Code.RETURN:
                _jump_by_lane(m, w, op, mask, level)
                active = mask & equal(
                    registers + PLACE, get32(registers + PLACE + 4 * first_lane(mask))
                )
            elif op.skips:
                fill(registers + ORIGIN, mask, pc - 1)
                w.skipped |= (
                    active * (op.skips & 1) | (mask ^ active) * (op.skips >> 1 & 1)
                ) * m.checks
            if active != mask and active and m.runs and op.counts:
                put64(m.runs + 16 * pc - 8, get64(m.runs + 16 * pc - 8) + 1)
            if Code.SWITCH <= code <= Code.RETURN:
                return 0
            pc = op.target if active else op.other
            if code == Code.ENTER:
                passes = as_passes(registers + op.offset)
                passes.count, passes.hash, passes.version, passes.since = (
                    0,
                    0,
                    -1,
                    w.spent * m.own_budget,
                )
            elif code == Code.LATCH and _gives_way(m, w, op, mask):
                w.gave_way, limit = w.gave_way | mask, 0
            elif op.mode and m.checks:
                # These have waited for a flag. Were they to run on and set it again, those still
                # waiting would learn of all that they had done, and a race with it would be hidden.
                through = active * (op.mode & 1) | (mask ^ active) * (op.mode >> 1)
                if through:
                    w.gave_way, w.stuck, limit = w.gave_way | through, w.stuck & ~through, 0
                    as_block(w.block).out_of_order = 1
            if (active and active != mask) or level | pc >= limit or w.skipped & mask:
                fill(registers + PLACE, mask, level | op.other)
                fill(registers + PLACE, active, level | op.target)
                return 0
        elif code == Code.BARRIER or code == Code.ARRIVE:
            fill(registers + PLACE, mask, level | pc)
            if m.runs:
                put64(m.runs + 16 * (pc - 1), get64(m.runs + 16 * (pc - 1)) + 1)
            if code == Code.ARRIVE:
                named_barriers.arrive(m, w, op, mask)
                # A warp that ran on could arrive again before its partner had come once.
                return 1 - op.count
            collectives.arrive(m, w, op, mask)
            return int(not w.at_barrier)
        elif code == Code.COLLECTIVE:
            fill(registers + PLACE, mask, level | pc)
            fill(registers + COLLECTIVE_ID, mask, op.target)
            w.in_collective |= mask
            collectives.meet(m, w)
            if ready_lanes(w) != mask:
                return 0
        elif active:
            _rare(m, w, op, active)
            if code == Code.HOST:
                fill(registers + PLACE, mask, level | pc)
                ask(m, Event.HOST, w, op, active, 0, 0, 0)
                return op.mode
        if m.stop:
            return 1


@compiled
def run_warp(m: Machine, w: Warp) -> None:
    while not m.stop:
        ready, places = ready_lanes(w), w.registers + PLACE
        if not ready:
            return
        place, mask, limit = get32(places + 4 * first_lane(ready)), ready, ALL_LANES
        if ready & ~equal(places, place):
            place = lowest(places, ready)
            mask = ready & equal(places, place)
            limit = lowest(places, ready & ~mask)
        if mask & w.skipped:
            w.deferred = place
            return
        watched = mask & (w.watched | w.awaited) & ~w.returning if m.checks else 0
        if watched:
            op, limit = as_op(m.code + (place & PC_MASK) * OP_BYTES), 0
            b = as_block(w.block)
            is_behind = address_of(op) < b.barrier and not (b.mixed or w.in_collective or m.calls)
            if op.works and not is_behind:
                ask(m, Event.OVERTAKING, w, op, watched, 0, 0, 0)
        if m.stop or _run_together(m, w, place, mask, limit):
            return
