"""PyTorch's tensors as arguments: CUDA ones on a GPU, and CPU ones on the simulator."""

import gc
import weakref

import ml_dtypes
import numpy as np
import pytest

import kernelbook as kb
from kernelbook.kernels import (
    add,
    attention,
    compact,
    cross_entropy,
    family,
    fp8_gemm,
    gelu,
    int4_gemm,
    reduce_sum,
    transpose,
)
from kernelbook.kernels.top_k import sampling
from kernelbook.runtime import dlpack, plans, replay
from kernelbook.runtime.arrays import as_tuple

torch = pytest.importorskip("torch")
ON_GPU = kb.current_device().is_gpu
if ON_GPU and not torch.cuda.is_available():
    pytest.skip("this PyTorch has no CUDA", allow_module_level=True)
DEVICE = "cuda" if ON_GPU else "cpu"
COPY = """
#include <cuda_bf16.h>
#include <cuda_fp8.h>
template <class T> __global__ void widen(const T* x, float* y) {
  y[threadIdx.x] = (float)x[threadIdx.x];
}"""


def widen(element="float"):
    return kb.kernel(COPY, f"widen<{element}>")


def ramp(n=8, dtype=torch.float32):
    return torch.arange(n, device=DEVICE).to(dtype)


def as_tensor(value):
    is_array = isinstance(value, kb.xp.ndarray)
    return dlpack.to_torch(value).clone() if is_array else value


def assert_same(tensors, arrays):
    for tensor, array in zip(as_tuple(tensors), as_tuple(arrays), strict=True):
        assert isinstance(tensor, torch.Tensor) and tensor.device.type == DEVICE
        assert str(tensor.dtype) == f"torch.{array.dtype}"
        kb.check(tensor, array, equal_nan=True)


@pytest.mark.parametrize("name", family.names())
def test_every_family_takes_tensors_and_returns_them(name):
    declared = family.find(name)
    arrays = declared.inputs(*declared.examples[0])
    tensors = [*map(as_tensor, arrays)]
    for step in [next(iter(declared.steps.values())), *[declared.best] * (3 if ON_GPU else 1)]:
        result = step(*tensors)
        assert all(isinstance(each, torch.Tensor) for each in as_tuple(result))
        declared.check(result, *tensors)


def test_out_is_written_in_place_and_returned():
    x, whole = ramp(), torch.zeros(12, device=DEVICE)
    out = whole[2:10]
    assert add.best(x, x, out=out) is out
    assert whole.tolist() == [0, 0, *range(0, 16, 2), 0, 0]
    assert gelu.best(x, out=x) is x
    kept = compact.best(ramp() - 5, out=whole)
    assert kept.tolist() == [1, 2] and kept.data_ptr() == whole.data_ptr()
    with pytest.raises(ValueError, match="overlaps"):
        add.best(whole[:8], whole[:8], out=whole[1:9])


def test_a_result_outlives_its_call_and_may_be_empty_or_a_scalar():
    total, nothing = reduce_sum.best(ramp()), add.best(ramp(0), ramp(0))
    gc.collect()
    reduce_sum.best(ramp(100))
    assert total.item() == 28 and nothing.shape == (0,)


def test_the_extras_take_tensors():
    q, k, v = family.normals(*[(1, 1, 4, 8)] * 3, dtype=kb.bfloat16)
    table, lengths = kb.xp.zeros((1, 1), "int32"), kb.xp.asarray([3], "int32")
    (b,) = family.normals((16, 130), dtype=kb.bfloat16)
    for function, arrays in [
        (attention.with_logsumexp, (q, k, v)),
        (attention.paged, (q, k, v, table, lengths)),
        (fp8_gemm.quantize, (b,)),
        (int4_gemm.unpack, int4_gemm.pack(b.T)),
    ]:
        assert_same(function(*map(as_tensor, arrays)), function(*arrays))
    packed = int4_gemm.pack(as_tensor(b).T)
    assert_same((packed.codes, packed.scales), int4_gemm.pack(b.T)[:2])
    assert packed.k == 130
    assert sampling.draw(ramp(), sampling.seeded(0), temperature=0).item() == 7


