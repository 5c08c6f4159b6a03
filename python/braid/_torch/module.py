"""`braid.compile(module, example_inputs)`."""

import os
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from braid import _core, _settings
from braid._compiled import MOST_PLANS, Compiled
from braid._torch.arguments import Parameters, unflatten
from braid._torch.capture import CallFails
from braid._torch.copying import Copy
from braid._torch.engine import options_for, warn
from braid._torch.signatures import (
    Modes,
    Signature,
    Test,
    foreign_argument,
    interference,
    quick_test,
)
from braid._torch.state import Attribute, carried_over
from braid._torch.variants import Run, Trace, Variant

Skipped = dict[frozenset[Attribute], tuple[list[Any], Signature]]


class Served(NamedTuple):
    """Enough to compile a plan again, for `save`."""

    signature: Signature
    literals: list[Any]  # The leaves, with None for each tensor.
    identity: object  # The same however a call spells its arguments.


def copies_of(leaves: Sequence[Any]) -> list[Any]:
    return [x.detach().clone() if isinstance(x, Tensor) else x for x in leaves]


def noting_calls(
    variant: Variant, run: Run, written: frozenset[Attribute], skipped: Skipped
) -> Run:
    """A plan leaves out the writes to attributes that no trace reads. A later trace may."""

    def noting(leaves: Sequence[Any]) -> Any:
        result = run(leaves)
        skipped.pop(written, None)
        skipped[written] = copies_of(leaves), variant.signature
        return result

    return noting


