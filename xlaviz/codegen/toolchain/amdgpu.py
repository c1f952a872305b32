"""Compiles IR to assembly for AMD's GPUs. Calls to ROCm's math library, `__ocml_*`, are left for its linker."""

from functools import cache

from llvmlite import binding, ir

from xlaviz.codegen.toolchain import llvm
from xlaviz.errors import UnsupportedError

TRIPLE = "amdgcn-amd-amdhsa"
_ARCHITECTURES = ("gfx906", "gfx908", "gfx90a", "gfx942")


def _machine(arch: str) -> binding.TargetMachine:
    if arch not in _ARCHITECTURES:
        raise UnsupportedError(f"There is no AMD assembly for the architecture {arch!r}. Use one of {_ARCHITECTURES}.")
    if arch == "gfx942" and llvm.VERSION < 17:
        arch = "gfx940"  # Older LLVMs know the same instruction set by this name.
    return binding.Target.from_triple(TRIPLE).create_target_machine(arch, reloc="pic", codemodel="default")


@cache
def _data_layout() -> str:
    return str(_machine("gfx942").target_data)


def new_module() -> ir.Module:
    return llvm.new_module(TRIPLE, _data_layout())


def math(builder: ir.IRBuilder, name: str, arguments: list[ir.Value]) -> ir.Value:
    return llvm.call_pure(builder, f"__ocml_{name}_{arguments[0].type.intrinsic_name}", arguments)


def mark_kernel(function: ir.Function, threads: int) -> None:
    """Make a function an entry point that is launched with this many threads a block."""
    function.calling_convention = "amdgpu_kernel"
    set.add(function.attributes, f'"amdgpu-flat-work-group-size"="{threads},{threads}"')


def on_device_memory(atomic: ir.AtomicRMW) -> ir.AtomicRMW:
    """Promise that an atomic's cell is in the GPU's own memory. Otherwise most become compare-and-swap loops."""
    atomic.set_metadata("amdgpu.no.fine.grained.memory", atomic.module.add_metadata([]))
    if llvm.VERSION < 20:
        set.add(atomic.function.attributes, '"amdgpu-unsafe-fp-atomics"="true"')
    return atomic


@llvm.signals_deferred()
def gcn(module: ir.Module, arch: str) -> str:
    with llvm.parsed(str(module)) as parsed, _machine(arch) as machine:
        llvm.optimize(parsed, machine, level=2)
        return machine.emit_assembly(parsed)
