"""The operators that a traced graph should have: those with rules, and nothing finer."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch._C import DispatchKey
from torch._decomp import core_aten_decompositions, get_decompositions

from braid._torch import elementwise, indexing, layers, movement, resizing  # noqa: F401 (the rules)
from braid._torch.decompositions import grid_sample, one_hot, resize
from braid._torch.translation import RULES

aten = torch.ops.aten
Decompositions = dict[Any, Callable[..., Any]]

# PyTorch counts these as core, or leaves them whole, but can express them in what Braid has.
ALSO_DECOMPOSED = (
    *("_adaptive_avg_pool2d", "linalg_vector_norm", "select_scatter", "floor_divide"),
    *("reflection_pad1d", "reflection_pad2d", "reflection_pad3d"),
    *("replication_pad1d", "replication_pad2d", "replication_pad3d", "_fused_rms_norm"),
)

# Their decompositions take an index that they refuse, treat NaN otherwise, or draw other numbers.
LEFT_WHOLE = (
    *("index_add", "index_copy", "index_fill", "max_unpool2d", "max_unpool3d"),
    *("multi_margin_loss", "multilabel_margin_loss_forward", "bernoulli", "rrelu_with_noise"),
)

# They have no result, and PyTorch would drop them as dead code.
CHECKS = {aten._linalg_check_errors.default}

RESIZES = (*resizing.NEAREST, *resizing.SMOOTH)

COMPOSITES: Decompositions = {
    aten.one_hot.default: one_hot,
    **{
        getattr(aten, name).vec: functools.partial(resize, getattr(aten, name).default)
        for name in RESIZES
    },
}
"""Ours for operators that PyTorch's dispatcher breaks up before any table is asked."""


@functools.cache
def decompositions() -> Decompositions:
    further = get_decompositions([getattr(aten, name) for name in ALSO_DECOMPOSED])
    ours = {**COMPOSITES, aten.grid_sampler_2d.default: grid_sample}
    table = {**core_aten_decompositions(), **further, **ours}
    return {target: how for target, how in table.items() if not stays_whole(target)}


def stays_whole(target: Any) -> bool:
    return str(target) in RULES or str(target).split(".")[1] in LEFT_WHOLE


@contextlib.contextmanager
def tracing() -> Iterator[None]:
    """Keeps the dispatcher from getting ahead of `decompositions`, and CHECKS in the graph.

    Hold Dynamo's lock meanwhile.
    """
    keys = DispatchKey.Autograd, DispatchKey.CompositeImplicitAutograd
    packets = [getattr(aten, name) for name in (*RESIZES, *LEFT_WHOLE)]
    whole = [packet.default for packet in packets if "default" in packet.overloads()]
    saved = {op: op.py_kernels for op in (*COMPOSITES, *whole)}
    for op, kernels in saved.items():
        op.py_kernels = {key: kernel for key, kernel in kernels.items() if key not in keys}
        if op in COMPOSITES:
            op.py_kernels |= dict.fromkeys(keys, COMPOSITES[op])
        op._dispatch_cache.clear()
    effects = torch.fx.node._side_effectful_functions
    added = CHECKS - effects
    effects |= added
    try:
        yield
    finally:
        effects -= added
        for op, kernels in saved.items():
            op.py_kernels = kernels
            op._dispatch_cache.clear()
