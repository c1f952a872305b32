import numpy as np
import pytest

from tests.indexing.formulas import relation
from xlaviz.analysis.propagation import input_to_output, output_to_input, propagate
from xlaviz.errors import ArgumentError, LimitError, UnsupportedError
from xlaviz.hlo.parser import parse


def fusion(shape, result, lines, before=""):
    body = "\n".join(lines[:-1]) + f"\nROOT {lines[-1]}"
    return parse(f"""{before}
        body {{ x = {shape} parameter(0)\n{body} }}
        ENTRY main {{ p = {shape} parameter(0)\nROOT f = {result} fusion(p), kind=kLoop, calls=body }}""").root


def formulas(maps):
    return sorted(str(m).partition(", domain")[0] for m in maps)


SYMMETRIC = fusion("f32[3,3]", "f32[3,3]", ["t = f32[3,3] transpose(x), dimensions={1,0}", "r = f32[3,3] add(x, t)"])


def test_an_operand_keeps_each_of_its_maps():
    both = ["(d0, d1) -> (d0, d1)", "(d0, d1) -> (d1, d0)"]
    assert formulas(output_to_input(SYMMETRIC)[0]) == formulas(input_to_output(SYMMETRIC)[0]) == both


def test_nested_fusions_and_tuples_agree_with_numpy():
    inner = """inner { a = f32[4,6] parameter(0)
        b = f32[3,8] reshape(a)
        c = f32[3,8] reverse(b), dimensions={1}
        ROOT both = (f32[4,6], f32[3,8]) tuple(a, c) }"""
    lines = [
        "n = (f32[4,6], f32[3,8]) fusion(x), kind=kLoop, calls=inner",
        "g = f32[3,8] get-tuple-element(n), index=1",
        "s = f32[2,3] slice(g), slice={[1:3], [1:8:3]}",
        "k = f32[5] iota(), iota_dimension=0",
        "r = (f32[5], f32[2,3]) tuple(k, s)",
    ]
    root = fusion("f32[4,6]", "(f32[5], f32[2,3])", lines, inner)
    origins = np.arange(24).reshape(3, 8)[:, ::-1][1:3, 1:8:3]
    want = {(index, divmod(int(at), 6)) for index, at in np.ndenumerate(origins)}
    ((backward,),), (nothing, (forward,)) = output_to_input(root, output=1), input_to_output(root)
    assert relation(backward) == want and relation(forward) == {(b, a) for a, b in want}
    assert output_to_input(root, output=0) == [[]] and nothing == []


def test_physical_maps_follow_both_layouts():
    root = fusion("f32[2,3,4]{0,2,1}", "f32[2,3,4]{2,1,0}", ["r = f32[2,3,4]{2,1,0} copy(x)"])
    assert formulas(output_to_input(root, physical=True)[0]) == ["(d0, d1, d2) -> (d1, d2, d0)"]
    assert formulas(input_to_output(root, physical=True)[0]) == ["(d0, d1, d2) -> (d2, d0, d1)"]


def test_a_constant_offset_is_clamped_and_folded():
    lines = ["at = s32[] constant(99)", "r = f32[4] dynamic-slice(x, at), dynamic_slice_sizes={4}"]
    assert formulas(output_to_input(fusion("f32[10]", "f32[4]", lines))[0]) == ["(d0) -> (d0 + 6)"]


def test_long_chains_and_nested_diamonds():
    lines = ["v0 = f32[3,3] negate(x)", *(f"v{n + 1} = f32[3,3] negate(v{n})" for n in range(10_000))]
    for n in range(10_000, 10_040):
        lines += [f"t{n} = f32[3,3] transpose(v{n}), dimensions={{1,0}}", f"v{n + 1} = f32[3,3] add(v{n}, t{n})"]
    assert formulas(output_to_input(fusion("f32[3,3]", "f32[3,3]", lines))[0]) == formulas(
        output_to_input(SYMMETRIC)[0]
    )


def test_too_many_maps_are_refused():
    size, lines = 2**20, [f"v0 = f32[{2**20}] negate(x)"]
    for n in range(19):
        size //= 2
        lines += [f"h{n}_{k} = f32[{size}] slice(v{n}), slice={{[{k}:{2 * size}:2]}}" for k in (0, 1)]
        lines.append(f"v{n + 1} = f32[{size}] add(h{n}_0, h{n}_1)")
    with pytest.raises(LimitError, match="different maps"):
        output_to_input(fusion(f"f32[{2**20}]", "f32[2]", lines))


def test_the_dump_lists_every_instruction_from_the_result_back():
    found = propagate(SYMMETRIC)
    assert [i.name for i in found.backward] == ["r", "t", "x"]
    assert [len(found.forward[i]) for i in found.backward] == [1, 1, 2]
    assert str(found).splitlines()[2:4] == [
        "%t = f32[3,3]{1,0} transpose(%x)",
        "    (d0, d1) -> (d0, d1), domain: d0 in [0, 2], d1 in [0, 2]",
    ]


def test_an_operation_without_a_rule_stops_the_dump_and_is_an_error_elsewhere():
    root = fusion("f32[3,3]", "f32[3,3]", ["c = f32[3,3] cholesky(x)", "r = f32[3,3] negate(c)"])
    assert [i.name for i in propagate(root).stopped] == ["c"]
    with pytest.raises(UnsupportedError, match="%c"):
        output_to_input(root)


def test_an_operation_without_a_rule_leaves_the_other_operands_maps():
    parameters = "a = f32[3,3] parameter(0)  b = f32[3,3] parameter(1)  c = f32[3,3] parameter(2)"
    module = parse(f"""
        inner {{ {parameters}  t = transpose(b), dimensions={{1,0}}  r = add(add(cholesky(negate(a)), t), a) }}
        outer {{ {parameters}  f = fusion(a, b, c), calls=inner  r = tuple(f, a) }}
        ENTRY main {{ {parameters}  r = fusion(a, b, c), calls=outer }}""")
    unknown, transposed, unread = output_to_input(module.root)
    assert (unknown, formulas(transposed), unread) == (None, ["(d0, d1) -> (d1, d0)"], [])
    unknown, passed_on = input_to_output(module.root, 0)
    assert (unknown, formulas(passed_on)) == (None, ["(d0, d1) -> (d0, d1)"])
    assert [formulas(maps) for maps in input_to_output(module.root, 1)] == [["(d0, d1) -> (d1, d0)"], []]


@pytest.mark.parametrize(
    "misuse",
    [lambda: output_to_input(SYMMETRIC, 1), lambda: input_to_output(SYMMETRIC, -1), lambda: output_to_input("text")],
)
def test_misuse_is_an_argument_error(misuse):
    with pytest.raises(ArgumentError):
        misuse()
