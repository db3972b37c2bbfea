"""
How do you multiply fast at the shapes that models have?
========================================================

The kernel of :lesson:`tensor_cores/hopper` beats cuBLAS on large squares, but a language model
hardly ever multiplies those. A linear layer takes m tokens of k numbers each, and multiplies them
by a fixed matrix of weights:

.. code-block:: text

        A: the tokens          B: the weights             C
          m × k          ×        k × n          =      m × n
     m is 1, or 8,192,      the same every time,
     or anything between    and often tens of MB

While the model writes, m is the number of conversations, and may be 1. While it reads a prompt, m
is that prompt's length. So the tile that suited 4,096³ may be nearly empty, or there may be too
few tiles to go round, or a few too many. This lesson adds a step for each of those troubles, and
then a cost model that chooses among them. Ask of each shape: **how many multiprocessors are
working, and how much of their work is wanted?**

The speeds need an H100 or an H200. Anywhere else the simulator checks the same steps on small
matrices; with another GPU, choose it by setting ``KERNELBOOK_BACKEND=sim``.

Keywords: GEMM at a model's shapes; split-K; wave quantization; skinny GEMM
"""

import kernelbook as kb
from kernelbook.kernels.common.hopper_choice import Shape, choose
from kernelbook.kernels.hgemm import FAMILY

kb.require(arch="90a")

on_gpu = kb.current_device().is_gpu
if on_gpu:
    # cuBLAS would add its partial sums in 16 bits, and fail our check, so forbid that.
    DISALLOW_REDUCED_PRECISION_REDUCTION = 16
    cuda = kb.xp.cuda
    cuda.cublas.setMathMode(cuda.device.get_cublas_handle(), DISALLOW_REDUCED_PRECISION_REDUCTION)

width = kb.size(gpu=4096, sim=256, memory=lambda n: 40 * n * n)


def layer(tokens, outputs=width):
    """A layer stores its weights n × k, so B is a transposed view, which is K-major."""
    return FAMILY.inputs(tokens, outputs, width, kb.bfloat16, transposed=True)


def by_tokens(steps, values, title):
    kb.sweep(
        FAMILY.select(*steps),
        layer,
        values=values,
        label="tokens",
        title=title,
        library=FAMILY.library,
        limit=False,
        counter="warp_instructions",
        log="",
        **FAMILY.problem,
    )


# %%
# The worked examples use the sizes of Llama-3-8B, whose tokens have k = 4,096 numbers, on an H100
# with 132 multiprocessors.
#
# Each weight takes two bytes to fetch, and gives two operations for each token. So the
# :term:`arithmetic intensity` is simply m, and an H100 needs about 300 to keep its tensor cores
# busy. With fewer tokens than that, the job is to read the weights at the speed of memory, which
# takes most of the multiprocessors. With more, it is to waste no products.
#
# 17. Split k within a cluster
# ----------------------------
# The layer that makes Llama's keys has n = 1,024. With 64 tokens, C is only sixteen tiles of
# 64 × 64, and sixteen multiprocessors cannot pull in 8 MB of weights quickly. Step 16 splits k to
# make more blocks. But memory could deliver these weights in under 3 µs, and beside that its
# second launch and its round trip for the partial sums are large.
#
# Blocks in a :term:`cluster` can write to one another's shared memory. So let the blocks that split
# a tile be one cluster, and the partial sums need never leave the chip. Who should add them? If one
# block took them all, the others' work would queue at its door. Instead deal out the tile's warps:
# of S blocks, number w % S *owns* the 16 rows that warp w holds.
#
# .. figure:: /pictures/shapes_cluster_sum.svg
#    :alt: Two blocks each hold accumulators for the same four strips of a tile. Warps 1 and 3 of
#          block 0 send theirs to inboxes in block 1, and warps 0 and 2 of block 1 send to block 0.
#
#    A tile split in two. Sums have the colour of the block that made them.
#
# Follow warp 1 in that picture. In each block it ends the mainloop with 16 × 64 accumulators, which
# is 32 to a lane, and 4 KB in all.
#
# 1. At its start, block 1 sets up an *inbox* for the warp: 4 KB of shared memory, and an
#    :term:`mbarrier` that expects that many bytes.
# 2. In block 0 the warp sends its accumulators there with ``st.async``, 16 bytes to a lane at a
#    time. Like TMA, that instruction credits the bytes to a barrier as they land. The warp has
#    nothing more to do, and returns.
# 3. In block 1 the warp waits at that barrier, and adds the inbox to its own accumulators. Lane 5
#    reads just what lane 5 sent, so nobody needs to know which elements of C those are.
# 4. It now holds the whole sum, and rounds and stores it as if k had never been split.
#
# Sending is better than fetching for the sake of lifetimes. A block that others fetched from would
# have to wait until they had finished. A block that is sent to must stay only until its own inboxes
# are full, which it was going to wait for anyway. The one thing left to ensure is that an inbox
# exists before anyone sends to it. That takes the cluster's barrier, in two halves: every thread
# arrives at the start, and waits only after the mainloop, when the wait is long over.
#
# .. kernel:: common/cluster_sum.cuh
#
# The whole kernel lasts a few microseconds, so a fraction of one matters.
#
# - **The start.** The first slice has the longest wait, for its tensor maps must come from memory
#   too. So the producer sets up only that slice's barrier, and asks for the slice at once, while a
#   consumer sets up the other barriers.
# - **The order.** Consecutive blocks run on neighbouring multiprocessors, and the path from those
#   to the L2 cache merges reads of the same bytes. Sixteen tiles in a row need one strip of A and
#   16 of B, and in a square only four of each. So ``own_tile`` walks C four rows of tiles at a
#   time.
# - **The edge.** Reads merge only while their blocks keep in step. TMA is slow to load a tile that
#   hangs over the end of A, so its block would fall behind. The last row of tiles therefore moves
#   up until it fits. With 100 tokens, tiles of 64 start at rows 0 and 36, and the first stores only
#   its upper 36 rows.
# - **The end.** The tile leaves its staging buffer by ordinary 16-byte stores, because TMA would
#   need a third map and has no next tile to hide behind.
#
# And weights that are read only once are marked *evict first*, so that they do not push everything
# else out of the L2 cache. That saves most when the cache holds data still to be written back, as
# it does after the flush that comes before each of our timings.
#
# .. kernel:: hgemm/cluster_split.cu
#
# .. ladder-step:: hgemm/cluster_split

