"""
How does a matrix multiply keep Hopper's tensor cores busy?
===========================================================

In :lesson:`tensor_cores/mma` the threads did all the carrying. They worked out an address for every
16 bytes that entered shared memory, and then loaded every operand again into registers. An H100's
tensor cores are too fast to be fed that way, so Hopper gives both jobs to hardware:

.. code-block:: text

                   TMA                         wgmma                      TMA
   global memory ───────► pipeline stages ────────────► accumulators ───────────► C
                          in shared memory              in registers
                 └────────────── the mainloop ──────────────┘  └─ the epilogue ─┘

The :term:`mainloop` walks along k and adds products to the :term:`accumulators <accumulator>`. The
:term:`epilogue` rounds those and stores them. The hardware does its part of both in the background,
so the threads' task becomes one of scheduling: to ask for each thing early enough, and to know when
a buffer may be used again.

This lesson builds such a kernel in six steps, which end a little ahead of cuBLAS, and a seventh
adapts it to small results of long sums. Ask one question at each step: **when are the tensor cores
idle, and what are they waiting for?**

The speeds need an H100 or an H200, since Blackwell has TMA and clusters too but not ``wgmma``. On
any other machine the simulator runs every step on small matrices, and checks each wait and fence.
With another GPU, choose it by setting ``KERNELBOOK_BACKEND=sim``.

Keywords: Hopper GEMM; TMA; wgmma; mbarrier; warp specialization; tensor map
"""

import kernelbook as kb
from kernelbook.kernels.hgemm import FAMILY, STEPS

kb.require(arch="90a")

on_gpu = kb.current_device().is_gpu
if on_gpu:
    # At some sizes cuBLAS splits k, and by default it then adds the partial sums in 16 bits. That
    # would fail the check that our own steps must pass, so forbid it.
    DISALLOW_REDUCED_PRECISION_REDUCTION = 16
    cuda = kb.xp.cuda
    cuda.cublas.setMathMode(cuda.device.get_cublas_handle(), DISALLOW_REDUCED_PRECISION_REDUCTION)


def square(n):
    return FAMILY.inputs(n, n, n)


def peak_bytes(n):
    return 56 * n * n  # mostly the reference's float64 matrices


side = kb.size(gpu=4096, sim=328, memory=peak_bytes)

