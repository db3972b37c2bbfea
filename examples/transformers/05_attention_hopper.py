"""
How does attention hide its softmax behind its products?
========================================================

:lesson:`tensor_cores/hopper` kept an H100's tensor cores busy by feeding them early enough.
Attention has a harder problem, because between its two products stands a softmax, which tensor
cores cannot do, and each of the three needs the result of the one before:

.. code-block:: text

   K ─ TMA ─► S = Q Kᵀ ──► maximum ──► exponentials ──► O += P V ◄─ TMA ─ V
              tensor cores └─ ordinary cores and SFUs ─┘ tensor cores

This lesson carries on from :lesson:`transformers/attention` in seven steps, which end ahead of
cuDNN on all but short sequences. None changes the arithmetic much. They change **what runs at the
same time**.

The speeds need an H100 or an H200. On any other machine the simulator runs every step on a small
problem, and checks each wait. With another GPU, choose it by setting ``KERNELBOOK_BACKEND=sim``.

Keywords: Attention on Hopper; FlashAttention-3; FA3; ping-pong
"""

import kernelbook as kb
from kernelbook.kernels.attention import FAMILY
from kernelbook.scoreboard.peers import through_torch

kb.require(arch="90a")

# %%
# The budget
# ----------
# A block takes 128 queries of size 128, and each of its two warpgroups takes 64. For a tile of 128
# keys, one warpgroup needs these units for these times.
#
# ====================== ============================ ====================== ======
# Work                   Amount                       A multiprocessor does  Cycles
# ====================== ============================ ====================== ======
# S = Q Kᵀ               64 × 128 × 128 multiply-adds 2,048 a cycle          512
# Maximum, and rescaling 64 × 128 of each             64 and 128 a cycle     192
# Exponentials           64 × 128                     16 a cycle             512
# O += P V               64 × 128 × 128 multiply-adds 2,048 a cycle          512
# ====================== ============================ ====================== ======
#
# Exponentials are the work of the :term:`special function units <special function unit>`, or SFUs.
# The two warpgroups need the tensor cores for 2,048 cycles between them, and that is the time to
# aim for. One warpgroup's four jobs, one after another, add up to 1,728, before any waiting,
# shuffling or rounding. So it can be done, but only if each warpgroup takes its softmax while the
# other multiplies, and there are just 300 cycles to spare.
#
# 7. TMA and wgmma
# ----------------
# Start with the GEMM's design: a producer thread fills rings of stages with :term:`TMA`, and the
# consumers multiply with ``wgmma``. K and V get separate queues, since a tile of keys is finished
# with sooner than its tile of values. Each tensor map has three axes, for head, token and column,
# so a box that passes the end of a head is filled with zeros, and not with the next head's tokens.
#
# .. kernel:: attention/queues.cuh
#
# The accumulators of ``wgmma`` lie as those of ``mma.sync`` do, so ``OnlineSoftmax`` and the rest
# of ``fragments.cuh`` serve unchanged. And ``wgmma`` has a form that takes A from registers, so the
# weights still never touch shared memory. ``Consumer`` has a function for each piece of a tile's
# work, and the steps differ in how they order those.
#
# .. kernel:: attention/consumer.cuh
#
# .. kernel:: attention/tma_wgmma.cu
#
# .. ladder-step:: attention/tma_wgmma
#
# ``_hopper.launch``, in ``kernels/attention/_hopper.py``, chooses the tile, encodes the maps and
# asks for shared memory. The other helpers are those of the two earlier lessons.
#
# 8. Back to back
# ---------------
# That loop waits for each product as soon as it has started it. One of those waits is needless: the
# next tile's scores do not depend on this tile's outputs. Start them at once, and the tensor cores
# go from one product straight into the next. Products finish in the order that they were started,
# so ``wait_for_outputs<1>`` can release the values while the scores are still being made.
#
# A warpgroup now alternates between 1,024 cycles of products and one stretch of softmax. The last
# tile has no next, so it stands outside the loop.
#
# .. kernel:: attention/back_to_back.cu
#
# .. ladder-step:: attention/back_to_back
#
# 9. Rescale lazily
# -----------------
# In every tile so far, the lanes agree on the new maximum by shuffles, and each multiplies its 64
# outputs. Skipping that when no maximum has moved would save little, because among a warp's 16 rows
# one or another creeps up in most tiles.
#
# But the maximum is there only to prevent overflow, and it cancels out of the answer. If it is a
# little too low, some weights are above 1, the sum is larger by the same factor, and no harm is
# done. So leave it alone until a weight would pass 2⁸ = 256, which even float16 holds with ease.
#
# Say that a row's largest scaled scores in four tiles are 3, 4, 6 and 12, and recall that a weight
# is 2 to the power of the score less the maximum. The first tile sets the maximum to 3. The next
# two make weights of up to 2 and 8, and rescale nothing. The fourth would make one of 2⁹, so the
# maximum moves to 12, and what has been gathered is multiplied by 2⁻⁹.
#
# The test is a vote, ``__any_sync``, so the whole warp goes one way. ``OnlineSoftmax::follow`` has
# had it all along, and this kernel differs only in asking for ``Consumer<8>``.
#
# .. kernel:: attention/fragments.cuh
#    :function: OnlineSoftmax::follow
#
# .. kernel:: attention/lazy_rescaling.cu
#    :folded:
#
# .. ladder-step:: attention/lazy_rescaling
#
# 10. Overlap within a warpgroup
# ------------------------------
# The second product needs the weights, but not all at once: each of its eight ``wgmma`` takes only
# 16 keys. So make the weights of the first 64 keys, start their four ``wgmma``, and make the rest
# while those run. That takes 256 cycles off the chain of things that must wait for one another, and
# needs no more registers.
#
# .. kernel:: attention/overlapped.cu
#
# .. ladder-step:: attention/overlapped
#
# 11. Ping-pong
# -------------
# All this assumes that one warpgroup multiplies while the other takes its exponentials. Nothing yet
# makes it so. They start together and wait for the same tiles, so they can easily stay in step, and
# then they share the SFUs, each at half speed, while the tensor cores have nothing to do.
#
# .. figure:: /pictures/attention_turns.svg
#    :alt: Above, both warpgroups do softmax at the same time, and the tensor cores are idle then.
#          Below, they are half a tile apart, and the tensor cores are always busy.
#
#    Two ways for the same code to run. S1 is the product that makes the scores of tile 1, and O1
#    the one that adds its values to the output. Step 10's overlap is left out.
#
# So have them take turns. A block has sixteen barriers, of which ``__syncthreads`` uses one. The
# others can be used by number, and by only some warps, as :term:`named barriers <named barrier>`.
# A warp may also *arrive* at one without waiting, which makes it a signal. Follow one round.
#
# 1. Warpgroup 0 has the turn, and the SFUs to itself. Warpgroup 1 waits at barrier 2, which counts
#    its 128 threads and wants 256.
# 2. Warpgroup 0 makes its last weight and arrives at barrier 2, which opens. It does not stop
#    there, but goes on to start its products.
# 3. Warpgroup 1 takes its exponentials while the tensor cores work for warpgroup 0.
# 4. It arrives at barrier 1. When warpgroup 0 has its next scores and their maximum, it goes there
#    too, and the round begins again.
#
# .. kernel:: attention/turns.cuh
#
# .. kernel:: attention/ping_pong.cu
#    :folded:
#
# .. ladder-step:: attention/ping_pong
#
# 12. Let TMA store
# -----------------
# The mainloop is now about as tight as it will get, so turn to what lies round it. ``store_rows``
# takes 32 store instructions, each of which half fills eight sectors. As in the GEMM, ``stmatrix``
# puts the warp's 16 rows into a :term:`staging buffer`, and TMA stores them whole.
#
# .. kernel:: attention/staging.cuh
#
# .. kernel:: attention/async_store.cu
#    :folded:
#
# .. ladder-step:: attention/async_store
#
# 13. Persistent blocks, and a schedule
# -------------------------------------
# A new block must set up its barriers, wait for its first tiles to arrive, and multiply once before
# there is any softmax to overlap. With 4,096 tokens and a causal mask it then lives for only 16
# tiles on average. A :term:`persistent kernel` pays for that once. Its producer runs on into the
# next tile of queries, and the consumers start that tile's scores before they store the last one.
#
# But we must now do the GPU's scheduling ourselves, and under a causal mask the tiles are unequal.
# Take two blocks, and a head whose tiles are 1, 2, 3 and 4 units long.
#
# ================================= ========= ========= ========
# Schedule                          Block 0   Block 1   Finishes
# ================================= ========= ========= ========
# Dealt round, short first          1, 3      2, 4      6
# Dealt round, long first           4, 2      3, 1      6
# To whoever is free, short first   1, 3      2, 4      6
# To whoever is free, long first    4, 1      3, 2      5
# ================================= ========= ========= ========
#
# It takes both ideas. A free producer takes the next number from a counter, with ``atomicAdd``, and
# the numbers run from the longest tile to the shortest, so that only short ones are left at the
# end. Yet if that order ran through all the heads at once, the blocks would all be reading
# different keys, and the L2 cache would be of no use. So ``query_tile`` takes the heads in
# *sections*, each with about one and a half tiles for every block, and goes longest first within
# each.
#
# .. kernel:: attention/persistent.cu
#
# .. ladder-step:: attention/persistent

