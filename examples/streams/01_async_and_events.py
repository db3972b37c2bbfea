"""
When has a kernel really finished?
==================================

A launch does not run a kernel. It puts the kernel on a queue, called a *stream*, and returns. The
GPU takes work from that queue in order, in its own time, while the host goes on to the next line:

.. code-block:: text

   host   ─ launch ─ other work ─ synchronize ················ ─ next line ─►
              │                                               ▲
              ▼                                               │
   GPU    ····█████████████████ kernel ████████████████████████···············►

This is what lets a slow language keep a fast processor busy. It is also why so many published
timings are wrong. In this lesson you will see a launch return early, time a kernel in three ways of
which two are right, and find out which everyday lines make the host wait.

Keywords: Events and timing; event; synchronization; benchmarking
"""

# %%
# A launch returns early
# ----------------------
# This kernel applies Newton's method for a square root. Thirty iterations are plenty; more only
# take longer, which gives us a kernel whose duration we can choose. The first launch of any kernel
# also loads it onto the GPU, so we get that over with before we time anything.

import time

import numpy as np

import kernelbook as kb

kb.require(gpu=True)

import cupy as cp
import cupyx

newton = kb.kernel(
    """
__global__ void newton(const float* x, float* root, int n, int iterations) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  float square = x[i], guess = 1;
  for (int k = 0; k < iterations; ++k) guess = 0.5f * (guess + square / guess);
  root[i] = guess;
}
""",
    "newton",
)

host_x = np.random.default_rng(0).uniform(1, 100, 1 << 20).astype("float32")
x, root = cp.asarray(host_x), cp.zeros(host_x.size, "float32")
stream = cp.cuda.get_current_stream()
SLOW = 4096


def launch(iterations):
    newton(kb.ceil_div(x.size, 256), 256, (x, root, x.size, iterations))


launch(1)
stream.synchronize()

began = time.perf_counter()
launch(SLOW)
launched = time.perf_counter()
stream.synchronize()  # The host waits here until the queue is empty.
finished = time.perf_counter()

print(f"The launch returned after {1e6 * (launched - began):,.0f} µs.")
print(f"The kernel finished after {1e6 * (finished - began):,.0f} µs.")
kb.check(root.get(), np.sqrt(host_x.astype("float64")))

# %%
# Three clocks
# ------------
# So a host clock around a launch measures the launch. There are two cures. One is to *synchronize*,
# which means to wait for the GPU, before each reading of the clock. The other is to let the GPU
# keep the time. An *event* is a marker that goes on the queue like a kernel, and the GPU writes the
# time in it on getting there.
#
# Predict how each of the three will change as the kernel is given more to do.


def host_clock(iterations):
    began = time.perf_counter()
    launch(iterations)
    elapsed = time.perf_counter() - began
    stream.synchronize()  # Too late for this reading, but it keeps the next one clean.
    return 1e6 * elapsed


def host_clock_with_wait(iterations):
    stream.synchronize()  # Earlier work would otherwise be counted.
    began = time.perf_counter()
    launch(iterations)
    stream.synchronize()
    return 1e6 * (time.perf_counter() - began)


def events(iterations):
    start, end = cp.cuda.Event(), cp.cuda.Event()
    start.record()
    launch(iterations)
    end.record()
    end.synchronize()  # An event has no time in it until the GPU has reached it.
    return 1000 * cp.cuda.get_elapsed_time(start, end)


clocks = {"host clock": host_clock, "host clock, waiting": host_clock_with_wait, "events": events}
work = [1, 4, 16, 64, 256, 1024, 4096]
readings = {
    name: [np.median([clock(iterations) for _ in range(7)]) for iterations in work]
    for name, clock in clocks.items()
}
readings["kb.measure"] = [
    kb.measure(lambda r=iterations: launch(r), samples=7).us for iterations in work
]
kb.plot.lines(work, readings, "iterations", "µs reported", title="One kernel, timed", log="xy")

# %%
# The bare host clock stays within a factor of two or three while the kernel grows hundreds of times
# longer, since all that it sees is the launch. If a GPU seems to take the same time however large
# the problem is, suspect this mistake.
#
# The other two agree on long kernels and overstate short ones. Even events do: the GPU stamps
# ``start`` at once, and then stands idle while Python prepares the launch.
# :func:`kernelbook.measure` avoids that by keeping the GPU occupied until both events and the
# kernel are in the queue. Use it, or its trick, to time a kernel. Use the waiting host clock to
# time what a user would experience.
#
# Asking without waiting
# ----------------------
# An event can also be asked whether it has happened. Until it has, the host is free to do something
# useful. Here it works on the reference answer, a piece at a time.

