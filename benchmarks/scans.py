"""Modelled times of scans and histograms under both policies, beside a copy. Nothing here runs on a GPU.

python -m benchmarks.scans [--device h100] [--prove] [--xla]
"""

import argparse
import time
from functools import partial

import jax
import jax.numpy as jnp
from jax import lax

import xlaviz as xv
from xlaviz.check.costs.model import copy_seconds
from xlaviz.tables import format_seconds


def array(dtype, *shape):
    return jax.ShapeDtypeStruct(shape, dtype)


def cumsum(axis, dtype, *shape):
    return f"cumsum of {dtype}{list(shape)}, axis {axis}", partial(jnp.cumsum, axis=axis), array(dtype, *shape)


def bincount(dtype, count, cells):
    return f"bincount of {dtype}[{count}], {cells} cells", partial(jnp.bincount, length=cells), array(dtype, count)


CASES = [
    cumsum(1, "float32", 16384, 4096),
    cumsum(1, "float32", 2**20, 64),
    cumsum(1, "float32", 2**20, 17),
    cumsum(1, "float32", 256, 2**18),
    cumsum(1, "bfloat16", 16384, 4096),
    cumsum(1, "float32", 1024, 50257),
    cumsum(0, "float32", 8192, 8192),
    cumsum(0, "float32", 2**24, 3),
    cumsum(0, "float32", 2**26),
    cumsum(0, "float32", 2**20),
    cumsum(0, "float32", 1000),
    ("cumlogsumexp of float32[16384, 4096], axis 1", partial(lax.cumlogsumexp, axis=1), array("float32", 16384, 4096)),
    bincount("int32", 2**26, 256),
    bincount("uint8", 2**28, 256),
    bincount("int32", 2**26, 8192),
    (
        "segment_sum of float32[4194304, 8], 100 segments",
        partial(jax.ops.segment_sum, num_segments=100),
        array("float32", 2**22, 8),
        array("int32", 2**22),
    ),
]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="h100")
    parser.add_argument("--prove", action="store_true", help="also verify each tuned program, and give its CPU time")
    parser.add_argument("--xla", action="store_true", help="model the real XLA:GPU's fusions, which needs jax[cuda13]")
    options = parser.parse_args()
    if options.xla:
        from benchmarks.xla_gpu import lower
    print("| Program | Launches | xla | tuned | Speed-up | Of a copy |\n| --- | --- | --- | --- | --- | --- |")
    for name, function, *examples in CASES:
        source = [lower(function, *examples).compile().as_text()] if options.xla else [function, *examples]
        xla = xv.compile(*source, policy="xla", device=options.device)
        tuned = xv.compile(function, *examples, device=options.device)
        theirs, ours = xla.report().modelled_seconds, tuned.report().modelled_seconds
        moved = sum(x.size * x.dtype.itemsize for x in (*examples, jax.eval_shape(function, *examples)))
        share = copy_seconds(tuned.device, moved) / ours
        times = f"{format_seconds(theirs)} | {format_seconds(ours)} | {theirs / ours:.1f} | {share:.0%}"
        start = time.process_time()
        proof = f" {tuned.verify().status} in {time.process_time() - start:.1f} s" if options.prove else ""
        print(f"| {name} | {len(tuned.kernels)} | {times} |{proof}", flush=True)


if __name__ == "__main__":
    main()
