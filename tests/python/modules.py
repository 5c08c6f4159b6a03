"""Small PyTorch modules, and the two routes that compile them."""

import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import braid


class Net(nn.Module):
    """Its `forward` is `step(self, *inputs)`, and the keywords become its attributes."""

    def __init__(self, step, **attributes):
        super().__init__()
        self.step = step
        for name, value in attributes.items():
            setattr(self, name, value)
        self.eval()

    def forward(self, *inputs):
        return self.step(self, *inputs)


def snapshot(module, *inputs, **settings):
    return braid.compile(module, inputs, **settings)


def backend(module, *_, **settings):
    compiled = torch.compile(module, backend="braid", dynamic=False, options=settings or None)
    return torch.no_grad()(compiled.__call__)


def frozen_backend(module, *_, **settings):
    """It leaves a size open once that has changed, as Dynamo does by default."""
    compiled = torch.compile(module, backend="braid", options={"freeze": True, **settings})
    return torch.no_grad()(compiled.__call__)


either_route = pytest.mark.parametrize("route", [snapshot, backend])


def falls_back(why):
    return pytest.warns(braid.FallbackWarning, match=why)


def check_calls(module, *inputs, route=snapshot, calls=3, **tolerances):
    twin, fast = copy.deepcopy(module), route(module, *inputs)
    for _ in range(calls):
        with torch.no_grad():
            expected = twin(*inputs)
        assert_close(fast(*inputs), expected, equal_nan=True, **tolerances)
