"""The copy of a module that a snapshot owns."""

import copy
import functools
import types
from collections import deque
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch.utils import _pytree as pytree

from braid import _core

HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")


class Copy:
    """As `copy.deepcopy` makes it, except that hooks still report to the caller's objects, and
    that a closure over a part of the module has the copy of that part. No tensor needs a gradient.
    """

    def __init__(self, original: Module) -> None:
        shared = {id(x): x for x in hook_objects(original)}
        memo = {id(x): x.detach().clone() for x in computed_tensors(original)} | shared
        try:
            with torch.no_grad():  # Or TorchScript's copies of weights would have a history.
                self.module = copy.deepcopy(original, memo)
        except (TypeError, RuntimeError) as error:
            raise _core.InputError(
                f"the module cannot be copied for a snapshot ({error}); "
                'torch.compile(module, backend="braid") needs no copy'
            ) from error
        copies = {key: x for key, x in memo.items() if key not in shared and key != id(memo)}
        self._shared = shared
        self._owned = {id(x): x for x in copies.values()}
        for x in (*copies.values(), *self.module.parameters()):
            if isinstance(x, Tensor) and x.is_leaf:
                x.requires_grad = False  # A lazy module's weights refuse the method.
        for holder in filter(lambda x: isinstance(x, dict), attribute_tables(self.module)):
            for name, value in holder.items():
                if isinstance(value, types.FunctionType):
                    holder[name] = with_copies(value, copies)

    def owns(self, value: object) -> bool:
        """Whether copying made it, so that the caller cannot reach it."""
        return id(value) in self._owned

    def state(self) -> list[object]:
        """A record that differs if anything in the copy has been set or written since."""
        return [contents_of(x) for x in self._owned.values()]

    def shares(self, value: object) -> bool:
        return id(value) in self._shared


def contents_of(x: Any) -> object:
    if isinstance(x, Tensor):
        return None if x.is_inference() else x._version
    items = x.values() if isinstance(x, dict) else x if isinstance(x, list | set | deque) else ()
    # Each is held, or another could take its identity.
    return [(id(each), each) for each in (*items, *getattr(x, "__dict__", {}).values())]


def attribute_tables(module: Module) -> Iterator[Any]:
    """The attributes of each of its modules, and their values, among which are tables of hooks."""
    for each in module.modules():
        yield vars(each)
        yield from vars(each).values()


def computed_tensors(module: Module) -> Iterator[Tensor]:
    """PyTorch does not copy these, which `weight_norm` and pruning leave in a module."""
    for each in module.modules():
        for x in pytree.tree_leaves(vars(each)):
            if isinstance(x, Tensor) and not x.is_leaf:
                yield x


def hook_objects(module: Module) -> Iterator[object]:
    """What its hooks could record their findings in, apart from the module itself."""
    parts = {id(x) for x in (*module.modules(), *module.parameters(), *module.buffers())}

    def objects_of(hook: object) -> Iterator[object]:
        if isinstance(hook, functools.partial):
            for part in (hook.func, *hook.args, *hook.keywords.values()):
                yield from objects_of(part)
        elif isinstance(hook, types.MethodType):
            yield from objects_of(hook.__self__)
        elif id(hook) not in parts:
            yield hook

    for each in module.modules():
        for name in HOOKS:
            for hook in getattr(each, name, {}).values():
                yield from objects_of(hook)


def with_copies(function: types.FunctionType, copies: dict[int, Any]) -> types.FunctionType:
    def follow(cell: types.CellType) -> types.CellType:
        try:
            return types.CellType(copies[id(cell.cell_contents)])
        except (KeyError, ValueError):  # It holds something else, or nothing yet.
            return cell

    closure = function.__closure__ or ()
    cells = tuple(map(follow, closure))
    if [*map(id, cells)] == [*map(id, closure)]:
        return function
    twin = types.FunctionType(
        function.__code__, function.__globals__, None, function.__defaults__, cells
    )
    twin.__kwdefaults__ = function.__kwdefaults__
    vars(twin).update(vars(function))
    return twin
