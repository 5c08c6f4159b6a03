"""Modules that change more than their result, or read more than their weights and arguments."""

import collections
import contextlib
import functools
import itertools
import os
import random
import time
import types

import numpy as np
import pytest
import torch
from modules import Net, backend, check_calls, falls_back, snapshot
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

import braid

pytestmark = pytest.mark.usefixtures("fresh_torch")

SCALE = 2.0
CALLS = 0


class Clock:
    ticks = 0


def assign_to_data(self, x):
    self.held.data = self.held + x
    return self.held * 2


def add_to_data(self, x):
    self.held.data += x
    return self.held * 2


def write_through_data(self, x):
    self.held.data[1:].add_(x[1:])
    return self.held * 2


def tick(self, x):
    self.held.ticks += 1
    return x * self.held.ticks


def count_in_a_dict(self, x):
    self.held["calls"] = self.held.get("calls", 0) + 1
    return x * self.held["calls"]


def count_in_vars(self, x):
    vars(self)["calls"] = vars(self).get("calls", 0) + 1
    return x * self.calls


def delay(self, x):
    last, self.held = self.held, x * 2
    return last


def delay_a_number(self, x):
    last, self.held = self.held, 7
    return x + 1, last


def keep_a_window(self, x):
    self.held.append(x)
    return sum(self.held)


def step_an_array(self, x):
    self.held += 1
    return x * torch.from_numpy(self.held)


@pytest.mark.parametrize(
    ("step", "make"),
    [
        (assign_to_data, lambda: nn.Buffer(torch.zeros(3))),
        (add_to_data, lambda: nn.Parameter(torch.zeros(3))),
        (write_through_data, lambda: torch.zeros(3)),
        (tick, Clock),
        (tick, lambda: types.SimpleNamespace(ticks=0)),
        (count_in_a_dict, dict),
        (count_in_vars, int),
        (delay, lambda: torch.zeros(3)),
        (delay_a_number, int),
        (keep_a_window, lambda: collections.deque(maxlen=2)),
        (step_an_array, lambda: np.zeros(3, np.float32)),
        (lambda self, x: x * next(self.held), itertools.count),
        (lambda self, x: x * next(self.held), lambda: iter([1, 2, 3])),
        (lambda self, x: x * next(self.held), lambda: iter(range(5))),
        (lambda self, x: x * self.held.pop(), lambda: [1, 2, 3]),
        (lambda self, x: x * self.held.random(), lambda: random.Random(1)),
        (lambda self, x: x * self.held.random(), lambda: np.random.default_rng(1)),
        (lambda self, x: torch.rand(3, generator=self.held), torch.Generator),
        (lambda self, x: self.held(torch.stack([x, -x])), lambda: nn.BatchNorm1d(3)),
    ],
)
def test_state_carries_over_to_the_next_call(step, make):
    with falls_back("stays in PyTorch"):
        check_calls(Net(step, held=make()).train(), torch.ones(3))


def test_a_key_value_cache_held_by_the_module_grows():
    from transformers import DynamicCache

    def step(self, x):
        keys, values = self.cache.update(x, x * 2, 0)
        return functional.scaled_dot_product_attention(x, keys, values), keys.sum(2)

    with falls_back("keeps state in cache"):
        check_calls(Net(step, cache=DynamicCache()), torch.randn(1, 2, 1, 4))


def mask_through_data(self, x):
    self.layer.weight.data *= self.mask
    return self.layer(x)


def test_the_back_end_masks_a_weight_through_data(device):
    module = Net(mask_through_data, layer=nn.Linear(3, 3), mask=nn.Buffer(torch.eye(3)))
    check_calls(module.to(device), torch.randn(2, 3, device=device), route=backend)
    assert module.layer.weight.count_nonzero() == 3


@pytest.mark.parametrize("freeze", [False, True])
@pytest.mark.parametrize("step", [add_to_data, write_through_data])
def test_the_back_end_follows_writes_to_data(device, step, freeze):
    module = Net(step, held=nn.Buffer(torch.zeros(3))).to(device)
    route = functools.partial(backend, freeze=freeze)
    check_calls(module, torch.ones(3, device=device), route=route)
    assert module.held[-1] == 3


