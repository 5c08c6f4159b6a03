"""Rules for the operators that pick or place elements by index.

Only in `x[indices]` does a negative index count from the end. Elsewhere it fails the run.
"""

from collections.abc import Sequence
from typing import Any

from braid._core import Value
from braid._torch.translation import Op, require, rule


def moved_last(x: Value, axes: Sequence[int]) -> Value:
    return x.permute([*(axis for axis in range(len(x.shape)) if axis not in axes), *axes])


def take(op: Op, x: Value, axes: list[int], lists: list[Value], from_end: bool = False) -> Value:
    """As in NumPy, the indices' axes take the place of those indexed if these are neighbours."""
    require(
        all(each.dtype in ("int32", "int64") for each in lists), "it has a mask or narrow indices"
    )
    start = axes[0] if axes[-1] - axes[0] < len(axes) else 0
    count = len(op.shape) - len(x.shape) + len(axes)
    source = moved_last(x, axes)
    for _ in range(count):
        source = source.unsqueeze(start)
    trailing = [1] * (len(op.shape) - start - count)
    lists = [each.reshape(each.shape + trailing).broadcast_to(op.shape) for each in lists]
    source = source.broadcast_to([*op.shape, *(x.shape[axis] for axis in axes)])
    return op.call("gather", source, *lists, from_end=int(from_end))


rule("embedding")(lambda op, table, indices, *_: take(op, table, [0], [indices]))


@rule("index_select")
def index_select(op: Op, x: Value, axis: int, indices: Value) -> Value:
    require(x.shape, "its input is a scalar")
    return take(op, x, [axis % len(x.shape)], [indices.reshape([-1])])


@rule("index.Tensor", "_unsafe_index.Tensor")
def index(op: Op, x: Value, optional_indices: list[Value | None]) -> Value:
    axes = [axis for axis, indices in enumerate(optional_indices) if indices is not None]
    lists = [indices for indices in optional_indices if indices is not None]
    return take(op, x, axes, lists, from_end=True)


@rule("gather")
def gather(op: Op, x: Value, axis: int, indices: Value, sparse_grad: bool) -> Value:
    require(x.shape, "its input is a scalar")
    axis %= len(x.shape)
    for other, size in enumerate(indices.shape):
        x = x if other == axis else x.slice(other, 0, size, 1)
    rows = moved_last(x, [axis]).unsqueeze(axis)
    return op.call(
        "gather", rows.broadcast_to([*indices.shape, x.shape[axis]]), indices, from_end=0
    )


@rule("scatter.src", "scatter.value", "scatter_add")
def scatter(op: Op, x: Value, axis: int, indices: Value, source: Any) -> Value:
    reduction = "add" if "scatter_add" in str(op.node.target) else "none"
    require(x.shape, "its input is a scalar")
    axis %= len(x.shape)
    if not isinstance(source, Value):
        source = op.scalar(op.fitting(source)).broadcast_to(indices.shape)
    for other, size in enumerate(indices.shape):
        source = source.slice(other, 0, size, 1)
    rows = [moved_last(value, [axis]) for value in (x, source, indices)]
    order = [*range(axis), len(x.shape) - 1, *range(axis, len(x.shape) - 1)]
    return op.call("scatter", *rows, reduction=reduction, from_end=0).permute(order)
