"""What Dynamo's graph does that its trace to ATen would not, so that PyTorch must run it."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols
from torch.fx.node import map_arg

from braid._torch.amendments import example, hints, is_inplace_view, is_strided, memory_of
from braid._torch.symbols import Formulas, Sizes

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


def geometry_of(x: Tensor) -> tuple[Any, ...]:
    return (*x.shape,), x.stride(), x.storage_offset(), x.element_size()


def doubtful_write(node: Node) -> tuple[Any, ...] | None:
    """If it may overlap: the index in its destination, and the geometries of that destination and
    of what it reads there."""
    whole = example(destination_of(node))
    if not is_located(whole):
        return None
    values = map(example, node.all_input_nodes)
    sources = [x for x in values if is_located(x) and memory_of(x) == memory_of(whole)]
    if len(sources) == 1 and 0 not in hints(whole.stride()):
        return None
    index = map_arg(node.args[1], example) if node.target is operator.setitem else ()
    index = index if isinstance(index, tuple) else (index,)
    if not is_basic_index(index):
        return None
    return index, *map(geometry_of, (whole, *(x for x in sources if x is not whole)))


def is_basic_index(index: Any) -> bool:
    def is_number(n: object) -> bool:
        return type(n) is int or (isinstance(n, torch.SymInt) and not has_free_unbacked_symbols(n))

    bounds = [(x.start, x.stop, x.step) if isinstance(x, slice) else (x,) for x in index]
    return all(n is None or n is ... or is_number(n) for each in bounds for n in each)


def overlaps(index: tuple[Any, ...], *geometries: Any) -> bool:
    if 0 in geometries[0][0]:
        return False
    present = [each for each in geometries if 0 not in each[0]]
    end = max(
        size * (offset + 1 + sum((n - 1) * step for n, step in zip(shape, strides, strict=True)))
        for shape, strides, offset, size in present
    )
    memory = np.empty(end, np.uint8)  # It is never touched.
    whole, *reads = (
        np.ndarray(shape, f"V{size}", memory, offset * size, [step * size for step in strides])
        for shape, strides, offset, size in present
    )
    written = whole[index if ... in index else (*index, ...)]
    if any(n > 1 and not step for n, step in zip(written.shape, written.strides, strict=True)):
        return True
    return any(
        place_of(read) != place_of(written) and np.shares_memory(read, written) for read in reads
    )


def overlap_test(graph: Graph, examples: Sequence[Any]) -> Callable[[Sequence[Any]], bool] | bool:
    """Whether it writes over what it reads: the answer, or if sizes decide, a test of arguments.

    Eager code raises then, or reads what it has just written. A trace reads the old values.
    """
    formulas = Formulas(examples, filter(None, map(doubtful_write, graph.nodes)))
    writes_at, sizes_of = formulas.at, formulas.sizes_of

    @functools.lru_cache(maxsize=1024)
    def overlaps_at(sizes: Sizes) -> bool:
        return any(overlaps(*write) for write in writes_at(sizes))

    return (lambda given: overlaps_at(sizes_of(given))) if formulas.is_open else overlaps_at(())


def place_of(array: NDArray[Any]) -> object:
    squeezed = array.squeeze()
    return array.ctypes.data, squeezed.shape, squeezed.strides
