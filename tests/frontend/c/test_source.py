"""Files as people have them, the choice of a kernel, its arguments, and what is refused."""

import re
from types import SimpleNamespace

import numpy as np
import pytest
from IPython.core.interactiveshell import InteractiveShell

import xlaviz as xv
from xlaviz.errors import ArgumentError, LimitError
from xlaviz.frontend.c import source as cuda_source

PROGRAM = """\ufeff// Scales a vector. © 2026
#include <iostream>
#include <vector>
#include <cuda_runtime.h>
#include "helper_cuda.h"
#include "factor.cuh"
using namespace std;
static std::vector<float> x;
struct Timer { cudaEvent_t start; void stop() { cudaEventRecord(start); } };
struct Scale { float by; void print() { cout << by << endl; } };
float scaled(const vector<float>& v) { return v.at(0); }
__global__ void broken(float* x, cudaTextureObject_t t) { x[0] = tex2D<float>(t, 0, 0); }
namespace demo {
extern "C" __global__ void scale(float* x, int32_t n) {
    float scaled = times(x[threadIdx.x], Scale{FACTOR}.by);
    if (threadIdx.x < n) x[threadIdx.x] = fminf(scaled, FLT_MAX);
}
}
template <class T, int N> __global__ void add(T* x) { x[threadIdx.x] += N; }
template <class T> __global__ void negate(T* x) { x[threadIdx.x] *= -1; }
__global__ void clear(int* x) { x[threadIdx.x] = 1; }
__global__ void clear(float* x) { x[threadIdx.x] = 0; }
int main() {
    float* d; checkCudaErrors(cudaMalloc(&d, 32));
    demo::scale<<<1, dim3(8)>>>(d, 8);
    std::cout << scaled(x) << std::endl;
}
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("scale", &main); }
"""
HEADER = "#define FACTOR 3\n__device__ float times(float a, float b) {\n  return a * b;\n}\n"


def run(source, *arguments, **options):
    kernel = xv.kernel(source, *arguments, **{"grid": 1, "block": 8, "device": "h100"} | options)
    kernel.simulate(*arguments)
    return kernel


def floats():
    return np.arange(8, dtype=np.float32)


@pytest.fixture
def program(tmp_path):
    (tmp_path / "factor.cuh").write_text(HEADER)
    (tmp_path / "my program.cu").write_bytes(PROGRAM.replace("\n", "\r\n").encode())
    return tmp_path / "my program.cu"


@pytest.mark.parametrize(
    "name, more, expected",
    [
        ("scale", [8], 3 * floats()),
        ("demo::scale", [8], 3 * floats()),
        ("add<float, (2 > 1) + 1>", [], floats() + 2),
        ("negate", [], -floats()),
        ("clear", [], 0 * floats()),
    ],
)
def test_a_whole_program_is_read_and_a_name_picks_its_kernel(program, name, more, expected):
    run(str(program), x := floats(), *more, name=name)
    np.testing.assert_array_equal(x, expected)


def test_steps_keep_the_lines_of_each_file(program):
    lines = {(line.file, line.number, line.text) for line in run(program, floats(), 8, name="scale").body.lines}
    assert {("factor.cuh", 3, "  return a * b;"), (str(program), 16, PROGRAM.split("\n")[15])} <= lines


@pytest.mark.parametrize(
    "name, message",
    [
        (None, "several kernels.*broken, demo::scale, add, negate, clear"),
        ("scael", "no kernel 'scael'.*demo::scale"),
        ("add", r'line 19.*name="add<T, N>"'),
        ("add<float>", "is no instance"),
        ("broken", "line 12.*Textures"),
        ("a; b", "must be a kernel's name"),
    ],
)
def test_a_wrong_name_says_what_there_is(program, name, message):
    with pytest.raises(xv.Error, match=message):
        run(program, floats(), name=name)


def test_a_raw_kernel_brings_its_name_and_macros():
    code = 'extern "C" { __global__ void a(float*) {} __global__ void b(float* x) { x[threadIdx.x] = A + B; } }'
    raw = SimpleNamespace(code=code, name="b", options=("--std=c++14", "-DA=2", "--define-macro", "B=3"))
    run(raw, x := floats())
    assert set(x) == {5}


