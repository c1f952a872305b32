"""Verdicts on random hand-written kernels, against an interpreter that keeps vector clocks."""

from collections import Counter

import pytest

from tests.frontend import random_toys
from tests.frontend.test_builder_random import arrays_for, is_among
from tests.frontend.toy import Interpreter, build
from xlaviz.codegen.code import Code
from xlaviz.runtime import safety
from xlaviz.runtime.interleaving import simulate


@pytest.fixture
def symbolically(monkeypatch):
    """No run of the whole launch is allowed, as at sizes that are too large for one."""
    monkeypatch.setattr(safety, "SMALL_RUN", 0)
    monkeypatch.setattr(safety, "LARGE_RUN", 0)


def judge(program):
    interpreter, code = Interpreter(program, arrays_for(program)), Code(build(program))
    faults = interpreter.faults
    verdict = safety.verify_safety(code)
    assert not (verdict and faults - {"equal stores"}), faults
    if verdict:
        simulate(code, list(arrays_for(program).values()))
    if verdict.counterexample:
        assert is_among(verdict.counterexample.kind, faults | interpreter.possible), (faults, verdict)
    if "out of bounds" in faults:
        assert verdict.answers[0].status != "proved"
    return None if faults == {"equal stores"} else verdict.status


def test_a_small_kernel_that_ignores_its_data_is_always_decided():
    assert {judge(random_toys.communicating(seed)) for seed in range(30)} - {None} == {"proved", "refuted"}


def test_symbolic_proofs_are_sound_and_decide_most_kernels(symbolically):
    found = Counter(judge(random_toys.communicating(seed)) for seed in range(150))
    assert min(found["proved"], found["refuted"]) > 30
    assert found["unknown"] < 25


def test_symbolic_proofs_follow_cells_from_one_iteration_to_the_next(symbolically):
    found = Counter(judge(random_toys.pipelined(seed)) for seed in range(80))
    assert min(found["proved"], found["refuted"]) > 15


def test_kernels_that_depend_on_data_and_have_no_fault_are_never_refuted(symbolically):
    assert {judge(random_toys.computing(seed)) for seed in range(20)} == {"proved", "unknown"}
