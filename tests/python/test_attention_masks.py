"""Spellings of a masked attention: which become one instruction, and that all keep their NaN."""

import math

import pytest
import torch
from modules import Net, snapshot
from torch import nn
from torch.testing import assert_close

pytestmark = pytest.mark.usefixtures("fresh_torch")

BATCH, HEADS, LENGTH, WIDTH = 3, 2, 40, 32
LOWEST = torch.finfo(torch.float32).min


def heads(x):
    return x.unflatten(2, (HEADS, -1)).transpose(1, 2)


def hidden_keys(padding):
    return padding[:, None, None, :]


def hidden_pairs(padding):
    return hidden_keys(padding) | padding[:, None, :, None]


def fill(hidden, value):
    return lambda m, scores, padding: scores.masked_fill(hidden(padding), value).softmax(-1)


def causal(m, scores, padding):
    return scores.masked_fill(m.earlier == 0, -math.inf).softmax(-1)


def causal_and_padded(m, scores, padding):
    return causal(m, scores.masked_fill(hidden_keys(padding), -math.inf), padding)


def scaled_last(m, scores, padding):
    return ((scores - m.bias).masked_fill(hidden_keys(padding), -1e4) / 8).softmax(-1)


def added_after(value):
    """As GPT-2 was written. A padded query attends to later keys too."""
    return lambda m, scores, padding: (
        torch.where(m.earlier.bool(), scores, value) + hidden_keys(padding) * value
    ).softmax(-1)


def zeroed_after(m, scores, padding):
    hidden = hidden_pairs(padding)
    return (scores + m.bias).masked_fill(hidden, LOWEST).softmax(-1).masked_fill(hidden, 0)


def zeroed_elsewhere(m, scores, padding):
    return fill(hidden_pairs, LOWEST)(m, scores, padding).masked_fill(hidden_keys(padding), 0)


def floored(m, scores, padding):
    masks = torch.where(hidden_keys(padding), -math.inf, m.bias)
    return torch.max(scores + masks, torch.tensor(LOWEST, device=scores.device)).softmax(-1)


def capped(m, scores, padding):
    return ((scores / 2).tanh() * 2 + hidden_keys(padding) * LOWEST).softmax(-1)


def plain(m, x, y):
    return map(heads, m.project(x).chunk(3, -1))


def normed(m, x, y):
    return plain(m, m.norm(x), y)


def rotated(m, x, y):
    def turn(x):
        first, second = x.chunk(2, -1)
        angles = m.bias[:, : x.shape[-1]]
        return x * angles.cos() + torch.cat([-second, first], -1) * angles.sin()

    queries, keys, values = normed(m, x, y)
    return turn(queries), turn(keys), values


def with_other(which, first=normed):
    """One of the three comes from other rows."""

    def factors(m, x, y):
        three = list(first(m, y, x))
        three[which] = list(first(m, x, y))[which]
        return three

    return factors


def only_queries_normed(m, x, y):
    return next(normed(m, y, x)), *list(plain(m, x, y))[1:]


def values_of_other_sentences(m, x, y):
    rows = m.norm(x)
    queries, keys, _ = plain(m, rows[:1].expand_as(rows), y)
    return queries, keys, list(plain(m, rows, y))[2]


# The factors, what makes weights of the scores, and whether that is fused.
SPELLINGS = {
    "nano_gpt": (normed, causal, True),
    "old_gpt2": (normed, added_after(LOWEST), True),
    "distilbert": (normed, fill(hidden_keys, LOWEST), True),
    "deberta": (normed, zeroed_after, True),
    "old_opt": (normed, floored, True),
    "shallow_fill": (normed, fill(hidden_pairs, -1e9), True),
    "rotary": (rotated, fill(hidden_pairs, LOWEST), True),
    "cross": (with_other(0), fill(hidden_pairs, -1e9), True),
    "causal_with_no_norm": (plain, causal, True),
    "causal_with_wild_keys": (with_other(1, plain), causal_and_padded, True),
    "causal_with_wild_values": (with_other(2, plain), causal, True),
    "padded_wild_keys": (with_other(1), fill(hidden_keys, -math.inf), True),
    "padded_with_no_norm": (plain, fill(hidden_keys, -math.inf), True),
    "scaled_last": (only_queries_normed, scaled_last, True),
    "fill_that_is_no_mask": (only_queries_normed, fill(hidden_keys, 0.5), True),
    "finite_fill_with_no_norm": (plain, fill(hidden_keys, -1e9), True),
    "pairs_with_no_norm": (plain, fill(hidden_pairs, -1e9), True),
    "pairs_with_wild_keys": (with_other(1), fill(hidden_pairs, LOWEST), True),
    "values_of_other_sentences": (values_of_other_sentences, fill(hidden_pairs, LOWEST), True),
    "fill_that_competes": (normed, added_after(-1e2), True),
    "old_gpt2_with_no_norm": (plain, added_after(LOWEST), True),
    "gemma2": (plain, capped, True),
    "floor_with_no_norm": (plain, floored, False),
    "other_weights_zeroed": (normed, zeroed_elsewhere, False),
}


