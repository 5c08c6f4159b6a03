"""Rules for products, windows, normalisations and reductions."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from braid import _core
from braid._core import Affine, Negative, Value, Window
from braid._torch.elementwise import wide
from braid._torch.indexing import take
from braid._torch.translation import Op, is_floating, require, rule, widened


def require_alike(*operands: Value | None) -> None:
    """Tracing lets mixed types through, which PyTorch's kernels refuse."""
    require(len({x.dtype for x in operands if x}) == 1, "its operands differ in type")


@rule("mm", "bmm")
def product(op: Op, a: Value, b: Value) -> Value:
    require_alike(a, b)
    return _core.gemm(a, b, None, 1, 0)


@rule("addmm", "baddbmm")
def product_with_bias(op: Op, bias: Value, a: Value, b: Value, beta: float, alpha: float) -> Value:
    require_alike(bias, a, b)
    if not is_floating(op.dtype):
        alpha, beta = math.trunc(alpha), math.trunc(beta)
        require(max(abs(alpha), abs(beta)) <= 2**53, "a factor is too large")
    return _core.gemm(a, b, bias, alpha, beta)


@rule("addmv")
def product_with_vector(op: Op, bias: Value, a: Value, b: Value, *factors: float) -> Value:
    row = product_with_bias(op, bias, b.unsqueeze(0), a.permute([1, 0]), *factors)
    return row.select(0, 0)


@rule("addbmm")
def sum_of_products(op: Op, bias: Value, a: Value, b: Value, *factors: float) -> Value:
    (count, rows, terms), columns = a.shape, b.shape[2]
    a, b = a.permute([1, 0, 2]).reshape([rows, count * terms]), b.reshape([count * terms, columns])
    return product_with_bias(op, bias, a, b, *factors)


@rule("_trilinear")
def bilinear(op: Op, a: Value, weights: Value, b: Value, *axes: Any) -> Value:
    require([*map(list, axes[:4])] == [[1, 3], [0], [1, 2], [2, 3]], "it is not bilinear")
    require_alike(a, weights, b)
    outputs, first, second = weights.shape
    require([first, second] == [a.shape[1], b.shape[1]], "its sizes do not match")
    matrix = weights.permute([1, 0, 2]).reshape([first, outputs * second])
    halfway = _core.gemm(a, matrix, None, 1, 0).reshape([a.shape[0], outputs, second])
    return _core.gemm(halfway, b.unsqueeze(2), None, 1, 0).reshape(op.shape)


@rule(
    "_scaled_dot_product_flash_attention_for_cpu",
    "_scaled_dot_product_flash_attention",
    "_scaled_dot_product_efficient_attention",
    "_scaled_dot_product_cudnn_attention",
    "braid.grouped_attention.default",
)
def attention(op: Op, query: Value, key: Value, value: Value, *_: Any) -> list[Value]:
    """PyTorch has chosen one of its kernels by now. They differ in the order of their arguments."""
    named = op.arguments
    require(not named.get("dropout_p"), "it has dropout")
    if named["is_causal"]:
        # Flash attention on a GPU alone lines the last query up with the last key.
        is_flash = "return_debug_mask" in named and "attn_bias" not in named
        require(query.shape[-2] == key.shape[-2] or not is_flash, "it is causal but not square")
    mask = named.get("attn_mask") or named.get("attn_bias")
    scale = query.shape[-1] ** -0.5 if named["scale"] is None else named["scale"]
    return [_core.attention(query, key, value, mask, scale, named["is_causal"])]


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
    size = weights.shape[2:]
    strides, padding, dilations, extra = (
        each_axis(n, len(size)) for n in (strides, padding, dilations, extra)
    )
    after = [p - e for p, e in zip(padding, extra, strict=True)] if is_transposed else padding
    convolve = _core.convolve_transposed if is_transposed else _core.convolve
    return convolve(x, weights, bias, Window(size, strides, dilations, padding, after), groups)


@rule("col2im")
def fold(op: Op, columns: Value, image: list[int], *lists: list[int]) -> Value:
    require(is_floating(op.dtype), "it takes no floats")
    size, dilations, padding, strides = (each_axis(numbers, 2) for numbers in lists)
    batch = columns if len(columns.shape) == 3 else columns.unsqueeze(0)
    window = Window(size, strides, dilations, padding, padding)
    return _core.fold(batch, each_axis(image, 2), window).reshape(op.shape)


def pool(op: Op, opcode: str, x: Value, **options: int) -> Value:
    named = op.arguments
    rank = 3 if "3d" in str(op.node.target) else 2
    size, padding = named["kernel_size"], named["padding"]
    lists = size, named["stride"] or size, named.get("dilation", 1), padding, padding
    window = Window(*(each_axis(numbers, rank) for numbers in lists))
    batch = x if len(x.shape) == rank + 2 else x.unsqueeze(0)
    options["ceil_mode"] = int(named["ceil_mode"])
    return _core.pool(opcode, batch, window, options).reshape(op.shape)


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
    named = op.arguments
    if (divisor := named["divisor_override"]) is None:
        return pool(op, "avg_pool", x, count_padding=int(named["count_include_pad"]))
    require(divisor and is_floating(x.dtype) and not named["ceil_mode"], "it overrides the divisor")
    taps = math.prod(each_axis(named["kernel_size"], 3 if "3d" in str(op.node.target) else 2))
    return op.apply("mul", pool(op, "avg_pool", wide(x), count_padding=1), taps / divisor)


