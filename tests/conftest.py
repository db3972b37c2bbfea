"""Kernel tests run on the GPU when there is one, and on the simulator otherwise."""

import dataclasses

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import kernelbook as kb
from kernelbook.kernels.family import Family
from kernelbook.measuring.trial import as_tuple, poison
from kernelbook.runtime import device, plans

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=8,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

NEEDS_HARDWARE = {
    "gpu": "needs an NVIDIA GPU",
    "large": "needs an NVIDIA GPU: the arrays are too large for the simulator",
}


def pytest_addoption(parser):
    reason = "give each array its own allocation, so that compute-sanitizer knows its bounds"
    parser.addoption("--no-pool", action="store_true", help=reason)
    parser.addoption("--family", help="of the tests that every family gets, run only this one's")


def pytest_collection_modifyitems(config, items):
    def is_wanted(item):
        family = item.callspec.params.get("family") if hasattr(item, "callspec") else None
        return item.path.name != "test_families.py" or getattr(family, "name", None) == wanted

    if wanted := config.getoption("--family", None):
        items[:] = filter(is_wanted, items)


class HostRandom:
    """NumPy's generator, giving arrays on the device."""

    def __init__(self, seed):
        self.on_host = np.random.default_rng(seed)

    def __getattr__(self, name):
        return lambda *args, **named: kb.xp.asarray(getattr(self.on_host, name)(*args, **named))


def check_on_host(family, result, *args, check=Family._check):
    def fetched(values):
        return [kb.to_host(each) if device.is_gpu_array(each) else each for each in values]

    results, args = tuple(fetched(as_tuple(result))), fetched(args)
    with kb.simulator():
        check(family, results, *args)


def pytest_configure(config):
    if config.getoption("--no-pool", False):
        kb.xp.cuda.set_allocator(None)
        # Under the sanitizer, making inputs and checking results there would take most of the time.
        kb.xp.random.default_rng, Family._check = HostRandom, check_on_host
    for marker, reason in NEEDS_HARDWARE.items():
        config.addinivalue_line("markers", f"{marker}: {reason}")


def pytest_runtest_setup(item):
    plans.forget()  # a test may patch what a launcher chooses by
    for marker, reason in NEEDS_HARDWARE.items():
        if item.get_closest_marker(marker) and not kb.current_device().is_gpu:
            pytest.skip(reason)


def pytest_runtest_teardown(item):
    if item.get_closest_marker("large") and kb.current_device().is_gpu:
        kb.xp.get_default_memory_pool().free_all_blocks()  # other workers share the card


@pytest.fixture(scope="session")
def normal():
    """normal(3, 4) is a seeded array of normal deviates on the device; each seed gives another."""

    def make(*shape, dtype="float32", seed=0, offset=0):
        count = int(np.prod(shape)) + offset
        values = np.random.default_rng([seed, *shape]).standard_normal(count, dtype="float32")
        return kb.xp.asarray(values.astype(dtype))[offset:].reshape(shape)

    return make


@pytest.fixture(scope="session")
def fenced():
    """`with fenced(shape) as out` gives a poisoned output, and checks the memory on either side."""

    class Fenced:
        def __init__(self, shape, dtype="float32", offset=0):
            before, count = 64 + offset, int(np.prod(shape))
            self.whole = kb.xp.asarray(np.full(before + count + 64, 77, dtype))
            self.out = self.whole[before : before + count].reshape(shape)
            self.fences = self.whole[:before], self.whole[before + count :]
            poison(self.out)

        def __enter__(self):
            return self.out

        def __exit__(self, *_):
            assert all((kb.to_host(fence) == 77).all() for fence in self.fences), (
                "wrote outside out"
            )

    return Fenced


@pytest.fixture
def stand_in_gpu(monkeypatch):
    """Code takes its path for a GPU, but with NumPy's arrays, and every measurement is 2 µs."""
    simulated = device.current

    def current():
        is_gpu = device._simulation.get() is None
        return dataclasses.replace(simulated(), name="This Card", is_gpu=is_gpu)

    monkeypatch.setattr(device, "_defaults_to_gpu", lambda: False)
    monkeypatch.setattr(device, "current", current)
    for module in ("kernelbook.measuring.trial", "kernelbook.scoreboard.benchmark"):
        monkeypatch.setattr(f"{module}.measure", lambda *_, **__: kb.Timing((2.0,)))
