import contextlib
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import kernelbook as kb
from kernelbook.compiler import source
from kernelbook.kernels import hgemm
from kernelbook.kernels.common import hopper, hopper_choice, long_sums, product
from kernelbook.kernels.common.hopper_choice import in_clusters, persistent
from kernelbook.runtime import launch
from kernelbook.runtime.device import OverLimit

EVERY_STEP = {**hgemm.STEPS, "best": hgemm.best}
AMPERE = ("mma_sync", "swizzled", "async_pipeline")
HOPPER = (
    "tma_wgmma",
    "producer_consumer",
    "persistent",
    "async_store",
    "cluster",
    "deferred_store",
    "split_k",
    "cluster_split",
    "swapped",
    "fitted_tile",
)
check_product = hgemm.FAMILY.check


def step_named(name):
    arch = kb.current_device().arch
    if name in HOPPER and arch != 90:
        pytest.skip("needs sm_90a")
    if name in AMPERE and arch < 80:
        pytest.skip("needs sm_80")
    return EVERY_STEP[name]


@pytest.fixture(params=EVERY_STEP, scope="module")
def step(request):
    return step_named(request.param)


@pytest.fixture(scope="module")
def operands(normal):
    def make(m, n, k, dtype="float16", transposed=False, offset=0):
        b = normal(*((n, k) if transposed else (k, n)), dtype=dtype, seed=1, offset=offset)
        return normal(m, k, dtype=dtype, offset=offset), b.T if transposed else b

    return make


def test_offset_views(step, operands, fenced):
    a, b = operands(9, 16, 32, offset=1)
    with fenced((9, 16), "float16", offset=1) as out:
        step(a, b, out=out)
    check_product(out, a, b)


def test_bfloat16_with_b_transposed(step, operands):
    if kb.current_device().arch < 80 and step.__name__.startswith("wmma"):
        pytest.skip("needs sm_80")
    a, b = operands(19, 70, 75, kb.bfloat16, transposed=True)
    check_product(step(a, b), a, b)


def test_accumulators_are_float32(step):
    """In float16, 2048 + 1 is 2048, so every one of these ones would be lost."""
    a, b = kb.xp.ones((1, 129), "float16"), kb.xp.ones((129, 1), "float16")
    a[0, 0], a[0, 1:] = 2048, 1 / 32
    assert kb.to_host(step(a, b)).item() == 2052


def test_an_infinity_spoils_only_its_own_row(step, operands):
    a, b = operands(5, 6, 9)
    a[3, 0], b = np.inf, abs(b)
    c = step(a, b)
    assert (kb.to_host(c[3]) == np.inf).all()
    check_product(c[:3], a[:3], b)


def test_an_empty_sum_is_zero(operands, fenced):
    assert hgemm.best(*operands(3, 0, 2)).shape == (3, 0)
    with fenced((3, 2), kb.bfloat16) as out:
        hgemm.best(*operands(3, 2, 0, kb.bfloat16), out=out)
    kb.check(out, np.zeros((3, 2)))


def test_known_corners():
    a = np.add.outer(np.arange(35), np.arange(19)).astype("float16")
    b = np.subtract.outer(np.arange(19), np.arange(79)).astype("float16")
    c = kb.to_host(hgemm.best(kb.xp.asarray(a), kb.xp.asarray(b)))
    assert (c[0, 0], c[34, 78]) == (np.float16(2109), np.float16(-55803))


def test_identity_gives_the_matrix_back_exactly(normal):
    b = normal(256, 128, dtype="float16")
    kb.check(hgemm.best(kb.xp.eye(256, dtype="float16"), b), b, atol=0)


@given(st.integers(1, 200), st.integers(1, 200), st.integers(1, 200), st.booleans())
def test_best_on_any_shape(operands, m, n, k, transposed):
    a, b = operands(m, n, k, transposed=transposed)
    check_product(hgemm.best(a, b), a, b)


@pytest.mark.parametrize(
    ("card", "dtype", "file"),
    [
        ("T4", "float16", "wmma_shared"),
        ("T4", kb.bfloat16, "paired_thread_tile"),
        ("RTX 4090", kb.bfloat16, "async_pipeline"),
        ("B200", "float16", "async_pipeline"),
        ("RTX 5060", "float16", "async_pipeline"),
    ],
)
def test_best_chooses_what_other_cards_have(card, dtype, file, operands, monkeypatch):
    loaded = []
    monkeypatch.setattr(
        product,
        "load",
        lambda *args, **macros: loaded.append(args) or launch.load(*args, **macros),
    )
    with kb.simulator(card):
        a, b = operands(70, 132, 21, dtype, transposed=True)
        check_product(hgemm.best(a, b), a, b)
    assert (f"hgemm/{file}.cu",) in loaded


