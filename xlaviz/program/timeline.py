"""All that one call of a program runs, with the time of each part and the number of times that it runs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Literal, NamedTuple

from xlaviz.analysis import work
from xlaviz.analysis.assignment import ConditionalTask, CopyTask, LaunchTask, Task, WhileTask
from xlaviz.analysis.library import target
from xlaviz.analysis.prices import LAUNCH_SECONDS
from xlaviz.analysis.support import is_emitted
from xlaviz.analysis.trips import stated_trips, trip_count
from xlaviz.check.costs.model import copy_seconds
from xlaviz.check.report import Report
from xlaviz.hlo.module import Computation, Instruction, post_order
from xlaviz.hlo.shape import U8, Shape
from xlaviz.program.kernel import Kernel, LibraryCall
from xlaviz.program.origins import source_line
from xlaviz.program.roofline import arithmetic_seconds, link_seconds, roofline_seconds, unaligned_seconds
from xlaviz.tables import format_bytes, format_flops, format_seconds

if TYPE_CHECKING:
    from xlaviz.program.program import Program

NO_WORK = ("after-all", "partition-id", "replica-id")
SORTS = ("sort", "topk")


class EnclosingLoop(NamedTuple):
    instruction: Instruction
    trips: int | None


@dataclass(frozen=True, eq=False)
class Entry:
    """A kernel, library call, collective or copy. Its figures are for one run, except `seconds`."""

    name: str
    what: str
    instruction: Instruction
    basis: Literal["modelled", "roofline", "estimated"]
    """The cost model's time for a known schedule, a lower bound from operations and bytes, or that plus a penalty."""
    seconds_each: float
    bytes_moved: float
    flops: Counter[str] = field(default_factory=Counter)
    limit: str = ""
    """What sets a roofline time."""
    launches: tuple[Kernel | LibraryCall, ...] = ()
    """What xlaviz runs for it."""
    runs: int = 1
    inside: tuple[str, ...] = ()
    loops: tuple[EnclosingLoop, ...] = ()
    unaligned: tuple[Shape, ...] = ()
    """A product's operands whose rows are not aligned for vector loads."""
    penalty: float = 0.0
    """The part of `seconds_each` that is due to those."""

    @property
    def seconds(self) -> float:
        return self.runs * self.seconds_each

    @property
    def kernel(self) -> Kernel | None:
        """The kernel whose schedule the time was modelled from."""
        return next((k for k in self.launches if isinstance(k, Kernel) and self.basis == "modelled"), None)

    @cached_property
    def report(self) -> Report | None:
        return self.kernel.report() if self.kernel else None

    @cached_property
    def least_seconds(self) -> float:
        """The roofline time of one run."""
        if self.kernel is None:
            return self.seconds_each - self.penalty
        return roofline_seconds(self.kernel.device, work.flops(self.instruction), work.needed_bytes(self.instruction))

    @property
    def source_line(self) -> str:
        return source_line(self.instruction)

    @property
    def advice(self) -> str:
        if self.report:
            return self.report.advice
        amounts = [format_flops(self.flops.total())] * bool(self.flops) + [format_bytes(self.bytes_moved)]
        penalty = f" Loads of unaligned rows add an estimated {format_seconds(self.penalty)}." * bool(self.penalty)
        return f"A roofline time for {' and '.join(amounts)}, limited by {self.limit}.{penalty}"


