"""The models that training.py measures, their export, and their steps in PyTorch."""

import gc
from collections.abc import Callable
from pathlib import Path

import torch
from architectures import CANDIDATES, FEATURES, TOKENS, WIDTH, HeadByHead, Ranker
from cases import Case, Record
from safetensors.torch import save_file
from timing import set_precision, time_calls
from torch import Tensor, nn
from training import CHECKED_STEPS, LEARNING_RATE, WEIGHT_DECAY

VOCABULARY = 256
LAYERS = 2

Batch = tuple[Tensor, Tensor]


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attention = nn.Sequential(nn.LayerNorm(WIDTH), HeadByHead())
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
        )

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.attention(x)
        return x + self.feed_forward(x)


class Transformer(nn.Module):
    """Predicts bytes, with each head as its own chain of instructions."""

    def __init__(self) -> None:
        super().__init__()
        self.tokens = nn.Embedding(VOCABULARY, WIDTH)
        self.positions = nn.Parameter(torch.randn(TOKENS, WIDTH))
        blocks = [Block() for _ in range(LAYERS)]
        self.body = nn.Sequential(*blocks, nn.LayerNorm(WIDTH), nn.Linear(WIDTH, VOCABULARY))

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        logits = self.body(self.tokens(x) + self.positions).float()
        if torch.onnx.is_in_onnx_export():
            return -logits.log_softmax(-1).gather(-1, y.unsqueeze(-1)).mean()
        return nn.functional.cross_entropy(logits.flatten(0, 1), y.flatten())


class Towers(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.ranker = Ranker()

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        return nn.functional.mse_loss(self.ranker(x).float(), y)


def build(case: Case) -> tuple[nn.Module, Batch]:
    torch.manual_seed(0)
    if case.model == "towers":
        rows = case.batch * CANDIDATES
        return Towers(), (torch.randn(rows, FEATURES), torch.randn(rows, 4))
    text = torch.randint(VOCABULARY, (case.batch, TOKENS + 1))
    return Transformer(), (text[:, :-1].clone(), text[:, 1:].clone())


def export(case: Case, folder: Path) -> None:
    model, (x, y) = build(case)
    folder.mkdir(parents=True, exist_ok=True)
    # The exporter's optimiser would merge parameters that are equal, and fold others.
    torch.onnx.export(
        model.eval(),
        (x, y),
        folder / "model.onnx",
        input_names=["x", "y"],
        output_names=["loss"],
        optimize=False,
        verbose=False,
    )
    named = {"x": x, "y": y}
    steps = {f"{i}/{name}": t.clone() for i in range(CHECKED_STEPS) for name, t in named.items()}
    save_file(steps, folder / "partial")
    (folder / "partial").rename(folder / "batches.safetensors")


class Peer:
    """Forward, backward and fused AdamW, replayed as one CUDA graph where there is a GPU."""

    def __init__(self, case: Case, device: str, compiled: bool) -> None:
        set_precision(case.precision)
        model, batch = build(case)
        self.device = device
        self.is_half = case.precision == "bfloat16"
        self.model = model.to(device)
        self.batch = [tensor.to(device) for tensor in batch]
        self.forward = torch.compile(self.model) if compiled else self.model
        self.optimiser = torch.optim.AdamW(
            self.model.parameters(),
            lr=LEARNING_RATE,
            weight_decay=WEIGHT_DECAY,
            fused=True,
            capturable=device == "cuda",
        )
        first_weights = [weight.detach().clone() for weight in self.model.parameters()]
        self.call = self.capture() if device == "cuda" else self.step
        self.call()

        # The warm-up took steps, and the graph holds these addresses.
        with torch.no_grad():
            for weight, first in zip(self.model.parameters(), first_weights, strict=True):
                weight.copy_(first)
                for value in self.optimiser.state[weight].values():
                    value.zero_()

    def step(self) -> Tensor:
        self.optimiser.zero_grad(set_to_none=True)
        with torch.autocast(self.device, torch.bfloat16, enabled=self.is_half, cache_enabled=False):
            loss = self.forward(*self.batch)
        loss.backward()
        self.optimiser.step()
        return loss.detach()

    def capture(self) -> Callable[[], Tensor]:
        torch.cuda.synchronize()
        stream = torch.cuda.Stream()
        with torch.cuda.stream(stream):
            for _ in range(3):
                self.step()
        torch.cuda.synchronize()
        self.optimiser.zero_grad(set_to_none=True)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=stream):
            loss = self.step()

        def replay() -> Tensor:
            graph.replay()
            return loss

        return replay

    def measure(self, runs: int) -> Record:
        losses = [self.call().item() for _ in range(CHECKED_STEPS)]
        latency, _ = time_calls(self.call, self.device, runs)
        return latency | {"losses": losses, "parameters": len(list(self.model.parameters()))}


def prepare(
    job: str, case: Case, device: str, folder: Path, runs: int
) -> Callable[[], Record] | None:
    if job == "export":
        export(case, folder)
        return None
    if device == "cpu":
        torch.set_num_threads(torch.multiprocessing.cpu_count())  # As many as Braid may use.
    peer = Peer(case, device, compiled=job == "compile")
    gc.freeze()  # Or a collection would walk all that the compilers left, during a timed call.
    return lambda: peer.measure(runs)
