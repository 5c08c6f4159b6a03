"""Times files as people deploy them on Braid's CPU device, against ONNX Runtime on the same cores.

A FILE is one of the twelve below, or a folder in ONNX's test-data layout. The twelve are downloaded
from the Hugging Face hub, or made with the tools that people use: ONNX Runtime's quantisers and
optimiser, its GenAI builder, Optimum and PyTorch. Each has inputs of two or three sizes.

Each side is called from a Python process of its own, and they take turns. Braid has its default
settings, and ONNX Runtime has all its optimisations. A time counts only if Braid's result is within
the folder's tolerance.txt, in the relative L2 error. A file's ratio is the geometric mean of its
sizes'.
"""

import argparse
import statistics
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import cpu_race
import cpu_sides
from cases import describe
from cpu_race import SPAWN

NAMES = [
    *("minilm_int8", "minilm_int4", "minilm_fused", "minilm_fused_int8"),
    *("resnet18_qdq", "resnet18_qoperator", "smollm2_past", "smollm2_int4"),
    *("whisper_merged", "piper", "kokoro", "faster_rcnn"),
]
models: list[Any] = []  # In a side's process, its one model.


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="scripts/benchmark deployed",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("names", metavar="FILE", nargs="*", default=NAMES, help=f"({', '.join(NAMES)})")
    return cpu_race.parse_options(parser, NAMES, "one of the twelve", rounds=3)


def make_file(name: str, folder: Path) -> None:
    import deployed_files

    deployed_files.write(name, folder)


def folder_of(name: str, kept: Path) -> Path:
    if name not in NAMES:
        return Path(name)
    if not (kept / name / "tolerance.txt").exists():
        with ProcessPoolExecutor(1, SPAWN) as maker:
            maker.submit(make_file, name, kept / name).result()
    return kept / name


def open_braid(path: Path) -> None:
    import braid

    model = braid.compile(path, device="cpu")
    models.append(lambda inputs: model(*inputs))


def open_onnxruntime(path: Path, cores: int) -> None:
    session = cpu_sides.session_for(path, cores, across_branches=False)
    names = [port.name for port in session.get_inputs()]
    models.append(lambda inputs: tuple(session.run(None, dict(zip(names, inputs, strict=True)))))


def choose_inputs(data_set: Path) -> float:
    """Gives the largest error of any output."""
    from deployed_answers import largest_error

    inputs = cpu_sides.read_tensors(data_set, "input")
    cpu_sides.started[:] = [lambda: models[0](inputs)]
    results = models[0](inputs)
    listed = results if isinstance(results, tuple) else [results]
    return largest_error(listed, cpu_sides.read_tensors(data_set, "output"))


def race(folder: Path, options: argparse.Namespace) -> list[tuple[float, float]]:
    """The milliseconds of both sides, for each data set."""
    stated = folder / "tolerance.txt"
    tolerance = float(stated.read_text()) if stated.exists() else cpu_sides.TOLERANCE
    times = []
    with ProcessPoolExecutor(1, SPAWN) as ours, ProcessPoolExecutor(1, SPAWN) as theirs:
        ours.submit(open_braid, folder / "model.onnx").result()
        theirs.submit(open_onnxruntime, folder / "model.onnx", options.cores).result()
        for data_set in sorted(folder.glob("test_data_set_*")):
            theirs.submit(choose_inputs, data_set).result()
            error = ours.submit(choose_inputs, data_set).result()
            if not error <= tolerance:
                raise ValueError(f"the error in {data_set.name} is {error:.1e}, over {tolerance}")
            rounds = [
                [
                    side.submit(cpu_sides.median_ms, options.seconds).result()
                    for side in (ours, theirs)
                ]
                for _ in range(options.rounds)
            ]
            times.append((min(turn[0] for turn in rounds), min(turn[1] for turn in rounds)))
    return times


def report(options: argparse.Namespace, kept: Path) -> int:
    print("| File | Braid, ms | ONNX Runtime, ms | Ratio |")
    print("|---|--:|--:|--:|")
    ratios = []
    for name in options.names:
        try:
            times = race(folder_of(name, kept), options)
            ratios.append(statistics.geometric_mean(ours / theirs for ours, theirs in times))
        except Exception as error:
            print(f"{name}: {describe(error)}", file=sys.stderr)
            continue
        cells = [", ".join(f"{ms:.1f}" for ms in side) for side in zip(*times, strict=True)]
        print(f"| {Path(name).name} | {' | '.join(cells)} | {ratios[-1]:.2f} |", flush=True)
    if len(ratios) < len(options.names):
        return 1
    print(f"| Geometric mean | | | {statistics.geometric_mean(ratios):.2f} |")
    return 0


def main() -> int:
    options = parse_options()
    return cpu_race.on_cores(options.cores, lambda kept: report(options, options.models or kept))


if __name__ == "__main__":
    sys.exit(main())
