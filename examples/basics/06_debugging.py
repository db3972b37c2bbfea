"""
How do you find a bug in a kernel?
==================================

A kernel cannot raise an exception, and the host has moved on by the time that it runs. So its
mistakes show up in three quite different ways:

.. code-block:: text

   the launch is impossible     ──►  an error at once, and no harm done
   a thread uses a wild address ──►  an error from some later call, and from every one after it
   a small overrun, or a race   ──►  no error, and perhaps even the right answer

You will cause each of them, and find the quiet ones with two tools: this book's simulator, which
runs anywhere, and NVIDIA's ``compute-sanitizer``, which needs a GPU.

Keywords: Debugging; compute-sanitizer; sticky error; out of bounds; illegal memory access
"""

# %%
# A launch that cannot start
# --------------------------
# This kernel reverses an array of 64 floats. Each thread puts one element in *shared memory*, which
# all the threads of a block can see, and takes out another. ``__syncthreads()`` is a *barrier*: no
# thread passes it until all have reached it.
#
# A block may have at most 1,024 threads. In C, a launch with more simply does not happen, and you
# learn of it only if you call ``cudaGetLastError``. CuPy and this book's launcher both raise.

import shutil
import subprocess
import sys
import textwrap

import numpy as np

import kernelbook as kb

CORRECT = """\
extern "C" __global__ void reverse(const float* in, float* out) {
  __shared__ float staged[64];
  int i = threadIdx.x;
  staged[i] = in[i];
  __syncthreads();
  out[i] = staged[63 - i];
}
"""
values = np.random.default_rng(0).standard_normal(64, dtype="float32")
on_gpu = kb.current_device().is_gpu


def reverse(source, threads=64):
    x, out = kb.xp.asarray(values), kb.xp.zeros(64, "float32")
    kb.kernel(source, "reverse")(1, threads, (x, out))
    return kb.to_host(out)


try:
    reverse(CORRECT, threads=2048)
except ValueError as error:
    print(error)

kb.check(reverse(CORRECT), values[::-1])
print("The next launch works as usual.")

# %%
# Two quiet bugs
# --------------
# An *overrun* is an access just past the end of an array. Ours comes from counting back from 64,
# when the last element is number 63. A GPU knows which large pieces of memory, called *pages*,
# belong to the program, but not where an array ends within one. So it does not notice, and the
# write lands in whatever comes next.
#
# A *race* is two threads using the same place with nothing to say which goes first, when one of
# them writes. Ours comes from leaving out the barrier. The result then depends on timing, and may
# be right in every test that you run.
#
# The simulator knows where each array ends, and which thread last touched each byte. It stops at
# the first fault, and names the line and the thread. ``with kb.simulator()`` selects it even on a
# machine with a GPU.

OVERRUN = CORRECT.replace("out[i] = staged[63 - i]", "out[64 - i] = staged[i]")
RACE = CORRECT.replace("__syncthreads();", "// no barrier")

found = []
for source in (OVERRUN, RACE):
    try:
        with kb.simulator():
            reverse(source)
    except kb.KernelFault as fault:
        print(f"{fault}\n")
        found.append(fault.kind)
assert found == ["out-of-bounds", "race"]

# %%
# With its checks off, the simulator lets the race happen, and we can look at the damage. Threads
# run in *warps* of 32. Each of our two warps reads the half of ``staged`` that the other writes, so
# the one that gets ahead finds nothing there yet. A GPU would give whatever the memory last held.
# The simulator gives NaN, so that those dots are missing from the chart.

with kb.simulator(checks=False):
    raced = reverse(RACE)

figure, axes = kb.plot.figure(height=3.0)
axes.plot(values[::-1], "o", markerfacecolor="none", markersize=8, label="expected")
axes.plot(raced, ".", label="without the barrier")
axes.set(xlabel="element", ylabel="value")
axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
figure.suptitle("One possible outcome of the race, on the simulator")
kb.plot.show()

