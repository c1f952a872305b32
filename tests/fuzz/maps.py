"""A seeded mutation fuzzer for the text of maps: `python -m tests.fuzz.maps --seconds 600 [--seed N]`.

A text must give a map or an `xlaviz` error. A small map must keep its relation when it is printed and read again,
simplified, inverted or handed to isl. Put into a kernel, it must be proved only if the kernel then computes the right
result, and an unsafe kernel must not be launched.
"""

import functools
import math
import random
import re
from contextlib import suppress

import islpy
import numpy as np

import xlaviz as xv
from tests.fuzz import campaign
from tests.indexing.formulas import random_map, relation
from xlaviz.errors import LimitError, ScheduleError, UnsupportedError
from xlaviz.indexing.expr import FloorDiv, Mod, bounds, operations

SPELLINGS = (
    "(d0, d1)[s0]{rt0} -> (d0 + rt0, d1 * 2 + s0),\ndomain:\nd0 in [0, 4], d1 in [0, 3], s0 in [0, 1],\nrt0 in [0, 2]",
    "(d0)[s0] -> (d0 ceildiv 4, -s0 mod 3)\ndomain:\nd0 in [0, 8)\ns0 in [-2, 3)\nd0 in [0, 6]\nis_simplified: true",
    "(i, j) -> (i * N + j, min(i, j) ^ 3), domain: i in [0, M - 1], j in [0, N - 1], i % 2 in [0, inf]",
    "() -> ()",
    "KNOWN EMPTY",
)
KERNELS = (
    ("f32[40,36]", "transpose(x), dimensions={1,0}", lambda x: x.T),
    ("f32[300]", "negate(x)", lambda x: -x),
    ("f32[5,70]", "reduce(x, zero), dimensions={1}, to_apply=sum", lambda x: x.sum(1)),
    ("f32[70,40]", "reduce(x, zero), dimensions={0}, to_apply=sum", lambda x: x.sum(0)),
)
SUM = "sum { a = f32[] parameter(0) \n b = f32[] parameter(1) \n ROOT c = add(a, b) }"
TOKEN = re.compile(r"\d+|\w+|->|\s+|.", re.DOTALL)
NUMBERS = (*"00111223458", "-1", "16", "31", "32", "33", "128", str(2**31), str(2**63), str(2**200), "9" * 5000)
OPERATORS = ("+", "-", "*", "floordiv", "ceildiv", "mod", "xor")
ODDITIES = (*"()[]{},:^%/\0é²٣", "->", "in", "inf", "-inf", "domain:", "min(", "N", "**", ".5", "__import__", "\ud800")
SMALL = 5000


@functools.cache
def sites():
    """Return each map of some kernels: its program, its name, its text, an argument and the right result."""
    found = []
    for shape, root, expected in KERNELS:
        text = f"{SUM}\nENTRY main {{ x = {shape} parameter(0) \n zero = f32[] constant(0) \n ROOT r = {root} }}"
        program = xv.compile(text, policy="xla", device="t4")
        (kernel,) = program.kernels
        x = np.random.default_rng(0).integers(1, 1000, program.source.entry["x"].shape.dims).astype(np.float32)
        maps = {"thread_to_input": kernel.thread_to_input(), "thread_to_output": kernel.thread_to_output()}
        maps |= {"shared_write": kernel.shared_write, "shared_read": kernel.shared_read}
        found += [(program, name, str(m), x, expected(x)) for name, m in maps.items() if m]
    return found


