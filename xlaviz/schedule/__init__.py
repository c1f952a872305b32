"""Schedules as data, the emitters that write them, and all that it takes to write one by hand."""

from xlaviz.indexing.index import cdiv, inside, ravel, unravel
from xlaviz.ir.body import Buffer, Launch, element
from xlaviz.schedule.draft import Draft, in_bounds
from xlaviz.schedule.steps import Accumulate, Barrier, Loop, Move, Schedule, Shuffle, loop, repeat

__all__ = [
    "Accumulate",
    "Barrier",
    "Buffer",
    "Draft",
    "Launch",
    "Loop",
    "Move",
    "Schedule",
    "Shuffle",
    "cdiv",
    "element",
    "in_bounds",
    "inside",
    "loop",
    "ravel",
    "repeat",
    "unravel",
]
