"""Times quantised models against Braid's own half precision. The exit status is 1 on a failure.

Decoders have the shapes of Llama 3.2 1B and Llama 3.1 8B, and 4-bit weights in blocks of 32 with
bfloat16 scales and activations. The ONNX file is called from Python for the 256th token. Its peer
is the way `braid` of `scripts/benchmark decoding`. The logits of all 256 tokens may be at most
twice as far from those in float32 as eager PyTorch's are.

ResNet-50 and BERT (128 tokens) are quantised statically, as ONNX Runtime does it: int8 activations
with zero points, and int8 weights with a scale for each output. BERT's attention, norms and GELU
stay in floats. The peer is the same file without the rounding, in float16, and both are called
from Python. The result may be at most 1.5 times as far from that in float32 as PyTorch's is with
the same rounding.

All weights are seeded. A time is the median, in microseconds, from the call until the device is
idle. The cases prepare side by side in processes of their own, and are then timed in turn.
"""

import argparse
import json
import sys
import time
from pathlib import Path

from cases import Record, positive
from decoder_cases import SHAPES, Step
from workers import Worker, close_all

NETWORKS = ("resnet50", "bert")
Pair = tuple[Record, Record]  # Half precision, and quantised.


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    usual = ["llama32_1b", "llama31_8b", *NETWORKS]
    add("--models", nargs="+", choices=[*SHAPES, *NETWORKS], default=usual, help="(those above)")
    add("--batch", metavar="N", nargs="+", type=positive, default=[1, 32], help="in 8 bits (1 32)")
    add("--device", choices=["cuda", "cpu"], default="cuda")
    add("--tune", action="store_true", help="tune the ONNX files, which takes minutes")
    add("--runs", metavar="N", type=positive, default=100, help="for each median (100)")
    add("--limit", metavar="SECONDS", type=float, default=1800, help="for all preparing (1800)")
    add("--out", metavar="DIR", type=Path, default=Path("out/quantised"))
    return parser.parse_args()


def start(model: str, options: argparse.Namespace) -> list[Worker]:
    settings, runs = {"device": options.device, "tune": options.tune}, options.runs
    if model in NETWORKS:
        return [
            Worker("quantised_networks", (model, is_quantised, options.batch, settings, runs))
            for is_quantised in (False, True)
        ]
    return [
        Worker("decoder_runs", (Step(model, 1, 256, 1), ("braid",), options.device, runs, False)),
        Worker("quantised_decoder", (model, settings, runs)),
    ]


def run(options: argparse.Namespace) -> dict[str, Pair]:
    deadline = time.monotonic() + options.limit
    workers = {model: start(model, options) for model in options.models}
    everyone = [worker for pair in workers.values() for worker in pair]
    results: dict[str, Pair] = {}
    try:
        for worker in everyone:
            worker.wait_until_prepared(deadline)
        for model, pair in workers.items():
            half, quantised = (worker.measure(120) for worker in pair)
            if model not in NETWORKS:
                results[f"{model}, 4 bits"] = half.get("braid", half), quantised
                continue
            for batch in map(str, options.batch):
                case = f"{model}, 8 bits, batch {batch}"
                results[case] = half.get(batch, half), quantised.get(batch, quantised)
    finally:
        close_all(everyone, grace_s=2)
    return results


def row(case: str, pair: Pair) -> str:
    times = [x["median_us"] if "failure" not in x else None for x in pair]
    half, quantised = times
    ours = pair[1]
    cells = [
        *(f"{x:.0f}" if x else "" for x in times),
        f"{half / quantised:.2f}" if half and quantised else "",
        f"{ours['error']:.1e} of {ours['allowed']:.1e}" if "error" in ours else "",
        f"{ours['weights_over_file']:.2f}" if "weights_over_file" in ours else "",
    ]
    return f"| {' | '.join([case, *cells])} |"


def main() -> int:
    options = parse_arguments()
    options.out.mkdir(parents=True, exist_ok=True)
    results = run(options)
    failures = [
        f"FAIL {case}, {side}: {record['failure']}"
        for case, pair in results.items()
        for side, record in zip(("half precision", "quantised"), pair, strict=True)
        if "failure" in record
    ]
    lines = [
        "| | Half precision | Quantised | Speed-up | Error | Weights over the file's |",
        "|---|" + "--:|" * 5,
        *(row(case, pair) for case, pair in results.items()),
        "",
        *failures,
    ]
    (options.out / "results.json").write_text(json.dumps(results, indent=1))
    (options.out / "results.md").write_text("\n".join([*lines, ""]))
    print(*lines, sep="\n")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
