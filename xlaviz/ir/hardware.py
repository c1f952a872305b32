"""How the memory system serves one warp's request, by NVIDIA's documented rules.

Each function takes byte addresses with the lanes along the last axis, and `IDLE` for a lane that takes no part.
"""

import numpy as np

IDLE = np.iinfo(np.int64).max
ALIGNMENT = 16
"""Every array starts at a multiple of this many bytes: the widest access of a GPU thread."""
SECTOR = 32
CACHE_LINE = 64
"""The bytes in a CPU's cache line, and in the widest vector that we emit. LLVM splits it over narrower registers."""
BANKS = 32
WORD = 4


def sorted_unique(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row sorted, and a mask of the first occurrence of each value other than `IDLE`."""
    ordered = np.sort(values, axis=-1)
    first = ordered != IDLE
    first[..., 1:] &= ordered[..., 1:] != ordered[..., :-1]
    return ordered, first


def last_bytes(addresses: np.ndarray, size: int) -> np.ndarray:
    """Round each address up to the last byte of its aligned `size` bytes, a power of two. `IDLE` is unchanged."""
    return addresses | size - 1


def sectors(addresses: np.ndarray, size: int = SECTOR) -> np.ndarray:
    """Return how many 32-byte sectors of global memory each request touches. No access is wider than a sector.

    >>> lanes = np.arange(32)
    >>> sectors(np.array([4 * lanes, 4 * lanes + 4, 128 * lanes, 0 * lanes])).tolist()
    [4, 5, 32, 1]
    """
    return sorted_unique(last_bytes(addresses, size))[1].sum(axis=-1)


def bank_passes(addresses: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Return how many passes over the banks each shared-memory request takes, and the fewest that it could take.

    A pass serves one word of each bank, to any number of lanes. Lanes are served 128 bytes at a time: all 32 for up
    to 4 bytes each, half a warp for 8 and a quarter for 16. Only lanes served together can conflict.

    >>> lanes = np.arange(32)
    >>> bank_passes(np.array([4 * lanes, 128 * lanes, 132 * lanes, 0 * lanes]), 4)[0].tolist()
    [1, 32, 1, 1]
    >>> [int(n[0]) for n in bank_passes(np.array([16 * lanes]), 16)]
    [4, 4]
    """
    size = max(width, WORD)
    together = min(BANKS * WORD // size, addresses.shape[-1])
    ordered, first = sorted_unique(last_bytes(addresses, size).reshape(-1, together))
    slots = BANKS * WORD // size
    phase, _ = np.nonzero(first)
    per_bank = np.bincount(phase * slots + (ordered[first] // size & slots - 1), minlength=len(first) * slots)
    passes = per_bank.reshape(len(addresses), -1, slots).max(axis=-1)
    return passes.sum(axis=-1), np.count_nonzero(passes, axis=-1)
