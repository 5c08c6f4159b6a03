"""A snapshot's `save`: a plan for each size that it has served."""

import contextlib
import os
from collections.abc import Hashable, Sequence
from typing import Any

import torch
from torch import Tensor

from braid import _core
from braid._compiled import Port
from braid._torch.signatures import Modes, Signature
from braid._torch.tracer import Tracer
from braid._torch.variants import Variant


class Archive:
    def __init__(self, tracer: Tracer) -> None:
        self.tracer = tracer
        # Portable signatures and their leaves, with None for each tensor. The keys are the same
        # however a call spells its arguments.
        self.served: dict[Hashable, tuple[Signature, list[Any]]] = {}

    def note(self, signature: Signature, leaves: Sequence[Any]) -> None:
        portable = signature.portable()
        named = zip(self.tracer.names_for(portable), portable.leaves, leaves, strict=True)
        key = *((name, kind) for name, kind, x in named if x is not None), portable.modes
        literals = [None if isinstance(x, Tensor) else x for x in leaves]
        self.served.setdefault(key, (portable, literals))

    def save(
        self, path: str | os.PathLike[str], variants: Sequence[Variant], outputs: Sequence[Port]
    ) -> None:
        """Raises UnsupportedError if PyTorch does some of the work."""
        served = [*self.served.values()]
        if not served:
            raise _core.UnsupportedError("it has run every call")
        usable = [each for each in variants if not each.trace.live and each.holds(())]

        def plan(index: int) -> _core.Plan:
            signature, literals = served[index]
            leaves = signature.stand_ins(literals)
            for variant in usable:
                if variant.admits(signature, leaves):
                    case = variant.case_for(leaves)
                    if case.is_just_a_plan:
                        return case.parts[0].plan()
            usable.insert(0, self.trace_again(signature, leaves, [each for each, _ in served]))
            case = usable[0].case_for(leaves)
            if not case.is_just_a_plan:
                raise _core.UnsupportedError(case.problem or "it has no result to compute")
            return case.parts[0].plan()

        _core.save_plans(path, len(served), plan, outputs)

    def trace_again(
        self, signature: Signature, leaves: Sequence[Any], every: Sequence[Signature]
    ) -> Variant:
        """With row-major inputs and results, and for as many of the sizes as can be."""
        if signature.modes != Modes.now()._replace(autocast=signature.modes.autocast):
            raise _core.InputError(
                "a plan must be compiled again, so save it under the default type and device, "
                "the TF32 setting and the global hooks of its call"
            )
        family = signature.family()
        axes = self.tracer.axes_to_open(signature, [x for x in every if x.family() == family])
        with torch.no_grad(), signature.modes.autocast_as_then():
            with contextlib.suppress(_core.UnsupportedError):
                if any(axes.values()):
                    general = self.tracer.variant(signature, leaves, axes, for_saving=True)
                    if (
                        general.admits(signature, leaves)
                        and general.case_for(leaves).is_just_a_plan
                    ):
                        return general
            return self.tracer.variant(signature, leaves, {}, for_saving=True)