class ProgramTimeline:
    """Lists a program's `entries` in launch order, and what is `uncounted` in them."""

    def __init__(self, program: Program) -> None:
        self.program, self.device = program, program.device
        self.uncounted: list[str] = []
        self._is_dump = program.policy == "xla" and program.source.is_scheduled
        self._launches: dict[Instruction, list[Kernel | LibraryCall]] = {}
        for launch in program.launches:
            self._launches.setdefault(launch.fusion if isinstance(launch, Kernel) else launch.instruction, []).append(
                launch
            )
        self.entries = tuple(self._entries(program.module.entry, program.buffers.tasks))

    def _entries(self, computation: Computation, tasks: Sequence[Task]) -> Iterator[Entry]:
        """A dump states its copies. In any other module they are those of our buffer assignment."""
        by_instruction = {task.instruction: task for task in tasks if not isinstance(task, CopyTask)}
        pieces: dict[Instruction, list[Instruction]] = {}
        sorts = (i for i in by_instruction if i.opcode == "sort" and self.program.policy == "xla")
        sort_of = {key: sort for sort in sorts for key in _keys(sort)}
        for i in by_instruction:
            whole = sort_of.get(i, i)
            pieces.setdefault(whole.get("triton") or whole.get("library") or whole, []).append(i)
        originals = {parts[0]: original for original, parts in pieces.items()}
        for i in computation.instructions:
            match task := by_instruction.get(i):
                case WhileTask():
                    yield from self._loop(task)
                case ConditionalTask():
                    yield from self._conditional(task)
                case LaunchTask() if i in originals:
                    yield from self._launched(originals[i], pieces[originals[i]])
                case None if i.opcode == "copy" and self._is_dump:
                    yield self._roofline(i, "copy")
        if not self._is_dump:
            yield from (self._copy(task, computation) for task in tasks if isinstance(task, CopyTask))

    def _loop(self, task: WhileTask) -> Iterator[Entry]:
        loop = task.instruction
        if (trips := trip_count(loop)) is None:
            self.uncounted.append(f"the trips of %{loop.name} after the first, as their number is not known")
        runs = 1 if trips is None else trips
        tests = 0 if self._is_dump and stated_trips(loop) is not None else runs + 1
        for role, tasks, count in ("condition", task.condition, tests), ("body", task.body, runs):
            for entry in self._entries(loop[role], tasks):
                inside, loops = (f"{role} of %{loop.name}", *entry.inside), (EnclosingLoop(loop, trips), *entry.loops)
                yield replace(entry, runs=entry.runs * count, inside=inside, loops=loops)

    def _conditional(self, task: ConditionalTask) -> Iterator[Entry]:
        """Only the longest branch counts."""
        pairs = zip(task.instruction.branches, task.branches, strict=True)
        branches = [list(self._entries(*pair)) for pair in pairs]
        longest = max(branches, key=lambda entries: sum(entry.seconds for entry in entries))
        for number, branch in enumerate(branches):
            for entry in branch:
                inside = (f"branch {number} of %{task.instruction.name}", *entry.inside)
                yield replace(entry, runs=entry.runs * (branch is longest), inside=inside)

    def _launched(self, i: Instruction, parts: Sequence[Instruction]) -> Iterator[Entry]:
        launches = tuple(launch for part in parts for launch in self._launches.get(part, ()))
        kernels = [launch for launch in launches if isinstance(launch, Kernel)]
        differs = any(part.opcode == "sort" for part in parts) or (self.program.policy == "xla" and _is_packed(i))
        if kernels and (not (kernels[0].stands_in or differs) or any(kernel.edited for kernel in kernels)):
            for launch in launches:
                if isinstance(launch, LibraryCall):
                    yield replace(self._roofline(launch.instruction), launches=(launch,))
                    continue
                report = launch.report()
                figures = report.modelled_seconds, report.bytes_moved
                yield Entry(launch.name, launch.emitter, launch.fusion, "modelled", *figures, launches=(launch,))
        elif i.opcode.startswith(work.COMMUNICATION) and not i.opcode.endswith("-done"):
            stated = (str(self.program.source.attributes.get(key)) for key in ("num_partitions", "replica_count"))
            sent = work.sent_bytes(i, max((int(n) for n in stated if n.isdecimal() and len(n) < 10), default=1))
            what, seconds = i.opcode.removesuffix("-start"), link_seconds(self.device, sent)
            yield Entry(i.name, what, i, "roofline", seconds, sent, limit="the links between devices")
        elif i.opcode not in NO_WORK and not i.opcode.endswith("-done") and target(i) != "AllocateBuffer":
            yield replace(self._roofline(i), launches=launches)

    def _roofline(self, i: Instruction, what: str = "") -> Entry:
        flops, size = work.flops(i), work.needed_bytes(i)
        if self.program.policy == "xla":
            size -= 2 * work.packed_bytes(key.shape for key in _keys(i))
        seconds = roofline_seconds(self.device, flops, size)
        is_arithmetic = arithmetic_seconds(self.device, flops) > size / (self.device.bandwidth * self.device.sustained)
        what = what or _kind(i, bool(flops))
        if not flops and i.opcode != "fusion" and not is_emitted(i) and what != "sort":
            self.uncounted.append(f"the arithmetic of %{i.name} ({what})")
        entry = Entry(i.name, what, i, "roofline", seconds, size, flops, "arithmetic" if is_arithmetic else "memory")
        return self._with_penalty(entry) if what == "matrix product" and self.device.vendor == "nvidia" else entry

    def _with_penalty(self, entry: Entry) -> Entry:
        products = ((i, work.flops(i)) for i in contents(entry.instruction))
        delays = [
            (x.shape, unaligned_seconds(self.device, flops.total(), x.shape))
            for i, flops in products
            if any(map(self.device.tensor_rate, flops))
            for x in i.operands[:2]
        ]
        seconds = roofline_seconds(self.device, entry.flops, 0) + sum(delay for _, delay in delays)
        if (penalty := seconds - entry.seconds_each) < LAUNCH_SECONDS:
            return entry
        unaligned = tuple(shape for shape, delay in delays if delay)
        return replace(entry, basis="estimated", seconds_each=seconds, unaligned=unaligned, penalty=penalty)

    def _copy(self, task: CopyTask, computation: Computation) -> Entry:
        buffers, is_entry = self.program.buffers, computation is self.program.module.entry
        slot = buffers.slots[task.source]
        arguments = [p for p in computation.parameters for _ in p.shape.leaves] if is_entry else []
        operands = tuple(arguments[slot.allocation : slot.allocation + 1])
        name = f"copy of {operands[0].name}" if operands else "copy"
        copy = Instruction(name, "copy", Shape.array(U8, [slot.size]), operands)
        seconds = copy_seconds(self.device, 2 * slot.size)
        return Entry(name, "copy", copy, "roofline", seconds, 2 * slot.size, limit="memory")


