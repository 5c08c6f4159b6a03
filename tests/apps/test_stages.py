"""The commands on models whose sizes depend on data."""

import json
from pathlib import Path

import numpy as np
import pytest
from command_line import braid, give, normal, refusal, report, write_data_set, write_onnx

W = normal(4, 3)
KEPT = """keep = Greater(top, zero) kept = Compress<axis = 0>(x, keep) y = MatMul(kept, w)"""


def write_filter(path="model.onnx", top="top = ReduceMax<axes = [1], keepdims = 0>(x)"):
    Path(path).parent.mkdir(exist_ok=True)
    graph = f"(float[n, 4] x) => (float[k, 3] y) {{ {top} {KEPT} }}"
    return write_onnx(path, graph, w=W, zero=np.array(0, np.float32))


def write_growing_loop():
    """The first two of its 50 turns have their own sizes."""
    graph = """(float[2] x) => (y) {
        y = Loop(turns, "", x) <body = b (int64 i, bool go, float[?] v) => (bool on, float[?] u) {
            on = Identity(go) both = Concat<axis = 0>(v, x) all = NonZero(both)
            twice = Add(both, both) u = Slice(twice, start, end) }> }"""
    return write_onnx(
        "loop.onnx", graph, turns=np.array(50), start=np.array([0]), end=np.array([6])
    )


@pytest.mark.parametrize("rows", [5, 2000], ids=["could be pinned", "too large to pin"])
def test_bench_times_whole_calls_under_each_schedule(rows):
    flags = "--mode", "serial,threads", "--threads", 2, "--runs", 3, "--output-dir", "results"
    done = braid("bench", write_filter(), *give({"x": normal(rows, 4)}), *flags)
    assert done.returncode == 0 and "depend on the data" not in done.stderr
    results = json.loads(done.stdout)["results"]
    assert [row["mode"] for row in results] == ["serial", "threads"]
    for row in results:
        assert row["matches_serial"] and row["median_us"] > 0 and row["plans"] > 1
        assert [stage["mode"] for stage in row["stages"]] == [row["mode"]] * row["plans"]
    assert Path("results/bench.svg").read_text().count('height="14" fill') == 2


def test_bench_judges_what_it_timed():
    write_filter("folder/model.onnx")
    x = normal(2000, 4)
    y = x[x.max(1) > 0] @ W
    write_data_set("folder", x, y)
    assert report("bench", "folder", "--runs", 1)["results"][0]["relative_error"] < 1e-6
    write_data_set("folder", x, y * 1.01)
    assert braid("bench", "folder", "--runs", 1).returncode == 1


def test_timed_calls_start_from_the_same_draws():
    noise = "noise = RandomNormalLike(x) top = ReduceMean<axes = [1], keepdims = 0>(noise)"
    rows = report("bench", write_filter(top=noise), "--dim", "n=99", "--streams", "1,2")["results"]
    assert [row["matches_serial"] for row in rows] == [True, True]


def test_timed_calls_start_from_the_first_state():
    """A second call would find no row."""
    graph = """(float[3] x, int64[1] at) => (next, y) {
        next = Add(at, one) row = Slice(w, at, next) flat = Reshape(row, three)
        y = Add(x, flat) }"""
    model = write_onnx("model.onnx", graph, w=W[:1], one=np.array([1]), three=np.array([3]))
    assert report("bench", model, "--state", "at=next")["results"][0]["passed"]
    assert report("run", model, "--state", "at=next", "--trace", "call.json")["plans"] > 1


@pytest.mark.parametrize("verb", ["run", "explain"])
@pytest.mark.parametrize("mode", ["serial", "threads", "graph"])
def test_a_trace_has_every_instruction_inside_its_stage(verb, mode):
    flags = write_growing_loop(), "--mode", mode
    plans = report(verb, *flags, "--trace", "call.json")["stages"]
    events = json.loads(Path("call.json").read_text())["traceEvents"]
    (call,), stages, kernels = (
        [(e["ts"], e["ts"] + e["dur"], e["args"]) for e in events if e.get("cat") == kind]
        for kind in ("call", "stage", "kernel")
    )
    assert {args["plan"] for *_, args in stages} == {*range(1, len(plans) + 1)}
    assert len(stages) >= 50 > len(plans)
    times = [call[0], *(time for stage in stages for time in stage[:2]), call[1]]
    assert np.diff(times).min() > -1e-6
    for start, end, args in stages:
        inside = [k["instruction"] for a, b, k in kernels if start <= a and b <= end + 1e-6]
        assert sorted(inside) == [*range(plans[args["plan"] - 1]["instructions"])]


@pytest.mark.parametrize("flags", [["--measure"], ["--trace", "call.json"]])
def test_explain_divides_a_measured_call_among_its_plans(flags):
    assert "measured_us" not in report("explain", write_growing_loop())
    call = report("explain", write_growing_loop(), *flags)
    parts = [call["between_us"], *(stage["measured_us"] for stage in call["stages"])]
    assert min(parts) > 0 and sum(parts) == pytest.approx(call["measured_us"])
    assert max(stage["turns"] for stage in call["stages"]) == 48
    assert "--trace draws them" in refusal("explain", write_growing_loop(), "--html", "a.html")


@pytest.mark.parametrize("sizes", ["n=5", "n=1..5", None])
def test_the_refusal_to_save_says_what_to_do(sizes):
    flags = ("--dim", sizes) if sizes else give({"x": normal(2000, 4)})
    assert "run the ONNX file itself" in refusal("compile", write_filter(), "-o", "a.plan", *flags)
