"""Follows Dynamo's sources, which are expressions such as `L['self'].layer.weight`."""

import enum
import inspect
import os
import re
import site
import sys
import sysconfig
import types
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._dynamo.guards import _get_closure_vars
from torch._dynamo.source import LocalSource, TypeDictSource
from torch._guards import ChainedSource, Source

from braid._torch.copying import Copy

ABSENT = object()
CODE = (types.ModuleType, type, types.FunctionType, types.BuiltinFunctionType)
LIBRARIES = (sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages())
TORCH_FOLDER = os.path.join(torch.__path__[0], "")


class Owner(enum.Enum):
    SNAPSHOT = enum.auto()
    CALL = enum.auto()  # An argument.
    PROGRAM = enum.auto()  # A global, a closure, a class, or whatever else the caller can reach.


class Place(NamedTuple):
    """Where a source leads."""

    value: Any
    owner: Owner
    is_users: bool  # Whether the way passes through code that is not an installed library's.
    is_in_library: bool  # Whether the last module, class or function on the way is one's.


class CacheEntry:
    """Lets a source lead to what a cached function gives for some arguments."""

    def __init__(self, function: Callable[..., Any], ask: Callable[[], object]) -> None:
        self.function = function
        self.ask = ask

    @property
    def result(self) -> object:
        return self.ask()


def is_installed(code: Any) -> bool:
    if isinstance(code, types.FunctionType):
        return code.__code__.co_filename.startswith((*LIBRARIES, "<frozen"))
    name = code.__name__ if isinstance(code, types.ModuleType) else code.__module__
    if not name or name.partition(".")[0] in ("torch", *sys.builtin_module_names):
        return True
    return str(getattr(sys.modules.get(name), "__file__", "")).startswith(LIBRARIES)


def names_in(codes: Iterable[types.CodeType]) -> set[str]:
    """The globals and attributes that they mention, but for PyTorch's own code."""
    return {n for c in codes if not c.co_filename.startswith(TORCH_FOLDER) for n in c.co_names}


def name_in(link: Source) -> object:
    """The attribute, key or index that is its last step."""
    return getattr(link, "member", getattr(link, "index", None))


def step_of(link: ChainedSource, base: str) -> str:
    template = "{0}.__dict__" if isinstance(link, TypeDictSource) else link._name_template
    return str(template.format(base))


def describe(link: Source, name: object = None) -> str:
    """Much as the model's own code would spell it: "encoder.cache.keys"."""
    text = link.name if name is None else f"{link.name}.{name}"
    text = re.sub(r"\._(?:modules|parameters|buffers)\['([^']*)'\]", r".\1", text)
    text = re.sub(r"G\['__import_(\w+)'\]", lambda m: m[1].replace("_dot_", "."), text)
    text = re.sub(r"G\['__cache_of_(\w+?)[_\d]*'\]\.result", r"\1()", text)
    text = re.sub(r"\.__closure__\[\d+\](\.cell_contents)?", "'s closure", text)
    text = re.sub(r"L\['(?:kw)?args'\]", "its arguments", text)
    return text.replace("L['self'].", "").replace("L['self']", "self")


class Scope:
    def __init__(self, copy: Copy, frame_locals: dict[str, Any], frame_globals: dict[str, Any]):
        self.copy = copy
        self.names = {**_get_closure_vars(), "L": frame_locals, "G": frame_globals}
        self.places: dict[Source, Place] = {}  # All that were asked for, each after its base.
        self.steps: dict[str, Callable[[Any], Any]] = {}

    def place(self, link: Source) -> Place:
        if link not in self.places:
            self.places[link] = self.follow(link)
        return self.places[link]

    def missing_from_arguments(self) -> list[str]:
        """The attributes that were looked for in vain in a tensor that the call was given."""
        return [
            str(name_in(link))
            for link, (value, owner, *_) in self.places.items()
            if value is ABSENT and owner is Owner.CALL
            if isinstance(self.places[link.base].value, Tensor)
        ]

    def take_step(self, link: ChainedSource) -> Any:
        step = step_of(link, "base")
        if step not in self.steps:
            self.steps[step] = eval(f"lambda base: {step}", self.names)
        try:
            return self.steps[step](self.place(link.base).value)
        except (AttributeError, LookupError, ValueError):  # The trace found that it is not there.
            return ABSENT

    def follow(self, link: Source) -> Place:
        if isinstance(link, ChainedSource):
            value = self.take_step(link)
            holder, owner, is_users, is_in_library = self.place(link.base)
            if owner is Owner.SNAPSHOT and self.copy.shares(value):
                owner, is_users, is_in_library = Owner.PROGRAM, True, False
            elif owner is Owner.SNAPSHOT and isinstance(value, CODE):
                owner = Owner.PROGRAM
            elif owner is Owner.SNAPSHOT and is_of_class(value, holder, name_in(link)):
                is_in_library = is_installed(type(holder))
                owner, is_users = Owner.PROGRAM, not is_in_library
        else:
            value, is_users, is_in_library = eval(link.name, self.names), False, True
            owner = Owner.CALL if isinstance(link, LocalSource) else Owner.PROGRAM
        if self.copy.owns(value):
            return Place(value, Owner.SNAPSHOT, False, True)
        if isinstance(value, CODE):
            is_in_library = is_installed(value)
        elif isinstance(value, CacheEntry):
            is_in_library = is_installed(value.function)
        return Place(value, owner, is_users or not is_in_library, is_in_library)


def is_of_class(value: object, holder: object, name: object) -> bool:
    if value is ABSENT or not isinstance(name, str) or name in getattr(holder, "__dict__", ()):
        return False
    return inspect.getattr_static(type(holder), name, ABSENT) is value
