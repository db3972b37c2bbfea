"""
What does a whole CUDA program look like?
=========================================

So far the host has been Python, which has allocated the device's memory, copied to it and noticed
every error on your behalf. In C++ those jobs are yours. They are done by calling the *CUDA
runtime*, a library whose functions all have names that start with ``cuda``.

.. code-block:: text

   host's memory       a, b                                  sum
                        │ 2. upload                           ▲ 4. download
                        ▼                                     │
   device's memory   d_a, d_b ───── 3. add<<<...>>> ─────► d_sum      1. allocate, and 5. free

You will read a program that adds two arrays, and run it. Then you will break it in the ways that
nearly everyone does, one line at a time, and learn what each mistake looks like.

Keywords: Whole programs; error checking; cudaGetLastError; launch syntax
"""

# %%
# The program
# -----------
# One ``.cu`` file holds the code for both sides. The function marked ``__global__`` is compiled for
# the GPU, and the rest for the CPU.
#
# .. program-file:: add.cu
#
# **Allocate.** ``cudaMalloc`` reserves device memory. It knows nothing of types, so it counts in
# bytes. Its return value is a status, so the new address has to come back another way: we pass
# ``&d_a``, the place where our pointer is kept, and it writes the address there. ``a`` and ``d_a``
# are both of type ``float*``, and only our names say which memory each points into.
#
# **Upload and download.** ``cudaMemcpy`` takes the destination first, like an assignment, then the
# source, the bytes and the direction.
#
# **Launch.** The number of blocks and the number of threads in each go between ``<<<`` and ``>>>``.
# The arguments are copied to the device, but for a pointer that means only the address.
#
# **Check.** No runtime call throws an exception or prints a word. Each returns a status, and a
# program that ignores a failure simply goes on, so every call here is wrapped in ``CHECK``.
#
# To run it, save the file and give this command. It builds the program with NVIDIA's compiler,
# :term:`nvcc`, and runs it on your GPU if you have one, and otherwise on the simulator. What
# follows ``--`` goes to ``main``.
#
# .. code-block:: text
#
#    kernelbook run add.cu -- 100000
#
# This lesson does the same from Python. ``build`` hands the book's copy of a file to
# :func:`kernelbook.program`, and ``run`` raises an error unless the exit status is 0.

import kernelbook as kb
from kernelbook.kernels.programs import build

kb.programs.require_nvcc()

add = build("add.cu")
for n in (1, 257, 100_000):
    add.run(n)

# %%
# Mistakes with pointers
# ----------------------
# Now to break it. ``mistake`` changes a line, builds the program again and runs it, and insists
# that it fails. It always uses the simulator, which knows the size, the contents and the owner of
# every allocation. Before you read each report, predict what a GPU would do.
#
# The first mistake is to look for the answer where the kernel left it.


def mistake(change):
    with kb.simulator():
        build("add.cu", change=change).run(fails=True)


mistake({"wrong += sum[i]": "wrong += d_sum[i]"})

# %%
# The compiler has no objection, since a pointer is a pointer. But that address means nothing to the
# CPU, and on a machine with a GPU the program dies with the two words "Segmentation fault". The
# host can reach device memory only through a copy.
#
# The same confusion works the other way round.

mistake({"(d_a, d_b, d_sum, n)": "(a, d_b, d_sum, n)"})

# %%
# Most GPUs stop the kernel with "an illegal memory access was encountered". Some systems let a
# kernel reach ordinary host memory, and there the program works, until you give it to someone else.
#
# A pointer also outlives its memory. ``cudaFree`` takes the allocation away and leaves the address
# in our variable, looking as good as ever.

mistake({"int threads = 256;": "int threads = 256; CHECK(cudaFree(d_b));"})

# %%
# Mistakes with sizes and copies
# ------------------------------
# ``new float[n]`` counts elements and ``cudaMalloc`` counts bytes. Forget that, and the array is a
# quarter of the size that you meant.

