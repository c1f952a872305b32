"""The rules that choose among the rows, columns and slabs emitters."""

from collections.abc import Iterator

from xlaviz.analysis.fusion import Fusion
from xlaviz.ir.hardware import ALIGNMENT, SECTOR
from xlaviz.schedule.device import Device
from xlaviz.schedule.emitting import Candidate, names
from xlaviz.schedule.reduction import MultiPassReduction, pass_plan_of
from xlaviz.schedule.tuned.reductions.column_groups import ColumnGroups
from xlaviz.schedule.tuned.reductions.rows import alternative_groups, alternative_split
from xlaviz.schedule.tuned.reductions.sizing import widest_vector

WARP_BYTES = 512
"""The bytes that 32 lanes load at once. On a shorter row, some lanes are idle or requests straddle sectors."""
SPLIT_REASON = "This alternative shares the work for each result among SMs that would be idle."


def reduction_candidates(fusion: Fusion, device: Device) -> Iterator[Candidate]:
    """The rows and columns emitters accept every multi-pass reduction, since the loop emitter would repeat reduces."""
    if not pass_plan_of(fusion):
        return
    reduction = MultiPassReduction.of(fusion, device)
    if reduction.is_one_pass and not reduction.shape.tileable and not reduction.pass_plan.sources:
        return
    observation = f"The fusion computes {names(reduction.reduces)} as a {reduction.shape}."
    for candidate in (_row_candidates if reduction.shape.is_row else _column_candidates)(reduction):
        yield candidate._replace(observation=f"{observation} {candidate.observation}")


def _row_candidates(reduction: MultiPassReduction) -> Iterator[Candidate]:
    batch, results, length = reduction.shape.dims
    row_bytes = length * reduction.element_bytes
    is_short = row_bytes < WARP_BYTES and (row_bytes % 64 or length < 16 or reduction.has_multi_field_accumulator)
    suits_slabs, is_aligned = is_short and batch == 1 and results >= 32, row_bytes % ALIGNMENT == 0
    suits_rows = not suits_slabs or (is_aligned and (reduction.shape.tileable or not reduction.is_one_pass))
    has_few_rows = results < reduction.device.resident_threads // 4  # Slabs would leave SMs idle.
    if suits_slabs:
        reason = f"Its rows of {row_bytes} bytes are too short to share among lanes."
        yield Candidate("slabs", reason, is_likely=not suits_rows)
    if is_short and batch >= 16 and results > 1 and reduction.is_one_pass:
        yield Candidate("columns", f"Its rows of {row_bytes} bytes are too short to share, so B is reduced first.")
    yield Candidate("rows", "Threads stride along its rows.", is_likely=suits_rows or has_few_rows)
    if knobs := alternative_split(reduction):
        yield Candidate("rows", SPLIT_REASON, knobs)
    for lanes in (32, 128, 512):
        if lanes * widest_vector(reduction) <= batch * length:
            knobs = alternative_groups(reduction, lanes)
            yield Candidate("rows", f"This alternative has groups of {lanes} threads.", knobs, False)


def _column_candidates(reduction: MultiPassReduction) -> Iterator[Candidate]:
    matrices, length, columns = reduction.shape.dims
    row_bytes = columns * reduction.element_bytes
    likely = [Candidate("columns", "Threads stride down its columns.")]
    if matrices >= 16 and (row_bytes % SECTOR or row_bytes < 2 * SECTOR):
        reason = f"Its {matrices} matrices have rows of {row_bytes} bytes, which do not suit vectors."
        likely.append(Candidate("slabs", reason))
    if (splits := ColumnGroups.of(reduction).alternative_splits()) > 1:
        likely.append(Candidate("columns", SPLIT_REASON, {"splits": splits}))
    # With several passes, the columns emitter cannot merge rows to align them.
    yield from likely if reduction.is_one_pass else reversed(likely)
    for width, height in ((8, 32), (16, 32), (64, 4)):
        if width * widest_vector(reduction) <= columns and height <= length:
            knobs = {"width": width, "height": height}
            yield Candidate("columns", f"This alternative uses groups of {width} by {height} threads.", knobs, False)
