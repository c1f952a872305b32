"""Checks that accept any equivalent answer. Each returns a message, or raises a Mistake with a counterexample."""

from xlaviz.course.answers import call
from xlaviz.course.check.costs import cheaper, coalesced, conflict_free, efficient, shared_out
from xlaviz.course.check.kernels import correct, scheduled
from xlaviz.course.check.maps import covers_once, same_map
from xlaviz.course.check.values import same_function, same_partition, same_value, that
from xlaviz.course.check.written import (
    built,
    computes,
    free_of,
    handles_at_most,
    overlaps_copies,
    reads_at_most,
    spread_over_threads,
    within_block_budget,
    within_budget,
)

__all__ = [
    "built",
    "call",
    "cheaper",
    "coalesced",
    "computes",
    "conflict_free",
    "correct",
    "covers_once",
    "efficient",
    "free_of",
    "handles_at_most",
    "overlaps_copies",
    "reads_at_most",
    "same_function",
    "same_map",
    "same_partition",
    "same_value",
    "scheduled",
    "shared_out",
    "spread_over_threads",
    "that",
    "within_block_budget",
    "within_budget",
]
