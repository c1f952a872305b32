"""What a tuned rule says about a fusion."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple


class Offer(NamedTuple):
    """An emitter worth trying, the observation that speaks for it, and knobs that differ from its own choice."""

    emitter: str
    observation: str
    knobs: Mapping[str, int | bool] = MappingProxyType({})
