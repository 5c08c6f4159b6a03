"""A module's arguments in one form, however a call spells them."""

import enum
import functools
import inspect
import re
from collections.abc import Callable, Sequence
from numbers import Number
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

LITERALS = (int, float, str, type(None), enum.Enum, torch.dtype, torch.device, torch.Size)

Restore = Callable[[Any, Sequence[Any], dict[str, Any]], Any]  # Of a result and bound arguments.

is_tensor = functools.partial(type.__instancecheck__, Tensor)


class Parameters:
    """Those of a module's `forward`. Binding leaves wrong calls for `forward` itself to refuse."""

    def __init__(self, module: torch.nn.Module) -> None:
        forward = module.forward
        # Whatever stands before `forward` can tell how a call spells its arguments.
        self.keeps_spelling = bool(
            hasattr(forward, "__wrapped__")
            or module._forward_pre_hooks
            or module._forward_hooks
            or type(module).__call__ is not torch.nn.Module.__call__
        )
        try:
            every = list(inspect.signature(forward).parameters.values())
        except ValueError:  # Compiled code may have no signature.
            every = []
        self.positional = [p for p in every if p.kind <= p.POSITIONAL_OR_KEYWORD]
        # For each way of naming tensors alone: where each leaf is among them, and the structure.
        self.orders: dict[tuple[object, ...], tuple[list[int], Any]] = {}
        self.rest = next((p.name for p in every if p.kind == p.VAR_POSITIONAL), "args")
        self.keywords = {
            p.name: p.default for p in every if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)
        }

    def bind(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """As many as can be by position, the rest in their declared order, and no defaults."""
        if self.keeps_spelling:
            return list(args), {
                name: kwargs[name] for name in self.keywords if name in kwargs
            } | kwargs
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
        given = (*args, *kwargs.values()) if kwargs else args
        if not all(map(is_tensor, given)):
            return self.flatten_any(args, kwargs)
        if not kwargs:
            return args, None
        spelling = len(args), *kwargs
        if spelling not in self.orders:
            marks = [torch.empty(0, device="meta") for _ in given]
            named = dict(zip(kwargs, marks[len(args) :], strict=True))
            leaves, structure = self.flatten_any(marks[: len(args)], named)
            self.orders[spelling] = [[*map(id, marks)].index(id(x)) for x in leaves], structure
        order, structure = self.orders[spelling]
        return [given[i] for i in order], structure

    def flatten_any(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Sequence[Any], Any]:
        if kwargs or self.ends_in_default(args):
            args, kwargs = self.bind(args, kwargs)
            if not kwargs and all(map(is_tensor, args)):
                return args, None
        return leaves_of((tuple(args), kwargs))

    def names_of(self, count: int, structure: Any) -> list[str]:
        """For each leaf: "mask" if it is a whole argument, and else as in "pair_0"."""
        args, kwargs = unflatten(range(count), structure)
        named = {p.name: x for p, x in zip(self.positional, args, strict=False)}
        named |= {self.rest: args[len(named) :]} | kwargs
        names = [""] * count
        for (argument, *steps), index in pytree.tree_leaves_with_path(named):
            keys = (re.sub(r"\W", "_", str(step).strip("[]'.")).lower() for step in steps)
            name = "_".join([argument.key, *keys])
            while name in names:  # As for the keys "A" and "a".
                name += "_"
            names[index] = name
        return names


def leaves_of(tree: object) -> tuple[list[Any], pytree.TreeSpec]:
    """A Size stays whole, since it would come back as a plain tuple."""
    leaves, structure = pytree.tree_flatten(tree, torch.Size.__instancecheck__)
    return leaves, structure


def containers_in(args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
    """The arguments' lists, dicts and so on, at any depth."""
    nodes: list[Any] = []
    for argument in (*args, *kwargs.values()):
        pytree.tree_leaves(argument, nodes.append)
    return [x for x in nodes if not isinstance(x, (Tensor, *LITERALS))]


def restorer(result: object, args: Sequence[Any], kwargs: dict[str, Any]) -> Restore | None:
    """If the result holds a container of the arguments: puts a call's own in its result."""
    indices = {id(x): index for index, x in enumerate(containers_in(args, kwargs))}
    parts, structure = pytree.tree_flatten(
        result, lambda x: id(x) in indices or isinstance(x, torch.Size)
    )
    origins = [indices.get(id(x)) for x in parts]

    def restore(result: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        given = containers_in(args, kwargs)
        pairs = zip(structure.flatten_up_to(result), origins, strict=True)
        return structure.unflatten([x if i is None else given[i] for x, i in pairs])

    return restore if any(i is not None for i in origins) else None


def numeric_keys(structure: Any) -> list[str]:
    """Structures are equal even if one has the key 1 where the other has 1.0 or True."""
    if structure is None or structure.is_leaf():
        return []
    own = [repr(x) for x in pytree.tree_leaves(structure.context) if isinstance(x, Number)]
    return own + [key for child in structure.children() for key in numeric_keys(child)]


def is_same_literal(a: object, b: object) -> bool:
    """Unlike equality, it tells 0.0 from -0.0 and 1 from True, and takes NaN for NaN."""
    return type(a) is type(b) and repr(a) == repr(b)


def is_default(value: object, default: object) -> bool:
    return value is default and not isinstance(value, Tensor)


def unflatten(leaves: Sequence[Any], structure: Any) -> Any:
    return (tuple(leaves), {}) if structure is None else pytree.tree_unflatten(leaves, structure)
