"""Fixtures through which tests reach each back end, and a browser."""

import contextlib
import functools
import gc
import os
import signal
import sys

import pytest

import xlaviz as xv
from xlaviz.schedule.emit import emit

# JAX only supplies expected values for small arrays, where compiling takes longer than running.
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")


def pytest_configure():
    """Some tests send SIGINT, which a process that was started in the background ignores by default."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    gc.set_threshold(50_000)  # With JAX and PyTorch loaded, the default spends a seventh of the time collecting.


def pytest_collection_finish():
    gc.freeze()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that need the browser all go to one worker, so that it and JupyterLab start once."""
    for item in items:
        if {"browser", "show"} & set(getattr(item, "fixturenames", ())):
            item.add_marker(pytest.mark.xdist_group("browser"))


@pytest.fixture(scope="session")
def browser():
    """Without a browser these tests are skipped, except under CI."""
    from tests.view.browser import chromium

    with contextlib.ExitStack() as stack:
        try:
            started = stack.enter_context(chromium())
        except Exception as error:
            if os.environ.get("CI"):
                raise
            pytest.skip(f"no browser; run `playwright install chromium` ({str(error).splitlines()[0]})")
        yield started


@pytest.fixture(autouse=True)
def _finish_importing_cupy():
    """CuPy loads these when `inspect` first looks at them, which would fail in a test that has replaced CuPy."""
    for name in ("cupyx", "cupy.testing"):
        hasattr(sys.modules.get(name), "__file__")


@functools.cache
def _has_gpu():
    from xlaviz.runtime.cuda import find_gpu

    return find_gpu() is not None


def pytest_generate_tests(metafunc):
    """A test that takes `backend`, itself or through `execute`, runs on the simulator and on any GPU present.

    One that takes `each_backend` also runs on the fake CuPy.
    """
    if "backend" in metafunc.fixturenames:
        fake = ["fake"] * ("each_backend" in metafunc.fixturenames)
        metafunc.parametrize("backend", ["simulator", *fake, *["cuda"] * _has_gpu()], indirect=True)


@pytest.fixture
def backend(request, monkeypatch):
    """Make `device="auto"` lead to one back end, and return the name that programs will give for it."""
    if request.param == "simulator":
        monkeypatch.setitem(sys.modules, "cupy", None)
    if request.param == "fake":
        request.getfixturevalue("cupy")
    return "simulator" if request.param == "simulator" else "cuda"


@pytest.fixture
def each_backend(backend):
    return backend


@pytest.fixture
def cupy(monkeypatch):
    """The fake CuPy, with a T4."""
    from tests import fake_cupy

    fake_cupy.install(monkeypatch)
    return fake_cupy


@pytest.fixture
def execute(backend):
    """`execute(source, *arrays, **options)` compiles and runs. A function gets the arrays as its examples too."""

    def run(source, *arrays, **options):
        return xv.compile(source, *(arrays if callable(source) else ()), **options)(*arrays)

    return run


@pytest.fixture
def first_candidate(monkeypatch):
    """Make the tuned policy take the first schedule that its rules suggest, so that small arrays reach its emitters."""
    monkeypatch.setattr("xlaviz.program.fusions.choose", emit)
    monkeypatch.setattr("xlaviz.program.trials.choose", emit)
