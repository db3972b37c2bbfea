"""
How does one thread drive every GPU?
====================================

Several GPUs are several computers. Each has its own memory, and a kernel runs on just one of them.
To use them together you split the data into *shards*, launch a kernel on each GPU's shard, and then
combine their results. Launches return at once, so a single host thread can keep them all busy.

The combining is the job of NCCL, NVIDIA's library of *collectives*: operations in which every GPU
takes part. The commonest is the *all-reduce*, which adds up one array from each GPU and leaves the
sum on all of them.

.. code-block:: text

   GPU 0   shard 0 ──count──► [3 1 0] ──┐                ┌──► [5 4 4]
   GPU 1   shard 1 ──count──► [2 2 1] ──┼── all-reduce ──┼──► [5 4 4]
   GPU 2   shard 2 ──count──► [0 1 3] ──┘                └──► [5 4 4]

You will make a histogram in this way on however many GPUs there are, and learn why the calls to
NCCL must be grouped.

Keywords: NCCL in one thread; NCCL; multi-GPU; all-reduce; cudaSetDevice
"""

# %%
# The GPUs
# --------
# Each participant in a collective is a *rank*, numbered from 0, and here a rank is a GPU. NCCL does
# not let one process put two ranks on the same GPU. With a single card this lesson therefore has
# one rank: every call below is real, but the sum has only one term. :lesson:`The next lesson
# <multi_gpu/one_per_process>` has two ranks even then.

import os
from contextlib import contextmanager

import numpy as np

import kernelbook as kb

kb.require(gpu=True)

import cupy as cp
from cupy.cuda import nccl

if not nccl.available:
    cuda_major = cp.cuda.runtime.runtimeGetVersion() // 1000
    kb.require(packages={"nccl": f"nvidia-nccl-cu{cuda_major}"})

# Every rank is on this machine, so NCCL has no need of the network.
os.environ.update(NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1")

gpus = [cp.cuda.Device(index) for index in range(cp.cuda.runtime.getDeviceCount())]
print(f"GPUs: {len(gpus)}. Ranks: {len(gpus)}. Processes: 1.")

# %%
# Split, and launch on each
# -------------------------
# A thread has one *current device*, which ``with gpu:`` sets. Arrays, streams and launches belong
# to the device that was current when they were made. Forgetting to switch is the classic mistake,
# so everything for one GPU is made inside one such block.
#
# The kernel is the simplest histogram, and :lesson:`the histogram lesson <reductions/histogram>`
# has faster ones. No line of the second loop waits, so the last GPU starts while the first is still
# at work.

count_values = kb.kernel(
    """
__global__ void count_values(const unsigned char* values, int n, unsigned* counts) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) atomicAdd(&counts[values[i]], 1);
}
""",
    "count_values",
)

dice = np.random.default_rng(0).integers(0, 86, (3, 10_000_019), dtype="uint8")
values = dice.sum(axis=0, dtype="uint8")  # the sum of three 86-sided dice

streams, shards, counts, totals = [], [], [], []
for gpu, shard in zip(gpus, np.array_split(values, len(gpus)), strict=True):
    with gpu:
        streams.append(cp.cuda.Stream())
        shards.append(cp.asarray(shard))
        counts.append(cp.zeros(256, "uint32"))
        totals.append(cp.zeros(256, "uint32"))

for gpu, stream, shard, count in zip(gpus, streams, shards, counts, strict=True):
    with gpu, stream:
        count_values(kb.ceil_div(shard.size, 256), 256, (shard, shard.size, count))

# %%
# Communicators
# -------------
# A *communicator* is one rank's membership of the group. Making them is slow, because NCCL surveys
# the links between the GPUs and sets up buffers, so a program does it once. There are two ways to
# give one up. ``destroy`` lets its work finish. ``abort`` does not, and is the one to use after an
# error, when a collective may be waiting for a rank that will never come.


@contextmanager
def communicators():
    comms = nccl.NcclCommunicator.initAll([gpu.id for gpu in gpus])
    try:
        yield comms
    except BaseException:
        for comm in comms:
            comm.abort()
        raise
    for comm in comms:
        comm.destroy()


# %%
# Why the calls are grouped
# -------------------------
# Every rank must call the collective, and a call may wait until the other ranks have made theirs.
# Our one thread makes all the calls. If it waited in rank 0's, it would never reach rank 1's.
# Between ``groupStart`` and ``groupEnd`` the calls are only noted, and they are all started
# together at the end.
#
# A collective is queued on a stream, like a kernel. It therefore comes after the counting with no
# wait in between, and its result is not there until that stream has been synchronized. NCCL takes
# bare addresses and cannot tell what lies behind them: the count and the type must be right, and
# the same on each rank.

with communicators() as comms:
    nccl.groupStart()
    try:
        for comm, stream, count, total in zip(comms, streams, counts, totals, strict=True):
            comm.allReduce(
                count.data.ptr, total.data.ptr, 256, nccl.NCCL_UINT32, nccl.NCCL_SUM, stream.ptr
            )
    finally:
        nccl.groupEnd()
    for stream in streams:
        stream.synchronize()  # The totals are complete after this.

# %%
# Every GPU should now hold the histogram of all the data, of which it saw only its own shard.

expected = np.bincount(values, minlength=256)
for total in totals:
    kb.check(total.get(), expected)
kb.table(
    ["rank", "values counted", "values in its total"],
    [[str(r), int(counts[r].get().sum()), int(totals[r].get().sum())] for r in range(len(gpus))],
)

figure, axes = kb.plot.figure()
labels = [f"counted by GPU {gpu.id}" for gpu in gpus]
axes.stackplot(range(256), [count.get() for count in counts], labels=labels, alpha=0.6)
axes.plot(totals[-1].get(), color=kb.plot.INK, label="after the all-reduce")
axes.set(xlabel="value", ylabel="count")
axes.legend()
figure.suptitle(kb.plot.titled("The shards' histograms and their sum"))
kb.plot.show()

# %%
# Each rank gives the all-reduce only 256 counters, for millions of values. (With one GPU, its shard
# is all of the data, so the two curves coincide and nothing crosses a link.) A problem divides well
# when what must be shared is small beside what can be done alone.
#
# What to remember
# ----------------
# - Memory, streams and launches belong to the current device. Switch before you touch them.
# - Queue work on every GPU first, and only then wait for any.
# - When one thread calls a collective for several ranks, it must group the calls.
# - One thread launches for all, so with many GPUs and short kernels it becomes the limit. That is
#   why large programs give each GPU its own process.
#
# Try this
# --------
# - Pass the same array as the source and the destination. NCCL allows it.
# - Use ``comm.reduce`` to leave the sum on rank 0 alone.
# - With several GPUs, choose among them with ``CUDA_VISIBLE_DEVICES=1,0``. Which is now GPU 0?
#
# Sources
# -------
# - `NCCL User Guide, Examples
#   <https://docs.nvidia.com/deeplearning/nccl/user-guide/docs/examples.html>`__: one thread with
#   several devices, in C.
