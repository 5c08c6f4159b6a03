"""Rules for the operators that work on each element alone."""

import math
from collections.abc import Sequence

import torch
from torch.fx import Node
from torch.fx.node import map_arg

from braid import _core
from braid._core import Value
from braid._torch.facts import is_number, traced
from braid._torch.tensors import dtype_name
from braid._torch.translation import Op, Operand, is_floating, require, rule, widened


def direct(opcode: str, *overloads: str) -> None:
    @rule(*overloads or [opcode])
    def translate(op: Op, *operands: Operand) -> Value:
        return op.apply(opcode, *map(op.operand, operands))


for name in (
    *("abs", "neg", "reciprocal", "sqrt", "exp", "log", "erf", "relu", "sigmoid"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh"),
    *("asinh", "acosh", "atanh", "maximum", "minimum"),
):
    direct(name)
for name in ("bitwise_and", "bitwise_or", "bitwise_xor"):
    direct(name, f"{name}.Tensor", f"{name}.Scalar")
rule("leaky_relu")(lambda op, x, slope: op.apply("leaky_relu", x, slope))
direct("pow", "pow.Tensor_Tensor", "pow.Scalar")


def wide(x: Value) -> Value:
    return x.cast(widened(x.dtype))


def where(op: Op, condition: Value, yes: Operand, no: Operand) -> Value:
    exact = [x.cast(op.dtype) if isinstance(x, Value) else op.scalar(x) for x in (yes, no)]
    return op.apply("where", condition, *exact)


rule("where.self")(where)


@rule("masked_fill.Scalar", "masked_fill.Tensor")
def masked_fill(op: Op, x: Value, mask: Value, value: Operand) -> Value:
    return where(op, mask, value if isinstance(value, Value) else op.fitting(value), x)


@rule("mul.Tensor", "mul.Scalar")
def multiply(op: Op, a: Operand, b: Operand) -> Value:
    first = op.operand(a) if op.is_on_cpu else op.unrounded(0)
    return op.apply("bitwise_and" if op.dtype == "bool" else "mul", first, op.unrounded(1))


def scaled(op: Op, x: Operand, factor: float) -> Operand:
    if factor == 1:
        return x
    return op.apply("mul", wide(x), factor) if isinstance(x, Value) else x * factor


def terms(op: Op, a: Operand, b: Operand, alpha: float) -> tuple[Operand, Operand]:
    """Of a sum or difference. PyTorch rounds its numbers to a half type on the CPU alone."""
    if op.is_on_cpu:
        return op.operand(a), scaled(op, op.operand(b), op.rounded(op.fitting(alpha)))
    return op.unrounded(0), scaled(op, op.unrounded(1), alpha)


@rule("add.Tensor", "add.Scalar")
def add(op: Op, a: Operand, b: Operand, alpha: float) -> Value:
    if op.dtype == "bool":
        return op.apply("bitwise_or", op.operand(a), op.operand(b) if alpha else False)
    return op.apply("add", *terms(op, a, b, alpha))


@rule("sub.Tensor", "sub.Scalar")
def subtract(op: Op, a: Operand, b: Operand, alpha: float) -> Value:
    return op.apply("sub", *terms(op, a, b, alpha))


def divisor(op: Op, x: Operand) -> Operand:
    """Braid's integers give zero for a division by zero, so an assertion fails the run first."""
    if is_floating(op.dtype):
        return op.operand(x)
    value = x.cast(op.dtype) if isinstance(x, Value) else op.scalar(x)
    return _core.checked(value, op.apply("logical_not", value), "integer division by zero")


def remainder(opcode: str, *overloads: str) -> None:
    rule(*overloads)(lambda op, a, b: op.apply(opcode, op.operand(a), divisor(op, b)))


remainder("fmod", "fmod.Tensor", "fmod.Scalar")
remainder("mod", "remainder.Tensor", "remainder.Scalar")


@rule("div.Tensor", "div.Scalar", "div.Tensor_mode", "div.Scalar_mode")
def divide(op: Op, a: Operand, b: Operand, rounding: str | None = None) -> Value:
    if rounding is None:
        return op.apply("div", op.operand(a), op.unrounded(1))
    require(not is_floating(op.dtype), "it rounds a floating quotient")
    a, b = op.operand(a), divisor(op, b)
    if rounding == "trunc":
        return op.apply("div", a, b)
    was_rounded_up = op.apply(
        "logical_not", op.apply("equal", op.apply("mod", a, b), op.apply("fmod", a, b))
    )
    return op.apply("sub", op.apply("div", a, b), was_rounded_up.cast(op.dtype))


@rule("pow.Tensor_Scalar")
def power(op: Op, base: Value, exponent: float) -> Value:
    require(is_floating(op.dtype) or exponent >= 0, "an integer has no negative power")
    x = wide(base.cast(op.dtype))
    if exponent in (2, 3, 0.5):  # Unlike a power, the root of -inf is NaN.
        return _core.power(x, exponent)
    if exponent == -0.5:
        return inverse_root(op, x)
    return op.apply("pow", x, op.rounded(op.fitting(exponent)))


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
        if isinstance(bound, int | float) and op.is_on_cpu:
            op.fitting(bound)
        if bound is not None:
            x = op.apply(opcode, x, op.operand(bound))
    return x


@rule("gelu")
def gelu(op: Op, x: Value, approximate: str) -> Value:
    return op.apply("gelu" if approximate == "none" else "gelu_tanh", x)


@rule("silu")
def silu(op: Op, x: Value) -> Value:
    return op.apply("mul", x, op.apply("sigmoid", x))


rule("elu")(lambda op, *arguments: _core.elu(*arguments))


@rule("softplus")
def softplus(op: Op, x: Value, beta: float, threshold: float) -> Value:
    z = op.apply("mul", wide(x), beta)
    return where(
        op, op.apply("less", threshold, z), x, op.apply("div", op.apply("softplus", z), beta)
    )


def blank_like(node: Node) -> torch.Tensor:
    """Only its type, and whether it has axes, count in promotion."""
    return torch.empty([0] * traced(node).dim(), dtype=traced(node).dtype, device="cpu")


def promoted(op: Op, operands: Sequence[Operand]) -> list[Value]:
    """In their common type, which is not that of the result."""
    examples = map_arg(op.node.args, lambda x: op.facts[x] if is_number(x) else blank_like(x))
    dtype = dtype_name(torch.result_type(*examples))
    return [x.cast(dtype) if isinstance(x, Value) else op.scalar(x, dtype) for x in operands]


def comparison(name: str, opcode: str, swapped: bool = False, negated: bool = False) -> None:
    @rule(f"{name}.Tensor", f"{name}.Scalar")
    def translate(op: Op, *operands: Operand) -> Value:
        a, b = promoted(op, operands)
        result = op.apply(opcode, b, a) if swapped else op.apply(opcode, a, b)
        return op.apply("logical_not", result) if negated else result


comparison("eq", "equal")
comparison("ne", "equal", negated=True)
comparison("lt", "less")
comparison("le", "less_equal")
comparison("gt", "less", swapped=True)
comparison("ge", "less_equal", swapped=True)


def connective(name: str) -> None:
    @rule(f"logical_{name}")
    def translate(op: Op, *operands: Value) -> Value:
        return op.apply(f"bitwise_{name}", *map(op.operand, promoted(op, operands)))


for name in ("and", "or", "xor"):
    connective(name)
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
