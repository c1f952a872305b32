"""Multi-output fusion: join groups that one kernel can run together, so that what they share is read once."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace
from typing import Literal

from xlaviz.analysis.in_place import behind_bitcasts
from xlaviz.analysis.passes.contraction import Dag
from xlaviz.analysis.passes.estimates import is_fusible
from xlaviz.analysis.passes.placement import AT_INPUT, AT_ROOT, MAX_OPERANDS, MAX_PAIRS, Group, Rules
from xlaviz.analysis.reductions import ReductionShape, reduction_shape
from xlaviz.analysis.sweeps import Sweep, find_sweep
from xlaviz.analysis.transposes import Transposition, transpose_shape
from xlaviz.hlo.module import Computation, Instruction
from xlaviz.hlo.ops import kind

MAX_OUTPUTS, MAX_REDUCES, MAX_TRANSPOSES, MAX_PASSES = 24, 8, 2, 5
SECTOR = 32
SHARED_BYTES = 48 * 1024
CANDIDATES = 8
"""How many earlier readers of a value a group tries to join."""

Phase = Literal["early", "late", "elsewhere"]
"""Where a kernel touches a value: at the position of its hero's input, or of a plain loop's own element; at that of its
hero's result; or at others. A value passes within a kernel only if it is made and read in the same phase."""


@dataclass(frozen=True)
class Cluster:
    """Groups that will be one fusion."""

    roots: dict[Instruction, Phase]
    reads: dict[Instruction, Phase]
    members: frozenset[Instruction]
    heroes: tuple[Instruction, ...]
    pairs: int
    size: int
    """The elements that its threads cover."""
    is_sweep: bool = False
    """Whether it was joined as a sweep, so that its phases mean nothing."""

    @staticmethod
    def of(group: Group) -> Cluster:
        phases: dict[int, Phase] = {AT_ROOT: "late", AT_INPUT: "early"} if group.hero else {AT_ROOT: "early"}
        reads = {
            value: phases.get(min(paths), "elsewhere") if len(paths) == 1 else "elsewhere"
            for value, paths in group.reads.items()
        }
        roots, heroes = {group.root: phases[AT_ROOT]}, (group.hero,) if group.hero else ()
        return Cluster(roots, reads, frozenset(group.members), heroes, group.pairs, group.size)

    @property
    def tiling(self) -> ReductionShape | Transposition | None:
        return (reduction_shape(self.heroes[0]) or transpose_shape(self.heroes[0])) if self.heroes else None

    @property
    def sliced(self) -> Instruction | None:
        """The one array of which every root is a unit-stride slice."""
        if any(root.opcode != "slice" or any(r.step != 1 for r in root["slice"]) for root in self.roots):
            return None
        source, *others = {root.operands[0] for root in self.roots}
        return None if others else source


def stands_alone(group: Group) -> bool:
    """An update in place writes too little to share a launch, and a variadic result is a tuple already."""
    array = group.updates
    in_place = array is not None and (group.root.opcode == "scatter" or array not in group.members)
    return in_place or group.root.shape.is_tuple


def heroes_fit(heroes: tuple[Instruction, ...], reads: dict[Instruction, Phase]) -> bool:
    """Whether the heroes' tiles fit in a block's shared memory, at the widest vectors that an emitter may choose."""
    shape = reduction_shape(heroes[0])
    if shape is None:
        return len(heroes) <= MAX_TRANSPOSES
    bits = min((value.dtype.bits for value in reads), default=32)
    lanes = 4 if bits < 32 else 2 if bits < 64 else 1
    tiles = 0 if shape.is_row else 32 * (32 * lanes + 1) * sum(hero.dtype.bytes for hero in heroes)
    return len(heroes) <= MAX_REDUCES and tiles <= SHARED_BYTES


def aligned(a: Cluster, b: Cluster, rules: Rules) -> tuple[Cluster, Cluster] | None:
    """Return the two as one kernel would run them, the one with heroes first, or None if their threads differ."""
    if b.heroes and not a.heroes:
        a, b = b, a
    if b.heroes:
        return (a, b) if a.tiling == b.tiling else None
    if a.sliced or b.sliced:
        if a.sliced is b.sliced and a.sliced:
            covered = sum(root.shape.size for root in (*a.roots, *b.roots))
            worthwhile = 2 * covered >= a.sliced.shape.size or a.sliced.shape.bytes < rules.launch_bytes
            return (a, b) if worthwhile else None
        if any(c.sliced and len(c.roots) > 1 for c in (a, b)) or (a.sliced and b.sliced):
            return None
    return (a, b) if a.size == b.size else None


def combine(first: Cluster, second: Cluster, rules: Rules) -> Cluster | None:
    """Return one cluster that does the work of two, if a kernel can."""
    if first.pairs + second.pairs > MAX_PAIRS or not (pair := aligned(first, second, rules)):
        return None
    a, b = pair
    for producer, consumer in (pair, pair[::-1]):
        for root, phase in producer.roots.items():
            if consumer.reads.get(root, phase) != phase:
                return None
            if phase == "late" and root in consumer.reads:
                return None
    roots, heroes = a.roots | b.roots, tuple(dict.fromkeys(a.heroes + b.heroes))
    both: dict[Instruction, Phase] = {v: "elsewhere" for v, phase in b.reads.items() if a.reads.get(v, phase) != phase}
    reads = {value: phase for value, phase in (a.reads | b.reads | both).items() if value not in roots}
    if len(reads) > MAX_OPERANDS or (heroes and not heroes_fit(heroes, reads)):
        return None
    return Cluster(roots, reads, a.members | b.members, heroes, a.pairs + b.pairs, a.size)


