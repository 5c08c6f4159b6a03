"""Where a decomposition or a kernel could stray from eager PyTorch. A fallback is an error here."""

import math

import pytest
import torch
import torch.nn.functional as F
from modules import Net, check_calls, either_route, falls_back
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.testing import assert_close

import braid

pytestmark = [either_route, pytest.mark.usefixtures("fresh_torch")]


def compiled(route, function, *inputs, device="cpu"):
    return route(Net(lambda _, *tensors: function(*tensors)), *(x.to(device) for x in inputs))


def check(route, function, *inputs, **tolerances):
    check_calls(Net(lambda _, *x: function(*x)), *inputs, route=route, calls=1, **tolerances)


def run_to_the_end(fast, inputs, device):
    """On a GPU, a failure is heard in the call after the one that met it."""
    inputs = [x.to(device) for x in inputs]
    fast(*inputs)
    if device == "cuda":
        torch.cuda.synchronize()
        fast(*inputs)


def test_resizing_by_fractions(route, device):
    def resize(x, many, wide):
        exact = ("nearest", "nearest-exact", "bilinear", "bicubic")
        return [
            *(F.interpolate(x, None, f, mode) for mode in exact for f in (1.1, 2.1, (0.7, 1.1))),
            *(F.interpolate(x[0], None, 1.1, mode) for mode in ("nearest", "linear")),
            F.interpolate(x[None], None, (1.2, 2.1, 0.6), "trilinear"),
            F.interpolate(x, (9, 4), mode="bicubic", align_corners=True),
            # PyTorch has other kernels for these.
            *(F.interpolate(y, None, (2.1, 2.0), "nearest") for y in (many, wide)),
        ]

    x, wide = torch.randn(1, 2, 5, 7, device=device), torch.randn(1, 2, 5, 70, device=device)
    many = torch.randn(1, 5, 70, 6, device=device).movedim(-1, 1)
    check(route, resize, x, many, wide)


def test_an_axis_that_keeps_its_size_is_blended_as_in_pytorch(route, device):
    def resize(x):
        return [F.interpolate(x, (4, 9), mode=mode) for mode in ("bilinear", "bicubic")]

    x = torch.randn(1, 2, 4, 5, device=device)
    x[0, 0, 1, 2] = math.inf
    check(route, resize, x)


def test_a_scaled_product_of_large_integers_is_exact(route):
    a = torch.tensor([[2**60 + 1, 3], [5, 7]])
    check(route, lambda a, b: torch.addmm(a, a, b, beta=-1, alpha=3), a, torch.eye(2).long())


def test_an_infinity_stays_near_its_place_in_resampling(route, device):
    def resample(x, grid):
        paddings = ("zeros", "border", "reflection")
        return [
            F.interpolate(x, (7, 9), mode="bilinear"),
            *(F.grid_sample(x, grid, "bilinear", padding, False) for padding in paddings),
            F.grid_sample(x, grid, "nearest", "zeros", True),
        ]

    x, grid = torch.randn(1, 2, 4, 5, device=device), torch.randn(1, 6, 6, 2, device=device)
    x[0, 0, 0, 0], grid[0, 1, 1, 0] = math.inf, math.nan
    check(route, resample, x, grid)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_numbers_that_half_precision_cannot_hold(route, dtype, device):
    def mix(x, count, tiny):
        return [
            *(x % 0.1, x.fmod(0.1), x - 0.1, x + 70000, 70000 - x, x.abs() ** 1.1),
            *(x * 1e-8, x / 1e5, x / count, count * x, x * tiny, x < 0.1, x.add(x, alpha=-0.9999)),
        ]

    x = torch.tensor([0.1, 1, 7, 50, 300, 30000, -60000]).to(device, dtype)
    count, tiny = torch.tensor(100_000, device=device), torch.tensor(1e-8, device=device)
    check(route, mix, x, count, tiny, atol=0, rtol=torch.finfo(dtype).eps)


