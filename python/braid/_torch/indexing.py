"""Rules for the operators that pick or place elements by index.

Only in `x[indices]` does a negative index count from the end. Elsewhere it fails the run.
"""

import math
from typing import Any

import numpy as np

from braid import _core
from braid._core import Negative, Value
from braid._torch.tensors import inverse
from braid._torch.translation import Op, require, rule


def require_integers(lists: list[Value]) -> None:
    require(
        all(each.dtype in ("int32", "int64") for each in lists), "it has a mask or narrow indices"
    )


def take(x: Value, axes: list[int], lists: list[Value], negative: Negative) -> Value:
    require_integers(lists)
    return _core.index_axes(x, axes, lists, negative)


def put(
    x: Value, axes: list[int], lists: list[Value], values: Value, adds: bool, negative: Negative
) -> Value:
    """`x` with `values` in the places that `take` would read."""
    require_integers(lists)
    require(values.dtype == x.dtype, "its operands differ in type")
    others = [axis for axis in range(len(x.shape)) if axis not in axes]
    kept = [x.shape[axis] for axis in others]
    common = np.broadcast_shapes(*(each.shape for each in lists))
    start = axes[0] if axes[-1] - axes[0] < len(axes) else 0
    shape = [*kept[:start], *common, *kept[start:]]
    while len(values.shape) > len(shape) and values.shape[0] == 1:
        values = values.select(0, 0)

    stop, count = start + len(common), math.prod(common)
    indexed_last = [*range(start), *range(stop, len(shape)), *range(start, stop)]
    updates = values.broadcast_to(shape).permute(indexed_last).reshape([*kept, count])
    places = [i.broadcast_to(common).reshape([count]).broadcast_to(updates.shape) for i in lists]
    result = _core.scatter([x.permute(others + axes), updates, *places], adds, negative)
    return result.permute(inverse(others + axes))


def given(optional_indices: list[Value | None]) -> tuple[list[int], list[Value]]:
    axes = [axis for axis, indices in enumerate(optional_indices) if indices is not None]
    return axes, [indices for indices in optional_indices if indices is not None]


rule("embedding")(lambda op, table, indices, *_: take(table, [0], [indices], Negative.Fails))


@rule("index_select")
def index_select(op: Op, x: Value, axis: int, indices: Value) -> Value:
    require(x.shape, "its input is a scalar")
    return take(x, [axis % len(x.shape)], [indices.reshape([-1])], Negative.Fails)


@rule("index.Tensor", "_unsafe_index.Tensor")
def index(op: Op, x: Value, optional_indices: list[Value | None]) -> Value:
    return take(x, *given(optional_indices), Negative.CountsFromEnd)


@rule("index_put", "_unsafe_index_put")
def index_put(
    op: Op, x: Value, optional_indices: list[Value | None], values: Value, adds: bool
) -> Value:
    axes, lists = given(optional_indices)
    require(axes, "it has no indices")
    if [each.dtype for each in lists] != ["bool"] or values.shape not in ([], [1]):
        return put(x, axes, lists, values, adds, Negative.CountsFromEnd)
    mask, start = lists[0], axes[0]
    stop = start + len(mask.shape)
    require(mask.shape == x.shape[start:stop], "its mask has another shape")
    require(values.dtype == x.dtype and not adds, "it has a mask")
    mask = mask.reshape(mask.shape + [1] * (len(x.shape) - stop))
    return _core.elementwise("where", [mask, values.reshape([]), x])


@rule("index_copy")
def index_copy(op: Op, x: Value, axis: int, indices: Value, source: Value) -> Value:
    require(x.shape, "its input is a scalar")
    require(indices.dtype == "int64" and len(indices.shape) < 2, "its indices are no int64 list")
    axis, rows = axis % len(x.shape), indices.reshape([-1])
    wanted = x.shape[:axis] + rows.shape + x.shape[axis + 1 :]
    require(source.shape == wanted, "its source has another shape")
    return put(x, [axis], [rows], source, False, Negative.Fails)


@rule("gather")
def gather(op: Op, x: Value, axis: int, indices: Value, sparse_grad: bool) -> Value:
    require(x.shape, "its input is a scalar")
    return _core.gather_elements(x, indices, axis, Negative.Fails)


@rule("scatter.src", "scatter.value", "scatter_add")
def scatter(op: Op, x: Value, axis: int, indices: Value, source: Any) -> Value:
    require(x.shape, "its input is a scalar")
    if not isinstance(source, Value):
        source = op.scalar(op.fitting(source)).broadcast_to(indices.shape)
    for other, size in enumerate(indices.shape):
        source = source.slice(other, 0, size, 1)
    adds = "scatter_add" in str(op.node.target)
    return _core.scatter_elements(x, indices, source, axis, adds, Negative.Fails)
