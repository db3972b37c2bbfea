"""
Can a loss and its gradient cost no more than a copy?
=====================================================

To train a language model is to ask, at every position of a text, how much probability it gave to
the token that really came next. The model's answer is a row of :term:`logits`, one for each of
128,256 tokens, say. For 4,096 positions that is a gigabyte, the largest array in the whole model.

.. code-block:: text

   logits ──► softmax ──► p ──► loss = −log p[label]
                          └───► gradient = p, less 1 at the label

Training needs both results, and they share nearly all their work. This lesson finds them together,
in one read of the logits and one write of the gradient.

Keywords: Cross-entropy
"""

# %%
# The problem
# -----------
# :lesson:`Softmax <reductions/softmax>` turns a row into probabilities p. The *label* is the index
# of the true token, and the :term:`cross-entropy` loss is −log p at the label: zero for a model
# that was sure and right, and large for one that was surprised. Written out, it is
#
# .. code-block:: text
#
#    loss = log(sum of exp(logits)) − logits[label]
#
# The *gradient* says how fast the loss grows with each logit. The first term grows at the rate p,
# and the second takes 1 off at the label. So the gradient is the softmax with one element changed.
# A label of −100 marks a row to ignore, such as padding, and gives zeros.
#
# Say that p is (1/8, 2/8, 5/8) and the label is 1. The loss is −log(2/8) = 1.386, and the gradient
# is (1/8, 2/8 − 1, 5/8). To lower the loss, raise the true token's logit and lower the others.

import numpy as np

import kernelbook as kb
from kernelbook.kernels import cross_entropy

FAMILY = cross_entropy.FAMILY

logits = kb.xp.asarray(np.log([[1, 2, 5], [1, 2, 5]]), "float32")  # p is 1/8, 2/8 and 5/8
losses, gradient = cross_entropy.best(logits, kb.xp.asarray([1, -100]))
print("losses", losses, "gradient", gradient, sep="\n")

# %%
# 1. A kernel for each operation
# ------------------------------
# A framework computes the loss first and the gradient later, so it saves the log-probabilities in
# between, in float32. It passes over a row three times to make them: for the maximum, for the sum,
# and to write the result. For each two-byte logit, that is 6 bytes read and 4 written, and the
# gradient then reads those 4 and writes 2. That makes 16, so predict at best a quarter of the speed
# of a kernel that moves only 4.
#
# .. kernel:: cross_entropy/unfused.cu
#    :folded:
#
# .. ladder-step:: cross_entropy/unfused
#
# 2. One kernel
# -------------
# The gradient of a loss needs nothing that comes later, so it can be written at once. One pass
# gathers a ``Partial``, the running maximum and sum of online softmax. The next turns each logit
# into its gradient. That is two reads and a write, or 6 bytes.
#
# .. kernel:: cross_entropy/fused.cu
#
# .. ladder-step:: cross_entropy/fused
#
# The two passes are in a header, since the later steps share them. They move packs of 16 bytes,
# with eight loads in flight in each thread.
#
# .. kernel:: cross_entropy/row_share.cuh
#    :folded:
#
# A vocabulary is whatever size its makers chose, and with an odd one such as 50,257, most rows
# start at an address that no wide load may use. ``Cut`` leaves a few loose elements at each end of
# the row, to be moved singly, so that everything between them is aligned.
#
# .. kernel:: common/row_cut.cuh
#
# 3. Keep the row on chip
# -----------------------
# The second read goes to DRAM, for the rows that are open at once are far more than the L2 cache
# holds. So let the first pass keep what it reads. It keeps the two-byte logits, and the second pass
# takes their exponentials again: twice as much of a row fits that way, and this kernel has
# arithmetic to spare.
#
# .. kernel:: cross_entropy/in_shared.cu
#
# .. ladder-step:: cross_entropy/in_shared
#
# 4. Share the row among a cluster
# --------------------------------
# A row of 50,257 takes 98 KiB, so an H100's SM holds two blocks. One of 128,256 takes 250 KiB, and
# no SM holds any. Even when it fits, a large block is a poor tenant. It reads, then waits for its
# sum, then writes, and while it waits or starts up, nobody else is there to keep the memory busy.
#
# .. figure:: /pictures/cross_entropy_cluster.svg
#    :alt: Timelines of read, wait and write. With one block on an SM, memory is idle during each
#       wait. With three smaller blocks out of step, some block is always reading or writing.
#
#    The same shared memory, held by one block or by several that are out of step.
#
# A :term:`cluster` cuts the row into as many as eight parts. Its blocks run at the same time on
# different SMs, and must exchange just two numbers each, the maximum of their part and its sum of
# exp(logit − maximum).
#
# Say that two blocks find (3, 1.5) and (4, 1.2). Each sends its pair to both, so each can work out
# that the row's maximum is 4 and its sum is 1.5 × e³⁻⁴ + 1.2 = 1.75. Each then goes back to its own
# part, and writes exp(logit − 4) / 1.75.
#
# The exchange takes three steps. Every block sets up an :term:`mbarrier`, and announces that it
# has. After its first pass it makes sure that the others have done so, which by then takes no time,
# and sends. Last it waits on its own barrier, which counts bytes, until all the messages have
# landed. No block reads another's memory, so each may leave as soon as it is done. The instructions
# are those of :lesson:`tensor_cores/hopper`.
#
# .. kernel:: cross_entropy/cluster.cu
#
# .. ladder-step:: cross_entropy/cluster

