"""`braid generate`, and `--state`."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
from command_line import command, first_output, normal, refusal, report, write_config, write_onnx
from numpy.testing import assert_allclose

TABLE, HEAD = normal(2, 16, 16)


def write_decoder():
    """Its logits come from the sum of all tokens' rows."""
    graph = """(int64[b, n] input_ids, float[b, rows, 16] "past_key_values.0.key")
        => (logits, "present.0.key") { x = Gather(table, input_ids)
        "present.0.key" = Concat<axis=1>("past_key_values.0.key", x)
        sums = CumSum("present.0.key", one) last = Gather<axis=1>(sums, end) waves = Sin(last)
        logits = MatMul(waves, head) }"""
    Path("decoder").mkdir()
    numbers = {"one": np.int64(1), "end": np.array([-1])}
    return write_onnx("decoder/model.onnx", graph, table=TABLE, head=HEAD, **numbers)


def likeliest(prompt, count):
    tokens = list(prompt)
    for _ in range(count):
        tokens.append(int((np.sin(TABLE[tokens].sum(0)) @ HEAD).argmax()))
    return tokens[len(prompt) :]


def test_it_gives_the_new_tokens():
    write_decoder()
    expected = likeliest([3, 1, 4], 20)
    words = "generate", "decoder", "--max-new-tokens", 20, "--capacity", 8
    assert report(*words, "--tokens", "3,1,4")["tokens"] == expected
    plain = subprocess.check_output(command(*words, "--tokens", "[3, 1, 4]")[:-1], text=True)
    assert plain == ",".join(map(str, expected)) + "\n"

    Path("decoder/generation_config.json").write_text(f'{{"eos_token_id": [{expected[5]}]}}')
    words = (*words, "--tokens", "3,1,4")
    assert report(*words)["tokens"] == expected[: expected.index(expected[5]) + 1]
    assert report(*words, "--stop-tokens", expected[0])["tokens"] == expected[:1]
    drawing = (*words, "--stop-tokens", "none", "--temperature", 3, "--top-k", 5, "--seed")
    first, same, other = (report(*drawing, seed)["tokens"] for seed in (1, 1, 2))
    assert first == same != other


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--tokens", "1,x"], "not 'x'"),
        (["--tokens", "-4"], "a token cannot be -4"),
        ([], "at least one token"),
        (["--tokens", "1", "--top-p", "2"], "--top-p takes a number from 0 to 1"),
        (["--tokens", "1", "--state", "a=b"], "finds its state itself"),
        (["--tokens", "1", "--input", "x=a.npy", "--input", "x=b.npy"], "gives 'x' twice"),
    ],
)
def test_wrong_flags_are_refused(flags, cause):
    assert cause in refusal("generate", write_decoder(), *flags)


def test_state_starts_as_zeros_from_a_flag_or_a_config():
    graph = "(float[3] x, float[3] h_in) => (y, h_out) { h_out = Add(x, h_in) y = Exp(h_out) }"
    model, x = write_onnx("model.onnx", graph), normal(3)
    assert_allclose(first_output(model, {"x": x}, "--state", "*_in=*_out"), np.exp(x), rtol=1e-5)
    config = write_config("a.yaml", model="model.onnx", state={"h_in": "h_out"}, capacity=4)
    assert [output["name"] for output in report("run", config)["outputs"]] == ["y"]
    assert len(report("run", config, "--no-state")["outputs"]) == 2
    assert report("bench", config, "--runs", 2)["results"][0]["passed"]
    assert "INPUT=OUTPUT" in refusal("run", model, "--state", "h_in")
    assert "twice" in refusal("run", model, "--state", "h_in=y", "--state", "h_in=h_out")
