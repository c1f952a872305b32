"""What the targets share of LLVM: starting it, reading IR, and running passes without leaks.

Each compilation has a context and a target machine of its own, so threads share nothing and all of it is freed.
"""

import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from threading import current_thread, main_thread

from llvmlite import binding, ir

from xlaviz.codegen.ir_types import I8, call_declared

VERSION: int = binding.llvm_version_info[0]

binding.initialize_all_targets()
binding.initialize_all_asmprinters()
binding.initialize_native_asmparser()
# llvmlite fills its table of escapes when it first prints a string, and a second thread would find it half full.
str(ir.ArrayType(I8, 1)(bytearray(1)))


@contextmanager
def signals_deferred() -> Iterator[None]:
    """Defer Ctrl-C and timer signals to the end of the block. If interrupted, llvmlite can free a module twice."""
    held: list[int] = []
    signals = (signal.SIGINT, signal.SIGALRM, signal.SIGPROF) if current_thread() is main_thread() else ()
    with ExitStack() as undo:
        undo.callback(lambda: signal.raise_signal(held[0]) if held else None)
        for number in signals:
            if callable(handler := signal.getsignal(number)):
                undo.callback(signal.signal, number, handler)
                signal.signal(number, lambda caught, _: held.append(caught))
        yield


def new_module(triple: str, data_layout: str) -> ir.Module:
    module = ir.Module(context=ir.Context())
    module.triple, module.data_layout = triple, data_layout
    return module


def call_pure(builder: ir.IRBuilder, symbol: str, arguments: list[ir.Value]) -> ir.Value:
    """Call a library function that touches no memory and returns the type of its arguments."""
    call = call_declared(builder, symbol, arguments[0].type, arguments)
    # llvmlite's list of attributes lacks willreturn, without which an unused call would stay.
    set.update(call.callee.attributes, ("nounwind", "readnone", "willreturn"))
    return call


def c_name(name: str, argument: ir.Value) -> str:
    """Return the name of the C function for this argument's type: expf for a float, exp for a double."""
    return name + "f" * isinstance(argument.type, ir.FloatType)


def parse(source: str | bytes, context: binding.ContextRef) -> binding.ModuleRef:
    return (binding.parse_assembly if isinstance(source, str) else binding.parse_bitcode)(source, context)


@contextmanager
def parsed(source: str | bytes) -> Iterator[binding.ModuleRef]:
    """Read IR text or bitcode into a context that lasts for the block. Text is verified: a pass would abort."""
    with binding.create_context() as context, parse(source, context) as module:
        if isinstance(source, str):
            module.verify()
        yield module


def link(module: binding.ModuleRef, source: str) -> None:
    module.link_in(parse(source, module._context))


def optimize(module: binding.ModuleRef, machine: binding.TargetMachine, level: int) -> None:
    """Run LLVM's standard pipeline, without its vectorizers, and unrolling only the loops that are marked for it.

    Kernels are already vectorized when they are lowered, and both of LLVM 22's vectorizers have faults. The loop
    vectorizer can take `thread % 32` to be consecutive over 64 threads, and read the wrong elements. The SLP vectorizer
    turns sums of comparisons into reductions on which the AVX-512 back end aborts the process. LLVM's own choices of
    what to unroll can triple the compile time.
    """
    with _pass_builder(machine, level) as builder:
        _run(builder.getModulePassManager(), module, builder)


def unroll(module: binding.ModuleRef, machine: binding.TargetMachine) -> None:
    """Inline, unroll the marked loops, put local arrays in registers, and fold what has become constant.

    A schedule's kernel needs no more, as its values are reused and hoisted when it is lowered. The standard pipeline
    takes over twice as long, and `ptxas` makes as many instructions of its result.
    """
    if VERSION < 20:  # llvmlite does not offer these passes one by one.
        return optimize(module, machine, level=1)
    passes = binding.create_new_module_pass_manager()
    passes.add_always_inliner_pass()
    for is_unrolled in (False, True):
        if is_unrolled:
            passes.add_loop_unroll_pass()
        passes.add_sroa_pass()
        passes.add_instruction_combine_pass()
        passes.add_simplify_cfg_pass()
    passes.add_post_order_function_attributes_pass()  # It finds the read-only arrays, which `ld.global.nc` may load.
    with _pass_builder(machine, level=1) as builder:
        return _run(passes, module, builder)


@contextmanager
def _pass_builder(machine: binding.TargetMachine, level: int) -> Iterator[binding.PassBuilder]:
    with binding.create_pipeline_tuning_options(speed_level=level) as options:
        options.slp_vectorization = options.loop_vectorization = False
        options.loop_unrolling = options.loop_interleaving = False
        with binding.create_pass_builder(machine, options) as builder:
            yield builder


def _run(passes: binding.ModulePassManager, module: binding.ModuleRef, builder: binding.PassBuilder) -> None:
    passes.run(module, builder)
    binding.ffi.lib.LLVMPY_DisposeNewModulePassManger(passes)  # In llvmlite 0.50, close() frees nothing.
    passes.detach()
