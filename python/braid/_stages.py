"""The call of a model whose sizes depend on data, so only the run knows its results' shapes."""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from braid import _core
from braid._libraries import CUPY, JAX, NUMPY, library_of
from braid._library import numpy_dtype


class GpuArrays(NamedTuple):
    """How to lend and make the arrays of a library that has a current stream."""

    dense: Callable[[Any], Any]
    empty: Callable[[str, list[int]], Any]
    address: Callable[[Any], int]
    stream: int


def gpu_arrays(like: Any) -> GpuArrays:
    if library_of(like) is CUPY:
        cupy = sys.modules["cupy"]

        def empty(dtype: str, shape: list[int]) -> Any:
            with like.device:
                return cupy.empty(shape, numpy_dtype(dtype))

        with like.device:
            stream = cupy.cuda.get_current_stream().ptr
        return GpuArrays(
            lambda x: x if x.flags.c_contiguous else x.copy(), empty, lambda x: x.data.ptr, stream
        )

    import torch

    from braid._torch.tensors import row_major

    return GpuArrays(
        row_major,
        lambda dtype, shape: like.new_empty(shape, dtype=getattr(torch, dtype)),
        torch.Tensor.data_ptr,
        torch.cuda.current_stream(like.device).cuda_stream,
    )


def types_of(named: dict[str, Any]) -> dict[str, tuple[str, tuple[int, ...]]]:
    return {name: (library_of(x).dtype_of(x), tuple(x.shape)) for name, x in named.items()}


def run_stages(model: _core.Model, device: str, named: dict[str, Any]) -> list[Any]:
    """The results are of the first input's library, and on its device."""
    like = next(iter(named.values()), None)
    library = NUMPY if like is None else library_of(like)
    places = {(library_of(x), library_of(x).device_of(x)) for x in named.values()}
    for name, array in named.items():
        if (own := library_of(array).device_of(array)) not in ("cpu", device):
            raise _core.InputError(
                f"input '{name}' is on {own}, but the model was compiled for {device}"
            )
    is_on_host = all(place == "cpu" for _, place in places)
    if not is_on_host and len(places) > 1:
        raise _core.InputError("if one input is on the GPU, all must be, and from one library")
    if is_on_host or library is JAX:
        hosts = {name: library_of(x).to_host(x) for name, x in named.items()}
        outputs = model.run_stages(types_of(named), hosts)
        return [library.from_host(host, dtype, like) for dtype, host in outputs]

    arrays = gpu_arrays(like)
    results: list[Any] = []

    def allocate(dtype: str, shape: list[int]) -> int:
        results.append(arrays.empty(dtype, shape))
        return arrays.address(results[-1])

    dense = {name: arrays.dense(x) for name, x in named.items()}
    addresses = {name: arrays.address(x) for name, x in dense.items()}
    model.run_stages_on(types_of(named), addresses, allocate, arrays.stream)
    return results
