"""The libraries that xlaviz is timed beside. Each is made to write its result in row-major order, as xlaviz does."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from xlaviz.bench.workloads import Workload
from xlaviz.errors import UnsupportedError
from xlaviz.runtime.driver import suitable_cuda


class Peer(NamedTuple):
    version: str
    to_device: Callable[[np.ndarray], Any]
    compile: Callable[[Workload], Callable[..., Any]]
    wait: Callable[[Any], object] = lambda results: None
    """For a library that may return before it has queued its kernels."""


def xla(platform: str = "cuda") -> Peer:
    import jax

    try:
        device = jax.devices(platform)[0]
    except RuntimeError:
        raise UnsupportedError(f'JAX cannot use the GPU. Run `pip install "jax[cuda{suitable_cuda()}]"`.') from None
    return Peer(
        jax.__version__,
        lambda array: jax.device_put(array, device),
        lambda workload: jax.jit(partial(workload.function, jax.numpy)),
        jax.block_until_ready,
    )


def cupy() -> Peer:
    import cupy

    def compile(workload: Workload) -> Callable[..., Any]:
        return lambda *arrays: cupy.asarray(workload.function(cupy, *arrays), order="C")

    return Peer(cupy.__version__, cupy.asarray, compile)


def pytorch(platform: str = "cuda", is_compiled: bool = False) -> Peer:
    import torch

    if platform == "cuda" and not torch.cuda.is_available():
        raise UnsupportedError(f"PyTorch {torch.__version__} cannot use the GPU. Install a build for this CUDA.")

    def compile(workload: Workload) -> Callable[..., Any]:
        function = workload.builtin or workload.function

        def call(*arrays: Any) -> Any:
            return function(torch, *arrays).contiguous()

        if not is_compiled:
            return call
        torch.compiler.reset()  # After eight versions of one function, PyTorch would compile no more.
        return torch.compile(call, dynamic=False, fullgraph=True)

    return Peer(str(torch.__version__), lambda array: torch.from_numpy(array).to(platform), compile)


PEERS: dict[str, Callable[..., Peer]] = {
    "XLA": xla,
    "CuPy": cupy,
    "PyTorch": pytorch,
    "torch.compile": partial(pytorch, is_compiled=True),
}
"""The slowest to compile comes last, where running out of time loses least."""
