"""Questions about bare maps against Python's sets, and the process in which isl answers them."""

import functools
import itertools
import os
import random
import signal
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
import sympy

import xlaviz as xv
from xlaviz.check.proofs.formulas import intervals, process, search
from xlaviz.check.proofs.limits import Deadline, Undecided
from xlaviz.errors import ArgumentError
from xlaviz.indexing.index import Index, as_expr

N, M = (Index(as_expr(symbol)) for symbol in sympy.symbols("N M"))
of, prove = xv.IndexingMap.of, xv.prove


def random_formula(rng):
    a, b, c, n = (rng.choice([1, 1, 2, 3, 4, 6, 12]) for _ in range(4))
    return rng.choice(
        [
            lambda i, j: i * a + j * b,
            lambda i, j: (i * a + j) // n * c + (i * a + j) % n,
            lambda i, j: i * 6 + (j + i * a) % 6,
            lambda i, j: i * n + (j ^ i % 4),
            lambda i, j: 50 - i * a - j,
        ]
    )


@pytest.fixture(params=["listed", "isl"])
def method(request, monkeypatch):
    if request.param == "isl":
        monkeypatch.setattr(search, "FEW", 0)
        monkeypatch.setattr(intervals, "SMALL", 4)


@pytest.mark.parametrize("seed", range(25))
@pytest.mark.parametrize("rank", [1, 2])
def test_answers_and_witnesses_are_those_of_brute_force(seed, rank, method):
    rng = random.Random(seed)
    sizes, limit, shape = (rng.randint(1, 9), rng.randint(4, 6)), rng.randint(5, 60), (1, rng.randint(1, 40))[-rank:]
    f, g = (lambda i, j, h=h: (0, h(i, j))[-rank:] for h in (random_formula(rng), random_formula(rng)))
    m, n = (of(lambda i, j, h=h: h(i, j), *sizes, where=lambda i, j: i * 6 + j < limit) for h in (f, g))
    points = [(i, j) for i, j in itertools.product(*map(range, sizes)) if i * 6 + j < limit]
    counts, array = Counter(f(*point) for point in points), set(itertools.product(*map(range, shape)))

    def index(verdict):
        assert verdict.status != "unknown"
        return verdict.counterexample and verdict.counterexample.index

    assert index(prove.injective(m)) == min((result for result, count in counts.items() if count > 1), default=None)
    assert index(prove.covers(m, *shape)) == min(array - set(counts), default=None)
    assert index(prove.in_bounds(m, shape)) == next((f(*point) for point in points if f(*point) not in array), None)
    first, verdict = next((point for point in points if f(*point) != g(*point)), None), prove.equal(m, n)
    assert bool(verdict) == (first is None)
    assert verdict or (verdict.counterexample.point.get("i", 0), verdict.counterexample.point["j"]) == first


def test_a_tiling_is_right_for_all_sizes():
    def tiling(blocks, **guard):
        return of(lambda b, t: b * 128 + t, blocks, 128, **guard)

    right = tiling((N + 127) // 128, where=lambda b, t: b * 128 + t < N)
    assert prove.injective(right) and prove.covers(right, N) and prove.in_bounds(right, N)
    assert prove.in_bounds(tiling((N + 127) // 128), N).counterexample.point == {"N": 1, "t": 1}
    assert prove.covers(tiling(1000), N).counterexample.point == {"N": 128_001}
    assert prove.injective(of(lambda i: i % 1000, N)).counterexample.point == {"N": 1001, "i": 1000}
    assert prove.equal(of(lambda i: i, N), of(lambda i: i % 4096, N)).counterexample.point == {"N": 4097, "i": 4096}
    assert prove.equal(of(lambda i: (i + 1) // 2 + i // 2, N), of(lambda i: i, N))


def test_a_map_that_is_not_affine_in_its_sizes_is_refuted_or_unknown():
    assert prove.injective(of(lambda i, j: i * N + j, N, M)).counterexample.point == {"M": 3, "N": 2, "i": 1, "j": 0}
    verdict = prove.injective(of(lambda i, j: i * M + j, N, M))
    assert verdict.status == "unknown" and "isl cannot express" in verdict.reason


def test_equality_is_of_relations_and_of_domains():
    window = of(lambda i, k: i + k, 5, ranges=[3])
    assert prove.equal(window, of(lambda i, k: i + 2 - k, 5, ranges=[3]))
    assert prove.equal(window, of(lambda i, k: i + k, 5, ranges=[2])).counterexample.index == (2,)
    assert prove.equal(of(lambda i: i, 5), of(lambda i: i, 6)).reason.endswith("the first gives nothing")
    assert prove.equal(of(lambda i: i, 5), of(lambda i: (i, i), 5)).status == "refuted"
    assert prove.equal(of(lambda i: i, 0), xv.IndexingMap.parse("KNOWN EMPTY"))


@pytest.mark.parametrize(
    "ask", [lambda m: prove.equal(m, "i"), lambda m: prove.covers(m, 1, 2), lambda m: prove.in_bounds(m, -1)]
)
def test_bad_questions_are_refused(ask):
    with pytest.raises(ArgumentError):
        ask(of(lambda i: i, 5))


def hard_set():
    """A subset-sum problem, on which isl takes far longer than any test."""
    rng, names = random.Random(0), [f"x{n}" for n in range(60)]
    weights = [rng.getrandbits(60) for _ in names]
    total = " + ".join(f"{weight} * {name}" for weight, name in zip(weights, names, strict=True))
    return f"{{ [{', '.join(names)}] : 0 <= {', '.join(names)} <= 1 and {total} = {sum(weights) // 2} }}"


@pytest.mark.parametrize("stop", [Undecided, KeyboardInterrupt])
def test_isl_is_stopped_by_the_time_limit_and_by_an_interrupt(stop):
    assert process.ask("{ [x] : 3 <= x }", [], True, Deadline(60)) == [3]
    worker, handler = process.WORKERS.idle[-1], signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.2 if stop is KeyboardInterrupt else 0)
    try:
        with pytest.raises(stop):
            process.ask(hard_set(), [], True, Deadline(0.2 if stop is Undecided else 60))
    finally:
        signal.signal(signal.SIGALRM, handler)
    assert worker.poll() is not None
    assert process.ask("{ [x] : 3 <= x }", ["{ [x] : x < 7 }"], True, Deadline(60)) == [7]


def test_threads_get_their_own_answers():
    def first_gap(blocks):
        return prove.covers(of(lambda b: b, blocks), N, timeout=120).counterexample.index

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(first_gap, range(2, 14))) == [(n,) for n in range(2, 14)]


def test_a_script_needs_no_main_guard_and_leaves_no_process(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import sympy, xlaviz as xv\n"
        "from xlaviz.check.proofs.formulas import process\n"
        "verdict = xv.prove.injective(xv.IndexingMap.of(lambda i: 2 * i, sympy.Symbol('N')))\n"
        "print(verdict.status, process.WORKERS.idle[0].pid)\n"
    )
    status, worker = subprocess.run([sys.executable, script], capture_output=True, text=True, check=True).stdout.split()
    assert status == "proved"
    with pytest.raises(ProcessLookupError):
        os.kill(int(worker), 0)


def test_points_are_listed_where_isl_would_never_end():
    step = xv.IndexingMap.of(lambda i, j: ((i + 3) % 8 * 300 + i // 8, (j + 7) % 125), 2400, 125)
    chain = functools.reduce(xv.IndexingMap.then, [step] * 20)
    assert xv.prove.injective(chain)
