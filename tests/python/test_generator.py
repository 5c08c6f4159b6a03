"""`braid.Generator`, on exports and on models of `transformers`."""

import copy
import functools
import itertools
from concurrent.futures import ThreadPoolExecutor

import decoders
import numpy as np
import pytest
import torch
from decoders import assert_greedy, causal_model

import braid

pytestmark = pytest.mark.filterwarnings("error:.*a plan of its own", "ignore::FutureWarning")
PROMPT = [5, 17, 3, 80, 41]


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    @functools.cache
    def export(family):
        model, folder = causal_model(family), tmp_path_factory.mktemp(family)
        decoders.export_decoder(model, folder)
        return model, folder

    return export


@pytest.fixture(scope="module")
def llama(exported):
    return braid.Generator(exported("llama")[1])


def tokens_of(generator, prompt=PROMPT, count=24, **settings):
    return list(generator.generate(prompt, count, **{"stop_tokens": [], **settings}))


def plans_of(generator):
    return generator._generator.plans_compiled


@pytest.mark.parametrize("family", ["llama", "gpt2", "mistral"])
def test_an_export_has_one_plan_for_all_steps(exported, device, family):
    model, folder = exported(family)
    generator = braid.Generator(folder, device=device)
    assert_greedy(model, PROMPT, tokens_of(generator))
    assert plans_of(generator) == 2
    assert_greedy(model, [7], tokens_of(generator, [7]))
    assert plans_of(generator) == 3


def test_an_export_keeps_the_state_of_a_padded_batch(exported, device):
    model, folder = exported("llama")
    state = {"past_key_values.*": "present.*"}
    compiled = braid.compile(folder / "model.onnx", state=state, device=device)
    tokens = torch.randint(96, (3, 12), generator=torch.Generator().manual_seed(0))
    mask = (torch.arange(12) >= torch.tensor([[0], [2], [1]])).long()
    positions = (mask.cumsum(1) - 1).clamp(min=0)
    expected = model(tokens, attention_mask=mask, position_ids=positions).logits
    for start, end in itertools.pairwise([0, *range(3, 13)]):
        inputs = tokens[:, start:end], mask[:, :end], positions[:, start:end]
        logits = compiled(*(x.to(device) for x in inputs)).cpu()
        torch.testing.assert_close(logits[:, -1], expected[:, end - 1], atol=1e-4, rtol=1e-4)
    assert compiled._model.plans_compiled == 2


@pytest.mark.parametrize("mode", ["serial", "threads", "graph"])
def test_a_cache_grows_as_far_as_the_context(exported, device, mode):
    model, folder = exported("gpt2")
    generator = braid.Generator(folder / "model.onnx", capacity=40, mode=mode, device=device)
    tokens = []
    with pytest.raises(braid.RunError, match="reads at most 300 tokens"):
        tokens.extend(generator.generate(PROMPT, 1000, stop_tokens=[]))
    assert len(PROMPT + tokens) == 301
    assert_greedy(model, PROMPT, tokens)
    assert plans_of(generator) == 5
    assert tokens_of(generator) == tokens[:24]


@pytest.mark.parametrize("mode", ["auto", "graph"])
def test_it_ends_after_a_stop_token(exported, device, mode):
    generator = braid.Generator(exported("llama")[1], mode=mode, device=device)
    every = tokens_of(generator, count=250, temperature=9, seed=1)
    again = functools.partial(tokens_of, generator, count=250, temperature=9, seed=1)
    assert again(stop_tokens=None) == every[: every.index(2) + 1]
    assert again(stop_tokens=[every[3], 1000]) == every[: every.index(every[3]) + 1]
    assert again(count=0) == []


def test_a_seed_repeats_its_sample(exported, device):
    model, folder = exported("llama")
    generator = braid.Generator(folder, device=device)
    sample = functools.partial(tokens_of, generator, temperature=2)
    assert sample(seed=1) == sample(seed=1) != sample(seed=2)
    assert sample() != sample()
    assert sample(top_k=1) == sample(top_p=1e-6) == tokens_of(generator)
    tokens = sample(top_k=3, seed=0)
    logits = model(torch.tensor([PROMPT + tokens[:-1]])).logits[0, len(PROMPT) - 1 :]
    ranks = (logits > logits.gather(1, torch.tensor(tokens)[:, None])).sum(1)
    assert set(ranks.tolist()) == {0, 1, 2}


