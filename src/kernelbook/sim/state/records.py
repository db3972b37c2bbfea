"""The structs that Python and the compiled engine share. Every field is a 64-bit integer.

A field that holds the address of another record is named after that record. A *mask* has a bit
for each lane, and a *slot* is an offset into a warp's registers.
"""

import ctypes
from enum import IntEnum, auto
from typing import TypeVar

T = TypeVar("T", bound=type[ctypes.Structure])

# ---- Addresses. Every array and variable lies in the middle of a *window* of addresses that is
# otherwise empty. An overrun therefore never lands in a neighbour, and says which was meant.
WINDOW_BITS = 40
SHARED_WINDOW, LOCAL_WINDOW, PARAMETER_WINDOW, GRID_WINDOW, FUNCTION_WINDOW = range(1, 6)
#: A shared address has 32 bits: the true offset plus 2**19, then 7 bits for the variable's window,
#: and then 5 for the rank of another block of the cluster, plus one.
SHARED_WINDOW_BITS, SHARED_WINDOWS, RANK_SHIFT = 20, 128, 27
GLOBAL, SHARED, LOCAL, CONSTANT = range(4)
#: The windows whose regions a machine keeps at hand.
CACHED_WINDOWS = 256
#: Memory that is shared with the host has many regions in one window, which take the next places.
PROBES = 32
#: What new memory is filled with. It is a NaN in 16, 32 and 64 bits.
UNWRITTEN_WORD = 0x7FF57FF3

# ---- Shadow memory. A *stamp* says who made an access, at which instruction, and in which *epoch*:
# the number of times that its warp had synchronized. 0 stands for no access.
THREAD_BITS, SITE_BITS = 28, 12
THREAD_MASK, SITE_MASK = (1 << THREAD_BITS) - 1, (1 << SITE_BITS) - 1
#: Set for an access by hardware that works behind a thread's back. No barrier orders it.
ASYNC = 1 << THREAD_BITS + SITE_BITS
EPOCH_SHIFT = THREAD_BITS + SITE_BITS + 1
#: An access that has not ended has this epoch. No warp's goes past the one before.
IN_FLIGHT = (1 << 63 - EPOCH_SHIFT) - 1
#: A region has a pair of planes of stamps for each class of access, and lists of further readers.
WRITERS, READERS, STRONG_WRITERS, FLAG_READERS, MORE_READERS = range(0, 10, 2)
PLANES = 9
#: Planes are allocated for this many bits of address at a time, with a margin of 32 cells.
PAGE_BITS = 18

# ---- The slots that every warp has, of 32 values each.
(
    PLACE,  # where each lane is: its program counter, and above that its depth of call, inverted
    ORIGIN,  # the last branch that led it away from a barrier or a collective
    COMMITS,  # how many groups of copies it has committed
    KNOWN,  # KNOWN, SEEN and three for RELEASED are nodes of engine/native/flags.py
    SEEN,
    RELEASED,
    _,
    _,
    BLOCK_X,
    BLOCK_Y,
    BLOCK_Z,
    MEMBERS,  # the mask of the collective that it waits at, and what lanes must share to meet there
    COLLECTIVE_ID,
    RETURN_TO,
    INPUT_A,  # A collective's operands pass through these, so lanes can meet from different places.
    INPUT_B,
    INPUT_C,
    OUTPUT_A,
    OUTPUT_B,
    VOTES,  # These two are predicates.
    IN_RANGE,
    _,
) = range(0, 22 * 128, 128)
#: These hold 64 bits a lane.
WIDE_INPUT, ADDRESSES, STACK = range(22 * 128, 22 * 128 + 3 * 256, 256)
FIRST_FREE_SLOT = STACK + 256
#: From this bit up, the origin of an undefined value names the group of wgmma that will define it.
GROUP_SHIFT = 48
PC_BITS = 22
PC_MASK, MAX_DEPTH = (1 << PC_BITS) - 1, 256

#: The entries in a machine's tables of recent reads, of answers on order, and of access patterns.
LOGGED_READS, ORDER_ANSWERS, PATTERNS, READER_LINKS = 4096, 4096, 4096, 1 << 22
#: The matrices of one product, as doubles.
SCRATCH_BYTES = 1 << 16