@pytest.mark.parametrize("device, arch", [("t4", 750), ("h100", 900)])
def test_the_architecture_is_the_devices(device, arch):
    run("__global__ void k(float* x) { x[threadIdx.x] = __CUDA_ARCH__; }", x := floats(), device=device)
    assert set(x) == {arch}


def test_short_macros_leave_the_built_in_headers_alone():
    code = """#define N 8
    #include <cooperative_groups.h>
    __global__ void k(T* x) {
        auto tile = cooperative_groups::tiled_partition<N>(cooperative_groups::this_thread_block());
        x[threadIdx.x] = tile.shfl(x[threadIdx.x], a);
        assert(false);
    }"""
    run(SimpleNamespace(code=code, name="k", options=("-DT=float", "-Da", "-DNDEBUG")), x := floats())
    assert set(x) == {1}


def test_an_edited_header_is_read_again(program):
    run(program, floats(), 8, name="scale")
    program.with_name("factor.cuh").write_text(HEADER.replace("3", "5"))
    run(program, x := floats(), 8, name="scale")
    np.testing.assert_array_equal(x, 5 * floats())


def test_structs_null_pointers_and_global_variables_are_arguments():
    source = """
    struct Row { int length; float* values; };
    __constant__ float taps[2];
    __device__ unsigned calls = 0;
    __global__ void k(Row row, const float bias[], float by) {
        int t = threadIdx.x;
        if (t < row.length) row.values[t] = taps[t % 2] * by + (bias != NULL ? bias[t] : 0), atomicAdd(&calls, 1);
    }"""
    x, taps, calls = floats(), np.float32([1, 2]), np.zeros(1, np.uint32)
    run(source, (3, x), None, 10, taps, calls)
    assert list(x[:4]) == [10, 20, 10, 3]
    run(source, 2, x, x, 1.0, taps, calls)
    assert list(x[:4]) == [11, 22, 10, 3] and calls == 5
    with pytest.raises(xv.Error, match="pass an array for it"):
        run(source, 2, x, x, 1.0, taps)


@pytest.mark.parametrize(
    "arguments, message",
    [
        ([floats()], r"takes 2 arguments \(float\* x, short n\), not 1"),
        ([np.zeros(8), 1], r'`x`.*holds float64.*astype\("float32"\)'),
        ([1, 1], "`x`.*needs an array"),
        ([floats(), 1.5], "`n`.*cannot be 1.5"),
        ([floats(), floats()], "`n`.*cannot be an array"),
        ([floats(), 40_000], "cannot hold 40000"),
        ([floats().reshape(2, 4).T, 1], "row-major"),
    ],
)
def test_arguments_are_never_cast_silently(arguments, message):
    with pytest.raises(ArgumentError, match=message):
        run("__global__ void k(float* x, short n) { x[threadIdx.x] = n; }", *arguments)


@pytest.mark.parametrize(
    "before, statement, message",
    [
        ("", "x[0] = 1", "Expected ';'"),
        ("", "x[threadIdX.x] = 1;", "did you mean 'threadIdx'"),
        ('#include "common.h"', "x[0] = TILE;", r"not found \(common.h\)"),
        ("float twice(float a) { return 2 * a; }", "x[0] = twice(1);", "must be declared __device__"),
        ("__device__ float twice(float);", "x[0] = twice(1);", "definition is not in the source"),
        ("float rate = 1;", "x[0] = rate;", "as an argument"),
        ("", "int n = blockDim.x; __shared__ float s[n];", "extern __shared__"),
        ("", "int n = blockDim.x; float s[n]; s[0] = 1;", "not a constant"),
        ("", "extern __shared__ float s[]; s[0] = 1;", "shared_bytes="),
        ("", "again: goto again;", "Use break"),
        ("", "x = new float[2];", "local or __shared__ array"),
        ("", "x = (float*)malloc(8);", "local or __shared__ array"),
        ("", "x[0] = __shfl_down(x[0], 1);", "__shfl_down_sync"),
        ("", "cooperative_groups::this_grid().sync();", "launch a second"),
        ("", 'asm("bar.sync 1;");', "inline PTX 'bar.sync 1;'"),
        ("", 'printf("%d", x[0]);', "does not fit"),
        ("", "float own; atomicAdd(&own, 1);", "shared or global"),
        ("", "x = (float*)((size_t)x + 4);", "Add an offset"),
        ("", "switch (int a = 1; a) {}", "above the switch"),
        ("struct A { int a; }; struct B { int b; }; struct C : A, B {};", "x[0] = ((C*)x)->b;", "second base"),
        ("", "static_cast<volatile float&>(x[0]) = 1;", "through a pointer"),
        ("struct S { int a : 2; };", "S s; s.a = 1;", "bit fields"),
        ("struct S { __device__ ~S() { __trap(); } };", "S s;", "destructor"),
        ("__global__ void other();", "other<<<1, 1>>>();", "__global__|cannot launch"),
        ("", "__shared__ float* p; p = x;", "Keep indices"),
    ],
)
def test_a_refusal_has_the_line_its_text_and_a_remedy(before, statement, message):
    with pytest.raises(xv.Error, match=rf"line 3: .*({message}).*\n +{re.escape(statement)}$"):
        run(f"{before}\n__global__ void k(float* x) {{\n{statement}\n}}", floats())


