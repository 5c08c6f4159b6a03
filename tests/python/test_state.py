"""`state=`: a model that keeps its state gives what ONNX Runtime does when it is handed back."""

import threading

import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import braid

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def integers(*values):
    return np.array(values, np.int64)


class ByHand:
    """ONNX Runtime, with each state's output given back as its input."""

    def __init__(self, path, pairs, **first):
        self.session = onnxruntime.InferenceSession(path)
        self.pairs, self.state = pairs, first

    def __call__(self, **inputs):
        names = [output.name for output in self.session.get_outputs()]
        results = dict(zip(names, self.session.run(None, inputs | self.state), strict=True))
        self.state = {name: results[output] for name, output in self.pairs.items()}
        return results["y"]


def plans_of(model):
    return model._model.plans_compiled


@pytest.fixture
def recurrent(write_onnx):
    """The two states change places, so each must be read before either is written."""
    return write_onnx(
        """rnn (float[batch, 4] x, float[batch, 4] h_in, float[batch, 4] c_in)
            => (float[batch, 4] h_out, float[batch, 4] y, float[batch, 4] c_out) {
            p = MatMul(c_in, w) s = Add(p, x) h_out = Tanh(s) c_out = Identity(h_in)
            y = Add(h_out, c_in) }""",
        w=normal(4, 4),
    )


def test_state_of_a_fixed_size(recurrent, device):
    model = braid.compile(recurrent, state={"*_in": "*_out"}, device=device)
    assert [port.name for port in model.inputs + model.outputs] == ["x", "y"]
    for batch in (2, 2, 3):
        zeros = np.zeros((batch, 4), np.float32)
        reference = ByHand(recurrent, {"h_in": "h_out", "c_in": "c_out"}, h_in=zeros, c_in=zeros)
        for x in normal(6, batch, 4):
            assert_allclose(model(x), reference(x=x), atol=1e-5)
        with pytest.raises(braid.InputError, match=r"'._in' is float32\[., 4\].*reset the model"):
            model(normal(1, 4))
        assert_allclose(model(x), reference(x=x), atol=1e-5)
        model.reset()
    assert plans_of(model) == 3


def test_a_streaming_convolution_takes_chunks_of_any_length(write_onnx):
    path = write_onnx(
        """stream (float[1, 2, time] x, float[1, 2, 4] past) => (y, next) {
            all = Concat<axis=2>(past, x) y = Conv(all, w) next = Slice(all, start, end, axis) }""",
        w=normal(3, 2, 5),
        start=integers(-4),
        end=integers(2**62),
        axis=integers(2),
    )
    signal = normal(1, 2, 20)
    model = braid.compile(path, state={"past": "next"})
    streamed = [model(chunk) for chunk in np.split(signal, [1, 3, 10, 11], axis=2)]
    whole = ByHand(path, {}, past=np.zeros((1, 2, 4), np.float32))(x=signal)
    assert_allclose(np.concatenate(streamed, axis=2), whole, atol=1e-5)


def test_a_saved_plan_keeps_its_state(recurrent, tmp_path):
    model = braid.compile(recurrent, state={"*_in": "*_out"}, dims={"batch": 1})
    model.save(tmp_path / "a.plan")
    saved = braid.compile(tmp_path / "a.plan")
    for x in normal(3, 1, 4):
        assert_array_equal(saved(x), model(x))
    with pytest.raises(braid.InputError, match="compile the model again"):
        braid.compile(tmp_path / "a.plan", state={"x": "y"})


def test_a_saved_plan_has_one_state_for_all_its_sizes(recurrent, tmp_path):
    model = braid.compile(recurrent, state={"*_in": "*_out"}, dims={"batch": range(1, 3)})
    model.save(tmp_path / "a.plan")
    saved = braid.compile(tmp_path / "a.plan")
    for batch, other in ((1, 2), (2, 1)):
        for x in normal(3, batch, 4):
            assert_array_equal(saved(x), model(x))
            for each in (saved, saved.fork()):
                with pytest.raises(braid.InputError, match="reset the model"):
                    each(normal(other, 4))
        saved.reset()
        model.reset()


