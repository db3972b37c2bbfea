"""
How do you reduce along rows and columns at once?
=================================================

To train a network, each layer is given ``dy``, the gradient of the loss with respect to its output,
and must return the gradients with respect to everything that went in. For
:lesson:`layer normalization <reductions/layernorm>` those are three, and they pull in two
directions:

.. code-block:: text

            columns
          ┌───────────────┐
   rows   │ ────────────► │   dx needs sums along each row
          │ │             │
          │ ▼             │   dweight and dbias are sums down each column
          └───────────────┘

A block that owns a row has all it needs for ``dx``, but only one term of each column's sum. This
lesson compares two ways to collect those terms, atomics and a second stage. First it makes sure
that the formulas are right.

Keywords: LayerNorm backward; backpropagation
"""

# %%
# The formulas
# ------------
# Write z for the standardized row, so that ``y = z * weight + bias``. Every row uses the same
# weight and bias, so their gradients add up over the rows: ``dbias`` is the sum of ``dy``, and
# ``dweight`` is the sum of ``dy * z``.
#
# The gradient that reaches z is ``g = dy * weight``. Moving one x moves its own z, but it also
# moves the row's mean and variance, and through them every z. Those two routes are the two terms
# subtracted below.

import numpy as np

import kernelbook as kb
from kernelbook.kernels import layernorm_backward


def standardize(x):
    centred = x - x.mean(axis=1, keepdims=True)
    deviation = ((centred * centred).mean(axis=1, keepdims=True) + 1e-5) ** 0.5
    return centred / deviation, deviation


def reference(dy, x, weight):
    z, deviation = standardize(x)
    g = dy * weight
    through_mean = g.mean(axis=1, keepdims=True)
    through_variance = z * (g * z).mean(axis=1, keepdims=True)
    return (g - through_mean - through_variance) / deviation, (dy * z).sum(axis=0), dy.sum(axis=0)


# %%
# Check them by finite differences
# --------------------------------
# A kernel and a reference that come from the same derivation will agree on its mistakes. The
# independent test uses only the forward pass: nudge one input up and down by h, and see how far the
# loss moves. With ``sum(y * dy)`` for the loss, that slope is the gradient that we want.
#
# Do it in float64. The slope is a difference of two nearly equal losses, so a small h magnifies
# their rounding, while a large h measures the curve instead of the slope.

rng = np.random.default_rng(0)
small = [rng.standard_normal(shape, dtype="float32") for shape in [(4, 7), (4, 7), 7, 7]]
gradients = layernorm_backward.best(*map(kb.xp.asarray, small[:3]))


def slopes(which, h, dtype):
    dy, *parameters = (each.astype(dtype) for each in small)
    x, weight, bias = parameters
    nudged, result = parameters[which], np.empty(parameters[which].shape)
    for index in np.ndindex(nudged.shape):
        original, losses = nudged[index], []
        for step in (h, -h):
            nudged[index] = original + step
            losses.append(((standardize(x)[0] * weight + bias) * dy).sum())
        nudged[index] = original
        result[index] = (losses[0] - losses[1]) / (2 * h)
    return result


formulas = reference(*(each.astype("float64") for each in small[:3]))
for which, name in enumerate(["dx", "dweight", "dbias"]):
    kb.check(kb.to_host(gradients[which]), formulas[which])
    kb.check(kb.to_host(gradients[which]), slopes(which, 1e-5, "float64"))
    print(f"The kernel's {name} agrees with the formula, and with finite differences.")

nudges, dx = [10.0**-power for power in range(1, 13)], kb.to_host(gradients[0])
_, axes = kb.plot.figure()
kb.plot.lines(
    nudges,
    {t: [abs(slopes(0, h, t) - dx).max() for h in nudges] for t in ("float32", "float64")},
    "h, the size of the nudge",
    "worst difference from the kernel's dx",
    title="Finite differences need float64, and a middling h",
    log="y",
    ax=axes,
)
axes.set_xscale("log")
kb.plot.show()

