"""Problem sizes that differ from one student to the next."""

import hashlib
from collections.abc import Sequence

from xlaviz.errors import ArgumentError, shown


def vary(seed: object, *sizes: int | Sequence[int]) -> tuple[int, ...]:
    """Return a shape that has one of the choices for each size. A seed gives the same shape on every machine.

    A seed's case and outer spaces are ignored, so a student's name can be the seed:

    >>> vary("Ada ", 3, range(33, 64), (45, 51)) == vary("ada", 3, range(33, 64), (45, 51))
    True
    """
    shape = []
    for axis, size in enumerate(sizes):
        choices = [size] if isinstance(size, int) else size
        if not isinstance(choices, Sequence) or not choices:
            raise ArgumentError(f"Each size is an int or a list or range of choices, not {shown(size)}.")
        digest = hashlib.sha256(f"{str(seed).strip().casefold()}/{axis}".encode()).digest()
        shape.append(choices[int.from_bytes(digest[:8]) % len(choices)])
    return tuple(shape)
