"""`braid train` and `--weights` on what PyTorch's exporters write, against PyTorch itself."""

import copy
import functools
import json
import subprocess
import warnings
from pathlib import Path

import exported_modules as modules
import numpy as np
import onnx
import pytest
import safetensors.torch
import torch
from exported_modules import ROWS
from torch import nn

import braid

PROGRAM = Path(braid._core.__file__).parents[2] / "bin/braid"
STEPS, RATE, SGD = 4, 0.2, {"momentum": 0.5, "weight_decay": 0.1}
CLASSES = torch.arange(ROWS) % 3

OPTIMISED, PLAIN, OLD_FOLDED, OLD_PLAIN = FORMS = ("optimised", "plain", "old-folded", "old-plain")


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    """Gives a fresh module, its input and a file. Tracing is slow, so it is done once."""

    @functools.cache
    def trace(case, is_old):
        torch.manual_seed(0)
        module, folder = case().eval(), tmp_path_factory.mktemp("export")
        arguments = {"args": (module.example(),), "input_names": ["x"], "verbose": False}
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            if is_old:
                for form in (OLD_FOLDED, OLD_PLAIN):
                    folds, path = form == OLD_FOLDED, folder / f"{form}.onnx"
                    torch.onnx.export(
                        module, f=path, dynamo=False, do_constant_folding=folds, **arguments
                    )
            else:
                program = torch.onnx.export(module, optimize=False, **arguments)
                program.save(folder / f"{PLAIN}.onnx")
                program.optimize()
                program.save(folder / f"{OPTIMISED}.onnx")
        return module, arguments["args"][0], folder

    def get(case, form):
        module, x, folder = trace(case, form in (OLD_FOLDED, OLD_PLAIN))
        return copy.deepcopy(module), x, folder / f"{form}.onnx"

    return get


@pytest.fixture
def train(tmp_path):
    """Each batch is all the rows, so that their order has no effect."""

    def run(model, x, *flags, targets=CLASSES, **keys):
        np.save(tmp_path / "x.npy", x)
        np.save(tmp_path / "y.npy", targets)
        keys = {"steps": STEPS, "learning_rate": RATE, "optimiser": {"sgd": SGD}, **keys}
        keys |= {"data": {"tensors": {"x": "x.npy", "targets": "y.npy"}}, "checkpoint": "learnt"}
        (tmp_path / "run.yaml").write_text(json.dumps({"model": str(model), "train": keys}))
        command = [PROGRAM, "train", tmp_path / "run.yaml", "--device", "cpu", "--json", *flags]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120)
        return {"status": done.returncode, "said": done.stderr, **json.loads(done.stdout)}

    return run


def train_in_pytorch(module, x, targets=CLASSES):
    optimiser, losses = torch.optim.SGD(module.parameters(), RATE, **SGD), []
    for _ in range(STEPS):
        optimiser.zero_grad()
        loss = nn.functional.cross_entropy(module(x), targets)
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    return pytest.approx(losses, rel=1e-4)


def assert_computes_like(module, x, path, weights):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*has no value for")
        y = braid.compile(path, device="cpu", weights=weights)(x.numpy())
    np.testing.assert_allclose(y, module(x).detach(), rtol=1e-4, atol=1e-5)


# For each form, the cause of the refusal, or None if it trains as PyTorch does. The older exporter
# records no buffer, detach or padding row, so it is left out of those cases.
OUTCOMES = {
    modules.Buffers: {OPTIMISED: None, PLAIN: None},
    modules.Detached: {OPTIMISED: None, PLAIN: None},
    modules.DetachedCopy: {OPTIMISED: "removed a detach", PLAIN: None},
    modules.Probe: {OPTIMISED: "removed a detach", PLAIN: None},
    modules.CopiedTeacher: {OPTIMISED: "merged or removed 'teacher.", PLAIN: None},
    modules.DetachedInPlace: {OPTIMISED: "use detach()", PLAIN: "use detach()"},
    modules.Kinks: dict.fromkeys(FORMS),
    modules.RecordedKinks: {OPTIMISED: None, PLAIN: None},
    modules.Literals: {OLD_FOLDED: None, OLD_PLAIN: None},
    modules.CopiedLayers: {OLD_FOLDED: None, OLD_PLAIN: None},
    modules.NoGrad: {PLAIN: "torch.no_grad"},
    modules.TiedAndPadded: {OPTIMISED: None, PLAIN: None},
    modules.Tied: {OLD_FOLDED: "one tied weight", OLD_PLAIN: None},
    modules.Fresh: dict.fromkeys(FORMS),
    modules.Rearranged: {**dict.fromkeys(FORMS), OLD_FOLDED: "equal values"},
    modules.Scalars: dict.fromkeys(FORMS),
    modules.UnitScale: {**dict.fromkeys(FORMS), OPTIMISED: "merged or removed 'scale'"},
    modules.Computed: {**dict.fromkeys(FORMS), OPTIMISED: "'variance'", OLD_FOLDED: "computed"},
    modules.StillTraining: {OPTIMISED: "call eval()", PLAIN: "call eval()"},
    modules.ClassToken: {**dict.fromkeys(FORMS), OPTIMISED: "from 'token'"},
    modules.BatchNorm: {**dict.fromkeys(FORMS), OPTIMISED: "batch norm", OLD_FOLDED: "batch norm"},
}


