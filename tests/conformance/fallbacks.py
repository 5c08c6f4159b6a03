"""Counts the operators of PyTorch's OpInfo of which a snapshot leaves some part to PyTorch.

Each is given one seeded sample in float32. The exit status is 1 unless fewer than 50 fall back, not
counting the families that Braid does not aim at.
"""

import argparse
import fnmatch
import logging
import sys
import warnings

import torch
from opinfo_cases import OPERATORS, cases_of

import braid

MOST = 49

FAMILIES = {
    "libraries": "linalg.* fft.* special.* signal.* masked.* sparse.* to_sparse",
    "factorisations": "cholesky* geqrf lu lu_* matrix_exp ormqr qr triangular_solve svd* pca_* "
    "pinverse logdet norm.nuc",
    "complex numbers": "view_as_complex complex polar stft cdouble cfloat chalf",
    "random numbers": "rand* normal* cauchy exponential geometric log_normal uniform bernoulli "
    "multinomial *.*dropout* *.rrelu *.fractional_*",
    "sizes from data": "masked_select unique* nonzero argwhere combinations item equal allclose",
}


def family_of(name: str) -> str:
    for family, patterns in FAMILIES.items():
        if any(fnmatch.fnmatch(name, pattern) for pattern in patterns.split()):
            return family
    return "the rest"


def why_it_falls_back(name: str, seed: int) -> str | None:
    """It is empty if Braid runs all of it, and None if there is no sample."""
    case = next(cases_of(name, torch.float32, "cpu", 1, seed), None)
    if case is None or "plain" not in case.calls:
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            warnings.simplefilter("error", braid.FallbackWarning)
            braid.compile(case.module, tuple(case.calls["plain"]))
    except braid.FallbackWarning as warning:
        return str(warning).partition(": ")[2]
    return ""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--all", action="store_true", help="also count those families")
    parser.add_argument("--seed", type=int, default=0)
    settings = parser.parse_args()
    logging.disable(logging.CRITICAL)
    torch.set_grad_enabled(False)
    counts = {}
    for family in ("the rest", *FAMILIES) if settings.all else ("the rest",):
        names = (name for name in OPERATORS if family_of(name) == family)
        tried = {x: why for x in names if (why := why_it_falls_back(x, settings.seed)) is not None}
        print(*(f"{name}: {why[:120]}" for name, why in tried.items() if why), sep="\n")
        counts[family] = sum(map(bool, tried.values())), len(tried)
    for family, (count, total) in counts.items():
        print(f"{family}: {count} of {total} fall back")
    return int(counts["the rest"][0] > MOST)


if __name__ == "__main__":
    sys.exit(main())
