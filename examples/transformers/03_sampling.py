"""
How do you choose the next token without sorting them all?
==========================================================

A language model ends with a score for each of 128,256 tokens, say, and one token must be drawn.
Most of them are nonsense, and together they are likely enough to spoil a text. So the draw is
usually limited to the best few dozen, the :term:`top-k`.

.. code-block:: text

   logits ──► top-k ──► ÷ temperature ──► softmax ──► top-p ──► draw ──► token

The obvious way to find the best 50 is to sort, which also settles the order of 128,206 tokens that
nobody wants. This lesson finds them by *selection*, in the end with a single read of the row, and
then draws one without leaving the GPU.

Keywords: Top-k and sampling; top-p
"""

# %%
# One integer that says it all
# ----------------------------
# A top-k returns values and their indices, and ties need a rule, or the result could change from
# run to run. Ours is that the lowest index comes first. Every step packs a value and its index into
# one 64-bit *key*, arranged so that a larger key is simply a better element. Negative numbers, NaN
# and ties are dealt with here, once.
#
# .. kernel:: top_k/key.cuh
#
# 1. Sort
# -------
# A block sorts 2,048 keys in shared memory, and further launches merge those runs. The sort is a
# *bitonic network*, a fixed series of sweeps in each of which every key is compared with one
# partner and perhaps swapped. That suits a GPU, since no thread's next step depends on the data.
# But 2,048 keys take 66 sweeps, so predict that it is far slower than reading them.
#
# .. kernel:: top_k/full_sort.cu
#    :folded:
#    :launch: _sort
#
# .. ladder-step:: top_k/full_sort
#
# .. kernel:: top_k/bitonic.cuh
#    :folded:
#
# 2. Select, and sort only the winners
# ------------------------------------
# If we knew the 50th largest key, one pass would collect the 50 that reach it. *Radix selection*
# finds such a threshold a digit at a time, as you might look for the 4th largest of these numbers.
#
# .. code-block:: text
#
#    71  38  94  75  12  78  56  91  33  70
#
#    first digits    9: two    7: four    ...    two are above the 70s, so the 4th is among them
#    of the 70s      8: one    5: one     ...    it is their 2nd, which is 75
#
# Each digit takes a :lesson:`histogram <reductions/histogram>` and a short
# :lesson:`scan <reductions/scan>`, and nothing moves. Our digits are bytes. The threshold need not
# be exact, either: we stop as soon as it admits between 50 and 64 keys, which is usually after two
# or three bytes of the eight.
#
# .. kernel:: top_k/select.cuh
#
# .. kernel:: top_k/radix_select.cu
#    :launch: _select
#
# .. ladder-step:: top_k/radix_select
#
# 3. Read the row once
# --------------------
# That still reads the row three or four times. But a threshold need not come from the whole row. If
# 50 of the keys *seen so far* reach it, then no key below it can be among the final 50, whatever
# comes later. So take a threshold from the start of the row, and let it turn away the rest as they
# stream past. The few that get through are *candidates*, and wait in shared memory.
#
# .. figure:: /pictures/top_k_threshold.svg
#    :alt: Four tiles of six bars, with a dashed threshold at 47 that rises to 62 after the second
#       tile. The bars that reach it are blue, and are listed below as candidates.
#
#    The first tile sets the threshold. When the candidates pile up, a selection among them keeps
#    the best three and raises it. Below each tile are the candidates after it.
#
# How many get through? In a row in no special order, each later tile of the same length has about
# 50 keys that would have made the first tile's top 50. Once the threshold comes from ten tiles,
# each has about 5. So the longer the kernel runs, the less there is to do, and most elements are
# turned away by a single comparison. The block works in *stretches*, each several times as long as
# all that came before. Within a stretch no warp waits for another, and after it they thin out the
# candidates together, by the radix selection of the last step.
#
# The first threshold is cheaper still. Each thread offers only its best key, and a selection among
# those will do, since any 50 keys give a valid threshold.
#
# A row need not be so kind. If it rises from left to right, every key beats the threshold, and a
# stretch brings more than there is room for. The count shows that, and the block goes back and
# takes the tiles one at a time, which always fit. Such a row is slower, and its answer is just as
# right.
#
# .. kernel:: top_k/running_threshold.cu
#    :launch: _filter
#
# .. ladder-step:: top_k/running_threshold
#
# ``Cut``, which lets a row of any length use wide loads, is in
# :lesson:`transformers/cross_entropy`.

