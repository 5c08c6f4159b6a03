"""A decoder with 4-bit weights in blocks of 32: decoder_models' module, and the same as a file."""

import re
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import decoder_models
import torch
from architectures import relative_error
from cases import Record
from decoder_cases import SHAPES, Shape, Step
from decoder_models import DTYPE, Decoder, Layer
from onnx_writer import Writer
from timing import set_precision, time_calls
from torch import Tensor, nn

import braid

BLOCK, CONTEXT = 32, 256
WORDS = 100  # A token reads one row of the embedding, so the file has only those that are used.


class Pool:
    """Seeded codes and scales. Each matrix starts at a place of its own in them, so that all differ
    and the file stays small."""

    def __init__(self, writer: Writer, shape: Shape) -> None:
        blocks = max(shape.vocabulary, 4 * shape.hidden) * shape.width // BLOCK
        self.starts: Iterator[int] = iter(range(0, 2**16, 64))
        self.codes = torch.randint(256, (blocks + 2**16, BLOCK // 2), dtype=torch.uint8)
        self.scales = (torch.randn(blocks + 2**16) / (8 * shape.width**0.5)).to(DTYPE)
        self.writer, self.offsets = writer, (writer.store(self.codes), writer.store(self.scales))


class Packed(nn.Module):
    """A linear layer that unpacks its weights for each call."""

    def __init__(self, pool: Pool, inputs: int, outputs: int) -> None:
        super().__init__()
        self.pool, self.start, self.inputs, self.outputs = pool, next(pool.starts), inputs, outputs

    def blocks(self, first: int, count: int) -> slice:
        start = self.start + first * self.inputs // BLOCK
        return slice(start, start + count * self.inputs // BLOCK)

    def forward(self, x: Tensor) -> Tensor:
        blocks = self.blocks(0, self.outputs)
        packed, scales = self.pool.codes[blocks], self.pool.scales[blocks, None]
        codes = torch.stack([packed & 15, packed >> 4], -1).flatten(1).to(x.dtype)
        return x @ codes.sub_(8).mul_(scales).view(self.outputs, self.inputs).T

    def write(self, x: str, counts: list[int]) -> list[str]:
        """A node for each part of the columns, as a real file has."""
        pool, results = self.pool, []
        for i, count in enumerate(counts):
            blocks = self.blocks(sum(counts[:i]), count)
            parts = (
                pool.codes[blocks].view(count, -1, BLOCK // 2),
                pool.scales[blocks].view(count, -1),
            )
            names = [
                pool.writer.constant(part, offset + blocks.start * part[0, 0].nbytes)
                for part, offset in zip(parts, pool.offsets, strict=True)
            ]
            results.append(
                pool.writer.node(
                    "com.microsoft.MatMulNBits",
                    x,
                    *names,
                    K=self.inputs,
                    N=count,
                    bits=4,
                    block_size=BLOCK,
                )
            )
        return results


def write_layer(out: Writer, layer: Layer, number: int, x: str, mask: str, turns: list[str]) -> str:
    widths = [count * layer.head_size for count in layer.head_counts]
    normed = out.node("RMSNormalization", x, layer.attention_norm.weight)
    by_head = torch.tensor([1, -1, 1, layer.head_size])
    query, key, value = (
        out.node("Reshape", y, by_head) for y in layer.to_heads.write(normed, widths)
    )
    query, key = (out.node("RotaryEmbedding", heads, *turns) for heads in (query, key))
    caches = [
        out.node("TensorScatter", f"past.{name}", row, "position", output=f"present.{name}")
        for name, row in ((f"{number}.key", key), (f"{number}.value", value))
    ]
    grouped = torch.tensor([1, layer.head_counts[1], -1, layer.head_size])
    keys = out.node("Transpose", caches[0], perm=[0, 1, 3, 2])
    scores = out.node("MatMul", out.node("Reshape", query, grouped), keys)
    scores = out.node("Mul", scores, torch.tensor(layer.head_size**-0.5, dtype=DTYPE))
    attended = out.node("MatMul", out.node("Softmax", out.node("Add", scores, mask)), caches[1])
    attended = out.node("Reshape", attended, torch.tensor([1, 1, -1]))
    x = out.node("Add", x, *layer.from_heads.write(attended, widths[:1]))
    normed = out.node("RMSNormalization", x, layer.gate_norm.weight)
    gate, hidden = layer.to_hidden.write(normed, [layer.from_hidden.inputs] * 2)
    hidden = out.node("Mul", out.node("Mul", gate, out.node("Sigmoid", gate)), hidden)
    return out.node("Add", x, *layer.from_hidden.write(hidden, widths[:1]))


def write(out: Writer, model: Decoder) -> Path:
    x = out.node("Gather", model.embedding.weight[:WORDS], "token")
    mask = out.node("LessOrEqual", model.slots[None], "position")
    mask = out.node("Where", mask, *torch.tensor([0, -torch.inf], dtype=DTYPE))
    tables = model.cosines.chunk(2, -1)[0], model.sines.chunk(2, -1)[0]
    place = out.node("Reshape", "position", torch.tensor([1, 1]))
    turns = [out.node("Gather", table, place) for table in tables]
    caches: dict[str, Tensor] = {}
    for number, layer in enumerate(model.layers):
        x = write_layer(out, layer, number, x, mask, turns)
        caches |= {f"past.{number}.key": layer.keys, f"past.{number}.value": layer.values}
    x = out.node("RMSNormalization", x, model.last_norm.weight)
    logits = model.to_logits.write(x, [model.to_logits.outputs])
    inputs = {"token": model.slots[None, :1], "position": model.slots[:1]} | caches
    return out.save("model", inputs, [*logits, *(x.replace("past", "present") for x in caches)])


def bytes_of_weights(plan: str) -> float:
    found = re.search(r"([\d.]+) (K|M|G)iB weights", plan)
    assert found
    return float(found[1]) * 2.0 ** {"K": 10, "M": 20, "G": 30}[found[2]]


def prepare(name: str, settings: Record, runs: int) -> Callable[[], Record]:
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    set_precision("float32")
    device = settings["device"]
    scratch = tempfile.TemporaryDirectory()
    out = Writer(Path(scratch.name))
    with torch.device(device):
        pool = Pool(out, SHAPES[name])
        model = Decoder(Step(name, 1, 0, CONTEXT), lambda *sizes: Packed(pool, *sizes))
        tokens, positions = torch.randint(WORDS, (1, CONTEXT)), torch.arange(CONTEXT)
    compiled = braid.compile(write(out, model), state={"past.*": "present.*"}, **settings)
    exact = decoder_models.logits_in_float32(model, tokens, positions).cpu()
    allowed = 2 * relative_error(model(tokens, positions), exact)
    steps = [(tokens[:, i, None].clone(), positions[i, None].clone()) for i in range(CONTEXT)]
    error = relative_error(torch.cat([compiled(*step) for step in steps], 1), exact)

    def measure() -> Record:
        with scratch:
            record, plan = (
                time_calls(lambda: compiled(*steps[-1]), device, runs)[0],
                compiled.explain(),
            )
        record |= {"error": error, "allowed": allowed, "plan": plan}
        record["weights_over_file"] = bytes_of_weights(plan) / out.weight_bytes()
        if not error <= allowed:
            record["failure"] = f"the error is {error:.1e}, over {allowed:.1e}"
        return record

    return measure
