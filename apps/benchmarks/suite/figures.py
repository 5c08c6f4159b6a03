"""Decides which times count, and derives the comparisons. None stands for a missing figure."""

from cases import Record

FLOAT32_ERROR = 1e-3
TIMES_EAGER_ERROR = 2


def ratio(top: float | None, bottom: float | None) -> float | None:
    return top / bottom if top is not None and bottom else None


class Figures:
    """One model in one precision."""

    def __init__(self, case: Record) -> None:
        self.model: str = case["model"]
        self.precision: str = case["precision"]
        self.peers: dict[str, Record] = case.get("peers", {})
        self.braid: Record = case.get("braid", {})
        self.one_stream: Record = self.braid.get("one_stream", {})
        self.tuned: Record = self.braid.get("tuned", {})  # In turns with the untuned plan.
        self.untuned: Record = self.braid.get("untuned", {})
        self.from_cache: Record = self.braid.get("from_cache", {})

    @property
    def allowed_error(self) -> float | None:
        if self.precision == "float32":
            return FLOAT32_ERROR
        eager: float | None = self.peers.get("eager", {}).get("relative_error")
        return None if eager is None else TIMES_EAGER_ERROR * eager

    def fault(self, run: Record) -> str | None:
        """Why a run that was tried does not count."""
        if not run or "failure" in run:
            return run.get("failure")
        error, allowed = run.get("relative_error"), self.allowed_error
        if allowed is None:
            return "there is no eager result to judge its error by"
        if error is None:
            return "its error is not finite"
        return None if error <= allowed else f"its error is {error:.1e}, over {allowed:.1e}"

    def time(self, run: Record, key: str = "median_us") -> float | None:
        return None if self.fault(run) else run.get(key)

    def peer_time(self, peer: str) -> float | None:
        return self.time(self.peers.get(peer, {}))

    @property
    def best_peer(self) -> Record:
        timed_peers = [
            run for peer, run in self.peers.items() if peer != "fused" and self.time(run)
        ]
        return min(timed_peers, key=lambda run: run["median_us"], default={})

    @property
    def speed_up(self) -> float | None:
        return ratio(self.time(self.best_peer), self.time(self.braid))

    @property
    def memory_bytes(self) -> int | None:
        parts = [self.braid.get(f"{part}_bytes") for part in ("weight", "arena", "buffer")]
        return None if None in parts else sum(part or 0 for part in parts)

    @property
    def physical_floor(self) -> float | None:
        parts = ("bytes", "arithmetic", "launches")
        return max(self.braid.get(f"floor_of_{part}_us", 0.0) for part in parts) or None

    def lower_bound(self, results: Record) -> float | None:
        card = results.get("card", {})
        matrix_rate = card.get("operations_per_us", {}).get(self.precision)
        limits = [
            self.braid.get("critical_path_us"),
            ratio(self.braid.get("operations"), matrix_rate),
            ratio(self.braid.get("bytes_moved"), card.get("bytes_per_us")),
        ]
        if None in limits:
            return None
        return max(limit or 0.0 for limit in limits) + float(results["empty_launch"]["median_us"])


def by_precision(results: Record) -> dict[str, list[Figures]]:
    groups: dict[str, list[Figures]] = {}
    for case in results["cases"]:
        groups.setdefault(case["precision"], []).append(Figures(case))
    return groups
