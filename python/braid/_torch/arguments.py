"""A module's arguments in one form, however a call spells them."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor
from torch.utils import _pytree as pytree


class Parameters:
    """Those of a module's `forward`. Binding leaves wrong calls for `forward` itself to refuse."""

    def __init__(self, forward: Callable[..., Any]) -> None:
        try:
            every = list(inspect.signature(forward).parameters.values())
        except ValueError:  # Compiled code may have no signature.
            every = []
        self.positional = [p for p in every if p.kind <= p.POSITIONAL_OR_KEYWORD]
        self.keywords = {
            p.name: p.default for p in every if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)
        }

    def bind(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """As many as can be by position, the rest in their declared order, and no defaults."""
        row, rest = list(args), dict(kwargs)
        for parameter in self.positional[len(row) :]:
            if parameter.name not in rest or parameter.name not in self.keywords:
                break
            row.append(rest.pop(parameter.name))
        if rest and any(p.name in rest for p in self.positional[: len(row)]):
            return row, rest  # One is given twice.
        while self.ends_in_default(row):
            row.pop()
        declared = {name: rest.pop(name) for name in self.keywords if name in rest}
        return row, {
            name: x for name, x in declared.items() if not is_default(x, self.keywords[name])
        } | rest

    def ends_in_default(self, row: Sequence[Any]) -> bool:
        last = len(row) - 1
        return 0 <= last < len(self.positional) and is_default(
            row[-1], self.positional[last].default
        )

    def flatten(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Sequence[Any], Any]:
        """The arguments' leaves, and their structure unless they are just a row of tensors."""
        if not kwargs and all(isinstance(x, Tensor) for x in args):
            return args, None
        if kwargs or self.ends_in_default(args):
            args, kwargs = self.bind(args, kwargs)
            if not kwargs and all(isinstance(x, Tensor) for x in args):
                return args, None
        leaves, structure = pytree.tree_flatten((tuple(args), kwargs))
        for leaf in leaves:
            if not isinstance(leaf, Tensor | int | float | str | None):
                raise TypeError(f"a module takes tensors, numbers and strings, not {type(leaf)}")
        return leaves, structure

    def names_of(self, leaves: Sequence[Any], structure: Any) -> dict[int, str]:
        """For the index of each leaf that is a whole argument."""
        args, kwargs = unflatten(range(len(leaves)), structure)
        named = {p.name: x for p, x in zip(self.positional, args, strict=False)} | kwargs
        return {index: name for name, index in named.items() if isinstance(index, int)}


def is_default(value: object, default: object) -> bool:
    return value is default and not isinstance(value, Tensor)


def unflatten(leaves: Sequence[Any], structure: Any) -> Any:
    return (tuple(leaves), {}) if structure is None else pytree.tree_unflatten(leaves, structure)
