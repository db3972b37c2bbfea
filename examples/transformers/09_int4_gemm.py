"""
How do you multiply by weights of four bits?
============================================

A model that writes one token at a time spends that time reading its weights. Weights of four bits
take a quarter as long to read, but no instruction multiplies them by 16-bit activations. Each must
first be made into a number, and the memory delivers so many that there are only about five
instructions to spare for each. This lesson stores the weights in an order that makes that possible.

.. code-block:: text

   once:       weights ── pack ──► codes of 4 bits, and a scale for each 128
   each call:  codes ── dequantize, in registers ──► multiply ──► times the scale ──► add up

Keywords: 4-bit weights; int4; weight-only quantization; dequantization; W4A16
"""

# %%
# Packing
# -------
# The weights are a k × n matrix. It multiplies the *activations*, which have a row of k numbers for
# each token in hand, and stay in 16 bits.
#
# Down each column of the weights, a *group* of 128 shares one scale, and each weight becomes the
# nearest of the integers from −8 to 7, times that scale. Adding 8 gives its *code*, from 0 to 15.
# Eight codes fill a 32-bit word, and each of those places is a *nibble*.
#
# The scale is chosen to put the group's largest weight 8 steps from zero. The largest of 128
# normally distributed numbers is about 2.7 times the typical one, so a scale is about a third of a
# typical weight. Rounding moves a weight by up to half of the scale, and typically by 0.29 of it.
# Predict 10%.
#
# .. kernel:: int4_gemm/pack.cu
#    :folded:
#    :launch: none

import kernelbook as kb
from kernelbook.kernels import hgemm, int4_gemm

FAMILY, xp = int4_gemm.FAMILY, kb.xp

weights = xp.random.default_rng(0).standard_normal((512, 64), dtype="float32")
packed = int4_gemm.pack(weights.astype(kb.bfloat16))
error = float(((int4_gemm.unpack(*packed) - weights) ** 2).mean()) ** 0.5
bits = 8 * (packed.codes.nbytes + packed.scales.nbytes) / weights.size
print(f"{bits} bits a weight, with an error of {error:.1%}")
assert 0.09 < error < 0.12

