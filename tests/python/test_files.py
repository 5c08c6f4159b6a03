"""Models from files, with NumPy."""

import gc
import html
import json
import re
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from conftest import ROOT
from numpy.testing import assert_allclose, assert_array_equal

import braid


def rows(count, seed=0):
    return np.random.default_rng(seed).standard_normal((count, 4), np.float32)


@pytest.mark.parametrize("mode", ["serial", "threads", "graph"])
def test_results_survive_later_calls_other_shapes_and_the_engine(layer, weights, device, mode):
    model = braid.compile(layer, device=device, mode=mode, streams=2)
    inputs = [rows(1 + i % 11, i) for i in range(30)]
    results = [model(x) for x in inputs]
    del model
    gc.collect()
    for x, y in zip(inputs, results, strict=True):
        assert type(y) is np.ndarray and y.flags.writeable
        assert_allclose(y, np.tanh(x @ weights), atol=1e-5)


def test_any_layout_of_an_input_will_do(layer, weights, device):
    model = braid.compile(layer, device=device)
    x = rows(6)
    unaligned = np.frombuffer(b"." + x.tobytes(), np.float32, offset=1).reshape(6, 4)
    for given in (x, np.asfortranarray(x), x[::-1], x[::2], unaligned, x.astype(">f4"), x[:0]):
        assert_allclose(model(given), np.tanh(given @ weights), atol=1e-5)


def test_inputs_go_by_position_or_name_and_outputs_keep_their_order(write_onnx):
    graph = "g (int64[2] a, int64 b) => (int64[2] d, bool[2] l) { d = Sub(a, b) l = Less(a, b) }"
    model = braid.compile(write_onnx(graph))
    a, b = np.array([1, 9]), np.array(4)
    for _ in range(2):
        for d, less in (model(a, b), model(a, b=b), model(b=b, a=a), model([1, 9], 4)):
            assert (d.tolist(), less.tolist()) == ([-3, 5], [True, False])


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float64, np.uint8, np.int32])
def test_element_types(write_text, dtype):
    model = braid.compile(write_text(f"input x: {dtype.__name__}[3]", "output y = add(x, x)"))
    y = model(np.array([1, 2, 3], dtype))
    assert (y.dtype, y.tolist()) == (dtype, [2, 4, 6])


def test_an_input_that_decides_a_shape_is_never_stale(write_onnx):
    model = braid.compile(write_onnx("g (float[6] x, int64[2] s) => (y) { y = Reshape(x, s) }"))
    x = np.arange(6, dtype=np.float32)
    for shape in ([2, 3], [3, 2], [2, 3]):
        assert_array_equal(model(x, np.array(shape)), x.reshape(shape))


def test_a_mutable_input_is_updated_or_refused(write_text):
    lines = "mutable input x: float32[2]", "x = add(x, x)", "output y = copy(x)"
    model = braid.compile(write_text(*lines))
    x = np.ones(4, np.float32)
    model(x[:2])
    assert x.tolist() == [2, 2, 1, 1]
    with pytest.raises(braid.InputError, match="contiguous and writable"):
        model(x[::2])


def test_threads_share_a_model(layer, weights, device):
    model = braid.compile(layer, device=device)
    inputs = [rows(1 + i % 10, i) for i in range(200)]
    with ThreadPoolExecutor(4) as pool:
        for x, y in zip(inputs, pool.map(model, inputs), strict=True):
            assert_allclose(y, np.tanh(x @ weights), atol=1e-5)


def test_wrong_inputs_name_their_cause(layer):
    model = braid.compile(layer)
    x = rows(2)
    model(x)
    for call, message in [
        (lambda: model(x.astype(np.float64)), r"'x' must be float32\[batch, 4\].*float64\[2, 4\]"),
        (lambda: model(x.T), r"float32\[4, 2\]"),
        (lambda: model(x.astype(np.complex64)), "no element type complex64"),
        (lambda: model(None), "no element type object"),
        (lambda: model(), "'x' is missing"),
        (lambda: model(x, x), "2 inputs"),
        (lambda: model(x, x=x), "given twice"),
        (lambda: model(x, z=x), "no input 'z'"),
    ]:
        with pytest.raises(braid.InputError, match=message):
            call()


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"mode": "fast"}, braid.InputError, "serial"),
        ({"device": "tpu"}, braid.InputError, "auto, cpu, cuda"),
        ({"dims": {"length": 3}}, braid.InputError, "no input has a size named 'length'"),
        ({"dims": {"batch": 3}, "streams": 999}, braid.InputError, "from 1 to 128"),
        ({"streams": "two"}, TypeError, "'streams' cannot be 'two'"),
        ({"dims": {"batch": "two"}}, TypeError, "'dims' cannot be {'batch': 'two'}"),
        ({"dims": 2}, TypeError, "'dims' cannot be 2"),
        ({"weights": 2}, TypeError, "'weights' cannot be 2"),
        ({"stream": 2}, TypeError, "no setting 'stream'"),
    ],
)
def test_wrong_settings(layer, settings, error, message):
    with pytest.raises(error, match=message):
        braid.compile(layer, **settings)