# %%
# The worked examples all use that product, of float16 matrices of 4,096 × 4,096, on an H100 with
# 132 multiprocessors.
#
# Three new parts
# ---------------
# **The tensor memory accelerator** (:term:`TMA`) copies a rectangular *box* of a matrix when one
# thread names its corner. It learns the matrix's address, shape and box size from a *tensor map*,
# 128 bytes that the driver encodes on the host. On the way it applies the same XOR swizzle that we
# wrote by hand, and it supplies zeros for whatever lies outside the matrix. So these kernels load
# with no guards at all. Its main demand is that every row starts at a multiple of 16 bytes.
# :func:`kernelbook.tensor_map` makes a map, for a GPU or for the simulator.
#
# **An** :term:`mbarrier` says when the box has arrived. It is a counter in shared memory that waits
# for a number of threads *and* a number of bytes. When it has both, its *phase* ends and it starts
# to count again. Unlike ``__syncthreads``, it stops only the threads that choose to wait for it.
#
# .. kernel:: common/hopper.cuh
#    :folded:
#
# **wgmma** is ``mma.sync`` for a :term:`warpgroup` of four warps. One instruction multiplies
# 64 × 16 by 16 × 256, and reads both operands straight from shared memory, where a 64-bit
# *descriptor* says how to find them. It returns at once. Until the warp has waited for it, the
# operands must not be overwritten and the accumulators must not be read.
#
# .. kernel:: common/wgmma.cuh
#
# The macro ``WGMMA`` only spells out the registers. The number types, ``Output`` and ``Major`` are
# those of :lesson:`tensor_cores/half_gemm`.
#
# .. kernel:: common/wgmma_operands.cuh
#    :folded:
#
# 10. TMA and wgmma
# -----------------
# A block owns 128 × 256 of C. That is 128 accumulators for each thread of two warpgroups, and half
# of the multiprocessor's registers. A slice is 64 deep, so it is six boxes of 8 KB, and a tile
# takes 4,096 / 64 = 64 slices. The room for one slice in shared memory is called a *stage*.
#
# .. code-block:: text
#
#                       ┌──────┬──────┬──────┬──────┐
#                       │ b[0] │ b[1] │ b[2] │ b[3] │    Each box is 64 × 64.
#                       └──────┴──────┴──────┴──────┘
#             ┌──────┐  ┌───────────────────────────┐
#             │ a[0] │  │   warpgroup 0, 64 × 256   │    Each warpgroup takes a slice
#             ├──────┤  ├───────────────────────────┤    in four wgmma.
#             │ a[1] │  │   warpgroup 1, 64 × 256   │
#             └──────┘  └───────────────────────────┘
#
# As in the last lesson, ``T`` holds a kernel's types and sizes, which its launcher chooses. Take
# ``SWAPPED`` to be false and ``B_SPAN`` to be 64 until :lesson:`tensor_cores/model_shapes`.
#
# .. kernel:: common/wgmma_tile.cuh
#
# .. kernel:: hgemm/tma_wgmma.cu
#
# .. ladder-step:: hgemm/tma_wgmma
#
# ``hopper.launch``, in ``kernels/common/hopper.py``, encodes the tensor maps and asks for shared
# memory. ``TileOrder`` turns a block's number into a tile's corner, and step 12 looks inside it.
#
# A slice is 128 × 256 × 64 multiply-adds, and a multiprocessor does 2,048 in a cycle, so **a slice
# takes 1,024 cycles to multiply**. Keep that number in mind. This step does one thing at a time, so
# if a slice takes at least as long again to arrive, predict less than half of the limit.
#
# 11. A producer and its consumers
# --------------------------------
# The tensor cores are waiting for loads, and the cure is a pipeline: four stages of 48 KB fit in
# shared memory. Rather than have every thread keep the pipeline's books, give the roles to
# different warps, which is called :term:`warp specialization`. One *producer* thread asks for
# slices as fast as stages come free. The *consumer* warpgroups multiply them as fast as they land.
# The producer lives in a third warpgroup, whose other threads do nothing.
#
# Each stage has two barriers, one for each direction in which it changes hands.
#
# .. code-block:: text
#
#                  ┌────────────►  full[s]: 48 KB have landed  ─────────────┐
#                  │                                                        ▼
#    producer: acquire stage s, ask TMA               consumers: wgmma, wait, release stage s
#                  ▲                                                        │
#                  └─────────────  empty[s]: all 8 warps have left  ◄───────┘
#
#    time ──►
#    stage 0   ░░ load 0 ░░ ██ 0 ██ ░░ load 4 ░░            ██ 4 ██
#    stage 1   ░░ load 1 ░░         ██ 1 ██ ░░ load 5 ░░            ██ 5 ██
#    stage 2   ░░ load 2 ░░                 ██ 2 ██ ░░ load 6 ░░            ██ 6 ██
#    stage 3   ░░ load 3 ░░                         ██ 3 ██ ░░ load 7 ░░            ██ 7 ██
#
# Follow slice 6. It belongs in stage 6 % 4 = 2, on lap 6 / 4 = 1 of the ring.
#
# 1. The producer waits for phase 0 of ``empty[2]``, which ends when all eight consumer warps have
#    finished with slice 2.
# 2. It tells ``full[2]`` to expect 48 KB, asks for six boxes, and goes straight on to slice 7.
# 3. The consumers, when they get there, wait for phase 1 of ``full[2]`` and start their ``wgmma``.
# 4. They wait, not for those, but for slice 5's, and release stage 1. So the tensor cores always
#    have a slice queued behind the one that they are finishing.
#
# Slice 6 is asked for as slice 3 starts to be multiplied, so it has three slices' time, about 3,000
# cycles, in which to arrive. Nothing in the mainloop stops the whole block, and the products (█)
# follow without a gap.
#
# .. kernel:: common/tma_pipeline.cuh
#
# .. kernel:: hgemm/producer_consumer.cu
#
# .. ladder-step:: hgemm/producer_consumer
#
# 12. Persistent blocks
# ---------------------
# What is left lies between the tiles. A block fills its multiprocessor, so the next cannot start
# until this one has stored its tile and ended, and the next then begins with an empty pipeline. In
# a :term:`persistent kernel` a block stays. It loops over tiles, and its producer is already
# fetching the next tile's slices during the consumers' epilogue.
#
# The tiles in progress at one time are a :term:`wave`. Our 32 × 16 = 512 tiles take four waves on
# 132 multiprocessors, and four waves of 128 are enough. So the launcher starts 128 blocks of four
# tiles each. More would only compete for memory.
#
# .. kernel:: hgemm/persistent.cu
#
# .. ladder-step:: hgemm/persistent
#
# Which tiles make up a wave matters too, because they share their slices through the L2 cache. At
# twice our size, 128 tiles taken row by row are a strip of 512 × 8,192 of C, which needs 8,704 rows
# of A and columns of B. In :term:`grouped tile order`, also called rasterization, they are a square
# of 2,048 × 2,048, which needs 4,096. The same work then asks less than half as much of the memory
# behind the cache. The earlier steps use this order as well.
#
# .. kernel:: common/tile_order.cuh
#    :folded:
#
# 13. Let TMA store
# -----------------
# The tensor cores still stand idle through the epilogue, since the consumers cannot start another
# tile while the last one is in their accumulators. And the epilogue is slow, because the layout
# that suits the tensor cores does not suit memory.
#
# Take one warp, which holds 16 rows of 256 columns. Four lanes share a row, with two numbers each,
# so one store instruction writes 16 bytes in each of eight rows. A :term:`sector` is 32 bytes, so
# that is eight sectors, each half filled. The warp needs 64 such instructions, with an address and
# a guard for each, and it touches every sector twice.
#
# .. figure:: /pictures/hopper_epilogue.svg
#    :alt: Above, a direct store fills half a sector in each of eight rows. Below, a warp's strip of
#          four subtiles passes through two staging buffers, and TMA writes whole rows of C.
#
#    The same accumulators, stored in two ways. Orange is what one instruction writes to C.
#
# The cure is the one that a transpose uses: change the layout in shared memory. Cut the warp's
# strip into four *subtiles* of 16 × 64, whose rows are 128 bytes. ``stmatrix``, which is
# ``ldmatrix`` in reverse, writes a subtile into a :term:`staging buffer` in four instructions. One
# lane then asks TMA to store the buffer, and the warp moves on. Its 64 stores to global memory have
# become 16 to shared memory and four requests, and TMA fills every sector and clips at C's edges.
#
# Why a subtile at a time? A whole tile is 64 KB. The stages take 192 KB of the 227 that a block may
# have, which leaves room for two buffers of 2 KB for each of the eight warps. So a buffer is used
# again, and its life has four steps:
#
# 1. ``wait_for_stores`` waits until TMA has *read* the buffer's last subtile. Subtile 2 thus waits
#    for subtile 0, but nobody waits for the data to reach global memory.
# 2. The warp fills the buffer.
# 3. ``fence_for_async`` makes those writes visible to TMA, which has its own path to shared memory.
# 4. Once every lane has done so, lane 0 starts the store.
#
# .. kernel:: common/epilogue.cuh
#
# .. kernel:: hgemm/async_store.cu
#
# .. ladder-step:: hgemm/async_store
#
# 14. Clusters
# ------------
# The mainloop has no gaps only so long as the L2 cache keeps up. Each of 128 blocks wants 48 KB
# every 1,024 cycles, which is 6 KB in every cycle, and much of it is asked for twice. Two blocks
# whose tiles lie one above the other need different rows of A, but exactly the same 32 KB of B.
#
# A :term:`cluster` is a group of blocks that run at the same time on neighbouring multiprocessors.
# Each can reach the others' shared memory, which is then called :term:`distributed shared memory`.
# TMA can :term:`multicast` into it: read a box once, and deliver it to the same place in every
# block. So pair the blocks, and let each fetch half of B for both.
#
# .. figure:: /pictures/hopper_multicast.svg
#    :alt: Two blocks each fetch their own two boxes of A. Block 0 fetches boxes 0 and 2 of B, and
#          block 1 boxes 1 and 3, and all four arrive in both blocks.
#
#    One slice in a cluster of two. A box has the colour of the block that asked for it.
#
# Follow one slice in block 0. Its producer asks for its own two boxes of A, and multicasts ``b[0]``
# and ``b[2]``. That is 32 KB read from the cache, in place of 48. Yet it tells its ``full`` barrier
# to expect all 48 KB, because block 1's producer is sending it ``b[1]`` and ``b[3]``. A barrier
# counts bytes, whoever asked for them, so the consumers cannot tell the difference.
#
# What does change is that lifetimes cross blocks, in three places.
#
# - **At the start.** A producer's first box lands in its partner's memory, so both blocks' barriers
#   must exist by then. ``init`` therefore waits for the whole cluster.
# - **At each slice.** A producer overwrites a stage in *both* blocks, so both must have finished
#   with it. Every consumer warp arrives at both blocks' ``empty`` barriers, and each of those waits
#   for 16 arrivals in place of 8.
# - **At the end.** A block's shared memory goes when the block does, but its partner may still be
#   about to arrive at a barrier there. So the producer acquires every stage once more, and loads
#   nothing. When that is done, no arrival is still to come.
#
# This producer also spares the memory behind the cache. Our first two waves use the same rows of A.
# The first ends at slice 63, so its last slices are those that the cache is likeliest to hold. A
# sum may be taken in any order, and the second wave takes k backwards, from slice 63.
#
# If the rows of tiles are odd in number, the last has no row below it to pair with. Its tiles are
# paired side by side, and share A in the same way. Each such pair takes its turn beside the tiles
# above it, so that its columns of B need not come from memory again.
#
# .. kernel:: hgemm/multicast.cuh
#
# .. kernel:: hgemm/cluster.cu
#    :folded:
#
# .. ladder-step:: hgemm/cluster
#
# 15. Store during the next tile
# ------------------------------
# One gap remains. The epilogue is short, but the tensor cores still do nothing during it, and every
# multiprocessor reaches it at nearly the same moment. All 128 then store 64 KB at once, so the wait
# for a free staging buffer is at its longest just when it is being paid for.
#
# Now look at what a consumer warp does during the mainloop. It issues four ``wgmma``, and then
# waits for the best part of 1,024 cycles. The warps have time to spare while the tensor cores are
# busy, and the tensor cores while the warps are. So move each tile's epilogue into the *next*
# tile's mainloop.
#
# .. figure:: /pictures/hopper_deferred.svg
#    :alt: Two timelines. In step 14 the tensor cores stop after each tile while four subtiles are
#          stored. In step 15 they stop only for the rounding, and the subtiles are stored at
#          intervals during the next tile.
#
#    Not to scale: a real epilogue is a few per cent of its mainloop.
#
# That takes three decisions.
#
# Where does the finished tile wait?
# ~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~
# It cannot stay in the accumulators, since the next tile's first ``wgmma`` overwrites them. Shared
# memory is full. A second set of accumulators would make 256 registers, and a thread may have only
# 255. But the tile is finished, so it no longer needs float32. Rounded to 16 bits, two to a
# register, a thread's 128 numbers fit in 64. Rounding needs no memory and no waiting, and it is all
# that remains between one tile and the next. The array ``kept`` is those 64 registers, as four
# subtiles of 16.
#
# Where do the registers come from?
# ~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~
# A consumer needs 128 + 64 = 192, and some more for addresses and counters. A multiprocessor has
# 65,536, and a launch shares them equally, in multiples of eight, which gives each of our 384
# threads 168. That is too few for a consumer, and far too many for the producer's warpgroup, in
# which one thread counts and 127 do nothing. Hopper lets a warpgroup hand registers back, with
# ``setmaxnreg``, for another to take.
#
# .. figure:: /pictures/hopper_registers.svg
#    :alt: At launch, three warpgroups have 168 registers a thread. Afterwards the producer has 40,
#          and each consumer has 232: 128 accumulators, 64 for the kept tile, and 40 others.
#
#    Registers for each thread. The total does not change: 3 × 168 = 40 + 2 × 232.
#
# When does each subtile leave?
# ~~~~~~~~~~~~~~~~~~~~~~~~~~~~~
# Storing all four at the start of the next tile would bring back the queue, and a warp that waits
# for a buffer is not issuing ``wgmma``. So spread them out. Four stores cut the mainloop into five
# stretches, and with k = 4,096 the ``interval`` is 4,096 / 5 = 819, or about 13 slices. Here is a
# consumer warp's second tile:
#
# ===================== ==============================================================
# It multiplies tile 1  And then
# ===================== ==============================================================
# slices 0 to 12        stores subtile 0 of tile 0, from ``kept[0]``
# slices 13 to 25       stores subtile 1
# slices 26 to 38       stores subtile 2, through the buffer that subtile 0 used
# slices 39 to 51       stores subtile 3, which leaves ``kept`` free
# slices 52 to 63       waits for the last ``wgmma``, and rounds tile 1 into ``kept``
# ===================== ==============================================================
#
# Two things hide each store. ``consume`` returns with its slice still being multiplied, so
# the warp fills the buffer while the tensor cores work. And the buffer was last used some 26,000
# cycles ago, so TMA has long since read it.
#
# A block's first tile has nothing to store, which is the test ``t != tiles.first``. Its last has no
# mainloop to hide behind, and is stored after the loop. Three of our four epilogues are hidden.
#
# .. kernel:: hgemm/deferred_store.cu
#
# .. ladder-step:: hgemm/deferred_store
#
# ``Consumer`` does what the pipeline's own ``consume`` and ``finish`` do, in fewer instructions. It
# keeps its place in the ring by counting, and finds each stage's descriptors with one addition.
# That hardly shows with this tile, but it does with the narrow tiles and short sums of
# :lesson:`tensor_cores/model_shapes`.
#
# .. kernel:: hgemm/consumer.cuh
#    :folded:
#
# The producer is chosen here with ``is_elected``, in which the hardware picks one lane of a warp.
# Given a test of ``threadIdx.x`` instead, the compiler cannot tell that only one lane passes, and
# wraps each request to TMA in a loop over the lanes.
#
# Why a loop for each stretch, and not one loop with an ``if`` in it? Registers have no addresses,
# so ``kept[i]`` can stay in registers only if the compiler knows ``i``. The loop over subtiles is
# therefore unrolled, and the loop over slices inside it is not. ``KEPT`` is less than the whole
# tile only when the results have 32 bits, as in :lesson:`tensor_cores/quantization`, and the rest
# is then stored at once.
#
# CUTLASS's *ping-pong* kernels hide the epilogue in another way. Their two consumer warpgroups take
# different tiles and work in turn, so that one stores while the other multiplies. That needs no
# kept tile, but each tile must fit in the registers of a single warpgroup.
#
# The six steps, measured
# -----------------------