@pytest.mark.parametrize(
    "element, dtype",
    [
        ("float", torch.float32),
        ("__nv_bfloat16", torch.bfloat16),
        ("__nv_fp8_e4m3", torch.float8_e4m3fn),
        ("__nv_fp8_e5m2", torch.float8_e5m2),
    ],
)
def test_a_launch_reads_and_writes_tensors(element, dtype):
    x, y = ramp(dtype=dtype), torch.zeros(8, device=DEVICE)
    widen(element)(1, 8, (x, y))
    assert y.tolist() == [*range(8)]
    kb.check(x, np.arange(8) * (1 + 1e-7))
    with pytest.raises(AssertionError, match="wrong"):
        kb.check(x, np.arange(8) * 2.0)


def test_one_float8_is_never_read_as_another():
    a, scales = ramp(16, torch.float8_e4m3fn).reshape(2, 8), torch.ones(2, device=DEVICE)
    kb.check(fp8_gemm.best(a, a.T, scales, scales), a.double() @ a.double().T)
    assert torch.equal(fp8_gemm.decode(a), a.float())
    assert kb.to_host(a).dtype == ml_dtypes.float8_e4m3fn
    other = a.view(torch.float8_e5m2)
    with pytest.raises(TypeError, match="b cannot have dtype float8_e5m2"):
        fp8_gemm.best(a, other.T, scales, scales)
    with pytest.raises(TypeError, match="cannot have dtype float8_e5m2"):
        widen("__nv_fp8_e4m3")(1, 2, (other, scales))


def test_an_address_lasts_as_long_as_the_tensor_and_keeps_nothing_alive():
    x, y = ramp(), torch.zeros(1, device=DEVICE)
    table = kb.xp.asarray([kb.address(x[3:])], "uint64")
    gc.collect()
    kb.kernel("__global__ void f(float** p, float* y) { *y = **p; }", "f")(1, 1, (table, y))
    assert y.item() == 3 and kb.address(x[3:]) - kb.address(x) == 12
    assert kb.address(x.resize_(4096)[4000:]) - kb.address(x) == 16000
    storage = weakref.ref(x.untyped_storage())
    del x
    assert storage() is None


def test_a_tensor_map_describes_a_tensor():
    if kb.current_device().arch < 90:
        pytest.skip("TMA needs sm_90")
    x = torch.zeros(16, 64, dtype=torch.bfloat16, device=DEVICE)[:, :32]
    array = dlpack.values(x)
    assert kb.tensor_map(x, (8, 16)).tobytes() == kb.tensor_map(array, (8, 16)).tobytes()


@pytest.mark.parametrize(
    "make, error, words",
    [
        (lambda: ramp(16)[::2], ValueError, r"\.contiguous\(\)"),
        (lambda: ramp(1).expand(8), ValueError, r"\.contiguous\(\)"),
        (lambda: ramp().requires_grad_(), ValueError, "requires grad.*gradient would be lost"),
        (lambda: ramp().double(), TypeError, "float32, not float64"),
        (lambda: ramp().to("cpu" if ON_GPU else "meta"), TypeError, "is a tensor on .*; move it"),
        (lambda: ramp().to_sparse(), TypeError, "dense"),
        (lambda: ramp(1, torch.complex64).conj().imag, ValueError, "negated"),
    ],
)
def test_a_tensor_that_a_kernel_would_misread_is_refused(make, error, words):
    y, copy = torch.zeros(8, device=DEVICE), widen()
    for _ in range(3):  # so that a GPU has a plan for a tensor that is nearly the same
        gelu.best(ramp(), out=ramp()), copy(1, 8, (ramp(), ramp()))
    for call in (lambda: gelu.best(make(), out=y), lambda: copy(1, 8, (make(), y))):
        with pytest.raises(error, match=words):
            call()
    assert not y.any()


