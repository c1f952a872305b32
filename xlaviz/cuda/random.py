"""numba's random numbers for kernels: the xoroshiro128+ generator, with a state for each thread.

A seed gives the numbers that it gives under numba. The states are an array of uint64 with two columns.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from xlaviz.cuda.dispatcher import jit
from xlaviz.cuda.host import to_device
from xlaviz.frontend.python.types import TYPES
from xlaviz.runtime.device_array import DeviceArray

float32, float64 = TYPES["float32"], TYPES["float64"]

_JUMP = 0xD86B048B86AA9922_BEAC0467EBA5FACB
"""The polynomial that advances a state by 2**64 steps."""


def _step(s0: Any, s1: Any) -> tuple[Any, Any]:
    mixed = s0 ^ s1
    return (s0 << 55 | s0 >> 9) ^ mixed ^ mixed << 14, mixed << 36 | mixed >> 28


def _times(images: np.ndarray, states: np.ndarray) -> np.ndarray:
    """Apply to states a map that is linear over bits, given the image of each of the 128 bits."""
    result = np.zeros_like(states)
    for byte, own in enumerate(np.split(images, 16)):
        table = np.zeros((1, 2), np.uint64)
        for image in own:
            table = np.concatenate([table, table ^ image])
        result ^= table.take(states.view(np.uint8)[:, byte], axis=0)
    return result


def create_xoroshiro128p_states(n: int, seed: int, subsequence_start: int = 0, stream: object = 0) -> DeviceArray:
    """Return `n` states on the device, each 2**64 steps after the one before."""
    z = (int(seed) + 0x9E3779B97F4A7C15) % 2**64  # SplitMix64
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        z = (z ^ z >> shift) * factor % 2**64
    states = np.full((1, 2), z ^ z >> 31, np.uint64)
    bits = np.array([divmod(1 << bit, 2**64)[::-1] for bit in range(128)], np.uint64)
    jump = np.zeros_like(bits)
    for power in range(128):
        jump ^= bits * (_JUMP >> power & 1)
        bits = np.stack(_step(*bits.T), axis=1)
    while subsequence_start > 0 or len(states) < n:  # Each round doubles the length of the jump.
        states = _times(jump, states) if subsequence_start & 1 else states
        states = np.concatenate([states, _times(jump, states)]) if len(states) < n else states
        jump, subsequence_start = _times(jump, jump), subsequence_start >> 1
    return to_device(states[:n])


_step_in_kernel = jit(_step, device=True)


@jit(device=True)
def xoroshiro128p_next(states: Any, index: int) -> Any:
    s0, s1 = states[index, 0], states[index, 1]
    states[index, 0], states[index, 1] = _step_in_kernel(s0, s1)
    return s0 + s1


@jit(device=True)
def xoroshiro128p_uniform_float64(states: Any, index: int) -> Any:
    return float64(xoroshiro128p_next(states, index) >> 11) * 2.0**-53


@jit(device=True)
def xoroshiro128p_uniform_float32(states: Any, index: int) -> Any:
    return float32(xoroshiro128p_uniform_float64(states, index))


@jit(device=True)
def xoroshiro128p_normal_float32(states: Any, index: int) -> Any:
    """The Box-Muller transform, of which only the first result is used."""
    radius = math.sqrt(float32(-2) * math.log(xoroshiro128p_uniform_float32(states, index)))
    return radius * math.cos(float32(math.tau) * xoroshiro128p_uniform_float32(states, index))


@jit(device=True)
def xoroshiro128p_normal_float64(states: Any, index: int) -> Any:
    """As under numba, its two uniform numbers have only float32's precision."""
    radius = math.sqrt(-2.0 * math.log(xoroshiro128p_uniform_float32(states, index)))
    return radius * math.cos(math.tau * xoroshiro128p_uniform_float32(states, index))