@pytest.mark.parametrize(
    ("card", "name", "needs"),
    [("T4", "wmma_global", "sm_80"), ("T4", "wmma_shared", "sm_80")]
    + [("T4", name, "sm_80") for name in AMPERE]
    + [("RTX 4090", name, "sm_90a") for name in HOPPER],
)
def test_a_step_that_the_card_lacks_is_unsupported(card, name, needs, operands):
    with kb.simulator(card), pytest.raises(kb.Unsupported, match=needs):
        hgemm.STEPS[name](*operands(8, 8, 8, kb.bfloat16))


@pytest.mark.large
@pytest.mark.parametrize("shape", [(2305, 4099, 515), (4096, 2560, 72), (70001, 3, 5)])
def test_many_blocks(step, shape, operands, fenced):
    a, b = operands(*shape)
    with fenced(shape[:2], "float16") as out:
        step(a, b, out=out)
    check_product(out, a, b)


def check_choice(choice, a, b, fenced):
    step_named("deferred_store")
    with fenced((len(a), b.shape[1]), a.dtype) as out:
        choice.launch(product.Product.of(a, b, out))
    check_product(out, a, b)
    return out


@pytest.mark.parametrize(
    ("choice", "m", "n", "transposed"),
    [
        (persistent(256, 0), 132, 520, False),  # stacks
        (persistent(192, 0), 260, 521, True),  # a row left over, with an odd number of tiles
        (persistent(208, 0), 132, 424, True),  # a narrow last subtile
        (persistent(152, 1), 160, 264, False),  # swapped, and all side by side
        (persistent(176, 1), 70, 393, True),  # swapped, in stacks
        (persistent(136, 1), 70, 264, True),  # one box of B, which one block fetches for both
    ],
    ids=str,
)
def test_several_tiles_a_block(choice, m, n, transposed, operands, fenced, monkeypatch):
    monkeypatch.setattr(hopper.Tiling, "persistent_blocks", lambda self, product: 2)
    for k in (8, 392):  # fewer slices than subtiles, and more than the pipeline has stages
        check_choice(choice, *operands(m, n, k, transposed=transposed), fenced)


@pytest.mark.parametrize(
    ("choice", "n", "transposed"),
    [
        (in_clusters(64, 16, 1, 8, 2), 72, True),  # more blocks than warps to own
        (in_clusters(128, 96, 1, 3), 136, False),  # unequal shares of warps and of slices
        (in_clusters(192, 160, 0), 163, True),
    ],
    ids=str,
)
def test_a_tile_for_each_cluster(choice, n, transposed, operands, fenced):
    check_choice(choice, *operands(21, n, 650, kb.bfloat16, transposed), fenced)


@pytest.mark.parametrize("choice", [in_clusters(64, 8, 1), in_clusters(64, 64, 0, 2)], ids=str)
def test_groups_of_rows_cover_c_and_the_last_row_is_moved_up(choice, operands, fenced):
    """Fourteen rows of swapped tiles are two groups of four, and one of six."""
    check_choice(choice, *operands(107, 136, 72), fenced)


@pytest.mark.large
@pytest.mark.parametrize("choice", hopper_choice.CHOICES, ids=str)
def test_every_choice_is_right_and_gives_the_same_bits_each_time(choice, operands, fenced):
    a, b = operands(601, 1032, 7001, kb.bfloat16, transposed=True)
    assert (check_choice(choice, a, b, fenced) == check_choice(choice, a, b, fenced)).all()


def choice_for(m, n, k, k_major=True):
    with kb.simulator("H100"):
        b = kb.xp.empty((8, 8), "float16")
        return hopper_choice.choice_for(product.Product(b, b.T if k_major else b, None, m, n, k))


