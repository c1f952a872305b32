"""The instructions that the threads of a warp or a block execute together, as rows of one table."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

WARP = 32

Meaning = Literal["fetch", "ballot", "match", "active", "barrier"]


class CollectiveOperation(NamedTuple):
    """`meaning` says what a thread receives.

    | meaning | result                                             |
    | ------- | -------------------------------------------------- |
    | fetch   | the value of the lane that `source` gives          |
    | ballot  | a bit for each lane whose value is not zero        |
    | match   | a bit for each lane whose value is this lane's     |
    | active  | a bit for each lane that is at this instruction    |
    | barrier | the number of threads whose value is not zero      |

    Only a barrier orders memory accesses.
    """

    name: str
    scope: Literal["warp", "block"]
    meaning: Meaning
    operands: tuple[str, ...]
    cuda: str
    intrinsic: str
    """LLVM's name for the PTX instruction, after `llvm.nvvm.`."""
    source: Callable[..., Any] | None = None
    """`(lane, operand, width, where)`, on any integers that have Python's operators and a `where` like numpy's."""


def _indexed(lane: Any, operand: Any, width: Any, where: Callable[..., Any]) -> Any:
    return lane & -width | operand & width - 1


def _up(lane: Any, operand: Any, width: Any, where: Callable[..., Any]) -> Any:
    source = lane - (operand & WARP - 1)
    return where(source >= lane & -width, source, lane)


def _down(lane: Any, operand: Any, width: Any, where: Callable[..., Any]) -> Any:
    source = lane + (operand & WARP - 1)
    return where(source < (lane & -width) + width, source, lane)


def _butterfly(lane: Any, operand: Any, width: Any, where: Callable[..., Any]) -> Any:
    source = lane ^ operand & WARP - 1
    return where(source < (lane & -width) + width, source, lane)


_SHUFFLE, _VOTE = ("mask", "value", "operand", "width"), ("mask", "value")

COLLECTIVES = {
    row[0]: CollectiveOperation(*row)
    for row in (
        ("shuffle index", "warp", "fetch", _SHUFFLE, "__shfl_sync", "shfl.sync.idx.i32", _indexed),
        ("shuffle up", "warp", "fetch", _SHUFFLE, "__shfl_up_sync", "shfl.sync.up.i32", _up),
        ("shuffle down", "warp", "fetch", _SHUFFLE, "__shfl_down_sync", "shfl.sync.down.i32", _down),
        ("shuffle xor", "warp", "fetch", _SHUFFLE, "__shfl_xor_sync", "shfl.sync.bfly.i32", _butterfly),
        ("vote", "warp", "ballot", _VOTE, "__ballot_sync", "vote.ballot.sync"),
        ("match", "warp", "match", _VOTE, "__match_any_sync", "match.any.sync.i64"),
        ("active mask", "warp", "active", (), "__activemask", "activemask"),
        ("warp barrier", "warp", "barrier", ("mask",), "__syncwarp", "bar.warp.sync"),
        ("barrier", "block", "barrier", ("value",), "__syncthreads_count", "barrier0.popc"),
    )
}
