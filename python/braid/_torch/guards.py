"""Guards that Dynamo lacks, for the frame that it is handing to the back end."""

import collections
import functools
import random
from typing import Any

import torch
from torch._dynamo.exc import TensorifyScalarRestartAnalysis
from torch._dynamo.guards import GuardBuilder, install_guard
from torch._dynamo.source import GlobalStateSource
from torch._dynamo.symbolic_convert import InstructionTranslator, TensorifyState
from torch._dynamo.variables import TensorVariable
from torch._guards import Guard, TracingContext
from torch.fx import Graph
from torch.utils import _pytree as pytree

from braid._torch.amendments import example
from braid._torch.caches import can_trace_again
from braid._torch.sources import names_in


def brief(value: object) -> str:
    return object.__repr__(value) if isinstance(value, torch.Tensor) else repr(value)


# Dynamo prints each frozen weight into its guard's label, and waits for the GPU at every element.
vars(torch._dynamo.guards)["repr"] = brief


def sign_of_zero(builder: Any, guard: Guard) -> None:
    """Dynamo compares numbers for equality, which takes -0.0 for 0.0."""
    value = builder.get(guard)
    if any(type(x) is float and x == 0 for x in pytree.tree_leaves(value)):
        test = [f"repr({builder.arg_ref(guard)}) == {repr(value)!r}"]
        builder.add_python_lambda_leaf_guard_to_root(test, test)


def kinship(builder: Any, guard: Guard) -> None:
    """Dynamo keeps its first answers to whether a tensor is a leaf, and whether it is a view."""
    x, name = builder.get(guard), builder.arg_ref(guard)
    test = [f"({name}.is_leaf, {name}._base is None) == {(x.is_leaf, x._base is None)}"]
    builder.add_python_lambda_leaf_guard_to_root(test, test)


def presence(builder: Any, guard: Guard, name: str) -> None:
    """Dynamo skips a weight's own guards, and so misses an attribute that the frame adds to it."""
    test = [f"hasattr({builder.arg_ref(guard)}, {name!r}) == {hasattr(builder.get(guard), name)}"]
    builder.add_python_lambda_leaf_guard_to_root(test, test)


def unguarded_state() -> str:
    """What the frame changes that Dynamo gets wrong: it repeats the first number of a generator,
    and forgets a deque's limit."""
    effects = InstructionTranslator.current_tx().output.side_effects
    for x in effects.keepalive:
        if isinstance(x, random.Random) or (isinstance(x, collections.deque) and x.maxlen):
            variable = effects.id_to_variable.get(id(x))
            if variable is not None and effects.is_modified(variable):
                return type(x).__name__
    return ""


def fix_module_floats(graph: Graph) -> None:
    """`dynamic=True` makes an input of each float of a module, such as an epsilon. That is a tensor
    in host memory, which a GPU's plan cannot take. So Dynamo traces again with their values."""
    if torch._dynamo.config.assume_static_by_default or not can_trace_again():
        return
    names = [
        number.node._expr.name
        for node in graph.find_nodes(op="placeholder")
        if (given := node.meta["grapharg"]).pass_arg_as_tensor
        and given.source.guard_source.is_unspecialized_nn_module()
        and isinstance(number := example(node).item_memo, torch.SymFloat)
    ]
    if not all(map(TensorifyState.should_specialize, names)):
        for name in names:
            TensorifyState.specialize(name)
        raise TensorifyScalarRestartAnalysis


def add_guards() -> None:
    """A module's attributes are left out: each of its dropouts would add to the cost of a call."""
    output = InstructionTranslator.current_tx().output
    names = names_in(output.traced_code)
    for guard in list(TracingContext.get().guards_context.dynamo_guards):
        is_equality = guard.create_fn_name() in ("CONSTANT_MATCH", "EQUALS_MATCH")
        if is_equality and not guard.source.is_unspecialized_nn_module():
            install_guard(guard.originating_source.make_guard(sign_of_zero))
        if guard.create_fn_name() == "TENSOR_MATCH" and names & {"is_leaf", "_base"}:
            install_guard(guard.originating_source.make_guard(kinship))
    for variable, assigned in output.side_effects.store_attr_mutations.items():
        if isinstance(variable, TensorVariable) and variable.source:
            for name in assigned:
                install_guard(variable.source.make_guard(functools.partial(presence, name=name)))
    install_guard(Guard(GlobalStateSource(), GuardBuilder.DUAL_LEVEL))
