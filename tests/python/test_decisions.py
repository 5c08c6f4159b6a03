"""Branches, loops and sizes that depend on data, against ONNX Runtime."""

import concurrent.futures
import itertools

import numpy as np
import onnxruntime
import pytest
import torch

import braid

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def check(path, device, *calls):
    """Gives the model, and the number of plans that it had compiled after each call."""
    model, session = braid.compile(path, device=device), onnxruntime.InferenceSession(path)
    plans = []
    for call in calls:
        arrays = [np.asarray(x) for x in call]
        feed = {port.name: x for port, x in zip(model.inputs, arrays, strict=True)}
        actual, expected = model(*arrays), session.run(None, feed)
        for got, wanted in zip(actual if len(expected) > 1 else [actual], expected, strict=True):
            np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-5, strict=True)
        plans.append(model._model.plans_compiled)
    return model, plans


BRANCH = """
g (float[2, 4] x) => (float[2, 3] y) {
    total = ReduceSum<keepdims = 0>(x)
    zero = Constant<value = float {0}>()
    is_positive = Greater(total, zero)
    turned = Transpose(w)
    y = If(is_positive) <
        then_branch = a () => (float[2, 3] t) { t = MatMul(x, turned) },
        else_branch = b () => (float[2, 3] e) { p = MatMul(x, turned) e = Tanh(p) }>
}"""

HALVE = """
g (float[3] x, int64 most) => (float[3] y) {
    yes = Constant<value = bool {1}>()
    y = Loop(most, yes, x) <body = b (int64 i, bool c, float[3] v) => (bool more, float[3] next) {
        half = Constant<value = float {0.5}>()
        next = Mul(v, half)
        largest = ReduceMax<keepdims = 0>(next)
        more = Greater(largest, half)
    }>
}"""


def test_a_branch_is_one_plan_that_can_be_saved(write_onnx, device, tmp_path):
    calls = [(abs(normal(2, 4)) * sign,) for sign in (1, -1, 1)]
    model, plans = check(write_onnx(BRANCH, w=normal(3, 4)), device, *calls)
    assert plans == [1, 1, 1]
    model.save(tmp_path / "branch.plan")
    saved = braid.compile(tmp_path / "branch.plan", device=device)
    for call in calls:
        np.testing.assert_array_equal(saved(*call), model(*call))


@pytest.mark.parametrize("mode", ["auto", "serial", "threads", "graph"])
def test_a_loop_is_one_plan_for_any_turns(write_onnx, device, mode):
    model = braid.compile(write_onnx(HALVE), device=device, mode=mode)
    x = np.float32([1, 64, 8])
    for most, turns in (100, 7), (3, 3), (0, 0), (-1, 0):
        np.testing.assert_array_equal(model(x, np.int64(most)), x / 2**turns)
    assert model._model.plans_compiled == 1


def stacking(limit, condition):
    return f"""
    g (float[3] x, int64 most, bool go) => (float[3] y, float[n, 3] all, int64[n] turns) {{
        many = Constant<value = int64 {{50}}>()
        y, all, turns = Loop({limit}, go, x) <body = b (int64 i, bool c, float[3] v)
                => (bool more, float[3] next, float[3] row, int64 turn) {{
            half = Constant<value = float {{0.5}}>()
            next = Mul(v, half)
            row = Add(v, x)
            turn = Identity(i)
            largest = ReduceMax<keepdims = 0>(next)
            more = {condition}
        }}>
    }}"""


@pytest.mark.parametrize("limit", ["most", "many", ""])
def test_a_loop_that_stops_early_stacks_what_it_made(write_onnx, device, limit):
    path = write_onnx(stacking(limit, "Greater(largest, half)"))
    calls = [(np.float32([1, x, 2]), most, True) for x, most in [(60, 90), (50, 80), (9, 2)]]
    _, plans = check(path, device, *calls, (normal(3), 4, False))
    assert plans[0] == plans[1]


def test_a_loop_stacks_as_many_rows_as_an_input_says(write_onnx, device):
    calls = [(normal(3), most, go) for most, go in [(40, True), (2, True), (0, True), (5, False)]]
    check(write_onnx(stacking("most", "Identity(c)")), device, *calls)


