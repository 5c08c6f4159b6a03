"""The loads of the benchmark of sizes. Free of PyTorch, which only the worker processes load."""

import json
import random
import sys
from dataclasses import dataclass
from pathlib import Path

MODELS = ("minilm", "bert", "resnet50")
ROUTES = ("onnx", "module", "backend")


@dataclass(frozen=True)
class Job:
    """The work of one process."""

    part: str
    model: str
    route: str
    device: str
    is_small: bool
    is_alone: bool
    exports: Path
    scratch: Path
    figures: Path

    @property
    def dtype(self) -> str:
        return "float16" if self.device == "cuda" else "float32"

    @property
    def folder(self) -> Path:
        return self.exports / f"{self.model}-{self.dtype}{'-small' * self.is_small}"

    @property
    def axis(self) -> int:
        """The input's open one."""
        return 0 if self.model == "resnet50" else 1

    @property
    def sizes(self) -> range:
        if self.axis == 0:
            return range(1, 5 if self.is_small else 33)
        return range(4, 13 if self.is_small else 513)

    @property
    def samples(self) -> list[int]:
        """The sizes that get a plan of their own, apart from the largest."""
        if self.is_small:
            return [self.sizes[1]]
        return [3, 8, 19] if self.axis == 0 else [13, 128, 317]

    def load(self) -> list[int]:
        count = 20 if self.is_small else 500 if self.axis == 0 else 2000
        return random.Random(0).choices(self.sizes, k=count)

    def checked_sizes(self) -> list[int]:
        return sorted({self.sizes[0], self.sizes[-1], *self.samples, *self.load()[:5]})

    def note(self, **figures: object) -> None:
        line = json.dumps({"part": self.part, "model": self.model, "route": self.route, **figures})
        with self.figures.open("a") as file:
            file.write(line + "\n")
        print(line, file=sys.stderr, flush=True)
