"""Writes ATen nodes into a Braid program, one rule for each operator."""

import functools
import math
import operator
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor
from torch.fx import Node
from torch.fx.node import map_arg

from braid import _core
from braid._core import UnsupportedError, Value
from braid._libraries import snapshot
from braid._torch.facts import Facts, is_number, traced
from braid._torch.tensors import Layout, Metadata, dtype_name, inverse

Rule = Callable[..., Any]
AnyRule = TypeVar("AnyRule", bound=Rule)
Operand = Value | float

STORE = torch.ops.aten.copy_.default
"""A graph's only writes are these, at its end. Each gives an input its new value."""

COMPARISONS = ("equal", "less", "less_equal")

RULES: dict[str, Rule] = {}
"""By overload, as in "aten.add.Tensor". Each takes an Op, and then the schema's arguments."""


def rule(*overloads: str) -> Callable[[AnyRule], AnyRule]:
    def register(function: AnyRule) -> AnyRule:
        for name in overloads:
            qualified = name if name.startswith(("prims.", "braid.")) else f"aten.{name}"
            RULES[qualified if "." in name else f"{qualified}.default"] = function
        return function

    return register


def require(condition: object, problem: str) -> None:
    if not condition:
        raise UnsupportedError(problem)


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


class Step(NamedTuple):
    """What is the same about a node's translation at every size."""

    path: str
    rule: Rule
    arguments: dict[str, Any]  # All of the schema's.
    with_nodes: list[tuple[str, Any]]  # Those that are or hold other nodes.
    dtype: str  # Of its first result.
    is_on_cpu: bool
    takes_size: bool  # As an operand, and not just in a shape.

    @classmethod
    def of(cls, node: Node) -> "Step":
        result = traced(node)
        first = result[0] if isinstance(result, tuple | list) else result
        require(isinstance(first, Tensor), "its result is not a tensor")
        arguments = {
            name: node.args[i] if i < len(node.args) else node.kwargs.get(name, default)
            for i, (name, default) in enumerate(parameters_of(node.target))
        }
        with_nodes = [(name, x) for name, x in arguments.items() if holds_node(x)]
        takes_size = any(isinstance(x, Node) and is_number(x) for _, x in with_nodes)
        how, dtype = RULES[str(node.target)], dtype_name(first.dtype)
        return cls(path_of(node), how, arguments, with_nodes, dtype, first.is_cpu, takes_size)


def holds_node(x: object) -> bool:
    return isinstance(x, Node) or (isinstance(x, list | tuple) and any(map(holds_node, x)))


class Op:
    """One node on its way into a program."""

    def __init__(self, translation: "Translation", node: Node, step: Step) -> None:
        self.builder = translation.builder
        self.facts = translation.facts
        self.scalars = translation.scalars
        self.values = values = translation.values
        self.node = node
        self.varies = node in translation.varying
        result = self.facts[node]
        self.shape = list((result if type(result) is Metadata else result[0]).shape)
        self.dtype = step.dtype
        self.is_on_cpu = step.is_on_cpu
        self.takes_size = step.takes_size
        self.arguments = step.arguments.copy()
        for name, x in step.with_nodes:
            self.arguments[name] = values[x] if type(x) is Node else map_arg(x, values.__getitem__)

    def operand_metadata(self, position: int) -> Metadata:
        """With PyTorch's strides, which Braid's need not match."""
        metadata: Metadata = self.facts[self.node.args[position]]
        return metadata

    def constant(self, tensor: Tensor) -> Value:
        array = snapshot(tensor)
        return (
            self.builder.size_constant(array) if self.varies else self.builder.constant(array, "")
        )

    def places(self, count: int) -> Value:
        return self.constant(torch.arange(count, device="cpu"))

    def scalar(self, number: float, dtype: str | None = None) -> Value:
        if not isinstance(number, int | float):
            raise UnsupportedError(f"it is given {number!r}")
        key = repr(number), dtype or self.dtype, self.takes_size
        if key not in self.scalars:  # So the passes see that all layers compute the same mask.
            self.scalars[key] = self.builder.scalar(number, *key[1:])
        return self.scalars[key]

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
        given = self.operand_metadata(position)
        is_lone = given.device == "cpu" and math.prod(given.shape) == 1
        return x.cast(widened(self.dtype) if is_lone else self.dtype)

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
    """At the sizes of `facts`. What is `varying` has a shape or an argument that others change."""

    def __init__(
        self, facts: Facts, numbers: Collection[Node], varying: Collection[Node] = ()
    ) -> None:
        self.builder = _core.Builder()
        self.facts = facts
        self.varying = varying
        self.scalars: dict[tuple[str, str, bool], Value] = {}
        self.values: dict[Node, Any] = {node: facts[node] for node in numbers}

    def add_input(
        self, node: Node, layout: Layout, name: str | None = None, is_mutable: bool = False
    ) -> None:
        stored = [layout.shape[axis] for axis in layout.order]
        value = self.builder.input(name or node.name, dtype_name(layout.dtype), stored, is_mutable)
        self.values[node] = value.permute(inverse(layout.order))

    def add_constant(self, node: Node, weight: _core.Array) -> None:
        self.values[node] = self.builder.constant(weight, node.name)

    def add_output(self, node: Node, layout: Layout, name: str | None = None) -> None:
        self.builder.name_what_follows(node.name)
        self.builder.output(name or node.name, self.values[node].permute(layout.order))

    def add_stores(self, stores: Mapping[Node, Node]) -> None:
        """Last of all, since the values of other nodes may be views of these inputs."""
        self.builder.name_what_follows("store")
        self.builder.store(
            [self.values[x] for x in stores], [self.values[x] for x in stores.values()]
        )

    def add(self, node: Node) -> None:
        """The node has a rule. Raises InputError if that cannot give just what PyTorch would."""
        if node.target is operator.getitem:
            self.values[node] = self.values[node.args[0]][node.args[1]]
            return
        step = node.meta.get(Step) or node.meta.setdefault(Step, Step.of(node))
        self.builder.name_what_follows(step.path)
        op = Op(self, node, step)
        result = step.rule(op, *op.arguments.values())
        if isinstance(result, Value):
            self.values[node] = conform(result, op.shape, op.dtype)
        else:
            self.values[node] = conform_used(result, node, self.facts[node])


def conform(value: Value, shape: list[int], dtype: str) -> Value:
    if value.shape != shape:
        raise UnsupportedError(f"Braid would give it the shape {value.shape}")
    return value if value.dtype == dtype else value.cast(dtype)


def conform_used(
    results: Sequence[Value | Callable[[], Value]], node: Node, expected: Sequence[Metadata]
) -> dict[int, Value]:
    """A rule may leave out its last results, or give a function for one that is seldom used."""
    values = {}
    for index in sorted({user.args[1] for user in node.users if user.users}):
        require(index < len(results), f"its result {index} is used")
        result, (shape, _, dtype, _) = results[index], expected[index]
        values[index] = conform(
            result() if callable(result) else result, [*shape], dtype_name(dtype)
        )
    return values
