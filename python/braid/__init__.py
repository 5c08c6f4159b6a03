"""Runs small-batch models on many CUDA streams, with low latency."""

import os
import sys
from collections.abc import Callable
from typing import Any, Unpack

# First, so that the environment chooses the C++ runtime: conda's other packages need its own.
import numpy  # noqa: F401

from braid import _core
from braid._compiled import Compiled, FallbackWarning, Port
from braid._core import Error, InputError, RunError, UnsupportedError, VerificationError
from braid._file_model import open_file
from braid._generator import Generator
from braid._settings import Settings

__all__ = [
    "Compiled",
    "Error",
    "FallbackWarning",
    "Generator",
    "InputError",
    "Port",
    "RunError",
    "Settings",
    "UnsupportedError",
    "VerificationError",
    "compile",
]
__version__ = _core.version


def compile(
    source: str | os.PathLike[str] | Callable[..., Any],
    example_inputs: Any = None,
    **settings: Unpack[Settings],
) -> Compiled:
    """Compiles an ONNX model, a text program, a saved plan, a YAML config or a PyTorch module.

    The result is a snapshot: later changes to a module's weights are not seen. To follow them, use
    `torch.compile(module, backend="braid")`.

    `example_inputs` is one array, a tuple of arguments, or a dict of them by name. A module needs
    them. A call with other sizes gets another plan, on the same weights. A range in `dims`, such as
    `{"length": range(1, 513)}`, prepares those plans now.
    """
    _core.refuse_after_fork()
    compiled: Compiled
    if isinstance(source, str | os.PathLike):
        compiled = open_file(source, settings)
    elif "torch" in sys.modules and isinstance(source, sys.modules["torch"].nn.Module):
        from braid._torch.module import ModuleSnapshot

        if example_inputs is None:
            raise TypeError("compiling a PyTorch module needs example inputs")
        compiled = ModuleSnapshot(source, settings)
    else:
        raise TypeError(f"the source must be a path or a torch.nn.Module, not {type(source)}")

    if example_inputs is None:
        compiled._prepare(None, {})
    elif isinstance(example_inputs, dict):
        compiled._prepare((), example_inputs)
    elif isinstance(example_inputs, tuple | list):
        compiled._prepare(tuple(example_inputs), {})
    else:
        compiled._prepare((example_inputs,), {})
    return compiled
