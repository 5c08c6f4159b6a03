"""Writes ATen nodes into a Braid program, one rule for each operator."""

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.fx import Node
from torch.fx.node import map_arg

from braid import _core
from braid._core import UnsupportedError, Value
from braid._libraries import snapshot
from braid._torch.tensors import Layout, dtype_name, inverse

Rule = Callable[..., Any]
AnyRule = TypeVar("AnyRule", bound=Rule)
Operand = Value | float

COMPARISONS = ("equal", "less", "less_equal")

RULES: dict[str, Rule] = {}
"""By overload, as in "aten.add.Tensor". Each takes an Op, and then the schema's arguments."""


def rule(*overloads: str) -> Callable[[AnyRule], AnyRule]:
    def register(function: AnyRule) -> AnyRule:
        for name in overloads:
            qualified = name if name.startswith("prims.") else f"aten.{name}"
            RULES[qualified if "." in name else f"{qualified}.default"] = function
        return function

    return register


def require(condition: object, problem: str) -> None:
    if not condition:
        raise UnsupportedError(problem)


def traced(node: Node) -> Any:
    """A stand-in for the node's result, with its type and strides."""
    return node.meta.get("val")


def is_floating(dtype: str) -> bool:
    return "float" in dtype


def widened(dtype: str) -> str:
    return "float32" if dtype in ("float16", "bfloat16") else dtype


@functools.cache
def parameters_of(target: Any) -> list[tuple[str, Any]]:
    """Names and defaults. PyTorch builds these objects anew each time that it is asked."""
    return [(formal.name, formal.default_value) for formal in target._schema.arguments]


def path_of(node: Node) -> str:
    """For reports: "layer1.0.conv1/convolution_3"."""
    modules = list(node.meta.get("nn_module_stack", {}).values())
    path = str(modules[-1][0]).removeprefix("L['self']").lstrip(".") if modules else ""
    return f"{path}/{node.name}" if path else str(node.name)


class Op:
    """One node on its way into a program."""

    def __init__(self, builder: _core.Builder, node: Node, values: Mapping[Node, Any]) -> None:
        self.builder = builder
        self.values = values
        self.node = node
        result = traced(node)
        first = result[0] if isinstance(result, tuple | list) else result
        require(isinstance(first, Tensor), "its result is not a tensor")
        self.shape: list[int] = list(first.shape)
        self.dtype = dtype_name(first.dtype)
        self.is_on_cpu = first.is_cpu
        self.arguments: dict[str, Any] = {}

    def constant(self, tensor: Tensor) -> Value:
        return self.builder.constant(snapshot(tensor), "")

    def scalar(self, number: float, dtype: str | None = None) -> Value:
        require(isinstance(number, int | float), f"it is given {number!r}")
        return self.builder.scalar(number, dtype or self.dtype)

    def fitting(self, number: float) -> float:
        """Where PyTorch refuses a number that the type cannot hold, it is left to do so."""
        try:
            torch.full([2], number, dtype=getattr(torch, self.dtype), device="cpu")
        except RuntimeError as error:
            raise UnsupportedError(f"{self.dtype} cannot hold {number}") from error
        return number

    def operand(self, x: Operand) -> Operand:
        return x.cast(self.dtype) if isinstance(x, Value) else self.rounded(x)

    def rounded(self, number: float) -> float:
        if self.dtype == widened(self.dtype) or not isinstance(number, int | float):
            return number
        exact = torch.tensor(number, dtype=torch.float64, device="cpu")
        return float(exact.to(getattr(torch, self.dtype)))

    def unrounded(self, position: int) -> Operand:
        """That argument, but a lone number in host memory is not rounded to a half type."""
        x: Operand = [*self.arguments.values()][position]
        if not isinstance(x, Value) or x.dtype == self.dtype:
            return x
        example = traced(self.node.args[position])
        return x.cast(
            widened(self.dtype) if example.is_cpu and example.numel() == 1 else self.dtype
        )

    def apply(self, opcode: str, *operands: Operand) -> Value:
        """Elementwise, in the type of the first value. A number is not rounded to a half type."""
        first = next(x for x in operands if isinstance(x, Value))
        wide = widened(first.dtype)
        values = [x if isinstance(x, Value) else self.scalar(x, wide) for x in operands]
        if opcode in COMPARISONS or wide == first.dtype or all(x.dtype != wide for x in values):
            return _core.elementwise(opcode, values)
        return _core.elementwise_like(first, opcode, values)

    def call(self, opcode: str, *inputs: Value, **attributes: Any) -> Value:
        return self.builder.call(opcode, inputs, attributes)[0]


class Translation:
    def __init__(self) -> None:
        self.builder = _core.Builder()
        self.values: dict[Node, Any] = {}

    def add_input(self, node: Node, layout: Layout, name: str | None = None) -> None:
        stored = [layout.shape[axis] for axis in layout.order]
        value = self.builder.input(name or node.name, dtype_name(layout.dtype), stored)
        self.values[node] = value.permute(inverse(layout.order))

    def add_constant(self, node: Node, tensor: Tensor) -> None:
        self.values[node] = self.builder.constant(snapshot(tensor), node.name)

    def add_output(self, node: Node, layout: Layout, name: str | None = None) -> None:
        self.builder.name_what_follows(node.name)
        self.builder.output(name or node.name, self.values[node].permute(layout.order))

    def add(self, node: Node) -> None:
        """The node has a rule. Raises InputError if that cannot give just what PyTorch would."""
        if node.target is operator.getitem:
            self.values[node] = self.values[node.args[0]][node.args[1]]
            return
        self.builder.name_what_follows(path_of(node))
        op = Op(self.builder, node, self.values)
        args, kwargs = map_arg((node.args, node.kwargs), self.values.__getitem__)
        for i, (name, default) in enumerate(parameters_of(node.target)):
            op.arguments[name] = args[i] if i < len(args) else kwargs.get(name, default)
        result = RULES[str(node.target)](op, *op.arguments.values())
        if isinstance(result, Value):
            self.values[node] = conform(result, traced(node))
        else:
            self.values[node] = conform_used(result, node)


def conform(value: Value, expected: Tensor) -> Value:
    require(value.shape == list(expected.shape), f"Braid would give it the shape {value.shape}")
    return value.cast(dtype_name(expected.dtype))


def conform_used(results: Sequence[Value | Callable[[], Value]], node: Node) -> dict[int, Value]:
    """A rule may leave out its last results, or give a function for one that is seldom used."""
    values = {}
    for index in sorted({user.args[1] for user in node.users if user.users}):
        require(index < len(results), f"its result {index} is used")
        result = results[index]
        values[index] = conform(result() if callable(result) else result, traced(node)[index])
    return values
