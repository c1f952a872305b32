"""What a kernel's picture says to someone who knows numpy and no CUDA. The widget and the still picture share it."""

from __future__ import annotations

from collections.abc import Iterable

from xlaviz.ir.hardware import BANKS, CACHE_LINE, SECTOR, WORD
from xlaviz.schedule.device import Device
from xlaviz.schedule.steps import Schedule
from xlaviz.tables import counted

BARRIER = "Each thread waits until its whole block is here. Only then may one read what another wrote."
COLORINGS = {
    "thread": "thread: a hue for each warp, a shade for each lane",
    "lane": "lane, from dark for lane 0 to bright",
    "warp": "warp",
    "block": "block",
    "iteration": "pass through the loops, shaded along a vector",
}
"""Each way to colour a kernel, as the end of "A cell has the colour of its …"."""

_TRANSFERS = {
    "load": ("Threads load from {} in global memory", "The core loads from {}"),
    "shared read": (
        "Threads read from {}, perhaps what other threads of the block wrote",
        "The core reads from its buffer {}",
    ),
    "registers": ("Each thread updates {} in its own registers", "The core updates {} in its registers"),
    "shared write": ("Threads write to {}, which their whole block can see", "The core writes to its buffer {}"),
    "store": ("Threads store to {} in global memory", "The core stores to {}"),
}
"""Each kind of access in the order that a step makes them, on a GPU and on a CPU."""
KINDS = tuple(_TRANSFERS)


def introduction(schedule: Schedule) -> str:
    launch = schedule.launch
    if not schedule.device.traits.has_warps:
        start = "One core does it all" if launch.blocks == 1 else f"Cores share out {launch.blocks:,} blocks of work"
        return f"{start}, {'a vector of elements' if schedule.vector_size > 1 else 'one element'} at a time."
    blocks, threads = counted(launch.blocks, "block"), counted(launch.threads, "thread")
    return f"The GPU runs {blocks} of {threads}. Each takes these steps on its own elements."


def transfer(device: Device, kind: str, buffers: Iterable[str], kept: str | None, combines: bool, atomic: bool) -> str:
    """Describe the accesses of one kind in a step. `kept` names the register that their values go to, if any."""
    words = _TRANSFERS[kind][device.traits.kind == "cpu"].format(_listed(buffers))
    if kept:
        words += f"; the values {'are combined into' if combines else 'stay in'} the register {kept}"
    return words + (", atomically, for several may name one element." if atomic else ".")


def shuffle(register: str, source: str, combines: bool) -> str:
    then = "combines it with its own" if combines else "keeps it in place of its own"
    return f"Each lane fetches {register} from {source} of its warp, and {then}. No memory is touched."


def glossary(device: Device) -> dict[str, str]:
    loops = {"s0, s1, …": "The counters of loops.", "rt0, rt1, …": "Indices that are read from the data at run time."}
    if device.traits.kind == "cpu":
        return {
            "block, bl_x": "A share of the work. One core takes it from start to end.",
            "vector": "Elements that one instruction moves or computes together.",
            "cache line": f"Memory sends {CACHE_LINE} aligned bytes at a time. The cache keeps them for a while.",
            **loops,
        }
    return {
        "thread, th_x": "One run of the kernel's code. It knows its number, and works out its indices from that.",
        "warp, lane": f"{device.warp} threads, its lanes, that issue each instruction together.",
        "block, bl_x": "Threads that run on one core, share its shared memory, and can wait for each other.",
        "global memory": "Where arrays live: large, and slow.",
        "sector": f"Global memory sends {SECTOR} aligned bytes at a time, however few of them a warp asks for.",
        "shared memory": "A small, fast buffer on the chip, one for each block.",
        "bank, pass": f"Shared memory deals {WORD}-byte words out to {BANKS} banks, and each gives one word a pass.",
        "bank conflict": "Lanes want different words of one bank, so they take turns.",
        "scratch": "Global memory in which one kernel leaves partial results for the next.",
        "barrier": BARRIER,
        "shuffle": "Lanes read each other's registers, the variables that a thread has to itself.",
        "vector": "Neighbouring elements that a thread moves in one instruction.",
        "request": "One load or store of a whole warp.",
        "latency": "The wait for a load, which only other loads in flight can hide.",
        "occupancy": "The share of the GPU's places for threads that the launch fills.",
        **loops,
    }


def _listed(names: Iterable[str]) -> str:
    names = list(dict.fromkeys(names))
    names = [*names[:4], f"{len(names) - 4} more"] if len(names) > 5 else names
    return " and ".join(filter(None, (", ".join(names[:-1]), names[-1])))