def test_generations_do_not_disturb_one_another(llama):
    prompts = [[i, i + 1, i + 2] for i in range(3, 7)]
    alone = [tokens_of(llama, prompt) for prompt in prompts]
    assert list(itertools.islice(llama.generate([9, 9]), 3))  # This one is abandoned.
    together = zip(*(llama.generate(x, 24, stop_tokens=[]) for x in prompts), strict=True)
    assert [*map(list, zip(*together, strict=True))] == alone
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(functools.partial(tokens_of, llama), prompts)) == alone


def test_a_decoder_that_cannot_be_padded_keeps_its_true_sizes(write_onnx):
    table, head = np.random.default_rng(0).standard_normal((2, 16, 16), np.float32)
    path = write_onnx(
        """g (int64[b, n] input_ids, float[b, rows, 16] "past_key_values.0.key")
        => (logits, "present.0.key") { x = Gather(table, input_ids)
        "present.0.key" = Concat<axis=1>("past_key_values.0.key", x)
        mean = ReduceMean("present.0.key", axis) logits = MatMul(mean, head) }""",
        table=table,
        head=head,
        axis=np.array([1]),
    )
    with pytest.warns(UserWarning, match=r"a plan of its own.*ReduceMean"):
        tokens = tokens_of(braid.Generator(path, capacity=4), [3, 1], 12)
    expected = [3, 1]
    for _ in range(12):
        expected.append((table[expected].mean(0) @ head).argmax())
    assert tokens == expected[2:]


def test_an_encoder_and_a_decoder(tmp_path, device):
    model = decoders.translator()
    decoders.export_translator(model, tmp_path)
    apart = braid.Generator(tmp_path, device=device)
    decoders.merge_decoders(tmp_path)
    for generator in (apart, braid.Generator(tmp_path, capacity=8, device=device)):
        tokens = tokens_of(generator)
        assert_greedy(model, [0], tokens, input_ids=torch.tensor([PROMPT]))
        source = {
            "input_ids": torch.tensor([[9, 4, 4]]),
            "attention_mask": torch.tensor([[1, 1, 0]]),
        }
        assert_greedy(model, [0, 8], tokens_of(generator, [8], **source), **source)
        assert tokens_of(generator, [], input_ids=PROMPT) == tokens
    assert plans_of(apart) == 4
    with pytest.raises(braid.InputError, match="input 'input_ids' is missing"):
        apart.generate([])
    with pytest.raises(braid.InputError, match="must hold one sequence"):
        apart.generate([], input_ids=[[1], [2]])


@pytest.mark.parametrize("family", decoders.FAMILIES)
def test_a_causal_model(device, family):
    model = causal_model(family)
    generator = braid.Generator(causal_model(family).to(device), capacity=16, device=device)
    for prompt in (PROMPT, [7], PROMPT * 4):
        assert_greedy(model, prompt, tokens_of(generator, prompt))


@pytest.mark.parametrize("family", decoders.AMENDED_FAMILIES)
def test_a_causal_model_that_cannot_be_traced_with_a_static_cache(device, family):
    model = causal_model(family, **decoders.AMENDED_FAMILIES[family])
    generator = braid.Generator(model, capacity=16, device=device)
    for prompt in (PROMPT * 2, [7]):
        assert_greedy(model, prompt, tokens_of(generator, prompt))


def test_the_callers_kernels_and_autocast_change_nothing():
    plain = causal_model("gemma2", head_dim=8, num_key_value_heads=2, attn_logit_softcapping=0.1)
    plain.lm_head.weight = torch.nn.Parameter(torch.randn(96, 32))
    model = copy.deepcopy(plain)
    plain.set_attn_implementation("eager")
    model.set_attn_implementation("flex_attention")
    with torch.autocast("cpu"):
        generator = braid.Generator(model)
        assert_greedy(plain.double(), PROMPT, tokens_of(generator))  # Autocast leaves that type.
    assert "bfloat16" not in generator._generator.latest_plan().html()
    assert model.config._attn_implementation == "flex_attention"


