"""What a trace of a module's copy writes, as Dynamo saw it, and whether a later call could tell."""

import functools
import inspect
from collections.abc import Iterable
from typing import Any

from torch._dynamo.source import AttrSource
from torch._dynamo.variables import TensorVariable
from torch._dynamo.variables.base import AttributeMutationExisting, ValueMutationExisting
from torch._guards import ChainedSource, Guard, Source

from braid._torch.arguments import LITERALS, is_same_literal
from braid._torch.sources import ABSENT, Owner, Scope, describe, name_in

Attribute = tuple[int, object]  # The identity of an object, and a name in it.

EVERY_NAME = object()
EXISTING = (AttributeMutationExisting, ValueMutationExisting)


class Effects:
    """Dynamo's side effects, sorted by who could tell if they were left out."""

    def __init__(self, scope: Scope, side_effects: Any) -> None:
        self.scope = scope
        self.outside: list[str] = []  # On what the caller can see.
        self.containers: list[str] = []  # On the snapshot's lists, dicts and iterators.
        self.attributes: dict[Attribute, str] = {}  # On the attributes of its objects.
        for variable in side_effects._get_modified_vars():
            if isinstance(variable.mutation_type, EXISTING):
                self.add(variable, side_effects)
            elif isinstance(variable, TensorVariable):  # Dynamo lists only those that live on.
                names = side_effects.store_attr_mutations.get(variable, ())
                self.outside += (f"the attribute {name} of a result" for name in names)
        if side_effects.tensor_hooks:
            self.outside.append("the hooks of a tensor")

    def add(self, variable: Any, side_effects: Any) -> None:
        link = variable.source
        holder = self.scope.place(link)
        lasting = self.containers if holder.owner is Owner.SNAPSHOT else self.outside
        assigned = side_effects.store_attr_mutations.get(variable, {})
        contents_change = getattr(variable, "is_underlying_vt_modified", lambda _: False)
        if not assigned or contents_change(side_effects):
            lasting.append(describe(link))
        for name, value in assigned.items():
            if self.scope.copy.owns(holder.value):
                self.attributes[id(holder.value), name] = describe(link, name)
            elif holder.owner is Owner.PROGRAM and is_unchanged(holder.value, name, value):
                self.scope.place(AttrSource(link, name))  # So the trace depends on that value.
            else:
                lasting.append(describe(link, name))


def is_unchanged(holder: object, name: str, variable: Any) -> bool:
    """As a flag is that a call raises and lowers again."""
    if not variable.is_python_constant():
        return False
    new, old = variable.as_python_constant(), inspect.getattr_static(holder, name, ABSENT)
    return isinstance(new, LITERALS) and is_same_literal(new, old)


def attributes_read(scope: Scope, guards: Iterable[Guard]) -> set[Attribute]:
    """Each that was looked at before it was set, even if only to see whether it is there."""
    read: set[Attribute] = set()

    def note(holder: Source, name: object) -> None:
        is_table = isinstance(holder, ChainedSource) and name_in(holder) == "__dict__"
        if isinstance(name, str) or (is_table and name is EVERY_NAME):
            read.add((id(scope.place(holder.base if is_table else holder).value), name))

    for guard in guards:
        scope.place(guard.originating_source)
        if isinstance(guard.create_fn, functools.partial):
            for name in guard.create_fn.keywords.values():
                note(guard.originating_source, name)
        if guard.create_fn_name() in ("DICT_KEYS_MATCH", "SEQUENCE_LENGTH"):
            note(guard.originating_source, EVERY_NAME)
    for link in list(scope.places):
        if isinstance(link, ChainedSource):
            note(link.base, name_in(link))
    return read


def carried_over(written: dict[Attribute, str], read: set[Attribute]) -> list[str]:
    """The names of what one call would hand on to the next."""
    return sorted(
        text
        for (holder, name), text in written.items()
        if (holder, name) in read or (holder, EVERY_NAME) in read
    )