# %%
# That is the price of four bits, and no kernel changes it. The steps below are checked against the
# product of the *rounded* weights, as strictly as any other matrix product.
#
# Packing happens once, so the codes may lie in any order at all. We choose the one in which a
# tensor core wants them. One ``mma.sync`` takes 16 × 16 weights, which we will call a *k-step*, and
# each lane must hold a particular eight of those. Eight codes are one word, so we give each lane
# exactly that word.
#
# .. figure:: /pictures/int4_tile.svg
#    :alt: A grid of 16 by 16 weights, in which lane 5 holds columns 2 and 3 at k of 2, 3, 10 and
#       11. They are the eight nibbles of one word. A tile is two rows of 32 lanes' four words each.
#
#    The numbers are nibbles. A *tile* is a group's eight k-steps, for a *strip* of 16 columns.
#    A warp reads it in two coalesced loads, and no lane needs anything that another has read.
#
# .. kernel:: int4_gemm/layout.cuh
#
# 1. A thread for each result
# ---------------------------
# The plain kernel works out where each code is, and loads a whole word to use an eighth of it. With
# one row of activations it also has only n threads, which is too few to keep the memory busy.
#
# .. kernel:: int4_gemm/naive.cu
#
# .. ladder-step:: int4_gemm/naive
#
# 2. Whole words
# --------------
# Now a warp reads whole tiles, and the warps of a block share out k, so that there are many more
# loads in flight. Each load is marked to be evicted first. A model's weights are far larger than
# the :term:`L2 cache`, so they will be gone before they are wanted again, and they should not push
# out what is useful on their way through.
#
# The traffic is now the least possible. But each weight takes a shift and mask, a subtraction, a
# conversion and a multiply-add, besides its share of loading the activations. On a card with fast
# memory, predict that instructions are the limit. The budget is worked out in
# :doc:`chapter 35 </course/35_eight_and_four_bits>`.
#
# .. kernel:: int4_gemm/vectorized.cu
#
# .. ladder-step:: int4_gemm/vectorized
#
# .. kernel:: int4_gemm/warps_along_k.cuh
#    :folded:
#
# 3. Dequantize in registers
# --------------------------
# This step never converts. It *builds* 16-bit floats, two at a time, by putting the codes into the
# last bits of a constant. Follow one pair through.
#
# .. figure:: /pictures/int4_word.svg
#    :alt: A word of eight nibbles is shifted by four bits and masked to leave nibbles 0 and 4. With
#       0x4300 in each half it reads as 141 and 131, and less 136 as 5 and minus 5.
#
#    0x4300 is 128 as a bfloat16, whose last bit is then worth 1. The codes 13 and 3 stand for 5
#    and −5.
#
# That is why the two weights of a pair lie four nibbles apart: one mask leaves one in each half of
# the register. A single instruction, ``lop3``, both applies the mask and puts in the constant. A
# whole word takes three shifts, four ``lop3`` and four subtractions, and the four registers that
# result are an operand of ``mma.sync`` as they stand. So eight weights cost twelve instructions,
# multiplying included.
#
# Two more choices matter. First, the weights go in as the instruction's A, which has 16 rows, and
# the activations as its B, which has only 8 columns. With one row of activations, seven eighths of
# the products are still wasted, but the tensor cores have that to spare. Second, the scales stay
# out of it. A group's integers are multiplied into fresh :term:`accumulators <accumulator>`, and
# those are scaled and added to the total. That is four multiply-adds for a lane's 64 weights, and
# no weight is ever rounded again.
#
# .. kernel:: int4_gemm/dequantize.cuh
#
# .. kernel:: int4_gemm/mma_sync.cu
#
# .. ladder-step:: int4_gemm/mma_sync
#
# At full size, the matrix below is one layer's gate and up matrices side by side, in a model of
# eight thousand million weights. The limit is that of the memory. The sizes that are printed are
# those of the arrays: the activations, the codes (groups × strips × words), and the scales.

n, k = kb.size(gpu=(28672, 4096), sim=(32, 2048), memory=lambda n, k: 9 * n * k)


def inputs(m):
    return FAMILY.inputs(m, *kb.size(gpu=(n, k), sim=(32, 2048)))


one_row = kb.compare(
    FAMILY.select("naive", "vectorized", "mma_sync"),
    lambda: inputs(1),
    title="One row of activations",
    counters=["global_load_sectors", "warp_instructions"],
    **FAMILY.problem,
)

# %%
# Reading whole words cuts the sectors about twentyfold, and is the larger gain. Step 3 loads only a
# little less than step 2, and wins by running fewer than half of the instructions. It is still well
# short of the limit, which was measured on a far longer run. Any launch takes some microseconds to
# start and to end, and they count for much when the whole product takes a few tens.
#
# 4. More rows
# ------------
# Several replies written at once share one reading of the weights, so 16 rows ought to take no
# longer than one. But step 3 takes eight rows at a time, and reads the weights again for every
# eight. To give each warp more rows would only move the trouble. For one group, a warp's two tiles
# are 2 KiB. One row of activations is 256 bytes, and 16 rows are 4 KiB. They come from the caches,
# but they would be most of the traffic.
#
# The cure is that of every matrix product: fetch them once for the block, into shared memory, and
# share them among many strips. The pipeline is that of :lesson:`tensor_cores/mma`, with one group
# in each stage. The weights pass through it too, still packed, because that keeps several groups in
# flight at no cost in registers.
#
# A wide block tile leaves few blocks. If they are too few for the card, each tile's groups are
# shared among several, which is :term:`split-K`.
#
# .. kernel:: int4_gemm/block_tile.cuh
#
# .. kernel:: int4_gemm/async_pipeline.cu
#    :launch: _launch_tiled
#
# .. ladder-step:: int4_gemm/async_pipeline
#
# 5. On Hopper
# ------------
# ``wgmma`` reads its B from shared memory, and can take its A from registers, in just the layout
# that ``mma.sync`` does. So our choice of the weights as A pays again. The dequantized weights
# never touch shared memory, and the activations never touch a register. A group's tiles are
# consecutive bytes, which one bulk copy fetches. The producer and its two barriers for each stage
# are those of :lesson:`tensor_cores/hopper`.
#
# ``wgmma`` runs in the background, so a warp dequantizes the next words while the last ones are
# multiplied. It must put them in other registers, which the running instructions are not reading.
#
# .. kernel:: int4_gemm/tma_wgmma.cu
#
# .. ladder-step:: int4_gemm/tma_wgmma
#
# How many rows?
# --------------
# Each weight takes part in one multiply-add for each row, and those are 16-bit ones whatever the
# weights were stored as. So predict a gain of up to four over 16-bit weights while the memory is
# the limit, and none once the tensor cores are. The number of rows is the *batch size*.

