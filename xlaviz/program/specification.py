"""`verify(against=...)`: a hand-written kernel is tested against a specification, then proved equal if it can be."""

from __future__ import annotations

import inspect
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from xlaviz.check.proofs.equality import prove_equal
from xlaviz.check.proofs.formulas.search import Search
from xlaviz.check.proofs.limits import answer
from xlaviz.check.verdict import Answer, Counterexample, Verdict
from xlaviz.check.witnesses import actor_at, who
from xlaviz.errors import ArgumentError, LimitError
from xlaviz.hlo import reference
from xlaviz.hlo.jax_bridge import load
from xlaviz.hlo.rule_checks import shape_text
from xlaviz.ir import body as ir
from xlaviz.ir.accesses import thread_steps, trace
from xlaviz.ir.body import Body, Buffer, Parameter
from xlaviz.ir.sites import cell_of
from xlaviz.ir.taint import data_dependent_sites
from xlaviz.runtime.checker import SimulationError
from xlaviz.runtime.in_place import leaves
from xlaviz.runtime.interleaving import record, simulate
from xlaviz.tables import counted

if TYPE_CHECKING:
    from xlaviz.program.written import WrittenKernel

QUESTION = "Does it compute the specification"
RANDOM_TRIALS = 3
TOLERANCES = {2: 3e-2, 4: 1e-3, 8: 1e-9}
"""By the bytes of the narrowest float among the arrays, relative to the largest element of a result."""
MAX_TESTED_STEPS, MAX_STEPS_TESTED_FIRST = 1 << 29, 1 << 21
"""A small kernel is tested even if it can be proved, as only a run shows an overflow. A large one is tested if not."""


class Specification:
    """An HLO module, the kernel's parameter behind each of its own, and the array that each of its results is for.

    `earlier` are the kernels that run before it, and share arrays with it by name. With nothing to be `against`, it is
    an emitter's, and its first arrays are its fusion's operands and results.
    """

    def __init__(self, kernel: WrittenKernel, against: Any = None, earlier: Sequence[WrittenKernel] = ()) -> None:
        body = self.body = kernel.body
        self.kernel, self.earlier = kernel, earlier
        self.outputs = [buffer for buffer in body.buffers_in("argument") if buffer in body.written]
        if against is None and body.specification:
            self.entry, count = body.specification, len(body.specification.parameters)
            self.inputs = list(body.parameters[:count])
            self.outputs = list(body.buffers_in("argument")[count : count + len(self.entry.root.shape.leaves)])
        elif callable(against) and not hasattr(against, "args_info"):
            given = _given_parameters(body, *_arity(against))
            self.inputs = [parameter for parameter in given if parameter.value is None]

            def traced(*values: Any) -> Any:
                pending = iter(values)
                return self._in_order(against(*(next(pending) if p.value is None else p.value for p in given)))

            values = dict(zip(body.parameters, kernel.example_values(), strict=True))
            self.entry = load(traced, [_logical(p, values[p]) for p in self.inputs]).module.entry
        else:
            self.entry = load(against).module.entry
            self.inputs = _given_parameters(body, len(self.entry.parameters), ())
        for parameter, own in zip(self.inputs, self.entry.parameters, strict=True):
            size = parameter.buffer.shape.size if parameter.buffer else 1
            if own.shape.is_tuple or (own.shape.size, own.shape.dtype) != (size, parameter.dtype):
                raise ArgumentError(f"The specification takes {shape_text(own.shape)}, which {parameter.name} is not.")
        self.results = self.entry.root.shape.leaves
        if len(self.results) != len(self.outputs):
            names = ", ".join(buffer.name for buffer in self.outputs) or "nothing"
            raise ArgumentError(
                f"The specification has {counted(len(self.results), 'result')}, but the kernel writes {names}."
            )
        for buffer, shape in zip(self.outputs, self.results, strict=True):
            own_dims, dims = ([n for n in s.dims if n != 1] for s in (buffer.shape, shape))
            if buffer.shape.size != shape.size or (own_dims != dims and min(len(own_dims), len(dims)) > 1):
                raise ArgumentError(
                    f"The specification gives {shape_text(shape)}, but {buffer.name} is {shape_text(buffer.shape)}."
                )

    def _in_order(self, results: Any) -> Any:
        """A dictionary gives results by the names or the positions of parameters, and may leave some out."""
        if not isinstance(results, Mapping):
            return results
        parameters = self.body.parameters
        arrays = {key: p.buffer for n, p in enumerate(parameters) for key in (n, p.name) if p.buffer}
        if not results or not results.keys() <= arrays.keys():
            raise ArgumentError(f"Its results must be named after arrays of the kernel, not {list(results)}.")
        self.outputs = [arrays[key] for key in results]
        return tuple(results.values())

    def arguments(self, values: Mapping[Parameter, Any]) -> list[np.ndarray]:
        pairs = zip(self.inputs, self.entry.parameters, strict=True)
        return [_logical(parameter, values[parameter]).reshape(own.shape.dims) for parameter, own in pairs]


