"""Processes that prepare side by side, and then sleep until it is their turn to measure."""

import contextlib
import importlib
import multiprocessing
import os
import sys
import time
import traceback
from collections.abc import Iterable, Mapping
from multiprocessing.connection import Connection

from cases import Record, describe

SHARED_ENVIRONMENT = {"OMP_NUM_THREADS": "2", "MKL_NUM_THREADS": "2", "OPENBLAS_NUM_THREADS": "2"}


def serve(
    parent: Connection, module: str, arguments: tuple[object, ...], environment: dict[str, str]
) -> None:
    os.environ.update(environment)  # Before PyTorch is imported and reads it.
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # Standard output is for the table.
    try:
        measure = importlib.import_module(module).prepare(*arguments)
        parent.send({})
        if measure is None:
            return
        with contextlib.suppress(EOFError):
            # Stays after its turn too: freeing a CUDA context would disturb the next in line.
            while parent.recv():
                parent.send(measure())
    except Exception as error:
        traceback.print_exc()
        parent.send({"failure": describe(error)})


class Worker:
    """Calls `module.prepare(*arguments)`, which returns None or the function that measures."""

    def __init__(
        self,
        module: str,
        arguments: tuple[object, ...],
        environment: Mapping[str, str] | None = None,
    ) -> None:
        spawn = multiprocessing.get_context("spawn")
        self.connection, far_end = spawn.Pipe()
        variables = {**SHARED_ENVIRONMENT, **(environment or {})}
        self.process = spawn.Process(target=serve, args=(far_end, module, arguments, variables))
        self.process.start()
        far_end.close()
        self.failure: str | None = None

    def wait_until_prepared(self, deadline: float) -> None:
        self.receive(max(0.0, deadline - time.monotonic()))

    def measure(self, limit_s: float) -> Record:
        if self.failure:
            return {"failure": self.failure}
        with contextlib.suppress(OSError):  # `receive` reports a process that has died.
            self.connection.send(True)
        return self.receive(limit_s)

    def receive(self, limit_s: float) -> Record:
        answer: Record = {"failure": "it ran past --limit"}
        try:
            if self.connection.poll(limit_s):
                answer = self.connection.recv()
        except (EOFError, OSError):
            self.process.join(5)
            answer = {"failure": f"its process ended with status {self.process.exitcode}"}
        self.failure = answer.get("failure")
        if self.failure:
            self.process.kill()
        return answer


def close_all(workers: Iterable[Worker], grace_s: float = 10) -> None:
    closing = list(workers)
    for worker in closing:
        worker.connection.close()
    deadline = time.monotonic() + grace_s
    for worker in closing:
        worker.process.join(max(0.0, deadline - time.monotonic()))
        worker.process.kill()
        worker.process.join()
