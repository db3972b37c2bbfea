"""
How do you add up an array in parallel?
=======================================

A loop that adds numbers one by one looks hopelessly serial, since each addition needs the one
before. But the additions can be regrouped into a tree, in which all those on one level are
independent. Turning many values into one like this is called a *reduction*.

.. code-block:: text

   3   1   4   1 │ 5   9   2   6       add the upper half to the lower half,
   8  10 │ 6   7                       and again,
  14 │17                               and again:
  31                                   n numbers take log₂ n levels

This lesson builds that tree in global memory, in shared memory and in registers, and then finds
that the fastest kernel has hardly any tree at all. It ends with what regrouping does to rounding.

Keywords: Sum reduction; reduction; warp shuffle; __shfl_sync; reduce
"""

# %%
# The problem
# -----------
# A sum must read every float once and need write only one, so the limit is the speed of reading.
# Every speed below is the size of the input divided by the time. The numbers are all positive, so
# that a kernel which drops some of them cannot be saved by their cancelling out.

import numpy as np

import kernelbook as kb
from kernelbook.kernels import reduce_sum


def inputs():
    n = kb.size(gpu=1 << 28, sim=1 << 15, memory=lambda n: 16 * n)
    return kb.xp.random.default_rng(0).random(n, dtype="float32")


# %%
# 1. A tree in global memory
# --------------------------
# A level cannot start until the one below is complete. Blocks cannot wait for one another in an
# ordinary launch, but launches on one stream run in order, so make each level a launch.
#
# Predict the traffic. The levels read n + n/2 + … = 2n floats and write n, which is three times
# what is needed. This step can reach a third of the limit at best.
#
# .. kernel:: reduce_sum/global_tree.cu
#
# .. ladder-step:: reduce_sum/global_tree
#
# 2. A tree in shared memory
# --------------------------
# The threads of one block *can* wait for one another, at ``__syncthreads()``. So a block climbs
# eight levels in shared memory and writes one float for the 256 that it read. The barrier is
# outside the ``if``, because every thread must reach it. Adding the upper half to the lower, rather
# than each float to its neighbour, keeps the working threads in the same warps and on different
# banks.
#
# The blocks' sums are a smaller array, which the same kernel reduces again.
#
# .. kernel:: reduce_sum/static_shared.cu
#    :launch: _in_passes
#
# .. ladder-step:: reduce_sum/static_shared
#
# 3. Dynamic shared memory
# ------------------------
# An ``extern __shared__`` array takes its size from the launch, so the block size need not be known
# when the kernel is compiled. That is a convenience, and not an optimization: the compiler can no
# longer unroll the loop.
#
# .. kernel:: reduce_sum/tree.cuh
#
# .. kernel:: reduce_sum/dynamic_shared.cu
#
# .. ladder-step:: reduce_sum/dynamic_shared
#
# 4. Finish with an atomic
# ------------------------
# One ``atomicAdd`` from each block replaces the later passes and their scratch arrays. The total
# must be zeroed before every launch.
#
# .. kernel:: reduce_sum/atomic.cu
#
# .. ladder-step:: reduce_sum/atomic
#
# 5. A tree in registers
# ----------------------
# A *shuffle* lets each lane of a warp read another lane's register, with no memory and no barrier.
# If every lane adds the value of the lane 16 away, then 8, 4, 2 and 1, all 32 end with the warp's
# sum. That pattern is called a *butterfly*. ``__shfl_xor_sync`` makes it, ``__shfl_up_sync`` and
# ``__shfl_down_sync`` read a lane some way below or above, and ``__shfl_sync`` reads any lane that
# you name. Their mask names the lanes that take part, and the instruction waits for them. For a
# block, each warp leaves its sum in shared memory, and those are shuffled in turn. The rest of the
# book reuses this header.
#
# .. kernel:: common/warp.cuh
#
# .. kernel:: reduce_sum/shuffle.cu
#
# .. ladder-step:: reduce_sum/shuffle
#
# 6. More work for each thread
# ----------------------------
# So far a thread loads one float and then spends the rest of its life in the tree, with no load in
# flight. But a tree is needed only to occupy the threads that the GPU has, and the array has
# hundreds of floats for each of those. Let each thread add its share with the serial loop that we
# began by rejecting, and climb the tree once at the end.
#
# .. kernel:: reduce_sum/grid_stride.cu
#
# .. ladder-step:: reduce_sum/grid_stride
#
# 7. Four floats at a time
# ------------------------
# Each thread still has only one load in flight, and memory is slow to answer. It stays busy only if
# many bytes have been asked for, so this step issues several ``float4`` loads before the first
# addition. :lesson:`reductions/histogram` shows ``walk_vectors``, which also handles an input that
# is not aligned. With sixteen floats a thread, the tree is rare enough that blocks need not loop.
#
# .. kernel:: reduce_sum/vectorized.cu
#
# .. ladder-step:: reduce_sum/vectorized

