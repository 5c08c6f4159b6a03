"""`check` and `bench` allow what rounding explains, and no more."""

import json

import numpy as np
import onnx
import pytest
from command_line import braid, normal, write_data_set, write_onnx, write_product
from onnx import numpy_helper

HALVES = ["float16", "bfloat16"]
PRECISIONS = ["float32", "tf32", *HALVES]


def status(x, expected, precision="float32", command="check"):
    write_data_set(".", x, expected)
    return braid(command, ".", "--precision", precision).returncode


def changed(y, where, factor):
    y = y.copy()
    y[where] *= factor
    return y


def write_layers(x, depth, gain, activation):
    """Gives the result, worked out in float64."""
    width, lines, weights, y = x.shape[1], ["h0 = Identity(x)"], {}, x.astype(float)
    for i in range(depth):
        weights[f"w{i}"] = normal(width, width, seed=i + 1) * np.float32(gain / width**0.5)
        lines.append(f"p{i} = MatMul(h{i}, w{i}) h{i + 1} = {activation}(p{i})")
        y = {"Tanh": np.tanh, "Relu": lambda p: p.clip(0)}[activation](y @ weights[f"w{i}"])
    body = f"{' '.join(lines)} y = Identity(h{depth})"
    write_onnx("model.onnx", f"(float[{len(x)}, {width}] x) => (y) {{ {body} }}", **weights)
    return y.astype(np.float32)


@pytest.mark.parametrize("rows", [1, 8])
@pytest.mark.parametrize("precision", PRECISIONS)
def test_a_huge_column_hides_no_wrong_one(precision, rows):
    x, w = normal(rows, 32), normal(32, 64, seed=1)
    w[:, 0] *= 1e2
    w[:, 1:] *= 1e-3
    write_product("model.onnx", w, rows)
    y = x @ w
    assert status(x, y, precision) == 0
    for where, factor in ((np.s_[:, 1:], -1), (np.s_[:, 1:], 1.05), (np.s_[0, 7], 0)):
        assert status(x, changed(y, where, factor), precision) == 1, (where, factor)


def test_a_huge_row_hides_no_wrong_one():
    x, w = changed(normal(8, 32), 0, 1e5), normal(32, 64, seed=1)
    write_product("model.onnx", w)
    assert status(x, x @ w) == 0
    assert status(x, changed(x @ w, 5, 1.01)) == 1


@pytest.mark.parametrize("command", ["check", "bench"])
@pytest.mark.parametrize(
    ("precision", "error"), [("tf32", 0.005), ("float16", 0.005), ("bfloat16", 0.03)]
)
def test_one_product_gets_the_allowance_of_one_product(command, precision, error):
    x, w = normal(8, 32), normal(32, 64, seed=1)
    write_product("model.onnx", w)
    assert status(x, x @ w, precision, command) == 0
    for factor in (1.09, 1 + error):
        assert status(x, x @ w * factor, precision, command) == 1


@pytest.mark.parametrize("precision", PRECISIONS)
def test_one_wrong_element_among_many_is_found(precision):
    x = normal(256, 256)
    y = write_layers(x, 2, 1.4, "Relu")
    assert status(x, y, precision) == 0
    worst = np.unravel_index(y.argmax(), y.shape)
    assert status(x, changed(y, worst, 0.8), precision) == 1
    message = json.loads(braid("check", ".", "--precision", precision).stdout)["results"][0]
    assert f"element {y.argmax()} is" in message["message"]


def test_the_allowance_follows_the_sensitivity_and_not_the_size():
    x = normal(8, 64)
    calm = write_layers(x, 24, 1, "Tanh")
    assert status(x, calm, "float16") == 0
    assert status(x, calm * 1.02, "float16") == 1

    chaotic = write_layers(x, 24, 2, "Tanh")
    assert status(x, chaotic, "float16") == 0
    result = json.loads(braid("check", ".", "--precision", "float16").stdout)["results"][0]
    assert 0.01 < result["relative_error"] < result["outputs"][0]["tolerance"] < 0.2
    assert status(x, chaotic * 1.3, "float16") == 1
    assert status(x, chaotic * 1.02) == 1


def test_no_sensitivity_excuses_an_unrelated_result():
    x = normal(8, 64)
    write_layers(x, 40, 8, "Tanh")
    assert status(x, np.sign(normal(8, 64, seed=99)), "bfloat16") == 1


