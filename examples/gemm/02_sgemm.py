"""
How does a matrix multiply reach cuBLAS's speed?
================================================

SGEMM is the BLAS name for a single-precision matrix multiplication, C = αAB + βC, in which α and β
are plain numbers, usually 1 and 0. It takes five lines of CUDA, and those five lines use about a
hundredth of what the GPU can do. This lesson goes from there to the speed of cuBLAS, NVIDIA's own
library, in ten steps, and passes it with three more.

Nearly all of them follow from one count. Multiplying two n × n matrices takes n³ multiply-adds,
but there are only 2n² numbers to read, so every number is needed n times. A fast kernel fetches a
number once and then uses it many times, from somewhere closer:

.. code-block:: text

   global memory  ──►  shared memory  ──►  registers  ──►  multiply-add
   all of A and B      a block's tiles     a thread's       acc[i][j] += a[i] * b[j]
                                           row and column

If blocks and shared memory are new to you, start with :lesson:`gemm/matrix_multiply`.

Keywords: SGEMM; GEMM; matmul; register tile; warp tile; stream-K
"""

# %%
# The problem
# -----------
# A is m × k, B is k × n, and both are stored row by row. The entries are random, because constant
# ones would hide a wrong index. Every step is checked against a float64 product before it is
# timed, with an allowance for the rounding of a sum of k terms. ``sgemm.FAMILY`` holds the inputs,
# the reference, and a call of cuBLAS in true float32.
#
# A GPU gives each step's time. The simulator, at a smaller size, gives the counts that explain it.

import kernelbook as kb
from kernelbook.kernels import sgemm

# sphinx_gallery_thumbnail_number = 6


def inputs():
    shape = kb.size(
        gpu=(4096, 4096, 4096), sim=(128, 256, 32), memory=lambda *sides: 56 * max(sides) ** 2
    )
    return sgemm.FAMILY.inputs(*shape)


steps, problem, cublas = sgemm.FAMILY.select, sgemm.FAMILY.problem, sgemm.FAMILY.library

# %%
# 1. One thread for each element
# ------------------------------
# Each element of C is a dot product that depends on no other, so give each its own thread. The
# grid is rounded up to whole blocks, and the threads that fall outside C leave at once.
#
# .. kernel:: sgemm/naive.cu
#
# .. ladder-step:: sgemm/naive
#
# What a kernel does with a finished sum, here scaling and storing it, is its :term:`epilogue`.
#
# .. kernel:: common/scale.cuh
#    :folded:
#
# 2. Coalesce the loads
# ---------------------
# Threads run in *warps* of 32, numbered along ``threadIdx.x``, and memory serves a warp in
# *sectors* of 32 bytes. Above, a warp's threads own 32 different rows. At each turn of the loop
# they read 32 floats of A that lie a whole row apart, which takes 32 sectors, and one float of B
# that they all share: 33 sectors for 32 multiply-adds.
#
# Swap the roles of x and y. Now the warp shares one float of A and reads 32 neighbours in B, which
# fill four sectors. The prediction is 5 sectors in place of 33, from a change of two lines.
#
# .. kernel:: sgemm/coalesced.cu
#
# .. ladder-step:: sgemm/coalesced
#
# 3. Share a tile
# ---------------
# The 32 warps of a block all read the same floats of B, and each asks the cache for them
# separately. *Shared memory* is a small, fast store that a block manages for itself. The block
# copies a 32 × 32 tile of each matrix into it, multiplies the tiles, and moves along k. A warp now
# loads 8 sectors in 32 turns of the loop, where it loaded 160.
#
# The two barriers are the price. Threads read what other threads wrote, so one barrier stands
# between the writing and the reading, and another between the reading and the next writing.
#
# .. kernel:: sgemm/shared_tile.cu
#
# .. ladder-step:: sgemm/shared_tile

results = kb.compare(
    steps("naive", "coalesced", "shared_tile"),
    inputs,
    title="Fewer loads from global memory",
    counters=["global_load_sectors", "shared_load_wavefronts"],
    limit=False,
    **problem,
)

