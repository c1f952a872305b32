"""Compiles IR to PTX, the assembly language that NVIDIA's driver loads."""

import re
from collections import Counter
from functools import cache, lru_cache

import numpy as np
from llvmlite import binding, ir

from xlaviz.codegen.ir_types import I32, bit_width
from xlaviz.codegen.toolchain import libdevice, llvm
from xlaviz.errors import UnsupportedError
from xlaviz.indexing.evaluate import evaluate
from xlaviz.indexing.expr import Expr, Var, variables

TRIPLE = "nvptx64-nvidia-cuda"

_ARCHITECTURES = (
    # SM, the first PTX version that has it, the first LLVM that has it
    (50, 60, 15),
    (60, 60, 15),
    (70, 60, 15),
    (75, 65, 15),
    (80, 70, 15),
    (86, 71, 15),
    (89, 78, 16),
    (90, 78, 16),
    (100, 86, 20),
    (120, 87, 20),
)
"""No row is below PTX 6.0, the first version in which a shuffle takes a mask. ldmatrix on sm_75 needs 6.5."""

_REGISTERS = {"i16": "h", "i32": "r", "i64": "l", "float": "f"}
"""The letter by which inline assembly asks for a register of each type."""

_SHORT_FUNCTION, _INLINED_TOTAL = 80, 250
"""In instructions. A math function that is not short, such as sin, is inlined only if all its copies fit the total."""

# The PTX must have the schedule's own accesses. Two of these passes would merge scalars, and the third split vectors.
binding.set_option("xlaviz", "--disable-nvptx-load-store-vectorizer")
binding.set_option("xlaviz", "--combiner-store-merging=false")
binding.set_option("xlaviz", "--disable-vector-combine")


def _machine(arch: str) -> binding.TargetMachine:
    """Return the newest target that the card can run and this LLVM knows. The driver also runs older PTX."""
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


def mark_kernel(function: ir.Function, threads: int, blocks: int | None = None) -> None:
    """Make a function an entry point that is launched with at most this many threads a block.

    `blocks` is the most that fit on an SM. Without it, ptxas might spill registers to make room for one more.
    """
    function.calling_convention = "ptx_kernel"
    for key, value in (("kernel", 1), ("maxntidx", threads), *([("minctasm", blocks)] if blocks else [])):
        function.module.add_named_metadata("nvvm.annotations", [function, key, I32(value)])


@lru_cache(maxsize=256)
def shuffle_mode(thread: Var, lane: Expr, warp: int = 32) -> tuple[str, int] | None:
    """Return a shuffle's mode and operand if each thread reads a fixed distance down, or across a butterfly."""
    if variables(lane) != {thread}:
        return None
    threads = np.arange(thread.extent)
    sources, own = evaluate(lane, {thread: threads}), threads % warp
    for mode, operands in (("down", sources - own), ("bfly", sources ^ own)):
        if (operands == operands[0]).all() and 0 <= operands[0] < warp:
            return mode, int(operands[0])
    return None


