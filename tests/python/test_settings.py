"""Python's arguments are rows of the engine's table of settings."""

import os

import numpy as np
import pytest

import braid

LAYERS = "[linear: {width: 4, out_width: 4}, softmax, linear: {out_width: 2}]"


@pytest.mark.parametrize(
    ("line", "settings"),
    [
        ("costs: absent", {"costs": None}),
        ("costs: absent", {"tune": True}),
        ("weights: absent", {"weights": None}),
        ("memory_budget: 1", {"memory_budget": None}),
        ("dims: {absent: 1}", {"dims": None}),
    ],
)
def test_a_setting_undoes_a_config(tmp_path, line, settings):
    config, x = tmp_path / "c.yaml", np.ones((1, 4), np.float32)
    config.write_text(f"device: cpu\nmodel: {LAYERS}\n{line}")
    with pytest.raises(braid.InputError):
        braid.compile(config, x, dims={}, tune=False)
    assert braid.compile(config, **settings)(x).shape == (1, 2)


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"fuse": "no"}, TypeError, "'fuse' cannot be 'no'"),
        ({"mode": None}, TypeError, "'mode' cannot be None"),
        ({"memory_budget": -1}, braid.InputError, "'memory_budget' must be a whole number from 0"),
        ({"skip_passes": "pad"}, braid.InputError, "did you mean 'pads'"),
        ({"output_dir": "out"}, TypeError, "no setting 'output_dir'"),
    ],
)
def test_a_wrong_value_names_its_setting(layer, settings, error, message):
    with pytest.raises(error, match=message):
        braid.compile(layer, **settings)


def test_a_path_need_not_be_utf8(layer, tmp_path):
    costs = tmp_path / os.fsdecode(b"caf\xe9.json")
    costs.write_text("precious")
    with pytest.raises(braid.InputError, match="not a whole costs file"):
        braid.compile(layer, dims={"batch": 1}, costs=costs)


def test_each_setting_has_a_type_hint_and_help():
    assert set(braid.Settings.__annotations__) == set(braid._core.settings())
    assert "streams: The most physical streams" in braid.Settings.__doc__
