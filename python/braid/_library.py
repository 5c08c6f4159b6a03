"""What Braid needs of an array library: to lend its memory, name its stream, and make arrays."""

import importlib
import os
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from braid import _core

Call = Callable[[Sequence[Any]], list[Any]]

DLPACK_HOST = (1, 3)
DLPACK_CUDA = (2, 13)


@dataclass(frozen=True, slots=True)
class GuardedCall:
    """A Call with a quicker way for arrays that are just like the first ones."""

    are_alike: Callable[..., bool]  # It takes that many objects of any type, and tests everything.
    quick: Call
    general: Call

    def __call__(self, arrays: Sequence[Any]) -> list[Any]:
        return self.quick(arrays) if self.are_alike(*arrays) else self.general(arrays)


def numpy_dtype(name: str) -> np.dtype[Any]:
    if name == "bfloat16":
        try:
            importlib.import_module("ml_dtypes")
        except ImportError:
            raise _core.UnsupportedError("NumPy needs the package ml_dtypes for bfloat16") from None
    return np.dtype(name)


def report_last_runs(owner: object, model: _core.Model) -> None:
    """On a GPU, only a later call hears of a run that has failed. If none comes, the failure is
    printed when `owner` goes or the interpreter exits."""
    process = os.getpid()

    def report() -> None:
        if os.getpid() == process:  # A forked child has no GPU.
            model.synchronize()

    weakref.finalize(owner, report)


class Library:
    """NumPy, and whatever it can read."""

    def device_of(self, array: Any) -> str:
        if isinstance(array, np.ndarray) or not hasattr(array, "__dlpack_device__"):
            return "cpu"
        kind, index = array.__dlpack_device__()
        if kind in DLPACK_HOST:
            return "cpu"
        return f"cuda:{index}" if kind in DLPACK_CUDA else f"DLPack device {int(kind)}"

    def dtype_of(self, array: Any) -> str:
        return str(array.dtype.name)

    def adopt(self, value: Any) -> Any:
        """`value` as an array with a dtype and a shape."""
        if hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray):
            if self.device_of(value) != "cpu":
                raise _core.UnsupportedError(
                    f"an array on a GPU must be PyTorch's, CuPy's or JAX's, not {type(value)}"
                )
            return np.from_dlpack(value)
        return np.asarray(value)

    def to_host(self, array: Any) -> NDArray[Any]:
        """Dense, with bfloat16 as uint16. It is the same memory, where that can be."""
        host = np.asarray(array, order="C")
        if not host.dtype.isnative:
            host = host.astype(host.dtype.newbyteorder("="))
        return host.view(np.uint16) if host.dtype.kind == "V" else host

    def from_host(self, host: NDArray[Any], dtype: str, like: Any) -> Any:
        return host.view(numpy_dtype(dtype)) if dtype == "bfloat16" else host

    def is_writable(self, array: Any) -> bool:
        """Whether a program can update it where it lies."""
        return bool(array.flags.c_contiguous and array.flags.writeable and array.dtype.isnative)

    def in_place(self, model: _core.SizedModel, examples: Sequence[Any]) -> Call | None:
        """The call for arrays like these, on the model's device, if there is a direct one."""
        return None
