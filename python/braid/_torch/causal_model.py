"""A `transformers` causal model as a decoder whose caches are Braid's state."""

import contextlib
import copy
import functools
import gc
import inspect
import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._dynamo.convert_frame import compile_lock
from torch._subclasses import FakeTensor
from torch.fx import Graph, GraphModule, Node
from transformers.cache_utils import Cache

from braid import _core, _cuda_libraries, _settings
from braid._libraries import snapshot
from braid._torch.causal_caches import (
    APPEND,
    ATTENTION_LAYERS,
    KNOWN_LAYERS,
    ROWS,
    STATE_LAYERS,
    InPlace,
    Layer,
    LeftPadded,
    check_padding,
)
from braid._torch.causal_functions import Substitution
from braid._torch.causal_modules import fix_attention, fix_experts, fix_rotations
from braid._torch.facts import FactFinder, traced
from braid._torch.interception import trace_in_pieces
from braid._torch.lowering import Fakes, lower
from braid._torch.symbols import shape_guard
from braid._torch.translation import RULES, Translation, require

MOST_TRACES = 32  # A scan that is a loop in Python has one for each length of prompt.
CPU = torch.device("cpu")


class Trace(NamedTuple):
    graph: GraphModule
    finder: FactFinder
    is_for: Callable[[Sequence[Any]], bool]
    layer: Layer


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """Tracing makes enough objects to set off a search through all those of PyTorch."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def tensors_of(model: Any) -> list[tuple[str, Tensor]]:
    return [*model.named_parameters(), *model.named_buffers()]


def layer_types(config: Any) -> Sequence[str]:
    return getattr(config, "layer_types", None) or ["full_attention"]


def hollow_copy(model: Any, dtype: torch.dtype | None) -> tuple[Any, dict[Tensor, _core.Array]]:
    """A copy whose tensors are blanks, with memory that is never touched, and their values."""
    blanks: dict[int, Any] = {}
    weights = {}
    tensors = [x for _, x in tensors_of(model)]
    # Fresh memory for each would take longer than the copies.
    staging = torch.empty(max(x.nbytes for x in tensors), dtype=torch.uint8, device=CPU)
    for tensor in tensors:
        is_parameter = isinstance(tensor, torch.nn.Parameter)
        value = tensor.detach()
        if dtype and is_parameter and value.dtype == torch.float32:
            value = value.to(dtype)
        blank = torch.empty(value.shape, dtype=value.dtype, device=CPU)
        blank = blanks[id(tensor)] = torch.nn.Parameter(blank, False) if is_parameter else blank
        if not value.is_cpu:
            value = staging[: value.nbytes].view(value.dtype).view(value.shape).copy_(value)
        weights[blank] = _core.as_weight(snapshot(value))
    return copy.deepcopy(model, blanks).eval(), weights


class CausalModel:
    """Writes the decoder's programs, from a copy of the model's weights."""

    def __init__(self, model: Any, dtype: torch.dtype | None) -> None:
        self.takes = inspect.signature(model.forward).parameters
        self.model, self.weights = hollow_copy(model, dtype)
        self.config = config = self.model.config.get_text_config()
        limits = [getattr(config, x, None) for x in ("max_position_embeddings", "max_seq_len")]
        self.context = min(filter(None, (*limits, *fix_rotations(self.model))), default=None)
        fix_attention(self.model)
        fix_experts(self.model)
        self.blanks = dict(tensors_of(self.model))
        layers = range(getattr(config, "decoder_layers", None) or config.num_hidden_layers)
        self.caches = [f"cache.{i}.{kind}" for i in layers for kind in ("key", "value")]
        self.has_state = not STATE_LAYERS.isdisjoint(layer_types(config))
        self.has_attention = not ATTENTION_LAYERS.isdisjoint(layer_types(config))
        self.state_names: list[str] = []
        self.traces: deque[Trace] = deque(maxlen=MOST_TRACES)
        self.lock = threading.Lock()
        # A prompt's is needed first. A step's shows harm from padding, and state that is hidden.
        prompt = self.trace_for(self.arguments_for(16, 16))
        _, *states = map(traced, prompt.graph.graph.output_node().args[0])
        self.first_states = [torch.zeros(x.shape, dtype=x.dtype, device=CPU) for x in states]
        if prompt.layer is LeftPadded or self.has_state:
            self.trace_for(self.arguments_for(1, 16))

    def arguments_for(self, tokens: int, length: int) -> list[Tensor]:
        """The tokens, their position, and for a step a tensor that is as long as the caches. A
        prompt of one token is a step too, unless the model may start its state in another way."""
        is_step = tokens == 1 and (length > 1 or not self.has_state)
        shapes = (1, tokens), (), (max(length, 2) if is_step else 0,)  # An open size is over 1.
        return [torch.empty(shape, dtype=torch.int64, device="cpu") for shape in shapes]

    def __call__(self, tokens: int, length: int, capacity: int) -> _core.Program:
        arguments = self.arguments_for(tokens, length)
        graph, finder, *_ = self.trace_for(arguments)
        facts = finder.at(finder.sizes_of(arguments))
        translation = Translation(facts, finder.numbers, finder.varying)
        builder, values = translation.builder, translation.values
        given, position, _, *rest = graph.graph.find_nodes(op="placeholder")
        values[given] = builder.input("tokens", "int64", [tokens], False).unsqueeze(0)
        values[position] = builder.input("position", "int64", [], False)
        firsts = zip(self.state_names, self.first_states, strict=True)
        states = [builder.state(name, snapshot(zeros)) for name, zeros in firsts]
        values |= zip(rest[len(self.blanks) :], [*self.caches, *states], strict=False)
        for node, blank in zip(rest, self.blanks.values(), strict=False):
            translation.add_constant(node, self.weights[blank])
        zeros: dict[object, _core.Array] = {}
        for node in graph.graph.nodes:
            if node.op == "get_attr":
                translation.add_constant(node, snapshot(getattr(graph, node.target)))
            elif node.target is APPEND:
                values[node] = append(translation, node, capacity, zeros)
            elif node.op == "call_function" and node not in finder.numbers:
                translation.add(node)
        logits, *updated = (values[x] for x in graph.graph.output_node().args[0])
        builder.output("logits", logits)
        builder.store(states, updated)
        return builder.finish()

    def forward(
        self, layer: Layer, tokens: Tensor, position: Tensor, rows: Tensor, *rest: Tensor
    ) -> tuple[Tensor, ...]:
        """`rest` are the weights, the caches and a step's states. Gives the logits and states."""
        count = tokens.shape[1]
        length = rows.shape[0] or count  # A prompt finds the caches empty.
        places = position.unsqueeze(0) if count == 1 else torch.arange(count) + position
        weights, rest = rest[: len(self.blanks)], rest[len(self.blanks) :]
        caches, states = rest[: len(self.caches)], rest[len(self.caches) :]
        pairs = zip(caches[::2], caches[1::2], strict=True)
        layers: Any = [layer(pair, position, places, length) for pair in pairs]
        if self.has_state:
            from braid._torch import causal_states  # Early releases of transformers 5 lack these.

            given = dict(zip(self.state_names, states, strict=False))
            layers = causal_states.with_states(layers, self.config, given)
        cache = next((x for x in ("cache", "cache_params") if x in self.takes), "past_key_values")
        arguments: dict[str, Any] = {cache: Cache(layers=layers), "use_cache": True}
        optional = {"position_ids": places[None], "cache_position": places, "logits_to_keep": 1}
        arguments |= {name: x for name, x in optional.items() if name in self.takes}
        if self.has_attention:  # Without a mask, the model may ask for the position's value.
            arguments["attention_mask"] = layer.mask(position + count, length).long()[None]
        named = dict(zip(self.blanks, weights, strict=True))
        with Substitution():
            logits = torch.func.functional_call(self.model, named, (tokens,), arguments)[0]
        updated = causal_states.states_of(layers) if self.has_state else {}
        require(self.state_names in ([], [*updated]), "the model's state differs from call to call")
        self.state_names = [*updated]
        return logits, *updated.values()

    def trace_for(self, arguments: list[Tensor]) -> Trace:
        with self.lock:
            for trace in self.traces:
                if trace.is_for(arguments):
                    return trace
            self.traces.append(self.trace(arguments))
            return self.traces[-1]

    def trace(self, arguments: list[Tensor]) -> Trace:
        """Both kinds of cache hold the same rows, so each trace may have its own."""
        if self.has_state:
            return self.trace_with(InPlace, arguments)
        if not self.model._can_compile_fullgraph:
            return self.trace_with(LeftPadded, arguments)
        try:
            return self.trace_with(InPlace, arguments)
        except _core.UnsupportedError:
            with contextlib.suppress(_core.UnsupportedError):
                return self.trace_with(LeftPadded, arguments)
            raise

    def trace_with(self, layer: Layer, arguments: list[Tensor]) -> Trace:
        others = [*self.blanks.values(), *[torch.empty(0, device=CPU)] * len(self.caches)]
        is_step = arguments[2].numel() > 0
        others += self.first_states if is_step else ()
        forward = functools.partial(self.forward, layer)
        # The mode would see each of the tracer's own calls too.
        on_cpu = contextlib.nullcontext() if torch.get_default_device() == CPU else CPU
        with compile_lock, collector_paused(), torch.no_grad(), torch._C._DisableAutocast(), on_cpu:
            fakes = Fakes(arguments, {2: [0]} if is_step else {0: [1]})
            fakes.mode.cache_enabled = False  # No call is traced twice.
            fakes.inputs += (
                FakeTensor(fakes.mode, torch.empty(x.shape, dtype=x.dtype, device="meta"), CPU)
                for x in others
            )
            graph = trace_in_pieces(forward, fakes.inputs, fakes.mode)
            if graph is None:
                fakes.mode.cache_enabled = True
                graph = trace_whole(forward, fakes)
            check_caches(graph)
            check_operators(graph.graph)
            if layer is LeftPadded and is_step:
                check_padding(graph.graph, len(self.caches))
            is_for = shape_guard(fakes.mode.shape_env, dict(enumerate(fakes.inputs[:3])))
            return Trace(graph, FactFinder(graph.graph, [*arguments, *others]), is_for, layer)


