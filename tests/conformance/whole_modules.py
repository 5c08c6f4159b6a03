"""Says whether `braid.compile` and the back end take each module whole, and agree with PyTorch.

LIBRARY:NAME is as for architectures.py, and suite:NAME is a model of the benchmark. With --time it
also gives what a call of the snapshot costs in Python, with the run itself left out.
"""

import argparse
import importlib.util
import sys
import time
import warnings
from pathlib import Path
from unittest import mock

import architectures
import torch
from torch.utils import _pytree as pytree

import braid

SUITE = Path(__file__).resolve().parents[2] / "apps/benchmarks/suite"
TOLERANCE = 1e-3


def from_suite(name):
    sys.path.append(str(SUITE))
    spec = importlib.util.spec_from_file_location("suite", SUITE / "architectures.py")
    suite = sys.modules["suite"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(suite)
    with torch.no_grad():
        model, x, _ = suite.build(argparse.Namespace(model=name, batch=1, dtype="float32"))
    return model, (x,), {}


def build(architecture):
    """The module, and the arguments of a call by position and by name."""
    library, _, name = architecture.partition(":")
    if library == "suite":
        return from_suite(name)
    model, feeds = architectures.build(architecture)
    if library == "transformers":
        return model, (), feeds[0]
    return model, tuple(feeds[0].values()), {}


def disagreement(actual, expected):
    (ours, our_structure), (theirs, structure) = map(pytree.tree_flatten, (actual, expected))
    if our_structure != structure:
        return "another structure"
    for a, b in zip(ours, theirs, strict=True):
        if not isinstance(b, torch.Tensor):
            continue
        if (a.shape, a.dtype) != (b.shape, b.dtype):
            return f"{a.dtype}{[*a.shape]} for {b.dtype}{[*b.shape]}"
        if any(n > 1 and s != t for n, s, t in zip(a.shape, a.stride(), b.stride(), strict=True)):
            return f"strides {a.stride()} for {b.stride()}"
        error = float(torch.dist(a.double(), b.double()) / b.double().norm())
        if not error <= TOLERANCE:
            return f"an error of {error:.1e}"
    return ""


def python_microseconds(model, args, kwargs):
    with mock.patch.object(braid._core.SizedModel, "run_on", staticmethod(lambda *_: None)):
        fast = braid.compile(model, kwargs or args)
    rounds = []
    for _ in range(200):
        start = time.perf_counter()
        for _ in range(50):
            fast(*args, **kwargs)
        rounds.append((time.perf_counter() - start) / 50 * 1e6)
    return min(rounds)


def try_route(route, model, args, kwargs):
    torch.compiler.reset()
    start = time.perf_counter()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", braid.FallbackWarning)
        if route == "snapshot":
            fast = braid.compile(model, kwargs or args)
        else:
            fast = torch.compile(model, backend="braid", fullgraph=True, dynamic=False)
        actual = fast(*args, **kwargs)
    seconds = time.perf_counter() - start
    if problem := disagreement(actual, model(*args, **kwargs)):
        return "WRONG", problem
    fallbacks = [str(each.message) for each in caught if each.category is braid.FallbackWarning]
    return ("NOT WHOLE", fallbacks[0]) if fallbacks else ("PASS", f"compiled in {seconds:.1f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("architectures", nargs="+", metavar="LIBRARY:NAME")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--route", choices=["snapshot", "backend"], action="append")
    parser.add_argument("--time", action="store_true")
    options = parser.parse_args()
    torch.backends.cudnn.allow_tf32 = False

    statuses = set()
    for architecture in options.architectures:
        model, *inputs = build(architecture)
        model.eval().to(options.device)
        args, kwargs = pytree.tree_map(lambda x: x.to(options.device), inputs)
        for route in options.route or ["snapshot", "backend"]:
            try:
                with torch.no_grad():
                    status, note = try_route(route, model, args, kwargs)
            except Exception as error:
                status, note = "FAILED", " ".join(str(error).split())
            if options.time and route == "snapshot" and status == "PASS":
                note += (
                    f"; a call takes {python_microseconds(model, args, kwargs):.2f} us in Python"
                )
            print(f"{status:9} {architecture:40} {route:8} {note[:300]}", flush=True)
            statuses.add(status)
    return 0 if statuses == {"PASS"} else 1


if __name__ == "__main__":
    sys.exit(main())
