"""The back end updates buffers and inputs where they lie."""

import copy

import pytest
import torch
from modules import Net, backend, falls_back, frozen_backend
from torch import nn
from torch.testing import assert_close

import braid

pytestmark = pytest.mark.usefixtures("fresh_torch")


def check_updates(module, *inputs, route=backend):
    """Of three calls: the results, the inputs and the buffers."""
    twin, twin_inputs, fast = copy.deepcopy(module), copy.deepcopy(inputs), route(module)
    for _ in range(3):
        with torch.no_grad():
            expected = twin(*twin_inputs)
        assert_close(fast(*inputs), expected)
        assert_close((inputs, module.state_dict()), (twin_inputs, twin.state_dict()))
    return fast


def count_updated(plans):
    return [sum(port.is_mutable for port in plan.inputs) for plan in plans]


def by_index(self, x, at):
    self.cache[:, at] = x
    return self.cache.sum(1)


def by_index_copy(self, x, at):
    return self.cache.index_copy_(1, at, x).sum(1)


def by_slice(self, x, at):
    self.cache[:, 1::3] = x + at[0]
    return self.cache.sum(1)


def after_reading(self, x, at):
    before = self.cache.clone()
    self.cache[:, at] += x
    return before, self.cache - before


def by_shifting(self, x, at):
    self.cache.copy_(torch.cat([self.cache[:, 2:], x], 1))
    return at + 1


def with_no_result(self, x, at):
    self.cache[:, at] = x


@pytest.mark.parametrize("route", [backend, frozen_backend])
@pytest.mark.parametrize(
    "step", [by_index, by_index_copy, by_slice, after_reading, by_shifting, with_no_result]
)
def test_a_buffer_is_updated_by_the_plan(step, route, device, plans):
    module = Net(step, cache=nn.Buffer(torch.randn(2, 6, 3))).to(device)
    address, at = module.cache.data_ptr(), torch.tensor([4, 1], device=device)
    check_updates(module, torch.randn(2, 2, 3, device=device), at, route=route)
    assert count_updated(plans) == [1]
    assert module.cache.data_ptr() == address


@pytest.mark.parametrize("step", [by_index, by_index_copy, by_slice])
def test_a_write_to_some_rows_copies_no_others(step, device, plans):
    module = Net(step, cache=nn.Buffer(torch.randn(2, 6, 3))).to(device)
    backend(module)(torch.randn(2, 2, 3, device=device), torch.tensor([4, 1], device=device))
    assert [port.shape for port in plans[0].outputs] == [[2, 3]]
    assert "store" not in plans[0].plan().html()


def test_inputs_exchange_their_values(device, plans):
    def step(_, a, b):
        old = a.clone()
        a.copy_(b)
        b.copy_(old.t())
        return old

    check_updates(Net(step), *(torch.randn(3, 3, device=device) for _ in range(2)))
    assert count_updated(plans) == [2]


@pytest.mark.parametrize(
    ("view", "updated"), [(torch.t, 1), (lambda x: x[1:], 1), (lambda x: x[:, ::2], 0)]
)
def test_an_input_is_a_view_of_more(view, updated, device, plans):
    whole = torch.randn(4, 5, device=device)
    expected = whole.clone()
    view(expected).mul_(2)
    result = backend(Net(lambda _, x: x.mul_(2)[0]))(view(whole))
    assert_close(whole, expected)
    assert result.data_ptr() == view(whole).data_ptr()
    assert count_updated(plans) == [updated]


@pytest.mark.parametrize("is_read_later", [False, True])
def test_pytorchs_part_of_the_graph_reads_the_old_value(is_read_later, device):
    def step(_, x):
        old = x.mode().values
        later = old + x if is_read_later else old
        x.neg_()
        return later, x.mode().values

    with falls_back("mode"):
        check_updates(Net(step), torch.randn(5, device=device))


def test_a_position_that_is_a_python_number_needs_no_plan_of_its_own(device, plans):
    def step(self, x, at):
        first, second = self.layer(x).chunk(2, -1)
        self.cache[:, at : at + 1] = first
        self.calls.add_(1)
        return self.last(self.cache[:, : at + 1].sum(1, keepdim=True) * second + self.calls)

    buffers = {"cache": nn.Buffer(torch.zeros(2, 12, 3)), "calls": nn.Buffer(torch.zeros(()))}
    module = Net(step, layer=nn.Linear(3, 6), last=nn.Linear(3, 2), **buffers).to(device)
    twin, fast, counts = copy.deepcopy(module).requires_grad_(False), frozen_backend(module), []
    for at in range(10):
        x = torch.randn(2, 1, 3, device=device)
        assert_close((fast(x, at), module.state_dict()), (twin(x, at), twin.state_dict()))
        counts.append(len(plans))
    assert counts[3] == counts[-1]


@pytest.mark.parametrize("reads_first", [False, True])
def test_a_buffer_that_another_graph_updates_is_not_frozen(reads_first):
    def step(self, x):
        before = x * self.total if reads_first else x
        torch._dynamo.graph_break()
        self.total.add_(x)
        torch._dynamo.graph_break()
        return before + self.total

    check_updates(Net(step, total=nn.Buffer(torch.ones(3))), torch.ones(3), route=frozen_backend)


def test_autograd_learns_of_an_update():
    weight, x = torch.ones(3, requires_grad=True), torch.ones(3)
    loss = (weight * x).sum()
    backend(Net(lambda _, x: x.add_(1).sum()))(x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize(("step", "bad"), [(by_index, 6), (by_index, -7), (by_index_copy, -1)])
def test_a_position_outside_the_cache_fails_and_writes_nothing_else(step, bad, device, plans):
    memory = torch.zeros(3, 8, 6, 8, device=device)
    fast = backend(Net(step, cache=nn.Buffer(memory[1])))
    with pytest.raises(braid.RunError, match=f"index {bad} is out of range"):
        fast(torch.ones(8, 1, 8, device=device), torch.tensor([bad], device=device))
        plans[0].synchronize()
    assert not memory[::2].any()


def captured(function):
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph, stream=stream):
        return graph, function()


def test_a_step_is_captured_in_the_callers_graph(cuda):
    def step(self, x, at):
        return by_index(self, self.layer(x), at)

    module = Net(step, cache=nn.Buffer(torch.zeros(2, 6, 8)), layer=nn.Linear(8, 8)).cuda()
    x, at = torch.randn(2, 1, 8, device=cuda), torch.tensor([0], device=cuda)
    fast = backend(module)
    fast(x, at)
    twin = copy.deepcopy(module).requires_grad_(False)
    graph, result = captured(lambda: fast(x * 2, at.add_(1)) + 1)
    for position in range(1, 4):
        x.normal_()
        graph.replay()
        assert_close(result, twin(x * 2, torch.tensor([position], device=cuda)) + 1)
        assert_close(module.cache, twin.cache)
        assert_close(fast(x, at), twin(x, at))


def test_a_captured_snapshot_outlives_its_model_and_takes_any_address(cuda):
    module = nn.Sequential(nn.Linear(8, 8), nn.Softmax(1), nn.Linear(8, 3)).cuda()
    x = torch.randn(17, device=cuda)[1:].view(2, 8)
    models = [braid.compile(module, (x,))]
    models[0](x)
    graph, result = captured(lambda: models[0](x))
    models.clear()
    other = braid.compile(nn.Linear(8, 8).cuda(), (x,))
    other(x.normal_())
    graph.replay()
    assert_close(result, module(x))