STEPS = FAMILY.select(
    *("async_copies", "tma_wgmma", "back_to_back", "lazy_rescaling", "overlapped", "ping_pong"),
    *("async_store", "persistent"),
)


def peak_bytes(heads, n):
    return 100 * heads * n * 128 + 2**29  # mostly the reference's float64 arrays


def inputs():
    heads, n = kb.size(gpu=(32, 4096), sim=(1, 260), memory=peak_bytes)
    return FAMILY.inputs(1, heads, n, kb.size(gpu=128, sim=64), True)


kb.compare(
    STEPS,
    inputs,
    title="Causal attention on Hopper",
    library=through_torch(FAMILY, "FlashAttention-2", "cuDNN"),
    counters=["warp_instructions", "barriers"],
    **FAMILY.problem,
)

# %%
# Hopper's instructions nearly double the speed at once. Step 8 adds about a tenth. Steps 9 to 12
# each close one more gap in the tensor cores' work, and together add about a sixth, which takes the
# kernel past cuDNN. Most of that comes from steps 9 and 12, and step 10 gains least. Step 13 adds
# over a tenth, since it removes both the start of each block and the uneven end of the launch. What
# is left below the limit includes the masked half of each diagonal tile, which is multiplied but
# not counted.
#
# The counts hardly move from step 7 to step 12, apart from the barriers of step 11: the work is the
# same, and only its order changes. Step 13's are lower for a reason of their own. The counted
# problem is too small to fill the GPU, so its launcher takes tiles of 64 queries, and a block then
# has one consumer warpgroup and no turns to take.
#
# Short sequences
# ---------------
# Steps 12 and 13 save a fixed time for each tile of queries, so they should matter most where such
# a tile has few keys. Keep the number of tokens the same, and cut them into shorter sequences.

