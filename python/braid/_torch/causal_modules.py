"""Changes the modules of `transformers` that cannot be traced as they are, in a model's copy."""

import functools
from typing import Any

import torch
from torch import Tensor

from braid import _core


def fix_attention(model: Any) -> None:
    """In place of another library's kernel, such as FlashAttention. SDPA would not cap scores."""
    config = model.config.get_text_config()
    if config._attn_implementation not in (None, "eager", "sdpa"):
        takes_sdpa = model._supports_sdpa and not getattr(config, "attn_logit_softcapping", None)
        model.config._attn_implementation = "sdpa" if takes_sdpa else "eager"


def fix_rotations(model: Any) -> list[int]:
    """Some rotary embeddings change their frequencies once a sequence is longer than they were
    trained for. These keep their first ones. Gives the lengths up to which that is right."""
    limits = []
    for module in model.modules():
        kinds = getattr(module, "rope_type", None)
        if not kinds or not hasattr(module, "original_max_seq_len"):
            continue
        by_layer = kinds if isinstance(kinds, dict) else {"": kinds}
        for layer, kind in by_layer.items():
            if kind == "longrope":
                settings = module.config.rope_parameters
                limits.append(settings.get(layer, settings)["original_max_position_embeddings"])
            elif "dynamic" in kind:
                limits.append(module.original_max_seq_len)
            else:
                continue
            prefix = layer and f"{layer}_"
            setattr(module, f"{prefix}inv_freq", getattr(module, f"{prefix}original_inv_freq"))
            by_layer[layer] = "default"
        module.rope_type = by_layer.get("", by_layer)
    return limits


def fix_experts(model: Any) -> None:
    """Their own code sorts the tokens by expert, and so has sizes that depend on data."""
    for module in model.modules():
        if all(hasattr(module, name) for name in ("has_gate", "has_bias", "is_transposed")):
            if getattr(module, "has_post_expert_norm", False):
                raise _core.UnsupportedError("the model has a norm after each of its experts")
            module.forward = functools.partial(mix_experts, module)


def mix_experts(experts: Any, x: Tensor, chosen: Tensor, shares: Tensor) -> Tensor:
    """One token reads only its experts. A prompt goes through all, since it needs most of them."""
    is_step = x.shape[0] == 1

    def weight(name: str) -> Tensor:
        every: Tensor = getattr(experts, name)
        return every[chosen[0]] if is_step else every

    def project(rows: Tensor, name: str) -> Tensor:
        result = rows @ (weight(name) if experts.is_transposed else weight(name).mT)
        return result + weight(f"{name}_bias")[:, None] if experts.has_bias else result

    inner = project(x[None], "gate_up_proj" if experts.has_gate else "up_proj")
    activate = experts._apply_gate if experts.has_gate else experts.act_fn
    inner = activate(inner.flatten(0, 1)).unflatten(0, inner.shape[:2])
    results = project(inner, "down_proj").transpose(0, 1)  # By token, and then by expert.
    if not is_step:
        results = torch.gather(results, 1, chosen[..., None].expand(-1, -1, results.shape[-1]))
    return (results * shares[..., None]).sum(1).to(x.dtype)
