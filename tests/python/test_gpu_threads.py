"""Threads that share a model, each on a PyTorch stream of its own."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn

import braid

THREADS = 6
CALLS = int(os.environ.get("BRAID_SOAK_CALLS", "1200"))


class Branches(nn.Module):
    def __init__(self):
        super().__init__()
        self.branches = nn.ModuleList(
            nn.Sequential(nn.Linear(256, width), nn.GELU(), nn.Linear(width, 64))
            for width in (64, 512, 1024, 2048)
        )
        self.head = nn.Linear(256, 32)

    def forward(self, x):
        return self.head(torch.cat([branch(x).softmax(-1) for branch in self.branches], -1))


def from_a_plan_file(module, x, folder, mode):
    braid.compile(module, (x,)).save(folder / "model.plan")
    return braid.compile(folder / "model.plan", mode=mode)


@pytest.mark.parametrize("route", ["module", "file", "threads", "backend"])
def test_every_call_gives_the_same_bits_though_its_input_is_freed_at_once(cuda, route, tmp_path):
    torch.manual_seed(0)
    module = Branches().to(cuda).eval().requires_grad_(False)
    examples = torch.randn(16, 32, 256, device=cuda)
    if route == "module":
        model = braid.compile(module, (examples[0].clone(),))
    elif route == "backend":
        model = torch.compile(module, backend="braid", dynamic=False)
    else:
        mode = "threads" if route == "threads" else "graph"
        model = from_a_plan_file(module, examples[0].clone(), tmp_path, mode)
    expected = torch.stack([model(x.clone()) for x in examples])
    torch.cuda.synchronize()

    def count_wrong_calls(thread):
        with torch.cuda.stream(torch.cuda.Stream()):
            wrong = torch.zeros((), dtype=torch.int64, device=cuda)
            for call in range(-(-CALLS // THREADS)):
                which = (5 * thread + call) % len(examples)
                result = model(examples[which].clone())
                # The allocator hands out the input's memory again, to be written behind the call.
                torch.full_like(examples[0], torch.nan)
                wrong += (result != expected[which]).any()
            return int(wrong)

    with ThreadPoolExecutor(THREADS) as pool:
        assert list(pool.map(count_wrong_calls, range(THREADS))) == [0] * THREADS
