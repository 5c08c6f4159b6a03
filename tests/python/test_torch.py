"""`torch.compile(backend="braid")` and `braid.compile(module)`. A fallback is an error here."""

import gc
import warnings
import weakref

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import braid

FROZEN = {"freeze": True}


@pytest.fixture(autouse=True)
def inference(fresh_torch):
    with torch.no_grad():
        yield


def network(device):
    layers = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Conv2d(4, 4, 1)
    return nn.Sequential(*layers).eval().to(device)


def image(device, batch=2, side=6):
    return torch.randn(batch, 3, side, side, device=device)


def compiled(function, **arguments):
    return torch.compile(function, backend="braid", fullgraph=True, **arguments)


def test_reads_changed_weights_in_place(device, plans):
    model, x = network(device), image(device)
    fast = compiled(model)
    for change in (
        lambda: model[0].weight.mul_(2),
        lambda: model[1].running_mean.data.add_(1),
        lambda: setattr(model[0].bias, "data", torch.randn(4, device=device)),
        lambda: setattr(model[3], "weight", nn.Parameter(torch.randn(4, 4, 1, 1, device=device))),
        lambda: model.load_state_dict(network(device).state_dict()),
    ):
        for _ in range(6):
            assert_close(fast(x), model(x))
        change()
    assert_close(fast(x), model(x))
    assert len(plans) == 1
    model[3].weight.data = model[3].weight.data.transpose(0, 1)
    assert_close(fast(x), model(x))


def test_follows_a_change_of_type(device):
    model = nn.Sequential(nn.Embedding(5, 4), nn.Linear(4, 4)).to(device)
    fast, tokens = compiled(model), torch.tensor([1, 3], device=device)
    fast(tokens)
    model.double()
    assert_close(fast(tokens), model(tokens))


@pytest.mark.parametrize("through_inductor", [False, True])
def test_freezing_folds_weights_and_keeps_modules_apart(device, plans, through_inductor):
    models, x = [network(device), network(device)], image(device)
    with torch._inductor.config.patch(freezing=through_inductor):
        fast = [compiled(model, options=None if through_inductor else FROZEN) for model in models]
        for _ in range(2):
            for model, each in zip(models, fast, strict=True):
                assert_close(each(x), model(x))
    assert [len(plan.inputs) for plan in plans] == [1, 1]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_a_frozen_convolution_absorbs_its_batch_norm(plans, dtype):
    model = nn.Sequential(nn.Conv2d(3, 3, 1), nn.BatchNorm2d(3), nn.ReLU()).eval().to(dtype)
    x = image("cpu").to(dtype, memory_format=torch.channels_last)
    compiled(model.to(memory_format=torch.channels_last), options=FROZEN)(x)
    with pytest.raises(braid.InputError):
        plans[0].plan().text("#1")


def test_freezing_prints_no_weight(monkeypatch):
    """On a GPU, that would wait for each element."""
    printed = []
    monkeypatch.setattr(nn.Parameter, "__repr__", lambda x: printed.append(x.shape) or "")
    with torch._inductor.config.patch(freezing=True):
        compiled(network("cpu"))(image("cpu"))
    assert not printed


def test_freezing_does_not_keep_a_module_alive():
    model = network("cpu")
    weight = weakref.ref(model[0].weight)
    compiled(model, options=FROZEN)(image("cpu"))
    del model
    gc.collect()
    assert weight() is None


@pytest.mark.parametrize("options", [None, FROZEN])
def test_changed_shapes_and_strides(device, options):
    model = network(device)
    fast = compiled(lambda x: model(x).flatten(1) / x.shape[-1], options=options)
    inputs = [image(device, *sizes) for sizes in ((2, 6), (3, 7), (4, 5), (3, 7))]
    for x in (*inputs, inputs[1].transpose(2, 3), image(device, 3, 14)[..., 1::2, ::2]):
        assert_close(fast(x), model(x).flatten(1) / x.shape[-1])


