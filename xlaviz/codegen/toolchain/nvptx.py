"""Compiles IR to PTX, the assembly language that NVIDIA's driver loads."""

import re
from functools import cache

from llvmlite import binding, ir

from xlaviz.codegen.toolchain import libdevice, llvm
from xlaviz.errors import UnsupportedError

TRIPLE = "nvptx64-nvidia-cuda"

_ARCHITECTURES = (
    # SM, the first PTX version that has it, the first LLVM that has it
    (50, 60, 15),
    (60, 60, 15),
    (70, 60, 15),
    (75, 63, 15),
    (80, 70, 15),
    (86, 71, 15),
    (89, 78, 16),
    (90, 78, 16),
    (100, 86, 20),
    (120, 87, 20),
)
"""No row is below PTX 6.0, where shuffles got their mask."""

# The accesses in the PTX are those of the schedule: the backend is not to merge them into wider ones.
binding.set_option("xlaviz", "--disable-nvptx-load-store-vectorizer")


def _machine(arch: str) -> binding.TargetMachine:
    """Return the newest target that the card can run and this LLVM knows. The driver carries PTX forward."""
    number = re.fullmatch(r"sm_(\d{2,3})[af]?", arch)
    known = [row for row in _ARCHITECTURES if number and row[0] <= int(number[1]) and row[2] <= llvm.VERSION]
    if not known:
        raise UnsupportedError(f"There is no PTX for the architecture {arch!r}. Name one from 'sm_50' on.")
    sm, version, _ = known[-1]
    return binding.Target.from_triple(TRIPLE).create_target_machine(f"sm_{sm}", f"+ptx{version}", codemodel="default")


@cache
def _data_layout() -> str:
    return str(_machine("sm_75").target_data)


def new_module() -> ir.Module:
    return llvm.new_module(TRIPLE, _data_layout())


def math(builder: ir.IRBuilder, name: str, arguments: list[ir.Value]) -> ir.Value:
    """Call libdevice."""
    return llvm.call_pure(builder, libdevice.PREFIX + llvm.c_name(name, arguments[0]), arguments)


def mark_kernel(function: ir.Function, threads: int) -> None:
    """Make a function an entry point that is launched with at most this many threads a block."""
    function.calling_convention = "ptx_kernel"
    i32 = ir.IntType(32)
    for key, value in (("kernel", 1), ("maxntidx", threads)):
        function.module.add_named_metadata("nvvm.annotations", [function, key, i32(value)])


def ptx(module: ir.Module, arch: str) -> str:
    with llvm.parsed(str(module)) as parsed, _machine(arch) as machine:
        for name in module.globals:
            if name.startswith(libdevice.PREFIX):
                llvm.link(parsed, libdevice.bitcode(name))
                parsed.get_function(name).linkage = "internal"
        llvm.optimize(parsed, machine, level=1)
        return machine.emit_assembly(parsed)
