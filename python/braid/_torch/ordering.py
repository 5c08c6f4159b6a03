"""Rules for sorting, searching, and running products and extremes."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from braid import _core
from braid._core import Negative, Value
from braid._torch.elementwise import is_nan, promoted, wide
from braid._torch.indexing import with_an_axis
from braid._torch.translation import Op, Operand, is_floating, require, rule

LONGEST_SORT = 4096  # On a GPU, where `top_k` compares each pair in a row.


@rule("topk")
def top_k(op: Op, x: Value, k: int, axis: int, largest: bool, is_sorted: bool) -> list[Value]:
    attributes = {"axis": axis, "k": k, "largest": int(largest)}
    return shaped(op, op.builder.call("top_k", [with_an_axis(x)], attributes))


def shaped(op: Op, results: list[Value]) -> list[Value]:
    return [x.reshape(op.shape) for x in results]


def in_order(op: Op, x: Value, axis: int, is_descending: bool = False) -> list[Value]:
    """The values and their places. NaN is the largest, and equal elements keep their order."""
    x = x.cast("uint8") if x.dtype == "bool" else x
    require(op.is_on_cpu or x.shape[axis] <= LONGEST_SORT, "its rows are long")
    attributes = {"axis": axis, "k": x.shape[axis], "largest": int(is_descending)}
    return op.builder.call("top_k", [x], attributes)


@rule("sort", "sort.stable")
def sort(op: Op, x: Value, *_: Any) -> list[Value]:
    named = op.arguments
    return shaped(op, in_order(op, with_an_axis(x), named["dim"], named["descending"]))


@rule("kthvalue")
def kth_value(op: Op, x: Value, k: int, axis: int, _: bool) -> list[Value]:
    x = with_an_axis(x)
    require(0 < k <= x.shape[axis] and x.dtype != "bool", "it has no such element")
    return shaped(op, [each.select(axis, k - 1) for each in in_order(op, x, axis)])


def median(skips_nan: bool, op: Op, x: Value, axis: int | None = None, *_: Any) -> Any:
    """The lower of the two in the middle."""
    rows, along = (x.reshape([-1]), 0) if axis is None else (with_an_axis(x), axis)
    require(rows.shape[along] and x.dtype != "bool", "it has no numbers")
    is_number = op.apply("logical_not", is_nan(op, rows)).cast("int64")
    numbers = _core.reduce("reduce_sum", is_number, [along], True)
    place = op.apply("div", op.apply("sub", numbers, 1), 2)
    if not skips_nan:
        length = op.constant(torch.tensor(rows.shape[along], device="cpu"))
        place = op.apply("where", op.apply("less", numbers, length), numbers, place)
    ordered = in_order(op, rows, along)
    both = shaped(op, [_core.gather_elements(x, place, along, Negative.Fails) for x in ordered])
    return both[0] if axis is None else both


rule("median", "median.dim")(functools.partial(median, False))
rule("nanmedian", "nanmedian.dim")(functools.partial(median, True))


def bisect(op: Op, rows: Value, wanted: Value, is_right: bool) -> Value:
    """By PyTorch's own steps, which decide the answer if a row has a NaN or is not sorted."""
    length = rows.shape[-1]
    low, high = (
        op.constant(torch.tensor(n, device="cpu")).broadcast_to(wanted.shape) for n in (0, length)
    )
    for _ in range(length.bit_length()):
        middle = op.apply("shift_right", op.apply("add", low, high), 1)
        is_open = op.apply("less", low, high)
        place = op.apply("mul", middle, is_open.cast("int64"))
        found = _core.gather_elements(rows, place, -1, Negative.Fails)
        is_past = op.apply("less" if is_right else "less_equal", wanted, found)
        above = op.apply("add", middle, is_open.cast("int64"))
        low, high = op.apply("where", is_past, low, above), op.apply("where", is_past, middle, high)
    return low


