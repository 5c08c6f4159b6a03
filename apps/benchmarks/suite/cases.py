"""What can be measured. Free of PyTorch, which only the worker processes load."""

import argparse
from dataclasses import dataclass
from pathlib import Path
from typing import Any

BRANCHY = ("mha12", "towers", "googlenet", "inception_v3", "nasnet", "hrnet")
CHAINS = ("resnet50", "bert", "gpt2")
ATTENTION = ("whisper_encoder", "swin_t", "vit_b16")
SUITE = BRANCHY + CHAINS + ATTENTION
OTHERS = (
    *("densenet121", "mobilenet_v3_large", "efficientnet_b0", "regnet_y_800mf", "resnext50_32x4d"),
    *("shufflenet_v2_x1_0", "vgg16", "convnext_tiny", "mobilevit_s", "mixer_b16_224"),
    *("t5", "llama", "deberta-v2", "wav2vec2"),
)
PRECISIONS = ("float16", "tf32", "float32")
PEERS = ("eager", "graph", "streams", "compile", "fused")

Record = dict[str, Any]  # A part of results.json. One that could not be measured has a "failure".


@dataclass(frozen=True)
class Case:
    model: str
    precision: str
    batch: int

    def __str__(self) -> str:
        return f"{self.model} {self.precision}"

    @property
    def dtype(self) -> str:
        return "float16" if self.precision == "float16" else "float32"

    def folder(self, models: Path) -> Path:
        return models / f"batch{self.batch}-{self.dtype}" / self.model


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)
