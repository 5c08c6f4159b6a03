"""Writes a model as an ONNX test-data folder, which appears only once it is whole and checked."""

import os
import tempfile
from pathlib import Path

import architectures
import onnx
import onnxruntime
import torch
from cases import Case

# Only to catch a faulty exporter. Deep convolutional models lose several percent in float16.
LARGEST_ERROR = {"float32": 1e-3, "float16": 0.2}


def run_as_written(path: Path, x: torch.Tensor) -> torch.Tensor:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = torch.get_num_threads()
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    (result,) = session.run(["output"], {"input": x.numpy()})
    return torch.from_numpy(result)


def prepare(case: Case, folder: Path) -> None:
    os.nice(5)  # torch.compile runs beside this, takes longer, and is on the clock.
    export(case, folder)


def export(case: Case, folder: Path) -> None:
    model, x, expected = architectures.build(case)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder.parent) as staging:
        draft = Path(staging) / folder.name
        data_set = draft / "test_data_set_0"
        data_set.mkdir(parents=True)
        path = draft / "model.onnx"
        torch.onnx.export(
            model, (x,), path, input_names=["input"], output_names=["output"], verbose=False
        )
        error = architectures.relative_error(run_as_written(path, x), expected)
        if not error <= LARGEST_ERROR[case.dtype]:
            raise ValueError(f"ONNX Runtime finds an error of {error:.1e} in the exported model")
        for name, tensor in {"input": x, "output": expected}.items():
            proto = onnx.numpy_helper.from_array(tensor.numpy(), name)
            onnx.save_tensor(proto, data_set / f"{name}_0.pb")
        draft.rename(folder)
