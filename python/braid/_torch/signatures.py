"""All about a call of a module, apart from its tensors' values, that selects the plan."""

import contextlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch._C._dynamo.guards import GlobalStateGuard, TensorGuards
from torch.autograd import forward_ad
from torch.nn import Parameter
from torch.nn.modules.module import _global_forward_hooks, _global_forward_pre_hooks
from torch.utils._device import DeviceContext

from braid._torch.arguments import LITERALS, numeric_keys
from braid._torch.engine import picker

Test = Callable[[Sequence[Any], Any], bool]  # Of a call's leaves and structure.
OpenAxes = Mapping[int, Collection[int]]  # By the index of a leaf.


class TensorType(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device
    requires_grad: bool
    is_parameter: bool

    def blank(self, offset: int) -> Tensor:
        span = sum((n - 1) * step for n, step in zip(self.shape, self.strides, strict=True) if n)
        memory = torch.empty(offset + span + 1, dtype=self.dtype, device=self.device)
        tensor = memory.as_strided(self.shape, self.strides, offset).detach()
        if self.is_parameter:
            return Parameter(tensor, self.requires_grad)
        return tensor.requires_grad_(self.requires_grad)


class Repeated(NamedTuple):
    """The very tensor that an earlier leaf is."""

    of: int


class Literal(NamedTuple):
    text: str  # Unlike equality, repr tells 0.0 from -0.0 and 1 from True, and takes NaN for NaN.


def global_hooks() -> tuple[int, ...]:
    return *_global_forward_hooks, *_global_forward_pre_hooks


class Modes(NamedTuple):
    autocast: tuple[tuple[str, torch.dtype], ...]
    default_dtype: torch.dtype
    default_device: torch.device
    matmul_precision: str
    is_deterministic: bool
    global_hooks: tuple[int, ...]  # The numbers of their handles.

    @classmethod
    def now(cls) -> "Modes":
        kinds = filter(torch.is_autocast_enabled, ("cpu", "cuda"))
        return cls(
            tuple((kind, torch.get_autocast_dtype(kind)) for kind in kinds),
            torch.get_default_dtype(),
            torch.get_default_device(),
            torch.backends.cuda.matmul.fp32_precision,
            torch.are_deterministic_algorithms_enabled(),
            global_hooks(),
        )

    @contextlib.contextmanager
    def autocast_as_then(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for kind in filter(torch.is_autocast_enabled, ("cpu", "cuda")):
                stack.enter_context(torch.autocast(kind, enabled=False))
            for kind, dtype in self.autocast:
                stack.enter_context(torch.autocast(kind, dtype))
            yield


class Signature(NamedTuple):
    leaves: list[TensorType | Repeated | Literal]
    structure: Any
    keys: list[str]
    modes: Modes

    @classmethod
    def of(cls, leaves: Sequence[Any], structure: Any) -> "Signature":
        firsts: dict[int, int] = {}

        def describe(index: int, x: Any) -> TensorType | Repeated | Literal:
            if not isinstance(x, Tensor):
                return Literal(repr(x))
            if firsts.setdefault(id(x), index) != index:
                return Repeated(firsts[id(x)])
            looks = tuple(x.shape), x.stride(), x.dtype, x.device
            return TensorType(*looks, x.requires_grad, isinstance(x, Parameter))

        kinds = [describe(*each) for each in enumerate(leaves)]
        return cls(kinds, structure, numeric_keys(structure), Modes.now())

    def portable(self) -> "Signature":
        """As a plan file takes its inputs: row-major, and each by itself."""

        def plain(leaf: Any) -> TensorType | Literal:
            if isinstance(leaf, TensorType):
                strides = torch.empty(leaf.shape, device="meta").stride()
                return leaf._replace(strides=strides, requires_grad=False, is_parameter=False)
            return leaf if isinstance(leaf, Literal) else plain(self.leaves[leaf.of])

        return self._replace(leaves=[*map(plain, self.leaves)])

    def family(self) -> "Signature":
        """The same for all calls that differ only in their tensors' sizes and strides."""

        def any_size(leaf: Any) -> Any:
            is_tensor = isinstance(leaf, TensorType)
            return leaf._replace(shape=(0,) * len(leaf.shape), strides=()) if is_tensor else leaf

        return self._replace(leaves=[*map(any_size, self.leaves)])

    def shapes(self) -> dict[int, tuple[int, ...]]:
        return {i: x.shape for i, x in enumerate(self.leaves) if isinstance(x, TensorType)}

    def axes_unlike(self, others: Sequence["Signature"]) -> OpenAxes:
        """Those whose size is another in some of the others, which are of this family."""
        theirs = [other.shapes() for other in others]
        return {
            i: {axis for axis, n in enumerate(shape) if any(x[i][axis] != n for x in theirs)}
            for i, shape in self.shapes().items()
        }

    def stand_ins(self, leaves: Sequence[Any], has_offsets: bool = True) -> list[Any]:
        """For tracing, which should neither keep nor mark the caller's tensors."""
        made: list[Any] = []
        for leaf, given in zip(self.leaves, leaves, strict=True):
            if isinstance(leaf, TensorType):
                made.append(
                    leaf.blank(given.storage_offset() if has_offsets and given is not None else 0)
                )
            elif isinstance(leaf, Repeated):
                made.append(made[leaf.of])
            else:  # Dynamo would take NumPy's float for an array.
                made.append(float(given) if isinstance(given, np.float64) else given)
        return made


def foreign_argument(leaves: Sequence[Any]) -> str:
    """The first that is no tensor, number or string."""
    for leaf in leaves:
        if isinstance(leaf, np.ndarray):
            raise TypeError("a module takes PyTorch's tensors, not NumPy's arrays")
        if not isinstance(leaf, (Tensor, *LITERALS)):
            return f"it is given a {type(leaf).__name__}"
    return ""


def is_plain(x: Tensor) -> bool:
    return (
        type(x) in (Tensor, Parameter)
        and x.layout == torch.strided
        and (x.is_cpu or x.is_cuda)
        and not (x.is_nested or x.is_quantized or x.is_neg() or x.is_conj())
    )


def interference(leaves: Sequence[Any]) -> str:
    """What else wants to see the operators of this call, or gives them another meaning."""
    modes = torch.overrides._get_current_function_mode_stack()
    if torch._C._len_torch_dispatch_stack() or not all(isinstance(m, DeviceContext) for m in modes):
        return "it is called under a mode that sees each operator"
    if torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0:
        return "it is called under a function transform"
    if torch.jit.is_tracing():
        return "it is being traced"
    if not all(is_plain(x) for x in leaves if isinstance(x, Tensor)):
        return "it is given a tensor that is not a plain strided one"
    return ""


def tensor_guard(examples: Sequence[Tensor], patterns: Sequence[Any]) -> Callable[..., bool]:
    """Dynamo's own check for tensors like these. It also refuses one that comes twice.

    Each pattern gives the sizes and then the strides. Whatever in it is no int may be any number.
    """

    def fixed(part: int) -> list[Any]:
        return [[n if type(n) is int else None for n in pattern[part]] for pattern in patterns]

    check: Callable[..., bool] = TensorGuards(
        *examples, dynamic_dims_sizes=fixed(0), dynamic_dims_strides=fixed(1)
    ).check
    return check


def quick_test(leaves: Sequence[Any], structure: Any, signature: Signature, is_open: bool) -> Test:
    """It passes only calls with this signature, or if `is_open` of its family, and with no
    interference. It does not pass all of them."""
    kinds = signature.leaves
    tensors = picker([i for i, kind in enumerate(kinds) if isinstance(kind, TensorType)])
    literals = picker([i for i, kind in enumerate(kinds) if isinstance(kind, Literal)])
    repeats = [(i, kind.of) for i, kind in enumerate(kinds) if isinstance(kind, Repeated)]
    count, texts = len(leaves), [*map(repr, literals(leaves))]
    is_row = not texts and not repeats
    patterns = [[[None] * len(x.shape)] * 2 if is_open else x for x in tensors(kinds)]
    same_tensors = tensor_guard(tensors(leaves), patterns)
    same_state = GlobalStateGuard().check
    function_modes = torch.overrides._get_current_function_mode_stack()
    count_modes, hooks = torch._C._len_torch_function_stack, signature.modes.global_hooks

    def test(leaves: Sequence[Any], given: Any) -> bool:
        return (
            len(leaves) == count
            and (given is structure or given == structure)
            and (same_tensors(*leaves) if is_row else same_leaves(leaves))
            and same_state()
            and (same_function_modes() if function_modes else not count_modes())
            and forward_ad._current_level < 0
            and (global_hooks() if _global_forward_hooks or _global_forward_pre_hooks else ())
            == hooks
        )

    def same_leaves(leaves: Sequence[Any]) -> bool:
        return (
            same_tensors(*tensors(leaves))
            and not any(isinstance(x, Tensor) for x in literals(leaves))
            and [*map(repr, literals(leaves))] == texts
            and all(leaves[i] is leaves[first] for i, first in repeats)
        )

    def same_function_modes() -> bool:
        return bool(torch.overrides._get_current_function_mode_stack() == function_modes)

    if keys := signature.keys:
        return lambda leaves, given: test(leaves, given) and numeric_keys(given) == keys
    return test