# %%
# The sectors fall as predicted, but the second saving buys far less time than the first. The loads
# have moved rather than gone: every multiply-add still needs two reads, now from shared memory.
# Shared memory serves one *wavefront*, at most 32 different floats, in each clock cycle. In the
# same cycle a recent :term:`multiprocessor <SM>` could do 128 multiply-adds, so the arithmetic
# mostly waits.
#
# 4. Several elements for each thread
# -----------------------------------
# Only registers are fast enough to feed the arithmetic, and registers belong to one thread. For a
# float in a register to be used twice, its thread must own two elements of C. Give each thread a
# column of eight. They all need the same float of B, so eight multiply-adds cost nine reads in
# place of sixteen.
#
# From here on, the names are fixed. A block owns BM × BN elements of C and takes k in slices of BK.
# A thread owns TM × TN, and the registers that hold their running sums are its
# :term:`accumulators <accumulator>`.
#
# .. kernel:: sgemm/thread_tile_1d.cu
#
# .. ladder-step:: sgemm/thread_tile_1d
#
# .. kernel:: sgemm/copy_tile.cuh
#    :launch: none
#    :folded:
#
# 5. A register tile for each thread
# ----------------------------------
# A column reuses B alone. A square reuses both: eight floats of A and eight of B make 64 products,
# which is four multiply-adds for each read. Work grows with a tile's area and reads with its
# perimeter, so the larger and squarer the better, until the registers run out. A thread's square is
# called its :term:`register tile`.
#
# .. kernel:: sgemm/thread_tile_2d.cu
#
# .. ladder-step:: sgemm/thread_tile_2d
#
# 6. Keep the operands in registers
# ---------------------------------
# As written, that inner loop reads shared memory twice for every product. The usual advice is to
# copy the sixteen operands into local arrays first. Predict what that saves before you look.
#
# .. kernel:: sgemm/register_cache.cu
#    :folded:
#
# .. ladder-step:: sgemm/register_cache

results |= kb.compare(
    steps("thread_tile_1d", "thread_tile_2d", "register_cache"),
    inputs,
    title="Fewer loads from shared memory",
    counters=["shared_load_requests", "shared_load_wavefronts", "bank_conflicts"],
    limit=False,
    **problem,
)

