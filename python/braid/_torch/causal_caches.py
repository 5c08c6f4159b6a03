"""What a `transformers` model is given as its cache while it is traced.

Either kind keeps every row, even under a sliding window, which the model's mask then applies.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node
from transformers.cache_utils import DynamicLayer, StaticLayer

from braid._torch.facts import has_open_shape, tensors_of, traced
from braid._torch.symbols import is_open
from braid._torch.translation import require

HYBRID_LAYERS = {"hybrid", "hybrid_sliding"}
ATTENTION_LAYERS = {"full_attention", "sliding_attention", "chunked_attention", *HYBRID_LAYERS}
STATE_LAYERS = {"conv", "linear_attention", *HYBRID_LAYERS}
KNOWN_LAYERS = {*ATTENTION_LAYERS, *STATE_LAYERS, "mlp", "moe"}

ROWS = 2  # The axis of a cache along which it grows.
TAKES_LENGTH = "the model takes the length of its cache for its position; give its ONNX export"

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
APPEND = torch.ops.braid.append.default


class InPlace(StaticLayer):
    """The unused rows come last, as they lie in memory."""

    def __init__(
        self, caches: Sequence[Tensor], position: Tensor, places: Tensor, length: int
    ) -> None:
        super().__init__(length)
        self.caches, self.places = caches, places
        self.cumulative_length = position
        self.is_initialized = True

    @staticmethod
    def mask(used: Tensor, length: int) -> Tensor:
        return torch.arange(length) < used

    def update(self, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        append = torch.ops.braid.append
        self.keys = append(keys, self.places, self.max_cache_len, self.caches[0])
        self.values = append(values, self.places, self.max_cache_len, self.caches[1])
        self.cumulative_length = self.cumulative_length + keys.shape[ROWS]
        return self.keys, self.values


class LeftPadded(DynamicLayer):
    """For a model that takes the last row for the newest, as GPT-Neo's window does.

    The unused rows come first, like the padding of a batch's shorter prompts. That takes a copy of
    the cache in each step.
    """

    def __init__(
        self, caches: Sequence[Tensor], position: Tensor, places: Tensor, length: int
    ) -> None:
        super().__init__()
        self.caches, self.places, self.length = caches, places, length
        self.past: int = length - places.shape[0]
        self.order = (torch.arange(length) - self.past + position).clamp(min=0)
        self.is_initialized = True

    @staticmethod
    def mask(used: Tensor, length: int) -> Tensor:
        return torch.arange(length) + used >= length

    def get_seq_length(self) -> int:
        return self.past

    def update(self, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        self.keys, self.values = (
            torch.ops.braid.append(x, self.places, self.length, cache).index_select(
                ROWS, self.order
            )
            for x, cache in zip((keys, values), self.caches, strict=True)
        )
        self.past = self.length
        return self.keys, self.values


Layer = type[InPlace] | type[LeftPadded]


def check_padding(step: Graph, caches: int) -> None:
    """That a step with `LeftPadded` keeps nothing but its caches, and that the padded length
    reaches its hidden states only through the scores of attention, as a mask or a bias does."""
    appends = step.find_nodes(op="call_function", target=APPEND)
    require(len(appends) == caches, "not every layer of the model keeps just keys and values")
    from_caches: set[Node] = set()
    from_length: set[Node] = set()
    for node in step.nodes:
        sources = [node.args[0]] if node.target is APPEND else node.all_input_nodes
        if is_open(traced(node)):
            from_length.add(node)
        elif node.target is APPEND or not from_caches.isdisjoint(sources):
            from_caches.add(node)
            tensors = filter(tensors_of, from_length.intersection(sources))
            is_scores = node.target is not APPEND and has_open_shape(node)
            require(is_scores or all(map(has_open_shape, tensors)), TAKES_LENGTH)
        elif has_open_shape(node) or not from_length.isdisjoint(sources):
            from_length.add(node)
            is_joined = node.target is torch.ops.aten.cat.default and has_open_shape(node)
            require(not is_joined, "the model adds to its mask, as for rows that are no tokens")
