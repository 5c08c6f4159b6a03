"""Decoders with ONNX Runtime's attention operators, in folders as its GenAI builder writes them."""

import itertools
import json
import re

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx_nodes import MICROSOFT, make_node, port, save_model

import braid

pytestmark = pytest.mark.filterwarnings("error:.*a plan of its own")
PROMPT = [5, 17, 3, 80, 41]
VOCABULARY, WIDTH, HEAD, CONTEXT = 96, 128, 32, 64
NAMES = {
    "input_ids": "input_ids",
    "past_key_names": "past_key_values.%d.key",
    "past_value_names": "past_key_values.%d.value",
    "logits": "logits",
    "present_key_names": "present.%d.key",
    "present_value_names": "present.%d.value",
    "past_conv_names": "past.%d.conv",
    "past_recurrent_names": "past.%d.recurrent",
    "present_conv_names": "present.%d.conv",
    "present_recurrent_names": "present.%d.recurrent",
}


class Decoder:
    """A seeded Llama. From `long_from` tokens on it has other angles, as Phi-3 does."""

    def __init__(self, folder, op="GroupQueryAttention", layers=2, names=NAMES, **options):
        self.folder, self.op, self.names = folder, op, names
        self.random, self.nodes, self.weights = np.random.default_rng(0), [], {}
        self.key_heads = 2 if op == "GroupQueryAttention" else 4
        self.inputs = [
            port(names["input_ids"], np.int64, ["batch", "length"]),
            port("attention_mask", np.int64, ["batch", "total"]),
        ]
        self.outputs = [port(names["logits"], np.float32, ["batch", "length", VOCABULARY])]
        self.head_size = options.pop("head_size", HEAD)
        self.lengths_and_angles(options.pop("long_from", None))
        feed_forward = self.mixture if options.pop("has_experts", False) else self.gated
        skip = self.add("Gather", self.weight(VOCABULARY, WIDTH), names["input_ids"])
        x = self.add("SimplifiedLayerNormalization", skip, self.weight(WIDTH), epsilon=1e-5)
        for layer in range(layers):
            x, skip = self.norm(skip, self.linear(self.attend(x, layer, options), WIDTH, WIDTH))
            x, skip = self.norm(skip, feed_forward(x))
        self.add("Identity", self.linear(x, WIDTH, VOCABULARY), outputs=[names["logits"]])
        self.path = folder / "decoder.onnx"
        save_model(self.path, self.nodes, self.inputs, self.outputs, self.weights)
        self.write_config(layers)

    def write_config(self, layers):
        is_output = re.compile("logits|present").match
        decoder = {
            "filename": self.path.name,
            "head_size": HEAD,
            "num_hidden_layers": layers,
            "inputs": {key: name for key, name in self.names.items() if not is_output(key)},
            "outputs": {key: name for key, name in self.names.items() if is_output(key)},
        }
        model = {"context_length": CONTEXT, "vocab_size": VOCABULARY, "eos_token_id": [2, 7]}
        text = json.dumps({"model": model | {"decoder": decoder}})
        (self.folder / "genai_config.json").write_text(text)

    def add(self, op, *inputs, outputs=None, **attributes):
        outputs = outputs or [f"value{len(self.nodes)}"]
        self.nodes.append(make_node(op, inputs, outputs, **attributes))
        return outputs[0]

    def constant(self, value):
        self.weights[name := f"weight{len(self.weights)}"] = value
        return name

    def weight(self, *shape, scale=1.0):
        return self.constant(self.random.standard_normal(shape, np.float32) * np.float32(scale))

    def linear(self, x, inputs, outputs):
        return self.add("MatMul", x, self.weight(inputs, outputs, scale=inputs**-0.5))

    def gated(self, x):
        gate, up = self.linear(x, WIDTH, 128), self.linear(x, WIDTH, 128)
        gated = self.add("Mul", self.add("Mul", gate, self.add("Sigmoid", gate)), up)
        return self.linear(gated, 128, WIDTH)

    def mixture(self, x):
        inputs = [x, self.add("Reshape", self.linear(x, WIDTH, 4), self.constant([-1, 4]))]
        for columns, terms in (128, WIDTH), (WIDTH, 64):
            codes = self.constant(
                self.random.integers(256, size=(4, columns, terms // 2), dtype="B")
            )
            inputs += [codes, self.weight(4, columns, terms // 32, scale=0.02), ""]
        options = {"activation_type": "swiglu", "swiglu_fusion": 1, "normalize_routing_weights": 1}
        return self.add(MICROSOFT + "QMoE", *inputs, k=2, block_size=32, **options)

    def norm(self, skip, x):
        outputs = [f"normed{len(self.nodes)}", "", "", f"sum{len(self.nodes)}"]
        op = MICROSOFT + "SkipSimplifiedLayerNormalization"
        self.add(op, skip, x, self.weight(WIDTH), outputs=outputs, epsilon=1e-5)
        return outputs[0], outputs[3]

    def lengths_and_angles(self, long_from):
        one = self.constant(np.int64([1]))
        last = self.add("Sub", self.add("ReduceSum", "attention_mask", one, keepdims=0), one)
        total = self.add("Gather", self.add("Shape", "attention_mask"), self.constant(np.int64(1)))
        self.lengths = [self.add("Cast", x, to=TensorProto.INT32) for x in (last, total)]
        self.mask = self.add("Cast", "attention_mask", to=TensorProto.INT32)

        def tables(base, rows):
            angles = np.outer(np.arange(rows), base ** -np.linspace(0, 1, HEAD // 2))
            return np.cos(angles, dtype=np.float32), np.sin(angles, dtype=np.float32)

        def branch(base, rows):
            names = [f"cos{base}", f"sin{base}"]
            nodes = [
                make_node("Constant", [], [name], value=numpy_helper.from_array(table))
                for name, table in zip(names, tables(base, rows), strict=True)
            ]
            return helper.make_graph(nodes, "angles", [], [port(n, "f", None) for n in names])

        if long_from is None:
            self.angles = [self.constant(table) for table in tables(100, CONTEXT)]
            return
        self.angles = ["cos", "sin"]
        is_long = self.add("Greater", total, self.constant(np.int64(long_from)))
        branches = {"then_branch": branch(900, CONTEXT), "else_branch": branch(100, long_from)}
        self.add("If", is_long, outputs=self.angles, **branches)

    def cache(self, layer, kind, *axes):
        past, present = (self.names[f"{time}_{kind}_names"] % layer for time in ("past", "present"))
        for ports, name, rows in (self.inputs, past, "past"), (self.outputs, present, "total"):
            ports.append(port(name, "f", [*axes, "batch", self.key_heads, rows, self.head_size]))
        return past, present

    def attend(self, x, layer, options):
        op, result = MICROSOFT + self.op, f"attended{layer}"
        options = options | {"num_heads": 4}
        if self.op == "Attention":
            past, present = self.cache(layer, "key", 2)
            inputs = x, self.weight(WIDTH, 3 * WIDTH, scale=0.1), self.weight(3 * WIDTH), self.mask
            return self.add(op, *inputs, past, outputs=[result, present], **options)
        pasts, presents = zip(self.cache(layer, "key"), self.cache(layer, "value"), strict=True)
        if self.op == "MultiHeadAttention":
            inputs = [*(self.linear(x, WIDTH, WIDTH) for _ in range(3)), "", self.mask, "", *pasts]
        else:
            inputs = [self.linear(x, WIDTH, 8 * HEAD), "", "", *pasts, *self.lengths, *self.angles]
            options |= {"kv_num_heads": 2, "do_rotary": 1}
        return self.add(op, *inputs, outputs=[result, *presents], **options)

    def runtime(self, batch=1):
        """A function from new tokens and the whole mask to logits, which keeps the caches."""
        session = onnxruntime.InferenceSession(self.path)
        empty = np.zeros((2, batch, self.key_heads, 0, HEAD), np.float32)
        caches = [empty if self.op == "Attention" else empty[0]] * len(self.inputs[2:])

        def step(tokens, mask):
            names = [each.name for each in self.inputs]
            feed = dict(zip(names, [tokens, mask, *caches], strict=True))
            logits, *caches[:] = session.run(None, feed)
            return logits

        return step

    def greedy(self, count):
        step, tokens, new = self.runtime(), list(PROMPT), PROMPT
        for _ in range(count):
            new = [int(step(np.int64([new]), np.ones((1, len(tokens)), np.int64))[0, -1].argmax())]
            tokens += new
        return tokens[len(PROMPT) :]


class Hybrid(Decoder):
    """As in Qwen3.5, the first layer has linear attention, and a token has three positions."""

    def __init__(self, folder):
        super().__init__(folder)
        self.inputs.append(port("position_ids", np.int64, [3, "batch", "length"]))
        save_model(self.path, self.nodes, self.inputs, self.outputs, self.weights)

    def stateful(self, op, inputs, kind, shape, **attributes):
        past, present = (self.names[f"{time}_{kind}_names"] % 0 for time in ("past", "present"))
        self.inputs.append(port(past, "f", ["batch", *shape]))
        self.outputs.append(port(present, "f", ["batch", *shape]))
        inputs = *inputs[:3], past, *inputs[3:]
        return self.add(MICROSOFT + op, *inputs, outputs=[kind, present], **attributes)

    def attend(self, x, layer, options):
        if layer > 0:
            inputs = x, "position_ids", *self.angles
            x = self.add(
                MICROSOFT + "MRotaryEmbedding", *inputs, mrope_section=[6, 5, 5], num_heads=4
            )
            return super().attend(x, layer, options)
        inputs = self.add("Transpose", x, perm=[0, 2, 1]), self.weight(WIDTH, 1, 4, scale=0.2), ""
        x = self.stateful("CausalConvWithState", inputs, "conv", [WIDTH, 3], activation="silu")
        x = self.add("Transpose", x, perm=[0, 2, 1])
        inputs = [self.linear(x, WIDTH, width) for width in (16, 16, WIDTH, 4, 4)]
        gates = inputs[3], self.weight(4), self.constant(np.float32([-0.1] * 4)), inputs[4]
        inputs[3:] = "decay", "beta"
        self.add(MICROSOFT + "LinearAttentionGate", *gates, outputs=inputs[3:])
        heads = {"q_num_heads": 2, "kv_num_heads": 4}
        return self.stateful("LinearAttention", inputs, "recurrent", [4, 8, HEAD], **heads)

    def greedy(self, count):
        """Each token from the whole text and no state."""
        session, tokens = onnxruntime.InferenceSession(self.path), list(PROMPT)
        shapes = (WIDTH, 3), (4, 8, HEAD), (2, 0, HEAD), (2, 0, HEAD)
        states = [np.zeros((1, *shape), np.float32) for shape in shapes]
        for _ in range(count):
            ids, positions = np.int64([tokens]), np.tile(np.arange(len(tokens)), (3, 1, 1))
            arrays = ids, np.ones_like(ids), *states, positions
            feed = {each.name: x for each, x in zip(self.inputs, arrays, strict=True)}
            tokens.append(int(session.run(None, feed)[0][0, -1].argmax()))
        return tokens[len(PROMPT) :]


def test_a_hybrid_starts_afresh_and_keeps_its_state_as_the_cache_grows(tmp_path, device):
    expected = Hybrid(tmp_path).greedy(24)
    generator = braid.Generator(tmp_path, device=device, capacity=16)
    for _ in range(2):
        assert list(generator.generate(PROMPT, 24, stop_tokens=[])) == expected


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"local_window_size": 6, "rotary_interleaved": 1},
        {"softcap": 2.0},
        {"op": "MultiHeadAttention", "unidirectional": 1},
        {"names": {key: f"other.{name}" for key, name in NAMES.items()}, "head_size": "open"},
        {"has_experts": True},
    ],
    ids=["plain", "window", "softcap", "multi-head", "renamed", "experts"],
)
def test_one_plan_serves_all_steps(tmp_path, device, options):
    decoder = Decoder(tmp_path, **options)
    generator = braid.Generator(tmp_path, device=device)
    assert list(generator.generate(PROMPT, 24, stop_tokens=[])) == decoder.greedy(24)
    assert generator._generator.plans_compiled == 2


def test_a_branch_on_the_length_is_settled_for_each_range(tmp_path, device):
    decoder = Decoder(tmp_path, long_from=16)
    generator = braid.Generator(tmp_path, device=device)
    assert list(generator.generate(PROMPT, 24, stop_tokens=[])) == decoder.greedy(24)
    assert generator._generator.plans_compiled <= 4  # The prompt, and up to 8, 16 and 32 tokens.


def test_the_config_gives_the_limits_and_the_stop_tokens(tmp_path):
    expected = Decoder(tmp_path).greedy(8)
    config = json.loads((tmp_path / "genai_config.json").read_text())
    config["model"]["eos_token_id"] = [95, expected[4]]
    (tmp_path / "genai_config.json").write_text(json.dumps(config))
    generator = braid.Generator(tmp_path)
    assert list(generator.generate(PROMPT)) == expected[: expected.index(expected[4]) + 1]
    with pytest.raises(braid.InputError, match=f"reads at most {CONTEXT}"):
        generator.generate([1] * (CONTEXT + 1))
    with pytest.raises(braid.InputError, match=f"no token {VOCABULARY}"):
        generator.generate([VOCABULARY])
    config["model"]["decoder"]["filename"] = "../decoder.onnx"
    (tmp_path / "genai_config.json").write_text(json.dumps(config))
    with pytest.raises(braid.InputError, match="is not in the folder"):
        braid.Generator(tmp_path)


@pytest.mark.parametrize("op", ["GroupQueryAttention", "MultiHeadAttention", "Attention"])
def test_the_state_of_a_padded_batch(tmp_path, device, op):
    is_grouped = op == "GroupQueryAttention"
    decoder = Decoder(tmp_path, op, **{} if is_grouped else {"unidirectional": 1})
    model = braid.compile(decoder.path, state={"past_key_values.*": "present.*"}, device=device)
    step = decoder.runtime(2)
    tokens = np.random.default_rng(0).integers(VOCABULARY, size=(2, 12))
    mask = np.ones_like(tokens)
    mask[1, 2:4] = 0
    for start, end in itertools.pairwise([0, 4, 5, 6, *([7, 8] if is_grouped else [9, 12])]):
        inputs = tokens[:, start:end].copy(), mask[:, :end].copy()
        np.testing.assert_allclose(model(*inputs), step(*inputs), atol=1e-4)
    assert model._model.plans_compiled == (2 if is_grouped else 3)


def test_a_rotation_follows_the_length_of_the_state(tmp_path, device):
    decoder = Decoder(tmp_path, "Attention", unidirectional=1, do_rotary=1, rotary_embedding_dim=16)
    tokens, mask = np.int64([PROMPT + PROMPT]), np.ones((1, 10), np.int64)
    empty = np.zeros((2, 1, 4, 0, HEAD), np.float32)
    expected = braid.compile(decoder.path, device=device)(tokens, mask, empty, empty)[0]
    model = braid.compile(decoder.path, state={"past_key_values.*": "present.*"}, device=device)
    for start, end in itertools.pairwise([0, 4, 5, 6, 7, 10]):
        logits = model(tokens[:, start:end], mask[:, :end])
        np.testing.assert_allclose(logits, expected[:, start:end], atol=1e-4)
    assert model._model.plans_compiled == 3


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_a_layer_is_five_kernels_on_a_gpu(tmp_path, cuda, precision):
    def kernels_with(layers):
        Decoder(tmp_path, layers=layers)
        generator = braid.Generator(tmp_path, device=cuda, precision=precision)
        list(generator.generate(PROMPT, 2, stop_tokens=[]))
        return int(re.search(r"(\d+) (kernels|instructions)", generator.explain())[1])

    assert kernels_with(3) - kernels_with(2) == 5
