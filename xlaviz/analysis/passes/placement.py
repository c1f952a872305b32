"""Decide which values are stored in memory. Each is the root of a group; the rest are computed where they are used.

One pass goes from the results to the parameters, so all uses of an instruction are known when it is placed. A use is a
group and a path from its root. Two paths are equal if they go through the same data movements, and so have the same
indexing map.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from xlaviz.analysis.in_place import skip_bitcasts
from xlaviz.analysis.passes.algebra import ANNOTATION_ATTRIBUTES
from xlaviz.analysis.passes.estimates import (
    MAX_DUPLICATED,
    estimates,
    is_fusible,
    is_generated,
    is_tiled_reduce,
    trip_count,
)
from xlaviz.analysis.reductions import reduction_shape
from xlaviz.analysis.transposes import is_tileable_transpose, keeps_positions
from xlaviz.hlo.module import Computation, Instruction
from xlaviz.hlo.ops import kind

MAX_CODE_SIZE = 1000
"""The most (instruction, path) pairs in a fusion. Code is generated once for each pair."""
MAX_OPERANDS = 448
"""A kernel's pointers to its operands and outputs must fit in 4 KB of arguments."""
MAX_PATHS = 32
"""The most paths by which one fusion computes an instruction."""
MAX_DEPTH, RESHAPE_DEPTH = 24, 6
"""The most data movements along a path. A reshape between two counts as `RESHAPE_DEPTH`, as it enlarges the map."""
MAX_DUPLICATED_SMALL = 12
"""The most instructions that are compiled twice where a small side output would do instead."""
MAX_REPEATED_FOLD = 256
"""The most operations that a thread spends on serial loops whose results other threads compute too."""
HUGE = 1 << 28
"""From this many bytes, a value that is much larger than its inputs is recomputed, whatever that costs."""
STRIDED = 4
"""The bytes moved for each useful byte, when neighbouring threads read a row apart."""
SHIFTS = ("slice", "reverse", "pad", "concatenate")

AT_ROOT, AT_INPUT = 0, 1
"""The paths that keep the index of the group's root, and that of its hero's input."""
LONG_REDUCE = 16
"""XLA does not fuse one reduce into another if each has at least so many elements for a result."""
WAITS_PER_LAUNCH = 16
"""So many loads, one after another, take about as long as a launch."""
ROW_THREADS, COLUMN_THREADS = 1024, 128
"""About how many threads of a block can share a row, and a column."""

FusionTest = Callable[[Computation, Sequence[Computation]], bool]
"""Whether one fusion is faster than several that do its work."""


@dataclass(frozen=True, slots=True)
class FusionOptions:
    """What a policy and a device change in the fusion pass. Costs are in bytes of memory traffic."""

    launch_bytes: int
    core_launch_bytes: float
    """The bytes that one core passes over in the time of a launch."""
    operations_per_byte: int
    cores: int
    on_chip_bytes: int
    """The bytes that a block can keep between the passes of a multi-pass reduction."""
    multi_pass: bool
    """Whether reduces fuse with their consumers, as in a softmax, or only as far as XLA's emitters allow."""
    batch_launches: bool
    """Whether small kernels of one size are joined even if they share nothing."""
    drop_unused: bool
    """Whether a variadic reduce stores only the one result that is used, such as an argmax's position."""
    tiles_shifted_transposes: bool
    """Whether an emitter tiles a transpose that is followed by slices, reverses, pads or concatenates."""
    is_faster_fused: FusionTest | None = None
    """The test of whether to fuse the passes over a few long rows. Without one, the share of idle cores decides."""
    split_reduces: frozenset[Instruction] = frozenset()
    """The reduces whose passes are faster as separate kernels."""

    @property
    def small_bytes(self) -> int:
        """The size under which a pass over an array costs little beside a launch."""
        return self.launch_bytes // 16


class ValueUse(NamedTuple):
    """How a group uses a value along one path. `evaluations` counts the elements that it computes."""

    evaluations: float
    depth: int = 0
    moved: bool = False
    """Whether a movement has come since the last reshape."""
    unary: bool = False
    """Whether only operations of one operand lie between here and the root."""
    shifted: bool = False
    """Whether the movements between here and the root, if any, only shift or mirror indices."""


@dataclass(eq=False)
class FusionGroup:
    """The instructions that will be fused to compute one stored value."""

    root: Instruction
    number: int
    """Its position among the groups, counted from the last to run."""
    hero: Instruction | None = None
    members: set[Instruction] = field(default_factory=set)
    code_size: int = 0
    unplaced: int = 0
    """The number of its uses of instructions that are not placed yet. Each may become an operand."""
    reads: dict[Instruction, set[int]] = field(default_factory=dict)
    """The stored values that it reads, and by which paths."""
    feeds_reduce: bool = False
    """Whether its root is stored so that it does not run inside another reduce, which merging must not undo."""

    @property
    def size(self) -> int:
        """The number of elements that its threads cover."""
        if self.root.opcode == "scatter":
            return self.root.operands[-1].shape.size
        return (self.hero.operands[0] if self.hero else self.root).shape.leaves[0].size

    @property
    def updates(self) -> Instruction | None:
        """The array that the root would overwrite if it ran in place."""
        is_update = self.root.opcode in ("dynamic-update-slice", "scatter")
        return skip_bitcasts(self.root.operands[0]) if is_update else None


