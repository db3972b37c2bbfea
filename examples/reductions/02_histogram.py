"""
How do you count bytes as fast as you can read them?
====================================================

A histogram counts how often each value occurs. It reads each byte once and writes almost nothing,
so the speed of memory ought to be its only limit. But the *data* chooses which counter to update,
so any two threads may want the same one, and every update must be atomic
(:lesson:`reductions/atomics`). The work is to move those atomics to where they are cheap:

.. code-block:: text

   bytes ──► a block's own counters ──► the 256 results
             in shared memory           in global memory
             one atomic a byte          256 atomics a block

Keywords: Histogram; privatization
"""

# %%
# The problem
# -----------
# There are 256 counters, or *bins*, one for each value of a byte. We start with uniform random
# bytes, and come to less friendly data at the end. Counts are integers, so the check is exact.

import numpy as np

import kernelbook as kb
from kernelbook.kernels import histogram

rng = np.random.default_rng(0)


def repeated(sample):
    """An input of full size, made by repeating a sample from the host."""
    n = kb.size(gpu=1 << 28, sim=1 << 14, memory=lambda n: 16 * n)
    return kb.xp.tile(kb.xp.asarray(sample[:n].astype("uint8")), max(1, n // sample.size))


SAMPLE = 1 << 20
uniform = rng.integers(0, 256, SAMPLE)

# %%
# 1. Atomics in global memory
# ---------------------------
# The direct way sends one atomic for each byte, and the whole GPU queues at 256 addresses.
#
# .. kernel:: histogram/global_atomics.cu
#
# .. ladder-step:: histogram/global_atomics
#
# 2. A private histogram for each block
# -------------------------------------
# Counts can be added in any grouping, so each block can keep its own and hand them in at the end.
# This is *privatization*. The private bins are in shared memory, so each multiprocessor serves its
# own atomics and they all work at once.
#
# There are two barriers. Shared memory starts with whatever was left in it, so the bins must be
# zeroed before anyone counts; and everyone must have finished counting before the bins are handed
# in. Predict the global atomics: 256 for each block, however long the input. That is why the
# launch has only as many blocks as the GPU can hold, each looping over a large share.
#
# .. kernel:: histogram/privatized.cu
#
# .. ladder-step:: histogram/privatized
#
# 3. Sixteen bytes at a time
# --------------------------
# A warp that loads one byte in each lane fetches only 32 bytes, and then waits hundreds of cycles
# for them. Too little is in flight to keep memory busy. A ``uint4`` load fetches sixteen times as
# much for the same wait.
#
# .. kernel:: histogram/vectorized.cu
#
# .. ladder-step:: histogram/vectorized
#
# .. kernel:: histogram/bytes.cuh
#
# A 16-byte load must be aligned, and the input may be a view that starts anywhere. This header,
# which the sum and the maximum use too, deals with the odd elements at either end.
#
# .. kernel:: common/vector_walk.cuh
#    :folded:
#
# 4. A bank for each lane
# -----------------------
# Shared memory has 32 banks, and each serves one address at a time
# (:lesson:`memory/bank_conflicts`). Bin b is in bank b mod 32, so a warp with 32 random bytes is
# throwing 32 balls at 32 buckets, and must wait for the fullest. Each turn at the banks is called a
# :term:`wavefront`. How many does a warp need?


def wavefronts_for_a_warp(sample):
    """The most distinct bins that a warp's lanes ask of one bank, averaged over many warps."""
    warps = sample[: 32 * 1000].reshape(-1, 32)
    return np.mean([np.bincount(np.unique(warp) % 32).max() for warp in warps])


print(f"A warp of uniform bytes needs {wavefronts_for_a_warp(uniform):.2f} wavefronts.")

# %%
# We can take the choice of bank away from the data. Keep 32 copies of each bin in a row, and let
# lane l use only copy l. The byte chooses the row and the lane chooses the bank, so every warp
# needs exactly one wavefront. The price is 32 KB of shared memory, which a large block shares.
#
# .. kernel:: histogram/bank_per_lane.cu
#
# .. ladder-step:: histogram/bank_per_lane

kb.compare(
    histogram.STEPS,
    lambda: repeated(uniform),
    title="A histogram of uniform bytes",
    library=histogram.FAMILY.library,
    counters=["global_atomics", "shared_atomics", "global_load_requests"],
    **histogram.FAMILY.problem,
)

# %%
# Privatizing is by far the largest factor. It removes no atomics, as the counts show: it moves
# them. Wide loads bring the next largest gain, and a bank for each lane a smaller one, which leaves
# the kernel somewhat short of the speed of reading.
#
# Skewed data
# -----------
# Real data is seldom uniform. A night-time photograph is mostly dark, and a sparse array is mostly
# zeros. Here are three more inputs: one whose values crowd near zero, one with a single value, and
# one whose values are all multiples of 32, like an image reduced to eight shades.

samples = {
    "uniform": uniform,
    "skewed": np.minimum(rng.geometric(0.2, SAMPLE) - 1, 255),
    "all zeros": np.zeros(SAMPLE, int),
    "multiples of 32": uniform // 32 * 32,
}
wavefronts = {name: wavefronts_for_a_warp(sample) for name, sample in samples.items()}
kb.table(
    ["input", "share of the\ncommonest value", "wavefronts for\na warp"],
    [
        [name, f"{np.bincount(sample).max() / SAMPLE:.1%}", f"{wavefronts[name]:.2f}"]
        for name, sample in samples.items()
    ],
)

# %%
# Global atomics should suffer when one value has a large share, and ``vectorized`` when a warp
# needs many wavefronts. ``bank_per_lane`` should not notice either.


def speeds(sample):
    x, rates = repeated(sample), {}
    for name, step in histogram.STEPS.items():
        part = x[: x.size // 32] if name == "global_atomics" else x  # or it takes too long
        histogram.FAMILY.check(step(part), part)
        if kb.current_device().is_gpu:
            us = kb.measure(lambda s=step, p=part: s(p)).us
            rates[histogram.FAMILY.label(name)] = part.nbytes / us / 1000
    return rates


measured = {name: speeds(sample) for name, sample in samples.items()}
if kb.current_device().is_gpu:
    figure, panels = kb.plot.figure(2, 2, height=4.4, sharex=True, sharey=True)
    for axes, (name, rates) in zip(panels.flat, measured.items(), strict=True):
        kb.plot.bars(rates, "", title=name, ax=axes)
    figure.supxlabel("GB/s (higher is better)", fontsize=10)
    figure.suptitle(kb.plot.titled("The same kernels on other data"))
    kb.plot.show()
else:
    kb.plot.bars(wavefronts, "wavefronts for a warp with one copy of the bins (lower is better)")

# %%
# Skew makes global atomics slower still. In shared memory it does no harm, which goes against the
# usual advice: ``vectorized`` is *faster* on the skewed bytes and the zeros than on uniform ones,
# as the wavefronts predict. When several lanes add 1 to the same address, recent GPUs count those
# lanes and make one addition, so equal bytes are free. What costs is different bins in one bank,
# and the multiples of 32 put all of theirs in bank 0. ``privatized`` notices none of this, because
# it is waiting for its narrow loads. Only the last step is fast whatever the data.
#
# What to remember
# ----------------
# - Privatize: count close to the threads, and merge once.
# - Make each private copy earn its keep, with few blocks that each do much work.
# - When the data chooses the addresses, the speed depends on the data. Measure on more than
#   uniform noise.
#
# Try this
# --------
# To edit a kernel, first run ``kernelbook copy reductions/histogram``, which puts this script and
# its kernels in the current folder.
#
# - Delete the first barrier of ``kernels/histogram/privatized.cu`` and run with
#   ``KERNELBOOK_BACKEND=sim``.
# - Swap the indices in ``kernels/histogram/bank_per_lane.cu``, to ``bins[lane][byte]``. Each lane
#   still has its own copy. Which bank does it use now?
# - 65,536 bins do not fit in shared memory. Which step would you start from for 16-bit values?
#
# Sources
# -------
# - NVIDIA, `Fast Histograms Using Shared Atomics on Maxwell
#   <https://developer.nvidia.com/blog/gpu-pro-tip-fast-histograms-using-shared-atomics-maxwell/>`__:
#   a private histogram for each block, merged at the end.
# - `Fast 256-bin histogram <https://forums.developer.nvidia.com/t/fast-256-bin-histogram/42585>`__:
#   a design from NVIDIA's forum that gives each lane its own bank.
