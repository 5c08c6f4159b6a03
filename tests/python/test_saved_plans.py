"""What `save` may replace, and which settings and sizes a saved plan takes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import braid


def test_save_keeps_every_file_that_a_config_names(layer, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    kept = ["probe.npy", "x.npy", "y.npy", "learnt"]
    for name in kept:
        (tmp_path / name).write_text("precious")
    (tmp_path / "c.yaml").write_text(
        f"model: {layer.name}\ndims: {{batch: 2}}\ninputs: {{x: probe.npy}}\n"
        "train: {data: {tensors: {x: x.npy, targets: y.npy}}, steps: 1, checkpoint: learnt}"
    )
    model = braid.compile("c.yaml")
    (tmp_path / "hard").hardlink_to("c.yaml")
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    for name in [*kept, "hard"]:
        with pytest.raises(braid.InputError, match="would replace"):
            model.save(f"../{name}")
    assert {(tmp_path / name).read_text() for name in kept} == {"precious"}
    model.save("x.npy")


def test_a_saved_plan_refuses_settings_that_would_change_its_kernels(layer, tmp_path):
    plan, own = tmp_path / "half.plan", {"precision": "float16", "fuse": False}
    braid.compile(layer, dims={"batch": 2}, **own).save(plan)
    for settings in ({}, own, {"tune": False}):
        assert "float16" in braid.compile(plan, **settings).explain()
    for settings in ({"precision": "float32"}, {"fuse": True}, {"tune": True}):
        with pytest.raises(braid.InputError, match="kernels are fixed"):
            braid.compile(plan, **settings)


def test_sizes_that_share_a_name_may_differ(write_onnx, weights, tmp_path):
    path = write_onnx("g (float[n, 3] a, float[n, 3] b) => (y) { y = Concat<axis=0>(a, b) }")
    model, plan = braid.compile(path), tmp_path / "cuts.plan"
    for cut in (0, 1, 2):
        assert_allclose(model(weights[:cut], weights[cut:]), weights)
    model.save(plan)
    for cut in (0, 1, 2):
        assert_allclose(braid.compile(plan)(weights[:cut], weights[cut:]), weights)
    chosen = braid.compile(plan, dims={"b:0": 3})
    assert_allclose(chosen(weights[:1], weights[1:]), weights)
    with pytest.raises(braid.InputError, match="input 'a' must be"):
        chosen(np.ones((2, 3), np.float32), weights[2:])
