"""Times Braid through its command line."""

import json
import os
import subprocess
import tempfile
from dataclasses import dataclass
from operator import itemgetter
from pathlib import Path

from cases import Record, describe

ONE_INSTRUCTION = "braid 1\ninput x: float32[1]\noutput y = tanh(x)\n"
TURNS = 3


@dataclass(frozen=True)
class Braid:
    program: Path
    device: str
    tune: bool
    runs: int
    limit_s: int
    scratch: str

    def bench(self, sources: list[Path], caches: str, flags: list[str]) -> list[Record]:
        """The rows of `braid bench`, or one row that says why there are none."""
        command = [str(self.program.absolute()), "bench", "--json"]
        command += [str(source.absolute()) for source in sources]
        mode = "graph" if self.device == "cuda" else "threads"
        command += ["--device", self.device, "--mode", mode, *flags]
        # The driver has a cache of its own, which would make a second cold compile a warm one.
        folders = {"BRAID_CACHE_DIR": f"{caches}/braid", "CUDA_CACHE_PATH": f"{caches}/driver"}
        try:
            finished = subprocess.run(
                command,
                env=os.environ | folders,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=self.limit_s,
                check=False,
            )
        except subprocess.TimeoutExpired:
            return [{"failure": "it ran past --limit"}]
        except OSError as error:
            return [{"failure": describe(error)}]
        try:
            rows: list[Record] = json.loads(finished.stdout)["results"]
        except (ValueError, KeyError):
            last_words = " ".join(finished.stderr.split())[-300:]
            return [{"failure": f"braid exited with {finished.returncode}: {last_words}"}]
        return [row if row["passed"] else row | {"failure": row["message"]} for row in rows]

    def empty_launch(self) -> Record:
        folder = tempfile.mkdtemp(dir=self.scratch)
        source = Path(folder) / "empty.braid"
        source.write_text(ONE_INSTRUCTION)
        return self.bench([source], folder, ["--runs", "1000"])[0]

    def tuned_and_untuned(self, folder: Path, caches: str, flags: list[str]) -> list[Record]:
        """The middle row of each plan, from turns in one process, since processes differ."""
        configs = [Path(caches) / "tuned.yaml", Path(caches) / "untuned.yaml"]
        for config, tune in zip(configs, (True, False), strict=True):
            settings = {"model": str(folder.absolute()), "tune": tune}
            config.write_text(json.dumps(settings, ensure_ascii=False))
        rows = self.bench(configs * TURNS, caches, flags)
        if failures := [row for row in rows if "failure" in row]:
            return [failures[0]] * 2
        return [sorted(rows[at::2], key=itemgetter("median_us"))[TURNS // 2] for at in (0, 1)]

    def measure(self, folder: Path, precision: str) -> Record:
        """The plan's row, with these inside it: on one stream, tuned, untuned and cached."""
        caches = tempfile.mkdtemp(dir=self.scratch)
        # The error allowed depends on the eager peer's, so the report judges it.
        untuned = ["--precision", precision, "--tolerance", "1"]
        flags = [*untuned, "--tune"] if self.tune else untuned
        runs = ["--runs", str(self.runs)]
        default, *others = self.bench([folder], caches, [*flags, "--streams", "auto,1", *runs])
        if others:
            default["one_stream"] = others[0]
        if self.tune:
            default["tuned"], default["untuned"] = self.tuned_and_untuned(
                folder, caches, [*untuned, *runs]
            )
        if "failure" not in default:
            default["from_cache"] = self.bench([folder], caches, [*flags, "--runs", "1"])[0]
        return default