def test_the_back_end_leaves_an_assignment_to_data_to_pytorch():
    with falls_back("other memory"):
        check_calls(
            Net(assign_to_data, held=nn.Buffer(torch.zeros(3))), torch.ones(3), route=backend
        )


def test_what_one_kind_of_call_stores_another_finds():
    def step(self, x, stores):
        if stores:
            self.memory = x * 2
        return x + self.memory

    x = torch.ones(2)
    fast = snapshot(Net(step, memory=torch.zeros(2)), x, True)
    fast(x, True), fast(x.add_(1), True)
    with falls_back("keeps state in memory"):
        assert fast(x.zero_(), False).tolist() == [4, 4]
    assert [fast(x + 1, stores).tolist() for stores in (True, False)] == [[3, 3]] * 2


def test_a_call_that_changes_a_buffer_outdates_the_other_plans():
    def step(self, x, learns):
        return x + (self.total.add_(x) if learns else self.total)

    x = torch.ones(2)
    fast = snapshot(Net(step, total=nn.Buffer(torch.zeros(2))), x, False)
    with falls_back("changes its buffers"):
        assert [fast(x, learns)[0] for learns in (False, True, False)] == [1, 2, 2]


@pytest.mark.parametrize(
    ("draw", "seed"), [(random.random, random.seed), (np.random.rand, np.random.seed)]
)
def test_random_numbers_are_drawn_in_every_call_and_not_before(draw, seed):
    module, x = Net(lambda _, x: x + draw()), torch.zeros(2)
    seed(1)
    expected = [module(x) for _ in range(3)]
    seed(1)
    with falls_back("stays in PyTorch"):
        fast = snapshot(module, x)
    assert_close([fast(x) for _ in range(3)], expected)


def test_pytorchs_random_numbers_come_in_order(device):
    module, x = Net(lambda _, x: x * torch.rand_like(x) + torch.randn_like(x)), torch.ones(4)
    with falls_back("Part of the module"):
        fast = snapshot(module, x.to(device))
    results = []
    for function in (fast, module):
        torch.manual_seed(1)
        results.append([function(x.to(device)) for _ in range(2)])
    assert_close(*results)


def test_unused_random_numbers_are_drawn_only_beside_used_ones():
    check_calls(Net(lambda _, x: (torch.rand([]), x + 1)[1]), torch.ones(2))
    module, results = Net(lambda _, x: (torch.rand([]), x + torch.rand(2))[1]), []
    with falls_back("Part of the module"):
        fast = snapshot(module, torch.ones(2))
    for function in (fast, module):
        torch.manual_seed(1)
        results.append(function(torch.ones(2)))
    assert_close(*results)


def test_a_custom_operator_with_no_result_runs_in_every_call():
    seen = []

    @torch.library.custom_op("braid_tests::note", mutates_args=())
    def note(x: torch.Tensor) -> None:
        seen.append(x.tolist())

    note.register_fake(lambda x: None)
    with falls_back("note"):
        fast = snapshot(Net(lambda _, x: (note(x * 2), x + 1)[1]), torch.zeros(1))
    fast(torch.ones(1))
    assert seen == [[2]]


def test_the_time_is_read_in_every_call():
    x = torch.zeros((), dtype=torch.float64)
    with falls_back("stays in PyTorch"):
        fast = snapshot(Net(lambda _, x: x + time.perf_counter()), x)
    assert time.perf_counter() <= fast(x)


def test_a_print_happens_in_every_call_and_not_before(capsys):
    with falls_back("stays in PyTorch"):
        fast = snapshot(Net(lambda _, x: print("called") or x + 1), torch.ones(2))
    fast(torch.ones(2)), fast(torch.ones(2))
    assert capsys.readouterr().out == "called\n" * 2