@pytest.mark.parametrize("steps", [5, 70])
def test_a_scan_in_any_direction(write_onnx, device, steps):
    graph = """
    g (float[2] s, float[2, n] a, float[n, 2] b) => (float[2] last, float[2, n] y, float[n, 2] z) {
        last, y, z = Scan(s, a, b) <num_scan_inputs = 2, scan_input_axes = [-1, 0],
            scan_input_directions = [0, 1], scan_output_axes = [1, 0],
            scan_output_directions = [1, 0],
            body = f (float[2] h, float[2] p, float[2] q) => (float[2] k, float[2] u, float[2] v) {
                m = Mul(h, p) t = Add(m, q) k = Tanh(t) u = Add(k, s) v = Identity(h)
            }>
    }"""
    check(write_onnx(graph), device, (normal(2), normal(2, steps), normal(steps, 2)))


def test_a_scan_whose_body_has_a_size_that_depends_on_data(write_onnx, device):
    graph = """
    g (float[n, 4] x) => (float[n] y) {
        zero = Constant<value = float {0}>()
        y = Scan(x) <num_scan_inputs = 1, body = f (float[4] row) => (float total) {
            keep = Greater(row, zero) kept = Compress(row, keep)
            total = ReduceSum<keepdims = 0>(kept)
        }>
    }"""
    check(write_onnx(graph), device, (normal(6, 4),))


def test_branches_of_different_shapes(write_onnx, device):
    graph = """
    g (float[4] x) => (float[n] y) {
        total = ReduceSum<keepdims = 0>(x)
        zero = Constant<value = float {0}>()
        is_positive = Greater(total, zero)
        z = If(is_positive) <
            then_branch = a () => (float[n] t) { t = Concat<axis = 0>(x, x) },
            else_branch = b () => (float[n] e) { k = Greater(x, zero) e = Compress(x, k) }>
        y = Neg(z)
    }"""
    calls = [(np.float32(x),) for x in ([1, 2, 3, 4], [-9, 1, 2, 0], [4, 3, 2, 2], [0, -8, 3, 1])]
    _, plans = check(write_onnx(graph), device, *calls, (-np.ones(4, np.float32),))
    assert plans[1] == plans[3]


def test_a_loop_whose_value_grows(write_onnx, device):
    graph = """
    g (float[1, 2] x) => (float[n, 2] y) {
        yes = Constant<value = bool {1}>()
        y = Loop(, yes, x) <body = b (int64 i, bool c, float[m, 2] v)
                => (bool more, float[k, 2] r) {
            axes = Constant<value = int64[1] {0}>()
            sums = ReduceSum(v, axes)
            row = MatMul(sums, w)
            r = Concat<axis = 0>(v, row)
            limit = Constant<value = float {30}>()
            largest = ReduceMax<keepdims = 0>(r)
            more = Less(largest, limit)
        }>
    }"""
    path = write_onnx(graph, w=np.float32([[1, 0.5], [0.25, 1]]))
    _, plans = check(path, device, *((np.float32([[x, 1]]),) for x in (1, 1.1, 20)))
    assert plans[0] == plans[2]


@pytest.mark.parametrize("joining", ["axis = 0", "axis = 1", "axis = -1, new_axis = 1"])
def test_a_loop_that_fills_a_sequence(write_onnx, device, joining):
    graph = f"""
    g (float[3, 2, 2] x, int64 turns) => (y, int64 count) {{
        yes = Constant<value = bool {{1}}>()
        parts = SplitToSequence<keepdims = 0>(x)
        empty = SequenceEmpty()
        all = Loop(turns, yes, empty) <body = b (int64 i, bool c, seq(float[2, 2]) s)
                => (bool more, seq(float[2, 2]) longer) {{
            three = Constant<value = int64 {{3}}>()
            place = Mod(i, three)
            part = SequenceAt(parts, place)
            scale = Cast<to = 1>(i)
            scaled = Mul(part, scale)
            longer = SequenceInsert(s, scaled)
            more = Identity(c)
        }}>
        shorter = SequenceErase(all)
        count = SequenceLength(shorter)
        y = ConcatFromSequence<{joining}>(shorter)
    }}"""
    _, plans = check(write_onnx(graph), device, (normal(3, 2, 2), 4), (normal(3, 2, 2), 30))
    assert plans[1] - plans[0] <= 1  # That of the concatenation.


