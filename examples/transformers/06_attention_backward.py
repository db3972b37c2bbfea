"""
How do you differentiate attention without its n² matrix?
=========================================================

To train a model, each layer is given the gradient of the loss with respect to its output, and must
return the gradients with respect to its inputs. We write dX for the gradient with respect to X. It
has X's shape, and says how fast the loss changes with each element. Attention is given dO, and
returns dQ, dK and dV. Their formulas all use P, the n × n matrix of weights, which :lesson:`the
forward pass <transformers/attention>` went to such trouble never to store.

The answer is to **compute it again**, a tile at a time. Between the passes we keep only the output,
and one float for each query:

.. code-block:: text

   forward    Q, K, V                     ──►  O, logsumexp    P is made, and forgotten
   backward   Q, K, V, O, logsumexp, dO   ──►  dQ, dK, dV      P is made again, and forgotten

This lesson derives the formulas and tests them, and then takes them from three plain kernels to
Hopper's tensor cores. The difficulty throughout is that two of the gradients sum over queries and
the third over keys, so no one way of cutting up the work suits them all.

Keywords: Attention backward
"""

# %%
# The formulas
# ------------
# The forward pass is S = Q Kᵀ, then P = softmax(scale S) along each row, then O = P V, where scale
# is 1 / √size. Walk back through it. For a product, the gradient of each factor is the result's
# gradient times the other factor, transposed to fit. So O = P V gives dV = Pᵀ dO and dP = dO Vᵀ.
#
# Now the softmax. Raising one score raises its own weight and lowers all the others, since they
# must still sum to 1. So it raises the loss only if its dP is above the row's average. With *delta*
# for that average, weighted by P, the gradient of the scaled scores is ``dS = P * (dP - delta)``,
# element by element. Say a query has the weights 0.5, 0.3 and 0.2, and their dP are 4, 0 and −5.
# Then delta is 1, and dS is 1.5, −0.3 and −1.2. A row of dS always sums to 0, because adding the
# same number to every score changes nothing.
#
# Last comes the first product, which gives dQ = scale dS K and dK = scale dSᵀ Q. With S itself to
# make again, that is five products in all: S, dP, dV, dK and dQ.
#
# Two things here seem to need a whole row, which a tile does not have. Neither does.
#
# - **P needs the row's maximum and sum.** Together they are one number, the logarithm of the sum of
#   the exponentials. The forward pass saves that as ``logsumexp``, and then
#   ``P = exp(scale S - logsumexp)``, each element by itself. No running maximum is needed.
# - **delta is a sum along the row**, of P times dP. But dP is dO times a value, and the values
#   weighted by P are O. So delta is the dot product of a query's O and dO, with no P in it.

import numpy as np

import kernelbook as kb
from kernelbook.kernels import attention, attention_backward

FAMILY = attention_backward.FAMILY


def forward(q, k, v):
    scores = np.where(np.tri(len(q)), q @ k.T / np.sqrt(q.shape[1]), -np.inf)  # causal
    logsumexp = np.log(np.exp(scores).sum(axis=1, keepdims=True))
    return np.exp(scores - logsumexp) @ v, logsumexp


def backward(q, k, v, o, logsumexp, do):
    scale = 1 / np.sqrt(q.shape[1])
    p = np.tri(len(q)) * np.exp(scale * q @ k.T - logsumexp)
    delta = (o * do).sum(axis=1, keepdims=True)
    ds = p * (do @ v.T - delta)
    return scale * ds @ k, scale * ds.T @ q, p.T @ do


# %%
# Check them by finite differences
# --------------------------------
# As in :lesson:`reductions/layernorm_backward`, the independent test uses only the forward pass.
# Take ``sum(O * dO)`` for the loss, nudge each input up and down in float64, and see how far the
# loss moves. The formulas should match those slopes to many digits, and the kernel to as many as
# float16 has.

rng = np.random.default_rng(0)
halves = rng.standard_normal((4, 6, 8)).astype("float16")
*qkv, do = halves.astype("float64")


def slopes(nudged, h=1e-5):
    result = np.empty(nudged.shape)
    for index in np.ndindex(nudged.shape):
        original, losses = nudged[index], []
        for step in h, -h:
            nudged[index] = original + step
            losses.append((forward(*qkv)[0] * do).sum())
        nudged[index] = original
        result[index] = (losses[0] - losses[1]) / (2 * h)
    return result


q, k, v, grad = (kb.xp.asarray(each[None, None]) for each in halves)
o, logsumexp = attention.with_logsumexp(q, k, v, causal=True)
by_kernel = attention_backward.best(q, k, v, o, logsumexp, grad, causal=True)
by_formula = backward(*qkv, *forward(*qkv), do)

