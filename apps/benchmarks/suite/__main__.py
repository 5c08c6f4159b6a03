"""Times Braid and PyTorch on twelve models, on one card in one run, and checks every result.

Writes results.json, results.md and results.png. The exit status is 1 if anything failed.

Models have seeded random weights, so nothing is downloaded. Braid loads an ONNX export that ONNX
Runtime has checked, with half weights for float16. PyTorch runs convolutions channels-last, lets
cuDNN choose algorithms by timing, and takes part as these peers:
  eager    the module as written
  graph    its kernels as a CUDA graph of one stream
  streams  its kernels as a CUDA graph of many streams, by greedy chains
  compile  torch.compile with frozen weights, as a CUDA graph
  fused    mha12 rewritten by hand, as a CUDA graph; a yardstick that is never "the best peer"

In float32, TF32 is off in both cuBLAS and cuDNN, and Braid has its default precision.

Latency is the host's time from the call until the device is idle, with inputs already on the
device: the median and p99 of --runs calls, after a tenth as many to warm up. That is Braid's bound
call; its plain call also copies from and to the host. Exports and peers are prepared in parallel
processes. These then sleep, are timed in turn, and exit before Braid tunes and is timed.

Error is the relative L2 distance of the last timed result from PyTorch's float32 result on the
CPU. A time counts only with an error of at most 1e-3 in float32, or at most twice the eager peer's
in tf32 and float16.

Unless --no-tune is given, Braid is tuned. "Untuned over tuned" is from one more process, in which
the two plans take three turns each.

Compile times start from empty caches; Braid's includes tuning, and a second process gives its time
from the cache. torch.compile has four compile threads and shares the cores with the other models'
preparation, which lengthens its time: run one model and precision to see it undisturbed.

Memory never includes the CUDA context. Braid's is its weights, arena, inputs and outputs. A peer's
is one copy of the weights, the input, and the peak that one call allocates. Its "in all" adds what
it holds besides, such as frozen copies of weights and library workspaces.

The lower bound is one empty graph launch plus the largest of: the critical path of Braid's kernel
times (estimates under --no-tune), its operations over the card's matrix rate, and its bytes over
the card's bandwidth. Both rates are measured here. A model that fits in L2 can beat that bandwidth.
The matrix rate for float32 on a GPU is a third of TF32's, as Braid takes three products for one.
The physical floor is that of `braid explain`, into which no kernel's time enters.
"""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path

import report
from braid_runs import Braid
from cases import OTHERS, PEERS, PRECISIONS, SUITE, Case, Record, positive
from workers import Worker, close_all


def listed(known: tuple[str, ...], text: str) -> list[str]:
    words = list(dict.fromkeys(word for word in text.split(",") if word))
    if unknown := [word for word in words if word not in known]:
        raise argparse.ArgumentTypeError(f"'{unknown[0]}' is not one of {', '.join(known)}")
    return words


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "suite", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    models = SUITE + OTHERS
    add(
        "names", metavar="MODEL", nargs="*", type=lambda text: listed(models, text), help="(twelve)"
    )
    add("--others", action="store_true", help=f"take these instead: {', '.join(OTHERS)}")
    add("--device", choices=["cuda", "cpu"], default="cuda", help="cpu has only the eager peer")
    add("--precision", type=lambda text: listed(PRECISIONS, text), help="a list (float16,float32)")
    add("--batch", type=positive, default=1, help="towers has 64 rows for each (1)")
    add("--peers", type=lambda text: listed(PEERS, text), help="a list (all); eager always runs")
    add("--peers-from", metavar="JSON", type=Path, help="reuse an earlier run's peers, and say so")
    add("--braid", metavar="PATH", type=Path, default=Path("build/bin/braid"))
    add("--no-tune", dest="tune", action="store_false")
    add("--runs", type=positive, default=100, help="timed calls (100)")
    add("--limit", metavar="SECONDS", type=positive, default=1800, help="for any one step (1800)")
    add("--models", metavar="DIR", type=Path, help="keep the exports here, and reuse them")
    add("--out", metavar="DIR", type=Path, default=Path("out/benchmark"))
    options = parser.parse_intermixed_args()

    on_gpu = options.device == "cuda"
    named = [name for name in models if name in sum(options.names, [])]
    options.names = named or (OTHERS if options.others else SUITE)
    options.precision = options.precision or (["float16", "float32"] if on_gpu else ["float32"])
    if not on_gpu and ("tf32" in options.precision or set(options.peers or []) - {"eager"}):
        parser.error("tf32, and every peer but eager, need a GPU")
    if options.peers is None:
        options.peers = PEERS if on_gpu else []
    options.peers = [peer for peer in PEERS if peer == "eager" or peer in options.peers]
    if not options.braid.is_file():
        parser.error(f"there is no program {options.braid}; build it, or pass --braid")
    if options.peers_from and options.peers_from.resolve().parent == options.out.resolve():
        parser.error("this run would overwrite --peers-from; choose another --out")
    return options


