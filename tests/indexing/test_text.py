import contextlib
import random

import pytest
import sympy
from matplotlib.mathtext import MathTextParser

from tests.fuzz.campaign import fuzz
from tests.fuzz.maps import case
from tests.indexing.formulas import random_map, relation
from xlaviz.errors import Error, LimitError, ParseError
from xlaviz.indexing import expr as ex
from xlaviz.indexing.map import IndexingMap

FULL = (
    "(t, b)[k]{r} -> (b * 8 + r - (t floordiv 4), min(t, 5) xor k), domain: "
    "t in [0, 7], b in [2, 2], k in [-1, 1], r in [0, 3], (k + t) mod 3 in [0, 1]"
)


@pytest.mark.parametrize("text", [FULL, "() -> ()", "() -> (-3)", "KNOWN EMPTY", "(i) -> (N - i), domain: i in [0, N]"])
def test_text_prints_back(text):
    assert str(IndexingMap.parse(text)) == text


def test_printed_maps_parse_to_the_same_relation():
    for seed in range(300):
        m, pairs = random_map(random.Random(seed))
        again = IndexingMap.parse(str(m))
        assert relation(again) == pairs and str(again) == str(m), seed


@pytest.mark.parametrize(
    "text",
    [
        "(d0) -> (d0 / 4, d0 mod 4), domain: d0 in [0, 9]",
        "(d0) -> (d0 // 4, d0 % 4), domain: d0 in [0, 10)",
        "\ufeff  (d0) -> (d0 floordiv 4, d0 mod 4)\r\ndomain:\r\n\td0 in [0, 9]\r\n",
        "(d0) -> (d0 floordiv 4, d0 mod 4),\ndomain:\nd0 in [0, 9],\nis_simplified: true",
    ],
)
def test_spellings(text):
    assert IndexingMap.parse(text) == IndexingMap.of(lambda d0: (d0 // 4, d0 % 4), 10)


@pytest.mark.parametrize(
    ("formula", "value"),
    [("-x mod 4", 1), ("x ceildiv 2", 4), ("x / -2", -4), ("20 - x - 1", 12), ("x * 3 / 2 * 2", 20), ("x ^ 1 + 2", 4)],
)
def test_precedence_and_rounding(formula, value):
    assert IndexingMap.parse(f"(x) -> ({formula}), domain: x in [0, 9]")(7) == (value,)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("(i) -> (i + @), domain: i in [0, 9]", "column 13: expected a number"),
        ("(i) -> (j), domain: i in [0, 9]", "column 9: unknown name j"),
        ("(i) -> (i * N), domain: i in [0, N - N]", "unknown name N"),
        ("(i, j) -> (i), domain: i in [0, 9]", "column 5: j has no range"),
        ("(i, i) -> (i), domain: i in [0, 9]", "column 5: the variable i is declared twice"),
        ("(i) -> (i mod 0), domain: i in [0, 9]", "column 11: division by zero"),
        ("(i) -> (i),\ndomain: i in [0, i]", "line 2, column 18: the ends of a range"),
        ("(i) -> (i), domain: i in [0, 9", "column 31: expected `]`, but found the end"),
        ("(i) -> (__import__('os')), domain: i in [0, 9]", "unknown name __import__"),
        ("", "column 1: expected `\\(`"),
    ],
)
def test_errors_point_at_the_place(text, problem):
    with pytest.raises(ParseError, match=problem):
        IndexingMap.parse(text)


@pytest.mark.parametrize(
    "formula",
    ["(" * 500 + "i" + ")" * 500, "-" * 500 + "i", "9" * 5000, "i" + " * 99999" * 100, "i + " * 20_000 + "i"],
    ids=["brackets", "signs", "digits", "product", "length"],
)
def test_limits(formula):
    with pytest.raises(LimitError):
        IndexingMap.parse(f"(i) -> ({formula}), domain: i in [0, 9]")


def test_damaged_text_gives_a_map_or_an_error():
    rng, words = random.Random(0), FULL.replace("(", "( ").replace("[", "[ ").replace(",", " ,").split()
    parsed = 0
    for _ in range(3000):
        damaged = list(words)
        for _ in range(rng.randint(1, 2)):
            damaged[rng.randrange(len(words))] = rng.choice([*words, "", "*", "inf", "N", "0", "ceildiv", "é"])
        with contextlib.suppress(Error):
            m = IndexingMap.parse(" ".join(damaged))
            parsed += bool(str(m.simplify()) and m.latex() and str(m.inverse()))
    assert parsed > 20


def test_typesetting_leaves_out_variables_with_one_value():
    m = IndexingMap.parse(
        "(th_x, th_y)[s0] -> (th_x / 4 + th_y + s0), domain: th_x in [0, 7], th_y in [0, 0], s0 in [0, 1]"
    )
    assert m.latex().startswith(r"(\mathrm{th}_{x})[s_{0}] \mapsto") and "{y}" not in m.latex()
    for shown in (m, IndexingMap.parse(FULL), IndexingMap.parse("() -> ()"), IndexingMap.parse("KNOWN EMPTY")):
        assert MathTextParser("path").parse(f"${shown.latex()}$").width > 0


def test_dividing_by_a_variable_with_no_values():
    assert IndexingMap.parse("(i, j) -> (i floordiv j), domain: i in [0, 1], j in [0, -3]").is_empty


def test_a_short_fuzz():
    outcomes, faults = fuzz(case, range(60))
    assert not faults
    assert min(outcomes[outcome] for outcome in ("refused", "parsed", "proved", "not launched")) > 1


def test_sympy_typesets_our_operations():
    i = ex.Var("i", 0, 9)
    assert sympy.latex(2 * ex.mod(i + 1, 4)) == r"2 \left(\left(i + 1\right)\;\mathrm{mod}\;4\right)"
    assert sympy.latex(ex.floordiv(i + 1, 4)) == r"\left\lfloor\frac{i + 1}{4}\right\rfloor"
