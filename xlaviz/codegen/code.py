"""The code that a schedule becomes, made on first use."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import TYPE_CHECKING, NamedTuple

from xlaviz.codegen import watch
from xlaviz.codegen.lower import lower
from xlaviz.codegen.sites import Site, Sites
from xlaviz.codegen.targets.amdgpu import Amdgpu
from xlaviz.codegen.targets.base import Field, Target, arguments
from xlaviz.codegen.targets.checked import Checked
from xlaviz.codegen.targets.cpu import Cpu
from xlaviz.codegen.targets.gpu import dynamic_shared
from xlaviz.codegen.targets.host import Host
from xlaviz.codegen.targets.nvptx import Nvptx
from xlaviz.codegen.toolchain import amdgpu, host, nvptx
from xlaviz.codegen.toolchain.sass import Cubin, assemble, disassemble
from xlaviz.errors import ArgumentError
from xlaviz.ir.body import Body, field_bytes
from xlaviz.schedule.expand import expand
from xlaviz.schedule.steps import Schedule

if TYPE_CHECKING:
    from llvmlite import ir

TARGETS: dict[str, Callable[[Body, str], Target]] = {"nvidia": Nvptx, "amd": Amdgpu, "cpu": Cpu}
SHORT_RUN = 2**22
"""Up to this many thread steps, optimising the simulator's code takes longer than it saves."""


class Traced(NamedTuple):
    """LLVM IR and assembly in which debug line `n` stands for `sites[n - 1]`."""

    llvm: str
    assembly: str
    sites: tuple[Site, ...]


class Simulated:
    """A kernel's code for the host. It is optimised only once its launches, added up, would repay that."""

    def __init__(self, target: Callable[[], Host], symbols: Callable[[], Mapping[str, int]] = dict) -> None:
        self._target, self._symbols = target, symbols
        self._steps = 0
        self._by_level: dict[int, host.Native] = {}

    def for_launch(self, steps: int) -> host.Native:
        self._steps += steps
        level = 0 if self._steps <= SHORT_RUN else 2
        if level not in self._by_level:
            self._by_level.setdefault(level, host.jit(lower(self._target()), self._symbols(), level))
        return self._by_level[level]


def _target(kind: type[Host], schedule: Schedule, entry: str) -> Host:
    return kind(expand(schedule), entry)


class Code:
    def __init__(self, schedule: Schedule) -> None:
        self.schedule = schedule
        self.entry = (
            f"{schedule.emitter}_kernel" if schedule.emitter.isidentifier() and schedule.emitter.isascii() else "kernel"
        )
        self.simulated = Simulated(partial(_target, Host, schedule, self.entry))
        self.checked = Simulated(partial(_target, Checked, schedule, self.entry), watch.symbols)

    @property
    def body(self) -> Body:
        return expand(self.schedule)

    @cached_property
    def arguments(self) -> tuple[Field, ...]:
        return arguments(self.body)

    @property
    def scratch_bytes(self) -> tuple[int, ...]:
        return tuple(field_bytes(b)[n] for b, n in self.arguments if b.space == "scratch")

    @cached_property
    def dynamic_shared(self) -> int:
        return dynamic_shared(self.body)

    def _target(self) -> Target:
        return TARGETS[self.schedule.device.vendor](self.body, self.entry)

    def _assemble(self, module: ir.Module) -> str:
        device = self.schedule.device
        if device.traits.runs_on_host:
            return host.jit(module).assembly
        return (nvptx.ptx if device.vendor == "nvidia" else amdgpu.gcn)(module, device.arch)

    def _assembly_of(self, vendor: str, name: str, example: str) -> str:
        if self.schedule.device.vendor != vendor:
            raise ArgumentError(
                f"This kernel is scheduled for {self.schedule.device.name}, which does not run {name}. "
                f"Compile with device={example!r}."
            )
        return self.assembly

    @cached_property
    def _module(self) -> ir.Module:
        return lower(self._target())

    @cached_property
    def llvm(self) -> str:
        """The IR for the schedule's device, as lowered and not yet optimised."""
        return str(self._module)

    @cached_property
    def assembly(self) -> str:
        """PTX, AMD's assembly or the host's, whichever the schedule's device runs."""
        return self._assemble(self._module)

    @property
    def ptx(self) -> str:
        return self._assembly_of("nvidia", "PTX", "h100")

    @property
    def gcn(self) -> str:
        return self._assembly_of("amd", "AMD assembly", "mi300")

    @cached_property
    def cubin(self) -> Cubin:
        return assemble(self._assembly_of("nvidia", "SASS", "h100"), self.body.device.arch)

    @cached_property
    def sass(self) -> str:
        return disassemble(self.cubin)

    @cached_property
    def native(self) -> host.Native:
        """A CPU kernel's own code."""
        return host.jit(self._module)

    @cached_property
    def traced(self) -> Traced:
        target = self._target()
        sites = Sites(target.function)
        module = lower(target, sites)
        return Traced(str(module), self._assemble(module), sites.table)

    @cached_property
    def traced_sass(self) -> str:
        """SASS with the line numbers of `traced`."""
        return disassemble(assemble(self.traced.assembly, self.body.device.arch))
