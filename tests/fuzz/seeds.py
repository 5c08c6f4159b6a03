"""Writes the fuzzers' first inputs, a folder for each reader: seeds.py BRAID FOLDER"""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

ROOT = Path(__file__).resolve().parents[2]
NODE_TESTS = Path("/usr/share/libonnx-testdata/data/node")
LARGEST = 8000

sys.path.insert(0, str(ROOT / "tests/conformance"))
from against_runtime import build_model  # noqa: E402
from random_nodes import FAMILIES, Dice  # noqa: E402


def loosened(model, values):
    """Short lists become weights in typed fields, where the mutator can change them."""
    graph = model.graph
    values = values | {w.name: numpy_helper.to_array(w) for w in graph.initializer}
    first = graph.input[0].name if len(graph.input) > 1 else None
    weights, inputs = [], []
    for name, value in values.items():
        kind = helper.np_dtype_to_tensor_dtype(value.dtype)
        if name != first and value.ndim <= 1 and value.dtype in (np.int64, np.float32):
            weights.append(helper.make_tensor(name, kind, value.shape, value.flatten()))
        else:
            inputs.append(helper.make_tensor_value_info(name, kind, value.shape))
    outputs = [onnx.ValueInfoProto(name=output.name) for output in graph.output]
    graph.CopyFrom(helper.make_graph(graph.node, "", inputs, outputs, weights))
    return model.SerializeToString()


def onnx_models():
    for family in FAMILIES:
        for number in range(10):
            dice = Dice(number)
            yield loosened(*build_model(family(dice), dice))
    kinds = set()
    for folder in sorted(NODE_TESTS.glob("*")):
        model = onnx.load(folder / "model.onnx")
        node = model.graph.node[0]
        kind = (node.op_type, len(node.input), *(a.name for a in node.attribute))
        if kind in kinds or not all(i.type.HasField("tensor_type") for i in model.graph.input):
            continue
        kinds.add(kind)
        files = sorted(folder.glob("test_data_set_0/input_*.pb"))
        arrays = [numpy_helper.to_array(onnx.load_tensor(file)) for file in files]
        yield loosened(model, {i.name: a for i, a in zip(model.graph.input, arrays, strict=True)})


def plans_of(braid, models, scratch):
    for model in models:
        (scratch / "model.onnx").write_bytes(model)
        command = [braid, "compile", "model.onnx", "-o", "model.plan", "--device", "cpu"]
        if subprocess.run(command, cwd=scratch, capture_output=True).returncode == 0:
            yield (scratch / "model.plan").read_text()


def examples(language):
    for page in sorted(ROOT.glob("docs/**/*.md")):
        yield from re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def shrunk(config):
    return re.sub(r"(width|length|count): \d{2,}", r"\1: 12", config)


def main(braid, folder, scratch):
    def write(reader, seeds):
        (folder / reader).mkdir(parents=True, exist_ok=True)
        for number, seed in enumerate(seeds):
            data = seed.encode() if isinstance(seed, str) else seed
            if len(data) <= LARGEST:
                (folder / reader / f"seed-{number}").write_bytes(data)

    def read(pattern):
        return [file.read_bytes() for file in sorted(ROOT.glob(pattern))]

    models = list(onnx_models())
    write("onnx", models)

    plans = [plan for plan in plans_of(braid, models[::3], scratch) if "stored(" not in plan]
    write("plan", read("tests/engine/stored/plan/*.plan") + plans)
    programs = ["braid 1" + plan.split("[program]")[1].split("[kernels]")[0] for plan in plans]
    write("text", read("configs/*.braid") + programs)

    configs = [config.decode() for config in read("configs/*.yaml")] + list(examples("yaml"))
    write("config", map(shrunk, configs))

    costs = scratch / "costs.json"
    bench = [braid, "bench", ROOT / "configs/branches.braid", "--device", "cpu"]
    subprocess.run([*bench, "--save-costs", costs], check=True, capture_output=True)
    write("costs", [costs.read_bytes()])

    arrays = [np.arange(6).reshape(2, 3).astype(kind) for kind in ("?", "i1", "f2", "f4", "i8")]
    write("pb", [numpy_helper.from_array(array, "x").SerializeToString() for array in arrays])
    for number, array in enumerate([*arrays, arrays[3].T, arrays[4].astype(">i4")]):
        np.save(scratch / f"{number}.npy", array)
    write("npy", [file.read_bytes() for file in sorted(scratch.glob("*.npy"))])

    write("safetensors", read("tests/**/*.safetensors"))
    write("checkpoint", read("tests/apps/checkpoint-1/*.safetensors"))

    assignments = [{"instruction": number, "stream": number % 2} for number in range(3)]
    findings = {
        "merges": True,
        "program": "DIGEST",
        "pace": {"stream_limit": 2, "assignments": assignments},
        "choices": ["2", "3", "9"],
        "costs": [{"us": 2.5, "share": 0.25}] * 3,
    }
    write("findings", [json.dumps(findings, indent=1)])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]), Path(temporary))
