"""Rewriting sequential operations as while loops."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from xlaviz.analysis.passes.reduces import map_each_result
from xlaviz.hlo import build
from xlaviz.hlo.module import Computation, Instruction
from xlaviz.hlo.shape import PRED, Shape

State = Sequence[Instruction]


def repeat(like: Instruction, start: State, test: Callable[..., Instruction], step: Callable[..., State]) -> State:
    """Build a while loop, named after `like`, and return its final state. `test` and `step` take the state's parts."""
    whole = build.tuple_of(start)

    def computation(role: str, function: Callable[..., Instruction]) -> Computation:
        state = build.parameter(0, whole.shape).replace(origin=like.origin)
        return Computation.of(f"{like.name}.{role}", [state], function(*build.unpack(state)))

    body = computation("body", lambda *state: build.tuple_of(step(*state)))
    loop = build.op("while", whole.shape, whole, condition=computation("condition", test), body=body)
    return build.unpack(build.named_like(loop, like))


def serial_scan(scan: Instruction) -> State:
    """Run a scan's body on one slice after another."""
    (axis,), count = scan["dimensions"], len(scan.operands) - scan["num_carries"]
    inputs, inits = scan.operands[:count], scan.operands[count:]
    shapes = scan.shape.parts if scan.shape.is_tuple else (scan.shape,)
    zeros = [build.full(shape, 0) for shape in shapes[: len(shapes) - len(inits)]]
    length = inputs[0].shape.dims[axis]
    if not length:
        return [*zeros, *inits]
    dtype = build.index_type(length)
    zero, last = build.constant(dtype, 0), build.constant(dtype, length - 1)

    def step(n: Instruction, *state: Instruction) -> State:
        xs, ys, carries = state[:count], state[count : count + len(zeros)], state[count + len(zeros) :]
        at = build.elementwise("subtract", last, n) if scan["is_reverse"] else n

        def starts(x: Instruction) -> list[Instruction]:
            return [at if d == axis else zero for d in range(x.shape.rank)]

        def slice_dims(x: Instruction) -> tuple[int, ...]:
            return (*x.shape.dims[:axis], 1, *x.shape.dims[axis + 1 :])

        def read(x: Instruction) -> Instruction:
            taken = build.op(
                "dynamic-slice", Shape.array(x.dtype, slice_dims(x)), x, *starts(x), dynamic_slice_sizes=slice_dims(x)
            )
            return build.reshape(taken, build.pick(x.shape.dims, build.others(x.shape.rank, [axis])))

        def write(y: Instruction, part: Instruction) -> Instruction:
            return build.op("dynamic-update-slice", y.shape, y, build.reshape(part, slice_dims(y)), *starts(y))

        body = scan["to_apply"]
        made = build.unpack(build.op("call", body.root.shape, *map(read, xs), *carries, to_apply=body))
        return [build.with_scalar("add", n, 1), *xs, *map(write, ys, made), *made[len(ys) :]]

    return repeat(scan, [zero, *inputs, *zeros, *inits], lambda n, *_: build.compare(n, "LE", last), step)[1 + count :]


def scatter_in_rounds(scatter: Instruction) -> State:
    """Scatter into several arrays, which no atomic operation can update together.

    Each round scatters the numbers of the waiting updates to find the first one for each element, and applies that one.
    Colliding updates are therefore applied in order, in as many rounds as any one element has updates.
    """
    count, combiner = len(scatter.inputs), scatter["to_apply"]
    dims, update = scatter.inputs[0].shape.dims, scatter.operands[-1].shape
    if not update.size:
        return scatter.inputs
    dtype = build.index_type(update.size)

    def step(_: Instruction, waiting: Instruction, *state: Instruction) -> State:
        arrays, indices, updates = state[:count], state[count], state[count + 1 :]
        no_update = build.full(Shape.array(dtype, dims), update.size)
        first = scatter.replace(
            shape=no_update.shape, operands=(no_update, indices, build.reshape(waiting, update.dims))
        )
        first = build.with_attributes(first, to_apply=build.binary_reducer("minimum", dtype))
        is_hit = build.compare(first, "LT", no_update)
        combined = map_each_result(combiner, [*arrays, *(build.gather_flat(x, first) for x in updates)])
        updated = [build.elementwise("select", is_hit, new, old) for new, old in zip(combined, arrays, strict=True)]
        any_hit = build.reduce([is_hit], [build.constant(PRED, 0)], range(len(dims)), build.binary_reducer("or", PRED))
        still_waiting = build.scatter_flat(waiting, first, no_update, build.binary_reducer("maximum", dtype))
        return [any_hit, still_waiting, *updated, indices, *updates]

    start = [build.constant(PRED, 1), build.iota(dtype, [update.size], 0), *scatter.operands]
    return repeat(scatter, start, lambda any_hit, *_: any_hit, step)[2 : 2 + count]
