"""The colours of every view. Hues follow Okabe and Ito and the ramp follows viridis, so colour-blind readers can tell
them apart."""

from collections.abc import Sequence
from functools import cache

import numpy as np

Color = tuple[int, int, int]

HUES: tuple[Color, ...] = (
    (0, 114, 178),
    (230, 159, 0),
    (0, 158, 115),
    (204, 121, 167),
    (86, 180, 233),
    (213, 94, 0),
    (123, 97, 201),
    (190, 180, 40),
)
_RAMP = ((72, 40, 120), (59, 82, 139), (40, 124, 142), (32, 164, 134), (94, 201, 98), (240, 226, 48))
SHADES = 8
"""Each iteration has a hue, with this many shades along its vector."""
FAULTY: Color = (255, 226, 222)
"""The colour of a cell that is out of bounds. It also gets a red cross."""
FAINT = 0.28
"""The opacity of a cell that belongs to another block or to a later iteration."""


@cache
def ramp(count: int) -> tuple[Color, ...]:
    """Return colours from dark to bright, in which neighbours look alike."""
    stops, wanted = np.linspace(0, 1, len(_RAMP)), np.linspace(0, 1, count)
    channels = [np.interp(wanted, stops, channel).round().astype(int).tolist() for channel in zip(*_RAMP, strict=True)]
    return tuple(zip(*channels, strict=True))


@cache
def shaded(count: int) -> tuple[Color, ...]:
    """Return each hue in `count` shades from dark to light: a warp is a hue, and a lane a shade."""
    shades = np.linspace(-0.2, 0.55, count) if count > 1 else [0.0]
    colors = (np.add(hue, (255 - np.array(hue) if t > 0 else np.array(hue)) * t) for hue in HUES for t in shades)
    return tuple((round(r), round(g), round(b)) for r, g, b in colors)


def is_dark(color: Sequence[float]) -> bool:
    return 0.3 * color[0] + 0.59 * color[1] + 0.11 * color[2] < 140


def paler(color: Color) -> Color:
    r, g, b = ((x + 255) // 2 for x in color)
    return r, g, b


def thread_colors(warp: int) -> dict[str, tuple[Color, ...]]:
    """Return a table for each way to colour a kernel. A number takes the entry at its remainder."""
    odd = len(HUES) - 1  # Tiles come in powers of two, so with eight hues those of one column would merge.
    tables = {"thread": shaded(warp), "lane": ramp(warp), "warp": HUES}
    return tables | {"block": HUES[:odd], "iteration": shaded(SHADES)[: odd * SHADES]}
