"""Rules for distances and losses."""

import math

import torch

from braid import _core
from braid._core import Negative, Value
from braid._torch.elementwise import clamp, wide
from braid._torch.indexing import take
from braid._torch.layers import reduced, require_alike
from braid._torch.translation import Op, is_floating, require, rule

MOST_DIFFERENCES = 1 << 26  # A device may store them all.


def distance(op: Op, a: Value, b: Value, p: float) -> Value:
    """Between rows, which lie along the last axis."""
    require(is_floating(op.dtype), "it takes integers")
    count = math.prod(op.shape) * max(a.shape[-1], b.shape[-1])
    require(0 < count <= MOST_DIFFERENCES, "it has no differences, or too many")
    gaps = op.apply("abs", op.apply("sub", wide(a), wide(b)))
    if math.isinf(p):
        extreme = "reduce_max" if p > 0 else "reduce_min"
        return _core.reduce(extreme, gaps, [-1], True).reshape(op.shape)
    if p == 0:
        terms = op.apply("minimum", op.apply("ceil", gaps), 1)
    else:
        terms = gaps if p == 1 else _core.power(gaps, p)
    total = _core.reduce("reduce_sum", terms, [-1], True).reshape(op.shape)
    return total if p in (0, 1) else _core.power(total, 1 / p)


@rule("_cdist_forward")
def all_distances(op: Op, a: Value, b: Value, p: float, _: object) -> Value:
    require(a.dtype == b.dtype in ("float32", "float64"), "its types are wrong")
    return distance(op, a.unsqueeze(len(a.shape) - 1), b.unsqueeze(len(b.shape) - 2), p)


@rule("_pdist_forward")
def pair_distances(op: Op, x: Value, p: float) -> Value:
    require(x.dtype in ("float32", "float64") and op.shape[0] <= MOST_DIFFERENCES, "it is unfit")
    pairs = torch.triu_indices(x.shape[0], x.shape[0], 1, device="cpu")
    a, b = (take(x, [0], [op.constant(rows)], Negative.Fails) for rows in pairs)
    return distance(op, a, b, p)


def total_of(op: Op, losses: Value, how: int) -> Value:
    if how:
        return reduced(op, "reduce_mean" if how == 1 else "reduce_sum", losses)
    return losses.reshape(op.shape)


@rule("binary_cross_entropy")
def binary_cross_entropy(op: Op, p: Value, target: Value, weight: Value | None, how: int) -> Value:
    def probability(x: Value) -> Value:
        is_bad = op.apply("logical_not", op.apply("equal", x, clamp(op, x, 0, 1)))
        return wide(_core.checked(x, is_bad, "a probability is not between 0 and 1"))

    p, target = probability(p), probability(target)
    logs = op.apply("log", p), op.apply("log1p", op.apply("neg", p))
    of_yes, of_no = (op.apply("maximum", log, -100) for log in logs)
    of_no = op.apply("mul", op.apply("sub", target, 1), of_no)
    losses = op.apply("sub", of_no, op.apply("mul", target, of_yes))
    return total_of(op, op.apply("mul", losses, weight) if weight else losses, how)


@rule("multi_margin_loss")
def multi_margin_loss(
    op: Op, x: Value, target: Value, p: int, margin: float, weight: Value | None, how: int
) -> Value:
    require_alike(x, weight)
    require(target.dtype == "int64" and 0 not in x.shape, "it has no classes")
    x, target = wide(x.reshape([-1, *(x.shape[-1:] or [1])])), target.reshape([-1, 1])
    right = _core.gather_elements(x, target, 1, Negative.Fails)
    excess = op.apply("add", op.apply("sub", margin, right), x)
    is_other = op.apply("logical_not", op.apply("equal", op.places(x.shape[1]), target))
    counts = op.apply("bitwise_and", op.apply("less", 0, excess), is_other)
    terms = excess if p == 1 else _core.power(excess, p)
    if weight:
        terms = op.apply("mul", terms, wide(take(weight, [0], [target], Negative.Fails)))
    terms = op.apply("where", counts, terms, op.scalar(0, terms.dtype))
    return total_of(op, _core.reduce("reduce_mean", terms, [1], False), how)