# The longest chain of additions is the atomic step's, with one for each block.
problem = reduce_sum.FAMILY.problem | {"tolerance": lambda x: {"terms": x.size // 256}}
kb.compare(
    reduce_sum.STEPS,
    inputs,
    title="The sum of an array",
    library=reduce_sum.FAMILY.library,
    counters=["global_store_sectors", "barriers", "warp_instructions"],
    **problem,
)

# %%
# The surprise is that the shared-memory trees are about as slow as the global one, though they move
# a third of the bytes. They spend their time at barriers, with no loads in flight. The atomic step
# is the slowest of all, since at full size a million blocks queue at one address to save passes
# that were tiny.
#
# Shuffles help by removing three barriers in four, even though they take more instructions: every
# warp now climbs the whole tree, where before the idle warps skipped it. The largest gain comes
# from step 6, which makes the tree rare instead of making it fast. Wider loads then bring the sum
# close to the limit, and level with CUB, the NVIDIA library that CuPy calls.
#
# A warp does not run in lockstep
# -------------------------------
# Older tutorials drop the barriers once only 32 threads are left, on the grounds that a warp's
# lanes execute each instruction together. Since Volta, each lane has its own program counter and
# nothing promises that. Here are those last levels three ways: bare, with the ``volatile`` that the
# tutorials add, and with ``__syncwarp()``, the barrier for one warp.

LAST_LEVELS = """
__global__ void last_levels(const float* in, float* out) {
  __shared__ QUALIFIER float partial[64];
  int t = threadIdx.x;
  float sum = in[t];
  partial[t] = sum;
  partial[t + 32] = 0;
  for (int half = 16; half > 0; half /= 2) {
    SYNC;  // the level below is written
    sum += partial[t + half];
    SYNC;  // and read
    partial[t] = sum;
  }
  if (t == 0) *out = sum;
}
"""
VARIANTS = {"bare": ("", ""), "volatile": ("volatile", ""), "__syncwarp": ("", "__syncwarp()")}


def sum_of_1_to_32(qualifier, sync):
    kernel = kb.kernel(LAST_LEVELS, "last_levels", defines={"QUALIFIER": qualifier, "SYNC": sync})
    out = kb.xp.zeros(1, "float32")
    try:
        kernel(1, 32, (kb.xp.asarray(np.arange(1, 33, dtype="float32")), out))
    except kb.KernelFault:
        return "a race"
    return int(out[0])


rows = []
for name, variant in VARIANTS.items():
    on_gpu = sum_of_1_to_32(*variant) if kb.current_device().is_gpu else "needs a GPU"
    with kb.simulator():
        rows.append([name, on_gpu, sum_of_1_to_32(*variant)])
kb.table(["the answer is 528", "GPU", "simulator"], rows)
assert rows[0][2] == "a race" and rows[2][2] == 528

# %%
# The bare version is wrong on a real GPU: with no barrier, the compiler may assume that no other
# thread is looking, and move the loads above the stores. The sum is then of whatever was left in
# shared memory. ``volatile`` stops the compiler, and gives the right answer for as long as the
# lanes happen to stay together, which is why the simulator still calls it a race.
#
# To see that lanes need not stay together, here two lanes of one warp take turns to count, each in
# its own branch, and each waiting for the other. In lockstep one branch would have to finish before
# the other began, and the first wait would never end.

take_turns = kb.kernel(
    """
__global__ void take_turns(int* counter, int* log) {
  if (threadIdx.x == 0) {
    for (int turn = 0; turn < 8; turn += 2) {
      while (atomicAdd(counter, 0) != turn) {}
      log[turn] = 0;
      atomicAdd(counter, 1);
    }
  } else {
    for (int turn = 1; turn < 8; turn += 2) {
      while (atomicOr(counter, 0) != turn) {}
      log[turn] = 1;
      atomicExch(counter, turn + 1);
    }
  }
}
""",
    "take_turns",
)
counter, log = kb.xp.zeros(1, "int32"), kb.xp.zeros(8, "int32")
take_turns(1, 2, (counter, log))
print("The turns went to lanes", kb.to_host(log).tolist())
assert int(counter[0]) == 8

# %%
# Rounding and determinism
# ------------------------
# Float addition rounds, so regrouping changes the answer. The error depends on how many additions
# a number passes through, and on how large the running sum is when it does. A serial float32 loop
# is the worst case: once its sum reaches 2²⁴, adding a number below 1 changes nothing. A tree adds
# numbers of like size, and each passes through only log₂ n additions. Here the parallel algorithm
# is the more accurate one.

x = inputs()[: 1 << 26]
exact = float(x.astype("float64").sum())
sums = {"a serial loop": [float(np.cumsum(kb.to_host(x))[-1])]}
for name in ("static_shared", "atomic", "grid_stride", "vectorized"):
    answers = [float(reduce_sum.STEPS[name](x)) for _ in range(kb.size(gpu=20, sim=2))]
    sums[reduce_sum.FAMILY.label(name)] = answers
kb.table(
    [f"{x.size:,} floats", "worst relative error", "runs", "different answers"],
    [
        [name, f"{max(abs(run / exact - 1) for run in runs):.1e}", len(runs), len(set(runs))]
        for name, runs in sums.items()
    ],
)
assert len(set(sums["7. vectorized"])) == 1

# %%
# The atomic step is a serial loop over the blocks' sums, so it is less accurate than the trees. It
# also takes them in whatever order they finish, so on a GPU its answer changes from run to run.
# (The simulator always picks the same order.) That makes a bug hard to reproduce, and it is why the
# last step pays for a second launch. Its order is fixed by the array's length and alignment, so it
# repeats exactly. The last block to finish could add up the others' sums instead, but it needs a
# zeroed counter to learn that it is last, and so saves almost nothing.
#
# What to remember
# ----------------
# - Reduce in each thread first, then across the warp, the block and the grid. Each level costs more
#   than the one before, and should see less data.
# - Fewer bytes do not mean less time if the kernel was waiting for something else.
# - Lanes that exchange data need a ``_sync`` instruction. Being in one warp is not enough.
# - A fixed tree is accurate and repeatable. Float atomics are less accurate, and do not repeat.
#
# Try this
# --------
# To edit a kernel, first run ``kernelbook copy reductions/sum``, which puts this script and its
# kernels in the current folder.
#
# - In ``kernels/reduce_sum/static_shared.cu``, add neighbours instead: ``if (t % (2 * d) == 0)``,
#   for d = 1, 2, 4, …. Predict the change in ``divergent_branches`` and ``warp_instructions``.
# - Launch ``grid_stride`` with one block for each multiprocessor. How much of the speed is left?
# - Turn the last step into a dot product. What is its limit, in elements a second?
#
# Sources
# -------
# - `CUB, Warp-Wide Collective Primitives <https://nvidia.github.io/cccl/cub/warp_wide.html>`__:
#   NVIDIA's library form of the operations that a warp does together.
# - `Floating Point and IEEE 754 <https://docs.nvidia.com/cuda/floating-point/contents.html>`__:
#   NVIDIA's white paper on rounding, with a dot product as its example.