# %%
# The column doubles the speed of step 3, and the square adds about half as much again. But the
# local arrays save nothing: the counts are identical, and the times all but equal. Once the loops
# are unrolled, the compiler sees the same address read eight times with no write in between, and
# keeps the value in a register by itself. The step stays because the next ones need the operands to
# have names.
#
# The register tile did cut the requests, but each one now takes several wavefronts. Shared memory
# has 32 *banks*, float i lives in bank i mod 32, and a bank serves one address at a time.
# Neighbouring threads now read B eight floats apart, so they queue at a few banks and leave the
# rest idle. That is a *bank conflict*, and step 8 removes it.
#
# The counts for these three steps are on the high side. The simulator counts loads as they are
# written, and the last stage of the compiler merges neighbouring ones into wider loads where it
# can.
#
# 7. Four floats at a time
# ------------------------
# A multiprocessor can start only a few instructions in each cycle, so every one that is not a
# multiply-add takes the place of one that is. A ``float4`` access does the work of four, if the
# floats are neighbours. A thread's eight floats of B already are. Its floats of A lie down a
# column, so A's tile is now stored transposed.
#
# .. kernel:: sgemm/vectorized.cu
#
# .. ladder-step:: sgemm/vectorized
#
# .. kernel:: common/sgemm_stage.cuh
#    :launch: none
#
# A ``float4`` must also start at a multiple of 16 bytes, and in a matrix of odd width most rows do
# not. This is where many published kernels stop being right. Ours fall back to single floats.
#
# .. kernel:: common/four_floats.cuh
#    :launch: none
#    :folded:
#
# 8. A tile for each warp
# -----------------------
# Shared memory never sees a thread. It sees the 32 addresses of a warp's request, so what matters
# is how the 32 register tiles fit together into the warp's part of C, its :term:`warp tile`.
#
# In step 7 they fit badly. A ``float4`` read is served eight threads at a time, and a warp's
# threads are called *lanes*. Lanes 0 to 7 read B at floats 0, 8, 16, and so on to 56. Float 32 is
# in the same bank as float 0, so lane 4 queues behind lane 0, and half of the banks are never used.
# For each value of k, a warp spends 20 wavefronts to feed 64 multiply-add instructions, which need
# only 16 cycles.
#
# But a thread's 64 elements need not touch one another. Split its register tile into four squares
# of 4 × 4, and put neighbouring lanes' squares side by side.
#
# .. figure:: /pictures/sgemm_warp_tile.svg
#    :alt: A block tile is divided among eight warps. In warp 3's tile a pattern of 4 by 8 lanes
#          appears four times, so that lane 14 owns four separate squares.
#
#    Each cell is 4 × 4 elements of C, and its number is the lane that owns it. Lanes in a row
#    read the same floats of A, and lanes in a column the same floats of B.
#
# Follow thread 110, which is lane 14 of warp 3. The warps lie two abreast, so its warp tile starts
# at row 32 and column 64. Lane 14 has ``lane_y`` = 1 and ``lane_x`` = 6, which puts its first
# square at row 32 + 4 × 1 = 36 and column 64 + 4 × 6 = 88. The others are 16 rows down and 32
# columns across. So for each k it reads A at 36 and 52, and B at 88 and 120, four floats each time.
#
# Now look at the whole warp's first read of B. It covers floats 64 to 95, one in each bank, so
# nobody queues. The odd numbering of the lanes earns one more saving. When lanes read the same
# address in pairs, shared memory serves sixteen at a time (:lesson:`memory/bank_conflicts`). Lanes
# 14 and 15 share their A, and lanes 12 and 14 their B. Each of the four reads then takes 2
# wavefronts: predict 8 in place of 20.
#
# .. kernel:: common/warp_tile.cuh
#    :launch: none
#
# .. kernel:: sgemm/warp_tile.cu
#
# .. ladder-step:: sgemm/warp_tile
#
# 9. Load while you multiply
# --------------------------
# The traffic is now small, but the block still stops for it. It asks global memory for a slice,
# waits, and only then multiplies. The delay between asking for data and having it is *latency*, and
# the barrier makes all eight warps sit through it together.
#
# Put numbers on that. A slice is 128 × 128 × 8 multiply-adds, which at 128 a cycle take 1,024
# cycles. Suppose that a load takes 600. A block then computes for 1,024 cycles in every 1,624, or
# 63% of the time. The multiprocessor's one other block fills some of the gaps, but only when the
# two happen to be out of step.
#
# The block knows which slice it will want next, so it can ask first and multiply while the answer
# is on its way. That needs room in shared memory for two slices. Each such room is a *stage*, and
# using two in turn is *double buffering*.
#
# .. figure:: /pictures/sgemm_double_buffer.svg
#    :alt: Two timelines. With one stage, loading and multiplying alternate. With two, each load
#          runs during the multiplication before it, and three slices finish sooner.
#
#    The loads are no quicker, but only the first is waited for.
#
# Take turn 0 of the loop. ``fetch`` starts the loads of slice 1 into eight registers of each
# thread. A load holds a warp up only when its value is used, so the warp goes straight on to
# multiply slice 0, from stage 0. The 600 cycles pass inside those 1,024. Then ``deposit`` finds
# slice 1 waiting, and writes it to stage 1. Turn 1 is the same with the stages exchanged.
#
# One barrier a turn now does the work of two. When a thread passes it at the top of turn 1, every
# thread has finished turn 0. So stage 1 is whole and may be read, and stage 0 is finished with and
# may be overwritten.
#
# .. kernel:: sgemm/double_buffer.cu
#
# .. ladder-step:: sgemm/double_buffer
#
# 10. Copy asynchronously
# -----------------------
# Step 9 carries each slice through registers, which costs instructions to load it, to guard it and
# to store it. Since the Ampere generation (sm_80), the ``cp.async`` instruction copies from global
# straight to shared memory in the background (:lesson:`memory/async_copy` introduces it). A thread
# *commits* its copies as a group, and later waits until at most a given number of its groups are
# unfinished. This step uses that to make three changes.
#
# **A ring of three stages.** While one is multiplied, the other two are being filled, so a slice
# has two turns in which to arrive.
#
# **A larger register tile.** With no slice to carry, a thread can own 8 × 16 elements, and a block
# 128 × 256. Six ``float4`` reads then feed 128 multiply-adds, where four fed 64. A thread needs
# over 200 registers, so only one block fits on a multiprocessor, and no other will fill its gaps.
#
# **The same trick one level down.** Shared memory has a latency too. So a thread keeps two sets of
# operands, and reads those for the next value of k while it multiplies the current ones.
#
# .. figure:: /pictures/sgemm_pipeline.svg
#    :alt: Above, three stages are filled and multiplied in rotation over four turns. Below, within
#          one turn, the reading of operands runs one step ahead of the multiplying, and the barrier
#          comes before the last step.
#
#    The pipeline for k = 32, which is four slices. Vertical lines are barriers. The green read is
#    the first from the next stage.
#
# The loop over slices is called the :term:`mainloop`. Follow it through the picture.
#
# 1. Before the loop, each thread starts its share of slices 0 and 1, as two groups. A share is four
#    single floats of A and two ``float4`` of B. ``wait_for_copies<1>`` lets one group stay
#    unfinished, so it waits for slice 0 alone. That covers only the thread's own copies, and the
#    barrier after it covers everyone else's.
# 2. Turn 1 multiplies slice 1, in eight steps that ``kk`` counts. At ``kk`` = 0 it starts to copy
#    slice 3 into stage 0, which turn 0 has finished with. Slices 2 and 3 are now in flight.
# 3. At ``kk`` = 7 the operands to read ahead belong to slice 2. So the wait and the barrier come
#    here, and not at the end of the turn. Each thread already holds its last operands from stage 1,
#    so that stage is free from this barrier on. The thread also has 128 multiply-adds in hand,
#    which hide its first read from stage 2.
# 4. Turns 2 and 3 have no slice left to ask for. They start copies all the same, which read nothing
#    and write zeros. Every turn thus commits one group, and “at most one unfinished” always means
#    “the next slice is here”.
#
# .. kernel:: sgemm/pipeline.cuh
#    :function: mainloop
#
# .. kernel:: sgemm/async_pipeline.cu
#
# .. ladder-step:: sgemm/async_pipeline
#
# The ``Loader`` works out each thread's addresses once, and afterwards only adds to them. A 16-byte
# copy has no fallback for a misaligned row, so when B has such rows the launcher first makes a
# padded copy. Its n² moves are little beside n³ multiply-adds, and their time is counted.
#
# .. kernel:: sgemm/pipeline.cuh
#    :folded:
#
# .. kernel:: common/async_copy.cuh
#    :folded:

