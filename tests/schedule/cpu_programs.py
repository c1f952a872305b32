"""Inputs for the tests of the CPU."""

import numpy as np

from xlaviz.hlo.shape import DTYPES


def listed(numbers):
    return ",".join(map(str, numbers))


def transpose(name, dims, permutation):
    result = f"{name}[{listed(dims[d] for d in permutation)}]"
    return f"""ENTRY main {{
        x = {name}[{listed(dims)}] parameter(0)
        ROOT y = {result} transpose(x), dimensions={{{listed(permutation)}}}
    }}"""


def numbered(name, dims):
    """Return seeded whole numbers that every type holds exactly."""
    return np.random.default_rng(0).integers(2 if name == "pred" else 120, size=dims).astype(DTYPES[name].numpy)
