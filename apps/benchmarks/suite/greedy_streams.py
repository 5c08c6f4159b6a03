"""Spreads a traced PyTorch program over CUDA streams, to be captured as a graph with branches."""

from itertools import cycle
from typing import Any

import torch
from torch import fx

SIDE_STREAMS = 16


def assign_lanes(graph: fx.Graph) -> dict[fx.Node, int]:
    """A node's first consumer inherits its lane, and later ones take the side lanes in rotation.

    Lane 0 is the caller's stream. Weights and their views are always ready, so they have no lane.
    """
    lanes: dict[fx.Node, int] = {}
    chain_ends: set[fx.Node] = set()
    side_lanes = cycle(range(1, SIDE_STREAMS + 1))
    for node in graph.nodes:
        if node.op in ("get_attr", "output"):
            continue
        sources = [source for source in node.all_input_nodes if source in lanes]
        if open_ends := [source for source in sources if source in chain_ends]:
            chain_ends.remove(open_ends[0])
            lanes[node] = lanes[open_ends[0]]
        elif sources:
            lanes[node] = next(side_lanes)
        elif getattr(node.target, "is_view", False):
            continue
        else:
            lanes[node] = 0
        chain_ends.add(node)
    return lanes


class GreedyStreams(fx.Interpreter):
    def __init__(self, module: fx.GraphModule) -> None:
        super().__init__(module)
        self.lanes = assign_lanes(module.graph)
        self.side_streams = [torch.cuda.Stream() for _ in range(SIDE_STREAMS)]
        self.streams: list[torch.cuda.Stream] = []
        self.finished: dict[fx.Node, torch.cuda.Event] = {}
        self.crossing: list[Any] = []

    def __call__(self, x: torch.Tensor) -> Any:
        self.streams = [torch.cuda.current_stream(), *self.side_streams]
        result = self.run(x)
        for lane in set(self.lanes.values()) - {0}:
            self.streams[0].wait_stream(self.streams[lane])
        self.crossing.clear()
        return result

    def run_node(self, node: fx.Node) -> Any:
        if node not in self.lanes:
            return super().run_node(node)
        lane = self.lanes[node]
        stream = self.streams[lane]
        for source in node.all_input_nodes:
            if self.lanes.get(source, lane) != lane:
                stream.wait_event(self.finished[source])
                # Once freed, its own stream could reuse the bytes while this one still reads them.
                self.crossing.append(self.env[source])
        with torch.cuda.stream(stream):
            value = super().run_node(node)
        self.finished[node] = stream.record_event()
        return value