# %%
# The same bugs on a GPU
# ----------------------
# ``compute-sanitizer`` comes with the CUDA toolkit, and runs any program with checks added to its
# kernels. ``--tool memcheck`` finds overruns and ``--tool racecheck`` finds races in shared memory.
# It is slow, but it takes problems far larger than the simulator can.
#
# It knows only of CUDA's own allocations. CuPy's pool (:lesson:`basics/device_memory`) rounds their
# sizes up and may put several arrays in one, so the byte after an array is usually still inside an
# allocation. So turn the pool off first, as this small program does, or an overrun will go unseen.

PROGRAM = """
import sys, cupy as cp, kernelbook as kb
cp.cuda.set_allocator(None)
x, out = cp.zeros(64, "float32"), cp.zeros(64, "float32")
kb.kernel(sys.argv[1], "reverse")(1, 64, (x, out))
print("The launch returned with no error.")
for call in ("out.get()", "cp.zeros(1)"):
    try:
        eval(call)
    except RuntimeError as error:
        print(call, "raised", error)
"""


def run(source, *tool):
    command = [*tool, sys.executable, "-c", PROGRAM, source]
    return subprocess.run(command, capture_output=True, text=True, timeout=120).stdout


def sanitize(source, tool):
    # Python's bindings try calls that the driver may lack, and those failures are no bugs of ours.
    quiet = ["--report-api-errors", "no", "--show-backtrace", "no"]
    return run(source, "compute-sanitizer", "--tool", tool, *quiet)


if not on_gpu:
    print("compute-sanitizer is left out: it needs a GPU.")
elif not shutil.which("compute-sanitizer"):
    print("compute-sanitizer is missing. Run: conda install -c conda-forge cuda-sanitizer-api")
else:
    for report in map(sanitize, (OVERRUN, RACE), ("memcheck", "racecheck")):
        for line in report.splitlines():
            if line.startswith("=========") and line.strip("= "):
                print(textwrap.fill(line[10:], 100, subsequent_indent=" " * 8))
        print()

# %%
# On a GPU the two reports name the same lines as the simulator did: line 6 for the overrun, and the
# write on line 4 with the read on line 6 for the race.
#
# An error that will not go away
# ------------------------------
# An address far outside any allocation is caught by the GPU itself. The launch has already returned
# by then, so the error is raised by whichever call next waits for the GPU, however innocent. It is
# also *sticky*. CUDA can no longer vouch for anything in this process, and every later call fails
# in the same way. The only cure is to start again, which in a notebook means restarting Python.
# That is why we do this in a process of its own.

WILD = CORRECT.replace("out[i]", "out[i + (1LL << 40)]")

if on_gpu:
    report = run(WILD)
    print(report, end="")
    assert report.count("cudaErrorIllegalAddress") == 2
else:
    print("The sticky error is left out: it needs a GPU.")

# %%
# To see the error at the launch that caused it, set ``CUDA_LAUNCH_BLOCKING=1`` in the environment.
# Every launch then waits for its kernel.
#
# What to remember
# ----------------
# - The line that reports a CUDA error is often not the one that caused it.
# - After an illegal address, restart the process.
# - The right answer does not prove a kernel right. Run each new one on the simulator or under
#   ``compute-sanitizer``, at a size that the block does not divide.
#
# Try this
# --------
# - Put the barrier inside ``if (i < 32)``. What does the simulator say?
# - Add ``printf("%d reads %d\n", i, 63 - i);`` to the kernel, doubling the backslash because the
#   source is a Python string. It works on the simulator too.
# - Remove the line that turns the pool off. Does ``memcheck`` still find the overrun?
#
# Sources
# -------
# - `CUDA Programming Guide, Error Checking in CUDA
#   <https://docs.nvidia.com/cuda/cuda-programming-guide/02-basics/intro-to-cuda-cpp.html#error-checking-in-cuda>`__:
#   why a kernel's error is reported by a later call.
# - `Compute Sanitizer
#   <https://docs.nvidia.com/compute-sanitizer/ComputeSanitizer>`__:
#   what ``memcheck``, ``racecheck`` and its other tools detect.
