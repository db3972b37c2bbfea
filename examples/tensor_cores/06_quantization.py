"""
How do you multiply matrices in eight-bit integers?
===================================================

A byte takes half the memory of an fp16 number, and tensor cores multiply bytes twice as fast. But a
byte has only 256 evenly spaced values, so real numbers must be scaled to fit, which is called
*quantization*. This lesson shows how to choose the scales, what error they leave, and how the
integer product is made fast.

.. code-block:: text

   floats ── divide by a scale, round ──► int8 ── multiply ──► int32 ── times both scales ──► floats
             all the error is made here           exact

Keywords: int8 GEMM; quantization; int8; __dp4a
"""

# %%
# One scale, or many
# ------------------
# Take a layer of a neural network, Y = X Wᵀ. Each row of X is one input. Each row of W holds the
# weights of one output, and is called a *channel*. The simplest scheme maps the largest magnitude
# in a matrix to 127, and rounds everything else to the nearest step.
#
# Each number is then stored as a byte q, and stands for q times the *scale*, the size of one step.
# Each element of Y sums along one row of X and one row of W. If those rows have the scales s and t,
# the sum is s × t × the sum of the bytes' products, since a factor that every term shares can be
# taken outside. So every *row* may have a scale of its own, and the product is still done in
# integers. A scale for each column would differ from term to term, and could not be taken out. In
# this kernel a block quantizes one row.

import numpy as np

import kernelbook as kb
from kernelbook.kernels import hgemm, igemm

SOURCE = r"""
__global__ void quantize(const float* x, const float* scales, int8_t* q, int k) {
  const size_t start = (size_t)blockIdx.x * k;
  for (int i = threadIdx.x; i < k; i += blockDim.x)
    q[start + i] = max(-127, min(127, __float2int_rn(x[start + i] / scales[blockIdx.x])));
}

__global__ void dequantize(const int* sums, const float* x_scales, const float* w_scales, float* y,
                           int n) {
  const size_t start = (size_t)blockIdx.x * n;
  for (int j = threadIdx.x; j < n; j += blockDim.x)
    y[start + j] = sums[start + j] * x_scales[blockIdx.x] * w_scales[j];
}"""
quantize, dequantize = kb.kernel(SOURCE, "quantize"), kb.kernel(SOURCE, "dequantize")
xp = kb.xp


def quantized(x, by_row):
    largest = abs(x).max(axis=1) if by_row else xp.full(len(x), float(abs(x).max()), "float32")
    scales = xp.maximum(largest, 1e-30) / 127  # a row of zeros must not divide by zero
    q = xp.empty(x.shape, "int8")
    quantize(len(x), 128, (x, scales, q, x.shape[1]))
    kb.check(q, xp.rint(x / scales[:, None]).astype("int8"))
    return q, scales


def int8_layer(x, w, by_row):
    (x_bytes, x_scales), (w_bytes, w_scales) = quantized(x, by_row), quantized(w, by_row)
    y = xp.empty((len(x), len(w)), "float32")
    dequantize(len(x), 128, (igemm.best(x_bytes, w_bytes.T), x_scales, w_scales, y, len(w)))
    return y


# %%
# The error
# ---------
# Rounding to steps of s leaves an error spread evenly from −s/2 to s/2, whose typical size is
# s/√12, whether the number is large or small. Our numbers are normally distributed, so the largest
# in a row is about 3.5 times the typical one. A step is then 3.5 / 127 of a typical number, and the
# error is 0.8% of one. Both matrices contribute, so predict about 1% in Y.
#
# That holds only for numbers near the size that set the scale. Here the channels range over a
# factor of a thousand. With one scale for the whole matrix, or *tensor*, predict that the error
# grows as a channel shrinks, until all its weights round to zero.

