"""Traces a graph to ATen operators, and leaves other threads alone.

`make_fx` and `torch.export` do the same, but patch `nn.Module` and set flags for the whole process.
"""

import functools
import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._decomp.decompositions import one_layer_lstm
from torch._dispatch.python import enable_python_dispatcher
from torch._dynamo.source import LocalSource
from torch._subclasses import FakeTensorMode
from torch._subclasses.functional_tensor import FunctionalTensor, FunctionalTensorMode
from torch.fx import Graph, GraphModule, Interpreter, Node
from torch.fx.experimental import proxy_tensor
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv, StatelessSymbolicContext
from torch.fx.node import map_arg

from braid import _core
from braid._torch import operators
from braid._torch.symbols import SYMBOLIC
from braid._torch.translation import RULES

INHERITED = ("nn_module_stack", "custom")


class Recorder(proxy_tensor.PythonKeyTracer):
    def __init__(self, root: torch.nn.Module) -> None:
        super().__init__()
        self.root = root  # It gets the constants.
        self.graph = Graph()
        self.tensor_attrs: dict[Tensor, str] = {}
        self.origin: dict[str, Any] = {}

    def create_node(self, *args: Any, **kwargs: Any) -> Node:
        node = super().create_node(*args, **kwargs)
        node.meta.update(self.origin)
        return node

    def node_of(self, value: Any) -> Any:
        if not isinstance(value, (Tensor, *SYMBOLIC)):
            return value
        found = self.unwrap_proxy(value)
        return self.create_arg(found)


class Player(Interpreter):
    def __init__(self, module: GraphModule, recorder: Recorder) -> None:
        super().__init__(module)
        self.recorder = recorder
        self.extra_traceback = False

    def run_node(self, node: Node) -> Any:
        self.recorder.origin = {key: node.meta[key] for key in INHERITED if key in node.meta}
        result = super().run_node(node)
        self.recorder.origin = {}
        return result


