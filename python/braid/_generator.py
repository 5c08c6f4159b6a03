"""`braid.Generator`."""

import operator
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Unpack

from braid import _core, _cuda_libraries, _settings
from braid._libraries import adopt, snapshot


def as_tokens(tokens: Any, what: str) -> list[int]:
    """From any sequence or array of whole numbers, or a batch of one."""
    listed = tokens.tolist() if hasattr(tokens, "tolist") else tokens
    if isinstance(listed, str | bytes | Mapping) or not isinstance(listed, Iterable):
        raise TypeError(f"{what} must be a list of token numbers, not {type(tokens).__name__}")
    listed = list(listed)
    if listed and isinstance(listed[0], list | tuple):
        if len(listed) > 1:
            raise _core.InputError(f"{what} must be one sequence, not a batch of {len(listed)}")
        listed = listed[0]
    return [as_int64(token, "a token") for token in listed]


def as_int64(number: int, what: str) -> int:
    if not -(2**63) <= operator.index(number) < 2**63:
        raise _core.InputError(f"{what} cannot be {number}")
    return operator.index(number)


def tokens_from(generation: _core.Generation) -> Iterator[int]:
    while (token := generation.next()) is not None:
        yield token


class Generator:
    """Generates tokens with a decoder, whose cache stays on the device.

    `source` is the folder or an ONNX file of a decoder or an encoder-decoder as Optimum exports
    it, or a `transformers` causal model, of which this is a snapshot. Any number of threads may
    generate at once.
    """

    def __init__(
        self, source: str | os.PathLike[str] | Any, **settings: Unpack[_settings.Settings]
    ) -> None:
        _core.refuse_after_fork()
        for name in ("dims", "weights", "state"):
            if name in settings:
                raise TypeError(f"the setting '{name}' does not apply to a generator")
        if isinstance(source, str | os.PathLike):
            options = _settings.apply(settings, _core.Config()).options
            _cuda_libraries.open_device(options.device)
            self._generator = _core.Generator(Path(source), options)
        elif "torch" in sys.modules and isinstance(source, sys.modules["torch"].nn.Module):
            from braid._torch.causal_model import generator_for

            self._generator = generator_for(source, settings)
        else:
            raise TypeError(f"the source must be a path or a causal model, not {type(source)}")

    def generate(
        self,
        tokens: Iterable[int] = (),
        max_new_tokens: int = 64,
        *,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        stop_tokens: Iterable[int] | None = None,
        **inputs: Any,
    ) -> Iterator[int]:
        """The new tokens, as they come. They are the likeliest, unless `temperature` is given.

        It ends after a stop token, which is yielded. `stop_tokens` are the model's own end tokens
        by default, and `[]` means none. `inputs` are an encoder's, by name.
        """
        return tokens_from(
            self._generator.generate(
                as_tokens(tokens, "the prompt"),
                {name: snapshot(adopt(value)) for name, value in inputs.items()},
                as_int64(max_new_tokens, "max_new_tokens"),
                float(temperature or 0),
                as_int64(top_k or 0, "top_k"),
                1.0 if top_p is None else float(top_p),
                None if seed is None else operator.index(seed) % 2**64,
                None if stop_tokens is None else as_tokens(stop_tokens, "stop_tokens"),
            )
        )

    def explain(self, instruction: str | None = None) -> str:
        """Why the plan of the latest token takes as long as it does."""
        return self._generator.latest_plan().text(instruction)
