"""
How can a running sum be computed in parallel?
==============================================

A *scan*, or prefix sum, gives every element the sum of all the elements up to it:
``[3, 1, 4, 1]`` becomes ``[3, 4, 8, 9]``. It is how parallel code shares out space. If each thread
has some number of results, a scan of those numbers tells each where to write, and sorting,
filtering and sparse matrices all rest on that.

The last output depends on every input, so a scan seems more serial even than
:lesson:`a sum <reductions/sum>`. One idea solves it at every scale:

.. code-block:: text

   input                    3  1  4 │ 1  5  9 │ 2  6  5
   scan each piece          3  4  8 │ 1  6 15 │ 2  8 13
   sum the pieces before       0    │    8    │   23
   add                      3  4  8 │ 9 14 23 │25 31 36

We apply it to a warp, a block and a grid, and end with a kernel that reads its input only once.

Keywords: Scan; prefix sum; decoupled look-back; cumsum
"""

# %%
# The problem
# -----------
# A scan reads n floats and writes n, so it could at best run as fast as a copy. The numbers are all
# positive, so the sums keep growing, and we can hold each to a few roundings of its own size.

import kernelbook as kb
from kernelbook.kernels import scan


def numbers(n):
    return kb.xp.random.default_rng(0).random(n, dtype="float32")


problem = scan.FAMILY.problem | {"tolerance": {"terms": 1}}

# %%
# 1. One warp
# -----------
# Each lane adds the value of the lane 1 before it, then 2, 4, 8 and 16 before it. The stretch that
# a lane has summed doubles each time, so five shuffles scan 32 values. With eight lanes, and
# writing ``2-5`` for the sum of elements 2 to 5:
#
# .. code-block:: text
#
#    lane          0    1    2    3    4    5    6    7
#    distance 1    0   0-1  1-2  2-3  3-4  4-5  5-6  6-7
#    distance 2    0   0-1  0-2  0-3  1-4  2-5  3-6  4-7
#    distance 4    0   0-1  0-2  0-3  0-4  0-5  0-6  0-7
#
# This is the *Hillis–Steele* scan. It makes about four times as many additions as a loop would, but
# the lanes would have been idle anyway. The function returns a ``Prefix``: the sum of the lanes
# ``before`` this one, and the ``total`` of all 32.
#
# .. kernel:: scan/prefix.cuh
#    :function: warp_scan
#
# .. kernel:: scan/one_warp.cu
#
# .. ladder-step:: scan/one_warp
#
# 2. One block
# ------------
# Now the pieces are warps. Each scans its own 32 values and leaves its total in shared memory. A
# block has at most 32 warps, so after a barrier one more warp scan handles those totals.
#
# .. kernel:: scan/prefix.cuh
#    :function: scan_warps
#
# .. kernel:: scan/prefix.cuh
#    :function: block_scan
#
# .. kernel:: scan/one_block.cu
#
# .. ladder-step:: scan/one_block
#
# 3. Many blocks, in several passes
# ---------------------------------
# One block uses one multiprocessor. To use them all, make the pieces blocks, each with a *tile* of
# the array. The barrier between summing the tiles and using those sums is now the end of a launch.
# The tiles' totals are themselves an array to scan, so the launcher calls itself. (``block_sum`` is
# from :lesson:`reductions/sum`.)
#
# .. kernel:: scan/multi_pass.cu
#
# .. ladder-step:: scan/multi_pass

kb.compare(
    scan.FAMILY.select("one_warp", "one_block", "multi_pass"),
    lambda: numbers(kb.size(gpu=1 << 20, sim=2048)),
    title="From a warp to a grid",
    counters=[],
    limit=False,
    chart=False,
    **problem,
)

