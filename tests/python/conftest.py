import functools
import gc
import os
import subprocess
import sys
import textwrap
import weakref
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest

import braid

ROOT = Path(__file__).resolve().parents[2]


@functools.cache
def why_no_gpu():
    try:
        braid.compile(ROOT / "configs/branches.braid", device="cuda")
    except braid.InputError as error:
        return str(error)
    return None


@pytest.fixture
def cuda():
    if why_no_gpu():
        (pytest.fail if os.environ.get("BRAID_REQUIRE_GPU") == "1" else pytest.skip)(why_no_gpu())
    return "cuda"


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    return "cpu" if request.param == "cpu" else request.getfixturevalue("cuda")


@pytest.fixture
def write_onnx(tmp_path):
    def write(graph, name="model.onnx", **weights):
        model = onnx.parser.parse_model('<ir_version: 9, opset_import: ["": 20]>' + graph)
        for key, value in weights.items():
            model.graph.initializer.append(onnx.numpy_helper.from_array(value, key))
        onnx.save(model, tmp_path / name)
        return tmp_path / name

    return write


@pytest.fixture
def write_text(tmp_path):
    def write(*lines):
        path = tmp_path / "program.braid"
        path.write_text("\n".join(["braid 1", *lines, ""]))
        return path

    return write


@pytest.fixture
def weights():
    return np.random.default_rng(0).standard_normal((4, 3), np.float32)


@pytest.fixture
def layer(write_onnx, weights):
    """y = tanh(x @ weights), for any batch."""
    graph = "layer (float[batch, 4] x) => (float[batch, 3] y) { p = MatMul(x, w) y = Tanh(p) }"
    return write_onnx(graph, w=weights)


@pytest.fixture
def run_python(tmp_path):
    """Runs a script in a new process, which must end well and silently, and gives its output."""

    def run(script):
        command = [sys.executable, "-c", textwrap.dedent(script)]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=200)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout.strip()

    return run


@pytest.fixture
def fresh_torch():
    import torch

    torch.manual_seed(0)
    torch.compiler.reset()
    # `dynamic=False` turns this off around each call, and threads that overlap can leave it so.
    with (
        torch._dynamo.config.patch(automatic_dynamic_shapes=True),
        torch.backends.cudnn.flags(enabled=True, allow_tf32=False),
    ):
        yield


@pytest.fixture
def models(monkeypatch):
    """The engine's models that PyTorch's graphs still hold, and the plans compiled for any."""
    living, plans = weakref.WeakSet(), []

    class Counted(braid._core.Model):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.seen = set()
            living.add(self)

        def sized(self, sizes, steady_inputs):
            sized = super().sized(sizes, steady_inputs)
            if (*sizes.items(),) not in self.seen:
                self.seen.add((*sizes.items(),))
                plans.append(sized if self.is_recording else None)
            return sized

    Counted.is_recording, Counted.living, Counted.plans = False, living, plans
    monkeypatch.setattr(braid._core, "Model", Counted)
    return Counted


@pytest.fixture
def plans(models):
    """One for each part and size that has been compiled for PyTorch."""
    models.is_recording = True
    yield models.plans
    models.plans.clear()


@pytest.fixture
def live_plans(models):
    """Counts the plans that are kept, with Python's collector turned off."""
    gc.disable()
    yield lambda: max((model.plans_kept for model in models.living), default=0)
    gc.enable()