def test_writes_to_globals_closures_and_classes_reach_the_caller():
    class Shared:
        calls = 0
        is_used = True

    calls, total, start = 0, torch.zeros(()), CALLS

    def count_globally(_, x):
        global CALLS
        CALLS += 1

    def count_in_a_cell(_, x):
        nonlocal calls
        calls += 1

    def count_in_a_class(_, x):
        Shared.calls += 1

    def count_in_a_tensor(_, x):
        total.add_(1)

    x = torch.ones(2)
    for step in (count_globally, count_in_a_cell, count_in_a_class, count_in_a_tensor):
        with falls_back("stays in PyTorch"):
            fast = snapshot(Net(step), x)
        fast(x), fast(x)
    assert (CALLS - start, calls, Shared.calls, total) == (2, 2, 2, 2)


def test_a_write_that_changes_nothing_at_first_is_made_once_it_would():
    flags, x = Clock(), torch.ones(2)
    flags.is_used = True

    def step(_, x):
        flags.is_used = True
        return x + 1

    fast = snapshot(Net(step), x)
    flags.is_used = False
    with falls_back("is_used"):
        fast(x)
    assert flags.is_used


def test_writes_to_arguments_reach_the_caller():
    def double(_, batch):
        batch["doubled"] = batch["x"] * 2
        return batch["x"] + 1

    def append(_, x, features):
        features.append(x * 2)
        return x + 1

    def advance(_, x, clock):
        clock.ticks += 1
        return x + 1

    x = torch.ones(3)
    batch, features, clock = {"x": x}, [], Clock()
    for step, arguments in ((double, [batch]), (append, [x, features]), (advance, [x, clock])):
        with falls_back("arguments|Clock"):
            snapshot(Net(step), *arguments)(*arguments)
    assert_close((batch, features, clock.ticks), ({"x": x, "doubled": x * 2}, [x * 2], 1))


class Recorder(list):
    def __call__(self, module, inputs, result):
        self.append(result)


@pytest.mark.parametrize(
    "hook_for",
    [
        lambda seen: lambda _, inputs, result: seen.append(result),
        lambda seen: seen,
        lambda seen: seen.__call__,
        lambda seen: functools.partial(Recorder.__call__, seen),
    ],
    ids=["closure", "object", "method", "partial"],
)
def test_a_forward_hook_runs_in_every_call(hook_for):
    module, x, seen = nn.Sequential(nn.Linear(3, 3), nn.ReLU()), torch.randn(2, 3), Recorder()
    expected = module[0](x)
    module[0].register_forward_hook(hook_for(seen))
    with falls_back("stays in PyTorch"):
        fast = snapshot(module, x)
    fast(x), fast(x)
    assert_close(list(seen), [expected, expected])


def test_a_hook_that_only_computes_is_compiled(device):
    module = nn.Linear(3, 3).to(device)
    module.register_forward_pre_hook(lambda _, inputs: inputs[0] * 2)
    module.register_forward_hook(lambda _, inputs, result: result.tanh())
    check_calls(module, torch.randn(2, 3, device=device))


def test_a_hook_for_all_modules_runs_while_it_is_registered():
    x, seen = torch.ones(3), []
    fast = snapshot(nn.Linear(3, 3), x)
    fast(x)
    hook = nn.modules.module.register_module_forward_hook(lambda *_: seen.append(1))
    with hook, falls_back("changes"):
        fast(x)
    fast(x)
    assert seen == [1]