names = list(STEPS)[:15]
results = kb.compare(
    FAMILY.select(*names[names.index("async_pipeline") :]),
    lambda: square(side),
    title="Hopper's steps",
    library=FAMILY.library,
    counters=[] if on_gpu else ["global_load_requests", "global_store_sectors"],
    **FAMILY.problem,
)

# %%
# New instructions alone are no faster. Step 10 waits for every slice, and falls behind the
# ``mma.sync`` pipeline. Warp specialization doubles its speed. Persistence adds little at first,
# because the epilogue fills most of the gap between tiles, and step 13 is what shortens that.
#
# Step 13 is already level with cuBLAS. The cluster gains nothing at this size, where the L2 cache
# keeps up without it; it is there for larger matrices. Deferring the store adds a last few per
# cent.
#
# The limit is a kernel of nothing but ``wgmma``. The product cannot reach it, since it must also
# fill its pipeline at the start and store its last tiles, and since its 512 tiles leave four of the
# 132 multiprocessors idle.
#
# The whole ladder
# ----------------
# Here are the fifteen steps so far, from :lesson:`tensor_cores/half_gemm` on. Every one of them
# gives the same product, from float32 accumulators. The two dips are steps 7 and 10, each of which
# takes up new instructions before it has arranged to feed them.

if on_gpu:
    a, b = square(side)
    rates = {}
    for name in names:
        step = STEPS[name]
        if name in results:
            rates[name] = results[name].rate
        else:
            FAMILY.check(step(a, b), a, b)
            timing = kb.measure(lambda step=step: step(a, b), samples=3)
            rates[name] = FAMILY.flops(a, b) / timing.us * 1e-6
    kb.plot.bars(
        {FAMILY.label(name): rate for name, rate in rates.items()},
        "TFLOP/s (higher is better)",
        title=f"Half-precision GEMM at {side}³",
        levels={"cuBLAS": results["cuBLAS"].rate, "measured limit": kb.tensor_ceiling("float16")},
    )
