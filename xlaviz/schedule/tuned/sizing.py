"""What the emitters that only move and map elements have in common."""

from xlaviz.analysis.fusion import Fusion
from xlaviz.analysis.in_place import in_place_operands
from xlaviz.schedule.emitting import Why, require, require_no_scatter


class TunedWhy(Why):
    rule = "The tuned rule"


def require_plain(fusion: Fusion) -> None:
    """Refuse unless each element of each output is a function of its index, and has bytes of its own."""
    require_no_scatter(fusion)
    require(not in_place_operands(fusion.computation), "the fusion updates an operand in place")
    require(min(fusion.bits_in, fusion.bits_out) >= 8, "elements share bytes")
