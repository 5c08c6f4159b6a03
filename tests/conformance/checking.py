"""Writes ONNX test-data folders, and runs `braid check` on many of them at once."""

import argparse
import json
import os
import subprocess
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray

Tensor = NDArray[Any]

FOLDERS_PER_PROCESS = 40
SECONDS_PER_PROCESS = 900


@dataclass(frozen=True)
class Verdict:
    folder: Path
    status: str  # PASS, FAIL, UNSUPPORTED or CRASH
    message: str = ""
    error: float | None = None

    def __str__(self) -> str:
        error = "" if self.error is None else f"  error {self.error:.1e}"
        return f"{self.status} {self.folder.name}{error}  {' '.join(self.message.split())}".strip()


def make_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--braid", type=Path, default=Path("build/bin/braid"))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument(
        "--work", type=Path, default=Path("build/conformance"), help="where models are written"
    )
    return parser


def write_data_set(
    folder: Path, inputs: Sequence[Tensor], outputs: Sequence[Tensor], number: int = 0
) -> None:
    data_set = folder / f"test_data_set_{number}"
    data_set.mkdir(parents=True, exist_ok=True)
    for role, tensors in ("input", inputs), ("output", outputs):
        for i, tensor in enumerate(tensors):
            is_proto = isinstance(tensor, onnx.TensorProto)
            proto = tensor if is_proto else onnx.numpy_helper.from_array(np.asarray(tensor))
            (data_set / f"{role}_{i}.pb").write_bytes(proto.SerializeToString())


def open_runtime(model: Path | bytes) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def write_runtime_answers(folder: Path, feeds: Sequence[dict[str, Tensor]]) -> None:
    """A data set for each feed, with what ONNX Runtime makes of the folder's model."""
    session = open_runtime(folder / "model.onnx")
    names = [port.name for port in session.get_inputs()]
    for number, feed in enumerate(feeds):
        inputs = {name: feed[name] for name in names}
        write_data_set(folder, list(inputs.values()), session.run(None, inputs), number)


def check_batch(command: list[str], folders: Sequence[Path]) -> list[Verdict]:
    """After a crash or a hang, each folder runs alone, so that the guilty one is named."""
    try:
        done = subprocess.run(
            [*command, *map(str, folders)],
            capture_output=True,
            check=False,
            text=True,
            timeout=SECONDS_PER_PROCESS,
        )
        if done.returncode in (0, 1, 2) and '"results"' in done.stdout:
            results = json.loads(done.stdout)["results"]
            return [
                Verdict(folder, result["status"], result["message"], result["relative_error"])
                for folder, result in zip(folders, results, strict=True)
            ]
        cause = f"exit status {done.returncode}: {done.stderr[-300:]}"
    except subprocess.TimeoutExpired:
        cause = "timed out"
    if len(folders) == 1:
        return [Verdict(folders[0], "CRASH", cause)]
    return [verdict for folder in folders for verdict in check_batch(command, [folder])]


def check(args: argparse.Namespace, folders: Sequence[Path], *flags: str) -> list[Verdict]:
    command = [str(args.braid), "check", "--json", "--device", args.device, *flags]
    batches = [
        folders[i : i + FOLDERS_PER_PROCESS] for i in range(0, len(folders), FOLDERS_PER_PROCESS)
    ]
    with ThreadPoolExecutor(args.jobs) as pool:
        results = pool.map(lambda batch: check_batch(command, batch), batches)
        return [verdict for batch in results for verdict in batch]
