"""Runs the examples of each page, in order. docs/testing.md says how."""

import os
import re
import subprocess
from pathlib import Path
from subprocess import PIPE, STDOUT

import pytest
from pages import PAGES, blocks_of

# These take minutes. tests/packaging/ installs with pip, and test_references.py finds the scripts.
TOO_SLOW = re.compile(r"(scripts/|pip |python3 -m venv|~/optimum/|build-address/|.*benchmark)")
TWO_RANKS_ANYWHERE = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_btl_vader_single_copy_mechanism": "none",
}


def run(block, *command):
    environment = os.environ | TWO_RANKS_ANYWHERE
    done = subprocess.run(command, env=environment, stdout=PIPE, stderr=STDOUT, errors="replace")
    assert done.returncode == 0, f"{block.place}:\n{done.stdout}"
    return done.stdout


def can_run(command):
    if command.startswith("mpirun"):
        return bool(os.environ.get("BRAID_MPIRUN"))
    return not TOO_SLOW.match(command)


def run_shell(block):
    commands = filter(can_run, block.text.replace("\\\n", "").splitlines())
    # With a line each, `-e` would not stop at a failure before `&&`.
    return run(block, "bash", "-xc", "\n".join(f"{{ {c}\n}} || exit" for c in commands))


def run_config(block):
    Path("example.yaml").write_text(block.text)
    keys = re.findall(r"^\w+", block.text, re.MULTILINE)
    if "train" in keys:
        return run(block, "braid", "train", "example.yaml", "--steps", "2")
    if "sweep" in keys:
        return run(block, "braid", "bench", "example.yaml", "--runs", "1")
    return run(block, "braid", "run", "example.yaml")


def run_program_or_plan(block):
    Path("example.braid").write_text(block.text)
    return run(block, "braid", "run", "example.braid")


def run_cpp(block):
    can_call = block.is_function_body and not block.needs_cuda
    return run(block, "manual_examples", block.place) if can_call else ""


def save_only(block):
    assert block.file_name, f"{block.place}: no command can use it, because it has no name"
    return ""


RUNNERS = {
    "sh": run_shell,
    "yaml": run_config,
    "braid": run_program_or_plan,
    "cpp": run_cpp,
    "cmake": save_only,
}


def without_numbers(line):
    return re.sub(r"-?\d[\d.]*( [um]s\b)?", "N", line).split()


def check_output(block, output):
    for promise in block.promised_output:
        assert promise in output.splitlines(), block.place
    remaining = map(without_numbers, output.splitlines())
    for line in block.shown_output.splitlines():
        if line.strip("."):
            assert without_numbers(line) in remaining, f"{block.place}: no {line!r} in:\n{output}"


def run_page(blocks, runners):
    for block in blocks:
        if block.file_name:
            Path(block.file_name).write_text(block.text)
        check_output(block, runners[block.language](block))


def each_page(with_python):
    cases = []
    for page in PAGES:
        blocks = [block for block in blocks_of(page) if block.language != "text"]
        if blocks and any(block.language == "python" for block in blocks) == with_python:
            cases.append(pytest.param(blocks, id=page.stem))
    return pytest.mark.parametrize("blocks", cases)


def test_every_block_is_of_a_known_language():
    known = {*RUNNERS, "python", "text"}
    assert not [b.place for page in PAGES for b in blocks_of(page) if b.language not in known]


@each_page(with_python=False)
def test_commands(checkout, blocks):
    run_page(blocks, RUNNERS)


@each_page(with_python=True)
@pytest.mark.filterwarnings("error:.*stays in PyTorch")
def test_the_package(checkout, blocks, capsys):
    variables = {"__name__": "__main__"}

    def run_python(block):
        exec(compile("\n" * (block.line - 1) + block.text, block.page, "exec"), variables)
        return capsys.readouterr().out

    try:
        run_page(blocks, RUNNERS | {"python": run_python})
    except OSError as error:
        if "LocalEntryNotFoundError" not in (type(x).__name__ for x in (error, error.__cause__)):
            raise
        pytest.skip("the page's pretrained model cannot be downloaded here")