def combine_as_sweep(a: Cluster, b: Cluster, order: Callable[[Instruction], int], rules: Rules) -> Cluster | None:
    """Return one cluster in which reduces of one shape and all around them take a few passes, if that pays."""
    members, roots = a.members | b.members, a.roots | b.roots
    reads = {value: phase for value, phase in (a.reads | b.reads).items() if value not in roots}
    folds = [i for i in members if kind(i) == "fold"]
    if not 0 < len(folds) <= MAX_REDUCES or a.pairs + b.pairs > MAX_PAIRS or len(reads) > MAX_OPERANDS:
        return None
    sweep = find_sweep(sorted(members, key=order), roots)
    if not sweep or not {*folds, *a.heroes, *b.heroes} <= {*sweep.reduces} or not passes_pay(sweep, rules):
        return None
    return Cluster(roots, reads, members, sweep.reduces, a.pairs + b.pairs, sweep.size, is_sweep=True)


def passes_pay(sweep: Sweep, rules: Rules) -> bool:
    """A second pass keeps each row, or strip of columns, in one block: so it must fit there, or be one of many."""
    if sweep.passes == 1:
        return True
    major, middle, minor = sweep.shape.dims
    run = minor * sweep.element_bytes
    share = major * run if sweep.shape.is_row else middle * min(run, SECTOR)
    blocks = sweep.size * sweep.element_bytes // share
    is_streamed = run >= 512 if sweep.shape.is_row else run % SECTOR == 0
    return sweep.passes <= MAX_PASSES and (share <= rules.on_chip or (is_streamed and blocks >= 2 * rules.cores))


class Merging:
    """Clusters are known by a node of the graph: the place in the computation of one of their roots."""

    def __init__(self, computation: Computation, groups: dict[Instruction, Group], rules: Rules) -> None:
        self.rules, self.result = rules, behind_bitcasts(computation.root)
        self.node = {instruction: n for n, instruction in enumerate(computation.instructions)}
        self.leader = list(range(len(self.node)))
        self.readers: dict[Instruction, list[int]] = defaultdict(list)
        for i, n in self.node.items():
            inputs = groups[i].reads if i in groups else () if is_fusible(i) else map(behind_bitcasts, i.operands)
            for value in inputs:
                self.readers[value].append(n)
        self.dag = Dag(len(self.node), ((self.node[v], n) for v, nodes in self.readers.items() for n in nodes))
        self.clusters = {self.node[root]: Cluster.of(group) for root, group in reversed(groups.items())}
        self.open = {self.node[root] for root, group in groups.items() if not stands_alone(group)}
        self.seen: dict[Hashable, list[int]] = defaultdict(list)

    def find(self, node: int) -> int:
        while self.leader[node] != node:
            self.leader[node] = self.leader[self.leader[node]]
            node = self.leader[node]
        return node

    def run(self) -> list[Cluster | Instruction]:
        """Join those that share the most bytes first, and only then those that share just a launch."""
        for partners in (self.sharing, self.same_size) if self.rules.batch_launches else (self.sharing,):
            for node in sorted(self.open):
                if self.find(node) == node:
                    for partner in list(partners(node)):
                        self.join(self.find(partner), self.find(node))
        steps = {n: i for i, n in self.node.items() if not is_fusible(i)} | self.clusters
        return [steps[n] for n in sorted(steps, key=self.dag.rank.__getitem__)]

    def earlier(self, key: Hashable, node: int) -> list[int]:
        found = self.seen[key][-CANDIDATES:]
        self.seen[key].append(node)
        return found[::-1]

    def sharing(self, node: int) -> Iterator[int]:
        cluster = self.clusters[node]
        for value in sorted(cluster.reads, key=lambda value: -value.shape.bytes):
            if self.node[value] in self.open:
                yield self.node[value]
            if value.shape.rank or cluster.size == 1:
                yield from self.earlier((value, cluster.size), node)
        if cluster.sliced:
            yield from self.earlier(cluster.sliced, node)

    def same_size(self, node: int) -> Iterator[int]:
        cluster = self.clusters[node]
        if 4 * cluster.size < self.rules.launch_bytes:
            yield from self.earlier(cluster.size, node)

    def combined(self, a: Cluster, b: Cluster) -> Cluster | None:
        sweep = combine_as_sweep(a, b, self.node.__getitem__, self.rules) if self.rules.sweeps else None
        return sweep if sweep or a.is_sweep or b.is_sweep else combine(a, b, self.rules)

    def join(self, kept: int, absorbed: int) -> None:
        if kept == absorbed or not (merged := self.combined(self.clusters[kept], self.clusters[absorbed])):
            return
        roots = {
            root: phase
            for root, phase in merged.roots.items()
            if root is self.result or any(self.find(n) not in (kept, absorbed) for n in self.readers[root])
        }
        if len(roots) <= MAX_OUTPUTS and self.dag.join(kept, absorbed):
            self.leader[absorbed] = kept
            self.clusters[kept] = replace(merged, roots=roots)
            del self.clusters[absorbed]


def merge(computation: Computation, groups: dict[Instruction, Group], rules: Rules) -> list[Cluster | Instruction]:
    """Return the clusters and the instructions that do not fuse, in an order in which they can run."""
    return Merging(computation, groups, rules).run()
