#!/usr/bin/env python3
"""Times Braid's CPU device against ONNX Runtime, on the same cores.

Each FOLDER has ONNX's test-data layout: model.onnx, and test_data_set_0 with inputs and expected
outputs. A time counts only if the result matches. Needs numpy, onnx and onnxruntime.
"""

# The peer is not a dependency of the project, so its packages may be missing.
# mypy: disable-error-code="import-not-found,import-untyped"

import argparse
import json
import multiprocessing
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import onnx
from numpy.typing import NDArray

TOLERANCE = 1e-3  # Relative, in the L2 norm.
SETTLING_SECONDS = 0.1  # ONNX Runtime's threads spin for a while after a run.


class BenchmarkError(Exception):
    """A model did not run, or gave a wrong result."""


def read_tensors(folder: Path, kind: str) -> list[NDArray[Any]]:
    data_set = folder / "test_data_set_0"
    count = len(list(data_set.glob(f"{kind}_*.pb")))
    if count == 0:
        raise BenchmarkError(f"{data_set} has no {kind}_0.pb")
    paths = [data_set / f"{kind}_{i}.pb" for i in range(count)]
    return [onnx.numpy_helper.to_array(onnx.load_tensor(path)) for path in paths]


def peak_mib() -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


class Peer:
    """ONNX Runtime with all its optimisations, in a process of its own."""

    session: ClassVar[Any]
    inputs: ClassVar[dict[str, NDArray[Any]]]

    @classmethod
    def start(cls, folder: Path, cores: int, overlaps: bool) -> float:
        """Returns the peak memory that it adds to Python's. `overlaps` runs branches side by side."""
        inputs, outputs = read_tensors(folder, "input"), read_tensors(folder, "output")
        before = peak_mib()
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1 if overlaps else cores
        options.inter_op_num_threads = cores if overlaps else 1
        if overlaps:
            options.execution_mode = onnxruntime.ExecutionMode.ORT_PARALLEL
        cls.session = onnxruntime.InferenceSession(
            folder / "model.onnx", options, providers=["CPUExecutionProvider"]
        )
        names = [value.name for value in cls.session.get_inputs()]
        cls.inputs = dict(zip(names, inputs, strict=True))
        for actual, expected in zip(cls.session.run(None, cls.inputs), outputs, strict=True):
            exact = expected.astype(np.float64)
            if not np.linalg.norm(actual - exact) <= TOLERANCE * np.linalg.norm(exact):
                raise BenchmarkError("ONNX Runtime's result is not the expected one")
        cls.session.run(None, cls.inputs)  # It lays out its memory afresh for the second run.
        return peak_mib() - before

    @classmethod
    def median_ms(cls, runs: int) -> float:
        times = []
        for _ in range(runs):
            start = time.perf_counter()
            cls.session.run(None, cls.inputs)
            times.append(1e3 * (time.perf_counter() - start))
        time.sleep(SETTLING_SECONDS)
        return statistics.median(times)


def bench_braid(program: Path, folder: Path, runs: int) -> tuple[dict[str, Any], float]:
    """Returns its peak memory too. `braid bench` checks the result, and fails if it is wrong."""
    command = [str(program.absolute()), "bench", str(folder.absolute()), "--json"]
    command += ["--device", "cpu", "--mode", "threads", "--runs", str(runs)]
    command += ["--tolerance", str(TOLERANCE)]
    with tempfile.NamedTemporaryFile("r") as peak:
        # A child's peak would start from this process's own, were it not for the one in between.
        finished = subprocess.run(
            ["time", "-f", "%M", "-o", peak.name, *command],
            capture_output=True,
            text=True,
            check=False,
        )
        if finished.returncode != 0:
            raise BenchmarkError(finished.stderr.strip() or f"exit status {finished.returncode}")
        return json.loads(finished.stdout)["results"][0], int(peak.read()) / 1024


@dataclass
class Race:
    ours_ms: float
    theirs_ms: float
    memory_ratio: float
    result: dict[str, Any]


def race(folder: Path, arguments: argparse.Namespace) -> Race:
    """The two take turns, so that a busy spell on the machine does not fall on one alone."""
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context) as plain, ProcessPoolExecutor(1, context) as overlapping:
        their_mib = plain.submit(Peer.start, folder, arguments.cores, False).result()
        first_ms = plain.submit(Peer.median_ms, 3).result()
        peers = [plain]
        if arguments.cores > 1:
            overlapping.submit(Peer.start, folder, arguments.cores, True).result()
            if overlapping.submit(Peer.median_ms, 3).result() < 1.2 * first_ms:
                peers.append(overlapping)
        runs = max(5, round(1e3 * arguments.seconds / first_ms))
        ours, theirs = [], []
        for _ in range(arguments.rounds):
            result, our_mib = bench_braid(arguments.braid, folder, runs)
            ours.append(result["plain_median_us"] / 1e3)
            theirs += [peer.submit(Peer.median_ms, runs).result() for peer in peers]
    return Race(min(ours), min(theirs), our_mib / their_mib, result)


def hide_avx512(folder: Path) -> None:
    """From all processes that start from now on."""
    library = folder / "hide_avx512.so"
    source = Path(__file__).with_name("hide_avx512.cpp")
    subprocess.run(["gcc", "-O1", "-shared", "-fPIC", source, "-o", library], check=True)
    os.environ["LD_AUDIT"] = str(library)


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def report(arguments: argparse.Namespace) -> int:
    print("| Model | Braid, ms | ONNX Runtime, ms | Time | Peak memory | Predicted | Error |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    ratios = []
    for folder in arguments.folders:
        try:
            one = race(folder, arguments)
        except (BenchmarkError, OSError) as error:
            print(f"{folder}: {error}", file=sys.stderr)
            return 1
        ratios.append(one.ours_ms / one.theirs_ms)
        predicted = one.result["predicted_us"] / 1e3 / one.ours_ms
        figures = (one.ours_ms, one.theirs_ms, ratios[-1], one.memory_ratio, predicted)
        cells = " | ".join(f"{figure:.2f}" for figure in figures)
        print(f"| {folder.name} | {cells} | {one.result['relative_error']:.0e} |", flush=True)
    print(f"| Geometric mean | | | {statistics.geometric_mean(ratios):.2f} | | | |")
    print(f"\n{one.result['device_description']}; ONNX Runtime {metadata.version('onnxruntime')}")
    return 0


def main() -> int:
    allowed = sorted(os.sched_getaffinity(0))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", metavar="FOLDER", nargs="+", type=Path)
    parser.add_argument("--braid", type=Path, default=Path("build/bin/braid"))
    parser.add_argument("--cores", type=positive, default=len(allowed), help="for both sides")
    parser.add_argument("--avx2", action="store_true", help="hide AVX-512 from both sides")
    parser.add_argument("--seconds", type=float, default=0.3, help="of runs in each round")
    parser.add_argument("--rounds", type=positive, default=3, help="the best median counts")
    arguments = parser.parse_args()
    if arguments.cores > len(allowed):
        parser.error(f"this process may use only {len(allowed)} cores")
    os.sched_setaffinity(0, allowed[: arguments.cores])
    with tempfile.TemporaryDirectory() as folder:
        if arguments.avx2:
            hide_avx512(Path(folder))
        return report(arguments)


if __name__ == "__main__":
    sys.exit(main())
