"""
How does attention avoid its n² matrix?
=======================================

In attention every token looks at other tokens, and takes a weighted average of what they hold. Each
token brings three vectors: a *query* for what it seeks, a *key* for what it offers, and a *value*.
With those as the rows of Q, K and V, one *head* of attention is three lines:

.. code-block:: text

   S = Q Kᵀ / √size      n × n scores: how well each query matches each key
   P = softmax(S)        each row becomes weights that sum to 1
   O = P V               n × size: each query's average of the values

Q, K, V and O are thin, n × 128 or so, but S and P are n × n. At 32,768 tokens Q takes 8 MB, and S
takes 4 GB *for one head*, and each layer of a model runs dozens of independent heads. This lesson
gets rid of that matrix, and then makes what is left fast. The result is known as
:term:`FlashAttention`.

It uses :lesson:`reductions/softmax` and :lesson:`tensor_cores/mma`.
:doc:`/course/33_attention` explains the operation itself more slowly.

Keywords: Attention; FlashAttention; online softmax; causal mask
"""

import kernelbook as kb
from kernelbook.kernels.attention import FAMILY
from kernelbook.scoreboard.peers import through_torch


def peak_bytes(heads, n):
    return 4 * heads * n * n + 100 * heads * n * 128 + 2**29  # the scores, and the reference


def inputs():
    heads, n = kb.size(gpu=(32, 2048), sim=(1, 192), memory=peak_bytes)
    return FAMILY.inputs(1, heads, n, kb.size(gpu=128, sim=64), True)


