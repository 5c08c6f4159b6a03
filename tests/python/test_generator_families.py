"""`braid.Generator` on models that are more than attention over a cache of tokens."""

import json

import numpy as np
import pytest
import torch
from decoders import EXPERTS, assert_greedy, causal_model

import braid
from braid._torch import causal_model as tracing
from braid._torch.causal_functions import solve_triangular

pytestmark = pytest.mark.filterwarnings("error:.*a plan of its own", "ignore::FutureWarning")
PROMPT = [5, 17, 3, 80, 41]

GROUPED = {"num_key_value_heads": 2, "head_dim": 8, "tie_word_embeddings": False}
WITH_STATE = {
    "lfm2": {**GROUPED, "layer_types": ["conv", "full_attention"]},
    "mamba": {"state_size": 4, "tie_word_embeddings": False},
    "qwen3_5_text": {
        **GROUPED,
        "layer_types": ["linear_attention", "full_attention"],
        **dict.fromkeys(("linear_key_head_dim", "linear_value_head_dim"), 8),
        **dict.fromkeys(("linear_num_key_heads", "linear_num_value_heads"), 2),
    },
    "falcon_h1": {
        **GROUPED,
        **dict.fromkeys(("mamba_n_heads", "mamba_d_head", "mamba_d_state", "mamba_chunk_size"), 8),
        "mamba_d_ssm": 64,
    },
}


@pytest.fixture
def in_pieces(monkeypatch):
    """A whole trace takes a second or two for each layer."""
    monkeypatch.setattr(tracing, "trace_whole", lambda *_: pytest.fail("It is traced whole"))


def tokens_of(generator, prompt, count=16, **inputs):
    return list(generator.generate(prompt, count, stop_tokens=[], **inputs))


@pytest.mark.parametrize("family", WITH_STATE)
def test_layers_with_state_of_a_fixed_size(family, in_pieces, device):
    model = causal_model(family, **WITH_STATE[family])
    generator = braid.Generator(model, capacity=16, device=device)
    long = list(range(3, 73 if family == "qwen3_5_text" else 19))  # Several chunks of a scan.
    for prompt in (long, [7]):
        assert_greedy(model, prompt, tokens_of(generator, prompt))


def test_a_rotation_by_complex_numbers(in_pieces):
    settings = {"no_rope_layer_interval": 2, "attention_chunk_size": 6, "floor_scale": 4}
    model = causal_model("llama4_text", **GROUPED | EXPERTS, intermediate_size_mlp=48, **settings)
    assert_greedy(model, PROMPT, tokens_of(braid.Generator(model, device="cpu"), PROMPT))


@pytest.mark.parametrize("size", [1, 6, 64])
def test_a_triangular_system_is_solved_by_products(size):
    torch.manual_seed(0)
    matrix, right = torch.randn(2, 3, size, size, dtype=torch.float64) / 4
    kind = {"upper": False, "unitriangular": True}
    expected = torch.linalg.solve_triangular(matrix, right, **kind)
    torch.testing.assert_close(solve_triangular(matrix, right, **kind), expected)


def test_a_decoder_that_is_deeper_than_its_encoder():
    sizes = {"decoder_layers": 3, "decoder_attention_heads": 4, "decoder_ffn_dim": 48}
    model = causal_model("bart", **sizes, init_std=0.3, tie_word_embeddings=False)
    assert_greedy(model, PROMPT, tokens_of(braid.Generator(model, device="cpu"), PROMPT))


def test_a_write_is_seen_through_every_view(in_pieces):
    def edit(_module, _inputs, x):
        (first, second), other = x.chunk(2, -1), x * 1
        pairs = x.view(1, -1, 16, 2).transpose(2, 3)
        first *= -2
        torch.nn.functional.dropout(other, training=False).add_(1)  # It gives `other` itself.
        x += other
        pairs[:, :, 0] = second
        other[:] = x  # Later writes to either must not reach the other.
        other.clamp_(max=1)
        x[..., :4] += other[..., 4:8]
        return x + other - torch.cat((second, first), -1)

    model = causal_model("llama")
    model.model.layers[0].mlp.register_forward_hook(edit)
    assert_greedy(model, PROMPT, tokens_of(braid.Generator(model, device="cpu"), PROMPT))


def test_state_outside_the_cache_is_refused():
    def remember(module, _inputs, x):
        earlier, module.last = getattr(module, "last", 0), x[:, -1:]
        return x + earlier

    model = causal_model("llama", num_hidden_layers=1)
    model.model.norm.register_forward_hook(remember)
    with pytest.raises(braid.UnsupportedError, match="keeps state in its modules"):
        tokens_of(braid.Generator(model, device="cpu"), PROMPT)


def test_an_export_whose_sizes_depend_on_its_tokens_is_refused(write_onnx):
    path = write_onnx(
        """g (int64[b, t] input_ids, int64[b, n] attention_mask,
            float[b, rows, 4] "past_key_values.0.key") => (logits, "present.0.key") {
        x = Gather(table, input_ids) "present.0.key" = Concat<axis=1>("past_key_values.0.key", x)
        at = NonZero(x) real = Cast<to=1>(at) all = ReduceSum(real) logits = Mul(x, all) }""",
        "model.onnx",
        table=np.eye(4, dtype=np.float32),
    )
    with pytest.raises(braid.UnsupportedError, match=r"NonZero.*'input_ids'.*the model itself"):
        tokens_of(braid.Generator(path, device="cpu"), [1, 2])


def test_an_encoder_whose_result_is_shorter_than_its_mask(write_onnx, tmp_path, device):
    random = np.random.default_rng(0)
    table, head = random.standard_normal((2, 16, 16), np.float32)
    frames = random.standard_normal((7, 16), np.float32)
    numbers = {"zero": [0], "one": [1], "two": [2], "far": [99]}
    numbers = {name: np.array(value) for name, value in numbers.items()}
    write_onnx(
        """g (float[b, n, 16] frames, int64[b, n] attention_mask) => (result) {
        result = Slice(frames, zero, far, one, two) }""",
        "encoder_model.onnx",
        **numbers,
    )
    write_onnx(
        """g (int64[b, t] input_ids, float[b, n, 16] encoder_hidden_states,
            int64[b, n] encoder_attention_mask, float[b, rows, 16] "past_key_values.0.key")
        => (logits, "present.0.key") { x = Gather(table, input_ids)
        "present.0.key" = Concat<axis=1>("past_key_values.0.key", x)
        short = Slice(encoder_attention_mask, zero, far, one, two) real = Cast<to=1>(short)
        row = Unsqueeze(real, one) heard = MatMul(row, encoder_hidden_states)
        said = ReduceSum("present.0.key", one)
        all = Add(heard, said) logits = MatMul(all, head) }""",
        table=table,
        head=head,
        **numbers,
    )
    config = {"decoder_start_token_id": 3, "decoder": {"vocab_size": 16, "n_positions": 20}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    generator = braid.Generator(tmp_path, device=device)
    for live, mask in (7, {}), (4, {"attention_mask": [1] * 4 + [0] * 3}):
        expected = [3]
        for _ in range(16):
            expected.append(((frames[:live:2].sum(0) + table[expected].sum(0)) @ head).argmax())
        assert tokens_of(generator, [], frames=frames, **mask) == expected[1:]
    with pytest.raises(braid.InputError, match="there is no token 16"):
        generator.generate([16], frames=frames)
    with pytest.raises(braid.RunError, match="reads at most 20 tokens"):
        tokens_of(generator, [], 30, frames=frames)
