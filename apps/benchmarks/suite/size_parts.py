"""The parts of the benchmark of sizes. Each prepares, and gives what is to be done in its turn."""

import gc
import os
import statistics
import time
import warnings
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import size_models
import torch
from cases import Record
from size_cases import Job
from timing import time_calls
from torch import Tensor

import braid

Turn = Callable[[], None]


class Subject:
    """One model by one route. `run` is what is timed."""

    run: Any

    def __init__(self, job: Job) -> None:
        self.job, self.inputs = job, size_models.inputs_of(job)
        self.wait = torch.cuda.synchronize if job.device == "cuda" else lambda: None
        if job.route == "onnx":
            self.source: Any = size_models.exported(job)
        else:
            self.source = size_models.module_of(job).to(job.device, getattr(torch, job.dtype))
        self.wait()

    def open(self, size: int, is_exact: bool = False, is_range: bool = False) -> float:
        """For a first call of that size. It gives the seconds that it took."""
        job, start = self.job, time.perf_counter()
        if job.route == "onnx":
            dims = {"size": job.sizes if is_range else size} if is_range or is_exact else None
            self.run = braid.compile(self.source, device=job.device, dims=dims)
        elif job.route == "module":
            name = "tokens" if job.axis else "input" if job.is_small else "x"
            dims = {f"{name}:{job.axis}": job.sizes} if is_range else None
            self.run = braid.compile(self.source, self.inputs[size], dims=dims)
        else:
            torch._inductor.config.freezing = True
            dynamic = False if is_exact else None
            self.run = torch.compile(self.source, backend="braid", fullgraph=True, dynamic=dynamic)
        return time.perf_counter() - start

    def seconds_of(self, sizes: Iterable[int]) -> list[float]:
        """Of a call with each."""
        run, wait, times = self.run, self.wait, []
        for x in map(self.inputs.__getitem__, sizes):
            start = time.perf_counter()
            run(x)
            wait()
            times.append(time.perf_counter() - start)
        return times

    def microseconds_at(self, size: int) -> float:
        run, x = self.run, self.inputs[size]
        latency, _ = time_calls(lambda: run(x), self.job.device, 5 if self.job.is_small else 60)
        return float(latency["median_us"])

    def results(self, sizes: Iterable[int]) -> dict[int, Tensor]:
        return {size: self.run(self.inputs[size]).cpu() for size in sizes}

    def check(self) -> None:
        size_models.check(self.job, self.results(self.job.checked_sizes()))

    def drop(self) -> None:
        """Notes how much memory the card gains. No other process is at work meanwhile."""
        free = torch.cuda.mem_get_info if self.job.device == "cuda" else lambda: (0, 0)
        before = free()[0]
        del self.run
        torch.compiler.reset()
        gc.collect()
        self.job.note(device_mb=(free()[0] - before) / 1e6)


def resident_mb() -> float:
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 1e6


def load(job: Job, subject: Subject) -> Turn:
    def first_pass() -> None:
        opening = subject.open(job.load()[0])
        times = subject.seconds_of(job.load())
        firsts = {size: s for size, s in reversed([*zip(job.load(), times, strict=True)])}
        job.note(
            first_s=opening + sum(times),
            opening_s=opening,
            slowest_s=sorted(times)[:-5:-1],
            new_size_ms=1e3 * statistics.median(firsts.values()),
        )
        subject.seconds_of(job.load())
        job.note(process_mb=resident_mb())
        gc.freeze()

    def turn() -> None:
        if job.is_alone:
            first_pass()
        job.note(steady_s=sum(subject.seconds_of(job.load())))
        job.note(us={size: subject.microseconds_at(size) for size in (*job.samples, job.sizes[-1])})
        subject.check()
        gc.unfreeze()
        subject.drop()

    if not job.is_alone:
        first_pass()
    return turn


def exact_plans(job: Job, subject: Subject, sizes: list[int]) -> Turn:
    runs = {}
    for size in sizes:
        subject.open(size, is_exact=True)
        subject.seconds_of([size] * 8)
        runs[size] = subject.run
    job.note(process_mb=resident_mb())

    def turn() -> None:
        times: dict[int, float] = {}
        results: dict[int, Tensor] = {}
        for size in sizes:
            subject.run = runs.pop(size)
            times[size] = subject.microseconds_at(size)
            results |= subject.results([size])
        job.note(us=times)
        size_models.check(job, results)
        subject.drop()

    return turn