def _is_packed(i: Instruction) -> bool:
    """Whether XLA keeps several elements of an operand or a result in one byte. xlaviz's kernels do not."""
    return any(0 < leaf.dtype.bits < 8 for x in (i, *i.operands) for leaf in x.shape.leaves)


def _keys(i: Instruction) -> list[Instruction]:
    """Return the fusions that xlaviz adds to compute a sort's keys. XLA computes those within its sort."""
    return [x for x in i.operands if i.opcode == "sort" and x.name.startswith(f"{i.name}.key")]


def contents(i: Instruction) -> list[Instruction]:
    """Return the instructions in a fusion and in those nested in it, the root last. Any other holds only itself."""
    if i.opcode != "fusion":
        return [i]
    return [leaf for inner in post_order([i["calls"].root]) for leaf in contents(inner)]


def opcodes(i: Instruction) -> set[str]:
    return {inner.opcode for inner in contents(i)}


def _kind(i: Instruction, has_products: bool) -> str:
    inside, called = opcodes(i), target(i).lower()
    if target(i).startswith(work.ATTENTION):
        return "attention"
    if has_products:
        return "convolution" if "convolution" in inside or "$conv" in called else "matrix product"
    if inside.intersection(SORTS) or any(word in called for word in SORTS):
        return "sort"
    if "triton" in called or "mosaic" in called:
        return "Pallas call"
    if i.opcode == "fusion":
        if _is_packed(i):
            return "fusion of packed types"
        return "Triton fusion" if "triton" in str(i.get("backend_config")) else "fusion"
    return target(i) or i.opcode