rows = []
for name, x, formula, kernel in zip(["dQ", "dK", "dV"], qkv, by_formula, by_kernel, strict=True):
    measured = slopes(x)
    errors = [abs(each - measured).max() for each in (formula, kb.to_host(kernel)[0, 0])]
    rows.append([name, *(f"{error / abs(measured).max():.0e}" for error in errors)])
    assert errors[0] < 1e-8 and errors[1] < 4 * 2**-11 * abs(measured).max()  # four roundings
kb.table(["relative to the slopes, the error of", "the formulas", "the kernel"], rows)

# %%
# 1. Store the matrices
# ---------------------
# First the formulas as they stand, with P and dS in global memory. With whole rows at hand, the
# softmax is simply done again. In the code, dO is ``grad``. All the steps share a ``Shape``. Its
# last members, and the ``Workspace``, are for later.
#
# .. kernel:: attention_backward/shape.cuh
#    :folded:
#
# .. kernel:: attention_backward/stored.cu
#
# .. ladder-step:: attention_backward/stored
#
# ``p`` in the launch is the call's ``Problem``, which holds its arrays. The two matrices take 8
# bytes for each pair of a query and a key. For 16 heads of 32,768 tokens that is 137 GB, where all
# the inputs together are under 1 GB.
#
# 2. Recompute them, a tile at a time
# -----------------------------------
# A tile of P and dS adds something to the dQ of its queries, and to the dK and dV of its keys. The
# forward pass gave a block a row of tiles. Here a block takes a *column*. It keeps some keys and
# their values, and sweeps over the queries, so that two of the three results add up in its own
# registers. With grouped heads it sweeps over every head of queries that uses its keys.
#
# .. figure:: /pictures/backward_sweep.svg
#    :alt: A triangle of tiles, with queries down and keys across. One column leads to a tile of dK
#          and dV below it. One row, which crosses five columns, leads to a tile of dQ.
#
#    The tiles under a causal mask. Each is computed once, and feeds three sums.
#
# That leaves dQ, of which every block has a share. The blocks add theirs with :term:`atomics
# <atomic>`, to sums in float32, since hundreds of additions in 16 bits would lose too much. The
# other way is a second kernel that goes by rows. It needs no atomics, but it makes S and dP yet
# again, for seven products in place of five.
#
# .. kernel:: attention_backward/recomputed.cu
#
# .. ladder-step:: attention_backward/recomputed
#
# .. kernel:: attention_backward/padded_tile.cuh
#    :folded:
#
# ``Sweep`` says which keys a block has, and which tile of queries comes next. If there are too few
# columns to fill the GPU, several blocks *split* each one, and further launches add up their dK and
# dV.
#
# .. kernel:: attention_backward/sweep.cuh
#    :folded:
#
# From here on every step is three launches, which ``in_tiles`` arranges. The first finds delta and
# clears the sums, and the last rounds them. The end of each launch is the barrier before the next.
# The :term:`workspace` is about twice the size of Q.
#
# .. kernel:: attention_backward/prepare.cu
#    :launch: in_tiles
#    :folded:
#
# .. kernel:: attention_backward/round_dq.cu
#    :launch: none
#    :folded:
#
# This is what ``attention_backward.best`` runs on a T4.
#
# When one float is not enough
# ----------------------------
# Say that a query has two keys, both with a scaled score of 30 million. Each has a weight of ½, and
# the logsumexp is 30,000,000 + log 2. But float32 counts in twos at that size, so the log 2 is
# rounded away, and ``exp(score - logsumexp)`` gives each key a weight of 1.
#
# The cure is to store the logsumexp as its two parts: the maximum, and the logarithm of the sum.
# Subtract the maximum first, which is exact for the scores that are near it. Here that leaves 0,
# and exp(0 − log 2) is ½, as it should be.
#
# The forward pass cannot supply that maximum. Its kernel may round a score differently from ours,
# and at this size one last bit changes a weight severalfold. So where a logsumexp is in the
# thousands, ``prepare`` runs that query's online softmax again, with the tiles' own arithmetic, and
# leaves the maximum in ``base``. Every other query has a base of 0, and pays nothing. The repair is
# slow: if every query needs it, the backward pass takes many times as long.
#
# .. kernel:: attention_backward/renormalize.cuh
#    :folded:
#
# 3. Tensor cores
# ---------------
# The forward pass rested on one fact: the accumulators of one ``mma.sync``, rounded, are already
# laid out as the left operand of the next. But dV and dK need Pᵀ and dSᵀ on the left, and a
# transpose would mean a trip through shared memory. So **make the transpose in the first place**.
# K Qᵀ costs just what Q Kᵀ does, and gives Sᵀ, with a key in each row.
#
# .. figure:: /pictures/backward_products.svg
#    :alt: Two products make the transposed scores and dP. They become P and dS, which feed the
#          products for dV and dK. dS also goes through shared memory to the product for dQ.
#
#    One tile's five products. Four of them involve no other warp.
#
# A warp owns 16 keys. Follow lane 5, whose first two accumulators are key 1 with queries 2 and 3.
# It reads those queries' logsumexp, and turns its two scores into weights. The same two places in
# the second product hold dP for the same pairs, so it reads two deltas and has dS. It packs each
# pair into a register, and those are just what the products for dV and dK expect from lane 5.
#
# Only dQ needs the other orientation, and it also needs every warp's keys. So dSᵀ goes to shared
# memory once, and ``ldmatrix`` transposes it on the way back. Summing over 128 keys before any
# atomic also means about a quarter as many as in step 2.
#
# The mask costs almost nothing. A product adds to what its accumulators hold, so a hidden score
# simply starts from −∞.
#
# .. kernel:: attention_backward/fragments.cuh
#
# .. kernel:: attention_backward/tensor_cores.cu
#
# .. ladder-step:: attention_backward/tensor_cores
#
# ``mma`` and ``load_matrices`` are from :lesson:`tensor_cores/mma`. This is ``best`` on Ampere, Ada
# and Blackwell cards.


