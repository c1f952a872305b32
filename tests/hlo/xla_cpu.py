"""Runs HLO text on XLA:CPU, as the independent answer for what it means."""

import jax
import numpy as np
from jax._src import compiler
from jax._src.lib import _jax, xla_client


def run_on_xla(text, *arrays):
    """Return the arrays of the root, which must be one array or a flat tuple, and row-major like the parameters."""
    device = jax.devices("cpu")[0]
    proto = xla_client.hlo.hlo_module_from_text(text).as_serialized_hlo_module_proto()
    mlir = _jax.mlir.xla_computation_to_mlir_module(xla_client.XlaComputation(proto))
    executable = device.client.compile_and_load(mlir, [device], compiler.get_compile_options(1, 1))
    with jax.enable_x64(True):
        return [np.asarray(result) for result in executable.execute([jax.device_put(a, device) for a in arrays])]
