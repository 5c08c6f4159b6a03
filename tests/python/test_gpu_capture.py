"""Calls that are captured in the caller's own CUDA graph."""

import pytest
import torch
from torch import nn

import braid


class Branches(nn.Module):
    def __init__(self):
        super().__init__()
        self.branches = nn.ModuleList(
            nn.Sequential(nn.Linear(64, inner), nn.GELU(), nn.Linear(inner, 64))
            for inner in (96, 256)
        )

    def forward(self, x):
        return torch.cat([branch(x).softmax(-1) for branch in self.branches], -1)


def capture(function, x):
    function(x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = function(x)
    return graph, y


@pytest.mark.parametrize("route", ["module", "backend"])
@pytest.mark.parametrize("offset", [0, 1])
def test_a_replay_sees_new_inputs_between_the_callers_own_work(cuda, route, offset):
    module = Branches().to(cuda).requires_grad_(False)
    x = torch.randn(32 * 64 + offset, device=cuda)[offset:].view(32, 64)
    model = (
        braid.compile(module, (x,)) if route == "module" else torch.compile(module, backend="braid")
    )

    def around(x):
        return model(model(x.neg_())[:, :64] * 9) + 1

    graph, y = capture(around, x)
    for _ in range(3):
        fresh = torch.randn_like(x)
        x.copy_(fresh)
        graph.replay()
        assert torch.equal(y, around(fresh))


def test_a_bad_index_in_a_replay_is_not_passed_over(cuda, run_python):
    printed = run_python("""
        import braid, os, torch
        at = torch.tensor([1], device="cuda")
        model = braid.compile(torch.nn.Embedding(4, 8).cuda(), (at,))
        model(at)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            model(at)
        for index in 3, 4:
            at.fill_(index)
            try:
                graph.replay()
                torch.cuda.synchronize()
                print("ran", flush=True)
            except RuntimeError:
                print("failed", flush=True)
        os._exit(0)
    """)
    assert printed.split() == ["ran", "failed"]