results |= kb.compare(
    steps("vectorized", "warp_tile", "double_buffer", "async_pipeline"),
    inputs,
    title="Fewer instructions, and less waiting",
    library=cublas,
    counters=["shared_load_wavefronts", "bank_conflicts", "warp_instructions"],
    **problem,
)

# %%
# All four steps gain. The warp tile removes the last bank conflicts, and its wavefronts fall as 20
# to 8. Double buffering gains the most, although it reads shared memory just as often and executes
# more instructions: waiting shows in none of these counts. The pipeline then draws level with
# cuBLAS. (A card older than Ampere lists it, and the steps after it, as unsupported.)
#
# The data now arrives in time, so deeper slices or more stages have nothing left to hide. What
# remains is lost inside the arithmetic itself, and at the end of the grid.
#
# 11. Keep the multiply-adds in order
# -----------------------------------
# Registers lie in banks too: the even-numbered ones in one, and the odd in the other. Each bank
# supplies one operand in a cycle, but ``acc += a * b`` has three, so two of them must share a bank.
# The way out is the *reuse cache*, which can keep an operand of one instruction for the next. If
# one operand comes from there, and the other two lie in different banks, a multiply-add can start
# in every cycle.
#
# Here is a register tile of 2 × 4, in the form of the GPU's machine code. ``FFMA d, a, b, c`` sets
# d to a × b + c, and ``.reuse`` keeps an operand. Say that A's floats are in R0 and R1, and B's in
# R4 to R7.
#
# .. code-block:: text
#
#                                     kept    even bank   odd bank   cycles
#    FFMA R9,  R0.reuse, R4, R9               R0, R4      R9         2
#    FFMA R8,  R0.reuse, R5, R8       R0      R8          R5         1
#    FFMA R11, R0.reuse, R6, R11      R0      R6          R11        1
#    FFMA R10, R0, R7.reuse, R10      R0      R10         R7         1
#    FFMA R14, R1.reuse, R7, R14      R7      R14         R1         1    back along row 1
#    FFMA R15, R1.reuse, R6, R15      R1      R6          R15        1
#    FFMA R12, R1.reuse, R5, R12      R1      R12         R5         1
#    FFMA R13, R1, R4, R13            R1      R4          R13        1
#
# Along a row, each product keeps the float of A from the one before. The next row runs backwards,
# so that its first product keeps a float of B. These eight products take 9 cycles. In an order in
# which no two neighbours shared an operand, they would take 16 or more.
#
# The fifth line needed some luck. It reads a float of A from a bank, where the others read a float
# of B, so R14 must be in the other bank from R1. Had that accumulator been an odd register, a cycle
# would be lost. Such reversals are the weak places, and the fewer the better. Step 10 snakes down
# the columns of 8. This step snakes along the rows of 16.
#
# .. figure:: /pictures/sgemm_in_order.svg
#    :alt: Two paths through a grid of 8 by 16 products. Going up and down the columns reverses 15
#          times, and going to and fro along the rows reverses 7 times.
#
#    The order of one thread's 128 products, for one value of k.
#
# .. kernel:: common/warp_tile.cuh
#    :function: multiply_add_by_rows
#
# Written like that and no more, the kernel gets *slower*. The last stage of the compiler, the
# assembler ``ptxas``, moves instructions about to hide the latency of the reads, and breaks up the
# rows as it does so. Our mainloop already reads its operands ahead, and needs no such help. So this
# step is the same file as step 10, with the products by rows and the assembler's optimization
# turned down.
#
# .. kernel:: sgemm/async_pipeline.cu
#    :launch: _load_in_order
#
# You can see the difference in the machine code, which :lesson:`tuning/ptx` shows how to list: the
# ``.reuse`` marks now come in long runs. This is tuning for one assembler, so time both steps again
# when yours changes.
#
# .. ladder-step:: sgemm/in_order sgemm/async_pipeline.cu
#
# 12. Share out the last wave
# ---------------------------
# Each multiprocessor runs one of these blocks at a time, and all take equally long, so the GPU goes
# through the tiles in :term:`waves <wave>`. At 4,096 there are 32 × 16 = 512 tiles, and an H100 has
# 132 multiprocessors. That makes three full waves, and then one in which 116 work and 16 watch.
# With 72 tiles, at 1,536, nearly half the GPU is idle throughout. This loss is called :term:`wave
# quantization`.
#
# A tile cannot be made smaller without losing reuse, but its sum over k can be cut anywhere. Lay
# the last wave's slices end to end, and give every multiprocessor an equal run of them, wherever
# the tiles begin and end. This is :term:`stream-K`. Take a small case: three tiles with k = 64, so
# eight slices each, on a GPU that runs four blocks at once. There are 24 slices, and each block
# gets six.
#
# .. figure:: /pictures/sgemm_stream_k.svg
#    :alt: Twenty-four slices of three tiles are cut into four runs of six. With whole tiles, three
#          blocks work for eight slices and one is idle. With stream-K all four work for six, and
#          each of the first three passes partial sums to the next.
#
#    Colours are tiles. At a dot, a block publishes the partial sums that it has so far.
#
# A tile's sum is now spread over the accumulators of several blocks. The rule for joining them is
# that **the block with a tile's last slice finishes that tile**. Any other block that worked on it
# *publishes* its partial sums, by writing them to a :term:`workspace` in global memory. Follow
# block 1, whose run is slices 6 to 11.
#
# 1. It starts with the *later* of its two tiles, and runs the mainloop over slices 8 to 11 of tile
#    1. That tile ends at slice 15, in block 2's run, so block 1 publishes.
# 2. It clears its accumulators, and runs the mainloop over slices 6 and 7 of tile 0.
# 3. Slice 7 is that tile's last, so block 1 finishes it. It waits for block 0's partial sums, which
#    cover slices 0 to 5, adds them to its own, and stores the tile to C.
#
# The order in step 1 matters. Suppose that each block took its earlier tile first. Block 1 would
# wait for block 0 before it so much as started on slices 8 to 11, block 2 would wait for those, and
# the blocks would run almost one after another. Publishing first means that no block waits while it
# has something that another needs. Only the tile in which a run stops can be unfinished, so a block
# publishes at most once, and one tile of workspace for each block is enough.
#
# ``__syncthreads`` does not reach between blocks, so the handing over takes a *flag* for each
# block, in global memory, and four moves in a fixed order.
#
# .. code-block:: text
#
#    the block that publishes                  the block that finishes
#    1. every thread stores its accumulators
#       ── barrier ──
#    2. one thread: fence, raise the flag ───► 3. one thread: wait for the flag, fence
#                                                 ── barrier ──
#                                              4. every thread loads, and adds
#
# A *fence* keeps a thread's memory accesses on either side of it in order, as other blocks see
# them. Without the first, the flag could be seen before the sums. Without the second, the sums
# could be read before the flag. The barriers extend each guarantee from one thread to its whole
# block. Atomic additions to C would be shorter to write, but their order would vary, and so would
# the last bits of the result.
#
# One danger is left. A block that waits keeps its multiprocessor, so if the block that it waits for
# has not started, and has no room to start, they wait for ever. The launch is therefore
# *cooperative*: CUDA then guarantees that all of its blocks are on the GPU at once. It has no more
# blocks than fit, and the full waves go before it, in an ordinary launch of step 11.
#
# .. kernel:: sgemm/stream_k.cu
#
# .. ladder-step:: sgemm/stream_k
#
# .. kernel:: common/handoff.cuh
#    :function: Flag
#    :folded:
#
# Now predict the gain at 4,096 on an H100. A tile has 512 slices, and the last wave's 116 × 512
# slices come to 450 for each of 132 blocks. The whole product takes the time of 3 × 512 + 450 =
# 1,986 slices in place of 2,048, which is 3% less. Against that, nearly every block writes 128 KiB
# of partial sums, and another reads them.

