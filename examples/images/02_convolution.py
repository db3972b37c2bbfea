"""
Why is a fast convolution a matrix multiplication?
==================================================

A convolution slides a small *filter* over an image, and at each place takes the dot product of the
filter with the pixels under it. It blurs and finds edges, and with many channels and many filters
it is most of the work in an image network.

This lesson starts with the obvious kernel and the textbook improvement to it. Then it shows that
the whole computation is a matrix product in disguise, and that the best kernels are matrix
multiplications with an unusual way of loading one operand. After that come the shapes that a
network really has: small images, few filters and few channels. Two steps, Winograd's and Fourier's,
even do fewer multiplications than the definition has.

Keywords: Convolution; conv2d; im2col; implicit GEMM; Winograd; FFT; 2D convolution
"""

# %%
# What it does
# ------------
# Images are stored as NHWC: image, row, column, channel, with the channel changing fastest. Filters
# are KRSC: filter, row, column, channel. Each of the K filters looks at all C channels of an R × S
# window, and gives one channel of the output. *Padding* surrounds the image with zeros, so that the
# window can be centred on a border pixel, and the *stride* is how far the window moves each time.
# Each of a filter's R × S × C weights is called a *tap*.
#
# Here are three filters of 3 × 3 on a photograph with one channel.

import numpy as np
from matplotlib.cbook import get_sample_data
from PIL import Image
from scipy import ndimage

import kernelbook as kb
from kernelbook.kernels.conv2d import FAMILY, STEPS

with Image.open(get_sample_data("grace_hopper.jpg", asfileobj=False)) as portrait:
    photo = np.asarray(portrait.convert("L").reduce(4), dtype="float32") / 255
sobel = np.outer([1, 2, 1], [-1, 0, 1])
filters = {"blur": np.ones((3, 3)) / 9, "vertical edges": sobel, "horizontal edges": sobel.T}

x = kb.xp.asarray(photo)[None, :, :, None]
w = kb.xp.asarray(np.stack(list(filters.values())), dtype="float32")[..., None]
filtered = STEPS["direct"](x, w, padding=1)[0]
for channel, weights in enumerate(filters.values()):
    exact = ndimage.correlate(photo.astype("float64"), weights, mode="constant")
    kb.check(filtered[..., channel], exact, scale=1)  # an edge is a small difference of pixels
kb.plot.images({"input": photo} | {name: filtered[..., i] for i, name in enumerate(filters)})

# %%
# 1. One thread for each output
# -----------------------------
# .. kernel:: conv2d/direct.cu
#
# .. ladder-step:: conv2d/direct
#
# All the steps share three small structs, which keep the index arithmetic out of the way.
#
# .. kernel:: conv2d/shape.cuh
#    :launch: none
#    :folded:
#
# Each multiply-add costs two loads and a bounds test. Neighbouring threads have neighbouring
# filters, so they share a pixel but read weights that lie a whole filter apart: 32 sectors of
# memory for each load of a warp.
#
# 2. A shared tile and a constant filter
# --------------------------------------
# Neighbouring windows overlap, so a block can stage its tile of the image in shared memory once,
# with a :term:`halo` of extra pixels round the edge. And if neighbouring threads own neighbouring
# pixels, they all want the same weight at the same moment. *Constant memory* serves exactly that
# case, one value to the whole warp.
#
# .. kernel:: conv2d/shared_constant.cu
#
# .. ladder-step:: conv2d/shared_constant
#
# This design is meant for a few small filters on a large image. A network's layer has far more
# weights than constant memory holds, so it takes many launches, and each reads the image again.
#
# There is also only one ``weights`` array, however many :term:`streams <stream>` launch this
# kernel. ``one_stream_at_a_time`` makes each call wait for an :term:`event` that the call before it
# recorded, so that none overwrites filters that another is still reading.
#
# 3. The matrix in disguise
# -------------------------
# Lay each window out as a row of R × S × C numbers. Each filter is already such a row. Every output
# is one window dotted with one filter, and that is the definition of a matrix product:
#
# .. code-block:: text
#
#    image      windows of 2 × 2     filters       output
#    a b c         a b d e           w  W         pixel 0 of each filter
#    d e f   ──►   b c e f     ×     x  X    =    pixel 1
#    g h i         d e g h           y  Y         pixel 2
#                  e f h i           z  Z         pixel 3
#
# Writing that matrix out is called *im2col*. Our best :lesson:`float32 matrix product <gemm/sgemm>`
# can then do all the arithmetic.
#
# .. kernel:: conv2d/im2col.cu
#
# .. ladder-step:: conv2d/im2col
#
# The price is in the picture: e appears four times. With a 3 × 3 filter the matrix is nine times
# the size of the image, and it is written to memory only to be read straight back.
#
# 4. Never write the matrix
# -------------------------
# A tiled multiplication touches its operand in just one place, where it copies a tile to shared
# memory. Put the window arithmetic there, and the matrix need never exist. This is *implicit GEMM*,
# GEMM being the libraries' name for a matrix product. The repeated pixels now come from the cache.
#
# .. kernel:: conv2d/implicit_gemm.cu
#
# .. ladder-step:: conv2d/implicit_gemm
#
# Its ``WarpTile`` is that of :lesson:`gemm/sgemm`, and ``Output`` is shown in
# :lesson:`tensor_cores/half_gemm`. The test is a layer from the middle of an image network, with
# 3 × 3 filters and 128 channels in and out.


