"""The real XLA:GPU, compiling ahead of time for an H100. It needs `pip install "jax[cuda13]"` (3 GB), but no GPU.

Import this module before JAX is used.
"""

import os

os.environ.update(JAX_PLATFORMS="cpu", JAX_SKIP_CUDA_CONSTRAINTS_CHECK="1")
os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} --xla_gpu_autotune_level=0"  # Autotuning needs a card.

import jax
from jax.experimental.topologies import get_topology_desc

H100 = {
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "registers_per_block_limit": 2**16,
    "registers_per_core_limit": 2**16,
    "shared_memory_per_block": 48 * 2**10,
    "shared_memory_per_block_optin": 227 * 2**10,
    "shared_memory_per_core": 228 * 2**10,
    "l2_cache_size": 50 * 2**20,
    "device_memory_size": 80 * 10**9,
    "memory_bandwidth": 3352 * 10**9,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
    "cuda_compute_capability": "{major: 9 feature_extension: ACCELERATED_FEATURES}",
}
"""The SXM card, in the fields of XLA's GpuDeviceInfoProto."""

jax.devices()  # JAX looks for its CUDA plugin only when a back end starts.
_fields = " ".join(f"{name}: {value}" for name, value in H100.items())
_target = f'platform_name: "CUDA" gpu_device_info {{{_fields}}}'
(_device,) = get_topology_desc(platform="cuda", topology="1x1x1", target_config=_target).devices


def lower(function, *examples):
    """Return JAX's lowered form of a function, whose `compile()` runs XLA:GPU."""
    sharding = jax.sharding.SingleDeviceSharding(_device)
    return jax.jit(function).lower(*(jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding) for x in examples))