mistake({"cudaMalloc(&d_sum, bytes)": "cudaMalloc(&d_sum, n)"})

# %%
# The kernel is innocent, although it is the kernel that goes out of bounds. A GPU would probably
# let it, because it protects memory in large pages and not array by array. The three quarters that
# do not fit would land on whatever came next, and the first complaint would be the download's
# "invalid argument".
#
# A line that is copied and half edited gives a copy whose direction disagrees with its pointers.

mistake({"d_sum, bytes, cudaMemcpyDeviceToHost": "d_sum, bytes, cudaMemcpyHostToDevice"})

# %%
# The runtime can tell from an address which memory it is in, so you may write ``cudaMemcpyDefault``
# for any direction. Spelling it out gives the runtime, and your reader, something to check.
#
# The quietest mistake is a copy that is not there at all.

mistake({"CHECK(cudaMemcpy(d_b, b, bytes, cudaMemcpyHostToDevice));": ""})

# %%
# ``cudaMalloc`` does not clear what it hands out. On a GPU every call would succeed, and the kernel
# would add whatever ``d_b`` happened to hold. That is often zeros, which can pass for an answer.
#
# Mistakes with statuses
# ----------------------
# A block may have at most 1,024 threads. A launch that asks for more is refused, and no thread
# runs. But ``<<<...>>>`` has no return value. The runtime keeps the status as its *last error*, and
# that is why ``cudaGetLastError`` follows the launch.

mistake({"int threads = 256;": "int threads = 2048;"})

# %%
# The first line came from our own ``CHECK``, and is all that a GPU would tell you. The note after
# it is the simulator's. Now take the check away.

mistake({"int threads = 256;": "int threads = 2048;", "CHECK(cudaGetLastError());": ""})

# %%
# On a GPU every remaining call would succeed, the download included, and the program would go on
# with an array that nothing had written. If a kernel seems to do nothing, and to do it remarkably
# fast, look here first.
#
# A launch can also fail later, when the kernel is running and the host has moved on. This one is
# given a null pointer. Which line's ``CHECK`` do you expect to notice?

mistake({"(d_a, d_b, d_sum, n)": "(d_a, d_b, nullptr, n)"})

# %%
# The simulator names the access. The program's own message, which is all that a GPU would give you,
# names a later line, where nothing is wrong. A kernel's failure is reported by whichever call comes
# after it has happened, usually the next one that waits for the device. It is also a :term:`sticky
# error`: every later call that uses the device fails too. So when a plain ``cudaMemcpy``
# reports an illegal access, suspect the kernels before it.
#
# What to remember
# ----------------
# - Allocate, upload, launch, download, free. The runtime counts in bytes.
# - Host and device pointers have the same type. Keep them apart by name.
# - Check every status. A launch needs two checks: ``cudaGetLastError`` says whether it started, and
#   the next call that waits says whether it finished.
# - A GPU lets many of these mistakes pass in silence. Even if you have one, run a new program once
#   on the simulator, with ``kernelbook run --card H100 add.cu``.
#
# Try this
# --------
# Run ``kernelbook copy programs/first_program``. Edit ``kernels/programs/add.cu``, and give that
# path to ``kernelbook run``.
#
# - Run it with ``-- 0``. Which line fails, and what should the program do instead?
# - Remove ``if (i < n)``, and run it with 1024 elements and then with 1000.
# - Allocate ``a``, ``b`` and ``sum`` with ``cudaMallocManaged``, which gives :term:`managed memory`
#   that both sides can use, and delete the ``d_`` arrays and the copies. What else was the download
#   doing for you? The simulator will tell you if you forget.
#
# Sources
# -------
# - `CUDA C++ Programming Guide
#   <https://docs.nvidia.com/cuda/archive/11.4.0/cuda-c-programming-guide>`__:
#   its chapter on the programming interface covers device memory and the checking of errors.
