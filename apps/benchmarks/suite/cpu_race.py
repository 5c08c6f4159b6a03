"""What the benchmarks against ONNX Runtime on the CPU share: their options, cores and folder."""

import argparse
import multiprocessing
import os
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from cases import positive

SPAWN = multiprocessing.get_context("spawn")


def parse_options(
    parser: argparse.ArgumentParser, known: Sequence[str], known_as: str, rounds: int
) -> argparse.Namespace:
    """`parser` already has the `names`, each of which is `known` or a folder."""
    cores, add = len(os.sched_getaffinity(0)), parser.add_argument
    add("--models", metavar="DIR", type=Path, help="keep the models here, and reuse them")
    add("--cores", type=positive, default=cores, help="for both sides (all)")
    add("--seconds", type=float, default=0.3, help="the least length of a turn (0.3)")
    turns = f"turns for each; the best median counts ({rounds})"
    add("--rounds", type=positive, default=rounds, help=turns)
    options = parser.parse_args()
    if options.cores > cores:
        parser.error(f"this process may use only {cores} cores")
    for name in options.names:
        if name not in known and not Path(name, "model.onnx").is_file():
            parser.error(f"'{name}' is neither {known_as} nor a folder with a model.onnx")
    return options


def on_cores(cores: int, work: Callable[[Path], int]) -> int:
    """`work` is given a scratch folder. The processes that it starts have the same cores."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
    with tempfile.TemporaryDirectory() as scratch:
        return work(Path(scratch))