def test_autograd_is_never_misled():
    class Transpose(torch.autograd.Function):
        forward = backward = staticmethod(lambda _, x: transpose.best(x.contiguous()))

    x = ramp(6).reshape(2, 3).requires_grad_()
    (Transpose.apply(x).mul_(2) * ramp(2)).sum().backward()
    assert x.grad.tolist() == [[0] * 3, [2] * 3]
    with torch.no_grad():
        kb.check(transpose.best(x), x.T)
    kb.check(x, x.detach())
    with torch.autograd.forward_ad.dual_level(), pytest.raises(ValueError, match="requires grad"):
        gelu.best(torch.autograd.forward_ad.make_dual(ramp(), ramp()))
    saved = ramp(3)
    loss = (x * saved).sum()
    gelu.best(saved, out=saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_repeated_call_keeps_every_check():
    x, whole, weights = ramp(), ramp(1024), torch.nn.Parameter(ramp())
    logits, labels = torch.zeros(8, 10, device=DEVICE), ramp(dtype=torch.int64)
    for _ in range(3):
        version = x._version
        assert gelu.best(ramp(), out=x) is x and x._version > version
        add.best(whole[:128], whole[:128], out=whole[128:256])
        cross_entropy.best(logits, labels)
        with torch.no_grad():
            kb.check(gelu.best(weights), x)
    with pytest.raises(ValueError, match="requires grad"):
        gelu.best(weights)
    with torch.autograd.forward_ad.dual_level(), pytest.raises(ValueError, match="requires grad"):
        gelu.best(torch.autograd.forward_ad.make_dual(ramp(), ramp()))
    with pytest.raises(ValueError, match="negated"):
        gelu.best(torch._neg_view(ramp()))
    with pytest.raises(ValueError, match="overlaps"):
        add.best(whole[:128], whole[:128], out=whole[64:192])
    with pytest.raises(ValueError, match=r"labels\[7\] is 10"):
        cross_entropy.best(logits, labels + 3)
    x.untyped_storage().resize_(0)
    with pytest.raises(TypeError, match="no memory"):
        gelu.best(x)


def test_a_repeated_call_returns_ordinary_tensors_of_their_own():
    results = [compact.best(ramp() - n) for n in range(8)]
    assert [each.tolist() for each in results] == [[*range(1, 8 - n)] for n in range(8)]
    assert not any(each._is_view() for each in results)


def test_a_compiled_function_can_call_a_step_and_launch():
    copy = widen()

    def model(x):
        y = torch.empty_like(x)
        copy(1, 8, (add.best(x * 2, x), y))
        return y + 1

    compiled = torch.compile(model, backend="eager")
    for n in range(3):
        assert compiled(ramp() + n).tolist() == [3 * (n + i) + 1 for i in range(8)]


def test_a_comparison_takes_its_reference_from_float64_arrays():
    def reference(x, y):
        assert x.dtype == "float64"
        return x + y

    steps, options = add.FAMILY.select("best"), {"counters": [], "chart": False}
    assert kb.compare(steps, lambda: (ramp(), ramp()), reference, **options)["best"].status == "ok"


def test_the_simulator_sees_that_two_views_are_one_memory():
    with kb.simulator():
        x = torch.zeros(65)
        with pytest.raises(kb.KernelFault, match="(?i)race"):
            widen()(1, 64, (x[:64], x[1:]))
        with pytest.raises(kb.KernelFault, match="(?i)bounds|past"):
            widen()(1, 66, (x, torch.zeros(66)))


def slowly_set(x, value):
    """Queue enough work before the write that a launch on another stream would overtake it."""
    torch.cuda._sleep(50_000_000)
    x.fill_(value)


@pytest.mark.gpu
def test_work_follows_pytorchs_current_stream():
    x, y, array = ramp(), ramp(), kb.xp.zeros(8, "float32")
    copy = widen()
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        for value in range(1, 5):  # the later calls replay a plan
            slowly_set(x, value)
            assert add.best(x, x).tolist() == [2 * value] * 8
            slowly_set(x, -value)
            copy(1, 8, (x, y))
            assert y.tolist() == [-value] * 8
            slowly_set(x, 10 * value)
            assert add.best(x, x, out=array).tolist() == [20 * value] * 8
            slowly_set(x, value)
            kb.check(x, np.full(8, value))
    assert any(isinstance(each, replay.Plan) for each in plans._memory.plans.values())
    assert kb.xp.cuda.get_current_stream().ptr == 0


@pytest.mark.gpu
def test_a_result_is_pytorchs_own_memory_and_can_be_in_its_graph():
    x = ramp(1 << 16)
    gc.collect()
    before = torch.cuda.memory_allocated()
    y = add.best(x, x)
    assert torch.cuda.memory_allocated() == before + y.nbytes
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    with torch.cuda.stream(stream):
        for _ in range(3):  # compiles and loads, which a capture cannot, and makes plans
            reduce_sum.best(add.best(x, x))
    with torch.cuda.graph(graph, stream=stream):
        total = reduce_sum.best(add.best(x, x))
    for value in 1, 3:
        x.fill_(value)
        graph.replay()
        assert total.item() == 2 * value * len(x)
