"""Rules for products, windows, normalisations and reductions."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from braid import _core
from braid._core import Value
from braid._torch.elementwise import clamp, log_of_one_plus, wide
from braid._torch.movement import pad
from braid._torch.translation import Op, is_floating, require, rule, widened


def require_alike(*operands: Value | None) -> None:
    """Tracing lets mixed types through, which PyTorch's kernels refuse."""
    require(len({x.dtype for x in operands if x}) == 1, "its operands differ in type")


@rule("mm", "bmm")
def product(op: Op, a: Value, b: Value) -> Value:
    require_alike(a, b)
    return _core.matmul(a, b)


@rule("addmm", "baddbmm")
def product_with_bias(op: Op, bias: Value, a: Value, b: Value, beta: float, alpha: float) -> Value:
    require_alike(bias, a, b)
    if alpha == 1 and beta == 1:
        return _core.matmul(a, b, bias)
    product = op.apply("mul", _core.matmul(wide(a), wide(b)), alpha)
    return product if beta == 0 else op.apply("add", product, op.apply("mul", wide(bias), beta))


@rule(
    "_scaled_dot_product_flash_attention_for_cpu",
    "_scaled_dot_product_flash_attention",
    "_scaled_dot_product_efficient_attention",
    "_scaled_dot_product_cudnn_attention",
)
def attention(op: Op, query: Value, key: Value, value: Value, *_: Any) -> list[Value]:
    """PyTorch has chosen one of its kernels by now. They differ in the order of their arguments."""
    named = op.arguments
    require(named["dropout_p"] == 0, "it has dropout")
    *batch, queries, width = query.shape
    keys = key.shape[-2]
    mask = named.get("attn_mask") or named.get("attn_bias")
    if mask and mask.dtype == "bool":
        mask = op.apply("where", mask, op.scalar(0.0), op.scalar(-math.inf))
    if named["is_causal"]:
        # Flash attention on a GPU alone lines the last query up with the last key.
        is_flash = "return_debug_mask" in named and "attn_bias" not in named
        require(queries == keys or not is_flash, "it is causal but not square")
    masks = [mask.broadcast_to([*batch, queries, keys])] if mask else []

    if key.shape[-3] not in (1, batch[-1]):  # Neighbouring heads share their keys and values.
        batch[-1:] = key.shape[-3], batch[-1] // key.shape[-3]
        query, *masks = (x.reshape(batch + x.shape[-2:]) for x in (query, *masks))
        key, value = key.unsqueeze(-3), value.unsqueeze(-3)
    key, value = (x.broadcast_to(batch + x.shape[-2:]) for x in (key, value))
    scale = float(width**-0.5 if named["scale"] is None else named["scale"])
    inputs = [query, key, value, *masks]
    result = op.call(
        "attention", *inputs, scale=scale, causal=int(named["is_causal"]), masked_to_zero=1
    )
    return [result.reshape(op.shape)]


def each_axis(numbers: int | Sequence[int], rank: int) -> list[int]:
    listed = [numbers] if isinstance(numbers, int) else list(numbers)
    return listed * rank if len(listed) == 1 else listed


@rule("convolution")
def convolution(
    op: Op,
    x: Value,
    weights: Value,
    bias: Value | None,
    strides: list[int],
    padding: list[int],
    dilations: list[int],
    is_transposed: bool,
    extra: list[int],
    groups: int,
) -> Value:
    require_alike(x, weights, bias)
    window = weights.shape[2:]
    rank = len(window)
    strides, before, dilations = (each_axis(n, rank) for n in (strides, padding, dilations))
    after = before
    if is_transposed:  # A convolution of stride 1, with zeros between the input's elements.
        if max(strides) > 1:
            between = [0, 0, *(stride - 1 for stride in strides)]
            x = op.call("pad", x, op.scalar(0), between=between)
        strides = [1] * rank
        before = [d * (w - 1) - p for d, w, p in zip(dilations, window, before, strict=True)]
        after = [b + e for b, e in zip(before, each_axis(extra, rank), strict=True)]
        pairs = reversed([*zip(before, after, strict=True)])
        if min(before) < 0:
            x = pad(op, x, [amount for pair in pairs for amount in pair], 0)
            before = after = [0] * rank
        for axis in range(2, 2 + rank):
            weights = weights.flip(axis)
        inputs = weights.shape[0] // groups
        grouped = weights.reshape([groups, inputs, *weights.shape[1:]])
        weights = grouped.permute([0, 2, 1, *range(3, 3 + rank)]).reshape([-1, inputs, *window])
    sliding = {"strides": strides, "dilations": dilations, "before": before, "after": after}
    return op.call("conv", x, weights, *([bias] if bias else []), groups=groups, **sliding)


