"""The memory spaces, their bounds, and values that were never written."""

import numpy as np
import pytest

import kernelbook as kb

COPY = """__global__ void k(const float* in, float* out, int shift) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  out[i] = in[i + shift];  // !
}"""


def floats(count):
    return np.arange(count, dtype=np.float32)


def test_an_overrun_names_the_array_the_element_and_the_thread(fault):
    error = fault("out-of-bounds", COPY, 2, 32, floats(64), floats(50), 0)
    assert (error.block, error.thread) == ((1, 0, 0), (18, 0, 0))
    assert "element 50 of `out`, which has 50 elements" in str(error)


@pytest.mark.parametrize("checks", [True, False])
def test_a_view_may_read_its_owner_but_write_only_itself(run, fault, checks):
    whole, out = floats(34), floats(32)
    for shift in (-1, 1):
        run(COPY, 1, 32, whole[1:33], out, shift, checks=checks)
        assert (out == whole[1 + shift :][:32]).all()
    for shift in (-2, 2, 2**31 - 40):
        fault("out-of-bounds", COPY, 1, 32, whole[1:33], out, shift, checks=checks)
    fault("out-of-bounds", COPY, 1, 32, floats(32) + 50, whole[:31], 0, checks=checks)
    assert whole[31] == 31


def test_null_and_empty_arrays(fault):
    assert "null" in str(fault("out-of-bounds", COPY, 1, 1, None, floats(1), 0))
    assert "has 0 elements" in str(fault("out-of-bounds", COPY, 1, 1, floats(0), floats(1), 0))
    assert "has 1 element." in str(fault("out-of-bounds", COPY, 1, 2, floats(1), floats(1), 0))


def test_overlapping_views_are_the_same_memory(run, fault):
    x = floats(33)
    run(COPY, 1, 32, x, x[1:], 1)
    fault("race", COPY, 1, 32, x[:32], x[1:], 0)


def test_alignment_follows_the_offset_in_the_allocation(run, fault):
    source = """__global__ void k(float* x) {
      reinterpret_cast<float4*>(x)[threadIdx.x] = {1, 2, 3, 4};  // !
    }"""
    run(source, 1, 2, (x := floats(12))[4:])
    assert x.tolist() == [0, 1, 2, 3, 1, 2, 3, 4, 1, 2, 3, 4]
    fault("misaligned", source, 1, 2, x[1:])


def test_a_read_only_array_is_never_written(fault):
    source = "__global__ void k(const float* x) {\n *const_cast<float*>(x) = 5;  // !\n}"
    fault("read-only", source, 1, 1, np.frombuffer(bytes(4), np.float32))


def test_one_generic_pointer_reaches_every_space(run, ints):
    source = """
    __constant__ int table[4] = {10, 11, 12, 13};
    __device__ int numbers[4] = {20, 21, 22, 23};
    __device__ int* alias = numbers + 1;
    __device__ __noinline__ int at(const int* p, int i) { return p[i] + 100 * __isShared(p); }
    __global__ void k(int* out, const signed char* bytes) {
      __shared__ int fixed[4];
      extern __shared__ int sized[];
      int t = threadIdx.x, own[4] = {50 + t, 51, 52, 53};
      if (t < 4) fixed[t] = 30 + t, sized[t] = 40 + bytes[t];
      __syncthreads();
      const int* spaces[] = {table, alias, fixed, sized, own};
      out[t] = at(spaces[t % 5], t / 5);
    }"""
    run(source, 1, 10, out := ints(10), np.array([0, -1, 0, 0], np.int8), shared_mem=16)
    assert out.tolist() == [10, 21, 130, 140, 54, 11, 22, 131, 139, 51]


def test_variables_last_between_launches(ints):
    source = """__constant__ int step; __device__ int total = 5;
    __global__ void k(int* out) { *out = total += step; }"""
    with kb.simulator():
        kernel = kb.kernel(source, "k")
        kernel.set_variable("step", np.array([3], np.int32))
        kernel(1, 1, (out := ints(),))
        kernel(1, 1, (out,))
    assert out[0] == 11


SPACES = """__constant__ int table[8];
__global__ void k(int* out, int a, int b, int c, int d) {
  __shared__ int first[8], second[8];
  extern __shared__ int sized[];
  int own[8] = {};
  first[a] = second[a] = sized[b] = own[c] = table[d];  // !
  __syncthreads();
  *out = first[*out] + second[*out] + own[*out];
}"""