def peak_bytes(heads, n):
    return 8 * heads * n * n + 150 * heads * n * 128 + 2**30  # P and dS, and the reference


def inputs(gpu, sim, memory):
    heads, n = kb.size(gpu=gpu, sim=sim, memory=memory)
    return FAMILY.inputs(1, heads, n, kb.size(gpu=128, sim=64), True)


kb.compare(
    FAMILY.select("stored", "recomputed", "tensor_cores"),
    lambda: inputs((16, 2048), (1, 256), peak_bytes),
    title="Attention's gradients, stored and recomputed",
    counters=["global_load_sectors", "global_atomics"],
    **FAMILY.problem,
)

# %%
# ``stored`` reads whole rows of Q, K, V and dO for every pair, and for the hidden pairs too. Tiles
# cut the loads by nearly a hundred times, at the price of the atomics, and on an H100 they are tens
# of times as fast. The tensor cores then gain about ten times again. Their atomics fall to a
# third here, and not a quarter, because at this small size a larger tile of keys takes in many more
# hidden pairs.
#
# 4. Warpgroups with different jobs
# ---------------------------------
# The last three steps need Hopper, and build on :lesson:`tensor_cores/hopper`. ``wgmma`` takes its
# left operand from registers in the same layout, so the plan of step 3 stands, with a
# :term:`warpgroup` that owns 64 keys in place of a warp that owns 16.
#
# The trouble is the time between the products. While a warpgroup turns scores into weights, it has
# nothing for the tensor cores to do. It cannot start on the next tile, for want of registers: dK
# and dV take 128 in each thread, and P and dS 64 more. Other warpgroups must fill those gaps. But
# in step 3 all the warps meet at a barrier before dQ, so they all leave their gaps together.
#
# So give dQ to a warpgroup of its own. It needs only 32 accumulators. The two *consumers* leave dS
# in one of two buffers and go straight on, and nobody waits for anyone unless a buffer is full or
# empty. The three drift apart, until each one's products fall into the others' gaps. This is
# :term:`warp specialization`.
#
# .. figure:: /pictures/backward_roles.svg
#    :alt: Timelines of two consumers and of the warpgroup that makes dQ. Each alternates between
#          products and other work. Below, their products interleave with no gap.
#
#    A sketch of two steps, in which every gap happens to be filled. Colours are products, and grey
#    is other work. dQ is made in two halves.
#
# A fourth warpgroup has one working thread, the *loader*, and gives most of its registers away.
#
# .. kernel:: attention_backward/roles.cuh
#
# Three kinds of :term:`mbarrier` pass the work round. A *step* of a sweep is one tile of queries.
# Follow a sweep's step 10. There are three stages for Q and dO and two buffers for dS, so it uses
# stage 10 % 3 = 1 and buffer 10 % 2 = 0.
#
# #. The loader waits for ``consumed[1]``, by which the consumers say that step 7 has left that
#    stage. It asks TMA for Q, dO and their base, logsumexp and delta, which are counted at
#    ``landed[1]``.
# #. A consumer waits for ``landed[1]``, and for ``ds_read[0]``, which says that step 8's dQ has
#    finished with the buffer. It does its four products, writes its half of dS, and arrives at
#    ``consumed[1]``.
# #. When both consumers have arrived, that one barrier tells the loader that it may load step 13,
#    and the third warpgroup that it may make dQ. The third arrives at ``ds_read[0]`` when its
#    products are over, for step 12.
#
# .. kernel:: attention_backward/consumer.cuh
#
# .. kernel:: attention_backward/loader.cuh
#    :folded:
#
# .. kernel:: attention_backward/hopper_tiles.cuh
#    :folded:
#
# .. kernel:: attention_backward/warp_specialized.cu
#    :launch: _launch_on_hopper
#
# .. ladder-step:: attention_backward/warp_specialized
#
# 5. Let TMA add
# --------------
# Each tile of 64 queries still has 64 × 128 floats to add to dQ, an atomic for each. TMA can do
# that too. Its *bulk reduction* is a store that adds, atomically, to what is there. A warp puts its
# 16 × 64 floats in a :term:`staging buffer`, and one instruction sends all 4 KB on their way.
#
# This is why the sums are kept in the order of the fragments, and not in rows. The lanes write
# consecutive words of the buffer, with no :term:`bank conflict`, and the whole of it goes to
# consecutive addresses. ``round_dq`` puts the rows in order, once.
#
# .. kernel:: attention_backward/staged_add.cuh
#
# .. kernel:: attention_backward/bulk_reduction.cu
#
# .. ladder-step:: attention_backward/bulk_reduction
#
# 6. Persistent blocks
# --------------------
# Only one block fits on a multiprocessor, so its tensor cores stand idle from the end of one sweep
# until the next block has started and loaded its keys. In a :term:`persistent kernel` the loader
# simply carries on into the next sweep. The sweeps differ in length, so it takes their numbers from
# a counter, and not in a fixed rotation.
#
# .. kernel:: attention_backward/persistent.cu
#
# .. ladder-step:: attention_backward/persistent