@pytest.mark.parametrize(
    "before",
    [
        "typedef missing_t real;",
        "const int N = missing; typedef float real[N];",
        "struct Other { missing_t a; };\n#define real Other",
        "template <class T> __device__ T make() { return T::missing; }\n#define real make<int>(); float",
        "#error This needs a newer card\ntypedef float real;",
    ],
)
def test_an_error_outside_the_kernel_counts_if_the_kernel_depends_on_it(before):
    with pytest.raises(xv.Error, match="line 1"):
        run(f"{before}\n__global__ void k(float* x) {{ real a; x[threadIdx.x] = sizeof a; }}", floats())


@pytest.mark.parametrize(
    "source, message",
    [
        ("", "no kernel"),
        ("missing.cu", "no file 'missing.cu'"),
        ("void k(float* x) {}", "no kernel"),
        ("__global__ int k(float* x) {}", "line 1.*void"),
        ("__global__ void k(flaot* x) {}", "line 1.*flaot"),
        ("__global__ void k(float* x) {\nif (x) {\n}", "Expected '}'"),
        ("void f() {\n__global__ void k(float* x) {}", "line 2"),
        ("__global__ void k(float* x) { x[0] = " + "x[0] + " * 3000 + "1; }", "too deeply"),
        ("__global__ void k(float* x) { x[0] = " + "-+" * 50_000 + "1; }", "nest"),
        ("__device__ int f(int n) { return f(n + 1); }\n__global__ void k(float* x) { *x = f(0); }", "as a loop"),
        ("__global__ void k(float* x) { float big[1 << 30] = {}; }", "local arrays"),
        ("__global__ void k(float* x) { \0 \ud800 }", "line 1"),
    ],
    ids=lambda value: repr(value[:30]),
)
def test_broken_source_is_refused_and_the_next_is_read(source, message):
    with pytest.raises(xv.Error, match=message):
        run(source, floats())
    run("__global__ void k(float* x) { x[threadIdx.x] = 1; }", floats())


def test_a_runaway_macro_is_stopped(monkeypatch):
    monkeypatch.setattr(cuda_source, "PARSE_SECONDS", 1)
    macros = "".join(f"#define M{n + 1} M{n} M{n}\n" for n in range(60))
    with pytest.raises(LimitError, match="did not finish"):
        run(f"#define M0\n{macros}M60", floats())


def test_a_cell_defines_its_kernels():
    shell = InteractiveShell()
    shell.run_line_magic("load_ext", "xlaviz")
    cell = """template <int N> __global__ void add(float* x) { x[threadIdx.x] += N; }
    __global__ void scale(float* x) { x[threadIdx.x] *= BY; }"""
    shell.run_cell_magic("cuda", "-DBY=2 add<3>", cell)
    shell.user_ns["scale"][1, 8](x := floats())
    shell.user_ns["add"][1, 8](x)
    run(shell.user_ns["add"], x, name="add<10>")
    np.testing.assert_array_equal(x, 2 * floats() + 13)
    with pytest.raises(xv.Error, match=r"line 3.*BY"):
        shell.run_cell_magic("cuda", "", cell)
