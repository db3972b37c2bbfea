"""
Why does generating one token need its own attention kernel?
============================================================

A language model writes one token at a time, which is called *decoding*. Each new token has one
query for each head, and must attend to every token before it. Those tokens' keys and values never
change, so they are kept in a :term:`KV cache`, and each step appends one more of each.

The formula is that of :lesson:`transformers/attention`, but the job is quite different. There,
thousands of queries shared every key, and arithmetic was the limit. Here a handful of queries meet
a cache of hundreds of megabytes. This lesson makes a kernel that reads that cache once, with the
whole GPU, and then lets the cache lie in scattered pages.

Keywords: Decoding; KV cache; Flash-Decoding; paged attention; grouped-query attention; MQA
"""

# %%
# Predict
# -------
# We take one layer of a model shaped like Llama-3-8B, with one long conversation. It has 32 heads
# of queries but only 8 of keys and values, so each key head serves a *group* of four. That is
# :term:`grouped-query attention`, and its purpose is to shrink the cache.
#
# Each two-byte number in the cache takes part in one multiply-add for each query of its group. That
# is 4 operations a byte, where tensor cores need a hundred or more to be kept busy. So the speed to
# measure is the cache's size over the time, and its limit is the memory's bandwidth.
#
# The steps belong to the same family as those of :lesson:`transformers/attention` and
# :lesson:`transformers/attention_hopper`, so their numbers go on from those 13. But this is another
# problem, and the climb starts again from the bottom.

import numpy as np

import kernelbook as kb
from kernelbook.kernels import attention

HEADS, KEY_HEADS, SIZE = 32, 8, 128


def inputs(queries=1):
    keys = kb.size(gpu=65536, sim=512, memory=lambda keys: 40 * keys * KEY_HEADS * SIZE)
    key_heads = kb.size(gpu=KEY_HEADS, sim=1)
    heads = key_heads * HEADS // KEY_HEADS
    return attention.FAMILY.inputs(1, heads, queries, SIZE, True, keys, key_heads)


def cache_bytes(q, k, v, causal):
    return k.nbytes + v.nbytes


problem = attention.FAMILY.problem | {"flops": None, "bytes_moved": cache_bytes}

