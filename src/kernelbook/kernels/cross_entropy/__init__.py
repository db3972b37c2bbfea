"""The cross-entropy loss of bfloat16, float16 or float32 logits, with its gradient.

Every step is called as ``step(logits, labels, out=None)``. ``logits`` is rows × vocabulary, and
``labels`` has an int32 or int64 for each row. It returns each row's ``-log softmax(logits)[label]``
in float32, and that loss's gradient in the dtype of the logits. A label of -100 gives zeros.

Any other label outside the vocabulary raises ``ValueError``. To see the labels, the call waits for
the work queued before it, though not for its own. A graph's replay cannot raise, and there such a
row is all NaN.

>>> from kernelbook.kernels import cross_entropy
>>> logits = kb.xp.asarray([[3, 3], [1, 2]], dtype="float32")
>>> losses, gradient = cross_entropy.best(logits, kb.xp.asarray([0, -100]))
>>> round(float(losses[0]), 4), kb.to_host(gradient).tolist()
(0.6931, [[-0.5, 0.5], [0.0, 0.0]])
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from kernelbook.kernels.common import row_layout
from kernelbook.kernels.common.product import CUDA_TYPES
from kernelbook.kernels.cross_entropy import _labels
from kernelbook.kernels.family import AREA, Family, Output, normals
from kernelbook.runtime import Array, Kernel, arrays, ceil_div, device, load
from kernelbook.runtime.arrays import bfloat16

#: The most of a row that one block of a cluster should keep, if there is a choice.
PART_BYTES = 32 * 1024


class _Job(NamedTuple):
    """The first arguments of most kernels here, in order."""

    logits: Array
    labels: Array
    losses: Array
    gradient: Array
    cols: int

    @property
    def rows(self) -> int:
        return len(self.logits)

    @property
    def width(self) -> int:
        """Rows may start anywhere, so long as the logits' and the gradient's are aligned alike."""
        apart = arrays.address(self.logits) - arrays.address(self.gradient)
        return 1 if apart % 16 else 16 // self.logits.itemsize

    def kernel(self, file: str, name: str | None = None, **macros: int) -> Kernel:
        types = {"ELEMENT": CUDA_TYPES[self.logits.dtype], "LABEL": CUDA_TYPES[self.labels.dtype]}
        return load(file, name, **types, **macros)

    def share(self, parts: int) -> tuple[int, int]:
        """The packs in each part of a row, which make whole cache lines, and their bytes."""
        size = ceil_div(self.cols * self.logits.itemsize, 128 * parts) * 128
        return size // (self.width * self.logits.itemsize), size


def _rules(logits: Array, labels: Array) -> list[Output]:
    arrays.expect("logits", logits, row_layout.FLOATS, ndim=2)
    arrays.expect("labels", labels, row_layout.INTEGERS, shape=logits.shape[:1])
    if not logits.shape[1]:
        raise ValueError(f"logits has an empty vocabulary: its shape is {logits.shape}")
    arrays.expect_int_indexing("a row of cross_entropy", logits.shape[1:])
    return [Output(labels.shape), Output(logits.shape, logits.dtype)]


def _inputs(rows: int, cols: int, dtype: DTypeLike = bfloat16) -> tuple[Array, ...]:
    labels = device.array_module().arange(rows, dtype="int64") * 2654435761 % max(cols, 1)
    return *normals((rows, cols), dtype=dtype), labels


def _reference(logits: Array, labels: Array) -> tuple[Array, Array]:
    counted = labels != _labels.IGNORED
    at_label = np.ones_like(labels).cumsum() - 1, labels * counted
    gradient = logits - logits.max(1, keepdims=True)
    labelled = gradient[at_label]
    np.exp(gradient, out=gradient)
    gradient[at_label] = 0
    others = gradient.sum(1)  # as in the kernels, since even float64 can round 1 - p away
    gradient[at_label] = -others
    gradient /= (others + np.exp(labelled))[:, None]
    gradient[~counted] = 0
    return np.where(counted, np.log1p(others + np.expm1(labelled)) - labelled, 0), gradient


def _in_torch(torch: Any, logits: Any, labels: Any) -> dict[str, Callable[[], Any]]:
    def loss(x: Any) -> Any:
        return torch.nn.functional.cross_entropy(x.float(), labels, reduction="none")

    def by_autograd() -> tuple[Any, Any]:
        losses = loss(leaf)
        return losses.detach(), torch.autograd.grad(losses.sum(), leaf)[0]

    def in_one_graph() -> tuple[Any, Any]:
        losses, backward = torch.func.vjp(loss, logits)
        return losses, backward(torch.ones_like(losses))[0]

    leaf = logits.detach().requires_grad_()
    return {"torch": by_autograd, "torch vjp": in_one_graph}


FAMILY = Family(
    _rules,
    inputs=_inputs,
    reference=_reference,
    examples=[(1, 1), (33, 10), (3, 1024), (3, 5003)],
    lesson="transformers/cross_entropy",
    sizes=[128, 1000, 4096, 32000, 50257, 128256],
    shape_of=lambda n: (AREA // n + 1, n),
    bytes_moved=lambda logits, labels: 2 * logits.nbytes,
    out_dtype=["float32", None],
    in_torch=_in_torch,
    bundle=lambda logits, *rest: _Job._make((logits, *rest, logits.shape[1])),
)
STEPS = FAMILY.steps


def unfused(job: _Job) -> None:
    logits, labels, losses, gradient, cols = job
    kernel = functools.partial(job.kernel, "cross_entropy/unfused.cu")
    log_p = device.array_module().empty(logits.shape, "float32")
    kernel("log_softmax")(job.rows, 256, (logits, log_p, cols))
    kernel("pick_loss")(ceil_div(job.rows, 256), 256, (log_p, labels, losses, job.rows, cols))
    kernel("find_gradient")(job.rows, 256, (log_p, labels, gradient, cols))


def fused(job: _Job) -> None:
    job.kernel("cross_entropy/fused.cu", WIDTH=job.width, THREADS=256)(job.rows, 256, job)


def _threads(size: int) -> int:
    """For a block that keeps this many bytes: about two batches of loads for each."""
    return min(max(row_layout.power_of_two(size // 384), 64), 512)


def in_shared(job: _Job) -> None:
    _, size = job.share(1)
    kernel = job.kernel("cross_entropy/in_shared.cu", WIDTH=job.width, THREADS=_threads(size))
    kernel(job.rows, _threads(size), job, shared_mem=size)


def cluster(job: _Job) -> None:
    # Small parts let an SM hold many, and few rows need spreading to fill the GPU.
    wanted = max(ceil_div(job.share(1)[1], PART_BYTES), device.current().sm_count // job.rows, 2)
    blocks = min(row_layout.power_of_two(wanted), row_layout.PORTABLE_CLUSTER)
    packs, size = job.share(blocks)
    threads = _threads(size) if job.rows * blocks > device.current().sm_count else 256
    macros = {"WIDTH": job.width, "THREADS": threads, "CLUSTER": blocks}
    kernel = job.kernel("cross_entropy/cluster.cu", None, **macros)
    kernel(job.rows * blocks, threads, (*job, packs), shared_mem=size)


def split_rows(job: _Job) -> None:
    parts = min(ceil_div(job.cols, 8192), 1024)
    partials = device.array_module().empty((job.rows, parts, 2), "float32")
    for name in "summarize_parts", "split_rows":
        kernel = job.kernel("cross_entropy/split_rows.cu", name, WIDTH=job.width, THREADS=256)
        kernel(job.rows * parts, 256, (*job, job.share(parts)[0], parts, partials))


def in_registers(job: _Job) -> None:
    logits, labels, losses, gradient, cols = job
    row_layout.expect_at_most("in_registers", cols, row_layout.BLOCK_HOLDS)
    layout = row_layout.fit(cols, row_layout.access_width(cols, logits, gradient), items=32)
    kernel = job.kernel("cross_entropy/in_registers.cu", **layout._asdict())
    blocks = ceil_div(job.rows, layout.rows_per_block)
    kernel(blocks, layout.block, (logits, labels, losses, gradient, job.rows, cols))


def _best(job: _Job) -> None:
    """Reads the logits once if a row fits on chip, and twice if not."""
    card, (_, size) = device.current(), job.share(1)
    room = card.shared_per_block - 1024  # the reductions need a little
    if job.cols <= 2048:
        in_registers(job)
    elif size <= (PART_BYTES if card.arch >= 90 else room):
        in_shared(job)
    elif card.arch >= 90 and size <= row_layout.PORTABLE_CLUSTER * room // 2:
        cluster(job)
    else:
        split_rows(job)


for _launch in unfused, fused, in_shared, cluster, split_rows, in_registers:
    FAMILY.step(_labels.checking(_launch))
best = FAMILY.fastest(_labels.checking(_best))
