"""Rules for the operators that combine elements as they place them, or place them by a mask."""

import math
from collections.abc import Callable
from typing import Any

import torch

from braid import _core
from braid._core import Negative, Value
from braid._torch.elementwise import divide, wide
from braid._torch.indexing import put, rows_by_mask, take, with_an_axis
from braid._torch.translation import Op, is_floating, require, rule

Scatter = Callable[[Value, Value, str | None], Value]  # Of the data, the updates and an opcode.

OPCODES = {"sum": "add", "mean": "add", "prod": "mul", "amax": "maximum", "amin": "minimum"}
OPCODES |= {"add": "add", "multiply": "mul"}


def identity_of(opcode: str, dtype: str) -> float:
    if opcode in ("add", "mul") or dtype == "bool":
        return int(opcode in ("mul", "minimum"))
    if is_floating(dtype):
        return -math.inf if opcode == "maximum" else math.inf
    limits = torch.iinfo(getattr(torch, dtype))
    return int(limits.min if opcode == "maximum" else limits.max)


def reducing(op: Op, scatter: Scatter, x: Value, source: Value, how: str, has_self: bool) -> Value:
    def filled(number: float, like: Value) -> Value:
        return op.scalar(number).broadcast_to(like.shape)

    require(how in OPCODES and source.dtype == x.dtype, "its reduction or its types are wrong")
    if not has_self:
        x = scatter(x, filled(identity_of(OPCODES[how], x.dtype), source), None)
    result = scatter(x, source, OPCODES[how])
    if how == "mean":
        require(x.dtype != "bool", "it takes booleans")
        counts = scatter(filled(int(has_self), x), filled(1, source), "add")
        counts = op.apply("where", op.apply("logical_not", counts), op.scalar(1), counts)
        if is_floating(x.dtype):
            return op.apply("div", result, counts).reshape(op.shape)
        result = divide(op, result, counts, "floor")
    return result.reshape(op.shape)


@rule("scatter.src", "scatter.value", "scatter.reduce", "scatter.value_reduce")
@rule("scatter_add", "scatter_reduce.two")
def scatter_elements(op: Op, x: Value, axis: int, indices: Value, source: Any, *_: Any) -> Value:
    def scatter(data: Value, updates: Value, opcode: str | None) -> Value:
        return _core.scatter_elements(data, indices, updates, axis, opcode, Negative.Fails)

    x, indices = with_an_axis(x), with_an_axis(indices)
    if not isinstance(source, Value):
        source = op.scalar(op.fitting(source)).broadcast_to(indices.shape)
    source = with_an_axis(source)
    for other, size in enumerate(indices.shape):
        source = source.slice(other, 0, size, 1)
    how = "add" if "scatter_add" in str(op.node.target) else op.arguments.get("reduce")
    if how is None:
        return scatter(x, source, None).reshape(op.shape)
    return reducing(op, scatter, x, source, how, op.arguments.get("include_self", True))


@rule("index_copy", "index_add", "index_reduce")
def scatter_slices(op: Op, x: Value, axis: int, indices: Value, source: Value, *_: Any) -> Value:
    def scatter(data: Value, updates: Value, opcode: str | None) -> Value:
        return put(data, [axis], [rows], updates, opcode, Negative.Fails)

    named, x, source = op.arguments, with_an_axis(x), with_an_axis(source)
    axis, rows = axis % len(x.shape), indices.reshape([-1])
    require(len(indices.shape) < 2, "its indices are no list")
    wanted = x.shape[:axis] + rows.shape + x.shape[axis + 1 :]
    require(source.shape == wanted, "its source has another shape")
    if "reduce" in named:
        require(named["reduce"] in ("prod", "mean", "amax", "amin"), "it has no such reduction")
        return reducing(op, scatter, x, source, named["reduce"], named["include_self"])
    if "alpha" not in named:
        require(indices.dtype == "int64", "its indices are not int64")
        return scatter(x, source, None).reshape(op.shape)
    if named["alpha"] != 1:
        factor = op.scalar(op.fitting(named["alpha"]), source.dtype)
        source = op.apply("bitwise_and" if op.dtype == "bool" else "mul", source, factor)
    return scatter(x, source, "add").reshape(op.shape)