import numpy as np

import kernelbook as kb
from kernelbook.kernels import top_k
from kernelbook.kernels.top_k import sampling

FAMILY = top_k.FAMILY
VOCABULARY = 128256
ROWS = kb.size(gpu=256, memory=lambda rows: 64 * rows * VOCABULARY)


def compare(names, title, gpu, sim, limit=True):
    kb.compare(
        FAMILY.select(*names),
        lambda: FAMILY.inputs(*kb.size(gpu=gpu, sim=sim)),
        title=title,
        limit=limit,
        counters=["global_load_sectors", "warp_instructions"],
        **FAMILY.problem,
    )


compare(
    ["full_sort", "radix_select", "running_threshold"],
    "Top 50 of many rows",
    gpu=(ROWS, VOCABULARY, 50),
    sim=(1, 32000, 50),
)

# %%
# Selecting is several times as fast as sorting, though it loads more: the sort's cost is in its
# instructions. ``running_threshold`` is the lowest on both counts, and several times as fast again.
# It falls short of the limit mostly because it is so brief that starting and finishing take a
# noticeable share of its time.
#
# 4. Share a row among blocks
# ---------------------------
# With one user there is one row, and a block for each row leaves all but one SM idle. But each of
# the row's top 50 is also in the top 50 of whatever part it lies in. So many blocks take a part
# each, and the same kernel then runs on their winners.
#
# .. kernel:: top_k/key.cuh
#    :function: Destination
#    :launch: split_rows
#
# .. ladder-step:: top_k/split_rows top_k/running_threshold.cu

compare(
    ["radix_select", "running_threshold", "split_rows"],
    "Top 50 of one row",
    gpu=(1, VOCABULARY, 50),
    sim=(1, 32000, 50),
    limit=False,
)

# %%
# Splitting runs more instructions in all, since every part must find a top 50 of its own, but they
# run side by side, and it wins. Memory is no limit here, since it could deliver this half a
# megabyte in a fraction of a microsecond. What is left is the latency of two launches and of the
# selections within them.
#
# 5. Very short rows
# ------------------
# At the other extreme, a *mixture of experts* picks perhaps 8 of 64 sub-networks for each token. A
# block and its histograms are then too much for a row, and the simplest method is the best: find
# the maximum, then the largest key below that, and so on, k times.
#
# .. kernel:: top_k/repeated_max.cu
#    :folded:
#
# .. ladder-step:: top_k/repeated_max

compare(
    ["full_sort", "running_threshold", "repeated_max"],
    "Top 8 of 64",
    gpu=(2**17, 64, 8),
    sim=(64, 64, 8),
)

