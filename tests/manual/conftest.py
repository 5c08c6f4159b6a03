"""A folder like a reader's: a built checkout, and the files that the manual calls theirs."""

import os
import re
import shutil
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest
from pages import ROOT

IMAGE = (3, 224, 224)
MODELS = {
    "model": "(float[1, 3, 224, 224] x) => (y) { y = GlobalAveragePool(x) }",
    "classifier": """(float[batch, 3, 224, 224] image) => (scores)
        <float[3, 2] w = {1, 2, 3, 4, 5, 6}>
        { pooled = GlobalAveragePool(image) flat = Flatten(pooled) scores = MatMul(flat, w) }""",
    "encoder": """(int64[batch_size, sequence_length] input_ids,
                   int64[batch_size, sequence_length] attention_mask) => (y)
        { y = Mul(input_ids, attention_mask) }""",
    "stream": """(float[batch, 4] x, float[batch, 4] h_in) => (y, h_out)
        { h_out = Add(x, h_in) y = Tanh(h_out) }""",
    "decoder/model": """(int64[batch, new] input_ids, float[batch, past, 4] "past_key_values.0.key")
        => (logits, "present.0.key") <float[4, 4] w = {0,1,2,3, 1,2,3,0, 2,3,0,1, 3,0,1,2}>
        { logits = Gather(w, input_ids)
          "present.0.key" = Concat<axis = 1>("past_key_values.0.key", logits) }""",
    "detector": """(float[1, 3, 224, 224] x) => (y)
        { pooled = GlobalMaxPool(x) found = NonZero(pooled) y = Neg(found) }""",
    "custom": "(float[4] x) => (y) { y = com.example.ScaledSum<scale = 0.5>(x, x) }",
}
TENSORS = {
    "x": np.ones((1, *IMAGE), np.float32),
    "ids": np.ones((1, 8), np.int64),
    "mask": np.ones((1, 8), np.int64),
    "images": np.ones((2, *IMAGE), np.float32),
    "labels": np.arange(2),
}


@pytest.fixture(scope="session")
def build():
    return Path(os.environ["BRAID_BUILD"])


@pytest.fixture
def two_cores():
    """The CPU's plans, and so the output that the guides show, depend on the number of cores."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(cores)[:2])
    yield
    os.sched_setaffinity(0, cores)


@pytest.fixture
def checkout(build, two_cores, tmp_path, monkeypatch):
    """It is the current folder, and the home folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv(
        "HF_HOME", os.environ.get("HF_HOME", str(Path.home() / ".cache/huggingface"))
    )
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PATH", str(build / "bin"), prepend=os.pathsep)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    Path("build").symlink_to(build)
    Path("apps").symlink_to(ROOT / "apps")
    shutil.copytree(ROOT / "configs", "configs")
    for config in Path("configs").glob("*.yaml"):
        config.write_text(re.sub(r"\bsteps: \d+", "steps: 2", config.read_text()))

    header = '<ir_version: 9, opset_import: ["": 20, "com.example": 1]>'
    Path("decoder").mkdir()
    for name, graph in MODELS.items():
        onnx.save(onnx.parser.parse_model(f"{header} {Path(name).name} {graph}"), f"{name}.onnx")
    for name, array in TENSORS.items():
        np.save(f"{name}.npy", array)
