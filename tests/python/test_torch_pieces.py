"""Calls that look alike are traced once, and calls that do not are kept apart."""

import pytest
import torch
import transformers
from modules import Net, check_calls, either_route
from torch import nn

import braid
from braid._torch import pieces

pytestmark = pytest.mark.usefixtures("fresh_torch")


@pytest.fixture
def traced(monkeypatch):
    """The calls that have been traced, and then None if their graph was completed."""
    calls, trace, finish = [], pieces.Pieces.trace, pieces.Pieces.finish
    monkeypatch.setattr(pieces.Pieces, "trace", lambda *a: calls.append(a[1]) or trace(*a))
    monkeypatch.setattr(pieces.Pieces, "finish", lambda *a: calls.append(None) or finish(*a))
    return calls


@either_route
def test_alike_layers_are_traced_once_and_keep_their_own_weights(route, traced):
    layers = (each for _ in range(8) for each in (nn.Linear(4, 4), nn.Tanh()))
    check_calls(nn.Sequential(*layers).eval(), torch.randn(3, 4), route=route)
    assert traced.count(nn.functional.linear) == 1
    assert traced[-1] is None


@either_route
def test_calls_that_differ_in_a_detail_get_their_own_nodes(route, traced):
    def step(_, x, y, i):
        return [
            *(1 / (x * 0.0), 1 / (x * -0.0), i + 1, i + 1.0, (i > 0) + True, (i > 0) + 1),
            *(x - x, x - y, y - x, x.reshape(-1), x.T.reshape(-1), x[1:] * 2, x[:-1] * 2),
            *(x + torch.tensor([1.0, 2, 3]), x + torch.tensor([4.0, 5, 6])),
        ]

    check_calls(Net(step), *torch.randn(2, 3, 3), torch.arange(3), route=route)
    assert traced[-1] is None


@either_route
def test_a_write_is_seen_through_every_view(route):
    def step(_, x):
        y = x + 1
        row = y[0]
        y.mul_(2)
        return row + 1, y[0] + 1

    check_calls(Net(step), torch.randn(2, 3), route=route)


def test_a_generators_tracing_does_not_grow_with_its_layers(traced):
    def count(layers):
        sizes = {"vocab_size": 32, "hidden_size": 16, "intermediate_size": 16}
        config = transformers.LlamaConfig(num_hidden_layers=layers, num_attention_heads=2, **sizes)
        traced.clear()
        braid.Generator(transformers.LlamaForCausalLM(config), device="cpu")
        assert traced[-1] is None
        return len(traced)

    assert count(2) == count(5)