def mutate(text, chance):
    """Change a few tokens, mostly for others of their sort so that much still parses."""
    tokens = TOKEN.findall(text)
    names = [token for token in tokens if re.fullmatch(r"[a-z]+(\d+|_x)|[ijMN]", token)] or ["d0"]
    words = {*names, *OPERATORS}
    for _ in range(chance.choice((0, 1, 1, 1, 2, 2, 4))):
        first = tokens.index("->") if "->" in tokens and chance.random() < 0.9 else 0
        last = tokens.index("domain") if "domain" in tokens[first + 1 :] and chance.random() < 0.6 else len(tokens)
        span = range(first, max(last, first + 1))
        at, word = (
            chance.choice(span),
            chance.choice([k for k in span if tokens[k].isdigit() or tokens[k] in words] or span),
        )
        sort = next((s for s in (OPERATORS, names) if tokens[word] in s), NUMBERS)
        match chance.randrange(12):
            case 0:
                del tokens[at : at + chance.choice((1, 2, 4, 1000))]
            case 1:
                tokens[at:at] = tokens[at : at + chance.randint(1, 6)] * chance.choice((1, 1, 50, 500))
            case 2:
                tokens.insert(at, chance.choice(ODDITIES))
            case 3 | 4 | 5 | 6 if sort is not OPERATORS:
                operand = chance.choice(chance.choice((names, NUMBERS)))
                tokens[word] = f"({tokens[word]} {chance.choice(OPERATORS)} {operand})"
            case _:
                tokens[word] = chance.choice(sort)
        tokens = tokens or [" "]
    return "".join(tokens)


def is_small(m):
    if len(m.variables) > 32:  # numpy's limit
        return False
    ends = [end for v in m.variables for end in (v.lo, v.hi)]
    return all(type(end) is int and abs(end) < 2**31 for end in ends) and points(m) <= SMALL and not m.sizes


def may_divide_by_zero(m):
    nodes = operations([*m.results, *(constraint.expr for constraint in m.constraints)])
    return any(lo <= 0 <= hi for lo, hi in (bounds(n.args[1]) for n in nodes if isinstance(n, FloorDiv | Mod)))


def points(m):
    return math.prod(max(v.extent, 1) for v in m.variables)


def isl_agrees(m, pairs):
    """Ask about one index, since isl can take minutes over a whole relation."""
    index = min(pairs)[0]
    reached = m.to_isl().intersect_domain(islpy.Set(f"{{ {list(index)} }}")).range()
    return all(islpy.Set(f"{{ {list(result)} }}").is_subset(reached) for at, result in pairs if at == index)


def transform(m):
    with suppress(LimitError):
        printed, simple, inverse = xv.IndexingMap.parse(str(m)), m.simplify(), m.inverse()
        assert m.latex() and repr(m.canonical()) and m.rewrites() is not None
        pairs = relation(m) if is_small(m) and not may_divide_by_zero(m) else None
        if pairs is not None:
            assert relation(printed) == relation(simple) == pairs
            assert not is_small(inverse) or relation(inverse) == {(result, index) for index, result in pairs}
        if max(len(m.results), len(operations(m.results))) < 8:
            with suppress(UnsupportedError):
                assert isl_agrees(m, pairs) if pairs and len(pairs) < 200 else m.to_isl() is not None


def launch(text, program, name, x, expected):
    """Return the verdict on a kernel with this map, after holding it against what the kernel does."""
    try:
        kernel = program.kernels[0].replace(**{name: text})
        verdict, edited = kernel.verify(timeout=5), program.replace(kernel)
        assert kernel.ptx and kernel.report()
    except xv.Error:
        return "no kernel"
    try:
        result = edited(x)
    except (ScheduleError, LimitError):
        assert not verdict
        return "not launched"
    if verdict:
        assert np.array_equal(result, expected) and np.array_equal(edited.simulate(x), expected)
    return "proved" if verdict else "launched"


def case(seed):
    """Return a text, and what exercises it."""
    chance = random.Random(seed)
    program, name, own, x, expected = chance.choice(sites())
    is_for_kernel = chance.random() < 0.4
    original = own if is_for_kernel else chance.choice((*SPELLINGS, *[str(random_map(chance)[0])] * 8))
    text = mutate(original, chance)

    def exercise():
        try:
            m = xv.IndexingMap.parse(text)
        except xv.Error as error:
            assert len(str(error)) < 2000
            return "refused"
        transform(m)
        return launch(text, program, name, x, expected) if is_for_kernel else "parsed"

    return text, exercise


if __name__ == "__main__":
    campaign.main(case, campaign.options(__doc__).parse_args())