def test_errors_keep_their_kind_and_message(write_onnx, tmp_path, device):
    with pytest.raises(ValueError, match="absent.onnx"):
        braid.compile(tmp_path / "absent.onnx")
    with pytest.raises(braid.UnsupportedError, match="operator Det"):
        braid.compile(write_onnx("g (float[2, 2] x) => (y) { y = Det(x) }"))
    path = write_onnx("g (float[2] x, int64 i) => (y) { y = Gather(x, i) }")
    model = braid.compile(path, device=device)
    with pytest.raises(braid.RunError, match="index 7 is out of range"):
        model(np.ones(2, np.float32), 7)
    assert model(np.ones(2, np.float32), 1) == 1


def test_a_config_is_a_source_and_settings_override_it():
    x = np.ones((4, 8), np.float32)
    model = braid.compile(ROOT / "configs/branches.yaml", mode="serial")
    assert [model(x)[1] for _ in range(2)] == [1, 2]
    assert "serial" in model.explain()


def test_a_saved_model_gives_the_same_bits(layer, tmp_path, device):
    model = braid.compile(layer, rows(2), device=device)
    expected = [model(rows(count)) for count in (2, 5)]
    model.save(tmp_path / "layer.plan")
    layer.unlink()
    again = braid.compile(tmp_path / "layer.plan", device=device)
    for y in expected:
        assert_array_equal(again(rows(len(y))), y)


def test_save_keeps_the_shapes_whose_plans_were_dropped(layer, tmp_path, device):
    model = braid.compile(layer, device=device, plan_cache=0)
    inputs = [rows(n) for n in (*range(1, 12), 1)]
    expected = [model(x) for x in inputs]
    assert model._model.plans_kept == 1
    model.save(tmp_path / "layer.plan")
    again = braid.compile(tmp_path / "layer.plan", device=device)
    for x, y in zip(inputs, expected, strict=True):
        assert_array_equal(again(x), y)


def test_save_keeps_each_value_of_an_input_that_decides_a_shape(write_onnx, tmp_path):
    path = write_onnx("g (float[1] x, int64[1] s) => (y) { y = Expand(x, s) }")
    model, x, sizes = braid.compile(path), np.ones(1, np.float32), range(1, 11)
    for size in sizes:
        model(x, [size])
    model.save(tmp_path / "expand.plan")
    again = braid.compile(tmp_path / "expand.plan")
    assert [len(again(x, [size])) for size in sizes] == [*sizes]


def test_explains_itself_and_keeps_names_as_text_in_a_notebook(layer, write_text):
    unsized = braid.compile(layer)
    assert unsized._repr_html_() is None
    with pytest.raises(braid.InputError, match="open sizes"):
        unsized.explain()

    name = r"\"></iframe><script>boom()</script>"
    model = braid.compile(write_text("input x: float32[2]", f'output y = tanh(x) name "{name}"'))
    assert "critical path" in model.explain().lower()
    assert "boom" in model.explain("#0")
    frame = re.fullmatch(r'<iframe [^<>]* srcdoc="([^"<>]*)"></iframe>', model._repr_html_())
    page = html.unescape(frame[1])
    assert "boom" in page and "<script>boom" not in page


def write_weights(path, name, value):
    entry = {"dtype": "F32", "shape": value.shape, "data_offsets": [0, value.nbytes]}
    header = json.dumps({name: entry}).encode()
    path.write_bytes(len(header).to_bytes(8, "little") + header + value.tobytes())
    return path


