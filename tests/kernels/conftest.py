import math

import pytest

import kernelbook as kb


def pytest_generate_tests(metafunc):
    """A test that takes `step` runs on its module's EVERY_STEP, unless a fixture chooses."""
    known = vars(metafunc.module)
    if "step" in metafunc.fixturenames and "EVERY_STEP" in known and "step" not in known:
        metafunc.parametrize("step", known["EVERY_STEP"].values(), ids=known["EVERY_STEP"])


@pytest.fixture
def huge():
    """huge(shape) is a random array of many gigabytes, or a skip if `arrays` of them do not fit."""

    def make(shape, arrays=1):
        kb.xp.get_default_memory_pool().free_all_blocks()
        needed = 4 * math.prod(shape) * arrays + 2**30
        if kb.xp.cuda.runtime.memGetInfo()[0] < needed:
            pytest.skip(f"needs {needed / 2**30:.0f} GiB of free GPU memory")
        return kb.xp.random.default_rng(0).random(shape, dtype="float32")

    yield make
    kb.xp.get_default_memory_pool().free_all_blocks()


@pytest.fixture
def overflowing():
    """Gives rows 1 to 5 of a matrix finite values whose sum or variance a float cannot hold."""

    def spoil(x):
        x[1] *= 1e20
        x[2] = 1e38 + 1e35 * x[2]
        x[3], x[3, 0] = 3e38, -3e38
        x[4] = 3e38
        x[5, -1] = 1e25
        return x

    return spoil


@pytest.fixture
def huge_ties(normal):
    """Makes q, k and v with 4 heads, whose softmax stays spread out however huge the scores are.

    In the first two, the scores are whole numbers that float32 holds exactly, and nearly tie. In
    the others they are rounded, by thousands in the last, and tie because the keys repeat.
    """

    def make(queries, keys, size=56, dtype="float16"):
        q, k, v = (normal(1, 4, n, size, seed=i) for i, n in enumerate((queries, keys, keys)))
        q[0, :2], k[0, :2] = q[0, :2].round(), k[0, :2].round()
        q[0, :2, :, 0], k[0, 0, :, 0], k[0, 1, :, 0] = 2048, 256, 4096
        k[0, 2:] = k[0, 2:][:, kb.xp.arange(keys) % 7]
        for x in q, k:
            x[0, 2] *= 4000
            x[0, 3] *= 12000
        q[0, :, 1::3] *= -1
        q[0, :2, 2::5, 0] = 0  # ordinary queries among them
        return tuple(x.astype(dtype) for x in (q, k, v))

    return make
