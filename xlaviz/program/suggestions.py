"""Changes to a JAX function that would make XLA's program for it faster. `benchmarks/advice.py` tries each on XLA."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from xlaviz.analysis.prices import LAUNCH_SECONDS
from xlaviz.analysis.work import packed_bytes
from xlaviz.check.costs.model import copy_seconds
from xlaviz.hlo.module import Instruction
from xlaviz.hlo.shape import Shape
from xlaviz.ir.hardware import ALIGNMENT, LINE
from xlaviz.program.roofline import arithmetic_seconds, roofline_seconds, row_length
from xlaviz.program.timeline import Entry, contents, opcodes
from xlaviz.tables import format_bytes, format_flops

if TYPE_CHECKING:
    from xlaviz.program.report import ProgramReport

FREE = {"parameter", "bitcast", "reshape", "tuple", "get-tuple-element"}
UNROLL = 8
SCATTER_COPIES = 1024
WIDEST_HEAD = 256
"""cuDNN's attention takes heads of up to this size."""


class Suggestion(NamedTuple):
    entries: tuple[Entry, ...]
    """What it concerns."""
    seconds: float
    """The most that it could save, by the model."""
    problem: str
    change: str = ""
    """What to write in JAX, if anything is known to help."""

    @property
    def located(self) -> Entry:
        """The first entry that has a line of Python. What XLA adds by itself has none."""
        return next((entry for entry in self.entries if entry.source_line), self.entries[0])


class EntryGraph:
    """The entries that run, with those that each reads from and is read by."""

    def __init__(self, costs: ProgramReport) -> None:
        self.device, self.entries = costs.device, [entry for entry in costs.entries if entry.runs]
        self.products = [entry for entry in self.entries if entry.what == "matrix product"]
        named = {(entry.inside, entry.instruction.name): entry for entry in self.entries}
        self.producers: dict[Entry, list[Entry]] = {}
        self.consumers: dict[Entry, list[Entry]] = {entry: [] for entry in self.entries}
        for entry in self.entries:
            keys = dict.fromkeys((entry.inside, _maker(x).name) for x in entry.instruction.operands)
            self.producers[entry] = [named[key] for key in keys if key in named]
            for producer in self.producers[entry]:
                self.consumers[producer].append(entry)

    def feeds_only_products(self, entry: Entry) -> bool:
        return not entry.flops and bool(self.consumers[entry]) and all(c.flops for c in self.consumers[entry])


def suggest(costs: ProgramReport) -> Iterator[Suggestion]:
    """Yield the changes that apply. Those that say the same thing about several places are joined."""
    if not costs.device.traits.has_warps:
        return
    graph = EntryGraph(costs)
    alike: dict[tuple[str, str], list[Suggestion]] = {}
    for rule in RULES:
        for found in rule(graph):
            if found.seconds > 0:
                alike.setdefault((found.located.source_line, found.change), []).append(found)
    for group in alike.values():
        group.sort(key=lambda found: -found.seconds)
        entries = tuple(dict.fromkeys(entry for found in group for entry in found.entries))
        yield group[0]._replace(entries=entries, seconds=sum(found.seconds for found in group))


def _maker(value: Instruction) -> Instruction:
    """Return the instruction of the module as given that wrote an array."""
    while value.opcode in ("bitcast", "get-tuple-element"):
        value = value.operands[0]
    return value.get("triton") or value.get("library") or value


def _work(entry: Entry) -> set[str]:
    return opcodes(entry.instruction) - FREE


def _read(entry: Entry) -> int:
    return packed_bytes(x.shape for x in entry.instruction.operands)


def _written(entry: Entry) -> int:
    return packed_bytes([entry.instruction.shape])


def _size(entry: Entry) -> int:
    """Return the number of elements in the first result."""
    return next((leaf.size for leaf in entry.instruction.shape.leaves), 0)


def _total(entries: Iterable[Entry]) -> float:
    return sum(entry.seconds for entry in entries)