kb.compare(
    FAMILY.select("deferred_store", "split_k", "cluster_split"),
    lambda: layer(64, width // 4),
    title="64 tokens through a narrow layer",
    library=FAMILY.library,
    limit=False,
    counters=[] if on_gpu else ["global_store_sectors"],
    **FAMILY.problem,
)

# %%
# With so few tokens, all of these are far from the tensor cores' limit. Step 15 has four tiles, and
# is several times slower than the rest. Step 17 stores nothing but C, and its one launch beats step
# 16's two, and cuBLAS as well. Even so, about half of its time is the fixed cost of starting and
# timing any kernel. (The simulator's count of stores leaves out TMA's.)
#
# A cluster has at most eight blocks, so a tiny result of a very long sum is still step 16's job.
# And a cluster must lie within one of the GPU's groups of multiprocessors, which leaves some over:
# our H100 has room for 66 clusters of two, but only 30 of four.
#
# 18. Swap the operands
# ---------------------
# A ``wgmma`` always has 64 rows, but its width can be any multiple of 8. We have been giving the
# rigid side to the tokens, whose number is arbitrary, and the flexible side to the weights, whose
# sizes are round. So turn the product over. Since Cᵀ = Bᵀ Aᵀ, the weights can be the first operand
# and the tokens the second.
#
# .. figure:: /pictures/shapes_swap.svg
#    :alt: On the left, 130 tokens take three tiles of 64 rows, the last nearly empty. On the right
#          they take one tile that is 144 wide.
#
#    The same 130 tokens and 64 columns of weights. Grey is work that nobody wants.
#
# Nothing is transposed in memory. Both operands are already K-major, so the launcher only exchanges
# the two tensor maps, and m with n. The accumulators then hold a tile of Cᵀ, and the epilogue turns
# it back for nothing: ``stmatrix`` can transpose each 8 × 8 fragment on its way into the staging
# buffer. The kernel is step 17's, with ``SWAP`` set.
#
# .. kernel:: common/epilogue.cuh
#    :folded:
#
# .. kernel:: hgemm/cluster_split.cu
#    :launch: swapped
#    :folded:
#
# .. ladder-step:: hgemm/swapped hgemm/cluster_split.cu
#
# With n = 4,096 there are 64 strips of weights. At 130 tokens step 17 makes 3 × 64 = 192 tiles,
# which is two waves, and reads each weight three times. Step 18 makes 64 tiles, splits each in two,
# and reads each weight once. Predict little gain at a few tokens, where memory is the limit and the
# empty rows cost only products that there was time for.

by_tokens(
    ["cluster_split", "swapped"],
    kb.size(gpu=[1, 32, 64, 130, 200], sim=[1, 70]),
    "Few tokens",
)

# %%
# Step 18's speed grows almost in proportion to the tokens, which is to say that the time hardly
# changes: it is the time to read the weights. The two steps are close up to 64 tokens. Beyond 128
# step 17 pays for its second wave, and step 18 does not. Step 18 leads cuBLAS by only a few
# microseconds, which is about what the *evict first* hint saves :doc:`after our flush
# </reference/method>`.
#
# 19. Fit the tile to the waves
# -----------------------------
# With many tokens the tensor cores are the limit, and the loss is :term:`wave quantization`. Take
# 1,100 tokens. Swapped tiles of 128 × 256 number 32 × 5 = 160, so a second wave runs for the sake
# of 28 of them. A wave takes a time in proportion to the tile's width, so this costs 2 × 256 = 512.
# At a width of 144 there are 32 × 8 = 256 tiles. That is two waves too, and costs 2 × 144 = 288.
#
# .. figure:: /pictures/shapes_waves.svg
#    :alt: With wide tiles the second of two long waves is mostly idle. With narrower tiles both
#          waves are nearly full, and each is shorter.
#
#    1,100 tokens through a layer of 4,096 × 4,096.
#
# So try each width, and take the least waves × width. A narrow tile reads more for each product,
# which the launcher allows for by adding 16 to the width. The kernel is step 15's. If the width is
# no multiple of 64, TMA's boxes are cut to fit, and the warp stores the last, narrow subtile
# itself.
#
# .. kernel:: hgemm/deferred_store.cu
#    :launch: fitted_tile
#    :folded:
#
# .. ladder-step:: hgemm/fitted_tile hgemm/deferred_store.cu

by_tokens(
    ["deferred_store", "fitted_tile", "best"],
    kb.size(gpu=[512, 800, 1024, 1100, 1536, 2048], sim=[130]),
    "Many tokens",
)

# %%
# The fixed tile draws a sawtooth. It is fast at 1,024 and 2,048, where its waves happen to be full,
# and it drops as soon as one more row of tiles is needed. The fitted tile fills in much of that
# drop. ``best`` can vary the height too, and use step 17's kernel when one wave will do. That puts
# it ahead of cuBLAS below 1,024 tokens, and about level from there on. It goes by an estimate,
# which can be a little out.
#
# :term:`Stream-K <stream-K>`, in :lesson:`gemm/sgemm`, is the other cure. It needs only one kernel
# where this needs one for each width. But it pays for partial sums, and those weigh far more beside
# tensor cores than beside ordinary ones.
#
# Choosing
# --------
# ``hgemm.best`` has a list of these kernels at various tiles, swapped or not, and split or not.
# Timing them all for each new shape would take longer than the product, so it estimates. Three
# things can hold a mainloop back: the busiest multiprocessor's own work, the traffic from the L2
# cache, and the traffic from memory. The estimate is a little more than the greatest of the three,
# plus the fixed costs, and only the winner is compiled. The model is the function ``microseconds``
# in ``kernels/common/hopper_choice.py``. Here is what it chooses for the square layer on an H100.

rows = []
for tokens in 1, 64, 200, 512, 1100, 8192:
    shape = Shape(tokens, 4096, slices=64, fewest_splits=1, k_major=True, sm_count=132)
    kernel, tiling, splits, _ = choose(shape)
    rows.append(
        [tokens, kernel, f"{tiling.BM}×{tiling.BN}", "yes" if tiling.SWAP else "no", splits]
    )
kb.table(["tokens", "kernel", "tile", "swapped", "splits"], rows)

# %%
# A swapped tile is listed as the kernel sees it, with the tokens along its second side. Every
# choice but the last is a single wave. At 1,100 tokens, for example, tiles of 192 × 192 number
# 6 × 22 = 132, one for each multiprocessor.
#
# :doc:`The scoreboard </reference/scoreboard>` shows how those choices fare on every product of
# GPT-2 and Llama-3-8B, and ``kernelbook bench --models`` measures that on your own card.
#
# What to remember
# ----------------
# - The number of tokens is the arithmetic intensity. With few, a product is a read of the weights.
# - Blocks in a cluster can add up a split sum on the chip. Send the parts, rather than fetch them.
# - Give the awkward size to the side of the instruction that can be fitted to it.
# - Time goes by whole waves, so a smaller tile that fills them beats a better tile that does not.
# - No one kernel is fast at every shape. A library is many kernels, and a way to choose.
#
# Try this
# --------
# To edit a kernel or a launcher, first run ``kernelbook copy tensor_cores/model_shapes``, which
# puts this script and its kernels in the current folder.
#
# - Delete ``wait_for_cluster`` from ``kernels/common/cluster_sum.cuh``, and run with
#   ``KERNELBOOK_BACKEND=sim``. Why would a GPU almost never show this mistake?
# - In ``kernels/hgemm/__init__.py``, let ``cluster_split`` use eight blocks in place of four. That
#   makes 16 clusters of eight. Do they all fit at once?
# - Make ``_reads_b_once`` in ``kernels/common/hopper.py`` return ``False``. Which sizes notice?
# - Work out the best width for 1,300 tokens by hand, and then add that size to the last chart.
#
# Sources
# -------
# - NVIDIA's `Matrix Multiplication Background
#   <https://docs.nvidia.com/deeplearning/performance/pdf/Matrix-Multiplication-Background-User-Guide.pdf>`__
#   covers the bounds of memory and arithmetic, and tile and wave quantization.
# - TensorRT-LLM's `swapAB kernel <https://github.com/NVIDIA/TensorRT-LLM/pull/4430>`__ makes step
#   18's exchange for small batches.