@pytest.mark.parametrize(
    ("case", "form"), [(case, form) for case, forms in OUTCOMES.items() for form in forms]
)
def test_an_export_trains_as_in_pytorch_or_is_refused(export, train, tmp_path, case, form):
    module, x, path = export(case, form)
    run = train(path, x)
    if cause := OUTCOMES[case][form]:
        assert run["status"] == 2
        assert cause in run["error"]
        assert not (tmp_path / "learnt").exists()
        return
    assert run.get("losses") == train_in_pytorch(module, x), run["said"]
    assert_computes_like(module, x, path, tmp_path / "learnt")


@pytest.mark.parametrize("form", FORMS)
def test_a_checkpoint_has_the_modules_names_and_shapes(export, train, tmp_path, form):
    module, x, path = export(modules.Fresh, form)
    train(path, x, "--steps", "2")
    assert set(train(path, x)["trained"]) == set(module.state_dict())
    train_in_pytorch(module, x)
    learnt = safetensors.torch.load_file(tmp_path / "learnt")
    for name, value in module.state_dict().items():
        torch.testing.assert_close(learnt[f"parameters/{name}"], value)


@pytest.mark.parametrize(
    ("case", "form", "frozen"),
    [
        *((modules.Fresh, form, part) for form in FORMS for part in ("body.1", "body.2")),
        (modules.BatchNorm, OPTIMISED, "body"),
        (modules.BatchNorm, OLD_FOLDED, "body"),
        (modules.Rearranged, OPTIMISED, "lstm"),
        (modules.TiedAndPadded, PLAIN, "embedding"),
        (modules.NoGrad, PLAIN, "teacher"),
    ],
)
def test_a_part_is_frozen_by_the_modules_name_for_it(export, train, tmp_path, case, form, frozen):
    module, x, path = export(case, form)
    module.get_submodule(frozen).requires_grad_(False)
    run = train(path, x, frozen=f"{frozen}.*")
    assert run.get("losses") == train_in_pytorch(module, x), run["said"]
    assert_computes_like(module, x, path, tmp_path / "learnt")


def test_a_run_says_what_it_trains(export, train):
    _, x, path = export(modules.Buffers, OPTIMISED)
    run = train(path, x, frozen="norm.bias")
    assert sorted(run["trained"]) == ["head.bias", "head.weight", "norm.weight"]
    assert run["not_trained"] == ["mask", "norm.bias", "ones"]
    assert ", ".join(run["trained"]) in run["said"]
    assert "not trained: mask, norm.bias, ones\n" in run["said"]


@pytest.mark.parametrize("name", ["/Constant_output_{}", "ortshared_1_0_1_{}", "_v_{}"])
def test_a_number_that_a_tool_made_an_initializer_is_not_trained(export, train, tmp_path, name):
    module, x, path = export(modules.Literals, OLD_FOLDED)
    model, names = onnx.load(path), {}
    for node in [node for node in model.graph.node if node.op_type == "Constant"]:
        value = node.attribute[0].t
        value.name = names[node.output[0]] = name.format(len(names))
        model.graph.initializer.append(value)
        model.graph.node.remove(node)
    for node in model.graph.node:
        node.input[:] = [names.get(value, value) for value in node.input]
    onnx.save(model, tmp_path / "simplified.onnx")
    assert names
    assert train(tmp_path / "simplified.onnx", x)["losses"] == train_in_pytorch(module, x)


def test_classes_on_axis_1_are_refused_though_the_sizes_fit(export, train):
    targets = torch.arange(3 * ROWS).reshape(ROWS, 3) // 2 % 3
    for case in (modules.ClassesAsChannels, modules.ClassesTransposed):
        _, x, path = export(case, OLD_PLAIN)
        assert "features on axis 1" in train(path, x, targets=targets)["error"]
    module, x, path = export(modules.ClassesLast, OLD_PLAIN)
    expected = train_in_pytorch(module, x.flatten(0, 1), targets.flatten())
    assert train(path, x, targets=targets)["losses"] == expected


