"""Measures the device's capacity, for the lower bound."""

from collections.abc import Callable
from functools import partial

import torch
from cases import Record
from timing import set_precision, time_calls

RUNS = 10


def operations_per_us(device: str, precision: str) -> float:
    if (device, precision) == ("cuda", "float32"):
        return operations_per_us(device, "tf32") / 3
    set_precision(precision)
    side = 8192 if device == "cuda" else 256
    dtype = torch.float16 if precision == "float16" else torch.float32
    left, right = torch.randn(2, side, side, device=device, dtype=dtype)
    latency, _ = time_calls(lambda: left @ right, device, RUNS)
    return 2 * side**3 / float(latency["median_us"])


def bytes_per_us(device: str) -> float:
    size = 2**30 if device == "cuda" else 2**27  # Far more than any cache holds.
    source, target = torch.ones(2, size // 4, device=device)
    latency, _ = time_calls(lambda: target.copy_(source), device, RUNS)
    return 2 * size / float(latency["median_us"])


def measure(device: str, precisions: list[str]) -> Record:
    return {
        "name": torch.cuda.get_device_name() if device == "cuda" else "CPU",
        "torch": str(torch.__version__),
        "bytes_per_us": bytes_per_us(device),
        "operations_per_us": {name: operations_per_us(device, name) for name in precisions},
    }


def prepare(device: str, precisions: list[str]) -> Callable[[], Record]:
    torch.zeros(1, device=device)  # Makes the context now, while nothing is being timed.
    return partial(measure, device, precisions)
