"""
How do you keep only some elements of an array?
===============================================

``x[x > 0]`` is one line of NumPy. On a GPU it is a small puzzle, called :term:`stream compaction`,
because a thread cannot tell where its element goes without knowing what all the threads before it
decided.

.. code-block:: text

   x        3  -1   4  -1  -5   9   2  -6
   kept?    1   0   1   0   0   1   1   0
   place    0       1           2   3          the number kept before it
   out      3   4   9   2

We first hand out places with an atomic counter, which is simple and loses the order. Then we get
them from a :lesson:`scan <reductions/scan>`, which keeps the order, and is also much faster.

Keywords: Stream compaction; filter; warp-aggregated atomics; __ballot_sync
"""

# %%
# Predict
# -------
# Half of our numbers are positive, so the least traffic is to read n floats and write n / 2.
#
# Each kernel also writes the ``count`` of what it kept. The host must wait for that number before
# it can return an array of the right length, and every time below includes that wait. The kernels
# write nothing past the ``room`` that the output has.
#
# 1. A counter
# ------------
# ``atomicAdd`` returns the counter's old value, so no two threads get the same place.
#
# .. kernel:: compact/atomics.cu
#    :launch: _launch
#
# .. ladder-step:: compact/atomics
#
# 2. One atomic for each warp
# ---------------------------
# Atomics on one address are done one after another, so let a warp take all its places at once.
# ``__ballot_sync`` gives every lane a word with a bit for each lane that keeps its element. The
# number of bits set, ``__popc``, is how many places to take. The number set *below* a lane's own
# bit is that lane's rank among them. This is *warp aggregation*.
#
# .. code-block:: text
#
#    lane                     7 6 5 4 3 2 1 0
#    keepers                  0 1 1 0 0 1 0 1     4 bits, so lane 0 adds 4 to the counter
#    (1 << 5) - 1             0 0 0 1 1 1 1 1
#    both                     0 0 0 0 0 1 0 1     2 bits, so lane 5 takes the third place
#
# .. kernel:: compact/warp_aggregated.cu
#    :launch: none
#
# .. ladder-step:: compact/warp_aggregated
#
# Both keep the right elements. Their order is that in which the warps reached the counter, which on
# a GPU changes from run to run. (The simulator runs warps in turn, so there it looks right.)

import numpy as np

import kernelbook as kb
from kernelbook.kernels import compact

(x,) = compact.FAMILY.inputs(kb.size(gpu=1 << 20, sim=4096))
wanted = kb.to_host(x[x > 0])
rows = []
for family in compact.UNORDERED, compact.FAMILY:
    for name, step in family.steps.items():
        kept = kb.to_host(step(x))
        kb.check(np.sort(kept), np.sort(wanted), atol=0)
        rows.append([family.label(name), kept.size, f"{(kept == wanted).mean():.0%}"])
kb.table(["step", "kept", "in the right place"], rows)

# %%
# 3. A scan of the flags
# ----------------------
# To keep the order, a block must start where the blocks *before* it end, and not wherever the
# counter happens to be. That is a scan of ones and zeros. ``block_scan`` does it within the block,
# and ``sum_before`` between blocks, by :term:`decoupled look-back`: each block publishes how many
# it kept, and adds up what the earlier ones published. Both are explained in
# :lesson:`reductions/scan`. The flags and their sums never go to memory, so the input is read just
# once.
#
# .. kernel:: scan/prefix.cuh
#    :folded:
#
# .. kernel:: scan/look_back.cuh
#    :folded:
#
# .. kernel:: compact/look_back.cu
#    :launch: none
#
# .. ladder-step:: compact/look_back
#
# 4. Large tiles
# --------------
# A block that is looking back is loading nothing, so as in the scan, it should have a great deal to
# show for each look. Each thread now holds two dozen floats in registers, and goes over them twice.
# The first time it only counts, so that the block can publish its total early. The second time,
# each run of 32 is packed by a vote, as in step 2.
#
# .. kernel:: compact/tile.cuh
# .. kernel:: compact/large_tiles.cu
#    :launch: none
#
# .. ladder-step:: compact/large_tiles
#
# 5. Stage the output
# -------------------
# Each of those stores is of about 16 floats and starts anywhere, so it fills only parts of sectors.
# Packing the tile into shared memory first needs no place in the output, so it is done before the
# look-back, while the earlier tiles are still publishing. The barrier at the end of ``sum_before``
# then also says that the tile is packed, and it leaves in whole, aligned cache lines. Like the
# scan's last step, this one also prefetches a later tile into the L2 cache.
#
# .. kernel:: compact/staged.cu
#
# .. ladder-step:: compact/staged
#
# To time the first two steps beside the others, we make every positive element a 1, so that their
# order cannot matter.


def signs():
    (x,) = compact.FAMILY.inputs(kb.size(gpu=1 << 27, sim=1 << 15, memory=lambda n: 28 * n))
    return kb.xp.sign(x)


kb.compare(
    compact.UNORDERED.steps | compact.STEPS,
    signs,
    title="Keeping the positive half",
    library=compact.FAMILY.library,
    counters=["global_atomics", "global_store_sectors", "barriers"],
    **compact.FAMILY.problem,
)

# %%
# The counts say that aggregation removes most of the atomics, and yet the first two steps take the
# same time. The compiler's last stage, which the simulator does not see, recognizes an atomic on
# one address and aggregates it by itself. One atomic for each warp is still far too many.
#
# Look-back with small tiles keeps the order and is somewhat faster, about level with CuPy's
# ``x[x > 0]``. Large tiles are the great gain, and are several times as fast again. Staging stores
# fewer sectors, and with the prefetch it reaches about three quarters of the limit.
#
# Hearing the count sooner
# ------------------------
# A small array is packed in a few microseconds, and the call's time is then the wait: for the
# kernel to end, and for a copy of the count. ``best`` waits for neither. Its ``count`` points into
# :term:`pinned memory`, which a kernel can store to, and the host watches that word until it
# changes. Below, ``readback.concluding`` supplies the memory, does the watching, and hands the
# count to ``_kept``, which cuts the output to length.
#
# If the array is small, a kernel that only counts goes first. Each of its few blocks has a word of
# its own, and the host adds them up. That kernel needs no output, so when a call is repeated it is
# launched before the output is even allocated, and the answer is on its way meanwhile.
#
# .. kernel:: compact/count_first.cu
#    :launch: best
#
# What to remember
# ----------------
# - Flag, scan, scatter. An atomic counter is a scan in an order that nobody chose.
# - A ballot and a population count scan a warp's flags in two instructions.
# - Whatever blocks must agree on, let them agree rarely, by giving each a large tile.
#
# Try this
# --------
# To edit a kernel, first run ``kernelbook copy patterns/compaction``, which puts this script and
# its kernels in the current folder.
#
# - Keep one element in a thousand, by subtracting 3 from ``x``. Which steps gain most, and why?
# - In ``kernels/compact/look_back.cu``, store ``i`` in place of the value. You have written
#   ``np.flatnonzero(x > 0)``.
# - In ``kernels/compact/large_tiles.cu``, replace ``sum_before`` by one ``atomicAdd`` for the
#   block. How much does keeping the order cost?
#
# Sources
# -------
# - NVIDIA, `CUDA Pro Tip: Optimized Filtering with Warp-Aggregated Atomics
#   <https://developer.nvidia.com/blog/cuda-pro-tip-optimized-filtering-warp-aggregated-atomics>`__:
#   step 2, and the note that the compiler does it by itself.