def inputs(dtype="float32", layer=None):
    side, channels, filters = layer or kb.size(gpu=(56, 128, 128), sim=(16, 8, 32))
    # Most of the memory is for im2col's matrix, and for the copy that the product makes of it.
    images = kb.size(gpu=32, sim=1, memory=lambda images: 160 * images * side**2 * channels)
    return FAMILY.inputs(images, side, channels, filters, dtype)


kb.compare(
    FAMILY.select("direct", "shared_constant", "im2col", "implicit_gemm"),
    inputs,
    title="A 3 × 3 convolution in float32",
    counters=["global_load_sectors", "global_store_sectors"],
    **FAMILY.problem,
)

# %%
# On a GPU the two matrix products are tens of times faster than the other two kernels, because each
# number that they load into a register serves many multiply-adds. ``implicit_gemm`` wins, as it has
# no matrix to write and read back.
#
# ``shared_constant`` loads the fewest sectors of all, yet it is not even twice as fast as
# ``direct``. It still fetches a weight for every multiply-add, and these counts do not include
# constant memory. A likely cause is that eight filters of this size overflow the small constant
# cache, but this run does not establish it.
#
# 5. Too few tiles
# ----------------
# Deep in a network the image has shrunk to 14 × 14, and a program that answers one request has a
# batch of one. With 256 filters that is a product of 196 × 256, or four tiles of 128 × 128, on a
# GPU that may have over a hundred multiprocessors. Yet each sum has 2,304 terms.
#
# There are two ways to make more blocks. Smaller tiles reuse less of what they load.
# :term:`Split-K <split-K>` keeps the tile and gives each block a range of the taps, at the price of
# a second launch to add up the partial sums. The next step has both, on the pipelined mainloop of
# :lesson:`gemm/sgemm`. Its launcher estimates the time of every tile and split, and takes the
# least, which also picks a narrow tile when there are few filters.
#
# .. kernel:: conv2d/split_k.cu
#    :folded:
#
# .. ladder-step:: conv2d/split_k
#
# .. kernel:: conv2d/split.cuh
#    :launch: none
#    :folded:

kb.compare(
    FAMILY.select("implicit_gemm", "split_k"),
    lambda: FAMILY.inputs(1, *kb.size(gpu=(14, 256, 256), sim=(4, 32, 32))),
    title="One small image",
    counters=[],
    **FAMILY.problem,
)

