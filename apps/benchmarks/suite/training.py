"""Times a whole training step, with AdamW, in Braid and in PyTorch.

PyTorch's step is one CUDA graph with the fused optimiser, without ("graph") and with ("compile")
torch.compile, and under autocast for bfloat16. Everything is compiled side by side, and then timed
one at a time, from the call until the device is idle. A case fails unless the first losses agree.
"""

import argparse
import json
import select
import subprocess
import sys
import time
from pathlib import Path

from cases import Case, Record
from figures import ratio
from report import number
from workers import Worker, close_all

LEARNING_RATE = 1e-4
WEIGHT_DECAY = 0.01
CHECKED_STEPS = 5
PEERS = ["graph", "compile"]
MODELS = {
    "transformer1": ("transformer", 1),
    "transformer8": ("transformer", 8),
    "towers": ("towers", 1),
}

# A difference in a loss, as a share of how far the checked steps lower it.
TOLERANCES = {"float32": 0.001, "tf32": 0.02, "bfloat16": 0.1}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--models", nargs="+", choices=list(MODELS), default=list(MODELS))
    add("--precisions", nargs="+", choices=list(TOLERANCES), default=["tf32", "bfloat16"])
    add("--peers", nargs="*", choices=PEERS, default=PEERS, help="none for Braid alone")
    add("--device", choices=["cuda", "cpu"], default="cuda")
    add("--program", type=Path, default=Path("build/bin/training_step"))
    add("--work", type=Path, default=Path("build/training"), help="keeps the exports")
    add("--tune", action="store_true", help="tune Braid, one case at a time")
    add("--runs", type=int, default=100)
    add("--limit", type=int, default=420, help="seconds for all the compiling")
    add("--json", type=Path, help="a file for all the figures")
    return parser.parse_args()


def folder_of(case: Case, args: argparse.Namespace) -> Path:
    return Path(args.work) / f"{case.model}{case.batch}"


class BraidRun:
    """A process that compiles the default plan and the one-stream plan, and waits for its turn."""

    def __init__(self, case: Case, args: argparse.Namespace) -> None:
        folder = folder_of(case, args)
        files = (args.program.absolute(), folder / "model.onnx", folder / "batches.safetensors")
        command = [str(file) for file in files]
        command += ["--device", args.device, "--precision", case.precision, "--streams", "0,1"]
        command += [f"--learning-rate={LEARNING_RATE}", f"--weight-decay={WEIGHT_DECAY}"]
        command += [f"--runs={args.runs}", "--wait", *(["--tune"] if args.tune else [])]
        if case.model == "transformer":
            command += ["--freeze", "*future"]  # The causal mask.
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )

    def wait_until_prepared(self, deadline: float) -> None:
        assert self.process.stdout is not None
        select.select([self.process.stdout], [], [], max(0.0, deadline - time.monotonic()))

    def measure(self, limit_s: float) -> Record:
        try:
            output, _ = self.process.communicate("\n", timeout=limit_s)
        except subprocess.TimeoutExpired:
            self.process.kill()
            return {"failure": "it ran past --limit"}
        if self.process.returncode != 0:
            return {"failure": f"training_step exited with {self.process.returncode}"}
        answer = json.loads(output.splitlines()[-1])
        default, one_stream = answer["plans"]
        return {**default, "one_stream": one_stream, "parameters": answer["parameters"]}


def find_faults(case: Case, results: Record) -> list[str]:
    faults = [f"{name}: {row['failure']}" for name, row in results.items() if "failure" in row]
    braid = results["braid"]
    if "failure" in braid:
        return faults
    losses = braid["losses"]
    if losses != braid["one_stream"]["losses"] or not losses[-1] < losses[0]:
        faults.append("Braid's losses do not fall, or depend on the streams")
    for name, peer in results.items():
        if name == "braid" or "failure" in peer:
            continue
        allowed = TOLERANCES[case.precision] * (peer["losses"][0] - peer["losses"][-1])
        if not all(abs(a - b) <= allowed for a, b in zip(losses, peer["losses"], strict=True)):
            faults.append(f"Braid's losses are {losses}, but those of {name} are {peer['losses']}")
        if peer["parameters"] != braid["parameters"]:
            faults.append(
                f"Braid trains {braid['parameters']} parameters, {name} {peer['parameters']}"
            )
    return faults


def table_row(case: Case, results: Record) -> str:
    braid = results["braid"]
    own, serial = braid.get("median_us"), braid.get("one_stream", {}).get("median_us")
    peers = [results.get(name, {}).get("median_us") for name in PEERS]
    best = min(filter(None, peers), default=None)
    cells = [case.model, str(case.batch), case.precision, number(braid.get("instructions"))]
    cells += [number(time_us) for time_us in (own, serial, *peers)]
    cells += [number(ratio(other, own), ".2f") for other in (best, serial)]
    return f"| {' | '.join(cells)} |"


def main() -> int:
    args = parse_arguments()
    deadline = time.monotonic() + args.limit
    cases = [
        Case(MODELS[name][0], precision, MODELS[name][1])
        for name in args.models
        for precision in args.precisions
    ]

    def start(job: str, case: Case) -> Worker:
        arguments = (job, case, args.device, folder_of(case, args), args.runs)
        return Worker("training_peers", arguments, {"TORCHINDUCTOR_COMPILE_THREADS": "3"})

    by_folder = {folder_of(case, args): case for case in cases}
    exports = [
        start("export", case)
        for folder, case in by_folder.items()
        if not (folder / "batches.safetensors").exists()
    ]
    peers = {(case, job): start(job, case) for case in cases for job in args.peers}
    for worker in exports:
        worker.wait_until_prepared(deadline)
    # Tuning times kernels, so it needs the device to itself.
    early = {} if args.tune else {case: BraidRun(case, args) for case in cases}
    for worker in peers.values():
        worker.wait_until_prepared(deadline)
    for run in early.values():
        run.wait_until_prepared(deadline)

    print("| model | batch | precision | instructions | Braid, us | one stream ", end="")
    print("| graph | compile | speed-up | from overlap |")
    print("|---" * 10 + "|")
    records = []
    for case in cases:
        results = {"braid": (early.get(case) or BraidRun(case, args)).measure(args.limit)}
        results |= {job: peers[case, job].measure(args.limit) for job in args.peers}
        print(table_row(case, results), flush=True)
        records.append({**vars(case), **results, "faults": find_faults(case, results)})
        if args.json:
            args.json.write_text(json.dumps(records, indent=1))
    close_all([*exports, *peers.values()])
    for record in records:
        for fault in record["faults"]:
            print(f"FAIL {record['model']} {record['batch']} {record['precision']}: {fault}")
    return 1 if any(record["faults"] for record in records) else 0


if __name__ == "__main__":
    sys.exit(main())