@pytest.mark.parametrize("is_saved", [False, True])
def test_a_failed_run_of_a_programs_own_state_asks_for_a_reset(write_text, tmp_path, is_saved):
    model = braid.compile(
        write_text(
            "input i: int64[]",
            "state total: int64[2] = 5",
            "output y: int64[]",
            "total = add(total, total)",
            "y = gather(total, i)",
        )
    )
    if is_saved:
        model.save(tmp_path / "a.plan")
        model = braid.compile(tmp_path / "a.plan")
    assert model(np.int64(0)) == 10
    with pytest.raises(braid.RunError, match="out of range"):
        model(np.int64(2))
    with pytest.raises(braid.RunError, match="reset the model"):
        model(np.int64(0))
    model.reset()
    assert model(np.int64(0)) == 10


def test_a_programs_own_state_is_reset_and_forked(write_text):
    model = braid.compile(
        write_text(
            "input x: int64[]",
            "state total: int64[] = 5",
            "output y: int64[]",
            "total = add(total, x)",
            "y = copy(total)",
        )
    )
    one = np.int64(1)
    assert [model(one), model(one)] == [6, 7]
    other = model.fork()
    model.reset()
    assert [model(one), other(one), other(one), model(one)] == [6, 8, 9, 7]
    other.reset()
    assert other(one) == 6


SIZES = {"zero": np.int64(0), "one": np.int64(1), "first": integers(0), "second": integers(1)}
SIZES |= {"minus_one": integers(-1), "far": integers(2**62), "three": integers(3)}
SIZES |= {"table": normal(64, 4), "minus_three": integers(-3), "half": np.float32(0.5)}
APPEND = """present = Concat<axis=1>(past, x)
    of_past = Shape(past) p = Gather(of_past, one) of_all = Shape(present) n = Gather(of_all, one)
    keys = Transpose<perm=[0, 2, 1]>(present) scores = MatMul(x, keys) """
ATTEND = " weights = Softmax(s) y = MatMul(weights, present)"

# For each, a plan for a range of lengths can be proved right.
PROVED = {
    "no mask": "s = Mul(scores, half)" + ATTEND,
    "causal mask": """q = Range(p, n, one) k = Range(zero, n, one) column = Unsqueeze(q, second)
        distance = Sub(k, column) bias = Cast<to=1>(distance) later = Greater(k, column)
        lowest = Constant<value_float=-3e38>() mask = Where(later, lowest, bias)
        s = Add(scores, mask)"""
    + ATTEND,
    "dead scores that are NaN": "sizes = Abs(scores) ratio = Div(scores, sizes) s = Tanh(ratio)"
    + ATTEND,
    "weights that are not zero": "weights = Exp(scores) v = Cos(present) y = MatMul(weights, v)",
    "length as a number": "length = Cast<to=1>(n) y = Div(x, length)",
    "table of positions": """a = Unsqueeze(p, first) b = Unsqueeze(n, first)
        rows = Slice(table, a, b, first) y = Add(x, rows)""",
    "last row": "y = Slice(present, minus_one, far, second)",
    "negative index": "y = Gather<axis=1>(present, minus_one)",
    "running sum": "sums = CumSum(present, one) y = Gather<axis=1>(sums, minus_one)",
    "second append": "both = Concat<axis=1>(present, x) last = Gather<axis=1>(both, p)"
    " end = Gather<axis=1>(both, minus_one) y = Add(last, end)",
    "flattened batch": """column = Gather<axis=2>(present, zero) flat = Flatten<axis=2>(column)
        i = Add(n, p) last = Gather(flat, minus_one) other = Gather(flat, i)
        y = Add(last, other)""",
    "integers that divide": """signs = Sign(present) whole = Cast<to=7>(signs) d = Div(n, whole)
        last = Gather<axis=1>(d, minus_one) y = Cast<to=1>(last)""",
    "maximum": "sizes = Abs(scores) low = Neg(sizes) y = ReduceMax(low, minus_one)",
    "triangle": "s = Trilu<upper=0>(scores, p)" + ATTEND,
}

