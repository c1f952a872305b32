"""CUDA C means here what it means to the host's C++ compiler."""

import random
import re
from pathlib import Path

import pytest

import xlaviz as xv
from tests.frontend.c import host
from tests.frontend.c.random_kernels import arguments, assert_agrees, mutated, random_kernel

_SECTIONS = re.findall(
    r"//// (.*?)\n(.*?)KERNEL \{(.*?)\n\}", Path(__file__).with_name("features.cu").read_text(), re.S
)
FEATURES = {name: host.wrap(body, definitions) for name, definitions, body in _SECTIONS}
SOURCES = FEATURES | {f"seed {seed}": random_kernel(seed) for seed in range(12)}


@pytest.fixture(scope="module")
def on_host(tmp_path_factory):
    return dict(zip(SOURCES, host.compile_all(list(SOURCES.values()), tmp_path_factory.mktemp("host")), strict=True))


@pytest.mark.parametrize("name", SOURCES)
def test_a_kernel_agrees_with_the_hosts_compiler(name, on_host):
    assert_agrees(SOURCES[name], on_host[name], 1e-5 if name == "math" else 0)


@pytest.mark.parametrize("name", FEATURES)
def test_mutated_source_is_read_or_refused(name):
    rng = random.Random(name)
    for _ in range(3):
        source = mutated(SOURCES[name], rng)
        try:
            assert xv.kernel(source, *arguments(), grid=2, block=8, device="h100").body.parameters
        except xv.Error as error:
            assert re.search("<cuda>|kernel", str(error)), source