def _arity(function: Any) -> tuple[int | None, Sequence[str]]:
    """Return how many arguments a function needs, or None if it takes any number, and their names."""
    with suppress(TypeError, ValueError):
        parameters = inspect.signature(function).parameters.values()
        names = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD and p.default is p.empty]
        if names or not any(p.kind == p.VAR_POSITIONAL for p in parameters):
            return len(names), names
    return None, ()


def _given_parameters(body: Body, count: int | None, names: Sequence[str]) -> list[Parameter]:
    """Return the parameters with these names or, failing that, the first likely list that is as long as this."""
    by_name = {parameter.name: parameter for parameter in body.parameters}
    read = _read_buffers(body)
    if names and all(name in by_name and by_name[name].buffer in (None, *read) for name in names):
        return [by_name[name] for name in names]
    for arrays in (read - body.written, read):
        for takes_scalar in (lambda p: p.is_passed_by_value, lambda p: False, lambda p: True):
            chosen = [p for p in body.parameters if (p.buffer in arrays if p.buffer else takes_scalar(p))]
            if count in (None, len(chosen)):
                return chosen
    if count == len(body.parameters):
        return list(body.parameters)
    raise ArgumentError(
        f"The specification takes {counted(count or 0, 'argument')}. Let it take the arrays that the kernel reads, or "
        f"name its parameters after some of the kernel's: {', '.join(by_name)}."
    )


def _logical(parameter: Parameter, value: Any) -> np.ndarray:
    array = np.asarray(value)
    if parameter.buffer is None:
        return array.astype(parameter.dtype.numpy)
    return array.reshape(parameter.buffer.shape.dims)


def equality(specification: Specification, safety: Verdict, timeout: float) -> Answer:
    if safety.status == "refuted":
        return Answer(f"{QUESTION}?", "unknown", reason="it was not compared, since it is at fault")
    bodies = [kernel.body for kernel in (*specification.earlier, specification.kernel)]
    steps = sum(body.launch.blocks * body.launch.threads * thread_steps(body) for body in bodies)

    @cache
    def tested() -> tuple[str, Counterexample | None]:
        with suppress(LimitError):
            if steps <= MAX_TESTED_STEPS:
                agreement, witness = _tested(specification, time.monotonic() + timeout)
                return f"it agrees on {agreement}, but", witness
        return "it is too large to test, and", None

    if steps > MAX_STEPS_TESTED_FIRST or not tested()[1]:
        found = proof(specification, timeout) if safety else Answer("", "unknown", reason="its safety is not proved")
        if found.status == "proved":
            return found
    evidence, witness = tested()
    if witness:
        return Answer(f"{QUESTION}?", "refuted", witness)
    return Answer(f"{QUESTION}?", "unknown", reason=f"{evidence} equality is not proved: {found.reason}")


def proof(specification: Specification, timeout: float) -> Answer:
    """Try to prove equality, for kernels that are safe. The question that is answered says in which sense."""
    kernel, free = specification.kernel, _free_parameters(specification)
    parameters, bodies = kernel.body.parameters, [one.body for one in (*specification.earlier, kernel)]
    examples = () if kernel.body.specification else zip(parameters, kernel.example_values(), strict=True)
    fixed = {(p.buffer or p).name: np.ravel(value, order="K") for p, value in examples if p not in free}
    notions = ["in real arithmetic"] * any(parameter.dtype.kind == "float" for parameter in parameters)

    def prove() -> None:
        assumed = prove_equal(
            bodies, specification.entry, specification.inputs, specification.outputs, Search(timeout), fixed
        )
        given = ", ".join(p.name for p in parameters if p.name in assumed.fixed)
        notions.extend(["up to the rounding of its constants"] * assumed.rounds_constants)
        notions.extend(["wherever the specification's maxima are finite"] * assumed.needs_finite_maxima)
        notions.extend([f"with {given} as in the examples"] * bool(given))

    found = answer(QUESTION, prove)
    return found._replace(question=f"{QUESTION} {', '.join(notions)}".strip() + "?")


def _free_parameters(specification: Specification) -> list[Parameter]:
    """Return those that may hold anything, as the specification takes them. The others keep their examples' values."""
    inputs = {parameter.buffer or parameter for parameter in specification.inputs if parameter.value is None}
    return [p for p in specification.body.parameters if (p.buffer or p) in inputs]


def _read_buffers(body: Body) -> set[Buffer]:
    return {access.cell.buffer for access in trace(body).accesses if access.atomic or not access.is_write}


