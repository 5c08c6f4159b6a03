"""Rules for `interpolate`. Where each element comes from is a table, made at compile time."""

from typing import Any

import torch
from torch import Tensor

from braid import _core
from braid._core import Value
from braid._torch.translation import Op, is_floating, require, rule, widened

NEAREST = [f"{kind}{n}d" for kind in ("upsample_nearest", "_upsample_nearest_exact") for n in "123"]
SMOOTH = ["upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d", "upsample_bicubic2d"]

CUBIC = -0.75
"""PyTorch's parameter for Keys' kernel."""


def nearest_sources(op: Op, axis: int) -> list[int]:
    """PyTorch's own answer, because its kernels round differently by device, layout and size."""
    example, rank = op.operand_metadata(0), len(op.shape)
    dtype = torch.float64 if op.dtype == "float64" else torch.float32
    places = torch.arange(example.shape[axis], dtype=dtype, device=example.device)
    channels = min(example.shape[1], 4)  # From four on, the count does not choose the kernel.
    probe = places.view(-1, *[1] * (rank - axis - 1)).expand(1, channels, *example.shape[2:])
    if example.is_contiguous([0, *range(2, rank), 1]):
        probe = probe.movedim(1, -1).contiguous().movedim(-1, 1)
    resized: Tensor = op.node.target(probe, *[*op.arguments.values()][1:])
    return list(resized.movedim(axis, -1)[(0,) * (rank - 1)].long().tolist())


@rule(*NEAREST)
def nearest(op: Op, x: Value, *_: Any) -> Value:
    sources = {axis: nearest_sources(op, axis) for axis in range(2, len(x.shape))}
    return _core.resize_nearest(x, sources)


def coordinates(op: Op, old: int, new: int, factor: float | None) -> Tensor:
    """Where each result lies among the input's elements, rounded as in PyTorch's kernels."""
    places = torch.arange(new, dtype=getattr(torch, widened(op.dtype)), device="cpu")
    if op.arguments["align_corners"]:
        return places * ((old - 1) / max(new - 1, 1))
    return (places + 0.5) * (1 / factor if factor and factor > 0 else old / new) - 0.5


@rule(*SMOOTH)
def smooth(
    op: Op, x: Value, sizes: list[int], align_corners: bool, *factors: float | None
) -> Value:
    """One axis at a time.

    A factor that leaves a size as it was is ignored: on a GPU if that goes for every axis, and on
    the CPU by each linear axis.
    """
    require(is_floating(x.dtype), "it blends integers")
    if op.shape == x.shape and not op.is_on_cpu:
        return x
    for axis, factor in reversed([*enumerate(factors, 2)]):
        old, new = x.shape[axis], op.shape[axis]
        places = coordinates(op, old, new, factor)
        if "cubic" in str(op.node.target):
            x = _core.interpolate(x, axis, places.tolist(), CUBIC)
        elif old == new and op.is_on_cpu:  # Each element is blended with itself, so inf gives NaN.
            x = op.apply("add", x, op.apply("mul", x, 0))
        else:
            x = _core.interpolate(x, axis, places.clamp(min=0).tolist(), None)
    return x
