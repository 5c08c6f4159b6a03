"""Divides an ATen graph between Braid and PyTorch."""

import math
import operator
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import Graph, Node
from torch.fx.node import map_arg

from braid import _core
from braid._torch.facts import Facts, tensors_of, traced
from braid._torch.tensors import Layout, Metadata, dtype_name
from braid._torch.translation import RULES, STORE, Translation, require


class Part(NamedTuple):
    """What becomes one Braid program."""

    inputs: list[Node]
    nodes: list[Node]
    outputs: list[Node]
    stores: dict[Node, Node]  # The inputs that it updates in place, and their new values.


def is_view(node: Node) -> bool:
    source = node.args[0] if node.target is operator.getitem else node
    return bool(getattr(source.target, "is_view", False))


def is_transposed_convolution(node: Node) -> bool:
    return node.target is torch.ops.aten.convolution.default and bool(node.args[6])


def uploads_a_number(node: Node) -> bool:
    """As a cache does with its length, when it is first used."""
    if node.target is not torch.ops.aten._to_copy.default or node.args[0].op != "placeholder":
        return False
    source = traced(node.args[0])
    return bool(source.is_cpu and source.dim() == 0 and traced(node).is_cuda)


def base_of(node: Node) -> Node:
    """The node whose memory it has."""
    while is_view(node):
        node = node.args[0]
    return node


def views_of(base: Node) -> list[Node]:
    """With the base itself."""
    views = [base]
    for node in views:
        views += (user for user in node.users if is_view(user) and user.args[0] is node)
    return views


def choose_device(graph: Graph) -> str:
    devices = (tensor.device for node in graph.nodes for tensor in tensors_of(node))
    return next((str(device) for device in devices if device.type == "cuda"), "cpu")


def is_all_of_its_base(view: Node, facts: Facts) -> bool:
    result, base = facts[view], facts[view.args[0]]
    return bool(math.prod(result.shape) == math.prod(base.shape) and result.is_dense())


def is_known(fact: Any, example: Any) -> bool:
    if isinstance(example, tuple | list):
        return all(map(is_known, fact, example))
    return isinstance(fact, Metadata) or not isinstance(example, Tensor)


