"""One trace serves many sizes, and each gets eager PyTorch's result."""

import collections
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from modules import Net, falls_back, snapshot
from torch import nn
from torch._dynamo import convert_frame
from torch.testing import assert_close
from torch.utils import _pytree as pytree

import braid

pytestmark = pytest.mark.usefixtures("fresh_torch")


def automatic(module, *_, dynamic=None):
    return torch.no_grad()(torch.compile(module, backend="braid", dynamic=dynamic).__call__)


def dynamic(module, *_):
    return automatic(module, dynamic=True)


either_route = pytest.mark.parametrize("route", [snapshot, automatic])


@pytest.fixture
def traces(monkeypatch):
    """An entry for each time that Dynamo has traced."""
    made, real = [], convert_frame.compile_frame
    monkeypatch.setattr(
        convert_frame, "compile_frame", lambda *a, **k: made.append(1) or real(*a, **k)
    )
    return made


def check_sizes(module, route, calls):
    calls = [call if isinstance(call, tuple) else (call,) for call in calls]
    fast = route(module, *calls[0])
    for inputs in calls * 2:
        with torch.no_grad():
            expected = module(*inputs)
        (ours, structure), (theirs, wanted) = map(pytree.tree_flatten, (fast(*inputs), expected))
        assert structure == wanted
        for a, b in zip(ours, theirs, strict=True):
            assert type(a) is type(b)
            if isinstance(b, torch.Tensor):
                assert_close(a, b, equal_nan=True, atol=2e-5, rtol=1e-5)
                assert not b.numel() or a.squeeze().stride() == b.squeeze().stride()
            else:
                assert a == b
    return fast


def rows(*counts, width=4, device="cpu"):
    return [torch.randn(count, width, device=device) for count in counts]


def test_a_branch_on_either_of_two_sizes_leaves_the_other_guards_in_force():
    def step(_, x):
        count = x.shape[0]
        if (count % 3 == 0) | (count % 4 == 0):
            return x + 1 if count > 10 else x - 1
        return x * 2

    check_sizes(Net(step), snapshot, rows(12, 16, 6, 4, 15, 7))


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(20, 8), nn.Embedding(32, 8)
        self.mix, self.norm = nn.Linear(8, 24), nn.LayerNorm(8)
        self.eval()

    def forward(self, tokens, mask):
        batch, length = tokens.shape
        x = self.words(tokens) + self.places(torch.arange(length, device=tokens.device))
        q, k, v = self.mix(x).view(batch, length, 3, 2, 4).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(q, k, v, mask[:, None, None])
        states = self.norm(x + mixed.transpose(1, 2).flatten(2))
        return {"states": states, "pooled": states.sum(1) / length + states[:, -1]}


def sentences(batch, length, device="cpu"):
    mask = torch.arange(length, device=device).repeat(batch, 1) % 3 < 2
    return torch.randint(20, (batch, length), device=device), mask


@pytest.mark.parametrize("route", [snapshot, automatic, dynamic])
def test_new_sizes_need_no_trace(route, device, traces):
    sizes = (2, 5), (3, 7), (4, 4), (2, 32), (7, 2), (3, 3)
    check_sizes(Encoder().to(device), route, [sentences(*each, device) for each in sizes])
    assert len(traces) == (1 if route is dynamic else 2)


def test_a_modules_floats_are_compiled_in_while_they_stay_the_same(device, plans):
    module = Net(lambda self, x: x * self.scale + 1, scale=0.5)
    fast = check_sizes(module, dynamic, rows(2, 3, device=device))
    assert [len(plan.inputs) for plan in plans] == [1, 1]
    module.scale = 3.0
    assert fast(torch.ones(2, 4, device=device)).unique().tolist() == [4]


def test_the_back_end_takes_a_size_that_is_marked(traces):
    inputs = rows(3, 5, 9)
    torch._dynamo.mark_dynamic(inputs[0], 0)
    check_sizes(nn.Linear(4, 2), automatic, inputs)
    assert len(traces) == 1


@either_route
def test_images_of_any_height_and_width(route, device, traces):
    def step(self, x):
        y = F.max_pool2d(self.conv(x), 2)
        return F.interpolate(y, scale_factor=2.0), y.mean((2, 3)), F.pad(y, (1, 2))

    module = Net(step, conv=nn.Conv2d(3, 4, 3, padding=1)).to(device)
    sizes = (8, 10), (12, 9), (7, 7), (5, 16)
    images = [torch.randn(2, *each, 3, device=device).permute(0, 3, 1, 2) for each in sizes]
    check_sizes(module, route, images)
    assert len(traces) == 2, [*torch._dynamo.utils.guard_failures.values()]


@either_route
def test_an_adaptive_pool_needs_no_trace_for_each_size(route, device, traces):
    net = Net(lambda _, x: (F.adaptive_avg_pool2d(x, (3, 2)), F.adaptive_avg_pool1d(x[0], 3)))
    sizes = (7, 5), (9, 6), (11, 4), (2, 13), (6, 12)
    check_sizes(net, route, [torch.randn(2, 4, *size, device=device) for size in sizes])
    assert len(traces) == 2


