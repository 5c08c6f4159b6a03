"""One of Braid's parts of a graph, as a Model that compiles a plan for each size."""

import threading
import weakref
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from torch import Tensor
from torch.fx import Node

from braid import _core
from braid._library import report_last_runs
from braid._torch.facts import FactFinder, Facts, traced
from braid._torch.partition import Part
from braid._torch.symbols import Sizes, is_open
from braid._torch.tensors import Layout, direct_call, dtype_name
from braid._torch.translation import Translation
from braid._torch.weights import Weight


class Script(NamedTuple):
    """Writes the part's program. A Model holds it, so it must not refer to that Model."""

    part: Part
    finder: FactFinder
    weights: Mapping[Node, Weight]
    names: Mapping[Node, str]
    spared: Collection[Node]  # From the setting `precision`.

    def program(self, key: Mapping[str, int]) -> _core.Program:
        facts = self.finder.at(tuple(key[str(i)] for i in range(len(key))))
        translation = Translation(facts, self.finder.numbers, self.finder.varying)
        for node in self.part.inputs:
            layout = Layout.like(facts[node])
            translation.add_input(node, layout, self.names.get(node), node in self.part.stores)
        builder = translation.builder
        in_full_precision: list[int] = []
        for node in self.part.nodes:
            if node in self.weights:
                translation.add_constant(node, self.weights[node].array)
            elif node in self.spared:
                first = builder.instruction_count
                translation.add(node)
                in_full_precision += range(first, builder.instruction_count)
            else:
                translation.add(node)
        for node in self.part.outputs:
            translation.add_output(node, Layout.like(facts[node]), self.names.get(node))
        translation.add_stores(self.part.stores)
        return builder.finish(in_full_precision)

    def open_axes(self) -> list[tuple[str, str, list[int | str]]]:
        """As a Model's inputs. A size may come from a number, so the results are listed too."""

        def declare(node: Node) -> tuple[str, str, list[int | str]]:
            shape = [str(n) if is_open(n) else int(n) for n in traced(node).shape]
            return node.name, dtype_name(traced(node).dtype), shape

        return [*map(declare, (*self.part.inputs, *self.part.outputs))]


def key_of(sizes: Sizes) -> dict[str, int]:
    return {str(i): size for i, size in enumerate(sizes)}


class Pool:
    """Parts that share their weights, their arenas and one cache of plans. It keeps none alive."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.members: dict[str, weakref.WeakSet[CompiledPart]] = {}  # By device.

    def add(self, part: "CompiledPart", script: Script, options: _core.Options) -> None:
        with self.lock:
            members = self.members.setdefault(options.device, weakref.WeakSet())
            beside = next((member.model for member in members), None)
            part.model = _core.Model(script.open_axes(), script.program, options, beside)
            members.add(part)


class CompiledPart:
    model: _core.Model

    def __init__(
        self, script: Script, steady: Collection[Node], options: _core.Options, pool: Pool
    ) -> None:
        self.part = script.part
        never_copied = {*steady, *self.part.stores}
        self.steady = [i for i, node in enumerate(self.part.inputs) if node in never_copied]
        pool.add(self, script, options)
        if options.device != "cpu":
            report_last_runs(self, self.model)

    def prepare(self, sizes: Sequence[Sizes], on_progress: Callable[[int, int], None]) -> None:
        self.model.prepare([*map(key_of, sizes)], {}, on_progress)

    def at(
        self, sizes: Sizes, facts: Facts
    ) -> tuple[Callable[..., list[Tensor]], _core.SizedModel]:
        sized = self.model.sized(key_of(sizes), self.steady)
        outputs = [Layout.like(facts[node]) for node in self.part.outputs]
        call = direct_call(sized, outputs)

        # PyTorch's kernels do not always give the strides that tracing predicts.
        doubtful = [
            (i, layout)
            for i, node in enumerate(self.part.inputs)
            for layout in [Layout.like(facts[node])]
            if node.op != "placeholder" or facts[node].strides != layout.strides
        ]

        def braid_part(*tensors: Tensor) -> list[Tensor]:
            if not doubtful:
                return call(tensors)
            dense = list(tensors)
            for i, layout in doubtful:
                if (dense[i].shape, dense[i].stride(), dense[i].dtype) != layout[:3]:
                    blank = dense[i].new_empty_strided(*layout[:2], dtype=layout.dtype)
                    dense[i] = blank.copy_(dense[i])
            return call(dense)

        return braid_part, sized
