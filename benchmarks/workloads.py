"""The workloads of `xlaviz bench`, or those of a file such as drawn.py, as JAX functions.

Such a file defines `WORKLOADS = {name: (group, function(xp, *arrays), [(shape, dtype), ...])}`.
"""

import argparse
import re
import runpy
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax

import xlaviz as xv
from xlaviz.bench import workloads


class JaxWorkload(NamedTuple):
    name: str
    function: Callable[..., Any]
    specs: list[tuple[tuple[int, ...], str]]

    @property
    def examples(self) -> list[Any]:
        return [jax.ShapeDtypeStruct(*spec) for spec in self.specs]

    @property
    def in_jax(self) -> Callable[..., Any]:
        return partial(self.function, jax.numpy)

    @property
    def precision(self) -> AbstractContextManager[object]:
        """Outside this context, JAX narrows 64-bit types."""
        return jax.enable_x64(any(dtype == "float64" for _, dtype in self.specs))

    @property
    def hlo(self) -> str:
        with self.precision:
            return jax.jit(self.in_jax).lower(*self.examples).as_text("hlo")


def load(file: Path | None, pattern: str = "") -> list[JaxWorkload]:
    if file:
        found = [JaxWorkload(name, *rest[1:]) for name, rest in runpy.run_path(str(file))["WORKLOADS"].items()]
    else:
        found = [_from_bench(name) for name in workloads.NAMES]
    return [workload for workload in found if re.search(pattern, workload.name)]


def _from_bench(name: str) -> JaxWorkload:
    workload = workloads.workload(name)
    parameters = xv.parse(workload.hlo).entry.parameters
    return JaxWorkload(name, workload.function, [(p.shape.dims, p.dtype.numpy.name) for p in parameters])


def command_line(description: str | None) -> argparse.ArgumentParser:
    """Return a parser for the arguments of `load`."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", type=Path, nargs="?", help="default: the workloads of `xlaviz bench`")
    parser.add_argument("--only", default="", metavar="PATTERN", help="a pattern that a workload's name must contain")
    return parser
