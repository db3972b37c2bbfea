import ml_dtypes
import numpy as np
import pytest

import kernelbook as kb
from kernelbook.runtime.device import OverLimit

SCALE = """
__global__ void scale(float* x, float factor, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) x[i] *= factor;
}"""


@pytest.fixture
def scale():
    return kb.kernel(SCALE, "scale")


@pytest.fixture
def x():
    return kb.xp.asarray([1, 2, 3], dtype="float32")


def test_a_python_float_arrives_as_a_float(scale, x):
    scale((1,), (32,), (x, 0.1, 3))
    kb.check(x, [0.1, 0.2, 0.3])


def test_every_kind_of_value_arrives():
    source = """
    #include <cuda_bf16.h>
    #include <cuda_fp16.h>
    typedef unsigned char byte;
    struct Pair { int first; float second; };
    __global__ void collect(double* out, byte a, long long b, bool c, double d, half e,
                            __nv_bfloat16 f, Pair g, const float* absent) {
      out[0] = a, out[1] = b, out[2] = c, out[3] = d, out[4] = (float)e, out[5] = (float)f;
      out[6] = g.first, out[7] = g.second, out[8] = absent == nullptr;
    }"""
    out = kb.xp.zeros(9)
    pair = np.array([(7, 0.5)], [("first", "i4"), ("second", "f4")])
    kb.kernel(source, "collect")(1, 1, (out, 200, -(2**40), True, 0.1, 1.5, -3, pair, None))
    assert kb.to_host(out).tolist() == [200, -(2**40), 1, 0.1, 1.5, -3, 7, 0.5, 1]


def test_an_enum_takes_an_integer():
    source = """
    enum class Mode : short { off, on = 300 };
    __global__ void pick(int* out, Mode mode) { *out = mode == Mode::on ? UCHAR_MAX : 0; }"""
    out = kb.xp.zeros(1, "int32")
    kb.kernel(source, "pick")(1, 1, (out, 300))
    assert int(out[0]) == 255


@pytest.mark.parametrize(
    ("make_args", "error", "message"),
    [
        (lambda x: (x, 2.0), TypeError, r"scale\(float\* x, float factor, int n\) takes 3"),
        (lambda x: x, TypeError, "one tuple"),
        (lambda x: (x.astype("float64"), 2.0, 3), TypeError, r"float\* x.*float32, not float64"),
        (lambda x: ([1.0], 2.0, 3), TypeError, r"float\* x.*not a list"),
        (lambda x: (x[::2], 2.0, 2), ValueError, r"float\* x.*contiguous"),
        (lambda x: (kb.xp.ones((2, 3), "f4").T, 2.0, 6), ValueError, r"float\* x.*contiguous"),
        (lambda x: (x, x, 3), TypeError, "float factor.*needs a number"),
        (lambda x: (x, "2", 3), TypeError, "float factor.*not a str"),
        (lambda x: (x, 1e39, 3), ValueError, "float factor.*overflows"),
        (lambda x: (x, 10**400, 3), ValueError, "float factor.*overflows"),
        (lambda x: (x, 2.0, 3.0), TypeError, "int n.*needs an integer"),
        (lambda x: (x, 2.0, 2**31), ValueError, "int n.*cannot hold 2147483648"),
    ],
)
def test_a_bad_argument_is_named_and_nothing_runs(scale, x, make_args, error, message):
    with pytest.raises(error, match=message):
        scale(1, 32, make_args(x))
    kb.check(x, [1, 2, 3])


@pytest.mark.parametrize(
    ("grid", "block", "error", "message"),
    [
        (1, 2048, ValueError, "block.x is 2048"),
        (1, (64, 32), ValueError, "2048 threads"),
        (1, (1, 1, 65), ValueError, "block.z"),
        (0, 32, ValueError, "grid.x is 0"),
        ((1, 65536), 32, OverLimit, "grid.y"),
        (3 / 2, 32, TypeError, "grid must be an integer"),
        ((1, 1, 1, 1), 32, ValueError, "three dimensions"),
    ],
)
def test_an_impossible_launch_is_refused(scale, x, grid, block, error, message):
    with pytest.raises(error, match=message):
        scale(grid, block, (x, 2.0, 3))


def test_launch_bounds_limit_the_block():
    bounded = kb.kernel("__global__ void __launch_bounds__(64) bounded() {}", "bounded")
    with pytest.raises(ValueError, match="bounded can have 64") as raised:
        bounded(1, 128, ())
    assert not isinstance(raised.value, OverLimit)
    bounded._load()[0].max_threads = 32  # as when registers run out
    with pytest.raises(OverLimit, match="bounded can have 32"):
        bounded(1, 64, ())


