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
    *("asinh", "acosh", "atanh", "maximum", "minimum", "atan2", "hypot"),
    *("exp2", "expm1", "log2", "log10", "log1p", "erfc", "erfinv", "lgamma", "digamma"),
):
    direct(name)
for name in ("bitwise_and", "bitwise_or", "bitwise_xor"):
    direct(name, f"{name}.Tensor", f"{name}.Scalar")
for name, short in (("left", "__lshift__"), ("right", "__rshift__")):
    direct(f"shift_{name}", f"{short}.Tensor", f"{short}.Scalar")
    for overload in ("Tensor", "Tensor_Scalar", "Scalar_Tensor"):
        direct(f"shift_{name}", f"bitwise_{name}_shift.{overload}")
direct("copysign", "copysign.Tensor", "copysign.Scalar")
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
    require(op.dtype == widened(op.dtype), "it rounds a quotient of half precision")
    a, b = op.operand(a), divisor(op, b)
    if is_floating(op.dtype):
        quotient = op.apply("div", a, b)
        return truncate(op, quotient) if rounding == "trunc" else floored(op, a, b, quotient)
    if rounding == "trunc":
        return op.apply("div", a, b)
    was_rounded_up = op.apply(
        "logical_not", op.apply("equal", op.apply("mod", a, b), op.apply("fmod", a, b))
    )
    return op.apply("sub", op.apply("div", a, b), was_rounded_up.cast(op.dtype))


def floored(op: Op, a: Operand, b: Operand, quotient: Value) -> Value:
    """As Python's `//`, which goes by the exact remainder and not by the rounded `quotient`."""
    rest = op.apply("fmod", a, b)
    whole = op.apply("div", op.apply("sub", a, rest), b)
    is_above = op.apply("less", op.apply("mul", op.apply("sign", rest), b), 0)
    whole = op.apply("round", op.apply("sub", whole, is_above.cast(op.dtype)))
    divides_by_zero = op.apply("logical_not", b if isinstance(b, Value) else op.scalar(b))
    return where(op, divides_by_zero, quotient, op.apply("copysign", whole, quotient))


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


@rule("polygamma")
def polygamma(op: Op, order: int, x: Value) -> Value:
    require(order == 0, "it is a derivative of digamma")
    return op.apply("digamma", op.operand(x))


@rule("ldexp.Tensor")
def times_power_of_two(op: Op, x: Value, exponent: Value) -> Value:
    require(exponent.dtype != "bool", "its exponents are booleans")
    if is_floating(exponent.dtype) or not is_floating(x.dtype):
        real = exponent if is_floating(exponent.dtype) else exponent.cast(op.dtype)
        return op.apply("mul", x.cast(op.dtype), op.apply("exp2", real).cast(op.dtype))
    require(x.dtype != "float64", "the power may overflow")
    real = op.apply("minimum", op.apply("maximum", exponent.cast("float64"), -500), 500)
    return op.apply("mul", x.cast("float64"), op.apply("exp2", real))


@rule("frexp.Tensor")
def fraction_and_exponent(op: Op, x: Value) -> list[Value]:
    require(x.dtype != "float64", "its logarithm may round to a whole number")
    x = x.cast("float64")
    power = op.apply("add", op.apply("floor", op.apply("log2", op.apply("abs", x))), 1)
    is_finite = op.apply("less", op.apply("abs", power), math.inf)
    power = op.apply("where", is_finite, power, op.scalar(0, "float64"))
    return [op.apply("div", x, op.apply("exp2", power)), power]


@rule("signbit")
def sign_bit(op: Op, x: Value) -> Value:
    return op.apply("less", op.apply("copysign", 1, x) if is_floating(x.dtype) else x, 0)


@rule("angle")
def angle(op: Op, x: Value) -> Value:
    x = x.cast(op.dtype)
    return where(op, op.apply("is_nan", x), x, where(op, op.apply("less", x, 0), math.pi, 0))


def ignoring_nan(opcode: str, overload: str) -> None:
    @rule(overload)
    def translate(op: Op, a: Value, b: Value) -> Value:
        a, b = a.cast(op.dtype), b.cast(op.dtype)
        return op.apply(opcode, where(op, is_nan(op, a), b, a), where(op, is_nan(op, b), a, b))


ignoring_nan("maximum", "fmax")
ignoring_nan("minimum", "fmin")


@rule("sign")
def sign(op: Op, x: Value) -> Value:
    above, below = op.apply("less", 0, x), op.apply("less", x, 0)  # NaN is neither.
    return op.apply("sub", above.cast(op.dtype), below.cast(op.dtype))


def rounding(opcode: str) -> None:
    rule(opcode)(lambda op, x: op.apply(opcode, x) if is_floating(x.dtype) else x)


for name in ("floor", "ceil", "round"):
    rounding(name)


@rule("round.decimals")
def round_to(op: Op, x: Value, decimals: int) -> Value:
    require(is_floating(x.dtype) and abs(decimals) < 30, "it has no such decimals")
    there, back = ("mul", "div") if decimals >= 0 else ("div", "mul")
    scale = 10.0 ** abs(decimals)
    return op.apply(back, op.apply("round", op.apply(there, wide(x), scale)), scale)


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
    examples = map_arg(op.node.args[:2], lambda x: op.facts[x] if is_number(x) else blank_like(x))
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
