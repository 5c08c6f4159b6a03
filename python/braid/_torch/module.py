"""`braid.compile(module, example_inputs)`."""

import os
import threading
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from braid import _core, _settings
from braid._compiled import Compiled, Port, progress
from braid._torch.arguments import Parameters, unflatten
from braid._torch.capture import CallFails
from braid._torch.copying import Copy
from braid._torch.engine import MOST_TRACES, options_for, warn
from braid._torch.ports import count_open_sizes
from braid._torch.ranges import Ranges
from braid._torch.saving import Archive
from braid._torch.signatures import Signature, Test, foreign_argument, interference, quick_test
from braid._torch.state import Attribute
from braid._torch.symbols import Sizes
from braid._torch.tracer import Tracer
from braid._torch.variants import Case, Run, Variant

Skipped = dict[frozenset[Attribute], tuple[list[Any], Signature]]


def copies_of(leaves: Sequence[Any]) -> list[Any]:
    return [x.detach().clone() if isinstance(x, Tensor) else x for x in leaves]


def noting_calls(
    run: Run, signature: Signature, written: frozenset[Attribute], skipped: Skipped
) -> Run:
    """A plan leaves out the writes to attributes that no trace reads. A later trace may."""

    def noting(leaves: Sequence[Any]) -> Any:
        result = run(leaves)
        skipped.pop(written, None)
        skipped[written] = copies_of(leaves), signature
        return result

    return noting