# %%
# In float64 there is a wide range of h over which the only difference left is the kernel's own
# float32 rounding. In float32 even the best h leaves a difference hundreds of times as large, and a
# real bug could hide in it.
#
# 1. Atomics
# ----------
# The forward pass could have saved each row's mean and variance. But this kernel must read x
# anyway, so it works them out again for no extra traffic, with the ``Moments`` and ``Standardize``
# of :lesson:`the forward pass <reductions/layernorm>`.
#
# .. kernel:: layernorm_backward/row_gradient.cuh
#    :folded:
#
# The direct way to sum down the columns is an atomic for each term. That is two for every element,
# and every block wants the same addresses, two for each column.
#
# .. kernel:: layernorm_backward/atomics.cu
#
# .. ladder-step:: layernorm_backward/atomics
#
# 2. Two stages
# -------------
# Privatize, as :lesson:`the histogram <reductions/histogram>` did. Cut the rows into chunks, and
# let one thread sum one column of one chunk. It needs each row's mean and variance, so an earlier
# launch works those out. Each kernel now reduces in one direction only, at the price of reading
# ``x`` and ``dy`` twice: five trips through memory where three would do.
#
# .. kernel:: layernorm_backward/two_stage.cu
#
# .. ladder-step:: layernorm_backward/two_stage
#
# The second stage of the column sums adds up the chunks. The end of each launch is the barrier
# before the next, and the :term:`workspace` arrays must live until the last has run.
#
# .. kernel:: layernorm_backward/sum_partials.cu
#
# 3. Everything in registers
# --------------------------
# One kernel can do both directions, if a block takes many rows and a thread's columns never change.
# Such a block lasts for the whole launch, as in a :term:`persistent kernel`. The row, the weights
# and the :term:`accumulators <accumulator>` for the column sums are then all in registers, and the
# traffic is the least possible: read ``x`` and ``dy``, and write ``dx``. All those registers leave
# room for few threads, so each asks for its next row early, to keep memory busy during the
# barriers. If there are no registers to spare for that row, it is fetched as far as the L2 cache.
# ``Slice`` and ``row_sum`` are those of :lesson:`reductions/softmax`, and ``Part`` is from
# :lesson:`the forward pass <reductions/layernorm>`.
#
# .. kernel:: layernorm_backward/slice.cuh
#
# .. kernel:: layernorm_backward/on_chip.cu
#
# .. ladder-step:: layernorm_backward/on_chip
#
# The last lines are the slow path of :lesson:`the forward pass <reductions/layernorm>`, for a
# variance that overflows. Such a row turns its threads' sums of ``dweight`` to NaN, and they stay
# so. One look after the loop therefore finds it, and the loop itself pays nothing.
#
# .. kernel:: layernorm_backward/in_double.cuh
#    :folded:

FAMILY = layernorm_backward.FAMILY
FLOATS = kb.size(gpu=2**26, memory=lambda floats: 88 * floats)


