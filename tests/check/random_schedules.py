"""Seeded schedules, written from nothing with `Draft`: right ones, ones with a slip or two, and arbitrary ones."""

import math
import random
from collections import Counter
from dataclasses import replace
from typing import NamedTuple

from tests.check.random_fusions import FUSIONS, compiled
from xlaviz.indexing.expr import Var, variables
from xlaviz.indexing.index import Index, as_expr
from xlaviz.schedule import Accumulate, Barrier, Draft, Loop, Move, Shuffle, cdiv, loop, ravel, repeat, unravel
from xlaviz.schedule.draft import as_steps
from xlaviz.schedule.steps import elements, wanted


class Case(NamedTuple):
    fusion: tuple[str, str]
    program: object
    family: str
    slips: tuple[str, ...]
    schedules: tuple


def generate(seed):
    """Return the kernels of one fusion. `schedule` refuses a few as malformed, with an `xv.Error`."""
    rng = random.Random(seed)
    kind, family = rng.choices(list(FAMILIES), FAMILIES.values())[0]
    fusion, target = rng.choice(FUSIONS[kind]), rng.choice(["h100", "h100", "warp of 4", "warp of 4", "mi300", "cpu"])
    program = compiled(*fusion, target, kind == "update" and rng.random() < 0.7)
    writer = Writer(rng, program.kernels[0])
    kernels = [(draft, as_steps(steps)) for draft, steps in getattr(writer, family)()]
    slips = []
    for _ in range(0 if family == "arbitrary" else rng.choice([0, 0, 0, 1, 1, 1, 2])):
        draft, steps = kernels[n := rng.randrange(len(kernels))]
        name, steps = slip(rng, draft, steps)
        kernels[n] = draft, steps
        slips.append(name)
    vector_size = rng.choice([1, 2, 4, 4, 8, 16])
    schedules = tuple(draft.schedule(*steps, vector_size=vector_size) for draft, steps in kernels)
    return Case(fusion, program, family, tuple(slips), schedules)


FAMILIES = {
    ("map", "direct"): 2,
    ("map", "staged"): 3,
    ("map", "tiled"): 2,
    ("map", "shuffled"): 1,
    ("map", "overwritten"): 3,
    ("map", "arbitrary"): 3,
    ("reduction", "direct"): 0.3,
    ("reduction", "cooperative"): 5,
    ("reduction", "overwritten_sums"): 2,
    ("reduction", "atomic"): 1,
    ("reduction", "arbitrary"): 2,
    ("update", "direct"): 0.5,
    ("update", "updating"): 3,
    ("update", "arbitrary"): 0.5,
}
"""Each method of `Writer` that writes kernels, with the kind of fusion that it takes and its weight."""


def at(array, position, dims):
    return array[unravel(position, dims)]


