"""The ways to run one case in PyTorch."""

import gc
import sys
import time
import traceback
from collections.abc import Callable
from functools import cached_property

import architectures
import torch
from cases import Case, Record, describe
from greedy_streams import GreedyStreams
from timing import set_precision, time_calls
from torch import Tensor
from torch.fx.experimental.proxy_tensor import make_fx

Function = Callable[[Tensor], Tensor]
Call = Callable[[], Tensor]


def allocated_bytes() -> int:
    gc.collect()
    return int(torch.cuda.memory_allocated())


class Replay:
    """One call of a function, captured as a CUDA graph on the current stream."""

    def __init__(self, function: Function, x: Tensor) -> None:
        self.function = function  # It owns weights that the graph reads.
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph, stream=torch.cuda.current_stream()):
            self.output = function(x)

    def __call__(self) -> Tensor:
        self.graph.replay()
        return self.output


class Peers:
    def __init__(self, case: Case, device: str, runs: int) -> None:
        self.device = device
        self.runs = runs
        model, x, self.expected = architectures.build(case)
        set_precision(case.precision)
        torch.backends.cudnn.benchmark = True
        self.model, self.x = model.to(device), x.to(device)
        if x.dim() == 4:
            self.model = self.model.to(memory_format=torch.channels_last)
            self.x = self.x.to(memory_format=torch.channels_last)
        self.given_bytes = sum(t.nbytes for t in (x, *model.parameters(), *model.buffers()))
        self.calls: dict[str, Call] = {}
        self.records: dict[str, Record] = {}

    @cached_property
    def traced(self) -> torch.fx.GraphModule:
        """The model as a flat list of ATen calls, with nothing left that waits for the device."""
        exported = torch.export.export(self.model, (self.x,))
        module = make_fx(exported.module(check_guards=False))(self.x)
        module.graph.eliminate_dead_code()
        module.recompile()
        return module

    def function(self, peer: str) -> Function:
        function: Function = self.model
        if peer == "graph":
            function = self.traced
        elif peer == "streams":
            function = GreedyStreams(self.traced)
        elif peer == "compile":
            from torch._inductor import config

            config.freezing = True
            function = torch.compile(self.model)
        elif peer == "fused":
            function = architectures.HandFused(self.model)
        return function

    def prepare_on_gpu(self, peer: str) -> tuple[Call, Record]:
        others_bytes = allocated_bytes()
        start, start_cpu = time.perf_counter(), time.process_time()
        function = self.function(peer)
        torch.cuda.synchronize()
        # Capture needs a stream other than the default, on which the libraries have already run.
        with torch.cuda.stream(None if peer == "eager" else torch.cuda.Stream()):
            function(self.x)
            torch.cuda.synchronize()
            record: Record = {
                "compile_s": time.perf_counter() - start,
                "compile_cpu_s": time.process_time() - start_cpu,  # Without Triton's processes.
            }
            for _ in range(2):
                function(self.x)
                torch.cuda.synchronize()

            # Only now: the trials of cuDNN and Inductor take memory that a steady call does not.
            resting_bytes = allocated_bytes()
            torch.cuda.reset_peak_memory_stats()
            call: Call = (lambda: function(self.x)) if peer == "eager" else Replay(function, self.x)
            call()
            torch.cuda.synchronize()
        peak_bytes = torch.cuda.max_memory_allocated()
        record["memory_bytes"] = self.given_bytes + peak_bytes - resting_bytes
        record["memory_in_all_bytes"] = self.given_bytes + peak_bytes - others_bytes
        torch.cuda.empty_cache()  # Other processes share the card.
        return call, record

    def add(self, peer: str) -> None:
        try:
            if self.device == "cuda":
                self.calls[peer], self.records[peer] = self.prepare_on_gpu(peer)
            else:
                self.calls[peer], self.records[peer] = lambda: self.model(self.x), {}
        except Exception as error:
            traceback.print_exc()
            self.records[peer] = {"failure": describe(error)}

    def measure(self) -> Record:
        for peer, call in self.calls.items():
            try:
                latency, result = time_calls(call, self.device, self.runs)
                error = architectures.relative_error(result, self.expected)
                self.records[peer] |= latency | {"relative_error": error}
            except Exception as failure:
                self.records[peer]["failure"] = describe(failure)
        return self.records


def prepare(case: Case, device: str, names: list[str], runs: int) -> Callable[[], Record]:
    if device == "cpu":
        torch.set_num_threads(torch.multiprocessing.cpu_count())  # As many as Braid may use.
    peers = Peers(case, device, runs)
    for peer in names:
        if peer != "fused" or case.model == "mha12":
            peers.add(peer)
    gc.freeze()  # Or a collection would walk all that the compilers left, during a timed call.
    print(f"{case}: the peers are ready", file=sys.stderr, flush=True)
    return peers.measure
