"""A10: merging two partial softmaxes, and causal attention in one kernel."""

import numpy as np

from xlaviz.course import check
from xlaviz.course.assignments.tasks import KernelTask, Problem, unwritten, writes_at_most
from xlaviz.course.feedback import Feedback
from xlaviz.indexing.index import cdiv
from xlaviz.program.written import WrittenKernel

TILE, D = 32, 8


def _inputs(queries: int, keys: int, scale: int) -> tuple[np.ndarray, ...]:
    """With a large `scale`, scores lie far above 0 in even rows and far below in odd ones, yet no one key wins.

    In the last two of every four rows, the scores of the later half of the keys return to near 0. Only the true maximum
    then keeps every exponent in range.
    """
    q, k, v = (np.random.default_rng([n, rows]).normal(size=(rows, D)) for n, rows in enumerate((queries, keys, keys)))
    q[:, 0], k[:, 0] = scale * (-1.0) ** np.arange(queries), 1
    q[:, 1], k[:, 1] = np.where(np.arange(queries) % 4 >= 2, -q[:, 0], 0), np.arange(keys) >= keys // 2
    return tuple((np.round(x * 8) / 8).astype(np.float32) for x in (q, k, v))


def _partial_softmax(scores: np.ndarray, v: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    highest = scores.max(axis=1)
    powers = np.exp(scores.astype(np.float64) - highest[:, None])
    return highest, powers.sum(axis=1), powers @ v


def _attention(scores: np.ndarray, v: np.ndarray) -> np.ndarray:
    _, total, accumulator = _partial_softmax(scores, v)
    return accumulator / total[:, None]


def _merge(n: int, scale: int) -> Problem:
    q, k, v = _inputs(n, 10, scale)
    scores, out = q @ k.T, unwritten(n, D)
    halves = _partial_softmax(scores[:, :5], v[:5]), _partial_softmax(scores[:, 5:], v[5:])
    states = (np.stack(pair).astype(np.float32) for pair in zip(*halves, strict=True))
    return Problem(cdiv(n, TILE), TILE, (*states, out, n), [(out, _attention(scores, v))])


def _merge_is_parallel(kernel: WrittenKernel) -> None:
    hint = "There is a thread for each query. Which query is this thread's?"
    check.handles_at_most(kernel, D, kernel.examples[3], hint)
    check.reads_at_most(kernel, 256, hint)


def _causal(queries: int, keys: int, scale: int) -> Problem:
    (q, k, v), out = _inputs(queries, keys, scale), unwritten(queries, D)
    scores = np.where(np.tri(queries, keys, keys - queries, dtype=bool), q @ k.T, -np.inf)
    return Problem(cdiv(queries, TILE), TILE, (q, k, v, out, queries, keys), [(out, _attention(scores, v))])


def _causal_budget(kernel: WrittenKernel) -> Feedback:
    q, k, v, out, queries, keys = kernel.examples
    tiles = sum(cdiv(keys - queries + end, TILE) for end in range(TILE, queries + TILE, TILE))
    check.spread_over_threads(kernel, D, "loads", q, "Where can a thread keep its query?")
    check.spread_over_threads(kernel, D, "stores", out, "Where can a thread keep its accumulator?")
    hint = "Do a block's threads share each tile? Do they stop after the last key that any of them sees?"
    loads = check.within_budget(kernel, 2 * tiles * TILE * D, "loads", k, v, hint=hint)
    check.reads_at_most(kernel, 160 * keys, "Does each thread work on its own query, and on no other?")
    return loads


merge = KernelTask(
    _merge,
    {
        "wrong value": "Each half's two sums were made with its own maximum. Which maximum should both use?",
        "not finite": "Could an exponent be far from 0? Subtract the larger of the two maxima.",
    },
    requirement=_merge_is_parallel,
)
causal = KernelTask(
    _causal,
    {
        "wrong value": "Do the mask and the loop both reach this query's last key, and no further? "
        "If so, do both sums shrink when the maximum rises?",
        "not finite": "If the scale is large, is the maximum subtracted, and does it start below every score? "
        "If not, does this query see any key?",
    },
    _causal_budget,
    requirement=writes_at_most(TILE, argument=3),
)