def _stored_scores(graph: EntryGraph) -> Iterator[Suggestion]:
    """Find a product, a softmax and a product, with all else that handles arrays as large, such as their gradients."""
    seen: set[Entry] = set()
    for first in graph.products if graph.device.tensor_bf16 and graph.device.vendor == "nvidia" else ():
        size = _size(first)
        if first in seen or first.flops.total() > 2 * WIDEST_HEAD * size:
            continue
        if any(2 * x.shape.size > size for x in first.instruction.operands):
            continue
        group, pending = {first: None}, [first]
        while pending:
            entry = pending.pop()
            near = [p for p in graph.producers[entry] if _size(p) == size]
            near += graph.consumers[entry] if _size(entry) == size else []
            pending += (other for other in near if other not in group)
            group.update(dict.fromkeys(near))
        seen.update(group)
        between = {opcode for entry in group if not entry.flops for opcode in _work(entry)}
        is_applied = any(entry.flops.total() and _size(entry) < size for entry in group)
        is_batched = any(i.get("lhs_batch_dims") for i in contents(first.instruction))
        if {"exponential", "reduce"} <= between and is_applied and is_batched:
            fused = sum(e.runs * arithmetic_seconds(graph.device, {"bf16": e.flops.total()}) for e in group)
            yield Suggestion(
                tuple(group),
                _total(group) - fused - first.runs * LAUNCH_SECONDS,
                f"Attention scores of {format_bytes(_written(first))} are written to memory and read back.",
                'Call jax.nn.dot_product_attention(q, k, v, implementation="cudnn") on bf16 or f16 arrays, with '
                "is_causal=True for a causal mask. It keeps the scores on chip; the default implementation does not.",
            )


def _expanded_operands(graph: EntryGraph) -> Iterator[Suggestion]:
    """Find an operand of a product that is written out from something much smaller."""
    for entry in filter(graph.feeds_only_products, graph.entries):
        work, written, products = _work(entry), format_bytes(_written(entry)), graph.consumers[entry]
        if _written(entry) < 1.5 * _read(entry):
            continue
        inside = [i for e in (entry, *products) for i in contents(e.instruction)]
        is_narrow = any(x.dtype.bits <= 8 and x.shape.size == _size(entry) for x in entry.instruction.operands)
        if "iota" in work and any(i.opcode == "compare" and i["direction"] == "EQ" for i in inside):
            gathers = sum(p.runs * copy_seconds(graph.device, 2 * _written(p)) for p in products)
            yield Suggestion(
                (entry, *products),
                _total([entry, *products]) - gathers,
                f"A one-hot array of {written} is written to memory and multiplied.",
                "Index instead: table[indices] for jax.nn.one_hot(indices, n) @ table.",
            )
        elif is_narrow and "multiply" in work:
            yield Suggestion(
                (entry,),
                entry.seconds + _reading_saved(graph, entry),
                f"Quantised weights are scaled and written to memory as {written}, which the product reads back.",
                "Scale after the product, so that XLA converts the weights inside it. With a scale for each group: "
                '(jnp.einsum("mgk,gkn->gmn", x, w.astype(x.dtype)) * scales[:, None]).sum(0).',
            )
        elif _read(entry) and any(
            i.opcode == "broadcast" and _is_result(i, entry) for i in contents(entry.instruction)
        ):
            yield Suggestion(
                (entry,),
                entry.seconds + _reading_saved(graph, entry),
                f"A repeat or broadcast of {format_bytes(_read(entry))} is written to memory as {written}.",
                "Leave out the repeat, and give the other operand an axis for the copies: for grouped heads, "
                'jnp.einsum("bqgre,bkge->bgrqk", q, k).',
            )


def _is_result(i: Instruction, entry: Entry) -> bool:
    """Whether a fusion's result is this instruction, but for the order of its elements."""
    root = contents(entry.instruction)[-1]
    while root.opcode in ("bitcast", "reshape", "transpose", "copy"):
        root = root.operands[0]
    return root is i and i.operands[0].shape.size > 1


def _reading_saved(graph: EntryGraph, entry: Entry) -> float:
    """Return what products would save by reading an entry's operands in place of its result."""
    less = _written(entry) - _read(entry)
    after = ((p, roofline_seconds(graph.device, p.flops, max(0, p.bytes_moved - less))) for p in graph.consumers[entry])
    return sum(max(0, product.seconds - product.runs * seconds) for product, seconds in after)


def _transposes(graph: EntryGraph) -> Iterator[Suggestion]:
    for entry in graph.entries:
        if not entry.kernel or not set() < _work(entry) <= {"transpose", "copy"}:
            continue
        near = (*graph.consumers[entry], *graph.producers[entry])
        batched = [e for e in near if e.flops and any(i.get("lhs_batch_dims") for i in contents(e.instruction))]
        if batched and max(i.shape.rank for i in contents(entry.instruction)) > 2:
            yield Suggestion(
                (entry, batched[0]),
                entry.seconds,
                f"It only reorders the axes of {format_bytes(_written(entry))} for a batched matrix product.",
                'Keep the batch axes first in the operands and the result, as in "bhqe,bhke->bhqk" and not '
                '"bqhe,bkhe->bhqk". That helps if the arrays can be made and used in that order.',
            )
        elif convolutions := [e for e in near if e.what == "convolution"]:
            yield Suggestion(
                (entry, convolutions[0]),
                entry.seconds,
                f"It only reorders the axes of {format_bytes(_written(entry))} for cuDNN.",
                'Keep the channels last, with dimension_numbers=("NHWC", "OHWI", "NHWC").',
            )