def trace_whole(function: Callable[..., Sequence[Tensor]], fakes: Fakes) -> GraphModule:
    """In two steps, because transformers notices that it is traced only by fake tensors."""

    def forward(*inputs: Tensor) -> Sequence[Tensor]:  # A node's target needs a name.
        return function(*inputs)

    call = Graph()
    inputs = tuple(call.placeholder(f"x{i}") for i in range(len(fakes.inputs)))
    call.output(call.call_function(forward, inputs))
    graph = lower(GraphModule({}, call), fakes, is_functional=True)
    if any(schema.is_mutable for schema in schemas_of(graph.graph)):
        graph = lower(graph, fakes, is_functional=False)
    return graph


def schemas_of(graph: Graph) -> list[Any]:
    return [node.target._schema for node in graph.nodes if hasattr(node.target, "_schema")]


def check_caches(module: GraphModule) -> None:
    graph = module.graph
    constants = (getattr(module, node.target) for node in graph.find_nodes(op="get_attr"))
    is_left_over = any(isinstance(x, FakeTensor) for x in constants)  # From an earlier trace.
    require(not is_left_over, "the model keeps state in its modules, and not in its cache")
    caches = [node.args[3] for node in graph.find_nodes(op="call_function", target=APPEND)]
    _, *states = graph.output_node().args[0]
    require(caches or states, "the model keeps nothing in its cache")
    require(len(caches) == len(set(caches)), "the model writes to a layer's cache more than once")


