"""Each setting is obeyed, or refused with the cause."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from command_line import (
    braid,
    first_output,
    give,
    normal,
    refusal,
    report,
    untimed,
    write_config,
    write_data_set,
    write_onnx,
    write_product,
    write_training,
    write_weights,
)
from numpy.testing import assert_allclose

HEADS = {"multi_head_attention": {"heads": 4, "width": 256, "length": 32}}


def test_a_saved_plan_keeps_its_kernels_and_refuses_others():
    write_product("model.onnx", normal(4, 3))
    report("compile", "model.onnx", "-o", "half.plan", "--precision", "float16", "--no-fuse")
    for flags in ([], ["--precision", "float16", "--no-fuse", "--no-tune"]):
        plan = report("explain", "half.plan", *flags)
        assert (plan["precision"], plan["fuse"]) == ("float16", False)
    for flags, keys, cause in (
        (["--precision", "float32"], {"precision": "float32"}, "another precision"),
        (["--fuse"], {"fuse": True}, "other passes"),
        (["--skip-pass", "pads"], {"skip_passes": "pads"}, "other passes"),
        (["--tune"], {"tune": True}, "tuning"),
    ):
        for command in (["run"], ["bench"], ["compile", "-o", "new.plan"]):
            assert cause in refusal(*command, "half.plan", *flags)
        assert cause in refusal("run", write_config("c.yaml", model="half.plan", **keys))


def test_bench_times_a_saved_plan_as_it_was_saved():
    config = write_config("c.yaml", model=HEADS)
    for flags in (["--mode", "graph"], ["--mode", "serial"], ["--threads", 3]):
        (saved,) = report("compile", config, "-o", "p.plan", *flags)["plans"]
        (row,) = report("bench", "p.plan", "--runs", 1)["results"]
        assert (row["mode"], row["threads"]) == (saved["mode"], saved["threads"])


def test_streams_and_a_policy_take_a_saved_plan_out_of_the_mode_serial():
    report("compile", write_config("c.yaml", model=HEADS), "-o", "p.plan", "--mode", "serial")
    plan = report("explain", "p.plan", "--streams", 3, "--policy", "round_robin")
    assert (plan["mode"], plan["policy"], plan["physical_streams"]) == ("threads", "round_robin", 3)
    assert report("explain", "p.plan", "--streams", 3)["policy"] == "default"


@pytest.mark.parametrize("name", ["tune", "fuse"])
def test_a_flag_undoes_a_config(name):
    for value, flags in (
        (False, [f"--no-{name}", f"--{name}=false", f"--{name}=0", f"--{name} --no-{name}"]),
        (True, [f"--{name}", f"--{name}=true", f"--no-{name}=false"]),
    ):
        config = write_config("c.yaml", **{name: not value})
        assert report("explain", config)[name] is not value
        for flag in flags:
            assert report("explain", config, *flag.split())[name] is value
    assert name in refusal("explain", config, f"--{name}=perhaps")


@pytest.mark.parametrize(
    ("key", "value", "flag"),
    [
        ("mode", "serial", "--mode=auto"),
        ("streams", 1, "--streams=auto"),
        ("threads", 7, "--threads=auto"),
        ("policy", "serial", "--policy=default"),
        ("precision", "float16", "--precision=float32"),
        ("skip_passes", ["epilogues"], "--no-skip-pass"),
        ("memory_budget", 1, "--no-memory-budget"),
        ("costs", "absent", "--no-costs"),
        ("weights", "absent", "--no-weights"),
        ("dims", {"absent": 1}, "--no-dim"),
    ],
)
def test_a_flag_restores_the_default_over_a_config(key, value, flag):
    plain = untimed(braid("explain", write_config("a.yaml")).stdout)
    config = write_config("b.yaml", **{key: value})
    assert "schedule" in plain and untimed(braid("explain", config).stdout) != plain
    assert untimed(braid("explain", config, flag).stdout) == plain


@pytest.mark.parametrize(
    ("flag", "key", "value", "cause"),
    [
        ("--streams", "streams", 0, "must be a whole number from 1 to 128, but is '0'"),
        ("--memory-budget", "memory_budget", "1GB", "must be a whole number from 0 to"),
        ("--skip-pass", "skip_passes", "pad", "unknown pass 'pad'; did you mean 'pads'?"),
        ("--mode", "mode", "grpah", "did you mean 'graph'?"),
    ],
)
def test_a_flag_and_a_key_refuse_alike(flag, key, value, cause):
    assert cause in refusal("explain", write_config("c.yaml"), flag, value)
    assert cause in refusal("explain", write_config("c.yaml", **{key: value}))


def test_a_setting_is_not_both_given_and_undone():
    config = write_config("c.yaml")
    assert "--no-costs" in refusal("explain", config, "--no-costs", "--costs", "costs")
    assert "'n' twice" in refusal("explain", config, "--dim", "n=1", "--dim", "n=2")


def test_a_plan_may_lack_a_setting_but_not_misspell_one():
    report("compile", write_config("c.yaml"), "-o", "p.plan", "--precision", "tf32")
    text = Path("p.plan").read_text()
    Path("p.plan").write_text(text.replace('precision="tf32", ', ""))
    assert report("explain", "p.plan")["precision"] == "float32"
    Path("p.plan").write_text(text.replace("precision=", "precison="))
    assert "no setting 'precison'" in refusal("explain", "p.plan")


def test_check_takes_weights():
    x, w = normal(8, 4), normal(4, 3, seed=1)
    write_product("model.onnx", normal(4, 3))
    write_data_set(".", x, x @ w)
    assert braid("check", ".").returncode == 1
    assert report("check", ".", "--weights", write_weights("w.safetensors", w))["passed"] == 1


def test_a_config_can_skip_passes():
    def instructions(*flags, **keys):
        return report("explain", write_config("c.yaml", **keys), *flags)["instructions"]

    by_flag = instructions("--skip-pass", "epilogues")
    assert by_flag > instructions()
    assert instructions(skip_passes=["epilogues"]) == by_flag
    assert instructions(skip_passes="Epilogues") == by_flag
    assert instructions(skip_passes=[]) == instructions()
    assert instructions("--skip-pass", "pads", skip_passes=["epilogues"]) == instructions()
    config = write_config("c.yaml", skip_passes=["epilogue"])
    assert "c.yaml:1: unknown pass 'epilogue'" in refusal("explain", config)


def test_tuning_and_saved_costs_exclude_each_other():
    tuning = write_config("tuning.yaml", tune=True)
    for flags, tunes in (([], True), (["--no-tune"], False)):
        bench = report("bench", write_config("c.yaml"), "--save-costs", "costs", *flags)
        assert bench["results"][0]["tune"] is tunes
    bench = report("bench", write_config("c.yaml", tune=False), "--save-costs", "costs")
    assert bench["results"][0]["tune"] is False
    assert report("explain", tuning, "--costs", "costs")["tune"] is False
    assert report("explain", write_config("c.yaml", costs="absent"), "--tune")["tune"] is True
    assert "give tune or costs" in refusal("explain", tuning, "--costs", "costs", "--tune")


def test_bench_writes_to_the_folder_of_each_config():
    configs = [write_config(f"{name}/c.yaml", output_dir="results") for name in "ab"]
    report("bench", *configs, "--runs", 1, "--output-dir", "flag")
    assert {path.parent for path in Path().rglob("bench.*")} == {Path("flag")}
    report("bench", *configs, "--runs", 1)
    assert all(Path(name, "results/bench.svg").exists() for name in "ab")


def test_a_flag_that_could_have_no_effect_is_refused():
    config = write_training(train={"checkpoint": "named"})
    assert "--output-dir" in refusal("train", config, "--output-dir", "elsewhere")
    assert "--tolerance" in refusal("bench", config, "--tolerance", 0.1)
    for flag in ("--weights", "--output-dir", "--costs", "--policy", "--checkpoint", "--html"):
        assert f"{flag} must not be empty" in refusal("train", config, flag, "")


def test_training_reports_the_precision_that_was_asked_for():
    assert report("train", write_training(precision="bfloat16"))["precision"] == "bfloat16"


def test_the_seed_replaces_that_of_training():
    def losses_with(name, seed, *flags):
        model = [{"linear": {"batch": 2, "width": 4, "out_width": 3}}]
        config = write_training(name=f"{name}.yaml", train={"seed": seed}, model=model)
        return report("train", config, *flags)["losses"]

    assert losses_with("a", 1, "--seed", "2") == losses_with("b", 2) != losses_with("c", 1)


ATTEND = "t = Transpose(keys) s = MatMul(x, t) p = Softmax(s) y = MatMul(p, keys)"


def write_attention(keys):
    ports = "(float[sequence, 4] x, float[sequence, 4] past) => (float[sequence, 4] y)"
    return write_onnx("model.onnx", f"{ports} {{ keys = {keys} {ATTEND} }}")


@pytest.mark.parametrize(("keys", "rows"), [("Identity(past)", 5), ("Concat<axis=0>(past, x)", 0)])
def test_sizes_that_share_a_name_may_differ(keys, rows):
    model, inputs = write_attention(keys), {"x": normal(3, 4), "past": normal(rows, 4, seed=1)}
    (expected,) = onnxruntime.InferenceSession(model).run(None, inputs)
    report("compile", model, "-o", "given.plan", *give(inputs))
    report("compile", model, "-o", "dims.plan", "--dim", "sequence=3", "--dim", f"past:0=3,{rows}")
    for source in (model, "given.plan", "dims.plan"):
        assert_allclose(first_output(source, inputs), expected, rtol=1e-4, atol=1e-5)
    chosen = report("explain", "dims.plan", "--dim", "sequence=3", "--dim", f"past:0={rows}")
    assert chosen["buffer_bytes"] == report("explain", "given.plan")["buffer_bytes"]


def test_a_size_that_was_asked_for_or_that_the_graph_needs_is_still_required():
    flags = give({"x": normal(3, 4), "past": np.zeros((5, 4), np.float32)})
    model = write_attention("Identity(past)")
    assert "sequence = 3 (from --dim)" in refusal("run", model, *flags, "--dim", "sequence=3")
    model = write_attention("Add(past, x)")
    assert "sequence = 3 (from input 'x')" in refusal("run", model, *flags)
