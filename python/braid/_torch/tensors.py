"""PyTorch's tensors as the buffers of a run."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch._C._dynamo import guards

from braid import _core
from braid._library import Call, GuardedCall, Library


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def storage_order(strides: Sequence[int]) -> list[int]:
    """The axes from the largest stride to the smallest."""
    return sorted(range(len(strides)), key=lambda axis: -strides[axis])


def inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def is_dense_layout(shape: Sequence[int], strides: Sequence[int]) -> bool:
    """Whether the elements fill a block of memory, in any order of the axes."""
    filled = 1
    for axis in reversed(storage_order(strides)):
        if shape[axis] != 1 and strides[axis] != filled:
            return 0 in shape
        filled *= shape[axis]
    return True


class Metadata(NamedTuple):
    """Of a strided tensor, with every size known."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype
    device: str

    def is_dense(self) -> bool:
        return is_dense_layout(self.shape, self.strides)

    def is_contiguous(self, order: Sequence[int] | None = None) -> bool:
        """Whether it is row-major, after its axes are put in `order`."""
        axes = range(len(self.shape)) if order is None else order
        strides = [self.strides[axis] for axis in axes if self.shape[axis] != 1]
        return 0 in self.shape or (self.is_dense() and strides == sorted(strides, reverse=True))


class Layout(NamedTuple):
    """A dense tensor. Braid sees it as a row-major one with its axes in `order`."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype
    order: list[int]

    @classmethod
    def row_major(cls, shape: Sequence[int], dtype: torch.dtype) -> "Layout":
        strides = tuple(math.prod(max(n, 1) for n in shape[i + 1 :]) for i in range(len(shape)))
        return cls(tuple(shape), strides, dtype, list(range(len(shape))))

    @staticmethod
    @functools.lru_cache(maxsize=256)
    def like(tensor: Metadata) -> "Layout":
        if not tensor.is_dense():
            return Layout.row_major(tensor.shape, tensor.dtype)
        axes = list(range(len(tensor.shape)))
        order = axes if tensor.is_contiguous() else storage_order(tensor.strides)
        return Layout(tensor.shape, tensor.strides, tensor.dtype, order)

    def maker(self, device: str) -> Callable[[], Tensor]:
        """It uses Inductor's allocators, which skip the dispatcher and keep the interpreter's
        lock. Of several GPUs, they take the current one."""
        allocate = getattr(guards, f"_empty_strided_{device.partition(':')[0]}")
        return functools.partial(allocate, self.shape, self.strides, self.dtype)


def direct_call(runner: _core.SizedModel, outputs: Sequence[Layout]) -> Call:
    """For tensors that are known to have the plan's types and layouts.

    Each time that a thread gives up the interpreter's lock, it may have to sleep to get it back.
    So nothing here gives it up but the run.
    """
    distinct = {layout[:3]: layout.maker(runner.device) for layout in outputs}
    makers = [distinct[layout[:3]] for layout in outputs]  # A decoder has dozens.
    run, address_of = runner.run_on_arrays, Tensor.data_ptr
    if runner.device == "cpu":
        return lambda tensors: run(tensors, makers, address_of, 0)

    # The public way builds a Stream object, which takes longer than launching a graph.
    current_stream, current_device = torch._C._cuda_getCurrentRawStream, torch._C._cuda_getDevice
    index = torch.device(runner.device).index

    def on_gpu(tensors: Sequence[Tensor]) -> list[Tensor]:
        if current_device() == index:
            return run(tensors, makers, address_of, current_stream(index))
        with torch.cuda.device(index):
            return run(tensors, makers, address_of, current_stream(index))

    return on_gpu


def row_major(tensor: Tensor) -> Tensor:
    if tensor.is_contiguous() and not tensor.is_neg():
        return tensor
    return tensor.detach().resolve_neg().contiguous()


class Torch(Library):
    def device_of(self, array: Tensor) -> str:
        return str(array.device)

    def dtype_of(self, array: Tensor) -> str:
        return dtype_name(array.dtype)

    def adopt(self, value: Tensor) -> Tensor:
        if value.layout != torch.strided or value.is_meta or value.is_nested:
            raise _core.UnsupportedError("a tensor must be strided, and have memory")
        return value

    def to_host(self, array: Tensor) -> NDArray[Any]:
        host = row_major(array.detach().cpu())
        return np.asarray(host.view(torch.uint16) if host.dtype == torch.bfloat16 else host)

    def from_host(self, host: NDArray[Any], dtype: str, like: Any) -> Tensor:
        tensor = torch.from_numpy(host)
        return tensor.view(torch.bfloat16) if dtype == "bfloat16" else tensor

    def is_writable(self, array: Tensor) -> bool:
        return row_major(array) is array

    def in_place(self, model: _core.SizedModel, examples: Sequence[Tensor]) -> Call:
        outputs = [Layout.row_major(p.shape, getattr(torch, p.dtype)) for p in model.outputs]
        call = direct_call(model, outputs)

        def general(tensors: Sequence[Tensor]) -> list[Tensor]:
            return call([*map(row_major, tensors)])

        if not all(map(self.is_writable, examples)):
            return general
        # Asking a tensor whether it is negated would give up the interpreter's lock.
        are_alike = guards.TensorGuards(
            *examples, dynamic_dims_sizes=None, dynamic_dims_strides=None
        ).check
        return GuardedCall(are_alike, call, general)


TORCH = Torch()