@pytest.mark.parametrize(
    ("indices", "name"),
    [
        ((8, 0, 0, 0), "shared variable `second`"),
        ((0, 8, 0, 0), "shared_mem"),
        ((0, 0, 8, 0), "local"),
        ((0, 0, 0, 8), "`table`"),
    ],
)
def test_each_space_has_bounds(fault, ints, indices, name):
    assert name in str(fault("out-of-bounds", SPACES, 1, 1, ints(), *indices, shared_mem=32))


def half_written(use):
    return f"""__global__ void k(int* out, int n) {{
      __shared__ int s[64], copy[64];
      int t = threadIdx.x, v = 0;
      if (t < n) s[t] = t;
      __syncthreads();
      {use}  // !
    }}"""


@pytest.mark.parametrize(
    ("use", "words"),
    [
        ("out[t] = s[t] * 2 + 1;", "stored in `out`"),
        ("out[s[t] & 63] = 1;", "address"),
        ("if (s[t] > 3) out[t] = 1;", "branch"),
        ("atomicAdd(out, s[t]);", "goes into `out`"),
        ("copy[t] = s[t]; __syncthreads(); if (t == 0) *out = copy[63];", "stored"),
        ("v = __shfl_down_sync(~0u, s[t], 31); if (t == 32) *out = v;", "stored"),
        ("atomicAdd(&s[t], 1); __syncthreads(); out[t] = s[t];", "stored"),
    ],
)
def test_an_unwritten_value_is_caught_where_it_matters(run, fault, ints, use, words):
    run(half_written(use), 1, 64, ints(64), 64)
    assert words in str(fault("unwritten", half_written(use), 1, 64, ints(64), 63))


@pytest.mark.parametrize(
    "use",
    [
        "v += t < n ? s[t] : 0; out[t] = v;",
        "v = s[t]; if ((t < n) & (v >= 0)) out[t] = v;",
        "copy[t] = s[t] + 1; __syncthreads(); if (t < n) out[t] = copy[t] - 1;",
        "v = __shfl_xor_sync(~0u, s[t], 1) ^ 1; if (t < n) out[t] = v;",
    ],
)
def test_an_unwritten_value_that_is_discarded_is_no_fault(run, ints, use):
    run(half_written(use), 1, 64, out := ints(64), 40)
    assert out.tolist() == [*range(40), *[0] * 24]


@pytest.mark.parametrize(
    "body",
    [
        "float sum; for (int i = 0; i < n; ++i) sum += x[i]; x[n] = sum;",
        "float sum; for (int i = 0; i < n; ++i) if (x[i] > 2) sum += x[i]; x[n] = sum;",
        "float bins[8]; for (int i = 0; i < n; ++i) bins[int(x[i])] += 1; x[n] = bins[n];",
    ],
    ids=["register", "branch", "local array"],
)
def test_a_variable_with_no_starting_value_does_not_start_at_zero(run, fault, body):
    x, source = floats(8), f"__global__ void k(float* x, int n) {{ {body} }}  // !"
    assert "no starting value" in str(fault("unwritten", source, 1, 1, x, 7))
    run(source, 1, 1, x, 7, checks=False)
    assert np.isnan(x[7])


@pytest.mark.parametrize(
    ("first", "second"),
    [("double", "int"), ("float", "short"), ("double", "char"), ("int", "char"), ("char", "int")],
)
def test_a_struct_may_be_copied_with_its_padding(run, fault, first, second):
    source = f"""struct Best {{ {first} value; {second} index; }};
    __global__ void k(Best* out, int set) {{
      __shared__ Best s[2];
      if (threadIdx.x < set) s[threadIdx.x].value = 1, s[threadIdx.x].index = 2;
      __syncthreads();
      out[threadIdx.x] = s[1 - threadIdx.x];  // !
    }}"""
    codes = {"double": "f8", "float": "f4", "int": "i4", "short": "i2", "char": "i1"}
    out = np.zeros(2, np.dtype([("value", codes[first]), ("index", codes[second])], align=True))
    run(source, 1, 2, out, 2)
    assert out.tolist() == [(1, 2), (1, 2)]
    fault("unwritten", source, 1, 2, out, 1)


