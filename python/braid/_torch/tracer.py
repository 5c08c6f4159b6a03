"""Decides which sizes a snapshot's next trace leaves open, and makes it."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

from braid import _core
from braid._torch.arguments import Parameters
from braid._torch.copying import Copy
from braid._torch.parts import Pool
from braid._torch.signatures import OpenAxes, Signature
from braid._torch.state import Attribute, carried_over
from braid._torch.traces import Trace
from braid._torch.variants import Variant

MOST_OUTDATED_TRACES = 16


class Tracer:
    """A size is left open once it has changed. One thread at a time may use this."""

    def __init__(self, copy: Copy, parameters: Parameters, settings: Mapping[str, object]) -> None:
        self.copy, self.parameters, self.settings = copy, parameters, settings
        self.pool = Pool()
        self.read: set[Attribute] = set()
        self.written: dict[Attribute, str] = {}
        self.outdated = 0
        self.expected: tuple[Signature | None, OpenAxes] = None, {}
        self.fixed_families: list[Signature] = []  # Braid compiles more of these with fixed sizes.

    def expect(self, signature: Signature, axes: OpenAxes) -> None:
        """That they will change, in calls of its family."""
        self.expected = signature.family(), axes

    def add(self, signature: Signature, leaves: Sequence[Any], known: Sequence[Variant]) -> Variant:
        """For a call that none of the known ones serves."""
        self.outdated += any(each.admits(signature, leaves) for each in known)
        if self.outdated > MOST_OUTDATED_TRACES:
            raise _core.UnsupportedError("it reads values outside the module that keep changing")
        family = signature.family()
        kin = [each for each in known if each.family == family]
        axes = self.axes_to_open(signature, [each.signature for each in kin])
        if not any(axes.values()):
            return self.variant(signature, leaves, {})

        general, problem = None, None
        with contextlib.suppress(_core.UnsupportedError):
            tried = self.variant(signature, leaves, axes)
            if tried.admits(signature, leaves) and tried.holds(leaves):
                general, problem = tried, tried.case_for(leaves).problem
        earlier = (case.problem for each in kin for case in [*each.cases.values()])
        if general and (not problem or problem in earlier):
            return general
        fixed = self.variant(signature, leaves, {})
        if general and fixed.case_for(leaves).problem == problem:
            return general
        self.fixed_families.append(family)
        return fixed

    def axes_to_open(self, signature: Signature, others: Sequence[Signature]) -> OpenAxes:
        """PyTorch's tracing takes 0 and 1 for special cases, which need traces of their own."""
        family, shapes = signature.family(), signature.shapes()
        if family in self.fixed_families:
            return {}
        expected = self.expected[1] if self.expected[0] == family else {}
        return {
            i: [axis for axis in {*changed, *expected.get(i, ())} if shapes[i][axis] > 1]
            for i, changed in signature.axes_unlike(others).items()
        }

    def variant(
        self, signature: Signature, leaves: Sequence[Any], axes: OpenAxes, for_saving: bool = False
    ) -> Variant:
        trace = Trace(self.copy, signature, leaves, axes)
        if not for_saving:
            self.read |= trace.read
            self.written |= trace.written
            if state := carried_over(self.written, self.read):
                raise _core.UnsupportedError(f"it keeps state in {', '.join(state)}")
        return Variant(
            trace, leaves, self.names_for(signature), self.settings, self.pool, for_saving
        )

    def names_for(self, signature: Signature) -> list[str]:
        return self.parameters.names_of(len(signature.leaves), signature.structure)