class Benchmark:
    """One run. Whatever is measured is saved at once, and a failure is just another result."""

    def __init__(self, options: argparse.Namespace, scratch: Path) -> None:
        self.options = options
        self.scratch = scratch
        self.models: Path = options.models or scratch / "models"
        self.start = time.monotonic()
        self.records: dict[Case, Record] = {
            Case(name, precision, options.batch): {"model": name, "precision": precision}
            for precision in options.precision
            for name in options.names
        }
        self.results: Record = {
            "version": 1,
            "device": options.device,
            "batch": options.batch,
            "runs": options.runs,
            "tune": options.tune and options.device == "cuda",
            "cases": list(self.records.values()),
        }

    def progress(self, message: str) -> None:
        print(f"[{time.monotonic() - self.start:4.0f} s] {message}", file=sys.stderr, flush=True)

    def save(self) -> None:
        texts = {"json": json.dumps(self.results, indent=1), "md": report.markdown(self.results)}
        for extension, text in texts.items():
            partial = self.options.out / "results.partial"
            partial.write_text(text + "\n")
            partial.replace(partial.with_suffix(f".{extension}"))

    def reuse_peers(self, path: Path) -> None:
        try:
            earlier = json.loads(path.read_text())
            if any(earlier[key] != self.results[key] for key in ("version", "device", "batch")):
                raise ValueError("its version, device or batch is not this run's")
            cases = {(case["model"], case["precision"]): case for case in earlier["cases"]}
            for case, record in self.records.items():
                record["peers"] = cases[case.model, case.precision]["peers"]
            self.results |= {"card": earlier["card"], "peers_reused": True}
        except KeyError as error:
            raise SystemExit(f"{path} has no results for {error}") from error
        except (OSError, TypeError, ValueError) as error:
            raise SystemExit(f"{path}: {error}") from error

    def start_peers(self, case: Case) -> Worker:
        caches = Path(tempfile.mkdtemp(dir=self.scratch))
        environment = {
            "TORCHINDUCTOR_CACHE_DIR": str(caches / "inductor"),
            "TRITON_CACHE_DIR": str(caches / "triton"),
            "TORCHINDUCTOR_COMPILE_THREADS": "4",
        }
        arguments = (case, self.options.device, self.options.peers, self.options.runs)
        return Worker("peers", arguments, environment)

    def export_and_time_peers(self) -> None:
        # tf32 and float32 share one export.
        wanted = {case.folder(self.models): case for case in self.records}
        exports = {
            folder: Worker("onnx_export", (case, folder))
            for folder, case in wanted.items()
            if not folder.exists()
        }
        peers = {
            case: self.start_peers(case)
            for case, record in self.records.items()
            if "peers" not in record
        }
        cards = [Worker("card", (self.options.device, self.options.precision))] if peers else []
        workers = [*exports.values(), *peers.values(), *cards]
        try:
            self.progress(f"preparing in {len(workers)} processes")
            deadline = time.monotonic() + self.options.limit
            for worker in workers:
                worker.wait_until_prepared(deadline)
            close_all(exports.values())
            for case, record in self.records.items():
                if (export := exports.get(case.folder(self.models))) and export.failure:
                    record["braid"] = {"failure": f"export: {export.failure}"}

            for case, worker in peers.items():
                self.progress(f"{case}: timing the peers")
                timed = worker.measure(self.options.limit)
                self.records[case]["peers"] = {"eager": timed} if worker.failure else timed
                self.save()
            # Last, because large products heat the card and lower its clock.
            for worker in cards:
                self.results["card"] = worker.measure(self.options.limit)
                self.save()
        finally:
            close_all(workers)

    def time_braid(self, braid: Braid) -> None:
        for case, record in self.records.items():
            if "braid" not in record:
                record["braid"] = braid.measure(case.folder(self.models), case.precision)
            self.save()
            self.progress(f"{case}: {report.headline(record)}")


def main() -> int:
    options = parse_arguments()
    options.out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="braid-suite-", ignore_cleanup_errors=True) as scratch:
        benchmark = Benchmark(options, Path(scratch))
        results = benchmark.results
        if options.peers_from:
            benchmark.reuse_peers(options.peers_from)
        braid = Braid(
            options.braid, options.device, results["tune"], options.runs, options.limit, scratch
        )
        # First, so that a program that cannot use the device is found out before minutes are spent.
        results["empty_launch"] = braid.empty_launch()
        if failure := results["empty_launch"].get("failure"):
            raise SystemExit(f"{options.braid} does not run on {options.device}: {failure}")
        benchmark.export_and_time_peers()
        benchmark.time_braid(braid)
    print(report.markdown(results), flush=True)

    import chart  # Late, so that a fault in matplotlib costs only the chart.

    chart.draw(results, options.out / "results.png")
    return 1 if report.failures(results) else 0


if __name__ == "__main__":
    sys.exit(main())