@pytest.mark.parametrize(
    ("shape", "kernel", "tile"),
    [
        ((1, 4096, 4096), "cluster_split", (64, 8)),
        ((3072, 3072, 3072), "deferred_store", (128, 192)),
        ((4096, 4096, 4096), "deferred_store", (128, 256)),
        ((4097, 4097, 4097), "deferred_store", (128, 208)),
        ((300, 14336, 4096), "deferred_store", (128, 152)),
        ((64, 64, 65536), "split_k", (64, 64)),
        ((8192, 8192, 16384), "deferred_store", (128, 256)),
        ((8192, 8192, 16385), "split_k", (128, 256)),
    ],
)
def test_hopper_takes_the_tiling_that_wastes_least(shape, kernel, tile):
    choice = choice_for(*shape)
    assert (choice.kernel, choice.tiling[:2]) == (kernel, tile)


@given(st.integers(1, 9000), st.integers(1, 9000), st.integers(1, 10**6), st.booleans())
def test_a_choice_can_be_launched_and_keeps_each_sum_short(m, n, k, k_major):
    choice = choice_for(m, n, k, k_major)
    assert k / 16384 <= choice.splits <= kb.ceil_div(k, 64)
    assert k_major or choice.tiling.SWAP or choice.tiling.BN % 64 == 0


@given(st.integers(1, 2000), st.integers(1, 20000), st.integers(1, 100))
def test_integers_get_a_width_that_their_wgmma_has(m, n, slices):
    shape = hopper_choice.Shape(m, n, slices, 1, True, 132, integers=True)
    width = hopper_choice.choose(shape).tiling.BN
    assert width <= 24 or width % 16 == 0


def test_bad_arguments_are_named(operands):
    a, _ = operands(4, 4, 4)
    with pytest.raises(TypeError, match="b must have dtype float16, not bfloat16"):
        hgemm.best(a, a.astype(kb.bfloat16))
    with pytest.raises(ValueError, match="a must be 2-D"):
        hgemm.best(a[0], a)


@pytest.mark.parametrize("name", [*list(hgemm.STEPS)[4:], "best"])
def test_each_piece_of_a_long_sum_has_its_own_accumulators(name, monkeypatch):
    """Beside 2**24 a tensor core drops every one of these quarters."""
    for module in (long_sums, hopper):
        monkeypatch.setattr(module, "longest_sum", lambda: 64)
    a, b = kb.xp.zeros((1, 192), "float16"), kb.xp.ones((192, 1), "float16")
    a[0, 0], a[0, 64:128], a[0, 128], b[0], b[128] = 4096, 0.25, -4096, 4096, 4096
    assert kb.to_host(step_named(name)(a, b)).item() == 16


@pytest.mark.parametrize(("dtype", "transposed"), [("float16", False), (kb.bfloat16, True)])
def test_ragged_pieces(dtype, transposed, operands, fenced, monkeypatch):
    monkeypatch.setattr(long_sums, "longest_sum", lambda: 64)
    for name in ("wmma_shared", "async_pipeline", "deferred_store"):
        a, b = operands(5, 7, 129, dtype, transposed)
        with contextlib.suppress(kb.Unsupported), fenced((5, 7), dtype, offset=1) as out:
            check_product(hgemm.STEPS[name](a, b, out=out), a, b)


@pytest.mark.large
@pytest.mark.parametrize("name", [*list(hgemm.STEPS)[4:], "best"])
def test_a_long_sum_with_many_tiles(name):
    a, b = hgemm.FAMILY.inputs(2048, 2304, 2**17 + 8)
    check_product(step_named(name)(a, b), a, b)


@pytest.mark.large
@pytest.mark.parametrize("shape", [(8_400_000, 3, 5), (3, 8_400_000, 5)])
def test_best_on_more_tiles_than_a_grid_has_rows(shape):
    a, b = hgemm.FAMILY.inputs(*shape)
    check_product(hgemm.best(a, b), a, b)


@pytest.mark.parametrize("name", ["naive", "dynamic_shared", "paired", "wmma_global"])
def test_a_step_with_a_two_dimensional_grid_refuses_too_many_rows(name):
    with pytest.raises(OverLimit, match="65,?535"):
        hgemm.STEPS[name](kb.xp.empty((2**21 + 16, 16), "float16"), kb.xp.ones((16, 16), "float16"))


def test_the_swizzle_removes_every_bank_conflict(operands):
    conflicts = {}
    for name in AMPERE:
        with kb.profile() as profile:
            hgemm.STEPS[name](*operands(128, 128, 64))
        conflicts[name] = profile.totals["bank_conflicts"]
    assert conflicts["mma_sync"] > 0 == conflicts["swizzled"] == conflicts["async_pipeline"]


