"""Seeded random programs in the toy language."""

import random

from tests.frontend.toy import COMPARISONS, Program

FULL = 2**32 - 1
GLOBAL = ("add", "tid", ("multiply", "bid", 40))


def computing(seed):
    """Return a program with no fault, whose threads branch, loop and leave early on formulas and on data."""
    r = random.Random(seed)
    data = r.choice([0, 0.1, 0.3])

    def expression(depth):
        if r.random() < data and depth:
            return "load", "x", ("modulo", expression(depth - 1), 64)
        if not depth or r.random() < 0.2:
            return r.choice(["tid", "tid", "bid", *"abcij", r.randint(-3, 9), r.choice([1, 2, 31, -32, 2**31 - 1])])
        x, y = expression(depth - 1), expression(depth - 1)
        divisor = r.choice([r.choice([2, 3, 8, -5]), ("add", ("and", y, 7), 1)])
        return r.choice(
            [
                *[(r.choice(["add", "add", "subtract", "multiply", "minimum", "maximum", "and", "or", "xor"]), x, y)]
                * 4,
                (r.choice(["divide", "remainder", "floor-divide", "modulo"]), x, divisor),
                ("unsigned", r.choice(["divide", "remainder", "minimum", "<", ">="]), x, divisor),
                (r.choice(["shift-left", "shift-right"]), x, r.choice([1, 3, 30, ("and", y, 7)])),
                ("cast", r.choice(["s8", "u8", "u16"]), x),
                ("?", condition(depth - 1), x, y),
            ]
        )

    def condition(depth):
        if depth and r.random() < 0.3:
            return r.choice(["&&", "||"]), condition(depth - 1), condition(depth - 1)
        return r.choice(list(COMPARISONS)), expression(depth), expression(r.randint(0, depth))

    def loop(depth, counters, jumps):
        n, inner = counters[0], block(depth - 1, counters[1:], [*jumps, ("break",), ("continue",)])
        small = ("and", expression(1), 15)
        start, test, step = r.choice(
            [
                (0, ("<", n, r.choice([0, 1, 3, 70])), ("add", n, 1)),
                ("tid", ("<", n, r.choice([30, 100])), ("add", n, 40)),
                (small, ("&&", ("<=", n, "tid"), (">", n, 2)), ("add", n, 3)),
                (small, (">=", n, 0), ("subtract", n, 2)),
                (small, ("unsigned", "<", n, 20), ("subtract", n, 1)),
                (small, ("!=", n, 16), ("add", n, 1)),
                (8, (">", n, 0), ("shift-right", n, 1)),
                (1, ("<=", n, "tid"), ("multiply", n, 2)),
            ]
        )
        is_do = r.random() < 0.15 and test[0] != "!="
        return [("=", n, start), ("loop", test, inner, [("=", n, step)], not is_do)]

    def block(depth, counters, jumps):
        found = []
        for _ in range(r.randint(1, 3)):
            kind, name = r.random() if depth else r.random() * 0.5, r.choice("abc")
            if kind < 0.2:
                found.append(("=", name, expression(2)))
            elif kind < 0.35:
                found.append(("=", name, ("add", name, r.choice([1, 3, "tid", expression(1)]))))
            elif kind < 0.42:
                found.append(("store", "y", GLOBAL, ("add", ("load", "y", GLOBAL), expression(1))))
            elif kind < 0.5:
                found.append(("if", condition(1), [r.choice(jumps)], []))
            elif kind < 0.7:
                arms = [block(depth - 1, counters, jumps) + [r.choice(jumps)] * (r.random() < 0.2) for _ in range(2)]
                found.append(("if", condition(1), arms[0], arms[1] * r.randint(0, 1)))
            elif kind < 0.78:
                inner = block(depth - 1, counters, [("return", expression(1))] * 3 + [("exit",)])
                found.append(("=", name, ("call", inner, expression(1))))
            else:
                found += loop(depth, counters, jumps)
        return found

    total = ("load", "y", GLOBAL)
    for name in "abcijk":
        total = ("add", ("multiply", total, 31), name)
    return Program([*block(3, "ijk", [("exit",)]), ("store", "y", GLOBAL, total)], 2, 40, {"x": 64, "y": 80})