def test_a_misaligned_vector_pointer_is_refused():
    clear = kb.kernel("__global__ void clear(float4* v) { *v = {}; }", "clear")
    with pytest.raises(ValueError, match=r"float4\* v.*16 bytes"):
        clear(1, 1, (kb.xp.arange(9, dtype="float32")[1:],))


def test_large_shared_memory_is_opted_into_up_to_the_limit():
    source = """
    __global__ void relay(int* out, int last) {
      __shared__ int fixed;
      extern __shared__ int dynamic[];
      if (threadIdx.x == 0) fixed = 1, dynamic[last] = 2;
      __syncthreads();
      if (threadIdx.x == 1) *out = fixed + dynamic[last];
    }"""
    relay, out = kb.kernel(source, "relay"), kb.xp.zeros(1, "int32")
    relay(1, 2, (out, 12 * 1024 - 1), shared_mem=48 * 1024)
    assert int(out[0]) == 3
    with pytest.raises(OverLimit, match=f"{kb.current_device().shared_per_block} bytes"):
        relay(1, 2, (out, 0), shared_mem=1 << 20)


def test_a_cooperative_grid_is_run_whole_or_refused():
    count = kb.kernel("__global__ void count(int* n) { atomicAdd(n, 1); }", "count")
    most, n = count.resident_blocks(1024), kb.xp.zeros(1, "int32")
    with pytest.raises(OverLimit, match=f"can keep {most}"):
        count(most + 1, 1024, (n,), cooperative=True)
    count(3, 1024, (n,), cooperative=True)
    assert int(n[0]) == 3 * 1024


def test_kernels_of_one_source_share_its_variables():
    source = """
    __constant__ float weights[2];
    __global__ void first(float* out) { out[0] = weights[0]; }
    __global__ void second(float* out) { out[1] = weights[1]; }"""
    first, second = kb.kernel(source, "first"), kb.kernel(source, "second")
    first.set_variable("weights", np.float32([4, 5]))
    out = kb.xp.zeros(2, "float32")
    first(1, 1, (out,))
    second(1, 1, (out,))
    kb.check(out, [4, 5])
    with pytest.raises(ValueError, match="weights has 8 bytes"):
        first.set_variable("weights", np.float32([1, 2, 3]))


@pytest.mark.parametrize(
    ("around", "scope"),
    [
        ("namespace mine {{ {} }}", "mine::"),
        ("{}\n#if 0\n__global__ void old() {{}}\n#endif", ""),
        ("{}\n__global__ void twice(int) {{}}\n__global__ void twice(float) {{}}", ""),
    ],
)
def test_kernels_share_variables_whatever_their_neighbours(around, scope):
    source = around.format("""__device__ __align__(16) int kept[1];
    __global__ void put() { kept[0] = 7; }
    __global__ void get(int* out) { *out = kept[0]; }""")
    out = kb.xp.zeros(1, "int32")
    kb.kernel(source, f"{scope}put")(1, 1, ())
    kb.kernel(source, f"{scope}get")(1, 1, (out,))
    kb.check(out, [7])


def test_a_read_only_array_is_refused_for_a_writable_pointer():
    with kb.simulator(), pytest.raises(ValueError, match="read-only"):
        kb.kernel(SCALE, "scale")(1, 1, (np.frombuffer(bytes(4), "float32"), 2.0, 1))


@pytest.mark.gpu
def test_arrays_of_the_other_back_end_are_refused(scale, x):
    with pytest.raises(TypeError, match="host memory"):
        scale(1, 32, (kb.to_host(x), 2.0, 3))
    with kb.simulator(), pytest.raises(TypeError, match="simulator is in use"):
        scale(1, 32, (x, 2.0, 3))


@pytest.mark.large
def test_more_than_2_to_the_31_elements():
    source = """
    __global__ void fill(unsigned char* x, size_t n) {
      size_t i = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
      if (i < n) x[i] = 7;
    }"""
    x = kb.xp.zeros(2**31 + 5, "uint8")
    kb.kernel(source, "fill")(kb.ceil_div(x.size, 256), 256, (x, x.size))
    assert kb.to_host(x[-5:]).tolist() == [7] * 5


