"""
How many times must softmax read its input?
===========================================

Softmax turns a row of scores into probabilities: ``exp(x) / sum(exp(x))``. It ends every classifier
and sits inside every attention layer. No output is known until the whole row has been seen, and
the safe formula needs the row's maximum before that, so the plain way makes three passes:

.. code-block:: text

   pass 1   m = max(x)               read
   pass 2   s = sum(exp(x - m))      read
   pass 3   y = exp(x - m) / s       read and write

That is four trips through memory, where a copy makes two. This lesson gets down to three with
algebra and to two with registers, and then does the same for very long rows and for columns.

Keywords: Softmax; online softmax
"""

# %%
# Why subtract the maximum?
# -------------------------
# ``exp`` overflows a float32 just above 88. Subtracting one number from the whole row cancels out
# of the ratio, and if that number is the maximum, the largest term is exactly 1. Nothing can
# overflow, and the sum cannot be zero.

import numpy as np

import kernelbook as kb
from kernelbook.kernels import softmax

row = np.float32([1000, 1000, -np.inf])  # attention masks an entry by setting it to -inf
with np.errstate(all="ignore"):
    print("as defined:      ", np.exp(row) / np.exp(row).sum())
print("less the maximum:", kb.to_host(softmax.best(kb.xp.asarray(row))))

# %%
# A check that can fail
# ---------------------
# Softmax kernels are often tested with an absolute tolerance such as 0.01. But a row of 1024
# probabilities averages 0.001. Here is that test, applied to a kernel that writes only zeros.

expected = softmax.FAMILY.reference(np.random.default_rng(0).random((64, 1024)))
zeros = np.zeros(expected.shape, "float32")
print("All zeros pass with atol=0.01:", np.allclose(zeros, expected, atol=0.01))
try:
    kb.check(zeros, expected)
except AssertionError as error:
    print("kb.check:", str(error).replace(". ", ".\n"))
else:
    raise AssertionError("zeros should not pass")

# %%
# A tolerance has to follow the size of the answer. The comparisons below hold every probability to
# a few parts in a million of its own value. Their speeds count the two trips that are needed, so a
# step that makes four can reach only half of the limit, unless a cache helps it.

FLOATS = kb.size(gpu=2**26, memory=lambda floats: 52 * floats)


def compare(names, title, gpu, sim, axis=-1, counters=("global_load_sectors", "launches")):
    kb.compare(
        softmax.FAMILY.select(*names),
        lambda: softmax.FAMILY.inputs(*kb.size(gpu=gpu, sim=sim), axis),
        title=title,
        counters=counters,
        **softmax.FAMILY.problem | {"tolerance": {"scale": 0}},
    )


# %%
# 1. A long vector in three kernels
# ---------------------------------
# One long vector needs the whole GPU, so each pass is :lesson:`a reduction <reductions/sum>` across
# blocks, and the end of each launch is the barrier before the next pass.
#
# .. kernel:: softmax/three_kernels.cu
#
# .. ladder-step:: softmax/three_kernels
#
# 2. A warp for each row
# ----------------------
# More often there are thousands of rows, each a few thousand long. Then a row can belong to one
# warp, and the three passes can be in one kernel. ``warp_max``, ``block_sum``, ``block_reduce`` and
# their like are all in the ``warp.cuh`` of :lesson:`reductions/sum`.
#
# .. kernel:: softmax/warp_per_row.cu
#
# .. ladder-step:: softmax/warp_per_row
#
# 3. A block for each row
# -----------------------
# The second and third passes could come from the cache, if the row were still there. But a large
# GPU runs some eight thousand warps at once, and that many rows of 16 KB are far more than its L2
# cache holds. With eight warps to a row, an eighth as many rows are open. The kernel asks for
# exactly the same sectors, so the simulator's count will not change. The time should.
#
# .. kernel:: softmax/block_per_row.cu
#
# .. ladder-step:: softmax/block_per_row
#
# 4. The maximum and the sum together
# -----------------------------------
# The second pass seems to need the first. But suppose that we have summed ``exp(x - m)`` with the
# greatest m so far, and then meet a greater one, M. Multiplying the sum by ``exp(m - M)`` corrects
# every term at once. This is *online softmax*. The same rule merges any two parts of a row, so the
# pair (maximum, sum) can be reduced like a single number. FlashAttention is built on it.
#
# .. kernel:: softmax/partial.cuh
#
# .. kernel:: softmax/online.cu
#
# .. ladder-step:: softmax/online
#
# 5. Keep the row on the chip
# ---------------------------
# A row of 4096 floats is only 8 for each of 512 threads. They can stay in registers, so that memory
# is read once. Each exponential need be computed only once too, if a thread does not wait to learn
# the row's maximum. It uses its *own* maximum, and corrects the result afterwards with one
# multiplication.
#
# .. figure:: /pictures/softmax_on_chip.svg
#    :alt: Two threads hold 1, 3, 2, 0 and 4, 1, 0, 2. Each exponentiates from its own maximum,
#          their pairs merge into (4, 1.775), and they multiply by 0.207 and 0.563.
#
#    A row of eight in two threads. Only the top and bottom lines touch global memory.
#
# Follow thread 0. Its maximum is 3, so it replaces its four values by ``exp(x - 3)``, which add up
# to 1.553. Thread 1 does the same from 4, and gets 1.203. The online rule merges the two pairs: the
# maximum is 4, and the sum is 1.203 + 1.553 × exp(3 − 4) = 1.775. Thread 0's exponentials are all
# too large by a factor of exp(4 − 3), and they still need dividing by the sum. One factor does
# both, exp(3 − 4) / 1.775 = 0.207, and that is what ``rescale`` returns.
#
# .. kernel:: softmax/on_chip.cu
#
# .. ladder-step:: softmax/on_chip
#
# A ``Slice`` is one thread's share of the row. The threads take turns along it, a ``float4`` each,
# so that a warp's load covers 512 neighbouring bytes. In our row of 4096, thread 0 has columns 0 to
# 3 and 2048 to 2051, and thread 1 has the four after each. Slots past the end of a shorter row are
# filled with −∞, whose exponential adds nothing to the sum.
#
# Registers cannot be indexed at run time, so the number of items must be known to the compiler. It
# is a template argument, and the launcher compiles a variant to suit the row.
#
# .. kernel:: common/row_slice.cuh
#    :folded:
#
# .. kernel:: common/pack.cuh
#    :folded:

