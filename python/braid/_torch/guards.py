"""Guards that Dynamo lacks, for the frame that it is handing to the back end."""

import collections
import random
from typing import Any

from torch._dynamo.guards import GuardBuilder, install_guard
from torch._dynamo.source import GlobalStateSource
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch._guards import Guard, TracingContext
from torch.utils import _pytree as pytree


def sign_of_zero(builder: Any, guard: Guard) -> None:
    """Dynamo compares numbers for equality, which takes -0.0 for 0.0."""
    value = builder.get(guard)
    if any(type(x) is float and x == 0 for x in pytree.tree_leaves(value)):
        test = [f"repr({builder.arg_ref(guard)}) == {repr(value)!r}"]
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


def add_guards() -> None:
    """A module's attributes are left out: each of its dropouts would add to the cost of a call."""
    for guard in list(TracingContext.get().guards_context.dynamo_guards):
        is_equality = guard.create_fn_name() in ("CONSTANT_MATCH", "EQUALS_MATCH")
        if is_equality and not guard.source.is_unspecialized_nn_module():
            install_guard(guard.originating_source.make_guard(sign_of_zero))
    install_guard(Guard(GlobalStateSource(), GuardBuilder.DUAL_LEVEL))
