"""Parallel scans, for a cumulative operation that is written as a scan or as a reduce-window as long as its array.

On NVIDIA's GPUs the tuned policy gives it to the scan emitter. Elsewhere it is rewritten as operations that loops run.
"""

from __future__ import annotations

from xlaviz.analysis.passes.algebra import splat
from xlaviz.analysis.passes.estimates import is_fusible, is_generated
from xlaviz.analysis.passes.fusing import fused_computation, with_fusions
from xlaviz.analysis.passes.naming import with_unique_names
from xlaviz.analysis.passes.reduces import apply_reducer, init_may_repeat, map_each_result
from xlaviz.analysis.reducers import identity
from xlaviz.analysis.reordering import depends_on_order
from xlaviz.analysis.scans import Scan, as_scan, cumulative_window
from xlaviz.hlo import build
from xlaviz.hlo.module import Computation, Instruction, PadDim
from xlaviz.hlo.ops import kind

BLOCK = 16
"""The longest scan that is left as one reduce-window, as in XLA."""
MAX_FUSED = 32
"""The most operations that join a scan's fusion, whose kernels have a copy of them for each element of a thread."""


def cumulative(i: Instruction) -> list[Instruction] | None:
    """Return the running totals and the last of them, if a scan's body is just a sum, a product or the like."""
    body, (axis,) = i["to_apply"], i["dimensions"]
    if len(i.operands) != 2 or i["num_carries"] != 1 or not i.get("is_associative") or body.root.opcode != "tuple":
        return None
    (x, init), total = i.operands, body.root.operands[0]
    if body.root.operands != (total, total) or set(total.operands) != set(body.parameters) or not x.shape.size:
        return None
    if total.dtype.kind == "other" or (neutral := identity(total.opcode, x.dtype)) is None:
        return None
    is_neutral = splat(init) == neutral
    start = build.constant(x.dtype, splat(init) if is_neutral else neutral)
    reducer = build.binary_reducer(total.opcode, x.dtype)
    window = cumulative_window(x, axis, i["is_reverse"])
    totals = build.named_like(
        build.op("reduce-window", x.shape.row_major(), x, start, window=window, to_apply=with_unique_names(reducer)), i
    )
    if not is_neutral:
        totals = apply_reducer(reducer, build.broadcast(init, x.shape.dims, build.others(x.shape.rank, [axis])), totals)
    end = 0 if i["is_reverse"] else x.shape.dims[axis] - 1
    return [totals, build.reshape(build.slice_along(totals, axis, end, end + 1), init.shape.dims)]


def blocked_scan(like: Instruction, x: Instruction, dimension: int) -> Instruction:
    """Scan each block, scan the blocks' totals, and combine each block with the total of those before it."""
    init, dims = like.operands[1], x.shape.dims
    n = dims[dimension]
    if n <= BLOCK:
        return build.with_attributes(
            like.replace(shape=x.shape, operands=(x, init)), window=cumulative_window(x, dimension)
        )
    padded = build.pad_end(x, init, dimension, -n % BLOCK)
    outer = (*dims[:dimension], padded.shape.dims[dimension] // BLOCK, *dims[dimension + 1 :])
    blocked = (*outer[: dimension + 1], BLOCK, *outer[dimension + 1 :])
    within = blocked_scan(like, build.reshape(padded, blocked), dimension + 1)
    totals = blocked_scan(
        like, build.reshape(build.slice_along(within, dimension + 1, BLOCK - 1, BLOCK), outer), dimension
    )
    shift = tuple(PadDim(1, -1) if d == dimension else PadDim(0, 0) for d in range(len(dims)))
    before = build.op("pad", totals.shape, totals, init, padding=shift)
    spread = build.broadcast(before, blocked, build.others(len(blocked), [dimension + 1]))
    whole = apply_reducer(like["to_apply"], spread, within)
    return build.slice_along(build.reshape(whole, padded.shape.dims), dimension, 0, n)


def hillis_steele_scan(i: Instruction, dimension: int, backwards: bool) -> list[Instruction]:
    """Scan in log2(n) steps, each of which combines elements twice as far apart as the last.

    Unlike a blocked scan it needs no identity, so it suits any reducer. The init values are combined once, at the end.
    """
    totals, dims = list(i.inputs), i.inputs[0].shape.dims
    n = dims[dimension]

    def part(start: int, stop: int) -> list[Instruction]:
        return [build.slice_along(x, dimension, start, stop) for x in totals]

    for step in range((n - 1).bit_length()):
        distance = 2**step
        combined = map_each_result(i["to_apply"], [*part(0, n - distance), *part(distance, n)])
        pieces = (combined, part(n - distance, n)) if backwards else (part(0, distance), combined)
        totals = [build.concatenate(pair, dimension) for pair in zip(*pieces, strict=True)]
    return map_each_result(i["to_apply"], [*(build.broadcast(init, dims) for init in i.inits), *totals])


def parallel_scan(i: Instruction) -> Instruction:
    """Return a long cumulative reduce-window as a parallel scan, and any other instruction unchanged."""
    if not (scan := long_scan(i)):
        return i
    if i.shape.is_tuple or not init_may_repeat(i) or depends_on_order(i):
        return build.pack(hillis_steele_scan(i, scan.axis, scan.is_reverse))
    x = i.operands[0]
    if not scan.is_reverse:
        return blocked_scan(i, x, scan.axis)
    totals = blocked_scan(i, build.op("reverse", x.shape, x, dimensions=(scan.axis,)), scan.axis)
    return build.op("reverse", x.shape, totals, dimensions=(scan.axis,))


def long_scan(i: Instruction) -> Scan | None:
    scan = as_scan(i)
    return scan if scan and scan.sizes[2] > BLOCK else None


def fuse_scans(computation: Computation, names: build.Names) -> Computation:
    """Give each long scan of real numbers its own fusion, with the elementwise work that only it needs or feeds."""
    users, order = computation.users, {instruction: n for n, instruction in enumerate(computation.instructions)}
    found: dict[Instruction, tuple[Computation, list[Instruction]]] = {}
    taken: set[Instruction] = set()
    for hero in computation.instructions:
        if not (long_scan(hero) and hero.operands[0].shape.size and _is_real(hero)):
            continue
        members = [hero]
        while members[-1] is not computation.root and len(users[members[-1]]) == 1 and len(members) < MAX_FUSED:
            (user,) = users[members[-1]]
            if user in taken or not _keeps_elements(user) or user.shape.size != members[-1].shape.size:
                break
            members.append(user)
        root, inside = members[-1], set(members)
        for member in members:
            for x in member.operands:
                is_private = x is not computation.root and x not in taken and inside.issuperset(users[x])
                is_free = is_generated(x) or (x.opcode == "broadcast" and _is_real(x))
                if x not in inside and (is_free or (is_private and _keeps_elements(x) and len(members) < MAX_FUSED)):
                    members.append(x)
                    inside.add(x)
        taken |= inside
        found[root] = fused_computation([root], members, order)
    return with_fusions(computation, found, "scan_fusion", "reduce-window", names)


def _is_real(i: Instruction) -> bool:
    leaves = (leaf for x in (i, *i.operands) for leaf in x.shape.leaves)
    return all(leaf.dtype.kind != "complex" and leaf.dtype.bits >= 8 for leaf in leaves)


def _keeps_elements(i: Instruction) -> bool:
    is_simple = (kind(i) == "elementwise" and not i.callees) or i.opcode == "bitcast"
    return is_simple and is_fusible(i) and _is_real(i)
