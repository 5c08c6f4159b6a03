"""The real all-MiniLM-L6-v2 on the CPU: what a new length costs, and whether results are right."""

import time
from collections.abc import Callable

import numpy as np
import onnxruntime
from cases import Record
from huggingface_hub import hf_hub_download
from size_cases import Job

import braid

LARGEST_ERROR = 1e-4
WORDS = 30522


def prepare(job: Job) -> Callable[[], Record]:
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    generator = np.random.default_rng(0)
    calls = []
    for length in job.load()[:300]:
        tokens = generator.integers(WORDS, size=(1, length))
        ones, zeros = np.ones_like(tokens), np.zeros_like(tokens)
        calls.append({"input_ids": tokens, "attention_mask": ones, "token_type_ids": zeros})

    def measure() -> Record:
        model = braid.compile(path, device="cpu")
        results, seconds = [], np.zeros((len(calls), 2))
        for index, inputs in enumerate(calls):
            for repeat in range(2):
                start = time.perf_counter()
                result = model(**inputs)
                seconds[index, repeat] = time.perf_counter() - start
            results.append(result)
        first, second = seconds.sum(0)
        job.note(first_s=first, second_s=second, first_over_second=first / second)

        # Afterwards, since its threads spin between calls.
        peer = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        expected = (peer.run(None, inputs)[0] for inputs in calls)
        pairs = zip(results, expected, strict=True)
        error = float(np.max([np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in pairs]))
        if not error <= LARGEST_ERROR:
            raise ValueError(f"a result is {error:.1e} from ONNX Runtime's")
        job.note(error=error, allowed=LARGEST_ERROR)
        return {}

    return measure