class Event(IntEnum):
    """Why the engine calls Python. The comments list the arguments after the warp, op and mask."""

    HOST = auto()
    CLUSTER = auto()  # wants memory for one more resident cluster
    NODES = auto()  # wants room for more nodes
    REGION = auto()  # address; wants the region that it lies in
    PAGE = auto()  # region, page, plane
    REFINE = auto()  # region, the shift that its cells need
    COPIES = auto()  # wants more room for copies in flight
    PATTERNS = auto()  # the table is full
    BAD_ACCESS = auto()  # region, address, width * 2 + whether it writes
    BAD_COPY = auto()  # the bytes to read, and from where
    BAD_JUMP = auto()  # whether the stack overflowed
    RACE = auto()  # region, address, the earlier access's stamp
    SCOPES = auto()  # the same for two atomics, which race only if a scope is too narrow
    UNDEFINED = auto()  # its origin, a Use, region
    SPREAD = auto()
    EXITED = auto()
    BAD_TEAM = auto()  # the collective's mask
    BAD_BARRIER = auto()  # its number, the count given, the count of those already there
    MIXED_BARRIERS = auto()
    OVERTAKING = auto()
    ENDLESS = auto()
    OVERDUE = auto()  # the address of the loop's Passes
    DEADLOCK = auto()


class Request(IntEnum):
    """The engine's functions that Python calls."""

    RUN = 0
    MULTIPLY = auto()
    TRACK = auto()
    JOIN = auto()
    KNOWING = auto()
    KNOWN_LANES = auto()
    ARRIVAL = auto()
    LEARN = auto()


class Touched(IntEnum):
    """The bits that say what a launch did with a byte. Watching a flag counts as nothing."""

    READ, WRITTEN, UPDATED = 1, 2, 4


class Use(IntEnum):
    BRANCH = 0
    ADDRESS = auto()
    STORE = auto()
    ATOMIC = auto()
    UPDATE = auto()
    #: Any use at all of an accumulator that a wgmma has yet to write.
    EARLY = auto()


def _record(cls: T) -> T:
    cls._fields_ = [(name, ctypes.c_int64) for name in cls.__annotations__]
    return cls


@_record
class Op(ctypes.Structure):
    """An `ir.Instruction`, assembled. Most fields are as there."""

    code: int
    guard: int
    invert: int
    handler: int
    #: The address of the slots of its outputs and then its inputs, 32 bits each.
    operands: int
    outputs: int
    inputs: int
    size: int
    count: int
    offset: int
    #: The address is 32 bits wide.
    narrow: int
    kind: int
    #: Its part of a stamp.
    site: int
    #: 1 for a read and 2 for a write, if other warps could notice.
    phase: int
    target: int
    other: int
    #: A bit for each of `target` and `other`, if going there skips a barrier; 4 for any collective.
    skips: int
    #: At the end of a block, its PTX instructions. At the start, whether it does any work.
    cost: int
    works: int
    table: int
    global_handler: int
    spread: int
    mode: int
    strong: int
    scope: int
    scoped: int
    acquires: int
    decisive: int
    speculative: int
    is_safe: int
    #: The slot of the Footprint shared by loads through one register; it is the first of them.
    footprint: int
    leads: int
    #: It may be given accumulators that are still in flight: it is a move, or the next wgmma.
    forwards: int
    uncached: int
    non_coherent: int
    counts: int
    #: For a latch, as in `ir.Loop`.
    polls: int
    reads_memory: int
    has_barrier: int
    opaque: int


