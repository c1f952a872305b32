"""What a kernel's picture says to someone who knows numpy and no CUDA. The widget and the still picture share it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from xlaviz.ir.body import Body, Vector, walk
from xlaviz.ir.hardware import BANKS, SECTOR, WORD
from xlaviz.schedule.device import CACHE_LINE, Device
from xlaviz.tables import counted

BARRIER = "Each thread waits until all threads of its block have arrived. Only then may it read what another wrote."
COLORINGS = {
    "thread": "thread: a hue for each warp, a shade for each lane",
    "lane": "lane, from dark for lane 0 to bright",
    "warp": "warp",
    "block": "block",
    "iteration": "loop iteration, shaded along a vector",
}
"""Each way to colour a kernel, as the end of "A cell has the colour of its …"."""
KINDS = ("load", "shared read", "registers", "shared write", "store")
"""The kinds of access, in the order in which a step makes them."""


class Captions(NamedTuple):
    """The texts that differ between kinds of processor."""

    introduction: str
    transfers: tuple[str, ...]
    """A sentence for each of `KINDS`, with a place for the buffers' names."""
    request: str
    """Who makes the request in a still picture, with places for that request and its width."""
    browser: dict[str, str]
    glossary: dict[str, str]


_GPU = Captions(
    introduction="The GPU runs {blocks} of {threads}. Each thread takes these steps on its own elements.",
    transfers=(
        "Threads load from {} in global memory",
        "Threads read from {}, which other threads of the block may have written",
        "Each thread updates {} in its own registers",
        "Threads write to {}, which their whole block can read",
        "Threads store to {} in global memory",
    ),
    request="the lanes of {request}, {width} bytes each",
    browser={
        "worker": "thread",
        "part": "lane",
        "idle": "No lane of this warp takes part.",
        "requests": "its lanes access memory together; grey bytes are unused",
    },
    glossary={
        "thread, th_x": "One run of the kernel's code. It computes its indices from its own number.",
        "warp, lane": "A warp is {warp} threads, called its lanes, that issue each instruction together.",
        "block, bl_x": "Threads on one streaming multiprocessor (SM) that share memory and can wait for each other.",
        "global memory": "The large, slow memory that holds the arrays.",
        "sector": f"Global memory is read in aligned pieces of {SECTOR} bytes, however few of those a warp needs.",
        "shared memory": "A small, fast buffer on the chip. Each block has its own.",
        "bank, pass": f"Shared memory is {BANKS} interleaved banks of {WORD}-byte words. A pass reads a word of each.",
        "bank conflict": "Lanes ask for different words of one bank, so the request takes several passes.",
        "scratch": "Global memory in which one kernel leaves partial results for the next.",
        "barrier": BARRIER,
        "shuffle": "An instruction by which lanes read each other's registers, which are a thread's private variables.",
        "vector": "Neighbouring elements that a thread moves in one instruction.",
        "request": "One load or store by a whole warp.",
        "latency": "The time that a load takes to arrive. Only other loads in flight can hide it.",
        "occupancy": "The share of the GPU's thread slots that the launch fills.",
    },
)
_CPU = Captions(
    introduction="The cores share {blocks} of work, and take {unit} at a time.",
    transfers=(
        "The core loads from {}",
        "The core reads from its buffer {}",
        "The core updates {} in its registers",
        "The core writes to its buffer {}",
        "The core stores to {}",
    ),
    request="one instruction of {width} bytes",
    browser={
        "worker": "block",
        "part": "instruction",
        "idle": "This block skips it.",
        "requests": "memory is read in whole cache lines; grey bytes are unused",
    },
    glossary={
        "block, bl_x": "A part of the work, which one core runs from start to end.",
        "vector": "Elements that one instruction moves or computes together.",
        "cache line": f"Memory is read in aligned pieces of {CACHE_LINE} bytes, which the cache keeps for a while.",
    },
)


def captions(device: Device) -> Captions:
    return {"gpu": _GPU, "cpu": _CPU}[device.traits.kind]


def introduction(body: Body) -> str:
    has_vectors = any(isinstance(statement, Vector) for statement in walk(body.statements))
    return captions(body.device).introduction.format(
        blocks=counted(body.launch.blocks, "block"),
        threads=counted(body.launch.threads, "thread"),
        unit="a vector of elements" if has_vectors else "one element",
    )


def transfer(device: Device, kind: str, buffers: Iterable[str], kept: str | None, combines: bool, atomic: bool) -> str:
    """Describe the accesses of one kind in a step. `kept` names the register that their values go to, if any."""
    words = captions(device).transfers[KINDS.index(kind)].format(_listed(buffers))
    if kept:
        words += f"; the values {'are combined into' if combines else 'stay in'} the register {kept}"
    return words + (", atomically, because several may update one element." if atomic else ".")


def shuffle(register: str, source: str, reducer: str | None) -> str:
    then = f"combines it with its own by {reducer}" if reducer else "keeps it in place of its own"
    return f"Each lane fetches {register} from {source} of its warp, and {then}. No memory is accessed."


def glossary(device: Device) -> dict[str, str]:
    terms = {term: meaning.format(warp=device.warp) for term, meaning in captions(device).glossary.items()}
    return terms | {"s0, s1, …": "Loop counters.", "rt0, rt1, …": "Indices that are read from the data at run time."}


def _listed(names: Iterable[str]) -> str:
    names = list(dict.fromkeys(names))
    names = [*names[:4], f"{len(names) - 4} more"] if len(names) > 5 else names
    return " and ".join(filter(None, (", ".join(names[:-1]), names[-1])))
