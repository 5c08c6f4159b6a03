"""What a saved plan keeps of its model, and what it refuses."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pytest
from command_line import braid, command, first_output, give, normal, refusal, report, write_onnx

STORED = Path(__file__).parents[1] / "engine/stored/plan"


def output_shapes(source):
    text = subprocess.check_output([command()[0], "info", source, "--json"])
    return [output["shape"] for output in json.loads(text)["outputs"]]


@pytest.mark.parametrize("lengths", ["3,4", "1..9"], ids=["written out", "templates"])
def test_outputs_keep_the_names_of_their_open_sizes(lengths):
    graph = """(float[batch, length] x) => (float[batch, twice] y, float[rows, length] z) {
        y = Concat<axis = 1>(x, x) z = Neg(x) }"""
    model = write_onnx("model.onnx", graph)
    report("compile", model, "-o", "a.plan", "--dim", "batch=1,2", "--dim", f"length={lengths}")
    report("compile", "a.plan", "-o", "b.plan")
    assert output_shapes("a.plan") == output_shapes("b.plan") == output_shapes(model)
    report("compile", "a.plan", "-o", "c.plan", "--dim", "length=3")
    assert output_shapes("c.plan") == [["batch", 6], ["rows", 3]]


def test_a_file_that_needs_no_names_keeps_version_1():
    model = write_onnx("model.onnx", "(float[n, 2] x) => (float[n, other] y) { y = Neg(x) }")
    report("compile", model, "-o", "a.plan", "--dim", "n=1,2")
    assert Path("a.plan").read_text().startswith("braid plan 1\n")


def test_a_stored_file_with_names_still_opens():
    plan = STORED / "version_2_names.plan"
    assert output_shapes(plan) == [["twice"]]
    assert first_output(plan, {"x": np.float32([1, 2])}).tolist() == [1, 2, 1, 2]


@pytest.mark.parametrize("other", [-0.0, 1e-30, np.nan])
@pytest.mark.parametrize("sizes", [(), ("--dim", "n=2..2")])
def test_a_pinned_input_takes_no_other_value(other, sizes):
    graph = """(float s, float[n] x) => (y) {
        inverse = Reciprocal(s) is_up = Greater(inverse, zero)
        y = If(is_up) <then_branch = a () => (t) { t = Neg(x) },
                       else_branch = b () => (e) { e = Concat<axis = 0>(x, x) }> }"""
    model = write_onnx("model.onnx", graph, zero=np.array(0, np.float32))
    inputs = {"s": np.float32(0), "x": normal(2)}
    done = braid("compile", model, "-o", "a.plan", *give(inputs), *sizes)
    assert "data in 's', so the plan refuses any other values" in done.stderr
    assert (first_output("a.plan", inputs) == -inputs["x"]).all()
    assert report("bench", "a.plan")["results"][0]["passed"]  # It takes the pinned value.
    flags = give({**inputs, "s": np.float32(other)})
    assert "s float32[] of another value" in refusal("run", "a.plan", *flags)

    # An Instance runs the plan with no such list, and so the program checks too.
    lines = Path("a.plan").read_text().splitlines(keepends=True)
    Path("a.plan").write_text("".join(line for line in lines if not line.startswith('pinned "')))
    done = braid("run", "a.plan", *flags)
    assert done.returncode == 1 and "the value that this plan was compiled for" in done.stderr


@pytest.mark.parametrize("has_inputs", [False, True])
def test_no_plan_is_saved_for_state_that_grows(has_inputs):
    graph = """(float[2] x, float[past] c) => (y, float[total] d) {
        d = Concat<axis = 0>(c, x) y = ReduceSum(d) }"""
    flags = "--state", "c=d", *(give({"x": normal(2)}) if has_inputs else ())
    message = refusal("compile", write_onnx("model.onnx", graph), "-o", "a.plan", *flags)
    assert "cannot hold state that grows" in message
