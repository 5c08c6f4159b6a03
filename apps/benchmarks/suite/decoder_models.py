"""A decoder as fast PyTorch code writes it: the cache is a buffer of fixed size, the position is a
tensor, and one product gives the queries, keys and values, as one does both halves of the gate."""

import contextlib
from collections.abc import Callable

import torch
from decoder_cases import SHAPES, Shape, Step
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention, silu

DTYPE = torch.bfloat16
Linear = Callable[[int, int], nn.Module]


def dense(inputs: int, outputs: int) -> nn.Linear:
    return nn.Linear(inputs, outputs, bias=False, dtype=DTYPE)


def norm(shape: Shape) -> nn.RMSNorm:
    return nn.RMSNorm(shape.width, eps=1e-5, dtype=DTYPE)


def rotated(heads: Tensor, cosines: Tensor, sines: Tensor) -> Tensor:
    first, second = heads.chunk(2, dim=-1)
    return heads * cosines + torch.cat([-second, first], dim=-1) * sines


class Layer(nn.Module):
    def __init__(self, shape: Shape, step: Step, linear: Linear) -> None:
        super().__init__()
        self.head_size = shape.head_size
        self.head_counts = [shape.query_heads, shape.key_heads, shape.key_heads]
        self.attention_norm, self.gate_norm = norm(shape), norm(shape)
        self.to_heads = linear(shape.width, sum(self.head_counts) * shape.head_size)
        self.from_heads = linear(shape.width, shape.width)
        self.to_hidden = linear(shape.width, 2 * shape.hidden)
        self.from_hidden = linear(shape.hidden, shape.width)
        cache = step.batch, shape.key_heads, step.capacity, shape.head_size
        self.keys = nn.Buffer(torch.randn(cache, dtype=DTYPE))
        self.values = nn.Buffer(torch.randn(cache, dtype=DTYPE))

    def forward(self, x: Tensor, positions: Tensor, mask: Tensor, *rotation: Tensor) -> Tensor:
        heads = self.to_heads(self.attention_norm(x)).unflatten(-1, (-1, self.head_size))
        queries, keys, values = heads.transpose(1, 2).split(self.head_counts, dim=1)
        self.keys[:, :, positions] = rotated(keys, *rotation)
        self.values[:, :, positions] = values
        attended = scaled_dot_product_attention(
            rotated(queries, *rotation), self.keys, self.values, mask, enable_gqa=True
        )
        x = x + self.from_heads(attended.transpose(1, 2).flatten(2))
        gate, hidden = self.to_hidden(self.gate_norm(x)).chunk(2, dim=-1)
        return x + self.from_hidden(silu(gate) * hidden)


class Decoder(nn.Module):
    """It stores `tokens[batch, n]` at `positions[n]` of its cache, and gives their logits."""

    def __init__(self, step: Step, linear: Linear = dense) -> None:
        super().__init__()
        shape = SHAPES[step.model]
        self.embedding = nn.Embedding(shape.vocabulary, shape.width, dtype=DTYPE)
        self.layers = nn.ModuleList(Layer(shape, step, linear) for _ in range(shape.layers))
        self.last_norm, self.to_logits = norm(shape), linear(shape.width, shape.vocabulary)
        self.slots = nn.Buffer(torch.arange(step.capacity))
        rates = 10_000 ** -(torch.arange(0, shape.head_size, 2) / shape.head_size)
        angles = (self.slots[:, None] * rates).tile(2)
        self.cosines = nn.Buffer(angles.cos().to(DTYPE))
        self.sines = nn.Buffer(angles.sin().to(DTYPE))

    def forward(self, tokens: Tensor, positions: Tensor) -> Tensor:
        x, mask = self.embedding(tokens), self.slots <= positions[:, None]
        for layer in self.layers:
            x = layer(x, positions, mask, self.cosines[positions], self.sines[positions])
        return self.to_logits(self.last_norm(x))

    def caches(self) -> list[Tensor]:
        return [cache for layer in self.layers for cache in (layer.keys, layer.values)]


def build(step: Step, device: str) -> tuple[Decoder, Tensor, Tensor]:
    """The seeded module, the tokens and their positions."""
    torch.manual_seed(0)
    with torch.device(device):
        model = Decoder(step).eval().requires_grad_(False)
        tokens = torch.randint(SHAPES[step.model].vocabulary, (step.batch, step.tokens))
        return model, tokens, step.context + torch.arange(step.tokens)


def logits_in_float32(model: Decoder, tokens: Tensor, positions: Tensor) -> Tensor:
    """Only one layer at a time is widened, so that the largest model fits."""

    def widen(part: nn.Module, *_: object) -> None:
        part.float()

    def narrow(part: nn.Module, *_: object) -> None:
        part.to(DTYPE)

    with contextlib.ExitStack() as hooks:
        for part in (model.embedding, *model.layers, model.last_norm, model.to_logits):
            hooks.enter_context(part.register_forward_pre_hook(widen))
            hooks.enter_context(part.register_forward_hook(narrow))
        return model(tokens, positions)


def bytes_read(model: Decoder, step: Step) -> float:
    """The least that the step could read: the products' weights, and the filled rows."""
    weights = sum(x.nbytes for x in model.parameters() if x is not model.embedding.weight)
    return float(weights + sum(x.nbytes for x in model.caches()) * step.context / step.capacity)
