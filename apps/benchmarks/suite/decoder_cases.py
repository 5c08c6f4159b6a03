"""The cases of the benchmark of decoding. Free of PyTorch, which only the worker processes load."""

from typing import NamedTuple


class Shape(NamedTuple):
    layers: int
    width: int
    query_heads: int
    key_heads: int
    hidden: int
    vocabulary: int

    @property
    def head_size(self) -> int:
        return self.width // self.query_heads


SHAPES = {
    "smollm2_135m": Shape(30, 576, 9, 3, 1536, 49152),
    "qwen2_05b": Shape(24, 896, 14, 2, 4864, 151936),
    "llama32_1b": Shape(16, 2048, 32, 8, 8192, 128256),
    "llama31_8b": Shape(32, 4096, 32, 8, 14336, 128256),
    "tiny": Shape(2, 64, 4, 2, 96, 100),
}


class Step(NamedTuple):
    """One call, which gives each of `batch` sequences `tokens` more after its `context`."""

    model: str
    batch: int
    context: int
    tokens: int

    @property
    def capacity(self) -> int:
        return 2 * max(self.context, self.tokens)

    def __str__(self) -> str:
        length = f"context {self.context}" if self.context else f"prompt {self.tokens}"
        return f"{self.model}, batch {self.batch}, {length}"
