"""The results as Markdown."""

import statistics

from cases import ATTENTION, BRANCHY, CHAINS, OTHERS, SUITE, Record
from figures import Figures, by_precision, ratio

MEBIBYTE = 2**20
GROUPS = {
    "Branchy models": BRANCHY,
    "Chains": CHAINS,
    "Attention models": ATTENTION,
    "All": SUITE,
    "Others": OTHERS,
}
Row = dict[str, str]


def number(value: float | None, form: str = ".0f") -> str:
    return "-" if value is None else format(value, form)


def latency(case: Figures, run: Record, key: str = "median_us") -> str:
    value = case.time(run, key)
    return "failed" if case.fault(run) else number(value, ".1f" if (value or 0) < 100 else ".0f")


def latency_row(case: Figures) -> Row:
    peers = {peer: latency(case, run) for peer, run in case.peers.items() if peer != "fused"}
    return peers | {
        "Braid": latency(case, case.braid),
        "speed-up": number(case.speed_up, ".2f"),
        "best peer's p99": latency(case, case.best_peer, "p99_us"),
        "Braid's p99": latency(case, case.braid, "p99_us"),
        "plain call": latency(case, case.braid, "plain_median_us"),
    }


def cause_row(case: Figures, results: Record) -> Row:
    time, bound = case.time(case.braid), case.lower_bound(results)
    untuned = {
        "untuned": latency(case, case.untuned),
        "untuned over tuned": number(ratio(case.time(case.untuned), case.time(case.tuned)), ".2f"),
    }
    return (untuned if case.untuned else {}) | {
        "Braid on one stream": latency(case, case.one_stream),
        "gain from streams": number(ratio(case.time(case.one_stream), time), ".2f"),
        "physical floor": number(case.physical_floor),
        "lower bound": number(bound),
        "Braid over the bound": number(ratio(time, bound), ".2f"),
        "Braid's error": number(case.braid.get("relative_error"), ".1e"),
        "error allowed": number(case.allowed_error, ".1e"),
    }


def cost_row(case: Figures) -> Row:
    compiled = case.peers.get("compile", {})
    return {
        "Braid cold, s": number(ratio(case.braid.get("first_compile_ms"), 1e3), ".1f"),
        "Braid cached, s": number(ratio(case.from_cache.get("first_compile_ms"), 1e3), ".1f"),
        "compile cold, s": number(compiled.get("compile_s"), ".1f"),
        "Braid, MiB": number(ratio(case.memory_bytes, MEBIBYTE), ".1f"),
        **{
            f"{peer}, MiB": number(ratio(run.get("memory_bytes"), MEBIBYTE), ".1f")
            for peer, run in case.peers.items()
            if peer != "fused"
        },
        "compile in all, MiB": number(ratio(compiled.get("memory_in_all_bytes"), MEBIBYTE), ".1f"),
    }


def table(cases: list[Figures], rows: list[Row]) -> str:
    columns = list(dict.fromkeys(key for row in sorted(rows, key=len, reverse=True) for key in row))
    lines = [["model", *columns], ["---", *["--:"] * len(columns)]]
    for case, row in zip(cases, rows, strict=True):
        lines.append([case.model, *(row.get(column, "-") for column in columns)])
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def summary(cases: list[Figures]) -> str:
    lines = []
    for title, names in GROUPS.items():
        gains = [gain for case in cases if case.model in names and (gain := case.speed_up)]
        if gains:
            lines.append(
                f"- {title} ({len(gains)} of {len(names)}): the speed-up over the best peer has "
                f"a geometric mean of {statistics.geometric_mean(gains):.2f}, "
                f"and is at least {min(gains):.2f}."
            )
    for case in cases:
        if fused := case.peer_time("fused"):
            share = number(ratio(case.time(case.braid), fused), ".2f")
            lines.append(f"- {case.model} by hand takes {fused:.1f}; Braid {share} times that.")
    return "\n".join(lines)


def setting(results: Record) -> str:
    card = results.get("card", {})
    return (
        f"{card.get('name', results['device'])}, PyTorch {card.get('torch', '-')}, "
        f"batch {results['batch']}, Braid {'tuned' if results['tune'] else 'untuned'}"
        + (", peers from an earlier run" if results.get("peers_reused") else "")
    )


def failures(results: Record) -> list[str]:
    found = []
    if failure := results.get("card", {}).get("failure"):
        found.append(f"The card's capacity: {failure}")
    for case in map(Figures, results["cases"]):
        runs = case.peers | {
            "Braid": case.braid,
            "Braid on one stream": case.one_stream,
            "Braid untuned": case.untuned,
            "Braid from its cache": case.from_cache,
        }
        for name, run in runs.items():
            if fault := case.fault(run):
                found.append(f"{case.model} {case.precision}, {name}: {fault}")
    return found


def headline(record: Record) -> str:
    case = Figures(record)
    return case.fault(case.braid) or (
        f"Braid {latency(case, case.braid)} us, the best peer {latency(case, case.best_peer)} us"
    )


def markdown(results: Record) -> str:
    parts = [
        f"{setting(results)}. Latencies are in microseconds, medians of {results['runs']} calls. "
        f"An empty launch takes {results['empty_launch']['median_us']:.1f}."
    ]
    for precision, cases in by_precision(results).items():
        parts += [
            f"## {precision}",
            table(cases, [latency_row(case) for case in cases]),
            summary(cases),
            table(cases, [cause_row(case, results) for case in cases]),
            table(cases, [cost_row(case) for case in cases]),
        ]
    if found := failures(results):
        parts += ["## Failures", "\n".join(f"- {line}" for line in found)]
    return "\n\n".join(part for part in parts if part)
