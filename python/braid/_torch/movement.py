"""Rules for the operators that view, make and join tensors."""

import math
from itertools import accumulate
from typing import Any

import torch
from torch.fx import Node

from braid import _core
from braid._core import Negative, Value
from braid._torch.facts import traced
from braid._torch.indexing import put, with_an_axis
from braid._torch.tensors import storage_order
from braid._torch.translation import STORE, Op, require, rule

END = 2**63 - 1

# Values never change, so a copy is the value itself. Each result is cast to its traced type.
rule("alias", "detach", "clone", "lift_fresh_copy", "_to_copy")(lambda op, x, *_: x)
rule("prims.convert_element_type.default")(lambda op, x, dtype: x)
rule("view", "view_copy", "_unsafe_view", "unsqueeze", "squeeze", "squeeze.dim", "squeeze.dims")(
    lambda op, x, *_: x.reshape(op.shape)
)
rule("expand")(lambda op, x, *_: x.broadcast_to(op.shape))
rule("copy")(lambda op, _, source, non_blocking: source.broadcast_to(op.shape))
rule("permute", "permute_copy")(
    lambda op, x, order: x.permute([axis % len(order) for axis in order])
)
rule("select.int")(lambda op, x, axis, index: x.select(axis, index))


@rule("slice.Tensor")
def slice_of(op: Op, x: Value, axis: int, start: int | None, stop: int | None, step: int) -> Value:
    return x.slice(axis, start or 0, END if stop is None else stop, step)


@rule("narrow_copy")
def narrow(op: Op, x: Value, axis: int, start: int, length: int) -> Value:
    return x.slice(axis, start, END, 1).slice(axis, 0, length, 1)


@rule("unbind_copy.int")
def unbind(op: Op, x: Value, axis: int) -> list[Value]:
    return [x.select(axis, i) for i in range(x.shape[axis])]


@rule("split_with_sizes")
def split(op: Op, x: Value, sizes: list[int], axis: int) -> list[Value]:
    ends = zip(sizes, accumulate(sizes), strict=True)
    return [x.slice(axis, end - size, end, 1) for size, end in ends]


@rule("flip")
def flip(op: Op, x: Value, axes: list[int]) -> Value:
    for axis in axes:
        x = x.flip(axis)
    return x


@rule("unfold")
def unfold(op: Op, x: Value, axis: int, size: int, step: int) -> Value:
    x = with_an_axis(x)
    strides = [*x.strides, x.strides[axis]]
    strides[axis % len(x.shape)] *= step
    return x.restride(op.shape, strides[-len(op.shape) :], 0)


@rule("diagonal")
def diagonal(op: Op, x: Value, offset: int, first: int, second: int) -> Value:
    x = x.slice(second if offset > 0 else first, abs(offset), END, 1)
    both = (first % len(x.shape), second % len(x.shape))
    others = [stride for axis, stride in enumerate(x.strides) if axis not in both]
    return x.restride(op.shape, [*others, x.strides[first] + x.strides[second]], 0)


@rule("as_strided", "as_strided_copy")
def as_strided(op: Op, x: Value, shape: list[int], strides: list[int], offset: int | None) -> Value:
    """Its strides refer to PyTorch's layout, which Braid's need not match."""
    base, start = op.operand_metadata(0), traced(op.node.args[0]).storage_offset()
    count = math.prod(base.shape)
    last = sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    require(base.is_dense() and not offset and last < count, "it reaches outside its input")
    require(offset is None or (type(start) is int and start == 0), "it reaches outside its input")
    flat = x.permute(storage_order(base.strides)).reshape([count])
    return flat.restride(shape, [stride * flat.strides[0] for stride in strides], 0)


def filled(op: Op, number: float) -> Value:
    return op.scalar(number).broadcast_to(op.shape)


rule("full", "full_like")(lambda op, _, number, *rest: filled(op, op.fitting(number)))
rule("scalar_tensor")(lambda op, number, *_: filled(op, number))
rule("empty.memory_format", "empty_strided", "empty_permuted")(lambda op, *_: filled(op, 0))


@rule("arange.start_step")
def arange(op: Op, start: float, stop: float, step: float, *_: Any) -> Value:
    dtype = getattr(torch, op.dtype)
    return op.constant(torch.arange(start, stop, step, dtype=dtype, device="cpu"))


@rule("linspace", "logspace", "tril_indices", "triu_indices")
def listed(op: Op, *_: Any) -> Value:
    settings = {"dtype": getattr(torch, op.dtype), "device": traced(op.node).device}
    return op.constant(op.node.target(*[*op.arguments.values()][: len(op.node.args)], **settings))


def joined(op: Op, parts: list[Value], axis: int) -> Value:
    kept = [part.cast(op.dtype) for part in parts if 0 not in part.shape]
    if len(kept) < 2:
        return kept[0] if kept else filled(op, 0)
    return _core.concat(kept, axis)


@rule("cat")
def concatenate(op: Op, _: list[Value], axis: int) -> Value:
    """Nested ones become one, into which all the producers can write."""

    def is_alike(node: Node) -> bool:
        return bool(
            node.target is op.node.target
            and traced(node).dtype == traced(op.node).dtype
            and (*node.args, 0)[1] % len(op.shape) == axis % len(op.shape)
        )

    def is_nested(node: Node) -> bool:
        has_parts = all(source in op.values for source in node.all_input_nodes)
        return is_alike(node) and len(node.users) == 1 and has_parts

    # Only the outermost gathers the parts, or a growing sequence would take quadratic time.
    is_outermost = len(op.node.users) != 1 or not all(map(is_alike, op.node.users))
    parts, pending = [], [*reversed(op.node.args[0])]
    while pending:
        node = pending.pop()
        if is_outermost and is_nested(node):
            pending += reversed(node.args[0])
        else:
            parts.append(op.values[node])
    return joined(op, parts, axis)


@rule("slice_scatter")
def replace_slice(
    op: Op, x: Value, part: Value, axis: int, start: int | None, stop: int | None, step: int
) -> Value:
    places = range(x.shape[axis])[start:stop:step]
    is_update = any(user.target is STORE for user in op.node.users)
    # In an update, the rest of the input then stays where it is.
    if step != 1 or (is_update and len(places) < x.shape[axis]):
        rows = op.constant(torch.tensor(places, dtype=torch.int64, device="cpu"))
        return put(x, [axis % len(x.shape)], [rows], part.cast(x.dtype), None, Negative.Fails)
    first = places.start
    before, after = x.slice(axis, 0, first, 1), x.slice(axis, first + part.shape[axis], END, 1)
    return joined(op, [before, part, after], axis)


@rule("constant_pad_nd")
def pad(op: Op, x: Value, amounts: list[int], value: float) -> Value:
    amounts = [*amounts, *[0] * (2 * len(x.shape) - len(amounts))]
    fill = op.fitting(value) if max(amounts, default=0) > 0 else 0
    return _core.pad(x, amounts[-2::-2], amounts[::-2], op.scalar(fill))


@rule("repeat")
def tile(op: Op, x: Value, times: list[int]) -> Value:
    return _core.tile(x.reshape([1] * (len(times) - len(x.shape)) + x.shape), times)