def test_changed_numbers(device):
    fast, x = compiled(lambda x, n: x * n + 1), image(device)
    # Dynamo passes a float that has changed as a tensor on the CPU.
    action = "error" if device == "cpu" else "ignore"
    with warnings.catch_warnings(action=action, category=braid.FallbackWarning):
        for n in (2, 3, 4, 0.5, 1.5, 2.5):
            assert_close(fast(x, n), x * n + 1)


def test_what_braid_lacks_stays_in_pytorch_with_one_warning(device, plans):
    def function(x):
        grown = (x * 2).transpose(0, 1).i0()
        return torch.polygamma(1, grown.sqrt()) + x.T.tanh(), x + 1

    fast = compiled(function, dynamic=True)
    with pytest.warns(braid.FallbackWarning, match=r"aten\.i0.*aten\.polygamma") as caught:
        for x in (torch.randn(3, 4, device=device), torch.randn(5, 6, device=device)):
            assert_close(fast(x), function(x))
    assert [each.category for each in caught].count(braid.FallbackWarning) == 1
    assert len(plans) == 6


def test_sizes_that_depend_on_data(device):
    function, x = lambda x: (x * 2)[x > 0].sum() + x, image(device)
    with (
        torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True),
        pytest.warns(braid.FallbackWarning),
    ):
        assert_close(compiled(function)(x), function(x))


def test_gradients_stay_in_pytorch(device):
    model, x = network(device), image(device)
    with torch.enable_grad(), pytest.warns(braid.FallbackWarning, match="no_grad"):
        losses = compiled(model)(x).square().sum(), model(x).square().sum()
        assert_close(*(torch.autograd.grad(loss, model[0].weight) for loss in losses))


