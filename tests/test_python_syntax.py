"""Python is parsed in several threads at once, while a class is graded and while kernels are compiled."""

import gc
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest

from xlaviz.course.grading import bindings
from xlaviz.frontend.python import definition
from xlaviz.indexing import cute

READERS = {
    "a cell": (lambda n: bindings.bound_names(f"x{n} = {[n] * 300}"), lambda n: {f"x{n}"}),
    "a kernel": (lambda n: list(definition._functions(f"def f{n}(): {[n] * 300}")), lambda n: [(f"f{n}", 1)]),
    "a layout": (lambda n: cute._nest(str((n,) * 300).replace(" ", "")), lambda n: (n,) * 300),
}


@pytest.fixture
def collections_switch_threads():
    """Any finaliser can let another thread run in the middle of a parse. Here, every collection does."""
    before = gc.get_threshold()
    gc.set_threshold(50, 10**6, 10**6)
    gc.callbacks.append(pause := lambda *_: time.sleep(1e-4))
    yield
    gc.callbacks.remove(pause)
    gc.set_threshold(*before)


@pytest.mark.parametrize("name", READERS)
def test_threads_parse_at_once_and_leave_the_warning_filters_alone(name, collections_switch_threads):
    (read, expected), filters = READERS[name], list(warnings.filters)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(read, range(24))) == list(map(expected, range(24)))
    assert warnings.filters == filters
