"""Multi-output fusion: merge groups that one kernel can run together, so that what they share is read once."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace
from typing import Literal

from xlaviz.analysis.in_place import skip_bitcasts
from xlaviz.analysis.passes.contraction import Dag
from xlaviz.analysis.passes.estimates import is_fusible
from xlaviz.analysis.passes.placement import AT_INPUT, AT_ROOT, MAX_CODE_SIZE, MAX_OPERANDS, FusionGroup, FusionOptions
from xlaviz.analysis.reduction_passes import SECTOR_BYTES, ReductionPasses, find_reduction_passes
from xlaviz.analysis.reductions import ReductionShape, reduction_shape
from xlaviz.analysis.transposes import Transposition, transpose_shape
from xlaviz.hlo.module import Computation, Instruction
from xlaviz.hlo.ops import kind

MAX_OUTPUTS, MAX_REDUCES, MAX_TRANSPOSES, MAX_PASSES = 24, 8, 2, 5
SHARED_BYTES = 48 * 1024
CANDIDATES = 8
"""How many earlier readers of a value a group tries to join."""

Position = Literal["input", "result", "other"]
"""The index at which a kernel computes or reads a value.

It is "input" at the index of the hero's input or, with no hero, of the thread's own element; "result" at the index of
the hero's result; and "other" elsewhere. A value can be passed inside a kernel only if it is computed and read at one
position, and that is not "result".
"""


@dataclass(frozen=True)
class Cluster:
    """Groups that will be one fusion."""

    roots: dict[Instruction, Position]
    reads: dict[Instruction, Position]
    members: frozenset[Instruction]
    heroes: tuple[Instruction, ...]
    code_size: int
    size: int
    """The number of elements that its threads cover."""
    reduction: ReductionPasses | None = None
    """Its passes, if it was merged as a multi-pass reduction. Its positions are then not used."""

    @staticmethod
    def of(group: FusionGroup) -> Cluster:
        positions: dict[int, Position] = {AT_ROOT: "result", AT_INPUT: "input"} if group.hero else {AT_ROOT: "input"}
        reads = {
            value: positions.get(min(paths), "other") if len(paths) == 1 else "other"
            for value, paths in group.reads.items()
        }
        root: Position = "result" if group.feeds_reduce else positions[AT_ROOT]
        heroes = (group.hero,) if group.hero else ()
        return Cluster({group.root: root}, reads, frozenset(group.members), heroes, group.code_size, group.size)

    @property
    def tiling(self) -> ReductionShape | Transposition | None:
        return (reduction_shape(self.heroes[0]) or transpose_shape(self.heroes[0])) if self.heroes else None

    @property
    def sliced(self) -> Instruction | None:
        """The array that every root is a unit-stride slice of, if there is one."""
        if any(root.opcode != "slice" or any(r.step != 1 for r in root["slice"]) for root in self.roots):
            return None
        source, *others = {root.operands[0] for root in self.roots}
        return None if others else source


def is_unmergeable(group: FusionGroup) -> bool:
    """Whether a group updates an array in place, and so writes too little to merge, or already returns a tuple."""
    array = group.updates
    in_place = array is not None and (group.root.opcode == "scatter" or array not in group.members)
    return in_place or group.root.shape.is_tuple


def heroes_fit(heroes: tuple[Instruction, ...], reads: dict[Instruction, Position]) -> bool:
    """Whether the heroes' tiles fit in a block's shared memory, at the widest vectors that an emitter may choose."""
    shape = reduction_shape(heroes[0])
    if shape is None:
        return len(heroes) <= MAX_TRANSPOSES
    bits = min((value.dtype.bits for value in reads), default=32)
    lanes = 4 if bits < 32 else 2 if bits < 64 else 1
    tiles = 0 if shape.is_row else 32 * (32 * lanes + 1) * sum(hero.dtype.bytes for hero in heroes)
    return len(heroes) <= MAX_REDUCES and tiles <= SHARED_BYTES


def aligned(a: Cluster, b: Cluster, options: FusionOptions) -> tuple[Cluster, Cluster] | None:
    """Return two clusters, the one with heroes first, or None if they cannot share one layout of threads."""
    if b.heroes and not a.heroes:
        a, b = b, a
    if b.heroes:
        return (a, b) if a.tiling == b.tiling else None
    if a.sliced or b.sliced:
        if a.sliced is b.sliced and a.sliced:
            covered = sum(root.shape.size for root in (*a.roots, *b.roots))
            worthwhile = 2 * covered >= a.sliced.shape.size or a.sliced.shape.bytes < options.launch_bytes
            return (a, b) if worthwhile else None
        if any(c.sliced and len(c.roots) > 1 for c in (a, b)) or (a.sliced and b.sliced):
            return None
    return (a, b) if a.size == b.size else None


def combine(first: Cluster, second: Cluster, options: FusionOptions) -> Cluster | None:
    """Return one cluster that does the work of two, if a kernel can."""
    if first.code_size + second.code_size > MAX_CODE_SIZE or not (pair := aligned(first, second, options)):
        return None
    a, b = pair
    for producer, consumer in (pair, pair[::-1]):
        for root, position in producer.roots.items():
            if consumer.reads.get(root, position) != position:
                return None
            if position == "result" and root in consumer.reads:
                return None
    roots, heroes = a.roots | b.roots, tuple(dict.fromkeys(a.heroes + b.heroes))
    both: dict[Instruction, Position] = {
        v: "other" for v, position in b.reads.items() if a.reads.get(v, position) != position
    }
    reads = {value: position for value, position in (a.reads | b.reads | both).items() if value not in roots}
    if len(reads) > MAX_OPERANDS or (heroes and not heroes_fit(heroes, reads)):
        return None
    return Cluster(roots, reads, a.members | b.members, heroes, a.code_size + b.code_size, a.size)


def combine_as_multi_pass(
    a: Cluster, b: Cluster, order: Callable[[Instruction], int], options: FusionOptions
) -> Cluster | None:
    """Merge two clusters into a multi-pass reduction, if they form one that a kernel can run well."""
    members, roots = a.members | b.members, a.roots | b.roots
    reads = {value: position for value, position in (a.reads | b.reads).items() if value not in roots}
    folds = [i for i in members if kind(i) == "fold"]
    if not 0 < len(folds) <= MAX_REDUCES or a.code_size + b.code_size > MAX_CODE_SIZE or len(reads) > MAX_OPERANDS:
        return None
    reduction = find_reduction_passes(sorted(members, key=order), roots)
    if (
        not reduction
        or not {*folds, *a.heroes, *b.heroes} <= {*reduction.reduces}
        or not may_fuse_passes(reduction, options)
    ):
        return None
    return Cluster(roots, reads, members, reduction.reduces, a.code_size + b.code_size, reduction.size, reduction)


def may_fuse_passes(reduction: ReductionPasses, options: FusionOptions) -> bool:
    """Whether a block can read its share of the input in whole sectors in each pass, or else keep it on chip."""
    if reduction.passes == 1:
        return True
    if reduction.passes > MAX_PASSES or not options.split_reduces.isdisjoint(reduction.reduces):
        return False
    run = reduction.shape.dims[-1] * reduction.element_bytes
    is_streamed = run >= 512 if reduction.shape.is_row else run % SECTOR_BYTES == 0
    return is_streamed or reduction.block_bytes <= options.on_chip_bytes


class MultiOutputFusion:
    """Merges clusters by union-find. A cluster's node is the position of one of its roots in the computation."""

    def __init__(
        self, computation: Computation, groups: dict[Instruction, FusionGroup], options: FusionOptions
    ) -> None:
        self.options, self.result = options, skip_bitcasts(computation.root)
        self.node = {instruction: n for n, instruction in enumerate(computation.instructions)}
        self.parent = list(range(len(self.node)))
        self.readers: dict[Instruction, list[int]] = defaultdict(list)
        for i, n in self.node.items():
            inputs = groups[i].reads if i in groups else () if is_fusible(i) else map(skip_bitcasts, i.operands)
            for value in inputs:
                self.readers[value].append(n)
        self.dag = Dag(len(self.node), ((self.node[v], n) for v, nodes in self.readers.items() for n in nodes))
        self.clusters = {self.node[root]: Cluster.of(group) for root, group in reversed(groups.items())}
        self.mergeable = {self.node[root] for root, group in groups.items() if not is_unmergeable(group)}
        self.seen: dict[Hashable, list[int]] = defaultdict(list)

    def find(self, node: int) -> int:
        while self.parent[node] != node:
            self.parent[node] = self.parent[self.parent[node]]
            node = self.parent[node]
        return node

    def run(self) -> list[Cluster | Instruction]:
        """Return the clusters and the instructions that do not fuse, in an order in which they can run.

        Clusters that share the most bytes are merged first, and then those that would save only a launch.
        """
        searches = (self.sharing_memory, self.same_size) if self.options.batch_launches else (self.sharing_memory,)
        for partners in searches:
            for node in sorted(self.mergeable):
                if self.find(node) == node:
                    for partner in list(partners(node)):
                        self.join(self.find(partner), self.find(node))
        steps = {n: i for i, n in self.node.items() if not is_fusible(i)} | self.clusters
        return [steps[n] for n in sorted(steps, key=self.dag.rank.__getitem__)]

    def recent_readers(self, key: Hashable, node: int) -> list[int]:
        found = self.seen[key][-CANDIDATES:]
        self.seen[key].append(node)
        return found[::-1]

    def sharing_memory(self, node: int) -> Iterator[int]:
        cluster = self.clusters[node]
        for value in sorted(cluster.reads, key=lambda value: -value.shape.bytes):
            if self.node[value] in self.mergeable:
                yield self.node[value]
            if value.shape.rank or cluster.size == 1:
                yield from self.recent_readers((value, cluster.size), node)
        if cluster.sliced:
            yield from self.recent_readers(cluster.sliced, node)

    def same_size(self, node: int) -> Iterator[int]:
        cluster = self.clusters[node]
        if 4 * cluster.size < self.options.launch_bytes:
            yield from self.recent_readers(cluster.size, node)

    def combined(self, a: Cluster, b: Cluster) -> Cluster | None:
        reduction = (
            combine_as_multi_pass(a, b, self.node.__getitem__, self.options) if self.options.multi_pass else None
        )
        return reduction if reduction or a.reduction or b.reduction else combine(a, b, self.options)

    def join(self, kept: int, absorbed: int) -> None:
        if kept == absorbed or not (merged := self.combined(self.clusters[kept], self.clusters[absorbed])):
            return
        roots = {
            root: position
            for root, position in merged.roots.items()
            if root is self.result or any(self.find(n) not in (kept, absorbed) for n in self.readers[root])
        }
        if len(roots) <= MAX_OUTPUTS and self.dag.join(kept, absorbed):
            self.parent[absorbed] = kept
            self.clusters[kept] = replace(merged, roots=roots)
            del self.clusters[absorbed]
