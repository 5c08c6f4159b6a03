"""Times one step of a decoder, and checks its logits. The exit status is 1 on a failure.

The models have the shapes of SmolLM2-135M, Qwen2-0.5B, Llama 3.2 1B and Llama 3.1 8B, with seeded
weights in bfloat16. Each is one PyTorch module with a static cache, which the context fills half.
The ways to run it are:

  braid    torch.compile(backend="braid"), captured as a CUDA graph.
  call     The same, called from Python: Dynamo's guards and Braid's own call are in the time.
  frozen   As braid, with options={"freeze": True}.
  graph    PyTorch's own kernels, captured as a CUDA graph.
  compile  torch.compile with coordinate-descent tuning, captured as a CUDA graph.
  floor    The bytes of the weights and the filled cache, over the card's measured rate of reading.

A time is the median, in microseconds, from the call until the device is idle. Braid and its peers
prepare side by side in processes of their own, and are then timed in turn. Each of those holds the
model, so the largest takes 16 GB of the card twice for each case.

The first --context and the first --batch make the first case. Each further value, and each
--prompt, makes another. Error is the relative L2 distance of the logits from those in float32. It
may be at most twice eager PyTorch's. The rows that the step writes to the cache are checked too.
"""

import argparse
import json
import sys
import time
from pathlib import Path

from cases import Record, positive
from decoder_cases import SHAPES, Step
from workers import Worker, close_all

PROCESSES = (("call", "braid"), ("frozen",), ("graph", "compile", "floor"))
WAYS = ("braid", "call", "frozen", "graph", "compile", "floor")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    real, usual = [x for x in SHAPES if x != "tiny"], [x for x in WAYS if x != "frozen"]
    add("--models", nargs="+", choices=SHAPES, default=real, help="(all but tiny)")
    add("--ways", nargs="+", choices=WAYS, default=usual, help="(all but frozen)")
    add("--context", metavar="N", nargs="+", type=positive, default=[256], help="in tokens (256)")
    add("--batch", metavar="N", nargs="+", type=positive, default=[1], help="(1)")
    add("--prompt", metavar="N", nargs="+", type=positive, default=[], help="such as 512 (none)")
    add("--device", choices=["cuda", "cpu"], default="cuda", help="the CPU captures nothing")
    add("--runs", metavar="N", type=positive, default=100, help="for each median (100)")
    add("--kernels", action="store_true", help="also list each way's kernels, with their times")
    add("--limit", metavar="SECONDS", type=float, default=1800, help="for all preparing (1800)")
    add("--out", metavar="DIR", type=Path, default=Path("out/decoding"))
    return parser.parse_args()


def steps_of(options: argparse.Namespace) -> list[Step]:
    batch, context = options.batch[0], options.context[0]
    cases = [
        *((batch, each, 1) for each in options.context),
        *((each, context, 1) for each in options.batch),
        *((batch, 0, each) for each in options.prompt),
    ]
    return [*dict.fromkeys(Step(model, *case) for case in cases for model in options.models)]


def run(options: argparse.Namespace) -> dict[Step, Record]:
    """For each step, a record for each way."""
    deadline, environment = time.monotonic() + options.limit, {"TORCHINDUCTOR_COMPILE_THREADS": "4"}
    settings = options.device, options.runs, options.kernels
    workers = {
        (step, ways): Worker("decoder_runs", (step, ways, *settings), environment)
        for step in steps_of(options)
        for together in PROCESSES
        if (ways := tuple(way for way in together if way in options.ways))
    }
    results: dict[Step, Record] = {step: {} for step, _ in workers}
    try:
        for worker in workers.values():
            worker.wait_until_prepared(deadline)
        for (step, ways), worker in workers.items():
            record = worker.measure(120)
            results[step] |= dict.fromkeys(ways, record) if worker.failure else record
    finally:
        close_all(workers.values(), grace_s=2)
    return results


def row(step: Step, records: Record, ways: list[str]) -> str:
    times = {way: x["median_us"] for way, x in records.items() if "failure" not in x}
    cells = [f"{times[way]:.0f}" if way in times else "" for way in ways]
    ours = records.get("braid", {})
    has_both = {"braid", "compile"} <= times.keys()
    speed = f"{times['compile'] / times['braid']:.2f}" if has_both else ""
    error = f"{ours['error'] / ours['eager_error']:.2f}" if "error" in ours else ""
    return f"| {' | '.join([str(step), *cells, speed, error])} |"


def main() -> int:
    options = parse_arguments()
    options.out.mkdir(parents=True, exist_ok=True)
    results, ways = run(options), [way for way in WAYS if way in options.ways]
    failures = [
        f"FAIL {step}, {way}: {record['failure']}"
        for step, records in results.items()
        for way, record in records.items()
        if "failure" in record
    ]
    lines = [
        f"| | {' | '.join(ways)} | Times faster than compile | Error over eager's |",
        "|---|" + "--:|" * (len(ways) + 2),
        *(row(step, records, ways) for step, records in results.items()),
        "",
        *failures,
    ]
    figures = {str(step): records for step, records in results.items()}
    (options.out / "results.json").write_text(json.dumps(figures, indent=1))
    (options.out / "results.md").write_text("\n".join([*lines, ""]))
    print(*lines, sep="\n")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