class Writer:
    """Each family's method returns a list of drafts with their steps, which are meant to be right."""

    def __init__(self, rng, kernel):
        self.rng, self.kernel, self.device = rng, kernel, kernel.device
        self.computation = kernel.schedule.computation
        self.names = (f"s{n}" for n in range(1000))

    def chance(self, p):
        return self.rng.random() < p

    def draft(self, threads=None, blocks=None):
        threads = threads or self.rng.choice([1, 2, 3, 4, 4, 6, 8, 8, 16, 40])
        blocks = blocks or self.rng.choice([1, 1, 2, 3, 6])
        return Draft(self.kernel, threads=min(threads, self.device.threads_per_block), blocks=blocks)

    def loop(self, count):
        return loop(next(self.names), count)

    def buffer(self, d, space, *dims, dtype=None):
        made = (d.local if space == "local" else d.shared)(*dims, dtype=dtype and dtype.name)
        return replace(made, name=made.name.replace("shared", space), space=space)

    def permutation(self, n):
        """Return a bijection of 0..n-1 that takes numbers and formulas alike."""
        k = self.rng.randrange(n)
        choices = [lambda i: i] * 4 + [lambda i: n - 1 - i, lambda i: (i + k) % n]
        choices += [lambda i: i * k % n] * (math.gcd(k, n) == 1) + [lambda i: i ^ k] * (n & (n - 1) == 0)
        return self.rng.choice(choices)

    def cover(self, size, *workers):
        """Share 0..size-1 among workers, each a formula with its range. Return the position, its loops and guards."""
        each = cdiv(size, math.prod(n for _, n in workers))
        inner = min(each, self.rng.choice([1, 2, 3, 4, 4, 8]))
        loops = [(self.loop(n), n) for n in (cdiv(each, inner), inner) if n > 1]
        digits = [*loops[:-1], *workers, *loops[-1:]]
        if self.chance(0.4):
            self.rng.shuffle(digits)
        position = ravel([i for i, _ in digits], [n for _, n in digits])
        guards = [position < size] * (math.prod(n for _, n in digits) > size)
        return self.permutation(size)(position), [s for s, _ in loops], guards

    def nest(self, loops, steps, guards):
        """Put steps in loops of their own, in one shared loop, or in a nest of them."""
        form = self.rng.randrange(3)
        if form == 0:
            return [replace(step, guards=(*step.guards, *guards)) for step in steps]
        if form == 1 or not loops:
            return [repeat(loops, steps, guards)]
        return [repeat(loops[:1], self.nest(loops[1:], steps, guards))]

    def everyone(self, d):
        return (d.block, d.launch.blocks), (d.thread, d.launch.threads)

    def results(self, d):
        root = self.computation.root
        values = root.operands if root.opcode == "tuple" else [root]
        return [(out, d[value.name]) for out, value in zip(d.outputs, values, strict=True)]

    def store_all(self, d, bindings=None):
        steps = []
        for out, value in self.results(d):
            size, dims = out.shape.size, out.shape.dims
            i, loops, guards = self.cover(size, *self.everyone(d))
            split = self.rng.randrange(size)
            parts = self.rng.choice([[()], [()], [(i < split,), (i >= split,)], [((i % 2).equals(n),) for n in (1, 0)]])
            moves = [Move(at(out, i, dims), at(value, i, dims), part, bindings or {}) for part in parts]
            steps += self.nest(loops, moves, guards)
        return steps

    def direct(self):
        return [(d := self.draft(), self.store_all(d))]

    def staged(self):
        """Keep the whole of some value in a buffer, and compute the results from there."""
        value = self.rng.choice([i for i in self.computation.instructions if not i.shape.is_tuple and i.shape.dims])
        size, dims = value.shape.size, value.shape.dims
        first, space = self.draft(), self.rng.choice(["shared", "shared", "local", "scratch"])
        cells, place = self.buffer(first, space, size, dtype=value.dtype), self.permutation(size)
        i, loops, guards = self.cover(size, *self.everyone(first)[{"scratch": 0, "shared": 1, "local": 2}[space] :])
        fill = self.nest(loops, [Move(cells[place(i)], at(first[value.name], i, dims))], guards)
        bindings = {value: cells[place(ravel(wanted(value), dims))]}
        if space == "scratch":
            return [(first, fill), (second := self.draft(), self.store_all(second, bindings))]
        return [(first, [*fill, *[Barrier()] * (space == "shared"), *self.store_all(first, bindings)])]

    def tiled(self):
        """Pass the results through a shared tile, which is used again, or through two that take turns."""
        d, steps = self.draft(), []
        for out, value in self.results(d):
            rows, columns, copies = (self.rng.choice(some) for some in ([1, 2, 3], [2, 4], [1, 1, 2]))
            size, dims, area = out.shape.size, out.shape.dims, rows * columns
            tile = self.buffer(d, "shared", copies, rows, columns + self.rng.randrange(2), dtype=out.shape.dtype)
            count = cdiv(size, area * d.launch.blocks)
            s = self.loop(count)
            origin = self.rng.choice([s * d.launch.blocks + d.block, d.block * count + s]) * area
            halves = []
            for is_load in (True, False):
                i, loops, guards = self.cover(area, self.everyone(d)[1])
                cell, i = tile[s % copies, i // columns % rows, i % columns], origin + i
                move = Move(cell, at(value, i, dims)) if is_load else Move(at(out, i, dims), cell)
                halves.append([repeat(loops, [move], [*guards, i < size])])
            body, fence = [*halves[0], Barrier(), *halves[1]], [Barrier()] * (copies == 1)
            steps.append(repeat([s], self.rng.choice([body + fence, fence + body])))
        return [(d, steps)]

    def shuffled(self):
        """Each thread computes a result, and a neighbour stores it."""
        d, steps = self.draft(self.rng.choice([2, 4, 8])), []
        threads, warp = d.launch.threads, self.device.warp
        other = d.thread ^ self.rng.randrange(min(threads, warp))
        for out, value in self.results(d):
            size, dims = out.shape.size, out.shape.dims
            s = self.loop(count := cdiv(size, threads * d.launch.blocks))
            cell = self.buffer(d, "local", count, dtype=out.shape.dtype)[self.rng.choice([s, 0])]
            mine, theirs = ((s * d.launch.blocks + d.block) * threads + t for t in (d.thread, other))
            # An idle thread computes the last element, an element past the end, or nothing.
            i, guards = self.rng.choice([(mine.min(size - 1), ()), (mine % size, ()), (mine, (mine < size,))])
            body = [Move(cell, at(value, i, dims), guards), Shuffle(cell, other % warp, combine=False)]
            steps.append(repeat([s], [*body, Move(at(out, theirs, dims), cell, (theirs < size,))]))
        return [(d, steps)]

    def formula(self, n):
        """Return a function into 0..n-1, which may well take a value twice."""
        a, b = self.rng.choice([1, 1, 1, 2, 3]), self.rng.randrange(n)
        choices = [lambda s: (a * s + b) % n, lambda s: (a * s + b) % n, lambda s: s % n, lambda s: s // 2 % n]
        return self.rng.choice([*choices, lambda s: s * 0 + b, lambda s: (b - s) % n, lambda s: s * s % n])

    def own_cells(self, d, count, dtype=None):
        """Return a function that names some cells which belong to one thread."""
        space = self.rng.choice(["local", "local", "shared"] + ["scratch"] * (dtype is not None))
        owners = self.everyone(d)[{"scratch": 0, "shared": 1, "local": 2}[space] :]
        cells = self.buffer(d, space, *(n for _, n in owners), count, dtype=dtype)
        return lambda i: cells[(*(owner for owner, _ in owners), i)]

    def churn(self, cell, held, source, width, kinds):
        """Return loops whose iterations overwrite each other's cells. `held` follows which sources are in each cell."""
        steps = []
        for _ in range(self.rng.randint(1, 2)):
            s, plan = self.loop(count := self.rng.choice([2, 3, 4, 4, 8])), []
            for _ in range(self.rng.randint(1, 3)):
                kind, is_copy = self.rng.choice(kinds), self.chance(0.35)
                lo, hi = (0, count - 1) if self.chance(0.6) else sorted(self.rng.choices(range(count), k=2))
                plan.append(
                    (kind, is_copy, self.formula(len(held)), self.formula(len(held) if is_copy else width), lo, hi)
                )
            for k in range(count):
                for kind, is_copy, to, of, lo, hi in plan:
                    if lo <= k <= hi:
                        brought = held[of(k)] if is_copy else Counter([of(k)])
                        held[to(k)] = brought + held[to(k)] if kind is Accumulate else brought
            body = [
                kind(cell(to(s)), (cell if is_copy else source)(of(s)), (s.within(lo, hi),))
                for kind, is_copy, to, of, lo, hi in plan
            ]
            steps.append(repeat([s], body))
        return steps

    def overwritten(self):
        """Each thread churns its results through a few cells, and stores from there those that are left."""
        (out, _), *_ = self.results(self.draft())
        width = self.rng.choice([n for n in range(1, 9) if out.shape.size % n == 0][-3:])
        threads = self.rng.choice([n for n in range(1, 9) if out.shape.size // width % n == 0])
        threads = min(threads, self.device.threads_per_block)
        d, steps = self.draft(threads, out.shape.size // width // threads), []
        first = (d.block * threads + d.thread) * width
        for out, value in self.results(d):
            count, dims = self.rng.choice([1, 2, 4, 5]), out.shape.dims
            cell, held = self.own_cells(d, count, out.shape.dtype), [Counter([k % width]) for k in range(count)]

            def source(k, value=value, dims=dims):
                return at(value, first + k, dims)

            steps.append(Move(cell(s := self.loop(count)), source(s % width)))
            steps += self.churn(cell, held, source, width, [Move])
            for k in range(width):
                kept = [cell(n) for n in range(count) if held[n] == Counter([k])]
                steps.append(Move(at(out, first + k, dims), self.rng.choice(kept or [source(k)])))
        return [(d, steps)]

    def rows(self):
        """Return the number of rows of the reduce, their length, and a function that names an element of one."""
        reduce = self.computation["sum"]
        v, (r, c) = self.draft()["v"], reduce.operands[0].shape.dims
        return {
            (1,): (r, c, lambda row, k: v[row, k]),
            (0,): (c, r, lambda row, k: v[k, row]),
            (0, 1): (1, r * c, lambda row, k: at(v, k, (r, c))),
        }[tuple(reduce["dimensions"])]

    def finish(self, d, row, cell, guards=()):
        ((out, value),) = self.results(d)
        return Move(
            at(out, row, out.shape.dims), at(value, row, out.shape.dims), guards, {self.computation["sum"]: cell}
        )

    def overwritten_sums(self):
        """Each thread churns partial results of its row, takes one that counts nothing twice, and completes it."""
        rows, length, source = self.rows()
        threads = min(self.rng.choice([1, rows]), self.device.threads_per_block)
        d, count = self.draft(threads, rows // threads), self.rng.choice([1, 2, 3, 4])
        row, cell, total = d.block * threads + d.thread, self.own_cells(d, count), d.local(1)[0]
        held = [Counter([k % length]) for k in range(count)]
        steps = [Move(cell(s := self.loop(count)), source(row, s % length))]
        steps += self.churn(cell, held, lambda k: source(row, k), length, [Move, Accumulate, Accumulate])
        steps += [Move(total, d["z"][()])] * self.chance(0.3)
        counted = Counter()
        for n in sorted(range(count), key=lambda n: -len(held[n])):
            if max((counted + held[n]).values()) == 1:
                counted += held[n]
                steps.append(Accumulate(total, cell(n)))
        for lo in (k for k in range(length) if k not in counted and (k == 0 or k - 1 in counted)):
            stop = min([length, *(k for k in counted if k > lo)])
            steps.append(Accumulate(total, source(row, lo + self.loop(stop - lo))))
        return [(d, [*steps, self.finish(d, row, total)])]

    def cooperative(self):
        """A group of threads reduces a row, or a piece of one that goes through scratch to a second kernel."""
        rows, length, source = self.rows()
        method = self.rng.choice(["down", "butterfly", "tree", "serial"])
        group = min(self.rng.choice([1, 2, 4, 4, 8]), self.device.threads_per_block)
        group = min(group, self.device.warp) if method in ("down", "butterfly") else group
        groups = min(self.rng.choice([1, 1, 2, 3]), self.device.threads_per_block)
        pieces, blocks = self.rng.choice([1, 1, 1, 2, 3]), self.rng.choice([1, 2, cdiv(rows, groups)])
        d = self.draft(group * groups, blocks * pieces)
        t, lane, piece = d.thread, d.thread % group, d.block % pieces
        row, row_loops, exists = self.cover(rows, (d.block // pieces, blocks), (t // group, groups))
        slots = [max(variables(s.expr)).extent for s in row_loops]
        fields = self.rng.choice([1, 1, 2, 4])
        partial = d.local(*slots, fields)
        own, (k, loops, guards) = partial[(*row_loops, 0)], self.cover(length, (piece, pieces), (lane, group))
        if self.chance(0.15):  # Right only if counting an element again is harmless.
            k, guards = k.max(0).min(length - 1), []
        field = loops[-1] % fields if loops else 0
        body = [repeat(loops, [Accumulate(partial[(*row_loops, field)], source(row, k))], [*guards, *exists])]
        body += [Accumulate(own, partial[(*row_loops, 1 + self.loop(fields - 1))])] if fields > 1 else []
        gaps, warp_lane = [group >> n for n in range(1, group.bit_length())], t % self.device.warp
        if method in ("down", "butterfly"):
            body += [Shuffle(own, warp_lane + gap if method == "down" else warp_lane ^ gap) for gap in gaps]
        else:
            cells = d.shared(group * groups)
            clear = [Move(cells[t], d["z"][()]), Accumulate(cells[t], own)]
            body += [*(clear if self.chance(0.2) else [Move(cells[t], own)]), Barrier()]
            if method == "tree":
                for gap in gaps:
                    body += [Accumulate(cells[t], cells[t + gap], (lane < gap,)), Barrier()]
                own = cells[t]
            elif group > 1:
                body += [Accumulate(own, cells[t + 1 + self.loop(group - 1)], (lane.equals(0),)), Barrier()]
        writer = (lane.equals(self.rng.randrange(group) if method == "butterfly" else 0), *exists)
        if pieces == 1:
            return [(d, [repeat(row_loops, [*body, self.finish(d, row, own, writer)])])]
        scratch, second = self.buffer(d, "scratch", rows, pieces), self.draft()
        first = [repeat(row_loops, [*body, Move(scratch[row, piece], own, writer)])]
        (row, loops, guards), total = self.cover(rows, *self.everyone(second)), second.local(1)[0]
        steps = [Move(total, scratch[row, 0]), Accumulate(total, scratch[row, 1 + self.loop(pieces - 1)])]
        return [(d, first), (second, [repeat(loops, [*steps, self.finish(second, row, total)], guards)])]

    def atomic(self):
        """Outputs start as the init value, and take in each element atomically, after a barrier or in a new kernel."""
        if self.computation["sum"].shape.is_tuple:
            return self.cooperative()
        rows, length, source = self.rows()
        first = self.draft(blocks=self.rng.choice([1, 1, 2]))
        second = first if self.chance(0.6) else self.draft()
        out, reducer = first.outputs[0], self.computation["sum"]["to_apply"]
        row, loops, guards = self.cover(rows, *self.everyone(first))
        fill = self.nest(loops, [Move(at(out, row, out.shape.dims), first["z"][()])], guards)
        i, loops, guards = self.cover(rows * length, *self.everyone(second))
        atomic = (self.computation.root.opcode == "reduce" and self.chance(0.5)) or reducer
        add = Accumulate(at(out, i // length, out.shape.dims), source(i // length, i % length), atomic=atomic)
        adds = self.nest(loops, [add], guards)
        return [(first, [*fill, Barrier(), *adds])] if second is first else [(first, fill), (second, adds)]

    def updating(self):
        """Write only the updates. If the fusion cannot run in place, the output is filled first."""
        d, root = self.draft(), self.computation.root
        out, update, kernels = d.outputs[0], d["v"], []
        dims, size = update.instruction.shape.dims, update.instruction.shape.size
        if not self.kernel.code.body.aliases:
            first = self.draft()
            i, loops, guards = self.cover(out.shape.size, *self.everyone(first))
            fill = Move(at(out, i, out.shape.dims), at(first[root.operands[0].name], i, out.shape.dims))
            kernels.append((first, self.nest(loops, [fill], guards)))
        steps, bindings = [], {}
        if self.chance(0.3):
            cells = self.buffer(d, "shared", *dims, dtype=out.shape.dtype)
            i, loops, guards = self.cover(size, self.everyone(d)[1])
            steps = [*self.nest(loops, [Move(at(cells, i, dims), at(update, i, dims))], guards), Barrier()]
            bindings = {update.instruction: cells[wanted(update.instruction)]}
        i, loops, guards = self.cover(size, *self.everyone(d))
        index = unravel(i, dims)
        if root.opcode == "scatter":
            start = Index(Var("rt0", -1, (last := out.shape.size - dims[1]) + 1))
            runtime, atomic = {start: d["at"][index[0], 0]}, self.rng.choice([True, root["to_apply"]])
            step = Accumulate(out[start + index[1]], update[index], (start.within(0, last),), bindings, runtime, atomic)
        else:
            starts = [Index(Var(f"rt{k}", 0, n - dims[k])) for k, n in enumerate(out.shape.dims)]
            runtime = {start: d[operand.name][()] for start, operand in zip(starts, root.operands[2:], strict=True)}
            dest = out[tuple(start + i for start, i in zip(starts, index, strict=True))]
            step = Move(dest, update[index], (), bindings, runtime)
        return [*kernels, (d, [*steps, *self.nest(loops, [step], guards)])]

    def arbitrary(self):
        """Any steps at all, on buffers that are mostly filled first, and are copied to the output at the end."""
        rng, d = self.rng, self.draft(self.rng.choice([1, 1, 1, 2, 4, 6]), self.rng.choice([1, 1, 1, 2]))
        out, names = d.outputs[0], [i.name for i in self.computation.instructions]
        value = d["v"] if "sum" in names or "scatter" in self.computation.root.opcode else self.results(d)[0][1]
        reduce = self.computation["sum"] if "sum" in names else None
        dtype = None if reduce else out.shape.dtype
        buffers = [self.buffer(d, rng.choice(["local", "shared", "shared", "scratch"]), n, dtype=dtype) for n in (4, 6)]
        arrays = [*buffers, *buffers, *([] if reduce else [out])]
        indices = next((d[name] for name in names if name == "at"), None)

        def formula(n, over):
            terms = [rng.choice([1, 1, 1, 2, -1]) * i for i in rng.sample(over, min(len(over), rng.randint(1, 2)))]
            i = sum(terms, Index(as_expr(rng.randrange(n))))
            return rng.choice([i % n] * 8 + [i // 2 % n, i.max(0).min(n - 1), i.max(0).min(n - 1), terms[0]])

        def named(array, over):
            shape = getattr(array, "instruction", array).shape
            return at(array, formula(shape.size, over), shape.dims)

        def step(over, depth):
            guards = (formula(4, over) <= rng.randrange(3),) * self.chance(0.3)
            roll, locals_ = rng.random(), [b for b in buffers if b.space == "local"]
            if roll < (0.5, 0.1, 0)[depth]:
                s = self.loop(rng.choice([2, 3, 4, 4, 8]))
                return repeat([s], [step([*over, s, s], depth + 1) for _ in range(rng.randint(1, 3))], guards)
            if roll > 0.88:
                return Barrier(guards * self.chance(0.3))
            if roll > 0.82 and locals_:
                return Shuffle(named(locals_[0], over), formula(4, over), bool(reduce), guards * self.chance(0.3))
            over, runtime = [*over, *[self.loop(4)] * self.chance(0.2)], {}
            if indices and self.chance(0.3):
                runtime = {(start := Index(Var("rt0", 0, 3))): named(indices, over)}
                over.append(start)
            kind = Accumulate if reduce and self.chance(0.6) else Move
            return kind(named(rng.choice(arrays), over), named(rng.choice([value, *arrays]), over), guards, {}, runtime)

        steps, size = [], value.instruction.shape.size
        for array in dict.fromkeys(arrays):
            owners = self.everyone(d)[{"shared": 1, "local": 2}.get(array.space, 0) :]
            i, loops, guards = self.cover(array.shape.size, *owners)
            move = Move(at(array, i, array.shape.dims), at(value, i % size, value.instruction.shape.dims))
            steps += self.nest(loops, [move], guards) * self.chance(0.93)
        steps += [Barrier(), *(step([d.thread, d.thread + d.block], 0) for _ in range(rng.randint(1, 3))), Barrier()]
        for last in d.outputs[self.chance(0.3) and not reduce :]:
            i, loops, guards = self.cover(last.shape.size, *self.everyone(d))
            cell = at(array := rng.choice(buffers), i % array.shape.size, array.shape.dims)
            steps += self.nest(
                loops, [self.finish(d, i, cell) if reduce else Move(at(last, i, last.shape.dims), cell)], guards
            )
        return [(d, steps)]


def slip(rng, draft, steps):
    """Make one small mistake in one step. Return its name and the new steps."""

    def paths(steps):
        for n, step in enumerate(steps):
            yield (n,)
            yield from ((n, *path) for path in (paths(step.steps) if isinstance(step, Loop) else ()))

    def changed(steps, path):
        n, step = path[0], steps[path[0]]
        if path[1:]:
            name, inner = changed(step.steps, path[1:])
            return name, (*steps[:n], replace(step, steps=inner), *steps[n + 1 :])
        choices = {"drop": (), "repeat": (step, step), **{name: (new,) for name, new in _variants(rng, draft, step)}}
        name = rng.choice([*choices, *["swap"] * (n > 0)])
        if name == "swap":
            return name, (*steps[: n - 1], step, steps[n - 1], *steps[n + 1 :])
        return name, (*steps[:n], *choices[name], *steps[n + 1 :])

    return changed(steps, rng.choice(list(paths(steps)))) if steps else ("nothing", steps)


def _variants(rng, draft, step):
    """Yield each mistake that can be made within a step."""
    t, one = draft.thread, rng.choice([-1, 1])
    extra = rng.choice([t < max(1, draft.launch.threads - 1), (t % 2).equals(0), draft.block.equals(0), t >= 1])
    yield "another guard", replace(step, guards=(*step.guards, extra))
    if step.guards:
        guards = list(step.guards)
        guard = guards.pop(rng.randrange(len(guards)))
        yield "no guard", replace(step, guards=tuple(guards))
        yield "guard off by one", replace(step, guards=(*guards, guard._replace(hi=guard.hi + one)))
    if isinstance(step, Shuffle):
        yield "lane", replace(step, lane=(Index(step.lane) + one).expr)
        yield "no combining", replace(step, combine=False)
    if not isinstance(step, Move | Accumulate):
        return
    over = sorted({v for named in elements(step)[:2] for e in named.index for v in variables(e)}, key=str)

    def moved(named):
        if not named.index:
            return named
        index, d = list(named.index), rng.randrange(len(named.index))
        i, n, v = Index(index[d]), named.array.shape.leaves[named.part].dims[d], Index(rng.choice(over or [t.expr]))
        index[d] = rng.choice(
            [i + one, (i + one) % n, (i + one).max(0).min(n - 1), n - 1 - i, i // 2, i + v, i + v // 2 * n]
        ).expr
        return replace(named, index=tuple(index))

    yield "destination", replace(step, dest=moved(step.dest))
    yield "source", replace(step, source=moved(step.source))
    yield "both indices", replace(step, dest=moved(step.dest), source=moved(step.source))
    if len(step.source.index) == 2:
        (i, j), columns = map(Index, step.source.index), step.source.array.shape.leaves[step.source.part].dims[1]
        index = (i - one).expr, (j + one * columns).expr
        yield "same offset, outside the row", replace(step, source=replace(step.source, index=index))
    if step.source.index:
        *major, i = step.source.index
        size, last = step.source.array.shape.leaves[step.source.part].dims[-1], Index(i)
        index = *major, (last + (last + 1) // size * rng.randint(1, 3)).expr
        yield "last element past the end", replace(step, source=replace(step.source, index=index))
    if step.bindings:
        yield "binding", replace(step, bindings={value: moved(cell) for value, cell in step.bindings.items()})
    if step.runtime:
        yield "start", replace(step, runtime={v: moved(start) for v, start in step.runtime.items()})
    fields = step.dest, step.source, step.guards, step.bindings, step.runtime
    if isinstance(step, Accumulate):
        yield "overwrite", Move(*fields)
    elif step.dest.array.reduce:
        yield "accumulate", Accumulate(*fields)