results |= kb.compare(
    steps("async_pipeline", "in_order", "stream_k"),
    inputs,
    title="Fewer lost cycles",
    library=cublas,
    counters=["warp_instructions", "global_store_sectors"],
    **problem,
)

# %%
# On a GPU the order gains a few percent. Sharing the last wave gains less than half of the
# predicted 3%, since the partial sums are not free. The counts cannot show either gain. They are
# taken before the assembler runs, and step 11 changes only the order. Step 12 does *more* work: at
# the simulator's size there is only one tile, which four blocks share, so three sets of partial
# sums are stored as well as C. It wins by doing its work on multiprocessors that had none.
#
# 13. Let every block add
# -----------------------
# Step 12 suits a tile that two or three blocks share. But give a layer of 4,096 × 4,096 weights a
# batch of only 64 rows, and C has just 32 tiles of 64 × 128. To put two blocks on each of an H100's
# multiprocessors, eight must share each tile. One of them then reads seven tiles of partial sums,
# one after another, while the other seven have nothing left to do.
#
# So share out the adding as well. Cut every tile's k into the same eight ranges, which is called
# :term:`split-K`. Each block writes its sums into one of eight matrices of the size of C, and then
# waits at a barrier for the whole grid, which a cooperative launch allows
# (:lesson:`reductions/cooperative_groups`). After it the tiles no longer matter. Each thread takes
# four neighbouring elements of C, and adds up their eight partial sums. There are no flags, so
# nothing has to be cleared before the launch.
#
# .. kernel:: sgemm/split_k.cu
#
# .. ladder-step:: sgemm/split_k


