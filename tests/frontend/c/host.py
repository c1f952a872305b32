"""An independent answer for CUDA C: the host's C++ compiler runs a kernel's threads one after another."""

import ctypes
import shutil
import subprocess

import pytest

THREADS, BLOCKS = 8, 2

_SHIM = """
#include <algorithm>
#include <cfloat>
#include <climits>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <math.h>
#include <type_traits>
#define __global__
#define __device__
#define __host__
#define __constant__
#define __forceinline__ inline
#define __align__(n) __attribute__((aligned(n)))
using std::min; using std::max;
struct uint3 { unsigned x, y, z; } threadIdx, blockIdx, blockDim, gridDim;
struct alignas(8) float2 { float x, y; };
struct float3 { float x, y, z; };
struct alignas(16) float4 { float x, y, z, w; };
struct alignas(16) int4 { int x, y, z, w; };
struct alignas(4) uchar4 { unsigned char x, y, z, w; };
float4 make_float4(float x, float y, float z, float w) { return {x, y, z, w}; }
"""
_LAUNCH = """
extern "C" void run{n}(int* in, float* real, long long* out, double* result) {{
  blockDim = {{{threads}, 1, 1}}, gridDim = {{{blocks}, 1, 1}};
  for (blockIdx.x = 0; blockIdx.x < gridDim.x; blockIdx.x++)
    for (threadIdx.x = 0; threadIdx.x < blockDim.x; threadIdx.x++) case{n}::kernel(in, real, out, result);
}}
"""


def wrap(body, definitions=""):
    """Return a kernel whose thread `t` has `i[0..7]` and `f[0..7]` to read, and `o[0..7]` and `r[0..7]` to write."""
    return f"""{definitions}
__global__ void kernel(int* in, float* real, long long* out, double* result) {{
  int t = blockIdx.x * blockDim.x + threadIdx.x;
  int* i = in + 8 * t; float* f = real + 8 * t; long long* o = out + 8 * t; double* r = result + 8 * t;
  {body}
}}
"""


def compile_all(sources, folder):
    """Return a function for each source that `wrap` gave. One run of the compiler makes them all."""
    if not (compiler := shutil.which("g++") or shutil.which("clang++")):
        pytest.skip("There is no C++ compiler.")
    cases = [
        f"namespace case{n} {{\n{source}}}" + _LAUNCH.format(n=n, threads=THREADS, blocks=BLOCKS)
        for n, source in enumerate(sources)
    ]
    (folder / "cases.cpp").write_text(_SHIM + "".join(cases))
    flags = ["-std=c++20", "-w", "-fwrapv", "-fsigned-char", "-fno-strict-aliasing", "-ffp-contract=off"]
    subprocess.run([compiler, *flags, "-shared", "-fPIC", "cases.cpp", "-o", "cases.so"], cwd=folder, check=True)
    library = ctypes.CDLL(str(folder / "cases.so"))
    return [lambda *arrays, n=n: library[f"run{n}"](*(a.ctypes for a in arrays)) for n in range(len(sources))]
