"""Ranges of sizes, and `info` on a model."""

import json
import subprocess

import numpy as np
import pytest
from command_line import (
    braid,
    command,
    first_output,
    give,
    normal,
    refusal,
    report,
    untimed,
    write_onnx,
)
from command_line import write_product as product
from numpy.testing import assert_allclose

W = normal(4, 3)


def info(source, *flags):
    program = command()[0]
    return subprocess.check_output([program, "info", source, *flags], text=True)


def test_a_saved_range_serves_its_sizes_and_no_others():
    model = product("model.onnx", W, rows="rows")
    assert len(report("compile", model, "-o", "a.plan", "--dim", "rows=0..11,20")["plans"]) == 13
    assert "13 plans" in subprocess.check_output([command()[0], "verify", "a.plan"], text=True)
    for rows in (0, 7, 20):
        x = normal(rows, 4)
        assert_allclose(first_output("a.plan", {"x": x}), x @ W, atol=1e-5)
    assert "rows=0..11,20" in refusal("run", "a.plan", *give({"x": normal(12, 4)}))
    assert "rows=0..11,20" in refusal("run", "a.plan", "--dim", "rows=12")
    assert "no saved plan has rows=12" in refusal("run", "a.plan", "--dim", "rows=10..20")
    assert "float32[rows, 4]" in info("a.plan")


def test_a_range_limits_no_input_and_random_ones_get_its_highest_size():
    model = product("model.onnx", W, rows="rows")
    assert report("run", model, "--dim", "rows=2..9:3")["outputs"][0]["shape"] == [8, 3]
    ranged, fixed = (braid("explain", model, "--dim", f"rows={n}") for n in ("2..8", 8))
    assert ranged.returncode == 0 and untimed(ranged.stdout) == untimed(fixed.stdout)
    x = normal(30, 4)
    assert_allclose(first_output(model, {"x": x}, "--dim", "rows=1..2"), x @ W, atol=1e-5)


@pytest.mark.parametrize(
    ("size", "cause"),
    [
        ("rows=5..2", "goes upwards"),
        ("rows=1..4:0", "goes upwards"),
        ("rows=1..", "LOW..HIGH"),
        ("rows=1...4", "LOW..HIGH"),
        ("rows=1..100000", "at most 4096"),
        ("columns=1..4", "no input has a size named 'columns'"),
    ],
)
def test_a_wrong_range_is_refused(size, cause):
    model = product("model.onnx", W, rows="rows")
    assert cause in refusal("compile", model, "-o", "a.plan", "--dim", size)


def test_run_reports_the_stages_of_its_own_call():
    """A second call would find no row."""
    graph = """(float[3] x, int64[1] at) => (next, y) {
        next = Add(at, one) row = Slice(w, at, next) flat = Reshape(row, three)
        y = Add(x, flat) }"""
    model = write_onnx("model.onnx", graph, w=W[:1], one=np.array([1]), three=np.array([3]))
    assert report("run", model, "--state", "at=next")["stages"]


def test_info_lists_inputs_and_outputs():
    graph = "(float[n, ?] x, int64 i) => (float[n] y, z) { y = Gather<axis=1>(x, i) z = Add(y, b) }"
    model = write_onnx("model.onnx", graph, b=np.ones(1, np.float32))
    assert json.loads(info(model, "--json")) == {
        "inputs": [
            {"name": "x", "dtype": "float32", "shape": ["n", "x:1"]},
            {"name": "i", "dtype": "int64", "shape": []},
        ],
        "outputs": [
            {"name": "y", "dtype": "float32", "shape": ["n"]},
            {"name": "z", "dtype": None, "shape": None},
        ],
    }
    assert "input x float32[n, x:1]" in " ".join(info(model).split())
