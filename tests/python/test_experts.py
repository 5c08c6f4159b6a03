"""MoE and QMoE, against ONNX Runtime, and against their formulas where it cannot run them."""

import numpy as np
import pytest
from onnx import helper
from onnx_nodes import (
    MICROSOFT,
    assert_close,
    check_node,
    make_node,
    normal,
    port,
    run_braid,
    run_runtime,
    save_model,
    several,
    write_node,
)

import braid

EXPERTS, WIDTH, INNER = 6, 64, 96
GPT_OSS = {
    "activation_type": "swiglu",
    "activation_alpha": 1.702,
    "activation_beta": 1.0,
    "swiglu_fusion": 1,
    "swiglu_limit": 1.5,
    "normalize_routing_weights": 1,
    "k": 3,
}


def tokens(*shape, width=WIDTH):
    return [normal(*shape, width), normal(int(np.prod(shape)), EXPERTS)]


def floats(columns, terms):
    return [normal(EXPERTS, columns, terms) / np.float32(terms**0.5), normal(EXPERTS, columns)]


def codes(*shape):
    return np.random.default_rng(shape).integers(256, size=(EXPERTS, *shape), dtype=np.uint8)


def quantized(bits=4, block=32, has_zeros=False, width=WIDTH, inner=INNER):
    """QMoE's inputs from the first weights on."""
    layers, zeros = [], []
    for columns, terms in (2 * inner, width), (width, inner):
        shape = (columns, -(-terms // block)) if block else (columns,)
        scales = normal(EXPERTS, *shape) / np.float32(2**bits * 3)
        layers += [codes(columns, terms * bits // 8), scales, normal(EXPERTS, columns)]
        zeros.append(codes(*shape[:-1], -(-shape[-1] * bits // 8)))
    return [*layers, None, None, None, *zeros] if has_zeros else layers


def dequantized(packed, scales, bits, block):
    unpacked = packed[..., None] >> np.arange(0, 8, bits) & (2**bits - 1)
    weights = unpacked.reshape(*packed.shape[:2], -1) - 2 ** (bits - 1)
    return np.float32(weights * np.repeat(scales, block, 2)[..., : weights.shape[2]])


def write_with_weights(folder, op, arrays, **attributes):
    """As in real files, all but the tokens and their logits are initializers."""
    names = [f"x{i}" for i in range(len(arrays))]
    ports = [port(names[i], arrays[i].dtype, ["rows", arrays[i].shape[1]]) for i in (0, 1)]
    node = make_node(MICROSOFT + op, names, ["y"], **attributes)
    result = helper.make_empty_tensor_value_info("y")
    weights = zip(names[2:], arrays[2:], strict=True)
    return save_model(folder / "experts.onnx", [node], ports, [result], weights)


@pytest.mark.parametrize("shape", [(1, 1), (2,), (3, 13)])
@pytest.mark.parametrize(
    "options",
    [GPT_OSS, {}, {"activation_type": "gelu", "k": EXPERTS}, {"activation_type": "silu", "k": 2}],
    ids=["swiglu", "relu", "gelu", "silu"],
)
def test_float_experts(tmp_path, device, shape, options):
    first = floats(INNER * (1 + options.get("swiglu_fusion", 0)), WIDTH)
    arrays = tokens(*shape) + first + floats(WIDTH, INNER)
    check_node(tmp_path, device, MICROSOFT + "MoE", arrays, **options)


@pytest.mark.parametrize("rows", [1, 11])
@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize(("bits", "block"), [(4, 32), (4, 0), (8, 0), (2, 16)])
def test_quantized_experts(tmp_path, device, rows, has_zeros, bits, block):
    arrays = tokens(rows) + quantized(bits, block, has_zeros)
    options = GPT_OSS | {"expert_weight_bits": bits} | ({"block_size": block} if block else {})
    check_node(tmp_path, device, MICROSOFT + "QMoE", arrays, **options)


@pytest.mark.parametrize(("bits", "block"), [((8, 8), 32), ((2, 4), 64)])
def test_mixed_widths_and_partial_blocks(tmp_path, device, bits, block):
    layers = quantized(bits[0], block)[:3], quantized(bits[1], block)[3:]
    wide = []
    for (packed, scales, bias), width in zip(layers, bits, strict=True):
        wide += [dequantized(packed, scales, width, block), bias]
    expected = run_runtime(*write_node(tmp_path, MICROSOFT + "MoE", tokens(5) + wide, **GPT_OSS))
    options = {"expert_weight_bits": bits[0], "fc2_expert_weight_bits": bits[1]}
    arrays = tokens(5) + layers[0] + layers[1]
    node = write_node(tmp_path, MICROSOFT + "QMoE", arrays, block_size=block, **options, **GPT_OSS)
    assert_close(run_braid(*node, device), expected)


@pytest.mark.parametrize("rows", [1, 9])
def test_half_precision(tmp_path, device, rows):
    arrays = [x if x.dtype == np.uint8 else np.float16(x) for x in tokens(rows) + quantized()]
    check_node(tmp_path, device, MICROSOFT + "QMoE", arrays, 3e-3, block_size=32, **GPT_OSS)


def test_any_routing_shares_the_packed_weights(tmp_path, device):
    layers = quantized()
    path = write_with_weights(tmp_path, "QMoE", tokens(1) + layers, block_size=32, **GPT_OSS)
    model = braid.compile(path, device=device)
    for rows in 1, 20:
        x, logits = tokens(rows)
        for favour in 0, 9, -9:  # All tokens then choose the same experts.
            inputs = {"x0": x, "x1": logits + favour * np.arange(EXPERTS, dtype=np.float32)}
            assert_close([model(**inputs)], run_runtime(path, inputs))
    assert model(*tokens(0)).shape == (0, WIDTH)

    for rows in 1, 20:
        braid.compile(path, device=device, dims={"rows": rows}).save(tmp_path / "saved.plan")
        saved = sum(file.stat().st_size for file in tmp_path.glob("saved*"))
        assert saved < 1.3 * sum(x.nbytes for x in layers)


@pytest.mark.parametrize("rows", [1, 10])
def test_an_expert_that_is_not_chosen_has_no_effect(tmp_path, device, rows):
    arrays = tokens(rows) + floats(2 * INNER, WIDTH) + floats(WIDTH, INNER)
    arrays[1][:, 2], arrays[2][2] = -1e4, np.nan
    check_node(tmp_path, device, MICROSOFT + "MoE", arrays, **GPT_OSS)


def sparse_mixer(logits):
    """The share of every expert, for one token."""
    shares, left = np.zeros_like(logits), logits.copy()
    for best in np.argsort(-logits)[:2]:
        is_near = logits[best] - logits <= 0.02 * np.maximum(np.abs(logits), logits[best])
        shares[best] = 1 / np.exp(left - logits[best])[is_near].sum()
        left[best] = -np.inf
    return shares


@pytest.mark.parametrize("form", ["silu", "swiglu", "concatenated", "geglu"])
def test_gates_and_the_sparse_mixer(tmp_path, device, form):
    x, logits = tokens(12)
    logits = 5 + logits / 10  # Some are within 2% of each other, and some are not.
    gates, ups = (w / 8 for w in several(2, EXPERTS, INNER, WIDTH))
    downs = floats(WIDTH, INNER)[0]
    gate, up = (np.einsum("th,eih->tei", x, w) for w in (gates, ups))
    slope = 1.5957691 * (gate + 0.044715 * gate**3) if form == "geglu" else gate
    shares = np.array([sparse_mixer(row) for row in logits])
    assert {1} < set(shares[shares > 0])
    expected = np.einsum("te,tei,ehi->th", shares, gate / (1 + np.exp(-slope)) * up, downs)

    if form in ("silu", "swiglu"):
        layers, options = [gates, None, downs, None, ups], {"activation_type": form}
    else:
        layers = [np.concatenate([gates, ups], 1), None, downs]
        options = {"activation_type": form if form == "geglu" else "swiglu", "swiglu_fusion": 2}
    arrays = [x, logits, *layers]
    node = write_node(tmp_path, MICROSOFT + "MoE", arrays, k=2, use_sparse_mixer=1, **options)
    assert_close(run_braid(*node, device), [expected])


@pytest.mark.parametrize(
    ("options", "inputs", "message"),
    [
        ({"quant_type": "fp4"}, {}, "quant_type"),
        ({"weights_prepacked": 1}, {}, "weights_prepacked"),
        ({"expert_weight_bits": 3}, {}, "expert_weight_bits"),
        ({"normalize_routing_weights": 0}, {}, "ambiguous"),
        ({"k": EXPERTS + 1}, {}, "'k' must be"),
        ({"use_sparse_mixer": 1}, {}, "a 'k' of 2"),
        ({"swiglu_fusion": 0}, {}, "no fc3"),
        ({"block_size": 24}, {}, "power of two"),
        ({"block_size": 16}, {}, "scales of fc1"),
        ({}, {2: codes(WIDTH, INNER)}, "prepacked for CUDA"),
        ({}, {5: codes(INNER, WIDTH // 2), 6: normal(EXPERTS, INNER, 2)}, "transposed"),
        ({}, {1: normal(3, EXPERTS)}, "logits"),
        ({}, {14: normal(2, EXPERTS)}, "router_weights"),
    ],
)
def test_refusals(tmp_path, options, inputs, message):
    given = dict(enumerate(tokens(2) + quantized())) | inputs
    arrays = [given.get(i) for i in range(max(given) + 1)]
    options = GPT_OSS | {"block_size": 32} | options
    with pytest.raises(braid.InputError, match=message):
        run_braid(*write_node(tmp_path, MICROSOFT + "QMoE", arrays, **options), "cpu")
