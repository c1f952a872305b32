"""Decide which values are stored. Each starts a group, and the rest are computed inside the groups that use them.

One sweep goes from the results to the parameters, so that an instruction is placed knowing all its uses. A use is a
group and a path. Two paths are equal if they go through the same movements, and so give the same indexing map.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

from xlaviz.analysis.in_place import behind_bitcasts
from xlaviz.analysis.passes.algebra import NO_MEANING
from xlaviz.analysis.passes.estimates import (
    MAX_COPIED,
    estimates,
    is_filler,
    is_fusible,
    is_tiled_reduce,
    trips,
)
from xlaviz.analysis.reductions import reduction_shape
from xlaviz.analysis.transposes import is_tileable_transpose, keeps_positions
from xlaviz.hlo.module import Computation, Instruction
from xlaviz.hlo.ops import kind

MAX_PAIRS = 1000
"""The most (instruction, path) pairs in a fusion, which bounds its code."""
MAX_OPERANDS = 448
"""With its outputs, a kernel's pointers must fit in 4 KB."""
MAX_PATHS = 32
"""The most paths by which one fusion computes an instruction."""
MAX_DEPTH, RESHAPE_DEPTH = 24, 6
"""The most movements along a path. A reshape between two counts for more, as it multiplies the size of the map."""
MAX_COPIED_SMALL = 12
"""The most instructions that are compiled twice where a small side output would do instead."""
MAX_REPEATED_FOLD = 256
"""The most operations that a thread spends on serial loops whose results other threads compute too."""
HUGE = 1 << 28
"""Bytes from which a value that is mostly broadcast is computed again however much that costs."""
STRIDED = 4
"""How many times its useful bytes a read costs when neighbouring threads are a row apart."""
SHIFTS = ("slice", "reverse", "pad", "concatenate")

AT_ROOT, AT_INPUT = 0, 1
"""The paths that stay at the position of the group's root, and at that of its hero's input."""


@dataclass(frozen=True, slots=True)
class Rules:
    """What a policy and a device change in the fusion pass. Costs are in bytes of memory traffic."""

    launch_bytes: int
    operations_per_byte: int
    cores: int
    on_chip: int
    """The bytes that a block can keep between the passes of a sweep."""
    sweeps: bool
    """Whether reduces fuse with all that lines up with them, as in a softmax, or only as XLA's emitters need."""
    batch_launches: bool
    """Whether small kernels of one size are joined even if they share nothing."""
    drop_unused: bool
    """Whether a variadic reduce stores only the one result that is used, such as an argmax's position."""
    spans: bool
    """Whether an emitter tiles a transpose that slices, reverses, pads or joins follow."""

    @property
    def small_bytes(self) -> int:
        """The size under which a pass over an array costs little beside a launch."""
        return self.launch_bytes // 16


class Use(NamedTuple):
    evaluations: float
    depth: int = 0
    moved: bool = False
    """Whether a movement has come since the last reshape."""
    unary: bool = False
    """Whether only operations of one operand lie between here and the root."""
    shifted: bool = False
    """Whether the movements between here and the root, if any, only shift or mirror indices."""


@dataclass(eq=False)
class Group:
    """A fusion in the making."""

    root: Instruction
    number: int
    """Counts from the last to run."""
    hero: Instruction | None = None
    members: set[Instruction] = field(default_factory=set)
    pairs: int = 0
    unplaced: int = 0
    """Its uses of instructions that the sweep has yet to reach. Each may become an operand."""
    reads: dict[Instruction, set[int]] = field(default_factory=dict)
    """The stored values that it reads, and by which paths."""

    @property
    def size(self) -> int:
        """The elements that its threads cover."""
        if self.root.opcode == "scatter":
            return self.root.operands[-1].shape.size
        return (self.hero.operands[0] if self.hero else self.root).shape.leaves[0].size

    @property
    def updates(self) -> Instruction | None:
        """The array that the root would overwrite if it ran in place."""
        is_update = self.root.opcode in ("dynamic-update-slice", "scatter")
        return behind_bitcasts(self.root.operands[0]) if is_update else None


Uses = dict[tuple[Group, int], Use]