def pool(op: Op, opcode: str, x: Value, **attributes: int) -> Value:
    named = op.arguments
    rank = 3 if "3d" in str(op.node.target) else 2
    padding = each_axis(named["padding"], rank)
    return op.call(
        opcode,
        x if len(x.shape) == rank + 2 else x.unsqueeze(0),
        window=each_axis(named["kernel_size"], rank),
        strides=each_axis(named["stride"] or named["kernel_size"], rank),
        dilations=each_axis(named.get("dilation", 1), rank),
        before=padding,
        after=padding,
        ceil_mode=int(named["ceil_mode"]),
        **attributes,
    ).reshape(op.shape)


def places_of_maxima(op: Op, x: Value) -> Value:
    """Of several NaN in a window, PyTorch names the last, and Braid the first."""
    first = pool(op, "arg_max_pool", x)
    if not is_floating(x.dtype):
        return first
    plane = x.shape[-3 if "3d" in str(op.node.target) else -2 :]
    places = op.constant(torch.arange(math.prod(plane), device="cpu")).reshape(plane)
    last_nan = pool(
        op, "max_pool", op.apply("where", op.apply("is_nan", x), places, op.scalar(0, "int64"))
    )
    return op.apply("maximum", first, last_nan)


@rule("max_pool2d_with_indices", "max_pool3d_with_indices")
def max_pool(op: Op, x: Value, *_: Any) -> list[Any]:
    return [pool(op, "max_pool", x), lambda: places_of_maxima(op, x)]


@rule("avg_pool2d", "avg_pool3d")
def average_pool(op: Op, x: Value, *_: Any) -> Value:
    require(op.arguments["divisor_override"] is None, "it overrides the divisor")
    return pool(op, "avg_pool", x, count_padding=int(op.arguments["count_include_pad"]))


def along_channels(vector: Value, x: Value) -> Value:
    return vector.reshape([-1, *[1] * (len(x.shape) - 2)])


def require_parameters(x: Value, *parameters: Value | None) -> None:
    allowed = x.dtype, widened(x.dtype)
    require(all(p.dtype in allowed for p in parameters if p), "its operands differ in type")


def normalize(
    op: Op, opcode: str, x: Value, axes: range, scale: Value | None, bias: Value | None, eps: float
) -> Value:
    require_parameters(x, scale, bias)
    affine = [scale or op.scalar(1), bias] if bias else [scale] if scale else []
    inputs = [value.broadcast_to(x.shape) for value in affine]
    return op.call(opcode, x, *inputs, axes=list(axes), epsilon=float(eps))


@rule("_native_batch_norm_legit_no_training", "_batch_norm_no_update")
@rule("native_batch_norm", "cudnn_batch_norm", "_native_batch_norm_legit.no_stats")
def batch_norm(op: Op, x: Value, scale: Value | None, bias: Value | None, *_: Any) -> list[Value]:
    named = op.arguments
    eps = named["eps"] if "eps" in named else named["epsilon"]
    mean, variance = named.get("running_mean"), named.get("running_var")
    if mean is None or variance is None:
        order = [1, 0, *range(2, len(x.shape))]
        scale, bias = (p and along_channels(p, x).unsqueeze(1) for p in (scale, bias))
        axes = range(1, len(x.shape))
        return [
            normalize(op, "layer_norm", x.permute(order), axes, scale, bias, eps).permute(order)
        ]

    # One product and one sum with a number for each channel, which a convolution can absorb.
    require(not named.get("training"), "it updates its statistics")
    require_parameters(x, scale, bias, mean, variance)
    deviation = op.apply("sqrt", op.apply("add", wide(variance), eps))
    factor = op.apply("div", wide(scale) if scale else 1, deviation)
    shift = op.apply("sub", wide(bias) if bias else 0, op.apply("mul", wide(mean), factor))
    product = op.apply("mul", x, along_channels(factor, x))
    return [op.apply("add", product, along_channels(shift, x))]


def last_axes(x: Value, count: int) -> range:
    return range(len(x.shape) - count, len(x.shape))


@rule("native_layer_norm")
def layer_norm(
    op: Op, x: Value, shape: list[int], scale: Value | None, bias: Value | None, eps: float
) -> list[Value]:
    return [normalize(op, "layer_norm", x, last_axes(x, len(shape)), scale, bias, eps)]