def _wide_products(graph: EntryGraph) -> Iterator[Suggestion]:
    half = "bf16" if graph.device.tensor_bf16 else "f16"
    for entry in graph.products:
        if entry.limit == "arithmetic" and entry.flops.keys() <= {"f32", "tf32"}:
            after = roofline_seconds(graph.device, {half: entry.flops.total()}, entry.bytes_moved)
            how = "with TF32" if "tf32" in entry.flops and half == "bf16" else "without tensor cores"
            yield Suggestion(
                (entry,),
                entry.seconds - entry.runs * after,
                f"It multiplies in f32, {how}.",
                f"If the precision allows, cast both operands to jnp.{'bfloat16' if half == 'bf16' else 'float16'} "
                "and pass preferred_element_type=jnp.float32, with the default precision.",
            )


def _awkward_sizes(graph: EntryGraph) -> Iterator[Suggestion]:
    """Find a product with unaligned rows, or one whose arrays XLA pads before cuBLAS and slices after it."""
    for entry in graph.products:
        near = (*graph.producers[entry], *graph.consumers[entry])
        copies = [e for e in near if _work(e) - {"constant"} in ({"pad"}, {"slice"}) and _rounds_rows(e)]
        shapes = [*entry.unaligned, *(min(_ends(copy), key=row_length) for copy in copies)]
        if shapes:
            sizes = sorted({row_length(shape) for shape in shapes})
            effect = "XLA copies its arrays to pad them" if copies else "it cannot load them as vectors"
            rounded = " and ".join(
                f"{-(-size // step) * step:,}" for size in sizes for step in [64 if size > 512 else 16]
            )
            yield Suggestion(
                (entry, *copies),
                entry.runs * entry.penalty + _total(copies),
                f"Rows of {' and '.join(f'{size:,}' for size in sizes)} elements are not a multiple of {ALIGNMENT} "
                f"bytes, so {effect}.",
                f"Round that size up where the arrays are made, as to {rounded}. Fill the extra weights with zeros, "
                "and mask extra logits.",
            )


def _ends(entry: Entry) -> tuple[Shape, Shape]:
    return max((x.shape for x in entry.instruction.operands), key=lambda shape: shape.size), entry.instruction.shape


def _rounds_rows(copy: Entry) -> bool:
    """Whether a pad or a slice goes between unaligned rows and those of the next aligned length."""
    if not copy.instruction.operands or copy.instruction.shape.is_tuple:
        return False
    short, long = sorted(row_length(shape) * shape.dtype.bytes for shape in _ends(copy))
    return 0 < long - short < ALIGNMENT and long % ALIGNMENT == 0


def _chains(graph: EntryGraph) -> Iterator[Suggestion]:
    """Find (m × k @ k × j) @ j × n, or its mirror image, where the other order is cheaper."""

    def is_plain(entry: Entry) -> bool:
        return len(entry.instruction.operands) == 2 and _work(entry) <= {"dot", "convert", "transpose", "custom-call"}

    for first in filter(is_plain, graph.products):
        second, *others = graph.consumers[first] or [first]
        if others or second is first or second.what != first.what or not is_plain(second):
            continue
        rest = [x.shape.size for x in second.instruction.operands if _maker(x).name != first.instruction.name]
        size = _size(first)
        if len(rest) != 1 or not first.flops.total() or not second.flops.total():
            continue
        k, n = (entry.flops.total() / (2 * size) for entry in (first, second))
        j = rest[0] / n
        m = size / j
        if sorted(x.shape.size for x in first.instruction.operands) != sorted([m * k, k * j]):
            continue
        precision, width = next(iter(first.flops)), first.instruction.operands[0].dtype.bytes
        before, after = first.flops.total() + second.flops.total(), 2 * k * n * (j + m)
        seconds = sum(
            roofline_seconds(graph.device, Counter({precision: int(2 * a * k * n)}), width * (a * k + k * n + a * n))
            for a in (j, m)
        )
        if 2 * after <= before:
            yield Suggestion(
                (first, second),
                _total([first, second]) - first.runs * seconds,
                f"Two products in a row take {format_flops(before)}, and {format_flops(after)} in the other order.",
                "Move the parentheses, as from (x @ a) @ b to x @ (a @ b), or call jnp.linalg.multi_dot([x, a, b]).",
            )


