"""Rules for the operators that pick or place elements by index.

Only in `x[indices]` does a negative index count from the end. Elsewhere it fails the run.
"""

import math

import numpy as np
import torch

from braid import _core
from braid._core import Negative, Value
from braid._torch.tensors import inverse
from braid._torch.translation import Op, require, rule


def require_integers(lists: list[Value]) -> None:
    require(
        all(each.dtype in ("int32", "int64") for each in lists), "it has a mask or narrow indices"
    )


def with_an_axis(x: Value) -> Value:
    """Where an operator names an axis, PyTorch takes a scalar for a list of one."""
    return x if x.shape else x.reshape([1])


def take(x: Value, axes: list[int], lists: list[Value], negative: Negative) -> Value:
    require_integers(lists)
    return _core.index_axes(x, axes, lists, negative)


def put(
    x: Value,
    axes: list[int],
    lists: list[Value],
    values: Value,
    opcode: str | None,
    negative: Negative,
) -> Value:
    """`x` with `values` in the places that `take` would read. An `opcode` combines the two."""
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
    result = _core.scatter([x.permute(others + axes), updates, *places], opcode, negative)
    return result.permute(inverse(others + axes))


def given(optional_indices: list[Value | None]) -> tuple[list[int], list[Value]]:
    axes = [axis for axis, indices in enumerate(optional_indices) if indices is not None]
    return axes, [indices for indices in optional_indices if indices is not None]


rule("embedding")(lambda op, table, indices, *_: take(table, [0], [indices], Negative.Fails))


@rule("index_select")
def index_select(op: Op, x: Value, axis: int, indices: Value) -> Value:
    x, rows = with_an_axis(x), indices.reshape([-1])
    return take(x, [axis % len(x.shape)], [rows], Negative.Fails).reshape(op.shape)


@rule("index.Tensor", "_unsafe_index.Tensor")
def index(op: Op, x: Value, optional_indices: list[Value | None]) -> Value:
    return take(x, *given(optional_indices), Negative.CountsFromEnd)


@rule("index_put", "_unsafe_index_put")
def index_put(
    op: Op, x: Value, optional_indices: list[Value | None], values: Value, adds: bool
) -> Value:
    axes, lists = given(optional_indices)
    require(axes, "it has no indices")
    if [each.dtype for each in lists] != ["bool"]:
        return put(x, axes, lists, values, "add" if adds else None, Negative.CountsFromEnd)
    mask, start = lists[0], axes[0]
    stop = start + len(mask.shape)
    require(mask.shape == x.shape[start:stop], "its mask has another shape")
    require(values.dtype == x.dtype and not adds, "it has a mask")
    rest = x.shape[stop:]
    if len(values.shape) == len(rest) + 1 and values.shape[0] == 1:
        values = values.select(0, 0)
    if len(values.shape) <= len(rest):
        return op.apply(
            "where", mask.reshape(mask.shape + [1] * len(rest)), values.broadcast_to(rest), x
        )
    require(start == 0 and len(values.shape) == len(rest) + 1, "it has a mask")
    mask, count = mask.reshape([-1]), op.constant(torch.tensor(values.shape[0], device="cpu"))
    is_right = op.apply("equal", _core.reduce("reduce_sum", mask.cast("int64"), [0], False), count)
    is_wrong = op.apply("logical_not", is_right).broadcast_to(mask.shape)
    mask = _core.checked(mask, is_wrong, "a mask picks more or fewer rows than it is given")
    rows = values.broadcast_to([values.shape[0], *rest])
    return rows_by_mask(op, x.reshape(mask.shape + rest), mask, rows).reshape(op.shape)


def rows_by_mask(op: Op, x: Value, mask: Value, rows: Value) -> Value:
    """Where the list `mask` is true, the next of `rows` replaces the row of `x`."""
    require(mask.shape[0] and rows.shape[0], "it has nothing to place")
    ones = mask.cast("int64")
    places = op.apply("mul", op.apply("sub", op.call("cumsum", ones, axes=[0]), 1), ones)
    chosen = take(rows, [0], [places], Negative.Fails)
    return op.apply("where", mask.reshape([-1] + [1] * (len(x.shape) - 1)), chosen, x)


@rule("gather")
def gather(op: Op, x: Value, axis: int, indices: Value, sparse_grad: bool) -> Value:
    x, indices = with_an_axis(x), with_an_axis(indices)
    return _core.gather_elements(x, indices, axis, Negative.Fails).reshape(op.shape)
