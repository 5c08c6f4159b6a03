"""What Dynamo's graph does that its trace to ATen would not, so that PyTorch must run it."""

import operator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols

from braid._torch.amendments import example, hints, is_inplace_view, is_strided, memory_of

OVERLAPPING_WRITE = "it writes to elements that overlap each other or what it reads"

ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor")
UPDATES = {"setitem", *(f"i{name}" for name in ARITHMETIC)}


def grad_modes(graph: Graph) -> list[bool]:
    """The one in which it starts, and each to which it changes."""
    changes = graph.find_nodes(op="call_function", target=torch._C._set_grad_enabled)
    return [torch.is_grad_enabled(), *(bool(node.args[0]) for node in changes)]


def needs_gradients(graph: Graph) -> bool:
    results = map(example, graph.output_node().all_input_nodes)
    return any(grad_modes(graph)) and any(getattr(x, "requires_grad", False) for x in results)


def destination_of(node: Node) -> object:
    """The argument that the node writes to, if any."""
    name = getattr(node.target, "__name__", str(node.target))
    is_update = name.endswith("_") and not is_inplace_view(name)
    if is_update or name in UPDATES or node.kwargs.get("inplace"):
        return node.args[0] if node.args else None
    return node.kwargs.get("out")


def is_located(x: object) -> bool:
    return is_strided(x) and not has_free_unbacked_symbols(x)


def laid_over(memory: NDArray[Any], x: Tensor) -> NDArray[Any]:
    size = x.element_size()
    offset, *strides = (n * size for n in hints([x.storage_offset(), *x.stride()]))
    return np.ndarray(hints(x.shape), f"V{size}", memory, offset, strides)


def writes_over_itself(node: Node) -> bool:
    """Eager code raises then, or reads what it has just written. A trace reads the old values."""
    whole = example(destination_of(node))
    if not is_located(whole) or 0 in hints(whole.shape):
        return False
    values = map(example, node.all_input_nodes)
    sources = [x for x in values if is_located(x) and memory_of(x) == memory_of(whole)]
    if len(sources) == 1 and 0 not in hints(whole.stride()):
        return False
    memory = np.empty(hints([whole.untyped_storage().nbytes()]), np.uint8)  # It is never touched.
    written = laid_over(memory, whole)
    if node.target is operator.setitem:
        index = node.args[1] if isinstance(node.args[1], tuple) else (node.args[1],)
        found: list[Node] = []
        torch.fx.node.map_arg(index, found.append)
        if found or not all(map(is_basic_index, index)):
            return False
        written = written[index if ... in index else (*index, ...)]
    if any(n > 1 and not step for n, step in zip(written.shape, written.strides, strict=True)):
        return True
    reads = (laid_over(memory, x) for x in sources if x is not whole and 0 not in hints(x.shape))
    return any(
        place_of(read) != place_of(written) and np.shares_memory(read, written) for read in reads
    )


def is_basic_index(index: object) -> bool:
    return index is None or index is ... or type(index) in (int, slice)


def place_of(array: NDArray[Any]) -> object:
    squeezed = array.squeeze()
    return array.ctypes.data, squeezed.shape, squeezed.strides
