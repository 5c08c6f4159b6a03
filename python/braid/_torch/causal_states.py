"""Caches for layers whose state does not grow: short convolutions, Mamba and linear attention."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from torch import Tensor
from transformers.cache_utils import LinearAttentionLayer

from braid._torch.causal_caches import ATTENTION_LAYERS, STATE_LAYERS, InPlace

KINDS = "conv", "recurrent"


class Hybrid(InPlace, LinearAttentionLayer):  # type: ignore[misc]
    """For a layer that has attention too."""

    lazy_initialization = LinearAttentionLayer.lazy_initialization


def slots_of(layers: Sequence[Any]) -> Iterator[tuple[str, Any, str, int]]:
    """Each state that the layers may have: its name, layer, kind and index."""
    for number, layer in enumerate(layers):
        for index in range(getattr(layer, "number_of_states", 0)):
            yield from ((f"cache.{number}.{kind}.{index}", layer, kind, index) for kind in KINDS)


def cache_for(layer_type: str, attention: InPlace, count: int) -> Any:
    if layer_type not in STATE_LAYERS:
        return attention
    layer = attention
    if layer_type in ATTENTION_LAYERS:
        layer.__class__ = Hybrid
        LinearAttentionLayer.__init__(layer, count)
    else:
        layer = LinearAttentionLayer(count)
    layer.cumulative_length_linear = attention.cumulative_length.clone()
    return layer


def with_states(layers: Sequence[InPlace], config: Any, states: Mapping[str, Tensor]) -> list[Any]:
    """The layers' caches, which go on from `states`. A prompt has none. The model updates copies,
    so that the trace writes to none of its arguments."""
    count = getattr(config, "number_of_conv_states", 1)
    caches = [cache_for(*pair, count) for pair in zip(config.layer_types, layers, strict=True)]
    for name, layer, kind, index in slots_of(caches):
        if name in states:
            getattr(layer, f"{kind}_states")[index] = states[name].clone()
            getattr(layer, f"is_{kind}_states_initialized")[index] = True
            layer.has_previous_state[index] = True
            if kind == "conv":
                layer.conv_kernel_size[index] = states[name].shape[-1]
    return caches


def states_of(layers: Sequence[Any]) -> dict[str, Tensor]:
    found = {name: getattr(layer, f"{kind}_states")[i] for name, layer, kind, i in slots_of(layers)}
    return {name: state for name, state in found.items() if state is not None}