# %%
# The arithmetic is the same, but many times as many multiprocessors have a share of it.
#
# 6. Fewer multiplications
# ------------------------
# Once the multiprocessors are full and multiply on most cycles, the only way to go faster is to
# multiply less. Two neighbouring outputs of a filter with three weights take six products, but
# they share two of their pixels, and *Winograd's algorithm* uses that to manage with four. It
# *transforms* the four pixels and the three weights into four numbers each, with only additions
# and halving, multiplies those in pairs, and adds the products up in two ways.
#
# .. figure:: /pictures/conv_winograd.svg
#    :alt: Four pixels and three weights are each transformed into four numbers, whose products give
#       two outputs. Below, 4 by 4 pixels and 3 by 3 weights become 16 points and 2 by 2 outputs.
#
#    Multiply out the first three products, and every term that does not belong to the first output
#    cancels. The same goes for the last three and the second.
#
# Do it along the rows and then along the columns, and a *tile* of 2 × 2 outputs takes 16 products
# in place of 36. The usual name is F(2 × 2, 3 × 3). For one channel and one filter this would be a
# bad bargain, since the transforms add more than they save. But each is shared:
#
# - A filter is transformed once, for all the tiles. A small launch does that first.
# - A tile's pixels are transformed once, for all the filters of a block.
# - Transforming back is linear, so it can wait until the products of all the channels have been
#   added up. It happens once for each output.
#
# What is left, for each of the 16 points, is a sum over channels for every tile and every filter:
# 16 independent matrix products. The transformed pixels are four times the size of the image, so
# writing them out would repeat ``im2col``'s mistake. A block therefore runs all 16 products for 32
# tiles and 64 filters, which fills half of a multiprocessor's registers with accumulators. It
# transforms pixels as it loads them, and sums in its :term:`epilogue`.
#
# .. kernel:: conv2d/winograd.cu
#    :function: winograd
#
# .. ladder-step:: conv2d/winograd
#
# The transforms of the pixels and the sums are in the rest of that file, and the filters' in the
# next.
#
# .. kernel:: conv2d/winograd.cu
#    :launch: none
#    :folded:
#
# .. kernel:: conv2d/winograd_filters.cu
#    :launch: none
#    :folded:
#
# .. kernel:: conv2d/winograd.cuh
#    :launch: none
#    :folded:

kb.compare(
    FAMILY.select("implicit_gemm", "split_k", "winograd"),
    lambda: inputs(layer=kb.size(gpu=(56, 128, 128), sim=(16, 64, 64))),
    title="Winograd's algorithm",
    counters=[],
    limit=False,
    **FAMILY.problem,
)

# %%
# The chart credits every step with the multiplications of the definition, which is how ``winograd``
# can pass the float32 limit of the charts above. Its gain is less than 36 / 16, because the
# transforms are not free, and because each of the 16 products has a small tile and so loads more
# for each multiply-add.
#
# When the terms do not cancel
# ----------------------------
# The algorithm adds terms that do not belong, and counts on their cancelling. In floating point
# they cancel only as far as they were not rounded. Put b = 10\ :sup:`10` in the picture with v = 0:
# the first output should not depend on b at all, but b + c has already lost c. An infinite b is
# worse, since ∞ − ∞ is NaN.
#
# So the kernel checks its own work. Beside each output it adds up the *sizes* of the terms. If they
# dwarf both that output and the usual output, which the first launch has sampled, a warp works it
# out again from the definition. The same happens if the tile's largest pixel times the filter's
# largest weight does so. The result is then right for any data, but the time depends on it: the
# more widely the sizes of the pixels or the filters vary, the more is redone, and an image full of
# NaN is many times slower. Here a filter that only copies its centre pixel meets one huge value.

x, w = kb.xp.ones((1, 4, 4, 8), "float32"), kb.xp.zeros((1, 3, 3, 8), "float32")
x[0, 1, 1, 0], w[0, 1, 1, 0] = 1e10, 1
try:
    copied = STEPS["winograd"](x, w, padding=1)
except kb.Unsupported as reason:
    print(reason)
else:
    kb.check(copied, x[..., :1], atol=0)
    print(kb.to_host(copied)[0, :, :, 0])

