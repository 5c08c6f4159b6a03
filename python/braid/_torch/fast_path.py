"""Traces PyTorch's attention layers in their parts, where eager code calls one fused kernel."""

import contextlib
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn

PLAIN_FORWARD = nn.MultiheadAttention.forward


def has_fused_kernel(layer: nn.MultiheadAttention) -> bool:
    return bool(
        layer.batch_first
        and not layer.training
        and layer.num_heads % 2 == 0
        and layer.in_proj_weight is not None
        and layer.in_proj_bias is not None
        and layer.bias_k is None
        and not layer.add_zero_attn
    )


def forward(
    self: nn.MultiheadAttention,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    key_padding_mask: Tensor | None = None,
    need_weights: bool = True,
    attn_mask: Tensor | None = None,
    *args: Any,
    **kwargs: Any,
) -> tuple[Tensor, Tensor | None]:
    """The fused kernel's result is row-major, and that of the parts is transposed."""
    result, weights = PLAIN_FORWARD(
        self, query, key, value, key_padding_mask, need_weights, attn_mask, *args, **kwargs
    )
    is_fused = (
        has_fused_kernel(self)
        and query is key
        and key is value
        and not torch.is_autocast_enabled()
        and all(x is None or not x.is_floating_point() for x in (key_padding_mask, attn_mask))
    )
    return result.contiguous() if is_fused else result, weights


@contextlib.contextmanager
def attention_in_parts() -> Iterator[None]:
    if not torch.backends.mha.get_fastpath_enabled():
        yield
        return
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        with mock.patch.object(nn.MultiheadAttention, "forward", forward):
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(True)
