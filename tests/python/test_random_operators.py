"""ONNX's random operators: their distributions, and when they repeat."""

import numpy as np
import pytest
import torch
from onnx_nodes import run_braid, write_node

import braid

COUNT = 20_000
# Kolmogorov's distance that a true sample of this size exceeds once in a million times.
LIMIT = 2.7 / COUNT**0.5


@pytest.fixture
def draw(tmp_path, device):
    def run(op, *arrays, **attributes):
        return run_braid(*write_node(tmp_path, op, arrays, **attributes), device, seed=0)[0]

    return run


def distance_from_uniform(values):
    return np.abs(np.sort(values, None) - np.linspace(0, 1, values.size)).max()


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_uniform(draw, dtype):
    values = draw("RandomUniformLike", np.zeros((100, 200), dtype))
    assert values.dtype == dtype
    assert 0 <= values.min() <= values.max() < 1
    assert distance_from_uniform(values) < LIMIT
    for first, second in (values[1:], values[:-1]), (values[:, 1:], values[:, :-1]):
        assert abs(np.corrcoef(first.ravel(), second.ravel())[0, 1]) < 2 * LIMIT
    shifted = draw("RandomUniform", shape=[COUNT], low=-3.0, high=5.0)
    assert distance_from_uniform((shifted + 3) / 8) < LIMIT


def test_normal(draw):
    values = draw("RandomNormal", shape=[4, 5, COUNT // 20], mean=2.0, scale=3.0)
    assert distance_from_uniform(torch.special.ndtr(torch.tensor(values - 2) / 3).numpy()) < LIMIT
    assert draw("RandomNormalLike", np.zeros((0, 3), np.int64), dtype=11).dtype == np.float64
    assert draw("RandomNormalLike", np.float32(0)).shape == ()


def test_bernoulli(draw):
    chances = np.tile(np.float32([0, 0.1, 0.7, 1]), (COUNT, 1))
    shares = draw("Bernoulli", chances, dtype=9).mean(0)
    np.testing.assert_allclose(shares, chances[0], atol=LIMIT)
    assert shares[[0, 3]].tolist() == [0, 1]


def test_multinomial(draw):
    logits = np.float32([[0, 1, -np.inf, -2], [1e8, 1e8, 1e8, 1e8]])
    classes = draw("Multinomial", logits, sample_size=COUNT)
    assert classes.dtype == np.int32
    shares = [np.bincount(row, minlength=4) / COUNT for row in classes]
    np.testing.assert_allclose(shares, torch.tensor(logits).softmax(1), atol=LIMIT)
    assert shares[0][2] == 0


@pytest.fixture
def noise(write_onnx):
    return write_onnx("""
    noise (float[n] x, int64 i) => (float[n] a, float[n] b, float[n] c, float y) {
        a = RandomUniformLike(x)  b = RandomUniformLike(x)  c = RandomUniformLike<seed = 3.0>(x)
        y = Gather(x, i)
    }""")


def draws_of(model, sizes=(8, 8, 5, 8)):
    """A row for each node."""
    return np.hstack([model(np.zeros(size, np.float32), np.int64(0))[:3] for size in sizes])


@pytest.mark.parametrize("mode", ["serial", "threads", "graph"])
def test_each_run_draws_anew_and_a_seed_repeats_them_all(noise, device, mode):
    model = braid.compile(noise, device=device, mode=mode, seed=1)
    first = draws_of(model)
    assert np.unique(first).size == first.size
    np.testing.assert_equal(draws_of(braid.compile(noise, device="cpu", seed=1)), first)
    model.reset()
    np.testing.assert_equal(draws_of(model), first)


@pytest.mark.parametrize("seeds", [(1, 2), (None, None)])
def test_only_a_node_with_its_own_seed_repeats_in_other_models(noise, seeds):
    one, other = (draws_of(braid.compile(noise, seed=seed)) for seed in seeds)
    assert (one == other).all(1).tolist() == [False, False, True]


def test_a_failed_call_needs_no_reset(noise, device):
    model = braid.compile(noise, device=device, seed=1)
    first = draws_of(model)
    with pytest.raises(braid.RunError, match="index 8"):
        model(np.zeros(8, np.float32), np.int64(8))
    assert np.intersect1d(draws_of(model), first).size == 0


def test_each_turn_of_a_loop_draws_anew(write_onnx, device):
    path = write_onnx("""g (int64 turns) => (float[2] total) {
        start = Constant<value = float[2] {0, 0}>()
        total = Loop<body = turn (int64 i, bool go, float[2] sum) => (bool go, float[2] more) {
            drawn = RandomUniform<shape = [2], seed = 1.0>()  more = Add(sum, drawn)
        }>(turns, "", start)
    }""")
    model = braid.compile(path, device=device)
    singly = sum(model(np.int64(1)) for _ in range(40))
    model.reset()
    np.testing.assert_allclose(model(np.int64(40)), singly, rtol=1e-6)
    assert (abs(singly - 20) < 8).all()


def test_all_stages_see_one_draw(write_onnx, device):
    path = write_onnx("""g (float limit) => (float[64] drawn, float[1, n] kept) {
        drawn = RandomUniform<shape = [64]>()
        is_kept = Less(drawn, limit)  places = NonZero(is_kept)  kept = Gather(drawn, places)
    }""")
    model = braid.compile(path, device=device, seed=0)
    calls = [model(np.float32(0.5)) for _ in range(3)]
    for drawn, kept in calls:
        np.testing.assert_equal(kept[0], drawn[drawn < 0.5])
    assert np.unique([drawn for drawn, _ in calls]).size == 3 * 64
    model.reset()
    np.testing.assert_equal(model(np.float32(0.5)), calls[0])