# %%
# Larger tiles save more, as F(4 × 4, 3 × 3) takes 36 products for 144. But their transforms
# multiply by numbers such as 8 and 1/24, and lose more digits on all data.
#
# 7. Large windows
# ----------------
# A window of 5 × 5 takes 25 products for each output, and one of 7 × 7 takes 49. Winograd's
# transforms grow inaccurate at those sizes, but there is one that suits any size. The *Fourier
# transform* writes pixels as a sum of sine waves, one of each *frequency*. Sliding a filter along a
# sine wave gives the same wave back, only stronger or weaker, and shifted. Take a row of four
# pixels, and the filter (1, 1), which adds each pixel to its right-hand neighbour.
#
# .. code-block:: text
#
#                       pixels             filtered     factor
#    a level wave     4  4  4  4    ──►   8  8  8  8    2
#    a slow one       2  1 -2 -1    ──►   3 -1 -3  1    1 - i
#    a fast one       1 -1  1 -1    ──►   0  0  0  0    0
#                    ───────────         ───────────
#    their sum        7  4  3  2    ──►  11  7  5  9
#
# A wave's strength and shift are two numbers, which are kept as one complex number. For the slow
# wave they are its first two pixels, 2 + i, and filtering it is one complex product: (2 + i)(1 − i)
# = 3 − i. The list of these numbers, here 4, 2 + i and 1, is the row's *spectrum*. The factors come
# from transforming the filter. So filtering costs **one complex product for each frequency, however
# many weights the filter has**.
#
# There is a catch in the last output, 9, which is 2 + 7. Waves repeat, so a window that hangs over
# one end wraps round to the other. Such outputs are dropped, and the tiles overlap to make up for
# them. A tile of 32 × 32 pixels with a 5 × 5 window keeps 28 × 28. Its spectrum is symmetric,
# because the pixels are real, so only 32 × 17 frequencies are needed, at four real products each.
# That is 2.8 products for each output, in place of 25.
#
# The plan is then Winograd's, with a frequency for each point. But so many points do not fit in one
# block's registers, so the spectra go through global memory, between three launches.
#
# 1. ``to_frequencies`` transforms every channel of every tile and filter. A thread transforms two
#    rows in its registers, and after a barrier a column. It uses the *fast Fourier transform*, or
#    FFT, which builds a transform out of two of half the length.
# 2. Step 5's kernel sums over the channels, in one matrix product for each frequency.
# 3. ``from_frequencies`` transforms those sums back, and stores the outputs that did not wrap.
#
# .. kernel:: conv2d/fourier.cu
#    :launch: none
#    :folded:
#
# .. kernel:: conv2d/fft.cuh
#    :launch: none
#    :folded:
#
# .. ladder-step:: conv2d/fourier


def large_windows():
    images = kb.size(gpu=64, sim=1, memory=lambda images: 2**27 + images * 2**23)
    return FAMILY.inputs(images, *kb.size(gpu=(27, 64, 192), sim=(8, 8, 8)), window=5)


kb.compare(
    FAMILY.select("implicit_gemm", "split_k", "fourier"),
    large_windows,
    title="Windows of 5 × 5",
    counters=[],
    limit=False,
    **FAMILY.problem,
)

