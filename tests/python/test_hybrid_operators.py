"""What hybrid and multimodal decoders have in place of attention and its rotation."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator
from onnx_nodes import (
    MICROSOFT,
    assert_close,
    check_node,
    normal,
    run_braid,
    run_runtime,
    several,
    write_node,
)

import braid

BATCH, KEY, VALUE = 2, 8, 6


def linear_inputs(length, heads=(2, 2, 2), rule="gated_delta", decay_width=1, rates=None):
    """`heads` are those of the queries, the keys and the values."""
    count = heads[2]
    query, key = (several(2, BATCH, length, heads[i] * KEY)[i] / 3 for i in (0, 1))
    decay = -np.abs(normal(BATCH, length, count * decay_width)) if "gated" in rule else None
    beta = np.cos(normal(BATCH, length, rates or count)) ** 2 if "delta" in rule else None
    value, past = normal(BATCH, length, count * VALUE), normal(BATCH, count, KEY, VALUE)
    options = {"q_num_heads": heads[0], "kv_num_heads": count, "update_rule": rule}
    return [query, key, value, past, decay, beta], options


@pytest.mark.parametrize("length", [1, 7, 70])
@pytest.mark.parametrize(
    "form",
    [
        {"rule": "linear"},
        {"rule": "gated", "decay_width": KEY},
        {"rule": "delta", "rates": 1},
        {"decay_width": KEY},
        {"heads": (6, 2, 2)},
        {"heads": (2, 2, 6)},
        {"heads": (4, 2, 4)},
    ],
    ids=str,
)
def test_linear_attention(tmp_path, device, length, form):
    arrays, options = linear_inputs(length, **form)
    check_node(tmp_path, device, MICROSOFT + "LinearAttention", arrays, outputs=2, **options)


@pytest.mark.parametrize("length", [0, 1, 5])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_the_state_after_each_token(tmp_path, device, length, dtype):
    arrays, options = linear_inputs(length, (2, 2, 4))
    arrays = [x if i == 3 else x.astype(dtype) for i, x in enumerate(arrays)]
    options |= {"kv_num_heads": 2, "v_num_heads": 4, "scale": 0.5}
    path, inputs = write_node(tmp_path, "LinearAttention", arrays, 3, 29, **options)
    result, *states = ReferenceEvaluator(str(path)).run(None, inputs)
    actual = run_braid(path, inputs, device)
    assert_close(actual[:1], [result], 2e-5 if dtype == np.float32 else 1e-3)
    assert_close(actual[1:], states)


@pytest.mark.parametrize("decay", [0, -30, -np.inf])
def test_repeated_keys_and_sudden_decay(tmp_path, device, decay):
    arrays, options = linear_inputs(100)
    arrays[1][:], arrays[3], arrays[5][:] = KEY**-0.5, None, 1
    arrays[4] /= 100
    arrays[4][:, 3::13] = decay
    path, inputs = write_node(tmp_path, MICROSOFT + "LinearAttention", arrays, 2, **options)
    assert_close(run_braid(path, inputs, device), run_runtime(path, inputs), 2e-6)


def only_finite(arrays):
    """The order of a sum decides whether infinite terms give an infinity or a NaN."""
    return [np.where(np.isfinite(x), x, np.nan) for x in arrays]


@pytest.mark.parametrize("length", [7, 40])
@pytest.mark.parametrize("rule", ["linear", "gated_delta"])
def test_what_is_not_finite_reaches_no_earlier_token(tmp_path, device, length, rule):
    arrays, options = linear_inputs(length, rule=rule)
    path, clean = write_node(tmp_path, MICROSOFT + "LinearAttention", arrays, 2, **options)
    model = braid.compile(path, device=device)
    for name in clean:
        for special in (np.nan, np.inf, 0):
            inputs = clean | {name: clean[name].copy()}
            inputs[name][0, -2, 0] = special
            assert_close(only_finite(model(**inputs)), only_finite(run_runtime(path, inputs)))


@pytest.mark.parametrize("length", [1, 2, 9])
@pytest.mark.parametrize(
    ("taps", "more", "options"),
    [
        (3, [], {}),
        (1, [normal(5)], {}),
        (4, [normal(5), normal(BATCH, 5, 3)], {"activation": "silu"}),
        (3, [None, normal(BATCH, 5, 4)], {"dilation": 2}),
    ],
)
def test_causal_convolution(tmp_path, device, length, taps, more, options):
    arrays = [normal(BATCH, 5, length), normal(5, 1, taps), *more]
    check_node(tmp_path, device, MICROSOFT + "CausalConvWithState", arrays, outputs=2, **options)


X, GATE = several(2, BATCH, 3, 32)
POSITIONS = np.random.default_rng(0).integers(9, size=(3, BATCH, 3))
ROTATED = [X, POSITIONS, *several(2, 9, 8)]
IN_TURN = {"mrope_layout": 1, "num_heads": 2}
PARTLY = {"rotary_embedding_dim": 16, "num_heads": 1, "interleaved": 1}


@pytest.mark.parametrize(
    ("op", "arrays", "options"),
    [
        ("GatedAdd", [X, GATE, normal(BATCH, 3, 1)], {}),
        ("GatedRMSNorm", [X, normal(8), GATE], {}),
        ("GatedRMSNorm", [X, normal(32), GATE], {"activation": "sigmoid", "epsilon": 0.5}),
        ("LinearAttentionGate", [40 * X, *several(2, 32)], {}),
        ("LinearAttentionGate", [X, *several(2, 32), GATE], {"outputs": 2}),
        ("MRotaryEmbedding", ROTATED, {"mrope_section": [1, 3, 4], "num_heads": 2}),
        ("MRotaryEmbedding", ROTATED, {"mrope_section": [5, 2, 1]} | IN_TURN),
        ("MRotaryEmbedding", ROTATED, {"mrope_section": [2, 3, 3]} | IN_TURN | PARTLY),
    ],
)
def test_gates_and_rotations(tmp_path, device, op, arrays, options):
    check_node(tmp_path, device, MICROSOFT + op, arrays, **options)


ARRAYS, OPTIONS = linear_inputs(3)


@pytest.mark.parametrize(
    ("op", "arrays", "options", "cause"),
    [
        ("LinearAttention", ARRAYS, OPTIONS | {"update_rule": "gated"}, "no beta"),
        ("LinearAttention", ARRAYS, OPTIONS | {"state_window": 2}, "state_window"),
        ("LinearAttention", ARRAYS, OPTIONS | {"q_num_heads": 4}, "keys' heads"),
        ("LinearAttention", *linear_inputs(3, (3, 2, 2)), "cannot share"),
        ("LinearAttention", *linear_inputs(3, decay_width=2), "decay's heads"),
        ("CausalConvWithState", [X, normal(3, 1, 4), None, X], {}, "the state"),
        ("CausalConvWithState", [X, normal(3, 1, 4)], {"dilation": 0}, "dilation"),
        ("GatedRMSNorm", [X, normal(5), GATE], {}, "does not divide"),
        ("MRotaryEmbedding", ROTATED, {"mrope_section": [4, 4]}, "three counts"),
    ],
)
def test_refusals(tmp_path, op, arrays, options, cause):
    with pytest.raises(braid.InputError, match=cause):
        run_braid(*write_node(tmp_path, MICROSOFT + op, arrays, **options), "cpu")
