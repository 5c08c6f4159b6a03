"""Times PyTorch as `braid bench` times Braid."""

import statistics
import time
from collections.abc import Callable

import torch
from cases import Record
from torch import Tensor


def set_precision(precision: str) -> None:
    exact = precision == "float32"
    torch.set_float32_matmul_precision("highest" if exact else "high")
    torch.backends.cudnn.allow_tf32 = not exact


def time_calls(call: Callable[[], Tensor], device: str, runs: int) -> tuple[Record, Tensor]:
    """The latency from the call until the device is idle, and the last call's result."""
    synchronize = torch.cuda.synchronize if device == "cuda" else lambda: None
    times = []
    for _ in range(max(2, runs // 10) + runs):
        synchronize()
        start = time.perf_counter_ns()
        result = call()
        synchronize()
        times.append((time.perf_counter_ns() - start) / 1e3)
    timed = sorted(times[-runs:])
    return {"median_us": statistics.median(timed), "p99_us": timed[-1 - runs // 100]}, result