# sphinx_gallery_thumbnail_number = 2

# %%
# Any size
# --------
# Tiles that hang over the edge cost no code, because TMA fills and clips them. Two things do need
# care: the choice of tile, which ``hgemm.best`` makes, and alignment, which every step sees to.
#
# A last wave takes as long when it is nearly empty as when it is full, which is called
# :term:`wave quantization`. At 3,072, tiles of 128 × 256 number 288, which is two full waves and 24
# tiles over. Tiles of 128 × 192 number 384. That is three waves too, but each has three quarters of
# the work. ``best`` weighs many tiles, as :lesson:`tensor_cores/model_shapes` explains.
#
# At an odd size such as 4,097, the rows do not start at multiples of 16 bytes, so TMA cannot
# address them. A and B are first copied into padded rows, and the epilogue empties its staging
# buffers with ordinary stores. The copies take time in proportion to n² and the product to n³, so
# their share falls as the matrices grow. Their time is counted here. Three things win some of it
# back.
#
# - The second copy and the product use :term:`programmatic dependent launch`, and may start before
#   the kernel ahead has ended. So the copies overlap, and the product is set up when they finish.
# - B is transposed as it is copied, which makes it :term:`K-major`. That suits tiles of any width,
#   where a row-major B comes in boxes of 64 columns. At 4,097, ``best`` takes tiles of 128 × 208,
#   which number 33 × 20 = 660, or exactly five waves.
# - The two consumer warpgroups make their ordinary stores at different times, so that one is always
#   multiplying.