@rule("searchsorted.Tensor", "searchsorted.Scalar", "bucketize.Tensor", "bucketize.Scalar")
def search(op: Op, a: Operand, b: Operand, *_: Any) -> Value:
    named = op.arguments
    rows, wanted = promoted(op, (a, b))[:: -1 if "boundaries" in named else 1]
    side, order = named.get("side"), named.get("sorter")
    require(side in ((None, "right") if named["right"] else (None, "left", "right")), "no side")
    require(rows.shape and rows.dtype != "bool", "it has no rows of numbers")
    if order:
        require(order.dtype == "int64" and order.shape == rows.shape, "its order does not fit")
        rows = _core.gather_elements(rows, order, -1, Negative.Fails)
    if len(rows.shape) == 1:
        wanted = wanted.reshape([-1])
    else:
        is_alike = "boundaries" not in named and rows.shape[:-1] == wanted.shape[:-1]
        require(is_alike, "its rows do not match")
    return bisect(op, rows, wanted, named["right"] or side == "right").reshape(op.shape)


@rule("repeat_interleave.Tensor")
def repeated_places(op: Op, counts: Value, total: int) -> Value:
    require(counts.shape[0] and counts.dtype in ("int32", "int64"), "it has no counts")
    counts = counts.cast("int64")
    counts = _core.checked(counts, op.apply("less", counts, 0), "a count of repeats is negative")
    ends = op.call("cumsum", counts, axes=[0])
    is_right = op.apply("equal", ends.select(0, -1), op.scalar(total, "int64"))
    is_wrong = op.apply("logical_not", is_right).broadcast_to(ends.shape)
    ends = _core.checked(ends, is_wrong, "the repeats do not add up to output_size")
    return bisect(op, ends, op.places(total), is_right=True)


def running(x: Value, axis: int, combine: Callable[[Value, Value], Value]) -> Value:
    """Hillis and Steele's scan, in which each step doubles the reach."""
    length, reach = x.shape[axis], 1
    while reach < length:
        rest = combine(x.slice(axis, 0, length - reach, 1), x.slice(axis, reach, length, 1))
        x = _core.concat([x.slice(axis, 0, reach, 1), rest], axis)
        reach *= 2
    return x


@rule("cumprod")
def running_product(op: Op, x: Value, axis: int, _: object) -> Value:
    """In float64, so that a stretch of a row does not overflow where the whole would not."""
    x = with_an_axis(x.cast(op.dtype)).cast("float64" if is_floating(op.dtype) else "int64")
    return running(x, axis, functools.partial(op.apply, "mul")).reshape(op.shape)


@rule("logcumsumexp")
def running_log_sum(op: Op, x: Value, axis: int) -> Value:
    def log_of_sum(a: Value, b: Value) -> Value:
        high, gap = op.apply("maximum", a, b), op.apply("abs", op.apply("sub", a, b))
        total = op.apply("add", high, op.apply("softplus", op.apply("neg", gap)))
        return op.apply("where", op.apply("is_nan", gap), high, total)  # As for two infinities.

    require(is_floating(x.dtype), "it takes integers")
    return running(wide(with_an_axis(x)), axis, log_of_sum).reshape(op.shape)


def running_extreme(opcode: str, op: Op, x: Value, axis: int) -> list[Any]:
    x = with_an_axis(x)
    best = running(x, axis, functools.partial(op.apply, opcode))

    def places() -> Value:
        """Of several equal elements, or several NaN, the last."""
        is_best = op.apply("bitwise_or", op.apply("equal", x, best), is_nan(op, x))
        own = op.places(x.shape[axis]).reshape([-1] + [1] * (~axis % len(x.shape)))
        marks = op.apply("mul", is_best.cast("int64"), own)
        return running(marks, axis, functools.partial(op.apply, "maximum")).reshape(op.shape)

    return [best.reshape(op.shape), places]


rule("cummax")(functools.partial(running_extreme, "maximum"))
rule("cummin")(functools.partial(running_extreme, "minimum"))
