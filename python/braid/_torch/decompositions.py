"""Operators in terms of others, where PyTorch's own decomposition and its kernel disagree."""

import functools
import itertools
import operator
from typing import Any

import torch
from torch import Tensor
from torch._decomp.decompositions import upsample_compute_output_size
from torch._prims_common import suggest_memory_format

from braid._torch.resizing import CUBIC

BILINEAR, NEAREST, BICUBIC = range(3)
ZEROS, BORDER, REFLECTION = range(3)


def one_hot(indices: Tensor, count: int = -1) -> Tensor:
    """Looking each class up fails the run for one that is out of range."""
    classes = torch.arange(int(indices.max()) + 1 if count == -1 else count, device=indices.device)
    checked = classes.index_select(0, indices.flatten()).view(*indices.shape, 1)
    return (checked == classes).long()


def times_logarithm(logarithm: Any, x: Any, y: Any) -> Tensor:
    """`xlogy` and its kin round a number to the type of the result, as they do a tensor."""
    dtype = torch.result_type(x, y)
    dtype = dtype if dtype.is_floating_point else torch.get_default_dtype()
    wide, like = torch.promote_types(dtype, torch.float32), x if isinstance(x, Tensor) else y
    x, y = (a if isinstance(a, Tensor) else like.new_full((), a, dtype=wide) for a in (x, y))
    x, y = x.to(dtype).to(wide), y.to(dtype).to(wide)
    return torch.where((x == 0) & ~y.isnan(), 0, x * logarithm(y)).to(dtype)


def resize(overload: Any, x: Tensor, sizes: list[int] | None, *rest: Any) -> Any:
    """From the overload that takes either sizes or factors, to the one that has a rule."""
    *flags, factors = rest
    sizes = upsample_compute_output_size(x.shape, sizes, factors)
    result = overload(x, sizes, *flags, *(factors or ()))
    return result.contiguous(memory_format=suggest_memory_format(x))  # As the kernels lay it out.


def brought_inside(
    places: Tensor, size: int, padding: int, align_corners: bool, for_nan: int = 0
) -> Tensor:
    if padding == ZEROS:
        return places
    if padding == REFLECTION:
        edge, span = (0, size - 1) if align_corners else (-0.5, size)
        phase = (places - edge).abs() % (2 * span)
        places = torch.minimum(phase, 2 * span - phase) + edge
    return torch.where(places.isnan(), for_nan, places).clamp(0, size - 1)


def cubic_taps(places: Tensor) -> list[tuple[Tensor, Tensor]]:
    """Keys' kernel, for places that are known only at run time."""
    a, first = CUBIC, places.floor()
    past = places - first
    near = [((a + 2) * d - (a + 3)) * d * d + 1 for d in (past, 1 - past)]
    far = [a * (((d - 5) * d + 8) * d - 4) for d in (1 + past, 2 - past)]
    return [(first - 1, far[0]), (first, near[0]), (first + 1, near[1]), (first + 2, far[1])]


def grid_taps(
    grid: Tensor, size: int, mode: int, padding: int, align_corners: bool, rank: int
) -> list[tuple[Tensor, Tensor | int]]:
    """Along one axis, the place and weight of each term."""
    places = (grid + 1) * ((size - 1) / 2) if align_corners else (grid + 1) * (size / 2) - 0.5
    if mode == BICUBIC:
        return [
            (brought_inside(at, size, padding, align_corners), w) for at, w in cubic_taps(places)
        ]
    is_scalar_kernel = rank > 2 and not places.is_cuda  # It takes NaN to the far edge.
    places = brought_inside(places, size, padding, align_corners, size * is_scalar_kernel)
    if mode == NEAREST:
        return [(places.round(), 1)]
    # A place that is not finite lies outside, but in an image on the CPU it gives NaN.
    if places.is_cuda or is_scalar_kernel:
        places = torch.where(places.isfinite(), places, -2)
    first = places.floor()
    return [(first, first + 1 - places), (first + 1, places - first)]


def grid_sample(x: Tensor, grid: Tensor, mode: int, padding: int, align_corners: bool) -> Any:
    """What lies outside is zero. A weight of zero instead would spread a NaN from elsewhere."""
    batch, channels, *sizes = x.shape
    if (mode == BICUBIC and len(sizes) > 2) or grid.shape[-1] != len(sizes):
        return NotImplemented
    wide = torch.promote_types(x.dtype, torch.float32)
    places = grid.to(wide).flatten(1, -2).unsqueeze(1).unbind(-1)[::-1]
    axes = zip(places, sizes, strict=True)
    taps = [grid_taps(*axis, mode, padding, align_corners, len(sizes)) for axis in axes]
    total: Any = 0
    for corner in itertools.product(*taps):
        at, weights = zip(*corner, strict=True)
        within = ((i >= 0) & (i < size) for i, size in zip(at, sizes, strict=True))
        is_inside, index = functools.reduce(operator.and_, within), at[0].long()
        for i, size in zip(at[1:], sizes[1:], strict=True):
            index = index * size + i.long()
        values = x.flatten(2).gather(2, torch.where(is_inside, index, 0).expand(-1, channels, -1))
        weight = functools.reduce(operator.mul, weights)
        total = total + torch.where(is_inside, values.to(wide), 0) * weight
    return total.to(x.dtype).reshape(batch, channels, *grid.shape[1:-1])