# %%
# The ranking has turned over. All three load the same sectors, but ``running_threshold`` spends so
# many instructions on its histograms that even sorting beats it. ``repeated_max`` is several times
# as fast as either. Its work grows with k times the row's length, so ``best`` uses it only while
# both are small.
#
# Temperature and top-p
# ---------------------
# Two more settings shape the draw. The logits are divided by a *temperature* before the softmax.
# Below 1 it widens the gaps between them and favours the leaders, and at 0 the leader always wins,
# which is called *greedy*. *Top-p*, or nucleus sampling, keeps the fewest leading tokens whose
# probabilities add up to p. Unlike a fixed k, that is one token when the model is sure and hundreds
# when it is not.
#
# Top-p seems to need the tokens in order, but it does not. Draw from all of them, and then add up
# the probability of the tokens that rank above the one drawn. If that is less than p, the token is
# in the nucleus, so keep it. If not, it is outside and so is everything below it, so draw again
# from those above. Every token of the nucleus is in every round, with its own weight, so the
# proportions come out right. This is *rejection sampling*, and with p = 0.9 it keeps its first draw
# nine times in ten or more.
#
# Take six tokens with chances of 0.4, 0.25, 0.15, 0.1, 0.06 and 0.04, and let p be 0.85. Suppose
# that we draw the fifth. The four above it add up to 0.9, which is already enough, so we draw again
# from those four. Suppose that we now draw the fourth. The three above it add up to only 0.8, so it
# is needed, and we keep it.
#
# The draw itself is a race. Give each thread a random finishing time, exponentially distributed,
# and divide it by the total weight of the thread's tokens. The chance that a thread finishes first
# is then its share of all the weight, and finding the winner is one reduction. The winner's tokens
# are then shared out among the threads for another race, until one token is left.
#
# .. kernel:: top_k/draw.cu
#    :launch: none
#
# The random numbers are a hash of a seed and a count of draws, and both live in device memory,
# where the kernel advances the count. Passed as an argument, the count would be frozen into a
# :term:`graph`, and every replay would use the same numbers. The token stays on the device too, for
# the next run of the model to read.
#
# .. kernel:: top_k/draw_state.cuh
#    :folded:
#
# A greedy draw needs only the largest key, which many blocks can find with one ``atomicMax`` each.
#
# .. kernel:: top_k/greedy.cu
#    :folded:
#    :launch: none
#
# Let us draw from those six tokens many times, and compare with what each setting should give.

chances = np.array([0.4, 0.25, 0.15, 0.1, 0.06, 0.04])
SETTINGS = {
    "as they are": ({}, chances),
    "temperature 0.5": ({"temperature": 0.5}, chances**2),
    "top-k of 2": ({"top_k": 2}, chances * (np.arange(6) < 2)),
    "top-p of 0.85": ({"top_p": 0.85}, chances * (chances.cumsum() - chances < 0.85)),
}
draws = kb.size(gpu=100_000, sim=2000)
logits = kb.xp.asarray(np.tile(np.log(chances), (draws, 1)), "float32")
state = sampling.seeded(0, rows=draws)

figure, axes = kb.plot.figure(1, 4, height=2.8, sharey=True)
for ax, (name, (settings, weights)) in zip(axes, SETTINGS.items(), strict=True):
    tokens = kb.to_host(sampling.draw(logits, state, **settings))
    shares, expected = np.bincount(tokens, minlength=6) / draws, weights / weights.sum()
    kb.check(shares, expected, atol=2 / draws**0.5)  # four standard deviations, at least
    ax.bar(range(6), shares, label="drawn")
    ax.plot(expected, "o", color=kb.plot.ORANGE, label="expected")
    ax.set(title=name, xlabel="token", xticks=range(6))
axes[0].set_ylabel("share of the draws")
axes[0].legend()
kb.plot.show()

# %%
# A low temperature tilts the whole distribution. Top-k and top-p cut off its tail, and leave the
# rest in proportion. The nucleus has four tokens, because the first three add up to only 0.8.
#
# What to remember
# ----------------
# - To find the best few, select. Sort only what is left.
# - Pack the value and the tie-break into one integer, and every comparison is right by itself.
# - A bound from part of the data can discard most of the rest. Make the usual input fast, and keep
#   a slower path that is right for any.
# - Whatever must change between a graph's replays has to live in device memory.
#
# Try this
# --------
# To edit a kernel, first run ``kernelbook copy transformers/sampling``, which puts this script and
# its kernels in the current folder.
#
# - Sort each row into rising order before the first comparison. Which step is fastest now?
# - Compare the steps with a k of 1,000. Why does ``running_threshold`` slow down more than
#   ``radix_select``?
# - *Min-p* keeps the tokens that are at least some fraction as likely as the leader. Add it to
#   ``kernels/top_k/draw.cu``. It needs only another first value for ``floor``.
#
# Sources
# -------
# - PyTorch's `SortingRadixSelect.cuh
#   <https://github.com/pytorch/pytorch/blob/main/aten/src/ATen/native/cuda/SortingRadixSelect.cuh>`__:
#   floats as ordered integers, and selection by digits.
# - Shanli Xing and others, `Sorting-Free GPU Kernels for LLM Sampling
#   <https://flashinfer.ai/2025/03/10/sampling.html>`__: top-k and top-p with no sort, in
#   FlashInfer.
