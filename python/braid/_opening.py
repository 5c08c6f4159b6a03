"""From a path and settings to the engine's Model."""

import contextlib
from pathlib import Path

from braid import _core, _cuda_libraries, _settings


def is_config(path: Path) -> bool:
    return path.suffix.lower() in (".yaml", ".yml")


def open_model(
    path: Path, settings: _settings.Settings
) -> tuple[_core.Model, str, list[dict[str, int]]]:
    """The model, its device, and the sizes that are to be prepared."""
    config = _settings.apply(
        settings, _core.read_config(path) if is_config(path) else _core.Config()
    )
    source = config.model if is_config(path) else path
    options, dims, sizes = config.options, config.dims, config.sizes
    device = _cuda_libraries.open_device(options.device)
    if isinstance(source, Path):
        model = _core.Model(source, options, dims)
    elif dims:
        raise _core.InputError(f"a model of layers has no size named '{next(iter(dims))}'")
    else:
        model = _core.Model(source, options)
    if file := config.weights:
        is_fixed = not may_need_inputs(model)
        model.use_weights(file)
        if is_fixed:
            model.program({})  # So that weights that do not fit are not taken for open sizes.
    return model, device, sizes


def may_need_inputs(model: _core.Model) -> bool:
    """Whether the program itself cannot be written yet, as when its sizes are open."""
    with contextlib.suppress(_core.InputError):
        model.program({})
        return False
    return True
