"""The sizes of a histogram's kernels, and the reasons for them."""

from __future__ import annotations

from xlaviz.analysis.fusion import Fusion
from xlaviz.analysis.histograms import as_histogram, flat
from xlaviz.emitters.dialect import cuda
from xlaviz.emitters.fields import InputFields, OutputFields, Reducer, ScratchFields
from xlaviz.emitters.histogram import kernels
from xlaviz.emitters.histogram.kernels import HistogramTiling
from xlaviz.emitters.source import SourceSchedule
from xlaviz.hlo import build
from xlaviz.hlo.shape import S32
from xlaviz.indexing.index import cdiv
from xlaviz.indexing.powers import round_down
from xlaviz.ir.collectives import WARP
from xlaviz.ir.hardware import ALIGNMENT
from xlaviz.schedule.device import Device
from xlaviz.schedule.emitting import Explanation, Refusal, require
from xlaviz.schedule.xla.scatter import root_scatter

ATOMICS = {"add": "add", "minimum": "min", "maximum": "max", "and": "and_", "or": "or_", "xor": "xor"}
THREADS, BINS_BYTES = 512, 32 * 1024
MIN_UPDATES, MIN_UPDATES_PER_CELL = 1 << 14, 128
"""With fewer, clearing and merging the bins is modelled to take longer than the atomics that they save."""


def suits_histogram(fusion: Fusion, device: Device) -> str | None:
    found = next(filter(None, map(as_histogram, fusion.computation.instructions)), None)
    if not found:
        return None
    updates, cells = found.updates.shape.size, found.scatter.shape.size
    if updates < max(MIN_UPDATES, MIN_UPDATES_PER_CELL * cells) or cells * found.dtype.bytes > BINS_BYTES:
        return None
    return f"{updates:,} updates go to only {cells:,} cells, so atomics in global memory would queue up for them."


def histogram(
    fusion: Fusion,
    device: Device,
    *,
    threads: int | None = None,
    blocks: int | None = None,
    copies: int | None = None,
    items: int | None = None,
) -> tuple[SourceSchedule, ...]:
    """Return the launch in which each block fills bins of its own, and the one that merges them."""
    if not (found := as_histogram(root_scatter(fusion))):
        raise Refusal("it needs a sum or, of integers, a minimum, a maximum or a bitwise operation")
    require(device.vendor == "nvidia", "its shuffles are NVIDIA's")
    scatter, updates, cells = found.scatter, found.updates.shape.size, found.scatter.shape.size
    size = cells * found.dtype.bytes
    why = Explanation(["Each block applies its updates to bins of its own in shared memory, where atomics are quick."])
    threads = why.choose("The block's size", threads, THREADS, "many warps then share the cost of one set of bins")
    reason = f"lanes with different copies never collide, and the bins should stay within {BINS_BYTES // 1024} KiB"
    copies = why.choose(
        "The number of copies of each bin", copies, min(WARP, round_down(max(1, BINS_BYTES // size))), reason
    )
    narrowest = min(
        p.dtype.bytes for p in (*fusion.computation.parameters, found.updates) if p.shape.size * 8 >= updates
    )
    reason = f"so many fill a load of {ALIGNMENT} bytes"
    items = why.choose("The number of updates that a thread loads at once", items, ALIGNMENT // narrowest, reason)
    require(threads % WARP == 0, "threads must be a multiple of 32")
    require(WARP % copies == 0, "copies must be a power of two up to 32")
    require(items <= WARP, "items may be at most 32")
    require(size * copies <= device.shared_opt_in, f"its bins need {size * copies:,} bytes of shared memory")
    per_core = max(
        1, min(device.threads_per_core // threads, device.shared_per_core // (size * copies + device.shared_reserved))
    )
    worthwhile = max(1, updates // max(threads * items, 2 * cells))
    if worthwhile < per_core * device.cores:
        default = round_down(worthwhile), "more would spend longer on their bins than on their updates"
    else:
        default = per_core * device.cores, "the GPU runs so many at once, and each further one adds bins to merge"
    blocks = why.choose("The number of blocks", blocks, *default)

    t = HistogramTiling(updates, cells, copies, items, blocks)
    op = Reducer(build.binary_reducer(found.operation, found.dtype))
    counts, atomic = ScratchFields("counts", (blocks, cells), op.dtypes), getattr(cuda.atomic, ATOMICS[found.operation])
    inputs = InputFields([found.cells], [S32], interval=(0, cells)), InputFields([found.updates], op.dtypes)
    old = InputFields([flat(scatter.operands[0])], op.dtypes)
    out = OutputFields(fusion.computation, scatter, [flat(scatter)])
    warps = max(n for n in range(1, device.threads_per_block // WARP + 1) if blocks % n == 0)
    merging = "It merges the blocks' bins in a fixed order, so that this step adds no rounding that depends on timing."
    computation = fusion.computation
    return (
        SourceSchedule(
            computation, device, kernels.count, (*inputs, counts, atomic, found.empty, op, t), blocks, threads, (*why,)
        ),
        SourceSchedule(
            computation, device, kernels.merge, (counts, old, out, op, t), cdiv(cells, WARP), (WARP, warps), (merging,)
        ),
    )