def test_run_says_when_it_leaves_the_checkpoint_unused(export, train, tmp_path):
    def said(*flags):
        command = [PROGRAM, "run", tmp_path / "run.yaml", "--device", "cpu", *flags]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
        return done.stderr

    _, x, path = export(modules.Literals, OLD_PLAIN)
    train(path, x)
    assert f"add --weights {tmp_path / 'learnt'}" in said()
    assert "untrained" not in said("--weights", tmp_path / "learnt")


def test_targets_of_minus_100_are_left_out(export, train):
    module, x, path = export(modules.Scalars, OLD_PLAIN)
    targets = torch.tensor([0, 1, -100, 2, -100, -100, 1, 0])
    assert train(path, x, targets=targets)["losses"] == train_in_pytorch(module, x, targets)


@pytest.mark.parametrize("last", [nn.Softmax(-1), nn.LogSoftmax(-1)])
def test_a_last_softmax_is_applied_once(export, train, last):
    class Odds(modules.Scalars):
        def forward(self, x):
            return last(super().forward(x))

    logits, x, _ = export(modules.Scalars, OLD_PLAIN)
    assert train(export(Odds, OLD_PLAIN)[2], x)["losses"] == train_in_pytorch(logits, x)


def relearn(module):
    """Gives every tensor another value."""
    with torch.no_grad():
        for value in module.state_dict().values():
            value.copy_(
                value + torch.rand_like(value)
                if value.is_floating_point()
                else value.flip(0)
                if value.dim()
                else 7
            )
    return {name: value.clone() for name, value in module.state_dict().items()}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("case", "form"),
    [
        *((modules.Fresh, form) for form in FORMS),
        (modules.Saved, PLAIN),
        (modules.Scalars, OPTIMISED),
        (modules.Tied, OLD_FOLDED),
        (modules.Buffers, OPTIMISED),
        (modules.BatchNorm, PLAIN),
        (modules.BatchNorm, OLD_PLAIN),
        (modules.TiedAndPadded, PLAIN),
        (modules.Tied, OLD_PLAIN),
    ],
)
def test_a_whole_state_dict_serves_as_weights(export, tmp_path, case, form):
    module, x, path = export(case, form)
    state = relearn(module)
    for wrapper in ("", "module.", "_orig_mod."):
        file = tmp_path / f"{wrapper}safetensors"
        safetensors.torch.save_file({wrapper + name: state[name] for name in state}, file)
        y = braid.compile(path, device="cpu", weights=file)(x.numpy())
        np.testing.assert_allclose(y, module(x).detach(), rtol=1e-4, atol=1e-4)


def test_a_run_starts_from_a_state_dict_and_its_checkpoint_keeps_that(export, train, tmp_path):
    module, x, path = export(modules.Saved, PLAIN)
    safetensors.torch.save_file(relearn(module), tmp_path / "start")
    train(path, x, "--weights", tmp_path / "start", "--steps", "1")
    assert train(path, x)["first_step"] == 1
    train_in_pytorch(module, x)
    assert_computes_like(module, x, path, tmp_path / "learnt")


@pytest.mark.parametrize("dropped", ["embedding.weight", "head.weight"])
def test_a_tied_weight_may_be_saved_under_either_name(export, tmp_path, dropped):
    module, x, path = export(modules.TiedAndPadded, PLAIN)
    state = relearn(module)
    del state[dropped]
    safetensors.torch.save_file(state, tmp_path / "weights")
    assert_computes_like(module, x, path, tmp_path / "weights")


def test_one_of_two_merged_weights_is_given_alone(export, tmp_path):
    module, x, path = export(modules.Fresh, OPTIMISED)
    part = {"body.0.weight": torch.rand(4)}
    module.load_state_dict(part, strict=False)
    safetensors.torch.save_file(part, tmp_path / "weights")
    assert_computes_like(module, x, path, tmp_path / "weights")


@pytest.mark.parametrize(
    ("case", "form", "extra", "cause"),
    [
        (modules.BatchNorm, OPTIMISED, None, "folded the batch norm"),
        (modules.BatchNorm, OLD_FOLDED, None, "folded a batch norm"),
        (modules.Computed, OPTIMISED, None, "'variance' cannot be given"),
        (modules.UnitScale, OPTIMISED, None, "'scale' cannot be given"),
        (modules.Saved, OPTIMISED, None, "'order' cannot be given"),
        (modules.Saved, PLAIN, "head.wieght", "no parameter named 'head.wieght'"),
        (modules.TiedAndPadded, PLAIN, "head.weight", "two different values"),
    ],
)
def test_weights_that_would_not_all_take_effect_are_refused(
    export, tmp_path, case, form, extra, cause
):
    module, x, path = export(case, form)
    state = relearn(module) | ({extra: torch.rand(3, 4)} if extra else {})
    safetensors.torch.save_file(state, tmp_path / "weights")
    with pytest.raises(braid.InputError, match=cause):
        braid.compile(path, device="cpu", weights=tmp_path / "weights")(x.numpy())
