"""Makes Braid and PyTorch use the same copies of NVIDIA's libraries.

A process has one library of each name, whoever loads it first. If Braid found the system's cuDNN,
a PyTorch that is imported later would get that instead of the one it was installed with.
"""

import contextlib
import ctypes
import functools
import importlib.util
import os
import warnings
from pathlib import Path

from braid import _core

PATTERNS = ("libnvrtc-builtins.so.*", "libnvrtc.so.*", "libcublasLt.so.*", "libcudnn.so.*")


def installed() -> list[Path]:
    """Those from NVIDIA's Python packages, each after what it needs."""
    package = importlib.util.find_spec("nvidia")
    folders = (package and package.submodule_search_locations) or []
    return [
        path
        for pattern in PATTERNS
        for folder in folders
        for path in sorted(Path(folder).glob(f"*/lib/{pattern}"))
    ]


@functools.cache
def has_driver() -> bool:
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True


@functools.cache
def preload() -> None:
    """Does nothing where there is no driver. The engine reports a library that is missing."""
    if not has_driver():
        return
    loaded = Path("/proc/self/maps").read_text(errors="replace")
    for path in installed():
        if f"/{path.name}" not in loaded:
            with contextlib.suppress(OSError):
                ctypes.CDLL(str(path))


def open_device(name: str) -> str:
    """The device that `name` means. Warns if "auto" passes over a GPU that was not hidden."""
    if name != "cpu":
        preload()
    device = _core.check_device(name)
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if name.lower() == "auto" and device == "cpu" and has_driver() and not is_hidden:
        warnings.warn(f"Braid is using the CPU: {_core.why_no_gpu()}", RuntimeWarning, stacklevel=2)
    return device
