"""Traces attention to one operator with an exact mask, whichever kernel PyTorch would choose."""

import math
from typing import Any

import torch
from torch import Tensor

WHOLE = torch.ops.aten.scaled_dot_product_attention.default
STEPS = torch.ops.aten._scaled_dot_product_attention_math.default
PYTORCHS = torch._C.DispatchKey.CompositeImplicitAutograd


def with_exact_mask(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None = None, *rest: Any, **named: Any
) -> Any:
    """For cuDNN, PyTorch turns False into -65504, and no kernel could then skip the hidden keys."""
    if mask is not None and mask.dtype == torch.bool:
        hidden = torch.scalar_tensor(-math.inf, dtype=query.dtype, device=mask.device)
        mask = torch.where(mask, 0.0, hidden)
    return WHOLE._op_dk(PYTORCHS, query, key, value, mask, *rest, **named)


@torch.library.custom_op("braid::grouped_attention", mutates_args=())  # type: ignore[untyped-decorator]
def grouped_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None,
    is_causal: bool,
    scale: float | None,
) -> list[Tensor]:
    given = query, key, value, attn_mask, 0.0, is_causal
    return [STEPS(*given, scale=scale, enable_gqa=True)[0].contiguous()]


grouped_attention.register_fake(
    lambda query, key, value, *_: [query.new_empty((*query.shape[:-1], value.shape[-1]))]
)


def in_steps(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    dropout: float = 0.0,
    is_causal: bool = False,
    *rest: Any,
    **named: Any,
) -> tuple[Tensor, Tensor]:
    """On most GPUs, PyTorch has no kernel for grouped heads with a mask. Its steps would copy all
    the keys and values for each head."""
    given = query, key, value, mask, dropout, is_causal, *rest
    result, weights = STEPS._op_dk(PYTORCHS, *given, **named)
    if named.get("enable_gqa") and not dropout and result.shape[:-1] == query.shape[:-1]:
        (result,) = grouped_attention(query, key, value, mask, is_causal, named.get("scale"))
    return result, weights
