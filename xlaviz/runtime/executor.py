"""Running a buffer assignment on a back end. Whatever does not depend on the arguments is prepared at load time."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable, Sequence
from operator import call, itemgetter
from typing import TYPE_CHECKING, Any

import numpy as np

from xlaviz.analysis.assignment import Assignment, ConditionalTask, CopyTask, LaunchTask, Slot, Task, WhileTask
from xlaviz.analysis.packing import Block, pack
from xlaviz.errors import LimitError, UnsupportedError
from xlaviz.hlo.module import Computation, Instruction
from xlaviz.hlo.shape import PRED, TOKEN, Shape
from xlaviz.runtime import arguments, library
from xlaviz.runtime.backend import Array, Backend, Pointer, storage
from xlaviz.runtime.printing import printing_launcher

if TYPE_CHECKING:
    from xlaviz.codegen.code import Code

Action = Callable[[list[Array], list[Pointer]], None]
"""A task that is ready to run. It takes one call's allocations, as arrays and as pointers."""


def require_memory(needed: int, backend: Backend) -> None:
    if needed > backend.memory:
        where = "GPU" if backend.xp is not np else "machine"
        raise LimitError(
            f"The program needs {needed / 2**30:,.1f} GiB for its arguments, results and temporaries, "
            f"and this {where} has {backend.memory / 2**30:,.1f} GiB."
        )


def out_of_memory(need: str, error: MemoryError, backend: Backend) -> LimitError:
    advice = (
        " If JAX used the GPU before xlaviz was imported, it has reserved 75% of the memory. Restart, and import "
        "xlaviz first or set XLA_PYTHON_CLIENT_PREALLOCATE=false."
    )
    return LimitError(f"Out of memory: {need}. {error}" + advice * (backend.xp is not np and "jax" in sys.modules))


