"""Writes, views and strides are as in eager PyTorch, by both routes."""

import pytest
import torch
from modules import Net, backend, check_calls, either_route, falls_back, snapshot
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

import braid

pytestmark = pytest.mark.usefixtures("fresh_torch")


def channels_last(*shape, device="cpu"):
    return torch.randn(shape, device=device).to(memory_format=torch.channels_last)


@either_route
def test_a_write_to_the_result_of_idle_dropout_reaches_its_input(route, device):
    def step(self, x):
        hidden = x * 2
        self.dropout(hidden).relu_()
        functional.dropout(hidden, 0.0).add_(1)
        torch.dropout(hidden, 0.5, False).mul_(3)
        functional.dropout2d(hidden, training=False).sub_(2)
        functional.alpha_dropout(hidden).neg_()
        return hidden + 1

    check_calls(
        Net(step, dropout=nn.Dropout()), torch.randn(1, 2, 2, 2, device=device), route=route
    )


def memory_map(tensors):
    """For each, the first that shares its memory, and where it lies in that."""
    memories = [x.untyped_storage().data_ptr() for x in tensors]
    return [(memories.index(m), x.storage_offset()) for m, x in zip(memories, tensors, strict=True)]


def views_of_a_result(_, x):
    whole = x + 1
    return whole, whole[1], whole.mT, whole.clone()


def written_after_viewing(_, x):
    whole = x * 2
    row = whole[0]
    whole[:, 1] = 5
    row.add_(1)
    return row, whole


def written_in_parts(_, x):
    first, second, third = x + 1, x + 2, x + 3
    first[:, 1:] = 0
    second.masked_fill_(x > 0, 1)
    third[0] += x.contiguous()[1]
    return first, second, third


@either_route
@pytest.mark.parametrize(
    "step",
    [
        pytest.param(lambda _, x: (x[0], x + 1, x, x.detach(), x.clone()), id="views_of_an_input"),
        pytest.param(lambda _, x: ((x * 2).mT, x.cos()[..., ::2], x.sum().expand(2)), id="lone"),
        pytest.param(lambda _, x: (x.contiguous(), x.flatten(), x.float()), id="copies_or_not"),
        pytest.param(lambda _, x: (x.roll(0, 0), x.repeat(1, 1, 1, 1), x * 1), id="idle_copies"),
        pytest.param(lambda _, x: (functional.dropout(x, training=False),), id="idle_dropout"),
        pytest.param(lambda _, x: (y := x + 1, functional.dropout(y, 0.0)), id="idle_dropout_too"),
        pytest.param(lambda _, x: (x.mT, x.data, x.mT.mT), id="attributes_of_an_input"),
        views_of_a_result,
        written_after_viewing,
        written_in_parts,
    ],
)
def test_results_lie_in_memory_as_in_pytorch(route, step, device):
    x = torch.randn(2, 3, 4, 4, device=device)
    fast = route(Net(step), x)
    for given in (x, channels_last(3, 3, 4, 4, device=device)[1:]):
        actual, expected = fast(given), step(None, given)
        assert_close(actual, expected, check_stride=True)
        assert memory_map([given, *actual]) == memory_map([given, *expected])


@either_route
def test_a_channels_last_input_gives_a_channels_last_result(route, device):
    layers = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(inplace=True), nn.MaxPool2d(2)
    module = nn.Sequential(*layers).to(device).eval()
    check_calls(module, channels_last(2, 3, 6, 6, device=device), route=route, check_stride=True)


@either_route
def test_as_strided_sees_the_memory_of_a_transposed_input(route, device):
    module = Net(lambda _, x: x.as_strided((2, 2), (2, 1)) + 1)
    check_calls(module, torch.arange(6.0, device=device).view(2, 3).t(), route=route)


@either_route
def test_as_strided_counts_its_offset_from_the_start_of_the_memory(route):
    module, x = Net(lambda _, x: x.as_strided((2,), (1,), 0) + 1), torch.arange(6.0)
    fast = route(module, x[:3])
    assert fast(x[:3]).tolist() == [1, 2]
    with falls_back("as_strided"):
        assert fast(x[3:]).tolist() == [1, 2]


@either_route
def test_code_that_asks_for_strides_sees_those_of_each_call(route, device):
    module = Net(lambda _, x: x + x.stride(0) if x.is_contiguous() else x - x.stride(1))
    x = torch.randn(3, 6, device=device)
    fast = route(module, x[:, :3].clone())
    for given in (x[:, :3].clone(), x[:, :3].clone().t(), x[:, ::2], x[0, :3].expand(3, 3)):
        assert_close(fast(given), module(given), check_stride=True)