sizes = [256, 512, 768, 1024, 1531, 2048, 3072, 4096, 4097, 6144, 8192]
kb.sweep(
    FAMILY.select("wmma_shared", "async_pipeline", "deferred_store", "best"),
    square,
    values=kb.size(gpu=sizes, sim=[64, 129], memory=peak_bytes),
    counter="warp_instructions",
    label="matrix size",
    title="Half-precision GEMM by size",
    library=FAMILY.library,
    **FAMILY.problem,
)

# %%
# The fixed tile of step 15 falls behind at the small sizes, and again at 3,072. ``best`` is level
# with cuBLAS or a little ahead at all the even sizes. At the odd ones it pays for its copies, and
# at 4,097 also for a row of tiles that is nearly empty: the vertical drop in the chart is the step
# from 4,096 to 4,097. It is still several times as fast there as cuBLAS, which is given the
# misaligned rows as they are. The same padding helps a caller of cuBLAS too: at 4,097, :doc:`the
# scoreboard </reference/scoreboard>` has compiled PyTorch close to us.
#
# 16. Split k
# -----------
# All of that depends on C having tiles enough. A neural network's weight gradient is often a small
# matrix summed over a very long k. Say that C is 256 × 256 and k is 16,384. Step 15 makes two
# tiles of it, so two multiprocessors work through 256 slices each, and 130 stand idle. Even tiles
# of 64 × 64 would occupy only sixteen.
#
# The only work left to share out is the sum itself. So give each tile to several blocks, with a
# range of k each, and let a second launch add up their results. This is :term:`split-K`.
#
# .. figure:: /pictures/hopper_split_k.svg
#    :alt: A and B are cut into matching ranges of k. Each pair gives a partial result of the size
#          of C, in float32, and a second launch adds them all into C.
#
#    Each range of k is a small product of its own, with a result as large as C.
#
# With tiles of 128 × 128 there are four, so there are multiprocessors for 132 / 4 = 33 splits. The
# grid is 4 × 33 blocks, and ``blockIdx.y`` says which split a block has. Split y starts at slice
# 256 y / 33, rounded down: split 0 takes slices 0 to 6, split 1 takes 7 to 14, and split 32 takes
# 248 to 255. No block has more than 8 slices of 512 cycles, where step 15 had 256 of 1,024, so the
# mainloop is 64 times shorter.
#
# The price is the partial results. They stay in float32, because rounding each to 16 bits would
# lose accuracy, so there are 33 × 256 KB of them, about half as much as A and B together. They go
# out to a :term:`workspace` and come back, which with the second launch costs a few microseconds
# however long k is. Predict little or no gain while k is short, and once it is long a gain that is
# large, but far short of 64.
#
# .. kernel:: hgemm/split_k.cu
#
# .. ladder-step:: hgemm/split_k
#
# The blocks could instead add to one matrix with atomics. But they would arrive in a different
# order on each run, and a float sum depends on its order. A second launch gives the same bits every
# time.
#
# .. kernel:: common/add_partials.cu
#    :launch: add_partials