def test_a_size_that_a_table_bounds_is_left_open(traces):
    net = Net(lambda self, x: x + self.table[: len(x)], table=nn.Parameter(torch.randn(16, 4)))
    check_sizes(net, snapshot, rows(5, 6, 9, 12))
    assert len(traces) == 2


def test_an_adaptive_pool_of_no_images():
    check_sizes(Net(lambda _, x: F.adaptive_avg_pool2d(x, 3)), snapshot, [torch.ones(0, 2, 4, 5)])


@either_route
def test_branches_on_a_size_and_sizes_of_zero_and_one(route):
    def step(_, x):
        if len(x) > 6:
            return x[2:].sum(0)
        return x.squeeze(0) * 2 if len(x) % 2 else x.mean(0)

    check_sizes(Net(step), route, rows(2, 4, 7, 3, 1, 0, 6, 9, 5))


@either_route
def test_a_size_that_follows_from_others_may_be_zero_or_one(route):
    step = Net(lambda _, x: (x[3:] + 1, x[3:].sum(0), torch.cat([x[4:], x[:1]]).t() * 2))
    check_sizes(step, route, rows(9, 8, 5, 4, 3, 2))


@either_route
def test_sizes_as_numbers_and_as_results(route, device, traces):
    def step(_, x):
        n = x.shape[0]
        computed = x * n**-0.5, x > n / 9, torch.full((2,), n, device=x.device), x[n // 2] + n
        return computed, n, {"more": n * 2 + 1}, n / 4, x.shape, (x + 1).shape

    check_sizes(Net(step), route, rows(2, 3, 4, 9, 6, device=device))
    assert len(traces) == 2


def test_a_size_in_a_text_or_a_key():
    check_sizes(Net(lambda _, x: (x + 1, f"{x.shape[0]} rows")), snapshot, rows(2, 3, 4))
    check_sizes(Net(lambda _, x: {x.shape[0]: x + 1}), snapshot, rows(2, 3, 4))


@either_route
def test_an_input_that_gives_only_its_size_or_is_passed_on(route):
    module = Net(lambda _, x, like, other: (x.repeat(like.shape[0], 1), other))
    check_sizes(module, route, [(*rows(2, n, n + 3),) for n in (2, 3, 5, 4)])


@either_route
def test_views_of_inputs_stay_views(route):
    module = Net(lambda _, x: (x[1:], x.t(), x[-1], (x + 1)[:, :2]))
    fast = check_sizes(module, route, rows(4, 5, 7))
    (x,) = rows(6)
    assert [view._base is x for view in fast(x)] == [True, True, True, False]


@either_route
def test_a_slice_that_is_whole_at_just_one_size(route):
    module = Net(lambda _, x, like: (x + 1)[:, : like.shape[1]])
    widths = (2, 3), (5, 5), (6, 4), (4, 4), (4, 6)
    check_sizes(module, route, [(torch.randn(3, a), torch.randn(1, b)) for a, b in widths])


@either_route
def test_slices_of_one_buffer_and_other_strides(route):
    (x,) = rows(3, width=16)
    calls = [x, x[:, :5], x[:, :9], x[:, 2:6], x[:, :6].contiguous(), x[:, ::2], x.t()[:3]]
    check_sizes(Net(lambda _, x: x.exp() + x.sum(1, keepdim=True)), route, calls)


@either_route
def test_pytorchs_work_between_the_parts_gets_the_sizes(route, traces):
    def step(_, x):
        y = x.relu().nonzero_static(size=len(x) // 2 + 1).sum(0)[:1]
        return y.expand(len(x), -1) + x

    with falls_back("nonzero_static") as warnings:
        check_sizes(Net(step), route, rows(3, 4, 8, 5))
    assert len(warnings) <= len(traces) == 2


@either_route
def test_a_size_that_a_rule_refuses_is_left_to_pytorch(route):
    module = Net(lambda _, x: x.sum() + torch.full((2,), len(x), dtype=torch.int8))
    fast = check_sizes(module, route, rows(2, 3, 127))
    with falls_back("cannot hold 200"), pytest.raises(RuntimeError, match="overflow"):
        fast(*rows(200))
    (x,) = rows(5)
    assert_close(fast(x), module(x))


@either_route
def test_a_write_that_overlaps_its_source_at_some_sizes(route):
    def step(_, x):
        y = x + 1
        y[5:] += y[:-5]
        return y

    fast = check_sizes(Net(step), route, [torch.randn(n) for n in (7, 8, 9, 10)])
    with falls_back("overlap"), pytest.raises(RuntimeError, match="single memory location"):
        fast(torch.ones(13))


def test_the_back_end_updates_an_input_of_any_size():
    fast = automatic(lambda x: x.mul_(len(x)).sum(0))
    for x in rows(2, 3, 5):
        expected = x * len(x)
        assert_close((fast(x), x), (expected.sum(0), expected))


def test_a_wrong_size_raises_and_leaves_the_rest_open(traces):
    fast = check_sizes(nn.Linear(4, 2), snapshot, rows(2))
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        fast(torch.ones(3, 5))
    traces.clear()
    for x in rows(3, 4, 5):
        fast(x)
    assert len(traces) == 1


def test_a_module_that_needs_fixed_sizes_is_traced_for_each():
    check_sizes(Net(lambda self, x: self.cell(x)[0], cell=nn.GRU(4, 3)), snapshot, rows(2, 3, 4))


@either_route
def test_a_thread_that_compiles_a_size_holds_up_no_other(route, monkeypatch):
    module, (slow, *others) = nn.Linear(4, 2).requires_grad_(False), rows(9, 2, 3, 4, 5)
    fast = check_sizes(module, route, others[:2])
    has_begun, may_end, real = threading.Event(), threading.Event(), braid._core.gemm

    def gemm(a, *rest):
        if a.shape[0] == len(slow):
            has_begun.set()
            assert may_end.wait(60)
        return real(a, *rest)

    monkeypatch.setattr(braid._core, "gemm", gemm)
    with ThreadPoolExecutor(1) as pool:
        compiling = pool.submit(fast, slow)
        assert has_begun.wait(60)
        for x in others:
            assert_close(fast(x), module(x))
        may_end.set()
        assert_close(compiling.result(), module(slow))


@either_route
def test_threads_share_a_module_whose_sizes_vary(route):
    module = nn.Linear(4, 2).requires_grad_(False)
    fast, inputs = route(module, torch.ones(2, 4)), rows(*range(2, 14)) * 4
    with ThreadPoolExecutor(4) as pool:
        assert_close([*pool.map(fast, inputs)], [*map(module, inputs)])


def test_a_range_is_prepared_listed_and_saved(device, models, traces, tmp_path):
    module = Encoder().to(device).requires_grad_(False)
    fast = snapshot(module, *sentences(2, 5, device), dims={"tokens:1": range(1, 9)})
    assert fast.inputs[0] == ("tokens", "int64", (2, "tokens:1"))
    assert fast.inputs[1][:2] == ("mask", "bool")
    assert fast.outputs == [
        ("states", "float32", (2, "tokens:1", 8)),
        ("pooled", "float32", (2, 8)),
    ]
    before = len(traces), next(iter(models.living)).plans_compiled
    calls = [sentences(2, length, device) for length in range(1, 9)]
    assert_close([fast(*x) for x in calls], [module(*x) for x in calls])
    assert (len(traces), next(iter(models.living)).plans_compiled) == before

    fast.save(tmp_path / "encoder.plan")
    again = braid.compile(tmp_path / "encoder.plan", device=device)
    assert_close([again(*x)._asdict() for x in calls], [module(*x) for x in calls])
    with pytest.raises(braid.InputError, match="9"):
        again(*sentences(2, 9, device))


def test_ranges_of_several_axes_and_a_size_that_stays(plans):
    module = Net(lambda _, x, y: x.sum(0) + y.sum())
    dims = {"inputs_0:0": range(2, 4), "inputs_0:1": range(3, 6), "inputs_1:0": 2}
    fast = snapshot(module, torch.ones(2, 3), torch.ones(2), dims=dims)
    assert len(plans) == 6
    assert fast(torch.ones(3, 5), torch.ones(2)).tolist() == [5] * 5
    assert len(plans) == 6


def test_a_range_that_the_module_lacks_or_refuses_is_an_error():
    with pytest.raises(braid.InputError, match="no size named 'batch', only input:0, input:1"):
        snapshot(nn.Linear(4, 2), torch.ones(2, 4), dims={"batch": range(1, 3)})
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        snapshot(nn.Linear(4, 2), torch.ones(2, 4), dims={"input:1": range(3, 5)})


def test_an_output_is_listed_as_open_after_a_call_that_made_it_one():
    fast = check_sizes(Net(lambda _, x: x[2:] * 2), snapshot, rows(6, 8, 3))
    assert isinstance(fast.outputs[0].shape[0], str)


def test_outputs_are_named_after_their_fields(tmp_path):
    pair = collections.namedtuple("Pair", "low high")
    fast = snapshot(Net(lambda _, x: pair(x - 1, torch.cat([x, x]))), torch.ones(2))
    assert [(port.name, port.shape) for port in fast.outputs] == [("low", (2,)), ("high", (4,))]
    fast(torch.ones(3))
    assert [port.shape for port in fast.outputs] == [("inputs_0:0",), ("2*inputs_0:0",)]
    fast.save(tmp_path / "pair.plan")
    assert braid.compile(tmp_path / "pair.plan", device="cpu").outputs == fast.outputs