def test_only_sizes_choose_plans(write_onnx, device):
    graph = """
    g (float[20] x, int64[1] start, int64[3] lengths) => (float[a] y, int64[b] z, float[c] top) {
        longest = ReduceMax(lengths)
        end = Add(start, longest)
        y = Slice(x, start, end)
        first = Squeeze(start)
        last = Squeeze(end)
        one = Constant<value = int64 {1}>()
        z = Range(first, last, one)
        top, places = TopK(x, longest)
    }"""
    calls = [(normal(20), [start], [start % 4, 4, 1]) for start in range(0, 16, 3)]
    _, plans = check(write_onnx(graph), device, *calls, (normal(20), [18], [0, 5, 0]))
    assert plans[0] == plans[-2] < plans[-1]


@pytest.mark.parametrize("step", [1, 3, -1, -2, 2**62])
def test_a_slice_whose_bounds_both_move(write_onnx, device, step):
    graph = "g (float[2, 5] x, int64[1] a, int64[1] b) => (y) { y = Slice(x, a, b, axes, steps) }"
    path = write_onnx(graph, axes=np.int64([-1]), steps=np.int64([step]))
    bounds = itertools.product([-(2**63), -6, -2, 0, 3, 5, 2**62], repeat=2)
    check(path, device, *((normal(2, 5), [a], [b]) for a, b in bounds))


@pytest.mark.parametrize("shape", [(7,), (3, 1, 500), (0, 2)])
def test_non_zero(write_onnx, device, shape):
    path = write_onnx(f"g (float{list(shape)} x) => (y) {{ y = NonZero(x) }}")
    check(path, device, (np.maximum(normal(*shape), 0),), (np.zeros(shape, np.float32),))


@pytest.mark.parametrize(
    "options", ["sorted = 1", "sorted = 0", "axis = 0", "axis = -1, sorted = 0"]
)
def test_unique(write_onnx, device, options):
    path = write_onnx(f"g (int64[m, n] x) => (a, b, c, d) {{ a, b, c, d = Unique<{options}>(x) }}")
    check(path, device, *((RANDOM.integers(-1, 2, shape),) for shape in [(9, 2), (2, 9), (1, 1)]))


@pytest.mark.parametrize("centres", [0, 1])
def test_non_max_suppression(write_onnx, device, centres):
    graph = f"""
    g (float[2, 90, 4] boxes, float[2, 3, 90] scores, int64[1] most, float[1] overlap,
       float[1] least) => (y) {{
        y = NonMaxSuppression<center_point_box = {centres}>(boxes, scores, most, overlap, least)
    }}"""
    settings = [(5, 0.3, -9), (5, 0.4, -8), (1000, 0.1, 0.5), (0, 0.5, 0), (9, 0.5, 99)]
    calls = [
        (
            abs(normal(2, 90, 4)),
            normal(2, 3, 90),
            [most],
            np.float32([overlap]),
            np.float32([least]),
        )
        for most, overlap, least in settings
    ]
    _, plans = check(write_onnx(graph), device, *calls)
    assert plans[0] == plans[1]


POSITIVE = """
g (float[n, 4] x) => (float[m, 3] y) {
    first = ReduceMax<keepdims = 0>(x, axes)
    one = Constant<value = float {1}>()
    keep = Greater(first, one)
    kept = Compress<axis = 0>(x, keep)
    y = MatMul(kept, w)
}"""


@pytest.fixture
def filtering(write_onnx, weights, device):
    return braid.compile(write_onnx(POSITIVE, w=weights, axes=np.int64([1])), device=device)