@pytest.mark.filterwarnings("ignore::braid.FallbackWarning")
def test_a_fill_that_overflows_is_refused_as_in_pytorch(route):
    x = torch.ones(3).half()
    with pytest.raises(RuntimeError, match="overflow"):
        compiled(route, lambda x: x.masked_fill(x > 0, -1e9), x)(x)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_attention_neither_hides_nor_spreads_nan(route, dtype, device):
    def attend(q, k, v, bad_q, bad_k, mask):
        attention = F.scaled_dot_product_attention
        return [
            *(attention(bad_q, k, v, mask), attention(bad_q[0], k[0], v[0], mask)),
            *(attention(q, bad_k, v, is_causal=True), attention(q, bad_k, v, mask)),
        ]

    q, k, v = torch.randn(3, 1, 2, 8, 16).to(dtype)
    bad_q, bad_k, mask = q.clone(), k.clone(), torch.ones(8, 8).bool().tril()
    bad_q[0, 0, 1], bad_k[0, 1, 5], mask[2] = math.nan, math.nan, False
    inputs = q, k, v, bad_q, bad_k, mask
    # With cuDNN's attention, PyTorch masks by a finite number, and so has no row of zeros.
    with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]):
        fast = compiled(route, attend, *inputs, device=device)
        results = [y.cpu() for y in fast(*(x.to(device) for x in inputs))]
    tolerance = 1e-5 if dtype == torch.float32 else 5e-3
    assert_close(results, attend(*inputs), equal_nan=True, atol=tolerance, rtol=tolerance)


def test_a_pool_names_the_last_nan_of_a_window(route, device):
    x = torch.randn(1, 2, 5, 6, device=device)
    check(route, lambda x: F.max_pool2d(x.log(), 3, 2, 1, return_indices=True), x)


INDEXED = {
    "cross_entropy": lambda x, i: F.cross_entropy(x, i),
    "nll_loss": lambda x, i: F.nll_loss(x[..., None, None], i[:, None, None], x[0], ignore_index=1),
    "one_hot": lambda x, i: F.one_hot(i, 3) * x,
    "embedding": lambda x, i: F.embedding(i, x),
    "index_select": lambda x, i: x.index_select(1, i),
    "gather": lambda x, i: x.gather(1, i[:, None]),
    "scatter": lambda x, i: x.scatter(1, i[:, None], 2.0),
    "scatter_add": lambda x, i: x.scatter_add(0, i[:, None].expand(3, 3), x),
}


@pytest.mark.parametrize("name", INDEXED)
def test_an_index_out_of_range_fails_the_run(route, name, device):
    function, x, good = INDEXED[name], torch.rand(3, 3), torch.tensor([0, 2, 1])
    fast = compiled(route, function, x, good, device=device)
    for bad in (-1, 3):
        assert_close(fast(x.to(device), good.to(device)).cpu(), function(x, good))
        with pytest.raises(braid.RunError, match=f"index {bad} is out of range"):
            run_to_the_end(fast, (x, torch.tensor([0, bad, 1])), device)


def test_negative_indices_that_pytorch_takes(route, device):
    def pick(x, i, targets):
        return x[i], x[:, i], x.take(i), F.cross_entropy(x, targets)

    inputs = torch.rand(3, 3), torch.tensor([-1, -3]), torch.tensor([2, -100, 0])
    check(route, pick, *(x.to(device) for x in inputs))


@pytest.mark.parametrize(
    "function",
    [torch.floor_divide, torch.remainder, torch.fmod, lambda a, b: a.div(b, rounding_mode="trunc")],
    ids=["floor", "remainder", "fmod", "trunc"],
)
def test_an_integer_division_by_zero_fails_the_run(route, function, device):
    a, b = torch.tensor([[6, -7], [8, 9]]), torch.tensor([4, -2])
    fast = compiled(route, function, a, b, device=device)
    assert_close(fast(a.to(device), b.to(device)).cpu(), function(a, b))
    with pytest.raises(braid.RunError, match="division by zero"):
        run_to_the_end(fast, (a, torch.tensor([4, 0])), device)


def test_a_constant_divisor_of_zero_is_refused(route, device):
    a = torch.tensor([6, 7], device=device)
    with pytest.raises(braid.InputError, match="division by zero"):
        compiled(route, lambda a: a % 0, a, device=device)(a)