@pytest.mark.parametrize("options", [None, FROZEN])
def test_mutation(device, options):
    class Counter(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("count", torch.zeros(2, device=device))

        def forward(self, x):
            x[0, 1:3] *= 2
            return x.sum() + self.count.add_(1)

    plain, fast = Counter(), compiled(Counter(), options=options)
    x = torch.randn(2, 4, device=device)
    y = x.clone()
    for _ in range(3):
        assert_close((fast(x), x), (plain(y), y))


def test_results_alias_and_are_strided_as_in_pytorch(device):
    def function(x):
        y = x + 1
        return y, y[1:].mT, x[:, 1], (x * 2).mT, x.cos()[..., ::2], x.sum().expand(2, 2)

    x = image(device).contiguous(memory_format=torch.channels_last)
    results = compiled(function)(x)
    assert_close(results, function(x), check_stride=True)
    results[0].zero_(), x.zero_()
    assert not results[1].any() and not results[2].any()


def test_autocast_and_inference_mode(device):
    model, x = network(device), image(device)
    with torch.inference_mode(), torch.autocast(device, torch.bfloat16):
        assert_close(compiled(model)(x), model(x), atol=2e-2, rtol=2e-2)


def test_a_wrong_option_is_an_error():
    with pytest.raises(Exception, match="no setting 'frozen'"):
        compiled(torch.sin, options={"frozen": True})(torch.ones(2))


def test_a_module_is_a_snapshot_for_any_shape(device, tmp_path):
    model, inputs = network(device), [image(device), image(device, 1, 9).transpose(2, 3)]
    fast, expected = braid.compile(model, inputs[0]), [model(x) for x in inputs]
    model[0].weight.zero_()
    assert_close([fast(x) for x in inputs], expected)
    assert "snapshot" in fast.explain() and fast._repr_html_().startswith("<iframe")
    fast.save(tmp_path / "network.plan")
    again = braid.compile(tmp_path / "network.plan", device=device)
    assert_close([again(x) for x in inputs], expected)


def test_a_module_keeps_its_structures(device):
    class Structured(nn.Module):
        def forward(self, pair, *, scale):
            return {"sum": (pair[0] - pair[1]) * scale, "same": [pair[0], None, 3]}

    x, y = image(device), image(device)
    fast = braid.compile(Structured(), {"pair": (x, x), "scale": 2})
    for scale in (2, 3):
        result = fast(pair=(x, y), scale=scale)
        assert_close(result, Structured()((x, y), scale=scale))
        assert result["same"][0] is x


class Branching(nn.Module):
    def forward(self, x):
        return x + 1 if x.sum() > 0 else x - 1


class Bessel(nn.Module):
    def forward(self, x):
        return (x + 1).i0() * 2


class Updating(nn.Module):
    def forward(self, x):
        return x.add_(1) * 2


@pytest.mark.parametrize(
    ("model", "why"), [(Branching(), "export"), (Bessel(), "i0"), (Updating(), "changes")]
)
def test_a_module_falls_back_with_one_warning(model, why, tmp_path):
    with pytest.warns(braid.FallbackWarning, match=why):
        fast = braid.compile(model, torch.rand(3))
    for x in (torch.rand(3), -torch.rand(3), torch.rand(4, 2).T):
        y = x.clone()
        assert_close((fast(x), x), (model(y), y))
    with pytest.raises(braid.UnsupportedError, match=why):
        fast.save(tmp_path / "partial.plan")


def test_a_module_refuses_what_it_would_in_pytorch():
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        braid.compile(nn.Linear(3, 3), torch.ones(2, 4))
    with pytest.raises(braid.InputError, match="move them to cuda"):
        braid.compile(nn.Linear(3, 3), torch.ones(2, 3), device="cuda")


def test_a_module_takes_its_device_in_any_letter_case():
    layer, x = nn.Linear(3, 3).requires_grad_(False), torch.ones(2, 3)
    assert_close(braid.compile(layer, x, device="CPU")(x), layer(x))


def test_freezing_ends_with_pytorchs_setting():
    model, x = network("cpu"), image("cpu")
    for _ in range(2):
        with torch._inductor.config.patch(freezing=True):
            earlier = compiled(model)
            assert_close(earlier(x), model(x))
        for fast in (compiled(model), earlier):
            model[0].weight.add_(1)
            assert_close(fast(x), model(x))


def test_a_saved_module_has_the_signature_of_forward(device, tmp_path):
    class Awkward(nn.Module):
        def forward(self, a, unused, B, mask=None, *, c, d):
            v = a - B
            return v, c / d, v, a

    model = Awkward()
    a, unused, b, c, d = torch.rand(5, 3, device=device) + 1
    expected = model(a, unused, b, c=c, d=d)
    fast = braid.compile(model, {"d": d, "B": b, "c": c, "unused": unused, "a": a})
    assert_close(fast(a, unused, b, None, c=c, d=d), expected)
    assert_close(fast(a, d=d, mask=None, B=b, unused=unused, c=c), expected)
    with pytest.raises(TypeError, match="multiple values"):
        fast(a, unused, b, None, mask=None, c=c, d=d)
    fast.save(tmp_path / "awkward.plan")
    again = braid.compile(tmp_path / "awkward.plan", device=device)
    assert_close(again(a, unused, b, c, d), expected)
    assert_close(again(d=d, c=c, B=b, unused=unused, a=a), expected)


def test_a_module_tells_numbers_apart_by_their_bits(plans):
    class Scaling(nn.Module):
        def forward(self, x, k):
            return x * k

    x = torch.ones(2)
    fast = braid.compile(Scaling(), (x, 0.0))
    for k in (0.0, -0.0, 0.0):
        assert_close(1 / fast(x, k), 1 / (x * k))
    assert len(plans) == 2


def test_a_module_takes_no_file_of_weights():
    with pytest.raises(TypeError, match="'weights' does not apply"):
        braid.compile(nn.Linear(3, 3), torch.ones(3), weights="w.safetensors")