tokens = kb.size(gpu=8192, sim=256, memory=lambda tokens: peak_bytes(16, tokens))
kb.sweep(
    FAMILY.select("async_copies", "tma_wgmma", "ping_pong", "persistent"),
    lambda n: FAMILY.inputs(
        max(1, tokens // n), kb.size(gpu=16, sim=1), n, kb.size(gpu=128, sim=64), True
    ),
    values=kb.size(gpu=[n for n in (256, 1024, 4096, 8192) if n <= tokens], sim=[128, 256]),
    counter="warp_instructions",
    label="tokens in a sequence",
    library=through_torch(FAMILY, "cuDNN"),
    title="Causal attention, by the length of a sequence",
    **FAMILY.problem,
)

# %%
# Their gain is the ratio of ``persistent`` to ``ping_pong``, and it does grow as the sequences
# shorten, down to about a thousand tokens. At 256 the curves draw together, and ``persistent`` is
# level with cuDNN. There are then only 64 operations for each byte of Q, K, V and O, so memory
# would hold even a perfect kernel to about a fifth of the tensor cores' limit.
#
# What to remember
# ----------------
# - Give each kind of unit a budget in cycles. The longest is the time to aim for, and the sum along
#   one warpgroup's chain of waits must fit inside it.
# - Two warpgroups can hide each other's softmax, if something keeps them out of step.
# - The running maximum need only be near the true one.
# - A persistent kernel with unequal tiles hands them out on demand, longest first.
#
# Try this
# --------
# To edit a kernel, first run ``kernelbook copy transformers/attention_hopper``, which puts this
# script and its kernels in the current folder.
#
# - Change the head size to 64, and work out the budget again. How do the SFUs now compare with the
#   tensor cores, and which steps should gain more than before?
# - In ``kernels/attention/consumer.cuh``, move ``in.v.pop()`` above the wait before it, and run
#   with ``KERNELBOOK_BACKEND=sim`` and 900 tokens. Who overwrites the values as they are read?
# - In ``kernels/attention/turns.cuh``, delete the first ``pass``. Predict the simulator's message.
#
# Sources
# -------
# - `FlashAttention-3's kernels <https://github.com/Dao-AILab/flash-attention/tree/main/hopper>`__:
#   warpgroups that take turns, and the longest tiles first within sections that fit the cache.
# - `FlashAttention-4's softmax
#   <https://github.com/Dao-AILab/flash-attention/blob/main/flash_attn/cute/softmax.py>`__:
#   rescaling only past a threshold.
