"""Runs clang-tidy on many sources for the price of a few.

    tidy.py BUILD_DIR SOURCE...

Nearly all of clang-tidy's time goes into the library headers, again for each file. So sources
that have the same compiler flags are joined into one translation unit, and findings are mapped
back to their files. Sources whose private names clash go into a further unit.
"""

import argparse
import bisect
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

Flags = tuple[str, ...]


def flags_by_source(build: Path) -> dict[Path, Flags]:
    """The flags that decide what each source means; warnings are the compiler's business."""
    flags = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        words = shlex.split(entry["command"])
        kept = [w for w in words[1 : words.index("-o")] if not w.startswith(("-W", "-O", "-f"))]
        flags[Path(entry["file"]).resolve()] = (*kept, "-w")
    return flags


class Unit:
    """Sources, copied one after another into a file. Some checks skip files that are included."""

    def __init__(self, sources: list[Path], flags: Flags, folder: str) -> None:
        self.sources = sources
        self.flags = [*flags, *(f"-iquote{parent}" for parent in {s.parent for s in sources})]
        self.lines_before = [0]
        with tempfile.NamedTemporaryFile(suffix=".cpp", dir=folder, delete=False) as file:
            for source in sources:
                text = source.read_bytes() + b"\n"
                file.write(text)
                self.lines_before.append(self.lines_before[-1] + text.count(b"\n"))
        self.path = file.name
        self.place = re.compile(re.escape(self.path) + r":(\d+)")

    def origin(self, place: re.Match[str]) -> tuple[Path, int]:
        index = bisect.bisect_left(self.lines_before, int(place[1])) - 1
        return self.sources[index], int(place[1]) - self.lines_before[index]

    def misfits(self) -> set[Path]:
        """The sources that do not compile after the earlier ones."""
        if len(self.sources) == 1:
            return set()
        result = run(["clang++-14", "-fsyntax-only", "-ferror-limit=0", *self.flags, self.path])
        if result.returncode == 0:
            return set()
        errors = [self.place.match(line) for line in result.stdout.splitlines() if "error:" in line]
        blamed = {self.origin(place)[0] for place in errors if place} - {self.sources[0]}
        return blamed or set(self.sources[len(self.sources) // 2 :])

    def tidy(self) -> bool:
        config = f"--config-file={ROOT / '.clang-tidy'}"
        result = run(["clang-tidy-14", "--quiet", config, self.path, "--", *self.flags])
        if result.returncode != 0:
            print(self.place.sub(lambda p: "{}:{}".format(*self.origin(p)), result.stdout))
        return result.returncode == 0


def run(command: list[str]) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace", check=False
    )


def tidy_group(sources: list[Path], flags: Flags, folder: str) -> bool:
    unit = Unit(sources, flags, folder)
    misfits = unit.misfits()
    if not misfits:
        return unit.tidy()
    passed = tidy_group([source for source in sources if source not in misfits], flags, folder)
    return tidy_group(sorted(misfits), flags, folder) and passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("sources", type=Path, nargs="+")
    arguments = parser.parse_args()

    flags = flags_by_source(arguments.build)
    passed = True
    groups = defaultdict(list)
    for source in arguments.sources:
        if source.resolve() in flags:
            groups[flags[source.resolve()]].append(source.resolve())
        else:
            print(f"{source}: not checked, because this build does not compile it")
            needs_cuda = "cuda" in str(source) or b"<braid/cuda/" in source.read_bytes()
            passed = passed and needs_cuda  # Only CUDA's parts are optional.

    largest_first = sorted(groups, key=lambda key: -len(groups[key]))
    with (
        tempfile.TemporaryDirectory() as folder,
        ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool,
    ):
        results = list(pool.map(lambda key: tidy_group(groups[key], key, folder), largest_first))
    return 0 if passed and all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