# %%
# 14. A block for each head
# -------------------------
# With one query there is no tile of queries to make, so a block shares out the *keys*. A key is 256
# bytes, which a team of 16 lanes reads in one coalesced access. The team adds up the dot product
# with shuffles, and each lane then adds its eight columns of the value to its accumulators. Each
# team runs its own online softmax, with a running maximum and a running sum.
#
# The same kernel serves the first three steps, and only its launch changes. For now, take ``ROWS``
# to be 1, the loop over ``tile`` to visit all the keys, and ``place_of`` to be a key's
# number in the cache.
#
# .. kernel:: attention/walk_keys.cu
#    :launch: block_per_head
#
# .. ladder-step:: attention/block_per_head attention/walk_keys.cu
#
# At the end the teams' results must be combined. Each has weighted its values relative to its *own*
# maximum, so they cannot simply be added. Say that one team saw the scores 1 and 3, with the values
# 10 and 20, and another saw the score 5, with the value 40. The kernel works in powers of two, so
# with a scale of 1 a weight is 2 to the power of the score less the maximum. ``sum`` adds up the
# weights, and ``acc`` the weighted values:
#
# .. code-block:: text
#
#                       max   sum             acc
#    first team          3    ¼ + 1 = 1.25    ¼·10 + 1·20 = 22.5
#    second team         5    1               40
#    first, times 2³⁻⁵   5    0.3125          5.625
#    merged              5    1.3125          45.625          output: 45.625 / 1.3125 = 34.76
#
# One pass over all three keys gives the weights ¹⁄₁₆, ¼ and 1, and the same answer. A merged result
# has the form of its parts, so it can be merged again, in any order.
#
# .. kernel:: attention/partial.cuh
#
# The helpers in ``fragments.cuh`` and ``shape.cuh`` are shown in :lesson:`transformers/attention`,
# and ``warp_sum`` in :lesson:`reductions/sum`.
#
# 15. Split the keys between blocks
# ---------------------------------
# There are 32 heads, and so 32 blocks, each with at most 16 KB of loads in flight. Most of a large
# GPU is idle. A batch of many conversations would fill it, but long conversations are just the ones
# of which few fit in memory.
#
# What merges teams can merge blocks. Deal the tiles of keys out into *splits*, as many as it takes
# to fill the GPU, and give each split a block. The blocks write their partial results to a
# workspace, and a second launch merges them. This is known as *Flash-Decoding*, and it is to
# attention what :term:`split-K` is to a matrix product.
#
# .. figure:: /pictures/decoding_splits.svg
#    :alt: Four blocks take the tiles of keys and values in turn, and write a maximum, a sum and an
#       accumulator. A second kernel merges the four.
#
#    A partial result is about as large as one key and its value, whatever the length of its split.
#
# ``Task`` works out a block's share from its number. Splits have a cost, so ``_splits`` makes none
# of a short cache, or of a batch that fills the GPU by itself.
#
# .. kernel:: attention/decoding.cuh
#    :launch: _splits
#
# .. kernel:: attention/merge_splits.cu
#    :launch: launch
#
# The workspace belongs to these two launches. From Hopper on the second is a *dependent launch*:
# its blocks are set up while the first kernel runs, and wait for it in
# ``wait_for_previous_kernel``.
#
# .. kernel:: common/dependent.cuh
#    :folded:
#
# .. ladder-step:: attention/block_per_split attention/walk_keys.cu
#
# 16. Let a group share each read
# -------------------------------
# The four heads of a group read the same keys, in four different blocks. The L2 cache may save
# some of the trips to memory, but every byte is still loaded and converted four times. So give a
# block all the queries of a group, as ``ROWS`` rows, up to the eight that its registers can hold. A
# key is then loaded into registers once, and used for each row. There are a quarter as many blocks
# for each split, so the launcher makes more splits.
#
# .. ladder-step:: attention/grouped_heads attention/walk_keys.cu
#
# 17. Tensor cores, and copies that run ahead
# -------------------------------------------
# Two things still hold the kernel back. A warp takes two keys at a time, and spends over a hundred
# instructions on them, in converting, multiplying and shuffling. And while a warp computes, it has
# no loads in flight.
#
# A group's rows times a tile of keys is a matrix product, so tensor cores can do it, as in
# :lesson:`transformers/attention`. ``mma`` takes 16 rows and we have 4, so three quarters of its
# work is on zeros. That does not matter. The point is that one instruction deals with 256 bytes of
# keys.
#
# The loads become ``cp.async`` copies into a ring of three stages, as in
# :lesson:`memory/async_copy`. Two tiles are always on their way while the third is used. One
# barrier for each tile says both that it has landed and that the stage before it is free. In the
# earlier lesson the warps had different queries and shared the keys. Here there are too few queries
# for that, so each warp takes 16 of a tile's keys, and the warps merge at the end as the teams did.
#
# .. kernel:: attention/split_keys.cu
#    :launch: _on_tensor_cores
#
# .. ladder-step:: attention/split_keys
#
# .. kernel:: attention/warp_tile.cuh
#    :function: WarpTile::multiply
#    :folded:
#
# .. kernel:: common/swizzle.cuh
#    :folded:
#
# .. kernel:: common/mma.cuh
#    :folded:
#
# .. kernel:: common/async_copy.cuh
#    :folded:
#
# ``attention.best`` takes this step when there are few queries. A T4 has neither ``cp.async`` nor
# this ``mma``, so there ``split_keys`` launches the kernel of step 16.

steps = attention.FAMILY.select("block_per_head", "block_per_split", "grouped_heads", "split_keys")
kb.compare(
    steps,
    inputs,
    title="One new token",
    counters=["global_load_sectors", "warp_instructions", "launches"],
    **problem,
)

# %%
# Splitting is the largest gain, though it removes no work at all. Sharing a group's reads cuts the
# sectors to about a quarter, but gains far less than four times. The L2 cache was already serving
# many of the repeats, and most of the instructions remain. The tensor cores remove most of those,
# and reach over four fifths of the limit on an H100. The rest is mostly the fixed time that it
# takes to start, to drain and to merge. That counts for less as the cache grows:
# ``attention_decode`` on the :doc:`scoreboard </reference/scoreboard>` reads four times as much,
# and comes nearer.
#
# More queries are nearly free
# ----------------------------
# In *speculative decoding* a small model guesses the next few tokens, and the large one checks them
# all in one step. Each guess is one more query for each head, under a causal mask. The cache is the
# same, so a kernel that is bound by memory should take no longer.

kb.sweep(
    attention.FAMILY.select("grouped_heads", "split_keys"),
    inputs,
    values=kb.size(gpu=[1, 2, 4, 8, 16], sim=[1, 2, 4]),
    label="queries for each head",
    title="Several new tokens",
    counter="warp_instructions",
    **problem,
)

