"""A8: a ragged matrix product within a budget of loads, and a tile for ldmatrix with no bank conflict."""

from typing import Any

import numpy as np

from xlaviz.course import check
from xlaviz.course.answers import running
from xlaviz.course.assignments.tasks import KernelTask, Problem, Sizes, small_numbers, unwritten, writes_at_most
from xlaviz.course.feedback import Feedback
from xlaviz.course.recording import block_recordings
from xlaviz.indexing.index import cdiv
from xlaviz.ir import body as ir
from xlaviz.program.written import WrittenKernel

TILE = 32
TILE_BYTES = 16 * 32 * 2


def _matmul(m: int, k: int, n: int) -> Problem:
    a, b, c = small_numbers(m, k), small_numbers(k, n, seed=1), unwritten(m, n)
    return Problem((cdiv(n, TILE), cdiv(m, TILE)), (16, 16), (a, b, c, m, k, n), [(c, a @ b)])


def _matmul_budget(kernel: WrittenKernel) -> Feedback:
    a, b, c, m, k, n = kernel.examples
    check.spread_over_threads(kernel, 4, "stores", c)
    most = a.size * cdiv(n, TILE) + b.size * cdiv(m, TILE)
    loads = check.within_budget(kernel, most, "loads", a, b, hint="Does a block load anything twice?")
    check.reads_at_most(kernel, 16 * (k + 64))
    return loads


def _tensor_product(blocks: int) -> Problem:
    a, b = small_numbers(16 * blocks, 32, dtype=np.float16), small_numbers(32, 8, seed=blocks, dtype=np.float16)
    c = unwritten(16 * blocks, 8)
    return Problem(blocks, 32, (a, b, c), [(c, a.astype(np.float32) @ b)])


def _tensor_budget(kernel: WrittenKernel) -> Feedback:
    with running():
        for block, records in enumerate(block_recordings(kernel)):
            nodes = (getattr(records.sites[site], "node", None) for site in np.unique(records.site))
            meanings = {node.operation.meaning for node in nodes if isinstance(node, ir.Collective)}
            for meaning, name in (("distribute", "ldmatrix"), ("multiply", "mma")):
                words = f"the marks for cost are for using both ldmatrix and mma, and block {block} runs no {name}"
                check.that(meaning in meanings, words)
    check.reads_at_most(kernel, 96, "Do the tensor cores compute the product, or does a loop?")
    hint = "A row has 64 bytes, so two rows go once round the banks. Which rows of a column share a group?"
    return check.free_of(kernel, "bank conflict", hint=hint)


def check_unpadded(answer: Any, sizes: Sizes) -> Feedback:
    """Check that the product on the tensor cores is within its budget, with no more shared memory than its tile."""
    tensor_product.check_cost(answer, sizes)
    used = ir.bytes_in(tensor_product.kernel(answer, sizes).body, "shared")
    words = f"your kernel has {used:,} bytes of shared memory, and the budget is {TILE_BYTES:,}"
    check.that(used <= TILE_BYTES, words, "What spreads a column over the banks, and takes no space?")
    return Feedback(words)


matmul = KernelTask(
    _matmul,
    {
        "race": "What must readers of a tile wait for? And what must the next step's writers wait for?",
        "unwritten": "Who fills this cell? A thread with no output still has cells to fill, if only with zeros.",
        "wrong value": "What is in the part of a tile that lies outside its matrix?",
    },
    _matmul_budget,
    requirement=writes_at_most(TILE, argument=2),
)
tensor_product = KernelTask(
    _tensor_product,
    {"wrong value": "For each fragment, which of the row and the column comes from `lane // 4`?"},
    _tensor_budget,
    requirement=writes_at_most(16, argument=2),
)
