"""Runs PyTorch's OpInfo samples through both routes, and lists where they differ from PyTorch.

Each sample is also called with a NaN, an infinity, a zero or a bad index in one element, and a call
that PyTorch refuses must fail. In the list, "nan@1" is a NaN in tensor 1, and "~" marks a tensor
that is not contiguous.
"""

import argparse
import faulthandler
import fnmatch
import logging
import multiprocessing
import os
import queue
import random
import sys
import time
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from typing import Any, NamedTuple

import torch
from opinfo_cases import OPERATORS, Call, Case, cases_of, copy_of
from torch import Tensor
from torch.utils._pytree import tree_leaves

import braid

TYPES = "float32", "float16", "bfloat16", "float64", "int64", "uint8", "bool"

# Relative to the largest result. PyTorch rounds after each step, and a fused kernel at its end.
TOLERANCES = {torch.float64: 1e-9, torch.float32: 1e-4, torch.float16: 1e-2, torch.bfloat16: 5e-2}

Run = Callable[..., Any]


def snapshot(module: Call) -> Run:
    compiled: list[Run] = []

    def run(*inputs: Tensor) -> Any:
        if not compiled:
            compiled.append(braid.compile(module, tuple(map(copy_of, inputs))))
        return compiled[0](*inputs)

    return run


def backend(module: Call) -> Run:
    torch.compiler.reset()
    return torch.compile(module, backend="braid", dynamic=False)


ROUTES = {"snapshot": snapshot, "backend": backend}


class Findings(NamedTuple):
    counts: Counter[str]
    lines: list[str]


def outcome(run: Run, tensors: list[Tensor], device: str | None = None) -> list[Any] | Exception:
    inputs = [x.to(device) if device else x for x in map(copy_of, tensors)]
    torch.manual_seed(0)
    try:
        with torch.no_grad():
            results = tree_leaves(run(*inputs))
            if any(x.is_cuda for x in inputs):
                torch.cuda.synchronize()
                run(*map(copy_of, tensors))  # A run that returned at once fails in the next call.
    except Exception as error:
        return error
    return results


def difference(actual: Any, expected: Any, is_exact: bool) -> str:
    if not isinstance(expected, Tensor) or not isinstance(actual, Tensor):
        return "" if repr(actual) == repr(expected) else f"{actual!r} for {expected!r}"
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return f"{actual.dtype}{list(actual.shape)} for {expected.dtype}{list(expected.shape)}"
    actual, expected = actual.to_dense().cpu(), expected.to_dense().cpu()
    if expected.dtype in TOLERANCES and expected.numel() > 0:
        relative = TOLERANCES[expected.dtype]
        largest = max(expected.double().nan_to_num(0, 0, 0).abs().max().item(), 1)
        absolute = torch.finfo(expected.dtype).tiny if is_exact else relative * largest
        agrees = torch.isclose(actual.double(), expected.double(), relative, absolute, True)
    elif expected.is_complex():
        agrees = torch.isclose(actual.cdouble(), expected.cdouble(), 1e-4, 1e-4, True)
    else:
        agrees = actual == expected
    if agrees.all():
        return ""
    return f"{actual[~agrees][0].item():.6g} for {expected[~agrees][0].item():.6g}"


def cause(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:140]}"


def disagreement(actual: list[Any] | Exception, expected: list[Any] | Exception, case: Case) -> str:
    if isinstance(expected, Exception):
        return "" if isinstance(actual, Exception) else f"an answer for {cause(expected)}"
    if isinstance(actual, Exception):
        return cause(actual)
    if len(actual) != len(expected):
        return f"{len(actual)} results for {len(expected)}"
    pairs = zip(actual, expected, strict=True)
    return next(filter(None, (difference(a, b, case.is_exact) for a, b in pairs)), "")


def check_case(case: Case, route: str, device: str, counts: Counter[str]) -> Iterator[str]:
    """The calls that disagree."""
    fast, falls_back = ROUTES[route](case.module), False
    for name, tensors in case.calls.items():
        # On a GPU, PyTorch divides by zero in silence, and a bad index ends all use of the device.
        expected = outcome(case.module, tensors, "cpu")
        is_refused = isinstance(expected, Exception)
        if device != "cpu" and is_refused and name == "plain":
            return
        if device != "cpu" and is_refused and falls_back:
            continue
        if device != "cpu" and not is_refused:
            expected = outcome(case.module, tensors)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", braid.FallbackWarning)
            actual = outcome(fast, tensors)
        falls_back |= any(warning.category is braid.FallbackWarning for warning in caught)
        counts["calls that fell back" if falls_back else "calls"] += 1
        if problem := disagreement(actual, expected, case):
            yield f"{name}{' (fell back)' if falls_back else ''}: {problem}"
        if name == "plain" and isinstance(actual, Exception):
            return  # Each further call would be compiled again.