def peers(job: Job, subject: Subject) -> Turn:
    torch._inductor.config.freezing = True
    torch._inductor.config.triton.cudagraph_dynamic_shape_warn_limit = None
    if job.axis == 0:
        layout = torch.channels_last
        subject.source.to(memory_format=layout)
        subject.inputs = {n: x.to(memory_format=layout) for n, x in subject.inputs.items()}
    has_graphs, start = job.route == "graphs", time.perf_counter()
    mode = "reduce-overhead" if has_graphs else None
    subject.run = torch.compile(subject.source, dynamic=True, mode=mode)
    # A size's graph is recorded in its second call.
    subject.seconds_of([*reversed(job.sizes)] * (2 if has_graphs else 1))
    job.note(warm_s=time.perf_counter() - start)
    gc.freeze()

    def turn() -> None:
        subject.seconds_of(job.load()[:20])
        job.note(steady_s=sum(subject.seconds_of(job.load())))
        subject.check()

    return turn


def prepared_range(job: Job, subject: Subject) -> Turn:
    def turn() -> None:
        job.note(prepare_s=subject.open(job.sizes[-1], is_range=True))
        gc.freeze()
        first, steady = subject.seconds_of(job.load()), subject.seconds_of(job.load())
        least: dict[int, float] = {}
        for size, seconds in zip(job.load(), steady, strict=True):
            least[size] = min(seconds, least.get(size, seconds))
        longer = sorted(1e3 * (s - least[size]) for size, s in zip(job.load(), first, strict=True))
        job.note(slowest_ms=longer[-1], next_slowest_ms=longer[-2:-6:-1])
        subject.check()
        start = time.perf_counter()
        subject.run.save(job.scratch / "range.plan")
        job.note(save_s=time.perf_counter() - start)

    return turn


def reopen(job: Job, subject: Subject) -> Turn:
    def turn() -> None:
        start = time.perf_counter()
        subject.run = braid.compile(job.scratch / "range.plan", device=job.device)
        opening = time.perf_counter() - start
        job.note(open_s=opening, slowest_call_ms=1e3 * max(subject.seconds_of(job.load()[:200])))
        subject.check()
        del subject.run
        job.note(prepare_s=subject.open(job.sizes[-1], is_range=True))

    return turn


def threads(job: Job, subject: Subject) -> Turn:
    size = job.sizes[-1] if job.is_small else 32
    subject.open(size)
    run, x = subject.run, subject.inputs[size]
    expected = run(x).cpu()

    def serve(seconds: float) -> float:
        torch.set_grad_enabled(False)
        stream = torch.cuda.Stream() if job.device == "cuda" else None
        if stream:
            torch.cuda.set_stream(stream)
        wait = stream.synchronize if stream else lambda: None
        count, start = 0, time.perf_counter()
        while (spent := time.perf_counter() - start) < seconds:
            result = run(x)
            wait()
            count += 1
        if not torch.equal(result.cpu(), expected):
            raise ValueError("a thread got another result")
        return count / spent

    def rate(count: int, seconds: float) -> float:
        with ThreadPoolExecutor(count) as pool:
            return sum(pool.map(serve, [seconds] * count))

    def turn() -> None:
        rate(4, 0.2)
        one, four = rate(1, 0.3), rate(4, 0.4)
        job.note(one_per_s=one, four_per_s=four, four_over_one=four / one)

    rate(4, 0.5)
    return turn


PARTS: dict[str, Callable[[Job, Subject], Turn]] = {
    "load": load,
    "largest": lambda job, subject: exact_plans(job, subject, [job.sizes[-1]]),
    "exact": lambda job, subject: exact_plans(job, subject, job.samples),
    "peers": peers,
    "range": prepared_range,
    "reopen": reopen,
    "threads": threads,
}


def prepare(job: Job) -> Callable[[], Record]:
    import torch._inductor.config

    os.nice({"load": 0, "range": 0, "reopen": 0, "peers": 3}.get(job.part, 8))
    warnings.simplefilter("error", braid.FallbackWarning)
    torch.set_grad_enabled(False)
    turn = PARTS[job.part](job, Subject(job))

    def measure() -> Record:
        turn()
        return {}

    return measure
