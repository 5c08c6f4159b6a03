"""ONNX Runtime's fused operators, against ONNX Runtime or the formulas that they stand for."""

import functools

import numpy as np
import pytest
import torch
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

LOWEST = float(np.finfo(np.float32).min)
i32 = np.int32


@pytest.fixture
def check(tmp_path, device):
    return lambda op, arrays, **more: check_node(tmp_path, device, MICROSOFT + op, arrays, **more)


@pytest.fixture
def run(tmp_path, device):
    return lambda op, arrays, **more: run_braid(
        *write_node(tmp_path, MICROSOFT + op, arrays, **more), device
    )


@pytest.fixture
def runtime(tmp_path):
    return lambda op, arrays, **more: run_runtime(
        *write_node(tmp_path, MICROSOFT + op, arrays, **more)
    )


X, SKIP = several(2, 2, 3, 8)
GAMMA, BETA, BIAS = several(3, 8)
IMAGE, FILTERS = normal(1, 4, 6, 5), normal(6, 2, 3, 3)
CONV = {"group": 2, "pads": [1, 1, 1, 1]}
TABLES = normal(11, 8), normal(6, 8), normal(2, 8)
IDS, SEGMENTS = i32([[3, 10, 0], [7, 7, 1]]), i32([[0, 0, 1], [1, 0, 0]])
SIMPLE = [
    ("Gelu", [X], {}),
    ("BiasGelu", [X, BIAS], {}),
    ("FastGelu", [X], {}),
    ("FastGelu", [X, BIAS], {}),
    ("QuickGelu", [X], {}),
    ("QuickGelu", [X], {"alpha": 1.0}),
    ("SkipLayerNormalization", [X, SKIP, GAMMA], {}),
    ("SkipLayerNormalization", [X, SKIP[0], GAMMA, BETA, BIAS], {"outputs": 4, "epsilon": 0.1}),
    ("SkipSimplifiedLayerNormalization", [X, SKIP[:1], GAMMA], {}),
    ("SkipSimplifiedLayerNormalization", [X, SKIP, GAMMA, BIAS], {"outputs": 4, "epsilon": 0.1}),
    (
        "EmbedLayerNormalization",
        [IDS, SEGMENTS, *TABLES, GAMMA, BETA, i32([[1, 1, 1], [1, 0, 0]])],
        {"outputs": 3},
    ),
    (
        "EmbedLayerNormalization",
        [IDS, None, *TABLES[:2], None, GAMMA, BETA, None, i32([[5, 2, 0]])],
        {"outputs": 2, "epsilon": 0.1},
    ),
    ("FusedMatMul", [X, normal(5, 8)], {"transB": 1, "alpha": 0.3}),
    ("FusedMatMul", [X, SKIP], {"transA": 1}),
    ("FusedMatMul", [X, BIAS], {"alpha": 2.0}),
    ("FusedMatMul", [BIAS, X], {"transB": 1, "alpha": 2.0}),
    (
        "FusedMatMul",
        [normal(5, 2, 3, 4), normal(5, 2, 3, 6)],
        {"transA": 1, "transBatchA": 1, "transBatchB": 1},
    ),
    ("FusedGemm", [X[0], normal(8, 8), BIAS], {"activation": "Relu", "transB": 1, "beta": 0.5}),
    ("FusedGemm", [X[0], normal(8, 5)], {"activation": "LeakyRelu", "activation_alpha": 0.2}),
    (
        "FusedGemm",
        [X[0], normal(8, 5)],
        {"activation": "HardSigmoid", "activation_alpha": 0.1, "activation_beta": 0.3},
    ),
    ("FusedConv", [IMAGE, FILTERS, normal(6), normal(1, 6, 6, 5)], CONV | {"activation": "Relu"}),
    ("FusedConv", [IMAGE, FILTERS], CONV | {"activation": "Clip", "activation_params": [0.0, 2.0]}),
    ("FusedConv", [IMAGE, FILTERS], CONV | {"activation": "Sigmoid", "strides": [2, 1]}),
    ("GridSample", [IMAGE, normal(1, 3, 3, 2)], {"mode": "bicubic"}),
]


@pytest.mark.parametrize(("op", "arrays", "options"), SIMPLE, ids=[case[0] for case in SIMPLE])
def test_a_simple_one(check, op, arrays, options):
    check(op, arrays, **options)


def test_gemm_fast_gelu(run, runtime):
    weights = normal(8, 8)
    assert_close(run("GemmFastGelu", [X, weights, BIAS]), runtime("FastGelu", [X @ weights, BIAS]))


def test_a_layout_for_one_processor_is_refused_with_the_remedy(run):
    with pytest.raises(braid.UnsupportedError, match=r"one processor only .* level 'extended'"):
        run("nchwc.ReorderInput", [IMAGE])


def test_a_simplified_layer_norm(tmp_path, device):
    arrays = [X, normal(3, 8)]
    check_node(tmp_path, device, "SimplifiedLayerNormalization", arrays, axis=1, epsilon=0.1)
    check_node(tmp_path, device, "SimplifiedLayerNormalization", [X, GAMMA], outputs=2)


