"""Exports PyTorch modules as a user would. Needs torch and onnxscript, which CI does not have."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from checking import write_runtime_answers

Feed = dict[str, torch.Tensor]

EXPORTERS: dict[str, dict[str, Any]] = {
    "dynamo": {},
    "raw": {"optimize": False},
    "torchscript": {"dynamo": False},
}


class FirstOutput(torch.nn.Module):
    """Takes positional inputs, and gives one tensor, whatever the model's own conventions."""

    def __init__(self, model: torch.nn.Module, names: Sequence[str]) -> None:
        super().__init__()
        self.model = model
        self.names = names

    def forward(self, *inputs: torch.Tensor) -> Any:
        if len(inputs) == 1:
            result = self.model(inputs[0])
        else:
            result = self.model(**dict(zip(self.names, inputs, strict=True)))
        return next(iter(result.values())) if isinstance(result, dict) else result


def export(folder: Path, model: torch.nn.Module, feeds: Sequence[Feed], exporter: str) -> None:
    """Writes a test-data folder. An axis is left open if the feeds differ along it."""
    example = feeds[0]
    open_axes = {
        name: [axis for axis, size in enumerate(x.shape) if size != feeds[-1][name].shape[axis]]
        for name, x in example.items()
    }
    options = dict(EXPORTERS[exporter])
    if exporter == "torchscript":
        options["dynamic_axes"] = {
            name: {axis: f"{name}_{axis}" for axis in axes} for name, axes in open_axes.items()
        }
    elif any(open_axes.values()):
        shapes = tuple(dict.fromkeys(axes, torch.export.Dim.AUTO) for axes in open_axes.values())
        options["dynamic_shapes"] = (shapes,)

    folder.mkdir(parents=True, exist_ok=True)
    module = FirstOutput(model, list(example)).eval().requires_grad_(False)
    torch.onnx.export(
        module,
        tuple(example.values()),
        folder / "model.onnx",
        input_names=list(example),
        verbose=False,
        **options,
    )
    write_runtime_answers(folder, [{name: x.numpy() for name, x in f.items()} for f in feeds])
