"""Rules for the operators that work on each element alone."""

import math
from typing import Any

import torch
from torch.fx.node import map_arg

from braid._core import Value
from braid._torch.tensors import dtype_name
from braid._torch.translation import Op, Operand, require, rule, traced, widened


def direct(opcode: str, *overloads: str) -> None:
    @rule(*overloads or [opcode])
    def translate(op: Op, *operands: Operand) -> Value:
        return op.apply(opcode, *map(op.operand, operands))


for name in (
    *("abs", "neg", "reciprocal", "sqrt", "exp", "log", "erf", "relu", "sigmoid", "leaky_relu"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh"),
    *("asinh", "acosh", "atanh", "maximum", "minimum"),
):
    direct(name)
for name in ("bitwise_and", "bitwise_or", "bitwise_xor", "fmod", "div"):
    direct(name, f"{name}.Tensor", f"{name}.Scalar")
direct("mod", "remainder.Tensor", "remainder.Scalar")
direct("pow", "pow.Tensor_Tensor", "pow.Scalar")


def is_floating(dtype: str) -> bool:
    return "float" in dtype


def wide(x: Value) -> Value:
    return x.cast(widened(x.dtype))


def where(op: Op, condition: Value, yes: Operand, no: Operand) -> Value:
    exact = [x.cast(op.dtype) if isinstance(x, Value) else op.scalar(x) for x in (yes, no)]
    return op.apply("where", condition, *exact)


rule("where.self")(where)


@rule("masked_fill.Scalar", "masked_fill.Tensor")
def masked_fill(op: Op, x: Value, mask: Value, value: Operand) -> Value:
    return where(op, mask, value, x)


@rule("mul.Tensor", "mul.Scalar")
def multiply(op: Op, a: Operand, b: Operand) -> Value:
    return op.apply("bitwise_and" if op.dtype == "bool" else "mul", op.operand(a), op.operand(b))


def scaled(op: Op, x: Operand, factor: float) -> Operand:
    if not isinstance(x, Value):
        return x * factor
    return op.operand(x) if factor == 1 else op.apply("mul", wide(x.cast(op.dtype)), factor)


@rule("add.Tensor", "add.Scalar")
def add(op: Op, a: Operand, b: Operand, alpha: float) -> Value:
    opcode = "bitwise_or" if op.dtype == "bool" else "add"
    return op.apply(opcode, op.operand(a), scaled(op, b, alpha))


@rule("sub.Tensor", "sub.Scalar")
def subtract(op: Op, a: Operand, b: Operand, alpha: float) -> Value:
    return op.apply("sub", op.operand(a), scaled(op, b, alpha))


@rule("div.Tensor_mode", "div.Scalar_mode")
def divide(op: Op, a: Operand, b: Operand, rounding: str | None) -> Value:
    require(rounding is None or not is_floating(op.dtype), "it rounds a floating quotient")
    a, b = op.operand(a), op.operand(b)
    if rounding != "floor":
        return op.apply("div", a, b)
    was_rounded_up = op.apply(
        "logical_not", op.apply("equal", op.apply("mod", a, b), op.apply("fmod", a, b))
    )
    return op.apply("sub", op.apply("div", a, b), was_rounded_up.cast(op.dtype))


@rule("pow.Tensor_Scalar")
def power(op: Op, base: Value, exponent: float) -> Value:
    x = wide(base.cast(op.dtype))
    if exponent in (2, 3):
        square = op.apply("mul", x, x)
        return square if exponent == 2 else op.apply("mul", square, x)
    return op.apply("sqrt", x) if exponent == 0.5 else op.apply("pow", x, exponent)


@rule("rsqrt")
def inverse_root(op: Op, x: Value) -> Value:
    return op.apply("reciprocal", op.apply("sqrt", wide(x.cast(op.dtype))))


@rule("expm1")
def exp_minus_one(op: Op, x: Value) -> Value:
    """Braid's `elu` is this function below zero."""
    x = wide(x.cast(op.dtype))
    below = op.apply("elu", op.apply("neg", op.apply("abs", x)), 1)
    above = op.apply("mul", op.apply("neg", below), op.apply("exp", x))
    return op.apply("where", op.apply("less", x, 0), below, above)


@rule("log1p")
def log_of_one_plus(op: Op, x: Value) -> Value:
    """The logarithm of the rounded sum, corrected to first order for what the rounding lost."""
    x = wide(x.cast(op.dtype))
    total = op.apply("add", x, 1)
    lost = op.apply("div", op.apply("sub", x, op.apply("sub", total, 1)), total)
    logarithm = op.apply("log", total)
    return op.apply("where", op.apply("is_nan", lost), logarithm, op.apply("add", logarithm, lost))


@rule("sign")
def sign(op: Op, x: Value) -> Value:
    above, below = op.apply("less", 0, x), op.apply("less", x, 0)  # NaN is neither.
    return op.apply("sub", above.cast(op.dtype), below.cast(op.dtype))


def rounding(opcode: str) -> None:
    rule(opcode)(lambda op, x: op.apply(opcode, x) if is_floating(x.dtype) else x)


for name in ("floor", "ceil", "round"):
    rounding(name)


@rule("trunc")
def truncate(op: Op, x: Value) -> Value:
    if not is_floating(x.dtype):
        return x
    return where(op, op.apply("less", x, 0), op.apply("ceil", x), op.apply("floor", x))


@rule("clamp", "clamp.Tensor", "hardtanh")
def clamp(op: Op, x: Value, low: Operand | None, high: Operand | None) -> Value:
    x = x.cast(op.dtype)
    for opcode, bound in (("maximum", low), ("minimum", high)):
        if bound is not None:
            x = op.apply(opcode, x, op.operand(bound))
    return x


@rule("gelu")
def gelu(op: Op, x: Value, approximate: str) -> Value:
    return op.apply("gelu" if approximate == "none" else "gelu_tanh", x)


@rule("silu")
def silu(op: Op, x: Value) -> Value:
    return op.apply("mul", x, op.apply("sigmoid", x))


@rule("elu")
def elu(op: Op, x: Value, alpha: float, scale: float, input_scale: float) -> Value:
    y = op.apply("elu", scaled(op, x, input_scale), alpha)
    if input_scale != 1:
        y = where(op, op.apply("less", x, 0), y, x)
    return y if scale == 1 else op.apply("mul", y, scale)


@rule("softplus")
def softplus(op: Op, x: Value, beta: float, threshold: float) -> Value:
    z = op.apply("mul", wide(x), beta)
    return where(
        op, op.apply("less", threshold, z), x, op.apply("div", op.apply("softplus", z), beta)
    )


def comparison(name: str, opcode: str, swapped: bool = False, negated: bool = False) -> None:
    @rule(f"{name}.Tensor", f"{name}.Scalar")
    def translate(op: Op, *operands: Any) -> Value:
        dtype = dtype_name(torch.result_type(*map_arg(op.node.args, traced)))
        a, b = (x.cast(dtype) if isinstance(x, Value) else op.scalar(x, dtype) for x in operands)
        result = op.apply(opcode, b, a) if swapped else op.apply(opcode, a, b)
        return op.apply("logical_not", result) if negated else result


comparison("eq", "equal")
comparison("ne", "equal", negated=True)
comparison("lt", "less")
comparison("le", "less_equal")
comparison("gt", "less", swapped=True)
comparison("ge", "less_equal", swapped=True)
for name in ("and", "or", "xor"):
    direct(f"bitwise_{name}", f"logical_{name}")
direct("logical_not")


@rule("bitwise_not")
def invert(op: Op, x: Value) -> Value:
    return op.apply("bitwise_xor", x, -1)


@rule("isnan")
def is_nan(op: Op, x: Value) -> Value:
    return op.apply("is_nan", x if is_floating(x.dtype) else x.cast("float32"))


@rule("isinf")
def is_infinite(op: Op, x: Value) -> Value:
    real = x if is_floating(x.dtype) else x.cast("float32")
    return op.apply("equal", op.apply("abs", real), math.inf)