@pytest.mark.parametrize("kind", ["dynamic", "longrope"])
def test_the_context_ends_where_a_rotation_would_change(kind):
    long = {"short_factor": [1.5] * 4, "long_factor": [4] * 4}
    long["original_max_position_embeddings"] = 20
    rope = {"rope_type": kind, "rope_theta": 100, "factor": 2.0}
    model = causal_model(
        "llama",
        rope_parameters=rope | (long if kind == "longrope" else {}),
        max_position_embeddings=40 if kind == "longrope" else 20,
    )
    model(decoders.ones(40))  # It keeps the frequencies of its latest call.
    generator, tokens = braid.Generator(model), []
    with pytest.raises(braid.RunError, match="reads at most 20 tokens"):
        tokens.extend(generator.generate(PROMPT, stop_tokens=[]))
    model(decoders.ones(2))
    assert_greedy(model, PROMPT, tokens)


def test_a_cast_that_changes_nothing_costs_no_plans(write_onnx):
    table, head = np.random.default_rng(0).standard_normal((2, 16, 16), np.float32)
    path = write_onnx(
        """g (int64[b, n] input_ids, float[b, rows, 16] "past_key_values.0.key")
        => (logits, "present.0.key") { x = Gather(table, input_ids)
        all = Concat<axis=1>("past_key_values.0.key", x) "present.0.key" = Cast<to=1>(all)
        sum = ReduceSum("present.0.key", axis) logits = MatMul(sum, head) }""",
        table=table,
        head=head,
        axis=np.array([1]),
    )
    generator, expected = braid.Generator(path), [3, 1]
    for _ in range(12):
        expected.append((table[expected].sum(0) @ head).argmax())
    assert tokens_of(generator, [3, 1], 12) == expected[2:]
    assert plans_of(generator) == 2


@pytest.mark.parametrize("way", ["export", "module"])
def test_bfloat16_chooses_tokens_that_float32_finds_likely(exported, device, way):
    model, folder = exported("llama")
    source = folder if way == "export" else model
    tokens = tokens_of(braid.Generator(source, precision="bfloat16", device=device), count=280)
    sequence = torch.tensor([PROMPT + tokens[:-1]])
    with torch.no_grad():
        exact = model(sequence).logits[0, len(PROMPT) - 1 :]
        rounded = causal_model("llama")
        for parameter in rounded.parameters():
            parameter.data = parameter.data.bfloat16()
        own_error = (rounded(sequence).logits[0, len(PROMPT) - 1 :] - exact).abs().max()
    loss = exact.max(1).values - exact.gather(1, torch.tensor(tokens)[:, None])[:, 0]
    assert loss.max() <= 2 * own_error


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"tokens": []}, "at least one token"),
        ({"tokens": [96]}, "there is no token 96"),
        ({"tokens": [-1]}, "a token cannot be -1"),
        ({"tokens": [1] * 301}, "reads at most 300"),
        ({"tokens": [[1], [2]]}, "not a batch of 2"),
        ({"max_new_tokens": -1}, "max_new_tokens cannot be -1"),
        ({"temperature": float("nan")}, "temperature"),
        ({"top_p": 0}, "top_p"),
        ({"top_k": -1}, "top_k"),
        ({"input_features": [1.0]}, "no encoder to take the input 'input_features'"),
    ],
)
def test_wrong_arguments_are_refused_at_once(llama, arguments, cause):
    with pytest.raises(braid.InputError, match=cause):
        llama.generate(**{"tokens": PROMPT, **arguments})


@pytest.mark.parametrize("prompt", ["Hello", {"input_ids": PROMPT}])
def test_text_and_a_tokenisers_whole_result_are_not_prompts(llama, prompt):
    with pytest.raises(TypeError, match="the prompt must be a list of token numbers"):
        llama.generate(prompt)


def test_other_models_are_refused(layer, tmp_path):
    with pytest.raises(braid.InputError, match="is not a decoder with a cache"):
        braid.Generator(layer)
    (tmp_path / "empty").mkdir()
    with pytest.raises(braid.InputError, match=r"has no model\.onnx"):
        braid.Generator(tmp_path / "empty")
    decoder = {"decoder_layers": 2, "decoder_attention_heads": 4, "decoder_ffn_dim": 48}
    with pytest.raises(braid.UnsupportedError, match="length of its cache for its position"):
        braid.Generator(causal_model("trocr", **decoder))
    vision = {"hidden_size": 12, "intermediate_size": 8, "num_hidden_layers": 1, "image_size": 32}
    with pytest.raises(braid.UnsupportedError, match="adds to its mask"):
        braid.Generator(causal_model("git", vision_config=vision, num_hidden_layers=1))
    for module in (torch.nn.Linear(2, 2), decoders.translator()):
        with pytest.raises(braid.UnsupportedError, match="not a causal model"):
            braid.Generator(module)