rows = kb.size(gpu=[1, 4, 16, 64, 256, 1024], sim=[1, 16, 32])
activations, *packed = inputs(rows[-1])
results = kb.sweep(
    FAMILY.select("mma_sync", "async_pipeline", "tma_wgmma"),
    lambda m: (activations[:m], *packed),
    FAMILY.reference,
    rows,
    label="batch size",
    title="More rows",
    tolerance=FAMILY.tolerance,
    log="xy",
)

if kb.current_device().is_gpu:
    wide = int4_gemm.unpack(*packed).astype(kb.bfloat16).T.copy().T
    table = []
    for a in (activations[:m] for m in rows):
        narrow_us = kb.measure(lambda a=a: int4_gemm.best(a, *packed)).us
        wide_us = kb.measure(lambda a=a: hgemm.best(a, wide)).us
        table.append([len(a), f"{wide_us:,.0f}", f"{narrow_us:,.0f}", f"{wide_us / narrow_us:.2f}"])
    kb.table(["rows", "16-bit weights, µs", "4-bit weights, µs", "gain"], table)

# %%
# Step 3 keeps up while one reading of the weights serves all the rows, and from 16 on it is left
# behind. The others stay level up to 16 rows, and in the end their time grows almost in proportion
# to the rows. Step 5 is by then about twice as fast as step 4. ``best`` takes step 3 for small
# products, and otherwise the last step that the card has, which on a T4 is step 2.
#
# With few rows the gain over 16-bit weights is a little over three. It falls short of four because
# the scales must be read too, and starting and ending take as long as ever. By 256 rows it is gone,
# and beyond that it is a loss, since dequantizing and scaling are extra work. There four bits save
# only memory, and :lesson:`transformers/fp8_gemm` is the way to go faster.
#
# What to remember
# ----------------
# - Four-bit weights make a memory-bound product faster, and do nothing for a compute-bound one.
# - At four bits, instructions run short. Build floats with bit operations, two at a time.
# - Data that is written once and read often should be stored in the order that the kernel wants.
# - Make the weights the tensor core's A. It is the larger operand, and may be in registers.
#
# Try this
# --------
# To edit the kernels, first run ``kernelbook copy transformers/int4_gemm``.
#
# - In ``kernels/int4_gemm/layout.cuh``, change ``__ldcs`` to ``__ldg``. The timer leaves the L2
#   cache full of data that has yet to be written to memory. Why does that make this slower?
# - In ``kernels/int4_gemm/dequantize.cuh``, leave out the subtraction. The result is then too large
#   by 136 times the scale times the sum of a group's activations. How would you take that off
#   afterwards, and how many bits of the accumulators would it cost?
# - Set ``n`` and ``k`` to 1536 and 576, as in a small model. What limits the time now?
#
# Sources
# -------
# - Frantar and Alistarh, `Marlin <https://github.com/IST-DASLab/marlin>`__, shows that 4-bit
#   weights can keep their whole gain up to 16 or 32 rows. It reorders them ahead of time, and has
#   the cache evict them first.
# - vLLM's `Machete <https://github.com/vllm-project/vllm/blob/14a7c370b092bf484b2977cc7a745d1edbf0a279/csrc/quantization/machete/Readme.md>`__
#   is its successor for Hopper, with the weights packed to suit those tensor cores.
