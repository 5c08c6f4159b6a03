"""The array libraries that Braid knows, and the way for a call with their arrays."""

import importlib
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from braid import _core
from braid._library import Call, Library, numpy_dtype

LEGACY_STREAM = 1  # DLPack's and CUDA's name for the stream that others call 0.


class CuPy(Library):
    def adopt(self, value: Any) -> Any:
        return value

    def to_host(self, array: Any) -> NDArray[Any]:
        return super().to_host(array.get())

    def is_writable(self, array: Any) -> bool:
        return bool(array.flags.c_contiguous)

    def in_place(self, model: _core.SizedModel, examples: Sequence[Any]) -> Call:
        cupy = sys.modules["cupy"]
        index = int(model.device.partition(":")[2])
        types = [(tuple(port.shape), numpy_dtype(port.dtype)) for port in model.outputs]

        def call(arrays: Sequence[Any]) -> list[Any]:
            if cupy.cuda.get_device_id() == index:
                return call_here(arrays)
            with cupy.cuda.Device(index):
                return call_here(arrays)

        def call_here(arrays: Sequence[Any]) -> list[Any]:
            dense = [array if array.flags.c_contiguous else array.copy() for array in arrays]
            results = [cupy.empty(shape, dtype) for shape, dtype in types]
            addresses = [array.data.ptr for array in dense + results]
            model.run_on(addresses, cupy.cuda.get_current_stream().ptr)
            return results

        return call


class Jax(Library):
    def adopt(self, value: Any) -> Any:
        if isinstance(value, sys.modules["jax"].core.Tracer) or len(value.devices()) != 1:
            raise _core.UnsupportedError("a JAX array must lie on one device, and not be traced")
        return value

    def from_host(self, host: NDArray[Any], dtype: str, like: Any) -> Any:
        self.require_dtype(dtype)
        return sys.modules["jax"].device_put(super().from_host(host, dtype, like), like.device)

    def is_writable(self, array: Any) -> bool:
        return False

    def require_dtype(self, dtype: str) -> None:
        if sys.modules["jax"].dtypes.canonicalize_dtype(dtype) != dtype:
            raise _core.InputError(f"a result is {dtype}, for which JAX needs jax_enable_x64")

    def in_place(self, model: _core.SizedModel, examples: Sequence[Any]) -> Call:
        jax = sys.modules["jax"]
        types = [(tuple(port.shape), port.dtype) for port in model.outputs]
        for _, dtype in types:
            self.require_dtype(dtype)
        stream = None if model.device == "cpu" else LEGACY_STREAM

        def call(arrays: Sequence[Any]) -> list[Any]:
            device = arrays[0].device
            results = [jax.numpy.empty(shape, dtype, device=device) for shape, dtype in types]
            everything = jax.block_until_ready([*arrays, *results])
            views = [_core.DlpackArray(array.__dlpack__(stream=stream)) for array in everything]
            if not all(view.is_row_major for view in views):
                raise _core.UnsupportedError("a JAX array must have the row-major layout")
            model.run_on([view.address for view in views], stream or 0)
            model.synchronize()  # JAX has no current stream, and takes its arrays as finished.
            return results

        return call


NUMPY, CUPY, JAX = Library(), CuPy(), Jax()


def library_of(value: object) -> Library:
    """Imports none of them: an array's library is loaded already."""

    def is_a(module: str, name: str) -> bool:
        return isinstance(value, getattr(sys.modules.get(module), name, ()))

    if is_a("torch", "Tensor"):
        from braid._torch.tensors import TORCH

        return TORCH
    return CUPY if is_a("cupy", "ndarray") else JAX if is_a("jax", "Array") else NUMPY


def ready_libraries() -> None:
    """Does now the import that would add milliseconds to the first call with a tensor."""
    if hasattr(sys.modules.get("torch"), "Tensor"):
        importlib.import_module("braid._torch.tensors")


def adopt(value: Any) -> Any:
    return library_of(value).adopt(value)


def snapshot(array: Any) -> _core.Array:
    library = library_of(array)
    dtype = library.dtype_of(array)
    _core.require_dtype(dtype)
    return _core.Array(dtype, tuple(array.shape), library.to_host(array))


def needs_no_conversion(array: object) -> bool:
    return isinstance(array, np.ndarray) and array.dtype.isnative and array.dtype.kind != "V"


def connect(model: _core.SizedModel, arrays: Sequence[Any]) -> Call:
    """The call for arrays like these, which are in the order of the model's inputs."""
    libraries = [library_of(array) for array in arrays]
    devices = [library.device_of(x) for library, x in zip(libraries, arrays, strict=True)]
    for port, device in zip(model.inputs, devices, strict=True):
        if device not in ("cpu", model.device):
            raise _core.InputError(
                f"input '{port.name}' is on {device}, but the model was compiled for {model.device}"
            )
    first = libraries[0] if arrays else NUMPY
    is_uniform = set(libraries) == {first} and set(devices) == {model.device}
    if is_uniform and (direct := first.in_place(model, arrays)):
        return direct
    if set(devices) - {"cpu"}:
        raise _core.InputError("if one input is on the GPU, all must be, and from one library")
    dtypes = [port.dtype for port in model.outputs]
    if "bfloat16" not in dtypes and all(map(needs_no_conversion, arrays)):
        return lambda arrays: model.run([np.asarray(x, order="C") for x in arrays])

    def through_host(arrays: Sequence[Any]) -> list[Any]:
        hosts = [library.to_host(x) for library, x in zip(libraries, arrays, strict=True)]
        like = arrays[0] if arrays else None
        results = zip(model.run(hosts), dtypes, strict=True)
        return [first.from_host(host, dtype, like) for host, dtype in results]

    return through_host
