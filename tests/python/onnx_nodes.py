"""Models of one ONNX node, and their results in ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import braid

MICROSOFT = "com.microsoft."


def normal(*shape):
    """The same shape always gives the same numbers, so no test depends on another."""
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def several(count, *shape):
    return list(normal(count, *shape))


def make_node(op, inputs, outputs, **attributes):
    domain, _, name = op.rpartition(".")
    return helper.make_node(name, inputs, outputs, domain=domain, **attributes)


def save_model(path, nodes, inputs, outputs, weights=(), opset=20):
    """`inputs` and `outputs` are ports. `weights` are arrays by name."""
    tensors = [numpy_helper.from_array(np.asarray(x), name) for name, x in dict(weights).items()]
    graph = helper.make_graph(nodes, "graph", inputs, outputs, tensors)
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=9), path)
    return path


def port(name, dtype, shape):
    return helper.make_tensor_value_info(
        name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape
    )


def write_node(folder, op, arrays, outputs=1, opset=20, **attributes):
    """The node's file, and its inputs by name. An array that is None is left out."""
    names = ["" if x is None else f"x{i}" for i, x in enumerate(arrays)]
    inputs = {name: np.asarray(x) for name, x in zip(names, arrays, strict=True) if name}
    results = [f"y{i}" for i in range(outputs)]
    ports = [port(name, x.dtype, x.shape) for name, x in inputs.items()]
    empty = [helper.make_empty_tensor_value_info(name) for name in results]
    node = make_node(op, names, results, **attributes)
    return save_model(folder / "node.onnx", [node], ports, empty, opset=opset), inputs


def run_braid(path, inputs, device, **settings):
    results = braid.compile(path, device=device, **settings)(**inputs)
    return list(results) if isinstance(results, tuple) else [results]


def run_runtime(path, inputs):
    return onnxruntime.InferenceSession(path).run(None, inputs)


def assert_close(actual, expected, tolerance=2e-5):
    for one, other in zip(actual, expected, strict=True):
        scale = np.abs(other[np.isfinite(other)]).max(initial=1)
        np.testing.assert_allclose(one, other, rtol=0, atol=tolerance * scale, strict=True)


def check_node(folder, device, op, arrays, tolerance=2e-5, **options):
    path, inputs = write_node(folder, op, arrays, **options)
    assert_close(run_braid(path, inputs, device), run_runtime(path, inputs), tolerance)
