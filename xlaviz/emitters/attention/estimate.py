"""Whether the attention kernel beats two of the library's products with a softmax between them.

The pass asks before any kernel is written, so both times come from counts of operations and bytes. They are coarser
than those of the cost model.
"""

from __future__ import annotations

import math

import numpy as np

from xlaviz.analysis.attention import Attention
from xlaviz.analysis.fusion import analyse
from xlaviz.analysis.prices import LAUNCH_SECONDS
from xlaviz.check.costs.model import copy_seconds
from xlaviz.emitters.attention.emitter import AttentionPlan
from xlaviz.emitters.source import require_plain_arrays
from xlaviz.hlo.module import Computation
from xlaviz.hlo.shape import DType
from xlaviz.indexing.index import cdiv
from xlaviz.schedule.device import Device
from xlaviz.schedule.emitting import Refusal

LIBRARY_SHARE, PLAIN_SHARE, TENSOR_SHARE = 0.8, 0.75, 0.5
"""The shares of an SM's peak rate that products are taken to reach."""
LIBRARY_TILE = (32, 64, 512)
"""The least rows, columns and depth of a product that the library is taken to give to an SM."""


def is_faster(computation: Computation, device: Device) -> bool:
    try:
        require_plain_arrays(analyse(computation))
        plan = AttentionPlan(computation, device)
        return fused_seconds(plan) < unfused_seconds(plan.found, device)
    except Refusal:
        return False


def fused_seconds(plan: AttentionPlan) -> float:
    """Return the longest of an SM's share of the blocks, the longest block, and one read of the operands."""
    found, device, t = plan.found, plan.device, plan.chosen_tiling()
    heads, queries, keys, _, value_size = found.sizes
    share = TENSOR_SHARE * device.mma_sync_share if t.instruction else PLAIN_SHARE
    step = 2 * t.block_q * t.block_k * (t.head_size + t.value_size) / (share * _sm_rate(device, plan.dtype))
    step_alone = max(step * max(1, 4 * device.warp / t.threads), device.l2_latency / device.clock)
    seen = np.clip(np.arange(0, queries, t.block_q) + t.block_q + plan.softmax.diagonal, 0, keys)
    steps = np.ceil(seen / t.block_k)
    summing = (keys - seen) * value_size * found.v.array.dtype.bytes / (device.l2_read_rate * device.clock)
    shared = cdiv(heads * len(steps), device.cores) * np.mean(steps * step + summing)
    seconds = max(shared, np.max(steps * step_alone + summing))
    return max(LAUNCH_SECONDS + float(seconds), copy_seconds(device, _operand_bytes(found)))


def unfused_seconds(found: Attention, device: Device) -> float:
    """Return the time of three launches. The scores are written and read once, and so are the probabilities."""
    heads, queries, keys, head_size, value_size = found.sizes
    scores, weights = found.product.shape.bytes, found.product.shape.size * found.narrowest.bytes
    rate = LIBRARY_SHARE * _sm_rate(device, found.product.operands[0].dtype)

    def product(sizes: tuple[int, int, int], moved: int) -> float:
        tiles = heads * math.prod(map(cdiv, sizes, LIBRARY_TILE))
        operations = cdiv(tiles, device.cores) * 2 * math.prod(LIBRARY_TILE[:2]) * min(sizes[2], LIBRARY_TILE[2])
        moving = copy_seconds(device, moved + _operand_bytes(found) / 2) - LAUNCH_SECONDS
        return LAUNCH_SECONDS + math.hypot(operations / rate, moving)  # So shallow a product overlaps them only partly.

    products = product((queries, keys, head_size), scores) + product((queries, value_size, keys), weights)
    return products + copy_seconds(device, scores + weights)


def _sm_rate(device: Device, dtype: DType) -> float:
    return (device.tensor_rate(dtype.name) or 2 * device.float_lanes) * device.clock


def _operand_bytes(found: Attention) -> int:
    return sum(x.shape.bytes for x in {found.q.array, found.k.array, found.v.array, found.result})