def test_those_for_diffusion_models(run):
    """ONNX Runtime has these only for GPUs."""
    functional, tensor = torch.nn.functional, torch.from_numpy
    x, skip = normal(2, 3, 5, 8), normal(2, 8)
    total = x + skip[:, None, None] + BIAS
    normed = functional.group_norm(tensor(total).movedim(3, 1), 4, tensor(GAMMA), tensor(BETA))
    assert_close(
        run("SkipGroupNorm", [x, GAMMA, BETA, skip, BIAS], outputs=2, groups=4, activation=1),
        [functional.silu(normed).movedim(1, 3).numpy(), total],
    )
    planes = np.moveaxis(total, 3, 1).copy()
    actual = run("GroupNorm", [planes, GAMMA, BETA], groups=4, activation=0, channels_last=0)
    assert_close(actual, [normed.numpy()])
    left, right = tensor(X + BIAS).chunk(2, -1)
    assert_close(run("BiasSplitGelu", [X, BIAS]), [(left * functional.gelu(right)).numpy()])
    assert_close(run("BiasAdd", [X, BIAS, SKIP]), [X + BIAS + SKIP])
    convolved = functional.conv2d(tensor(IMAGE), tensor(FILTERS), padding=1, groups=2)
    turned = [np.moveaxis(array, 1, 3).copy() for array in (IMAGE, FILTERS)]
    assert_close(run("NhwcConv", turned, **CONV), [convolved.movedim(1, 3).numpy()])


@pytest.mark.parametrize("interleaved", [0, 1])
def test_rotary_embedding(check, interleaved):
    rotate = functools.partial(check, "RotaryEmbedding", interleaved=interleaved)
    positions = np.int64([[4, 0, 8], [1, 2, 3]])
    rotate([normal(2, 3, 16), positions, *several(2, 9, 4)])
    rotate([normal(2, 2, 3, 8), np.int64([5]), *several(2, 9, 4)])
    rotate([normal(2, 3, 16), positions, *several(2, 9, 2)], num_heads=2, rotary_embedding_dim=4)


@pytest.mark.parametrize("both_ways", [0, 1])
def test_relative_position_bias_is_that_of_t5(run, both_ways):
    """ONNX Runtime has this only for GPUs."""
    from transformers.models.t5.modeling_t5 import T5Attention

    offsets = torch.arange(150) - torch.arange(150)[:, None]
    buckets = T5Attention._relative_position_bucket(offsets, both_ways, 32, 128).numpy()
    table, length = normal(32, 3), np.int64(150)
    options = {"is_bidirectional": both_ways, "max_distance": 128}
    actual = run("RelativePositionBias", [table, length, length], **options)
    assert_close(actual, [table.reshape(1, 3, 32)[:, :, buckets]], 0)


def masks_for(keys):
    """For two sequences of three queries. Padding on the left hides all from a causal query."""
    padded = i32(np.arange(keys) >= [[0], [keys - 2]])
    return {
        "none": None,
        "lengths": i32([keys, 2]),
        "bounds": i32([keys, keys - 1, 1, 0]),
        "keys": padded,
        "pairs": i32(normal(2, 3, keys) > 0) | (np.arange(keys) == 1),
    }


@pytest.mark.parametrize("mask", masks_for(3))
@pytest.mark.parametrize(("past", "causal"), [(0, 0), (0, 1), (2, 1)])
def test_attention(check, mask, past, causal):
    arrays = [X, normal(8, 48) / 2, normal(48), masks_for(3 + past)[mask]]
    arrays.append(normal(2, 2, 2, past, 8) if past else None)
    options = {"mask_filter_value": LOWEST} if causal else {"scale": 0.2}
    check(
        "Attention", arrays, outputs=1 + bool(past), num_heads=2, unidirectional=causal, **options
    )


def test_attention_with_narrower_values_and_a_bias(check):
    arrays = [X, normal(8, 40), normal(40), i32([3, 2]), None, normal(1, 2, 3, 3)]
    check("Attention", arrays, num_heads=2, qkv_hidden_sizes=[16, 16, 8])


@pytest.mark.parametrize("mask", ["none", "lengths", "keys", "pairs"])
@pytest.mark.parametrize("causal", [0, 1])
def test_multi_head_attention_with_a_past(check, mask, causal):
    arrays = [*several(3, 2, 3, 16), normal(48), masks_for(5)[mask], normal(2, 1, 3, 5)]
    arrays += several(2, 2, 2, 2, 8)
    options = {"unidirectional": 1, "mask_filter_value": LOWEST} if causal else {}
    check("MultiHeadAttention", arrays, outputs=3, num_heads=2, **options)


def test_cross_attention(check):
    query = normal(2, 3, 16)
    check("MultiHeadAttention", [query, normal(2, 5, 16), normal(2, 5, 8), normal(40)], num_heads=2)
    check("MultiHeadAttention", [query, *several(2, 2, 2, 5, 8), normal(48)], num_heads=2)


