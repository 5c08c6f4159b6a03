#!/usr/bin/env python3
"""Times Braid's CPU device against ONNX Runtime, with one thread each.

Each FOLDER has ONNX's test-data layout: model.onnx, and test_data_set_0 with inputs and expected
outputs. A time counts only if the result matches. Needs numpy, onnx and onnxruntime.
"""

# The peer is not a dependency of the project, so its packages may be missing.
# mypy: disable-error-code="import-not-found,import-untyped"

import argparse
import json
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray

TOLERANCE = 1e-3  # Relative, in the L2 norm.


class BenchmarkError(Exception):
    """A model did not run, or gave a wrong result."""


def read_tensors(folder: Path, kind: str) -> list[NDArray[Any]]:
    data_set = folder / "test_data_set_0"
    count = len(list(data_set.glob(f"{kind}_*.pb")))
    if count == 0:
        raise BenchmarkError(f"{data_set} has no {kind}_0.pb")
    paths = [data_set / f"{kind}_{i}.pb" for i in range(count)]
    return [onnx.numpy_helper.to_array(onnx.load_tensor(path)) for path in paths]


class Peer:
    """ONNX Runtime with all its optimisations, checked against the folder's outputs."""

    def __init__(self, folder: Path) -> None:
        inputs, outputs = read_tensors(folder, "input"), read_tensors(folder, "output")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(
            folder / "model.onnx", options, providers=["CPUExecutionProvider"]
        )
        names = [value.name for value in self.session.get_inputs()]
        self.inputs = dict(zip(names, inputs, strict=True))
        for actual, expected in zip(self.session.run(None, self.inputs), outputs, strict=True):
            exact = expected.astype(np.float64)
            if not np.linalg.norm(actual - exact) <= TOLERANCE * np.linalg.norm(exact):
                raise BenchmarkError("ONNX Runtime's result is not the expected one")

    def median_ms(self, runs: int) -> float:
        times = []
        for _ in range(runs):
            start = time.perf_counter()
            self.session.run(None, self.inputs)
            times.append(1e3 * (time.perf_counter() - start))
        return statistics.median(times)


def bench_braid(program: Path, folder: Path, runs: int) -> dict[str, Any]:
    """`braid bench` checks the result itself, and fails if it is wrong."""
    command = [str(program.absolute()), "bench", str(folder.absolute()), "--json"]
    command += ["--device", "cpu", "--mode", "serial", "--runs", str(runs)]
    command += ["--tolerance", str(TOLERANCE)]
    finished = subprocess.run(command, capture_output=True, text=True, check=False)
    if finished.returncode != 0:
        raise BenchmarkError(finished.stderr.strip() or f"braid exited with {finished.returncode}")
    result: dict[str, Any] = json.loads(finished.stdout)["results"][0]
    return result


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", metavar="FOLDER", nargs="+", type=Path)
    parser.add_argument("--braid", type=Path, default=Path("build/bin/braid"))
    parser.add_argument("--runs", type=positive, default=5, help="runs in each round")
    parser.add_argument("--rounds", type=positive, default=3, help="the best median counts")
    arguments = parser.parse_args()

    print("| model | Braid, ms | ONNX Runtime, ms | ratio | Braid's error |")
    print("|---|---|---|---|---|")
    ratios = []
    for folder in arguments.folders:
        # The two take turns, so that a busy spell on the machine does not fall on one alone.
        ours, theirs = [], []
        try:
            peer = Peer(folder)
            for _ in range(arguments.rounds):
                result = bench_braid(arguments.braid, folder, arguments.runs)
                ours.append(result["plain_median_us"] / 1e3)
                theirs.append(peer.median_ms(arguments.runs))
        except (BenchmarkError, OSError) as error:
            print(f"{folder}: {error}", file=sys.stderr)
            return 1
        ratios.append(min(ours) / min(theirs))
        figures = f"{min(ours):.2f} | {min(theirs):.2f} | {ratios[-1]:.2f}"
        print(f"| {folder.name} | {figures} | {result['relative_error']:.0e} |", flush=True)
    print(f"| geometric mean | | | {statistics.geometric_mean(ratios):.2f} | |")
    print(f"\n{result['device_description']}; ONNX Runtime {onnxruntime.__version__}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
