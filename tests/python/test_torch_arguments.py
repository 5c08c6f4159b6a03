"""What a module can tell of its arguments apart from their values, and of how they are passed."""

import enum
import functools
import math

import numpy as np
import pytest
import torch
from modules import Net, backend, either_route, falls_back, snapshot
from torch import nn
from torch.testing import assert_close

import braid

pytestmark = pytest.mark.usefixtures("fresh_torch")


class Level(enum.Enum):
    LOW = 1
    HIGH = 2


def check_each(route, step, *values):
    module, x = Net(step), torch.arange(1.0, 5)
    fast = route(module, x, values[0])
    for value in values:
        assert_close(fast(x, value), module(x, value), equal_nan=True)


@either_route
def test_a_zero_keeps_its_sign(route):
    check_each(route, lambda _, x, z: 1 / (x * z), 0.0, -0.0, 0.0, math.nan)
    check_each(route, lambda _, x, pair: 1 / (x * pair[0]), (-0.0, 1), (0.0, 1))


@pytest.mark.parametrize(
    ("step", "values"),
    [
        (lambda _, x, k: x * k, (np.float64(2), np.float64(3))),
        (lambda _, x, dtype: x.to(dtype) + 1, (torch.float16, torch.int32)),
        (lambda _, x, level: x * level.value, Level.__members__.values()),
        (lambda _, x, size: x.view(size) * size.numel(), (torch.Size([2, 2]), torch.Size([4]))),
        (
            lambda _, x, y: x + isinstance(y, nn.Parameter),
            (torch.ones(1), nn.Parameter(torch.ones(1), False)),
        ),
    ],
    ids=["numpy", "dtype", "enum", "size", "parameter"],
)
def test_other_kinds_of_argument_select_the_plan(step, values):
    check_each(snapshot, step, *values)


def test_a_size_in_the_result_stays_a_size():
    x = torch.ones(2, 3)
    assert snapshot(Net(lambda _, x: (x + 1, x.shape)), x)(x)[1].numel() == 6


@pytest.mark.parametrize(
    ("name", "step"),
    [
        ("scale", lambda _, x: x * getattr(x, "scale", 2)),
        ("grad", lambda _, x: x + 1 if x.grad is None else x - x.grad),
    ],
)
def test_an_attribute_of_an_argument_is_seen(name, step):
    module, x = Net(step), torch.ones(3)
    fast = snapshot(module, x)
    assert_close(fast(x), module(x))
    setattr(x, name, torch.full((3,), 5.0))
    with falls_back(f"asks an argument for its {name}"):
        assert_close(fast(x), module(x))


def test_an_attribute_of_a_result_reaches_the_caller():
    def step(_, x):
        y = x + 1
        y.unit = "metres"
        return y

    with falls_back("attribute unit of a result"):
        assert snapshot(Net(step), torch.ones(3))(torch.ones(3)).unit == "metres"


class Scaling(nn.Module):
    def forward(self, x, factor=1):
        return x * factor


class Wrapped(Scaling):
    @functools.wraps(Scaling.forward)
    def forward(self, *args, **kwargs):
        return super().forward(*args, **{"factor": 5, **kwargs})


def hooked():
    module = Scaling()
    module.register_forward_pre_hook(lambda _, a, k: (a, {"factor": 5, **k}), with_kwargs=True)
    return module


@pytest.mark.parametrize("make", [Wrapped, hooked])
def test_wrappers_and_hooks_see_the_keywords_as_given(make):
    module, x = make(), torch.ones(3)
    fast = snapshot(module, x)
    for keywords in ({}, {"factor": 1}, {"factor": 2}):
        assert_close(fast(x, **keywords), module(x, **keywords))


def test_one_plan_is_saved_for_all_spellings(tmp_path):
    module, x = Wrapped(), torch.ones(3)
    fast = snapshot(module, x)
    fast(x=x)
    fast.save(tmp_path / "model.plan")
    assert_close(braid.compile(tmp_path / "model.plan")(x=x), module(x))


def test_keys_that_give_the_same_name_stay_apart():
    module = Net(lambda _, batch: batch["A"] - batch["a"])
    batch = {"A": torch.ones(2), "a": torch.zeros(2)}
    assert_close(snapshot(module, batch)(batch), module(batch))


def test_a_container_that_is_passed_on_is_the_callers_own():
    x = torch.ones(2)
    module = Net(lambda _, batch: (batch, {"rows": batch["rows"], "y": batch["x"] + 1}))
    fast = braid.compile(module, ({"x": x, "rows": [x * 2, 3]},))
    batch = {"x": x * 4, "rows": [x, 3]}
    same, other = fast(batch)
    assert same is batch
    assert other["rows"] is batch["rows"]
    assert other["y"].tolist() == [5, 5]


def test_keys_that_are_equal_but_of_other_types_are_told_apart():
    x = torch.arange(2)
    module = Net(lambda _, table: {key: value * key for key, value in table.items()})
    fast = braid.compile(module, ({1: x},))
    for key in (1, 1.0, True, 1):
        assert repr(fast({key: x})) == repr(module({key: x}))


def test_the_back_end_asks_each_argument_whether_it_is_a_view_or_a_leaf():
    module = Net(lambda _, x: x + (1 if x._base is None else 2) + (4 if x.is_leaf else 8))
    fast, leaf = backend(module), torch.ones(2, requires_grad=True)
    for x in (torch.ones(2), torch.ones(4)[:2], leaf, leaf * 1):
        assert fast(x).tolist() == module(x).tolist()