@_record
class Region(ctypes.Structure):
    """An array or variable. Each block has its own shared ones, and each warp its local memory."""

    start: int
    size: int
    #: The host's address for `start`, and the distance from one lane's copy to the next.
    data: int
    stride: int
    space: int
    #: The addresses that may be written.
    write_start: int
    write_end: int
    #: Except in these gaps between views: the address of a list of starts and ends, and how many.
    gaps: int
    gap_count: int
    #: The distance from a byte to a mark, which is 0xFF while it is undefined; or 0 for none.
    marks: int
    #: Something marked may hold other bytes than 0xFF.
    is_tainted: int
    #: It began full of UNWRITTEN_WORD.
    began_unwritten: int
    #: It has shadow memory: for each page, the address of each plane or 0, in cells of 2**shift.
    pages: int
    shift: int
    #: A bit for each plane in use.
    planes: int
    #: The addresses written since the last barrier, and those of reads that are only in the log.
    written_low: int
    written_high: int
    read_low: int
    read_high: int
    #: An asynchronous access has touched it; something has been released through it.
    has_async: int
    has_flags: int
    #: Unlike other shared memory, it starts as zeros.
    zeroed: int
    #: If it is wanted, the address of a `Touched` for each byte, and the offsets that have any.
    touched: int
    touched_low: int
    touched_high: int


@_record
class Warp(ctypes.Structure):
    registers: int
    block: int
    first_thread: int
    #: The lanes that have not exited, and those of them that are held up in each way.
    live: int
    at_barrier: int
    in_collective: int
    gave_way: int
    parked: int
    #: Lanes that have gone round a barrier. Their warp is deferred until the others catch up.
    skipped: int
    deferred: int
    #: Lanes that a barrier, or a collective, is waiting for; and those known to be returning early.
    watched: int
    awaited: int
    returning: int
    #: Lanes whose loop, at this latch, repeated itself while memory had this version.
    stuck: int
    stuck_at: int
    stuck_version: int
    phase: int
    spent: int
    epoch: int
    #: It has made an access in this epoch.
    dirty: int
    #: The last epoch before all its lanes synchronized, and before they at least met.
    synced: int
    met: int
    #: The address of 32 x 32 such epochs for pairs of lanes, which count once `has_pairs` is set.
    pairs: int
    has_pairs: int
    #: Lanes that have something to release; its nodes are in use; they differ between lanes.
    fenced: int
    knows: int
    news: int
    #: Its last read of a flag: a hash of the op, the address and the flags' state, and the lanes.
    last_flag: int
    last_readers: int
    #: The address of a mask and an origin for each 64 bytes of registers, valid once `tainted`.
    taints: int
    tainted: int
    #: It has a wgmma that it has not waited for.
    multiplying: int
    local: int
    copies: int
    copy_count: int
    copy_room: int


@_record
class Block(ctypes.Structure):
    warps: int
    #: The first block of its cluster. The others follow it.
    cluster: int
    first_thread: int
    live: int
    #: How many threads are at a barrier, at which, whether some are at another, and their votes.
    waiting: int
    barrier: int
    mixed: int
    ayes: int
    #: The address of its NamedBarriers, and a bit for each at which some threads have arrived.
    named: int
    named_in_use: int
    #: The last epoch before its last barrier.
    synced: int
    news: int
    #: Some lanes have been made to run later than their place in the program says.
    out_of_order: int
    #: Its shared regions, by window, and the bytes behind them.
    regions: int
    region_count: int
    shared: int
    shared_bytes: int


@_record
class NamedBarrier(ctypes.Structure):
    """It is followed by the lanes of each warp that have arrived, and then those that wait."""

    count: int
    ayes: int
    voters: int
    node: int


@_record
class Passes(ctypes.Structure):
    """What a warp keeps for each loop, among its registers."""

    count: int
    hash: int
    version: int
    #: What the warp had spent when the loop began. Python moves it on to put off the next check.
    since: int


@_record
class Footprint(ctypes.Structure):
    """Where a load's lanes read, kept for later loads through that register. Addresses follow."""

    #: The lanes that it holds for, or 0.
    mask: int
    region: int
    #: The offset of the load that made it, and its lowest and highest addresses.
    offset: int
    low: int
    high: int
    #: The width of that load, to which its addresses are aligned, and how they lie.
    width: int
    layout: int


@_record
class Entry(ctypes.Structure):
    """An access that is kept for later: a logged read, a pattern or a copy. Addresses follow it."""

    op: int
    warp: int
    region: int
    mask: int
    width: int
    stamp: int
    hash: int
    count: int


