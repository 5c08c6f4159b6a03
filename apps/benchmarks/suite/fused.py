"""Times a fused file against the plain export. The exit status is 1 if their results differ.

The model is BERT with seeded weights, 128 tokens and a mask. The plain file has the operators of
PyTorch's export, and the fused one those that ONNX Runtime's transformer optimiser puts in their
place. Both are called from Python, in turn, for several rounds. A time is the median of the rounds'
medians, in microseconds, from the call until the device is idle.
"""

import argparse
import statistics
import sys
import tempfile
from functools import partial
from pathlib import Path

import torch
from cases import positive
from onnx import TensorProto
from onnx_writer import Writer
from timing import time_calls
from torch import Tensor

import braid

TOKENS, WIDTH, HEADS, WORDS, ROUNDS = 128, 768, 12, 1024, 5
LOWEST, EPSILON = torch.finfo(torch.float32).min, 1e-12
Pair = tuple[Tensor, Tensor]  # A weight and its bias.


def linear(inputs: int, outputs: int) -> Pair:
    return torch.randn(inputs, outputs) / inputs**0.5, torch.randn(outputs) / 10


def norm() -> Pair:
    return 1 + torch.randn(WIDTH) / 10, torch.randn(WIDTH) / 10


class Plain(Writer):
    def embed(self, words: Tensor, places: Tensor, affine: Pair) -> tuple[str, str]:
        """The first layer's input, and the mask in the form that attention takes."""
        x = self.node("Add", self.node("Gather", words, "tokens"), places)
        seen = self.node("Unsqueeze", "mask", torch.tensor([1, 2]))
        hidden = self.node("Sub", torch.tensor(1.0), self.node("Cast", seen, to=TensorProto.FLOAT))
        mask = self.node("Mul", hidden, torch.tensor(LOWEST))
        return self.node("LayerNormalization", x, *affine, epsilon=EPSILON), mask

    def project(self, x: str, weight: Tensor, bias: Tensor) -> str:
        return self.node("Add", self.node("MatMul", x, weight), bias)

    def attend(self, x: str, mask: str, weight: Tensor, bias: Tensor) -> str:
        by_head = torch.tensor([0, 0, HEADS, -1])
        query, key, value = (
            self.node("Transpose", self.node("Reshape", self.project(x, w, b), by_head), perm=order)
            for w, b, order in zip(
                weight.chunk(3, 1),
                bias.chunk(3),
                ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3]),
                strict=True,
            )
        )
        scores = self.node("MatMul", query, key)
        scores = self.node("Div", scores, torch.tensor((WIDTH / HEADS) ** 0.5))
        heads = self.node("MatMul", self.node("Softmax", self.node("Add", scores, mask)), value)
        heads = self.node("Transpose", heads, perm=[0, 2, 1, 3])
        return self.node("Reshape", heads, torch.tensor([0, 0, -1]))

    def widen(self, x: str, weight: Tensor, bias: Tensor) -> str:
        return self.node("Gelu", self.project(x, weight, bias))

    def close(self, x: str, skip: str, last: Pair, affine: Pair) -> str:
        total = self.node("Add", self.project(x, *last), skip)
        return self.node("LayerNormalization", total, *affine, epsilon=EPSILON)


class Fused(Writer):
    def embed(self, words: Tensor, places: Tensor, affine: Pair) -> tuple[str, str]:
        tokens, mask = (self.node("Cast", x, to=TensorProto.INT32) for x in ("tokens", "mask"))
        inputs = tokens, "", words, places, "", *affine, mask
        x = self.node("com.microsoft.EmbedLayerNormalization", *inputs, epsilon=EPSILON)
        self.nodes[-1].output.append("lengths")
        return x, "lengths"

    def attend(self, x: str, mask: str, weight: Tensor, bias: Tensor) -> str:
        kind = "com.microsoft.Attention"
        return self.node(kind, x, weight, bias, mask, num_heads=HEADS, mask_filter_value=LOWEST)

    def widen(self, x: str, weight: Tensor, bias: Tensor) -> str:
        return self.node("com.microsoft.BiasGelu", self.node("MatMul", x, weight), bias)

    def close(self, x: str, skip: str, last: Pair, affine: Pair) -> str:
        inputs = self.node("MatMul", x, last[0]), skip, *affine, last[1]
        return self.node("com.microsoft.SkipLayerNormalization", *inputs, epsilon=EPSILON)


def write_bert(out: Plain | Fused, layers: int) -> str:
    torch.manual_seed(0)
    x, mask = out.embed(torch.randn(WORDS, WIDTH), torch.randn(TOKENS, WIDTH), norm())
    for _ in range(layers):
        attended = out.attend(x, mask, *linear(WIDTH, 3 * WIDTH))
        x = out.close(attended, x, linear(WIDTH, WIDTH), norm())
        x = out.close(out.widen(x, *linear(WIDTH, 4 * WIDTH)), x, linear(4 * WIDTH, WIDTH), norm())
    return x


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--batch", metavar="N", nargs="+", type=positive, default=[1, 32], help="(1 32)")
    add("--layers", metavar="N", type=positive, default=12, help="(12)")
    add("--precision", choices=["float32", "tf32", "float16", "bfloat16"], default="float16")
    add("--device", choices=["cuda", "cpu"], default="cuda")
    add("--runs", metavar="N", type=positive, default=100, help="for each median (100)")
    return parser.parse_args()


def compare(files: list[tuple[Writer, str]], batch: int, options: argparse.Namespace) -> bool:
    """Prints a row of the table, and says whether the results agree."""
    mask = torch.arange(TOKENS) < torch.randint(TOKENS // 2, TOKENS, (batch, 1))
    inputs = {"tokens": torch.randint(WORDS, mask.shape), "mask": mask.long()}
    arrays = [x.to(options.device) for x in inputs.values()]
    settings: braid.Settings = {"device": options.device, "precision": options.precision}
    calls = [
        partial(braid.compile(out.save(f"batch{batch}", inputs, [result]), **settings), *arrays)
        for out, result in files
    ]
    rounds = [
        [time_calls(call, options.device, options.runs)[0]["median_us"] for call in calls]
        for _ in range(ROUNDS)
    ]
    plain, fused = map(statistics.median, zip(*rounds, strict=True))
    expected, actual = (call() for call in calls)
    error = float((actual - expected).norm() / expected.norm())
    print(f"| {batch} | {plain:.0f} | {fused:.0f} | {fused / plain:.3f} | {error:.1e} |")
    return error < {"float32": 1e-5, "bfloat16": 8e-2}.get(options.precision, 1e-2)


def main() -> int:
    options = parse_arguments()
    with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
        writers = Plain(Path(first)), Fused(Path(second))
        files: list[tuple[Writer, str]] = [(x, write_bert(x, options.layers)) for x in writers]
        print("| Batch | Plain | Fused | Ratio | Difference |", "|--:" * 5 + "|", sep="\n")
        agreements = [compare(files, batch, options) for batch in options.batch]
    return 0 if all(agreements) else 1


if __name__ == "__main__":
    sys.exit(main())