# %%
# The last argument asks for a :term:`causal mask`, as in any model that writes text: a token may
# see only itself and the tokens before it. Its scores with later tokens are set to −∞, whose weight
# is 0. Speeds count only the products that the mask leaves.
#
# 1. Three kernels
# ----------------
# Begin with the three lines as they stand. All the steps share a ``Shape``, which also describes
# the mask. Several heads of queries may share one head of keys and values, and there may be more
# keys than queries, in which case the *last* query is the one that sees them all.
#
# .. kernel:: attention/shape.cuh
#
# .. kernel:: attention/three_kernels.cu
#
# .. ladder-step:: attention/three_kernels
#
# ``p`` is the call's ``Problem``, from ``kernels/attention/_problem.py``, which holds the arrays
# and their sizes. ``block_max`` and ``block_sum`` are those of :lesson:`reductions/sum`.
#
# These products are the naive ones, and tiles would speed them up. But count what would remain.
# Each score is written, read, written as a weight, and read: 16 bytes at the least. At a size of
# 128 it earns 512 operations, which are 128 multiply-adds in each product. An H100's tensor cores
# do 300 operations in the time that its memory moves one byte, so even perfect kernels would spend
# nine tenths of their time on the matrix.
#
# 2. Online softmax
# -----------------
# Why is the matrix stored at all? A weight is exp(score − largest) / sum, and neither the row's
# largest score nor its sum is known until the last key has been seen. So it seems that no value can
# be added to the output before then.
#
# But the division can wait, since it is the same for the whole row. And the largest score is there
# only to keep ``exp`` from overflowing, for which the largest *so far* does just as well. Keep
# three things for a query: that running maximum, the sum of the weights, and the weighted sum of
# the values. When a larger score turns up, everything gathered so far is too large by one and the
# same factor, so one multiplication puts it right. This is :term:`online softmax`.
#
# .. figure:: /pictures/attention_running_maximum.svg
#    :alt: Four bar charts show the weights of the scores 1, 3, 2 and 5 as each arrives. When 3 and
#          5 arrive, all the earlier bars shrink by the same factor.
#
#    The weights as the scores 1, 3, 2 and 5 arrive. The kernel keeps only their sum.
#
# Follow the last key. The maximum goes from 3 to 5, so the factor is exp(3 − 5) = 0.135. The sum
# becomes 1.50 × 0.135 + 1 = 1.20, and the output becomes itself × 0.135 + 1 × the new value. That
# is what we would have had if we had known of the 5 from the start. Nothing is approximated.
#
# .. kernel:: attention/online_softmax.cu
#
# .. ladder-step:: attention/online_softmax
#
# The kernel can also store the logarithm of each row's whole sum of exponentials, its
# ``logsumexp``. :lesson:`transformers/attention_backward` recomputes the weights from that one
# number.
#
# 3. Tiles
# --------
# The matrix is gone, but every query now reads the whole of K and V for itself. That is the naive
# matrix product's fault, and it has the same cure. A block takes a tile of queries and keeps their
# outputs in registers. It walks along the keys a tile at a time, and each key that it loads serves
# all its queries. With 32 queries to a block, predict a thirty-second of the global loads.
#
# .. figure:: /pictures/attention_tiles.svg
#    :alt: One tile of Q meets one tile of K to make one tile of scores, which meets one tile of V
#          and is added to one tile of O. An arrow runs along the row of tiles of scores.
#
#    One step of one block. Blocks share nothing that they write, so none waits for another.
#
# .. kernel:: attention/tiles.cu
#
# .. ladder-step:: attention/tiles
#
# .. kernel:: attention/query_tile.cuh
#    :folded:
#
# This is what ``attention.best`` runs on a T4.
#
# 4. Tensor cores
# ---------------
# Both halves of a step are now small matrix products, so give them to ``mma.sync``. The difficulty
# lies between them. The first product leaves the scores in accumulators, dealt out among the lanes.
# Softmax must find each row's maximum there, and the second product wants the weights as its A. A
# trip through shared memory would do it, but two facts about the layouts make that unnecessary.
#
# First, **a row of accumulators lives in just four lanes**, and a lane has parts of only two rows.
# So let a warp own 16 whole rows. A row's maximum is then a loop over a lane's own registers and
# two shuffles, with no barrier. The sum needs no shuffle at all until the end, because each lane
# can keep its own part.
#
# Second, **two fragments of accumulators lie exactly as one fragment of A does**. Lane 5 gets the
# scores of queries 1 and 9 with keys 2 and 3, and from the next fragment with keys 10 and 11. Those
# are the very elements that ``mma`` expects lane 5 to supply. It rounds them in pairs, and is done.
#
# .. figure:: /pictures/attention_fragments.svg
#    :alt: Two grids of 16 by 8 become one of 16 by 16. Eight marked cells keep their places.
#
#    The output of the first product is the input of the second, where it lies.
#
# ``OnlineSoftmax`` is step 2 on that layout. The hardware computes 2\ :sup:`x` and not e\ :sup:`x`,
# so log₂ e is folded into the scale, and a weight costs one multiply-add and one ``ex2``. ``SLACK``
# is 0 until the next lesson, so for now ``has_moved`` is always true. For each tile,
# ``WarpTile::accumulate`` calls ``follow`` to move the maximum, ``rescale`` to shrink the output so
# far, and ``weigh`` to turn the scores into weights.
#
# The maximum is kept unscaled. ``offset`` is the maximum times the scale, which is what the
# multiply-add subtracts. That product is rounded, and for scores in the thousands the error would
# show in the weights. So the last lines of ``follow`` then subtract the maximum itself, before any
# scaling. Ordinary scores never take that branch.
#
# .. kernel:: attention/fragments.cuh
#
# .. kernel:: attention/warp_tile.cuh
#
# .. kernel:: attention/tensor_cores.cu
#
# .. ladder-step:: attention/tensor_cores
#
# Rounding the weights to 16 bits is a new error, about as large as that of rounding the output.
# Every fast attention makes it, and the family's tolerance is worked out from it.
#
# 5. Skip what the mask hides
# ---------------------------
# So far a hidden score has been computed and then overwritten. But a causal mask hides whole tiles,
# and those need never be loaded. Of the rest, only the ones on the diagonal have anything to hide,
# so the others can go without a comparison for each score. Predict nearly twice the speed.
#
# .. figure:: /pictures/attention_causal.svg
#    :alt: A grid of six by six tiles. Those below the diagonal are solid, those on it are half
#          filled, and those above it are empty. Block 0 has the bottom row.
#
#    With t tiles a side, t (t + 1) / 2 are left. Here that is 21 of 36.
#
# Blocks now differ in length, and in practice the GPU starts them in order of their numbers. If the
# longest came last it would run on alone, so ``query_tile`` gives block 0 the bottom row.
#
# .. kernel:: attention/skip_masked.cu
#
# .. ladder-step:: attention/skip_masked
#
# 6. Load in the background
# -------------------------
# A GEMM hides its loads with a second buffer. Attention has two already, and uses them in turn: the
# values' buffer is idle during the first product, and the keys' during the second. So refill each
# with ``cp.async`` while the other is being read. Each barrier says two things, that one tile has
# landed and that everyone has left the other.
#
# .. kernel:: attention/async_copies.cu
#
# .. ladder-step:: attention/async_copies
#
# This is ``attention.best`` on Ampere, Ada and Blackwell cards.

