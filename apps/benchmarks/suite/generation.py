"""Times tokens through braid.Generator, sampling included. The exit status is 1 on a failure.

The models are those of `scripts/benchmark decoding`, as Llama models of transformers with seeded
weights. The ways to run one are:

  step     No generator: the way "braid" of `scripts/benchmark decoding`, always in bfloat16.
  runtime  ONNX Runtime on the export, on the CPU, with the cache handed back in each call.
  eager    The model itself, with a DynamicCache.
  backend  The same through torch.compile(backend="braid").
  module   braid.Generator on the model.
  onnx     braid.Generator on an export with Optimum's inputs and outputs.

A time is the median between tokens, in microseconds, in a second generation. Its ratio is to the
time of the first of --ways. The first token's time runs from opening the model. Each way's tokens
are checked against one run of the model without a cache: the logit of each may be below the best by
a twentieth of the logits' range.

Each model and way has a process. All open side by side, and are then timed in turn, so give one of
each to time its first token. Memory is what the card gains when the generator is dropped, over the
bytes of the weights and of --capacity rows of cache. Growth is what it loses in --long tokens.
"""

import argparse
import copy
import gc
import itertools
import statistics
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from cases import Record, positive
from decoder_cases import SHAPES, Step
from workers import Worker, close_all

WAYS = ("step", "runtime", "eager", "backend", "module", "onnx")
Generate = Callable[[list[int], int], Iterator[int]]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--models", nargs="+", choices=SHAPES, default=["smollm2_135m"], help="(smollm2_135m)")
    usual = ["step", "module", "onnx"]
    add("--ways", nargs="+", choices=WAYS, default=usual, help="(step module onnx)")
    add("--device", choices=["cuda", "cpu"], default="cuda")
    add("--precision", choices=["bfloat16", "float32"], default="bfloat16")
    add("--context", metavar="N", type=int, default=256, help="halfway through (256)")
    add("--tokens", metavar="N", type=int, default=128, help="(128)")
    add("--threads", metavar="N", type=int, default=1, help="on the CPU (1)")
    add("--temperature", metavar="T", type=float, help="draws tokens, and so checks none")
    add("--capacity", metavar="N", type=positive, default=1024, help="of the cache (1024)")
    add("--long", metavar="N", type=positive, default=512, help="tokens for the growth (512)")
    add("--limit", metavar="SECONDS", type=float, default=1800, help="for all opening (1800)")
    add("--explain", action="store_true", help="also describe each step's plan")
    return parser.parse_args()


def seeded_model(name: str, device: str) -> Any:
    import torch
    import transformers

    shape = SHAPES[name]
    config = transformers.LlamaConfig(
        vocab_size=shape.vocabulary,
        hidden_size=shape.width,
        intermediate_size=shape.hidden,
        num_hidden_layers=shape.layers,
        num_attention_heads=shape.query_heads,
        num_key_value_heads=shape.key_heads,
        max_position_embeddings=32768,
    )
    torch.manual_seed(0)
    with torch.device(device):
        return transformers.LlamaForCausalLM(config).eval().requires_grad_(False)


def export(model: Any, folder: Path) -> None:
    import torch
    from transformers import DynamicCache

    def step(tokens: Any, mask: Any, positions: Any, *past: Any) -> list[Any]:
        cache = DynamicCache([*zip(past[::2], past[1::2], strict=True)])
        logits = model(tokens, mask, positions, cache).logits
        return [logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))]

    config, holder = model.config, torch.nn.ModuleList([model]).eval()
    holder.forward = step
    caches = [f"{i}.{kind}" for i in range(config.num_hidden_layers) for kind in ("key", "value")]
    axes = {"input_ids": {1: "new"}, "attention_mask": {1: "all"}, "position_ids": {1: "new"}}
    axes |= {f"past_key_values.{name}": {2: "past"} for name in caches}
    with torch.device(model.device):
        inputs = [torch.ones(1, length, dtype=torch.int64) for length in (2, 5, 2)]
        inputs += (torch.zeros(1, config.num_key_value_heads, 3, config.head_dim) for _ in caches)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            holder,
            tuple(inputs),
            str(folder / "model.onnx"),
            input_names=[*axes],
            output_names=["logits", *(f"present.{name}" for name in caches)],
            dynamic_axes=axes,
            dynamo=False,
        )


def in_onnx_runtime(folder: Path, threads: int) -> Generate:
    import numpy as np
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(folder / "model.onnx", settings)
    caches = session.get_inputs()[3:]

    def generate(prompt: list[int], count: int) -> Iterator[int]:
        past = [np.zeros((1, x.shape[1], 0, x.shape[3]), np.float32) for x in caches]
        new = prompt
        for length in range(len(prompt), len(prompt) + count):
            inputs = {x.name: rows for x, rows in zip(caches, past, strict=True)}
            others = {
                "input_ids": np.array([new]),
                "attention_mask": np.ones((1, length), np.int64),
                "position_ids": np.arange(length - len(new), length)[None],
            }
            logits, *past = session.run(None, inputs | others)
            new = [int(logits[0, -1].argmax())]
            yield new[0]

    return generate


