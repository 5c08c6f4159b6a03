"""ResNet-50 and BERT, in floats or with the pairs of QuantizeLinear and DequantizeLinear that ONNX
Runtime's static quantiser writes. PyTorch computes each value as its node is written, which gives
the ranges to quantise to, and the expected result."""

import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from architectures import TOKENS, relative_error
from cases import Record
from onnx_writer import Writer
from timing import set_precision, time_calls
from torch import Tensor
from torch.nn import functional

import braid

WIDTH, HEADS, LAYERS, WORDS = 768, 12, 12, 1024


class Value(NamedTuple):
    name: str
    array: Tensor


class Network(Writer):
    def __init__(self, folder: Path, is_quantised: bool) -> None:
        super().__init__(folder)
        self.is_quantised = is_quantised
        self.scales: dict[str, Tensor] = {}

    def rounded(self, x: Value, rectify: bool = False) -> Value:
        """To int8, over its own range. A relu is then no more than a range that starts at zero."""
        array = x.array.relu() if rectify else x.array
        if not self.is_quantised:
            return Value(self.node("Relu", x.name), array) if rectify else x
        low, high = array.min().clamp(max=0), array.max().clamp(min=0)
        scale = (high - low) / 255
        zero = (-128 - low / scale).round()
        numbers = self.constant(scale), self.constant(zero.to(torch.int8))
        name = self.node(
            "DequantizeLinear", self.node("QuantizeLinear", x.name, *numbers), *numbers
        )
        self.scales[name] = scale
        return Value(name, (((array / scale).round() + zero).clamp(-128, 127) - zero) * scale)

    def weights(self, array: Tensor, axis: int) -> Value:
        """Symmetric, with a scale for each output along `axis`."""
        if not self.is_quantised:
            return Value(self.constant(array), array)
        others = [i for i in range(array.dim()) if i != axis]
        scale = array.abs().amax(others, keepdim=True) / 127
        codes = (array / scale).round()
        zeros = torch.zeros_like(scale.flatten(), dtype=torch.int8)
        name = self.node(
            "DequantizeLinear", codes.to(torch.int8), scale.flatten(), zeros, axis=axis
        )
        self.scales[name] = scale.flatten()
        return Value(name, codes * scale)

    def bias(self, x: Value, weights: Value) -> Value:
        array = torch.randn(len(weights.array)) / 10
        if not self.is_quantised:
            return Value(self.constant(array), array)
        scale = self.scales[x.name] * self.scales[weights.name]
        codes = (array / scale).round()
        return Value(self.node("DequantizeLinear", codes.int(), scale, axis=0), codes * scale)

    def conv(self, x: Value, filters: int, side: int, stride: int = 1, gain: float = 1.4) -> Value:
        drawn = torch.randn(filters, x.array.shape[1], side, side)
        weights = self.weights(drawn * gain / drawn[0].numel() ** 0.5, 0)
        bias, pad = self.bias(x, weights), side // 2
        name = self.node(
            "Conv", x.name, weights.name, bias.name, strides=[stride] * 2, pads=[pad] * 4
        )
        return Value(name, functional.conv2d(x.array, weights.array, bias.array, stride, pad))

    def linear(self, x: Value, columns: int, gain: float = 1) -> Value:
        depth = x.array.shape[-1]
        weights = self.weights(torch.randn(depth, columns) * gain / depth**0.5, 1)
        product = Value(self.node("MatMul", x.name, weights.name), x.array @ weights.array)
        bias = torch.randn(columns) / 10
        return self.add(self.rounded(product), Value(self.constant(bias), bias))

    def add(self, a: Value, b: Value) -> Value:
        return Value(self.node("Add", a.name, b.name), a.array + b.array)

    def layer_norm(self, x: Value) -> Value:
        scale, bias = 1 + torch.randn(WIDTH) / 10, torch.randn(WIDTH) / 10
        name = self.node("LayerNormalization", x.name, scale, bias)
        return Value(name, functional.layer_norm(x.array, [WIDTH], scale, bias))


