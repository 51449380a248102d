"""Checkpoints as safetensors files. Loading one runs no code: there is no pickle.

The arrays are the file's tensors. Everything else (nesting, numbers, text) is JSON in its metadata.
docs/checkpoints.md describes the format.
"""

import json
import os
import shutil
import uuid
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, deserialize, safe_open
from safetensors.numpy import save_file

from .core import Array

__all__ = ["load", "save"]

FORMAT_VERSION = 1
_VERSION_KEY = "tinygrad_edu.format_version"
_STRUCTURE_KEY = "tinygrad_edu.structure"
_CHECKSUM_KEY = "tinygrad_edu.crc32"
_NUMPY_TYPES = {"BOOL", "F16", "F32", "F64", "I8", "I16", "I32", "I64", "U8", "U16", "U32", "U64"}


def save(state_dict: Mapping[Any, Any], path: str | os.PathLike[str]) -> None:
    """Write a dict of arrays, numbers, text, and dicts, lists or tuples of those.

    A file that is already at `path` stays whole until the new one is complete.
    """
    if not isinstance(state_dict, Mapping):
        raise TypeError(
            f"save expected a dict, but found {type(state_dict).__name__}: "
            "write tg.save(model.state_dict(), path)"
        )
    arrays: dict[str, Array] = {}
    structure = json.dumps(_encoded(state_dict, (), arrays), separators=(",", ":"))
    metadata = {_VERSION_KEY: str(FORMAT_VERSION), _STRUCTURE_KEY: structure}
    metadata[_CHECKSUM_KEY] = _checksum(arrays, structure)
    _write(arrays, metadata, Path(path).expanduser().resolve())


def load(path: str | os.PathLike[str]) -> dict[Any, Any]:
    """Read what `save` wrote, or any safetensors file. Tensors come back as NumPy arrays."""
    path = Path(path).expanduser()
    with path.open("rb") as file:
        start = file.read(9)
    try:
        arrays, metadata = _read(path)
    except SafetensorError as error:
        pickled = start.startswith((b"PK\3\4", b"\x80")) and not start.endswith(b"{")
        cause = (
            "it is a zip or pickle file, as from torch.save: use safetensors.torch.save_file"
            if pickled
            else "it is truncated or damaged, or another kind of file"
        )
        raise ValueError(f"cannot read {path} as safetensors ({error}): {cause}") from None
    if _STRUCTURE_KEY not in metadata:
        return arrays
    checksum = metadata.get(_CHECKSUM_KEY)
    if checksum and checksum != _checksum(arrays, metadata[_STRUCTURE_KEY]):
        raise ValueError(
            f"{path} is damaged: it has changed since it was saved. If you edited it on purpose, "
            "read it with safetensors.numpy.load_file"
        )
    try:
        return dict(_decoded(json.loads(metadata[_STRUCTURE_KEY]), arrays))
    except (ValueError, TypeError) as error:
        raise ValueError(f"{path} is damaged: {error}") from None


# The file


def _checksum(arrays: dict[str, Array], structure: str) -> str:
    """safetensors has none, so a changed byte would load as a changed weight."""
    crc = zlib.crc32(structure.encode())
    for _, array in sorted(arrays.items()):
        stored = array.astype(array.dtype.newbyteorder("<"), copy=False)
        crc = zlib.crc32(f"{stored.dtype.str}{list(stored.shape)}".encode(), crc)
        crc = zlib.crc32(stored.data, crc)
    return f"{crc:08x}"


def _write(arrays: dict[str, Array], metadata: dict[str, str], path: Path) -> None:
    if not path.parent.is_dir():
        raise FileNotFoundError(f"cannot save {path.name}: there is no folder {path.parent}")
    if path.exists() and not (path.is_file() and os.access(path, os.W_OK)):
        kind = IsADirectoryError if path.is_dir() else PermissionError
        raise kind(f"cannot save to {path}: it is not a file that can be written")
    draft = path.with_name(f".{uuid.uuid4().hex}.tmp")  # a rename is atomic within one folder
    try:
        draft.touch(exist_ok=False)
        if path.exists():
            shutil.copymode(path, draft)
        mode = draft.stat().st_mode
        save_file(arrays, draft, metadata)
        with draft.open("rb+") as file:
            os.fsync(file.fileno())  # or a power cut could keep the rename and lose the data
        draft.chmod(mode)  # safetensors makes its files private
        draft.replace(path)
    except SafetensorError as error:
        raise OSError(f"could not save {path}, which is unchanged: {error}") from None
    finally:
        draft.unlink(missing_ok=True)


