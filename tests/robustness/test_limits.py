"""Small files that ask for the impossible. The real program must refuse each with the cause, within
2 GiB of memory. A limit on processor time ends it if it gets lost."""

import json
import os
import resource
import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest
from onnx import AttributeProto, TensorProto, helper, numpy_helper

BRAID = Path(os.environ["BRAID_PROGRAMS"]) / "braid"
BRANCHES = Path(__file__).resolve().parents[2] / "configs/branches.braid"
LOWEST, HIGHEST = -(2**63), 2**63 - 1


def confine():
    resource.setrlimit(resource.RLIMIT_AS, (2**31, 2**31))
    resource.setrlimit(resource.RLIMIT_CPU, (60, 60))


@pytest.fixture
def refusal(tmp_path):
    def run(name, content, *command):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        result = subprocess.run(
            [BRAID, *(command or ("run", name)), "--device", "cpu"],
            cwd=tmp_path,
            preexec_fn=confine,
            capture_output=True,
            text=True,
            errors="replace",
        )
        assert result.returncode == 2, result.stderr
        return result.stderr

    return run


@pytest.mark.parametrize(
    ("statements", "cause"),
    [
        (f"input x: float32[{2**60}]", "more than 2^48 elements"),
        (f"input x: float32[{2**40}]\noutput y = neg(x)", "too large for this machine's memory"),
        (f"constant c: float32[{2**40}] = random(1)", "too large for this machine's memory"),
        (f"constant c: float32[{2**30}] = 1", "too large for this machine's memory"),
        (f"input x: float32{[1] * 65}", "65 axes"),
        (f"input x: int8[1]\ntemporary t: int8[{2**40}]\nt[:1] = copy(x)", "written in parts"),
        (f"input x: int8[1]\ny = copy(x{{strides=[{LOWEST}]}})", "reaches outside"),
        (f"input x: int8[1]\ny = copy(x{{shape=[0, 4], strides=[1, {2**62}]}})", "reaches outside"),
    ],
)
def test_text_programs(refusal, statements, cause):
    assert cause in refusal("program.braid", f"braid 1\n{statements}\n")


def exploding_aliases():
    levels = [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 10)}]" for n in range(1, 20)]
    return "\n".join(["a0: &a0 relu", *levels])


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        pytest.param(exploding_aliases(), "with its aliases, it is too large", id="explosion"),
        pytest.param("model: " + "[" * 100_000, "nested too deeply", id="nesting"),
        ("version:\u00a01\n# A comment\nmodel: relu", "line 1 has a no-break space"),
        ("model: &a [*a]", "contains itself"),
        ("model: {linear: {width: 16777216, out_width: 16777216}}", "2^28 weights"),
    ],
)
def test_configs(refusal, config, cause):
    assert cause in refusal("config.yaml", config)


def npy(shape):
    header = str({"descr": "<f4", "fortran_order": False, "shape": shape}).encode()
    return b"\x93NUMPY\x01\x00" + struct.pack("<H", len(header)) + header


def safetensors(shape):
    entry = {"dtype": "F32", "shape": shape, "data_offsets": [0, 4 * shape[0]]}
    header = json.dumps({"x": entry}).encode()
    return struct.pack("<Q", len(header)) + header


def tensor_proto(shape):
    return TensorProto(data_type=TensorProto.FLOAT, dims=shape).SerializeToString()


@pytest.mark.parametrize(
    ("name", "write"), [("x.npy", npy), ("x.safetensors", safetensors), ("x.pb", tensor_proto)]
)
def test_tensor_files(refusal, name, write):
    command = ("run", BRANCHES, "--input", f"x={name}")
    assert "more than 2^48 elements" in refusal(name, write((2**60,)), *command)
    assert str(2**40 if name == "x.pb" else 2**42) in refusal(name, write((2**40,)), *command)
    assert "65 axes" in refusal(name, write((1,) * 65), *command)


def test_costs_files(refusal):
    start = '{"format": "braid costs", "version": '
    nested = start + '1, "more": ' + "[" * 10**6 + "]" * 10**6 + "}"
    saving = ("bench", BRANCHES, "--runs", "1", "--save-costs", "costs.json")
    assert "nested too deeply" in refusal("costs.json", nested, *saving)
    using = ("run", BRANCHES, "--costs", "costs.json")
    assert "version 1e+300" in refusal("costs.json", start + "1e300}", *using)
    assert "version 4294967297" in refusal("costs.json", start + "4294967297}", *using)


def graph(nodes, inputs=(), outputs=("y",), weights=()):
    def ports(names):
        return [helper.make_empty_tensor_value_info(n) if isinstance(n, str) else n for n in names]

    return helper.make_graph(nodes, "graph", ports(inputs), ports(outputs), weights)