def test_a_two_dimensional_parameter_has_its_dtype_checked():
    source = """
    __global__ void pick(const float a[2][2], float b[][1][1], volatile float c[][1]) {
      b[0][0][0] = a[1][0];
    }"""
    pick, out = kb.kernel(source, "pick"), kb.xp.zeros(1, "float32")
    pick(1, 1, (kb.xp.arange(4, dtype="float32").reshape(2, 2), out, out))
    assert kb.to_host(out).tolist() == [2]
    with pytest.raises(TypeError, match=r"float\* a` needs an array of float32, not float64"):
        pick(1, 1, (kb.xp.zeros((2, 2)), out, out))


@pytest.mark.parametrize("values", [[0.5, 0.25], [1, 2]])
def test_a_variable_of_floats_refuses_numpys_default_types(values):
    source = "__constant__ float taps[64];\n__global__ void k(float* x) { *x = taps[0]; }"
    with pytest.raises(TypeError, match="`float taps` needs float32 values, not .*64"):
        kb.kernel(source, "k").set_variable("taps", np.array(values))


def test_a_divided_grid_is_told_of_ceil_div(scale, x):
    with pytest.raises(TypeError, match="kb.ceil_div"):
        scale(64 / 32, 32, (x, 1, 3))
    with pytest.raises(TypeError, match="needs an array, not an int"):
        scale(1, 32, (3, 1, 3))


def test_a_complex_array_is_an_array_of_pairs():
    source = """#include <cuComplex.h>
    __global__ void turn(cuFloatComplex* z) { *z = cuCmulf(*z, make_cuFloatComplex(0, 1)); }"""
    turn, z = kb.kernel(source, "turn"), kb.xp.asarray([1 + 2j], "complex64")
    turn(1, 1, (z,))
    kb.check(z, [-2 + 1j])
    with pytest.raises(TypeError, match="not complex128"):
        turn(1, 1, (z.astype("complex128"),))
    with pytest.raises(TypeError, match="not complex64"):
        kb.kernel(SCALE, "scale")(1, 1, (z, 2.0, 1))


@pytest.mark.parametrize(
    ("declared", "dtype"),
    [
        ("unsigned int", "uint32"),
        ("const float", "float32"),
        ("short", "int16"),
        ("float4", "float32"),
    ],
)
def test_a_variable_of_any_narrow_type_refuses_them_too(declared, dtype):
    source = (
        f"__constant__ {declared} v[64] = {{}};\n__global__ void k(const void** x) {{ *x = v; }}"
    )
    with pytest.raises(TypeError, match=f"needs {dtype} values, not int64"):
        kb.kernel(source, "k").set_variable("v", [1, 2])


TYPES = """#include <cuda_fp8.h>
enum Colour { red, green };
typedef float real;
struct P { char c; float x; };
struct Point { float x, y, z, w; };
struct Span { const float* start; bool last; int n; };
struct Built { float x, y; Built(float); };
"""
PACKED = [("c", "i1"), ("x", "f4")]
PADDED = np.dtype(PACKED, align=True)
FP8 = ml_dtypes.float8_e4m3fn


@pytest.mark.parametrize(
    ("declared", "right", "wrong"),
    [
        ("float4", np.zeros(4, "f4"), np.zeros(4, "i4")),
        ("short2", np.zeros(2, "i2"), np.float32(0)),
        ("float2", np.complex64(0), np.float64(0)),
        ("int2", np.zeros(1, "i4,i4"), np.zeros(1, "i4,f4")),
        ("P", np.zeros(1, PADDED), np.zeros(1, PACKED)),
        ("Span", np.zeros(2, "u8"), np.zeros(4, "f4")),
        ("Point", np.zeros(4, "f4"), np.zeros(2, "f8")),
        ("const __nv_fp8_e4m3*", np.zeros(4, FP8), np.zeros(4, "f4")),
        ("__nv_fp8x2_e5m2*", np.zeros(4, "u1"), np.zeros(4, FP8)),
        ("Colour*", np.zeros(4, "i4"), np.zeros(4, "i8")),
        ("float**", np.zeros(4, "u8"), np.zeros((2, 2), "f4")),
        ("long long* const*", np.zeros(4, "i8"), np.zeros((2, 2), "i8")),
        ("ushort4*", np.zeros(4, "u2"), np.zeros(4, "f2")),
        ("double3*", np.zeros(3, "f8"), np.zeros(6, "f4")),
        ("longlong2*", np.zeros(2, "i8"), np.zeros(2, "f8")),
        ("bool*", np.zeros(4, bool), np.zeros(4, "i4")),
        ("float*", np.zeros(4, "f4"), np.ma.zeros(4, "f4")),
        ("float", np.zeros((), "f4"), np.ma.masked),
        ("P*", np.zeros(8, PADDED), np.zeros(8, PACKED)),
        ("P*", np.zeros(8, "u1"), np.zeros(8, np.dtype(PACKED[::-1], align=True))),
        ("P*", np.zeros(8, "i1,3i1,f4"), np.zeros(8, "i1,f4,3i1")),
        ("P*", np.zeros(1, "u8"), np.zeros(8, PADDED.newbyteorder())),
        ("Point*", np.zeros((2, 4), "f4"), np.zeros((2, 4), "f8")),
        ("Point*", np.zeros(8, "f4"), np.zeros((4, 3), "f4")),
        ("Built*", np.zeros(4, "f4"), np.zeros(3, "f4")),
    ],
)
def test_bytes_are_not_read_as_another_type(declared, right, wrong):
    with kb.simulator():
        kernel = kb.kernel(f"{TYPES}__global__ void k({declared} given) {{}}", "k")
        kernel(1, 1, (right,))
        with pytest.raises(TypeError, match="parameter `.* given`"):
            kernel(1, 1, (wrong,))


