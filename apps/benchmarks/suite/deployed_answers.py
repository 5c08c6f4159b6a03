"""What a deployed file should give, and how far from that a right engine can be."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

Feed = dict[str, Any]

# The inputs that are an operator's weights and their zero point, if its activations are unsigned.
WEIGHT_INPUTS = {
    "MatMulInteger": (1, 3),
    "QAttention": (1, 7),
    "QGemm": (3, 5),
    "QLinearConv": (3, 5),
}


def largest_error(results: Sequence[Any], expected: Sequence[Any]) -> float:
    """Relative, in the L2 norm."""
    errors = [0.0]
    for result, right in zip(results, expected, strict=True):
        exact = np.asarray(right, np.float64)
        size = max(float(np.linalg.norm(exact)), 1e-30)
        fits = result.shape == exact.shape
        errors.append(float(np.linalg.norm(result - exact)) / size if fits else np.inf)
    return float(np.max(errors))


def graphs_in(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from graphs_in(attribute.g)


def load_unsaturated(path: Path) -> onnx.ModelProto:
    """Without VNNI, ONNX Runtime saturates signed weights. The same ones are exact if unsigned."""
    model = onnx.load(path)
    names = {
        node.input[i] for node in model.graph.node for i in WEIGHT_INPUTS.get(node.op_type, ())
    }
    for tensor in model.graph.initializer:
        if tensor.name in names and tensor.data_type == onnx.TensorProto.INT8:
            shifted = numpy_helper.to_array(tensor).astype(np.int16) + 128
            tensor.CopyFrom(numpy_helper.from_array(shifted.astype(np.uint8), tensor.name))
    return model


def open_as_written(model: onnx.ModelProto) -> Callable[[Feed], Feed]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    names = [port.name for port in session.get_outputs()]
    return lambda feed: dict(zip(names, session.run(None, feed), strict=True))


def disturb(model: onnx.ModelProto, numbers: np.random.Generator) -> None:
    """As another engine's rounding would; if activations are quantised, enough to flip steps."""
    has_steps = any(node.op_type.endswith("QuantizeLinear") for node in model.graph.node)
    size = 1e-5 if has_steps else 5e-7
    for graph in graphs_in(model.graph):
        for tensor in graph.initializer:
            is_weight = np.prod(tensor.dims) > 8 or tensor.name.endswith("scale")
            if tensor.data_type == onnx.TensorProto.FLOAT and is_weight:
                values = numpy_helper.to_array(tensor)
                noise = 1 + size * numbers.standard_normal(values.shape, np.float32)
                tensor.CopyFrom(numpy_helper.from_array(np.asarray(values * noise), tensor.name))
        for attribute in (a for node in graph.node for a in node.attribute):
            if attribute.name == "accuracy_level":  # An engine may be more exact than it asks.
                attribute.i = 0


def write_answers(folder: Path, feeds: Sequence[Feed]) -> None:
    """A data set for each feed. The tolerance is twice the most that a disturbance changes."""
    model = load_unsaturated(folder / "model.onnx")
    answers = list(map(open_as_written(model), feeds))
    for number, (feed, answer) in enumerate(zip(feeds, answers, strict=True)):
        data_set = folder / f"test_data_set_{number}"
        data_set.mkdir(exist_ok=True)
        inputs = {port.name: feed[port.name] for port in model.graph.input}
        for kind, tensors in ("input", inputs), ("output", answer):
            for i, (name, value) in enumerate(tensors.items()):
                onnx.save_tensor(numpy_helper.from_array(value, name), data_set / f"{kind}_{i}.pb")
    numbers, tolerance = np.random.default_rng(0), 1e-3
    for _ in range(3):
        disturb(model, numbers)
        for moved, answer in zip(map(open_as_written(model), feeds), answers, strict=True):
            tolerance = max(tolerance, 2 * largest_error([*moved.values()], [*answer.values()]))
    if not tolerance < 0.5:
        raise ValueError("rounding alone changes its results too much to check them")
    (folder / "tolerance.txt").write_text(f"{tolerance:.1e}\n")