Uses = dict[tuple[FusionGroup, int], ValueUse]


def needed_in_memory(computation: Computation) -> set[Instruction]:
    """Return the values that must be stored, as the result or for an instruction that does not fuse.

    A bitcast that is needed has no buffer of its own, so its operand is needed too.
    """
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
    """Finds `groups`, which has the group of each value that a kernel stores."""

    def __init__(self, computation: Computation, options: FusionOptions) -> None:
        self.options = options
        self.needed = needed_in_memory(computation)
        self.estimates = estimates(computation, self.needed)
        self.uses: dict[Instruction, Uses] = defaultdict(dict)
        self.paths: dict[Hashable, int] = {}
        self.groups: dict[Instruction, FusionGroup] = {}
        for instruction in reversed(computation.instructions):
            self.place(instruction, self.uses.pop(instruction, {}))

    def place(self, i: Instruction, uses: Uses) -> None:
        for group, _ in uses:
            group.unplaced -= 1
        feeds_reduce = any(self.nests_long_reduces(i, group, use) for (group, _), use in uses.items())
        if i not in self.estimates:
            self.read(i, uses)
        elif i.opcode == "bitcast" or is_generated(i):
            self.compute(i, uses)
            if i in self.needed and i.opcode not in ("bitcast", "constant"):
                self.store(i)
        elif feeds_reduce or i in self.needed or self.must_store(i, uses) or self.cheaper_stored(i, uses):
            self.read(i, uses)
            self.store(i, feeds_reduce)
        else:
            self.compute(i, uses)

    def read(self, i: Instruction, uses: Uses) -> None:
        for group, path in uses:
            group.reads.setdefault(i, set()).add(path)

    def store(self, i: Instruction, feeds_reduce: bool = False) -> None:
        group = self.groups[i] = FusionGroup(i, len(self.groups), feeds_reduce=feeds_reduce)
        self.compute(i, {(group, AT_ROOT): ValueUse(group.size, unary=True, shifted=True)})

    def compute(self, i: Instruction, uses: Uses) -> None:
        """Put an instruction in the groups that use it, and pass the uses on to its operands."""
        for (group, path), use in uses.items():
            group.members.add(i)
            is_hero = self.can_be_hero(i, group, path, use)
            if is_hero:
                group.hero = i
            for number, operand in enumerate(i.operands):
                if i.opcode == "scatter" and number == 0:
                    group.reads[skip_bitcasts(operand)] = {self.extend(path, i, number)}
                    continue
                if keeps_positions(i, operand):
                    next_path, next_use = path, self.through_elementwise(i, use)
                else:
                    at_input = is_hero and operand.shape.size == i.operands[0].shape.size
                    next_path = AT_INPUT if at_input else self.extend(path, i, number)
                    shifted = use.shifted and i.opcode in SHIFTS
                    next_use = ValueUse(
                        use.evaluations * reads_per_element(i, operand), use.depth + 1, moved=True, shifted=shifted
                    )
                onward = self.uses[operand]
                if (group, next_path) not in onward:
                    onward[group, next_path] = next_use
                    group.code_size += not is_generated(operand)
                    group.unplaced += 1

    def through_elementwise(self, i: Instruction, use: ValueUse) -> ValueUse:
        if i.opcode == "bitcast" and use.moved:
            return ValueUse(use.evaluations, use.depth + RESHAPE_DEPTH)
        return use._replace(unary=False) if use.unary and len(i.operands) > 1 else use

    def extend(self, path: int, i: Instruction, number: int) -> int:
        """Return the path that continues through an operand of `i`. Equal data movements share one path."""
        step: Hashable = i
        if kind(i) == "movement" and len(i.operands) == 1:
            attributes = tuple(value for key, value in i.attributes.items() if key not in ANNOTATION_ATTRIBUTES)
            step = i.opcode, i.shape.dims, i.operands[0].shape.dims, attributes
        elif kind(i) == "fold" and i.opcode.startswith("reduce"):
            number = number >= len(i.inputs)
        return self.paths.setdefault((path, step, number), len(self.paths) + 2)

    def can_be_hero(self, i: Instruction, group: FusionGroup, path: int, use: ValueUse) -> bool:
        if path != AT_ROOT or group.hero:
            return False
        if (shape := reduction_shape(i)) and shape.tileable:
            return i is group.root or (use.unary and shape.race_free)
        return is_tileable_transpose(i)

    def is_tiled(self, transpose: Instruction, group: FusionGroup, path: int, use: ValueUse) -> bool:
        before_shifts = self.options.tiles_shifted_transposes and use.shifted and not (group.hero or group.updates)
        return before_shifts or self.can_be_hero(transpose, group, path, use)

    def must_store(self, i: Instruction, uses: Uses) -> bool:
        """Whether fusing `i` would lose a hero or an in-place update, repeat a serial loop, or exceed a limit."""
        if is_tiled_reduce(i):
            ((group, path), use), *more = uses.items()
            return bool(more) or not self.can_be_hero(i, group, path, use)
        paths: dict[FusionGroup, int] = defaultdict(int)
        for (group, _), use in uses.items():
            paths[group] += 1
            if use.depth > MAX_DEPTH and kind(i) != "elementwise" and i.opcode != "broadcast":
                return True
            if self.prevents_in_place_update(i, group):
                return True
        if any(len(group.reads) + group.unplaced + n * len(i.operands) > MAX_OPERANDS for group, n in paths.items()):
            return True
        if any(n > MAX_PATHS or group.code_size + n * len(i.operands) > MAX_CODE_SIZE for group, n in paths.items()):
            return not self.is_huge(i) or max(group.code_size for group in paths) > 2 * MAX_CODE_SIZE
        estimate, evaluations = self.estimates[i], sum(use.evaluations for use in uses.values())
        serial = estimate.operations * sum(use.evaluations / group.size for (group, _), use in uses.items())
        repeats_fold = estimate.has_loop and evaluations > 1.25 * i.shape.size and serial > MAX_REPEATED_FOLD
        return (repeats_fold or (len(uses) > 1 and estimate.instructions > MAX_DUPLICATED)) and not self.is_huge(i)

    def nests_long_reduces(self, i: Instruction, group: FusionGroup, use: ValueUse) -> bool:
        """Whether a reduce would run inside another, so that a few threads would do the work of many."""
        if i.opcode != "reduce" or is_tiled_reduce(i):
            return False
        inner, hero = trip_count(i), reduction_shape(group.hero) if group.hero else None
        outer = hero.length if hero else use.evaluations / group.size
        are_long = min(inner, outer) >= LONG_REDUCE
        if are_long and not self.options.multi_pass:
            return True
        if outer <= 1 or (hero and not are_long) or group.size >= self.options.small_bytes:
            return False
        sharing = 1 if not hero else ROW_THREADS if hero.is_row else COLUMN_THREADS
        waits = 1 if inner <= LONG_REDUCE else inner / 4  # A short loop's loads overlap, and a longer one's in fours.
        return waits * outer / sharing > WAITS_PER_LAUNCH

    def prevents_in_place_update(self, i: Instruction, group: FusionGroup) -> bool:
        """Whether computing `i` in the group would keep it from updating a large array in place."""
        array = group.updates
        if array is None or array.shape.bytes < self.options.small_bytes:
            return False
        if i is array:
            return i.opcode == "dynamic-update-slice"
        if not i.operands or skip_bitcasts(i.operands[0]) is not array or kind(i) != "movement":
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
        passes: dict[FusionGroup, float] = defaultdict(float)
        for (group, _), use in uses.items():
            passes[group] = min(1, passes[group] + use.evaluations / size)
        times_read = sum(passes.values())
        extra_reads = times_read - 1 + (STRIDED - 1) * sum(min(1, uses[key].evaluations / size) for key in strided)
        extra_operations = (evaluations - size) * estimate.operations
        fused = extra_reads * estimate.bytes_read + extra_operations / self.options.operations_per_byte
        if len(passes) > 1 and can_be_side_output(i, uses):
            is_small = i.shape.bytes < self.options.small_bytes
            if is_small and estimate.instructions > MAX_DUPLICATED_SMALL:
                return True
            return fused > times_read * i.shape.bytes + self.options.launch_bytes
        return fused > (1 + times_read) * i.shape.bytes + self.options.launch_bytes


def can_be_side_output(i: Instruction, uses: Uses) -> bool:
    """Whether the first group to need a value computes each element just once, and so can store it for the others."""
    first = max((group for group, _ in uses), key=lambda group: group.number)
    paths = [path for group, path in uses if group is first]
    return paths == [AT_INPUT if first.hero else AT_ROOT] and first.size == i.shape.size and not first.updates


def reads_per_element(i: Instruction, operand: Instruction) -> float:
    """Return how many elements of an operand an element of the result reads, on average."""
    if kind(i) == "choice" and operand.shape.rank:
        return min(1, operand.shape.size / i.shape.size)
    return trip_count(i) if operand.shape.rank else 1