def _loops(graph: EntryGraph) -> Iterator[Suggestion]:
    bodies: dict[Instruction, list[Entry]] = {}
    for entry in sorted(graph.entries, key=lambda entry: -entry.seconds):
        if entry.loops and (entry.loops[-1].trips or 0) >= 2 * UNROLL:
            bodies.setdefault(entry.loops[-1].instruction, []).append(entry)
    for loop, entries in bodies.items():
        launches, trips = sum(entry.runs for entry in entries), entries[0].loops[-1].trips
        copies = [entry for entry in entries if entry.what == "copy" and entry.seconds_each > 2 * LAUNCH_SECONDS]
        if launches * LAUNCH_SECONDS > _total(entries) / 2:
            # Each trip keeps its products, and a kernel for what follows each.
            kept = (entry.runs * (1 + bool(graph.consumers[entry])) for entry in entries if entry.flops)
            calls = sum(kept) * LAUNCH_SECONDS
            yield Suggestion(
                tuple(entries),
                (_total(entries) - calls) * (1 - 1 / UNROLL),
                f"The {trips:,} trips of %{loop.name} make {launches:,} launches, most too small to fill the card.",
                f"Pass unroll={UNROLL} to lax.scan or lax.fori_loop, or raise it as many times, so that XLA can fuse "
                "across trips. If the trips do not depend on one another, use jax.vmap.",
            )
        elif copies:
            yield Suggestion(
                (*copies, *(entry for entry in entries if entry.source_line))[: len(copies) + 1],
                _total(copies),
                f"Each trip of %{loop.name} copies {format_bytes(sum(map(_written, copies)))} of its carry, which "
                "cannot be updated in place.",
                "Pass unroll=2 to lax.scan or lax.fori_loop, so that the carry is copied half as often or not at all.",
            )


def _contended_scatters(graph: EntryGraph) -> Iterator[Suggestion]:
    for entry in graph.entries:
        report, cells = entry.report, _size(entry)
        if report and entry.what == "scatter" and report.times.limit == "atomics" and cells <= SCATTER_COPIES:
            yield Suggestion(
                (entry,),
                entry.seconds - entry.runs * copy_seconds(graph.device, report.least_bytes),
                f"It scatters into only {cells:,} elements, so its atomic updates wait for one another.",
                f"Scatter into many copies and combine them: jnp.zeros(({SCATTER_COPIES}, n))"
                f".at[jnp.arange(len(indices)) % {SCATTER_COPIES}, indices].add(values).sum(0).",
            )


def _scattered_rows(graph: EntryGraph) -> Iterator[Suggestion]:
    """Find a scatter of whole rows into a constant array that has room for each, as when tokens are sent to experts.

    The gradient of a gather looks the same, but its rows do collide, and it is not in the user's code.
    """
    for entry in (entry for entry in graph.entries if entry.what == "scatter"):
        scatter = next(i for i in contents(entry.instruction) if i.opcode == "scatter")
        updates = scatter.operands[-1].shape
        row = math.prod(updates.dims[d] for d in scatter["update_window_dims"]) * updates.dtype.bytes
        fills = [p for p in graph.producers[entry] if not _read(p) and _written(p) == _written(entry)]
        if fills and row >= LINE and updates.size <= _size(entry) and "transpose(" not in scatter.origin.op_name:
            gather = 2 * LAUNCH_SECONDS + copy_seconds(graph.device, updates.bytes + _written(entry))
            yield Suggestion(
                (entry, fills[0]),
                _total([entry, fills[0]]) - entry.runs * gather,
                f"It fills an array of {format_bytes(_written(entry))}, and then scatters whole rows into it.",
                "If no two rows go to one place, scatter their numbers and gather the rows: "
                "source = jnp.full(n, len(x)).at[places].set(jnp.arange(len(x))), and then "
                'x.at[source].get(mode="fill", fill_value=0).',
            )


def _undonated(graph: EntryGraph) -> Iterator[Suggestion]:
    for entry in graph.entries:
        operands: Sequence[Instruction] = entry.instruction.operands
        if entry.inside or entry.what != "copy" or not operands or _maker(operands[0]).opcode != "parameter":
            continue
        argument = _maker(operands[0])
        yield Suggestion(
            (entry, *graph.consumers[entry][:1]),
            entry.seconds,
            f"The argument {argument.origin.op_name or argument.name}, of {format_bytes(_written(entry))}, is copied "
            "so that the caller's array stays as it was.",
            "If the caller no longer needs it, name it in jax.jit's donate_argnums or donate_argnames.",
        )


RULES = (
    _stored_scores,
    _expanded_operands,
    _transposes,
    _wide_products,
    _awkward_sizes,
    _chains,
    _loops,
    _contended_scatters,
    _scattered_rows,
    _undonated,
)
