"""CUDA's own functions and types, against numpy."""

import ml_dtypes
import numpy as np
import pytest

import xlaviz as xv
from xlaviz.frontend.c.parameters import C_NAMES

RNG = np.random.default_rng(0)
LANE = np.arange(64)
INTS = RNG.integers(-(2**31), 2**31, 64).astype(np.int32)
WORDS, SMALL = INTS.view(np.uint32), RNG.integers(0, 50, 64).astype(np.int32)
REALS = 8 * RNG.standard_normal(64, np.float32)
HALVES, BF16S = REALS.astype(np.float16), REALS.astype(ml_dtypes.bfloat16)
BYTES = INTS.view(np.int8).reshape(64, 4).astype(np.int32)


def in_groups(values, size, function):
    return np.concatenate([np.broadcast_to(function(group), size) for group in values.reshape(-1, size)])


def toward_zero(values):
    nearest = values.astype(np.float32)
    return np.where(
        abs(nearest.astype(float)) > abs(values.astype(float)), np.nextafter(nearest, np.float32(0)), nearest
    )


CASES = {
    "__popc(v)": (WORDS, np.bitwise_count(WORDS)),
    "__clz(v) + 100 * __ffs(v)": (SMALL, [32 - v.bit_length() + 100 * (v & -v).bit_length() for v in SMALL.tolist()]),
    "__brev(v)": (WORDS, [int(f"{v:032b}"[::-1], 2) for v in WORDS]),
    "__mulhi(v, 1000)": (INTS, INTS.astype(np.int64) * 1000 >> 32),
    "__mul24(v, 3)": (INTS, (INTS << 8 >> 8) * 3),
    "__byte_perm(v, 0, 0x0123)": (WORDS, WORDS.byteswap()),
    "__funnelshift_l(v, v, 40)": (WORDS, WORDS << 8 | WORDS >> 24),
    "__dp4a(v, v, 1)": (INTS, (BYTES * BYTES).sum(1) + 1),
    "min(v, 7u)": (INTS, np.minimum(WORDS, 7)),
    "__float_as_int(v)": (REALS, REALS.view(np.int32)),
    "__float2int_rn(v) + 100 * __float2int_rd(v)": (REALS, np.rint(REALS) + 100 * np.floor(REALS)),
    "__int2float_rz(v)": (INTS, toward_zero(INTS)),
    "__double2float_rz(v / 3.0)": (REALS, toward_zero(REALS.astype(float) / 3)),
    "__saturatef(v)": (REALS, REALS.clip(0, 1)),
    "__fadd_rn(__fmul_rn(v, v), -1)": (REALS, REALS * REALS - 1),
    "v * v - 1": (REALS, (REALS.astype(float) ** 2 - 1).astype(np.float32)),
    "cuCimag(cuCdiv(make_cuDoubleComplex(v, 1), {0, 2}))": (REALS, ((REALS + 1j) / 2j).imag),
    "__ldg(x + 63 - t)": (REALS, REALS[::-1]),
    "__hadd(v, __float2half(0.1f))": (HALVES, HALVES + np.float16(0.1)),
    "v / half(3)": (HALVES, HALVES / np.float16(3)),
    "__half_as_ushort(__habs(v))": (HALVES, abs(HALVES).view(np.uint16)),
    "__high2float(__hmul2(((half2*)x)[t / 2], make_half2(1, 3)))": (HALVES, (HALVES[1::2] * np.float16(3)).repeat(2)),
    "__bfloat162float(v + __float2bfloat16(0.1f))": (BF16S, BF16S + ml_dtypes.bfloat16(0.1)),
    "__shfl_sync(~0u, v, 3, 8)": (REALS, in_groups(REALS, 8, lambda group: group[3])),
    "__shfl_up_sync(~0u, v, 2)": (REALS, REALS[np.where(LANE % 32 < 2, LANE, LANE - 2)]),
    "__shfl_xor_sync(~0u, make_half2(0, v), 1).y": (HALVES, HALVES[LANE ^ 1]),
    "__ballot_sync(~0u, v > 0)": (INTS, in_groups(INTS, 32, lambda group: (group > 0) @ 2 ** LANE[:32])),
    "__syncthreads_count(v > 0)": (INTS, np.full(64, (INTS > 0).sum())),
    "__reduce_max_sync(~0u, v)": (INTS, in_groups(INTS, 32, np.max)),
    "cg::reduce(tile, v, cg::plus<int>())": (SMALL, in_groups(SMALL, 8, np.sum)),
    "cg::reduce(tile, v, [](int a, int b) { return min(a, b); })": (SMALL, in_groups(SMALL, 8, np.min)),
    "cg::exclusive_scan(tile, v)": (SMALL, in_groups(SMALL, 8, np.cumsum) - SMALL),
    "tile.ballot(v > 0)": (INTS, in_groups(INTS, 8, lambda group: (group > 0) @ 2 ** LANE[:8])),
    "10 * tile.meta_group_rank() + tile.thread_rank()": (INTS, LANE // 8 * 10 + LANE % 8),
    "cg::tiled_partition(block, 4).thread_rank() + cg::this_grid().size()": (INTS, LANE % 4 + 64),
    "v % 2 ? cg::reduce(cg::coalesced_threads(), v, cg::plus<int>()) : 0": (
        SMALL,
        SMALL % 2 * in_groups(SMALL * (SMALL % 2), 32, np.sum),
    ),
    '[] { int n; asm("mov.u32 %0, %%laneid;" : "=r"(n)); return n; }()': (INTS, LANE % 32),
}


@pytest.mark.parametrize("expression", CASES)
def test_an_intrinsic_gives_numpys_answer(expression):
    x, expected = CASES[expression]
    source = f"""
    #include <cooperative_groups/reduce.h>
    #include <cuComplex.h>
    #include <cuda_bf16.h>
    #include <cuda_fp16.h>
    namespace cg = cooperative_groups;
    __global__ void kernel(const {C_NAMES[x.dtype.name]}* x, double* out) {{
        auto block = cg::this_thread_block();
        cg::thread_block_tile<8> tile = cg::tiled_partition<8>(block);
        int t = block.thread_rank();
        auto v = x[t];
        out[t] = {expression};
    }}"""
    xv.kernel(source, x, out := np.zeros(64), grid=1, block=(16, 4), device="h100").simulate(x, out)
    np.testing.assert_array_equal(out, np.asarray(expected).astype(float))


def test_atomics_give_the_old_value():
    source = """
    __device__ void raise_to(float* cell, float value) {
        int *word = (int*)cell, seen = *word, expected;
        do seen = atomicCAS(word, expected = seen, __float_as_int(fmaxf(value, __int_as_float(seen))));
        while (seen != expected);
    }
    __global__ void kernel(const float* x, unsigned* counts, int* order, float* peak) {
        __shared__ int next;
        if (threadIdx.x == 0) next = 0;
        __syncthreads();
        order[atomicAdd(&next, 1)] = threadIdx.x;
        atomicInc(counts, 9); atomicSub(counts + 1, 2); atomicOr(counts + 2, 1u << threadIdx.x % 8);
        raise_to(peak, x[threadIdx.x]);
    }"""
    arguments = REALS, np.uint32([0, 200, 0]), np.zeros(64, np.int32), np.zeros(1, np.float32)
    xv.kernel(source, *arguments, grid=1, block=64, device="h100")(*arguments)
    assert (list(arguments[1]), sorted(arguments[2]), arguments[3]) == ([4, 72, 255], list(LANE), REALS.max())


def test_the_users_own_definition_is_the_one_that_runs():
    source = "__device__ int abs(int) { return 7; } __global__ void k(int* x) { *x = abs(1); }"
    xv.kernel(source, x := np.zeros(1, np.int32), grid=1, block=1, device="h100").simulate(x)
    assert x == 7


def test_printf_prints_numbers_and_literals(capsys):
    source = r"""__global__ void k(float a) {
        if (threadIdx.x == 1) printf("%s %3d %.2f %lu %c 100%% \"é\"\n", "50%", -1, a, sizeof a, 'z');
    }"""
    xv.kernel(source, 0.5, grid=1, block=2, device="h100").simulate(1.25)
    assert capsys.readouterr().out == '50%  -1 1.25 4 z 100% "é"\n'


@pytest.mark.parametrize(
    "statement, kind",
    [
        ("assert(x[t] < 3);", "assertion"),
        ("float* p = t < 3 ? x : nullptr; x[t] = p[40];", "assertion"),
        ("*(float4*)(x + 4 * t + 1) = {};", "misaligned"),
        ("__shared__ float s[4][8]; s[0][t + 1] = 0;", "out of bounds"),
        ("float own[2]; own[0] = 1; x[t] = own[t % 2];", "unwritten"),
        ("float4 v = {}; x[t] = ((float*)&v)[t];", "out of bounds"),
    ],
)
def test_a_fault_names_its_line(statement, kind):
    x = np.arange(64, dtype=np.float32)
    source = f"__global__ void k(float* x) {{\nint t = threadIdx.x;\n{statement}\n}}"
    with pytest.raises(xv.Error, match="line 3") as caught:
        xv.kernel(source, x, grid=1, block=8, device="h100").simulate(x)
    assert caught.value.counterexample.kind == kind
