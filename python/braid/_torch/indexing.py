"""Rules for the operators that pick or place elements by index.

Only in `x[indices]` does a negative index count from the end. Elsewhere it fails the run.
"""

from typing import Any

from braid import _core
from braid._core import Negative, Value
from braid._torch.translation import Op, require, rule


def take(x: Value, axes: list[int], lists: list[Value], negative: Negative) -> Value:
    require(
        all(each.dtype in ("int32", "int64") for each in lists), "it has a mask or narrow indices"
    )
    return _core.index_axes(x, axes, lists, negative)


rule("embedding")(lambda op, table, indices, *_: take(table, [0], [indices], Negative.Fails))


@rule("index_select")
def index_select(op: Op, x: Value, axis: int, indices: Value) -> Value:
    require(x.shape, "its input is a scalar")
    return take(x, [axis % len(x.shape)], [indices.reshape([-1])], Negative.Fails)


@rule("index.Tensor", "_unsafe_index.Tensor")
def index(op: Op, x: Value, optional_indices: list[Value | None]) -> Value:
    axes = [axis for axis, indices in enumerate(optional_indices) if indices is not None]
    lists = [indices for indices in optional_indices if indices is not None]
    return take(x, axes, lists, Negative.CountsFromEnd)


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
