"""Quantised operators against ONNX Runtime, and what is refused."""

import re

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from quantized_nodes import FAMILIES, Graph

import braid


def runtime_outputs(model, feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    for attribute in (a for node in model.graph.node for a in node.attribute):
        if attribute.name == "accuracy_level":  # It only permits a coarser product.
            attribute.i = 0
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


def run(graph, folder, device="cpu"):
    onnx.save(graph.model(), folder / "model.onnx")
    outputs = braid.compile(folder / "model.onnx", device=device)(**graph.feeds)
    return outputs if isinstance(outputs, tuple) else [outputs]


@pytest.mark.parametrize("family", FAMILIES)
def test_random_nodes_agree_with_onnx_runtime(family, device, tmp_path):
    for seed in range(24 if device == "cpu" else 3):
        graph = Graph(f"{family.__name__}/{seed}")
        family(graph)
        where = f"seed {seed}: {onnx.printer.to_text(graph.nodes[-1])}"
        expected = runtime_outputs(graph.model(), graph.feeds)
        for ours, theirs in zip(run(graph, tmp_path, device), expected, strict=True):
            assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), where
            error = np.abs(ours.astype(np.float64) - theirs)
            if theirs.dtype.kind == "f":
                size = np.linalg.norm(theirs.astype(np.float64))
                assert np.linalg.norm(error) <= graph.tolerance * size, where
            else:
                assert error.max() <= graph.steps, where
                assert np.count_nonzero(error) <= 1 + error.size // 20, where


def test_a_quantised_mean_is_the_rounded_mean(tmp_path):
    g = Graph(0)
    x = np.uint8([[10, 20, 33], [255, 255, 254]])
    by = [g.weight(np.float32(0.5)), g.weight(np.uint8(10))]
    g.add("QLinearReduceMean", [g.input(x), *by, *by], axes=[1], keepdims=0)
    assert run(g, tmp_path)[0].tolist() == [21, 255]


def test_what_is_out_of_range_saturates(device, tmp_path):
    g = Graph(0)
    x = np.float32([np.inf, -np.inf, 1e30, -3e9, 2.5, -0.5, 124.5, np.nan])
    g.add("QuantizeLinear", [g.input(x), g.weight(np.float32(1)), g.weight(np.int8(3))])
    assert run(g, tmp_path, device)[0].tolist() == [127, -128, 127, -128, 5, 3, 127, -128]


@pytest.mark.parametrize("is_rounded", [False, True])
@pytest.mark.parametrize(("scale", "dilation"), [(0.02, 1), (-0.02, 1), (0.02, 3)])
def test_a_max_pool_takes_codes_if_the_largest_wins(scale, dilation, is_rounded, device, tmp_path):
    g = Graph(0)
    codes = g.codes(np.int8, 2, 16, 9, 9)
    by = [g.weight(np.float32(scale)), g.weight(np.int8(5))]
    x = g.add("DequantizeLinear", [g.input(codes), *by])
    y = g.add("MaxPool", [x], kernel_shape=[3, 3], pads=[1] * 4, dilations=[dilation] * 2)
    if is_rounded:
        g.add("QuantizeLinear", [y, g.weight(np.float32(0.0217)), g.weight(np.uint8(9))])
    (expected,) = runtime_outputs(g.model(), g.feeds)
    np.testing.assert_array_equal(run(g, tmp_path, device)[0], expected)
    braid.compile(tmp_path / "model.onnx", (codes,), device="cpu").save(tmp_path / "saved.plan")
    pooled = re.search(r"(\w+)\[[\d, ]*\][^\n]* = max_pool", (tmp_path / "saved.plan").read_text())
    assert (pooled[1] == "int8") == (scale > 0 and dilation == 1)


def test_a_coarse_product_keeps_nan_and_tiny_rows(device, tmp_path):
    g = Graph(0)
    x = np.float32([[1], [0], [1e-30], [1]]) * np.ones(32, np.float32)
    x[3, 7] = np.nan
    weights = [g.weight(np.full((1, 1, 16), 0x99, np.uint8)), g.weight(np.float32([1]))]
    g.add("MatMulNBits", [g.input(x), *weights], K=32, N=1, block_size=32, accuracy_level=4)
    np.testing.assert_allclose(run(g, tmp_path, device)[0][:, 0], x.sum(1), rtol=1e-6)