# Here padding would change the result, or its size.
UNPROVED = {
    "mean": "y = ReduceMean(present, second)",
    "growing output": "y = Softmax(scores)",
    "window": "last = Slice(present, minus_three, far, second) y = ReduceSum(last, second)",
    "start": "start = Slice(present, first, three, second) y = ReduceSum(start, second)",
    "reversed": "back = Slice(present, minus_one, minus_three, second, minus_one)"
    " y = ReduceSum(back, second)",
    "reverse sum": "sums = CumSum<reverse=1>(present, one) y = Gather<axis=1>(sums, first)",
    "flattened": "flat = Flatten(present) y = Gather<axis=1>(flat, minus_one)",
    "branch on the length": """limit = Constant<value_int=7>() is_long = Greater(n, limit)
        y = If(is_long) <then_branch = a () => (u) { u = Neg(x) },
                         else_branch = b () => (v) { v = Identity(x) }>""",
}


@pytest.fixture
def growing(write_onnx):
    def write(body, **weights):
        head = "g (float[batch, new, 4] x, float[batch, rows, 4] past) => (y, present)"
        return write_onnx(f"{head} {{ {body} }}", **SIZES | weights)

    return write


def compare(path, model, lengths, batch=2):
    empty = np.zeros((batch, 0, 4), np.float32)
    reference = ByHand(path, {"past": "present"}, past=empty)
    for length in lengths:
        x = normal(batch, length, 4)
        assert_allclose(model(x), reference(x=x), rtol=1e-4, atol=1e-4)
    return reference


@pytest.mark.parametrize("case", [*PROVED, *UNPROVED])
def test_a_cache_grows(growing, device, case):
    path = growing(APPEND + (PROVED | UNPROVED)[case])
    model = braid.compile(path, state={"past": "present"}, capacity=16, device=device)
    compare(path, model, [1] * 14)
    assert plans_of(model) == (2 if case in PROVED else 14)
    model.reset()
    compare(path, model, [3, 1, 1, 2, 2, 5, 1, 1, 1, 1, 20, 1, 1])


def test_a_history_that_fills_and_is_emptied(growing):
    body = """all = Concat<axis=1>(past, x) y = ReduceSum(all, second)
        present = Slice(all, minus_three, far, second)"""
    path = growing(body)
    model = braid.compile(path, state={"past": "present"})
    compare(path, model, [1] * 12)
    assert plans_of(model) == 4

    path = growing("""all = Concat<axis=1>(past, x) keys = Transpose<perm=[0, 2, 1]>(all)
        s = MatMul(x, keys) weights = Softmax(s) y = MatMul(weights, all)
        shape = Shape(x) new = Gather(shape, one) is_one = Equal(new, one)
        present = If(is_one) <then_branch = a () => (u) { u = Identity(all) },
                              else_branch = b () => (v) { v = Identity(x) }>""")
    compare(path, braid.compile(path, state={"past": "present"}), [1] * 6 + [2, 1, 1, 1])


@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_a_mask_grows_with_the_cache(write_onnx, device, library):
    path = write_onnx(
        f"""g (float[batch, new, 4] x, float[batch, rows, 4] past, float[batch, all] attention_mask)
        => (y, present) {{ {APPEND} bias = Unsqueeze(attention_mask, second)
        s = Add(scores, bias) {ATTEND} }}""",
        **SIZES,
    )
    model = braid.compile(path, state={"past": "present"}, capacity=8, device=device)
    reference = ByHand(path, {"past": "present"}, past=np.zeros((2, 0, 4), np.float32))
    for length in range(1, 20):
        inputs = {"attention_mask": normal(2, length), "x": normal(2, 1, 4)}
        if library == "torch":
            import torch

            y = model(**{k: torch.from_numpy(x).to(device) for k, x in inputs.items()}).cpu()
        else:
            y = model(**inputs)
        assert_allclose(y, reference(**inputs), atol=1e-5)
        with pytest.raises(braid.InputError):
            model(normal(2, 1, 4), normal(2, length + 5))
    assert plans_of(model) == 4


