"""The calls that `dims` asks a snapshot to prepare."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from braid import _core, _settings
from braid._torch.signatures import OpenAxes
from braid._torch.tensors import Layout, Metadata

Axis = tuple[int, int]  # The index of a leaf, and one of its axes.


class Ranges:
    """A mask must change with its tokens, so axes of different inputs that have one size in the
    example change together: if `dims` gives them the same range, or if it names just one and they
    have the same number."""

    def __init__(self, dims: Any, names: Sequence[str], example: Sequence[Any]) -> None:
        _settings.apply({"dims": dict.fromkeys(dims, 1)}, _core.Config())  # It checks the names.
        self.example = example
        sizes: dict[Axis, int] = {}
        known: dict[str, Axis] = {}
        for i, x in enumerate(example):
            for axis, size in enumerate(x.shape if isinstance(x, Tensor) else ()):
                first = [*map(id, example)].index(id(x))
                known[f"{names[i]}:{axis}"], sizes[first, axis] = (first, axis), size
        if unknown := dims.keys() - known.keys():
            raise _core.InputError(
                f"the module has no size named '{min(unknown)}', only {', '.join(known) or 'none'}"
            )
        named = {known[name]: size for name, size in dims.items()}

        def follows(axis: Axis, leader: Axis) -> bool:
            is_like = named[axis] == named[leader] if axis in named else axis[1] == leader[1]
            return axis[0] != leader[0] and sizes[axis] == sizes[leader] and is_like

        self.leaders: dict[Axis, str] = {}  # The name in `dims` that each axis takes its size from.
        for name in dims:
            if (leader := known[name]) not in self.leaders:
                self.leaders[leader] = name
                others = [x for x in sizes if x not in self.leaders and follows(x, leader)]
                # Of one input's axes, the one with the leader's number comes first.
                for other in sorted(others, key=lambda axis: axis[1] != leader[1]):
                    if all(x[0] != other[0] or self.leaders[x] != name for x in self.leaders):
                        self.leaders[other] = name
        leading = {name: dims[name] for name in self.leaders.values()}
        config = _settings.apply({"dims": leading}, _core.Config())
        self.combinations = [config.dims | each for each in config.sizes or [{}]]
        varying = [axis for axis, name in self.leaders.items() if name not in config.dims]
        self.axes: OpenAxes = {i: [a for leaf, a in varying if leaf == i] for i, _ in varying}

    def calls(self) -> Iterator[list[Any]]:
        """The leaves of each, the largest first. Their tensors are zeros."""
        for sizes in reversed(self.combinations):
            made: dict[int, Any] = {}
            for i, x in enumerate(self.example):
                if id(x) not in made:
                    made[id(x)] = self.resized(i, x, sizes) if isinstance(x, Tensor) else x
            yield [made[id(x)] for x in self.example]

    def resized(self, leaf: int, x: Tensor, sizes: dict[str, int]) -> Tensor:
        shape = [sizes.get(self.leaders.get((leaf, axis), ""), n) for axis, n in enumerate(x.shape)]
        order = Layout.like(Metadata((*x.shape,), x.stride(), x.dtype, str(x.device))).order
        blank = torch.empty_permuted(shape, order, dtype=x.dtype, device=x.device)
        return blank.zero_().requires_grad_(x.requires_grad)