def test_code_that_asks_whether_two_arguments_are_one_sees_each_call():
    module, (x, y) = Net(lambda _, a, b: a + b if a is b else a - b), torch.randn(2, 3)
    fast = snapshot(module, x, x)
    for pair in ((x, x), (x, y), (y, y), (y, x)):
        assert_close(fast(*pair), module(*pair))


def test_a_snapshots_weights_cannot_be_changed_through_a_result(device):
    module = Net(
        lambda self, x: (self.w, self.w.T, self.w[1:], self.w + x), w=nn.Buffer(torch.rand(2, 3))
    )
    x = torch.ones(3, device=device)
    fast = snapshot(module.to(device), x)
    for result in fast(x):
        result.zero_()
    assert_close(fast(x), module(x))


@pytest.mark.filterwarnings("ignore:Part of the graph.*as_strided")
@pytest.mark.parametrize("starts", [(None, 1, 0, None), (1, 1, None, 2)], ids=str)
def test_the_back_end_sees_how_written_arguments_overlap_in_each_call(device, starts):
    def call(function, start):
        memory = torch.arange(6.0, device=device)
        other = torch.ones(3, device=device) if start is None else memory[start : start + 3]
        return function(memory[:3], other), memory

    module = Net(lambda _, written, read: written.add_(1) * read)
    fast = backend(module)
    with falls_back("share memory in a new way"):
        for start in starts:
            assert_close(call(fast, start), call(module, start))


def test_a_plan_file_takes_and_gives_row_major_arrays_whatever_the_calls_had(device, tmp_path):
    module = Net(lambda self, x, y: (z := self.conv(x + y), z[0], x), conv=nn.Conv2d(3, 4, 1))
    x, y = (channels_last(2, 3, 2, 2, device=device) for _ in range(2))
    fast = snapshot(module.to(device), x, x)
    fast(x.contiguous(), y)
    fast.save(tmp_path / "module.plan")
    again = braid.compile(tmp_path / "module.plan", device=device)
    assert_close(again(inputs_1=y, inputs_0=x), module(x, y))
    ports = again._latest.outputs
    assert [port.name for port in ports] == ["result", "result_1", "result_2"]


def updating(write):
    def step(_, x):
        y = x + 1
        write(y)
        return y

    return Net(step)


@either_route
@pytest.mark.parametrize(
    "write",
    [
        lambda y: y[0].expand(2, 3).fill_(2),
        lambda y: y[:, 1:].add_(y[:, :-1]),
        lambda y: y[0].unfold(0, 2, 1)[0].mul_(2),
    ],
    ids=["expanded", "shifted", "unfolded"],
)
def test_a_write_to_overlapping_elements_is_pytorchs(route, write):
    with falls_back("overlap|cannot be traced"):
        check_calls(updating(write), torch.arange(6.0).view(2, 3), route=route)


@either_route
def test_a_copy_over_its_own_source_is_refused(route):
    def write(y):
        y[1:] = y[:-1]

    with falls_back("overlap"), pytest.raises(RuntimeError, match="single memory location"):
        route(updating(write), torch.ones(3))(torch.ones(3))


@either_route
def test_writes_between_separate_parts_of_a_tensor_are_compiled(route):
    def write(y):
        y[:, :2] += y[:, 2:]
        y[..., 1] = y[..., 0]
        y[0] = y[1]
        y.mul_(y)

    check_calls(updating(write), torch.arange(8.0).view(2, 4), route=route)


def test_the_back_end_masks_a_weight_by_a_method_of_its_data():
    def step(self, x):
        self.weight.data = self.weight.data.mul_(x)
        return self.weight + 1

    check_calls(Net(step, weight=nn.Parameter(torch.ones(3))), torch.arange(3.0), route=backend)


@pytest.mark.parametrize(
    "step",
    [
        lambda self, x, y: self.attention(x, x, x),
        lambda self, x, y: self.attention(x, x, x, need_weights=False)[0].view(-1),
        lambda self, x, y: self.attention(x, x, x, attn_mask=y[0, :, :3] > 9)[0],
        lambda self, x, y: self.attention(x, x, x, attn_mask=y[0, :, :3])[0],
        lambda self, x, y: self.attention(x, y, y)[0],
        lambda self, x, y: self.layer(x),
    ],
)
def test_a_snapshots_attention_layers_have_the_strides_of_pytorchs_kernels(step):
    module = Net(
        step,
        attention=nn.MultiheadAttention(8, 2, batch_first=True),
        layer=nn.TransformerEncoderLayer(8, 2, 16, batch_first=True),
    )
    check_calls(module, *torch.randn(2, 2, 3, 8), calls=20, check_stride=True)
