"""`xlaviz check`."""

import re
import shlex
from argparse import Namespace
from typing import Any

import numpy as np

from xlaviz.cli.terminal import say
from xlaviz.errors import ArgumentError, Error, shown
from xlaviz.frontend.c.layout import storage_dtype
from xlaviz.frontend.c.source import CudaSource
from xlaviz.frontend.c.syntax import CType
from xlaviz.program.written import kernel


def main(options: Namespace) -> int:
    flags = [f"-D{macro}" for macro in options.D] + [f"-I{folder}" for folder in options.I]
    source = CudaSource(options.file, options.name, flags)
    parameters, given = source.parameters(), dict(word.partition("=")[::2] for word in options.others)
    names = [name for name, _ in parameters]
    if set(given) != set(names) or not options.grid or not options.block:
        unknown = "".join(f"{shown(name)} is not a parameter. " for name in given if name not in names)
        words = ["--grid", options.grid or "BLOCKS", "--block", options.block or "THREADS"]
        words += (f"{n}={given.get(n) or ('SHAPE' if kind.kind == 'pointer' else 'NUMBER')}" for n, kind in parameters)
        raise ArgumentError(f"{unknown}Give the launch and every parameter, as in: {shlex.join(words)}")
    rng = np.random.default_rng(0)
    arguments = [_argument(name, kind, given[name], rng) for name, kind in parameters]
    grid, block = _sizes("--grid ", options.grid), _sizes("--block ", options.block)
    checked = kernel(
        source, *arguments, grid=grid, block=block, shared_bytes=options.shared_bytes, device=options.device
    )
    say((checked.name, "bold"), f": {checked.summary}")
    say(str(verdict := checked.verify()))
    if verdict.status == "refuted":
        return 1
    if verdict.status != "proved":
        try:
            checked.simulate(*(np.copy(value) if isinstance(value, np.ndarray) else value for value in arguments))
        except Error as fault:
            say(f"\nA checked run on the arrays of this command fails. {fault}")
            return 1
        say("\nA checked run on the arrays of this command finds no fault.")
    say(f"\n{checked.report(*arguments)}")
    return 0


def _sizes(what: str, text: str) -> tuple[int, ...]:
    if not re.fullmatch(r"[0-9]{1,12}([x,][0-9]{1,12})*", text):
        raise ArgumentError(f"{what}{text} must be a size, or several such as 64x96.")
    return tuple(map(int, re.split("[x,]", text)))


def _argument(name: str, kind: CType, text: str, rng: np.random.Generator) -> Any:
    try:
        if kind.kind != "pointer":
            return float(text) if kind.dtype[:1] in ("f", "b") else int({"true": "1", "false": "0"}.get(text, text), 0)
        if text == "null":
            return None
        if text.endswith(".npy"):
            with open(text, "rb") as file:
                return np.lib.format.read_array(file)
        sizes, _, limit = text.partition(":")
        shape, dtype = _sizes(f"{name}=", sizes), storage_dtype(kind.element)
        if dtype.kind == "float":
            values = rng.uniform(0, float(limit), shape) if limit else rng.standard_normal(shape, np.float32)
            return values.astype(dtype.numpy, copy=False)
        return rng.integers(0, int(limit), shape, dtype.numpy) if limit else np.zeros(shape, dtype.numpy)
    except (ValueError, MemoryError, OverflowError) as error:
        raise ArgumentError(f"{name}={text} is no value for {kind.name}: {error}") from None
