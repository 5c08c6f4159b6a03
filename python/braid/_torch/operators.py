"""The operators that a traced graph should have: those with rules, and nothing finer."""

import contextlib
import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey
from torch._decomp import _core_aten_decompositions_post_autograd, get_decompositions
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import _disable_current_modes

from braid._torch import (  # noqa: F401 (the rules)
    attention,
    distances,
    elementwise,
    indexing,
    layers,
    movement,
    ordering,
    resizing,
    scattering,
)
from braid._torch.amendments import hints
from braid._torch.decompositions import grid_sample, one_hot, resize, times_logarithm
from braid._torch.translation import RULES

# PyTorch's own floor division for a pool's size gives the same, but also asks for the remainder.
# That would take a trace for each pattern of odd and even sizes among a model's pools.
torch._meta_registrations.div_rtn = operator.floordiv

aten = torch.ops.aten
Decompositions = dict[Any, Callable[..., Any]]

# PyTorch counts these as core, or leaves them whole, but can express them in what Braid has.
ALSO_DECOMPOSED = (
    *("linalg_vector_norm", "select_scatter", "floor_divide"),
    *("reflection_pad1d", "reflection_pad2d", "reflection_pad3d"),
    *("replication_pad1d", "replication_pad2d", "replication_pad3d", "_fused_rms_norm"),
    "dist",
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
    attention.WHOLE: attention.with_exact_mask,
    attention.STEPS: attention.in_steps,
    **{
        getattr(aten, name).vec: functools.partial(resize, getattr(aten, name).default)
        for name in RESIZES
    },
}
"""Ours for operators that PyTorch's dispatcher breaks up before any table is asked."""


@functools.cache
def decompositions() -> Decompositions:
    further = get_decompositions([getattr(aten, name) for name in ALSO_DECOMPOSED])
    ours = COMPOSITES | dict.fromkeys(
        (aten.grid_sampler_2d.default, aten.grid_sampler_3d.default), grid_sample
    )
    xlog1py = aten.special_xlog1py
    for overloads, logarithm in (
        ((aten.xlogy.Tensor, aten.xlogy.Scalar_Self, aten.xlogy.Scalar_Other), torch.log),
        ((xlog1py.default, xlog1py.self_scalar, xlog1py.other_scalar), torch.log1p),
    ):
        ours |= dict.fromkeys(overloads, functools.partial(times_logarithm, logarithm))
    # A tracer breaks up composite operators unasked, unless they have a kernel, as this one has.
    # The public table lists them all, which takes as long as tracing a model.
    ours[aten.native_channel_shuffle.default] = aten.native_channel_shuffle.default.decompose
    table = {**_core_aten_decompositions_post_autograd(), **further, **ours}
    return {
        target: functools.partial(decompose_unless_refused, target, how)
        for target, how in table.items()
        if not stays_whole(target)
    }


def decompose_unless_refused(
    target: Any, how: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Any:
    """Decompositions promote mixed types that their kernels refuse. PyTorch is left to raise."""
    leaves = pytree.tree_leaves((args, kwargs))
    is_mixed = len({x.dtype for x in leaves if isinstance(x, Tensor)}) > 1
    can_try = is_mixed and torch.Tag.nondeterministic_seeded not in target.tags
    # Zeros are no divisors, and ones may be no indices.
    if can_try and all(is_refused(target, (args, kwargs), fill) for fill in (0, 1)):
        return NotImplemented
    return how(*args, **kwargs)


def is_refused(target: Any, arguments: Any, fill: int) -> bool:
    """By the CPU's kernel, for tensors of these types and shapes that hold only `fill`."""
    leaves = pytree.tree_leaves(arguments)
    symbols = (torch.SymInt, torch.SymFloat, torch.SymBool)
    if any(
        isinstance(x, symbols) or (isinstance(x, Tensor) and has_free_unbacked_symbols(x))
        for x in leaves
    ):
        return False
    types = [(hints(x.shape), x.dtype) for x in leaves if isinstance(x, Tensor)]
    with _disable_current_modes(), torch._C._DisableAutocast():
        filled = (torch.full(shape, fill, dtype=dtype, device="cpu") for shape, dtype in types)
        args, kwargs = pytree.tree_map_only(Tensor, lambda _: next(filled), arguments)
        try:
            target(*args, **kwargs)
        except NotImplementedError:  # Only the GPU has it.
            return False
        except (RuntimeError, IndexError, ValueError):
            return True
    return False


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