def test_a_probability_over_one_fails_the_run(route, device):
    p, target = torch.tensor([0.0, 0.3, 1.0]), torch.tensor([1.0, 0.5, 1.0])
    fast = compiled(route, F.binary_cross_entropy, p, target, device=device)
    assert_close(fast(p.to(device), target.to(device)).cpu(), F.binary_cross_entropy(p, target))
    with pytest.raises(braid.RunError, match="between 0 and 1"):
        run_to_the_end(fast, (p * 2, target), device)


@pytest.mark.filterwarnings("ignore::braid.FallbackWarning")
@pytest.mark.parametrize("function", [F.linear, lambda x, w: F.layer_norm(x, [3], w[0])])
def test_weights_of_another_type_are_refused(route, function):
    x, weights = torch.ones(3, 3), torch.ones(3, 3).half()
    with pytest.raises(RuntimeError, match="dtype"):
        compiled(route, function, x, weights)(x, weights)


@pytest.mark.filterwarnings("ignore::braid.FallbackWarning")
def test_a_singular_matrix_has_no_inverse(route, device):
    x = torch.eye(2, device=device)
    fast = compiled(route, lambda x: torch.linalg.inv(x) + 1, x, device=device)
    assert_close(fast(x), x + 1)
    with pytest.raises(torch.linalg.LinAlgError, match="singular"):
        fast(x * 0)


@pytest.mark.filterwarnings("ignore::braid.FallbackWarning")
def test_a_fallback_keeps_pytorchs_errors(route):
    x, i = torch.ones(3), torch.tensor([0, -1, 0])
    fast = compiled(route, F.multilabel_margin_loss, x, i)
    with pytest.raises(RuntimeError, match="out of range"):
        fast(x, i + 3)


def fill_rows(x, i):
    y = x.clone()
    y[i > 0] = x[:2]
    return y


@pytest.mark.parametrize(
    ("function", "wrong"),
    [
        (lambda x, i: x.index_add(0, i, x), [0, -1, 2]),
        (lambda x, i: x.masked_scatter(i[:, None] > 0, x[:2]), [1, 1, 1]),
        (lambda x, i: x.repeat_interleave(i, 0, output_size=3), [0, 1, 1]),
        (lambda x, i: x.repeat_interleave(i, 0, output_size=3), [2, -1, 2]),
        (lambda x, i: F.embedding_bag(i, x, i), [0, 2, 1]),
        (lambda x, i: F.embedding_bag(i, x, i), [1, 1, 2]),
        (fill_rows, [0, 0, 1]),
        (fill_rows, [1, 1, 1]),
    ],
)
def test_counts_and_places_that_do_not_fit_fail_the_run(route, function, wrong):
    x, i = torch.randn(3, 2), torch.tensor([0, 1, 2])
    fast = compiled(route, function, x, i)
    assert_close(fast(x, i), function(x, i))
    with pytest.raises(braid.RunError):
        fast(x, torch.tensor(wrong))


@pytest.mark.filterwarnings("ignore::braid.FallbackWarning")
@pytest.mark.parametrize("function", [F.cross_entropy, torch.heaviside, torch.mv])
def test_mixed_types_that_a_kernel_refuses_are_refused(route, function):
    x, integers = torch.ones(2, 2), torch.tensor([0, 1], dtype=torch.int32)
    with pytest.raises(RuntimeError, match="type"):
        compiled(route, function, x, integers)(x, integers)


def test_xlogy_rounds_a_number_to_half_precision(route):
    def function(x):
        return torch.xlogy(x, 1e5), torch.xlogy(1e5, x), torch.special.xlog1py(x, 1e5)

    check(route, function, torch.tensor([0, 0.1, 1, math.nan]).half())


def test_an_integer_beyond_int64_scales_a_float(route):
    check(route, lambda x: x * 2**63, torch.ones(2))


@pytest.mark.parametrize("stride", [1, 2])
def test_a_transposed_convolution_does_not_spread_an_infinite_weight(route, stride):
    weight = torch.ones(1, 1, 3)
    weight[0, 0, 0] = torch.inf
    module = Net(
        lambda self, x: torch.conv_transpose1d(x, self.weight * 2, stride=stride) + 1,
        weight=torch.nn.Buffer(weight),
    )
    with falls_back("not finite"):
        check_calls(module, torch.ones(1, 1, 4), route=route, calls=1)
