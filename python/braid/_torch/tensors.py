"""PyTorch's tensors as the buffers of a run."""

import collections
import functools
import math
import weakref
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from braid import _core
from braid._library import Call, Library

MOST_SPARE_BYTES = 4 << 20
MOST_SPARES = 8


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
        strides = torch.empty(shape, device="meta").stride()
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
        return functools.partial(
            torch.empty_strided,
            self.shape,
            self.strides,
            dtype=self.dtype,
            device=torch.device(device),
        )


class Spares(dict[tuple[int, bool], list[Tensor]]):
    """Results that were allocated one call ahead, by stream and inference mode."""

    latest: ClassVar[collections.deque[weakref.ref["Spares"]]] = collections.deque()

    def make_room(self) -> None:
        """Only the latest few keep theirs, or memory would grow with each size."""
        self.latest.append(weakref.ref(self))
        if len(self.latest) > MOST_SPARES and (oldest := self.latest.popleft()()):
            oldest.clear()


def direct_call(runner: _core.SizedModel, outputs: Sequence[Layout]) -> Call:
    """For tensors that are known to have the plan's types and layouts.

    They are read through the same fields that DLPack exports, without the cost of a capsule.
    """
    device = runner.device
    distinct = {layout[:3]: layout.maker(device) for layout in outputs}  # A decoder has dozens.
    makers = [distinct[layout[:3]] for layout in outputs]
    index = torch.device(device).index
    run_on, address_of = runner.run_on, Tensor.data_ptr

    def plainly(tensors: Sequence[Tensor], stream: int = 0) -> list[Tensor]:
        results = [make() for make in makers]
        run_on([*map(address_of, tensors), *map(address_of, results)], stream)
        return results

    if device == "cpu":
        return plainly

    # The public way builds a Stream object, which takes longer than launching a graph.
    current_stream, is_inference = (
        torch._C._cuda_getCurrentRawStream,
        torch.is_inference_mode_enabled,
    )
    is_capturing = torch._C._cuda_isCurrentStreamCapturing
    result_bytes = sum(math.prod(layout.shape) * layout.dtype.itemsize for layout in outputs)
    spare = Spares()

    def on_gpu(tensors: Sequence[Tensor]) -> list[Tensor]:
        stream = current_stream(index)
        if stream and is_capturing():  # A graph's memory has a pool of its own, so no spares.
            return plainly(tensors, stream)
        setting = stream, is_inference()
        ready = spare.pop(setting, None)
        results = ready or [make() for make in makers]
        run_on([*map(address_of, tensors), *map(address_of, results)], stream)
        # Allocating takes as long as a launch, so the next call's is done while the GPU works.
        if result_bytes <= MOST_SPARE_BYTES:
            if not ready:
                spare.make_room()
            spare[setting] = [make() for make in makers]
        return results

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

    def in_place(self, model: _core.SizedModel) -> Call:
        outputs = [Layout.row_major(p.shape, getattr(torch, p.dtype)) for p in model.outputs]
        call = direct_call(model, outputs)
        return lambda tensors: call([*map(row_major, tensors)])


TORCH = Torch()