def test_threads_share_a_model_with_stages(filtering, weights):
    inputs = [normal(8, 4) for _ in range(40)]
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        for x, y in zip(inputs, pool.map(filtering, inputs), strict=True):
            np.testing.assert_allclose(y, x[x.max(1) > 1] @ weights, atol=1e-5)


def test_tensors_stay_on_their_device(filtering, weights, device):
    x = torch.from_numpy(normal(4, 30)).to(device).T
    expected = x[x.amax(1) > 1] @ torch.from_numpy(weights).to(device)
    for _ in range(6):
        torch.testing.assert_close(filtering(x), expected)


def test_stages_are_explained_but_not_saved(filtering, tmp_path):
    filtering(normal(30, 4))
    assert "matmul" in filtering.explain()
    assert "matmul 'y'" in filtering.explain("y")  # Only the last stage has it.
    with pytest.raises(braid.InputError, match="nowhere"):
        filtering.explain("nowhere")
    with pytest.raises(braid.UnsupportedError, match="in stages"):
        filtering.save(tmp_path / "stages.plan")
    with pytest.raises(braid.InputError, match="float32"):
        filtering(np.zeros((3, 4)))


RESHAPED = """
g (float[6] x, int64[2] shape) => (float[?, ?] y, int64[?] z) {
    y = Reshape(x, shape)
    places = NonZero(x)
    row = Squeeze(places)
    z = Concat<axis = 0>(row, shape)
}"""


def test_a_stage_keeps_nothing_of_the_callers_arrays(write_onnx, device):
    model = braid.compile(write_onnx(RESHAPED), device=device)
    x, shape = np.ones(6, np.float32), np.int64([2, 3])
    model(x, shape)
    shape[:] = 3, 2
    assert model(x, np.int64([2, 3]))[1].tolist() == [*range(6), 2, 3]


DRAWN = """
g (float[4] x) => (float[1, ?] y) {
    places = NonZero(x)
    y = RandomUniformLike<dtype = 1>(places)
}"""


def test_examples_and_explaining_leave_the_draws_alone(write_onnx, device):
    path, x = write_onnx(DRAWN), normal(4)
    plain = braid.compile(path, device=device, seed=1)
    watched = braid.compile(path, (x,), device=device, seed=1)
    for _ in range(2):
        np.testing.assert_array_equal(watched(x), plain(x))
        watched.explain()


SOMETIMES = """
g (float[4] x, bool selects) => (float[?] y) {
    y = If(selects) <
        then_branch = a () => (float[?] t) { keep = Cast<to = 9>(x) t = Compress(x, keep) },
        else_branch = b () => (float[4] e) { e = Neg(x) }>
}"""


def test_no_file_holds_only_the_calls_without_stages(write_onnx, device, tmp_path):
    model, _ = check(write_onnx(SOMETIMES), device, (normal(4), False), (normal(4), True))
    with pytest.raises(braid.UnsupportedError, match="in stages"):
        model.save(tmp_path / "half.plan")


class Cropper(torch.nn.Module):
    """Scripted control flow around a detector's post-processing."""

    def forward(self, boxes: torch.Tensor, scores: torch.Tensor):
        kept = torch.nonzero(scores > 0.3).squeeze(1)
        crops = [scores]
        for i in range(kept.size(0)):
            width = int((boxes[kept[i], 2] - boxes[kept[i], 0]).long()) + 1
            crops.append(scores[:width] * scores[kept[i]])
        total = torch.cat(crops)
        while bool(total.sum() > 1.0):
            total = total * 0.7
        return total


@pytest.mark.filterwarnings("ignore")
def test_a_scripted_module(tmp_path, device):
    def draw(count):
        corners = abs(normal(count, 2)) * 3
        return np.hstack([corners, corners + abs(normal(count, 2)) * 3]), abs(normal(count))

    path, example = tmp_path / "cropper.onnx", tuple(map(torch.from_numpy, draw(9)))
    axes = {"boxes": {0: "n"}, "scores": {0: "n"}}
    module = torch.jit.script(Cropper())
    torch.onnx.export(module, example, path, dynamo=False, input_names=[*axes], dynamic_axes=axes)
    check(path, device, draw(9), draw(14))
