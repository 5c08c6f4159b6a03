"""Amends Dynamo's graph where tracing it to ATen would lose eager code's aliasing or strides."""

import inspect
import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, GraphModule, Node
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols
from torch.nn import functional

from braid._torch.tensors import storage_order


def example(node: object) -> Any:
    return node.meta.get("example_value") if isinstance(node, Node) else None


def memory_of(tensor: Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


def is_strided(value: object) -> bool:
    return isinstance(value, torch._subclasses.FakeTensor) and value.layout == torch.strided


def amend(module: GraphModule) -> None:
    graph = module.graph
    fresh = fresh_results(graph)
    for node in list(graph.nodes):
        if node.target is torch._C._autograd._get_data_attr:
            node.target = torch.detach  # The same memory, in a way that tracing follows.
        elif is_idle_dropout(node.target, node.args, node.kwargs) and is_strided(example(node)):
            fresh.difference_update(replace(node, node.all_input_nodes[0]))
        elif (
            assigns_data(node) and len(node.args) == 2 and is_same_view(node.args[1], node.args[0])
        ):
            replace(node, node.args[0])
    output = graph.output_node()
    with graph.inserting_before(output):
        for node in output.all_input_nodes:
            if node in fresh:
                output.replace_input_with(node, pin_layout(node))
    module.recompile()


def replace(node: Node, original: Node) -> list[Node]:
    """Gives the nodes that were thought to share no memory with the original, but do."""
    both = {memory_of(example(node)), memory_of(example(original))}
    graph = node.graph
    node.replace_all_uses_with(original)
    graph.erase_node(node)
    results = graph.output_node().all_input_nodes
    return [n for n in results if is_strided(example(n)) and memory_of(example(n)) in both]


def is_idle_dropout(target: Any, args: Any, kwargs: Any) -> bool:
    """Eager code returns the input itself, where tracing makes a copy."""
    name = getattr(target, "__name__", "")
    if "dropout" not in name or name in ("native_dropout", "_fused_dropout"):  # Those give masks.
        return False
    if hasattr(functional, name) and target is getattr(functional, name):
        named = inspect.signature(target).bind(*args, **kwargs)
        named.apply_defaults()
        return named.arguments["training"] is False or named.arguments["p"] == 0
    given = dict(zip(("input", "p", "train"), args, strict=False)) | dict(kwargs)
    return target is getattr(torch, name, None) and (given["train"] is False or given["p"] == 0)


def assigns_data(node: Node) -> bool:
    """Whether it is `x.data = y`, which PyTorch's releases write in two ways."""
    return node.target is Tensor.set_ or str(node.target) == "aten.shallow_copy_data_"


def is_same_view(value: Any, tensor: Any) -> bool:
    """Whether it is `tensor.data`, at most written to, as in `tensor.data *= mask`."""
    while isinstance(value, Node) and value is not tensor and value.args:
        source = value.args[0]
        name = getattr(value.target, "__name__", str(value.target))
        is_update = example(value) is example(source) and not is_inplace_view(name)
        if value.target is not torch.detach and not is_update:
            return False
        value = source
    return value is tensor


def is_inplace_view(name: str) -> bool:
    packet = getattr(torch.ops.aten, name, None)
    overloads = packet.overloads() if isinstance(packet, torch._ops.OpOverloadPacket) else []
    return any(torch.Tag.inplace_view in getattr(packet, each).tags for each in overloads)


def hints(sizes: Sequence[Any]) -> list[int]:
    return [n if isinstance(n, int) else n.node.hint for n in sizes]


def fresh_results(graph: Graph) -> set[Node]:
    """The dense results that share their memory with no input and no other result."""
    results = graph.output_node().all_input_nodes
    given = [*graph.find_nodes(op="placeholder"), *graph.find_nodes(op="get_attr")]
    users = Counter(memory_of(x) for x in map(example, (*given, *results)) if is_strided(x))
    return {
        node
        for node in results
        if is_strided(x := example(node))
        and users[memory_of(x)] == 1
        and not has_free_unbacked_symbols(x)
        and not any(isinstance(n, torch.SymInt) and n.node.hint == 0 for n in x.shape)
        and is_dense(x)
    }


def is_dense(x: Tensor) -> bool:
    """At every size that the trace serves, since comparing symbolic sizes adds guards."""
    filled = 1
    for axis in reversed(storage_order(hints(x.stride()))):
        if x.shape[axis] != 1 and x.stride(axis) != filled:
            return any(type(n) is int and n == 0 for n in x.shape)
        filled = filled * x.shape[axis]
    return True


def pin_layout(node: Node) -> Node:
    x = example(node)
    sizes, order = hints(x.shape), storage_order(hints(x.stride()))
    spans = {math.prod(sizes[a] for a in order[i:]): order[i:] for i in range(len(order) + 1)}
    strides = [n if isinstance(n, int) else spans.get(n.node.hint, order) for n in x.stride()]
    pinned = node.graph.call_function(with_strides, (node, strides))
    pinned.meta["example_value"] = x
    return pinned


def with_strides(x: Tensor, strides: Sequence[int | Sequence[int]]) -> Any:
    """A symbolic stride is given as the axes that it spans."""
    steps = [n if isinstance(n, int) else math.prod(x.shape[axis] for axis in n) for n in strides]
    layout = torch.empty_strided(x.shape, steps, dtype=x.dtype, device=x.device)
    return torch.ops.aten.copy.default(layout, x)
