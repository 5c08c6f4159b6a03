"""Each rule against PyTorch itself. A fallback is an error here."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from braid._torch.translation import RULES


def arithmetic(x, y, i):
    unary = "abs neg exp erf relu sigmoid sin cos atan sinh cosh tanh asinh sign isnan isinf"
    small, positive = x.clamp(-0.9, 0.9), x.abs() + 1
    return [
        *(getattr(torch, name)(x) for name in f"{unary} floor ceil round trunc".split()),
        *(f(z * 1e-9) * 1e9 for f in (torch.expm1, torch.log1p) for z in [x.float()]),
        *(
            f(small)
            for f in (torch.expm1, torch.log1p, torch.tan, torch.asin, torch.acos, torch.atanh)
        ),
        *(f(positive) for f in (torch.log, torch.sqrt, torch.rsqrt, torch.reciprocal, torch.acosh)),
        *(
            x + y,
            x - y,
            x * y,
            x / positive,
            2 - x,
            3 / positive,
            x.add(y, alpha=2),
            x.sub(1, alpha=3),
        ),
        *(x**2, x**3, positive**0.5, positive**-1.5, 2**x, positive**y, x % 2, x.fmod(2)),
        *(torch.maximum(x, y), torch.minimum(x, y), x.clamp(max=y), x.clamp(min=0), x * i),
        *(x == y, x != 0, x < y, x <= 0.5, x > y, x >= i, torch.where(x > 0, x, 0.0)),
        *(x.masked_fill(y > 0, -torch.inf), x.to(torch.int32), x.bool(), x.double() + y),
    ]


def special(x, y, i):
    small, positive, wide = x.clamp(-0.9, 0.9), x.abs() + 1, x.float()
    gaps = x.masked_fill(y > 0.5, torch.nan)
    return [
        *(f(positive) for f in (torch.log2, torch.log10, torch.lgamma, torch.digamma)),
        *(x.exp2(), x.erfc(), small.erfinv(), (small / 3 - 1.5).digamma(), x.polygamma(0).isnan()),
        *(x.atan2(y), x.hypot(y), x.copysign(y), x.copysign(-0.0), (x * 0).signbit(), x.angle()),
        *(gaps.fmax(y), y.fmin(gaps), x.ldexp(i), *x.frexp(), i << 2, (i - 2) >> i, 1 << i),
        *(wide.round(decimals=1), (wide * 99).round(decimals=-1), wide // 0.3),
        *(wide.div(y, rounding_mode=mode) for mode in ("floor", "trunc")),
    ]


def ordering(x, y, i):
    gaps, edges = x.masked_fill(y > 1, torch.nan), y[0, 0, 0].sort().values
    return [
        *(*gaps.sort(dim=1, stable=True), *x.round().sort(descending=True, stable=True)),
        *(x.kthvalue(2, 2).values, x.median(), *gaps.median(-1), gaps.nanmedian(2).values),
        *(*gaps.cummax(2), *x.round().cummin(-1), x.cumprod(3), i.cumprod(0), x.logcumsumexp(1)),
        *(torch.bucketize(gaps, edges), torch.searchsorted(y.sort().values, y, right=True)),
        torch.repeat_interleave(x, i, 3, output_size=7),
    ]


def scattering(x, y, i):
    places, unique = i.expand(2, 4, 3, 6), torch.tensor([4, 0, 2], device=x.device)
    picked = x.clone()
    picked[0, 0, 0, i > 0] = y[0, 0, 0, :4]
    bags = i, y[0, 0], torch.tensor([0, 2, 2], device=x.device)
    return [
        *(
            x.scatter_reduce(2, places, y, how, include_self=has_self)
            for how in ("sum", "prod", "mean", "amax", "amin")
            for has_self in (True, False)
        ),
        *(
            x.index_add(3, i, y, alpha=2),
            x.index_fill(2, unique - 1, 3),
            x.put(unique, y[0, 0, 0, :3]),
        ),
        *(x.masked_scatter(x > 0, y), picked, x.diagonal_scatter(y[..., 0, :4], 2, 2, 3)),
        *(
            x.slice_scatter(y[..., :2], 3, 1, None, 3),
            F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2),
        ),
        F.fold(x.flatten(2)[..., :12], (5, 4), 2),
        F.grid_sample(x[None].float(), y.view(1, 4, 5, 4, 3).float(), align_corners=False),
        *(F.embedding_bag(*bags, mode="sum"), F.embedding_bag(*bags, padding_idx=1)),
    ]


def distances(x, y, i):
    a, b = x[0, 0].float(), y[0].float()
    return [
        *(torch.cdist(a, b, p) for p in (0, 1, 2, 3, torch.inf)),
        *(F.pdist(a), torch.dist(a, b), F.multi_margin_loss(a, i[:5], 2, weight=b[0, 0])),
        *(F.bilinear(a, b[0, :, :5], b.mT), torch.addmv(b[0, :, 0], a, a[0], beta=2)),
        torch.addbmm(a[:, :5], b, b.mT, alpha=0.5),
        *(*F.adaptive_max_pool2d(x, (3, 4), True), F.adaptive_max_pool3d(x, 1)),
        *(F.adaptive_avg_pool3d(b[None], (3, 2, 4)), F.avg_pool2d(x, 2, divisor_override=3)),
    ]


def integers(x, y, i):
    b, j = i > 0, i - 2
    return [
        *(j // 2, j // -2, j.div(2, rounding_mode="trunc"), j % 3, j.fmod(3), j / 2, j**2, j * 0.5),
        *(i & j, i | 4, i ^ j, ~i, ~b, b & (j < 0), b + b, b * b, j.floor(), j.sign(), j.sqrt()),
        *(i.logical_and(x), i.logical_or(j), i.logical_xor(j), i.logical_not(), i + (2**60 + 1)),
        *(b.sum(), b.cumsum(0), b.any(), j.all(0), j.int().sum(), i.to(torch.uint8) - 3, j < 0.5),
        *(
            f(u, *axes)
            for u in [(i * 50).to(torch.uint8), (i + 2).to(torch.uint8)]
            for f in (torch.any, torch.all)
            for axes in ((), (0,), ((-1,),))
        ),
    ]


def activations(x, y, i):
    plain = F.gelu, F.silu, F.elu, F.selu, F.relu6, F.hardswish, F.hardsigmoid, F.mish, F.logsigmoid
    return [
        *(f(x) for f in plain),
        *(F.gelu(x, approximate="tanh"), F.leaky_relu(x, 0.2), F.softplus(x, 2, 1), F.celu(x, 2)),
        *(torch.ops.aten.elu(x / 2, 0.5, 2, input_scale) for input_scale in (0.7, -0.7)),
        *(F.glu(x), F.prelu(x, y[0, :, 0, 0]), x.softmax(1), x.log_softmax(-1), F.normalize(x)),
    ]


def movement(x, y, i):
    z = x.clone()
    z[:, 1:3], z[0] = y[:, :2], 7
    results = [
        *(x.permute(3, 0, 2, 1).reshape(6, -1), x[1, ::2, -4:, None], x.flip(1, -1), z),
        *(
            x[:1].expand(3, -1, -1, -1).squeeze(),
            *x.chunk(3, 2),
            *x.unbind(),
            x.repeat(2, 1, 1, 2, 1),
        ),
        *(x.unfold(2, 3, 2), x.diagonal(1, 1, -1), x.diagonal(-1, 1, 2), x.roll(2, 2), x.tril(1)),
        *(torch.cat([x, y[:, :0], y], 1), torch.stack([x, y], -1), F.pixel_shuffle(x, 2)),
        *(F.pad(x, (1, 2, -1, 3), value=0.5), F.pad(x, (2, 1, 1, 0), "reflect")),
        *(F.pad(x, (2, 1, 1, 0), "replicate"), (x + 1).as_strided((3, 4), (5, 2))),
        *(torch.full_like(x, 2), x.new_ones(3), torch.arange(1, 9, 2, device=x.device)),
        *(torch.cat([x, torch.cat([y, -x], axis)], -2) for axis in (2, -2)),
        torch.cat([torch.cat([x, y]), torch.cat([y, x])], 1),
        x + torch.tensor([1.0, 2, 3, 4, 5, 6], device=x.device),
    ]
    return [result * 2 for result in results]


def indexing(x, y, i):
    places = i.expand(2, 4, 3, 6)
    unique = torch.arange(3, device=x.device).flip(0)[:, None].expand(2, 4, 3, 6)
    return [
        *(F.embedding(i, x[0, 0]), x.index_select(2, i), x.gather(2, places[:1, :2])),
        *(x[:, i], x[:, i, i - 1], x[:, i[:, None], :, i], x[i % 2, :, i], x[..., i[:, None], i]),
        *(x.scatter(2, unique, y), x.scatter(2, unique, 1.5), x.scatter_add(2, unique, y)),
        *(x.scatter(2, unique[:1, :3], y), (x > 0).scatter_add(2, places, y > 0)),
        *(F.interpolate(x, size=size) for size in ((10, 3), (10, 7), (5, 2))),
        *(F.interpolate(x, scale_factor=2), F.interpolate(x, size=(7, 4))),
        *(F.interpolate(x, size=(8, 9), mode="bilinear"), F.interpolate(x[0], scale_factor=3)),
    ]


def placing(x, y, i):
    def put(index, values):
        z = x.clone()
        z[index] = values
        return z

    every, some = slice(None), torch.tensor([3, -4, 0], device=x.device)
    pair, apart = (some[:, None], some[:2]), (some % 2, every, some)
    return [
        *(
            put((every, every, some), y[:, :, :3]),
            put((every, some), 2),
            put(some[2:], y[None, :1]),
        ),
        *(put((every, every, *pair), y[..., :3, :2]), put(apart, y[apart]), put(some[:0], 1)),
        *(put((every, some[:1]), y[0, 0]), put(x > 0, 3), put((every, y[0, :, :, 0] > 0), -1)),
        x.index_put((i % 2, i), y[0, 0], accumulate=True),
        *(x.index_copy(-2, some.abs(), y[:, :, :3]), x.index_copy(1, i[0], y[:, :1])),
        torch.ops.aten._fused_rms_norm(x, [6], y[0, 0, 0], None)[0],
    ]


def reductions(x, y, i):
    distinct = torch.arange(6, device=x.device).to(x.dtype) * y[0, 0, :, :1]
    return [
        *(x.sum(), x.sum((1, -1), True), x.mean(), x.mean(1), x.prod(1), x.amax((0, 2)), x.amin(1)),
        *(x.max(), x.min(), *distinct.max(1), *distinct.min(-1, True), x.argmax(), x.argmin(2)),
        *(x.var(1), x.std((2, 3), correction=0), *torch.var_mean(x, 1), x.norm(dim=1), x.cumsum(2)),
        *(*distinct.topk(2), *distinct.topk(3, largest=False), x.logsumexp(1)),
    ]


def layers(x, y, i):
    w, c, row = y[:, :2, :3, :3].repeat(2, 1, 1, 1) / 4, y[0, :, 0, 0], y[0, 0, 0]
    return [
        *(
            x @ y.mT,
            F.linear(x, y[0, 0], y[0, 0, :, 0]),
            x @ row,
            torch.einsum("abcd,abed->ace", x, y),
        ),
        torch.addmm(row[:5], x[0, 0], y[0, 0].T, beta=2, alpha=0.5),
        torch.baddbmm(row[:5], x[0], y[0].mT),
        *(F.conv2d(x, w, c, 2, 1, groups=2), F.conv2d(x, w, padding="same", dilation=2, groups=2)),
        *(F.conv1d(x[..., 0], w[..., 0], groups=2), F.conv3d(x[None], w[:, :, None])),
        *(
            F.conv_transpose2d(x, w, c, 2, 1, 1, groups=2),
            F.conv_transpose2d(x, w, None, 3, (3, 0)),
        ),
        *(F.max_pool2d(x, 3, 2, 1, ceil_mode=True), *F.max_pool2d(x[0], 2, return_indices=True)),
        *(F.max_pool1d(x[0], 2), F.avg_pool2d(x, 3, 2, 1), F.avg_pool2d(x, 2, 2, 1, True, False)),
        *(F.adaptive_avg_pool2d(x, size) for size in (1, (5, 3), (3, 4))),
        F.adaptive_avg_pool2d(x.contiguous(memory_format=torch.channels_last), 1),
        *(F.layer_norm(x, [5, 6]), F.layer_norm(x, [6], row, row), F.layer_norm(x, [6], None, row)),
        *(F.rms_norm(x, [6], row), F.group_norm(x, 2, c, c), F.instance_norm(x, weight=c, bias=c)),
        *(F.batch_norm(x, c, c.abs() + 1, c, c), F.batch_norm(x, c, c.abs() + 1)),
    ]


def attention(x, y, i):
    attend = F.scaled_dot_product_attention
    q, k = F.pad(x, (0, 2)), F.pad(y, (0, 2))
    return [
        *(attend(q, k, k), attend(q, k, k, is_causal=True, scale=0.3), attend(q[0], k[0], k[0])),
        *(attend(q, k, k, x[0, 0, :, :5]), attend(q, k, k, (i[:5] > 1).expand(5, 5).contiguous())),
        attend(q, k[:, :2], k[:, :2], is_causal=True, enable_gqa=True),
        attend(q[:, :, :3], k, k, is_causal=True),
    ]


GROUPS = (
    *(arithmetic, integers, activations, movement, indexing),
    *(special, ordering, scattering, distances, placing, reductions, layers, attention),
)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
@pytest.mark.parametrize("group", GROUPS)
def test_agrees_with_pytorch(group, dtype, device):
    torch.manual_seed(0)
    torch.compiler.reset()
    inputs = [*torch.randn(2, 2, 4, 5, 6).to(dtype), torch.tensor([3, 0, 1, 1, 2, 0])]
    expected = group(*inputs)
    fast = torch.compile(group, backend="braid", fullgraph=True)
    results = fast(*(x.clone().to(device) for x in inputs))
    # The reference rounds after each step, and a fused kernel only at its end.
    tolerance = 2e-5 if dtype == torch.float32 else 1e-2
    assert_close(
        [y.cpu() for y in results], expected, atol=tolerance, rtol=tolerance, equal_nan=True
    )


def test_every_rule_names_an_operator():
    for name in RULES:
        namespace, packet, overload = name.split(".")
        assert overload in getattr(getattr(torch.ops, namespace), packet).overloads()