def model(main, functions=(), opset=23):
    opsets = [helper.make_opsetid("", opset)]
    whole = helper.make_model(main, opset_imports=opsets, functions=functions, ir_version=10)
    return whole.SerializeToString()


def one_node(op_type, *operands, opset=23, **attributes):
    """A tuple is the shape of an input, None is omitted, and anything else is a weight."""
    names, inputs, weights = [], [], []
    for operand in operands:
        names.append("" if operand is None else f"x{len(names)}")
        if isinstance(operand, tuple):
            inputs.append(helper.make_tensor_value_info(names[-1], TensorProto.FLOAT, operand))
        elif operand is not None:
            weights.append(numpy_helper.from_array(np.asarray(operand), names[-1]))
    node = helper.make_node(op_type, names, ["y"], **attributes)
    return model(graph([node], inputs, weights=weights), opset=opset)


def hollow(shape, node):
    """`node` reads "x", which has that shape and takes no memory."""
    sizes = numpy_helper.from_array(np.array(shape), "shape")
    one = numpy_helper.from_array(np.ones((1, 1, 1), np.float32), "one")
    nodes = [helper.make_node("ConstantOfShape", ["shape"], ["x"]), node]
    return model(graph(nodes, weights=[sizes, one]))


def doubling_functions(body_of, leaf, **arguments):
    """Forty functions, each of which uses the one below it, or its argument, twice."""
    bodies = [leaf, *(body_of(f"f{level}") for level in range(40))]
    functions = [
        helper.make_function("own", f"f{level}", ["x"], ["y"], body, [], list(arguments))
        for level, body in enumerate(bodies)
    ]
    call = helper.make_node("f40", ["x"], ["y"], domain="own", **arguments)
    return model(graph([call], [helper.make_tensor_value_info("x", 1, [1])]), functions)


def two_calls(below):
    return [helper.make_node(below, [a], [b], domain="own") for a, b in ("xt", "ty")]


def choice_of_argument():
    node = helper.make_node("If", ["x"], ["y"])
    for name in ("then_branch", "else_branch"):
        node.attribute.add(name=name, type=AttributeProto.GRAPH, ref_attr_name="g")
    return node


def call_with_choice(below):
    return [helper.make_node(below, ["x"], ["y"], domain="own", g=graph([choice_of_argument()]))]


RELU = helper.make_node("Relu", ["x"], ["y"])
LARGE = helper.make_node("Constant", [], ["y"], value=numpy_helper.from_array(np.zeros(10**5)))
MODELS = {
    "input": (one_node("Relu", (2**60,)), "more than 2^48 elements"),
    "rank": (one_node("Reshape", (1,), [1] * 65), "65 axes"),
    "range": (one_node("Range", 0, 2**30, 1), "the limit is 2^26"),
    "one_hot": (one_node("OneHot", [0], 2**30, [0, 1]), "the limit is 2^26"),
    "reflection": (one_node("Pad", (2,), [0, 2**30], mode="reflect"), "the limit is 2^26"),
    "resize": (one_node("Resize", (2,), None, None, [2**30]), "the limit is 2^26"),
    "non_zero": (hollow([2**40], helper.make_node("NonZero", ["x"], ["y"])), "too large"),
    "steps": (hollow([2**30, 1, 1], helper.make_node("RNN", ["x", "one", "one"], ["y"])), "steps"),
    "parts": (hollow([2**40], helper.make_node("SplitToSequence", ["x"], ["y"])), "tensors"),
    "calls": (doubling_functions(two_calls, [RELU]), "more than 2000000 nodes"),
    "constants": (doubling_functions(two_calls, [LARGE]), "512 MiB"),
    "arguments": (
        doubling_functions(call_with_choice, [choice_of_argument()], g=graph([RELU])),
        "more than 2000000 nodes",
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_onnx_models(refusal, name):
    content, cause = MODELS[name]
    assert cause in refusal("model.onnx", content)


def test_a_sequence_that_grows_without_end(refusal):
    body = graph(
        [helper.make_node("SequenceInsert", ["few", "i"], ["more"])],
        ["i", "go", "few"],
        ["go", "more"],
    )
    nodes = [
        helper.make_node("SequenceEmpty", [], ["none"], dtype=TensorProto.INT64),
        helper.make_node("Loop", ["trips", "", "none"], ["all"], body=body),
        helper.make_node("SequenceLength", ["all"], ["y"]),
    ]
    content = model(graph(nodes, weights=[numpy_helper.from_array(np.array(10**9), "trips")]))
    assert "more than 100000 tensors" in refusal("model.onnx", content, "explain", "model.onnx")