def attention_layer(factors, weigh):
    def step(m, x, y, padding):
        queries, keys, values = factors(m, x, y)
        return weigh(m, queries @ keys.transpose(2, 3) / 4, padding) @ values

    layer = Net(step, norm=nn.LayerNorm(WIDTH), project=nn.Linear(WIDTH, 3 * WIDTH))
    layer.register_buffer("earlier", torch.ones(LENGTH, LENGTH).tril())
    layer.register_buffer("bias", torch.randn(LENGTH, LENGTH))
    return layer.requires_grad_(False)


def sentences(device, dtype=torch.float32):
    """The first is padded at its end, the second at its start, and the third is all padding."""
    padding = torch.zeros(BATCH, LENGTH, dtype=torch.bool)
    padding[0, 30:] = padding[1, :5] = padding[2] = True
    x, y = torch.randn(2, BATCH, LENGTH, WIDTH, dtype=dtype)
    return x.to(device), y.to(device), padding.to(device)


def is_fused(model, tmp_path):
    model.save(tmp_path / "saved.plan")
    text = (tmp_path / "saved.plan").read_text()
    assert ("= attention(" in text) != ("= softmax(" in text)
    return "= attention(" in text


@pytest.mark.parametrize("name", SPELLINGS)
def test_a_mask_that_replaces_scores_keeps_its_meaning(tmp_path, device, name):
    factors, weigh, should_fuse = SPELLINGS[name]
    layer = attention_layer(factors, weigh).to(device)
    x, y, padding = sentences(device)
    model = snapshot(layer, x, y, padding)
    assert is_fused(model, tmp_path) == should_fuse
    assert_close(model(x, y, padding), layer(x, y, padding), equal_nan=True)

    x[:, 35, 3] = math.nan
    assert_close(model(x, y, padding), layer(x, y, padding), equal_nan=True)


@pytest.mark.parametrize("garbage", [1e30, 3e38, math.inf])
@pytest.mark.parametrize("weigh", [causal, scaled_last, fill(hidden_keys, -1e9)])
def test_a_hidden_key_may_hold_anything(device, weigh, garbage):
    layer = attention_layer(lambda m, x, y: (heads(y), heads(x), heads(y)), weigh).to(device)
    x, y, padding = sentences(device)
    x[::2, 35] = garbage
    inputs = x, y, padding
    assert_close(snapshot(layer, *inputs)(*inputs)[:, :, :35], layer(*inputs)[:, :, :35])


def test_a_query_whose_scores_are_all_minus_infinity_attends_to_the_hidden_keys(device):
    layer = attention_layer(lambda m, x, y: map(heads, (x, y.abs(), y)), fill(hidden_keys, -1e9))
    x, y, padding = sentences(device)
    x[0, 3, 0] = -math.inf
    inputs = x, y, padding
    assert_close(snapshot(layer.to(device), *inputs)(*inputs), layer(*inputs))


def test_large_weights_make_a_shallow_fill_matter(device):
    layer = attention_layer(normed, fill(hidden_keys, -1e9)).to(device)
    layer.project.weight[WIDTH : 2 * WIDTH] = 0
    layer.project.bias[:WIDTH], layer.project.bias[WIDTH : 2 * WIDTH] = 1e5, -1e5
    layer.project.weight[:WIDTH] = 0
    inputs = sentences(device)
    assert_close(snapshot(layer, *inputs)(*inputs), layer(*inputs))


def softmax_in_float32(queries, keys, values, mask):
    scores = queries @ keys.transpose(2, 3) / 4 + mask
    return scores.softmax(-1, dtype=torch.float32).to(values.dtype) @ values


def scores_in_float32(queries, keys, values, mask):
    scores = queries.float() @ keys.float().transpose(2, 3) / 4 + mask
    return scores.softmax(-1).to(values.dtype) @ values


def scores_with_an_addend(queries, keys, values, mask):
    queries, keys, values = (x.flatten(0, 1) for x in (queries, keys, values))
    scores = mask.baddbmm(queries, keys.transpose(1, 2), beta=0.5, alpha=0.25)
    return scores.float().softmax(-1).to(values.dtype) @ values


@pytest.mark.parametrize("attend", [softmax_in_float32, scores_in_float32, scores_with_an_addend])
def test_casts_in_a_half_precision_attention(tmp_path, device, attend):
    x, y, _ = sentences(device, torch.float16)
    mask = torch.randn(LENGTH, LENGTH).to(x)
    layer = Net(lambda m, x, y, mask: attend(heads(x), heads(y), heads(y), mask))
    model = snapshot(layer, x, y, mask)
    assert is_fused(model, tmp_path)
    expected = layer(x.float(), y.float(), mask.float())
    assert_close(model(x, y, mask).float(), expected, atol=4e-3, rtol=0)


def test_scores_that_are_rounded_on_purpose_stay_so(tmp_path):
    layer = attention_layer(normed, lambda m, scores, _: scores.bfloat16().float().softmax(-1))
    assert not is_fused(snapshot(layer, *sentences("cpu")), tmp_path)


def test_multihead_attention_whose_weights_are_not_used(tmp_path, device):
    layer = Net(
        lambda m, x, y, padding: m.attend(x, y, y, padding)[0],
        attend=nn.MultiheadAttention(WIDTH, HEADS, batch_first=True),
    )
    layer, inputs = layer.requires_grad_(False).to(device), sentences(device)
    model = snapshot(layer, *inputs)
    assert is_fused(model, tmp_path)
    assert_close(model(*inputs), layer(*inputs), equal_nan=True)