@_record
class Node(ctypes.Structure):
    """Some knowledge of other threads' accesses. Other nodes are named by their numbers."""

    #: Its parents, the deeper one first; the steps from node 0 along `first`; a short cut there.
    first: int
    second: int
    depth: int
    jump: int
    #: What it adds: these lanes' accesses up to the stamp's epoch, or one asynchronous access.
    stamp: int
    lanes: int
    #: If it is the first to know of so late an epoch of its block, the last node that was.
    previous: int
    #: Not its own. A search keeps its heap in this field of the earliest nodes.
    heap: int


@_record
class Flag(ctypes.Structure):
    """The latest node released through an address. Flags form a tree by the bits of their keys."""

    left: int
    right: int
    key: int
    node: int


@_record
class Product(ctypes.Structure):
    """A product on the tensor cores. The fields from `a_values` on say how registers hold it."""

    m: int
    n: int
    k: int
    #: How many products are added at once, and the bits kept below the largest; 0 for integers.
    group: int
    kept_bits: int
    #: The exponent of each format's smallest normal number.
    a_least: int
    b_least: int
    c_least: int
    #: The address of the double that each pattern of bits stands for, or 0 for a 32-bit type.
    a_values: int
    b_values: int
    c_values: int
    #: The bits that count, or 0 for a 32-bit integer.
    a_bits: int
    b_bits: int
    c_bits: int
    d_bits: int
    saturates: int


OP_BYTES, REGION_BYTES, WARP_BYTES, BLOCK_BYTES, PRODUCT_BYTES = map(
    ctypes.sizeof, (Op, Region, Warp, Block, Product)
)
NODE_BYTES, NODES_AT_ONCE = ctypes.sizeof(Node), 1 << 14
NAMED_BARRIERS, NAMED_BARRIER_BYTES = 16, ctypes.sizeof(NamedBarrier) + 256
FOOTPRINT_BYTES = 64 + 256
ENTRY_BYTES = ctypes.sizeof(Entry) + 256
#: A copy's addresses are followed by each lane's number of commits, and then by its data.
COPY_BYTES = ENTRY_BYTES + 128 + 512


@_record
class Machine(ctypes.Structure):
    """One core's share of a launch."""

    stop: int
    callback: int
    code: int
    #: For each site, its op.
    sites: int
    checks: int
    #: Warps take turns between reading and writing; blocks and warps go in reverse order.
    in_step: int
    reverse: int
    #: A thread can act on what another does meanwhile; some threads synchronize without the rest.
    communicates: int
    partial_sync: int
    #: Some atomic has a narrow scope; Python wants to know of every exit.
    scoped: int
    reports_exits: int
    #: The kernel calls functions, so the order of ops is not that of the program.
    calls: int
    grid_x: int
    grid_y: int
    grid_z: int
    cluster_x: int
    cluster_y: int
    cluster_blocks: int
    clusters: int
    threads: int
    warps: int
    taint_bytes: int
    #: The clusters still to start, and how many have ended.
    next: int
    end: int
    ended: int
    #: The address of a list of clusters, of which the first `resident` are running.
    slots: int
    slot_count: int
    resident: int
    together: int
    most_resident: int
    budget: int
    #: 1 if the budget is the simulator's own, which only says when to look at a loop.
    own_budget: int
    #: It rises whenever memory may have changed.
    version: int
    #: It rises whenever a flag may have more to teach.
    releases: int
    regions: int
    #: The lanes of the access that lie in the region last found.
    found: int
    #: The address of a list of tables of nodes, among which flags are kept too.
    nodes: int
    node_count: int
    node_room: int
    #: The root of the tree of flags. For each block, the first node to know of its latest epoch.
    flags: int
    latest: int
    #: The latest answers of `graph.known_lanes`.
    answers: int
    log: int
    logged: int
    links: int
    link_count: int
    #: With counting on: the runs of each op, its divergent ones, and the table of patterns.
    runs: int
    patterns: int
    pattern_count: int
    pattern_index: int
    scratch: int
