"""A `transformers` causal model as a decoder whose caches are Braid's state."""

import copy
import inspect
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._dynamo.convert_frame import compile_lock
from torch.fx import Graph, GraphModule, Node
from transformers.cache_utils import Cache, StaticLayer

from braid import _core, _cuda_libraries, _settings
from braid._libraries import snapshot
from braid._torch.facts import FactFinder
from braid._torch.lowering import Fakes, lower
from braid._torch.pieces import trace_in_pieces
from braid._torch.symbols import shape_guard
from braid._torch.translation import RULES, Translation

ATTENTION_LAYERS = {"full_attention", "sliding_attention", "chunked_attention"}
ROWS = 2  # The axis of a cache along which it grows.

# It stands for the write to a cache in a trace, and is never run. `cache` is an empty argument of
# the graph that only tells the caches apart, so that the calls of all layers look alike.
torch.library.define(
    "braid::append", "(Tensor rows, Tensor places, SymInt length, Tensor cache) -> Tensor"
)
torch.library.register_fake(
    "braid::append",
    lambda rows, places, length, cache: rows.new_empty(
        (*rows.shape[:ROWS], length, rows.shape[-1])
    ),
)


class Layer(StaticLayer):
    """It keeps every row, even under a sliding window, which the model's mask then applies."""

    def __init__(
        self, caches: Sequence[Tensor], position: Tensor, places: Tensor, length: int
    ) -> None:
        super().__init__(length)
        self.caches, self.places = caches, places
        self.cumulative_length = position
        self.is_initialized = True

    def update(self, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        append = torch.ops.braid.append
        self.keys = append(keys, self.places, self.max_cache_len, self.caches[0])
        self.values = append(values, self.places, self.max_cache_len, self.caches[1])
        self.cumulative_length = self.cumulative_length + keys.shape[ROWS]
        return self.keys, self.values


class Trace(NamedTuple):
    graph: GraphModule
    finder: FactFinder
    is_for: Callable[[Sequence[Any]], bool]


def example_arguments(tokens: int, length: int) -> list[Tensor]:
    """The tokens, their position, and a tensor that is as long as the caches."""
    shapes = (1, tokens), (), (length,)
    return [torch.empty(shape, dtype=torch.int64, device="cpu") for shape in shapes]


class CausalModel:
    """Writes the decoder's programs, from a copy of the model's weights."""

    def __init__(self, model: Any, dtype: torch.dtype | None) -> None:
        self.weights: dict[str, _core.Array] = {}
        self.blanks: dict[str, Tensor] = {}  # Their memory is never touched.
        replacements: dict[int, Any] = {}
        for name, tensor in (*model.named_parameters(), *model.named_buffers()):
            is_parameter = isinstance(tensor, torch.nn.Parameter)
            value = tensor.detach()
            if dtype and is_parameter and value.dtype == torch.float32:
                value = value.to(dtype)
            self.weights[name] = _core.as_weight(snapshot(value))
            blank = self.blanks[name] = torch.empty(value.shape, dtype=value.dtype, device="cpu")
            replacements[id(tensor)] = torch.nn.Parameter(blank, False) if is_parameter else blank
        self.model = copy.deepcopy(model, replacements).eval()
        layers = range(model.config.get_text_config().num_hidden_layers)
        self.caches = [f"cache.{i}.{kind}" for i in layers for kind in ("key", "value")]
        self.traces: list[Trace] = []
        self.lock = threading.Lock()
        self.trace_for(example_arguments(16, 256))  # A prompt's, which is needed first.

    def __call__(self, tokens: int, length: int, capacity: int) -> _core.Program:
        # A trace takes an open size to be more than 1.
        arguments = example_arguments(tokens, max(length, 2))
        graph, finder, _ = self.trace_for(arguments)
        facts = finder.at(finder.sizes_of(arguments))
        translation = Translation(facts, finder.numbers, finder.varying)
        builder, values = translation.builder, translation.values
        given, position, _, *rest = graph.graph.find_nodes(op="placeholder")
        values[given] = builder.input("tokens", "int64", [tokens], False).unsqueeze(0)
        values[position] = builder.input("position", "int64", [], False)
        values |= zip(rest[len(self.weights) :], self.caches, strict=True)
        for node, weight in zip(rest, self.weights.values(), strict=False):
            translation.add_constant(node, weight)
        zeros: dict[object, _core.Array] = {}
        for node in graph.graph.nodes:
            if node.op == "get_attr":
                translation.add_constant(node, snapshot(getattr(graph, node.target)))
            elif node.target is torch.ops.braid.append.default:
                values[node] = append(translation, node, capacity, zeros)
            elif node.op == "call_function" and node not in finder.numbers:
                translation.add(node)
        builder.output("logits", values[graph.graph.output_node().args[0][0]])
        return builder.finish()

    def forward(self, tokens: Tensor, position: Tensor, rows: Tensor, *rest: Tensor) -> Tensor:
        count, length = tokens.shape[1], rows.shape[0]
        places = position.unsqueeze(0) if count == 1 else torch.arange(count) + position
        weights, caches = rest[: len(self.blanks)], rest[len(self.blanks) :]
        pairs = zip(caches[::2], caches[1::2], strict=True)
        layers: Any = [Layer(pair, position, places, length) for pair in pairs]
        takes = inspect.signature(self.model.forward).parameters
        cache = "cache" if "cache" in takes else "past_key_values"
        arguments: dict[str, Any] = {cache: Cache(layers=layers), "use_cache": True}
        optional = {"position_ids": places.unsqueeze(0), "cache_position": places}
        arguments |= {k: x for k, x in {**optional, "logits_to_keep": 1}.items() if k in takes}
        # Without one, a model may ask for the position's value.
        arguments["attention_mask"] = (torch.arange(length) < position + count).long()[None]
        named = dict(zip(self.blanks, weights, strict=True))
        logits: Tensor = torch.func.functional_call(self.model, named, (tokens,), arguments)[0]
        return logits

    def trace_for(self, arguments: list[Tensor]) -> Trace:
        with self.lock:
            for trace in self.traces:
                if trace.is_for(arguments):
                    return trace
            self.traces.append(self.trace(arguments))
            return self.traces[-1]

    def trace(self, arguments: list[Tensor]) -> Trace:
        everything = [*arguments, *self.blanks.values()]
        everything += (torch.empty(0, device="cpu") for _ in self.caches)
        with compile_lock, torch.no_grad(), torch.device("cpu"):
            fakes = Fakes(everything, {0: [1] if arguments[0].numel() > 1 else [], 2: [0]})
            graph = trace_in_pieces(self.forward, fakes.inputs, fakes.mode)
            graph = graph or trace_whole(self.forward, fakes)
            check_operators(graph.graph)
            is_for = shape_guard(fakes.mode.shape_env, dict(enumerate(fakes.inputs[:3])))
            return Trace(graph, FactFinder(graph.graph, everything), is_for)


def trace_whole(function: Callable[..., Tensor], fakes: Fakes) -> GraphModule:
    """In two steps, because transformers notices that it is traced only by fake tensors."""
    call = Graph()
    inputs = tuple(call.placeholder(f"x{i}") for i in range(len(fakes.inputs)))
    call.output((call.call_function(function, inputs),))
    graph = lower(GraphModule({}, call), fakes, is_functional=True)
    if any(schema.is_mutable for schema in schemas_of(graph.graph)):
        graph = lower(graph, fakes, is_functional=False)
    return graph


def schemas_of(graph: Graph) -> list[Any]:
    return [node.target._schema for node in graph.nodes if hasattr(node.target, "_schema")]


def check_operators(graph: Graph) -> None:
    names = {str(node.target) for node in graph.nodes if hasattr(node.target, "_schema")}
    if "braid.append.default" not in names:
        raise _core.UnsupportedError("the model keeps no cache of keys and values")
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
    if (
        not model._can_compile_fullgraph
    ):  # GPT-Neo, for one, takes a cache's length for its position.
        raise _core.UnsupportedError(
            f"{type(model).__name__} does not work with a static cache; give its ONNX export"
        )
    config = model.config.get_text_config()
    if others := set(getattr(config, "layer_types", None) or ()) - ATTENTION_LAYERS:
        raise _core.UnsupportedError(f"the model has layers of the type '{min(others)}'")

    chosen = {"device": str(model.device) if model.device.type == "cuda" else "auto", **settings}
    wants_bfloat16 = str(chosen.get("precision")).lower() == "bfloat16"
    _settings.apply(chosen, _core.Config())
    if wants_bfloat16 or model.dtype != torch.float32:
        chosen["precision"] = "float32"  # What the model then leaves in float32 needs it.
    options = _settings.apply(chosen, _core.Config()).options
    _cuda_libraries.open_device(options.device)

    end = model.generation_config.eos_token_id
    return _core.Generator(
        CausalModel(model, torch.bfloat16 if wants_bfloat16 else None),
        getattr(config, "max_position_embeddings", None),
        model.get_input_embeddings().weight.shape[0],
        [] if end is None else [end] if isinstance(end, int) else list(end),
        options,
    )