def test_records_must_be_padded_as_in_c():
    with kb.simulator():
        kernel = kb.kernel(TYPES + "__global__ void k(const P* p, float* x) { *x = p[1].x; }", "k")
        records, out = [(1, 0.5), (2, 1.5)], np.zeros(1, "f4")
        with pytest.raises(TypeError, match="8 bytes .* has 5.*align=True"):
            kernel(1, 1, (np.array(records, PACKED), out))
        kernel(1, 1, (np.array(records, PADDED), out))
    assert out.tolist() == [1.5]


def test_narrow_values_arrive():
    source = """__global__ void k(float* x, __nv_fp8_e4m3 a, signed char b, short c, char2 d) {
      x[0] = a.__x, x[1] = b, x[2] = c, x[3] = d.y;
    }"""
    out = kb.xp.zeros(4, "float32")
    kb.kernel(TYPES + source, "k")(1, 1, (out, 1.5, -2, -300, np.int8([1, -5])))
    assert kb.to_host(out).tolist() == [FP8(1.5).view("u1"), -2, -300, -5]


@pytest.mark.parametrize(
    ("declaration", "name", "read", "right", "wrong"),
    [
        ("__constant__ double c[4];", "c", "c[1]", [1.0, 2.0], [1, 2, 3, 4]),
        ("__constant__ float c[2][2];", "c", "c[0][1]", np.float32([1, 2]), np.int32([1, 2])),
        ("__device__ real b, c[4];", "c", "c[1]", np.float32([1, 2]), np.float64([1, 2])),
        ("__device__ float c;", "c", "c", np.float32(2), np.ma.ones(1, "f4")),
        ("__device__ bool c[8];", "c", "2 * c[1]", [False, True], [1]),
        ("__constant__ P c;", "c", "c.x", np.array((1, 2), PADDED), np.array((1, 2), PACKED)),
        ("namespace n { __device__ int c; }", "n::c", "n::c", np.int32(2), np.float32(2)),
    ],
)
def test_a_variable_takes_its_own_type_alone(declaration, name, read, right, wrong):
    source = f"{TYPES}{declaration}\n__global__ void k(float* x) {{ *x = {read}; }}"
    kernel, out = kb.kernel(source, "k"), kb.xp.zeros(1, "float32")
    kernel.set_variable(name, right)
    with pytest.raises(TypeError, match=f" {name}` "):
        kernel.set_variable(name, wrong)
    kernel(1, 1, (out,))
    assert kb.to_host(out).tolist() == [2]


@pytest.mark.parametrize("name", ["missing", "not a name"])
def test_a_variable_must_exist(scale, name):
    with pytest.raises(ValueError, match="no __constant__ or __device__ variable"):
        scale.set_variable(name, [1.0])


def test_a_dependent_launch_sees_what_the_kernel_before_it_wrote():
    source = """__global__ void add(float* x, float step) {
    #if __CUDA_ARCH__ >= 900
      asm volatile("griddepcontrol.launch_dependents;");
      asm volatile("griddepcontrol.wait;" ::: "memory");
    #endif
      x[threadIdx.x] += step;
    }"""
    add = kb.kernel(source, "add")
    with kb.simulator("A100"), pytest.raises(kb.Unsupported, match="needs sm_90"):
        add(1, 32, (kb.xp.zeros(32, "float32"), 1.0), dependent=True)
    if kb.current_device().arch < 90:
        pytest.skip("needs sm_90")
    x = kb.xp.zeros(32, "float32")
    for step in range(10):
        add(1, 32, (x, step), dependent=True)
    assert (kb.to_host(x) == 45).all()
