"""Times Braid as Python calls it, and checks every result. The exit status is 1 if one is wrong.

The first table has torch.compile with backend="braid", where anything left in PyTorch is a failure,
beside mode="reduce-overhead". Both have frozen weights, and both pay for PyTorch's guards. The peer
runs convolutions channels-last. The second table has braid.compile beside `braid bench`: device
tensors against the bound call, and NumPy arrays against the plain call.

Models, latency and errors are as in the suite's --help. Everything is compiled in parallel
processes, which then sleep and are timed in turn.
"""

import argparse
import functools
import statistics
import sys
import tempfile
import time
from pathlib import Path

from braid_runs import Braid
from cases import BRANCHY, PRECISIONS, SUITE, Case, Record
from workers import Worker, close_all

BACK_END_HEADINGS = (
    " " * 22 + "  Braid us       p99    error  allowed compile s   peer us peer error speed-up"
)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add_list = functools.partial(add, nargs="*", metavar="MODEL", choices=SUITE)
    add_list("--models", default=SUITE, help="for the back end (all)")
    add_list("--peer", default=BRANCHY, help="those that get a peer (the branchy ones)")
    add_list("--overhead", default=["mha12"], help="for the second table (mha12)")
    add("--precision", nargs="+", choices=PRECISIONS, default=["float16"], help="(float16)")
    add("--device", choices=["cuda", "cpu"], default="cuda")
    add("--no-freeze", dest="freeze", action="store_false", help="read the weights in place")
    add("--tune", action="store_true", help="tuning shares the GPU with the other processes")
    add("--braid", metavar="PATH", type=Path, default=Path("build/bin/braid"))
    add("--runs", type=int, default=200, help="timed calls, and ten times that for overhead (200)")
    add("--limit", metavar="SECONDS", type=int, default=1800, help="for all compiling (1800)")
    options = parser.parse_args()
    if options.runs < 1:
        parser.error("--runs must be at least 1")
    if options.overhead and not options.braid.is_file():
        parser.error(f"there is no program {options.braid}; build it, or pass --braid")
    return options


class Tables:
    def __init__(self) -> None:
        self.passed = True
        self.speed_ups: dict[str, list[float]] = {}

    def fail(self, case: Case, why: str) -> None:
        self.passed = False
        print(f"{case}: FAIL: {why}", flush=True)

    def back_end(self, case: Case, ours: Record, peer: Record | None) -> None:
        if "failure" in ours:
            return self.fail(case, ours["failure"])
        allowed = 1e-3 if case.precision == "float32" else 2 * ours["eager_error"]
        line = (
            f"{case!s:22} {ours['median_us']:9.1f} {ours['p99_us']:9.1f}"
            f" {ours['relative_error']:8.1e} {allowed:8.1e} {ours['compile_s']:9.0f}"
        )
        if not ours["relative_error"] <= allowed:
            self.fail(case, "the error is too large")
        elif peer and "failure" in peer:
            self.fail(case, f"the peer: {peer['failure']}")
        elif peer:
            speed_up = peer["median_us"] / ours["median_us"]
            line += f" {peer['median_us']:9.1f} {peer['relative_error']:10.1e} {speed_up:8.2f}"
            if case.model in BRANCHY:
                self.speed_ups.setdefault(case.precision, []).append(speed_up)
        print(line, flush=True)

    def overhead(self, case: Case, record: Record) -> None:
        if "failure" in record:
            return self.fail(case, record["failure"])
        for way, key in (
            ("file", "median_us"),
            ("module", "median_us"),
            ("numpy", "plain_median_us"),
        ):
            ours, theirs = record[way]["median_us"], record[key]
            print(
                f"{case!s:22} {way:7} {ours:9.1f} {theirs:9.1f} {ours - theirs:+9.1f}", flush=True
            )
            if not record[way]["relative_error"] <= max(2 * record["relative_error"], 1e-5):
                self.fail(case, f"the error through {way} is over twice that from C++")


def main() -> int:
    options = parse_arguments()
    wanted = {
        "peer": [name for name in options.peer if name in options.models],
        "braid": options.models,
        "overhead": options.overhead,
    }
    tables, start = Tables(), time.monotonic()
    with tempfile.TemporaryDirectory() as scratch:
        command = Braid(
            options.braid, options.device, options.tune, options.runs, options.limit, scratch
        )
        environment = {"TORCHINDUCTOR_COMPILE_THREADS": "4"}
        workers = {
            (way, case): Worker("python_calls", (way, case, command, options.freeze), environment)
            for way, names in wanted.items()
            for precision in dict.fromkeys(options.precision)
            for case in [Case(name, precision, 1) for name in dict.fromkeys(names)]
        }
        try:
            for (way, case), worker in workers.items():
                worker.wait_until_prepared(start + options.limit)
                state = worker.failure or "ready"
                print(
                    f"[{time.monotonic() - start:4.0f} s] {case}, {way}: {state}", file=sys.stderr
                )

            def measure(way: str, case: Case) -> Record:
                return workers[way, case].measure(options.limit) if (way, case) in workers else {}

            print(BACK_END_HEADINGS)
            for case in (case for way, case in workers if way == "braid"):
                tables.back_end(case, measure("braid", case), measure("peer", case))
            for precision, ratios in tables.speed_ups.items():
                mean = statistics.geometric_mean(ratios)
                print(f"{precision}: geometric mean of {len(ratios)} branchy models: {mean:.2f}")
            print(f"\n{'':30} Python us    C++ us      more")
            for case in (case for way, case in workers if way == "overhead"):
                tables.overhead(case, measure("overhead", case))
        finally:
            close_all(workers.values())
    return 0 if tables.passed else 1


if __name__ == "__main__":
    sys.exit(main())