def without_scores(heads, n):
    return 150 * heads * n * 128 + 2**30


kb.compare(
    FAMILY.select("tensor_cores", "warp_specialized", "bulk_reduction", "persistent"),
    lambda: inputs((32, 4096), (1, 256), without_scores),
    title="Attention's gradients on tensor cores",
    counters=["global_load_sectors", "global_atomics"],
    **FAMILY.problem,
)

# %%
# The large gain is step 4, which about doubles the speed. The last two are within about a percent
# of it. Step 5 removes the atomics from the counts, but they were already off the consumers' path.
# Step 6 gains little here, because these sweeps are long and a block's start is a small part of
# each. With narrow heads and short sweeps it gains several percent. ``persistent`` is ``best`` on
# an H100, and the :doc:`scoreboard </reference/scoreboard>` has it beside cuDNN.
#
# Two things keep it from the limit. The launches before and after it only move memory, and take
# about an eighth of the time at this length, and more at shorter ones. And three of the five
# products read both their operands from shared memory, in tiles so small that shared memory is as
# busy as the tensor cores. Larger tiles would need more registers than there are.
#
# What to remember
# ----------------
# - Recomputing can be cheaper than storing. One more product, of five, buys memory that grows as n
#   and not as n².
# - Look for the small thing that makes a large one cheap to remake. Here it is two floats a query.
# - When results sum along different axes, own as many as you can, and add the rest atomically. The
#   last bit of dQ then depends on the order in which the blocks ran.
# - Compute a matrix in the orientation that its next use needs.
# - If one warpgroup must leave gaps, give others different jobs, and no barrier in common.
#
# Try this
# --------
# To edit a kernel, first run ``kernelbook copy transformers/attention_backward``, which puts this
# script and its kernels in the current folder.
#
# - Leave ``delta`` out of ``backward``, and delete the ``assert`` so that the table is printed.
#   Which of the three gradients is still right?
# - In ``kernels/attention_backward/prepare.cu``, delete the loop that clears the sums. What does
#   the simulator say, and why might a GPU pass the first time?
# - Delete the wait for ``ds_read`` in the loop of ``kernels/attention_backward/consumer.cuh``, and
#   run with ``KERNELBOOK_BACKEND=sim``, after raising the second comparison's 256 tokens to 512.
#   Which two accesses does the simulator name?
#
# Sources
# -------
# - The `FlashAttention repository <https://github.com/Dao-AILab/flash-attention>`__ links to the
#   papers in which recomputing from the logsumexp was worked out. Its `backward mainloop for Hopper
#   <https://github.com/Dao-AILab/flash-attention/blob/main/hopper/mainloop_bwd_sm90_tma_gmma_ws.hpp>`__
#   has the transposed scores and the bulk reduction. There the consumers make dQ themselves.
