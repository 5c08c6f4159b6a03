"""`state=` for models whose sizes depend on data, beside ONNX Runtime."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from test_state import ByHand, integers, normal, plans_of

import braid


def test_state_may_decide_where_a_slice_starts(write_onnx, device):
    table = normal(9, 4)
    path = write_onnx(
        """g (float[1, 4] x, int64[1] at) => (next, y) {
            next = Add(at, one) row = Slice(table, at, next) y = Add(x, row) }""",
        one=integers(1),
        table=table,
    )
    x = normal(1, 4)
    model = braid.compile(path, x, state={"at": "next"}, device=device)
    assert_array_equal(model(x), x + table[0])
    plans, other = plans_of(model), model.fork()
    model.explain()
    for row in table[1:]:
        assert_array_equal(model(x), x + row)
    assert plans_of(model) == plans
    assert_array_equal(other(x), x + table[1])
    model.reset()
    assert_array_equal(model(x), x + table[0])
    assert_array_equal(other(x), x + table[2])


def test_state_may_grow_and_shrink_with_the_data(write_onnx, device):
    """A tracker: old tracks fade, new ones join, and the weak are dropped."""
    path = write_onnx(
        """g (float[new] x, float[tracks] old, float[1] sum) => (y, kept, total) {
            faded = Mul(old, half) all = Concat<axis=0>(faded, x) strong = Greater(all, half)
            kept = Compress(all, strong) y = Neg(kept) mass = ReduceSum(kept)
            total = Add(sum, mass) }""",
        half=np.float32(0.5).reshape(()),
    )
    pairs = {"old": "kept", "sum": "total"}
    model = braid.compile(path, state=pairs, device=device)
    peer = ByHand(path, pairs, old=normal(0), sum=np.zeros(1, "f"))
    for x in [3, 0, 9], [1], [0], [0], [0], [0], [7, 7]:
        x = np.float32(x)
        assert_array_equal(model(x), peer(x=x))


@pytest.mark.parametrize("rows", ["rows", "3"])
def test_state_moves_when_a_later_call_is_the_first_with_stages(write_onnx, device, rows):
    step = "Concat<axis=1>(h, x)" if rows == "rows" else "Add(h, top)"
    path = write_onnx(
        f"""g (float[2, n] x, float[2, {rows}] h) => (y, next) {{
            top = ReduceMax(x) next = {step} size = Size(x) is_long = Greater(size, two)
            y = If(is_long) <
                then_branch = a () => (p) {{ is_high = Greater(next, zero) flat = Reshape(is_high,
                    any) p = Compress(next, flat) }},
                else_branch = b () => (q) {{ q = ReduceSum(next) }}> }}""",
        two=np.array(2),
        zero=np.zeros((), "f"),
        any=integers(-1),
    )
    model = braid.compile(path, state={"h": "next"}, device=device)
    peer = ByHand(path, {"h": "next"}, h=np.zeros((2, 0 if rows == "rows" else 3), "f"))
    for length in 1, 1, 1, 2, 1, 3:
        x = 1 + normal(2, length)
        assert_allclose(model(x), peer(x=x), rtol=1e-5)


@pytest.fixture
def counter(write_onnx):
    return write_onnx(
        """g (float[b] x, int64 i, float[b] h) => (y, next) {
            next = Add(h, x) places = NonZero(next) found = Gather<axis=1>(places, i)
            y = Gather(next, found) }"""
    )


def test_a_failed_call_leaves_the_state_as_it_was(counter, device):
    model, x = braid.compile(counter, state={"h": "next"}, device=device), np.float32([0, 1])
    assert model(x, np.int64(0)) == 1
    with pytest.raises(braid.RunError, match="out of range"):
        model(x, np.int64(1))
    with pytest.raises(braid.InputError, match=r"'h' is float32\[2\].*reset the model first"):
        model(np.ones(3, "f"), np.int64(0))
    assert model(x, np.int64(0)) == 2
    model.reset()
    assert model(np.ones(3, "f"), np.int64(2)) == 1


def test_calls_take_turns(counter):
    model = braid.compile(counter, state={"h": "next"}, dims={"b": range(1, 3)})
    with ThreadPoolExecutor(4) as pool:
        counts = pool.map(lambda _: model(np.ones(2, "f"), np.int64(0))[0], range(60))
    assert sorted(counts) == [*range(1, 61)]
