"""
What does Triton write for you, and what does it cost?
======================================================

Most of the work in this book's kernels is deciding which thread holds which element, and moving
data between threads when that has to change. Triton is a language, embedded in Python, in which
that is the compiler's job. You write what one *block* does to whole tiles, and never name a thread.

.. code-block:: text

                                     in CUDA     in Triton
   how the work is cut into tiles    you         you
   what stays on chip, and when      you         you
   which thread holds what           you         the compiler
   shared memory and barriers        you         the compiler
   which instructions                you         the compiler

This lesson writes the book's softmax and matrix multiplication again in Triton, reads what the
compiler made of them, and times them beside the CUDA. It is worth knowing even if you never write
it, because ``torch.compile`` does.

Keywords: Triton
"""

# %%
# Softmax
# -------
# Here is the idea of ``on_chip`` from :lesson:`reductions/softmax`: a block reads a row once, keeps
# it in registers, and writes it once.
#
# .. kernel:: softmax/on_chip.cu
#    :launch: none
#    :folded:
#
# Triton calls a block a *program*. Below, ``col`` is a whole tile of indices, so ``x + col`` is a
# tile of addresses and ``values`` a tile of floats, spread somehow over the block's registers. A
# tile's shape must be a power of two that is known when compiling, which ``tl.constexpr`` marks.
# The ``mask`` is our bounds guard, and what it leaves out is loaded as ``other``.

import re

import kernelbook as kb
from kernelbook.kernels import hgemm, softmax

kb.require(gpu=True, arch=80, packages={"torch": "torch", "triton": "triton"})

import torch
import triton
import triton.language as tl


@triton.jit
def softmax_kernel(x, y, cols, WIDTH: tl.constexpr):
    start = tl.program_id(0).to(tl.int64) * cols
    col = tl.arange(0, WIDTH)
    values = tl.load(x + start + col, mask=col < cols, other=-float("inf"))
    powers = tl.exp(values - tl.max(values, axis=0))
    tl.store(y + start + col, powers / tl.sum(powers, axis=0), mask=col < cols)


# %%
# The launch gives the grid in square brackets, and the size of a block as a number of warps. Triton
# takes PyTorch's tensors and launches on its stream, so we hand it :lesson:`views of our arrays
# <libraries/pytorch>`. Both libraries are on the default stream here.

compiled = {}