def _read(path: Path) -> tuple[dict[str, Array], dict[str, str]]:
    with safe_open(path, framework="np") as file:
        metadata, names = file.metadata() or {}, file.keys()
        version = metadata.get(_VERSION_KEY, "1")
        if version != str(FORMAT_VERSION):
            raise ValueError(
                f"{path} has format version {version}, but this tinygrad_edu reads version "
                f"{FORMAT_VERSION}: upgrade tinygrad_edu"
            )
        native = [name for name in names if file.get_slice(name).get_dtype() in _NUMPY_TYPES]
        arrays = {name: file.get_tensor(name) for name in native}
    if len(native) < len(names):
        for name, raw in deserialize(path.read_bytes()):  # type: ignore[no-untyped-call]
            if name not in arrays:
                arrays[name] = _from_bfloat16(raw, f"{name!r} in {path}")
    return arrays, metadata


def _from_bfloat16(raw: dict[str, Any], where: str) -> Array:
    """NumPy has no bfloat16, but one is just the upper half of a float32."""
    if raw["dtype"] != "BF16":
        raise ValueError(f"{where} has the unsupported type {raw['dtype']}: save it as float32")
    bits = np.frombuffer(raw["data"], "<u2").astype(np.uint32) << 16
    return bits.view(np.float32).reshape(raw["shape"])


# The structure


def _encoded(item: Any, place: tuple[Any, ...], arrays: dict[str, Array]) -> Any:
    """`item` as JSON. Its arrays go into `arrays`, named after their place."""
    if isinstance(item, np.generic) and item.dtype.kind in "biuf" and len(place) != 1:
        item = item.item()  # only a top-level NumPy number is a tensor, as in a flat state dict
    if item is None or (isinstance(item, str | int | float) and not isinstance(item, np.number)):
        return item
    if isinstance(item, bytes):
        return {"bytes": item.hex()}
    if isinstance(item, Mapping):
        keys = [_encoded(key, (*place, key, "key"), arrays) for key in item]
        parts = [_encoded(part, (*place, key), arrays) for key, part in item.items()]
        return {"dict": [[key, part] for key, part in zip(keys, parts, strict=True)]}
    if isinstance(item, list | tuple):
        parts = [_encoded(part, (*place, i), arrays) for i, part in enumerate(item)]
        return {"list" if isinstance(item, list) else "tuple": parts}

    name = ".".join(map(str, place))
    array = _as_array(item, name)
    if array.dtype.kind in "USTO":
        dtype = "T" if array.dtype.kind == "T" else array.dtype.str
        parts = [_encoded(part, (*place, i), arrays) for i, part in enumerate(array.flat)]
        return {"array": {"dtype": dtype, "shape": array.shape, "items": parts}}
    while name in arrays or name == "__metadata__":  # {"a.b": x} and {"a": {"b": y}} can meet
        name += "~"
    arrays[name] = array
    return {"tensor": name}


def _as_array(item: Any, name: str) -> Array:
    # A data frame would lose its column names, and a masked array its mask.
    if not hasattr(item, "__array__") or hasattr(item, "columns") or np.ma.is_masked(item):
        fix = "its state_dict()" if hasattr(item, "state_dict") else "arrays, numbers or text"
        raise TypeError(f"cannot save the {type(item).__name__} at {name!r}: save {fix} instead")
    array = np.asarray(item, order="C")  # safetensors writes the memory as it lies
    if array.dtype.kind not in "USTO" and (array.dtype.kind not in "biuf" or array.itemsize > 8):
        raise TypeError(f"cannot save dtype {array.dtype} at {name!r}: use real numbers or text")
    return array


def _decoded(item: Any, arrays: dict[str, Array]) -> Any:
    match item:
        case None | str() | int() | float():
            return item
        case {"tensor": name}:
            if name not in arrays:
                raise ValueError(f"the tensor {name!r} is missing")
            return arrays[name]
        case {"dict": pairs}:
            return {_decoded(key, arrays): _decoded(part, arrays) for key, part in pairs}
        case {"list": parts}:
            return [_decoded(part, arrays) for part in parts]
        case {"tuple": parts}:
            return tuple(_decoded(part, arrays) for part in parts)
        case {"bytes": digits}:
            return bytes.fromhex(digits)
        case {"array": {"dtype": dtype, "shape": shape, "items": parts}}:
            items = np.fromiter((_decoded(part, arrays) for part in parts), object)
            return items.astype(dtype).reshape(shape)
    raise ValueError(f"found {item!r:.60} in its structure")
