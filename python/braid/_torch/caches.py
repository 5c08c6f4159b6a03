"""Makes Dynamo ask a `functools.lru_cache` for its result, where it would trace past the cache.

The result is then like a global: Dynamo guards on what is read from it, and sees what is written.
"""

import functools
import inspect
import random
import re
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._dynamo import exc
from torch._dynamo.guards import GuardBuilder, install_guard
from torch._dynamo.source import AttrSource, GlobalSource
from torch._dynamo.variables import (
    ConstantVariable,
    SymNodeVariable,
    TupleVariable,
    UserDefinedObjectVariable,
    VariableTracker,
    WrapperUserFunctionVariable,
)
from torch._guards import CompileContext
from torch.utils._python_dispatch import TorchDispatchMode

from braid._torch.sources import CacheEntry, is_installed
from braid._torch.state import EXISTING

trace_past_cache = WrapperUserFunctionVariable.call_function


class OutOfTurn(Exception):
    """The call has to wait for its place in a run."""


class NoDraws(TorchDispatchMode):  # type: ignore[misc]
    """Numbers drawn while tracing would come in the wrong order, and Dynamo would repeat them."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.Tag.nondeterministic_seeded in func.tags:
            raise OutOfTurn("it draws random numbers")
        return func(*args, **(kwargs or {}))


def follow_caches() -> None:
    """For Braid's traces alone. It lasts, since a back end is called only after the trace."""
    WrapperUserFunctionVariable.call_function = call_wrapper


def is_for_braid(tx: Any) -> bool:
    compiler = tx.output.compiler_fn
    for name in ("_torchdynamo_orig_backend", "compiler_fn"):
        compiler = getattr(compiler, name, compiler)
    return package_of(compiler) == "braid"


def package_of(function: object) -> str:
    return str(getattr(function, "__module__", "")).partition(".")[0]


def call_wrapper(self: Any, tx: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    cache = self.wrapper_obj
    is_cache = isinstance(cache, functools._lru_cache_wrapper) and cache.cache_info().maxsize != 0
    if not is_cache or package_of(cache) == "torch" or not is_for_braid(tx):
        return trace_past_cache(self, tx, args, kwargs)
    function = inspect.unwrap(cache)
    try:
        row = [key_of(tx, x) for x in (*self.self_args(), *args)]
        named = {name: key_of(tx, x) for name, x in kwargs.items()}
        if not is_installed(function) and reads_pending_write(tx, function):
            raise OutOfTurn("it reads what the call has changed")
        entry = CacheEntry(function, functools.partial(cache, *row, **named))
        result = ask(tx, cache, entry.ask)
    except Exception as error:  # PyTorch makes the call then, and raises if that is right.
        exc.unimplemented(
            gb_type=f"the cache of {cache.__name__} cannot be asked while tracing: {error}",
            context="",
            explanation="Tracing the function would leave its cache out.",
            hints=[],
        )
    if is_installed(function) and ConstantVariable.is_base_literal(result):
        return ConstantVariable.create(result)
    name = tx.output.install_global("__cache_of_" + re.sub(r"\W", "", cache.__name__), entry)
    return VariableTracker.build(tx, result, AttrSource(GlobalSource(name), "result"))


def key_of(tx: Any, variable: Any) -> object:
    """The argument's value, which the trace depends on from now on."""
    variable = variable.realize()
    if isinstance(variable, SymNodeVariable) and can_trace_again():
        return variable.evaluate_expr(tx.output)
    if variable.is_python_constant():
        return variable.as_python_constant()
    if type(variable) is TupleVariable:
        return tuple(key_of(tx, item) for item in variable.items)
    if isinstance(variable, UserDefinedObjectVariable) and variable.source:
        install_guard(variable.source.make_guard(GuardBuilder.ID_MATCH))
        return variable.value
    raise OutOfTurn("an argument is not a constant")


def can_trace_again() -> bool:
    """Each size takes a trace of its own, and Dynamo gives a function up after a few."""
    count = CompileContext.current_compile_id().frame_compile_id
    return bool(count < torch._dynamo.config.recompile_limit - 2)


def reads_pending_write(tx: Any, function: Any) -> bool:
    """Dynamo only notes a trace's writes, so the function would find the old values."""
    effects, written = tx.output.side_effects, set[str]()
    for variable in effects._get_modified_vars():
        if isinstance(variable.mutation_type, EXISTING):
            names = effects.store_attr_mutations.get(variable)
            written.update(names or re.findall(r"\w+", variable.source.name))
    return not written.isdisjoint((*function.__code__.co_names, *function.__code__.co_freevars))


def ask(tx: Any, cache: Any, call: Callable[[], object]) -> object:
    """Under the modes that Dynamo has put aside, such as the default device."""
    modes = [mode.value for mode in tx.symbolic_torch_function_state.mode_stack]
    if None in modes:
        raise OutOfTurn("it is called under a mode")
    state, was_empty = random.getstate(), not cache.cache_info().currsize
    for mode in modes:
        torch.overrides._push_mode(mode)
    try:
        with NoDraws():
            result = call()
    finally:
        for _ in modes:
            torch.overrides._pop_mode()
    if was_empty and random.getstate() != state:
        cache.cache_clear()
        raise OutOfTurn("it draws random numbers")
    return result