def test_without_checks_unwritten_memory_shows_as_rubbish(run, ints):
    run(half_written("out[t] = s[t] * 2 + 1;"), 1, 64, out := ints(64), 63, checks=False)
    assert out[-2:].tolist() == [125, -1]


PIPELINE = r"""__global__ void k(const float* in, float* out, int n) {
  __shared__ __align__(16) float s[2][128];
  int t = threadIdx.x;
  for (int stage = 0; stage < 2; ++stage) {
    int first = stage * 128 + 4 * t, bytes = 4 * max(0, min(4, n - first));
    unsigned to = __cvta_generic_to_shared(&s[stage][4 * t]);
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(in + first),
                 "r"(bytes) : "memory");
    asm volatile("cp.async.commit_group;");
  }
  asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
  if (BARRIER) __syncthreads();
  for (int i = t; i < 128; i += 32) out[i] = s[STAGE][i];  // !
}"""


@pytest.mark.parametrize(("stage", "pending"), [(0, 1), (1, 0)])
def test_an_asynchronous_copy_lands_at_its_wait_and_pads_with_zeros(run, stage, pending):
    defines = {"STAGE": stage, "PENDING": pending, "BARRIER": 1}
    run(PIPELINE, 1, 32, floats(139), out := floats(128), 139, defines=defines)
    assert (out == np.pad(floats(139), (0, 117)).reshape(2, 128)[stage]).all()


@pytest.mark.parametrize(
    ("pending", "barrier", "words"), [(1, 1, "still filling"), (0, 0, "wrote")]
)
def test_an_asynchronous_copy_needs_its_wait_and_a_barrier(fault, pending, barrier, words):
    defines = {"STAGE": 1, "PENDING": pending, "BARRIER": barrier}
    error = fault("race", PIPELINE, 1, 32, floats(256), floats(128), 256, defines=defines)
    assert words in str(error)


def test_a_write_between_two_views_of_one_array_is_an_overrun(run, fault, ints):
    source = """__global__ void k(int* x, int* y, int n) {
      if (threadIdx.x < n) x[threadIdx.x] = 1;  // !
      y[threadIdx.x] = 2;
    }"""
    both = ints(100)
    run(source, 1, 20, both[:10], both[50:], 10)
    assert "element 10 of `x`" in str(
        fault("out-of-bounds", source, 1, 20, both[:10], both[50:], 11)
    )
    assert not both[10:50].any()


def test_a_pointer_may_pass_through_memory_in_halves(run, ints):
    source = """__global__ void k(int* a, int* b) {
      __shared__ unsigned low[2], high[2];
      size_t t = threadIdx.x, mine = (size_t)(t ? a : b);
      low[t] = mine, high[t] = mine >> 32;
      __syncthreads();
      *(int*)((size_t)high[1 - t] << 32 | low[1 - t]) = t + 1;
    }"""
    run(source, 1, 2, a := ints(), b := ints())
    assert (a[0], b[0]) == (1, 2)


@pytest.mark.parametrize("options", [[], ["-G"]])
@pytest.mark.parametrize("word", ["unsigned char", "unsigned", "unsigned long long"])
def test_setting_a_bit_field_defines_its_word(ints, options, word):
    source = """struct Bits { WORD a : 2, b : 5; };
    __global__ void k(int* out, int set) {
      __shared__ Bits s[32];
      int t = threadIdx.x;
      if (t < set) s[t].a = t, s[t].b = t;
      __syncthreads();
      out[t] = s[31 - t].b;
    }"""
    with kb.simulator():
        kernel = kb.kernel(source, "k", defines={"WORD": word}, options=options)
        kernel(1, 32, (out := ints(32), 32))
        assert out.tolist() == [*range(31, -1, -1)]
        with pytest.raises(kb.KernelFault, match="no thread had written"):
            kernel(1, 32, (out, 31))


def test_code_from_a_header_has_a_line_without_the_optimizer_too(ints):
    source = """#include <cooperative_groups.h>
    __global__ void k(int* out) {
      auto tile = cooperative_groups::tiled_partition<8>(cooperative_groups::this_thread_block());
      *out = atomicAdd(out, tile.shfl(1, 0) + labeled_partition(tile, 1).size());
    }"""
    with kb.simulator(), kb.profile() as counts:
        kb.kernel(source, "k", options=["-G"])(1, 1, (ints(),))
    assert {file for file, _ in counts.by_line} == {"k.cu"}
