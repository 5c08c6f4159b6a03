"""A file's model over many sizes: ranges, the cache, names, and threads."""

import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import braid

POOLED = """pooled (float[batch, length, 4] x) => (float[batch, 3] mean, float[batch, ?, 3] last)
    <int64[1] one = {1}, int64[1] back = {-1}, int64[1] end = {1000000}> {
    y = MatMul(x, w)
    mean = ReduceMean<keepdims=0>(y, one)
    last = Slice(y, back, end, one)
}"""


@pytest.fixture
def pooled(write_onnx, weights):
    return write_onnx(POOLED, w=weights)


def tokens(batch, length):
    return np.random.default_rng(length).standard_normal((batch, length, 4), np.float32)


def check(outputs, x, weights):
    y = x @ weights
    assert_allclose(outputs[0], y.sum(1) / max(y.shape[1], 1), atol=1e-5)
    assert_allclose(outputs[1], y[:, -1:], atol=1e-5)


def test_inputs_and_outputs_are_listed(pooled, write_onnx):
    model = braid.compile(pooled)
    assert [(i.name, i.dtype, i.shape) for i in model.inputs] == [
        ("x", "float32", ("batch", "length", 4))
    ]
    assert [o.shape for o in model.outputs] == [("batch", 3), ("batch", "last:1", 3)]
    fixed = braid.compile(pooled, dims={"batch": 2, "length": range(1, 3)})
    assert [fixed.inputs[0].shape, fixed.outputs[0].shape] == [(2, "length", 4), (2, 3)]
    silent = braid.compile(write_onnx("g (float[2] x) => (y) { y = Neg(x) }", "silent.onnx"))
    assert silent.outputs == [braid.Port("y", None, None)]


def test_outputs_are_a_tuple_with_names(pooled):
    outputs = braid.compile(pooled)(tokens(1, 2))
    mean, last = outputs
    assert isinstance(outputs, tuple) and outputs["mean"] is outputs[0] is mean
    assert outputs.last is outputs[-1] is last and list(outputs._asdict()) == ["mean", "last"]
    assert_array_equal(pickle.loads(pickle.dumps(outputs))["last"], last)
    with pytest.raises(KeyError, match="only mean, last"):
        outputs["first"]


def test_every_size_has_its_true_result_and_is_compiled_once(pooled, weights, device):
    model = braid.compile(pooled, device=device)
    sizes = [(b, n) for n in (3, 0, 1, 40, 17, 300) for b in (1, 0, 5)]
    for size in 2 * sizes:
        check(model(tokens(*size)), tokens(*size), weights)
    assert model._model.plans_compiled == len(sizes)


@pytest.mark.parametrize(
    ("example", "dims", "sizes"),
    [
        (None, {"length": range(1, 13)}, [(1, n) for n in range(1, 13)]),
        ((3, 4), {"length": range(8, 0, -4)}, [(3, 4), (3, 8)]),
        (None, {"length": range(2, 4), "x:0": range(2)}, [(0, 2), (0, 3), (1, 2), (1, 3)]),
    ],
)
def test_a_range_is_prepared_and_saved(pooled, weights, device, tmp_path, example, dims, sizes):
    model = braid.compile(pooled, example and tokens(*example), dims=dims, device=device)
    model.save(tmp_path / "range.plan")
    saved = braid.compile(tmp_path / "range.plan", device=device)
    for each in (model, saved):
        assert each._model.plans_compiled == len(sizes)
        for size in sizes:
            check(each(tokens(*size)), tokens(*size), weights)
        assert each._model.plans_compiled == len(sizes)
    check(model(tokens(1, 99)), tokens(1, 99), weights)
    with pytest.raises(braid.InputError, match=r"no saved plan .*float32\[1, 99, 4\]"):
        saved(tokens(1, 99))


@pytest.mark.parametrize(("example", "lowest"), [(None, 1), (None, 0), (np.ones(3, np.float32), 1)])
def test_a_range_prepares_the_first_stage(write_onnx, device, example, lowest):
    path = write_onnx("""g (float[n] x) => (y) <float zero = {0}> {
        e = Exp(x)
        positive = Greater(x, zero)
        y = Compress(e, positive)
    }""")
    sizes = range(lowest, 900, 200)
    model = braid.compile(path, example, dims={"n": sizes}, device=device)
    unprepared = braid.compile(path, device=device)
    before = model._model.plans_compiled
    for n in sizes[1:]:
        x = np.arange(n, dtype=np.float32) / 400 - 0.1
        for each in (model, unprepared):
            assert_allclose(each(x), np.exp(x[x > 0]), rtol=1e-5)
    assert model._model.plans_compiled - before == unprepared._model.plans_compiled - 4


