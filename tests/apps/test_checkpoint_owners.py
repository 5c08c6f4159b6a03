"""A run goes on from its own checkpoint, and leaves those of other runs alone."""

import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from command_line import (
    LAYERS,
    ROWS,
    STEPS,
    command,
    normal,
    refusal,
    report,
    write_training,
    write_weights,
)

DEFAULT = "out/train.safetensors"
TANH = [LAYERS[0], "tanh", LAYERS[2]]
RELEASED = Path(__file__).parent / "checkpoint-1"


def first_step(config, *flags):
    return report("train", config, "--steps", 3 * STEPS, *flags)["first_step"]


@pytest.mark.parametrize(
    "difference",
    [{"model": TANH}, {"x": normal(ROWS, 4, seed=1)}, {"train": {"learning_rate": 0.1}}, {}],
    ids=["model", "data", "rate", "none"],
)
def test_a_namesake_neither_goes_on_nor_restarts(difference):
    assert report("train", write_training("cats"))["checkpoint"] == DEFAULT
    dogs = write_training("dogs", **difference)
    for flags in ([], ["--restart"]):
        assert "cats/train.yaml" in refusal("train", dogs, *flags)
    assert first_step(dogs, "--output-dir", "dogs") == 0


def test_another_extension_and_a_link_are_namesakes():
    config = write_training("cats")
    report("train", config)
    write_training("dogs", "unused.yaml")
    Path("dogs/train.yaml").symlink_to(config.absolute())
    for other in (write_training("cats", "train.yml"), "dogs/train.yaml"):
        assert "cats/train.yaml" in refusal("train", other, "--restart")


def test_an_edited_config_goes_on_and_restarts():
    report("train", write_training("a"))
    smaller = [{"linear": {"batch": 2, "width": 4, "out_width": 6}}, *LAYERS[1:]]
    config = write_training("a", model=smaller, train={"learning_rate": 0.1})
    Path("link").symlink_to("a")
    assert first_step(Path("link", config.name).absolute()) == STEPS
    write_training("a", model=TANH, x=normal(ROWS, 4, seed=1))
    assert "or --restart" in refusal("train", config)
    assert first_step(config, "--restart") == 0


def test_a_project_that_is_copied_whole_keeps_its_run():
    report("train", write_training("a", output_dir="out"))
    shutil.copytree("a", "b")
    assert first_step("b/train.yaml") == STEPS


def test_a_config_that_has_moved_keeps_its_run_from_others():
    report("train", write_training("old"))
    Path("old").rename("new")
    for other in (write_training("b", model=TANH), write_training("c", x=normal(ROWS, 4, seed=1))):
        for flags in ([], ["--restart"]):
            assert DEFAULT in refusal("train", other, *flags)
    assert first_step("new/train.yaml") == STEPS
    assert "new/train.yaml" in refusal("train", write_training("old"))


def test_configs_that_name_one_checkpoint_may_take_turns_on_one_model():
    named = {"checkpoint": "shared"}
    report("train", write_training(".", "early.yaml", train=named))
    other = write_training(".", "other.yaml", model=TANH, train=named)
    assert "another model" in refusal("train", other)
    assert "another model" in refusal("train", other, "--checkpoint", "shared")
    late = write_training(".", "late.yaml", train=named)
    assert "early.yaml" in refusal("train", late, "--restart")
    assert first_step(late) == STEPS


def test_the_flag_takes_a_checkpoint_over():
    cats, dogs = write_training("cats"), write_training("dogs", model=TANH)
    report("train", cats)
    assert f"--checkpoint {DEFAULT} --restart" in refusal("train", dogs, "--restart")
    assert first_step(dogs, "--checkpoint", DEFAULT, "--restart") == 0
    assert "dogs/train.yaml" in refusal("train", cats, "--restart")


def test_a_restart_keeps_what_is_no_checkpoint():
    Path("out").mkdir()
    write_weights(DEFAULT, normal(4, 3))
    assert "not a checkpoint" in refusal("train", write_training(), "--restart")


def test_a_checkpoint_that_names_no_config_belongs_to_one_that_fits_it():
    Path("out").mkdir()
    stranger = write_training(".", "config.yaml")
    for flags, step in (([], 5), (["--restart"], 0)):
        shutil.copy(RELEASED / "step-5.safetensors", "out/config.safetensors")
        assert "out/config.safetensors" in refusal("train", stranger, *flags)
        assert first_step(RELEASED / "config.yaml", *flags) == step


def test_of_two_namesakes_that_start_together_the_first_to_save_keeps_the_file():
    slow = write_training("slow", train={"steps": 10**9, "checkpoint_every": 10**9})
    with subprocess.Popen(command("train", slow), stderr=subprocess.PIPE, text=True) as run:
        try:
            assert any(" loss " in line for line in run.stderr)
            run.send_signal(signal.SIGSTOP)
            report("train", write_training("quick"))
            saved = Path(DEFAULT).read_bytes()
        finally:
            run.terminate()
            run.send_signal(signal.SIGCONT)
        assert "another run has written" in run.stderr.read()
    assert Path(DEFAULT).read_bytes() == saved
