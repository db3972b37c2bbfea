"""Accesses that are outside their array, misaligned, or to memory that cannot take them."""

from kernelbook.sim.errors import MOST_LOCAL_BYTES, KernelFault
from kernelbook.sim.ptx.ir import Kind
from kernelbook.sim.state import memory
from kernelbook.sim.state.machine import Step
from kernelbook.sim.state.program import in_block, rank_of
from kernelbook.sim.state.records import MAX_DEPTH, SHARED, SHARED_WINDOW, WINDOW_BITS
from kernelbook.sim.state.regions import Region


def bad_access(
    step: Step, region: Region | None, address: int, width: int, writes: bool
) -> KernelFault:
    verb = "updates" if step.instruction.kind is Kind.ATOMIC else "writes" if writes else "reads"
    if not width:
        return step.fault("out-of-bounds", "Atomics cannot work on local memory.")
    if region is None:
        return _in_no_array(step, address, verb)
    record = region.record
    if record.space == SHARED:  # Another block's copy is described like this one's.
        address = in_block(address, -1)
    view = region.view_near(address, writes)
    if writes and not view.writable and view.start <= address < view.start + view.size:
        return step.fault("read-only", f"It {verb} {view.name}, which is read-only.")
    low, high = (
        (record.write_start, record.write_end)
        if writes
        else (record.start, record.start + record.size)
    )
    if low <= address <= high - width and address % width:
        return step.fault(
            "misaligned",
            f"It {verb} {width} bytes at {view.describe(address)}, an address "
            f"{address % width} past a multiple of {width}. An access must be aligned to its own "
            "size, which a cast pointer or a view that starts part-way into an array may not be.",
        )
    count, unit = view.size // view.itemsize, "element" if view.itemsize > 1 else "byte"
    advice = "Check the index, and the guard that should keep this thread inside the array."
    if view.name.startswith("dynamic"):
        advice = "Check the index, and the launch's shared_mem, which is in bytes."
    return step.fault(
        "out-of-bounds",
        f"It {verb} {width} byte{'s' * (width != 1)} at {view.describe(address)}, which has "
        f"{count} {unit}{'s' * (count != 1)}. {advice}",
    )


def _in_no_array(step: Step, address: int, verb: str) -> KernelFault:
    cluster, rank = step.warp.block.cluster, rank_of(address)
    if (
        address >> WINDOW_BITS == SHARED_WINDOW
        and 0 <= rank < len(cluster)
        and not cluster[rank].record.live
    ):
        return step.fault(
            "barrier",
            f"It {verb} the shared memory of the cluster's block {rank}, which has exited. A "
            "block's shared memory ends with it, so it must wait at a cluster barrier until its "
            "neighbours have finished.",
        )
    if address >> WINDOW_BITS == SHARED_WINDOW and len(cluster) <= rank < 32:
        message = f"It {verb} the shared memory of a block that is not among its cluster's"
        return step.fault("out-of-bounds", f"{message} {len(cluster)}. Check the rank.")
    if abs(address) < 1 << 32:
        cause = "The pointer is null."
    elif memory.was_allocated(address):
        cause = "The array that it pointed into has been freed."
    else:
        cause = "The pointer was never set, or the index is far out of range."
    fault = step.fault(
        "out-of-bounds", f"It {verb} address {address % 2**64:#x}, which is in no array. {cause}"
    )
    fault.address = address % 2**64
    return fault


def bad_copy(step: Step, size: int, address: int) -> KernelFault:
    width = step.instruction.size
    if size > width:
        return step.fault("out-of-bounds", f"A cp.async of {width} bytes is told to read {size}.")
    return bad_access(step, step.region_at(address), address, width, writes=False)


def bad_jump(step: Step, is_too_deep: bool) -> KernelFault:
    if is_too_deep:
        message = (
            f"Its calls overflow the stack, which holds {MAX_DEPTH} of them and at most "
            f"{MOST_LOCAL_BYTES:,} bytes."
        )
    else:
        message = "It calls or jumps through a pointer that points to no function."
    return step.fault("out-of-bounds", message)