def triton_softmax(x, axis, out):
    rows, cols = x.shape
    width = triton.next_power_of_2(cols)
    warps = min(max(width // 512, 1), 32)  # 16 elements a thread, while a block has room
    x, y = torch.from_dlpack(x), torch.from_dlpack(out)
    compiled["softmax", cols] = softmax_kernel[rows,](x, y, cols, width, num_warps=warps)


FLOATS = kb.size(gpu=2**26, memory=lambda floats: 52 * floats)
kb.sweep(
    {"Triton": triton_softmax, "CUDA, best": softmax.best},
    lambda cols: softmax.FAMILY.inputs(FLOATS // cols, cols),
    values=[1024, 4096, 4097, 16384, 50257],
    label="columns",
    title="Softmax in Triton and in CUDA",
    log="x",
    **softmax.FAMILY.problem,
)

# %%
# While a row is a power of two that fits in a block's registers, the five lines are as fast as the
# CUDA. Both are bound by memory, and there is nothing more to win. One column more than 4,096
# doubles the tile, half of which is then masked, and leaves the rows unaligned. Both slow down, and
# Triton the more.
#
# At 50,257 columns, the size of GPT-2's vocabulary, it falls far behind. The tile is 65,536 floats,
# which is every register of a multiprocessor, so part of it :term:`spills <spill>` to memory.
# ``softmax.best`` changes its algorithm there, and Triton will not do that for you.
#
# What it wrote
# -------------
# Triton compiles to :term:`PTX`, as CUDA does, so we can read its work as we read our own in
# :lesson:`tuning/ptx`. A launch returns the compiled kernel.


def report(keys, instructions):
    kernels = [compiled[key] for key in keys]
    rows = [
        [name, *(len(re.findall(pattern, each.asm["ptx"])) for each in kernels)]
        for name, pattern in instructions.items()
    ]
    rows.append(["registers a thread", *(each.n_regs for each in kernels)])
    rows.append(["words spilled", *(each.n_spills for each in kernels)])
    rows.append(["bytes of shared memory", *(each.metadata.shared for each in kernels)])
    kb.table(["", *(f"{name} at {size:,}" for name, size in keys)], rows)


report(
    [("softmax", cols) for cols in (4096, 4097, 50257)],
    {
        "16-byte loads": r"ld\.global\.v4",
        "4-byte loads": r"ld\.global\.b32",
        "shuffles": r"shfl\.sync",
        "barriers": r"bar\.sync",
    },
)

# %%
# From ``tl.max`` and ``tl.sum`` it wrote the two-level reduction of :lesson:`reductions/sum`:
# shuffles within each warp, and then shared memory and barriers between the warps.
#
# It also chose :term:`vector loads <vector load>`, but only at 4,096. They are legal only if every
# row starts at a multiple of 16 bytes, so Triton looks at the arguments of each launch, and
# compiles a separate version for pointers and integers that are multiples of 16. The book's
# launchers make the same test by hand.
#
# Matrix multiplication
# ---------------------
# A program owns a ``BM`` × ``BN`` tile of C and walks along k, as in :lesson:`gemm/sgemm`. Indexing
# with ``None`` turns a tile of rows and a tile of columns into a rectangle of addresses, by NumPy's
# rule of broadcasting. ``swizzle2d`` renumbers the programs in :term:`grouped tile order`, which
# is ours to ask for, since the compiler sees only one program at a time.
#
# There is no shared memory in the source, and no pipeline. ``num_stages`` asks for one.
# ``autotune`` times each configuration at the first launch for each shape, and keeps the fastest,
# as we did in :lesson:`gemm/autotuning`. It passes over those that the card has no room for.


@triton.autotune(
    [
        triton.Config({"BM": 128, "BN": 256, "BK": 64}, num_warps=8, num_stages=3),
        triton.Config({"BM": 128, "BN": 128, "BK": 32}, num_warps=4, num_stages=4),
    ],
    key=["m", "n", "k"],
)
@triton.jit
def gemm_kernel(a, b, c, m, n, k, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    down, across = tl.cdiv(m, BM), tl.cdiv(n, BN)
    i, j = tl.swizzle2d(tl.program_id(0) // across, tl.program_id(0) % across, down, across, 8)
    row = i * BM + tl.arange(0, BM)[:, None]
    col = j * BN + tl.arange(0, BN)[None, :]
    acc = tl.zeros((BM, BN), tl.float32)
    for k0 in range(0, k, BK):
        along, below = k0 + tl.arange(0, BK)[None, :], k0 + tl.arange(0, BK)[:, None]
        a_tile = tl.load(a + row * k + along, mask=(row < m) & (along < k), other=0.0)
        b_tile = tl.load(b + below * n + col, mask=(below < k) & (col < n), other=0.0)
        acc = tl.dot(a_tile, b_tile, acc)
    tl.store(c + row * n + col, acc.to(tl.float16), mask=(row < m) & (col < n))


def triton_gemm(a, b, out):
    (m, k), n = a.shape, b.shape[1]

    def grid(config):
        return (triton.cdiv(m, config["BM"]) * triton.cdiv(n, config["BN"]),)

    compiled["GEMM", n] = gemm_kernel[grid](*map(torch.from_dlpack, (a, b, out)), m, n, k)


SIDE = kb.size(gpu=4096, memory=lambda n: 60 * n * n)
for side in SIDE, SIDE + 1:
    kb.compare(
        {"Triton": triton_gemm, **hgemm.FAMILY.select("async_pipeline", "best")},
        lambda side=side: hgemm.FAMILY.inputs(side, side, side),
        title=f"Float16 GEMM in Triton and in CUDA, at {side:,}",
        library=hgemm.FAMILY.library if side == SIDE else None,
        counters=[],
        chart=side == SIDE,
        **hgemm.FAMILY.problem,
    )
    print(f"\nTriton chose {gemm_kernel.best_config.kwargs}\n")

report(
    [("GEMM", SIDE), ("GEMM", SIDE + 1)],
    {
        "wgmma": r"wgmma\.mma_async",
        "mma.sync": r"\smma\.sync",
        "cp.async": r"cp\.async\.c[ag]",
        "2-byte loads": r"ld\.global\.b16",
        "TMA": r"cp\.async\.bulk",
    },
)

# %%
# At the round size, a dozen lines come close to cuBLAS. The last table shows what they became on
# this card. ``tl.dot`` is the best tensor core instruction that Triton knows for it, the loads are
# ``cp.async`` into a ring of stages in shared memory, and the tiles there are swizzled. That is all
# of :lesson:`tensor_cores/mma`. On an H100 it beats that lesson's ``async_pipeline`` by far,
# because the same source compiles to ``wgmma``. What ``best`` has beyond it is the rest of
# :lesson:`tensor_cores/hopper`, for this source gets no TMA, no clusters and no persistent blocks.
# Triton has ways to ask for those, with which the kernel grows longer and belongs to one card.
#
# One more row and column make it several times slower, while on an H100 the CUDA kernels lose only
# about a quarter of their speed. Rows of 4,097 halves do not start at multiples of 16 bytes, or
# even of 4, which ``cp.async`` needs. So the pipeline is gone, and every element is a load of its
# own. The CUDA kernels have the same need, and their launchers meet it by first copying A and B
# into padded rows. The remedy would work for Triton too, but it is yours to think of.
#
# What it costs
# -------------
# - **Control.** A tile has no threads, so a trick that depends on which thread holds what cannot be
#   said. You steer with tile shapes, ``num_warps`` and ``num_stages``, and read the PTX.
# - **Cliffs.** The same source is fast at one shape and slow at the next, and nothing says so.
# - **Compiling.** Each new constant, alignment or configuration compiles for about a second at its
#   first launch. The results are cached on disk, and the autotuner's timings by default are not.
#
# What to remember
# ----------------
# - In Triton you write a block's work on tiles. The compiler deals the elements to threads, and
#   writes the vector loads, reductions, pipelines and tensor core instructions.
# - The algorithm is still yours: what is read once, what stays on chip, and in what order.
# - Time it at awkward shapes, and when it is slow, read the PTX for what is missing.
#
# Try this
# --------
# - Set ``num_stages=1`` in both configurations. Which instructions go, and what do they cost?
# - Give the softmax a loop over pieces of 4,096 columns, with the running maximum of ``online`` in
#   :lesson:`reductions/softmax`. It must read each row twice. At what width does it win?
# - Apply GELU to ``acc`` before the store. It is one line, and :term:`fusion` of this kind is the
#   usual reason to write a GEMM of your own.
#
# Sources
# -------
# - Triton's tutorial `Matrix Multiplication
#   <https://github.com/triton-lang/triton/blob/main/python/tutorials/03-matrix-multiplication.py>`__:
#   tiles of addresses, the order of programs, and the autotuner.