def resnet50(net: Network, x: Value) -> Value:
    x = net.rounded(net.conv(net.rounded(x), 64, 7, 2), True)
    pooled = net.node("MaxPool", x.name, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    x = net.rounded(Value(pooled, functional.max_pool2d(x.array, 3, 2, 1)))
    for width, blocks in (64, 3), (128, 4), (256, 6), (512, 3):
        for block in range(blocks):
            stride = 2 if block == 0 and width > 64 else 1
            skip = x if block else net.rounded(net.conv(x, 4 * width, 1, stride, 1))
            x = net.rounded(net.conv(x, width, 1), True)
            x = net.rounded(net.conv(x, width, 3, stride), True)
            x = net.rounded(net.add(net.rounded(net.conv(x, 4 * width, 1, 1, 0.4)), skip), True)
    mean = net.node("Flatten", net.node("GlobalAveragePool", x.name))
    return net.linear(net.rounded(Value(mean, x.array.mean((2, 3)))), 1000)


def bert(net: Network, tokens: Value) -> Value:
    """Only the products with weights are quantised."""
    words, places = torch.randn(WORDS, WIDTH), torch.randn(TOKENS, WIDTH)
    x = Value(net.node("Gather", words, tokens.name), words[tokens.array])
    x = net.layer_norm(net.add(x, Value(net.constant(places), places)))
    for _ in range(LAYERS):
        x = net.rounded(x)
        parts = [net.linear(x, WIDTH) for _ in range(3)]
        name = net.node(
            "Attention", *(p.name for p in parts), q_num_heads=HEADS, kv_num_heads=HEADS
        )
        query, key, value = (p.array.unflatten(-1, (HEADS, -1)).transpose(1, 2) for p in parts)
        heads = functional.scaled_dot_product_attention(query, key, value)
        attended = net.rounded(Value(name, heads.transpose(1, 2).flatten(2)))
        x = net.rounded(net.layer_norm(net.add(net.linear(attended, WIDTH, 0.5), x)))
        hidden = net.linear(x, 4 * WIDTH)
        hidden = net.rounded(Value(net.node("Gelu", hidden.name), functional.gelu(hidden.array)))
        x = net.layer_norm(net.add(net.linear(hidden, WIDTH, 0.5), x))
    return x


def write(folder: Path, name: str, rows: int, is_quantised: bool) -> tuple[Network, Tensor, Value]:
    """The network, its input and its result."""
    torch.manual_seed(0)
    folder.mkdir()
    net = Network(folder, is_quantised)
    x = torch.randint(WORDS, (rows, TOKENS)) if name == "bert" else torch.randn(rows, 3, 224, 224)
    return net, x, (bert if name == "bert" else resnet50)(net, Value("x", x))


def prepare(
    name: str, is_quantised: bool, batches: Sequence[int], settings: Record, runs: int
) -> Callable[[], Record]:
    set_precision("float32")
    device = settings["device"]
    scratch = tempfile.TemporaryDirectory()
    with torch.device(device):
        net, x, exact = write(Path(scratch.name, "float"), name, max(batches), False)
        expected = exact
        if is_quantised:
            net, x, expected = write(Path(scratch.name, "int8"), name, max(batches), True)
    models = {}
    for batch in batches:
        path = net.save(f"batch{batch}", {"x": x[:batch]}, [expected.name])
        models[batch] = braid.compile(path, precision="float16", **settings)
        models[batch](x[:batch])

    def measure_batch(batch: int) -> Record:
        rows, floats = x[:batch], exact.array[:batch].cpu()
        record, result = time_calls(lambda: models[batch](rows), device, runs)
        error = relative_error(result, floats)
        # One rounding flips others, so two quantised runs differ about as each does from floats.
        allowed = 1.5 * relative_error(expected.array[:batch], floats) if is_quantised else 1e-2
        record |= {"error": error, "allowed": allowed, "plan": models[batch].explain()}
        if not error <= allowed:
            record["failure"] = f"the error is {error:.1e}, over {allowed:.1e}"
        return record

    def measure() -> Record:
        with scratch:
            return {str(batch): measure_batch(batch) for batch in batches}

    return measure