LOGITS = kb.size(gpu=2**27, memory=lambda logits: 32 * logits)


def inputs(vocabulary):
    return FAMILY.inputs(kb.size(gpu=LOGITS // vocabulary, sim=2), vocabulary)


kb.compare(
    FAMILY.select("unfused", "fused", "in_shared", "cluster"),
    lambda: inputs(50257),
    title="Cross-entropy with 50,257 tokens",
    **FAMILY.problem,
)

# %%
# The order follows the bytes, and fusing is the largest gain. The last two steps are close. They
# move about the same sectors, so what separates them is only how steadily they do it.
#
# 5. Rows too long for any chip
# -----------------------------
# Where there are no clusters, or a row is too long even for one, it must be read twice. With a
# launch for each pass, any number of blocks can still share it, which matters when the rows are
# few.
#
# .. kernel:: cross_entropy/split_rows.cu
#    :folded:
#
# .. ladder-step:: cross_entropy/split_rows

kb.compare(
    FAMILY.select("fused", "split_rows"),
    lambda: FAMILY.inputs(*kb.size(gpu=(8, LOGITS // 32), sim=(1, 50257))),
    title="Cross-entropy of a few long rows",
    counters=[],
    **FAMILY.problem,
)

# %%
# The two move the same bytes, but ``fused`` has work for only eight SMs.
#
# 6. Short rows
# -------------
# A classifier may have 1,000 classes or 10. A block is then too much for a row: most of its time
# would go on starting, and on merging sums that are nearly all empty. A warp or less holds such a
# row in registers.
#
# .. kernel:: cross_entropy/in_registers.cu
#    :folded:
#
# .. ladder-step:: cross_entropy/in_registers

kb.sweep(
    FAMILY.select("fused", "in_shared", "in_registers", "best"),
    inputs,
    values=[1000, 8000, 50257, 128256],
    label="vocabulary",
    title="Cross-entropy",
    **FAMILY.problem,
)

# %%
# On the shortest rows ``in_registers`` is well ahead of the steps that spend a block on each. At
# 8,000 it has fallen to last, and ``fused`` is close behind ``in_shared``, since it finds its
# second read in the cache. Beyond that the cache is outgrown, and ``fused`` drops to about two
# thirds of the best speed, as its 6 bytes in place of 4 predict. The two steps that hold a row in
# one block run out of room in turn. ``best`` chooses by the row's length, with ``cluster`` for the
# two longest here, and stays near the limit throughout. At 1,000 it beats ``in_registers`` with the
# very same kernel. Every call also checks its labels, of which short rows have many, and ``best``
# does that beside the kernel and not before it. The check is described under "A label that is
# wrong".
#
# When the model is sure
# ----------------------
# Late in training, many tokens are easy, and p at the label is something like 1 − 10⁻⁹. A float
# rounds that to 1, so ``-log(p)`` and ``p - 1`` both come out as exactly zero. The information was
# never in p. It is in the *other* tokens' probabilities, which add up to 1 − p and are small,
# precise floats. So the first pass leaves the labelled logit out, and ``Outcome`` works from the
# sum of the rest.
#
# In the table, the labelled logit leads the only other one by more and more. The plain formula is
# wrong in its second digit at a lead of 15, and gives zero from 20 on, while ours keeps every digit
# shown.
#
# .. kernel:: cross_entropy/outcome.cuh
#    :folded:

leads = np.array([5, 10, 15, 20, 40])
logits = np.stack([leads, 0 * leads], axis=1).astype("float32")  # the label leads one other token
ours, _ = cross_entropy.best(kb.xp.asarray(logits), kb.xp.zeros(len(leads), "int32"))
plain = np.log(np.exp(logits - logits[:, :1]).sum(axis=1))
exact = np.log1p(np.exp(-leads.astype("float64")))
columns = ([f"{loss:.4e}" for loss in each] for each in (exact, plain, kb.to_host(ours)))
kb.table(["lead", "true loss", "log of the sum", "ours"], [*zip(leads, *columns, strict=True)])
kb.check(ours, exact, scale=0)

# %%
# A label that is wrong
# ---------------------
# A label past the end of the vocabulary would have the kernel read another row's logit, and return
# a plausible loss. But the labels are on the device, and to fetch and check them before each launch
# would leave the GPU idle meanwhile.
#
# So the kernel is made safe on any label, and is launched at once. Just ahead of it goes one small
# block that looks at the labels, and stores its verdict straight into :term:`pinned memory`. The
# host waits only for that verdict, while the GPU works on, and raises the error if there is one.
# When a large call is repeated, ``best`` puts the small block on a second
# :lesson:`stream <streams/concurrency>`, so that the kernel does not wait for it.
#
# In a :term:`graph`'s replay there is no host to raise an error, so the kernel also fills a wrong
# label's row with NaN, which no training run can overlook.
#
# .. kernel:: cross_entropy/screen_labels.cu
#    :launch: none
#    :folded:

try:
    cross_entropy.best(kb.xp.asarray(logits), kb.xp.asarray([0, 1, -100, 2, 0]))
except ValueError as error:
    print(error)

# %%
# What to remember
# ----------------
# - When two results share their work, find them together, and store nothing in between.
# - To keep more on chip, keep the narrow input and compute again.
# - Several small blocks on an SM fill one another's pauses.
# - Find a small number from the small things that make it up, and not as a difference from 1.
#
# Try this
# --------
# To edit a kernel, first run ``kernelbook copy transformers/cross_entropy``, which puts this script
# and its kernels in the current folder.
#
# - Set half of the labels to −100. Predict the change in the sectors, and in the time.
# - Set ``LOADS`` to 2 in ``kernels/cross_entropy/row_share.cuh``. Which step suffers most, and why?
# - Compare the steps with float32 logits. At what vocabulary does ``in_shared`` now give up?
#
# Sources
# -------
# - llm.c's `fused_classifier.cuh
#   <https://github.com/karpathy/llm.c/blob/master/llmc/fused_classifier.cuh>`__: the loss and its
#   gradient in one kernel, as in our second step.
# - Liger Kernel's `cross_entropy.py
#   <https://github.com/linkedin/Liger-Kernel/blob/main/src/liger_kernel/ops/cross_entropy.py>`__:
#   the same in Triton, with the gradient written over the logits, and a separate sum of the other
#   tokens.