def lstm_layer(x: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    """On the CPU, PyTorch leaves a whole layer to oneDNN."""
    *weights, hidden, cell, is_reversed = rest[:7]
    has_biases = rest[11]
    y, last = one_layer_lstm(
        x, (hidden[0], cell[0]), weights[: 4 if has_biases else 2], has_biases, is_reversed
    )
    return y, *(each.view(hidden.shape) for each in last), x.new_empty(0, dtype=torch.uint8)


def is_written(tensor: FunctionalTensor) -> bool:
    return bool(
        torch._functionalize_has_data_mutation(tensor.elem)
        or torch._functionalize_has_metadata_mutation(tensor.elem)
        or torch._functionalize_was_storage_changed(tensor.elem)
    )


class Dimensions(tuple[Any, ...]):
    """A `torch.Size` with nodes in it."""


def mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    """Unlike FX's own function, it keeps the types of lists and of named tuples."""
    if isinstance(value, tuple | list):
        items = [mapped(x, change) for x in value]
        if type(value) in (torch.Size, Dimensions):
            return (Dimensions if Node in map(type, items) else torch.Size)(items)
        return getattr(value, "_make", type(value))(items)
    if type(value) is slice:
        return slice(*mapped((value.start, value.stop, value.step), change))
    return change(value)


def call_without_writes(function: Callable[..., Any], inputs: Sequence[Any]) -> Any:
    """Each write to an intermediate tensor becomes a new value."""
    above = torch._C.DispatchKeySet(torch._C.DispatchKey.Functionalize)
    with torch._C._ExcludeDispatchKeyGuard(above), FunctionalTensorMode():
        wrapped = [
            FunctionalTensor.to_functional(x) if isinstance(x, Tensor) else x for x in inputs
        ]
        results = function(*wrapped)
        if any(is_written(x) for x in wrapped if isinstance(x, Tensor)):
            raise _core.UnsupportedError("it changes its buffers or its inputs")
        return mapped(
            results, lambda x: x.from_functional() if isinstance(x, FunctionalTensor) else x
        )


def untraceable(error: Exception) -> _core.UnsupportedError:
    first_line = str(error).partition("\n")[0]
    return _core.UnsupportedError(f"it cannot be traced to ATen ({first_line})")


class Symbols(ShapeEnv):
    def _get_user_frame(self) -> Any:
        """It is only for messages, and the search for the right one imports much of PyTorch."""
        return inspect.currentframe()


class Fakes:
    """Stand-ins for a graph's inputs. `open_axes` has, by input, those whose sizes are symbols."""

    def __init__(self, inputs: Sequence[Any], open_axes: Mapping[int, Collection[int]]) -> None:
        self.mode = FakeTensorMode(shape_env=Symbols(duck_shape=False), allow_non_fake_inputs=True)
        self.inputs = [
            self.fake(i, x.detach(), open_axes.get(i, ())) if isinstance(x, Tensor) else x
            for i, x in enumerate(inputs)
        ]

    def fake(self, index: int, x: Tensor, axes: Collection[int]) -> Any:
        if not axes:
            return self.mode.from_tensor(x, static_shapes=True)
        kinds = [DimDynamic.DYNAMIC if i in axes else DimDynamic.STATIC for i in range(x.dim())]
        return self.mode.from_tensor(
            x, source=LocalSource(f"x{index}"), symbolic_context=StatelessSymbolicContext(kinds)
        )


@functools.cache
def table() -> operators.Decompositions:
    return {**operators.decompositions(), torch.ops.aten.mkldnn_rnn_layer.default: lstm_layer}


def record(
    recorder: Recorder,
    function: Callable[..., Any],
    fakes: Mapping[str, Any],
    fake_mode: FakeTensorMode,
    is_functional: bool,
) -> Any:
    """The call's result, with nodes for its tensors. Call it under `operators.tracing`."""
    for name, fake in fakes.items():
        proxy = recorder.create_proxy("placeholder", name, (), {})
        proxy_tensor.track_tensor_tree(fake, proxy, constant=None, tracer=recorder)
    inputs = list(fakes.values())
    try:
        with (
            proxy_tensor.disable_autocast_cache(),
            torch._C._PreserveDispatchKeyGuard(),
            torch.set_grad_enabled(torch.is_grad_enabled()),  # Whatever the graph leaves it at.
            fake_mode,
            enable_python_dispatcher(),
            proxy_tensor.ProxyTorchDispatchMode(
                recorder, "fake", _error_on_data_dependent_ops=False
            ),
            proxy_tensor.decompose(table()),
        ):
            result = function(*inputs) if is_functional else call_without_writes(function, inputs)
            return mapped(result, recorder.node_of)
    except _core.Error:
        raise
    except Exception as error:
        raise untraceable(error) from error


def lower(module: GraphModule, stand_ins: Fakes, is_functional: bool) -> GraphModule:
    """Raises UnsupportedError. Needs Dynamo's lock, since all tracers share some tables."""
    recorder = Recorder(torch.nn.Module())
    names = (node.name for node in module.graph.find_nodes(op="placeholder"))
    fakes = dict(zip(names, stand_ins.inputs, strict=True))
    with operators.tracing():
        results = record(
            recorder, Player(module, recorder).run, fakes, stand_ins.mode, is_functional
        )
        recorder.graph.output(tuple(results))
        remove_unused(recorder.graph)
    return GraphModule(recorder.root, recorder.graph)


def is_draw(node: Node) -> bool:
    """Attention is tagged as random too, for the sake of its dropout."""
    is_seeded = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
    return is_seeded and str(node.target) not in RULES


def has_effect(node: Node) -> bool:
    if node.target is torch.ops.aten._assert_scalar.default:
        return node.args[0] is not True
    is_custom = getattr(node.target, "namespace", "aten") not in ("aten", "prims", "braid")
    return is_custom or bool(node.is_impure(impure_random=False))


def remove_unused(graph: Graph) -> None:
    """Unused random numbers, such as a layer drop's, are drawn only if others are used."""
    live: set[Node] = set()
    for node in reversed(graph.nodes):
        if not live.isdisjoint(node.users) or has_effect(node):
            live.add(node)
    keeps_draws = any(map(is_draw, live))
    graph.eliminate_dead_code(lambda node: node in live or (keeps_draws and is_draw(node)))


def replace_by_number(node: Node, number: float) -> None:
    for user in list(node.users):
        user.args, user.kwargs = map_arg(
            (user.args, user.kwargs), lambda source: number if source is node else source
        )
    node.graph.erase_node(node)


def fold_numbers(module: GraphModule, stand_ins: Fakes, fixed: Mapping[int, Tensor]) -> GraphModule:
    """Works out each `item()` that depends only on the inputs that are `fixed`, by index.

    Dynamo makes such a call of `int(np.sqrt(n))` too.
    """
    graph = module.graph
    items = graph.find_nodes(op="call_function", target=torch.ops.aten._local_scalar_dense.default)
    placeholders = graph.find_nodes(op="placeholder")
    constants: Mapping[Node, Tensor] = {placeholders[i]: x for i, x in fixed.items()}
    known = set(constants)
    for node in graph.nodes:
        is_pure = node.op == "get_attr" or (
            node.op == "call_function" and not has_effect(node) and not is_draw(node)
        )
        if is_pure and known.issuperset(node.all_input_nodes):
            known.add(node)
    needed = known.intersection(items)
    if not needed:
        return module
    for node in reversed(graph.nodes):
        if node in needed:
            needed.update(node.all_input_nodes)

    evaluator = Interpreter(module)
    evaluator.env = dict(constants)
    with torch._C._DisableAutocast():
        for node in graph.nodes:
            if node in needed and node not in constants:
                evaluator.env[node] = evaluator.run_node(node)
        for node in needed.intersection(items):
            replace_by_number(node, evaluator.env[node])
        return lower(module, stand_ins, is_functional=True)