def load(builder: ir.IRBuilder, pointer: ir.Value, align: int) -> ir.Value:
    """Load a scalar or a vector, with up to 16 bytes in one instruction even if its elements are narrow.

    Narrow elements are loaded as 32-bit words, behind an optimization barrier so that LLVM does not undo the cast.
    """
    kind, space = pointer.type.pointee, pointer.type.addrspace
    if (words := _words(kind)) and not space:
        vector, parts = kind(ir.Undefined), [builder.load(word, align=align) for word in _local_words(builder, pointer)]
        for lane in range(kind.count):
            word, position = divmod(lane, kind.count // words.count)
            vector = builder.insert_element(vector, builder.extract_element(parts[word], I32(position)), I32(lane))
        return vector
    if words and align >= 8:
        loaded = builder.load(builder.bitcast(pointer, words.as_pointer(space)), align=align)
        return builder.bitcast(pin(builder, loaded), kind)
    return builder.load(pointer, align=align)


def store(builder: ir.IRBuilder, value: ir.Value, pointer: ir.Value, align: int) -> None:
    """Store a scalar or a vector, as 32-bit words wherever `load` would use them."""
    space = pointer.type.addrspace
    if (words := _words(value.type)) and not space:
        for word, lanes in zip(
            _local_words(builder, pointer), np.arange(value.type.count).reshape(words.count, -1), strict=True
        ):
            mask = ir.VectorType(I32, len(lanes))(lanes.tolist())
            builder.store(builder.shuffle_vector(value, value, mask), word, align=align)
        return
    if words and align >= 8:
        value, pointer = pin(builder, builder.bitcast(value, words)), builder.bitcast(pointer, words.as_pointer(space))
    builder.store(value, pointer, align=align)


def _words(kind: ir.Type) -> ir.VectorType | None:
    """Return the i32s that hold a vector of narrow elements, if this LLVM would move only four elements at a time."""
    if llvm.VERSION >= 22 or not isinstance(kind, ir.VectorType):
        return None
    width = bit_width(kind.element)
    words, left = divmod(kind.count * width, 32)
    return ir.VectorType(I32, words) if width < 32 and kind.count > 4 and not left else None


def _local_words(builder: ir.IRBuilder, pointer: ir.Value) -> list[ir.Value]:
    """Return the address of each word of such a vector in a local array. If moved whole, it would stay in memory."""
    kind = pointer.type.pointee
    per_word = 32 // bit_width(kind.element)
    first = builder.bitcast(pointer, ir.VectorType(kind.element, per_word).as_pointer())
    return [builder.gep(first, [I32(word)]) for word in range(kind.count // per_word)]


def instruction(builder: ir.IRBuilder, name: str, operands: list[ir.Value]) -> ir.Value:
    """Write one PTX instruction that touches no memory, on scalars of the type that it returns."""
    kind, count = operands[0].type, len(operands)
    text = f"{name} {', '.join(f'${n}' for n in range(count + 1))};"
    constraints = "=" + ",".join(_REGISTERS[str(kind)] * (count + 1))
    code = ir.InlineAsm(ir.FunctionType(kind, [kind] * count), text, constraints)
    return builder.call(code, operands, attrs=("nounwind", "readnone"))


def assembly(
    builder: ir.IRBuilder, text: str, results: list[ir.Type], operands: list[ir.Value], touches_memory: bool = False
) -> list[ir.Value]:
    """Write PTX that LLVM must leave where it is, and return its results."""
    constraints = [*(f"={_REGISTERS[str(kind)]}" for kind in results), *(_REGISTERS[str(x.type)] for x in operands)]
    returned = ir.LiteralStructType(results) if len(results) > 1 else results[0] if results else ir.VoidType()
    signature = ir.FunctionType(returned, [operand.type for operand in operands])
    code = ir.InlineAsm(signature, text, ",".join(constraints + ["~{memory}"] * touches_memory), side_effect=True)
    value = builder.call(code, operands, attrs=("convergent", "nounwind"))
    return [value] if len(results) == 1 else [builder.extract_value(value, n) for n in range(len(results))]


def pin(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    """Return a value behind an optimization barrier: a `mov` that LLVM cannot see through and that ptxas removes."""
    if isinstance(value.type, ir.VectorType):
        pinned = value.type(ir.Undefined)
        for lane in map(I32, range(value.type.count)):
            pinned = builder.insert_element(pinned, pin(builder, builder.extract_element(value, lane)), lane)
        return pinned
    bits = ir.IntType(bit_width(value.type))
    copy = instruction(builder, f"mov.b{bits.width}", [builder.bitcast(value, bits)])
    return builder.bitcast(copy, value.type)


@lru_cache(maxsize=128)
def _library_function(name: str) -> str:
    with _machine("sm_50") as machine:
        return libdevice.source(name, machine)


def _link_math(parsed: binding.ModuleRef, text: str) -> None:
    for name, mentions in Counter(re.findall(rf'@"({libdevice.PREFIX}\w+)"\(', text)).items():
        source = _library_function(name)
        size, calls = source.count("\n  "), mentions - 1
        is_bulky = size > _SHORT_FUNCTION and size * calls > _INLINED_TOTAL
        llvm.link(parsed, source.replace("alwaysinline", "noinline") if is_bulky else source)
        parsed.get_function(name).linkage = "internal"


@llvm.signals_deferred()
def ptx(module: ir.Module, arch: str, is_hoisted: bool = False) -> str:
    """Return the PTX of a module, with the math functions that it calls linked in.

    If its invariant values have been hoisted out of its loops, a few passes take the place of the standard pipeline.
    """
    text = str(module)
    with llvm.parsed(text) as parsed, _machine(arch) as machine:
        _link_math(parsed, text)
        if is_hoisted:
            llvm.unroll(parsed, machine)
        else:
            llvm.optimize(parsed, machine, level=1)
        return machine.emit_assembly(parsed)