ROW_STEPS = ["three_kernels", "warp_per_row", "block_per_row", "online", "on_chip"]
compare(ROW_STEPS, "Softmax of rows", gpu=(FLOATS // 4096, 4096), sim=(8, 4096))

# %%
# The loads fall from three passes to two to one. The times do not simply follow them: on an H100, a
# block for each row asks for as much as a warp did, and is about twice as fast. It passes half of
# the limit, which four trips through memory could not, so the cache must be answering. For the same
# reason the online form gains nothing here: the pass that it saves was already cheap. With one read
# and one write, the last step runs at about the speed of a copy, and there is nothing left to save.
#
# 6. Long rows in two launches
# ----------------------------
# A language model's last softmax runs over its vocabulary, and a row of 131,072 floats is twice the
# size of a multiprocessor's registers. One answer, for any GPU and any length, is to go back to
# several blocks for each row, with the online rule. The first launch leaves a pair for each block,
# and the second merges a row's pairs and reads the row again: three trips.
#
# .. kernel:: softmax/split_rows.cu
#    :folded:
#
# .. ladder-step:: softmax/split_rows
#
# 7. Long rows in a cluster
# -------------------------
# Hopper and later GPUs have a better answer. The blocks of a :lesson:`cluster
# <reductions/cooperative_groups>` run at the same time, and can read one another's shared memory,
# which together is called :term:`distributed shared memory`. Eight blocks of 256 threads, with 64
# floats in each thread, hold exactly our 131,072. The row stays in registers as it did in step 5,
# and all that passes between blocks is one pair of floats each.
#
# .. figure:: /pictures/softmax_cluster.svg
#    :alt: Four blocks each put a pair in shared memory. After a cluster barrier each reads all
#          four, and merges them into (4, 2.851). A second barrier comes before any block exits.
#
#    A cluster of four. The green frame is its distributed shared memory.
#
# Each block first reduces its own threads' pairs, and leaves the result in its shared memory. After
# a barrier across the cluster, every block fetches all four pairs and merges them for itself, which
# is quicker than waiting for one block to do it and send the answer back. Here the maximum is 4,
# and the sum is 1.5 × exp(−1) + 1.2 + 2.0 × exp(−3) + 1.0 = 2.851. A thread whose own maximum was 3
# then multiplies by exp(−1) / 2.851 = 0.129, just as before.
#
# A second barrier is needed, for a less obvious reason. A block's shared memory ends when the block
# does, so none may exit while another has still to read its pair. But nothing else depends on that,
# so the barrier is split in two. A block *arrives* as soon as it has read the others' pairs, stores
# its part of the row, and only then *waits*, in ``leave_cluster``. By that time the others have
# long since arrived. (``cluster.sync()`` is these two built-in functions, one straight after the
# other.)
#
# .. kernel:: common/row_cluster.cuh
#
# The kernel is then ``on_chip`` again, with more threads to the row.
#
# .. kernel:: softmax/cluster.cu
#
# .. ladder-step:: softmax/cluster

LONG_STEPS = ["three_kernels", "split_rows", "cluster"]
compare(LONG_STEPS, "Softmax of long rows", (FLOATS // 131072, 131072), (1, 32768), counters=[])

# %%
# Rows this long defeat the cache, so the order follows the trips: four, three and two. This is
# where the online rule pays. (A GPU without clusters lists the last step as unsupported.)
#
# 8. Columns
# ----------
# Along axis 0, the elements of one softmax lie a whole row apart, and a warp that walked down a
# column would use four bytes of each sector. A row kernel can be used between two transposes, which
# makes six trips; that is what ``on_chip`` does below. It is better to turn the *threads* round, so
# that neighbours work on neighbouring columns and each keeps its own running pair.
#
# .. kernel:: softmax/columns.cu
#
# .. ladder-step:: softmax/columns
#
# The launcher makes ``stride`` a whole number of cache lines where it can. With an odd width and no
# such care, nearly every store of a warp begins and ends in the middle of a sector, and the kernel
# that writes takes about a third longer.
#
# 9. A strip of columns on the chip
# ---------------------------------
# That makes three trips. For two, whole columns must stay in registers, as whole rows did. One
# column alone would waste seven eighths of each sector, so a block or a cluster takes a *strip* of
# at least 32 columns side by side. Each row of such a strip is one 128-byte cache line.
#
# Take a matrix of 8,192 rows. A strip of it is 262,144 floats, which fills a cluster of eight
# blocks, with 1,024 rows in each. A block has 512 threads, laid out 8 ``ACROSS`` and 64 ``DOWN``.
# Each loads a ``float4``, so the block covers 64 rows of the strip at a time, and needs a ``DEPTH``
# of 16 loads to cover its 1,024.
#
# .. figure:: /pictures/softmax_column_strips.svg
#    :alt: A matrix with one strip divided among eight blocks. Block 2 is enlarged: its threads lie
#          eight across and 64 down, and thread 19 has columns 172 to 175 of rows 2050, 2114 and on.
#
#    Which thread holds which floats, for a matrix of 8,192 rows.
#
# Follow thread 19 of block 2, in the cluster that has strip 5. The strip starts at column 5 × 32 =
# 160, and 19 % 8 = 3, so the thread has columns 172 to 175. The block starts at row 2,048, and 19 /
# 8 = 2, so it has rows 2,050, 2,114, and so on down to 3,010. Its ``float4`` holds parts of four
# *different* softmaxes. So it makes four pairs, each from 16 values, where a row kernel made one.
#
# Those pairs must merge with the pairs of threads 3, 11, 27, … 507, which have the same columns,
# and with no others. The :lesson:`sum's tree <reductions/sum>` does just that if it stops early. It
# merges thread t with thread t + 256, then t + 128, and so on down to t + 8. Every distance is a
# multiple of 8, so columns never mix, and threads 0 to 7 end with the block's 32 pairs. The eight
# blocks then merge theirs through distributed shared memory, with the two barriers of step 7.
#
# .. kernel:: softmax/column_strips.cu
#
# .. ladder-step:: softmax/column_strips
#
# 10. Strips shared by any number of blocks
# -----------------------------------------
# Eight blocks is the *portable* limit of a cluster, though an H100 allows sixteen on request.
# That stops step 9 at 8,192 rows, and at 1,024 on a GPU with no clusters. It has a second weakness
# too. A block loads, reduces and stores in turn, and since it fills its multiprocessor's registers,
# no other block is there to keep memory busy while it reduces. The last step mends both, with two
# ideas.
#
# **Blocks exchange their pairs through global memory.** Any blocks that are running together can do
# that, as in :lesson:`the scan <reductions/scan>`, and a :term:`cooperative launch` promises that
# they all are. So the *group* of blocks that shares a strip can be as large as the GPU, and the
# strip can be taller and wider. A ``Handoff`` carries one pair. It puts each of the two floats in a
# 64-bit word together with a status, and ``wait`` reads until both words have the status that it
# expects. A value and its status cannot arrive apart, so no fence is needed.
#
# .. kernel:: common/handoff.cuh
#    :function: Handoff
#
# **Blocks stay, and fetch ahead.** There is one block for each multiprocessor, and it takes strip
# after strip until the matrix is done, which makes this a :term:`persistent kernel`. The strip in
# hand is in registers, so shared memory is free to receive the next one, by :lesson:`asynchronous
# copies <memory/async_copy>`. Memory is then busy during all the merging and waiting.
#
# Take the 8,192 × 8,192 matrix on an H100. A strip is 64 columns wide, so there are 128. A block
# holds a *piece* of 512 rows, which is 128 KiB, so a group needs 16 blocks. The 132 multiprocessors
# have room for 8 groups, and each takes 16 strips in turn.
#
# .. figure:: /pictures/softmax_column_teams.svg
#    :alt: Above, strips are dealt to eight groups in turn, and cut into sixteen pieces. Below, a
#          timeline of two blocks that reduce, publish, wait and store while the next strip arrives.
#
#    Arrows into the handoffs are ``publish``, and arrows out of them are ``wait`` returning.
#
# Each turn of a block's loop has four parts, which are numbered in the listing.
#
# 1. It waits for its piece to arrive, and moves it to registers: 16 ``float4`` loads for each of
#    512 threads. After a barrier, shared memory is free, and it asks for the next strip's piece.
# 2. Each thread exponentiates its four columns. There are 32 threads to a column, and their pairs
#    are merged through shared memory, which leaves 64 pairs, one for each column.
# 3. It publishes those 64, and reads all the 16 × 64 pairs of its group, two to a thread. Thread
#    70, say, waits for column 6 of pieces 1 and 9. ``merge_down`` then combines the eight threads
#    that have column 6, and so on for each column. Every block of the group now knows the same 64
#    results.
# 4. Each thread rescales its registers, and stores them.
#
# The handoffs are reused, which needs care. A reader must not take the last turn's pair for this
# turn's, so the status is the turn's number, counted from 1. And a writer must not overwrite a pair
# that a slow block has yet to read, as piece 0 would in the picture. So there are two sets, used in
# alternate turns. Two are enough: to come back to set 0, a block must have finished the turn
# between, for which it needed a pair from every other block, and they published those only after
# they had finished with set 0.
#
# .. kernel:: softmax/column_teams.cu
#
# .. ladder-step:: softmax/column_teams
#
# The launcher fits all this to the GPU. A card with less shared memory has pieces of 256 rows, so
# with 30 multiprocessors a group can hold 7,680. A step that cannot hold the matrix below is listed
# as unsupported.

COLUMN_STEPS = ["on_chip", "columns", "column_strips", "column_teams"]
height = 8192 if kb.current_device().arch >= 90 else 1024  # the tallest for column_strips
compare(COLUMN_STEPS, "Softmax of columns", (height, FLOATS // height), (256, 64), axis=0)

# %%
# On an H100 the two steps that read once are the fastest, and there is little between them here.
# ``column_teams`` earns its place on taller matrices, and at heights that do not divide well among
# a cluster.
#
# Both fall short of a copy, although their traffic is the least possible. Some of the loss is in
# the pattern: memory is fastest on long runs of addresses, and a kernel that merely copies in
# strips of one cache line is about a tenth slower than a plain copy. The rest is probably waiting,
# since no block can write until the slowest of its group has read. The two pull against each other,
# because a wider strip has longer runs but needs a larger group.
#
# ``softmax.best`` chooses among these steps by the axis, the shape and the GPU.
#
# What to remember
# ----------------
# - Subtract the maximum, and decide what a fully masked row should give.
# - Count the trips through memory. They predict the speed whenever the cache cannot help.
# - A running maximum and a rescaled sum merge in any order, like a plain sum.
# - Give a row to the smallest group of threads whose registers can hold it.
# - A tolerance larger than the answer checks nothing.
#
# Try this
# --------
# To edit a kernel, first run ``kernelbook copy reductions/softmax``, which puts this script and its
# kernels in the current folder.
#
# - Compare the row steps on rows of 128. Which of ``warp_per_row`` and ``block_per_row`` wins now?
# - In ``kernels/softmax/partial.cuh``, start ``most`` at ``-INFINITY``. Find a short row that goes
#   wrong.
# - Suppose that ``column_teams`` had only one set of handoffs. Work out from the picture which
#   block would wait for ever, and for what.
# - Write log-softmax, ``x - m - log(s)``. Why is it more accurate than the log of the output?
#
# Sources
# -------
# - Maxim Milakov and Natalia Gimelshein, `Online normalizer calculation for softmax
#   <https://arxiv.org/abs/1805.02867>`__: the maximum and the sum in one pass.
# - Triton's tutorial `Fused Softmax
#   <https://github.com/triton-lang/triton/blob/main/python/tutorials/02-fused-softmax.py>`__:
#   keeping a row on the chip.
# - `Hopper Tuning Guide <https://docs.nvidia.com/cuda/hopper-tuning-guide/index.html>`__: clusters,
#   distributed shared memory and their limits.