def needed_in_memory(computation: Computation) -> set[Instruction]:
    """Return the values that something other than a kernel's arithmetic needs. A bitcast is its operand's memory."""
    needed = {computation.root}
    for i in reversed(computation.instructions):
        if not is_fusible(i) or (i.opcode == "bitcast" and i in needed):
            needed.update(i.operands)
        elif i.shape.is_tuple:
            needed.add(i)
        elif i.opcode == "scatter":
            needed.update((i, i.operands[0]))
    return needed


class Placement:
    def __init__(self, computation: Computation, rules: Rules) -> None:
        self.rules = rules
        self.needed = needed_in_memory(computation)
        self.estimates = estimates(computation, self.needed)
        self.uses: dict[Instruction, Uses] = defaultdict(dict)
        self.paths: dict[Hashable, int] = {}
        self.groups: dict[Instruction, Group] = {}
        for instruction in reversed(computation.instructions):
            self.place(instruction, self.uses.pop(instruction, {}))

    def place(self, i: Instruction, uses: Uses) -> None:
        for group, _ in uses:
            group.unplaced -= 1
        if i not in self.estimates:
            self.read(i, uses)
        elif i.opcode == "bitcast" or is_filler(i):
            self.compute(i, uses)
            if i in self.needed and i.opcode not in ("bitcast", "constant"):
                self.store(i)
        elif i in self.needed or self.must_store(i, uses) or self.cheaper_stored(i, uses):
            self.read(i, uses)
            self.store(i)
        else:
            self.compute(i, uses)

    def read(self, i: Instruction, uses: Uses) -> None:
        for group, path in uses:
            group.reads.setdefault(i, set()).add(path)

    def store(self, i: Instruction) -> None:
        group = self.groups[i] = Group(i, len(self.groups))
        self.compute(i, {(group, AT_ROOT): Use(group.size, unary=True, shifted=True)})

    def compute(self, i: Instruction, uses: Uses) -> None:
        """Put an instruction in the groups that use it, and pass the uses on to its operands."""
        for (group, path), use in uses.items():
            group.members.add(i)
            is_hero = self.can_be_hero(i, group, path, use)
            if is_hero:
                group.hero = i
            for number, operand in enumerate(i.operands):
                if i.opcode == "scatter" and number == 0:
                    group.reads[behind_bitcasts(operand)] = {self.extend(path, i, number)}
                    continue
                if keeps_positions(i, operand):
                    next_path, next_use = path, self.in_step(i, use)
                else:
                    at_input = is_hero and operand.shape.size == i.operands[0].shape.size
                    next_path = AT_INPUT if at_input else self.extend(path, i, number)
                    shifted = use.shifted and i.opcode in SHIFTS
                    next_use = Use(use.evaluations * share(i, operand), use.depth + 1, moved=True, shifted=shifted)
                onward = self.uses[operand]
                if (group, next_path) not in onward:
                    onward[group, next_path] = next_use
                    group.pairs += not is_filler(operand)
                    group.unplaced += 1

    def in_step(self, i: Instruction, use: Use) -> Use:
        if i.opcode == "bitcast" and use.moved:
            return Use(use.evaluations, use.depth + RESHAPE_DEPTH)
        return use._replace(unary=False) if use.unary and len(i.operands) > 1 else use

    def extend(self, path: int, i: Instruction, number: int) -> int:
        """Return the path that goes on through an operand of `i`. Equal broadcasts, slices and the like share one."""
        step: Hashable = i
        if kind(i) == "movement" and len(i.operands) == 1:
            attributes = tuple(value for key, value in i.attributes.items() if key not in NO_MEANING)
            step = i.opcode, i.shape.dims, i.operands[0].shape.dims, attributes
        elif kind(i) == "fold" and i.opcode.startswith("reduce"):
            number = number >= len(i.inputs)
        return self.paths.setdefault((path, step, number), len(self.paths) + 2)

    def can_be_hero(self, i: Instruction, group: Group, path: int, use: Use) -> bool:
        if path != AT_ROOT or group.hero:
            return False
        if (shape := reduction_shape(i)) and shape.tileable:
            return i is group.root or (use.unary and shape.race_free)
        return is_tileable_transpose(i)

    def is_tiled(self, transpose: Instruction, group: Group, path: int, use: Use) -> bool:
        in_span = self.rules.spans and use.shifted and not (group.hero or group.updates)
        return in_span or self.can_be_hero(transpose, group, path, use)

    def must_store(self, i: Instruction, uses: Uses) -> bool:
        """Whether fusing would lose a hero or an update in place, repeat a serial loop, or pass a limit."""
        if is_tiled_reduce(i):
            ((group, path), use), *more = uses.items()
            return bool(more) or not self.can_be_hero(i, group, path, use)
        paths: dict[Group, int] = defaultdict(int)
        for (group, _), use in uses.items():
            paths[group] += 1
            if use.depth > MAX_DEPTH and kind(i) != "elementwise" and i.opcode != "broadcast":
                return True
            if self.spoils_update(i, group):
                return True
        if any(len(group.reads) + group.unplaced + n * len(i.operands) > MAX_OPERANDS for group, n in paths.items()):
            return True
        if any(n > MAX_PATHS or group.pairs + n * len(i.operands) > MAX_PAIRS for group, n in paths.items()):
            return not self.is_huge(i) or max(group.pairs for group in paths) > 2 * MAX_PAIRS
        estimate, evaluations = self.estimates[i], sum(use.evaluations for use in uses.values())
        serial = estimate.operations * sum(use.evaluations / group.size for (group, _), use in uses.items())
        repeats_fold = estimate.folds and evaluations > 1.25 * i.shape.size and serial > MAX_REPEATED_FOLD
        return (repeats_fold or (len(uses) > 1 and estimate.instructions > MAX_COPIED)) and not self.is_huge(i)

    def spoils_update(self, i: Instruction, group: Group) -> bool:
        """Whether computing `i` in the group would keep it from updating a large array in place."""
        array = group.updates
        if array is None or array.shape.bytes < self.rules.small_bytes:
            return False
        if i is array:
            return i.opcode == "dynamic-update-slice"
        if not i.operands or behind_bitcasts(i.operands[0]) is not array or kind(i) != "movement":
            return False
        same_place = i.opcode == "dynamic-slice" and i.operands[1:] == group.root.operands[2:]
        return not (same_place and i.shape.dims == group.root.operands[1].shape.dims)

    def is_huge(self, i: Instruction) -> bool:
        return i.shape.bytes > max(HUGE, 16 * self.estimates[i].bytes_read)

    def cheaper_stored(self, i: Instruction, uses: Uses) -> bool:
        estimate, size = self.estimates[i], i.shape.size
        evaluations = sum(use.evaluations for use in uses.values())
        strided = [key for key, use in uses.items() if is_tileable_transpose(i) and not self.is_tiled(i, *key, use)]
        if (len(uses) == 1 and evaluations <= size and not strided) or self.is_huge(i):
            return False
        passes: dict[Group, float] = defaultdict(float)
        for (group, _), use in uses.items():
            passes[group] = min(1, passes[group] + use.evaluations / size)
        times_read = sum(passes.values())
        extra_reads = times_read - 1 + (STRIDED - 1) * sum(min(1, uses[key].evaluations / size) for key in strided)
        extra_operations = (evaluations - size) * estimate.operations
        fused = extra_reads * estimate.bytes_read + extra_operations / self.rules.operations_per_byte
        if len(passes) > 1 and can_be_side_output(i, uses):
            is_small = i.shape.bytes < self.rules.small_bytes
            if is_small and estimate.instructions > MAX_COPIED_SMALL:
                return True
            return fused > times_read * i.shape.bytes + self.rules.launch_bytes
        return fused > (1 + times_read) * i.shape.bytes + self.rules.launch_bytes


def can_be_side_output(i: Instruction, uses: Uses) -> bool:
    """Whether the first group to need a value computes each element just once, and so can store it for the others."""
    first = max((group for group, _ in uses), key=lambda group: group.number)
    paths = [path for group, path in uses if group is first]
    return paths == [AT_INPUT if first.hero else AT_ROOT] and first.size == i.shape.size and not first.updates


def share(i: Instruction, operand: Instruction) -> float:
    """Return how many elements of an operand an element of the result reads, on average."""
    if kind(i) == "choice" and operand.shape.rank:
        return min(1, operand.shape.size / i.shape.size)
    return trips(i) if operand.shape.rank else 1


def place(computation: Computation, rules: Rules) -> dict[Instruction, Group]:
    """Return the group of each value that a kernel stores."""
    return Placement(computation, rules).groups
