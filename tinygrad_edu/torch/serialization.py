"""`save` and `load`, in the library's checkpoint format, which runs no code when it is read."""

import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..core import Variable, value_of
from .devices import check_device
from .spelling import function
from .tensors import leaf

_WHOLE = "tinygrad_edu.torch.object"  # the one key of a file that holds something else than a dict


def _converted(item: Any, kind: type, convert: Any) -> Any:
    if isinstance(item, Mapping):
        return {key: _converted(part, kind, convert) for key, part in item.items()}
    if isinstance(item, list | tuple):
        parts = [_converted(part, kind, convert) for part in item]
        return parts if isinstance(item, list) else tuple(parts)
    return convert(item) if isinstance(item, kind) else item


@function
def save(obj: Any, f: Any) -> None:
    from .. import checkpoint

    if hasattr(obj, "state_dict"):
        raise TypeError(f"save cannot store a whole {type(obj).__name__}: save its state_dict()")
    state = _converted(obj, Variable, lambda tensor: np.asarray(value_of(tensor)))
    state = state if isinstance(state, dict) else {_WHOLE: state}
    if isinstance(f, str | os.PathLike):
        return checkpoint.save(state, f)
    with tempfile.TemporaryDirectory() as folder:
        checkpoint.save(state, path := Path(folder, "checkpoint"))
        f.write(path.read_bytes())


@function
def load(f: Any, map_location: Any = None, *, weights_only: bool | None = None) -> Any:
    """Only weights and plain values can be in the file, whatever `weights_only` allows."""
    from .. import checkpoint

    check_device(map_location)
    if not isinstance(f, str | os.PathLike):
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "checkpoint")).write_bytes(f.read())
            return load(path)

    def tensor(array: Any) -> Any:
        return leaf(value_of(array)) if array.dtype.kind in "fiub" else array

    state = _converted(checkpoint.load(f), np.ndarray, tensor)
    return state.get(_WHOLE, state)