class Partition:
    """Stages alternate: Braid runs the even ones, and PyTorch the odd ones.

    The graph's results have the strides, and share the memory, that they would in PyTorch.
    It is made for the sizes of `facts`, and serves others that it `suits` and that the rules take.
    PyTorch runs what is `growing`, and that is no problem.
    """

    def __init__(
        self,
        graph: Graph,
        facts: Facts,
        numbers: set[Node],
        constants: Mapping[Node, Tensor],
        steady: Mapping[Node, Tensor],
        growing: Collection[Node] = (),
    ) -> None:
        self.nodes = list(graph.nodes)
        self.facts = facts
        self.numbers = numbers  # They are worked out beforehand, so neither side runs them.
        self.device = choose_device(graph)
        self.constants = {*constants, *numbers}
        self.known = {*constants, *steady}  # What follows from the weights alone.
        self.ours: set[Node] = set()
        self.problems: Counter[str] = Counter()
        self.stage: dict[Node, int] = {}
        self.assign_stages({**steady, **constants}, growing)
        if growing:
            self.put_off()
        self.stores: list[Node] = []  # Those that are Braid's.
        self.assign_stores(graph.find_nodes(op="call_function", target=STORE))
        self.outside = set(self.nodes) - self.ours - numbers - set(self.stores)
        self.replaceable: set[Node] = set()
        self.parts = self.gather_parts()
        self.whole_views = self.views_handed_over()
        self.problem = "; ".join(
            problem if count == 1 else f"{problem}, {count} times"
            for problem, count in self.problems.items()
        )

    def suits(self, facts: Facts) -> bool:
        return all(is_all_of_its_base(view, facts) for view in self.whole_views) and all(
            facts[store.args[0]].is_dense() for store in self.stores
        )

    def is_just_a_plan(self, facts: Facts) -> bool:
        """Whether one plan takes row-major tensors, and gives each result in turn as another."""
        if self.problems or list(self.parts) != [0]:
            return False
        part = self.parts[0]
        return part.outputs == list(self.nodes[-1].args[0]) and all(
            facts[node].is_contiguous() for node in (*part.inputs, *part.outputs)
        )

    def assign_stages(self, weights: Mapping[Node, Tensor], growing: Collection[Node]) -> None:
        latest_theirs = 1  # PyTorch's work keeps its order, for the sake of random numbers.
        for node in self.nodes:
            earliest = max((self.stage[source] for source in node.all_input_nodes), default=0)
            if node.op != "call_function" or node in self.numbers or node.target is STORE:
                self.stage[node] = 0
            elif node not in growing and self.can_run(node, weights):
                self.ours.add(node)
                self.stage[node] = earliest + earliest % 2
            else:
                latest_theirs = self.stage[node] = max(earliest | 1, latest_theirs)
        if any("as_strided" in problem for problem in self.problems):
            self.ours.clear()  # It could see memory that Braid's results lack.

    def put_off(self) -> None:
        """Moves Braid's work to the stage that first uses it, so that less is handed over."""
        for node in filter(self.ours.__contains__, reversed(self.nodes)):
            uses = (self.stage[x] for x in node.users if x.op != "output" and x.target is not STORE)
            self.stage[node] = min(uses, default=max(self.stage[node], 2)) // 2 * 2
        for node in self.ours:
            if node.target is operator.getitem:
                self.stage[node] = self.stage[node.args[0]]

    def assign_stores(self, stores: Sequence[Node]) -> None:
        """A store follows all that reads the old value. What Braid cannot store, PyTorch does."""
        last = max(self.stage.values()) | 1
        for store in stores:
            target, value = store.args[:2]
            views = views_of(target)
            readers = (user for view in views for user in view.users if user.target is not STORE)
            stage = max(self.stage[node] for node in (value, *readers))
            is_ours = (
                stage % 2 == 0
                and self.ours.issuperset([value, *views[1:]])
                and self.can_take(target)
                and self.facts[target].is_dense()
            )
            self.stage[store] = stage if is_ours else last
            if is_ours:
                self.stores.append(store)

    def can_run(self, node: Node, weights: Mapping[Node, Tensor]) -> bool:
        is_constant = all(source in self.constants for source in node.all_input_nodes)
        if node.target is operator.getitem:
            if node.args[0] not in self.ours:
                return False
        elif uploads_a_number(node) and not is_constant:
            return False  # That is no fallback, since PyTorch computes nothing.
        else:
            try:
                self.try_out(node, is_constant)
                if is_transposed_convolution(node) and node.args[1] in self.known:
                    # Its rule puts zeros in the input, whose products with such a weight are NaN.
                    kernel = self.value_of(node.args[1], dict(weights))
                    require(kernel.isfinite().all(), "a weight is not finite")
            except _core.InputError as error:
                self.problems[f"{node.target} ({error})"] += 1
                return False
        if is_constant:
            self.constants.add(node)
        if self.known.issuperset(node.all_input_nodes):
            self.known.add(node)
        return True

    def value_of(self, node: Node, values: dict[Node, Any]) -> Any:
        """Of one that is `known`. `values` starts as the weights."""
        if node not in values:
            args, kwargs = map_arg((node.args, node.kwargs), lambda x: self.value_of(x, values))
            values[node] = node.target(*args, **kwargs)
        return values[node]

    def try_out(self, node: Node, is_constant: bool) -> None:
        require(str(node.target) in RULES, "Braid has no such operator")
        translation = Translation(self.facts, self.numbers.intersection(node.all_input_nodes))
        for each in (node, *node.all_input_nodes):
            is_fixed = is_constant if each is node else each in self.constants
            for tensor in tensors_of(each):
                _core.require_dtype(dtype_name(tensor.dtype))
                is_here = str(tensor.device) == self.device or (is_fixed and tensor.is_cpu)
                require(is_here, f"it has a tensor on {tensor.device}")
                require(tensor.layout == torch.strided and not tensor.is_neg(), "it is not plain")
            require(is_known(self.facts[each], traced(each)), "a size depends on data")
            if each is not node and each not in self.numbers:
                require(isinstance(traced(each), Tensor), "a number depends on data")
                shape, _, dtype, _ = self.facts[each]
                translation.add_input(each, Layout.row_major(shape, dtype))
        translation.add(node)

    def can_hand_over(self, node: Node) -> bool:
        """Whether a new tensor from Braid can stand for the node. If not, PyTorch repeats it."""
        result = traced(node)
        if not isinstance(result, Tensor) or str(result.device) != self.device:
            return False
        if not is_view(node):
            return True
        base = node.args[0]
        is_alone = base in self.replaceable and len(base.users) == 1
        return (
            node.target is not operator.getitem
            and is_alone
            and is_all_of_its_base(node, self.facts)
        )

    def views_handed_over(self) -> list[Node]:
        """Those for which a new tensor stands, with the views that they are made from."""
        views = []
        for node in (node for part in self.parts.values() for node in part.outputs):
            while node in self.replaceable and is_view(node):
                views.append(node)
                node = node.args[0]
        return views

    def keep_inputs(self, placeholders: Collection[Node]) -> None:
        """Makes them inputs of a sole part even if it reads none, so far as Braid can take them."""
        if self.problems or list(self.parts) != [0]:
            return
        inputs = self.parts[0].inputs
        kept = {*inputs, *filter(self.can_take, placeholders)}
        inputs[:] = [node for node in self.nodes if node in kept]

    def can_take(self, node: Node) -> bool:
        tensor = traced(node)
        try:
            _core.require_dtype(dtype_name(tensor.dtype))
        except _core.InputError:
            return False
        return str(tensor.device) == self.device and tensor.layout == torch.strided

    def gather_parts(self) -> dict[int, Part]:
        for node in self.nodes:
            if node in self.ours and self.can_hand_over(node):
                self.replaceable.add(node)
        handed_over: set[Node] = set()
        for node in reversed(self.nodes):
            if node in self.ours and not self.outside.isdisjoint(node.users):
                (handed_over if node in self.replaceable else self.outside).add(node)

        parts = {}
        for stage in sorted({self.stage[node] for node in self.ours}, reverse=True):
            outputs = [n for n in self.nodes if n in handed_over and self.stage[n] == stage]
            stores = dict(store.args[:2] for store in self.stores if self.stage[store] == stage)
            needed, inside, inputs = {*outputs, *stores, *stores.values()}, [], []
            for node in reversed(self.nodes):
                if node not in needed or node in self.numbers:
                    continue
                # Views and constants cost nothing, so each stage has its own.
                is_ours = node in self.ours and (
                    self.stage[node] == stage or is_view(node) or node in self.constants
                )
                if is_ours or node in self.constants:
                    inside.append(node)
                    needed.update(node.all_input_nodes)
                else:
                    inputs.append(node)
            handed_over.update(self.ours.intersection(inputs))
            if outputs or stores:
                parts[stage] = Part(inputs[::-1], inside[::-1], outputs, stores)
        return parts