def test_only_a_size_that_is_a_formula_of_the_caches_is_taken_to_grow(write_onnx):
    path = write_onnx(
        f"""g (float[batch, next, 4] x, float[batch, t, 4] past, float["t + next"] bias)
        => (y, present) {{ {APPEND} s = Add(scores, bias) {ATTEND} }}""",
        **SIZES,
    )
    model = braid.compile(path, state={"past": "present"})
    reference = ByHand(path, {"past": "present"}, past=np.zeros((2, 0, 4), np.float32))
    for length in range(1, 7):
        inputs = {"x": normal(2, 1, 4), "bias": normal(length)}
        assert_allclose(model(**inputs), reference(**inputs), atol=1e-5)
    assert plans_of(model) == 2


def test_a_fork_goes_its_own_way(growing, device):
    path = growing(APPEND + PROVED["causal mask"])
    model = braid.compile(path, state={"past": "present"}, capacity=4, device=device)
    reference = compare(path, model, [2, 1])
    forks = [model, model.fork(), model.fork()]
    inputs = normal(3, 8, 2, 1, 4)
    results = [None] * 3

    def go_on(i):
        results[i] = [forks[i](x) for x in inputs[i]]

    threads = [threading.Thread(target=go_on, args=(i,)) for i in range(3)]
    for each in threads:
        each.start()
    for each in threads:
        each.join()
    for own, ys in zip(inputs, results, strict=True):
        other = ByHand(path, reference.pairs, **reference.state)
        assert_allclose(ys, [other(x=x) for x in own], atol=1e-5)


def test_a_failed_run_asks_for_a_reset(growing, device):
    path = growing(APPEND + "row = Gather(table, p) y = Add(x, row)", table=normal(5, 4))
    model = braid.compile(path, state={"past": "present"}, device=device)
    compare(path, model, [1] * 5)
    with pytest.raises(braid.RunError, match="index 5 is out of range"):
        model(normal(2, 1, 4))
    for use in (lambda: model(normal(2, 1, 4)), model.fork):
        with pytest.raises(braid.RunError, match="reset the model"):
            use()
    model.reset()
    compare(path, model, [1] * 5, batch=3)


def test_an_index_past_the_live_rows_fails(growing):
    path = growing("""present = Concat<axis=1>(past, x) shape = Shape(past) p = Gather(shape, one)
        twice = Add(p, p) i = Sub(twice, one) y = Gather<axis=1>(present, i)""")
    model = braid.compile(path, state={"past": "present"})
    compare(path, model, [1, 1])
    with pytest.raises(braid.RunError, match="out of range"):
        model(normal(2, 1, 4))


@pytest.mark.parametrize(
    ("state", "cause"),
    [
        ({"h": "h_out"}, "no input matches the state 'h'; the model has 'x', 'h_in', 'c_in'"),
        ({"*_in": "*_next"}, "needs the output 'h_next'"),
        ({"*_in": "h_out"}, "as many stars"),
        ({"*_in": "*_out", "h_in": "y"}, "is given both"),
        ({"h_in": ""}, "INPUT=OUTPUT"),
    ],
)
def test_wrong_names_are_refused(recurrent, state, cause):
    with pytest.raises(braid.InputError, match=cause):
        braid.compile(recurrent, state=state)


def test_a_size_that_an_input_shares_is_not_taken_to_grow(write_onnx, tmp_path):
    graph = """g (float[batch, n, 4] x, float[batch, n, 4] past) => (y, present) {
        present = Concat<axis=1>(past, x) y = ReduceMean(present, second) }"""
    path = write_onnx(graph, second=integers(1))
    with pytest.raises(braid.InputError, match="--dim past:AXIS=0"):
        braid.compile(path, state={"past": "present"})(normal(2, 1, 4))
    model = braid.compile(path, state={"past": "present"}, dims={"past:1": 0})
    compare(path, model, [2, 1, 1])
    with pytest.raises(braid.UnsupportedError, match="cannot hold state that grows"):
        model.save(tmp_path / "a.plan")
