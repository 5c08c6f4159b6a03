"""Rules for `interpolate`. Where each element comes from is a table, made at compile time."""

import functools
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from braid._core import Value
from braid._torch.indexing import moved_last
from braid._torch.tensors import inverse, storage_order
from braid._torch.translation import Op, is_floating, require, rule, traced, widened

NEAREST = [f"{kind}{n}d" for kind in ("upsample_nearest", "_upsample_nearest_exact") for n in "123"]
SMOOTH = ["upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d", "upsample_bicubic2d"]

Taps = list[tuple[Tensor, Tensor]]
"""For each term of a weighted sum along one axis, its place and its weight in each result."""


def along(axis: int, rank: int) -> list[int]:
    """The shape of a list that lies along `axis`."""
    return [-1, *[1] * (rank - axis - 1)]


def picked(op: Op, x: Value, tables: Mapping[int, Tensor]) -> Value:
    """The elements that `tables` lists for some axes, stored in the same order as `x`."""
    rank, order = len(x.shape), storage_order(x.strides)
    shape = [len(tables[axis]) if axis in tables else size for axis, size in enumerate(x.shape)]
    source = moved_last(x, list(tables))
    for axis in tables:
        source = source.unsqueeze(axis)
    source = source.broadcast_to([*shape, *source.shape[rank:]])
    indices = [
        op.constant(table).reshape(along(axis, rank)).broadcast_to(shape).permute(order)
        for axis, table in tables.items()
    ]
    stored = source.permute([*order, *range(rank, len(source.shape))])
    return op.call("gather", stored, *indices).permute(inverse(order))


def repeated(op: Op, x: Value) -> Value:
    """Each element a whole number of times, which needs no indices."""
    order = storage_order(x.strides)
    spaced = x.permute(order).reshape([n for axis in order for n in (x.shape[axis], 1)])
    spread = [n for axis in order for n in (x.shape[axis], op.shape[axis] // x.shape[axis])]
    return spaced.broadcast_to(spread).reshape([op.shape[a] for a in order]).permute(inverse(order))


def nearest_sources(op: Op, axis: int) -> Tensor:
    """PyTorch's own answer, because its kernels round differently by device, layout and size."""
    example, rank = traced(op.node.args[0]), len(op.shape)
    dtype = torch.float64 if op.dtype == "float64" else torch.float32
    places = torch.arange(example.shape[axis], dtype=dtype, device=example.device)
    channels = min(example.shape[1], 4)  # From four on, the count does not choose the kernel.
    probe = places.view(along(axis, rank)).expand(1, channels, *example.shape[2:])
    if example.movedim(1, -1).is_contiguous():
        probe = probe.movedim(1, -1).contiguous().movedim(-1, 1)
    resized: Tensor = op.node.target(probe, *[*op.arguments.values()][1:])
    return resized.movedim(axis, -1)[(0,) * (rank - 1)].long().cpu()


@rule(*NEAREST)
def nearest(op: Op, x: Value, *_: Any) -> Value:
    tables = {axis: nearest_sources(op, axis) for axis in range(2, len(x.shape))}
    repeats = all(
        torch.equal(table, torch.arange(size, device="cpu").repeat_interleave(len(table) // size))
        for table, size in zip(tables.values(), x.shape[2:], strict=True)
    )
    return repeated(op, x) if repeats and 0 not in x.shape else picked(op, x, tables)


def coordinates(op: Op, old: int, new: int, factor: float | None) -> Tensor:
    """Where each result lies among the input's elements, rounded as in PyTorch's kernels."""
    places = torch.arange(new, dtype=getattr(torch, widened(op.dtype)), device="cpu")
    if op.arguments["align_corners"]:
        return places * ((old - 1) / max(new - 1, 1))
    return (places + 0.5) * (1 / factor if factor and factor > 0 else old / new) - 0.5


def linear_taps(places: Tensor, step: int = 1) -> Taps:
    places = places.clamp(min=0)
    return [(places.floor(), 1 - places.frac()), (places.floor() + step, places.frac())]


def cubic_taps(places: Tensor) -> Taps:
    """Keys' kernel, with PyTorch's parameter."""
    a, first = -0.75, places.floor()
    past = places - first
    near = [((a + 2) * d - (a + 3)) * d * d + 1 for d in (past, 1 - past)]
    far = [a * (((d - 5) * d + 8) * d - 4) for d in (1 + past, 2 - past)]
    return [(first - 1, far[0]), (first, near[0]), (first + 1, near[1]), (first + 2, far[1])]


def blended(op: Op, x: Value, axis: int, taps: Taps) -> Value:
    """One gather serves all the terms."""
    indices = torch.cat([places for places, _ in taps]).long().clamp(0, x.shape[axis] - 1)
    gathered, size = picked(op, x, {axis: indices}), op.shape[axis]
    terms = [
        op.apply(
            "mul",
            gathered.slice(axis, i * size, (i + 1) * size, 1),
            op.constant(weights).reshape(along(axis, len(x.shape))),
        )
        for i, (_, weights) in enumerate(taps)
    ]
    return functools.reduce(functools.partial(op.apply, "add"), terms)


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
        if "cubic" in str(op.node.target):
            taps = cubic_taps(coordinates(op, old, new, factor))
        elif old == new and op.is_on_cpu:
            taps = linear_taps(coordinates(op, old, new, None), step=0)
        else:
            taps = linear_taps(coordinates(op, old, new, factor))
        x = blended(op, x, axis, taps)
    return x
