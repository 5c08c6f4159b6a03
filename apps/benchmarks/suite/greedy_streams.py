"""Spreads a traced PyTorch program over CUDA streams, to be captured as a graph with branches."""

import operator
from itertools import cycle
from typing import Any

import torch
from torch import fx

SIDE_STREAMS = 16


def find_waits(graph: fx.Graph) -> dict[fx.Node, list[fx.Node]]:
    """A node's inputs, and the work that it must follow because one of the two writes in place."""
    waits: dict[fx.Node, list[fx.Node]] = {}
    base: dict[fx.Node, fx.Node] = {}
    last_writer: dict[fx.Node, fx.Node] = {}
    readers: dict[fx.Node, list[fx.Node]] = {}
    for node in graph.nodes:
        inputs = node.all_input_nodes
        schema = getattr(node.target, "_schema", None)
        writes = schema is not None and schema.is_mutable
        is_view = getattr(node.target, "is_view", False) or node.target is operator.getitem
        base[node] = base[inputs[0]] if writes or is_view else node
        waits[node] = inputs + [last_writer[base[x]] for x in inputs if base[x] in last_writer]
        if writes:
            waits[node] += readers.pop(base[node], [])
            last_writer[base[node]] = node
        elif not is_view:
            for x in inputs:
                readers.setdefault(base[x], []).append(node)
    return waits


def assign_streams(graph: fx.Graph) -> dict[fx.Node, int]:
    """A node's first consumer inherits its stream, and later ones take the side streams in turn.

    Stream 0 is the caller's. Weights and their views are always ready, so they have no stream.
    """
    stream_of: dict[fx.Node, int] = {}
    chain_ends: set[fx.Node] = set()
    side_streams = cycle(range(1, SIDE_STREAMS + 1))
    for node in graph.nodes:
        if node.op in ("get_attr", "output"):
            continue
        sources = [source for source in node.all_input_nodes if source in stream_of]
        if open_ends := [source for source in sources if source in chain_ends]:
            chain_ends.remove(open_ends[0])
            stream_of[node] = stream_of[open_ends[0]]
        elif sources:
            stream_of[node] = next(side_streams)
        elif getattr(node.target, "is_view", False):
            continue
        else:
            stream_of[node] = 0
        chain_ends.add(node)
    return stream_of


class GreedyStreams(fx.Interpreter):
    def __init__(self, module: fx.GraphModule) -> None:
        super().__init__(module)
        self.stream_of = assign_streams(module.graph)
        self.waits = find_waits(module.graph)
        self.side_streams = [torch.cuda.Stream() for _ in range(SIDE_STREAMS)]
        self.streams: list[torch.cuda.Stream] = []
        self.finished: dict[fx.Node, torch.cuda.Event] = {}
        self.crossing: list[Any] = []

    def __call__(self, x: torch.Tensor) -> Any:
        self.streams = [torch.cuda.current_stream(), *self.side_streams]
        result = self.run(x)
        for index in set(self.stream_of.values()) - {0}:
            self.streams[0].wait_stream(self.streams[index])
        self.crossing.clear()
        return result

    def run_node(self, node: fx.Node) -> Any:
        if node not in self.stream_of:
            return super().run_node(node)
        index = self.stream_of[node]
        stream = self.streams[index]
        for source in dict.fromkeys(self.waits[node]):
            if self.stream_of.get(source, index) != index:
                stream.wait_event(self.finished[source])
                # Once freed, its own stream could reuse the bytes while this one still reads them.
                self.crossing.append(self.env.get(source))
        with torch.cuda.stream(stream):
            value = super().run_node(node)
        self.finished[node] = stream.record_event()
        return value
