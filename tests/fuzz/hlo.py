"""A seeded mutation fuzzer for the HLO parser: `python -m tests.fuzz.hlo --seconds 600 [--seed N] [FILE...]`.

A text must give a module or an `xlaviz` error. A module must print to a text that parses to the same thing, and the
reference must evaluate it to arrays of the declared shapes, which shows that the shape rules let nothing unsound in.
"""

import random
import re
from pathlib import Path

import numpy as np

import xlaviz
from tests.fuzz import campaign
from tests.hlo.samples import DUMP, INSTRUCTIONS, module_around
from xlaviz.errors import Error, LimitError, UnsupportedError
from xlaviz.hlo.ops import OPS
from xlaviz.hlo.parser import parse
from xlaviz.hlo.printer import fingerprint, format_module
from xlaviz.hlo.reference import evaluate
from xlaviz.hlo.shape import DTYPES

CORPUS = (*[DUMP] * 4, *map(module_around, INSTRUCTIONS))
TOKEN = re.compile(r"\d+|[A-Za-z][A-Za-z\d-]*|\s+|.", re.DOTALL)
NUMBERS = (*"0001112234568", "-1", "-2", "12", "24", "4294967296", "9007199254740992", "9" * 30, "9" * 5000)
ODDITIES = (
    *'{}()[],="%:_x\\\0é²٣',
    "/*",
    "*/",
    "//",
    "...",
    "<=",
    "?",
    "ROOT ",
    "ENTRY ",
    "```\n",
    "{}",
    "()",
    "\ud800",
)
SMALL = 5000
TARGETS = (("xla", "h100"), ("tuned", "h100"), ("xla", "t4"), ("tuned", "cpu"), ("tuned", "mi300"))


def mutate(text, chance, corpus):
    """Change a few tokens, mostly in the last lines, and mostly for others of their sort so that much still parses."""
    tokens = TOKEN.findall(text)
    for _ in range(chance.choice((1, 1, 1, 2, 2, 3, 6))):
        first = chance.choice((0, max(len(tokens) - 70, 0), max(len(tokens) - 70, 0)))
        words = [k for k in range(first, len(tokens)) if tokens[k].isalnum()] or [0]
        at, word = chance.randrange(first, len(tokens)), chance.choice(words)
        match chance.randrange(12):
            case 0:
                del tokens[at : at + chance.choice((1, 2, 2, 6, 10, 10_000))]
            case 1:
                tokens[at:at] = tokens[at : at + chance.randint(1, 6)] * chance.choice((1, 1, 1, 200))
            case 2:
                tokens.insert(at, chance.choice(ODDITIES))
            case 3:
                donor = TOKEN.findall(chance.choice(corpus))[-chance.randint(3, 60) :]
                tokens[at:at] = donor[: chance.randint(1, 12)]
            case 4:
                new = chance.choice((*NUMBERS, *DTYPES))
                tokens = [new if token == tokens[word] else token for token in tokens]
            case _:
                old = tokens[word]
                sort = next((s for s in (DTYPES, OPS) if old in s), NUMBERS if old.isdigit() else "xpnv")
                tokens[word] = chance.choice(list(sort))
        tokens = tokens or [" "]
    text = "".join(tokens)
    # Without its declared shape, the last instruction is held only to its rule.
    return re.sub(r"\br = \w+\[[\d,]*\] ", "r = ", text) if chance.random() < 0.5 else text


def example(shape, numbers):
    if shape.is_tuple:
        return tuple(example(part, numbers) for part in shape.parts)
    if not shape.dtype.bits:
        return np.empty((), shape.dtype.numpy)
    return numbers.integers(-3, 9, shape.dims).astype(shape.dtype.numpy)


def is_quick(module):
    for i in (i for computation in module.computations for i in computation.instructions):
        sizes = [np.prod([max(n, 1) for n in leaf.dims], dtype=float) for leaf in i.shape.leaves]
        sizes.append(np.prod([w.size for w in i.get("window", ())], dtype=float))
        if max(sizes) > SMALL or (i.opcode == "while" and i["condition"].root.get("literal", True)):
            return False
    return True


def assert_shaped(value, shape):
    if shape.is_tuple:
        for item, part in zip(value, shape.parts, strict=True):
            assert_shaped(item, part)
    elif shape.dtype.bits:
        assert (value.shape, value.dtype) == (shape.dims, shape.dtype.numpy)


def simulate(module, arguments, policy, device):
    try:
        program = xlaviz.compile(module, policy=policy, device=device)
        assert repr(program) and repr(program.report()) and all(kernel.assembly for kernel in program.kernels)
        result = program.simulate(*arguments)
    except (LimitError, UnsupportedError):
        return "evaluated"
    assert_shaped(result, module.root.shape)
    return "simulated"


def exercise(text, target=None):
    """Return how far a text got."""
    try:
        module = parse(text + "\n")
    except Error as error:
        assert len(str(error)) < 2000
        return "refused"
    if not is_quick(module):
        return "parsed"
    assert fingerprint(parse(format_module(module)).entry) == fingerprint(module.entry)
    numbers = np.random.default_rng(0)
    arguments = [example(parameter.shape, numbers) for parameter in module.entry.parameters]
    try:
        assert_shaped(evaluate(module, *arguments), module.root.shape)
    except UnsupportedError:
        return "parsed"
    return simulate(module, arguments, *target) if target else "evaluated"


def case(seed, corpus=CORPUS, simulating=False):
    """Return a text, and what exercises it."""
    chance = random.Random(seed)
    text = mutate(chance.choice(corpus), chance, corpus)
    return text, lambda: exercise(text, TARGETS[seed % len(TARGETS)] if simulating else None)


if __name__ == "__main__":
    command = campaign.options(__doc__)
    command.add_argument("files", nargs="*", type=Path, help="HLO to mutate, in place of the built-in samples")
    command.add_argument("--simulate", action="store_true", help="also compile and run what the reference evaluates")
    options = command.parse_args()
    corpus = [file.read_text() for file in options.files] or CORPUS
    campaign.main(lambda seed: case(seed, corpus, options.simulate), options)