def test_a_float16_model_is_judged_against_a_reference_of_either_type():
    x, w = normal(8, 32), normal(32, 64, seed=1)
    graph = "(float16[8, 32] x) => (y) { p = MatMul(x, w) y = Softmax(p) }"
    write_onnx("model.onnx", graph, w=w.astype(np.float16))
    y = np.exp(x @ w) / np.exp(x @ w).sum(-1, keepdims=True)
    for expected in (y, y.astype(np.float16)):
        assert status(x.astype(np.float16), expected) == 0
        assert status(x.astype(np.float16), expected * expected.dtype.type(1.05)) == 1


@pytest.mark.parametrize("precision", HALVES)
def test_what_stays_float32_gets_no_allowance_for_half_precision(precision):
    x, w = normal(8, 32) * 1000, normal(32, 64, seed=1)
    write_onnx(
        "model.onnx", "(float[8, 32] x) => (y) { a = Add(x, x) c = Cos(a) y = MatMul(c, w) }", w=w
    )
    y = np.cos(x + x) @ w
    assert status(x, y, precision) == 0
    assert status(x, y * 1.05, precision) == 1


def test_masked_and_missing_values_hide_nothing():
    x, w = normal(8, 32), normal(32, 64, seed=1)
    mask = np.where(np.arange(64) < 8, np.finfo(np.float32).min, 0).astype(np.float32)
    mask[8:10] = -np.inf, np.nan
    write_onnx(
        "model.onnx", "(float[8, 32] x) => (y) { p = MatMul(x, w) y = Add(p, m) }", w=w, m=mask
    )
    y = x @ w + mask
    assert status(x, y, "float16") == 0
    assert status(x, changed(y, np.s_[:, 10:], 1.02), "float16") == 1
    assert status(x, changed(y, (0, 20), np.nan), "float16") == 1


@pytest.mark.parametrize("scale", [1e-8, 1e-12, 1e-30])
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_an_output_that_is_tiny_throughout_is_judged_like_any_other(precision, scale):
    x, w = normal(8, 32), normal(32, 64, seed=1) * np.float32(scale)
    write_product("model.onnx", w)
    assert status(x, x @ w, precision) == 0
    for factor in (-1, 1.09):
        assert status(x, x @ w * factor, precision) == 1


def test_an_output_that_float16_flushes_to_zero_fails():
    x, w = normal(8, 32) * np.float32(1e-10), normal(32, 64, seed=1)
    write_product("model.onnx", w)
    assert status(x, x @ w, "float16") == 1


@pytest.mark.parametrize("scale", [1e-3, 1, 100])
def test_an_output_whose_true_value_is_zero_passes_with_other_noise(scale):
    body = "m = ReduceMean<axes=[1]>(x) c = Sub(x, m) y = ReduceMean<axes=[1]>(c)"
    write_onnx("model.onnx", f"(float[8, 64] x) => (y) {{ {body} }}")
    x = normal(8, 64) * np.float32(scale)
    y = (x - x.mean(1, keepdims=True)).mean(1, keepdims=True)
    assert status(x, y) == 0
    assert status(x, y + np.float32(scale / 1000)) == 1


@pytest.mark.parametrize(("error", "status"), [(0, 0), (0.1, 1)])
def test_data_sets_hand_on_state_that_grows(error, status):
    """The mask fits only its own call, so judging a call must not make or compile another."""
    graph = """(float[t, 16] x, float[total] mask, float[past, 16] c) => (y, float[total, 16] d) {
        p = MatMul(x, w) d = Concat<axis = 0>(c, p) y = MatMul(mask, d) }"""
    w, x = normal(16, 16), normal(4, 16, seed=1)
    for number, end in enumerate((2, 4)):
        y = (x[:end] @ w).sum(0) * np.float32(1 + error * number)
        write_data_set("folder", x[end - 2 : end], y, number)
        mask = numpy_helper.from_array(np.ones(end, np.float32), "mask")
        onnx.save_tensor(mask, f"folder/test_data_set_{number}/input_1.pb")
    write_onnx("folder/model.onnx", graph, w=w)
    done = braid("check", "folder", "--state", "c=d", "--precision", "bfloat16")
    assert done.returncode == status, done.stdout
    assert ("test_data_set_1, output 'y'" in done.stdout) == bool(error)
