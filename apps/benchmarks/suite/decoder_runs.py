"""The ways to run one step of a decoder."""

import gc
import sys
import time
import traceback
import warnings
from collections.abc import Callable, Sequence

import decoder_models
import torch
import torch._inductor.config
from architectures import relative_error
from cases import Record, describe
from decoder_cases import Step
from peers import Call, Function, Replay
from timing import time_calls
from torch import Tensor

import braid


def captured(function: Function, tokens: Tensor) -> Call:
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            function(tokens)
            torch.cuda.synchronize()
        return Replay(function, tokens)


def bytes_read_per_us(device: str) -> float:
    numbers = torch.ones(2**30 if device == "cuda" else 2**24, device=device)
    latency, _ = time_calls(numbers.sum, device, 20)
    return float(numbers.nbytes / latency["median_us"])


class Runs:
    def __init__(self, step: Step, device: str, runs: int, lists_kernels: bool) -> None:
        self.step, self.device, self.runs, self.lists_kernels = step, device, runs, lists_kernels
        self.model, self.tokens, self.positions = decoder_models.build(step, device)
        self.exact = decoder_models.logits_in_float32(self.model, self.tokens, self.positions).cpu()
        self.eager_error = relative_error(self.model(self.tokens, self.positions), self.exact)
        self.rows = self.written_rows().cpu()
        self.calls: dict[str, Call] = {}
        self.records: dict[str, Record] = {}
        torch.cuda.empty_cache()  # Other processes share the card.

    def written_rows(self) -> Tensor:
        return torch.stack([x[:, :, self.positions] for x in self.model.caches()]).float()

    def compiled(self, way: str) -> Callable[[Tensor, Tensor], Tensor]:
        function: Callable[[Tensor, Tensor], Tensor] = self.model
        if way == "compile":
            torch._inductor.config.coordinate_descent_tuning = True
            function = torch.compile(self.model, fullgraph=True)
        elif way != "graph":
            options = {"freeze": way == "frozen"}
            function = torch.compile(self.model, backend="braid", fullgraph=True, options=options)
        return function

    def add(self, way: str) -> None:
        try:
            start, compiled = time.perf_counter(), self.compiled(way)

            def function(tokens: Tensor) -> Tensor:
                return compiled(tokens, self.positions)

            function(self.tokens)
            self.records[way] = {"compile_s": time.perf_counter() - start}
            if self.device == "cuda" and way != "call":
                self.calls[way] = captured(function, self.tokens)
            else:
                self.calls[way] = lambda: function(self.tokens)
        except Exception as error:
            traceback.print_exc()
            self.records[way] = {"failure": describe(error)}

    def check(self, call: Call) -> Record:
        for cache in self.model.caches():
            cache[:, :, self.positions] = 0
        error = relative_error(call(), self.exact)
        of_cache = relative_error(self.written_rows(), self.rows)
        record: Record = {"error": error, "eager_error": self.eager_error, "cache_error": of_cache}
        if not error <= 2 * self.eager_error:
            record["failure"] = f"the error is {error:.1e}, over twice {self.eager_error:.1e}"
        elif not of_cache <= 3 * self.eager_error:  # Both sides have been rounded.
            record["failure"] = f"the new rows of the cache are {of_cache:.1e} from eager PyTorch's"
        return record

    def list_kernels(self, way: str) -> None:
        with torch.profiler.profile() as profile:
            self.calls[way]()
            time_calls(lambda: self.tokens, self.device, 1)  # It waits for the device.
        table = profile.key_averages().table(sort_by="self_device_time_total", row_limit=20)
        print(f"{self.step}, {way}:\n{table}", file=sys.stderr, flush=True)

    def measure(self, has_floor: bool) -> Record:
        for way, call in self.calls.items():
            self.records[way] |= time_calls(call, self.device, self.runs)[0] | self.check(call)
        if has_floor:
            least = decoder_models.bytes_read(self.model, self.step)
            self.records["floor"] = {"median_us": least / bytes_read_per_us(self.device)}
            torch.cuda.empty_cache()
        for way in self.calls if self.lists_kernels else ():
            self.list_kernels(way)
        return self.records


def prepare(
    step: Step, ways: Sequence[str], device: str, count: int, lists_kernels: bool
) -> Callable[[], Record]:
    warnings.simplefilter("error", braid.FallbackWarning)
    torch.set_grad_enabled(False)
    runs = Runs(step, device, count, lists_kernels)
    for way in ways:
        if way != "floor":
            runs.add(way)
    gc.freeze()
    print(f"{step}: ready for {', '.join(ways)}", file=sys.stderr, flush=True)
    return lambda: runs.measure("floor" in ways)
