"""The trees that both pictures draw, against what the simulator computes."""

import numpy as np
import pytest

import xlaviz as xv
from tests.view.examples import total
from xlaviz.view.scenes.kernel import KernelScene


@pytest.mark.parametrize(
    ("rows", "length", "policy"), [(64, 8, "xla"), (40, 100, "xla"), (6, 2048, "xla"), (6, 2048, "tuned")]
)
def test_each_node_is_the_sum_of_its_sources(rows, length, policy):
    k = xv.compile(total(f"{rows},{length}", rows, 1), policy=policy, device="h100").kernels[0]
    scene = KernelScene(k, np.random.default_rng(0).integers(0, 10, (rows, length)).astype(np.float32))
    recorded, checked = scene.answer_recording(0)["shuffles"], 0
    for trees in scene.activity.trees.values():
        for warp, number in enumerate(trees.of_warp):
            tree = trees.trees[number]
            values = [[float(text) for text in recorded[r.step][r.is_after][32 * warp :][:32]] for r in tree]
            for row, above, own in zip(tree[1:], values, values[1:], strict=False):
                for lane in (lane for lane, shade in enumerate(row.shades) if shade is not None):
                    assert own[lane] == sum(above[source] for source in row.sources[lane])
                    checked += 1
    assert checked