class ModuleSnapshot(Compiled):
    def __init__(self, module: torch.nn.Module, settings: _settings.Settings) -> None:
        self._settings = dict(settings)
        self._device = str(self._settings.pop("device", "auto")).lower()
        options_for(self._settings)
        self._copy = Copy(module)
        self._parameters = Parameters(module)
        self._lock = threading.RLock()
        self._variants: tuple[Variant, ...] = ()  # The newest first.
        self._shortcuts: tuple[tuple[Test, Variant], ...] = ()
        self._latest: Variant | None = None
        self._served: list[Served] = []
        self._read: set[Attribute] = set()
        self._written: dict[Attribute, str] = {}
        self._skipped: Skipped = {}  # The oldest call first.
        self._outdated_traces = 0
        self._problem = ""  # Why PyTorch runs every call from now on.
        self._has_warned = False

    def __repr__(self) -> str:
        return f"<braid.Compiled snapshot of {type(self._copy.module).__name__}>"

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        leaves, structure = self._parameters.flatten(args, kwargs)
        variant: Variant | None
        for fits, variant in self._shortcuts:
            if fits(leaves, structure) and variant.holds(leaves):
                break
        else:
            try:
                variant = self._variant_for(leaves, structure)
            except CallFails as error:
                return self._try_in_pytorch(args, kwargs, str(error))
        self._latest = variant
        if not variant or not variant.run:
            return self._in_pytorch(args, kwargs)
        if variant.restore:
            return variant.restore(variant.run(leaves), *self._parameters.bind(args, kwargs))
        return variant.run(leaves)

    def explain(self, instruction: str | None = None) -> str:
        note = "A snapshot: later changes to the module's weights are not seen.\n"
        if problem := self._problem or (self._latest and self._latest.problem):
            note += f"Left in PyTorch: {problem}\n"
        return note + super().explain(instruction)

    def save(self, path: str | os.PathLike[str]) -> None:
        with self._lock:
            try:
                if self._problem or not self._served:
                    raise _core.UnsupportedError(self._problem or "it has run every call")
                _core.save_plans(path, len(self._served), self._portable_plan)
            except _core.UnsupportedError as error:
                message = f"a plan file cannot hold what PyTorch does: {error}"
                raise _core.UnsupportedError(message) from error

    def synchronize(self) -> None:
        for variant in self._variants:
            if variant.engine:
                variant.engine.synchronize()

    def _prepare(self, args: tuple[Any, ...] | None, kwargs: dict[str, Any]) -> None:
        leaves, structure = self._parameters.flatten(args or (), kwargs)
        for device in {str(x.device) for x in leaves if isinstance(x, Tensor)}:
            if self._device not in ("auto", device, device.partition(":")[0]):
                raise _core.InputError(
                    f"a module runs where its tensors are, on {device}; move them to {self._device}"
                )
        try:
            self._latest = self._variant_for(leaves, structure)
        except CallFails as error:  # Inputs that the module itself refuses are an error.
            examples, named = unflatten(copies_of(leaves), structure)
            Copy(self._copy.module).module(*examples, **named)
            self._give_up(str(error))

    def _latest_plans(self) -> Sequence[_core.Plan]:
        return self._latest.engine.plans if self._latest and self._latest.engine else []

    def _in_pytorch(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if self._skipped:
            self._catch_up()
        return self._copy.module(*args, **kwargs)

    def _try_in_pytorch(self, args: Sequence[Any], kwargs: dict[str, Any], why: str) -> Any:
        """A wrong call leaves the plans in use, unless it changed the copy before it raised."""
        self._catch_up()
        before = self._copy.state()
        try:
            result = self._copy.module(*args, **kwargs)
        except Exception:
            if self._copy.state() != before:
                with self._lock:
                    self._keep(())
            raise
        self._give_up(why)
        return result

    def _catch_up(self) -> None:
        """Makes the writes that plans have left out."""
        with self._lock, torch.no_grad():
            for written, (leaves, signature) in list(self._skipped.items()):
                self._skipped.pop(written, None)
                args, kwargs = unflatten(leaves, signature.structure)
                with signature.modes.autocast_as_then():
                    self._copy.module(*args, **kwargs)

    def _variant_for(self, leaves: Sequence[Any], structure: Any) -> Variant | None:
        if not self._problem and (why := foreign_argument(leaves)):
            self._give_up(why)
        if why := self._problem or interference(leaves):
            self._warn_once("The module", why)
            return None
        _core.refuse_after_fork()
        signature = Signature.of(leaves, structure)
        with self._lock:
            alike = [variant for variant in self._variants if variant.signature == signature]
            variant = next((each for each in alike if each.holds(leaves)), None)
            if variant is None and not self._problem:
                self._outdated_traces += bool(alike)
                try:
                    variant = self._add_variant(signature, leaves)
                except CallFails:
                    raise
                except _core.UnsupportedError as error:
                    self._give_up(str(error))
            if variant is not None:
                if variant.problem:  # First, so that a warning made an error stops every call.
                    what = "Part of the module" if variant.engine else "The module"
                    self._warn_once(what, variant.problem)
                shortcut = quick_test(leaves, structure, signature), variant
                self._shortcuts = (shortcut, *self._shortcuts[: 4 * MOST_PLANS])
            return variant

    def _add_variant(self, signature: Signature, leaves: Sequence[Any]) -> Variant:
        if self._outdated_traces > 2 * MOST_PLANS:
            raise _core.UnsupportedError("it reads values outside the module that keep changing")
        trace = Trace(self._copy, signature, leaves)
        self._read |= trace.read
        self._written |= trace.written
        if state := carried_over(self._written, self._read):
            raise _core.UnsupportedError(f"it keeps state in {', '.join(state)}")
        variant = trace.compile(self._settings, self._names_for(signature))
        if variant.run and trace.written:
            run = noting_calls(variant, variant.run, frozenset(trace.written), self._skipped)
            variant = variant._replace(run=run)
        self._note_for_saving(signature.portable(), leaves)
        self._keep((variant, *self._variants[: MOST_PLANS - 1]))
        return variant

    def _note_for_saving(self, portable: Signature, leaves: Sequence[Any]) -> None:
        named = zip(self._names_for(portable), portable.leaves, leaves, strict=True)
        identity = [(name, kind) for name, kind, x in named if x is not None], portable.modes
        if all(served.identity != identity for served in self._served):
            literals = [None if isinstance(x, Tensor) else x for x in leaves]
            self._served.append(Served(portable, literals, identity))

    def _keep(self, variants: tuple[Variant, ...]) -> None:
        """A call of a dropped plan that has failed on the GPU raises here."""
        dropped = [v for v in self._variants if all(v is not kept for kept in variants)]
        self._variants = variants
        if dropped:
            self._shortcuts, self._latest = (), None
        for variant in dropped:
            if variant.engine:
                variant.engine.synchronize()

    def _give_up(self, why: str) -> None:
        """PyTorch's calls may change the copy, of which the plans hold constants. So they go."""
        with self._lock:
            self._problem = self._problem or why
            self._keep(())
            self._warn_once("The module", why)

    def _warn_once(self, what: str, why: str) -> None:
        if not self._has_warned:
            warn(what, why)
            self._has_warned = True

    def _names_for(self, signature: Signature) -> list[str]:
        return self._parameters.names_of(len(signature.leaves), signature.structure)

    def _portable_plan(self, index: int) -> _core.Plan:
        signature, literals, _ = self._served[index]
        for variant in self._variants:
            is_it = variant.is_portable and variant.signature == signature
            if is_it and variant.engine and variant.holds(()):
                return variant.engine.plans[0]
        if signature.modes != Modes.now()._replace(autocast=signature.modes.autocast):
            raise _core.InputError(
                "a plan must be compiled again, so save it under the default type and device, "
                "the TF32 setting and the global hooks of its call"
            )
        with torch.no_grad(), signature.modes.autocast_as_then():
            trace = Trace(self._copy, signature, literals)
        return trace.portable_plan(self._settings, self._names_for(signature))
