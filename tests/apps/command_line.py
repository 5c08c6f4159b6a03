"""Starts `braid` in the current folder, and writes the files that it reads."""

import json
import os
import struct
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
from onnx import numpy_helper

ROWS, STEPS = 8, 4
LAYERS = [
    {"linear": {"batch": ROWS, "width": 4, "out_width": 6}},
    "relu",
    {"linear": {"out_width": 3}},
]


def command(*words):
    program = Path(os.environ["BRAID_PROGRAMS"]) / "braid"
    return [program, *map(str, words), "--device", "cpu", "--json"]


def braid(*words):
    return subprocess.run(command(*words), capture_output=True, text=True, timeout=120)


def report(*words):
    done = braid(*words)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def untimed(text):
    """A report without what depends on this machine's speed at the moment."""
    timed = ("_us", "_speedup", "critical", "critical_path")
    return json.loads(
        text, object_hook=lambda found: {k: v for k, v in found.items() if not k.endswith(timed)}
    )


def all_files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def refusal(*words):
    """The message of a command that is refused, and leaves every file as it was."""
    before = all_files()
    done = braid(*words)
    assert done.returncode == 2, done.stderr
    assert all_files() == before
    return done.stderr


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def write_config(path, **keys):
    """JSON is also YAML."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(json.dumps({"model": LAYERS, **keys}))
    return Path(path)


def write_training(folder=".", name="train.yaml", x=None, train=(), **keys):
    data = {"tensors": {"x": "x.npy", "targets": "y.npy"}}
    train = {"data": data, "steps": STEPS, "optimiser": "sgd", **dict(train)}
    config = write_config(Path(folder, name), train=train, **keys)
    np.save(Path(folder, "x.npy"), normal(ROWS, 4) if x is None else x)
    np.save(Path(folder, "y.npy"), np.arange(ROWS) % 3)
    return config


def write_onnx(path, graph, external=None, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> g {graph}')
    model.graph.initializer.extend(numpy_helper.from_array(w, name) for name, w in weights.items())
    onnx.save(
        model, path, save_as_external_data=bool(external), location=external, size_threshold=0
    )
    return path


def write_product(path, w, rows=ROWS, **options):
    graph = f"(float[{rows}, {len(w)}] x) => (y) {{ y = MatMul(x, w) }}"
    return write_onnx(path, graph, w=w, **options)


def write_data_set(folder, x, y, number=0):
    data = Path(folder, f"test_data_set_{number}")
    data.mkdir(parents=True, exist_ok=True)
    onnx.save_tensor(numpy_helper.from_array(x, "x"), data / "input_0.pb")
    onnx.save_tensor(numpy_helper.from_array(y, "y"), data / "output_0.pb")


def write_weights(path, w):
    entry = {"dtype": "F32", "shape": w.shape, "data_offsets": [0, w.nbytes]}
    header = json.dumps({"w": entry}).encode()
    Path(path).write_bytes(struct.pack("<Q", len(header)) + header + w.tobytes())
    return path


def give(inputs):
    flags = []
    for name, array in inputs.items():
        np.save(f"given-{name}.npy", array)
        flags += ["--input", f"{name}=given-{name}.npy"]
    return flags


def first_output(source, inputs, *flags):
    return np.load(report("run", source, *give(inputs), *flags)["outputs"][0]["file"])