def few_rows():
    side = kb.size(gpu=4096, sim=48, memory=lambda n: 32 * n**2)
    return sgemm.FAMILY.inputs(64, side, side)


kb.compare(
    steps("in_order", "stream_k", "split_k"),
    few_rows,
    title="A product of few rows",
    library=cublas,
    counters=["warp_instructions", "global_store_sectors"],
    **problem,
)

# %%
# Steps 11 and 12 keep their large tile, half of which is empty here, and step 11 has only sixteen
# blocks. Step 13 has a tile that fits, and uses the whole GPU from start to finish, which takes it
# past cuBLAS. It needs all of its blocks to be resident, so where there are tiles enough it does
# not split at all.
#
# The whole ladder
# ----------------
# Step 13 is left out, since this square has tiles enough. The limit in the chart is a kernel that
# does nothing but multiply-adds. No matrix multiplication can reach it, since some instructions
# have to fetch the operands.

ran = [name for name in list(sgemm.STEPS)[:12] if results[name].status == "ok"]
if kb.current_device().is_gpu:
    kb.plot.bars(
        {sgemm.FAMILY.label(name): results[name].rate for name in ran},
        "TFLOP/s (higher is better)",
        title="The SGEMM ladder",
        levels={"cuBLAS": results["cuBLAS"].rate, "measured limit": kb.fp32_ceiling()},
    )