def test_a_closure_over_the_module_has_the_snapshot():
    class Extractor(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer, self.found = nn.Linear(3, 3), None
            self.layer.register_forward_hook(lambda _, inputs, y: setattr(self, "found", y))

        def forward(self, x):
            return self.layer(x).relu() + self.found

    module, x = Extractor(), torch.randn(3)
    fast = snapshot(module, torch.zeros(3))
    assert_close(fast(x), module(x))


def test_values_outside_the_module_are_followed(device, monkeypatch):
    class Settings:
        power = 1

    shift, act, options, sizes, clock = 1, torch.relu, {"gain": 1.0}, [1], Clock()

    def step(self, x):
        y = act(x * SCALE + shift) * options.get("gain") * options.get("more", 1) + sum(sizes)
        return y**self.settings.power + clock.ticks + int(os.environ.get("BRAID_TEST_SHIFT", "0"))

    module, x = Net(step, settings=Settings()), torch.randn(4, device=device)
    fast = snapshot(module, x)
    for change in (
        lambda: monkeypatch.setitem(globals(), "SCALE", 3.0),
        lambda: options.update(gain=2.0),
        lambda: options.update(more=2),
        lambda: sizes.append(2),
        lambda: setattr(Settings, "power", 2),
        lambda: setattr(clock, "ticks", 3),
        lambda: monkeypatch.setenv("BRAID_TEST_SHIFT", "5"),
    ):
        fast(x)
        change()
        assert_close(fast(x), module(x))
    shift = 2
    assert_close(fast(x), module(x))
    act = torch.tanh
    assert_close(fast(x), module(x))


def test_constants_of_classes_and_the_environment_are_followed(monkeypatch):
    class Base(nn.Module):
        gain = 1

    class Derived(Base):
        def forward(self, x):
            return x * self.gain + Clock.ticks + int(os.getenv("BRAID_TEST_SHIFT", "0"))

    x = torch.ones(())
    fast = snapshot(Derived(), x)
    Derived.gain = 2
    assert fast(x) == 2
    monkeypatch.setattr(Clock, "ticks", 3)
    assert fast(x) == 5
    monkeypatch.setenv("BRAID_TEST_SHIFT", "4")
    assert fast(x) == 9


def test_numbers_from_numpy_and_from_weights_are_compiled_in(device):
    def step(self, x):
        side = int(np.sqrt(np.prod(x.shape[1:])))
        return x.view(-1, side, self.side) * self.gain.item()

    module = Net(step, side=np.int64(2), gain=nn.Buffer(torch.tensor(3.0))).to(device)
    check_calls(module, torch.randn(3, 4, device=device))


def test_a_number_in_the_result_is_that_of_each_call():
    with falls_back("depends on data"):
        fast = snapshot(Net(lambda _, x: (x + 1, x.sum().item())), torch.zeros(2))
    assert fast(torch.ones(2))[1] == 2


def test_tensors_outside_the_module_are_read_in_every_call(tmp_path):
    table, array, x = torch.ones(3), np.ones(3, np.float32), torch.randn(3)
    module = Net(lambda _, x: (x * table + torch.from_numpy(array), table))
    fast = snapshot(module, x)
    table.data.add_(1)
    array += 1
    assert_close(fast(x), module(x))
    table = torch.zeros(3)
    assert_close(fast(x), module(x))
    table = torch.ones(2, 3)
    assert_close(fast(x), module(x))
    fast.save(tmp_path / "now.plan")
    assert_close(braid.compile(tmp_path / "now.plan", device="cpu")(x), module(x))


def test_a_value_that_keeps_changing_stops_being_compiled_in():
    x, steps = torch.zeros(()), 0
    fast = snapshot(Net(lambda _, x: x + steps), x)
    with falls_back("keep changing"):
        for steps in range(20):
            assert fast(x) == steps


def test_what_only_looks_like_a_side_effect_is_compiled(device):
    flags = Clock()
    flags.is_busy = False

    @contextlib.contextmanager
    def busy():
        flags.is_busy = True
        yield
        flags.is_busy = False

    def step(self, x):
        with busy():
            self.parts = []
            self.parts.append(x / np.sqrt(x.shape[-1]))
            self.parts[0].data.add_(1)
        return self.parts[0] * 2

    check_calls(Net(step), torch.randn(4, device=device))


def test_a_model_of_transformers_is_compiled_whole(device):
    from transformers import LlamaConfig, LlamaModel

    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = LlamaConfig(vocab_size=9, num_hidden_layers=1, use_cache=False, **sizes)
    module, tokens = LlamaModel(config).eval().to(device), torch.randint(9, (2, 5), device=device)
    result, expected = braid.compile(module, {"input_ids": tokens})(tokens), module(tokens)
    assert type(result) is type(expected)
    assert_close(result, expected)