def test_given_weights_serve_every_shape_but_no_saved_plan(layer, weights, tmp_path):
    file = write_weights(tmp_path / "w.safetensors", "w", -weights)
    config, plan = tmp_path / "c.yaml", tmp_path / "layer.plan"
    config.write_text(f"model: {layer.name}\nweights: {file.name}\n")
    for model in (braid.compile(config), braid.compile(layer, weights=file)):
        for x in (rows(1), rows(2)):
            assert_allclose(model(x), np.tanh(x @ -weights), atol=1e-5)
    model.save(plan)
    x = rows(2)
    assert_allclose(braid.compile(plan, dims={"batch": 2})(x), np.tanh(x @ -weights), atol=1e-5)
    with pytest.raises(braid.InputError, match="saved plan's weights are fixed"):
        braid.compile(plan, weights=file)
    other = write_weights(tmp_path / "other.safetensors", "w", weights[:2])
    with pytest.raises(braid.InputError, match=r"other\.safetensors does not fit"):
        braid.compile(config, weights=other, dims={"batch": 1})


def test_weights_that_a_file_lacks_are_counted(write_onnx, weights, tmp_path):
    graph = "g (float[4, 3] x) => (float[4, 3] y) { p = Mul(x, v) y = Add(p, w) }"
    file = write_weights(tmp_path / "w.safetensors", "w", weights)
    with pytest.warns(UserWarning, match="no value for 1 of"):
        braid.compile(write_onnx(graph, v=weights, w=weights), weights=file)


def test_saving_a_plan_file_again_keeps_its_unused_shapes(layer, weights, tmp_path):
    model, plan = braid.compile(layer, streams="auto", threads="auto"), tmp_path / "layer.plan"
    inputs = [rows(count) for count in (1, 2, 8)]
    expected = [model(x) for x in inputs]
    model.save(plan)
    braid.compile(plan).save(plan)
    for x, y in zip(inputs, expected, strict=True):
        assert_array_equal(braid.compile(plan)(x), y)
    narrowed = braid.compile(plan, dims={"batch": 2})
    with pytest.raises(braid.InputError, match="its own source"):
        narrowed.save(plan)
    narrowed.save(tmp_path / "two.plan")
    with pytest.raises(braid.InputError, match="no plan for those sizes"):
        braid.compile(tmp_path / "two.plan", dims={"batch": 8})


def test_a_plan_replaces_no_file_that_it_came_from(layer, weights, tmp_path):
    file, config = write_weights(tmp_path / "w.safetensors", "w", weights), tmp_path / "c.yaml"
    config.write_text(f"model: {layer.name}\nweights: {file.name}\n")
    model, link = braid.compile(config, rows(1)), tmp_path / "link"
    link.symlink_to(layer)
    for original in (layer, file, config, link):
        before = original.read_bytes()
        with pytest.raises(braid.InputError, match="its own source"):
            model.save(original)
        assert original.read_bytes() == before


def test_a_costs_file_that_lacks_kernels_gives_a_warning():
    stored = ROOT / "tests/engine/stored/costs"
    program, x = stored / "program.braid", np.ones((1, 2, 4, 4), np.float16)
    with pytest.warns(UserWarning, match=r"version_1.json lacks \d+ of the \d+ kernels"):
        y = braid.compile(program, device="cpu", costs=stored / "version_1.json")(x)
    assert_array_equal(y, braid.compile(program, device="cpu")(x))


@pytest.mark.parametrize("mode", ["threads", "graph"])
def test_a_large_input_is_read_where_it_lies(write_text, mode):
    path = write_text(
        "input x: float32[100000]",
        "mutable input total: float32[100000]",
        "total = add(total, x)",
        "output y = mul(total, x)",
    )
    model = braid.compile(path, device="cpu", mode=mode)
    memory = np.arange(100003, dtype=np.float32) % 7
    for start in range(3):
        x = memory[start : start + 100000]
        before = x.copy()
        np.testing.assert_array_equal(model(x, x), 2 * before**2)
        np.testing.assert_array_equal(x, 2 * before)


def test_large_outputs_outlive_the_next_call(write_onnx, device):
    path = write_onnx("""g (float[n] x) => (float[n] a, float[1] b, float[n] c) {
        a = Neg(x)
        b = ReduceMax(x)
        c = Add(x, x)
    }""")
    model, x = braid.compile(path, device=device), np.arange(600_000, dtype=np.float32)
    inputs = [x, x + 1]
    for given, outputs in zip(inputs, [model(each) for each in inputs], strict=True):
        for output, expected in zip(outputs, [-given, given[-1:], 2 * given], strict=True):
            np.testing.assert_array_equal(output, expected)
