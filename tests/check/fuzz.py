"""Set the proofs' verdicts on random schedules beside what their code does when it runs.

python -m tests.check.fuzz [COUNT] [FIRST_SEED]

With a count of 1 it also prints the schedules and the verdicts.
"""

import gc
import sys
import traceback
from collections import Counter
from dataclasses import replace
from functools import cache

import numpy as np

import xlaviz as xv
from tests.check.random_fusions import example, leaves
from tests.check.random_schedules import generate
from tests.check.trial import verify_as_if_large
from xlaviz.check.proofs import verify
from xlaviz.codegen.code import Code
from xlaviz.hlo.module import Instruction
from xlaviz.hlo.printer import fingerprint
from xlaviz.ir.body import Vector, walk
from xlaviz.program.fusions import FusionCache
from xlaviz.runtime.checker import SimulationError
from xlaviz.schedule import Accumulate, Move
from xlaviz.schedule.expand import expand

BEFORE_LAUNCH = ("out of bounds", "divergent barrier", "divergent shuffle")
UNSAFE = (*BEFORE_LAUNCH, "race", "unwritten")
WRONG = ("never written", "wrong value", "garbage", "counted twice", "never counted", "wrong row", "misplaced update")
FEW, MANY = 3, 300
"""How many inputs each schedule runs on, and how many are tried to reach a witness."""


class Runs:
    """What the code of a fusion's kernels does on numbered inputs."""

    def __init__(self, case, schedules):
        codes = {fingerprint(schedules[0].computation): tuple(map(Code, schedules))}
        self.program = replace(case.program, _fusions=FusionCache(case.program.device, "xla", codes))
        self.fusion, self.simulated = case.fusion, cache(self._simulated)

    def _simulated(self, seed):
        try:
            return None, self.results(seed, self.program.simulate)
        except SimulationError as error:
            return error.counterexample.kind, None

    def results(self, seed, run):
        return leaves(run(*(argument.copy() for argument in example(*self.fusion, seed)[0])))

    def faults(self, count):
        return filter(None, (self.simulated(seed)[0] for seed in range(count)))

    def is_right(self, count):
        """Whether it passes `simulate` and gives the reference's values there."""
        return all(same(self.simulated(seed)[1], example(*self.fusion, seed)[1]) for seed in range(count))


def same(ours, theirs):
    return ours is not None and all(np.array_equal(a, b, equal_nan=True) for a, b in zip(ours, theirs, strict=True))


def witnesses(verdict):
    return [answer.counterexample for answer in verdict.answers if answer.counterexample]


def overruns_only_a_dimension(witness):
    """The proofs hold a write to each dimension of its array, and `simulate` only to the array's memory."""
    if witness.kind != "out of bounds":
        return False
    shape, offset = witness.buffer.shape, 0
    for d in shape.major_to_minor:
        offset = offset * shape.dims[d] + witness.index[d]
    return 0 <= offset < shape.size


def names_a_missing_element(schedules):
    """Whether a step asks for an element outside an HLO value, which is refuted even if its code happens to work."""
    placed = (p for schedule in schedules for p in schedule.actions if isinstance(p.step, Move | Accumulate))
    sources = ((p, p.step.source) for p in placed if isinstance(p.step.source.array, Instruction))
    return not all(xv.prove.in_bounds(p.map(s.index), s.array.shape.leaves[s.part].dims) for p, s in sources)


def disagreements(verdict, runs, is_specified):
    """Yield each way in which a verdict contradicts the code that runs."""
    found, faults = witnesses(verdict), set(runs.faults(FEW))
    if verdict and is_specified and not runs.is_right(FEW):
        yield f"is proved, but {faults or 'gives wrong values'}"
    if verdict and not is_specified and faults - {"never written"}:
        yield f"is proved safe, but {faults}"
    if not faults.isdisjoint(BEFORE_LAUNCH) and all(answer.status == "proved" for answer in verdict.answers[:2]):
        yield f"may be launched, but {faults}"
    for witness in found:
        if witness.kind in UNSAFE and not any(map(overruns_only_a_dimension, found)):
            if not any(fault in UNSAFE for fault in runs.faults(MANY)):
                yield f"passes simulate, but {witness}"
        elif witness.kind not in UNSAFE and not is_specified:
            yield f"has no specification, but {witness}"
    is_only_wrong = found and all(witness.kind in WRONG for witness in found)
    if is_only_wrong and runs.is_right(MANY) and not names_a_missing_element(verdict.subjects):
        yield f"gives the right values, but {found[0]}"


