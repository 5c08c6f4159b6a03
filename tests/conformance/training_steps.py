"""Twenty steps in Braid and in PyTorch, from the same weights and data, must give the same losses.

Each model reaches Braid twice: built from its layers, and as PyTorch's ONNX export. Needs torch,
onnx, onnxscript and safetensors, and the programs training_step and layer_programs.
"""

import argparse
import copy
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import nn

STEPS = 20
TOLERANCE = 1e-3
WIDTH, HEADS, LENGTH, TOKENS, BATCH = 32, 4, 16, 50, 8


class Head(nn.Module):
    def __init__(self):
        super().__init__()
        self.query, self.key, self.value = (nn.Linear(WIDTH, WIDTH // HEADS) for _ in range(3))

    def forward(self, x):
        scores = self.query(x) @ self.key(x).transpose(1, 2) * (WIDTH // HEADS) ** -0.5
        return (scores + torch.full((LENGTH, LENGTH), -torch.inf).triu(1)).softmax(-1) @ self.value(
            x
        )


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        for index in range(HEADS):
            self.add_module(f"head{index}", Head())
        self.projection = nn.Linear(WIDTH, WIDTH)

    def forward(self, x):
        return self.projection(torch.cat([getattr(self, f"head{i}")(x) for i in range(HEADS)], -1))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention_norm, self.feed_forward_norm = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.attention = Attention()
        self.expand, self.contract = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, x):
        x = x + self.attention(self.attention_norm(x))
        return x + self.contract(nn.functional.gelu(self.expand(self.feed_forward_norm(x))))


class Positions(nn.Embedding):
    def forward(self, x):
        return x + self.weight


class WithLoss(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x, y):
        return -self.model(x).log_softmax(-1).gather(-1, y.unsqueeze(-1)).mean()


def transformer():
    layers = [nn.Embedding(TOKENS, WIDTH), Positions(LENGTH, WIDTH), Block(), Block()]
    model = nn.Sequential(*layers, nn.LayerNorm(WIDTH), nn.Linear(WIDTH, TOKENS))
    tokens = torch.randint(TOKENS, (STEPS, BATCH, LENGTH))
    return model, [(x, (3 * x + 1) % TOKENS) for x in tokens]


def convolutional():
    model = nn.Sequential(
        nn.Conv2d(3, 8, 3),
        nn.ReLU(),
        nn.MaxPool2d(3, 2, 1),
        nn.Conv2d(8, 12, 3, stride=2, padding=2, dilation=2, groups=2),
        nn.Tanh(),
        nn.AvgPool2d(2),
        nn.Flatten(),
        nn.Linear(48, 10),
    )
    patterns = 3 * torch.randn(10, 3, 18, 18)
    labels = torch.randint(10, (STEPS, BATCH))
    return model, [(patterns[y] + torch.randn(BATCH, 3, 18, 18), y) for y in labels]


OPTIMISERS = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam, "adamw": torch.optim.AdamW}
RECIPES = [
    {"optimiser": "adamw", "learning-rate": 0.01, "weight-decay": 0.1},
    {"optimiser": "sgd", "learning-rate": 0.1, "weight-decay": 0.01, "momentum": 0.9},
    {
        "optimiser": "adam",
        "learning-rate": 0.01,
        "weight-decay": 0.01,
        "max-gradient-norm": 0.3,
        "accumulation": 2,
    },
]


def torch_losses(model, batches, recipe):
    model = copy.deepcopy(model)
    options = {"momentum": recipe["momentum"]} if "momentum" in recipe else {}
    optimiser = OPTIMISERS[recipe["optimiser"]](
        model.parameters(),
        lr=recipe["learning-rate"],
        weight_decay=recipe["weight-decay"],
        **options,
    )
    period = recipe.get("accumulation", 1)
    losses = []
    for x, y in batches:
        loss = nn.functional.cross_entropy(model(x).flatten(0, -2), y.flatten())
        (loss / period).backward()
        losses.append(loss.item())
        if len(losses) % period == 0:
            if "max-gradient-norm" in recipe:
                nn.utils.clip_grad_norm_(model.parameters(), recipe["max-gradient-norm"])
            optimiser.step()
            optimiser.zero_grad()
    return losses


def write_sources(name, model, batches, programs, folder):
    """The arguments of training_step for each way to give the model."""
    data, weights = folder / "batches.safetensors", folder / "weights.safetensors"
    save_file(
        {
            f"{i}/{key}": t.clone()
            for i, pair in enumerate(batches)
            for key, t in zip("xy", pair, strict=True)
        },
        data,
    )
    save_file(
        {"parameters/" + k.replace(".", "/"): v for k, v in model.state_dict().items()}, weights
    )
    text, exported = folder / "layers.braid", folder / "model.onnx"
    text.write_bytes(subprocess.check_output([programs / "layer_programs", name]))
    # The exporter's optimiser would merge parameters that are equal, and fold others.
    torch.onnx.export(
        WithLoss(model).eval(),
        batches[0],
        exported,
        input_names=["x", "y"],
        output_names=["loss"],
        optimize=False,
        verbose=False,
    )
    return {"layers": [text, data, "--weights", weights], "onnx": [exported, data]}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=Path, default=Path("build/bin"))
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    failures = 0
    for build in (transformer, convolutional):
        torch.manual_seed(0)
        model, batches = build()
        with tempfile.TemporaryDirectory() as folder:
            sources = write_sources(build.__name__, model, batches, args.programs, Path(folder))
            for recipe in RECIPES:
                expected = torch_losses(model, batches, recipe)
                flags = [f"--{key}={value}" for key, value in recipe.items()]
                for way, source in sources.items():
                    command = [args.programs / "training_step", *source, "--device", args.device]
                    answer = json.loads(subprocess.check_output([*command, *flags]))
                    losses = torch.tensor(answer["plans"][0]["losses"], dtype=torch.float64)
                    error = float((losses - torch.tensor(expected)).abs().max())
                    passed = error <= TOLERANCE and answer["parameters"] == len(model.state_dict())
                    failures += not passed
                    print(
                        f"{'PASS' if passed else 'FAIL'} {build.__name__} from {way}, "
                        f"{recipe['optimiser']}: {answer['parameters']} parameters, loss "
                        f"{expected[0]:.3f} to {expected[-1]:.3f}, largest difference {error:.1e}"
                    )
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
