"""Time `xlaviz explain` on a dump and on one ten times its size. No two of the layers' fusions are alike.

python -m benchmarks.explain
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.markdown import header, show

ADD = "add {\n a = f32[] parameter(0)\n b = f32[] parameter(1)\n ROOT c = f32[] add(a, b)\n}\n"
LAYER = """
norm{n} {{
  x = f32[{r},{c}] parameter(0)
  square = f32[{r},{c}] multiply(x, x)
  zero = f32[] constant(0)
  ROOT sum = f32[{r}] reduce(square, zero), dimensions={{1}}, to_apply=add
}}
scale{n} {{
  x = f32[{r},{c}] parameter(0)
  sum = f32[{r}] parameter(1)
  epsilon = f32[] constant(1e-5)
  epsilons = f32[{r}] broadcast(epsilon), dimensions={{}}
  safe = f32[{r}] add(sum, epsilons)
  inverse = f32[{r}] rsqrt(safe)
  spread = f32[{r},{c}] broadcast(inverse), dimensions={{0}}
  scaled = f32[{r},{c}] multiply(x, spread)
  squashed = f32[{r},{c}] tanh(scaled)
  gated = f32[{r},{c}] multiply(scaled, squashed)
  ROOT residual = f32[{r},{c}] add(gated, x)
}}
turn{n} {{
  x = f32[{r},{c}] parameter(0)
  half = f32[] constant(0.5)
  halves = f32[{r},{c}] broadcast(half), dimensions={{}}
  halved = f32[{r},{c}] multiply(x, halves)
  turned = f32[{c},{r}] transpose(halved), dimensions={{1,0}}
  ROOT grown = f32[{c},{r}] exponential(turned)
}}
"""
CALLS = """
  sum{n} = f32[{r}] fusion(x{n}), kind=kInput, calls=norm{n}
  scaled{n} = f32[{r},{c}] fusion(x{n}, sum{n}), kind=kLoop, calls=scale{n}
  turned{n} = f32[{c},{r}] fusion(scaled{n}), kind=kInput, calls=turn{n}
  weights{n} = f32[{c},{wider}] parameter({number})
  x{number} = f32[{r},{wider}] dot(turned{n}, weights{n}), lhs_contracting_dims={{0}}, rhs_contracting_dims={{0}}"""


def dump(instructions: int) -> str:
    layers = [
        {"n": n, "number": n + 1, "r": 512, "c": 700 + n, "wider": 701 + n}
        for n in range(instructions // (LAYER + CALLS).count(" = "))
    ]
    fused, calls = ("".join(text.format(**layer) for layer in layers) for text in (LAYER, CALLS))
    return f"HloModule big, is_scheduled=true\n{ADD}{fused}ENTRY main {{\n  x0 = f32[512,700] parameter(0){calls}\n}}\n"


def main() -> None:
    header("Instructions", "Kernels", "Seconds", "CPU seconds", "Peak memory")
    for instructions in (4_000, 40_000):
        with tempfile.TemporaryDirectory() as folder:
            path, text = Path(folder, "big.hlo"), dump(instructions)
            path.write_text(text)
            start = time.perf_counter()
            child = subprocess.Popen([sys.executable, "-m", "xlaviz.cli", "explain", path], stdout=subprocess.DEVNULL)
            _, status, usage = os.wait4(child.pid, 0)
            assert status == 0
        seconds = f"{time.perf_counter() - start:.1f}", f"{usage.ru_utime + usage.ru_stime:.1f}"
        show(f"{instructions:,}", f"{text.count(' fusion('):,}", *seconds, f"{usage.ru_maxrss / 1e3:.0f} MB")


if __name__ == "__main__":
    main()
