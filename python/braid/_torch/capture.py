"""One call of a module's copy, as Dynamo sees it: a graph, and all else that the call does."""

import builtins
import contextlib
import operator
import random
import sys
import threading
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

import torch
import torch._inductor.config
from torch import Tensor
from torch._dynamo import convert_frame, exc, pgo, utils
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch._dynamo.variables.lazy import LazyVariableTracker
from torch._guards import CompileContext, Source, compile_context
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols
from torch.utils import _pytree as pytree

from braid import _core
from braid._torch.amendments import example
from braid._torch.arguments import LITERALS, leaves_of
from braid._torch.caches import follow_caches
from braid._torch.copying import Copy
from braid._torch.fast_path import attention_in_parts
from braid._torch.sources import Scope, names_in
from braid._torch.state import EVERY_NAME, Effects, attributes_read
from braid._torch.symbols import SYMBOLIC

DYNAMO_SETTINGS = {
    "specialize_int": True,
    "specialize_float": True,
    "capture_scalar_outputs": True,
    "capture_dynamic_output_shape_ops": True,
    "allow_rnn": True,
    "use_numpy_random_stream": True,  # Or PyTorch's random numbers would stand in for NumPy's.
    "replay_side_effects": False,
    "skip_guards_on_constant_func_defaults": False,  # Or a write to a default of `[]` is lost.
}

follow_caches()


class CallFails(_core.UnsupportedError):
    """The call would probably raise in PyTorch too."""


def call(self: Any, args: Any, kwargs: Any) -> Any:
    # Dynamo shows its findings only together with a graph, so there must be one.
    return self(*args, **kwargs), torch.empty(0, device="cpu")


def ignored_here(holder: object, name: str) -> contextlib.AbstractContextManager[object]:
    """Makes that function do nothing in this thread."""
    function, thread = getattr(holder, name), threading.get_ident()

    def elsewhere(*args: Any, **kwargs: Any) -> None:
        if threading.get_ident() != thread:
            function(*args, **kwargs)

    return mock.patch.object(holder, name, elsewhere)


@contextlib.contextmanager
def dynamo_session() -> Iterator[None]:
    with (
        torch._dynamo.config.patch(DYNAMO_SETTINGS),
        torch._inductor.config.patch(freezing=False),  # It would hide modules from the tracking.
        utils.get_metrics_context(),
        utils.dynamo_timed("braid"),
        compile_context(CompileContext(convert_frame.get_compile_id({}))),
        # Dynamo ends by rewinding the generators, so that other threads would draw numbers twice.
        ignored_here(random, "setstate"),
        ignored_here(torch.random, "set_rng_state"),
        ignored_here(torch.cuda, "set_rng_state"),
        attention_in_parts(),
    ):
        yield