def adaptive_windows(op: Op, x: Value, rank: int) -> tuple[Value, torch.Tensor, torch.Tensor]:
    """The elements of each window in a row, and their places in a plane. A short window repeats
    some, and the last result says which count."""
    require(is_floating(x.dtype) and 0 not in x.shape + op.shape, "it has no floats")
    places = torch.zeros(1, 1, dtype=torch.int64, device="cpu")
    counts = places == 0
    for size, cells in zip(x.shape[-rank:], op.shape[-rank:], strict=True):
        cell = torch.arange(cells, device="cpu")[:, None]
        start, stop = cell * size // cells, -(-(cell + 1) * size // cells)
        taps = start + torch.arange(int((stop - start).max()), device="cpu")
        places = places[:, None, :, None] * size + taps.minimum(stop - 1)[:, None]
        counts = counts[:, None, :, None] & (taps < stop)[:, None]
        places, counts = (each.flatten(2).flatten(0, 1) for each in (places, counts))
    planes = x.reshape([-1, math.prod(x.shape[-rank:])])
    if len(places) == 1:
        return planes.unsqueeze(1), places, counts
    return take(planes, [1], [op.constant(places)], Negative.Fails), places, counts


@rule("adaptive_max_pool2d", "adaptive_max_pool3d")
def adaptive_max_pool(op: Op, x: Value, size: list[int]) -> list[Any]:
    windows, table, _ = adaptive_windows(op, x, len(size))

    def places_of_maxima() -> Value:
        """The first, but of several NaN the last."""
        places = op.constant(table).broadcast_to(windows.shape)
        best = _core.reduce("arg_max", windows, [2], True)
        first = _core.gather_elements(places, best, 2, Negative.Fails)
        of_nan = op.apply("mul", places, op.apply("is_nan", windows).cast("int64"))
        last_nan = _core.reduce("reduce_max", of_nan, [2], True)
        return op.apply("maximum", first, last_nan).reshape(op.shape)

    return [_core.reduce("reduce_max", windows, [2], False).reshape(op.shape), places_of_maxima]


@rule("_adaptive_avg_pool2d", "_adaptive_avg_pool3d")
def adaptive_average_pool(op: Op, x: Value, size: list[int]) -> Value:
    """PyTorch's decomposition would need a trace for each size of the input."""
    if 0 in op.shape:
        return op.scalar(0).broadcast_to(op.shape)
    rank = len(size)
    pairs = list(zip(x.shape[-rank:], size, strict=True))
    if is_floating(x.dtype) and all(cells <= n and n % cells == 0 for n, cells in pairs):
        taps = [n // cells for n, cells in pairs]
        window = Window(taps, taps, [1] * rank, [0] * rank, [0] * rank)
        batch = x if len(x.shape) == rank + 2 else x.unsqueeze(0)
        return _core.pool("avg_pool", batch, window, {}).reshape(op.shape)
    windows, _, counts = adaptive_windows(op, wide(x), rank)
    terms = op.apply("where", op.constant(counts), windows, op.scalar(0, windows.dtype))
    sums = _core.reduce("reduce_sum", terms, [2], False)
    return op.apply("div", sums, op.constant(counts.sum(1)).cast(sums.dtype)).reshape(op.shape)


def require_parameters(x: Value, *parameters: Value | None) -> None:
    allowed = x.dtype, widened(x.dtype)
    require(all(p.dtype in allowed for p in parameters if p), "its operands differ in type")


@rule("_native_batch_norm_legit_no_training", "_batch_norm_no_update")
@rule("native_batch_norm", "cudnn_batch_norm", "_native_batch_norm_legit.no_stats")
def batch_norm(op: Op, x: Value, scale: Value | None, bias: Value | None, *_: Any) -> list[Value]:
    named = op.arguments
    eps = named["eps"] if "eps" in named else named["epsilon"]
    mean, variance = named.get("running_mean"), named.get("running_var")
    require_parameters(x, scale, bias, mean, variance)
    if mean is None or variance is None:
        return [_core.channel_norm(x, [0, *range(2, len(x.shape))], Affine(scale, bias), eps)]
    require(not named.get("training"), "it updates its statistics")
    return [_core.batch_norm(x, mean, variance, Affine(scale, bias), eps)]


@rule("native_layer_norm")
def layer_norm(
    op: Op, x: Value, shape: list[int], scale: Value | None, bias: Value | None, eps: float
) -> list[Value]:
    require_parameters(x, scale, bias)
    axes = range(len(x.shape) - len(shape), len(x.shape))
    return [_core.layer_norm(x, axes, Affine(scale, bias), eps)]


@rule("native_group_norm")
def group_norm(op: Op, x: Value, scale: Value | None, bias: Value | None, *_: Any) -> list[Value]:
    require_parameters(x, scale, bias)
    return [_core.group_norm(x, op.arguments["group"], Affine(scale, bias), op.arguments["eps"])]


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


@rule("var_mean.correction")
def variance_and_mean(
    op: Op, x: Value, dims: list[int] | None, correction: float | None, _: bool
) -> list[Value]:
    mean, variance = _core.moments(x, axes_of(x, dims), 1 if correction is None else correction)
    return [variance.reshape(op.shape), mean.reshape(op.shape)]


rule("var.correction")(lambda op, *arguments: variance_and_mean(op, *arguments)[0])
