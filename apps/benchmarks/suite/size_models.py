"""The models of the benchmark of sizes, their inputs, their exports and their right results."""

import copy
import tempfile
import time
from pathlib import Path

import architectures
import torch
from size_cases import Job
from timing import set_precision
from torch import Tensor, nn

MINILM = {"num_hidden_layers": 6, "hidden_size": 384, "intermediate_size": 1536}
SMALL = {"num_hidden_layers": 1, "hidden_size": 48, "intermediate_size": 64, "vocab_size": 1000}
FLOAT32_ERROR = 1e-3


def side_of(job: Job) -> int:
    return 16 if job.is_small else 224


def module_of(job: Job) -> nn.Module:
    """On the CPU, in float32."""
    torch.manual_seed(0)
    if job.model != "resnet50":
        sizes = SMALL if job.is_small else MINILM if job.model == "minilm" else {}
        module = architectures.TextEncoder("bert", **sizes)
    elif job.is_small:
        layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.AdaptiveAvgPool2d(1), nn.Flatten()
        module = nn.Sequential(*layers, nn.Linear(8, 4))
    else:
        module = architectures.image_classifier(job.model, side_of(job))
    return module.eval().requires_grad_(False)


def inputs_of(job: Job) -> dict[int, Tensor]:
    """One for each size, on the device."""
    generator, largest = torch.Generator().manual_seed(1), job.sizes[-1]
    if job.axis == 0:
        images = torch.randn(largest, 3, side_of(job), side_of(job), generator=generator)
        whole = images.to(job.device, getattr(torch, job.dtype))
    else:
        whole = torch.randint(1000, (1, largest), generator=generator).to(job.device)
    return {
        size: whole.narrow(job.axis, 0, size).clone(memory_format=torch.contiguous_format)
        for size in job.sizes
    }


def exported(job: Job) -> Path:
    """It waits for the process that exports."""
    path = job.folder / "onnx" / "model.onnx"
    while not path.exists():
        time.sleep(0.1)
    return path


def check(job: Job, results: dict[int, Tensor]) -> None:
    """Raises if one of them, which are by size, is wrong."""
    expected, eager_error = torch.load(job.folder / "expected.pt")
    errors = [architectures.relative_error(y, expected[size]) for size, y in results.items()]
    allowed = FLOAT32_ERROR if job.dtype == "float32" else 2 * eager_error
    if not all(error <= allowed for error in errors):
        raise ValueError(f"the errors are {[f'{x:.1e}' for x in errors]}, over {allowed:.1e}")
    job.note(error=max(errors), allowed=allowed)


def export(job: Job, module: nn.Module, example: Tensor) -> None:
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=job.folder) as staging:
        draft = Path(staging) / "onnx"
        draft.mkdir()
        torch.onnx.export(
            module,
            (example,),
            draft / "model.onnx",
            input_names=["input"],
            output_names=["output"],
            dynamic_shapes=({job.axis: "size"},),
            verbose=False,
        )
        draft.rename(job.folder / "onnx")


def prepare(job: Job) -> None:
    torch.set_grad_enabled(False)
    set_precision("float32")
    job.folder.mkdir(parents=True, exist_ok=True)
    module, inputs, dtype = module_of(job), inputs_of(job), getattr(torch, job.dtype)
    if job.route == "onnx" and not (job.folder / "onnx").exists():  # First, since others wait.
        export(job, copy.deepcopy(module).to(dtype), inputs[job.sizes[2]].cpu())

    module.to(job.device)
    checked = {size: inputs[size] for size in job.checked_sizes()}
    expected = {
        size: module(x.float() if x.is_floating_point() else x).cpu() for size, x in checked.items()
    }
    module.to(dtype)
    errors = (architectures.relative_error(module(x), expected[n]) for n, x in checked.items())
    torch.save((expected, max(errors)), job.folder / "expected.pt")