m, n, k = kb.size(gpu=(512, 1024, 4096), sim=(32, 64, 128))
rng = np.random.default_rng(0)
sizes = np.geomspace(1e-3, 1, 16)
x = xp.asarray(rng.standard_normal((m, k)).astype("float32"))
w = xp.asarray((rng.standard_normal((n, k)) * sizes.repeat(n // 16)[:, None]).astype("float32"))
exact = kb.to_host(x.astype("float64") @ w.T.astype("float64"))


def error_by_size(y):
    """The root-mean-square error in each group of channels, as a percentage of their outputs."""
    wrong, right = (each.T.reshape(16, -1) for each in (kb.to_host(y) - exact, exact))
    return 100 * np.linalg.norm(wrong, axis=1) / np.linalg.norm(right, axis=1)


errors = {
    "int8, by tensor": error_by_size(int8_layer(x, w, by_row=False)),
    "int8, by channel": error_by_size(int8_layer(x, w, by_row=True)),
    "fp16": error_by_size(hgemm.best(x.astype("float16"), w.astype("float16").T)),
}
assert errors["int8, by channel"].max() < 1.5 and errors["int8, by tensor"].max() > 99
kb.plot.lines(
    sizes,
    errors,
    "size of the channel's weights",
    "error in its outputs, % (lower is better)",
    title="What eight bits cost",
    log="xy",
)

# %%
# With a scale for each channel the error is level, at the predicted height. With one for the
# tensor, the small channels are lost altogether. A float needs no such care, because its exponent
# is a scale that every number carries with it.
#
# The integer product
# -------------------
# Bytes multiply exactly, and an int32 holds the sum of over 130,000 of the largest products. So
# every step below must equal the reference in every element, with no tolerance.
#
# 1. One at a time
# ~~~~~~~~~~~~~~~~
# .. kernel:: igemm/naive.cu
#    :folded:
#
# .. ladder-step:: igemm/naive
#
# 2. Four at a time
# ~~~~~~~~~~~~~~~~~
# The plain cores have an instruction for this job. ``__dp4a`` treats two registers as four bytes
# each, and adds their dot product to an accumulator. The four must be neighbours along k in both
# matrices. That layout is called :term:`K-major`, and it is how X and W are already stored. A
# row-major B would be transposed first, within the call. One load now brings four numbers, and one
# instruction does four multiply-adds.
#
# .. kernel:: igemm/dp4a.cu
#
# .. ladder-step:: igemm/dp4a
#
# 3–4. On the tensor cores
# ~~~~~~~~~~~~~~~~~~~~~~~~
# Counted in bytes, an int8 fragment is laid out exactly as a 16-bit one: where a register held two
# halves, it holds four bytes. The kernels of :lesson:`tensor_cores/mma` and
# :lesson:`tensor_cores/hopper` move 16-byte chunks and never look inside them, so they serve here
# unchanged: ``mma_int8`` is that ladder's step 9, and ``wgmma_int8`` its step 15.
#
# With ``int8_t`` as their ``Element``, they issue the integer instruction, and the same slice of
# 128 bytes covers twice as much of k. Predict up to twice their 16-bit speed.
#
# .. ladder-step:: igemm/mma_int8 hgemm/async_pipeline.cu
#
# .. ladder-step:: igemm/wgmma_int8 hgemm/deferred_store.cu
#
# .. kernel:: common/element.cuh
#    :folded:
#
# .. kernel:: common/tile_order.cuh
#    :folded:


def inputs():
    shape = kb.size(
        gpu=(4096, 4096, 4096),
        sim=(128, 128, 128),
        memory=lambda m, n, k: 24 * (m * k + k * n + m * n),
    )
    return igemm.FAMILY.inputs(*shape)


results = kb.compare(
    igemm.STEPS,
    inputs,
    title="The int8 product",
    counters=["global_load_sectors", "shared_load_wavefronts", "warp_instructions"],
    **igemm.FAMILY.problem,
)

# %%
# On a GPU the rates are in TOP/s, or 10¹² integer operations a second. ``__dp4a`` takes the plain
# cores past their float32 limit, and the tensor cores are many times faster again. They fall a
# little short of twice their 16-bit rate. One cost that does not halve is the storing of C, which
# as int32 has twice the bytes, so that only half of a finished tile can wait in registers during
# the next. A production kernel multiplies by the scales in its :term:`epilogue`, while the
# accumulators are still in registers, and stores 16 or 8 bits.
#
# The naive kernel uses no shared memory. It wants a row-major B, and its few wavefronts belong to
# the copy that transposes ours. Step 4 shows no sectors or wavefronts because these counts are of
# the threads' own loads, and there TMA and ``wgmma`` do all the reading.
#
# What to remember
# ----------------
# - The error is made in rounding to bytes. The integer product is exact.
# - A scale is set by the largest number that shares it, so share it among numbers of like size.
# - Scales may vary along m and n for nothing, and not along k.
# - Store both matrices K-major, as every int8 instruction wants them.
#
# Try this
# --------
# - Remove the ``assert`` on the errors, and multiply one column of ``x`` by 100, as happens in
#   large language models. Why does the error grow, even with a scale for each row? Then share the
#   factor out, by multiplying that column of ``x`` and the same column of ``w`` by 10 each. That
#   leaves the product as it was with the factor of 100. What happens to the error?
# - Still without it, quantize to four bits by changing each 127 to 7. Predict the error first.
# - Make ``inputs`` return a row-major B, with ``xp.ascontiguousarray``, and find what the
#   transposing copy costs.
#
# Sources
# -------
# - Xiao and others, `SmoothQuant <https://github.com/mit-han-lab/smoothquant>`__, moves outliers
#   from a model's activations into its weights, as in the first experiment above, so that both can
#   be bytes.
