"""`xv.compile`, which turns a JAX function or HLO into a Program."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np

from xlaviz.analysis.pipeline import prepare
from xlaviz.analysis.policy import require_policy
from xlaviz.analysis.sorting import expose_keys
from xlaviz.emitters.attention.estimate import is_faster
from xlaviz.errors import ArgumentError, shown
from xlaviz.hlo.jax_bridge import Loaded, load
from xlaviz.indexing.index import is_integer
from xlaviz.program.fusions import FusionCache
from xlaviz.program.program import Program
from xlaviz.progress import progress
from xlaviz.runtime.devices import find_device
from xlaviz.schedule.device import Device


def compile(
    source: Any,
    *examples: Any,
    policy: str = "tuned",
    device: str | Device = "auto",
    donate: int | Iterable[int] = (),
) -> Program:
    """Compile a JAX function, given example arguments; a lowered or compiled one; or HLO as text, file or module.

    `policy="xla"` follows XLA's emitters and keeps the source's fusions; "tuned" uses xlaviz's own, faster ones.
    `donate` gives the positions of the arguments that a call may overwrite. A kernel's code is generated on first use.

    >>> import numpy as np
    >>> program = compile("ENTRY main { x = f32[3] parameter(0) \\n ROOT y = f32[3] multiply(x, x) }", device="t4")
    >>> program(np.float32([1, 2, 3]))
    array([1., 4., 9.], dtype=float32)
    """
    require_policy(policy)
    hardware = find_device(device)
    fusions, fuses_attention = FusionCache(hardware, policy), partial(is_faster, device=hardware)
    with progress("compiling"):
        loaded = load(source, examples)
        module = expose_keys(prepare(loaded.module, policy, hardware, fuses_attention, fusions.trials.is_faster_fused))
    return Program(loaded, module, fusions, _donated_leaves(loaded, donate))


def _donated_leaves(loaded: Loaded, donate: Any) -> frozenset[int]:
    """Return the positions of the donated arrays among the leaves of the module's parameters."""
    parameters = loaded.module.entry.parameters
    positions = list(donate) if np.iterable(donate) else [donate]
    if not all(map(is_integer, positions)):
        raise ArgumentError(f"donate={shown(donate)} must give the positions of arguments.")
    numbers = {number for position in positions for number in loaded.parameters_of(position)}
    if not numbers.issubset(range(len(parameters))):
        raise ArgumentError(f"donate={shown(donate)} names no argument: the program takes {len(parameters)}.")
    owners = [p["number"] for p in parameters for _ in p.shape.leaves]
    return frozenset(leaf for leaf, owner in enumerate(owners) if owner in numbers)