pieces = np.array_split(host_x.astype("float64"), 2000)
root.fill(0)
launch(SLOW)
ready = stream.record()
done = 0
while not ready.done and done < len(pieces):
    np.sqrt(pieces[done], out=pieces[done])
    done += 1
print(f"The host got through {done:,} of its {len(pieces):,} pieces while the kernel ran.")

reference = np.concatenate(pieces[:done] + [np.sqrt(piece) for piece in pieces[done:]])
kb.check(root.get(), reference)

# %%
# Which lines wait?
# -----------------
# Most synchronization is not spelt ``synchronize``. The host must wait whenever it needs a value
# that the GPU has yet to produce. To find out whether a line does, we start the slow kernel, run
# the line, and see whether the kernel has finished by the time that the line has.

pinned = cupyx.empty_like_pinned(host_x)
lines = {
    "launch(1)": lambda: launch(1),
    "x + 1": lambda: x + 1,
    "x.sum()": lambda: x.sum(),
    "float(x.sum())": lambda: float(x.sum()),
    "if x[0] > 0:": lambda: bool(x[0] > 0),
    "x[x > 50]": lambda: x[x > 50],
    "x.get()": lambda: x.get(),
    "x.get(blocking=False)": lambda: x.get(blocking=False),
    "x.get(out=pinned, blocking=False)": lambda: x.get(out=pinned, blocking=False),
    "cudaFree": lambda: cp.cuda.runtime.free(cp.cuda.runtime.malloc(1024)),
}
rows = []
for text, line in lines.items():
    line()  # CuPy compiles and allocates the first time.
    launch(SLOW)
    slow_kernel = stream.record()
    began = time.perf_counter()
    line()
    elapsed = time.perf_counter() - began
    rows.append([text, "yes" if slow_kernel.done else "no", round(1e6 * elapsed)])
    stream.synchronize()
kb.table(["line", "waited", "host time (µs)"], rows)

# %%
# ``x.sum()`` does not wait, because its result is an array that stays on the GPU. Turning that into
# a Python number does, and so does branching on it or printing it. ``x[x > 50]`` waits because the
# *size* of its result depends on the data, and the host must know the size to allocate it.
#
# A download can be left to run by itself only if its destination is *pinned*, a kind of host memory
# that :lesson:`streams/transfers` explains. Otherwise it waits, even with ``blocking=False``.
# ``cudaFree`` waits in case a kernel is still using the memory, which is one reason why CuPy keeps
# freed memory in a pool.
#
# A profiler of Python charges the kernel's time to whichever line waits first. If a harmless
# ``float`` seems to be the slowest thing in your program, look at what was launched before it.
#
# What to remember
# ----------------
# - A launch only queues work. Work in one stream runs in order, so one kernel can use another's
#   result with no wait in between.
# - Time with events, or synchronize before both readings of a host clock. Warm up first.
# - Any line that brings a value to the host is a synchronization boundary. Keep such lines out of
#   inner loops, and the queue will stay full.
# - Errors are late too: a kernel's fault is reported by a later call (:lesson:`basics/debugging`).
#
# Try this
# --------
# - Run this with ``CUDA_LAUNCH_BLOCKING=1`` in the environment. Every launch then waits for its
#   kernel. Predict the bare host clock's line, and the table.
# - Add ``cp.where(x > 50, x, 0)`` and ``x.max().item()`` to the table. Predict them first.
# - Launch the slow kernel 5,000 times in a loop on ``x = x[:256]``, timing each launch. After a
#   while a launch takes as long as a kernel. What does that tell you about the queue?
#
# Sources
# -------
# - `CUDA Programming Guide, Asynchronous Execution
#   <https://docs.nvidia.com/cuda/cuda-programming-guide/02-basics/asynchronous-execution.html>`__:
#   streams, events and the ways to wait for them.
# - `CUDA Best Practices Guide, Using CPU Timers
#   <https://docs.nvidia.com/cuda/cuda-c-best-practices-guide/index.html#using-cpu-timers>`__:
#   why a host clock needs a synchronization.
