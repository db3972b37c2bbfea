"""The instructions at which threads meet: barriers, and those that a warp executes together."""

from kernelbook.sim.engine.native import flags, shadow
from kernelbook.sim.engine.native.primitives import (
    address_of,
    all_at,
    among,
    as_block,
    as_op,
    as_region,
    as_warp,
    ask,
    compiled,
    equal,
    fill,
    first_lane,
    get32,
    get64,
    lane_count,
    permute_words,
    put32,
    run_handler,
    set_bytes,
    shuffle_sources,
    slot,
)
from kernelbook.sim.engine.native.taint import mark, taint_of, undefined_lanes
from kernelbook.sim.hardware.cards import ALL_LANES
from kernelbook.sim.ptx.ir import Mode
from kernelbook.sim.state.records import (
    COLLECTIVE_ID,
    IN_RANGE,
    INPUT_A,
    INPUT_B,
    INPUT_C,
    MEMBERS,
    OP_BYTES,
    OUTPUT_A,
    OUTPUT_B,
    PC_MASK,
    PLACE,
    REGION_BYTES,
    VOTES,
    WARP_BYTES,
    WIDE_INPUT,
    Block,
    Event,
    Machine,
    Op,
    Warp,
)


@compiled
def _shuffle(m: Machine, w: Warp, op: Op, team: int) -> None:
    registers, sources = w.registers, m.scratch
    in_range = shuffle_sources(sources, registers + INPUT_B, registers + INPUT_C, op.mode) & team
    absent = team & ~among(sources, team)
    undefined = team & among(sources, undefined_lanes(w, registers + INPUT_A)) if w.tainted else 0
    permute_words(registers + OUTPUT_A, team, registers + INPUT_A, sources)
    if absent:
        fill(registers + OUTPUT_A, absent, 0)
    put32(registers + IN_RANGE, get32(registers + IN_RANGE) & ~team | in_range)
    origin = address_of(op) if absent else get64(taint_of(w, registers + INPUT_A) + 8)
    mark(w, registers + OUTPUT_A, team, undefined | absent * m.checks, origin)


@compiled
def _sync_lanes(w: Warp, team: int, epoch: int) -> None:
    """Part of a warp has synchronized. Each lane learns all that any of the others knew."""
    if not w.has_pairs:
        set_bytes(w.pairs, 0, 32 * 128)
        w.has_pairs = 1
    for other in range(32):
        heard, left = epoch * (team >> other & 1), team
        while left:
            heard, left = (
                max(heard, get32(w.pairs + 128 * first_lane(left) + 4 * other)),
                left & left - 1,
            )
        left = team
        while left:
            put32(w.pairs + 128 * first_lane(left) + 4 * other, heard)
            left &= left - 1


@compiled
def _execute(m: Machine, w: Warp, op: Op, team: int) -> None:
    registers, left = w.registers, team
    if team == w.live:
        w.met = shadow.tick(w)
        if op.mode == Mode.SYNC:
            w.synced = w.met
    elif op.mode == Mode.SYNC and m.checks:
        _sync_lanes(w, team, shadow.tick(w))
    if w.news:
        flags.pool(m, address_of(w), 1, team)
    if op.mode <= Mode.IDX:
        _shuffle(m, w, op, team)
    elif op.mode <= Mode.REDUCE:
        fill(
            registers + OUTPUT_A,
            team,
            get32(registers + VOTES) & team if op.mode == Mode.VOTE else op.offset,
        )
        fill(registers + OUTPUT_B, team, team)
        while left and op.mode != Mode.VOTE:
            lane, left = first_lane(left), left & left - 1
            if op.mode == Mode.MATCH:
                put32(
                    registers + OUTPUT_A + 4 * lane,
                    team & all_at(registers + WIDE_INPUT, get64(registers + WIDE_INPUT + 8 * lane)),
                )
            else:
                fill(registers + INPUT_B, team, get32(registers + INPUT_A + 4 * lane))
                run_handler(op.handler, registers, op.table, team)
        source = slot(w, op, op.outputs)
        origin = get64(taint_of(w, source) + 8)
        mark(w, registers + OUTPUT_A, team, team & undefined_lanes(w, source), origin)


@compiled
def meet(m: Machine, w: Warp) -> None:
    """Let go each team of waiting lanes that all its live members have joined."""
    registers, left, w.awaited = w.registers, w.in_collective, 0
    while left and not m.stop:
        lane = first_lane(left)
        op = as_op(m.code + ((get32(registers + PLACE + 4 * lane) & PC_MASK) - 1) * OP_BYTES)
        members = get32(registers + MEMBERS + 4 * lane)
        team = (
            left & equal(registers + MEMBERS, members) & equal(registers + COLLECTIVE_ID, op.target)
        )
        left &= ~team
        if team & ~members:
            ask(m, Event.BAD_TEAM, w, op, team & ~members, members, 0, 0)
        elif members & w.live & ~team:
            w.awaited |= members & w.live & ~team
        elif op.mode == Mode.WHOLE and team != ALL_LANES:
            ask(m, Event.BAD_TEAM, w, op, team, members, 0, 0)
        else:
            w.in_collective &= ~team
            if team & ~equal(registers + PLACE, get32(registers + PLACE + 4 * lane)):
                as_block(w.block).out_of_order = 1
            _execute(m, w, op, team)


@compiled
def release_block(m: Machine, b: Block, op: Op) -> None:
    """Let a block's threads past their barrier, if all that are live have come."""
    if not b.waiting or b.waiting != b.live:
        return
    end = b.warps + m.warps * WARP_BYTES
    if b.mixed:
        ask(m, Event.MIXED_BARRIERS, as_warp(b.warps), op, 0, 0, 0, 0)
    for at in range(b.warps, end, WARP_BYTES):
        b.synced = max(b.synced, shadow.tick(as_warp(at)))
    for at in range(b.warps, end, WARP_BYTES):
        w = as_warp(at)
        if as_op(b.barrier).inputs:
            fill(w.registers + OUTPUT_A, w.at_barrier, b.ayes)
            fill(w.registers + OUTPUT_B, w.at_barrier, b.waiting)
            mark(w, w.registers + OUTPUT_A, w.at_barrier, 0, 0)
        w.epoch = max(w.epoch, min(b.synced + 1, shadow.IN_FLIGHT - 1))
        w.at_barrier = w.watched = w.phase = 0
    for at in range(b.regions, b.regions + b.region_count * REGION_BYTES, REGION_BYTES):
        r = as_region(at)
        r.read_high = 0
        if m.cluster_blocks == 1:
            r.written_high = 0
    b.waiting = b.mixed = b.ayes = m.logged = 0
    if b.news and not m.stop:
        flags.pool(m, b.warps, m.warps, ALL_LANES)
        b.news = 0


@compiled
def arrive(m: Machine, w: Warp, op: Op, mask: int) -> None:
    b = as_block(w.block)
    if b.waiting and b.barrier != address_of(op):
        b.mixed = 1
    if op.inputs:
        b.ayes += lane_count(mask & get32(slot(w, op, op.outputs)))
    b.barrier, b.waiting = address_of(op), b.waiting + lane_count(mask)
    w.at_barrier |= mask
    w.watched = w.live & ~w.at_barrier
    release_block(m, b, op)