results = kb.compare(
    FAMILY.select(
        "three_kernels", "online_softmax", "tiles", "tensor_cores", "skip_masked", "async_copies"
    ),
    inputs,
    title="Causal attention, step by step",
    library=through_torch(FAMILY, "FlashAttention-2"),
    counters=["global_load_sectors", "global_store_sectors", "warp_instructions"],
    **FAMILY.problem,
)

# %%
# Online softmax removes nearly all the stores, and tiles remove all but a thirtieth of the loads.
# On an H100 the first about doubles the speed. Tiles multiply it by about eight, and tensor cores
# by nearly ten. Skipping masked tiles multiplies it by more than one and a half, short of the
# two that we predicted, and hiding the loads does the same again.
#
# Two counts go the wrong way. Step 2 has more instructions than step 1, because a whole warp works
# on each score, shuffles and all. And step 4 stores twice the sectors of step 3, because the four
# lanes of a row write only 16 bytes at a time, which is half a sector. The next lesson mends that.
#
# The last step is a little behind FlashAttention-2, which is built in the same way. On an H100 both
# are far from the limit, as every ``mma.sync`` kernel is. :lesson:`transformers/attention_hopper`
# goes on from here.
#
# What to remember
# ----------------
# - A softmax can be folded into the sum that follows it, if what has been gathered is rescaled
#   whenever the maximum moves. Attention then needs no memory that grows as n².
# - The arithmetic is still n². What is saved is traffic.
# - Give a warp whole rows, and softmax needs no barrier and the weights never leave registers.
# - Do not compute what a mask will hide, and start the longest blocks first.
#
# Try this
# --------
# To edit a kernel, first run ``kernelbook copy transformers/attention``, which puts this script and
# its kernels in the current folder.
#
# - In ``kernels/attention/online_softmax.cu``, leave ``factor`` out of the line that updates ``o``.
#   The check fails, but query 0 is still right. What must be true of another query's scores for it
#   to be right too?
# - In ``kernels/attention/shape.cuh``, make ``LOWEST`` minus infinity. Everything still passes. Now
#   add ``100`` to the arguments of ``FAMILY.inputs``, for 100 keys. Where do the NaNs come from?
# - Delete the first ``__syncthreads`` in ``kernels/attention/async_copies.cu``, and run with
#   ``KERNELBOOK_BACKEND=sim``. Which of its two jobs does the simulator miss first?
#
# Sources
# -------
# - The `FlashAttention repository <https://github.com/Dao-AILab/flash-attention>`__ has the
#   original kernels and links to the papers. Steps 2 and 3 are the first paper's idea, and whole
#   rows for each warp are the second's.
# - Maxim Milakov and Natalia Gimelshein, `Online normalizer calculation for softmax
#   <https://arxiv.org/abs/1805.02867>`__: the running maximum.