def check_operator(name: str, settings: argparse.Namespace) -> Findings:
    """One line for the first disagreement of each type, which stands for the rest."""
    counts: Counter[str] = Counter()
    found = defaultdict(list)
    for turn, dtype in enumerate(settings.types):
        cases = cases_of(
            name, getattr(torch, dtype), settings.device, settings.samples, settings.seed
        )
        for i, case in enumerate(cases, turn):
            routes = [settings.routes[i % len(settings.routes)]]
            for route in routes if settings.alternate else settings.routes:
                if problems := list(check_case(case, route, settings.device, counts)):
                    counts["disagreements"] += len(problems)
                    found[dtype].append(f"{route} {case.describe()[:200]} {problems[0]}")
    shown = None if settings.verbose else 1
    lines = [
        f"{name} {dtype} x{len(texts)}: {text}"
        for dtype, texts in found.items()
        for text in texts[:shown]
    ]
    return Findings(counts, lines)


def crash(name: str, error: Exception) -> Findings:
    return Findings(Counter(crashes=1), [f"{name} crashed: {cause(error)}"])


def work(name: str, settings: argparse.Namespace) -> Findings:
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    torch.set_num_threads(1)
    faulthandler.dump_traceback_later(settings.limit, exit=True)
    try:
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            findings = check_operator(name, settings)
    except Exception as error:
        findings = crash(name, error)
    if settings.device != "cpu":
        torch.cuda.synchronize()  # Raises if the device is lost, and the process is then replaced.
    faulthandler.cancel_dump_traceback_later()
    return findings


class Workers:
    """Processes that fail one at a time, because PyTorch itself may crash or hang on bad input."""

    def __init__(self, count: int) -> None:
        self.idle: queue.SimpleQueue[ProcessPoolExecutor | None] = queue.SimpleQueue()
        for _ in range(count):
            self.idle.put(None)

    def work(self, name: str, settings: argparse.Namespace) -> Findings:
        process = self.idle.get() or ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        try:
            findings = process.submit(work, name, settings).result()
        except Exception as error:
            process.shutdown()
            self.idle.put(None)
            return crash(name, error)
        self.idle.put(process)
        return findings

    def stop(self) -> None:
        while not self.idle.empty():
            if process := self.idle.get():
                process.shutdown()


def parse(words: list[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("operators", nargs="*", default=["*"], help="names, with wildcards")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--types", nargs="+", default=TYPES)
    parser.add_argument("--routes", nargs="+", default=[*ROUTES], choices=ROUTES)
    parser.add_argument("--alternate", action="store_true", help="one route for each sample")
    parser.add_argument("--samples", type=int, default=3, help="for each operator and type")
    parser.add_argument("--more", type=int, default=0, help="further operators, drawn by the seed")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--seconds", type=float, default=1e9, help="start no operator after this")
    parser.add_argument("--limit", type=float, default=120, help="seconds for one operator")
    parser.add_argument("--verbose", action="store_true", help="list every sample that disagrees")
    return parser.parse_args(words)


def main() -> int:
    settings = parse()
    matches = {pattern: fnmatch.filter(OPERATORS, pattern) for pattern in settings.operators}
    if unknown := [pattern for pattern, names in matches.items() if not names]:
        sys.exit(f"no operator is named {', '.join(unknown)}")
    chance = random.Random(settings.seed)
    names = sorted(set(chance.sample([*OPERATORS], settings.more)).union(*matches.values()))
    chance.shuffle(names)
    workers, end = Workers(settings.jobs), time.monotonic() + settings.seconds
    check = work if settings.jobs == 1 else workers.work

    def report(name: str) -> Counter[str]:
        if time.monotonic() > end:
            return Counter({"operators not reached": 1})
        findings = check(name, settings)
        print("".join(f"{line}\n" for line in findings.lines), end="", flush=True)
        return findings.counts + Counter(operators=1)

    with ThreadPoolExecutor(settings.jobs) as pool:
        counts = sum(pool.map(report, names), Counter())
    print(", ".join(f"{count} {what}" for what, count in sorted(counts.items())), flush=True)
    workers.stop()
    return 1 if counts["disagreements"] or counts["crashes"] else 0


if __name__ == "__main__":
    sys.exit(main())
