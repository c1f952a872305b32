"""Operations that take one step after another, written as while loops."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from xlaviz.analysis.passes.reduces import map_each_result
from xlaviz.hlo import build
from xlaviz.hlo.module import Computation, Instruction
from xlaviz.hlo.shape import PRED, Shape

State = Sequence[Instruction]


def repeat(like: Instruction, start: State, test: Callable[..., Instruction], step: Callable[..., State]) -> State:
    """Return the state after a loop that is named `like` an instruction. `test` and `step` take the state's parts."""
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
    blanks = [build.full(shape, 0) for shape in shapes[: len(shapes) - len(inits)]]
    length = inputs[0].shape.dims[axis]
    if not length:
        return [*blanks, *inits]
    dtype = build.index_type(length)
    zero, last = build.constant(dtype, 0), build.constant(dtype, length - 1)

    def step(n: Instruction, *state: Instruction) -> State:
        xs, ys, carries = state[:count], state[count : count + len(blanks)], state[count + len(blanks) :]
        at = build.elementwise("subtract", last, n) if scan["is_reverse"] else n

        def starts(x: Instruction) -> list[Instruction]:
            return [at if d == axis else zero for d in range(x.shape.rank)]

        def thin(x: Instruction) -> tuple[int, ...]:
            return (*x.shape.dims[:axis], 1, *x.shape.dims[axis + 1 :])

        def read(x: Instruction) -> Instruction:
            taken = build.op("dynamic-slice", Shape.array(x.dtype, thin(x)), x, *starts(x), dynamic_slice_sizes=thin(x))
            return build.reshape(taken, build.pick(x.shape.dims, build.others(x.shape.rank, [axis])))

        def write(y: Instruction, part: Instruction) -> Instruction:
            return build.op("dynamic-update-slice", y.shape, y, build.reshape(part, thin(y)), *starts(y))

        body = scan["to_apply"]
        made = build.unpack(build.op("call", body.root.shape, *map(read, xs), *carries, to_apply=body))
        return [build.with_scalar("add", n, 1), *xs, *map(write, ys, made), *made[len(ys) :]]

    return repeat(scan, [zero, *inputs, *blanks, *inits], lambda n, *_: build.compare(n, "LE", last), step)[1 + count :]


def scatter_in_rounds(scatter: Instruction) -> State:
    """Scatter into several arrays, which no atomic can update together.

    In each round, a scatter of the updates' numbers finds the first that is waiting for each cell, and the cell takes
    that one. So colliding updates go in their order, and there are as many rounds as the busiest cell has updates.
    """
    count, combiner = len(scatter.inputs), scatter["to_apply"]
    dims, update = scatter.inputs[0].shape.dims, scatter.operands[-1].shape
    if not update.size:
        return scatter.inputs
    dtype = build.index_type(update.size)

    def step(_: Instruction, waiting: Instruction, *state: Instruction) -> State:
        olds, indices, updates = state[:count], state[count], state[count + 1 :]
        nobody = build.full(Shape.array(dtype, dims), update.size)
        first = scatter.replace(shape=nobody.shape, operands=(nobody, indices, build.reshape(waiting, update.dims)))
        first = build.with_attributes(first, to_apply=build.binary_reducer("minimum", dtype))
        is_hit = build.compare(first, "LT", nobody)
        combined = map_each_result(combiner, [*olds, *(build.gather_flat(x, first) for x in updates)])
        news = [build.elementwise("select", is_hit, new, old) for new, old in zip(combined, olds, strict=True)]
        goes_on = build.reduce([is_hit], [build.constant(PRED, 0)], range(len(dims)), build.binary_reducer("or", PRED))
        left = build.scatter_flat(waiting, first, nobody, build.binary_reducer("maximum", dtype))
        return [goes_on, left, *news, indices, *updates]

    start = [build.constant(PRED, 1), build.iota(dtype, [update.size], 0), *scatter.operands]
    return repeat(scatter, start, lambda goes_on, *_: goes_on, step)[2 : 2 + count]
