"""Graphs that are deeper than Python's stack."""

import torch
from torch import nn
from torch.testing import assert_close

import braid


class GrowingSequence(nn.Module):
    def forward(self, x):
        sequence = x
        for _ in range(600):
            sequence = torch.cat([sequence, x])
        return sequence


def test_a_concat_can_grow_by_one_piece_hundreds_of_times(monkeypatch):
    pieces, real = [], braid._core.concat
    monkeypatch.setattr(
        braid._core, "concat", lambda parts, axis: pieces.append(len(parts)) or real(parts, axis)
    )
    module, x = GrowingSequence().eval(), torch.randn(1, 2)
    assert_close(braid.compile(module, (x,))(x), module(x))
    assert max(pieces) == 601
    assert sum(pieces) < 10 * 600


def test_a_result_can_be_the_last_of_a_thousand_views():
    def turn(x):
        x = x.tanh()
        for _ in range(1100):
            x = x.permute(1, 0)
        return x

    x = torch.randn(2, 3)
    with torch.no_grad():
        assert_close(torch.compile(turn, backend="braid", fullgraph=True)(x), turn(x))
