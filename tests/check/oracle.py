"""A brute-force judge of schedules, which shares no logic with the proofs or with the code generator.

It runs every thread of every block in Python. A value is a term over the inputs' elements, and a partial result is
the bag of terms that went into it. Integer parameters, which give run-time starts, hold numbers.
"""

import itertools
import random
from collections import Counter
from functools import cache

from xlaviz.ir.body import Buffer
from xlaviz.schedule.steps import Accumulate, Barrier, Loop, Move, Shuffle

GARBAGE = "garbage"
OPERATORS = {
    "FloorDiv": "({} // {})",
    "Mod": "({} % {})",
    "Xor": "({} ^ {})",
    "Min": "min({}, {})",
    "Max": "max({}, {})",
}


class Fault(Exception):
    pass


class Bag(tuple):
    """The terms in a partial result."""


def source(e):
    if e.is_Symbol and e.lo == e.hi:
        return str(e.lo)
    if e.is_Integer or e.is_Symbol:
        return f"({int(e)})" if e.is_Integer else f"at[{e.name!r}]"
    parts = [source(argument) for argument in e.args]
    if e.is_Add or e.is_Mul:
        return f"({(' + ' if e.is_Add else ' * ').join(parts)})"
    return OPERATORS[type(e).__name__].format(*parts)


@cache
def function(formulas):
    return eval(f"lambda at: ({''.join(source(e) + ', ' for e in formulas)})")


def holds(guards, at):
    return all(lo <= function((e,))(at)[0] <= hi for e, lo, hi in guards)


def order(shape, by_layout=True):
    return shape.major_to_minor if by_layout else range(shape.rank)


def flat(shape, index, by_layout=True):
    position = 0
    for d in order(shape, by_layout):
        position = position * shape.dims[d] + index[d]
    return position


def unflat(shape, position, by_layout=True):
    index, dims = [0] * shape.rank, list(order(shape, by_layout))
    for d in dims[:0:-1]:
        position, index[d] = divmod(position, shape.dims[d])
    for d in dims[:1]:
        index[d] = position
    return tuple(index)


def indices(dims):
    return itertools.product(*map(range, dims))


def fits(index, dims):
    return all(0 <= i < n for i, n in zip(index, dims, strict=True))


