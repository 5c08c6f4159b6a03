"""The sides of the CPU's benchmark. A process is one of them, and loads only that one's library."""

import re
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

TOLERANCE = 1e-3  # Relative, in the L2 norm.
SETTLING_SECONDS = 0.1  # ONNX Runtime's threads spin for a while after a run.

Run = Callable[[], Sequence[Any]]
started: list[Run] = []


@dataclass
class Start:
    ms: float  # Of the second run.
    peak_mib: float  # Beyond that of Python with NumPy and ONNX.
    predicted_ms: float


def read_tensors(data_set: Path, kind: str) -> list[Any]:
    import onnx

    count = max(1, len(list(data_set.glob(f"{kind}_*.pb"))))
    paths = [data_set / f"{kind}_{i}.pb" for i in range(count)]
    return [onnx.numpy_helper.to_array(onnx.load_tensor(path)) for path in paths]


def peak_mib() -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def open_braid(path: Path, inputs: list[Any]) -> tuple[Run, float]:
    """Gives the predicted milliseconds too."""
    import braid

    model = braid.compile(path, tuple(inputs), device="cpu")
    number, unit = re.findall(r"^\s*predicted +([\d.]+) (\w+)", model.explain(), re.MULTILINE)[0]

    def run() -> Sequence[Any]:
        outputs = model(*inputs)
        return outputs if isinstance(outputs, tuple) else [outputs]

    return run, float(number) * {"us": 1e-3, "ms": 1, "s": 1e3}[unit]


def session_for(path: Path, cores: int, across_branches: bool) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.intra_op_num_threads = 1 if across_branches else cores
    if across_branches:
        options.inter_op_num_threads = cores
        options.execution_mode = onnxruntime.ExecutionMode.ORT_PARALLEL
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def open_onnxruntime(path: Path, inputs: list[Any], cores: int, across_branches: bool) -> Run:
    session = session_for(path, cores, across_branches)
    named = dict(zip((value.name for value in session.get_inputs()), inputs, strict=True))
    return lambda: list(session.run(None, named))


def time_ms(run: Run) -> float:
    before = time.perf_counter()
    run()
    return 1e3 * (time.perf_counter() - before)


def start(side: str, folder: Path, cores: int) -> Start:
    """`side` is "braid", or what ONNX Runtime shares among cores: "operators" or "branches"."""
    import numpy as np

    data_set = folder / "test_data_set_0"
    inputs, outputs = read_tensors(data_set, "input"), read_tensors(data_set, "output")
    before_mib, path = peak_mib(), folder / "model.onnx"
    if side == "braid":
        run, predicted_ms = open_braid(path, inputs)
    else:
        run, predicted_ms = open_onnxruntime(path, inputs, cores, side == "branches"), 0
    results = run()
    facts = Start(time_ms(run), peak_mib() - before_mib, predicted_ms)
    for actual, expected in zip(results, outputs, strict=True):
        exact = expected.astype(np.float64)
        if not np.linalg.norm(actual - exact) <= TOLERANCE * np.linalg.norm(exact):
            raise ValueError(f"the result of the side '{side}' is not the expected one")
    started.append(run)
    time.sleep(SETTLING_SECONDS)
    return facts


def median_ms(seconds: float) -> float:
    times = [time_ms(started[0])]
    while sum(times) < 1e3 * seconds:
        times.append(time_ms(started[0]))
    time.sleep(SETTLING_SECONDS)
    return statistics.median(times)
