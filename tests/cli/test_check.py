"""`xlaviz check`."""

import numpy as np
import pytest

from xlaviz.cli import main

SOURCE = """#include <stdio.h>
__global__ void transpose(const float* a, float* out, int n) {
    __shared__ float tile[32][32 + PAD];
    tile[threadIdx.y][threadIdx.x] = a[threadIdx.y * n + threadIdx.x];
    __syncthreads();
    out[threadIdx.y * n + threadIdx.x] = tile[threadIdx.x][threadIdx.y];
}
__global__ void count(const int* keys, int* bins) { atomicAdd(bins + keys[threadIdx.x], 1); }
int main() { transpose<<<1, dim3(32, 32)>>>(0, 0, 32); }
"""


@pytest.fixture
def check(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "k.cu").write_text(SOURCE)
    np.save("keys.npy", np.arange(32, dtype=np.int32))

    def run(words):
        status = main(["check", "k.cu", "--device", "h100", *words.split()])
        return status, " ".join("".join(capsys.readouterr()).split())

    return run


@pytest.mark.parametrize(
    "words, status, expected",
    [
        ("-DPAD=0 a=32x32 out=32x32 n=32", 0, ["proved", "32 passes"]),
        ("-DPAD=1 a=32x32 out=1000 n=32", 1, ["refuted", "line 6"]),
        ("-DPAD=1 a=32x32 m=3", 1, ["'m' is not a parameter", "--grid 1 --block 32,32 a=32x32 out=SHAPE n=NUMBER"]),
        ("-DPAD=1 a=32x out=1 n=1", 1, ["a=32x must be a size"]),
        ("-DPAD=1 a=1 out=1 n=0.5", 1, ["n=0.5 is no value for int"]),
        ("-DPAD=1 a=k.cu.npy out=1 n=1", 1, ["k.cu.npy"]),
        ("a=1 out=1 n=1", 1, ["k.cu, line 3", "PAD"]),
    ],
)
def test_it_gives_the_verdict_and_the_report_or_says_what_is_wrong(check, words, status, expected):
    got, text = check(f"--name transpose --grid 1 --block 32,32 {words}")
    assert got == status and all(part.lower() in text.lower() for part in expected), text


@pytest.mark.parametrize("keys, status", [("32:8", 0), ("32", 0), ("32:9", 1), ("keys.npy", 1)])
def test_a_kernel_that_follows_data_is_run_on_the_given_arrays(check, keys, status):
    got, text = check(f"--name count --grid 1 --block 32 keys={keys} bins=8")
    assert got == status and ("finds no fault" in text) == (status == 0), text