kb.sweep(
    FAMILY.select("deferred_store", "split_k", "best"),
    lambda k: FAMILY.inputs(256, 256, k),
    values=kb.size(gpu=[256, 1024, 4096, 16384], sim=[64, 200]),
    counter="warp_instructions",
    label="k",
    title="A 256 × 256 result, by the length of its sums",
    log="xy",
    library=FAMILY.library,
    **FAMILY.problem,
)

# %%
# At the shortest k the two steps are about equal. Then step 15 levels off at the speed of two
# multiprocessors, while the split goes on climbing. ``best`` allows for the split's fixed cost, and
# can also split without a second launch, which is where :lesson:`tensor_cores/model_shapes` takes
# up the ladder. Here ``best`` is level with cuBLAS or ahead, except at the longest k.
#
# Splitting is more accurate too. An ordinary addition rounds to the nearest float, so its errors
# fall both ways and mostly cancel. A tensor core truncates, so its errors all pull the accumulator
# towards zero, and they pile up. That is why no launcher here gives one accumulator more than
# 16,384 terms. A longer k is split however many tiles there are, and the ordinary cores add the
# partial results.
#
# What to remember
# ----------------
# - TMA moves boxes and ``wgmma`` reads them in place. The threads only give orders.
# - An asynchronous operation borrows its buffer. For each one, know which wait gives it back.
# - With a full and an empty barrier for each stage, producer and consumers each keep their own
#   pace.
# - Once the mainloop has no gaps, what is left is the epilogue. Shorten it, and then overlap it.
# - When there are too few tiles, or too many terms, split the sum.
# - An odd size need not be slow. Copy it into the shape that the fast kernel wants.
#
# Try this
# --------
# To edit a kernel or a launcher, first run ``kernelbook copy tensor_cores/hopper``, which puts this
# script and its kernels in the current folder.
#
# - Delete one wait or fence from ``kernels/common/tma_pipeline.cuh``, and run with
#   ``KERNELBOOK_BACKEND=sim``. A GPU would hang, or be wrong now and then. The simulator names the
#   two lines that it kept apart. Predict them first.
# - In ``kernels/hgemm/__init__.py``, give ``producer_consumer`` 3 stages, and then 2. How long does
#   a slice then have in which to arrive?
# - In the same file, give ``deferred_store`` a ``CLUSTER`` of 1, and watch the largest size.
# - Set ``GROUP_ROWS`` to 256 in ``kernels/common/tile_order.cuh``, which is nearly row by row, and
#   watch that size again.
# - Set ``interval`` to 0 in ``kernels/hgemm/deferred_store.cu``, so that the four subtiles leave
#   together. How much of step 15's gain is left?
# - Fill the matrices with zeros. The same instructions run, so why does the speed change?
# - Make k 256 and keep m and n. Which steps matter now?
#
# Sources
# -------
# - CUTLASS's `Efficient GEMM in CUDA
#   <https://github.com/NVIDIA/cutlass/blob/main/media/docs/cpp/efficient_gemm.md>`__ describes warp
#   specialization, persistent and ping-pong kernels, rasterization and split-K.
# - `fast.cu <https://github.com/pranjalssh/fast.cu>`__ climbs a ladder much like steps 10 to 14 on
#   an H100, with the same 128 × 256 tile and clusters of two.
# - Khattak and Mikaitis, `Accurate Models of NVIDIA Tensor Cores
#   <https://arxiv.org/abs/2512.07004>`__, works out how each generation rounds its sums.