# %%
# On CUDA cores the speed falls at once, and from two queries on each doubling nearly halves it. On
# tensor cores the first four queries only fill rows that were zeros, and even sixteen take only
# about a tenth longer than one.
#
# Pages
# -----
# A server holds many conversations, and does not know how long each will grow. Reserving the
# longest allowed for every one would waste most of the memory. So the cache is cut into *pages* of
# a few tokens, which a conversation takes from a common pool as it needs them. A *page table* lists
# each conversation's pages in order. This is :term:`paged attention`.
#
# .. figure:: /pictures/decoding_pages.svg
#    :alt: A page table with rows for three sequences, and a pool of eight pages in which their
#       tokens lie out of order. Only the last page of a sequence is partly empty.
#
#    A sequence wastes less than one page.
#
# The kernel is ready for this, since it finds each key through ``page_of`` and ``place_of``. An
# ordinary cache is just the case of one large page for each sequence. The last page's unused slots
# may hold anything, even NaN, which a weight of zero would not hide. They are never read: their
# copies fill shared memory with zeros instead.
#
# Lengths now differ, so equal numbers of splits would leave a few blocks with most of the work. And
# the lengths are in device memory, where a :term:`CUDA graph` can find new ones at each replay. So
# a small first launch shares out the splits.
#
# .. kernel:: attention/plan_splits.cu
#    :launch: none
#
# .. kernel:: attention/split.cuh
#    :folded:
#
# Here 16 conversations, from empty to long, have their pages shuffled all over the pool. We check
# the longest against its own keys, gathered back into order. ``validate=False`` leaves out the
# check of the table, so that only the attention is timed.

SEQUENCES = 16
longest = kb.size(gpu=8192, sim=256, memory=lambda keys: 16 * SEQUENCES * keys * KEY_HEADS * SIZE)
key_heads = kb.size(gpu=KEY_HEADS, sim=1)
q, k, v, _ = attention.FAMILY.inputs(SEQUENCES, 4 * key_heads, 1, SIZE, False, longest, key_heads)
lengths = np.linspace(0, longest, SEQUENCES).astype("int32")

rows = []
for page_size in 1, 16, 256:
    pools = [x.reshape(-1, key_heads, page_size, SIZE) for x in (k, v)]
    order = np.random.default_rng(0).permutation(len(pools[0])).reshape(SEQUENCES, -1)
    args = q, *pools, kb.xp.asarray(order, "int32"), kb.xp.asarray(lengths)
    out = attention.paged(*args)
    gathered = [x[args[3][-1]].swapaxes(0, 1).reshape(1, key_heads, -1, SIZE) for x in pools]
    attention.FAMILY.check(out[-1:], q[-1:], *gathered)

    rows.append([page_size, int((-lengths % page_size).sum()), "needs a GPU"])
    if kb.current_device().is_gpu:
        timing = kb.measure(lambda args=args: attention.paged(*args, validate=False))
        rows[-1][-1] = round(int(lengths.sum()) * 4 * key_heads * SIZE / timing.us / 1000)

kb.table(["tokens in a page", "slots wasted", "GB/s"], rows)

# %%
# The size of a page hardly matters. Even a page of one token holds whole cache lines, so no byte is
# fetched in vain, and a table's entry is four bytes for hundreds of bytes of keys. These
# conversations hold about as many tokens as the single long one did, and are read about a tenth
# more slowly. That is the price of the table, the uneven lengths and the extra launch together.
#
# What to remember
# ----------------
# - Decoding is bound by reading the cache. Count bytes, not operations.
# - A maximum, a sum and an accumulator are all that a part of the keys has to report, and any two
#   reports can be merged. So the keys can be shared among lanes, warps and blocks alike.
# - Put every query that needs a key in the block that loads it.
# - Tensor cores pay even when they are mostly idle, because they take so few instructions.
#
# Try this
# --------
# To edit a kernel, first run ``kernelbook copy transformers/decoding``, which puts this script and
# its kernels in the current folder.
#
# - Use a batch of 32 sequences, each a thirty-second as long. Which step stops mattering?
# - Set ``KEY_HEADS`` to 32, and then to 1. Predict the last step's time in each case.
# - In ``kernels/attention/partial.cuh``, make ``mine`` and ``theirs`` both 1. The check fails. What
#   would have to be true of the scores for it to pass?
#
# Sources
# -------
# - Tri Dao, Daniel Haziza, Francisco Massa and Grigory Sizov, `Flash-Decoding for long-context
#   inference <https://pytorch.org/blog/flash-decoding/>`__: splitting over the keys, and merging.
# - Woosuk Kwon and others, `Efficient Memory Management for Large Language Model Serving with
#   PagedAttention <https://arxiv.org/abs/2309.06180>`__: the cache in pages, which it calls blocks.