def pipelined(seed):
    """Return a loop that passes cells between threads through a ring of buffers, with barriers here and there."""
    r = random.Random(seed)
    threads, stages, trips = r.choice([2, 40]), r.choice([1, 2, 2, 3]), r.choice([2, 5, "bid", ("add", "bid", 1)])

    def cell(ahead, thread):
        return "add", ("multiply", ("modulo", ("add", "i", ahead), stages), threads), thread

    def read():
        thread = r.choice(["tid", ("xor", "tid", 1), ("subtract", threads - 1, "tid")])
        return "=", "a", ("add", "a", ("load", "s", cell(r.choice([0, 0, 1]), thread)))

    def write(ahead):
        return "store", "s", cell(ahead, "tid"), "a"

    def barrier():
        wait = r.choice([tuple(["barrier"])] * 4 + [("syncwarp", FULL)])  # noqa: C409
        return (
            ("if", r.choice([(">", "i", 0), ("<", "i", 4), ("<", "bid", 2)]), [wait], []) if r.random() < 0.2 else wait
        )

    def mixed(*actions):
        return [s for action in actions for s in [action] * (r.random() < 0.9) + [barrier()] * (r.random() < 0.7)]

    body = mixed(*r.sample([read(), write(r.randint(0, 1))], 2))
    loop = "loop", ("<", "i", trips), body[r.random() < 0.1 :], [("=", "i", ("add", "i", 1))], True
    statements = [*mixed(write(0), write(1)), loop, *mixed(r.choice([read(), write(0)]))]
    return Program(statements, 3, threads, {"x": 1, "y": 1, "s": stages * threads})


def communicating(seed):
    """Return a program whose threads share memory, rightly or not. No address or branch depends on data."""
    r = random.Random(seed)
    threads, blocks = r.choice([4, 32, 40, 64]), r.choice([1, 2, 3, 5])
    own, warp_level = ("add", "tid", ("multiply", "bid", threads)), r.random() < 0.4
    n = threads * blocks - r.choice([0, 0, 3])

    def index(array):
        if array == "l":
            return r.choice([0, 1, "i", ("modulo", "tid", 2), ("modulo", "bid", 2)])
        near = r.choice([("xor", "tid", 1), ("modulo", ("add", "tid", r.choice([1, 2, "i", "bid"])), threads), 0])
        near = r.choice([near, near, near, ("subtract", threads - 1, "tid"), ("add", "tid", "i"), ("divide", "tid", 2)])
        if array == "s":
            return r.choice(["tid", near])
        return r.choice([own] * 8 + [("add", near, ("multiply", "bid", threads)), "bid", ("add", own, 1)])

    def condition():
        return r.choice(
            [
                ("<", own, n),
                ("<", "tid", r.choice([1, 2, 16, 32])),
                ("==", ("modulo", "tid", 2), 0),
                (r.choice(["<", "==", ">"]), "bid", r.choice([0, 1, 3])),
                ("==", "i", 0),
                (">", "tid", "i"),
            ]
        )

    def block(depth):
        found = []
        for _ in range(r.randint(1, 3)):
            kind, array = r.random() if depth else r.random() * 0.7, r.choice("sssssyyxl")
            if kind < 0.2:
                found.append(("=", "a", ("add", "a", ("load", array, index(array)))))
            elif kind < 0.36:
                found.append(("store", array, index(array), ("add", "a", "tid")))
            elif kind < 0.4:
                found.append(("=", "c", ("atomic", array if array != "l" else "s", index("s"), 1)))
            elif kind < 0.55 and warp_level:
                mask = r.choice([FULL, FULL, FULL, 3, 0xFFFF])
                shuffle = ("shuffle", r.choice(["index", "up", "down", "xor"]), mask, "a", r.choice([1, 2, 16]))
                action = r.choice([("syncwarp", mask)] * 3 + [("=", "a", shuffle), ("=", "a", ("ballot", mask, "a"))])
                named = ("<", ("modulo", "tid", 32), mask.bit_count())
                found.append(("if", named, [action], []) if r.random() < 0.9 else action)
            elif kind < 0.68:
                found.append(tuple(["barrier"]))  # noqa: C409 Each must be an object of its own.
            elif kind < 0.7:
                found.append(("if", (">=", own, n), [("exit",)], []))
            elif kind < 0.88:
                found.append(("if", condition(), block(depth - 1), []))
            elif depth == 2:
                start, stop, step = r.choice([(0, 2, 1), (0, 3, 1), ("tid", threads + 2, threads), (0, "bid", 1)])
                found += [
                    ("=", "i", start),
                    ("loop", ("<", "i", stop), block(1), [("=", "i", ("add", "i", step))], True),
                ]
                found.append(("=", "i", 0))
        return found

    start = [("store", "s", "tid", "tid"), ("store", "l", 0, 1), ("store", "l", 1, 2), tuple(["barrier"])]  # noqa: C409
    start = [statement for statement in start if r.random() < 0.93]
    end = ("if", ("<", own, n), [("store", "y", own, "a")], [])
    return Program([*start, *block(2), *block(2), end], blocks, threads, {"x": n + 3, "y": n + 3, "s": threads, "l": 2})