class Executable:
    """A program with its kernels loaded. Each call allocates its own temporaries, so calls are thread-safe."""

    def __init__(
        self,
        entry: Computation,
        assignment: Assignment,
        codes_of: Callable[[Instruction], Sequence[Code]],
        backend: Backend,
    ) -> None:
        require_memory(assignment.bytes, backend)
        self.backend = backend
        self.entry, self._assignment, self._codes_of = entry, assignment, codes_of
        self._parameters = arguments.parameters(entry)
        self._takes_tuples = any(p.shape.is_tuple for p in entry.parameters)
        self._signature = [
            (number, shape.dims if shape.is_row_major else None, shape.dtype.numpy)
            for number, (_, shape) in enumerate(self._parameters)
        ]
        self._scratch_bytes = 0
        self._actions = backend.call(self._link, assignment.tasks)
        constants = backend.call(self._upload_constants)
        self._allocators = [
            backend.allocator(*plan) if plan else lambda: constants for plan in self._plan_allocations()
        ]
        self._results = [self._result(*pair) for pair in zip(assignment.results, entry.root.shape.leaves, strict=True)]

    @property
    def moved_bytes(self) -> int:
        """The size of the arguments and results together."""
        return sum(value.shape.bytes for value in (*self.entry.parameters, self.entry.root))

    @property
    def is_capturable(self) -> bool:
        """Whether a call can be a CUDA graph: it only copies and launches kernels, and none of those prints."""
        return all(
            isinstance(task, LaunchTask)
            and task.instruction.opcode == "fusion"
            and not any(code.body.prints for code in self._codes_of(task.instruction))
            for task in self._assignment.tasks
            if not isinstance(task, CopyTask)
        )

    def __call__(self, values: Sequence[Any], passed: Any = None) -> Any:
        """Return an array, or nested tuples of them. They are on the GPU if any argument is.

        `passed` is everything that the caller gave, if that is more than `values`: JAX drops unused arguments,
        and one of those may view a donated array.
        """
        if self._takes_tuples or len(values) != len(self._parameters):
            values = arguments.flatten(self.entry, values)
        try:
            results = self.backend.call(self._call, values, values if passed is None else passed)
        except MemoryError as error:  # CuPy's OutOfMemoryError is one.
            raise out_of_memory(f"the program needs {self._assignment.bytes:,} bytes", error, self.backend) from None
        return arguments.nest(self.entry.root.shape, iter(results))

    def _call(self, values: Sequence[Any], passed: Any) -> list[Array]:
        backend, arrays = self.backend, list(values)
        for number, dims, dtype in self._signature:
            value = arrays[number]
            matches = type(value) is backend.xp.ndarray and value.shape == dims and value.dtype == dtype
            if not (matches and backend.is_usable(value)):
                arrays[number] = arguments.adopt(value, self._parameters[number], backend)
        if self._assignment.overwritten:
            self._copy_unwritable(arrays, values, passed)
        return backend.deliver(self.run(arrays), values)

    def adopt(self, values: Sequence[Any]) -> list[Array]:
        """Return the arguments as arrays for `run`. Donated ones are copied, so the caller's are never changed."""
        pairs = zip(arguments.flatten(self.entry, values), self._parameters, strict=True)
        arrays = [arguments.adopt(value, parameter, self.backend) for value, parameter in pairs]
        return [array.copy() if n in self._assignment.overwritten else array for n, array in enumerate(arrays)]

    def run(self, arrays: Sequence[Array], outputs: Sequence[Array] = ()) -> list[Array]:
        """Run on arrays that have already been checked and converted, and return the leaves of the result.

        A leaf is computed in its array in `outputs`, if that has its layout and kernels can write to it.
        """
        allocators = self._allocators_into(outputs) if outputs else self._allocators
        memory = [*arrays, *map(call, allocators)]
        pointers = list(map(self.backend.pointer, memory))
        for action in self._actions:
            action(memory, pointers)
        return [result(memory) for result in self._results]

    def _allocators_into(self, outputs: Sequence[Array]) -> list[Callable[[], Array]]:
        assignment, backend, allocators = self._assignment, self.backend, list(self._allocators)
        for number, shape, output in zip(assignment.results, self.entry.root.shape.leaves, outputs, strict=True):
            allocation = assignment.slots[number].allocation
            is_usable = isinstance(output, backend.xp.ndarray) and backend.is_usable(output)
            if is_usable and assignment.allocations[allocation].kind == "result" and _is_returnable(shape):
                allocators[allocation - len(self._parameters)] = itertools.repeat(output).__next__
        return allocators

    def _copy_unwritable(self, arrays: list[Array], values: Sequence[Any], passed: Any) -> None:
        """Copy each donated array that is read-only, is another library's, or overlaps another argument."""
        aliased = arguments.aliased(passed, self.backend)
        for number in self._assignment.overwritten:
            value = values[number]
            is_writable = isinstance(value, self.backend.xp.ndarray) and getattr(value.flags, "writeable", True)
            if id(value) in aliased or not is_writable:
                arrays[number] = arrays[number].view(storage(self._parameters[number].shape.dtype)).copy()

    def _plan_allocations(self) -> list[tuple[tuple[int, ...], np.dtype] | None]:
        """Return the shape and type of each allocation other than the arguments. The constants' entry is None."""
        assignment = self._assignment
        results = zip(assignment.results, self.entry.root.shape.leaves, strict=True)
        shapes = {assignment.slots[n].allocation: shape for n, shape in results if _is_returnable(shape)}
        plans: list[tuple[tuple[int, ...], np.dtype] | None] = []
        for number, (kind, size) in enumerate(assignment.allocations):
            if kind == "result" and number in shapes:
                plans.append((shapes[number].dims, shapes[number].dtype.numpy))
            elif kind != "argument":
                plans.append(None if kind == "constant" else ((size,), np.dtype(np.uint8)))
        return plans + [((self._scratch_bytes,), np.dtype(np.uint8))] * (self._scratch_bytes > 0)

    def _upload_constants(self) -> Array:
        assignment = self._assignment
        packed = np.zeros(sum(size for kind, size in assignment.allocations if kind == "constant"), np.uint8)
        for constant, number in assignment.constants.items():
            _, offset, size = assignment.slots[number]
            if size:
                physical = np.asarray(constant["literal"], constant.dtype.numpy).transpose(
                    constant.shape.major_to_minor
                )
                packed[offset : offset + size] = physical.ravel().view(np.uint8)
        uploaded = self.backend.xp.asarray(packed)
        self.backend.synchronize()  # Later calls may be on other streams.
        return uploaded

    def _result(self, number: int, shape: Shape) -> Callable[[list[Array]], Array]:
        """Return a function that takes one result from a call's allocations, as a C-contiguous array."""
        slot = self._assignment.slots[number]
        if self._assignment.allocations[slot.allocation].kind == "result" and _is_returnable(shape):
            return itemgetter(slot.allocation)
        if shape.dtype is TOKEN:
            return lambda memory: self.backend.xp.empty(0, bool)
        return lambda memory: self.backend.xp.asarray(self._view(memory, slot, shape), order="C").view(
            shape.dtype.numpy
        )

    def _view(self, memory: list[Array], slot: Slot, shape: Shape) -> Array:
        """Return a view of a slot, with its dimensions in logical order and bf16 as uint16."""
        if not slot.size:
            return self.backend.xp.empty(shape.dims, storage(shape.dtype))
        physical = _bytes(memory, slot).view(storage(shape.dtype)).reshape(shape.physical_dims)
        return physical.transpose([shape.major_to_minor.index(d) for d in range(shape.rank)])

    def _link(self, tasks: Sequence[Task]) -> list[Action]:
        actions: list[Action] = []
        for task in tasks:
            match task:
                case CopyTask():
                    actions += [self._copy(task)] if self._assignment.slots[task.dest].size else []
                case LaunchTask() if not task.instruction.shape.bytes:
                    pass
                case LaunchTask():
                    actions += self._fusion(task) if task.instruction.opcode == "fusion" else [self._library(task)]
                case WhileTask():
                    actions.append(self._while(task))
                case ConditionalTask():
                    actions.append(self._conditional(task))
        return actions

    def _copy(self, task: CopyTask) -> Action:
        source, dest = self._assignment.slots[task.source], self._assignment.slots[task.dest]
        copyto = self.backend.xp.copyto
        return lambda memory, pointers: copyto(_bytes(memory, dest), _bytes(memory, source))

    def _fusion(self, task: LaunchTask) -> list[Action]:
        """Load a fusion's kernels. Their scratch buffers are in the last allocation, which all fusions share."""
        codes, slots = self._codes_of(task.instruction), self._assignment.slots
        sizes = scratch_of(codes)
        offsets, total = pack([Block(size) for size in sizes.values()])
        self._scratch_bytes = max(self._scratch_bytes, total, bool(sizes))  # Even empty buffers need an address.
        scratch = dict(zip(sizes, offsets, strict=True))
        numbers = {"input": task.operands, "output": task.results}

        def launch(code: Code) -> Action:
            places = [
                (-1, scratch[buffer.name, field])
                if buffer.space == "scratch"
                else slots[numbers[buffer.space][buffer.number]][:2]
                for buffer, field in code.arguments
            ]
            launcher = printing_launcher(self.backend, code) if code.body.prints else self.backend.launcher(code)
            return lambda memory, pointers: launcher([pointers[n] + at if at else pointers[n] for n, at in places])

        return [launch(code) for code in codes]

    def _library(self, task: LaunchTask) -> Action:
        instruction, slots = task.instruction, self._assignment.slots
        shapes = [leaf for operand in instruction.operands for leaf in operand.shape.leaves]
        operands = [(slots[n], shape) for n, shape in zip(task.operands, shapes, strict=True)]
        results = [(slots[n], shape) for n, shape in zip(task.results, instruction.shape.leaves, strict=True)]
        routine = library.routine(instruction)
        assert routine, "unsupported instructions are refused before loading"

        def call(memory: list[Array], pointers: list[Pointer]) -> None:
            inputs, outputs = ([self._view(memory, *place) for place in places] for places in (operands, results))
            try:
                with np.errstate(all="ignore"):
                    computed = routine.run(
                        self.backend, instruction, *inputs, *(outputs if routine.takes_output else ())
                    )
            except ImportError as error:  # CuPy loads each CUDA library on first use.
                raise UnsupportedError(
                    f"%{instruction.name} needs a library that cannot be loaded: {error}. "
                    "`xlaviz doctor` says how to install it."
                ) from error
            for output, array in zip(outputs, computed, strict=True):
                if array is not output:
                    output[...] = array

        return call

    def _while(self, task: WhileTask) -> Action:
        condition, body = self._link(task.condition), self._link(task.body)
        predicate = self._assignment.slots[task.predicate]

        def repeat(memory: list[Array], pointers: list[Pointer]) -> None:
            while True:
                for action in condition:
                    action(memory, pointers)
                if not _bytes(memory, predicate).item():
                    return
                for action in body:
                    action(memory, pointers)

        return repeat

    def _conditional(self, task: ConditionalTask) -> Action:
        branches = [self._link(branch) for branch in task.branches]
        slot, shape = self._assignment.slots[task.selector], task.instruction.operands[0].shape

        def choose(memory: list[Array], pointers: list[Pointer]) -> None:
            selector = self._view(memory, slot, shape).item()
            number = int(not selector) if shape.dtype is PRED else selector
            for action in branches[number if 0 <= number < len(branches) else -1]:
                action(memory, pointers)

        return choose


def scratch_of(codes: Sequence[Code]) -> dict[tuple[str, int], int]:
    """Return the bytes that the kernels of one fusion need in each field of each scratch buffer."""
    sizes: dict[tuple[str, int], int] = {}
    for code in codes:
        keys = [(buffer.name, field) for buffer, field in code.arguments if buffer.space == "scratch"]
        for key, size in zip(keys, code.scratch_bytes, strict=True):
            sizes[key] = max(size, sizes.get(key, 0))
    return sizes


def _is_returnable(shape: Shape) -> bool:
    """Whether a buffer of this shape can be returned to the caller as it is."""
    return shape.is_row_major and shape.dtype is not TOKEN


def _bytes(memory: list[Array], slot: Slot) -> Array:
    return memory[slot.allocation].reshape(-1).view(np.uint8)[slot.offset : slot.offset + slot.size]