def check_operators(graph: Graph) -> None:
    names = {str(node.target) for node in graph.nodes if hasattr(node.target, "_schema")}
    lacking = {x for x in names - RULES.keys() if not x.startswith(("braid.", "aten.sym_"))}
    if lacking:
        raise _core.UnsupportedError(f"Braid has no operator {', '.join(sorted(lacking))}")


def append(
    translation: Translation, node: Node, capacity: int, zeros: dict[object, _core.Array]
) -> _core.Value:
    """Writes the new rows where they belong, and gives the part of the cache that is in use."""
    rows, places, name = (translation.values[node.args[i]] for i in (0, 1, 3))
    shape, _, dtype, _ = translation.facts[node]
    whole = (*shape[:ROWS], capacity, shape[-1])
    if (whole, dtype) not in zeros:
        zeros[whole, dtype] = snapshot(torch.zeros(whole, dtype=dtype, device="cpu"))
    builder = translation.builder
    builder.name_what_follows(name)
    cache = builder.state(name, zeros[whole, dtype]).slice(ROWS, 0, shape[ROWS], 1)
    target, updates = (x.permute([0, 1, 3, 2]) for x in (cache, rows))
    operands = [target, updates, places.broadcast_to(updates.shape)]
    builder.call_into("scatter", operands, [target], {"from_end": 0})
    return cache


def generator_for(model: Any, settings: Mapping[str, object]) -> _core.Generator:
    if not hasattr(model, "generation_config") or model.config.is_encoder_decoder:
        raise _core.UnsupportedError(
            f"{type(model).__name__} is not a causal model of transformers; for an "
            "encoder-decoder, give the folder of its ONNX export"
        )
    if others := set(layer_types(model.config.get_text_config())) - KNOWN_LAYERS:
        raise _core.UnsupportedError(f"the model has layers of the type '{min(others)}'")

    chosen = {"device": str(model.device) if model.device.type == "cuda" else "auto", **settings}
    wants_bfloat16 = str(chosen.get("precision")).lower() == "bfloat16"
    _settings.apply(chosen, _core.Config())
    if wants_bfloat16 or model.dtype != torch.float32:
        chosen["precision"] = "float32"  # What the model then leaves in float32 needs it.
    options = _settings.apply(chosen, _core.Config()).options
    _cuda_libraries.open_device(options.device)

    end = model.generation_config.eos_token_id
    decoder = CausalModel(model, torch.bfloat16 if wants_bfloat16 else None)
    return _core.Generator(
        decoder,
        decoder.context,
        model.get_input_embeddings().weight.shape[0],
        [] if end is None else [end] if isinstance(end, int) else list(end),
        options,
    )
