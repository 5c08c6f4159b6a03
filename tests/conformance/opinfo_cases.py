"""PyTorch's OpInfo samples, and harder ones that are made from them."""

import fnmatch
import itertools
import math
import random
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.common_utils import noncontiguous_like
from torch.testing._internal.opinfo.core import BinaryUfuncInfo, OpInfo, SampleInput
from torch.utils._pytree import tree_leaves, tree_map

# Private, or with results that are not a function of their arguments' values.
LEFT_OUT = ("_", "empty", "new_empty", "resize", "jiterator", "as_strided.partial_views")

# Patterns for the operator, the type and the call where PyTorch's result is an accident.
ACCIDENTS = [
    # C++ does not define the integer for NaN or an infinity.
    *((name, "*", "*n*@0") for name in ("byte", "char", "short", "int", "long")),
    ("l??space.tensor_overload", "*", "*@*"),
    # These crash, hang or give what was in memory, on a pivot or a number that they do not expect.
    *((name, "*", "*n*@*") for name in ("linalg.*", "norm.nuc", "*svd*", "*_polynomial_*")),
    *((name, "*", "*@*") for name in ("bernoulli", "multinomial")),
    *((name, "*", "*@[12]") for name in ("*ldl_solve", "*lu_solve", "lu_unpack")),
    # A running mean or product depends on where in the row an infinity lies.
    *((name, "*", "*inf@0") for name in ("var_mean*", "std_mean*", "prod")),
    # Whether a weight is multiplied with padding, and whether a scale is folded into a bias.
    *((name, "*", "*n*@[12]") for name in ("*.conv*", "*.[glbi]*_norm")),
    # Some of its kernels make NaN of an infinity, or spread a NaN further, and some do not.
    *((name, "*", "*inf@*") for name in ("*.gelu", "*.rms_norm")),
    *((name, "*bfloat16", "*n*@*") for name in ("*.conv*", "*.cross_entropy")),
    # Each step is rounded to the half type, which loses the result.
    *((name, "*float16", "*") for name in ("*grid_sample*", "*.soft_margin_loss")),
]

# Which of several equal elements they name is open.
WITH_OPEN_TIES = ("topk", "kthvalue", "sort")

# Too precise, too large and too small for float16; too large for a byte; and a bad divisor.
NUMBERS = 0.1, 100_000, -1e5, 1e-8, 300, 0, -1

OPERATORS: dict[str, OpInfo] = {
    op.full_name: op for op in op_db if not op.full_name.startswith(LEFT_OUT)
}


class Slot(NamedTuple):
    index: int


def filled(template: Any, tensors: tuple[Tensor, ...]) -> Any:
    if isinstance(template, Slot):
        return tensors[template.index]
    if type(template) in (list, tuple):
        return type(template)([filled(part, tensors) for part in template])
    return template


class Call(torch.nn.Module):
    """An operator as a module, whose inputs are the sample's tensors."""

    def __init__(self, operator: Callable[..., Any], sample: SampleInput) -> None:
        super().__init__()
        count = itertools.count()
        self.operator = operator
        self.args, self.kwargs = tree_map(
            lambda x: Slot(next(count)) if isinstance(x, Tensor) else x, arguments_of(sample)
        )
        self.eval()

    def forward(self, *tensors: Tensor) -> Any:
        kwargs = {name: filled(value, tensors) for name, value in self.kwargs.items()}
        return self.operator(*filled(self.args, tensors), **kwargs)


class Case(NamedTuple):
    """One compilation, and the inputs of its calls by name."""

    module: Call
    calls: dict[str, list[Tensor]]
    is_exact: bool  # One rounded step, so that small results must be as right as large ones.

    def describe(self) -> str:
        def word(x: Any) -> Any:
            if not isinstance(x, Slot):
                return x
            tensor = self.calls["plain"][x.index]
            dtype = str(tensor.dtype).removeprefix("torch.")
            return f"{dtype}{list(tensor.shape)}{'' if tensor.is_contiguous() else '~'}"

        args, kwargs = tree_map(
            word, (self.module.args, self.module.kwargs), is_leaf=lambda x: isinstance(x, Slot)
        )
        return f"{args} {kwargs or ''}".replace("'", "").strip()


