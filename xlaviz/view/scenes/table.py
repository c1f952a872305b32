"""Which scene shows which kind of value."""

from __future__ import annotations

from typing import Any

from xlaviz.errors import ArgumentError
from xlaviz.program import Kernel
from xlaviz.view.relation import Data
from xlaviz.view.scenes.base import Scene
from xlaviz.view.scenes.kernel import KernelScene


def scene_of(value: Any, arrays: tuple[Any, ...], options: Data) -> Scene:
    if isinstance(value, Kernel):
        return KernelScene(value, arrays)
    raise ArgumentError(f"There is no view of a {type(value).__name__}.")