# %%
# This is AlexNet's second layer, where each padded image fits in one tile of 32 × 32. ``fourier``
# is several times as fast as ``split_k``, and again the chart credits it with the definition's
# multiplications. It does about an eighth of them, which at ``split_k``'s speed would take under
# half of its time. The rest is the price of the transforms, and of their traffic to memory. A
# transformed filter is as large as a tile, however few weights it had. It takes many tiles to pay
# for that, so ``best`` leaves small problems to ``split_k``.
#
# Here too the terms must cancel, and a rounding error spreads over its whole tile: even whole
# numbers do not come out exactly whole. So a fourth launch, ``judge``, compares the size of every
# tile's terms with a sample of the outputs. If any tile's are several times as large as the usual
# output, it sets a flag, and a fifth launch works everything out again from the definition.
# Otherwise the fifth ends at once, so the host never has to wait for the verdict.
#
# A sample can mislead. If much of an image is *masked* with a huge stand-in value, then the usual
# output is huge too, and would excuse errors that swamp the outputs that matter. So ``judge`` also
# sets the flag if many outputs reach 256. Data that really is so large gets the right answer, but
# more slowly than from ``split_k`` alone.
#
# 8–9. On tensor cores
# --------------------
# Once a convolution is a matrix product, everything that speeds up a product applies. In float16,
# that means the :lesson:`tensor cores <tensor_cores/mma>`. NHWC pays off here: eight channels of a
# pixel are 16 neighbouring bytes, just what one asynchronous copy moves. The pipeline stages, the
# warp tile and the epilogue are that lesson's, and only the loader of A is new.
#
# .. kernel:: conv2d/tensor_cores.cu
#    :folded:
#
# .. ladder-step:: conv2d/tensor_cores
#
# The arithmetic is now so quick that working out addresses competes with it. Hopper's tensor memory
# accelerator, or :lesson:`TMA <tensor_cores/hopper>`, has a mode that walks the windows by itself.
# One thread names the first pixel and the tap, and a whole tile arrives, zeros and all.
#
# .. kernel:: conv2d/tma_windows.cuh
#    :launch: none
#    :folded:
#
# .. kernel:: conv2d/tma_im2col.cu
#    :folded:
#
# .. ladder-step:: conv2d/tma_im2col
#
# The test is step 4's layer again, with its 3 × 3 filters.

kb.compare(
    FAMILY.select("implicit_gemm", "im2col", "tensor_cores", "tma_im2col"),
    lambda: inputs("float16"),
    title="The same convolution in float16",
    limit=False,
    counters=[] if kb.current_device().is_gpu else ["warp_instructions"],
    **FAMILY.problem,
)

# %%
# ``implicit_gemm`` gains nothing from float16, since it still multiplies on the ordinary cores.
# ``im2col`` does use tensor cores, but it must still write the matrix and read it back, and it
# takes about three times as long as ``tensor_cores``, which does neither. ``tma_im2col`` is about
# twice as fast again. It also multiplies with Hopper's larger tensor core instructions, so that
# gain is not the loader's alone. The faster the arithmetic, the more it matters that the matrix
# stays implicit.
#
# 10. Few filters
# ---------------
# The matrix is not in global memory, but all of it still travels from the L2 cache to shared
# memory: nine copies of each pixel. With only 64 filters there is too little arithmetic to hide
# that behind. Now, the tile that one tap needs is the tile of the tap to its left, moved along by
# one pixel. In shared memory a pixel is one row of the operand, and ``wgmma`` takes its operands by
# address. So load the pixels once for a whole row of the filter, and move the address.
#
# .. figure:: /pictures/conv_row_reuse.svg
#    :alt: Two image rows lie end to end with a zero between them. The three taps read that run from
#       three neighbouring starts.
#
#    The zero is the right-hand padding of one row and the left-hand padding of the next.
#
# That cuts the pixels' traffic to a third, for one wasted output in each row of the image. The step
# also makes the filters the 64 rows of a ``wgmma`` and the pixels its columns. Their number can be
# any multiple of 16, so the launcher can choose one that fills the last :term:`wave`.
#
# .. kernel:: conv2d/row_reuse.cu
#    :folded:
#
# .. ladder-step:: conv2d/row_reuse

kb.compare(
    FAMILY.select("implicit_gemm", "tensor_cores", "tma_im2col", "row_reuse"),
    lambda: inputs("float16", kb.size(gpu=(56, 64, 64), sim=(12, 64, 64))),
    title="64 filters, in float16",
    limit=False,
    counters=[],
    **FAMILY.problem,
)

# %%
# ``row_reuse`` is about twice as fast as ``tma_im2col``. Part of that gain is only a better fit,
# since step 9's tile has room for 128 filters. With more filters each load feeds more arithmetic,
# and the wasted outputs can cost more than the sharing saves. The launcher then loads once for each
# tap, as it must with a stride.
#
# 11. Few channels
# ----------------
# A network's first layer sees a photograph, with three channels. The copies above move eight
# channels or 64 at a time, so they first need an image that is mostly zeros, and then multiply
# those zeros too. But so thin an image is small, and the idea of the second step fits it again:
# stage a tile with its halo in shared memory, once. The matrix of windows is then not built even
# there. Each lane picks its part of a :term:`fragment` straight out of the staged pixels.
#
# .. kernel:: conv2d/few_channels.cu
#    :folded:
#
# .. ladder-step:: conv2d/few_channels


