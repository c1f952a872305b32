import numpy as np
import pytest

import xlaviz as xv
from xlaviz.course import sweep
from xlaviz.errors import ScheduleError

TRANSPOSE = "ENTRY e { x = f32[64,64] parameter(0) \n ROOT t = f32[64,64] transpose(x), dimensions={1,0} }"
UPDATE = """ENTRY e {
  x = f32[1000] parameter(0)
  new = f32[8] parameter(1)
  at = s32[] parameter(2)
  ROOT u = f32[1000] dynamic-update-slice(x, new, at)
}"""


def transposes():
    tiled = xv.compile(TRANSPOSE, policy="xla").kernels[0]
    return {"tiled": tiled, "naive": tiled.replace(emitter="loop")}


def test_columns_hold_each_versions_counts(backend):
    rows = sweep(transposes(), "emitter", "sectors a load", "sectors a store", "shared bytes", "bytes read").rows()
    assert rows[1:] == [
        ("tiled", "transpose", "4.0", "4.0", f"{32 * 33 * 4:,}", "16.4 kB"),
        ("naive", "loop", "32.0", "4.0", "0", "16.4 kB"),
    ]


def test_only_real_hardware_adds_measured_times(each_backend):
    result = sweep(transposes(), "modelled time")
    assert ("measured median" in repr(result)) == ("odelled" not in result.plot().svg()) == (each_backend == "cuda")
    assert all(t.quartiles[0] <= t.seconds <= t.quartiles[1] for t in result.timings.values())


def test_an_unsafe_kernel_is_never_timed(each_backend):
    with pytest.raises(ScheduleError):
        transposes()["tiled"].replace(shared_shape=(16, 33)).benchmark()


def test_an_argument_that_is_not_donated_shows_as_copied():
    versions = {"kept": xv.compile(UPDATE), "donated": xv.compile(UPDATE, donate=0)}
    assert sweep(versions, "bytes copied besides").rows()[1:] == [("kept", "4 kB"), ("donated", "none")]


@pytest.mark.parametrize(("versions", "column"), [({}, "proof"), ({"x": np.ones(3)}, "proof"), (None, "speed")])
def test_bad_arguments_are_refused(versions, column):
    with pytest.raises(xv.Error):
        sweep(transposes() if versions is None else versions, column)