def test_nibbles_are_never_taken_for_bytes(tmp_path):
    g = Graph(0)
    g.add("CastLike", [g.input(g.floats(3)), g.weight(g.codes(ml_dtypes.int4, 3))])
    with pytest.raises(braid.UnsupportedError, match="under 8 bits as an input of CastLike"):
        run(g, tmp_path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"K": 48}, "'K' is 48"),
        ({"N": 3}, "B must have"),
        ({"block_size": 8}, "'block_size' cannot be 8"),
        ({"bits": 3}, "'bits' = 3"),
        ({"weight_prepacked": 1}, "weight_prepacked"),
    ],
)
def test_a_block_product_that_does_not_fit_its_weights_is_refused(change, message, tmp_path):
    g = Graph(0)
    weights = [g.weight(g.codes(np.uint8, 2, 1, 16)), g.weight(g.scales(2))]
    attributes = {"K": 32, "N": 2, "block_size": 32} | change
    g.add("MatMulNBits", [g.input(g.floats(1, 32)), *weights], **attributes)
    with pytest.raises(braid.Error, match=message):
        run(g, tmp_path)


def test_each_term_has_the_scale_and_zero_of_the_block_that_it_names(device, tmp_path):
    g = Graph(0)
    x, blocks = g.floats(3, 56), np.int32(g.numbers.permutation(56) // 16)
    codes, zeros, scales = g.codes(np.uint8, 5, 4, 8), g.codes(np.uint8, 5, 2), g.scales(5, 4)
    weights = [g.weight(each) for each in (codes, scales, zeros, blocks)]
    g.add("MatMulNBits", [g.input(x), *weights], K=56, N=5, block_size=16)
    codes, zeros = (np.stack([b % 16, b // 16], -1).reshape(5, -1) * 1.0 for b in (codes, zeros))
    expected = x @ ((codes[:, :56] - zeros[:, blocks]) * scales[:, blocks]).T
    np.testing.assert_allclose(run(g, tmp_path, device)[0], expected, atol=1e-5)


@pytest.mark.parametrize("blocks", [[0] * 17 + [1] * 15, [0] * 16 + [2] * 16, [-1] * 16 + [0] * 16])
def test_terms_that_do_not_fill_their_blocks_are_refused(blocks, tmp_path):
    g = Graph(0)
    weights = [g.weight(g.codes(np.uint8, 1, 2, 8)), g.weight(g.scales(2)), ""]
    inputs = [g.input(g.floats(1, 32)), *weights, g.weight(np.int32(blocks))]
    g.add("MatMulNBits", inputs, K=32, N=1, block_size=16)
    with pytest.raises(braid.UnsupportedError, match="'g_idx' must give 16 terms"):
        run(g, tmp_path)


@pytest.mark.parametrize("reordered", [False, True])
def test_weights_that_are_looked_up_or_reordered_stay_packed(reordered, tmp_path):
    g, size = Graph(0), 512
    codes, scales = g.codes(np.uint8, size, 8, 32), g.scales(size * 8)
    inputs = [g.input(g.floats(3, size)), g.weight(codes), g.weight(scales)]
    shape = {"K": size, "N": size, "block_size": 64}
    if reordered:
        blocks = g.weight(np.int32(g.numbers.permutation(size) // 64))
        g.add("MatMulNBits", [*inputs, "", blocks], **shape)
    else:
        g.add("MatMulBnb4", inputs, quant_type=1, **shape)
    onnx.save(g.model(), tmp_path / "model.onnx")
    braid.compile(tmp_path / "model.onnx", device="cpu").save(tmp_path / "saved.plan")
    (weights,) = tmp_path.glob("saved.plan.*.safetensors")
    assert weights.stat().st_size <= 1.2 * (codes.nbytes + scales.nbytes)