@rule("index_fill.int_Scalar", "index_fill.int_Tensor")
def index_fill(op: Op, x: Value, axis: int, indices: Value, value: Value | float) -> Value:
    require(indices.dtype == "int64" and len(indices.shape) < 2, "its indices are no int64 list")
    fill = value if isinstance(value, Value) else op.scalar(op.fitting(value))
    require(not fill.shape, "its value has axes")
    x, rows = with_an_axis(x), [indices.reshape([-1])]
    return put(x, [axis % len(x.shape)], rows, fill, None, Negative.CountsFromEnd).reshape(op.shape)


@rule("put")
def put_flat(op: Op, x: Value, indices: Value, source: Value, adds: bool) -> Value:
    x, indices, source = (each.reshape([-1]) for each in (x, indices, source))
    require(indices.dtype == "int64" and indices.shape == source.shape, "its indices do not fit")
    how = "add" if adds else None
    return put(x, [0], [indices], source, how, Negative.CountsFromEnd).reshape(op.shape)


@rule("diagonal_scatter")
def replace_diagonal(op: Op, x: Value, part: Value, offset: int, first: int, second: int) -> Value:
    first, second = first % len(x.shape), second % len(x.shape)
    order = [*(axis for axis in range(len(x.shape)) if axis not in (first, second)), first, second]
    lists = [op.apply("add", op.places(part.shape[-1]), max(n, 0)) for n in (-offset, offset)]
    last = [len(order) - 2, len(order) - 1]
    result = put(x.permute(order), last, lists, part.cast(x.dtype), None, Negative.Fails)
    return result.permute([*map(order.index, range(len(order)))])


@rule("masked_scatter")
def masked_scatter(op: Op, x: Value, mask: Value, source: Value) -> Value:
    require(mask.dtype == "bool" and source.dtype == x.dtype, "its operands' types are wrong")
    x, mask = (each.broadcast_to(op.shape).reshape([-1]) for each in (x, mask))
    return rows_by_mask(op, x, mask, source.reshape([-1])).reshape(op.shape)


@rule("max_unpool2d", "max_unpool3d")
def unpool(op: Op, x: Value, indices: Value, size: list[int], *_: Any) -> Value:
    require(indices.dtype == "int64" and indices.shape == x.shape, "its indices do not fit")
    planes = math.prod(x.shape[: -len(size)])
    zeros = op.scalar(0).broadcast_to([planes, math.prod(size)])
    x, indices = (each.reshape([planes, math.prod(x.shape[-len(size) :])]) for each in (x, indices))
    return _core.scatter_elements(zeros, indices, x, 1, None, Negative.Fails).reshape(op.shape)


@rule("_embedding_bag", "_embedding_bag_forward_only")
def embedding_bag(op: Op, table: Value, indices: Value, offsets: Value, *_: Any) -> list[Value]:
    def summed(count: int, places: Value, terms: Value) -> Value:
        zeros = op.scalar(0, terms.dtype).broadcast_to([count, *terms.shape[1:]])
        return put(zeros, [0], [places], terms, "add", Negative.Fails)

    named, bags, length = op.arguments, op.shape[0], indices.shape[0]
    require(named["mode"] < 2, "it takes maxima")  # Its kernels keep a NaN only if it is the first.
    require(bags and len(indices.shape) == 1, "it has no bags")
    before = _core.concat([op.scalar(0, offsets.dtype).reshape([1]), offsets.slice(0, 0, -1, 1)], 0)
    starts = _core.checked(offsets, op.apply("less", offsets, before), "the offsets do not ascend")
    ones = op.scalar(1, "int64").broadcast_to([bags])
    started = op.call("cumsum", summed(length + 1, starts.slice(0, 0, bags, 1), ones), axes=[0])
    bag = op.apply("sub", started.slice(0, 0, length, 1), 1)

    rows = wide(take(table, [0], [indices], Negative.Fails))
    if weights := named["per_sample_weights"]:
        require(weights.dtype == table.dtype, "its operands differ in type")
        rows = op.apply("mul", rows, wide(weights).unsqueeze(1))
    is_used = op.apply("logical_not", op.apply("equal", indices, named["padding_idx"])).unsqueeze(1)
    sums = summed(bags, bag, op.apply("where", is_used, rows, op.scalar(0, rows.dtype)))
    if named["mode"] == 0:
        return [sums]
    counts = summed(bags, bag, is_used.cast(sums.dtype))
    return [op.apply("div", sums, op.apply("maximum", counts, 1))]
