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
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


@pytest.fixture
def plans(monkeypatch):
    """Those compiled so far for PyTorch."""
    made, real = [], braid._core.compile
    monkeypatch.setattr(braid._core, "compile", lambda *a: made.append(real(*a)) or made[-1])
    return made


@pytest.fixture
def live_plans(monkeypatch):
    """Counts the plans that can still be run, with Python's collector turned off."""
    runners = weakref.WeakSet()

    class Counted(braid._core.Runner):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            runners.add(self)

    monkeypatch.setattr(braid._core, "Runner", Counted)
    gc.disable()
    yield runners.__len__
    gc.enable()
