"""
How do you multiply matrices in eight-bit floats?
=================================================

Since Ada and Hopper, tensor cores multiply :term:`fp8` numbers twice as fast as 16-bit ones. The
kernel is nearly the one that you already have. But the numbers need scales, and the tensor cores
add them up less exactly than they appear to. This lesson measures that loss, mends it, and hides
what the mending costs.

.. code-block:: text

   floats ── scale, round ──► fp8 ──► tensor cores sum 128 ──► floats sum those ──► scale ──► bf16
             loses 2.6%               keep only 14 bits        promotion

Keywords: fp8 GEMM; fp8; e4m3
"""

# %%
# Scales
# ------
# The product is C = A × B. In a model, A holds the *activations*, a row for each token, and B holds
# the weights. Both are in E4M3, the fp8 format with four bits of exponent and three of fraction.
#
# E4M3's largest number is 448, and below 1/64 it starts to lose even those three bits. So each row
# of A is divided by a *scale* that makes its largest magnitude 448, and so is each column of B. As
# in :lesson:`tensor_cores/quantization`, every term of one result has the same two scales, so they
# can be put back at the very end.
#
# Rounding to three bits of fraction moves a number by at most a sixteenth of itself, and typically
# by 2.6%. Both matrices contribute, and independent errors add as squares, so predict √2 times that
# in the product, or 3.7%. The scales should make that true of large and small rows alike, so we try
# rows from 10⁻⁶ to 10⁶ in size.
#
# .. kernel:: fp8_gemm/e4m3.cuh
#    :folded:
#
# .. kernel:: fp8_gemm/quantize.cu
#    :launch: none
#
# CuPy has no 8-bit float, so the arrays hold the bytes as ``uint8``.

import contextlib

import ml_dtypes
import numpy as np

import kernelbook as kb
from kernelbook.kernels import fp8_gemm, hgemm

FAMILY, xp = fp8_gemm.FAMILY, kb.xp
rng = np.random.default_rng(0)


def quantized(x, w):
    """The arguments for x times the transpose of w."""
    (a, row_scales), (b, column_scales) = (fp8_gemm.quantize(kb.xp.asarray(v)) for v in (x, w))
    return a, b.T, row_scales, column_scales


sizes = np.geomspace(1e-6, 1e6, 64, dtype="float32")[:, None]
x, w = sizes * rng.standard_normal((64, 256), "float32"), rng.standard_normal((64, 256), "float32")
exact = x.astype("float64") @ w.T
y = kb.to_host(fp8_gemm.best(*quantized(x, w))).astype("float64")
by_row = np.linalg.norm(y - exact, axis=1) / np.linalg.norm(exact, axis=1)
print(f"The rows' errors run from {by_row.min():.1%} to {by_row.max():.1%}.")
assert by_row.min() > 0.02 and by_row.max() < 0.06

# %%
# The errors lie on either side of the prediction, and are the format's own. From here on we ask a
# stricter question: given the bytes, does the kernel find *their* product?
#
# What the tensor cores lose
# --------------------------
# The product of two E4M3 numbers has eight bits, and is exact. The trouble is in adding it to the
# :term:`accumulator`. That is a float, with room for 24 bits, but Hopper's fp8 adder lines the
# terms up by the largest and keeps only 14. What falls below is cut off, not rounded.
#
# .. figure:: /pictures/fp8_accumulator.svg
#    :alt: A sum near 64 has fourteen bits that reach down to 1/128, and all eight bits of a product
#       near 1 are added. A sum near 4,096 reaches only to one half, and six of the product's bits
#       are dropped.
#
#    Adding 1.265625, which is 1.125 squared. The first sum gains all of it, and the second gains 1.
#
# So each term loses up to 2⁻¹³ of the sum so far. If the terms are all positive, the sum grows in
# step with k and every loss has the same sign, so predict a relative error in proportion to k. With
# mixed signs the sum grows as √k and the losses partly cancel, so predict an error that grows as
# √k.
#
# The cure is :term:`promotion`. The tensor cores sum only 128 terms, starting from nothing, and the
# ordinary cores add that to a total of full width. The error then stays at what it was for 128
# terms. The simulator models Hopper's adder, and stands in if your card is another.

