"""Compiles generated source with Numba, and keeps the machine code on disk.

An entry is a folder, named after everything that its code depends on. It is built elsewhere and
renamed into place whole, and it is only loaded if its files still have their checksum.
"""

import contextlib
import functools
import hashlib
import importlib.util
import os
import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite.binding
import numba
import platformdirs

MOST_ENTRIES = 512
_OPTIONS: dict[str, Any] = {
    "error_model": "numpy",
    "nogil": True,
    "no_cfunc_wrapper": True,
    "_nrt": False,
}
_HELPERS = ("intrinsics.py", "elementary.py", "products.py")
_loaded: dict[str, list[Callable[..., int]]] = {}


def cache_folder() -> Path:
    return Path(os.environ.get("TINYGRAD_EDU_CACHE") or platformdirs.user_cache_dir("tinygrad_edu"))


def compiled(source: str, signatures: dict[str, Any]) -> list[Callable[..., int]]:
    """The named functions of `source` as machine code, which does not check its arguments."""
    key = hashlib.sha256(f"{_environment()}{signatures}{source}".encode()).hexdigest()[:32]
    if key not in _loaded:
        entry, kernels = cache_folder() / key, None
        with contextlib.suppress(OSError):  # not there, or being replaced just now
            if (entry / "checksum").read_bytes() == _checksum(entry):
                kernels = _load(entry, key, signatures)
        _loaded[key] = kernels or _build(entry, source, signatures)
    return _loaded[key]


def _build(entry: Path, source: str, signatures: dict[str, Any]) -> list[Callable[..., int]]:
    with contextlib.suppress(OSError):
        entry.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    beside = entry.parent if os.access(entry.parent, os.W_OK) and entry.parent.is_dir() else None
    with tempfile.TemporaryDirectory(dir=beside, ignore_cleanup_errors=True) as folder:
        draft = Path(folder, "entry")
        draft.mkdir()
        (draft / "kernels.py").write_text(source, encoding="utf-8")
        kernels = _load(draft, entry.name, signatures)
        with contextlib.suppress(OSError):  # another process was quicker, or the disk is read-only
            (draft / "checksum").write_bytes(_checksum(draft))
            if entry.exists():
                entry.rename(Path(folder, "damaged"))
            draft.rename(entry)
            _drop_oldest(entry.parent)
    return kernels


def _load(folder: Path, key: str, signatures: dict[str, Any]) -> list[Callable[..., int]]:
    spec: Any = importlib.util.spec_from_file_location(f"kernels_{key}", folder / "kernels.py")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    exec(compile(Path(spec.origin).read_text(encoding="utf-8"), spec.origin, "exec"), vars(module))
    return [
        numba.njit(signature, cache=True, **_OPTIONS)(vars(module)[name]).get_overload(signature)
        for name, signature in signatures.items()
    ]


def _checksum(folder: Path) -> bytes:
    files = sorted(path for path in folder.rglob("*") if path.is_file() and path.name != "checksum")
    return hashlib.sha256(
        b"".join(path.name.encode() + path.read_bytes() for path in files)
    ).digest()


def _drop_oldest(folder: Path) -> None:
    entries = sorted(folder.glob("[0-9a-f]" * 32 + "/checksum"), key=os.path.getmtime)
    for checksum in entries[:-MOST_ENTRIES]:
        shutil.rmtree(checksum.parent, ignore_errors=True)


@functools.cache
def _environment() -> str:
    """All that machine code depends on, besides its source."""
    helpers = [Path(__file__).with_name(name).read_text() for name in _HELPERS]
    processor = (
        llvmlite.binding.get_host_cpu_name(),
        llvmlite.binding.get_host_cpu_features().flatten(),
    )
    return repr(
        (sys.version, numba.__version__, llvmlite.__version__, processor, _OPTIONS, helpers)
    )