class Capture:
    """Raises UnsupportedError if Dynamo cannot follow the whole call. Needs Dynamo's lock."""

    module: GraphModule
    inputs: list[Tensor]
    sizes: dict[Node, Source]  # The other placeholders.
    sources: dict[int, Source]  # By the identity of a tensor.
    effects: Effects
    names: set[str]  # The globals and attributes that the traced code mentions, but for PyTorch's.

    def __init__(self, copy: Copy, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        self.locals = {"self": copy.module, "args": args, "kwargs": kwargs}
        self.globals = {"__name__": __name__, "__builtins__": builtins, "torch": torch}
        self.scope = Scope(copy, self.locals, self.globals)
        random_state, outer = random.getstate(), sys.exception()
        try:
            with dynamo_session():
                frame = self.trace()
        except Exception as error:
            random.setstate(random_state)  # Dynamo may have drawn some as examples.
            drop_tracebacks(error, outer)
            raise refusal(error) from error
        self.bytecode = frame.bytecode
        self.output = frame.tracer_output.output_graph
        if self.output.random_calls:
            random.setstate(random_state)
            self.effects.outside.append("the state of Python's random numbers")
        self.read = attributes_read(self.scope, (each for each in self.output.guards if each.name))
        self.names = names_in(self.output.traced_code)
        if self.names & {"vars", "__dict__"}:  # Dynamo does not note all that is read that way.
            self.read |= {(holder, EVERY_NAME) for holder, _ in self.effects.attributes}

    def trace(self) -> Any:
        # Dynamo would leave open each size that differs from an earlier trace's. The settings for
        # that are no help, since every call of a compiled function sets them for all threads.
        pgo.get_code_state().pop(pgo.CodeId.make(call.__code__), None)
        return convert_frame.compile_frame(
            call.__code__,
            self.globals,
            self.locals,
            vars(builtins),
            (),
            compiler_fn=self.receive,
            one_graph=True,
            restart_reasons=set(),
        )

    def receive(self, module: GraphModule, inputs: list[Any]) -> Callable[..., Any]:
        self.module, self.inputs, self.sizes, self.sources = module, [], {}, {}
        for node, x in zip(module.graph.find_nodes(op="placeholder"), inputs, strict=True):
            if isinstance(x, Tensor):
                self.inputs.append(x)
                self.sources[id(x)] = node.meta["grapharg"].source
            else:
                self.sizes[node] = node.meta["grapharg"].source
        translator = InstructionTranslator.current_tx()
        LazyVariableTracker.realize_all(translator.stack)  # Or a number passed on counts as unread.
        self.effects = Effects(self.scope, translator.output.side_effects)
        self.fakes = [(each.source, each.fake) for each in translator.output.tracked_fakes]
        self.shape_env = translator.output.shape_env
        self.outputs = list(module.graph.output_node().args[0])
        self.tokens = tokens = [token_for(node, is_symbolic=False) for node in self.outputs]
        return lambda *_: tokens

    def fakes_of(self, leaves: Sequence[Any]) -> dict[int, Tensor]:
        """Dynamo's own stand-ins for the arguments that it has looked at, by their indices."""
        fakes = {id(self.scope.place(source).value): fake for source, fake in self.fakes}
        return {
            i: fakes[id(x)]
            for i, x in enumerate(leaves)
            if isinstance(x, Tensor) and id(x) in fakes
        }

    def origin_of(self, result: Tensor) -> Tensor:
        """Of one that the graph does not give: itself, or else `x` for `x.T` or `x.data`."""
        given = [x for x in pytree.tree_leaves(self.locals) if isinstance(x, Tensor)]
        reached = [(link, place.value) for link, place in self.scope.places.items()]
        for link, x in reached:
            if isinstance(x, Tensor) and id(x) not in self.sources:
                self.sources[id(x)] = link
        known = [*given, *(x for _, x in reached if isinstance(x, Tensor))]
        for is_origin in (operator.is_, has_same_axes):
            for x in known:
                if is_origin(x, result):
                    return x
        raise _core.UnsupportedError("it gives a tensor whose origin is not known")

    def result(self) -> Any:
        """In it, `tokens` stand for the graph's outputs."""
        try:
            result, _ = types.FunctionType(self.bytecode, self.globals)(**self.locals)
        except RuntimeError as error:  # A token is empty, so that no number can be made of it.
            raise _core.UnsupportedError(
                "its result holds a number that depends on data"
            ) from error
        for leaf in leaves_of(result)[0]:
            if not isinstance(leaf, (Tensor, *LITERALS)):
                raise _core.UnsupportedError(f"its result holds a {type(leaf).__name__}")
        return result

    def symbolic_result(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """For Dynamo's own stand-ins as the arguments. Its numbers are symbolic."""
        self.tokens[:] = (token_for(node, is_symbolic=True) for node in self.outputs)
        given = {**self.locals, "args": args, "kwargs": kwargs}
        return types.FunctionType(self.bytecode, self.globals)(**given)[0]


def token_for(node: Node, is_symbolic: bool) -> Any:
    """What stands for one of the graph's outputs. A number that follows from sizes is itself."""

    def number_of(source: object) -> Any:
        n = example(source)
        if not isinstance(n, SYMBOLIC) or has_free_unbacked_symbols(n):
            return None
        return n if is_symbolic else n.node.pytype(n.node.hint)

    if (number := number_of(node)) is not None:
        return number
    token = torch.empty(0, device="cpu")
    if node.target is torch.scalar_tensor and (number := number_of(node.args[0])) is not None:
        token.item = lambda: number  # Dynamo hands a float over in a tensor.
    return token


def has_same_axes(a: Tensor, b: Tensor) -> bool:
    looks = [
        (x.dtype, x.storage_offset(), x.is_conj(), sorted(zip(x.shape, x.stride(), strict=True)))
        for x in (a, b)
    ]
    return bool(torch._C._is_alias_of(a, b)) and looks[0] == looks[1]


def drop_tracebacks(error: BaseException | None, outer: BaseException | None) -> None:
    """Dynamo's errors are in cycles, and a traceback holds every caller's variables, plans too.

    `outer` is the one that the caller is handling, if any.
    """
    while error is not None and error is not outer:
        error.__traceback__ = None
        error = error.__context__


def refusal(error: Exception) -> _core.UnsupportedError:
    first_line = str(error).strip().partition("\n")[0]
    is_the_calls = isinstance(error, exc.TorchRuntimeError) or first_line.startswith(
        ("Observed exception", "failed to bind arguments")
    )
    kind = CallFails if is_the_calls else _core.UnsupportedError
    return kind(f"Dynamo cannot export it as one graph ({first_line})")
