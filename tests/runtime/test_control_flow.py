"""Random programs of fusions, in-place updates, loops and branches, against the numpy reference."""

import itertools
import random

import numpy as np
import pytest

import xlaviz as xv
from xlaviz.hlo.reference import evaluate

ARRAY = "s32[8]{0}"
FUSIONS = f"""
mix {{
  a = {ARRAY} parameter(0)
  b = {ARRAY} parameter(1)
  r = {ARRAY} reverse(b), dimensions={{0}}
  d = {ARRAY} add(a, a)
  ROOT c = {ARRAY} subtract(d, r)
}}
update {{
  a = {ARRAY} parameter(0)
  b = {ARRAY} parameter(1)
  u = s32[5]{{0}} slice(b), slice={{[0:5]}}
  i = s32[] constant(2)
  ROOT c = {ARRAY} dynamic-update-slice(a, u, i)
}}
choice {{
  a = {ARRAY} parameter(0)
  s = s32[1]{{0}} slice(a), slice={{[3:4]}}
  r = s32[] reshape(s)
  four = s32[] constant(4)
  ROOT c = s32[] remainder(r, four)
}}
next {{ i = s32[] parameter(0) \n one = s32[] constant(1) \n ROOT j = s32[] add(i, one) }}
below {{ i = s32[] parameter(0) \n n = s32[] constant(3) \n ROOT p = pred[] compare(i, n), direction=LT }}
"""
THREE = f"({ARRAY}, {ARRAY}, {ARRAY})"
STATE = f"({ARRAY}, {ARRAY}, {ARRAY}, s32[])"


class Writer:
    def __init__(self, seed):
        self.rng, self.names, self.computations = random.Random(seed), itertools.count(), []

    def add(self, lines, text):
        lines.append(f"{(name := f'v{next(self.names)}')} = {text}")
        return name

    def unpack(self, lines, whole):
        return [self.add(lines, f"{ARRAY} get-tuple-element({whole}), index={n}") for n in range(3)]

    def define(self, lines):
        self.computations.append(f"{(name := f'c{next(self.names)}')} {{\n" + "\n".join(lines) + "\n}")
        return name

    def pick(self, values, count):
        return ", ".join(self.rng.choices(values, range(1, len(values) + 1), k=count))

    def steps(self, lines, values, depth):
        """Append random instructions, and return three of the values."""
        start = list(values)
        for _ in range(self.rng.randrange(6)):
            kind = self.rng.choice(
                ["mix", "update", "update", "copy", "constant", *["while", "conditional"] * (depth > 0)]
            )
            if kind == "while":
                values += self.unpack(lines, self.loop(lines, values, depth - 1))
            elif kind == "conditional":
                values += self.unpack(lines, self.branch(lines, values, depth - 1))
            else:
                text = {"copy": f"copy({self.pick(values, 1)})", "constant": "constant({1,2,3,5,7,11,13,17})"}
                fusion = f"fusion({self.pick(values, 2)}), kind=kLoop, calls={kind}"
                values.append(self.add(lines, f"{ARRAY} {text.get(kind, fusion)}"))
        return ", ".join(kept if self.rng.random() < 0.2 else self.pick(values, 1) for kept in start)

    def loop(self, lines, values, depth):
        head = [f"s = {STATE} parameter(0)", "i = s32[] get-tuple-element(s), index=3"]
        condition = self.define([*head, "p = pred[] fusion(i), kind=kLoop, calls=below"])
        body = [*head, "j = s32[] fusion(i), kind=kLoop, calls=next"]
        self.add(body, f"{STATE} tuple({self.steps(body, self.unpack(body, 's'), depth)}, j)")
        first = self.add(lines, f"s32[] constant({self.rng.randrange(4)})")
        start = self.add(lines, f"{STATE} tuple({self.pick(values, 3)}, {first})")
        return self.add(lines, f"{STATE} while({start}), condition={condition}, body={self.define(body)}")

    def branch(self, lines, values, depth):
        operands = [self.add(lines, f"s32[] fusion({self.pick(values, 1)}), kind=kLoop, calls=choice")]
        names = []
        for _ in range(2):
            body = [f"s = {THREE} parameter(0)"]
            self.add(body, f"{THREE} tuple({self.steps(body, self.unpack(body, 's'), depth)})")
            names.append(self.define(body))
            operands.append(self.add(lines, f"{THREE} tuple({self.pick(values, 3)})"))
        return self.add(
            lines, f"{THREE} conditional({', '.join(operands)}), branch_computations={{{', '.join(names)}}}"
        )

    def module(self):
        lines = []
        values = [self.add(lines, f"{ARRAY} parameter({n})") for n in range(3)]
        self.add(lines, f"{THREE} tuple({self.steps(lines, values, 2)})")
        entry = "ENTRY main {\n" + "\n".join(lines) + "\n}"
        return xv.parse("\n".join(["HloModule random, is_scheduled=true", FUSIONS, *self.computations, entry]))


@pytest.mark.parametrize("seed", range(40))
def test_random_programs_agree_with_the_reference_and_keep_their_arguments(seed, backend):
    module, rng = Writer(seed).module(), np.random.default_rng(seed)
    originals = [rng.integers(-99, 99, 8, np.int32) for _ in range(3)]
    donate = [n for n in range(3) if rng.random() < 0.5]
    program = xv.compile(module, policy="xla", donate=donate)
    arguments = [array.copy() for array in originals]
    results = program(*arguments)
    program(*(array + 1 for array in originals))
    np.testing.assert_array_equal(results, evaluate(module, *originals))
    kept = [n for n in range(3) if n not in donate]
    assert all(np.array_equal(arguments[n], originals[n]) for n in kept)
    assert not any(
        np.shares_memory(a, b) for a, b in itertools.combinations([*results, *(arguments[n] for n in kept)], 2)
    )


@pytest.mark.parametrize("flag", [False, True])
def test_a_predicate_and_a_loop_from_jax(flag, each_backend, execute):
    import jax

    def function(x, flag):
        a, b = jax.lax.fori_loop(0, 5, lambda i, ab: (ab[1], ab[0] + ab[1] * i), (x, x + 1))
        return jax.lax.cond(flag, lambda: a - b, lambda: a * 2)

    arguments = np.arange(7, dtype=np.int32), np.bool_(flag)
    np.testing.assert_array_equal(execute(function, *arguments), function(*arguments))
