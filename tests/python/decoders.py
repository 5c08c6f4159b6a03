"""Tiny seeded models of `transformers`, their tokens, and exports with Optimum's names."""

import warnings

import onnx
import torch
import transformers
from onnx import helper
from transformers import DynamicCache, EncoderDecoderCache

SMALL = {
    "vocab_size": 96,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": 300,
    "initializer_range": 0.3,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": 0,
}
FAMILIES = {
    "llama": {"num_key_value_heads": 2},
    "gpt2": {},
    "mistral": {"num_key_value_heads": 1, "sliding_window": 6},
    "qwen3": {"num_key_value_heads": 2, "head_dim": 16},
    "gpt_neox": {},
    "opt": {
        "ffn_dim": 48,
        "word_embed_proj_dim": 32,
        "init_std": 0.3,
        "tie_word_embeddings": False,
    },
}
EXPERTS = {"num_key_value_heads": 2, "num_local_experts": 4, "num_experts_per_tok": 2}
AMENDED_FAMILIES = {
    "gpt_neo": {"num_layers": 2, "attention_types": [[["global", "local"], 1]], "window_size": 5},
    "mpt": {"tie_word_embeddings": False},
    "xglm": {"ffn_dim": 48, "init_std": 0.3, "tie_word_embeddings": False},
    "mixtral": EXPERTS,
    "gpt_oss": {**EXPERTS, "head_dim": 8, "sliding_window": 6},
}


def causal_model(family, **changes):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **SMALL | FAMILIES.get(family, {}) | changes)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def translator():
    torch.manual_seed(0)
    config = transformers.T5Config(
        vocab_size=96, d_model=32, d_kv=8, d_ff=48, num_layers=1, num_decoder_layers=2, num_heads=4
    )
    config.decoder_start_token_id = 0
    model = transformers.T5ForConditionalGeneration(config).eval()
    model.lm_head.weight = torch.nn.Parameter(torch.empty(96, 32))  # Tied, it repeats one token.
    for name, weight in model.named_parameters():
        if "layer_norm" not in name:
            torch.nn.init.normal_(
                weight, std=0.1 if "EncDec" in name else 3 if "shared" in name else 0.3
            )
    return model


@torch.no_grad()
def assert_greedy(model, prompt, tokens, **encoder):
    """Each is the likeliest after those before it, for the model with no cache."""
    sequence = torch.tensor([prompt + tokens[:-1]])
    inputs = {"decoder_input_ids": sequence, **encoder} if encoder else {"input_ids": sequence}
    logits = model(**inputs, use_cache=False).logits[0, len(prompt) - 1 :]
    assert tokens == logits.argmax(-1).tolist()
    assert len(set(tokens)) > 2  # Or the cache would hardly matter.


class Function(torch.nn.Module):
    def __init__(self, model, function):
        super().__init__()
        self.model, self.function = model, function

    def forward(self, *arguments):
        return self.function(*arguments)


def export(path, model, function, inputs, outputs):
    """`inputs` has each one's example and the names of its open axes."""
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            Function(model, function).eval(),
            tuple(example for example, _ in inputs.values()),
            path,
            input_names=[*inputs],
            output_names=outputs,
            dynamic_axes={name: {0: "batch_size", **axes} for name, (_, axes) in inputs.items()},
            dynamo=False,
        )


def cache_names(prefix, parts=("",)):
    kinds = "key", "value"
    return [f"{prefix}.{i}{part}.{kind}" for part in parts for i in range(2) for kind in kinds]


def cache_of(tensors):
    return DynamicCache([*zip(tensors[::2], tensors[1::2], strict=True)])


def tensors_of(*caches):
    return [x for cache in caches for layer in cache.layers for x in (layer.keys, layer.values)]


def ones(length):
    return torch.ones(1, length, dtype=torch.int64)


def export_decoder(model, folder):
    def step(tokens, mask, positions, *past):
        cache = cache_of(past)
        result = model(tokens, attention_mask=mask, position_ids=positions, past_key_values=cache)
        return result.logits, *tensors_of(cache)

    past = tensors_of(model(ones(3), past_key_values=DynamicCache()).past_key_values)
    inputs = {
        "input_ids": (ones(2), {1: "sequence_length"}),
        "attention_mask": (ones(5), {1: "past_sequence_length + sequence_length"}),
        "position_ids": (ones(2), {1: "sequence_length"}),
    }
    for name, x in zip(cache_names("past_key_values"), past, strict=True):
        inputs[name] = x.detach(), {2: "past_sequence_length"}
    export(folder / "model.onnx", model, step, inputs, ["logits", *cache_names("present")])
    model.config.save_pretrained(folder)


def export_translator(model, folder):
    def decode(tokens, mask, encoded, *past):
        parts = (
            (cache_of(past[:4]), cache_of(past[4:])) if past else (DynamicCache(), DynamicCache())
        )
        logits = model(
            decoder_input_ids=tokens,
            attention_mask=mask,
            encoder_outputs=(encoded,),
            past_key_values=EncoderDecoderCache(*parts),
        ).logits
        return logits, *tensors_of(*parts[: 1 if past else 2])

    source = {1: "encoder_sequence_length"}
    export(
        folder / "encoder_model.onnx",
        model,
        lambda tokens, mask: model.encoder(tokens, mask)[0],
        {"input_ids": (ones(5), source), "attention_mask": (ones(5), source)},
        ["last_hidden_state"],
    )
    inputs = {
        "input_ids": (ones(2), {1: "decoder_sequence_length"}),
        "encoder_attention_mask": (ones(5), source),
        "encoder_hidden_states": (torch.ones(1, 5, 32), source),
    }
    both = ".decoder", ".encoder"
    outputs = ["logits", *cache_names("present", both)]
    export(folder / "decoder_model.onnx", model, decode, inputs, outputs)
    _, *past = decode(*(example for example, _ in inputs.values()))
    for name, x in zip(cache_names("past_key_values", both), past, strict=True):
        inputs[name] = x.detach(), {2: "past_length" if ".decoder" in name else source[1]}
    export(folder / "decoder_with_past_model.onnx", model, decode, inputs, outputs[:5])
    model.config.save_pretrained(folder)


def merge_decoders(folder):
    """One file with an If, whose branch for steps gives placeholders for the encoder's caches."""
    first, later = (onnx.load(folder / f"decoder{x}_model.onnx") for x in ("", "_with_past"))
    outputs = [helper.make_empty_tensor_value_info(x.name) for x in first.graph.output]
    for output in outputs[len(later.graph.output) :]:
        later.graph.node.append(helper.make_node("Constant", [], [output.name], value_floats=[0.0]))
    branches = {
        key: helper.make_graph(each.graph.node, key, [], outputs, each.graph.initializer)
        for key, each in (("else_branch", first), ("then_branch", later))
    }
    inputs = {x.name: x for each in (first, later) for x in each.graph.input}
    flag = helper.make_tensor_value_info("use_cache_branch", onnx.TensorProto.BOOL, [1])
    choice = helper.make_node("If", [flag.name], [x.name for x in outputs], **branches)
    graph = helper.make_graph([choice], "merged", [*inputs.values(), flag], outputs)
    merged = helper.make_model(graph, opset_imports=first.opset_import)
    onnx.save(merged, folder / "decoder_model_merged.onnx")
