"""Autocast, gradients and PyTorch's other modes select the plan, and `precision` has its limits."""

import pytest
import torch
from modules import Net, check_calls, either_route, falls_back, snapshot
from torch import nn
from torch.autograd import forward_ad
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode

import braid

pytestmark = pytest.mark.usefixtures("fresh_torch")


def test_autocast_around_each_call_is_followed(device):
    module, x = nn.Linear(8, 4).to(device), torch.randn(2, 8, device=device)
    with torch.autocast(device, torch.float16):
        fast = snapshot(module, x)
    for dtype in (None, torch.bfloat16, torch.float16, None):
        with torch.autocast(device, dtype, enabled=dtype is not None):
            assert_close(fast(x), module(x), **({"atol": 0.03, "rtol": 0.03} if dtype else {}))


def test_what_pytorch_runs_between_plans_is_not_cast_twice():
    def step(_, x):
        with torch.autocast("cpu", enabled=False):
            return torch.linalg.vecdot(x, torch.conv_tbc(x[None], x[None], x[0]))

    x = torch.randn(4, 4)
    with torch.autocast("cpu", torch.bfloat16), falls_back("conv_tbc"):
        check_calls(Net(step), x)


def test_an_input_that_requires_grad_gets_its_gradient(device):
    module, x = nn.Linear(3, 2).to(device), torch.randn(4, 3, device=device, requires_grad=True)
    fast = snapshot(module, x.detach())
    with torch.no_grad():
        assert not fast(x).requires_grad
    with falls_back("gradients"):
        assert_close(*(torch.autograd.grad(f(x).sum() + x.sum(), x) for f in (fast, module)))
    fast(x).sum().backward()
    assert module.weight.grad is None
    assert not fast(x.detach()).requires_grad and "Left in PyTorch" not in fast.explain()


def test_a_result_that_needs_no_gradient_is_compiled(device):
    x = torch.randn(4, device=device, requires_grad=True)
    fast = snapshot(Net(lambda _, x: (x.argmax(), x.detach() * 2)), x)
    assert_close(fast(x), (x.argmax(), x * 2))
    assert not fast(x)[1].requires_grad


def test_the_grad_mode_selects_a_plan_only_if_it_matters(plans):
    x = torch.zeros(2)
    plain, curious = Net(lambda _, x: x + 1), Net(lambda _, x: x + torch.is_grad_enabled())
    for module, count in ((plain, 1), (curious, 2)):
        plans.clear()
        fast = snapshot(module, x)
        for mode in (torch.no_grad, torch.enable_grad, torch.inference_mode) * 2:
            with mode():
                assert_close(fast(x.clone()), module(x))
        assert len(plans) == count


def test_a_snapshot_can_be_made_in_inference_mode(device):
    with torch.inference_mode():
        check_calls(nn.Linear(3, 2).to(device), torch.ones(3, device=device))
        assert torch.is_inference_mode_enabled() and not torch.is_grad_enabled()


def test_the_default_type_and_device_are_followed(device):
    module, x = Net(lambda _, x: x.to(device) / torch.arange(1, 4).to(device)), torch.arange(3)
    x = x.to(device)
    with torch.device(device):
        fast = snapshot(module, x)
        assert_close([fast(x), fast(x)], [module(x)] * 2)
        torch.set_default_dtype(torch.float64)
        try:
            assert_close(fast(x), module(x))
        finally:
            torch.set_default_dtype(torch.float32)


def test_transforms_modes_and_subclasses_get_pytorchs_operators():
    class Tagged(torch.Tensor):
        pass

    module, x = nn.Linear(3, 2), torch.randn(4, 3)
    fast = snapshot(module, x)
    fast(x)
    with falls_back("mode"), FlopCounterMode(display=False) as counter:
        fast(x)
    assert counter.get_total_flops() == 48
    assert type(fast(x.as_subclass(Tagged))) is Tagged
    assert_close(fast(x.to_sparse()), module(x))
    assert_close(torch.vmap(fast)(x.expand(2, 4, 3)), module(x).expand(2, 4, 2))
    with forward_ad.dual_level():
        tangent = forward_ad.unpack_dual(fast(forward_ad.make_dual(x, x))).tangent
    assert_close(tangent, x @ module.weight.T)
    assert fast(x) is not None and "critical path" in fast.explain().lower()


def without_autocast(self, positions):
    with torch.autocast(positions.device.type, enabled=False):
        return (positions @ self.rates).cos()