@rule("native_group_norm")
def group_norm(op: Op, x: Value, scale: Value | None, bias: Value | None, *_: Any) -> list[Value]:
    groups, eps = op.arguments["group"], op.arguments["eps"]
    grouped = x.reshape([x.shape[0], groups, x.shape[1] // groups, *x.shape[2:]])
    shape = [groups, -1, *[1] * (len(x.shape) - 2)]
    scale, bias = (p and p.reshape(shape) for p in (scale, bias))
    axes = range(2, len(grouped.shape))
    return [normalize(op, "layer_norm", grouped, axes, scale, bias, eps).reshape(x.shape)]


def axes_of(x: Value, dims: int | Sequence[int] | None) -> list[int]:
    """No axis means every axis, and a scalar has none."""
    rank = len(x.shape)
    if dims is None or dims in ([], ()) or rank == 0:
        return list(range(rank))
    return sorted(axis % rank for axis in ([dims] if isinstance(dims, int) else dims))


def along_rows(opcode: str, overload: str) -> None:
    rule(overload)(lambda op, x, dim, _: op.call(opcode, x.cast(op.dtype), axes=axes_of(x, dim)))


along_rows("softmax", "_softmax")
along_rows("log_softmax", "_log_softmax")
along_rows("cumsum", "cumsum")


@rule("_safe_softmax")
def safe_softmax(op: Op, x: Value, dim: int, dtype: object) -> Value:
    return op.call("softmax", x.cast(op.dtype), axes=axes_of(x, dim), masked_to_zero=1)


def reduced(op: Op, opcode: str, x: Value) -> Value:
    return _core.reduce(opcode, x, axes_of(x, op.arguments.get("dim")), True).reshape(op.shape)


def reduction(opcode: str, *overloads: str) -> None:
    rule(*overloads)(lambda op, x, *_: reduced(op, opcode, x.cast(op.dtype)))


reduction("reduce_sum", "sum.dim_IntList")
reduction("reduce_mean", "mean", "mean.dim")
reduction("reduce_prod", "prod", "prod.dim_int")
reduction("reduce_max", "amax", "max")
reduction("reduce_min", "amin", "min")
rule("argmax")(lambda op, x, *_: reduced(op, "arg_max", x))
rule("argmin")(lambda op, x, *_: reduced(op, "arg_min", x))
rule("max.dim")(lambda op, x, *_: [reduced(op, name, x) for name in ("reduce_max", "arg_max")])
rule("min.dim")(lambda op, x, *_: [reduced(op, name, x) for name in ("reduce_min", "arg_min")])


@rule("any", "any.dim", "any.dims")
def any_of(op: Op, x: Value, *_: object) -> Value:
    truth = x.cast("bool")
    return truth if op.arguments.get("dim") == [] else reduced(op, "reduce_max", truth)


@rule("var.correction")
def variance(op: Op, x: Value, dims: list[int] | None, correction: float | None, _: bool) -> Value:
    axes = axes_of(x, dims)
    centred = op.apply("sub", wide(x), _core.reduce("reduce_mean", wide(x), axes, True))
    count = math.prod(x.shape[axis] for axis in axes) - (1 if correction is None else correction)
    squares = reduced(op, "reduce_sum", op.apply("mul", centred, centred))
    return op.apply("div", squares, max(count, 0))


@rule("var_mean.correction")
def variance_and_mean(op: Op, x: Value, *rest: Any) -> list[Value]:
    return [variance(op, x, *rest), reduced(op, "reduce_mean", x)]


@rule("binary_cross_entropy")
def binary_cross_entropy(op: Op, p: Value, target: Value, weight: Value | None, how: int) -> Value:
    def probability(x: Value) -> Value:
        is_bad = op.apply("logical_not", op.apply("equal", x, clamp(op, x, 0, 1)))
        return wide(op.checked(x, is_bad, "a probability is not between 0 and 1"))

    p, target = probability(p), probability(target)
    logs = op.apply("log", p), log_of_one_plus(op, op.apply("neg", p))
    of_yes, of_no = (op.apply("maximum", log, -100) for log in logs)
    of_no = op.apply("mul", op.apply("sub", target, 1), of_no)
    losses = op.apply("sub", of_no, op.apply("mul", target, of_yes))
    losses = op.apply("mul", losses, weight) if weight else losses
    return reduced(op, "reduce_mean" if how == 1 else "reduce_sum", losses) if how else losses


@rule("topk")
def top_k(op: Op, x: Value, k: int, axis: int, largest: bool, is_sorted: bool) -> list[Value]:
    return op.builder.call("top_k", [x], {"axis": axis, "k": k, "largest": int(largest)})