def _random_like(example: Any, parameter: Parameter, rng: np.random.Generator) -> Any:
    """Draw values from the range of the example, which is likely to be where the kernel is meant to work."""
    array = np.asarray(example)
    finite = array[np.isfinite(array)].astype(np.float64 if parameter.dtype.kind == "float" else array.dtype)
    lo, hi = (finite.min(), finite.max()) if finite.size else (0, 0)
    if parameter.dtype.kind == "float":
        drawn = rng.uniform(*((lo / 2, hi / 2) if lo < hi else (0.25, 1.0)), array.shape) * 2
    else:
        drawn = rng.integers(*((lo, hi) if lo < hi else (0, 1)), array.shape, parameter.dtype.numpy, endpoint=True)
    result = np.empty_like(array, parameter.dtype.numpy)
    result[...] = drawn
    return result


def _tested(specification: Specification, end: float) -> tuple[str, Counterexample | None]:
    """Return what was tried, in words, and a witness if a result differs. No run starts after the `end`."""
    kernel = specification.kernel
    body, rng, passed = kernel.body, np.random.default_rng(0), 0
    has_indices = any(cell_of(site) or isinstance(site, ir.While) for site in data_dependent_sites(body))
    free = [p for p in _free_parameters(specification) if p.dtype.kind == "float" or not has_indices]
    for trial in range(not kernel.has_values, 1 + RANDOM_TRIALS * bool(free)):
        values = dict(zip(body.parameters, kernel.example_values(), strict=True))
        drawn = {p.buffer or p: _random_like(values[p], p, rng) for p in free} if trial else {}
        values = {p: drawn.get(p.buffer or p, value) for p, value in values.items()}
        expected = reference.evaluate(specification.entry, *specification.arguments(values))
        named = {p.name: value for p, value in values.items()}
        try:
            for other in specification.earlier:
                pairs = zip(other.body.parameters, other.example_values(), strict=True)
                simulate(other.code, [named.setdefault(p.name, example) for p, example in pairs], quiet=True)
            copies = {p.buffer: np.copy(x, order="K") for p, x in values.items() if p.buffer}
            simulate(kernel.code, list(values.values()), quiet=True)
        except SimulationError as error:
            if trial:
                continue
            return "", error.counterexample
        arrays = {p.buffer: _logical(p, value) for p, value in reversed(values.items()) if p.buffer}
        for buffer, wanted in zip(specification.outputs, leaves([expected]), strict=True):
            if (index := _first_difference(body, arrays[buffer], wanted.reshape(buffer.shape.dims))) is not None:
                found = arrays[buffer][index], wanted.reshape(buffer.shape.dims)[index]
                replayed = [copies[p.buffer] if p.buffer else value for p, value in values.items()]
                return "", _witness(kernel, replayed, buffer, index, *found, "random data" if trial else "the examples")
        passed += bool(trial)
        if time.monotonic() > end:
            break
    parts = ["the examples"] * kernel.has_values + [counted(passed, "random input")] * bool(passed)
    return " and ".join(parts) or "no input that could be tried", None


def _first_difference(body: Body, got: np.ndarray, wanted: np.ndarray) -> tuple[int, ...] | None:
    if got.dtype.kind in "biu":
        differs = got != wanted.astype(got.dtype)
    else:
        sizes = [b.shape.dtype.bytes for b in body.buffers if b.shape.dtype.kind == "float" and not b.is_variable]
        tolerance = TOLERANCES[max(2, min(*sizes, wanted.itemsize if wanted.dtype.kind not in "biu" else 8))]
        got, wanted = got.astype(np.float64), wanted.astype(np.float64)
        scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
        differs = ~np.isclose(got, wanted, 0, tolerance * scale, equal_nan=True)
    return tuple(np.argwhere(differs)[0].tolist()) if differs.any() else None


def _witness(
    kernel: WrittenKernel,
    arguments: list[Any],
    buffer: Buffer,
    index: tuple[int, ...],
    got: Any,
    wanted: Any,
    data: str,
) -> Counterexample:
    """Name the last thread to write the element, if a recorded run shows it."""
    body, run = kernel.body, record(kernel.code, arguments)
    writes = [
        n
        for n, site in enumerate(run.sites)
        if (cell := cell_of(site)) and cell.buffer == buffer and cell.dtype is buffer.shape.dtype
        if not isinstance(getattr(site, "node", None), ir.Load)
    ]
    rows = np.flatnonzero(np.isin(run.site, writes) & (run.offset == np.dot(index, buffer.shape.strides)))
    words = f"on {data}, {buffer.name}{list(index) or ''} ends as {got!s}, but the specification gives {wanted!s}"
    if not len(rows):
        return Counterexample(words, "different", None, None, buffer, index)
    actor = actor_at(body, run.sites[run.site[rows[-1]]], int(run.block[rows[-1]]), int(run.thread[rows[-1]]))
    words += f"; {who(body, actor)} wrote it in {actor.location}"
    return Counterexample(words, "different", actor, None, buffer, index)
