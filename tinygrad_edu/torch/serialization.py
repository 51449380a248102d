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

# Two keys that a file holds only if it needs them
_WHOLE = "tinygrad_edu.torch.object"  # for something else than a dict
_ARE_TENSORS = "tinygrad_edu.torch.are_tensors"  # for each array in turn, unless all were tensors
_ARRAYS = (Variable, np.ndarray)


def _converted(item: Any, kind: Any, convert: Any) -> Any:
    if isinstance(item, Mapping):
        return {key: _converted(part, kind, convert) for key, part in item.items()}
    if isinstance(item, list | tuple):
        parts = [_converted(part, kind, convert) for part in item]
        return parts if isinstance(item, list) else tuple(parts)
    if isinstance(item, np.generic):
        return item.item()
    return convert(item) if isinstance(item, kind) else item


@function
def save(obj: Any, f: Any) -> None:
    from .. import checkpoint

    if hasattr(obj, "state_dict"):
        raise TypeError(f"save cannot store a whole {type(obj).__name__}: save its state_dict()")
    are_tensors: list[bool] = []

    def array(item: Any) -> Any:
        are_tensors.append(isinstance(item, Variable))
        return np.asarray(value_of(item) if are_tensors[-1] else item)

    state = _converted(obj if isinstance(obj, Mapping) else {_WHOLE: obj}, _ARRAYS, array)
    if not all(are_tensors):
        state[_ARE_TENSORS] = are_tensors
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

    state = checkpoint.load(f)
    are_tensors = iter(state.pop(_ARE_TENSORS, ()))

    def restored(array: Any) -> Any:
        return leaf(value_of(array)) if next(are_tensors, array.dtype.kind in "fiub") else array

    state = _converted(state, _ARRAYS, restored)
    return state.get(_WHOLE, state)
