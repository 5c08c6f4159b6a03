"""A trace's symbolic sizes as plain Python functions, so that a new size needs no sympy."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._dynamo.source import LocalSource
from torch.fx.experimental.symbolic_shapes import (
    SYMPY_INTERP,
    free_unbacked_symbols,
    is_symbolic,
)
from torch.utils._sympy.printers import PythonPrinter

from braid._torch.tensors import Metadata

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)

Sizes = tuple[int, ...]  # The values of some symbols.


def is_open(number: object) -> bool:
    return isinstance(number, SYMBOLIC) and is_symbolic(number) and not number.node.expr.is_number


def places_of_numbers(examples: Sequence[Any]) -> Iterator[tuple[Any, str]]:
    """Each number of the arguments `x`, and how to read it. The cheapest come first."""
    yield from ((n, f"x[{i}]") for i, n in enumerate(examples) if isinstance(n, torch.SymInt))
    for i, x in enumerate(examples):
        if isinstance(x, Tensor) and x.layout == torch.strided and not x.is_nested:
            yield from ((n, f"x[{i}].shape[{axis}]") for axis, n in enumerate(x.shape))
            yield from ((n, f"x[{i}].stride({axis})") for axis, n in enumerate(x.stride()))
            yield x.storage_offset(), f"x[{i}].storage_offset()"


class Formulas:
    """Works out `values`, which come from a trace that took `examples`, for other arguments.

    A value is a number, a tensor, or a tuple, list or slice of those. A tensor gives its Metadata.
    A number or a tensor's Metadata that depends on data gives None. Needs Dynamo's lock.
    """

    def __init__(self, examples: Sequence[Any], values: Iterable[Any]) -> None:
        self.origins: dict[Any, str] = {}
        for n, place in places_of_numbers(examples):
            if is_open(n) and n.node.expr.is_Symbol:
                self.origins.setdefault(n.node.expr, place)
        self.names = {**SYMPY_INTERP, "Metadata": Metadata}
        self.printed: dict[Any, str] = {}
        self.symbols: dict[Any, None] = {}  # Those that the values need.

        distinct: dict[str, int] = {}  # A deep model has a few dozen.
        values = list(values)
        objects = {id(x): x for x in values}  # And alike nodes often share theirs.
        texts = {key: self.text(x) or "None" for key, x in objects.items()}
        indices = [distinct.setdefault(texts[id(x)], len(distinct)) for x in values]
        parameters = ", ".join(map(str, self.symbols))
        table = eval(f"lambda {parameters}: [{', '.join(distinct)}]", self.names)
        places = "".join(f"{self.origins[symbol]}, " for symbol in self.symbols)

        self.is_open = bool(self.symbols)
        self.sizes_of: Callable[[Sequence[Any]], Sizes] = eval(f"lambda x: ({places})")
        self.at: Callable[[Sizes], list[Any]] = lambda sizes: [
            *map(table(*sizes).__getitem__, indices)
        ]

    def text(self, value: Any) -> str | None:
        if isinstance(value, SYMBOLIC):
            return self.number(value)
        if isinstance(value, Tensor):
            return self.metadata(value)
        if isinstance(value, slice):
            return f"slice{self.text((value.start, value.stop, value.step))}"
        if isinstance(value, tuple | list):
            items = "".join(f"{self.text(x)}, " for x in value)
            return f"torch.Size([{items}])" if isinstance(value, torch.Size) else f"({items})"
        if type(value) is int or value is None:
            return repr(value)
        self.names[f"v{id(value)}"] = value
        return f"v{id(value)}"

    def metadata(self, x: Tensor) -> str | None:
        if x.layout != torch.strided or x.is_nested:
            return None
        numbers = self.text(((*x.shape,), x.stride()))
        if numbers is None or "None" in numbers:
            return None
        return f"Metadata(*{numbers}, {x.dtype}, {str(x.device)!r})"

    def number(self, n: Any) -> str | None:
        # PyTorch may have replaced a number from data by what an assertion says of it.
        if not is_symbolic(n) or not self.origins.keys() >= free_unbacked_symbols(n.node._expr):
            return None
        expression = n.node.expr
        if expression not in self.printed:
            if not self.origins.keys() >= expression.free_symbols:
                return None
            self.symbols |= dict.fromkeys(sorted(expression.free_symbols, key=str))
            self.printed[expression] = PythonPrinter().doprint(expression)
        return f"{n.node.pytype.__name__}({self.printed[expression]})"


def numbers_of(tensors: Iterable[Tensor]) -> list[Any]:
    return [n for x in tensors for n in (*x.shape, *x.stride())]


def shape_guard(
    environment: Any, examples: Mapping[int, Tensor]
) -> Callable[[Sequence[Any]], bool]:
    """Whether the arguments with those indices, which have the examples' ranks, meet all that a
    trace in that ShapeEnv assumed of their sizes and strides."""
    numbers, indices = numbers_of(examples.values()), list(examples)
    names = [f"t{i}" for i in range(len(numbers))]
    guards = environment.produce_guards(numbers, [*map(LocalSource, names)], ignore_static=False)
    # PyTorch's own conjunction has no parentheses, so that one `or` voids most of it.
    code = " and ".join(f"({guard})" for guard in guards)
    test = eval(f"lambda L: {code or True}", dict(SYMPY_INTERP))
    return lambda arguments: bool(
        test(dict(zip(names, numbers_of(arguments[i] for i in indices), strict=True)))
    )
