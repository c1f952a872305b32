"""Prepare a module, checking on the way all that `prepare` promises."""

from dataclasses import replace

from tests.random_hlo import assert_same, random_arguments
from xlaviz.analysis.library import is_library_call
from xlaviz.analysis.pipeline import prepare
from xlaviz.analysis.support import unsupported
from xlaviz.hlo.ops import check
from xlaviz.hlo.parser import parse
from xlaviz.hlo.reference import evaluate
from xlaviz.schedule.device import DEVICES

POLICIES = ("xla", "tuned")
H100 = DEVICES["h100"]
TINY = replace(H100, cores=1, threads_per_core=32)
"""A device for which small arrays count as large."""

OUTSIDE_FUSIONS = ("parameter", "constant", "tuple", "get-tuple-element", "bitcast", "copy", "fusion")
REDUCERS = "".join(
    f"{opcode} {{\n a = f32[] parameter(0)\n b = f32[] parameter(1)\n ROOT c = f32[] {opcode}(a, b)\n}}\n"
    for opcode in ("add", "maximum")
)


def entry(*lines, before="", header="HloModule m"):
    """Return the text of a module whose root is the last line. It may use the f32 reducers add and maximum."""
    return "\n".join([header, REDUCERS, before, "ENTRY main {", *lines[:-1], f"ROOT {lines[-1]}", "}"])


def assert_form(computation):
    for i in computation.instructions:
        if i.opcode in ("while", "conditional"):
            for body in i.callees:
                assert_form(body)
        else:
            assert i.opcode in OUTSIDE_FUSIONS or is_library_call(i)
        if i.opcode == "fusion":
            assert [p.shape for p in i["calls"].parameters] == [operand.shape for operand in i.operands]
            assert not any(inner.opcode in ("fusion", "call") for inner in i["calls"].instructions)


def prepared(text, policy="tuned", device=H100, run=True):
    """Return the prepared module. With `run`, the reference must give the same results before and after."""
    module = parse(text)
    result = prepare(module, policy, device)
    assert not unsupported(result)
    assert_form(result.entry)
    for computation in result.computations:
        assert len({i.name for i in computation.instructions}) == len(computation.instructions)
        for instruction in computation.instructions:
            check(instruction)
    if run:
        arguments = random_arguments(module, 0)
        assert_same(evaluate(result, *arguments), evaluate(module, *arguments))
    return result


def fusions(module):
    return [i for i in module.entry.instructions if i.opcode == "fusion"]


def opcodes(fusion):
    return [i.opcode for i in fusion["calls"].instructions if i.opcode not in ("parameter", "constant", "bitcast")]
