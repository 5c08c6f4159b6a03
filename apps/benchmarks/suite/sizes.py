"""Times Braid on a load whose sizes vary, and checks results. The exit status is 1 on a failure.

The load is 2,000 calls from Python with lengths drawn evenly from 4 to 512, on minilm (the
architecture of all-MiniLM-L6-v2) and bert, and 500 calls with batches of 1 to 32 on resnet50.
Weights are seeded. Each call is timed until the device is idle, with its input already there.
The routes are an ONNX export with an open size, braid.compile of the module, and the torch.compile
back end with frozen weights. The parts are:

  load     The whole load from an empty cache with no range given, opening and tracing included;
           then the load again, for the steady time; and the memory after it.
  largest  The largest size alone, in a plan of its own: its time and its memory.
  exact    Plans for three more sizes. With `largest`, they are what a steady call is compared to.
  peers    The steady load by torch.compile(dynamic=True), frozen and channels-last, with and
           without CUDA graphs.
  range    Preparing the range from an empty cache, and how much longer than a steady call the
           slowest call then takes; opening the saved plan; and preparing from the kernel cache.
           The last two are in a new process. The back end has no ranges.
  threads  Calls a second of four threads over one, on minilm at length 32, each on its own stream.
  real     On the CPU, with Xenova/all-MiniLM-L6-v2, which is downloaded: 300 calls made twice each
           in a row, the first calls over the second, and the distance from ONNX Runtime.

Each part and route has a process and an empty cache of its own. All prepare side by side, and then
sleep and are timed in turn. The first pass of `load` is part of the preparing, and so shares the
cores and the card, unless you give --alone. The other processes yield the cores to it.

Memory on the device is what the card gains when the model is dropped. The process's is its resident
memory. Error is the relative L2 distance from PyTorch's float32 result, at about ten sizes. It may
be at most twice eager PyTorch's in float16, and 1e-3 in float32.

Each figure is printed, and added to figures.jsonl, as soon as it is known.
"""

import argparse
import json
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from cases import Record
from size_cases import MODELS, ROUTES, Job
from workers import Worker, close_all

PARTS = ("load", "largest", "exact", "peers", "threads", "range", "real")
PEERS = ("compile", "graphs")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--models", nargs="+", choices=MODELS, default=MODELS, help="(all)")
    add("--routes", nargs="+", choices=ROUTES, default=ROUTES, help="(all)")
    add("--parts", nargs="+", choices=PARTS, default=PARTS[:-1], help="(all but real)")
    add("--device", choices=["cuda", "cpu"], default="cuda", help="float16, or on the CPU float32")
    add("--alone", action="store_true", help="time the first pass of each load in its turn")
    add("--small", action="store_true", help="tiny models and loads, to try the benchmark itself")
    add("--limit", metavar="SECONDS", type=float, default=1800, help="for all preparing (1800)")
    add("--turn", metavar="SECONDS", type=float, default=600, help="for each turn (600)")
    add("--total", metavar="SECONDS", type=float, default=7200, help="for the whole run (7200)")
    add("--exports", metavar="DIR", type=Path, help="keep the exports here, and reuse them")
    add("--out", metavar="DIR", type=Path, default=Path("out/sizes"))
    return parser.parse_args()


def wanted(options: argparse.Namespace) -> list[tuple[str, str, str]]:
    """Parts, models and routes, in the order of their turns."""
    rows = [("real", "minilm", "onnx")] if "real" in options.parts else []
    for part in (part for part in PARTS[:-1] if part in options.parts):
        for model in dict.fromkeys(options.models):
            routes = dict.fromkeys(options.routes)
            if part == "peers":
                rows += [(part, model, peer) for peer in PEERS[: 1 + (options.device == "cuda")]]
            elif part == "range":
                steps = "range", "reopen"
                rows += [(s, model, route) for route in routes if route != "backend" for s in steps]
            elif part != "threads" or model == "minilm":
                rows += [(part, model, route) for route in routes]
    return rows


def start(job: Job) -> Worker:
    environment = {
        "BRAID_CACHE_DIR": str(job.scratch / "braid"),
        "CUDA_CACHE_PATH": str(job.scratch / "cuda"),
        "TORCHINDUCTOR_CACHE_DIR": str(job.scratch / "inductor"),
        "TRITON_CACHE_DIR": str(job.scratch / "triton"),
        "TORCHINDUCTOR_COMPILE_THREADS": "4",
    }
    module = {"export": "size_models", "real": "size_sentences"}.get(job.part, "size_parts")
    return Worker(module, (job,), environment)