@pytest.mark.parametrize(
    ("name", "safeguard"),
    [
        ("dynamic_shared", "__syncthreads();  // everyone"),
        ("async_pipeline", "__syncthreads(); "),
        ("async_pipeline", "wait_for_copies<STAGES - 2>();"),
    ],
)
def test_the_simulator_notices_a_missing_safeguard(name, safeguard, operands, monkeypatch):
    text = (source.KERNELS / "hgemm" / f"{name}.cu").read_text()
    assert safeguard in text
    broken = text.replace(safeguard, "//")
    monkeypatch.setattr(
        product, "load", lambda *_, **macros: launch.kernel(broken, name, defines=macros)
    )
    with kb.simulator(), pytest.raises(kb.KernelFault):
        hgemm.STEPS[name](*operands(32, 32, 256))


@pytest.mark.parametrize(
    ("name", "safeguard", "says"),
    [
        ("producer_consumer", "fence_for_async();\n  }", "fence.proxy.async"),
        ("producer_consumer", ": __syncthreads();", "may not yet have been initialized"),
        ("producer_consumer", "wait_for_phase(empty[iter % STAGES], iter / STAGES - 1);", "stage"),
        ("producer_consumer", "wait_for_phase(full[iter % STAGES], iter / STAGES);", "mbarrier"),
        ("producer_consumer", "  begin_products();", "No wgmma.fence"),
        ("producer_consumer", "  commit_products();", "wait_group"),
        ("producer_consumer", "wait_for_products<1>();", "a wgmma may still be reading"),
        ("producer_consumer", "wait_for_accumulators(acc);", "accumulator"),
        ("producer_consumer", "if (!first_slice) release(iter - 1);", "never ends"),
        ("tma_wgmma", "__syncthreads();             //", "a wgmma may still be reading"),
        ("async_store", "if (by_tma) fence_for_async();", "fence.proxy.async"),
        ("async_store", ": wait_for_stores<1>();", "bulk store may still be reading"),
        ("async_store", "__syncwarp();  // the buffer is full", "Nothing orders"),
        ("async_store", "epilogue.drain();", "exits while a bulk store"),
        ("cluster", '"fence.mbarrier_init.release.cluster;\\n"', "initialized"),
        ("cluster", "for (int i = 0; i < T::STAGES; ++i) pipeline.acquire(iter++);", "exit"),
        ("cluster_split", "wait_for_cluster();  //", "cluster"),
        ("cluster_split", "wait_for_phase(landed, 0);", "."),
    ],
)
def test_the_simulator_notices_any_missing_wait_or_fence(
    name, safeguard, says, monkeypatch, tmp_path
):
    texts = source.load(source.find(f"hgemm/{name}.cu")).texts
    assert sum(text.count(safeguard) for text in texts.values()) == 1
    without = ": void();" if safeguard[0] == ":" else "" if safeguard[0] == '"' else ";"
    without += "}" * safeguard.endswith("}") + "//" * safeguard.endswith("//")
    for file, text in texts.items():
        (tmp_path / file).parent.mkdir(exist_ok=True)
        (tmp_path / file).write_text(text.replace(safeguard, without))
    monkeypatch.setattr(source, "folders", [tmp_path, *source.folders])
    broken = tmp_path / "hgemm" / f"{name}.cu"
    monkeypatch.setattr(
        product, "load", lambda *_, **macros: launch.kernel(broken, name, defines=macros)
    )
    with kb.simulator(), pytest.raises(kb.KernelFault, match=says):
        hgemm.STEPS[name](*hgemm.FAMILY.inputs(128, 256, 400))


@pytest.mark.parametrize("name", HOPPER)
def test_hopper_steps_compile_as_launched_without_spills_or_serialized_wgmma(
    name, operands, monkeypatch
):
    logs = []

    def load(*names, **macros):
        kernel = launch.load(*names, **macros)
        logs.append(kernel.compiled("sm_90a").log)
        return kernel

    monkeypatch.setattr(product, "load", load)
    with kb.simulator():
        hgemm.STEPS[name](*operands(8, 8, 8))
    assert "Performance Loss" not in logs[0]
    assert set(re.findall(r"(\d+) bytes spill", logs[0])) == {"0"}
