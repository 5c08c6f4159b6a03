"""Decoders of `transformers` through the back end. A fallback is an error here."""

import pytest
import torch
import torch.nn.functional as F
from modules import Net, check_calls, either_route
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.testing import assert_close
from transformers import AutoConfig, AutoModelForCausalLM, DynamicCache, StaticCache

pytestmark = [
    pytest.mark.usefixtures("fresh_torch"),
    pytest.mark.filterwarnings("ignore:`past_key_values` is deprecated"),
]

GROUPED = {"num_key_value_heads": 2, "intermediate_size": 96}
FAMILIES = {
    "llama": GROUPED,
    "qwen2": GROUPED,
    "qwen3": {**GROUPED, "head_dim": 16},
    "mistral": {**GROUPED, "sliding_window": 5},
    "gpt2": {},
    "gpt_neox": {"intermediate_size": 96},
}


def decoder(family, device, layers=2):
    sizes = {"hidden_size": 64, "num_attention_heads": 4, "num_hidden_layers": layers}
    words = {"vocab_size": 50, "bos_token_id": 0, "eos_token_id": 0, "initializer_range": 0.1}
    config = AutoConfig.for_model(family, **sizes, **words, **FAMILIES[family])
    return AutoModelForCausalLM.from_config(config).to(device).eval()


@torch.no_grad()
def check_steps(model, make_cache, steps, plans, compiles_prompt=False):
    """Gives the number of plans after each call."""
    fast = torch.compile(model, backend="braid", fullgraph=True)
    ours, theirs, counts = make_cache(), make_cache(), []
    prompt, *tokens = torch.randint(50, (2, 3 + steps), device=model.device).split(
        [3, *[1] * steps], 1
    )
    for x in (prompt, *tokens):
        run = model if x is prompt and not compiles_prompt else fast
        logits = run(x.clone(), past_key_values=ours).logits
        assert_close(logits, model(x, past_key_values=theirs).logits, atol=2e-5, rtol=1e-5)
        counts.append(len(plans))
    for a, b in zip(ours.layers, theirs.layers, strict=True):
        assert_close((a.keys, a.values), (b.keys, b.values), atol=2e-5, rtol=1e-5)
    return counts


@pytest.mark.parametrize("family", FAMILIES)
def test_a_static_cache_is_updated_in_place(family, device, plans):
    model = decoder(family, device)
    counts = check_steps(model, lambda: StaticCache(model.config, max_cache_len=9), 6, plans)
    assert counts[-1] == (counts[3] if family == "mistral" else 1)  # Its window is full by then.
    for plan in plans[0], plans[-1]:
        assert sum(port.is_mutable and len(port.shape) == 4 for port in plan.inputs) == 4
        assert [port.shape for port in plan.outputs] == [[2, 1, 50]]


def test_a_compiled_prompt_fills_a_static_cache(device):
    model = decoder("llama", device, layers=1)
    check_steps(
        model, lambda: StaticCache(model.config, max_cache_len=8), 2, [], compiles_prompt=True
    )


@either_route
@pytest.mark.parametrize("is_causal", [False, True])
def test_grouped_heads_that_pytorch_has_no_kernel_for(route, is_causal, device, plans):
    def step(_, query, keys, mask):
        return F.scaled_dot_product_attention(
            query, keys, keys[..., :4], mask, is_causal=is_causal, scale=0.5, enable_gqa=True
        )

    query, keys = torch.randn(2, 6, 3, 8, device=device), torch.randn(2, 2, 5, 8, device=device)
    mask = None if is_causal else torch.ones(3, 5, device=device).tril(-1).bool()
    with sdpa_kernel(SDPBackend.MATH):
        check_calls(Net(step), query, keys, mask, route=route)
    assert "grouped_attention" in plans[0].plan().html()


@pytest.mark.parametrize("family", ["llama", "mistral"])
def test_a_cache_that_grows_needs_no_plan_for_each_length(family, device, plans):
    model = decoder(family, device, layers=1)
    counts = check_steps(model, lambda: DynamicCache(config=model.config), 12, plans)
    assert counts[4] == counts[-1]