lengths = [128, 1024, 8192]
ways = {"left alone": fp8_gemm.unpromoted, "promoted": fp8_gemm.STEPS["promoted"]}
errors = {}
with contextlib.nullcontext() if kb.current_device().arch == 90 else kb.simulator("H100"):
    for signs, make in {"positive": np.abs, "mixed": np.asarray}.items():
        for k in lengths:
            args = quantized(*make(rng.standard_normal((2, 32, k), "float32")))
            exact = kb.to_host(FAMILY.reference(*args))
            for name, step in ways.items():
                wrong = kb.to_host(step(*args)).astype("float64") - exact
                error = 100 * np.linalg.norm(wrong) / np.linalg.norm(exact)
                errors.setdefault(f"{signs}, {name}", []).append(error)
    kb.plot.lines(lengths, errors, "k", "error, % (lower is better)", title="Long sums", log="xy")
assert errors["positive, left alone"][-1] > 5 and errors["positive, promoted"][-1] < 0.3

# %%
# Rounding the result to bfloat16 costs about 0.17% by itself, and the two promoted lines stay near
# that. Left alone, mixed signs rise above it only at the longest sum. Positive terms, such as those
# of a sum of squares, lose in proportion to k, as predicted, and end up losing several times what
# the format did.
#
# The same reasoning gives the tolerance for the steps below. Between promotions there are 128
# terms, and each loses up to 2⁻¹³ of the running sum. If they have one sign, the result may be off
# by 128 × 2⁻¹³ of itself. If their signs are mixed, the result may happen to be tiny, so we measure
# against the size that such a sum typically has. The losses then partly cancel, to √128 × 2⁻¹³ of
# that size, and we allow four times as much, for the unluckiest of millions of results. Neither
# allowance depends on k, so a long sum that is not promoted fails.
#
# 1. A thread for each result
# ---------------------------
# This kernel makes floats of the bytes, so it loses nothing, and gains nothing.
#
# .. kernel:: fp8_gemm/naive.cu
#
# .. ladder-step:: fp8_gemm/naive
#
# 2. Widen, and multiply in 16 bits
# ---------------------------------
# A card with no fp8 tensor cores can still use its 16-bit ones. It pays for a wide copy of each
# matrix, and for a round trip of the sums, since the scales are applied by another kernel.
#
# .. kernel:: fp8_gemm/widened.cu
#
# .. ladder-step:: fp8_gemm/widened
#
# 3. Multiply the bytes
# ---------------------
# From sm_89 on, ``mma.sync`` takes E4M3. The pipeline of :lesson:`tensor_cores/mma` moves 16-byte
# chunks and never looks inside them, so it serves as it is, and one slice of 128 bytes is just the
# 128 terms between promotions. The scales move into the :term:`epilogue`.
#
# .. kernel:: fp8_gemm/scales.cuh
#
# .. kernel:: fp8_gemm/mma_sync.cu
#
# .. ladder-step:: fp8_gemm/mma_sync
#
# 4. Promote behind the other warpgroup
# -------------------------------------
# On Hopper the full rate needs ``wgmma``, and the kernel of :lesson:`tensor_cores/hopper`.
# Promotion costs that kernel two things.
#
# The first is registers. Its tile is 128 × 256, which is 128 accumulators for each thread. A second
# set would make 256, and a thread may have 255 registers in all. A tile half as wide would fit, but
# would read half as much again from the L2 cache for each product. (Two blocks share their tile of
# B, so for each k a block reads 128 + 128 numbers. For half the work it would read 128 + 64.) So we
# keep the tile, and multiply it in two halves, which take turns at one set of 64 fresh
# accumulators.
#
# The second is a wait. The 16-bit kernel starts each slice's products before the last ones have
# ended. This one cannot, since it must read their result first. For one half of one slice, a
# warpgroup keeps the tensor cores busy for about 256 cycles, and then leaves them while each thread
# does 64 additions. Alone, it would leave them idle for a third of the time or more.
#
# But there are two consumer :term:`warpgroups <warpgroup>`, and nothing makes them keep step.
# Whichever is served first also ends first, and does its additions while the other is served. They
# fall into taking turns, with no barrier to arrange it.
#
# .. figure:: /pictures/fp8_promotion.svg
#    :alt: A thread has 64 registers for each half of the total, and 64 fresh ones. On a time line,
#       each warpgroup alternates four wgmma with adding, and one adds while the other multiplies,
#       so that the tensor cores are always busy.
#
#    The additions are hidden as long as they take less time than four ``wgmma``.
#
# .. kernel:: fp8_gemm/promotion.cuh
#
# .. kernel:: fp8_gemm/promoted.cu
#    :launch: launch_whole
#
# .. ladder-step:: fp8_gemm/promoted
#
# Predict up to twice the 16-bit rate.

