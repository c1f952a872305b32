"""The real values in a kernel's picture: what the simulator records for one block, as text."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from xlaviz.codegen.recording import Series
from xlaviz.errors import ArgumentError, LimitError
from xlaviz.hlo.module import Computation
from xlaviz.ir.accesses import Place
from xlaviz.ir.body import Body, Cell, WarpShuffle, field_dtypes
from xlaviz.runtime import arguments
from xlaviz.runtime.backend import HostBackend
from xlaviz.runtime.cuda import find_gpu
from xlaviz.runtime.recorder import Recorder
from xlaviz.view.activity import Activity
from xlaviz.view.relation import Data

MOST_VALUES = 100_000


def checked_inputs(computation: Computation, arrays: Sequence[Any]) -> list[np.ndarray]:
    """Return a kernel's inputs as numpy arrays, after checking their number, shapes and types."""
    wanted = arguments.parameters(computation)
    if len(arrays) != len(wanted):
        listed = ", ".join(f"{p.name} {p.shape}" for p in computation.parameters)
        raise ArgumentError(f"This kernel takes {len(wanted)} arrays ({listed}), not {len(arrays)}.")
    host = HostBackend(gpu=find_gpu())
    return [np.array(arguments.checked_array(x, parameter, host)) for x, parameter in zip(arrays, wanted, strict=True)]


class BlockValues:
    """The values of any block of a kernel. `earlier` are the kernels of its fusion that run before it."""

    def __init__(self, activity: Activity, arrays: Sequence[np.ndarray], earlier: Sequence[Body] = ()) -> None:
        drawn = {n: activity.drawn[n] for panel in activity.panels for n in panel.accesses}
        self._values = {n: _fields(a.place, a.cell, a.is_write) for n, (a, _) in drawn.items()}
        size = activity.body.launch.threads * sum(fields[0].iterations for fields in self._values.values())
        if size > MOST_VALUES:
            raise LimitError(f"A block makes {size:,} accesses, and values are shown for up to {MOST_VALUES:,}.")
        self._runtime = {
            n: [self._values[n][0]._replace(variable=v) for v in relation.variables[-relation.runtime :]]
            for n, (_, relation) in drawn.items()
            if relation.runtime
        }
        self._shuffles = {
            action.step: [_fields(place, action.cells[0], is_after) for is_after in (False, True)]
            for place, action in activity.trace.actions
            if isinstance(action, WarpShuffle)
        }
        groups = [
            *self._values.values(),
            *self._runtime.values(),
            *(g for both in self._shuffles.values() for g in both),
        ]
        self._recorder = Recorder([*earlier, activity.body], arrays, dict.fromkeys(s for g in groups for s in g))
        self.latest: Data = {}
        self.of(0)

    def of(self, block: int) -> Data:
        """Return a list for each access, run-time variable and shuffle, ordered by iteration and then by thread."""
        if self.latest.get("block") != block:
            recorded = self._recorder.block(block)

            def texts(fields: list[Series]) -> list[str | None]:
                entries = zip(*(_numbers(recorded[series]) for series in fields), strict=True)
                return [
                    None if entry[0] is None else ",".join(format_value(x) for x in entry if x is not None)
                    for entry in entries
                ]

            self.latest = {
                "block": block,
                "values": {n: texts(fields) for n, fields in self._values.items()},
                "runtime": {n: [_numbers(recorded[series]) for series in group] for n, group in self._runtime.items()},
                "shuffles": {step: list(map(texts, both)) for step, both in self._shuffles.items()},
            }
        return self.latest


def _fields(place: Place, cell: Cell, is_write: bool) -> list[Series]:
    """Return a series for each field of a buffer. Only a partial result can have several."""
    dtypes = field_dtypes(cell.buffer)
    return [Series(place, replace(cell, field=n, dtype=dtype), is_write) for n, dtype in enumerate(dtypes)]


def _numbers(values: np.ma.MaskedArray) -> list[Any]:
    """Return Python's numbers, with None for those that are masked."""
    data = values.data.astype(float) if values.dtype.kind == "V" else values.data  # bf16 is no numpy type.
    return np.ma.MaskedArray(data, values.mask).tolist()


def format_value(value: Any) -> str:
    """Write a number in few characters.

    >>> [format_value(x) for x in (3.0, 0.12345, 1234.5, 1e-9, True)]
    ['3', '0.123', '1234', '1e-09', 'T']
    """
    if isinstance(value, bool):
        return "FT"[value]
    if isinstance(value, int):
        return str(value)
    return f"{value:.0f}" if 999.5 <= abs(value) < 1e6 and not value.imag else f"{value:.3g}"