# %%
# The array here is small, because the first two steps leave nearly all of a GPU idle.
#
# 4. One pass, by looking back
# ----------------------------
# Registers do not outlive a launch, so ``multi_pass`` reads the input twice. It moves 3n floats
# where 2n would do, and can reach two thirds of the limit at best.
#
# To read once, a block must hold on to its tile while it finds out the sum of the tiles before. It
# could wait for its neighbour to hand that over, but then the tiles would finish one at a time.
# :term:`Decoupled look-back <decoupled look-back>` breaks that chain. Each tile has a *descriptor*
# in global memory. A block publishes its own tile's total there, the *aggregate*, as soon as it has
# it, which depends on nobody. It then reads backwards, adding up aggregates, until it meets an
# *inclusive prefix*: a sum that already covers everything from the start. Last, it publishes its
# own inclusive prefix, so that later tiles need look no further.
#
# .. code-block:: text
#
#    tile            0           1            2              3              4
#    descriptor   prefix 8   prefix 23   aggregate 13   aggregate 7   aggregate 10
#                                ▲────────────┴──────────────┴──────── looks back
#
#    Tile 4 starts from 7 + 13 + 23 = 43, and changes its descriptor to "prefix 53".
#
# A descriptor holds a number, and a status that says what the number is. If those were two stores,
# another block might see the new status with the old number, since stores to different addresses
# can arrive in either order. So ``Flag`` packs both into one 64-bit word, which is read and written
# whole. The scan uses its ``publish`` and ``peek``. (``release`` and ``acquire`` are for data too
# large to fit, as in :lesson:`stream-K <gemm/sgemm>`, and :lesson:`reductions/cooperative_groups`
# explains their fences.)
#
# .. kernel:: common/handoff.cuh
#    :function: Flag
#
# Blocks that wait for blocks can deadlock, if the one awaited has not started and cannot start
# until the waiter leaves. CUDA does not promise to start them in order, so a block takes its tile
# from a ticket counter. The counter and the descriptors must be zeroed for each launch, and belong
# to it until it ends.
#
# One warp does the looking, at 32 descriptors at a time: lane 0 at the nearest tile, lane 1 at the
# one before, and so on. ``__ballot_sync`` gives each lane a word with a bit for every lane that
# found a prefix. In the example that is lanes 2 and up, so lanes 0, 1 and 2 contribute 7, 13 and
# 23, and lane 3 drops its 8, which the 23 includes.
#
# .. kernel:: scan/look_back.cuh
#
# .. kernel:: scan/look_back.cu
#
# .. ladder-step:: scan/look_back
#
# 5. Large tiles
# --------------
# Each look at a descriptor is a round trip to the L2 cache, and a block that is waiting is loading
# nothing. With a tile of 256 floats, that wait is paid for every kilobyte. Give each thread dozens
# of floats, and it is paid rarely, while the multiprocessor's other blocks keep memory busy.
#
# The output may be a view that starts anywhere. Storing single floats would halve the speed, so
# the tiles are shifted until the stores are aligned.
#
# .. kernel:: scan/tile.cuh
#
# .. kernel:: common/pack.cuh
#    :folded:
#
# .. kernel:: scan/large_tiles.cu
#    :launch: _in_large_tiles
#
# .. ladder-step:: scan/large_tiles
#
# 6. Prefetch
# -----------
# The registers are now full, and still a block cannot finish until the slowest load of every
# earlier tile has arrived. The L2 cache is room for more data in flight. A *prefetch* starts a load
# into it that nobody waits for, so each block makes one for a tile a little further on. The
# instruction is in ``prefetch_to_l2``, at the end of ``look_back.cuh`` above.
#
# .. kernel:: scan/prefetch.cu
#
# .. ladder-step:: scan/prefetch

kb.compare(
    scan.FAMILY.select("multi_pass", "look_back", "large_tiles", "prefetch"),
    lambda: numbers(kb.size(gpu=1 << 27, sim=1 << 14, memory=lambda n: 32 * n)),
    title="A running sum",
    library=scan.FAMILY.library,
    counters=["global_load_sectors", "barriers", "launches"],
    **problem,
)

# %%
# ``multi_pass`` falls well short even of its two thirds. Like the sum's early steps, it loads one
# float for each thread and then waits at barriers.
#
# Looking back saves the second read, and on its own it is far *slower*. About a thousand small
# tiles are open at once on a large GPU, so the nearest inclusive prefix may be a long way back, and
# a block loads nothing while it looks. It pays only together with large tiles, which cut the waits
# and the barriers many times over. That step brings the scan most of the way to the limit.
# Prefetching removes no work, so the counts do not show it, and its gain is only a few per cent. It
# must not reach too far ahead, or the data is evicted before it is used.
#
# What to remember
# ----------------
# - Scan the pieces, scan their totals, and add. The same three moves serve at every level.
# - The end of a launch is a barrier that costs a trip through memory. Look-back avoids it, because
#   a block needs only the blocks *before* it.
# - A block may wait only for a block that is known to be running.
# - Publish a value and its flag in one word, and they cannot be seen out of order.
#
# Try this
# --------
# To edit a kernel, first run ``kernelbook copy reductions/scan``, which puts this script and its
# kernels in the current folder.
#
# - Make the scan *exclusive*, so that each output leaves out its own input.
# - Use a scan of ones and zeros to keep the positive numbers of an array in their original order,
#   which the tickets of :lesson:`reductions/atomics` could not do.
# - In ``kernels/scan/one_warp.cu``, make ``carry`` a float. At what length does the check start to
#   fail?
#
# Sources
# -------
# - Duane Merrill and Michael Garland, `Single-pass Parallel Prefix Scan with Decoupled Look-back
#   <https://research.nvidia.com/publication/single-pass-parallel-prefix-scan-decoupled-look-back>`__:
#   the method of step 4, which NVIDIA's CUB library uses.