class ModuleSnapshot(Compiled):
    def __init__(self, module: torch.nn.Module, settings: _settings.Settings) -> None:
        rest = dict(settings)
        self._device = str(rest.pop("device", "auto")).lower()
        self._dims = rest.pop("dims", None)
        options_for(rest)
        self._copy = Copy(module)
        self._parameters = Parameters(module)
        self._tracer = Tracer(self._copy, self._parameters, rest)
        self._archive = Archive(self._tracer)
        self._lock = threading.RLock()  # For the copy: one thread at a time traces it.
        self._table_lock = threading.RLock()  # For the next two. Nothing slow is done under it.
        self._variants: tuple[Variant, ...] = ()  # The newest first.
        self._shortcuts: tuple[tuple[Test, Variant], ...] = ()
        self._latest: Case | None = None
        self._skipped: Skipped = {}  # The oldest call first.
        self._problem = ""  # Why PyTorch runs every call from now on.
        self._has_warned = False

    def __repr__(self) -> str:
        return f"<braid.Compiled snapshot of {type(self._copy.module).__name__}>"

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        leaves, structure = self._parameters.flatten(args, kwargs)
        for fits, variant in self._shortcuts:
            if (
                fits(leaves, structure)
                and (case := variant.cases.get(variant.key_of(leaves)))
                and variant.holds(leaves)
            ):
                break
        else:
            try:
                found = self._case_for(leaves, structure)
            except CallFails as error:
                return self._try_in_pytorch(args, kwargs, str(error))
            if not found:
                self._latest = None
                return self._in_pytorch(args, kwargs)
            variant, case = found
        self._latest = case
        if not case.run:
            return self._in_pytorch(args, kwargs)
        if variant.restore:
            return variant.restore(case.run(leaves), *self._parameters.bind(args, kwargs))
        return case.run(leaves)

    @property
    def inputs(self) -> list[Port]:
        return self._ports()[0]

    @property
    def outputs(self) -> list[Port]:
        return self._ports()[1]

    def explain(self, instruction: str | None = None) -> str:
        note = "A snapshot: later changes to the module's weights are not seen.\n"
        if problem := self._problem or (self._latest and self._latest.problem):
            note += f"Left in PyTorch: {problem}\n"
        return note + super().explain(instruction)

    def save(self, path: str | os.PathLike[str]) -> None:
        with self._lock:
            try:
                if self._problem:
                    raise _core.UnsupportedError(self._problem)
                self._archive.save(path, self._variants, self.outputs if self._variants else [])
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
        ranges = None
        if self._dims:
            ranges = Ranges(self._dims, self._parameters.names_of(len(leaves), structure), leaves)
            self._tracer.expect(Signature.of(leaves, structure), ranges.axes)
        if not self._trace_example(leaves, structure):
            return
        found = self._case_for(leaves, structure)
        if ranges:
            self._prepare_ranges(ranges, structure)
        self._latest = found[1] if found and not self._problem else None

    def _prepare_ranges(self, ranges: Ranges, structure: Any) -> None:
        by_variant: dict[Variant, list[Sizes]] = {}
        for leaves in ranges.calls():
            if not (variant := self._trace_example(leaves, structure)):
                return
            if variant not in by_variant:  # The others then find its weights ready.
                self._case_for(leaves, structure)
            by_variant.setdefault(variant, []).append(variant.sizes_of(leaves))
        for variant, sizes in by_variant.items():
            if variant.engine:
                variant.engine.prepare(sizes, progress())
        for leaves in ranges.calls():
            self._case_for(leaves, structure)

    def _trace_example(self, leaves: Sequence[Any], structure: Any) -> Variant | None:
        try:
            return self._variant_for(leaves, structure)
        except CallFails as error:  # Inputs that the module itself refuses are an error.
            args, kwargs = unflatten(copies_of(leaves), structure)
            Copy(self._copy.module).module(*args, **kwargs)
            self._give_up(str(error))
            return None

    def _ports(self) -> tuple[list[Port], list[Port]]:
        """Those of the trace that has left the most sizes open, or else the newest."""
        every = [each.ports() for each in self._variants]
        if not every:
            raise _core.UnsupportedError(
                f"PyTorch runs the module: {self._problem or 'it has no trace'}"
            )
        return max(every, key=lambda both: [*map(count_open_sizes, both)])

    def _latest_plans(self) -> Sequence[_core.Plan]:
        return [part.plan() for part in self._latest.parts] if self._latest else []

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

    def _case_for(self, leaves: Sequence[Any], structure: Any) -> tuple[Variant, Case] | None:
        """It holds no lock while it compiles a new size for a trace that there is."""
        variant = self._variant_for(leaves, structure)
        if variant is None:
            return None
        key, signature = variant.key_of(leaves), Signature.of(leaves, structure)
        case = variant.cases.get(key)
        if case is None:
            try:
                case = variant.case_for(leaves)
            except _core.UnsupportedError as error:
                self._give_up(str(error))
                return None
            if case.problem:  # First, so that a warning made an error stops every call.
                self._warn_once("Part of the module" if case.run else "The module", case.problem)
            if case.run and (written := frozenset(variant.trace.written)):
                case = case._replace(run=noting_calls(case.run, signature, written, self._skipped))
            self._archive.note(signature, leaves)
            variant.cases.add(key, case)
        with self._table_lock:
            is_known = any(v is variant and fits(leaves, structure) for fits, v in self._shortcuts)
            if variant in self._variants and not is_known:
                fits = quick_test(leaves, structure, signature, variant.trace.is_open)
                self._shortcuts = ((fits, variant), *self._shortcuts[: 2 * MOST_TRACES])
        return variant, case

    def _variant_for(self, leaves: Sequence[Any], structure: Any) -> Variant | None:
        if not self._problem and (why := foreign_argument(leaves)):
            self._give_up(why)
        if why := self._problem or interference(leaves):
            self._warn_once("The module", why)
            return None
        _core.refuse_after_fork()
        signature = Signature.of(leaves, structure)

        def find() -> Variant | None:
            alike = (each for each in self._variants if each.admits(signature, leaves))
            return next((each for each in alike if each.holds(leaves)), None)

        if variant := find():
            return variant
        with self._lock:
            if (variant := find()) or self._problem:
                return variant
            try:
                variant = self._tracer.add(signature, leaves, self._variants)
            except CallFails:
                raise
            except _core.UnsupportedError as error:
                self._give_up(str(error))
                return None
            self._keep((variant, *self._variants[: MOST_TRACES - 1]))
            return variant

    def _keep(self, variants: tuple[Variant, ...]) -> None:
        """A call of a dropped plan that has failed on the GPU raises here."""
        with self._table_lock:
            dropped = [each for each in self._variants if each not in variants]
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