class Meaning:
    """What HLO values are, for one choice of the numbers in the integer parameters."""

    def __init__(self, seed):
        self.seed, self.names, self.known = seed, {}, {}

    def term(self, *parts):
        return GARBAGE if GARBAGE in parts else self.names.setdefault(parts, f"term {len(self.names)}")

    def total(self, reduce, terms, part=0):
        is_maximum = reduce["to_apply"].name.startswith(("max", "argmax"))  # Taking an element again changes nothing.
        return self.term(reduce.name, part, *sorted(set(terms) if is_maximum else terms))

    def load(self, parameter, index):
        if not 0 <= (position := flat(parameter.shape, index)) < parameter.shape.size:
            raise Fault("read out of bounds")
        if parameter.name.startswith("start"):
            return random.Random(f"{self.seed} {parameter.name} {position}").choice([-99, 99, *range(-1, 12)])
        return self.term(parameter.name, position)

    def inputs(self, reduce, index, bound=None):
        return self.term(*(self.at(operand, index, bound) for operand in reduce.operands[: len(reduce.operands) // 2]))

    def at(self, value, index, bound=None, part=0):
        if bound:
            return bound[value](index, part) if value in bound else self.compute(value, index, bound, part)
        if (value, index, part) not in self.known:
            self.known[value, index, part] = self.compute(value, index, None, part)
        return self.known[value, index, part]

    def start(self, starts, array, part, bound):
        return [
            min(max(self.at(s, (), bound), 0), n - m) for s, n, m in zip(starts, array.dims, part.dims, strict=True)
        ]

    def compute(self, value, index, bound, part):
        first, axes = value.operands[0] if value.operands else None, value.get("dimensions", ())
        match value.opcode:
            case "parameter":
                return self.load(value, index)
            case "constant":
                return int(value["literal"]) if value.dtype.is_integer else self.term(value.name)
            case "iota":
                return index[value["iota_dimension"]]
            case "get-tuple-element":
                return self.at(first, index, bound, value["index"])
            case "broadcast":
                return self.at(first, tuple(index[d] for d in axes), bound)
            case "transpose":
                return self.at(first, tuple(index[axes.index(d)] for d in range(len(axes))), bound)
            case "reshape" | "bitcast":
                by_layout = value.opcode == "bitcast"
                return self.at(first, unflat(first.shape, flat(value.shape, index, by_layout), by_layout), bound)
            case "reverse":
                flipped = (value.shape.dims[d] - 1 - i if d in axes else i for d, i in enumerate(index))
                return self.at(first, tuple(flipped), bound)
            case "slice":
                return self.at(
                    first, tuple(c.start + i * c.step for i, c in zip(index, value["slice"], strict=True)), bound
                )
            case "concatenate":
                digits = list(index)
                for operand in value.operands:
                    if digits[axes[0]] < operand.shape.dims[axes[0]] or operand is value.operands[-1]:
                        return self.at(operand, tuple(digits), bound)
                    digits[axes[0]] -= operand.shape.dims[axes[0]]
            case "dynamic-update-slice":
                update = value.operands[1]
                start = self.start(value.operands[2:], value.shape, update.shape, bound)
                inner = tuple(i - s for i, s in zip(index, start, strict=True))
                return self.at(update, inner, bound) if fits(inner, update.shape.dims) else self.at(first, index, bound)
            case "reduce":
                dims, terms = first.shape.dims, []
                for digits in indices([dims[d] for d in sorted(axes)]):
                    gone, kept = iter(digits), iter(index)
                    terms.append(
                        self.inputs(value, tuple(next(gone if d in axes else kept) for d in range(len(dims))), bound)
                    )
                return self.total(value, terms, part)
        return self.term(value.name, *(self.at(operand, index, bound) for operand in value.operands))


class Machine:
    def __init__(self, meaning, computation):
        self.meaning, self.computation = meaning, computation
        self.memory, self.stores = {}, []

    def launch(self, schedule):
        self.warp, self.visitors = schedule.device.warp, {}
        for self.block in indices(schedule.launch.grid):
            self.phase, self.memory = 0, {key: held for key, held in self.memory.items() if key[0].is_global}
            common = dict(zip(("bl_x", "bl_y", "bl_z"), self.block, strict=True), th_y=0, th_z=0)
            self.count = schedule.launch.threads
            self.run(schedule.steps, common, range(self.count))

    def run(self, steps, common, threads):
        for step in steps:
            late = {v.name for v in getattr(step, "runtime", ())}
            loops = step.variables if isinstance(step, Loop) else own_variables(step, {*common, *late, "th_x"})
            early = [g for g in step.guards if not late & names([g.expr])]
            for values in itertools.product(*(range(v.lo, v.hi + 1) for v in loops)):
                here = {**common, **{v.name: n for v, n in zip(loops, values, strict=True)}}
                active = [t for t in threads if holds(early, {**here, "th_x": t})]
                if isinstance(step, Loop):
                    self.run(step.steps, here, active)
                elif isinstance(step, Barrier):
                    if 0 < len(active) < self.count:
                        raise Fault("divergent barrier")
                    self.phase += bool(active)
                elif isinstance(step, Shuffle):
                    self.shuffle(step, here, active)
                else:
                    for t in active:
                        self.transfer(step, {**here, "th_x": t})

    def key(self, named, at, verb):
        buffer, index = named.array, function(named.index)(at)
        position = flat(buffer.shape, index)
        if not (0 <= position < buffer.shape.size if verb == "read" else fits(index, buffer.shape.dims)):
            raise Fault(f"{verb} out of bounds")
        key = (buffer, position, at["th_x"] if buffer.space == "local" else None)
        if buffer.space in ("shared", "scratch"):
            visitors = self.visitors.setdefault((key, None if buffer.is_global else self.block), set())
            for block, thread, phase, done in visitors:
                is_unordered = block != self.block or (phase == self.phase and thread != at["th_x"])
                if is_unordered and "write" in (verb, done):
                    raise Fault("race")
            visitors.add((self.block, at["th_x"], self.phase, verb))
        return key

    def held(self, key):
        content = self.memory.get(key, Bag() if key[0].space == "local" and key[0].reduce else None)
        if content is None:
            raise Fault("unwritten")
        return content

    def read(self, named, at, bound=None):
        array = named.array
        if isinstance(array, Buffer) and array.space != "input":
            return self.held(self.key(named, at, "read"))
        value = self.computation.parameters[array.number] if isinstance(array, Buffer) else array
        return self.meaning.at(value, function(named.index)(at), bound, named.part)

    def shuffle(self, step, common, active):
        for warp, count in Counter(t // self.warp for t in active).items():
            if count < min(self.warp, self.count - warp * self.warp):
                raise Fault("divergent shuffle")
        keys = {t: self.key(step.cell, {**common, "th_x": t}, "shuffle") for t in active}
        offers = {t: self.held(key) for t, key in keys.items()}
        for t, key in keys.items():
            (lane,) = function((step.lane,))({**common, "th_x": t})
            got = offers.get(t - t % self.warp + lane, GARBAGE) if 0 <= lane < self.warp else GARBAGE
            self.memory[key] = combined(offers[t], got) if step.combine else got

    def binding(self, value, cell, at):
        def lookup(index, part):
            content = self.read(cell, {**at, **{f"wanted{d}": i for d, i in enumerate(index)}})
            return self.meaning.total(value, as_bag(content), part) if cell.array.reduce else content

        return lookup

    def transfer(self, step, at):
        for v, start in step.runtime.items():
            at[v.name] = min(max(self.read(start, at), v.lo), v.hi)
        if not holds(step.guards, at):
            return
        bound, dest = {value: self.binding(value, cell, at) for value, cell in step.bindings.items()}, step.dest.array
        if dest.reduce and not isinstance(step.source.array, Buffer):
            index, reduce = function(step.source.index)(at), dest.reduce
            values = (step.source.array, *reduce.operands[1 : len(reduce.operands) // 2])
            content = Bag([self.meaning.term(*(self.meaning.at(value, index, bound) for value in values))])
        else:
            content = self.read(step.source, at, bound)
            content = Bag([self.meaning.term(content)]) if dest.reduce and not isinstance(content, Bag) else content
        key = self.key(step.dest, at, "write")
        if dest.space == "output":
            self.stores.append((dest.number, key[1], type(step), content))
        else:
            self.memory[key] = combined(self.held(key), content) if isinstance(step, Accumulate) else content


def as_bag(content):
    return content if isinstance(content, Bag) else Bag([content])


def combined(a, b):
    return Bag([GARBAGE]) if GARBAGE in (a, b) or len(a) + len(b) > 10_000 else Bag(as_bag(a) + as_bag(b))


def names(formulas):
    return {symbol.name for e in formulas for symbol in symbols(e)}


@cache
def symbols(e):
    return frozenset([e] if e.is_Symbol else [symbol for argument in e.args for symbol in symbols(argument)])


def own_variables(step, bound):
    formulas = [guard.expr for guard in step.guards]
    if isinstance(step, Shuffle):
        formulas += [step.lane, *step.cell.index]
    elif not isinstance(step, Barrier):
        named = (step.dest, step.source, *step.bindings.values(), *step.runtime.values())
        formulas += [e for one in named for e in one.index]
    found = {v for e in formulas for v in symbols(e) if v.name not in bound and not v.name.startswith("wanted")}
    return sorted(found, key=lambda v: (len(v.name), v.name))


def expected(meaning, computation):
    """Yield the stores that a fusion has to make. A scatter here adds rows, and a parameter is updated in place."""
    root = computation.root
    leaves = (
        [(value, 0) for value in root.operands]
        if root.opcode == "tuple"
        else [(root, n) for n in range(len(root.shape.leaves))]
    )
    for number, (value, part) in enumerate(leaves):
        shape = value.shape.leaves[part]
        if value.opcode == "scatter":
            array, starts, updates = value.operands
            if array.opcode != "parameter":
                yield from ((number, flat(shape, i), Move, meaning.at(array, i)) for i in indices(shape.dims))
            for row, column in indices(updates.shape.dims):
                if 0 <= (start := meaning.at(starts, (row, 0))) < shape.dims[0]:
                    yield number, flat(shape, (start, column)), Accumulate, meaning.at(updates, (row, column))
        elif value.opcode == "dynamic-update-slice" and value.operands[0].opcode == "parameter":
            update = value.operands[1]
            start = meaning.start(value.operands[2:], shape, update.shape, None)
            for i in indices(update.shape.dims):
                yield number, flat(shape, [a + b for a, b in zip(i, start, strict=True)]), Move, meaning.at(update, i)
        else:
            yield from ((number, flat(shape, i), Move, meaning.at(value, i, part=part)) for i in indices(shape.dims))


def fault(schedules):
    """Return what is wrong with a fusion's kernels, or None."""
    computation = schedules[0].computation
    has_starts = any(parameter.name.startswith("start") for parameter in computation.parameters)
    for seed in range(60 if has_starts else 1):
        meaning = Meaning(seed)
        machine = Machine(meaning, computation)
        try:
            for schedule in schedules:
                machine.launch(schedule)
        except Fault as found:
            return str(found)
        if Counter(machine.stores) != Counter(expected(meaning, computation)):
            return "wrong stores"
    return None
