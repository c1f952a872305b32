"""The code that is generated for a kernel. Each form is made when it is first used."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import TYPE_CHECKING, NamedTuple

from xlaviz.codegen import watch
from xlaviz.codegen.cuda import CodeLine, write_cuda
from xlaviz.codegen.handwritten.gpus import GuardedNvptx, HandwrittenAmdgpu, HandwrittenNvptx
from xlaviz.codegen.handwritten.interleaved import Coroutines, compile_coroutines
from xlaviz.codegen.handwritten.lowering import ThreadTarget, lower_thread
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
from xlaviz.collector import collecting_rarely
from xlaviz.errors import ArgumentError
from xlaviz.ir.body import Body, WarpShuffle, field_bytes
from xlaviz.schedule.expand import expand
from xlaviz.schedule.steps import Schedule

if TYPE_CHECKING:
    from llvmlite import ir

TARGETS: dict[str, Callable[[Body, str], Target]] = {"nvidia": Nvptx, "amd": Amdgpu, "cpu": Cpu}
HANDWRITTEN_TARGETS = {"nvidia": HandwrittenNvptx, "amd": HandwrittenAmdgpu}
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


def _body(kernel: Schedule | Body) -> Body:
    return kernel if isinstance(kernel, Body) else expand(kernel)


def _host_target(kind: type[Host], kernel: Schedule | Body, entry: str) -> Host:
    return kind(_body(kernel), entry)


@collecting_rarely()
def _lower(target: Target, sites: Sites | None = None) -> ir.Module:
    return lower_thread(target, sites) if isinstance(target, ThreadTarget) else lower(target, sites)


class Code:
    """One kernel in each of its forms: CUDA C, LLVM IR, assembly, and code for the simulator."""

    def __init__(self, kernel: Schedule | Body) -> None:
        self._kernel, name = kernel, kernel.name if isinstance(kernel, Body) else kernel.emitter
        self.entry = f"{name}_kernel" if name.isidentifier() and name.isascii() else "kernel"
        self.simulated = Simulated(partial(_host_target, Host, kernel, self.entry))
        self.checked = Simulated(partial(_host_target, Checked, kernel, self.entry), watch.symbols)
        self._steps = 0
        self._coroutines: dict[tuple[int, bool, bool], Coroutines] = {}

    def coroutines(self, steps: int, watches: bool, records: bool) -> Coroutines:
        """Return a hand-written kernel's code for the simulator, for a launch of so many more thread steps."""
        self._steps += steps
        key = (0 if self._steps <= SHORT_RUN else 1, watches, records)
        if key not in self._coroutines:
            self._coroutines[key] = compile_coroutines(self.body, self.entry, *key)
        return self._coroutines[key]

    @property
    def body(self) -> Body:
        return _body(self._kernel)

    @property
    def schedule(self) -> Schedule:
        schedule = self._kernel.schedule if isinstance(self._kernel, Body) else self._kernel
        if schedule is None:
            raise ArgumentError(f"Kernel {self.entry} was built in the kernel IR, and has no schedule.")
        return schedule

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
        targets = HANDWRITTEN_TARGETS if self.body.is_handwritten else TARGETS
        return targets[self._kernel.device.vendor](self.body, self.entry)

    def _assemble(self, module: ir.Module) -> str:
        device = self._kernel.device
        if device.traits.runs_on_host:
            return host.assembly(module)
        if device.vendor == "amd":
            return amdgpu.gcn(module, device.arch)
        return nvptx.ptx(module, device.arch, is_hoisted=not self.body.is_handwritten)

    def _assembly_of(self, vendor: str, name: str, example: str) -> str:
        if self._kernel.device.vendor != vendor:
            raise ArgumentError(
                f"This kernel is scheduled for {self._kernel.device.name}, which does not run {name}. "
                f"Compile with device={example!r}."
            )
        return self.assembly

    @cached_property
    def cuda_lines(self) -> tuple[CodeLine, ...]:
        return write_cuda(self.body, self.entry)

    @property
    def cuda(self) -> str:
        device = self.body.device
        if device.warp != 32 and any(isinstance(leaf, WarpShuffle) for leaf in self.body.leaves):
            raise ArgumentError(
                f"This kernel shuffles within the {device.name}'s warps of {device.warp} lanes, but CUDA's have 32. "
                "Compile with device='h100'."
            )
        return "".join(f"{line.text}\n" for line in self.cuda_lines)

    @cached_property
    def _module(self) -> ir.Module:
        return _lower(self._target())

    @cached_property
    def llvm(self) -> str:
        """The IR for the kernel's device, as lowered and not yet optimised."""
        return str(self._module)

    @cached_property
    def assembly(self) -> str:
        """PTX, AMD's assembly or the host's, whichever the kernel's device runs."""
        return self._assemble(self._module)

    @property
    def ptx(self) -> str:
        return self._assembly_of("nvidia", "PTX", "h100")

    @cached_property
    def guarded_ptx(self) -> str:
        """A hand-written kernel's PTX with bounds checks. Its last argument is a zeroed record for the first fault."""
        return nvptx.ptx(lower_thread(GuardedNvptx(self.body, self.entry)), self.body.device.arch)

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
        module = _lower(target, sites)
        return Traced(str(module), self._assemble(module), sites.table)

    @cached_property
    def traced_sass(self) -> str:
        """SASS with the line numbers of `traced`."""
        return disassemble(assemble(self.traced.assembly, self.body.device.arch))