def run(options: argparse.Namespace, scratch: Path, figures: Path) -> None:
    began = time.monotonic()

    def job(part: str, model: str, route: str) -> Job:
        own = scratch / f"{'range' if part == 'reopen' else part}-{model}-{route}"
        own.mkdir(exist_ok=True)
        exports = options.exports or scratch / "exports"
        flags = options.device, options.small, options.alone
        return Job(part, model, route, *flags, exports, own, figures)

    rows = wanted(options)
    exported = {model for part, model, route in rows if route == "onnx" and part != "real"}
    models = dict.fromkeys(model for part, model, _ in rows if part != "real")
    rows[:0] = [("export", model, "onnx" if model in exported else "module") for model in models]
    workers = {each: start(each) for each in (job(*row) for row in rows)}
    try:
        for each, worker in workers.items():
            worker.wait_until_prepared(began + min(options.limit, options.total))
            if each.part == "export" and worker.failure:
                for other in (x for x in workers if (x.model, x.route) == (each.model, "onnx")):
                    workers[other].process.kill()
        print(f"prepared after {time.monotonic() - began:.0f} s", file=sys.stderr, flush=True)
        for each, worker in workers.items():
            left = began + options.total - time.monotonic()
            if each.part != "export" and left > 0:
                worker.measure(min(options.turn, left))
            if failure := worker.failure or (left <= 0 and "its turn came after --total"):
                each.note(failure=failure)
    finally:
        close_all(workers.values(), grace_s=2)


def ratio(top: float | None, bottom: float | None) -> float | None:
    return top / bottom if top is not None and bottom else None


def column(found: dict[tuple[str, str, str], Record], model: str, route: str) -> Record:
    """The table's rows, by their headings. A part that failed has no figures."""

    def part(name: str, way: str = route) -> Record:
        record = found.get((name, model, way), {})
        return {} if "failure" in record else record

    load, largest, ranged, reopened = map(part, ("load", "largest", "range", "reopen"))
    exact = part("exact").get("us", {}) | largest.get("us", {})
    slower = [load["us"][size] / us for size, us in exact.items() if size in load.get("us", {})]
    peers = [s for peer in PEERS if (s := part("peers", peer).get("steady_s"))]
    return {
        "The whole load from an empty cache, s (under 15)": load.get("first_s"),
        "Prepared: slowest call over a steady one, ms (under 5)": ranged.get("slowest_ms"),
        "Preparing the range, s (under 15)": ranged.get("prepare_s"),
        "The same from the cache, s (under 3)": reopened.get("prepare_s"),
        "The same from a saved plan, s (under 3)": reopened.get("open_s"),
        "Steady time over an exact plan's, mean (1.1)": statistics.mean(slower) if slower else None,
        "The same, worst (1.25)": max(slower, default=None),
        "The steady load, s": load.get("steady_s"),
        "Times faster than the best peer (1.5)": ratio(
            min(peers, default=None), load.get("steady_s")
        ),
        "Device memory over the largest size's (1.25)": ratio(
            load.get("device_mb"), largest.get("device_mb")
        ),
        "Process memory over the largest size's (1.25)": ratio(
            load.get("process_mb"), largest.get("process_mb")
        ),
        "Four threads over one (2.5)": part("threads").get("four_over_one"),
        "Real model: first calls over second (1.05)": part("real").get("first_over_second"),
    }


def main() -> int:
    options = parse_arguments()
    options.out.mkdir(parents=True, exist_ok=True)
    figures = options.out / "figures.jsonl"
    figures.write_text("")
    with tempfile.TemporaryDirectory(prefix="braid-sizes-", ignore_cleanup_errors=True) as scratch:
        run(options, Path(scratch), figures)

    found: dict[tuple[str, str, str], Record] = defaultdict(dict)
    for record in map(json.loads, figures.read_text().splitlines()):
        found[record["part"], record["model"], record["route"]] |= record
    columns = {
        f"{model} {route}": figures_of
        for model in MODELS
        for route in ROUTES
        if any((figures_of := column(found, model, route)).values())
    }
    lines = ["| | " + " | ".join(columns) + " |", "|---|" + "--:|" * len(columns)]
    for heading in column({}, "", ""):
        cells = [each[heading] for each in columns.values()]
        if any(x is not None for x in cells):
            texts = ("" if x is None else f"{x:.2f}" for x in cells)
            lines.append(f"| {heading} | {' | '.join(texts)} |")
    failures = [
        f"FAIL {' '.join(key)}: {x['failure']}" for key, x in found.items() if "failure" in x
    ]
    (options.out / "results.md").write_text("\n".join([*lines, "", *failures, ""]))
    print(*lines, *failures, sep="\n")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