def arguments_of(sample: SampleInput) -> tuple[Any, Any]:
    return (sample.input, *sample.args), dict(sample.kwargs)


def copy_of(tensor: Tensor) -> Tensor:
    """With the same strides, and what lies around it in memory."""
    memory = torch.empty(0, dtype=tensor.dtype, device=tensor.device)
    return memory.set_(
        tensor.untyped_storage().clone(), tensor.storage_offset(), tensor.shape, tensor.stride()
    )


def with_some(tensor: Tensor, number: float, count: int, chance: random.Random) -> Tensor:
    changed = copy_of(tensor)
    for _ in range(min(count, changed.numel())):
        changed[tuple(chance.randrange(size) for size in changed.shape)] = number
    return changed


def calls_of(tensors: list[Tensor], chance: random.Random) -> dict[str, list[Tensor]]:
    """One special element shows where it spreads, and many show how they meet."""
    floats = [i for i, x in enumerate(tensors) if x.is_floating_point()]
    integers = [i for i, x in enumerate(tensors) if x.dtype in (torch.int32, torch.int64)]
    specials = [
        *itertools.product(floats[:3], (math.nan, math.inf, -math.inf, 0.0)),
        *itertools.product(integers[-2:], (-1, 0, 1000)),
    ]
    calls = {"plain": tensors}
    for i, number in specials:
        counts = {"": 1, "many ": min(tensors[i].numel(), 50)} if i == 0 else {"": 1}
        for word, count in counts.items():
            changed = with_some(tensors[i], number, count, chance)
            calls[f"{word}{number}@{i}"] = [*tensors[:i], changed, *tensors[i + 1 :]]
    return calls


def scalar_samples(dtype: torch.dtype, device: str) -> Iterator[SampleInput]:
    """A Python number, or a tensor without axes and of a wider type, on either side."""
    values = [0.1, 1, -7, 50, 300, 30000, -60000] if dtype.is_floating_point else [1, 7, -50, 100]
    x = torch.tensor(values).to(device, dtype)
    for number in NUMBERS:
        for scalar in (number, torch.tensor(number, device=device)):
            yield SampleInput(x, scalar)
            yield SampleInput(scalar, x)


def is_plain(sample: SampleInput) -> bool:
    tensors = [x for x in tree_leaves(arguments_of(sample)) if isinstance(x, Tensor)]
    return all(x.layout == torch.strided and not x.is_complex() for x in tensors)


def values_only(operator: Callable[..., Any]) -> Callable[..., Tensor]:
    return lambda *args, **kwargs: operator(*args, **kwargs)[0]


def is_accident(*names: str) -> bool:
    return any(all(map(fnmatch.fnmatch, names, patterns)) for patterns in ACCIDENTS)


def cases_of(name: str, dtype: torch.dtype, device: str, most: int, seed: int) -> Iterator[Case]:
    """Up to `most` of the operator's samples, and as many with scalars. Half are not contiguous."""
    op = OPERATORS[name]
    if not op.supports_dtype(dtype, torch.device(device).type):
        return
    function = values_only(op.op) if name in WITH_OPEN_TIES else op.op
    chance = random.Random(f"{name} {dtype} {seed}")
    groups = {False: list(filter(is_plain, op.sample_inputs(device, dtype)))}
    if isinstance(op, BinaryUfuncInfo):
        extra = groups[False][0].kwargs
        groups[True] = [
            SampleInput(x.input, args=x.args, kwargs=extra) for x in scalar_samples(dtype, device)
        ]
    for is_exact, samples in groups.items():
        for sample in chance.sample(samples, min(most, len(samples))):
            tensors = [
                x.detach() for x in tree_leaves(arguments_of(sample)) if isinstance(x, Tensor)
            ]
            if chance.random() < 0.5 and not name.startswith("as_strided"):
                tensors = [noncontiguous_like(x) for x in tensors]
            calls = calls_of(tensors, chance)
            calls = {k: v for k, v in calls.items() if not is_accident(name, str(dtype), k)}
            if calls:
                yield Case(Call(function, sample), calls, is_exact)
