"""No command replaces a file that it or its config reads, keeps or writes."""

import os
import shutil
from pathlib import Path

import pytest
from command_line import (
    ROWS,
    all_files,
    braid,
    normal,
    refusal,
    report,
    write_config,
    write_data_set,
    write_product,
    write_training,
    write_weights,
)

KEPT = [
    "train.yaml",
    "model.onnx",
    "model.data",
    "start.safetensors",
    "probe.npy",
    "x.npy",
    "y.npy",
    "out/train.safetensors",
]


@pytest.fixture
def project():
    write_product("model.onnx", normal(4, 3), external="model.data")
    write_weights("start.safetensors", normal(4, 3, seed=1))
    write_training(model="model.onnx", weights="start.safetensors", inputs={"x": "probe.npy"})
    shutil.copy("x.npy", "probe.npy")
    report("train", "train.yaml")


@pytest.mark.parametrize(
    "words",
    [
        ("run", "--trace"),
        ("compile", "-o"),
        ("explain", "--html"),
        ("explain", "--dot"),
        ("bench", "--save-costs"),
        ("train", "--html"),
        ("train", "--restart", "--checkpoint"),
    ],
    ids=" ".join,
)
def test_no_flag_replaces_a_file_of_the_config(project, words):
    for file in KEPT[:-1] if "--checkpoint" in words else KEPT:
        assert f"would replace {file}" in refusal(words[0], "train.yaml", *words[1:], file)


def test_a_file_stays_the_configs_when_a_flag_takes_its_place(project):
    shutil.copy("start.safetensors", "other")
    for flags in (
        ("--weights", "other", "-o", "start.safetensors"),
        ("--weights", "other", "-o", "other"),
        ("--input", "x=x.npy", "-o", "probe.npy"),
    ):
        assert "would replace" in refusal("compile", "train.yaml", *flags)
    flags = ("--checkpoint", "new", "--html", "out/train.safetensors")
    assert "the checkpoint" in refusal("train", "train.yaml", *flags)


def test_an_output_keeps_the_training_targets():
    assert "y.npy, which is training data" in refusal("run", write_training(), "--output-dir", ".")


def test_a_plan_keeps_the_checkpoint_that_the_config_names():
    config = write_training(train={"checkpoint": "learnt"})
    report("train", config)
    assert "the checkpoint" in refusal("compile", config, "-o", "learnt")


def test_links_and_other_spellings_are_the_same_file():
    config = write_training("data")
    Path("soft").symlink_to("data/x.npy")
    Path("folder").symlink_to("data")
    Path("data/inner").mkdir()
    Path("deep").symlink_to("data/inner")
    os.link("data/x.npy", "hard")
    for spelling in (
        "soft",
        "hard",
        "folder/x.npy",
        "deep/../x.npy",
        "new/../folder/./x.npy",
        Path("data/x.npy").absolute(),
    ):
        assert "training data" in refusal("run", config, "--trace", spelling)
    assert "training data" in refusal("run", config, "--output-dir", "new/../deep/..")
    assert "it is a folder" in refusal("run", config, "--trace", "folder")

    Path("dangling").symlink_to("later")
    assert "an output" in refusal(
        "run", config, "--output-dir", "later", "--trace", "dangling/y.npy"
    )


def test_a_clash_is_found_before_the_model_is_compiled():
    flags = ("--output-dir", ".", "--memory-budget", "0")
    assert "would replace" in refusal("run", write_training(), *flags)


def test_every_data_set_and_every_model_of_a_sweep_is_kept():
    x, w = normal(ROWS, 4), normal(4, 3)
    for number in range(2):
        write_data_set("case", x, x @ w, number)
    write_product("case/model.onnx", w, external="model.data")
    sweep = Path("sweep.yaml")
    sweep.write_text(f"sweep: {{models: [{write_product('first.onnx', w)}, case]}}")
    for file in ("model.onnx", "model.data", "test_data_set_1/output_0.pb"):
        for source in ("case", sweep):
            assert "would replace" in refusal("explain", source, "--dot", f"case/{file}")


def test_bench_checks_what_it_writes_against_all_its_sources():
    write_product("model.onnx", normal(4, 3), external="bench.svg")
    config = write_config("c.yaml", output_dir=".")
    assert "bench.svg, which is the model" in refusal("bench", config, "model.onnx")
    flags = ("--output-dir", "new", "--save-costs", "new/bench.json")
    assert "would replace" in refusal("bench", config, *flags)


def test_a_restart_keeps_the_weights_that_it_starts_from():
    write_product("model.onnx", normal(4, 3))
    start = write_weights("pretrained.safetensors", normal(4, 3, seed=1))
    config = write_training(model="model.onnx")
    for more in ([], ["--restart"]):
        assert start in refusal("train", config, "--weights", start, "--checkpoint", start, *more)

    own = report("train", config)["checkpoint"]
    assert "the weights" in refusal("train", config, "--weights", own, "--restart")
    assert report("train", config, "--weights", own, "--steps", 6)["first_step"] == 4


def test_a_plans_earlier_weights_stay_if_the_command_reads_them():
    write_product("model.onnx", normal(4, 3))
    report("compile", "model.onnx", "-o", "m.plan")
    (earlier,) = Path().glob("m.plan.*.safetensors")
    write_product("other.onnx", normal(3, 2), rows="n")
    shutil.copy(write_weights("input", normal(5, 3)), earlier)
    report("compile", "other.onnx", "-o", "m.plan", "--input", f"x={earlier}")
    assert earlier.exists()


def test_results_replace_earlier_results():
    config = write_training()
    for _ in range(2):
        report("run", config, "--trace", "trace.json")
        report("compile", config, "-o", "m.plan")
    assert Path("out/y.npy") in all_files()
    piped = braid("explain", config, "--html", "/dev/stderr", "--dot", "/dev/stderr")
    assert piped.returncode == 0 and "digraph" in piped.stderr and "<html" in piped.stderr
