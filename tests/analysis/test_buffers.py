import itertools
import random

import pytest

from xlaviz.analysis.assignment import CopyTask, WhileTask
from xlaviz.analysis.buffers import assign
from xlaviz.analysis.packing import ALIGNMENT, Block, pack
from xlaviz.hlo.parser import parse

FUSIONS = """
negate { a = f32[256] parameter(0) \n ROOT b = f32[256] negate(a) }
update {
  a = f32[256] parameter(0)
  u = f32[4] constant({1, 2, 3, 4})
  i = s32[] constant(8)
  ROOT b = f32[256] dynamic-update-slice(a, u, i)
}
"""


def buffers(entry, donated=(), computations=""):
    return assign(parse(f"{FUSIONS}{computations}\nENTRY main {{\n{entry}\n}}").entry, donated)


def copies(tasks):
    return sum(isinstance(task, CopyTask) for task in tasks)


@pytest.mark.parametrize("seed", range(20))
def test_blocks_alive_together_do_not_overlap(seed):
    rng = random.Random(seed)
    blocks = [Block(rng.randrange(2000), first := rng.randrange(50), first + rng.randrange(9)) for _ in range(80)]
    offsets, total = pack(blocks)
    assert all(at % ALIGNMENT == 0 and at + block.size <= total for at, block in zip(offsets, blocks, strict=True))
    for (a, at_a), (b, at_b) in itertools.combinations(zip(blocks, offsets, strict=True), 2):
        if a.size and b.size and a.first <= b.last and b.first <= a.last:
            assert at_a + a.size <= at_b or at_b + b.size <= at_a
    assert total <= 2 * max(sum(b.size + ALIGNMENT for b in blocks if b.first <= t <= b.last) for t in range(60))


def test_a_long_chain_takes_turns_between_two_temporaries():
    chain = [f"v{n + 1} = f32[256] fusion(v{n}), kind=kLoop, calls=negate" for n in range(3000)]
    found = buffers("\n".join(["v0 = f32[256] parameter(0)", *chain]))
    assert found.allocations == (("argument", 1024), ("result", 1024), ("temporary", 2048))


def test_bitcasts_and_tuples_are_free_and_constants_are_named():
    found = buffers("""
        weights = f32[256] constant({...})
        y = f32[256] fusion(weights), kind=kLoop, calls=negate
        square = f32[16,16] bitcast(y)
        pair = (f32[16,16], f32[256]) tuple(square, weights)
        ROOT first = f32[16,16] get-tuple-element(pair), index=0""")
    assert found["y"][2:] == found["square"][2:] == found["%first"][2:] == ("result", 0, 0, 1024)
    assert found["weights"].kind == "constant"
    assert len(found.tasks) == 1
    assert str(found).splitlines()[1].split() == ["weights", "f32[256]{0}", "constant", "1", "0", "1024"]


@pytest.mark.parametrize(
    ("root", "donated", "expected"),
    [
        ("(f32[256]) tuple(y)", (), 1),
        ("(f32[256]) tuple(y)", (0,), 0),
        ("(f32[256], f32[256]) tuple(y, x)", (0,), 1),
        ("(f32[256], f32[256]) tuple(y, y)", (0,), 1),
        ("(f32[256], f32[256]) tuple(y, x)", (), 2),
    ],
)
def test_an_update_is_in_place_only_on_a_donated_argument_that_nothing_reads_later(root, donated, expected):
    found = buffers(
        f"x = f32[256] parameter(0)\ny = f32[256] fusion(x), kind=kLoop, calls=update\nROOT r = {root}", donated
    )
    assert copies(found.tasks) == expected


def test_a_loop_updates_its_state_in_place_and_never_copies_what_it_only_reads():
    state = "(f32[256], f32[256])"
    found = buffers(
        f"""x = f32[256] parameter(0)
        start = {state} tuple(x, x)
        end = {state} while(start), condition=go, body=step
        ROOT y = f32[256] get-tuple-element(end), index=0""",
        computations=f"""
        go {{ s = {state} parameter(0) \n ROOT no = pred[] constant(false) }}
        step {{
          t = {state} parameter(0)
          cache = f32[256] get-tuple-element(t), index=0
          table = f32[256] get-tuple-element(t), index=1
          new = f32[256] fusion(cache), kind=kLoop, calls=update
          ROOT next = {state} tuple(new, table)
        }}""",
    )
    (loop,) = (task for task in found.tasks if isinstance(task, WhileTask))
    assert (copies(found.tasks), copies(loop.body)) == (1, 0)
    assert found["table"].kind == "argument"
    assert found["new"][2:] == found["y"][2:]
