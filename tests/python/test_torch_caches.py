"""Functions under `functools.lru_cache`, by both routes."""

import functools
import random
import time
import types
import warnings

import pytest
import torch
from modules import Net, either_route, snapshot
from torch.testing import assert_close

import braid

pytestmark = [
    pytest.mark.usefixtures("fresh_torch"),
    pytest.mark.filterwarnings("ignore:Dynamo does not know how to trace"),
]


def append(cached, x):
    cached().append(None)
    return x * len(cached())


def draw_too(cached, x):
    return x * cached() + torch.rand(2) + random.random()


@either_route
@pytest.mark.parametrize(
    ("make", "use"),
    [
        (lambda: [], append),
        (lambda: torch.zeros(2), lambda cached, x: cached().add_(x) * 2),
        (lambda: torch.rand(2), draw_too),
        (lambda: random.random(), draw_too),
    ],
    ids=["list", "tensor", "torch.rand", "random"],
)
def test_a_cached_result_lasts_from_call_to_call(route, make, use):
    def results(route):
        cached, x = functools.cache(make), torch.ones(2)
        torch.manual_seed(0)
        random.seed(0)
        model = route(Net(lambda _, x: use(cached, x)), x)
        return [model(x) for _ in range(3)]

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", braid.FallbackWarning)
        assert_close(results(route), results(lambda module, _: module))


@either_route
def test_a_cached_result_is_followed_like_a_global(route):
    @functools.cache
    def settings():
        return types.SimpleNamespace(scale=2, start=time.perf_counter_ns() % 1000)

    x = torch.ones(2)
    module = Net(lambda _, x: x * settings().scale + settings().start)
    fast = route(module, x)
    assert_close(fast(x), module(x))
    settings().scale = 3
    assert_close(fast(x), module(x))
    settings.cache_clear()
    assert_close(fast(x), module(x))


class Ramp(torch.nn.Module):
    @functools.lru_cache  # noqa: B019
    def ramp(self, shape, *, dtype):
        return torch.arange(shape[0], dtype=dtype)

    def forward(self, x):
        return (x + 1) * self.ramp((len(x),), dtype=x.dtype)


def test_a_pure_cached_helper_compiles_whole(plans):
    module = Ramp()
    for fast in (
        snapshot(module, torch.ones(2)),
        torch.compile(module, backend="braid", fullgraph=True),
    ):
        for x in map(torch.ones, (2, 3, 4, 2)):
            assert_close(fast(x), module(x))
    assert len(plans) == 6


@either_route
def test_a_cached_function_sees_what_the_call_has_set(route):
    @functools.cache
    def first_length(module):
        return module.length

    def step(self, x):
        self.length = len(x)
        return x * first_length(self)

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", braid.FallbackWarning)
        fast = route(Net(step, length=0), torch.ones(2))
        assert [fast(torch.ones(n))[0] for n in (2, 3)] == [2, 2]