def inputs(gpu=(FLOATS // 1024, 768), sim=(32, 768)):
    return FAMILY.inputs(*kb.size(gpu=gpu, sim=sim))


def compare(names, inputs, title, counters):
    kb.compare(FAMILY.select(*names), inputs, title=title, counters=counters, **FAMILY.problem)


COUNTERS = ["global_atomics", "global_load_sectors", "global_store_sectors"]
compare(["atomics", "two_stage", "on_chip"], inputs, "LayerNorm's gradients", COUNTERS)

# %%
# Two stages beat the atomics in spite of the extra trips, because nothing queues. The last step
# keeps that gain and drops the extra trips. (The partial sums loom large in the simulator's count
# of stores only because its matrix has so few rows.)
#
# What bounds the last step is the bandwidth of memory. Its speed counts only the three trips that
# any kernel must make, and that comes to about nine tenths of the measured limit. So no kernel that
# reads ``x`` and ``dy`` and writes ``dx`` in float32 can be much more than a tenth faster, however
# it does its arithmetic.
#
# A plain addition of two matrices moves the same bytes, and is a little faster. Part of the
# difference is the price of a fixed order. Some multiprocessors get their data sooner than others,
# so with equal shares of the rows they finish early and stand idle. Handing out rows on demand,
# from an atomic counter, would keep them busy, and so would many short-lived blocks. But the first
# makes the order of the sums a matter of chance, which the last section warns against, and with the
# second every block leaves partial sums to be stored and read again. Asking for rows still earlier
# does not help, because memory already has enough requests to keep it busy.
#
# A large gain would need fewer bytes, from 16-bit numbers or from :lesson:`fusing
# <reductions/fusion>` this kernel with the one that makes ``dy``.
#
# 4–5. Long rows
# --------------
# Each column takes five registers, for ``x``, ``dy``, the weight and the two partial sums, so a
# block can hold only 8,192 columns. A longer row must be cut into pieces, whose sums merge by the
# rule of :lesson:`the forward pass <reductions/layernorm>`. With separate launches that works for
# any length, in five trips again. Unlike ``two_stage``, it can spread even a single row over the
# whole GPU.
#
# .. kernel:: layernorm_backward/split_rows.cu
#    :folded:
#
# .. ladder-step:: layernorm_backward/split_rows
#
# To get back to three trips, the group of blocks that share a row must keep their pieces in
# registers while they exchange their sums. They do it with the double-buffered ``Handoff`` that
# :lesson:`softmax <reductions/softmax>` used for its columns. A row of 32,768 is eight pieces of
# 4,096, so a group has eight blocks. For each row, thread 0 of each block publishes six floats: the
# count, the rough mean and the four sums. Eight lanes of its first warp each wait for one block's
# six, and a ``warp_sum`` merges them. A block's weights and accumulators stay where they are from
# row to row, so nothing else has to leave it.
#
# .. kernel:: layernorm_backward/block_teams.cu
#
# .. ladder-step:: layernorm_backward/block_teams
#
# No one block has a whole row here, so for both of these steps the slow path is a small launch of
# its own, which ends at once unless it finds a NaN.
#
# .. kernel:: layernorm_backward/redo_overflows.cu
#    :folded:

compare(
    ["two_stage", "split_rows", "block_teams"],
    lambda: inputs(gpu=(FLOATS // 32768, 32768), sim=(4, 8200)),
    "The gradients of long rows",
    counters=["global_load_sectors"],
)

# %%
# ``block_teams`` is well ahead of ``split_rows``, though not by the five to three that the trips
# suggest, because at every row each block waits for the slowest. That wait grows with the group,
# and past some sixty blocks it costs more than reading twice. There ``layernorm_backward.best``
# turns to ``split_rows``.
#
# The same answer twice
# ---------------------
# Speed is not the only reason to prefer two stages. Atomics add in whatever order the blocks
# arrive, so on a GPU the rounding differs from run to run, and training can amplify the difference
# until two runs from one seed give different models. (The simulator always picks the same order.)

args, runs = inputs(), kb.size(gpu=10, sim=2)
answers = {
    name: len({kb.to_host(layernorm_backward.STEPS[name](*args)[1]).tobytes() for _ in range(runs)})
    for name in ("atomics", "two_stage", "on_chip")
}
kb.table(
    ["step", f"different dweights in {runs} runs"],
    [[FAMILY.label(name), count] for name, count in answers.items()],
)
assert answers["two_stage"] == answers["on_chip"] == 1

# %%
# What to remember
# ----------------
# - Check a gradient against the forward pass, by finite differences in float64.
# - To reduce across blocks, keep private partial sums and add them in a second launch. It is
#   repeatable, and the workspace grows with the GPU and not with the input.
# - Recomputing from data that you already hold costs no traffic.
# - Once a kernel moves only the bytes that it must, at nearly the speed of memory, stop tuning it.
#
# Try this
# --------
# To edit a kernel, first run ``kernelbook copy reductions/layernorm_backward``, which puts this
# script and its kernels in the current folder.
#
# - Drop the ``z * mean_gz`` term from ``kernels/layernorm_backward/row_gradient.cuh``, and
#   ``through_variance`` from ``reference``. Which check still catches it?
# - Launch ``two_stage`` with a chunk for every two rows. How large are the partial sums, and what
#   happens to the time?
# - Compare the steps on 12,288 rows of 4096, as many floats as at full size. The atomics now
#   have more addresses to share. Do they catch up with ``two_stage``?
#
# Sources
# -------
# - Triton's tutorial `Layer Normalization
#   <https://github.com/triton-lang/triton/blob/main/python/tutorials/05-layer-norm.py>`__: the same
#   formula for ``dx``, with partial column sums that a second kernel adds.
