"""The ways to call one case from Python, each prepared in a process of its own."""

import gc
import os
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import architectures
import torch
from braid_runs import Braid
from cases import Case, Record
from timing import set_precision, time_calls
from torch import Tensor

import braid

Measure = Callable[[], Record]


def timed(call: Callable[[], Any], device: str, runs: int, expected: Tensor) -> Record:
    latency, result = time_calls(call, device, runs)
    error = architectures.relative_error(torch.as_tensor(result), expected)
    return latency | {"relative_error": error}


def through_torch_compile(
    case: Case, device: str, runs: int, settings: Record | None, freeze: bool
) -> Measure:
    """Braid's back end with these settings, or with none the peer."""
    from torch._inductor import config

    model, x, expected = architectures.build(case)
    model, x = model.to(device), x.to(device)
    config.freezing = freeze
    record: Record = {}
    if settings is None:
        torch.backends.cudnn.benchmark = True
        if x.dim() == 4:
            model, x = (each.to(memory_format=torch.channels_last) for each in (model, x))
        compiled = torch.compile(model, mode="reduce-overhead")
    else:
        record["eager_error"] = architectures.relative_error(model(x), expected)
        compiled = torch.compile(model, backend="braid", fullgraph=True, options=settings)
    start = time.perf_counter()
    for _ in range(12):  # Both sides capture graphs in their first calls.
        result = compiled(x)
    record["compile_s"] = time.perf_counter() - start
    del result
    return lambda: record | timed(lambda: compiled(x), device, runs, expected)


def through_braid_compile(case: Case, runs: int, settings: Record, command: Braid) -> Measure:
    import onnx_export

    scratch = tempfile.mkdtemp(dir=command.scratch)
    os.environ["BRAID_CACHE_DIR"] = f"{scratch}/braid"  # So that C++ gets the same kernels.
    folder = Path(scratch) / case.model
    onnx_export.export(case, folder)
    model, host, expected = architectures.build(case)
    device = command.device
    x, array = host.to(device), host.numpy()
    from_file = braid.compile(folder / "model.onnx", device=device, **settings)
    from_module = braid.compile(model.to(device), x, **settings)
    wait = torch.cuda.current_stream().synchronize if device == "cuda" else lambda: None

    def on_device(compiled: braid.Compiled) -> Record:
        def call() -> Any:
            result = compiled(x)
            wait()  # As C++ does, for a stream and not for the whole device.
            return result

        return timed(call, "cpu", runs, expected)

    def measure() -> Record:
        flags = ["--precision", settings["precision"], "--tolerance", "1", "--runs", str(runs)]
        row = command.bench([folder], scratch, flags + ["--tune"] * command.tune)[0]
        return row | {
            "file": on_device(from_file),
            "module": on_device(from_module),
            "numpy": timed(lambda: from_file(array), "cpu", runs, expected),
        }

    return measure


def prepare(way: str, case: Case, command: Braid, freeze: bool) -> Measure:
    warnings.simplefilter("error", braid.FallbackWarning)
    set_precision(case.precision)
    settings = {
        "precision": "tf32" if case.precision == "tf32" else "float32",
        "tune": command.tune,
    }
    if way == "overhead":
        measure = through_braid_compile(case, 10 * command.runs, settings, command)
    else:
        ours = settings if way == "braid" else None
        measure = through_torch_compile(case, command.device, command.runs, ours, freeze)
    gc.freeze()  # Or a collection would walk all that the compilers left, during a timed call.
    return measure