def upcast(self, positions):
    return (positions.float() @ self.rates).cos()


def both_converted(self, positions):
    return (positions.to(torch.float32) @ self.rates.to(torch.float32)).cos()


def rotary(step, device):
    module = Net(step, rates=nn.Buffer(torch.rand(16, 16) / 16)).to(device)
    return module, torch.arange(3000.0, 3512, device=device).view(-1, 16)


@either_route
@pytest.mark.parametrize("step", [without_autocast, upcast, both_converted])
def test_precision_spares_what_the_model_keeps_in_float32(route, step, device):
    module, positions = rotary(step, device)
    for precision in ("bfloat16", "tf32")[: 1 if device == "cpu" else 2]:
        fast = route(module, positions, precision=precision)
        assert_close(fast(positions), module(positions), atol=0.02, rtol=0)


@pytest.mark.parametrize("precision", ["float16", "tf32"])
def test_a_saved_plan_spares_it_too(device, precision, tmp_path):
    module, positions = rotary(without_autocast, device)
    snapshot(module, positions, precision=precision).save(tmp_path / "rotary.plan")
    assert "full_precision=1" in (tmp_path / "rotary.plan").read_text()
    again = braid.compile(tmp_path / "rotary.plan", device=device)
    assert_close(again(positions), module(positions), atol=0.02, rtol=0)


def test_precision_still_lowers_the_rest(tmp_path):
    def step(self, x):
        wide = x.to(torch.float32)
        normal = (wide * wide.pow(2).mean(-1, keepdim=True).rsqrt()).to(x.dtype)
        return self.second(self.first(normal).float().softmax(-1).type_as(x))

    module = Net(step, first=nn.Linear(8, 8), second=nn.Linear(8, 8))
    snapshot(module, torch.ones(2, 8), precision="bfloat16").save(tmp_path / "mixed.plan")
    products = [n for n in (tmp_path / "mixed.plan").read_text().splitlines() if "= matmul(" in n]
    assert len(products) == 2 and "full_precision" not in "".join(products)


def test_a_model_with_half_precision_products_has_chosen_all_its_types():
    def step(self, x):
        return (self.half_layer(x).float() + 3000) @ self.first @ self.second

    first, second = nn.Buffer(torch.rand(4, 4)), nn.Buffer(torch.rand(4, 4))
    module = Net(step, half_layer=nn.Linear(4, 4).half(), first=first, second=second)
    x = torch.randn(2, 4).half()
    assert_close(snapshot(module, x, precision="bfloat16")(x), module(x), atol=0.02, rtol=0)


@either_route
def test_a_gradient_that_forward_takes_itself_is_compiled(route):
    step = torch.func.grad(lambda x: (x * x).sum())
    check_calls(Net(lambda _, x: step(x)), torch.arange(3.0), route=route)


@either_route
def test_forward_can_turn_gradients_back_on(route):
    def step(_, x):
        with torch.enable_grad():
            return x * 2

    x = torch.ones(3, requires_grad=True)
    with torch.no_grad(), falls_back("gradients"):
        y = route(Net(step), x)(x)
    assert_close(torch.autograd.grad(y.sum(), x)[0], torch.full((3,), 2.0))


def test_a_grad_mode_that_forward_sets_lasts():
    def step(_, x):
        torch.set_grad_enabled(False)
        return x + 1

    with torch.no_grad():
        fast = snapshot(Net(step), torch.ones(3))
    with torch.enable_grad(), falls_back("grad mode"):
        fast(torch.ones(3))
        assert not torch.is_grad_enabled()


def test_the_back_end_sees_that_weights_now_require_gradients():
    module, x = nn.Sequential(nn.Linear(3, 1)).requires_grad_(False), torch.ones(3)
    fast = torch.compile(module, backend="braid")
    fast(x)
    module.requires_grad_()
    with falls_back("gradients"):
        fast(x).backward()
    assert_close(module[0].weight.grad, x[None])


def test_the_back_end_keeps_the_tangent_of_a_later_call():
    fast, x = torch.compile(lambda x: x * x, backend="braid"), torch.arange(3.0)
    fast(x)
    with forward_ad.dual_level(), falls_back("forward differentiation"):
        y = fast(forward_ad.make_dual(x, torch.ones(3)))
        assert_close(forward_ad.unpack_dual(y).tangent, 2 * x)
