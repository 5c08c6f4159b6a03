"""Makes Braid and PyTorch use the same copies of NVIDIA's libraries.

A process has one library of each name, whoever loads it first. If Braid found the system's cuDNN,
a PyTorch that is imported later would get that instead of the one it was installed with.
"""

import contextlib
import ctypes
import functools
import importlib.util
from pathlib import Path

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
def preload() -> None:
    """Does nothing where there is no driver. The engine reports a library that is missing."""
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return
    loaded = Path("/proc/self/maps").read_text(errors="replace")
    for path in installed():
        if f"/{path.name}" not in loaded:
            with contextlib.suppress(OSError):
                ctypes.CDLL(str(path))
