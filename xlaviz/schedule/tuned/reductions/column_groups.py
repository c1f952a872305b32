"""The columns emitter's choice of sizes: its vectors, and the shape of a group of threads."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from xlaviz.indexing.index import cdiv
from xlaviz.indexing.powers import round_down, round_up
from xlaviz.ir.hardware import LINE, SECTOR, WORD
from xlaviz.schedule.reduction import MultiPassReduction
from xlaviz.schedule.tuned.reductions.groups import shared_bytes_per_thread
from xlaviz.schedule.tuned.reductions.sizing import (
    LOADS_IN_FLIGHT,
    MAX_CACHED_ELEMENTS,
    MAX_SERIAL_LOADS,
    SPLIT_ELEMENTS,
    THREADS,
    cached_elements,
    one_wave,
    split_count,
    widest_vector,
)

ROWS_PER_SPLIT = 16
"""A group that shares its columns with others takes at least so many rows, unless SMs would then be idle."""


class GroupShape(NamedTuple):
    """A group has `height` rows of `width` threads, and the reduced axis is divided among `splits` such groups."""

    width: int
    height: int
    splits: int = 1


@dataclass(frozen=True)
class ColumnGroups:
    """The groups that could reduce some columns. A tall one finishes them alone, and wide ones may split them."""

    reduction: MultiPassReduction
    vector_size: int

    @staticmethod
    def of(reduction: MultiPassReduction, vector_size: int | None = None) -> ColumnGroups:
        return ColumnGroups(reduction, vector_size or _vector_size(reduction))

    @property
    def merged(self) -> int:
        """The number of rows in a merged row."""
        return self.vector_size // math.gcd(self.reduction.shape.dims[2], self.vector_size)

    @property
    def rows(self) -> int:
        """The number of merged rows."""
        return cdiv(self.reduction.shape.dims[1], self.merged)

    @property
    def vectors(self) -> int:
        """The number of vectors in a merged row."""
        return self.merged * self.reduction.shape.dims[2] // self.vector_size

    def shape(self, splits: int | None = None) -> GroupShape:
        """Take wide groups if the columns are long enough to split, or if such groups fill half the GPU unsplit."""
        if not self.reduction.is_one_pass:
            return self._for_registers()
        if splits is None:
            is_long = self.rows > MAX_SERIAL_LOADS * self._tall.height
            is_large = self._loads > 4 * LOADS_IN_FLIGHT * self._resident
            splits = self._wide_splits() if is_long or is_large or self.merged > 1 else 1
        fills_half = 2 * self._threads(self._wide) > self._resident
        return self._wide._replace(splits=max(splits, 1)) if splits > 1 or fills_half else self._tall

    def alternative_splits(self) -> int:
        """Return a number of splits that may be faster, for columns that are not split by default. Otherwise, 1."""
        if not self.reduction.is_one_pass or (group := self.shape()).splits > 1:
            return 1
        # However little of a row a group takes, L1 has to look up its line, which costs as much as a few elements.
        elements, sms = self.rows * max(group.width * self.vector_size, 4), self.reduction.device.cores
        return self._wide_splits() if elements >= SPLIT_ELEMENTS and self._count(group) < sms else 1

    @cached_property
    def max_threads(self) -> int:
        """The largest block that has the shared memory to combine. So large a block has a height of 16 or more."""
        device, each = self.reduction.device, shared_bytes_per_thread(self.reduction, self.vector_size, height=16)
        return min(device.threads_per_block, round_down(device.shared_per_block // each))

    @property
    def _loads(self) -> int:
        return self.reduction.shape.dims[0] * self.rows * self.vectors

    def _reading(self, row_bytes: int, threads: int, loads: int) -> GroupShape:
        """Return a group that reads about `row_bytes` of each row, and in which a thread reads about `loads` rows."""
        wanted = max(1, min(row_bytes // (self.vector_size * self.reduction.element_bytes), threads // 2))
        width = self.vectors if self.vectors <= min(2 * wanted, threads) else wanted
        return GroupShape(width, min(round_down(threads // width), round_up(cdiv(self.rows, loads))))

    def _count(self, group: GroupShape) -> int:
        return self.reduction.shape.dims[0] * cdiv(self.vectors, group.width)

    def _threads(self, group: GroupShape) -> int:
        return self._count(group) * group.width * group.height

    def _for_registers(self) -> GroupShape:
        """Return the widest group whose elements fit in registers between passes."""
        most, v = self.max_threads, self.vector_size
        choices = ((LINE, most // 2), (LINE // 2, most // 2), (LINE // 2, most), (SECTOR, most))
        loads = max(1, cached_elements(self.reduction) // v)
        groups = [self._reading(row_bytes, min(most, max(threads, THREADS)), loads) for row_bytes, threads in choices]
        return next((g for g in groups if cdiv(self.rows, g.height) * v <= MAX_CACHED_ELEMENTS), groups[-1])

    @cached_property
    def _tall(self) -> GroupShape:
        """It is made narrower while there are too few to keep the SMs busy."""
        sms, tall = self.reduction.device.cores, self._reading(LINE, self.max_threads, LOADS_IN_FLIGHT)
        if 4 * self._count(tall) < 3 * sms and (self.reduction.scratch or self.rows > LOADS_IN_FLIGHT * tall.height):
            tall = self._reading(SECTOR, self.max_threads, LOADS_IN_FLIGHT)
        # For a second kernel or a small input, keeping SMs busy matters more than using whole sectors.
        is_small = self.reduction.scratch or self._loads <= self.reduction.device.resident_threads
        for row_bytes in (SECTOR // 2, SECTOR // 4, WORD) if is_small else ():
            if self._count(tall) < sms and self.rows > 2 * LOADS_IN_FLIGHT * tall.height:
                tall = self._reading(row_bytes, self.max_threads, LOADS_IN_FLIGHT)
        return tall

    @cached_property
    def _wide(self) -> GroupShape:
        """A group that reads several lines of each row. For a small input it is smaller, to give a thread two loads."""
        enough = round_down(self._loads // (2 * self.reduction.device.cores))
        threads = min(self.max_threads, 2 * THREADS if self.vectors <= 64 else THREADS, max(enough, THREADS // 2))
        return self._reading(4 * LINE, threads, 2 * LOADS_IN_FLIGHT)

    @cached_property
    def _resident(self) -> int:
        """The threads of wide groups that run at once."""
        size = self._wide.width * self._wide.height
        return one_wave(self.reduction.device, size * max(1, min(THREADS, self.max_threads) // size))

    def _wide_splits(self) -> int:
        wide, device = self._wide, self.reduction.device
        groups = self._count(wide)
        most = min(self._resident // self._threads(wide), max(self.rows // ROWS_PER_SPLIT, device.cores // groups, 1))
        return split_count(device, groups, self.rows // wide.height, most)


def _vector_size(reduction: MultiPassReduction) -> int:
    """Return the widest vector for which the partial results of a merged row stay small compared with the input.

    Merging rows costs a second kernel. So rows are merged only if the input fills one wave of threads, or
    several waves if the columns are so short that nothing else would call for a second kernel.
    """
    (_, length, columns), widest = reduction.shape.dims, widest_vector(reduction)
    aligned = math.gcd(columns, widest)
    waves = reduction.pass_plan.size / (widest * reduction.device.resident_threads)
    needed_waves = LOADS_IN_FLIGHT if length <= 64 * MAX_SERIAL_LOADS else 1
    if reduction.scratch and 2 * math.prod(reduction.shape.dims) < reduction.device.resident_threads:
        return 1
    if reduction.scratch or (reduction.is_one_pass and 2 * waves < 1):
        return math.gcd(aligned, 4)  # More threads help a small input more than wider loads.
    if not reduction.is_one_pass or waves < needed_waves:
        return aligned
    most_merged = round_down(length * reduction.element_bytes // (16 * reduction.partial_bytes))
    if aligned * most_merged >= widest:
        return widest
    return aligned if aligned * reduction.element_bytes >= WORD else aligned * most_merged
