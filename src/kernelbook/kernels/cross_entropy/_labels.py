"""Refusing a label that is outside the vocabulary."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from kernelbook.runtime import Array, device, readback

IGNORED = -100


def checking(launch: Callable[[Any], None]) -> Callable[[Any], None]:
    @functools.wraps(launch)
    def checked(job: Any) -> None:
        def screen(any_wrong: Array) -> None:
            kernel = job.kernel("cross_entropy/screen_labels.cu")
            kernel(1, 1024, (job.labels, job.rows, job.cols, any_wrong))

        readback.checking(screen, lambda: launch(job), _expect_in_vocabulary, job.labels, job.cols)

    return checked


def _expect_in_vocabulary(labels: Array, vocabulary: int) -> None:
    labels = device.to_host(labels)
    wrong = ((labels < 0) | (labels >= vocabulary)) & (labels != IGNORED)
    if wrong.any():
        where = np.argwhere(wrong)[0].tolist()
        raise ValueError(
            f"labels{where or ''} is {labels[tuple(where)]}; a label must be from 0 to "
            f"{vocabulary - 1}, or {IGNORED} for a row to ignore"
        )