def photographs():
    side = kb.size(gpu=224, sim=32)
    images = kb.size(gpu=16, sim=1, memory=lambda images: 600 * images * side**2)
    return FAMILY.inputs(images, side, 3, 64, "float16", stride=2, window=7)


kb.compare(
    FAMILY.select("implicit_gemm", "tensor_cores", "few_channels"),
    photographs,
    title="Three channels and 7 × 7 filters, in float16",
    limit=False,
    counters=["global_load_sectors"],
    **FAMILY.problem,
)

# %%
# ``few_channels`` asks for the fewest sectors, and is several times as fast as ``tensor_cores``.
# The output is five times the size of the input, and at the speed of memory, writing it takes about
# a third of the kernel's time.
#
# A vision transformer's first layer has three channels too, but its windows are *patches* that do
# not overlap. A row of a patch is then one run of memory that no other window shares. ``best``
# views it as a single pixel, with 48 channels for a patch of 16 × 16, and step 10 does the rest.
#
# 12. Few of both
# ---------------
# The photograph at the top had one channel and three filters. A matrix product has nothing to offer
# there: its narrowest tile is nearly all zeros. So the last step goes back to the first, and gives
# each thread a column of eight outputs. Their windows overlap, so each pixel that it loads serves
# several of them, and each weight serves all eight.
#
# .. kernel:: conv2d/thread_tile.cu
#    :folded:
#
# .. ladder-step:: conv2d/thread_tile

kb.compare(
    FAMILY.select("direct", "shared_constant", "split_k", "thread_tile"),
    lambda: FAMILY.inputs(1, kb.size(gpu=2048, sim=32), 1, 1, window=5),
    title="One grey image and one filter",
    limit=False,
    counters=[],
    **FAMILY.problem,
)

# %%
# ``split_k`` multiplies 32 filters to keep one, and ``shared_constant`` eight, so here both lose
# even to ``direct``. ``thread_tile`` multiplies only the one, and is several times as fast as
# ``direct``.
#
# ``best`` chooses among these steps by the shape and the card. The book's
# :doc:`scoreboard </reference/scoreboard>` times it beside NVIDIA's cuDNN, on every convolution of
# a real network.
#
# What to remember
# ----------------
# - For a few small filters, skip the matrix product, and let each thread's outputs share its loads.
# - For many filters and channels, a convolution is a matrix product: pixels × taps times taps ×
#   filters. Reuse the best product that you have.
# - Do not build in memory what a loader can work out on the way.
# - Keep the channels innermost, so that a window is made of long, aligned runs.
# - No one tile suits a whole network. Count the blocks, and the zeros that a tile multiplies.
# - Winograd's algorithm and the FFT trade multiplications for transforms that many products share.
#   They rely on cancellation, so they must watch for the inputs that defeat it.
#
# Try this
# --------
# - Make ``inputs`` return filters of 1 × 1 and no padding. What does ``im2col`` copy then, and is
#   it needed at all?
# - Give ``large_windows`` one image, and then windows of 11 × 11. When does ``fourier`` win, and
#   why does its time grow so much more slowly with the window than ``split_k``'s?
#
# Sources
# -------
# - `CUTLASS Convolution
#   <https://github.com/NVIDIA/cutlass/blob/main/media/docs/cpp/implicit_gemm_convolution.md>`__
#   maps a convolution on to a GEMM with the same layouts, and keeps divisions out of the loader.
# - Andrew Lavin's `wincnn <https://github.com/andravin/wincnn>`__ derives the transforms for any
#   size of tile. It goes with Lavin and Gray's paper, *Fast Algorithms for Convolutional Neural
#   Networks*.