side = kb.size(gpu=4096, sim=128, memory=lambda side: 48 * side**2)
limit = False
with contextlib.suppress(kb.Unsupported):
    limit = kb.tensor_ceiling(ml_dtypes.float8_e4m3fn)

results = kb.compare(
    FAMILY.select("naive", "widened", "mma_sync", "promoted"),
    lambda: FAMILY.inputs(*[kb.size(gpu=side, sim=128)] * 3),
    title="The fp8 product",
    limit=limit,
    counters=[],
    **FAMILY.problem,
)

if results["promoted"].timing:
    args, wide = FAMILY.inputs(side, side, side), hgemm.FAMILY.inputs(side, side, side, kb.bfloat16)
    ways = {
        "bfloat16": lambda: hgemm.best(*wide),
        "fp8, promoted": lambda: fp8_gemm.STEPS["promoted"](*args),
        "fp8, left alone": lambda: fp8_gemm.unpromoted(*args),
    }
    kb.table(["product", "time"], [[name, str(kb.measure(work))] for name, work in ways.items()])

# %%
# Step 4 is over four times as fast as step 2 or step 3, and promotion costs it only a few percent.
# The gain over bfloat16 falls short of two even without promotion, partly because the launch and
# the storing of C take as long as before.
#
# On an H100, step 3 is a little slower than step 2, because that card has no fp8 ``mma.sync`` of
# its own: the compiler widens the bytes and uses the 16-bit one. The step is for cards that do have
# one, such as the RTX 4090.
#
# 5. Few rows
# -----------
# With a few rows of activations, the product takes as long as reading B. There is then only one row
# of tiles, and 4,096 columns make just 16 of step 4's, far too few to keep all the SMs reading. The
# remedies are the usual ones, smaller tiles and :term:`split-K`. Each block scales its own part, so
# that the second kernel has only to add. And since no byte of B is wanted twice, the loads tell the
# :term:`L2 cache` to evict it first. ``best`` chooses between this step and step 4, and among
# several shapes of tile.
#
# .. kernel:: fp8_gemm/split_k.cu
#    :launch: launch_split
#
# .. ladder-step:: fp8_gemm/split_k

if kb.current_device().arch == 90:
    few_rows = kb.compare(
        FAMILY.select("promoted", "split_k"),
        lambda: FAMILY.inputs(*kb.size(gpu=(16, 4096, 14336), sim=(16, 128, 512))),
        FAMILY.reference,
        title="Sixteen rows",
        bytes_moved=lambda a, b, *scales: a.nbytes + b.nbytes,
        tolerance=FAMILY.tolerance,
        out_dtype=kb.bfloat16,
        counters=[],
    )

# %%
# Step 5 is more than twice as fast. It stays well short of the limit, partly because a product this
# brief cannot hide the start and the end of its two launches.
#
# What to remember
# ----------------
# - A scale only has to bring a row into E4M3's range, and is put back in the epilogue.
# - The tensor cores keep 14 bits of an fp8 sum, and cut off the rest. Promote every 128 terms.
# - Promotion takes a second set of accumulators, and a second warpgroup to hide behind.
# - Test a sum on terms of one sign as well as on random ones.
#
# Try this
# --------
# - Add 32768 to ``lengths``. Predict the error of the positive sum that is left alone.
# - Give ``FAMILY.check`` the result of ``fp8_gemm.unpromoted`` on ``FAMILY.inputs(128, 256, k)``.
#   How long must k be before random numbers show the loss?
# - In promotion, a multiply-add would cost no more than the addition. What would the kernel have
#   to load, to give each 128 numbers along a row of A a scale of their own?
#
# Sources
# -------
# - DeepSeek's `DeepGEMM <https://github.com/deepseek-ai/DeepGEMM>`__ promotes on the ordinary cores
#   while the tensor cores work, and uses that moment to apply finer scales.