def with_growing_cache(model: Any, is_compiled: bool, options: argparse.Namespace) -> Generate:
    import torch
    from transformers import DynamicCache

    if options.device == "cpu":
        torch.set_num_threads(options.threads)
    model = copy.deepcopy(model).to(getattr(torch, options.precision))
    step = torch.compile(model, backend="braid") if is_compiled else model

    def generate(prompt: list[int], count: int) -> Iterator[int]:
        cache, new = DynamicCache(config=model.config), torch.tensor([prompt], device=model.device)
        for run in (model, *[step] * (count - 1)):
            new = run(new, None, None, cache).logits[:, -1:].argmax(-1)
            yield int(new)

    return generate


def are_likely(model: Any, prompt: list[int], tokens: list[int]) -> bool:
    import torch

    sequence = torch.tensor([prompt + tokens], device=model.device)
    logits = model(sequence[:, :-1], use_cache=False).logits[0, len(prompt) - 1 :]
    chosen = logits.gather(1, sequence[0, len(prompt) :, None])[:, 0]
    best, worst = logits.amax(1), logits.amin(1)
    return bool((best - chosen <= (best - worst) / 20).all())


def free_bytes() -> int:
    import torch

    return int(torch.cuda.mem_get_info()[0])


def least_bytes(model: Any, options: argparse.Namespace) -> int:
    config = model.config
    row = 2 * config.num_hidden_layers * config.num_key_value_heads * config.head_dim
    elements = sum(x.numel() for x in model.parameters()) + row * options.capacity
    return int(elements * (2 if options.precision == "bfloat16" else 4))


def prepare_step(name: str, options: argparse.Namespace) -> Callable[[], Record]:
    import decoder_runs

    step = Step(name, 1, options.context, 1)
    measure_ways = decoder_runs.prepare(step, ["braid"], options.device, options.tokens, False)

    def measure() -> Record:
        record: Record = measure_ways()["braid"]
        return record if "failure" in record else {"token_us": record["median_us"]}

    return measure


def prepare(name: str, way: str, folder: Path, options: argparse.Namespace) -> Callable[[], Record]:
    import braid

    if way == "step":
        return prepare_step(name, options)
    model = seeded_model(name, options.device)
    if way in ("runtime", "onnx"):
        export(model, folder)
    prompt = [i % model.config.vocab_size for i in range(options.context - options.tokens // 2)]
    start, generators = time.perf_counter(), []
    if way == "runtime":
        generate = in_onnx_runtime(folder, options.threads)
    elif way in ("eager", "backend"):
        generate = with_growing_cache(model, way == "backend", options)
    else:
        threads: Any = options.threads if options.device == "cpu" else "auto"
        settings: Any = {x: getattr(options, x) for x in ("device", "precision", "capacity")}
        source = model if way == "module" else folder
        generators.append(braid.Generator(source, threads=threads, **settings))

        def generate(prompt: list[int], count: int) -> Iterator[int]:
            return generators[0].generate(
                prompt, count, temperature=options.temperature, stop_tokens=[]
            )

    first, *_ = (time.perf_counter() for _ in generate(prompt, options.tokens))

    def measure() -> Record:
        tokens, times = zip(
            *((token, time.perf_counter()) for token in generate(prompt, options.tokens)),
            strict=True,
        )
        median = statistics.median(b - a for a, b in itertools.pairwise(times))
        record: Record = {"first_s": first - start, "token_us": median * 1e6}
        if generators and options.explain:
            print(generators[0].explain(), file=sys.stderr)
        if generators and options.device == "cuda":
            before = free_bytes()
            list(generate(prompt, options.long))
            after = free_bytes()
            generators.clear()
            gc.collect()
            record["memory"] = (free_bytes() - after) / least_bytes(model, options)
            record["growth_mb"] = (before - after) / 1e6
        if options.temperature is None and not are_likely(model, prompt, [*tokens]):
            record["failure"] = "a token is unlikely"
        return record

    return measure


def main() -> int:
    options = parse_arguments()
    cases = [*dict.fromkeys(itertools.product(options.models, options.ways))]
    print("| Model | Way | First token, s | A token, us | Ratio | Memory | Growth, MB |")
    print("|---|---|--:|--:|--:|--:|--:|", flush=True)
    digits = {"first_s": 1, "token_us": 0, "ratio": 2, "memory": 2, "growth_mb": 0}
    times: dict[tuple[str, str], float] = {}
    with tempfile.TemporaryDirectory() as scratch:
        deadline = time.monotonic() + options.limit
        workers = {
            case: Worker("generation", (*case, Path(tempfile.mkdtemp(dir=scratch)), options))
            for case in cases
        }
        try:
            for worker in workers.values():
                worker.wait_until_prepared(deadline)
            for case, worker in workers.items():
                record = worker.measure(600)
                if "token_us" in record:
                    times[case] = record["token_us"]
                    if baseline := times.get((case[0], options.ways[0])):
                        record["ratio"] = times[case] / baseline
                cells = [f"{record[x]:.{n}f}" if x in record else "" for x, n in digits.items()]
                failure = f" FAIL: {worker.failure}" if worker.failure else ""
                print(f"| {' | '.join([*case, *cells])} |{failure}", flush=True)
        finally:
            close_all(workers.values(), grace_s=2)
    return int(any(worker.failure for worker in workers.values()))


if __name__ == "__main__":
    sys.exit(main())
