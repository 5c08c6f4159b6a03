"""`braid.compile(module)` on modules that hold more than weights. A fallback is an error here."""

import collections
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from modules import Net, backend, check_calls, falls_back
from torch import nn
from torch.nn.utils import prune
from torch.testing import assert_close

import braid


class Holder(nn.Module):
    def __init__(self, step, held):
        super().__init__()
        self.step, self.held = step, held

    def forward(self, x):
        return self.step(self, x)


def add_up(module, x):
    module.held = module.held + x
    return module.held


def count(module, x):
    module.held += 1
    return x * module.held


def subtract_last(module, x):
    last, module.held = module.held, x
    return x if last is None else x - last


def append(module, x):
    module.held.append(x)
    return torch.stack(module.held).sum(0)


def start_late(module, x):
    module.late = module.late + x if hasattr(module, "late") else x
    return module.late


def keep_for_a_look(module, x):
    module.held = x * 2
    return module.held + 1


@pytest.mark.parametrize(
    ("step", "held"),
    [(add_up, torch.zeros(2)), (count, 0), (subtract_last, None), (append, []), (start_late, 0)],
)
def test_state_in_a_plain_attribute_stays_in_pytorch(step, held):
    model = nn.Sequential(nn.Tanh(), Holder(step, held))
    with pytest.warns(braid.FallbackWarning, match=r"keeps state in 1\.(held|late)"):
        fast = braid.compile(model, torch.zeros(2))
    for x in (torch.ones(2), torch.ones(2) * 2, torch.ones(2)):
        assert_close(fast(x), model(x))


@pytest.mark.filterwarnings("ignore:.*weight_norm")
@pytest.mark.parametrize(
    "make",
    [
        lambda: Holder(keep_for_a_look, None),
        lambda: nn.utils.weight_norm(nn.Linear(3, 4)),
        lambda: nn.utils.parametrizations.weight_norm(nn.Linear(3, 4)),
        lambda: prune.l1_unstructured(nn.Linear(3, 4), "weight", 0.5),
        lambda: nn.LSTM(3, 4),
    ],
)
def test_an_attribute_that_each_call_sets_anew_is_no_state(make):
    model = make().eval()
    fast = braid.compile(model, torch.ones(2, 3))
    for x in (torch.randn(2, 3), torch.randn(5, 3)):
        assert_close(fast(x), model(x))


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_torchscript_stays_in_pytorch():
    model, x = torch.jit.trace(nn.Linear(3, 4), torch.ones(2, 3)), torch.randn(2, 3)
    with pytest.warns(braid.FallbackWarning, match="export"):
        assert_close(braid.compile(model, x)(x), model(x))


def test_a_module_that_cannot_be_copied_is_sent_to_the_back_end():
    with pytest.raises(braid.InputError, match='cannot be copied.*backend="braid"'):
        braid.compile(Holder(keep_for_a_look, threading.Lock()), torch.ones(2))


def test_threads_take_turns_to_trace():
    models = [nn.Sequential(*(nn.Linear(4, 4) for _ in range(5))) for _ in range(3)]
    snapshots, x = [braid.compile(model, torch.ones(1, 4)) for model in models], torch.randn(3, 4)
    with ThreadPoolExecutor(len(models)) as pool:
        results = list(pool.map(lambda snapshot: snapshot(x), snapshots))
    assert_close(results, [model(x) for model in models])
    assert not torch.compiler.is_exporting()


def test_methods_of_the_users_classes_are_followed():
    class Layer(nn.Module):
        scale = property(lambda _: 2)

        def forward(self, x):
            return x * self.scale

    module, x = nn.Sequential(Layer()), torch.ones(3)
    fast = braid.compile(module, x)
    Layer.scale = property(lambda _: 3)
    assert fast(x).tolist() == [3, 3, 3]
    Layer.forward = lambda _, x: -x
    assert fast(x).tolist() == [-1, -1, -1]


def test_one_hook_for_all_modules_can_replace_another():
    x = torch.ones(1)
    fast = braid.compile(nn.ReLU(), x)
    for factor in (2, 3):
        with nn.modules.module.register_module_forward_hook(lambda m, i, y, k=factor: y * k):
            assert fast(x) == factor


def test_a_lazy_module_is_completed_in_the_snapshot():
    x = torch.ones(4, 3)
    with torch.no_grad():
        assert braid.compile(nn.LazyLinear(2), x)(x).shape == (4, 2)


def remember(self, x):
    self.state.append(x)
    return sum(self.state)


@pytest.mark.parametrize(
    ("step", "state"),
    [
        (remember, collections.deque(maxlen=2)),
        (lambda self, x: x + self.state.random(), random.Random(0)),
    ],
    ids=["deque", "Random"],
)
def test_the_back_end_leaves_state_that_dynamo_gets_wrong_to_pytorch(fresh_torch, step, state):
    with falls_back("keeps state"):
        check_calls(Net(step, state=state), torch.ones(2), route=backend, calls=4)


def test_state_in_a_default_argument_carries_over():
    def step(_, x, calls=[]):  # noqa: B006
        calls.append(None)
        return x * len(calls)

    with falls_back("changes"):
        fast = braid.compile(Net(step), torch.ones(1))
    assert [fast(torch.ones(1)).item() for _ in range(3)] == [1, 2, 3]


def test_a_call_that_raises_outdates_the_plans_only_if_it_changes_the_module(plans):
    def step(self, x):
        if x.dim() > 1:
            self.errors += 1
            raise ValueError("too many axes")
        return self.layer(x) * 0 + self.errors

    x = torch.ones(3)
    fast = braid.compile(Net(step, layer=nn.Linear(3, 1), errors=0), x)
    with pytest.raises(RuntimeError, match="shapes"):
        fast(torch.ones(2))
    assert (fast(x), len(plans)) == (0, 1)
    with pytest.raises(ValueError, match="axes"):
        fast(x[None])
    assert fast(x) == 1


def test_the_back_end_follows_a_counter_that_is_added_to_a_weight(fresh_torch):
    def step(self, x):
        self.weight.calls = getattr(self.weight, "calls", 0) + 1
        return x * self.weight.calls

    check_calls(Net(step, weight=nn.Buffer(torch.ones(1))), torch.ones(2), route=backend, calls=4)
