"""Functions of PyTorch that decoders call, and that Braid lacks or would trace wrongly."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from braid._torch.amendments import is_idle_dropout
from braid._torch.translation import require


class Complex:
    """A complex tensor as two real ones, with what a rotary embedding does to it."""

    def __init__(self, real: Tensor, imag: Tensor) -> None:
        self.real, self.imag, self.device = real, imag, real.device

    @classmethod
    def __torch_function__(cls, *_: Any, **__: Any) -> Any:
        return NotImplemented  # Having this lets it be an argument of `view_as_real`.

    def __mul__(self, other: "Complex | float") -> "Complex":
        a, b = self.real, self.imag
        if not isinstance(other, Complex):
            return Complex(a * other, b * other)
        return Complex(a * other.real - b * other.imag, a * other.imag + b * other.real)

    def __getitem__(self, index: Any) -> "Complex":
        return Complex(self.real[index], self.imag[index])

    def unsqueeze(self, axis: int) -> "Complex":
        return Complex(self.real.unsqueeze(axis), self.imag.unsqueeze(axis))

    def to(self, device: torch.device) -> "Complex":
        require(isinstance(device, torch.device), "the model converts complex numbers")
        return self


def solve_triangular(
    matrix: Tensor, right: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    """For the chunks of a delta rule. From the inverses of two blocks on the diagonal, A and D,
    that of both has -D C A in place of the block C below them. All pairs do that at once."""
    require(unitriangular and left and not upper, "the model solves a general triangular system")
    places = torch.arange(matrix.shape[-1])
    rows, columns = places[:, None], places[None]
    inverse, size = (rows == columns).to(matrix.dtype), 1
    while size < matrix.shape[-1]:
        is_below = (rows // size == columns // size + 1) & (rows // size % 2 == 1)
        inverse = inverse - inverse @ torch.where(is_below, matrix, 0) @ inverse
        size *= 2
    return inverse @ right


SUBSTITUTES: dict[Any, Callable[..., Any]] = {
    torch.polar: lambda length, angle: Complex(length * angle.cos(), length * angle.sin()),
    torch.view_as_complex: lambda pairs: Complex(pairs[..., 0], pairs[..., 1]),
    torch.view_as_real: lambda z: torch.stack((z.real, z.imag), -1),
    torch.linalg.solve_triangular: solve_triangular,
}


class Substitution(TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if args and is_idle_dropout(func, args, kwargs or {}):
            return args[0]
        return SUBSTITUTES.get(func, func)(*args, **kwargs or {})