else:
    kb.plot.bars(
        {sgemm.FAMILY.label(name): results[name].counts["warp_instructions"] for name in ran[:10]},
        "warp instructions (lower is better)",
        title="The same product in fewer instructions",
    )

# %%
# Other sizes
# -----------
# A large tile is a bet that there will be many of them. At 512 × 512 there are only eight tiles of
# 128 × 256. Step 12 finds work for every multiprocessor even so, but each then multiplies a few
# slices and stores a whole tile of partial sums, so smaller tiles are the better way. Odd sizes
# lose in another way: one row too many costs a whole row of tiles.
#
# ``sgemm.best`` chooses for the shape. A *cost model* estimates the busiest multiprocessor's time
# for five tilings in each of the last three steps, and for large tiles with small ones along the
# edges. It takes the least. Before Ampere it is step 9.

kb.sweep(
    steps("shared_tile", "async_pipeline", "stream_k", "best"),
    lambda n: sgemm.FAMILY.inputs(n, n, n),
    values=kb.size(
        gpu=[256, 512, 1024, 1531, 2048, 3001, 4096], sim=[32, 45, 64], memory=lambda n: 56 * n**2
    ),
    label="matrix size",
    title="SGEMM by size",
    library=cublas,
    **problem,
)

# %%
# At the two smallest sizes, even step 3 beats the fixed large tile, and sharing that tile only adds
# to the cost. Step 10 falls short wherever its last wave is poorly filled, as at 1,024, 1,531 and
# 3,001, and step 12 makes up much of that. With the tiles chosen for the shape as well, ``best`` is
# ahead of cuBLAS at every size here.
#
# What to remember
# ----------------
# - Count the loads for each multiply-add, at each level of memory. The level with the worst ratio
#   for its speed is the one to fix.
# - Tiles buy reuse: a block's tile in shared memory, and a thread's tile in registers.
# - Memory sees warps, not threads. Lay the work out so that a warp's 32 addresses are cheap.
# - When the traffic is small, what is left is waiting. Ask for data well before you need it.
# - A grid is as slow as its busiest multiprocessor. Count the waves, and look at the last one.
# - The compiler has already done the obvious. Measure before you credit a change.
#
# Try this
# --------
# To edit a kernel, first run ``kernelbook copy gemm/sgemm``, which puts this script and its kernels
# in the current folder.
#
# - Delete either barrier from ``kernels/sgemm/shared_tile.cu`` and run the script with
#   ``KERNELBOOK_BACKEND=sim``. Which two threads does the simulator name?
# - Remove the ``+ 4`` from ``kernels/common/sgemm_stage.cuh``. Predict the change in
#   ``bank_conflicts`` first.
# - In ``kernels/common/warp_tile.cuh``, set ``lane_y = lane / 8`` and ``lane_x = lane % 8``. The
#   result is still right. What happens to the wavefronts?
# - Delete the fence from ``release`` in ``kernels/common/handoff.cuh``. A GPU may well give the
#   right answer still. What does the simulator say?
# - :lesson:`gemm/autotuning` searches for the best tile on your own card, and
#   :lesson:`tensor_cores/wmma` moves the arithmetic to units that are many times faster.
#
# Sources
# -------
# - Simon Boehm's `SGEMM_CUDA <https://github.com/siboehm/SGEMM_CUDA>`__ climbs a ladder much like
#   steps 1 to 9, with one kernel for each idea.
# - CUTLASS's `Efficient GEMM in CUDA
#   <https://github.com/NVIDIA/cutlass/blob/main/media/docs/cpp/efficient_gemm.md>`__ sets out the
#   block tile, the warp tile and the mainloop as one nest of loops.
# - Osama, Merrill, Cecka, Garland and Owens, `Stream-K <http://mgarland.org/papers/2023/streamk>`__
#   (2023), introduces the even sharing of slices in step 12.
