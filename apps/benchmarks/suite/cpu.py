"""Times Braid's CPU device against ONNX Runtime, on the same cores, in float32 at batch 1.

A MODEL is one of the suite, which is exported first, or a folder in ONNX's test-data layout:
model.onnx, and test_data_set_0 with inputs and expected outputs. A time counts only if the result
matches. Each side is called from a Python process of its own, and they take turns. Braid has its
default settings. ONNX Runtime has all its optimisations, and the better of two ways to use the
cores: within operators, or across branches. The table gives Braid's time and peak memory over ONNX
Runtime's, and Braid's predicted time over its real one.
"""

import argparse
import os
import statistics
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import cpu_race
import cpu_sides
from cases import BRANCHY, SUITE, Case, describe
from cpu_race import SPAWN


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="scripts/benchmark cpu",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("names", metavar="MODEL", nargs="*", default=SUITE, help="(the suite)")
    add("--avx2", action="store_true", help="hide AVX-512 from both sides")
    return cpu_race.parse_options(parser, SUITE, "a model of the suite", rounds=5)


def export(case: Case, folder: Path) -> None:
    import onnx_export

    onnx_export.export(case, folder)


def folder_of(name: str, models: Path) -> Path:
    if name not in SUITE:
        return Path(name)
    case = Case(name, "float32", 1)
    if not case.folder(models).exists():
        with ProcessPoolExecutor(1, SPAWN) as exporter:
            exporter.submit(export, case, case.folder(models)).result()
    return case.folder(models)


def hide_avx512(folder: Path) -> None:
    """From all processes that start from now on."""
    library = folder / "hide_avx512.so"
    source = Path(__file__).with_name("hide_avx512.cpp")
    subprocess.run(["gcc", "-O1", "-shared", "-fPIC", source, "-o", library], check=True)
    os.environ["LD_AUDIT"] = str(library)


def race(folder: Path, options: argparse.Namespace) -> list[float]:
    """A row of the table."""
    with ExitStack() as stack:

        def start(side: str) -> tuple[cpu_sides.Start, Callable[[], float]]:
            process = stack.enter_context(ProcessPoolExecutor(1, SPAWN))
            facts = process.submit(cpu_sides.start, side, folder, options.cores).result()
            return facts, lambda: process.submit(cpu_sides.median_ms, options.seconds).result()

        ours, our_turn = start("braid")
        theirs, their_turn = start("operators")
        turns = [our_turn, their_turn]
        if options.cores > 1:
            other, other_turn = start("branches")
            if other.ms < 1.2 * theirs.ms:
                turns.append(other_turn)
        rounds = [[turn() for turn in turns] for _ in range(options.rounds)]
    our_ms = min(times[0] for times in rounds)
    their_ms = min(min(times[1:]) for times in rounds)
    memory = ours.peak_mib / theirs.peak_mib
    return [our_ms, their_ms, our_ms / their_ms, memory, ours.predicted_ms / our_ms]


def report(options: argparse.Namespace, models: Path) -> int:
    print("| Model | Braid, ms | ONNX Runtime, ms | Time | Peak memory | Predicted |")
    print("|---|--:|--:|--:|--:|--:|")
    ratios = {}
    for name in options.names:
        try:
            row = race(folder_of(name, models), options)
        except Exception as error:
            print(f"{name}: {describe(error)}", file=sys.stderr)
            return 1
        ratios[name] = row[2]
        cells = " | ".join(f"{figure:.2f}" for figure in row)
        print(f"| {Path(name).name} | {cells} |", flush=True)
    print(f"| Geometric mean | | | {statistics.geometric_mean(ratios.values()):.2f} | | |")
    if ratios.keys() > set(BRANCHY):
        mean = statistics.geometric_mean(ratios[name] for name in BRANCHY)
        print(f"| The branchy six | | | {mean:.2f} | | |")
    return 0


def main() -> int:
    options = parse_options()

    def work(scratch: Path) -> int:
        if options.avx2:
            hide_avx512(scratch)
        return report(options, options.models or scratch)

    return cpu_race.on_cores(options.cores, work)


if __name__ == "__main__":
    sys.exit(main())
