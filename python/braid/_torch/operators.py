"""The operators that a traced graph should have: those with rules, and nothing finer."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, get_decompositions

from braid._torch import elementwise, layers, movement  # noqa: F401 (they register the rules)
from braid._torch.translation import RULES

Decompositions = dict[Any, Callable[..., Any]]

# PyTorch counts these as core, or leaves them whole, but can express them in what Braid has.
ALSO_DECOMPOSED = (
    *("_adaptive_avg_pool2d", "linalg_vector_norm", "select_scatter", "floor_divide"),
    *("reflection_pad1d", "reflection_pad2d", "reflection_pad3d", "grid_sampler_2d"),
    *("replication_pad1d", "replication_pad2d", "replication_pad3d", "_fused_rms_norm"),
    *("upsample_nearest1d", "upsample_nearest2d", "upsample_nearest3d", "upsample_bicubic2d"),
    *("upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d"),
)


@functools.cache
def decompositions() -> Decompositions:
    further = get_decompositions([getattr(torch.ops.aten, name) for name in ALSO_DECOMPOSED])
    table = {**core_aten_decompositions(), **further}
    return {target: how for target, how in table.items() if str(target) not in RULES}