def test_keys_without_values_are_refused(run):
    for keys in normal(2, 5, 16), normal(2, 2, 5, 8):
        with pytest.raises(braid.InputError, match=r"a packed input|input 2 is missing"):
            run("MultiHeadAttention", [normal(2, 3, 16), keys], num_heads=2)


def test_packed_heads_are_like_separate_ones(run, runtime):
    parts = several(3, 2, 3, 16)
    expected = runtime("MultiHeadAttention", [*parts, normal(48)], num_heads=2)
    heads = [part.reshape(2, 3, 2, 8) for part in parts]
    for arrays in [np.stack(heads, 3), None], [parts[0], np.stack(heads[1:], 3)]:
        assert_close(run("MultiHeadAttention", [*arrays, None, normal(48)], num_heads=2), expected)


def grouped(lengths, tokens, past, total, packed=False, extras=()):
    """The inputs of GroupQueryAttention with four heads of 16, which share two."""
    batch = len(lengths)
    parts = np.split(normal(batch, tokens, 128), [64, 96], 2)
    arrays = [np.concatenate(parts, 2), None, None] if packed else [x.copy() for x in parts]
    arrays += [None, None] if past is None else several(2, batch, 2, past, 16)
    return [*arrays, i32(lengths) - 1, i32(total), *extras]


STEPS = {
    "prompt": ([5], 5, None, 5),
    "padded prompt": ([5, 2], 5, 0, 5),
    "prompt in a buffer": ([4, 3], 4, 9, 4),
    "token": ([7, 3], 1, 6, 7),
    "token in a buffer": ([5, 6], 1, 9, 6),
    "chunk": ([7], 3, 4, 7),
}
HEADS = {"outputs": 3, "num_heads": 4, "kv_num_heads": 2}


@pytest.mark.parametrize("step", STEPS)
def test_group_query_attention(check, step):
    attend = functools.partial(check, "GroupQueryAttention", **HEADS)
    lengths, tokens, _, total = sizes = STEPS[step]
    attend(grouped(*sizes))
    attend(grouped(*sizes, True, several(2, 12, 8)), do_rotary=1, local_window_size=3, scale=0.1)
    positions = np.arange(len(lengths) * tokens).reshape(-1, tokens) % 5 + 2
    extras = [*several(2, 12, 8), positions, normal(len(lengths), 1, tokens, total)]
    attend(grouped(*sizes, extras=extras), do_rotary=1, rotary_interleaved=1, softcap=1.5)
    attend(grouped(*sizes, extras=[None] * 4 + [normal(4)]))
    attend(grouped(*sizes), smooth_softmax=1)


def test_group_query_attention_normalises_its_heads(run, runtime):
    arrays, weights = grouped(*STEPS["token"]), several(2, 16)
    normed = [
        torch.rms_norm(torch.tensor(x).unflatten(2, (-1, 16)), [16], torch.tensor(weight), 0.1)
        for x, weight in zip(arrays[:2], weights, strict=True)
    ]
    plain = [x.flatten(2).numpy() for x in normed] + arrays[2:]
    actual = run("GroupQueryAttention", arrays + [None] * 7 + weights, qk_norm_epsilon=0.1, **HEADS)
    assert_close(actual, runtime("GroupQueryAttention", plain, **HEADS))


def test_unused_rows_of_a_buffer_are_not_read(run):
    arrays = grouped(*STEPS["token in a buffer"])
    expected = run("GroupQueryAttention", arrays, **HEADS)
    for past in arrays[3:5]:
        past[:, :, 5:] = np.nan
    assert_close(run("GroupQueryAttention", arrays, **HEADS), expected, 0)


def test_half_precision(run, runtime):
    arrays = grouped(*STEPS["token"], extras=several(2, 12, 8))
    halves = [x.astype(np.float16) if x.dtype == np.float32 else x for x in arrays]
    expected = runtime("GroupQueryAttention", arrays, do_rotary=1, **HEADS)
    actual = run("GroupQueryAttention", halves, do_rotary=1, **HEADS)
    assert_close(actual, [x.astype(np.float16) for x in expected], 5e-3)


@pytest.mark.parametrize("lengths", [[7, 0], [7, 8]])
def test_a_length_that_does_not_fit_fails_the_run(run, lengths):
    with pytest.raises(braid.RunError, match="'seqlens_k' or the total length does not fit"):
        run("GroupQueryAttention", grouped(lengths, 1, 6, 7), **HEADS)


@pytest.mark.parametrize(
    ("extras", "attributes", "cause"),
    [
        ([], {"novelty": 1}, "attribute 'novelty' of com.microsoft.GroupQueryAttention"),
        ([], {"sliding_window_cache": 1}, "attribute 'sliding_window_cache' = 1"),
        ([None] * 9 + [i32([1, 1])], {}, "input 16 of com.microsoft.GroupQueryAttention"),
        ([None] * 5 + [normal(1)], {}, "input 'k_scale'"),
    ],
)
def test_what_is_not_understood_is_refused(run, extras, attributes, cause):
    with pytest.raises(braid.UnsupportedError, match=cause):
        run("GroupQueryAttention", grouped(*STEPS["token"], extras=extras), **HEADS, **attributes)
