"""What ONNX leaves to its runtimes, against ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx import helper

import braid

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


@pytest.fixture
def write_node(tmp_path):
    """The file of one node, and its inputs by name."""

    def write(op, arrays, opset=20, producer="", **attributes):
        names = ["" if x is None else f"x{i}" for i, x in enumerate(arrays)]
        inputs = {name: np.asarray(x) for name, x in zip(names, arrays, strict=True) if name}
        ports = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in inputs.items()
        ]
        node = helper.make_node(op, names, ["y"], **attributes)
        graph = helper.make_graph([node], op, ports, [helper.make_empty_tensor_value_info("y")])
        opsets = [helper.make_opsetid("", opset)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=9, producer_name=producer)
        onnx.save(model, tmp_path / "node.onnx")
        return tmp_path / "node.onnx", inputs

    return write


def check(path, inputs, device):
    expected = onnxruntime.InferenceSession(path).run(None, inputs)[0]
    actual = braid.compile(path, device=device)(**inputs)
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5, strict=True)


@pytest.mark.parametrize(
    ("op", "gates", "names"),
    [("LSTM", 4, ["sigmoid", "tanh", "tanh"]), ("GRU", 3, ["hardsigmoid", "RELU"])],
)
def test_activations_in_any_case(write_node, device, op, gates, names):
    arrays = normal(3, 2, 4), normal(1, 2 * gates, 4), normal(1, 2 * gates, 2)
    check(*write_node(op, arrays, hidden_size=2, activations=names), device)


EXTREMES = np.array([-np.inf, -1, 2, np.inf, np.nan], np.float32)


@pytest.mark.parametrize("bounds", [{"min": 0.0}, {"max": 0.0}, {}])
def test_the_missing_bound_of_an_old_clip_is_the_largest_float(write_node, device, bounds):
    check(*write_node("Clip", [EXTREMES], opset=6, **bounds), device)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_the_missing_bound_of_a_new_clip_is_the_largest_of_its_type(write_node, device, dtype):
    check(*write_node("Clip", [EXTREMES.astype(dtype), None, dtype(1)]), device)


def test_pytorch_means_no_bound_by_a_missing_one(write_node, device):
    path, inputs = write_node("Clip", [EXTREMES, np.float32(0)], producer="pytorch")
    np.testing.assert_equal(braid.compile(path, device=device)(**inputs), EXTREMES.clip(0))


@pytest.mark.filterwarnings("ignore")
def test_the_mean_of_an_empty_bag_is_zero(tmp_path, device):
    module, path = torch.nn.EmbeddingBag(5, 3, mode="mean").eval(), tmp_path / "bag.onnx"
    inputs = torch.tensor([1, 2, 4]), torch.tensor([0, 2, 2])
    torch.onnx.export(module, inputs, path, dynamo=False)
    torch.testing.assert_close(braid.compile(path, device=device)(*inputs), module(*inputs))


def recurrence(length):
    return normal(3, 1, 2), normal(1, 3, 2), normal(1, 3, 1), None, np.array([length], np.int32)


# The operator and its attributes, its inputs with a number in them, a good number and a bad one.
CHECKED = [
    ("Div", {}, lambda n: ([[6, -7]], [[2], [n]]), -2, 0, "division by zero"),
    ("Mod", {}, lambda n: ([6, -7], [4, n]), 3, 0, "division by zero"),
    ("Mod", {"fmod": 1}, lambda n: (np.uint8([6, 7]), np.uint8(n)), 4, 0, "division by zero"),
    ("Gather", {}, lambda n: (normal(3), [n]), -3, -4, "index -4"),
    ("GRU", {"hidden_size": 1}, recurrence, 2, 4, "sequence length"),
    ("ReverseSequence", {}, lambda n: (normal(3, 2), [2, n]), 3, -1, "sequence length"),
    (
        "MaxUnpool",
        {"kernel_shape": [2], "strides": [2]},
        lambda n: (normal(1, 1, 2), [[[0, n]]]),
        *(3, -1, "index -1"),
    ),
    *(
        (
            "TensorScatter",
            {"opset": 24, "mode": mode},
            lambda n: (normal(1, 4, 2), normal(1, 2, 2), [n]),
            *(good, -1, "index -1"),
        )
        for mode, good in [("linear", 2), ("circular", 7)]
    ),
    (
        "RotaryEmbedding",
        {"opset": 23},
        lambda n: (normal(1, 2, 2, 4), normal(3, 2), normal(3, 2), [[0, n]]),
        *(2, -1, "index -1"),
    ),
]


@pytest.mark.parametrize("case", CHECKED, ids=lambda case: case[0])
def test_what_onnx_runtime_refuses_fails_the_run(write_node, device, case):
    op, attributes, arrays_with, good, bad, cause = case
    check(*write_node(op, arrays_with(good), **attributes), device)
    path, inputs = write_node(op, arrays_with(bad), **attributes)
    with pytest.raises(braid.RunError, match=cause):
        braid.compile(path, device=device)(**inputs)


def test_a_text_program_keeps_its_own_rules(write_text, device):
    path = write_text(
        "input a: int64[2]",
        "input b: int64[2]",
        "output quotient = div(a, b)",
        "output picked = gather(a{shape=[2, 2], strides=[0, 1]}, b)",
    )
    results = braid.compile(path, device=device)(np.array([6, 7]), np.array([0, -1]))
    assert [y.tolist() for y in results] == [[0, -7], [6, 7]]
