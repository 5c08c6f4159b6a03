"""ONNX's own attention, and a norm that joins a product, against their formulas in float64."""

import numpy as np
import pytest
from onnx_nodes import (
    MICROSOFT,
    assert_close,
    make_node,
    normal,
    port,
    run_braid,
    save_model,
    several,
    write_node,
)

import braid

QUERIES = normal(2, 4, 5, 16)
KEYS, VALUES = several(2, 2, 2, 5, 16)
PAST = several(2, 2, 2, 3, 16)


def attend(queries, keys, values, is_seen, cap=0.0):
    keys, values = (np.repeat(x, 2, axis=1).astype(np.float64) for x in (keys, values))
    scores = queries @ keys.swapaxes(2, 3) / np.sqrt(16)
    powers = np.where(is_seen, np.exp(cap * np.tanh(scores / cap) if cap else scores), 0)
    return (powers @ values / np.maximum(powers.sum(3, keepdims=True), 1e-300)).astype(np.float32)


@pytest.mark.parametrize(("past", "cap"), [(0, 0.0), (3, 0.0), (0, 0.5)])
@pytest.mark.parametrize("causal", [0, 1])
@pytest.mark.parametrize("has_mask", [False, True])
def test_attention_with_grouped_heads_is_one_instruction(
    tmp_path, device, has_mask, causal, past, cap
):
    queries, mask = QUERIES.copy(), np.ones((2, 1, 5, 5 + past), bool)
    if has_mask:
        mask = normal(*mask.shape) > -0.5
        mask[1, :, 2], queries[1, :, 2] = False, np.nan  # A query that sees no key gives zeros.
    arrays = [queries, KEYS, VALUES, mask if has_mask else None, *(PAST if past else [])]
    path, inputs = write_node(
        tmp_path, "Attention", arrays, 3, opset=23, is_causal=causal, softcap=cap
    )
    keys, values = (
        np.concatenate([old[:, :, :past], new], 2)
        for old, new in zip(PAST, (KEYS, VALUES), strict=True)
    )
    is_seen = mask & np.tri(5, 5 + past, past if causal else 5 + past, bool)
    expected = [attend(queries, keys, values, is_seen, cap), keys, values]
    assert_close(run_braid(path, inputs, device), expected)

    braid.compile(path, device=device).save(tmp_path / "saved.plan")
    assert "= attention(" in (tmp_path / "saved.plan").read_text()


def rotate(x, first, width):
    """GPT-NeoX's way: each pair is a complex number, with one part from each half."""
    angles = np.outer(first + np.arange(x.shape[2]), 1e4 ** -(np.arange(0, width, 2) / width))
    pairs = (x[..., : width // 2] + 1j * x[..., width // 2 : width]) * np.exp(1j * angles)
    return np.concatenate([pairs.real, pairs.imag, x[..., width:]], 3)


@pytest.mark.parametrize(("past", "tokens", "width"), [(0, 5, 0), (3, 1, 8), (3, 2, 16)])
@pytest.mark.parametrize("op", ["Attention", "QAttention"])
def test_fused_attention_rotates_queries_and_keys(tmp_path, device, op, past, tokens, width):
    x, w = (np.int8(20 * normal(*shape)) for shape in [(2, tokens, 32), (32, 96)])
    unit, bias, earlier = np.float32(1 / 48), normal(96), np.stack(PAST)[:, :, :, :past]
    arrays = [x * unit, w * unit, bias, None, earlier]
    projected = np.float64(arrays[0]) @ arrays[1] + bias
    queries, keys, values = projected.reshape(2, tokens, 3, 2, 16).transpose(2, 0, 3, 1, 4)
    queries, keys = (rotate(heads, past, width or 16) for heads in (queries, keys))
    present = np.concatenate([earlier, [keys, values]], 3)
    heads = attend(np.repeat(queries, 2, 1), *present, np.tri(tokens, past + tokens, past, bool))
    expected = [heads[:, ::2].swapaxes(1, 2).reshape(2, tokens, 32), np.float32(present)]

    if op == "QAttention":
        arrays = [x, w, bias, unit, unit, None, None, None, earlier]
    options = {"do_rotary": 1, "rotary_embedding_dim": width, "unidirectional": 1}
    node = write_node(tmp_path, MICROSOFT + op, arrays, 2, num_heads=2, **options)
    assert_close(run_braid(*node, device), expected)


@pytest.mark.parametrize("width", [-2, 3, 18])
def test_a_rotation_must_fit_the_heads(tmp_path, width):
    arrays = [normal(1, 2, 32), normal(32, 96), normal(96)]
    options = {"num_heads": 2, "do_rotary": 1, "rotary_embedding_dim": width}
    with pytest.raises(braid.InputError, match="cannot rotate"):
        run_braid(*write_node(tmp_path, MICROSOFT + "Attention", arrays, **options), "cpu")


@pytest.mark.parametrize("channel", [5, 400])
def test_a_huge_element_does_not_round_away_the_rest_of_its_row(tmp_path, device, channel):
    x, scale = 2 * normal(40, 768), np.ones(768)
    x[:, channel], scale[channel] = 3000, 0.005
    x, scale, weights = (a.astype(np.float16) for a in (x, scale, normal(768, 64)))
    nodes = [
        make_node("LayerNormalization", ["x", "scale"], ["normed"]),
        make_node("MatMul", ["normed", "weights"], ["y"]),
    ]
    ports = [port("x", x.dtype, x.shape)], [port("y", x.dtype, (40, 64))]
    path = save_model(tmp_path / "layer.onnx", nodes, *ports, {"scale": scale, "weights": weights})
    rows = x - x.mean(1, np.float64, keepdims=True)
    expected = rows / rows.std(1, keepdims=True) * scale @ weights
    error = run_braid(path, {"x": x}, device)[0] - expected
    assert np.linalg.norm(error) < 2e-3 * np.linalg.norm(expected)