def test_an_example_gives_no_value_to_an_input_of_other_sizes(write_onnx):
    path = write_onnx("g (float[1] x, int64[rank] shape) => (y) { y = Expand(x, shape) }")
    example = np.ones(1, np.float32), np.array([2])
    with pytest.raises(braid.InputError, match="rank=2: .* value of input 'shape'"):
        braid.compile(path, example, dims={"rank": range(1, 4)})


def test_the_first_call_after_preparing_imports_nothing(pooled):
    script = f"""import sys, torch, braid
model = braid.compile({str(pooled)!r}, dims={{"length": range(1, 3)}}, device="cpu")
x, before = torch.ones(1, 2, 4), set(sys.modules)
model(x)
print(sorted(set(sys.modules) - before))"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"


def test_a_configs_range_gives_way_to_a_size(pooled, tmp_path):
    config = tmp_path / "c.yaml"
    config.write_text(f'model: {pooled.name}\ndims: {{length: 1..5, batch: "2..6:2"}}')
    assert braid.compile(config)._model.plans_compiled == 15
    assert braid.compile(config, dims={"length": 7})._model.plans_compiled == 3
    assert braid.compile(config, dims=None)._model.plans_compiled == 0


@pytest.mark.parametrize(
    ("dims", "message"),
    [
        ({"length": range(0)}, "holds no size"),
        ({"length": range(-1, 4)}, "LOW..HIGH"),
        ({"length": range(10**9)}, "at most 4096"),
        ({"length": range(1, 513), "batch": range(1, 33)}, "16384 sets of sizes"),
        ({"width": range(1, 3)}, "no input has a size named 'width'"),
        ({"batch": range(1, 3)}, "--dim length=N"),
    ],
)
def test_wrong_ranges(pooled, dims, message):
    with pytest.raises(braid.InputError, match=message):
        braid.compile(pooled, dims=dims)


def test_a_range_that_does_not_fit_the_cache_gives_a_warning(pooled, weights):
    with pytest.warns(UserWarning, match="raise plan_cache"):
        model = braid.compile(pooled, dims={"length": range(1, 9)}, plan_cache=0)
    check(model(tokens(1, 3)), tokens(1, 3), weights)


@pytest.mark.parametrize("plan_cache", [None, 200_000])
def test_threads_on_their_own_streams_with_growing_sizes(pooled, weights, cuda, plan_cache):
    import torch

    model, start = braid.compile(pooled, plan_cache=plan_cache), threading.Barrier(4)

    def call(thread):
        inputs = [tokens(2, n) for i in range(1, 60) for n in (i * (7 + thread), 5)]
        with torch.cuda.stream(torch.cuda.Stream()):
            tensors = [torch.from_numpy(x).to(cuda) for x in inputs]
            start.wait()
            results = [model(x) for x in tensors]
            for x, outputs in zip(inputs, results, strict=True):
                check([y.cpu() for y in outputs], x, weights)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(call, range(4)))


def test_a_failed_call_on_a_gpu_is_reported_at_another_size(write_onnx, weights, cuda):
    import torch

    path = write_onnx("g (int64[n] i) => (y) { y = Gather(w, i) }", w=weights)
    model = braid.compile(path, dims={"n": range(1, 4)})
    model(torch.tensor([9], device=cuda))
    torch.cuda.synchronize()
    with pytest.raises(braid.RunError, match="index 9 is out of range"):
        model(torch.tensor([0, 1], device=cuda))
    assert_array_equal(model(torch.tensor([0, 1, 3], device=cuda)).cpu(), weights[[0, 1, 3]])


def test_a_call_that_differs_from_many_before_it_is_not_taken_for_one_of_them(write_onnx, device):
    import torch

    path = write_onnx("g (float[m, n] a, float[m, n] b) => (y) { y = Sub(a, b) }")
    model = braid.compile(path, device=device)
    a, b = torch.arange(18.0, device=device).reshape(2, 3, 3).unbind()
    calls = [
        (lambda: model(a=b, b=a), b - a),
        (lambda: model(b=a, a=b), b - a),
        (lambda: model(b, b=a), b - a),
        (lambda: model(a.T, b), a.T - b),
        (lambda: model(a[:2], b[:2]), a[:2] - b[:2]),
        (lambda: model(a._neg_view(), b), -a - b),
        (lambda: model(a.cpu().numpy(), b.cpu().numpy()), a - b),
    ]
    for usual in (lambda: model(a, b), lambda: model(a=a, b=b)):
        for call, expected in calls:
            for _ in range(3):
                assert torch.equal(usual(), a - b)
            assert call().tolist() == expected.tolist()
        for wrong in ((a,), (a, b, a), (a.int(), b.int())):
            with pytest.raises(braid.InputError):
                model(*wrong)