def judge(seed):
    """Return the classes that a seed's schedule falls in, and what is amiss with it."""
    try:
        case = generate(seed)
        bodies = [expand(schedule) for schedule in case.schedules]
    except xv.Error:
        return [("verify", "refused as malformed")], []
    runs = Runs(case, case.schedules)
    unspecified = [replace(body, specification=None) for body in bodies]
    verdicts = {"verify": verify(*case.schedules), "safety alone": verify(*unspecified)}
    if seed % 4 == 0:
        verdicts["as if large"] = verify_as_if_large(*case.schedules)
    if seed % 8 == 1:
        verdicts["safety alone, as if large"] = verify_as_if_large(*unspecified)
    classes, problems = [("family", case.family), ("back end", runs.program.backend)], []
    for name, verdict in verdicts.items():
        classes.append((name, verdict.status))
        problems += [f"{name}: {text}" for text in disagreements(verdict, runs, "safety" not in name)]
    verdict, fault = verdicts["verify"], next(runs.faults(FEW), None)
    classes += [("witness", kind) for kind in {witness.kind for witness in witnesses(verdict)}]
    if verdict.status != "proved" and runs.is_right(FEW):
        reason = getattr(verdict.counterexample, "kind", "unknown")
        if reason in WRONG:
            reason = "outside a value" if runs.is_right(MANY) else "wrong on later ones"
        classes.append(("right on the first inputs, yet", reason))
    classes.append(("simulate", fault or ("right" if runs.is_right(FEW) else "wrong values")))
    if not fault and (verdict or runs.program.backend == "cpu"):
        classes.append(("called", runs.program.backend))
        if not all(same(runs.results(n, runs.program), runs.simulated(n)[1]) for n in range(FEW)):
            problems.append("a call gives other values than simulate does")
    if any(isinstance(statement, Vector) for body in bodies for statement in walk(body.statements)):
        classes.append(("vectors", "undefined" if fault else "compared"))
        scalar = Runs(case, [replace(schedule, vector_size=1) for schedule in case.schedules])
        for (fault, ours), (other, theirs) in ((runs.simulated(n), scalar.simulated(n)) for n in range(FEW)):
            if bool(fault) != bool(other) or not (fault or same(ours, theirs)):
                problems.append(f"vectors give {fault or ours}, and scalars {other or theirs}")
                break
    return classes, problems


def table(counts):
    groups = dict.fromkeys(group for group, _ in counts)
    rows = ((group, (f"{n} {name}" for (own, name), n in counts.most_common() if own == group)) for group in groups)
    return "\n".join(f"{group}: {', '.join(cells)}" for group, cells in rows)


def main(count="1000", first="0"):
    counts, failed = Counter(), 0
    gc.set_threshold(100_000)
    if count == "1":
        case = generate(int(first))
        print(*case.fusion, case.program.device.name, case.family, case.slips, *case.schedules, sep="\n")
        print(
            verify(*case.schedules), verify(*(replace(expand(s), specification=None) for s in case.schedules)), sep="\n"
        )
    for done, seed in enumerate(range(int(first), int(first) + int(count)), 1):
        try:
            classes, problems = judge(seed)
        except Exception:
            classes, problems = [], [traceback.format_exc(-3)]
        counts.update(classes)
        failed += bool(problems)
        for problem in problems:
            print(f"seed {seed}, {problem}", flush=True)
        if done % 1000 == 0 or done == int(count):
            print(f"{done} schedules, {failed} with a disagreement\n{table(counts)}", flush=True)
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
